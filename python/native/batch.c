/* Batches: reference-counted Arrow arrays, which can be sliced and exported many times. */
#include "native.h"

#define MAX_DEPTH 200

PyTypeObject *batch_type;

static void unref(shared_t *shared)
{
    if (--shared->references)
        return;
    mgi_table_t table = {.array = shared->batch};
    if (shared->is_exported)
        mgi_table_retire(&table);
    else
        mgi_table_release(&table);
    free(shared);
}

/* ---- Arrays that reference a shared array --------------------------------------------------- */

/* A consumer may move any child out, so each node holds its own reference. */
typedef struct node {
    shared_t *owner;       /* NULL for a struct array that only holds its children. */
    const void *no_bitmap; /* The validity buffer of such a struct array. */
    struct ArrowArray
        arrays[]; /* The children, the dictionary, and then the children's pointers. */
} node_t;

// NOLINTBEGIN(misc-no-recursion): types are trees, of a bounded depth
static void release_node(struct ArrowArray *array)
{
    node_t *node = array->private_data;
    for (int64_t i = 0; i <= array->n_children; i++) {
        if (node->arrays[i].release)
            node->arrays[i].release(&node->arrays[i]);
    }
    if (node->owner)
        unref(node->owner);
    free(node);
    array->release = NULL;
}

/* Initialises `out` as a struct array with zeroed children. */
static node_t *begin_node(int64_t rows, int64_t children, struct ArrowArray *out)
{
    const size_t count = (size_t)children;
    node_t *node = new_items(1, sizeof(*node) + (count + 1) * (sizeof(*out) + sizeof(void *)));
    if (!node)
        return NULL;
    *out = (struct ArrowArray){rows,
                               .n_buffers = 1,
                               .n_children = children,
                               .buffers = &node->no_bitmap,
                               .children = (struct ArrowArray **)(node->arrays + count + 1),
                               .release = release_node,
                               .private_data = node};
    for (size_t i = 0; i < count; i++)
        out->children[i] = &node->arrays[i];
    return node;
}

static bool share(shared_t *owner, const struct ArrowArray *array, int depth,
                  struct ArrowArray *out)
{
    if (!array || array->n_children < 0 || (array->n_children && !array->children) ||
        depth > MAX_DEPTH)
        return raise_text(MGI_ERR_INVALID, "an Arrow array lacks a part; export it anew");
    node_t *node = begin_node(array->length, array->n_children, out);
    if (!node)
        return false;
    node->owner = owner;
    owner->references++;
    out->null_count = array->null_count;
    out->offset = array->offset;
    out->n_buffers = array->n_buffers;
    out->buffers = array->buffers;
    out->dictionary = array->dictionary ? &node->arrays[array->n_children] : NULL;
    bool ok = !out->dictionary || share(owner, array->dictionary, depth + 1, out->dictionary);
    for (int64_t i = 0; ok && i < array->n_children; i++)
        ok = share(owner, array->children[i], depth + 1, out->children[i]);
    if (!ok)
        release_node(out);
    return ok;
}
// NOLINTEND(misc-no-recursion)

bool batch_export_column(const batch_t *self, int64_t column, struct ArrowArray *out)
{
    const struct ArrowArray *whole = &self->shared->batch.array;
    const int64_t first = whole->offset + self->first;
    if (column < 0 || column >= whole->n_children || !whole->children || !whole->children[column] ||
        whole->children[column]->length < first + self->rows)
        return raise_text(MGI_ERR_INVALID,
                          "column %lld of an Arrow batch is missing or too short; export it anew",
                          (long long)column);
    if (!share(self->shared, whole->children[column], 0, out))
        return false;
    if (out->null_count && out->length != self->rows)
        out->null_count = out->null_count == out->length ? self->rows : -1;
    out->offset += first;
    out->length = self->rows;
    return true;
}

/* Slices the columns, since some consumers reject a record batch that has an offset. */
bool batch_export(const batch_t *self, struct ArrowDeviceArray *out)
{
    struct ArrowDeviceArray made = self->shared->batch;
    if (!begin_node(self->rows, made.array.n_children, &made.array))
        return false;
    for (int64_t i = 0; i < made.array.n_children; i++) {
        if (!batch_export_column(self, i, made.array.children[i])) {
            release_node(&made.array);
            return false;
        }
    }
    /* The root holds a reference too: with no columns, it must still keep the sync_event alive. */
    ((node_t *)made.array.private_data)->owner = self->shared;
    self->shared->references++;
    *out = made;
    return true;
}

struct ArrowDeviceArray batch_borrow(const batch_t *self)
{
    struct ArrowDeviceArray view = self->shared->batch;
    view.array.offset += self->first;
    view.array.length = self->rows;
    return view;
}

/* ---- The type ------------------------------------------------------------------------------ */

static PyObject *new_batch(shared_t *shared, int64_t first, int64_t rows)
{
    batch_t *self = new_object(batch_type);
    shared->references++;
    if (!self) {
        unref(shared);
        return NULL;
    }
    self->shared = shared;
    self->first = first;
    self->rows = rows;
    return &self->ob_base;
}

static bool check_batch(const struct ArrowArray *array)
{
    if (array->length < 0 || array->offset < 0 || array->n_children < 0)
        return raise_text(MGI_ERR_INVALID, "an Arrow batch has a negative size; export it anew");
    if (array->null_count && array->n_buffers > 0 && array->buffers && array->buffers[0])
        return raise_text(MGI_ERR_UNSUPPORTED,
                          "an Arrow batch has rows that are NULL as a whole; flatten it first");
    return true;
}

PyObject *batch_adopt(struct ArrowDeviceArray *array)
{
    shared_t *shared = check_batch(&array->array) ? new_items(1, sizeof(*shared)) : NULL;
    if (!shared) {
        PRESERVING_EXCEPTION(array->array.release(&array->array));
        return NULL;
    }
    shared->batch = *array;
    array->array.release = NULL;
    return new_batch(shared, 0, shared->batch.array.length);
}

PyObject *batch_adopt_column(struct ArrowDeviceArray *column)
{
    struct ArrowDeviceArray batch = *column;
    if (!begin_node(column->array.length, 1, &batch.array)) {
        PRESERVING_EXCEPTION(column->array.release(&column->array));
        return NULL;
    }
    *batch.array.children[0] = column->array;
    column->array.release = NULL;
    return batch_adopt(&batch);
}

batch_t *as_batch(PyObject *object)
{
    if (object && Py_TYPE(object) == batch_type)
        return (batch_t *)object;
    if (object)
        PyErr_SetString(PyExc_TypeError, "a Batch is needed");
    return NULL;
}

static void dealloc(batch_t *self)
{
    PRESERVING_EXCEPTION(unref(self->shared));
    free_object(self);
}

static PyObject *slice(batch_t *self, PyObject *arguments)
{
    long long first = 0, end = 0;
    if (!PyArg_ParseTuple(arguments, "LL", &first, &end))
        return NULL;
    if (first < 0 || end < first || end > self->rows)
        return PyErr_Format(PyExc_IndexError, "the batch has no rows %lld to %lld", first, end);
    return new_batch(self->shared, self->first + first, end - first);
}

/* All batches have the same length and device. The first batch's sync_event is used for all. */
static PyObject *pick_columns(PyObject *module UNUSED, PyObject *pairs)
{
    const Py_ssize_t count = PyList_Size(pairs);
    struct ArrowDeviceArray made = {0};
    for (Py_ssize_t i = 0; i < count || !made.array.release; i++) {
        PyObject *pair = count < 0 ? NULL : PyList_GetItem(pairs, i);
        batch_t *from = NULL;
        long long column = 0;
        bool ok = pair && PyArg_ParseTuple(pair, "O!L", batch_type, &from, &column);
        if (ok && i == 0) {
            made = from->shared->batch;
            made.array.release = NULL;
            ok = begin_node(from->rows, count, &made.array);
        }
        if (!ok || !batch_export_column(from, column, made.array.children[i])) {
            if (made.array.release)
                release_node(&made.array);
            return NULL;
        }
    }
    return batch_adopt(&made);
}

static PyObject *get_rows(batch_t *self, void *closure UNUSED)
{
    return PyLong_FromLongLong(self->rows);
}

static PyObject *get_device(batch_t *self, void *closure UNUSED)
{
    const struct ArrowDeviceArray *batch = &self->shared->batch;
    const bool is_on_host =
        batch->device_type == ARROW_DEVICE_CPU || batch->device_type == ARROW_DEVICE_CUDA_HOST;
    return PyLong_FromLongLong(is_on_host ? MGI_CPU : batch->device_id);
}

static PyObject *get_is_slice(batch_t *self, void *closure UNUSED)
{
    return PyBool_FromLong(self->rows != self->shared->batch.array.length);
}

static PyObject *get_has_event(batch_t *self, void *closure UNUSED)
{
    return PyBool_FromLong(self->shared->batch.sync_event != NULL);
}

bool add_batches(PyObject *module)
{
    static PyMethodDef methods[] = {{"slice", (PyCFunction)slice, METH_VARARGS, NULL},
                                    {NULL, NULL, 0, NULL}};
    static PyMethodDef functions[] = {{"pick_columns", pick_columns, METH_O, NULL},
                                      {NULL, NULL, 0, NULL}};
    static PyGetSetDef properties[] = {{"rows", (getter)get_rows, NULL, NULL, NULL},
                                       {"device", (getter)get_device, NULL, NULL, NULL},
                                       {"is_slice", (getter)get_is_slice, NULL, NULL, NULL},
                                       {"has_event", (getter)get_has_event, NULL, NULL, NULL},
                                       {NULL, NULL, NULL, NULL, NULL}};
    PyType_Slot slots[] = {{Py_tp_dealloc, (void *)dealloc},
                           {Py_tp_methods, methods},
                           {Py_tp_getset, properties},
                           {0, NULL}};
    return add_type(module, "mgi._native.Batch", sizeof(batch_t), slots, &batch_type) &&
           PyModule_AddFunctions(module, functions) == 0;
}
