/*
 * The extension mgi._native. It holds Arrow's structs and MGI's handles, and leaves every choice to
 * the typed layer above it. python/mgi/_native.pyi describes what it exports.
 *
 * A function that gives NULL or false has set a Python exception.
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

/* Runs a statement that may wait, and lets other threads run meanwhile. */
#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *saved_thread = PyEval_SaveThread();                                         \
        statement;                                                                                 \
        PyEval_RestoreThread(saved_thread);                                                        \
    } while (0)

/* Runs a statement that may run Python code, such as a producer's release, while one is raised. */
#define KEEPING_EXCEPTION(statement)                                                               \
    do {                                                                                           \
        kept_exception_t raised;                                                                   \
        PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);                               \
        statement;                                                                                 \
        PyErr_Restore(raised.type, raised.value, raised.traceback);                                \
    } while (0)

/* ---- module.c ------------------------------------------------------------------------------ */

/* Raises the exception of mgi.errors for a status, with mgi_last_error() or with a text. */
PyObject *raise_status(mgi_status_t status);
PyObject *raise_text(mgi_status_t status, const char *format, ...);

/* None for MGI_OK; else it raises. */
PyObject *none_or_raise(mgi_status_t status);

/* Makes a type that Python cannot instantiate, and adds it to the module. */
bool add_type(PyObject *module, const char *name, size_t bytes, PyType_Slot *slots,
              PyTypeObject **out);

/* A zeroed instance of such a type, and the last step of its tp_dealloc. */
void *new_object(PyTypeObject *type);
void free_object(void *self);

/* Zeroed memory, for free(). */
void *new_items(size_t count, size_t item_bytes);

/* An exception that a callback met, to be raised once MGI's call has returned. */
typedef struct kept_exception {
    PyObject *type, *value, *traceback;
} kept_exception_t;

/* Takes the current exception, and keeps it unless an earlier one is kept. */
void keep_exception(kept_exception_t *kept);

/* Gives true if nothing is kept and the status is no failure. Otherwise it raises. */
bool check_call(kept_exception_t *kept, mgi_status_t status);

/* ---- schema.c: an ArrowSchema is a tree of Fields in Python -------------------------------- */

bool add_schemas(PyObject *module);
PyObject *schema_to_field(const struct ArrowSchema *schema);

/* `out` is released on failure. Releasing it never needs the GIL. */
bool schema_from_field(PyObject *field, struct ArrowSchema *out);

/* ---- batch.c ------------------------------------------------------------------------------- */

/* A struct array, and the count of the Batches and exported arrays that point into it. */
typedef struct shared {
    struct ArrowDeviceArray batch;
    atomic_long references;
    atomic_bool is_lent; /* To a library whose GPU work may outlast its reference. */
} shared_t;

/* Some rows of a record batch, with no schema. */
typedef struct batch {
    PyObject ob_base;
    shared_t *shared;
    int64_t first, rows;
} batch_t;

extern PyTypeObject *batch_type;
bool add_batches(PyObject *module);

/* Takes the array, also on failure. */
PyObject *batch_adopt(struct ArrowDeviceArray *array);

/* The same for a column, which becomes a batch's only one. */
PyObject *batch_adopt_column(struct ArrowDeviceArray *column);

batch_t *as_batch(PyObject *object);

/* A view that lasts as long as the Batch, and is not to be released. */
struct ArrowDeviceArray batch_borrow(const batch_t *self);

/* These make arrays that outlive the Batch, and that any thread may release. */
bool batch_export(const batch_t *self, struct ArrowDeviceArray *out);
bool batch_export_column(const batch_t *self, int64_t column, struct ArrowArray *out);

/* ---- topology.c and plan.c ----------------------------------------------------------------- */

bool add_topologies(PyObject *module);
bool add_plans(PyObject *module);
const mgi_topology_t *as_topology(PyObject *object);

/* A Topology that keeps the Plan alive whose graph it shows. */
PyObject *topology_borrow(const mgi_topology_t *graph, PyObject *plan);

/* A list of items 0, 1 and so on. The reader gives NULL with no exception after the last. */
typedef PyObject *(*item_reader_t)(const void *source, size_t index);
PyObject *list_until_end(const void *source, item_reader_t read);

PyObject *pack_indexes(const size_t *indexes, size_t count);

/* The str of a text that a call has made, or else its error. Frees the text. */
PyObject *take_text(mgi_status_t status, char *text);

/* ---- The other files ----------------------------------------------------------------------- */

bool add_capsules(PyObject *module);
bool add_dlpack(PyObject *module);
bool add_streams(PyObject *module);
bool add_groups(PyObject *module);
bool add_operations(PyObject *module);
bool add_tables(PyObject *module);

/* The struct in a capsule of that name, for the caller to move out. */
void *open_capsule(PyObject *capsule, const char *name);

/* Whether MGI can read a device of that type. Arrow and DLPack number them alike. */
bool check_device(int type);

/* A stream of an iterator's Batches. If `kept` is not NULL, its exceptions go there. */
bool stream_from_iterator(PyObject *field, PyObject *iterator, kept_exception_t *kept,
                          struct ArrowDeviceArrayStream *out);

typedef struct group {
    PyObject ob_base;
    mgi_group_t *group;
    mgi_channel_t *channel; /* NULL once it is closed. */
    uint64_t copy_engine;
    size_t endpoint_count; /* In this process. */
    size_t operation_count;
    uint64_t call_count; /* Of the collective calls that it has begun. */
    atomic_bool is_cancelled;
    kept_exception_t kept;
} group_t;

/* Gives NULL unless the object is an open Group. */
group_t *as_group(PyObject *object);

#endif
