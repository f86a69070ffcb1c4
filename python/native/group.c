/* A group with its one channel, and collectives on host values. connection.py does the locking. */
#include "native.h"

static PyTypeObject *group_type;

group_t *as_group(PyObject *object)
{
    if (Py_TYPE(object) == group_type && ((group_t *)object)->channel)
        return (group_t *)object;
    return (group_t *)raise_text(MGI_ERR_INVALID, "the group is closed; make a new one");
}

/* Runs Python's signal handlers. A handler that raises cancels the call. */
static int is_cancelled(void *context)
{
    group_t *self = context;
    const PyGILState_STATE state = PyGILState_Ensure();
    if (PyErr_CheckSignals() != 0)
        save_exception(&self->saved);
    const bool has_raised = self->saved.type;
    PyGILState_Release(state);
    return has_raised || self->is_cancelled;
}

static mgi_status_t destroy(group_t *self)
{
    mgi_channel_t *channel = self->channel;
    mgi_group_t *group = self->group;
    mgi_status_t status;
    self->channel = NULL;
    self->group = NULL;
    WITHOUT_GIL(status = mgi_channel_destroy(channel));
    if (status == MGI_OK)
        WITHOUT_GIL(status = mgi_group_destroy(group));
    return status;
}

static void dealloc(group_t *self)
{
    destroy(self);
    free_object(self);
}

/* Destruction is deferred while an Operation is still waiting for the garbage collector. */
static PyObject *close_group(group_t *self, PyObject *nothing UNUSED)
{
    return none_or_raise(self->operation_count ? MGI_OK : destroy(self));
}

static mgi_status_t make_channel(group_t *self)
{
    mgi_rank_info_t own = MGI_RANK_INFO_INIT;
    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    const mgi_status_t status = mgi_group_rank_info(self->group, mgi_group_rank(self->group), &own);
    self->endpoint_count = (size_t)own.endpoint_count;
    options.copy_engine = self->copy_engine;
    return status == MGI_OK ? mgi_channel_create(self->group, &options, &self->channel) : status;
}

static PyObject *finish_create(group_t *self, mgi_status_t status)
{
    if (status == MGI_OK)
        WITHOUT_GIL(status = make_channel(self));
    if (check_call(&self->saved, status))
        return &self->ob_base;
    Py_DECREF(self);
    return NULL;
}

static PyObject *create_group(PyObject *module UNUSED, PyObject *arguments)
{
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    unsigned long long copy_engine = 0;
    int devices[MGI_MAX_ENDPOINTS];
    PyObject *list = NULL;
    if (!PyArg_ParseTuple(arguments, "nKO!KKzKK", &options.endpoint_count, &options.device_kind,
                          &PyList_Type, &list, &options.rank, &options.rank_count, &options.id,
                          &options.timeout_ms, &copy_engine))
        return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(list) && i < MGI_MAX_ENDPOINTS; i++) {
        devices[i] = (int)PyLong_AsLong(PyList_GetItem(list, i));
        options.devices = devices;
        options.endpoint_count = (size_t)PyList_Size(list);
    }
    group_t *self = PyErr_Occurred() ? NULL : new_object(group_type);
    if (!self)
        return NULL;
    mgi_status_t status;
    options.is_cancelled = is_cancelled;
    options.cancel_context = self;
    self->copy_engine = copy_engine;
    WITHOUT_GIL(status = mgi_group_create(&options, &self->group));
    return finish_create(self, status);
}

static PyObject *shrink(PyObject *object, PyObject *arguments)
{
    const group_t *old = as_group(object);
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    mgi_status_t status;
    group_t *self = old && PyArg_ParseTuple(arguments, "K", &options.timeout_ms)
                        ? new_object(group_type)
                        : NULL;
    if (!self)
        return NULL;
    options.is_cancelled = is_cancelled;
    options.cancel_context = self;
    self->copy_engine = old->copy_engine;
    WITHOUT_GIL(status = mgi_group_shrink(old->group, &options, &self->group));
    return finish_create(self, status);
}

static PyObject *create_id(PyObject *module UNUSED, PyObject *arguments)
{
    const char *address = NULL;
    char id[MGI_GROUP_ID_BYTES];
    mgi_status_t status;
    if (!PyArg_ParseTuple(arguments, "z", &address))
        return NULL;
    WITHOUT_GIL(status = mgi_group_id_create(address, id));
    return status == MGI_OK ? PyUnicode_FromString(id) : raise_status(status);
}

static PyObject *get_rank(PyObject *object, PyObject *nothing UNUSED)
{
    const group_t *self = as_group(object);
    return self
               ? Py_BuildValue("ii", mgi_group_rank(self->group), mgi_group_rank_count(self->group))
               : NULL;
}

static PyObject *rank_info(PyObject *object, PyObject *arguments)
{
    const group_t *self = as_group(object);
    mgi_rank_info_t info = MGI_RANK_INFO_INIT;
    int rank = 0;
    if (!self || !PyArg_ParseTuple(arguments, "i", &rank))
        return NULL;
    const mgi_status_t status = mgi_group_rank_info(self->group, rank, &info);
    return status == MGI_OK ? Py_BuildValue("ii", info.first_endpoint, info.endpoint_count)
                            : raise_status(status);
}

static PyObject *device_of(PyObject *object, PyObject *arguments)
{
    const group_t *self = as_group(object);
    int endpoint = 0, device = MGI_CPU;
    if (!self || !PyArg_ParseTuple(arguments, "i", &endpoint))
        return NULL;
    const mgi_status_t status = mgi_group_device(self->group, endpoint, &device);
    return status == MGI_OK ? PyLong_FromLong(device) : raise_status(status);
}

/* ---- Collectives. All use the channel, so that mismatched calls are detected. --------------- */

static PyObject *begin(PyObject *object, PyObject *nothing UNUSED)
{
    group_t *self = as_group(object);
    if (!self)
        return NULL;
    self->is_cancelled = false;
    return PyLong_FromUnsignedLongLong(self->call_count);
}

static PyObject *abandon_until(group_t *self, PyObject *arguments)
{
    unsigned long long count = 0;
    const char *reason = NULL;
    mgi_status_t status = MGI_OK;
    if (!PyArg_ParseTuple(arguments, "Ks", &count, &reason))
        return NULL;
    for (; self->group && status == MGI_OK && self->call_count < count; self->call_count++)
        WITHOUT_GIL(status = mgi_channel_abandon_call(self->channel, reason));
    return none_or_raise(status);
}

static PyObject *cancel(group_t *self, PyObject *nothing UNUSED)
{
    self->is_cancelled = true;
    return Py_NewRef(Py_None);
}

static PyObject *barrier(PyObject *object, PyObject *arguments)
{
    group_t *self = as_group(object);
    mgi_op_options_t options = MGI_OP_OPTIONS_INIT;
    mgi_status_t status;
    if (!self || !PyArg_ParseTuple(arguments, "K", &options.timeout_ms))
        return NULL;
    self->call_count++;
    WITHOUT_GIL(status = mgi_op_barrier(self->channel, &options));
    return check_call(&self->saved, status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *all_gather(PyObject *object, PyObject *arguments)
{
    group_t *self = as_group(object);
    const char *own = NULL;
    Py_ssize_t bytes = 0;
    unsigned long long timeout_ms = 0;
    if (!self || !PyArg_ParseTuple(arguments, "y#K", &own, &bytes, &timeout_ms))
        return NULL;
    if (bytes > MGI_MAX_GATHER_BYTES)
        return raise_text(MGI_ERR_UNSUPPORTED, "a schema takes over %d bytes; drop its metadata",
                          MGI_MAX_GATHER_BYTES);
    PyObject *all = PyBytes_FromStringAndSize(NULL, bytes * mgi_group_rank_count(self->group));
    if (!all)
        return NULL;
    char *data = PyBytes_AsString(all);
    mgi_status_t status;
    self->call_count++;
    WITHOUT_GIL(status =
                    mgi_channel_all_gather(self->channel, own, (size_t)bytes, data, timeout_ms));
    if (!check_call(&self->saved, status))
        Py_CLEAR(all);
    return all;
}

/* A function of -1 asks for a prefix sum. */
static PyObject *reduce(PyObject *object, PyObject *arguments)
{
    group_t *self = as_group(object);
    mgi_op_options_t options = MGI_OP_OPTIONS_INIT;
    PyObject *array = NULL;
    int function = 0, type = 0;
    if (!self ||
        !PyArg_ParseTuple(arguments, "YiiK", &array, &function, &type, &options.timeout_ms))
        return NULL;
    void *values = PyByteArray_AsString(array);
    const size_t count = (size_t)PyByteArray_Size(array) / sizeof(uint64_t) / self->endpoint_count;
    mgi_status_t status;
    self->call_count++;
    WITHOUT_GIL(
        status = function < 0
                     ? mgi_op_prefix_sum(self->channel, (mgi_number_t)type, values, count, &options)
                     : mgi_op_all_reduce(self->channel, (mgi_function_t)function,
                                         (mgi_number_t)type, values, count, &options));
    return check_call(&self->saved, status) ? Py_NewRef(Py_None) : NULL;
}

bool add_groups(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"close", (PyCFunction)close_group, METH_NOARGS, NULL},
        {"shrink", shrink, METH_VARARGS, NULL},
        {"rank_and_size", get_rank, METH_NOARGS, NULL},
        {"endpoints_of", rank_info, METH_VARARGS, NULL},
        {"device_of", device_of, METH_VARARGS, NULL},
        {"begin", begin, METH_NOARGS, NULL},
        {"abandon_until", (PyCFunction)abandon_until, METH_VARARGS, NULL},
        {"cancel", (PyCFunction)cancel, METH_NOARGS, NULL},
        {"barrier", barrier, METH_VARARGS, NULL},
        {"all_gather", all_gather, METH_VARARGS, NULL},
        {"reduce", reduce, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL}};
    static PyMethodDef functions[] = {{"create_group", create_group, METH_VARARGS, NULL},
                                      {"create_id", create_id, METH_VARARGS, NULL},
                                      {NULL, NULL, 0, NULL}};
    const class_spec_t spec = {"mgi._native.Group", sizeof(group_t), (destructor)dealloc, methods,
                               functions};
    return add_class(module, &spec, &group_type);
}
