/* What every file of the extension uses: exceptions, types and allocation. */
#include "native.h"

#include <stdarg.h>

static PyObject *raise_with(mgi_status_t status, PyObject *text)
{
    PyObject *errors = text ? PyImport_ImportModule("mgi.errors") : NULL;
    PyObject *error =
        errors ? PyObject_CallMethod(errors, "from_status", "iO", (int)status, text) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(errors);
    Py_XDECREF(text);
    return NULL;
}

PyObject *raise_status(mgi_status_t status)
{
    const char *text = mgi_last_error();
    return raise_with(status, PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace"));
}

PyObject *raise_text(mgi_status_t status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PyObject *text = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    return raise_with(status, text);
}

PyObject *none_or_raise(mgi_status_t status)
{
    return status == MGI_OK ? Py_NewRef(Py_None) : raise_status(status);
}

void save_exception(saved_exception_t *saved)
{
    if (saved->type)
        PyErr_Clear();
    else
        PyErr_Fetch(&saved->type, &saved->value, &saved->traceback);
}

bool check_call(saved_exception_t *saved, mgi_status_t status)
{
    if (!saved->type && status >= 0)
        return true;
    if (saved->type)
        PyErr_Restore(saved->type, saved->value, saved->traceback);
    else
        raise_status(status);
    *saved = (saved_exception_t){0};
    return false;
}

bool add_type(PyObject *module, const char *name, size_t bytes, PyType_Slot *slots,
              PyTypeObject **out)
{
    PyType_Spec spec = {name, (int)bytes, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                        slots};
    *out = (PyTypeObject *)PyType_FromSpec(&spec);
    return *out && PyModule_AddType(module, *out) == 0;
}

bool add_class(PyObject *module, const class_spec_t *spec, PyTypeObject **out)
{
    PyType_Slot slots[] = {
        {Py_tp_dealloc, (void *)spec->dealloc}, {Py_tp_methods, spec->methods}, {0, NULL}};
    return add_type(module, spec->name, spec->bytes, slots, out) &&
           PyModule_AddFunctions(module, spec->functions) == 0;
}

void *new_object(PyTypeObject *type)
{
    return PyType_GenericAlloc(type, 0);
}

void free_object(void *self)
{
    PyObject *type = (PyObject *)Py_TYPE((PyObject *)self);
    PyObject_Free(self);
    Py_DECREF(type);
}

void *new_items(size_t count, size_t item_bytes)
{
    void *items = calloc(count ? count : 1, item_bytes);
    return items ? items : PyErr_NoMemory();
}
