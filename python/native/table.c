/* Making new batches: copies, and batches of bytes. */
#include "native.h"

static PyObject *adopt_table(mgi_status_t status, mgi_table_t *table)
{
    if (status != MGI_OK)
        return raise_status(status);
    table->schema.release(&table->schema);
    return batch_adopt(&table->array);
}

static PyObject *copy(PyObject *module UNUSED, PyObject *arguments)
{
    PyObject *field = NULL;
    batch_t *batch = NULL;
    int device = MGI_CPU;
    mgi_table_t table, made;
    mgi_status_t status;
    if (!PyArg_ParseTuple(arguments, "OO!i", &field, batch_type, &batch, &device) ||
        !schema_from_field(field, &table.schema))
        return NULL;
    table.array = batch_borrow(batch);
    WITHOUT_GIL(status = mgi_table_copy(&table, device, &made));
    table.schema.release(&table.schema);
    return adopt_table(status, &made);
}

static PyObject *concat(PyObject *module UNUSED, PyObject *arguments)
{
    PyObject *field = NULL, *batches = NULL, *whole = NULL;
    struct ArrowSchema schema;
    if (!PyArg_ParseTuple(arguments, "OO!", &field, &PyTuple_Type, &batches) ||
        !schema_from_field(field, &schema))
        return NULL;
    const size_t count = (size_t)PyTuple_Size(batches);
    mgi_table_t *tables = new_items(count, sizeof(*tables)), made;
    size_t filled = 0;
    for (batch_t *batch; tables && filled < count &&
                         (batch = as_batch(PyTuple_GetItem(batches, (Py_ssize_t)filled)));)
        tables[filled++] = (mgi_table_t){schema, batch_borrow(batch)};
    if (tables && filled == count) {
        mgi_status_t status;
        WITHOUT_GIL(status = mgi_table_concat(tables, count, &made));
        whole = adopt_table(status, &made);
    }
    free(tables);
    schema.release(&schema);
    return whole;
}

static void free_bytes(struct ArrowArray *array)
{
    free((void *)array->buffers);
    array->release = NULL;
}

static PyObject *from_bytes(PyObject *module UNUSED, PyObject *bytes)
{
    char *data = NULL;
    Py_ssize_t count = 0;
    if (PyBytes_AsStringAndSize(bytes, &data, &count) != 0)
        return NULL;
    const void **buffers = new_items(1, 2 * sizeof(*buffers) + (size_t)count);
    if (!buffers)
        return NULL;
    buffers[1] = memcpy((void *)(buffers + 2), data, (size_t)count);
    struct ArrowDeviceArray column = {
        {count, .n_buffers = 2, .buffers = buffers, .release = free_bytes},
        -1,
        .device_type = ARROW_DEVICE_CPU};
    return batch_adopt_column(&column);
}

/* The batch must be in host memory, with one column of bytes. */
static PyObject *to_bytes(PyObject *module UNUSED, PyObject *object)
{
    const batch_t *batch = as_batch(object);
    struct ArrowArray column;
    if (!batch || !batch_export_column(batch, 0, &column))
        return NULL;
    PyObject *bytes = PyBytes_FromStringAndSize(
        column.length ? (const char *)column.buffers[1] + column.offset : NULL, column.length);
    column.release(&column);
    return bytes;
}

bool add_tables(PyObject *module)
{
    static PyMethodDef functions[] = {{"copy", copy, METH_VARARGS, NULL},
                                      {"concat", concat, METH_VARARGS, NULL},
                                      {"from_bytes", from_bytes, METH_O, NULL},
                                      {"to_bytes", to_bytes, METH_O, NULL},
                                      {NULL, NULL, 0, NULL}};
    return PyModule_AddFunctions(module, functions) == 0;
}
