/* Converts between Arrow streams and Python iterators of Batches. */
#include "native.h"

#include <errno.h>

#define HOST_STREAM "arrow_array_stream"
#define DEVICE_STREAM "arrow_device_array_stream"

/* ---- Import. A producer's callbacks may block, or take the GIL on other threads. ------------ */

typedef struct reader {
    PyObject ob_base;
    struct ArrowArrayStream host;
    struct ArrowDeviceArrayStream device; /* Only one of `host` and `device` is in use. */
    int is_column;
} reader_t;

static PyTypeObject *reader_type;

static PyObject *raise_failure(reader_t *self, int code)
{
    const char *text = self->host.release ? self->host.get_last_error(&self->host)
                                          : self->device.get_last_error(&self->device);
    return raise_text(MGI_ERR_ENDPOINT, "an input's stream failed with error %d: %s", code,
                      text ? text : "it gives no reason");
}

static void close_reader(reader_t *self)
{
    if (self->host.release)
        WITHOUT_GIL(self->host.release(&self->host));
    if (self->device.release)
        WITHOUT_GIL(self->device.release(&self->device));
    self->host.release = NULL;
    self->device.release = NULL;
}

static void dealloc(reader_t *self)
{
    PRESERVING_EXCEPTION(close_reader(self));
    free_object(self);
}

static PyObject *next_batch(reader_t *self)
{
    struct ArrowDeviceArray batch = {.device_id = -1, .device_type = ARROW_DEVICE_CPU};
    int code = 0;
    if (self->host.release)
        WITHOUT_GIL(code = self->host.get_next(&self->host, &batch.array));
    else if (self->device.release)
        WITHOUT_GIL(code = self->device.get_next(&self->device, &batch));
    if (code)
        return raise_failure(self, code);
    if (batch.array.release)
        return self->is_column ? batch_adopt_column(&batch) : batch_adopt(&batch);
    close_reader(self);
    return NULL;
}

static PyObject *read_schema(reader_t *self)
{
    struct ArrowSchema schema = {0};
    int code = 0;
    if (!self->host.release && !self->device.release)
        return raise_text(MGI_ERR_INVALID, "an Arrow stream has been released; export it anew");
    if (self->device.release && !check_device(self->device.device_type))
        return NULL;
    WITHOUT_GIL(code = self->host.release ? self->host.get_schema(&self->host, &schema)
                                          : self->device.get_schema(&self->device, &schema));
    if (code)
        return raise_failure(self, code);
    PyObject *field = schema_to_field(&schema);
    if (schema.release)
        PRESERVING_EXCEPTION(schema.release(&schema));
    return field;
}

static PyObject *import_stream(PyObject *module UNUSED, PyObject *arguments)
{
    PyObject *capsule = NULL;
    int is_column = 0;
    if (!PyArg_ParseTuple(arguments, "Op", &capsule, &is_column))
        return NULL;
    const bool has_device = PyCapsule_IsValid(capsule, DEVICE_STREAM);
    void *given = open_capsule(capsule, has_device ? DEVICE_STREAM : HOST_STREAM);
    reader_t *self = given ? new_object(reader_type) : NULL;
    if (!self)
        return NULL;
    self->is_column = is_column;
    if (has_device) {
        self->device = *(struct ArrowDeviceArrayStream *)given;
        ((struct ArrowDeviceArrayStream *)given)->release = NULL;
    } else {
        self->host = *(struct ArrowArrayStream *)given;
        ((struct ArrowArrayStream *)given)->release = NULL;
    }
    return Py_BuildValue("NN", read_schema(self), self);
}

/* ---- Export. Callbacks come from any thread, with or without the GIL. ----------------------- */

typedef struct source {
    PyObject *field, *iterator;
    saved_exception_t *saved;
    char error[1024];
} source_t;

static int record_exception(source_t *self)
{
    const int code = PyErr_ExceptionMatches(PyExc_Exception) ? EIO : ECANCELED;
    saved_exception_t raised;
    PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
    PyErr_NormalizeException(&raised.type, &raised.value, &raised.traceback);
    PyObject *text = PyObject_Repr(raised.value);
    const char *words = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    snprintf(self->error, sizeof(self->error), "%s", words ? words : "an exception");
    Py_XDECREF(text);
    PyErr_Restore(raised.type, raised.value, raised.traceback);
    if (self->saved)
        save_exception(self->saved);
    PyErr_Clear();
    return code;
}

static int source_get_schema(source_t *self, struct ArrowSchema *out)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    const int code = schema_from_field(self->field, out) ? 0 : record_exception(self);
    PyGILState_Release(state);
    return code;
}

static int source_get_next(source_t *self, struct ArrowDeviceArray *out)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *item = PyIter_Next(self->iterator);
    const batch_t *batch = as_batch(item);
    out->array.release = NULL;
    const int code =
        (batch && batch_export(batch, out)) || !PyErr_Occurred() ? 0 : record_exception(self);
    Py_XDECREF(item);
    PyGILState_Release(state);
    return code;
}

/* A consumer may outlive the interpreter. */
static void free_source(source_t *self)
{
    if (Py_IsInitialized()) {
        const PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(self->field);
        Py_DECREF(self->iterator);
        PyGILState_Release(state);
    }
    free(self);
}

static source_t *new_source(PyObject *field, PyObject *iterator, saved_exception_t *saved)
{
    source_t *self = new_items(1, sizeof(*self));
    if (!self || !(self->iterator = PyObject_GetIter(iterator))) {
        free(self);
        return NULL;
    }
    self->field = Py_NewRef(field);
    self->saved = saved;
    return self;
}

static int device_schema(struct ArrowDeviceArrayStream *stream, struct ArrowSchema *out)
{
    return source_get_schema(stream->private_data, out);
}

static int device_next(struct ArrowDeviceArrayStream *stream, struct ArrowDeviceArray *out)
{
    return source_get_next(stream->private_data, out);
}

static const char *device_error(struct ArrowDeviceArrayStream *stream)
{
    return ((source_t *)stream->private_data)->error;
}

static void device_release(struct ArrowDeviceArrayStream *stream)
{
    free_source(stream->private_data);
    stream->release = NULL;
}

/* MGI uses each batch's device type, and ignores the stream's. */
bool stream_from_iterator(PyObject *field, PyObject *iterator, saved_exception_t *saved,
                          struct ArrowDeviceArrayStream *out)
{
    source_t *source = new_source(field, iterator, saved);
    if (source)
        *out = (struct ArrowDeviceArrayStream){ARROW_DEVICE_CPU, device_schema,  device_next,
                                               device_error,     device_release, source};
    return source;
}

static int host_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out)
{
    return source_get_schema(stream->private_data, out);
}

static int host_next(struct ArrowArrayStream *stream, struct ArrowArray *out)
{
    struct ArrowDeviceArray batch = {0};
    const int code = source_get_next(stream->private_data, &batch);
    *out = batch.array;
    return code;
}

static const char *host_error(struct ArrowArrayStream *stream)
{
    return ((source_t *)stream->private_data)->error;
}

static void host_release(struct ArrowArrayStream *stream)
{
    free_source(stream->private_data);
    stream->release = NULL;
}

static void free_stream(PyObject *capsule)
{
    struct ArrowArrayStream *stream = PyCapsule_GetPointer(capsule, HOST_STREAM);
    if (stream->release)
        stream->release(stream);
    free(stream);
}

static PyObject *export_stream(PyObject *module UNUSED, PyObject *arguments)
{
    PyObject *field = NULL, *iterator = NULL;
    if (!PyArg_ParseTuple(arguments, "OO", &field, &iterator))
        return NULL;
    struct ArrowArrayStream *stream = new_items(1, sizeof(*stream));
    PyObject *capsule = stream ? PyCapsule_New(stream, HOST_STREAM, free_stream) : NULL;
    source_t *source = capsule ? new_source(field, iterator, NULL) : NULL;
    if (source)
        *stream =
            (struct ArrowArrayStream){host_schema, host_next, host_error, host_release, source};
    else if (capsule)
        Py_CLEAR(capsule);
    else
        free(stream);
    return capsule;
}

bool add_streams(PyObject *module)
{
    static PyMethodDef functions[] = {{"import_stream", import_stream, METH_VARARGS, NULL},
                                      {"export_stream", export_stream, METH_VARARGS, NULL},
                                      {NULL, NULL, 0, NULL}};
    PyType_Slot slots[] = {{Py_tp_dealloc, (void *)dealloc},
                           {Py_tp_iter, (void *)PyObject_SelfIter},
                           {Py_tp_iternext, (void *)next_batch},
                           {0, NULL}};
    return add_type(module, "mgi._native.Reader", sizeof(reader_t), slots, &reader_type) &&
           PyModule_AddFunctions(module, functions) == 0;
}
