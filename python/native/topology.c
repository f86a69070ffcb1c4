/* A topology, and its vertices and edges as tuples. */
#include "native.h"

static PyTypeObject *topology_type;

typedef struct topology {
    PyObject ob_base;
    const mgi_topology_t *graph;
    mgi_topology_t *owned; /* Same as `graph`, or NULL if `plan` owns the graph. */
    PyObject *plan;
} topology_t;

static void dealloc(topology_t *self)
{
    mgi_topology_destroy(self->owned);
    Py_XDECREF(self->plan);
    free_object(self);
}

const mgi_topology_t *as_topology(PyObject *object)
{
    return Py_TYPE(object) == topology_type
               ? ((topology_t *)object)->graph
               : (void *)raise_text(MGI_ERR_INVALID, "%R is no topology", object);
}

PyObject *topology_borrow(const mgi_topology_t *graph, PyObject *plan)
{
    topology_t *self = new_object(topology_type);
    if (self) {
        self->graph = graph;
        self->plan = Py_NewRef(plan);
    }
    return (PyObject *)self;
}

PyObject *list_until_end(const void *source, item_reader_t read)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list; i++) {
        PyObject *item = read(source, i);
        if (!item && !PyErr_Occurred())
            break;
        if (!item || PyList_Append(list, item) != 0)
            Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

PyObject *pack_indexes(const size_t *indexes, size_t count)
{
    return PyBytes_FromStringAndSize((const char *)indexes, (Py_ssize_t)(count * sizeof(size_t)));
}

PyObject *take_text(mgi_status_t status, char *text)
{
    PyObject *result = status == MGI_OK ? PyUnicode_FromString(text) : raise_status(status);
    free(text);
    return result;
}

static PyObject *create_topology(PyObject *module UNUSED, PyObject *arguments)
{
    mgi_topology_options_t options = MGI_TOPOLOGY_OPTIONS_INIT;
    const char *path = NULL, *text = NULL;
    Py_ssize_t path_bytes = 0, bytes = 0;
    PyObject *texts = NULL;
    if (!PyArg_ParseTuple(arguments, "z#z#KKKO!z", &path, &path_bytes, &text, &bytes,
                          &options.hosts, &options.planes, &options.domain_hosts, &PyTuple_Type,
                          &texts, &options.gpu_model))
        return NULL;
    options.rate_count = (size_t)PyTuple_Size(texts);
    const char **rates = (const char **)new_items(options.rate_count, sizeof(*rates));
    for (size_t i = 0; rates && i < options.rate_count && !PyErr_Occurred(); i++)
        rates[i] = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(texts, (Py_ssize_t)i), NULL);
    options.rates = rates;

    topology_t *self = PyErr_Occurred() ? NULL : new_object(topology_type);
    mgi_status_t status = MGI_OK;
    if (self) {
        WITHOUT_GIL(status = path ? mgi_topology_load(path, &options, &self->owned)
                             : text
                                 ? mgi_topology_parse(text, (size_t)bytes, &options, &self->owned)
                                 : mgi_topology_discover(&options, &self->owned));
        self->graph = self->owned;
    }
    free((void *)rates);
    if (status == MGI_OK)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_status(status);
}

static PyObject *read_slice(const void *source, size_t index)
{
    const mgi_vertex_t *vertex = source;
    return index < vertex->slice_count ? PyUnicode_FromString(vertex->slices[index]) : NULL;
}

static PyObject *read_vertex(const void *graph, size_t index)
{
    mgi_vertex_t it = MGI_VERTEX_INIT;
    if (mgi_topology_vertex(graph, index, &it) != MGI_OK)
        return NULL;
    return Py_BuildValue("sizizzzNziidiNz", it.id, (int)it.kind, it.host, it.numa_node, it.bus_id,
                         it.model, it.uuid, list_until_end(&it, read_slice), it.netdev, it.rdma,
                         it.down, it.gb_per_s, it.assumed != 0,
                         pack_indexes(it.gpudirect, it.gpudirect_count), it.why_not_gpudirect);
}

static PyObject *read_edge(const void *graph, size_t index)
{
    mgi_edge_t it = MGI_EDGE_INIT;
    if (mgi_topology_edge(graph, index, &it) != MGI_OK)
        return NULL;
    return Py_BuildValue("nnidKi", (Py_ssize_t)it.from, (Py_ssize_t)it.to, (int)it.kind,
                         it.gb_per_s, (unsigned long long)it.links, it.assumed);
}

static PyObject *read_note(const void *graph, size_t index)
{
    const char *note = mgi_topology_note(graph, index);
    return note ? PyUnicode_DecodeUTF8(note, (Py_ssize_t)strlen(note), "replace") : NULL;
}

static PyObject *list_vertices(topology_t *self, PyObject *nothing UNUSED)
{
    return list_until_end(self->graph, read_vertex);
}

static PyObject *list_edges(topology_t *self, PyObject *nothing UNUSED)
{
    return list_until_end(self->graph, read_edge);
}

static PyObject *list_notes(topology_t *self, PyObject *nothing UNUSED)
{
    return list_until_end(self->graph, read_note);
}

static PyObject *find(topology_t *self, PyObject *arguments)
{
    const char *name = NULL;
    size_t vertex = 0;
    if (!PyArg_ParseTuple(arguments, "s", &name))
        return NULL;
    return mgi_topology_find(self->graph, name, &vertex) == MGI_OK ? PyLong_FromSize_t(vertex)
                                                                   : Py_NewRef(Py_None);
}

static PyObject *format(topology_t *self, PyObject *arguments)
{
    int kind = 0;
    char *text = NULL;
    mgi_status_t status;
    if (!PyArg_ParseTuple(arguments, "i", &kind))
        return NULL;
    WITHOUT_GIL(status = mgi_topology_format(self->graph, (mgi_format_t)kind, &text));
    return take_text(status, text);
}

bool add_topologies(PyObject *module)
{
    static PyMethodDef methods[] = {{"vertices", (PyCFunction)list_vertices, METH_NOARGS, NULL},
                                    {"edges", (PyCFunction)list_edges, METH_NOARGS, NULL},
                                    {"notes", (PyCFunction)list_notes, METH_NOARGS, NULL},
                                    {"find", (PyCFunction)find, METH_VARARGS, NULL},
                                    {"format", (PyCFunction)format, METH_VARARGS, NULL},
                                    {NULL, NULL, 0, NULL}};
    static PyMethodDef functions[] = {{"create_topology", create_topology, METH_VARARGS, NULL},
                                      {NULL, NULL, 0, NULL}};
    const class_spec_t spec = {"mgi._native.Topology", sizeof(topology_t), (destructor)dealloc,
                               methods, functions};
    return add_class(module, &spec, &topology_type);
}
