/*
 * The extension mgi._native. It holds Arrow's structs and MGI's handles, and leaves all policy to
 * the Python layer. python/mgi/_native.pyi describes what it exports.
 *
 * A function that returns NULL or false has set a Python exception.
 */
#ifndef MGI_PYTHON_NATIVE_H
#define MGI_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <mgi/ops.h>
#include <mgi/plan.h>

#include <stdatomic.h>
#include <stdbool.h>

#define UNUSED __attribute__((unused))

/* Releases the GIL around a statement that may block. */
#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *saved_thread = PyEval_SaveThread();                                         \
        statement;                                                                                 \
        PyEval_RestoreThread(saved_thread);                                                        \
    } while (0)

/* Preserves a pending exception around a statement that may run Python code, such as a producer's
 * release callback. */
#define PRESERVING_EXCEPTION(statement)                                                            \
    do {                                                                                           \
        saved_exception_t raised;                                                                  \
        PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);                               \
        statement;                                                                                 \
        PyErr_Restore(raised.type, raised.value, raised.traceback);                                \
    } while (0)

/* ---- support.c ------------------------------------------------------------------------------ */

/* Raise the mgi.errors exception for a status, with mgi_last_error() or a formatted message. */
PyObject *raise_status(mgi_status_t status);
PyObject *raise_text(mgi_status_t status, const char *format, ...);

/* Returns None for MGI_OK, and raises otherwise. */
PyObject *none_or_raise(mgi_status_t status);

/* Makes a type that Python cannot instantiate, and adds it to the module. */
bool add_type(PyObject *module, const char *name, size_t bytes, PyType_Slot *slots,
              PyTypeObject **out);

/* A type that has only methods, and the module's functions that go with it. */
typedef struct class_spec {
    const char *name;
    size_t bytes;
    destructor dealloc;
    PyMethodDef *methods, *functions; /* Static, since Python keeps pointers to them. */
} class_spec_t;

/* Adds the type, as add_type() does, and the functions. */
bool add_class(PyObject *module, const class_spec_t *spec, PyTypeObject **out);

/* Allocate a zeroed instance of such a type, and free it at the end of tp_dealloc. */
void *new_object(PyTypeObject *type);
void free_object(void *self);

/* Returns zeroed memory, to release with free(). */
void *new_items(size_t count, size_t item_bytes);

/* An exception from a callback, to be raised once MGI's call has returned. */
typedef struct saved_exception {
    PyObject *type, *value, *traceback;
} saved_exception_t;

/* Clears the current exception, and saves it unless an earlier one is saved. */
void save_exception(saved_exception_t *saved);

/* Raises the saved exception, or else a failed status. Returns true if there is neither. */
bool check_call(saved_exception_t *saved, mgi_status_t status);

/* ---- schema.c: an ArrowSchema is a tree of Fields in Python -------------------------------- */

bool add_schemas(PyObject *module);
PyObject *schema_to_field(const struct ArrowSchema *schema);

/* `out` is left released on failure. Releasing it never needs the GIL. */
bool schema_from_field(PyObject *field, struct ArrowSchema *out);

/* ---- batch.c ------------------------------------------------------------------------------- */

/* A struct array, with a count of the Batches and exported arrays that reference it. */
typedef struct shared {
    struct ArrowDeviceArray batch;
    atomic_long references;
    atomic_bool is_exported; /* Exported to a library whose GPU work may outlast its reference. */
} shared_t;

/* A row range of a record batch, with no schema. */
typedef struct batch {
    PyObject ob_base;
    shared_t *shared;
    int64_t first, rows;
} batch_t;

extern PyTypeObject *batch_type;
bool add_batches(PyObject *module);

/* Takes ownership of the array, even on failure. */
PyObject *batch_adopt(struct ArrowDeviceArray *array);

/* Like batch_adopt(), but wraps a column in a one-column batch. */
PyObject *batch_adopt_column(struct ArrowDeviceArray *column);

batch_t *as_batch(PyObject *object);

/* Returns a view that is valid as long as the Batch, and must not be released. */
struct ArrowDeviceArray batch_borrow(const batch_t *self);

/* These make arrays that outlive the Batch, and that any thread may release. */
bool batch_export(const batch_t *self, struct ArrowDeviceArray *out);
bool batch_export_column(const batch_t *self, int64_t column, struct ArrowArray *out);

/* ---- topology.c and plan.c ----------------------------------------------------------------- */

bool add_topologies(PyObject *module);
bool add_plans(PyObject *module);
const mgi_topology_t *as_topology(PyObject *object);

/* Returns a Topology for a Plan's graph. It keeps the Plan alive. */
PyObject *topology_borrow(const mgi_topology_t *graph, PyObject *plan);

/* Returns item `index`, or NULL with no exception after the last item. */
typedef PyObject *(*item_reader_t)(const void *source, size_t index);
PyObject *list_until_end(const void *source, item_reader_t read);

PyObject *pack_indexes(const size_t *indexes, size_t count);

/* Returns `text` as a str, or raises for a failed status. Frees `text`. */
PyObject *take_text(mgi_status_t status, char *text);

/* ---- The other files ----------------------------------------------------------------------- */

bool add_capsules(PyObject *module);
bool add_dlpack(PyObject *module);
bool add_streams(PyObject *module);
bool add_groups(PyObject *module);
bool add_operations(PyObject *module);
bool add_tables(PyObject *module);

/* Returns the struct in a capsule of that name, for the caller to move out. */
void *open_capsule(PyObject *capsule, const char *name);

/* Raises unless MGI can read that device type. Arrow and DLPack use the same numbers. */
bool check_device(int type);

/* Wraps an iterator of Batches as a stream. Exceptions are saved in `saved`, unless it is NULL. */
bool stream_from_iterator(PyObject *field, PyObject *iterator, saved_exception_t *saved,
                          struct ArrowDeviceArrayStream *out);

typedef struct group {
    PyObject ob_base;
    mgi_group_t *group;
    mgi_channel_t *channel; /* NULL once it is closed. */
    uint64_t copy_engine;
    size_t endpoint_count; /* In this process. */
    size_t operation_count;
    uint64_t call_count; /* Collective calls begun so far. */
    atomic_bool is_cancelled;
    saved_exception_t saved;
} group_t;

/* Raises unless the object is an open Group. */
group_t *as_group(PyObject *object);

#endif
