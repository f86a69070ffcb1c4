/* Schemas and arrays in the capsules of Arrow's PyCapsule interface. */
#include "native.h"

#define SCHEMA "arrow_schema"
#define HOST_ARRAY "arrow_array"
#define DEVICE_ARRAY "arrow_device_array"

void *open_capsule(PyObject *capsule, const char *name)
{
    return PyCapsule_IsValid(capsule, name)
               ? PyCapsule_GetPointer(capsule, name)
               : raise_text(MGI_ERR_INVALID, "the producer gave %R, and not a capsule named '%s'",
                            capsule, name);
}

static PyObject *import_schema(PyObject *module UNUSED, PyObject *capsule)
{
    const struct ArrowSchema *schema = open_capsule(capsule, SCHEMA);
    if (schema && !schema->release)
        return raise_text(MGI_ERR_INVALID, "an Arrow schema has been released; export it anew");
    return schema ? schema_to_field(schema) : NULL;
}

static PyObject *import_array(PyObject *module UNUSED, PyObject *arguments)
{
    PyObject *capsule = NULL;
    int is_column = 0;
    if (!PyArg_ParseTuple(arguments, "Op", &capsule, &is_column))
        return NULL;
    const bool has_device = PyCapsule_IsValid(capsule, DEVICE_ARRAY);
    struct ArrowArray *given = open_capsule(capsule, has_device ? DEVICE_ARRAY : HOST_ARRAY);
    if (!given)
        return NULL;
    if (!given->release)
        return raise_text(MGI_ERR_INVALID, "an Arrow array has been released; export it anew");
    struct ArrowDeviceArray array = {*given, -1, .device_type = ARROW_DEVICE_CPU};
    if (has_device)
        array = *(struct ArrowDeviceArray *)given;
    if (!check_device(array.device_type))
        return NULL;
    given->release = NULL;
    return is_column ? batch_adopt_column(&array) : batch_adopt(&array);
}

bool check_device(int type)
{
    return type == ARROW_DEVICE_CPU || type == ARROW_DEVICE_CUDA ||
           type == ARROW_DEVICE_CUDA_HOST || type == ARROW_DEVICE_CUDA_MANAGED ||
           raise_text(MGI_ERR_UNSUPPORTED,
                      "it lies on a device of type %d; move it to the host or to a CUDA GPU", type);
}

static void free_schema(PyObject *capsule)
{
    struct ArrowSchema *schema = PyCapsule_GetPointer(capsule, SCHEMA);
    if (schema->release)
        schema->release(schema);
    free(schema);
}

static PyObject *export_schema(PyObject *module UNUSED, PyObject *field)
{
    struct ArrowSchema *schema = new_items(1, sizeof(*schema));
    PyObject *capsule = schema ? PyCapsule_New(schema, SCHEMA, free_schema) : NULL;
    if (!capsule)
        free(schema);
    else if (!schema_from_field(field, schema))
        Py_CLEAR(capsule);
    return capsule;
}

static void free_array(PyObject *capsule)
{
    struct ArrowArray *array = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    if (array->release)
        PRESERVING_EXCEPTION(array->release(array));
    free(array);
}

static PyObject *export_array(PyObject *module UNUSED, PyObject *arguments)
{
    batch_t *batch = NULL;
    int is_column = 0, has_device = 0;
    if (!PyArg_ParseTuple(arguments, "O!pp", batch_type, &batch, &is_column, &has_device))
        return NULL;
    struct ArrowDeviceArray *array = new_items(1, sizeof(*array));
    PyObject *capsule =
        array ? PyCapsule_New(array, has_device ? DEVICE_ARRAY : HOST_ARRAY, free_array) : NULL;
    if (!capsule) {
        free(array);
        return NULL;
    }
    *array = batch->shared->batch;
    array->array.release = NULL;
    batch->shared->is_exported = true;
    if (!(is_column ? batch_export_column(batch, 0, &array->array) : batch_export(batch, array)))
        Py_CLEAR(capsule);
    return capsule;
}

bool add_capsules(PyObject *module)
{
    static PyMethodDef functions[] = {{"import_schema", import_schema, METH_O, NULL},
                                      {"import_array", import_array, METH_VARARGS, NULL},
                                      {"export_schema", export_schema, METH_O, NULL},
                                      {"export_array", export_array, METH_VARARGS, NULL},
                                      {NULL, NULL, 0, NULL}};
    return PyModule_AddFunctions(module, functions) == 0;
}
