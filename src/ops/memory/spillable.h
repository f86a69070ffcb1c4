/*
 * A spillable table stays in its worker's memory until an allocation needs the room, and is then
 * spilled. Closing the worker releases any that remain.
 */
#ifndef MGI_OPS_MEMORY_SPILLABLE_H
#define MGI_OPS_MEMORY_SPILLABLE_H

#include "ops/memory/spill_space.h"
#include "ops/table/column.h"

typedef struct mgi_spillable {
    mgi_deferred_t release;
    struct mgi_spillable *next; /* In its owner's list. */
    LIST_ENTRY(mgi_spillable) link;
    uint64_t rows, bytes;
    struct mgi_buffers *buffers; /* NULL once the table is spilled. */
    bool is_pinned;
    mgi_extent_t extent;
    uint32_t node_count;
    mgi_column_t nodes[];
} mgi_spillable_t;

/* A zeroed struct is an empty list. */
typedef struct mgi_spill_list {
    mgi_spillable_t *first, *last;
    uint64_t rows, bytes;
} mgi_spill_list_t;

/* Appends a table, taking references to its owned buffers. The caller should sweep them next. */
mgi_status_t mgi_spillable_put(mgi_op_worker_t *worker, mgi_column_t table, mgi_spill_list_t *list);

/* Appends a flat table and spills it at once, without an intermediate copy. */
mgi_status_t mgi_spillable_write(mgi_op_worker_t *worker, mgi_column_t table,
                                 mgi_spill_list_t *list);

/*
 * Loads the table. If it is still in memory, `table` borrows its buffers, which cannot be spilled
 * until mgi_spillable_unpin().
 */
mgi_status_t mgi_spillable_load(mgi_op_worker_t *worker, mgi_spillable_t *spillable,
                                mgi_column_t *table);

/*
 * As mgi_spillable_load(), for a table that will only be copied. `table` may then point into pinned
 * host memory.
 */
mgi_status_t mgi_spillable_lend(mgi_op_worker_t *worker, mgi_spillable_t *spillable,
                                mgi_column_t *table);

/* After either call, work that is already queued may still read the table. */
void mgi_spillable_unpin(mgi_op_worker_t *worker, mgi_spillable_t *spillable);
void mgi_spillable_release(mgi_op_worker_t *worker, mgi_spillable_t *spillable);

/* Returns NULL if the list is empty. */
mgi_spillable_t *mgi_spill_list_pop(mgi_spill_list_t *list);

/* Leaves `more` empty. */
void mgi_spill_list_append(mgi_spill_list_t *list, mgi_spill_list_t *more);
void mgi_spill_list_release(mgi_op_worker_t *worker, mgi_spill_list_t *list);

#endif
