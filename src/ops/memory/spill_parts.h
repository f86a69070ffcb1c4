/* Putting tables aside in parts, and taking them back, in steps that fit the worker's memory. */
#ifndef MGI_OPS_MEMORY_SPILL_PARTS_H
#define MGI_OPS_MEMORY_SPILL_PARTS_H

#include "ops/exchange/exchange.h"
#include "ops/memory/spillable.h"

#define MGI_MAX_SPILL_PARTS 128U

typedef struct mgi_divider {
    uint32_t parts;   /* At most one more than MGI_MAX_SPILL_PARTS. */
    uint32_t columns; /* Only so many of the first are kept. */
    mgi_status_t (*route)(mgi_op_worker_t *worker, const mgi_column_t *table, const void *argument,
                          mgi_ids_t *ids);
    const void *argument;
} mgi_divider_t;

/*
 * Into how many parts to divide work that needs `bytes`, or MGI_HUGE_BYTES if that is not known.
 * No more than leave each piece large enough to move at full speed.
 */
uint32_t mgi_spill_parts_for(mgi_op_worker_t *worker, uint64_t bytes);

/* What work on several small parts together may take, without pushing many others out. */
uint64_t mgi_spill_room_to_spare(mgi_op_worker_t *worker);

/* Appends each row to the list of its part. */
mgi_status_t mgi_spill_divide(mgi_op_worker_t *worker, const mgi_column_t *table,
                              const mgi_divider_t *divider, mgi_spill_list_t *lists);

/* Appends `rows` rows, from `first` on. */
mgi_status_t mgi_spill_rows(mgi_op_worker_t *worker, const mgi_column_t *table, uint64_t first,
                            uint64_t rows, mgi_spill_list_t *list);

/* Takes the list's first pieces as one owned table: at least one, and else up to `rows` rows. */
mgi_status_t mgi_spill_take(mgi_op_worker_t *worker, mgi_spill_list_t *list, uint64_t rows,
                            mgi_column_t *table);

/* How many rows of that width make `bytes`. At least 1. */
static inline uint64_t mgi_rows_in(uint64_t bytes, uint64_t of_rows, uint64_t of_bytes)
{
    const uint64_t rounded_down = bytes / (of_bytes / (of_rows + !of_rows) + 1);
    return mgi_min(mgi_max(rounded_down, mgi_max(bytes >= of_bytes ? of_rows : 0, 1)),
                   MGI_MAX_ROWS);
}

#endif
