/*
 * A table that is put aside. It stays in its worker's memory until an allocation needs the room,
 * and is then spilled. Closing the worker releases all that are left.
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
    struct mgi_buffers *buffers; /* NULL once it is spilled. */
    bool is_pinned;
    mgi_extent_t extent;
    uint32_t node_count;
    mgi_column_t nodes[];
} mgi_spillable_t;

/* Zero is an empty list. */
typedef struct mgi_spill_list {
    mgi_spillable_t *first, *last;
    uint64_t rows, bytes;
} mgi_spill_list_t;

/* Appends a table, whose owned buffers it shares. The caller sweeps them next. */
mgi_status_t mgi_spillable_put(mgi_op_worker_t *worker, mgi_column_t table, mgi_spill_list_t *list);

/* The same for a flat table, which is spilled at once from where it lies. */
mgi_status_t mgi_spillable_write(mgi_op_worker_t *worker, mgi_column_t table,
                                 mgi_spill_list_t *list);

/* Gives the table. If that is still in memory, it is lent, and stays there until it is unpinned. */
mgi_status_t mgi_spillable_load(mgi_op_worker_t *worker, mgi_spillable_t *spillable,
                                mgi_column_t *table);

/* The same for a table that is only to be copied. It may then be lent from pinned memory too. */
mgi_status_t mgi_spillable_lend(mgi_op_worker_t *worker, mgi_spillable_t *spillable,
                                mgi_column_t *table);

/* Work that is queued already may still read it, after either of these. */
void mgi_spillable_unpin(mgi_op_worker_t *worker, mgi_spillable_t *spillable);
void mgi_spillable_release(mgi_op_worker_t *worker, mgi_spillable_t *spillable);

/* Spills the newest, until at most `bytes` of them are left; unless the operator never spills. */
mgi_status_t mgi_spill_down_to(mgi_op_worker_t *worker, uint64_t bytes);

void mgi_spillables_close(mgi_op_worker_t *worker);

/* Gives NULL if the list is empty. */
mgi_spillable_t *mgi_spill_list_pop(mgi_spill_list_t *list);

/* It empties `more`. */
void mgi_spill_list_append(mgi_spill_list_t *list, mgi_spill_list_t *more);
void mgi_spill_list_release(mgi_op_worker_t *worker, mgi_spill_list_t *list);

#endif
