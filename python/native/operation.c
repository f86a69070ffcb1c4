/* A running operator: an mgi_result_t, and the inputs that must live as long. */
#include "native.h"

typedef struct input {
    mgi_input_t given;
    mgi_table_t *tables;         /* Borrowed from Batches and from `schemas`. */
    struct ArrowSchema *schemas; /* Endpoints with the same Field share schemas[0]. */
    const char **keys, **columns;
} input_t;

typedef struct operation {
    PyObject ob_base;
    group_t *group;      /* NULL once it is closed. */
    PyObject *arguments; /* Keeps the Batches and the names alive. */
    input_t inputs[2];
    mgi_result_t *result;
    saved_exception_t stream_error;
    bool has_partitions, has_id;
} operation_t;

static PyTypeObject *operation_type;

/* ---- Arguments ----------------------------------------------------------------------------- */

static bool read_names(PyObject *tuple, const char ***out)
{
    const Py_ssize_t count = tuple == Py_None ? 0 : PyTuple_Size(tuple);
    if (tuple == Py_None || count < 0 || !(*out = new_items((size_t)count + 1, sizeof(**out))))
        return tuple == Py_None;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &(*out)[i]))
            return false;
    }
    return true;
}

static bool read_tables(input_t *input, PyObject *fields, PyObject *batches, size_t count)
{
    input->given.tables = input->tables = new_items(count, sizeof(*input->tables));
    input->schemas = input->tables ? new_items(count, sizeof(*input->schemas)) : NULL;
    for (size_t i = 0; input->schemas && i < count; i++) {
        PyObject *field = PyTuple_GetItem(fields, (Py_ssize_t)i);
        const bool is_shared = i && field == PyTuple_GetItem(fields, 0);
        const batch_t *batch = as_batch(PyTuple_GetItem(batches, (Py_ssize_t)i));
        if (!batch || (!is_shared && !schema_from_field(field, &input->schemas[i])))
            return false;
        input->tables[i] = (mgi_table_t){input->schemas[is_shared ? 0 : i], batch_borrow(batch)};
    }
    return input->schemas;
}

static bool read_input(operation_t *self, PyObject *tuple, input_t *input)
{
    const size_t count = self->group->endpoint_count;
    PyObject *fields = NULL, *sources = NULL, *keys = NULL, *columns = NULL;
    input->given.struct_size = sizeof(input->given);
    if (!PyArg_ParseTuple(tuple, "O!O!OOz", &PyTuple_Type, &fields, &PyTuple_Type, &sources, &keys,
                          &columns, &input->given.filter) ||
        !read_names(keys, &input->keys) || !read_names(columns, &input->columns))
        return false;
    input->given.keys = input->keys;
    input->given.columns = input->columns;
    if (PyTuple_Size(fields) == 1 && !PyTuple_Size(sources))
        return (input->given.schema = input->schemas = new_items(count, sizeof(*input->schemas))) &&
               schema_from_field(PyTuple_GetItem(fields, 0), input->schemas);
    if ((size_t)PyTuple_Size(fields) != count || (size_t)PyTuple_Size(sources) != count)
        return raise_text(MGI_ERR_INVALID, "an input needs a part for each endpoint");
    if (Py_TYPE(PyTuple_GetItem(sources, 0)) == batch_type)
        return read_tables(input, fields, sources, count);
    struct ArrowDeviceArrayStream *streams = input->given.streams =
        new_items(count, sizeof(*streams));
    for (Py_ssize_t i = 0; streams && i < (Py_ssize_t)count; i++) {
        if (!stream_from_iterator(PyTuple_GetItem(fields, i), PyTuple_GetItem(sources, i),
                                  &self->stream_error, &streams[i]))
            return false;
    }
    return streams;
}

static void release_input(input_t *input, size_t count)
{
    struct ArrowDeviceArrayStream *streams = input->given.streams;
    for (size_t i = 0; i < count; i++) {
        if (streams && streams[i].release)
            streams[i].release(&streams[i]);
        if (input->schemas && input->schemas[i].release)
            input->schemas[i].release(&input->schemas[i]);
    }
    free(streams);
    free(input->tables);
    free(input->schemas);
    free((void *)input->keys);
    free((void *)input->columns);
}

static bool read_options(PyObject *tuple, mgi_op_options_t *options)
{
    unsigned long long stream = 0;
    *options = (mgi_op_options_t)MGI_OP_OPTIONS_INIT;
    const bool is_read =
        PyArg_ParseTuple(tuple, "KKKKKKK", &options->budget_bytes, &options->timeout_ms, &stream,
                         &options->sms, &options->strategy, &options->never_spills, &options->id);
    options->stream = (void *)(uintptr_t)stream;
    return is_read;
}

/* ---- Starting and closing ------------------------------------------------------------------ */

static void stop(operation_t *self)
{
    group_t *group = self->group;
    if (!group)
        return;
    self->group = NULL;
    WITHOUT_GIL(mgi_result_destroy(self->result));
    release_input(&self->inputs[0], group->endpoint_count);
    release_input(&self->inputs[1], group->endpoint_count);
    Py_CLEAR(self->arguments);
    Py_CLEAR(self->stream_error.type);
    Py_CLEAR(self->stream_error.value);
    Py_CLEAR(self->stream_error.traceback);
    group->operation_count--;
    Py_DECREF(group);
}

static void dealloc(operation_t *self)
{
    PRESERVING_EXCEPTION(stop(self));
    free_object(self);
}

static PyObject *close_operation(operation_t *self, PyObject *nothing UNUSED)
{
    stop(self);
    return Py_NewRef(Py_None);
}

/* The arguments of each operator start with the group, the options and an input. */
static operation_t *begin(PyObject *arguments, const mgi_op_options_t *options, PyObject *group,
                          PyObject *input, PyObject *second)
{
    operation_t *self = as_group(group) ? new_object(operation_type) : NULL;
    if (!self)
        return NULL;
    self->group = (group_t *)Py_NewRef(group);
    self->group->operation_count++;
    self->arguments = Py_NewRef(arguments);
    if (read_input(self, input, &self->inputs[0]) &&
        (!second || read_input(self, second, &self->inputs[1]))) {
        self->has_id = options->id;
        self->group->call_count += !self->has_id;
        return self;
    }
    Py_DECREF(self);
    return NULL;
}

/*
 * MGI reads streams ahead. A stream's error is raised by the step that fails because of it, so that
 * the other processes learn the cause. An interrupt is raised at once.
 */
static bool check_step(operation_t *self, mgi_status_t status)
{
    saved_exception_t *error = &self->stream_error;
    if (self->has_id) /* The group's exception belongs to another thread's call. */
        return status >= 0 || check_call(error, status);
    if (error->type && (status < 0 || !PyErr_GivenExceptionMatches(error->type, PyExc_Exception))) {
        PyErr_Restore(error->type, error->value, error->traceback);
        *error = (saved_exception_t){0};
        save_exception(&self->group->saved);
    }
    return check_call(&self->group->saved, status);
}

static PyObject *operation_or_raise(operation_t *self, mgi_status_t status)
{
    if (check_step(self, status))
        return &self->ob_base;
    Py_DECREF(self);
    return NULL;
}

static PyObject *shuffle(PyObject *module UNUSED, PyObject *arguments)
{
    PyObject *group = NULL, *given = NULL, *input = NULL, *field = NULL, *started = NULL;
    mgi_routing_t routing = MGI_ROUTING_INIT;
    mgi_op_options_t options;
    batch_t *batch = NULL;
    mgi_table_t bounds = {0};
    if (!PyArg_ParseTuple(arguments, "OOOKKLzK|OO!", &group, &given, &input, &routing.by,
                          &routing.partitions, &routing.endpoint, &routing.partition_column,
                          &routing.whole_partitions, &field, batch_type, &batch) ||
        !read_options(given, &options) || (batch && !schema_from_field(field, &bounds.schema)))
        return NULL;
    if (batch) {
        bounds.array = batch_borrow(batch);
        routing.bounds = &bounds;
    }
    operation_t *self = begin(arguments, &options, group, input, NULL);
    if (self) {
        mgi_status_t status;
        self->has_partitions = true;
        WITHOUT_GIL(status = mgi_op_shuffle(self->group->channel, &self->inputs->given, &routing,
                                            &options, &self->result));
        started = operation_or_raise(self, status);
    }
    if (bounds.schema.release)
        bounds.schema.release(&bounds.schema);
    return started;
}

static PyObject *group_by(PyObject *module UNUSED, PyObject *arguments)
{
    PyObject *group = NULL, *given = NULL, *input = NULL, *list = NULL;
    mgi_aggregate_t aggregates[MGI_MAX_AGGREGATES];
    mgi_op_options_t options;
    if (!PyArg_ParseTuple(arguments, "OOOO!", &group, &given, &input, &PyTuple_Type, &list) ||
        !read_options(given, &options))
        return NULL;
    const Py_ssize_t count = PyTuple_Size(list);
    if (count > MGI_MAX_AGGREGATES)
        return raise_text(MGI_ERR_INVALID, "there are %zd aggregates; give at most %d", count,
                          MGI_MAX_AGGREGATES);
    for (Py_ssize_t i = 0; i < count; i++) {
        int function = 0;
        if (!PyArg_ParseTuple(PyTuple_GetItem(list, i), "izs", &function, &aggregates[i].column,
                              &aggregates[i].name))
            return NULL;
        aggregates[i].function = (mgi_function_t)function;
    }
    operation_t *self = begin(arguments, &options, group, input, NULL);
    if (!self)
        return NULL;
    mgi_status_t status;
    WITHOUT_GIL(status = mgi_op_group_by(self->group->channel, &self->inputs->given, aggregates,
                                         (size_t)count, &options, &self->result));
    return operation_or_raise(self, status);
}

static PyObject *join(PyObject *module UNUSED, PyObject *arguments)
{
    PyObject *group = NULL, *given = NULL, *probe = NULL, *build = NULL;
    int kind = 0, nulls_equal = 0, merge_keys = 0;
    const char *suffix = NULL;
    mgi_op_options_t options;
    if (!PyArg_ParseTuple(arguments, "OOOOipps", &group, &given, &probe, &build, &kind,
                          &nulls_equal, &merge_keys, &suffix) ||
        !read_options(given, &options))
        return NULL;
    options.nulls_equal = nulls_equal != 0;
    options.merge_keys = merge_keys != 0;
    options.suffix = suffix;
    operation_t *self = begin(arguments, &options, group, probe, build);
    if (!self)
        return NULL;
    mgi_status_t status;
    WITHOUT_GIL(status =
                    mgi_op_join(self->group->channel, (mgi_join_kind_t)kind, &self->inputs[0].given,
                                &self->inputs[1].given, &options, &self->result));
    return operation_or_raise(self, status);
}

/* ---- Results ------------------------------------------------------------------------------- */

/* Returns the batch; and for a shuffle, its first partition and 64-bit partition offsets. */
static PyObject *describe_part(const operation_t *self, size_t index, mgi_table_t *table)
{
    mgi_partitions_t parts = MGI_PARTITIONS_INIT;
    const mgi_status_t status =
        self->has_partitions ? mgi_result_partitions(self->result, index, &parts) : MGI_OK;
    if (status != MGI_OK)
        return raise_status(status);
    const size_t bytes = parts.offsets ? (parts.count + 1) * sizeof(*parts.offsets) : 0;
    return Py_BuildValue("NKy#", batch_adopt(&table->array), (unsigned long long)parts.first,
                         bytes ? (const char *)parts.offsets : "", (Py_ssize_t)bytes);
}

static PyObject *describe_parts(const operation_t *self, mgi_table_t *tables)
{
    const size_t count = self->group->endpoint_count;
    PyObject *parts = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; parts && i < count; i++) {
        PyObject *part = describe_part(self, i, &tables[i]);
        if (!part || PyList_SetItem(parts, (Py_ssize_t)i, part) != 0)
            Py_CLEAR(parts);
    }
    return parts ? Py_BuildValue("NN", schema_to_field(&tables->schema), parts) : NULL;
}

static bool is_open(const operation_t *self)
{
    return self->group ||
           raise_text(MGI_ERR_INVALID, "the stream of results, or its group, has been closed");
}

/* An operator with an id waits up to `wait_ms`, and returns False if no batches are ready. */
static PyObject *next_parts(operation_t *self, PyObject *arguments)
{
    unsigned long long wait_ms = 0;
    if (!is_open(self) || !PyArg_ParseTuple(arguments, "|K", &wait_ms))
        return NULL;
    mgi_table_t *tables = new_items(self->group->endpoint_count, sizeof(*tables));
    if (!tables)
        return NULL;
    mgi_status_t status;
    if (self->group->is_cancelled && !self->has_id)
        mgi_result_cancel(self->result);
    WITHOUT_GIL(status = self->has_id ? mgi_result_poll(self->result, tables, wait_ms)
                                      : mgi_result_next(self->result, tables));
    PyObject *parts = !check_step(self, status) ? NULL
                      : status == MGI_OK        ? describe_parts(self, tables)
                                                : Py_NewRef(status == MGI_END ? Py_None : Py_False);
    for (size_t i = 0; i < self->group->endpoint_count; i++)
        mgi_table_release(&tables[i]);
    free(tables);
    return parts;
}

static PyObject *get_stats(operation_t *self, PyObject *nothing UNUSED)
{
    mgi_result_stats_t stats = MGI_RESULT_STATS_INIT;
    if (!is_open(self))
        return NULL;
    const mgi_status_t status = mgi_result_stats(self->result, &stats);
    return status == MGI_OK
               ? Py_BuildValue("KKKKKKK", stats.strategy, stats.peak_bytes, stats.sent_bytes,
                               stats.hot_keys, stats.retries, stats.spilled_bytes, stats.disk_bytes)
               : raise_status(status);
}

static PyObject *get_bounds(operation_t *self, PyObject *nothing UNUSED)
{
    mgi_table_t table = {0};
    if (!is_open(self))
        return NULL;
    const mgi_status_t status = mgi_result_bounds(self->result, &table);
    PyObject *pair = status == MGI_OK ? Py_BuildValue("NN", schema_to_field(&table.schema),
                                                      batch_adopt(&table.array))
                                      : none_or_raise(status == MGI_AGAIN ? MGI_OK : status);
    mgi_table_release(&table);
    return pair;
}

/* ---- With an id ---------------------------------------------------------------------------- */

/* True for MGI_OK, and False for MGI_AGAIN. */
static PyObject *bool_or_raise(operation_t *self, mgi_status_t status)
{
    return check_step(self, status) ? PyBool_FromLong(status == MGI_OK) : NULL;
}

static PyObject *insert(operation_t *self, PyObject *arguments)
{
    unsigned long long wait_ms = 0;
    batch_t *batch = NULL;
    mgi_table_t table = {0};
    Py_ssize_t index = 0;
    int side = 0;
    mgi_status_t status;
    if (!is_open(self) ||
        !PyArg_ParseTuple(arguments, "inO!K", &side, &index, batch_type, &batch, &wait_ms) ||
        !batch_export(batch, &table.array))
        return NULL;
    WITHOUT_GIL(status = mgi_result_insert(self->result, (mgi_input_side_t)side, (size_t)index,
                                           &table, wait_ms));
    mgi_table_release(&table);
    return bool_or_raise(self, status);
}

static PyObject *finish(operation_t *self, PyObject *arguments)
{
    int side = 0;
    return is_open(self) && PyArg_ParseTuple(arguments, "i", &side)
               ? none_or_raise(mgi_result_finish(self->result, (mgi_input_side_t)side))
               : NULL;
}

static PyObject *spill(operation_t *self, PyObject *arguments)
{
    unsigned long long wait_ms = 0;
    mgi_status_t status;
    if (!is_open(self) || !PyArg_ParseTuple(arguments, "K", &wait_ms))
        return NULL;
    WITHOUT_GIL(status = mgi_result_spill(self->result, wait_ms));
    return bool_or_raise(self, status);
}

static PyObject *get_descriptor(operation_t *self, PyObject *nothing UNUSED)
{
    int descriptor = -1;
    if (!is_open(self))
        return NULL;
    const mgi_status_t status = mgi_result_descriptor(self->result, &descriptor);
    return status == MGI_OK ? PyLong_FromLong(descriptor) : raise_status(status);
}

static PyObject *cancel(operation_t *self, PyObject *nothing UNUSED)
{
    return is_open(self) ? none_or_raise(mgi_result_cancel(self->result)) : NULL;
}

static PyObject *abandon(PyObject *module UNUSED, PyObject *arguments)
{
    PyObject *group = NULL;
    unsigned long long id = 0;
    const char *reason = NULL;
    return PyArg_ParseTuple(arguments, "OKs", &group, &id, &reason) && as_group(group)
               ? none_or_raise(mgi_op_abandon(((group_t *)group)->channel, id, reason))
               : NULL;
}

bool add_operations(PyObject *module)
{
    static PyMethodDef methods[] = {{"next", (PyCFunction)next_parts, METH_VARARGS, NULL},
                                    {"bounds", (PyCFunction)get_bounds, METH_NOARGS, NULL},
                                    {"insert", (PyCFunction)insert, METH_VARARGS, NULL},
                                    {"finish", (PyCFunction)finish, METH_VARARGS, NULL},
                                    {"spill", (PyCFunction)spill, METH_VARARGS, NULL},
                                    {"descriptor", (PyCFunction)get_descriptor, METH_NOARGS, NULL},
                                    {"cancel", (PyCFunction)cancel, METH_NOARGS, NULL},
                                    {"stats", (PyCFunction)get_stats, METH_NOARGS, NULL},
                                    {"close", (PyCFunction)close_operation, METH_NOARGS, NULL},
                                    {NULL, NULL, 0, NULL}};
    static PyMethodDef functions[] = {{"shuffle", shuffle, METH_VARARGS, NULL},
                                      {"group_by", group_by, METH_VARARGS, NULL},
                                      {"join", join, METH_VARARGS, NULL},
                                      {"abandon", abandon, METH_VARARGS, NULL},
                                      {NULL, NULL, 0, NULL}};
    const class_spec_t spec = {"mgi._native.Operation", sizeof(operation_t), (destructor)dealloc,
                               methods, functions};
    return add_class(module, &spec, &operation_type);
}
