/* DLPack tensors as columns: numbers, or a fixed-size list per row if there are more axes. */
#include "native.h"

#define PLAIN "dltensor"
#define VERSIONED "dltensor_versioned"
#define EXCHANGE "dlpack_exchange_api"
#define MAX_AXES 64

/* The layouts of DLPack's ABI, version 1. */
typedef struct tensor {
    char *data;
    int32_t device_type, device_id;
    int32_t axes;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} tensor_t;

typedef struct plain {
    tensor_t tensor;
    void *context;
    void (*deleter)(struct plain *self);
} plain_t;

typedef struct versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct versioned *self);
    uint64_t flags;
    tensor_t tensor;
} versioned_t;

/* The table of functions that a type may have as __dlpack_c_exchange_api__. */
typedef struct exchange {
    uint32_t major, minor;
    void *older, *allocate;
    int (*export_tensor)(void *array, versioned_t **out);
    void *import_tensor, *borrow_tensor;
    int (*find_stream)(int32_t device_type, int32_t device_id, void **out);
} exchange_t;

/* A consumer renames the capsule when it takes the tensor. */
static void free_capsule(PyObject *capsule)
{
    plain_t *plain =
        PyCapsule_IsValid(capsule, PLAIN) ? PyCapsule_GetPointer(capsule, PLAIN) : NULL;
    versioned_t *versioned =
        PyCapsule_IsValid(capsule, VERSIONED) ? PyCapsule_GetPointer(capsule, VERSIONED) : NULL;
    if (plain && plain->deleter)
        PRESERVING_EXCEPTION(plain->deleter(plain));
    if (versioned && versioned->deleter)
        PRESERVING_EXCEPTION(versioned->deleter(versioned));
}

/* ---- Import --------------------------------------------------------------------------------- */

/* Only a Batch holds these arrays, so nothing moves the child out. */
typedef struct imported {
    plain_t *plain;
    versioned_t *versioned;
    struct ArrowArray values, *child;
    const void *buffers[2];
} imported_t;

static void release_child(struct ArrowArray *array)
{
    array->release = NULL;
}

static void release_imported(struct ArrowArray *array)
{
    imported_t *self = array->private_data;
    if (self->plain && self->plain->deleter)
        self->plain->deleter(self->plain);
    if (self->versioned && self->versioned->deleter)
        self->versioned->deleter(self->versioned);
    free(self);
    array->release = NULL;
}

/* Returns the number of values, or -1 if they are not contiguous in row-major order. */
static int64_t count_contiguous(const tensor_t *tensor)
{
    int64_t count = 1;
    bool has_gaps = false;
    for (int32_t axis = tensor->axes; axis--; count *= tensor->shape[axis])
        has_gaps |= tensor->strides && tensor->shape[axis] > 1 && tensor->strides[axis] != count;
    return has_gaps && count ? -1 : count;
}

static PyObject *adopt_tensor(PyObject *capsule, imported_t found, const tensor_t *tensor,
                              int64_t count)
{
    imported_t *self = new_items(1, sizeof(*self));
    if (!self)
        return NULL;
    PyCapsule_SetName(capsule, found.plain ? "used_" PLAIN : "used_" VERSIONED);
    *self = found;
    self->buffers[1] = count ? tensor->data + tensor->byte_offset : NULL;
    self->values = (struct ArrowArray){count, .n_buffers = 2, .buffers = self->buffers,
                                       .release = release_child};
    self->child = &self->values;
    const bool is_list = tensor->axes > 1;
    struct ArrowDeviceArray column = {{tensor->shape[0], .n_buffers = is_list ? 1 : 2,
                                       .n_children = is_list, .buffers = self->buffers,
                                       .children = &self->child, .release = release_imported,
                                       .private_data = self},
                                      .device_id = tensor->device_id,
                                      .device_type = tensor->device_type};
    return batch_adopt_column(&column);
}

static PyObject *import_tensor(PyObject *module UNUSED, PyObject *capsule)
{
    imported_t found = {0};
    if (PyCapsule_IsValid(capsule, VERSIONED))
        found.versioned = PyCapsule_GetPointer(capsule, VERSIONED);
    else
        found.plain = open_capsule(capsule, PLAIN);
    if (!found.versioned && !found.plain)
        return NULL;
    if (found.versioned && found.versioned->major != 1)
        return raise_text(MGI_ERR_UNSUPPORTED, "it has DLPack version %u, and MGI reads version 1",
                          found.versioned->major);
    const tensor_t *tensor = found.plain ? &found.plain->tensor : &found.versioned->tensor;
    if (tensor->axes < 1 || tensor->lanes != 1)
        return raise_text(
            MGI_ERR_INVALID,
            "it is a scalar, or has packed values; give an array with an axis of rows");
    if (!check_device(tensor->device_type))
        return NULL;
    const int64_t count = count_contiguous(tensor);
    if (count < 0)
        return Py_NewRef(Py_None);
    PyObject *row_shape = PyTuple_New(tensor->axes - 1);
    for (int32_t axis = 1; row_shape && axis < tensor->axes; axis++) {
        PyObject *extent = PyLong_FromLongLong(tensor->shape[axis]);
        if (!extent || PyTuple_SetItem(row_shape, axis - 1, extent) != 0)
            Py_CLEAR(row_shape);
    }
    const int code = tensor->code, bits = tensor->bits;
    return row_shape ? Py_BuildValue("NiiN", adopt_tensor(capsule, found, tensor, count), code,
                                     bits, row_shape)
                     : NULL;
}

static PyObject *exchange_tensor(PyObject *module UNUSED, PyObject *arguments)
{
    PyObject *table = NULL, *array = NULL;
    if (!PyArg_ParseTuple(arguments, "OO", &table, &array))
        return NULL;
    const exchange_t *exchange =
        PyCapsule_IsValid(table, EXCHANGE) ? PyCapsule_GetPointer(table, EXCHANGE) : NULL;
    versioned_t *made = NULL;
    void *stream = NULL;
    if (!exchange || exchange->major != 1)
        return Py_NewRef(Py_None);
    if (exchange->export_tensor(array, &made) != 0)
        return NULL;
    const int32_t type = made->tensor.device_type,
                  gpu = type == ARROW_DEVICE_CUDA || type == ARROW_DEVICE_CUDA_MANAGED
                            ? made->tensor.device_id
                            : MGI_CPU;
    PyObject *capsule = PyCapsule_New(made, VERSIONED, free_capsule);
    if (capsule && gpu != MGI_CPU && exchange->find_stream(type, gpu, &stream) != 0)
        Py_CLEAR(capsule);
    return capsule ? Py_BuildValue("NiK", capsule, gpu, (unsigned long long)(uintptr_t)stream)
                   : NULL;
}

/* ---- Export --------------------------------------------------------------------------------- */

typedef struct exported {
    plain_t plain;
    versioned_t versioned;
    struct ArrowArray column;
    int64_t shape[MAX_AXES], strides[MAX_AXES];
} exported_t;

static void free_exported(exported_t *self)
{
    if (self->column.release)
        self->column.release(&self->column);
    free(self);
}

static void delete_plain(plain_t *plain)
{
    free_exported(plain->context);
}

static void delete_versioned(versioned_t *versioned)
{
    free_exported(versioned->context);
}

static bool set_shape(exported_t *self, PyObject *row_shape, tensor_t *tensor)
{
    if (PyTuple_Size(row_shape) >= MAX_AXES)
        return raise_text(MGI_ERR_UNSUPPORTED, "it has over %d axes", MAX_AXES);
    tensor->axes = 1 + (int32_t)PyTuple_Size(row_shape);
    tensor->shape = self->shape;
    tensor->strides = self->strides;
    for (int64_t axis = tensor->axes, stride = 1; axis--; stride *= self->shape[axis]) {
        self->shape[axis] =
            axis ? PyLong_AsLongLong(PyTuple_GetItem(row_shape, axis - 1)) : self->column.length;
        self->strides[axis] = stride;
    }
    return !PyErr_Occurred();
}

/* Returns false if there may be NULLs. In MGI's own arrays only the top level has an offset. */
static bool find_values(const struct ArrowArray *column, tensor_t *tensor)
{
    const int64_t first = column->offset * tensor->strides[0];
    while (!column->null_count && column->n_children)
        column = column->children[0];
    if (column->null_count)
        return false;
    tensor->data = (char *)column->buffers[1] + first * (tensor->bits / 8);
    return true;
}

static PyObject *export_tensor(PyObject *module UNUSED, PyObject *arguments)
{
    batch_t *batch = NULL;
    PyObject *row_shape = NULL, *capsule = NULL;
    tensor_t tensor = {.lanes = 1};
    int is_versioned = 0;
    if (!PyArg_ParseTuple(arguments, "O!bbO!p", batch_type, &batch, &tensor.code, &tensor.bits,
                          &PyTuple_Type, &row_shape, &is_versioned))
        return NULL;
    exported_t *self = new_items(1, sizeof(*self));
    if (!self)
        return NULL;
    tensor.device_type = batch->shared->batch.device_type;
    tensor.device_id =
        tensor.device_type == ARROW_DEVICE_CPU ? 0 : (int32_t)batch->shared->batch.device_id;
    const bool ok =
        batch_export_column(batch, 0, &self->column) && set_shape(self, row_shape, &tensor);
    if (ok && find_values(&self->column, &tensor)) {
        batch->shared->is_exported = true;
        self->plain = (plain_t){tensor, self, delete_plain};
        self->versioned = (versioned_t){1, 0, self, delete_versioned, 0, tensor};
        capsule = is_versioned ? PyCapsule_New(&self->versioned, VERSIONED, free_capsule)
                               : PyCapsule_New(&self->plain, PLAIN, free_capsule);
    }
    if (capsule)
        return capsule;
    free_exported(self);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

bool add_dlpack(PyObject *module)
{
    static PyMethodDef functions[] = {{"import_tensor", import_tensor, METH_O, NULL},
                                      {"exchange_tensor", exchange_tensor, METH_VARARGS, NULL},
                                      {"export_tensor", export_tensor, METH_VARARGS, NULL},
                                      {NULL, NULL, 0, NULL}};
    return PyModule_AddFunctions(module, functions) == 0;
}
