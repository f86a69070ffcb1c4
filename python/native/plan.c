/* A plan, and its contents as tuples. Lists of indexes are passed as packed size_t. */
#include "native.h"

static PyTypeObject *plan_type;

typedef struct plan {
    PyObject ob_base;
    mgi_plan_t *plan;
} plan_t;

static void dealloc(plan_t *self)
{
    mgi_plan_destroy(self->plan);
    free_object(self);
}

static PyObject *adopt(mgi_status_t status, mgi_plan_t *plan)
{
    plan_t *self = status == MGI_OK ? new_object(plan_type) : raise_status(status);
    if (self)
        self->plan = plan;
    else
        mgi_plan_destroy(plan);
    return (PyObject *)self;
}

static PyObject *create_plan(PyObject *module UNUSED, PyObject *arguments)
{
    mgi_plan_options_t options = MGI_PLAN_OPTIONS_INIT;
    PyObject *object = NULL;
    const char *demand = NULL, *endpoints = NULL, *failed = NULL;
    Py_ssize_t demand_bytes = 0, rows = 0, endpoint_bytes = 0, failed_bytes = 0;
    if (!PyArg_ParseTuple(arguments, "OKKKz#nz#y#K", &object, &options.pattern, &options.source,
                          &options.destination, &demand, &demand_bytes, &rows, &endpoints,
                          &endpoint_bytes, &failed, &failed_bytes, &options.timeout_ms))
        return NULL;
    const mgi_topology_t *topology = as_topology(object);
    if (!topology)
        return NULL;
    if ((size_t)demand_bytes != (size_t)rows * (size_t)rows * sizeof(double))
        return raise_text(MGI_ERR_INVALID, "demand must be a square matrix");
    options.demand = (const void *)demand;
    options.demand_rows = (size_t)rows;
    options.endpoints = (const void *)endpoints;
    options.endpoint_count = (size_t)endpoint_bytes / sizeof(size_t);
    options.failed_edges = (const void *)failed;
    options.failed_edge_count = (size_t)failed_bytes / sizeof(size_t);

    mgi_plan_t *plan = NULL;
    mgi_status_t status;
    WITHOUT_GIL(status = mgi_plan_create(topology, &options, &plan));
    return adopt(status, plan);
}

static PyObject *read_plan(PyObject *module UNUSED, PyObject *arguments)
{
    const char *given = NULL;
    Py_ssize_t bytes = 0;
    int is_path = 0;
    if (!PyArg_ParseTuple(arguments, "y#p", &given, &bytes, &is_path))
        return NULL;
    mgi_plan_t *plan = NULL;
    mgi_status_t status;
    WITHOUT_GIL(status = is_path ? mgi_plan_load(given, &plan)
                                 : mgi_plan_parse(given, (size_t)bytes, &plan));
    return adopt(status, plan);
}

static PyObject *get_topology(plan_t *self, PyObject *nothing UNUSED)
{
    return topology_borrow(mgi_plan_topology(self->plan), &self->ob_base);
}

static PyObject *summarize(plan_t *self, PyObject *nothing UNUSED)
{
    mgi_plan_summary_t it = MGI_PLAN_SUMMARY_INIT;
    const mgi_status_t status = mgi_plan_summarize(self->plan, &it);
    return status == MGI_OK ? Py_BuildValue("dddd", it.rate_gb_per_s, it.upper_bound_gb_per_s,
                                            it.single_path_gb_per_s, it.seconds)
                            : raise_status(status);
}

static PyObject *read_endpoint(const void *plan, size_t index)
{
    size_t vertex = 0;
    return mgi_plan_endpoint(plan, index, &vertex) == MGI_OK ? PyLong_FromSize_t(vertex) : NULL;
}

static PyObject *read_use(const void *plan, size_t index)
{
    mgi_edge_use_t it = MGI_EDGE_USE_INIT;
    return mgi_plan_edge(plan, index, &it) == MGI_OK
               ? Py_BuildValue("dii", it.gb_per_s, it.is_bottleneck, it.has_failed)
               : NULL;
}

static PyObject *list_endpoints(plan_t *self, PyObject *nothing UNUSED)
{
    return list_until_end(self->plan, read_endpoint);
}

static PyObject *list_uses(plan_t *self, PyObject *nothing UNUSED)
{
    return list_until_end(self->plan, read_use);
}

static mgi_status_t append_path(void *list, const mgi_plan_path_t *path)
{
    PyObject *item = Py_BuildValue("ndN", (Py_ssize_t)path->to, path->weight,
                                   pack_indexes(path->edges, path->edge_count));
    const bool is_appended = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return is_appended ? MGI_OK : MGI_ERR_NO_MEMORY;
}

static PyObject *list_or_raise(mgi_status_t status, PyObject *list)
{
    if (status == MGI_OK)
        return list;
    Py_DECREF(list);
    return PyErr_Occurred() ? NULL : raise_status(status);
}

static PyObject *list_flows(plan_t *self, PyObject *arguments)
{
    size_t source = 0, first = 0, end = 0;
    PyObject *list =
        PyArg_ParseTuple(arguments, "nnn", &source, &first, &end) ? PyList_New(0) : NULL;
    mgi_status_t status = MGI_OK;
    for (size_t to = first; list && status == MGI_OK && to < end; to++)
        status = mgi_plan_flows(self->plan, source, to, append_path, list);
    return list_or_raise(status, list);
}

static PyObject *list_bins(plan_t *self, PyObject *arguments)
{
    size_t at = 0, to = 0;
    unsigned hops = 0;
    PyObject *list = PyArg_ParseTuple(arguments, "nnI", &at, &to, &hops) ? PyList_New(0) : NULL;
    return list ? list_or_raise(mgi_plan_table(self->plan, at, to, hops, append_path, list), list)
                : NULL;
}

static PyObject *format(plan_t *self, PyObject *arguments)
{
    int kind = 0;
    char *text = NULL;
    mgi_status_t status;
    if (!PyArg_ParseTuple(arguments, "i", &kind))
        return NULL;
    WITHOUT_GIL(status = mgi_plan_format(self->plan, (mgi_format_t)kind, &text));
    return take_text(status, text);
}

static PyObject *save(plan_t *self, PyObject *arguments)
{
    const char *path = NULL;
    mgi_status_t status;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    WITHOUT_GIL(status = mgi_plan_save(self->plan, path));
    return none_or_raise(status);
}

bool add_plans(PyObject *module)
{
    static PyMethodDef methods[] = {{"topology", (PyCFunction)get_topology, METH_NOARGS, NULL},
                                    {"summary", (PyCFunction)summarize, METH_NOARGS, NULL},
                                    {"endpoints", (PyCFunction)list_endpoints, METH_NOARGS, NULL},
                                    {"uses", (PyCFunction)list_uses, METH_NOARGS, NULL},
                                    {"flows", (PyCFunction)list_flows, METH_VARARGS, NULL},
                                    {"bins", (PyCFunction)list_bins, METH_VARARGS, NULL},
                                    {"format", (PyCFunction)format, METH_VARARGS, NULL},
                                    {"save", (PyCFunction)save, METH_VARARGS, NULL},
                                    {NULL, NULL, 0, NULL}};
    static PyMethodDef functions[] = {{"create_plan", create_plan, METH_VARARGS, NULL},
                                      {"read_plan", read_plan, METH_VARARGS, NULL},
                                      {NULL, NULL, 0, NULL}};
    const class_spec_t spec = {"mgi._native.Plan", sizeof(plan_t), (destructor)dealloc, methods,
                               functions};
    return add_class(module, &spec, &plan_type);
}
