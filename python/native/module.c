/* The module's entry point, and the functions that belong to no object. */
#include "native.h"

static PyObject *set_log_level(PyObject *module UNUSED, PyObject *arguments)
{
    int level = 0;
    if (!PyArg_ParseTuple(arguments, "i", &level))
        return NULL;
    return none_or_raise(mgi_log_set((mgi_log_level_t)level, NULL, NULL));
}

static PyObject *trim_memory(PyObject *module UNUSED, PyObject *arguments)
{
    unsigned long long timeout_ms = 0;
    mgi_status_t status;
    if (!PyArg_ParseTuple(arguments, "K", &timeout_ms))
        return NULL;
    WITHOUT_GIL(status = mgi_memory_trim(timeout_ms));
    return none_or_raise(status);
}

PyMODINIT_FUNC PyInit__native(void); // NOLINT(bugprone-reserved-identifier): Python sets the name

PyMODINIT_FUNC PyInit__native(void) // NOLINT(bugprone-reserved-identifier)
{
    static PyMethodDef functions[] = {{"set_log_level", set_log_level, METH_VARARGS, NULL},
                                      {"trim_memory", trim_memory, METH_VARARGS, NULL},
                                      {NULL, NULL, 0, NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "mgi._native", .m_size = -1,
                                     .m_methods = functions};
    static bool (*const parts[])(PyObject *) = {
        add_schemas, add_batches, add_capsules,   add_dlpack,     add_streams,
        add_tables,  add_groups,  add_operations, add_topologies, add_plans,
    };
    PyObject *module = PyModule_Create(&definition);
    bool ok = module && PyModule_AddStringConstant(module, "version", mgi_version()) == 0;
    for (size_t i = 0; ok && i < sizeof(parts) / sizeof(*parts); i++)
        ok = parts[i](module);
    if (!ok)
        Py_CLEAR(module);
    return module;
}
