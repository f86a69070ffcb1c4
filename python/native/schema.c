/* Converts between Arrow schemas and trees of Fields. */
#include "native.h"

/* The library's own limit is lower, and its error names the column. */
#define MAX_DEPTH 200

enum { FORMAT, NAME, METADATA, FLAGS, CHILDREN, DICTIONARY, FIELD_ITEMS };

static PyTypeObject *field_type;

/* Arrow metadata is a count of pairs, followed by length-prefixed keys and values. */
static Py_ssize_t metadata_bytes(const char *metadata)
{
    int32_t pairs = 0, length = 0;
    Py_ssize_t bytes = sizeof(pairs);
    memcpy(&pairs, metadata, sizeof(pairs));
    for (int64_t i = 0; i < 2 * (int64_t)pairs; i++) {
        memcpy(&length, metadata + bytes, sizeof(length));
        bytes += (Py_ssize_t)sizeof(length) + (length > 0 ? length : 0);
    }
    return bytes;
}

static bool set_item(PyObject *field, int index, PyObject *value)
{
    if (value)
        PyStructSequence_SetItem(field, index, value);
    return value;
}

// NOLINTBEGIN(misc-no-recursion): types are trees, of a bounded depth
static PyObject *describe(const struct ArrowSchema *schema, int depth);

static PyObject *describe_children(const struct ArrowSchema *schema, int depth)
{
    PyObject *children = PyTuple_New(schema->n_children);
    for (Py_ssize_t i = 0; children && i < schema->n_children; i++) {
        PyObject *child = describe(schema->children[i], depth + 1);
        if (!child || PyTuple_SetItem(children, i, child) != 0)
            Py_CLEAR(children);
    }
    return children;
}

static PyObject *describe(const struct ArrowSchema *schema, int depth)
{
    if (!schema || !schema->format || schema->n_children < 0 ||
        (schema->n_children && !schema->children))
        return raise_text(MGI_ERR_INVALID, "an Arrow schema lacks a part; export it anew");
    if (depth > MAX_DEPTH)
        return raise_text(MGI_ERR_UNSUPPORTED, "a column is nested over %d deep; flatten it",
                          MGI_MAX_DEPTH);
    const char *metadata = schema->metadata;
    PyObject *field = PyStructSequence_New(field_type);
    if (field && set_item(field, FORMAT, PyUnicode_FromString(schema->format)) &&
        set_item(field, NAME, PyUnicode_FromString(schema->name ? schema->name : "")) &&
        set_item(field, METADATA,
                 PyBytes_FromStringAndSize(metadata, metadata ? metadata_bytes(metadata) : 0)) &&
        set_item(field, FLAGS, PyLong_FromLongLong(schema->flags)) &&
        set_item(field, CHILDREN, describe_children(schema, depth)) &&
        set_item(field, DICTIONARY,
                 schema->dictionary ? describe(schema->dictionary, depth + 1) : Py_NewRef(Py_None)))
        return field;
    Py_XDECREF(field);
    return NULL;
}

PyObject *schema_to_field(const struct ArrowSchema *schema)
{
    return describe(schema, 0);
}

static void release_schema(struct ArrowSchema *schema)
{
    struct ArrowSchema *nodes = schema->private_data;
    for (int64_t i = 0; i <= schema->n_children; i++) {
        if (nodes[i].release)
            nodes[i].release(&nodes[i]);
    }
    free(nodes);
    schema->release = NULL;
}

/* One allocation per node holds its children, dictionary, child pointers and strings. */
bool schema_from_field(PyObject *field, struct ArrowSchema *out)
{
    const char *format = NULL, *name = NULL, *metadata = NULL;
    Py_ssize_t bytes = 0;
    long long flags = 0;
    PyObject *children = NULL, *dictionary = NULL;
    *out = (struct ArrowSchema){0};
    if (!PyArg_ParseTuple(field, "ssy#LO!O", &format, &name, &metadata, &bytes, &flags,
                          &PyTuple_Type, &children, &dictionary))
        return false;
    const size_t count = (size_t)PyTuple_Size(children);
    const size_t head = (count + 1) * sizeof(*out) + count * sizeof(void *);
    struct ArrowSchema *nodes =
        new_items(1, head + (size_t)bytes + strlen(format) + strlen(name) + 2);
    if (!nodes)
        return false;
    char *texts = (char *)nodes + head, *own_format = texts + bytes;
    char *own_name = stpcpy(own_format, format) + 1;
    *out = (struct ArrowSchema){own_format,
                                memcpy(own_name, name, strlen(name) + 1),
                                bytes ? memcpy(texts, metadata, (size_t)bytes) : NULL,
                                flags,
                                (int64_t)count,
                                (struct ArrowSchema **)(nodes + count + 1),
                                dictionary == Py_None ? NULL : nodes + count,
                                release_schema,
                                nodes};
    bool ok = !out->dictionary || schema_from_field(dictionary, out->dictionary);
    for (size_t i = 0; ok && i < count; i++) {
        out->children[i] = &nodes[i];
        ok = schema_from_field(PyTuple_GetItem(children, (Py_ssize_t)i), &nodes[i]);
    }
    if (!ok)
        release_schema(out);
    return ok;
}
// NOLINTEND(misc-no-recursion)

bool add_schemas(PyObject *module)
{
    static PyStructSequence_Field items[] = {
        {"format", NULL},   {"name", NULL},       {"metadata", NULL}, {"flags", NULL},
        {"children", NULL}, {"dictionary", NULL}, {NULL, NULL}};
    static PyStructSequence_Desc description = {"mgi._native.Field", NULL, items, FIELD_ITEMS};
    field_type = PyStructSequence_NewType(&description);
    return field_type && PyModule_AddType(module, field_type) == 0;
}
