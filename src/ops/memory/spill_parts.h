/* Partitioning tables into spillable pieces and reading them back, in steps that fit in memory. */
#ifndef MGI_OPS_MEMORY_SPILL_PARTS_H
#define MGI_OPS_MEMORY_SPILL_PARTS_H

#include "ops/exchange/exchange.h"
#include "ops/memory/spillable.h"

#define MGI_MAX_SPILL_PARTS 128U

typedef struct mgi_partitioner {
    uint32_t parts;   /* At most one more than MGI_MAX_SPILL_PARTS. */
    uint32_t columns; /* Only this many leading columns are kept. */
    mgi_status_t (*route)(mgi_op_worker_t *worker, const mgi_column_t *table, const void *argument,
                          mgi_ids_t *ids);
    const void *argument;
} mgi_partitioner_t;

/*
 * Returns the number of partitions for work that needs `bytes` (MGI_HUGE_BYTES if unknown). The
 * number is capped, so that pieces stay large enough to copy at full speed.
 */
uint32_t mgi_spill_parts_for(mgi_op_worker_t *worker, uint64_t bytes);

/* Returns the memory that several small parts may use together without evicting many others. */
uint64_t mgi_spill_spare_bytes(mgi_op_worker_t *worker);

/* Appends each row to the list of its part. */
mgi_status_t mgi_spill_partition(mgi_op_worker_t *worker, const mgi_column_t *table,
                                 const mgi_partitioner_t *partitioner, mgi_spill_list_t *lists);

/* Appends `rows` rows, from `first` on. */
mgi_status_t mgi_spill_rows(mgi_op_worker_t *worker, const mgi_column_t *table, uint64_t first,
                            uint64_t rows, mgi_spill_list_t *list);

/*
 * Removes the list's first pieces and concatenates them into one owned table. It takes at least one
 * piece, and further ones up to `rows` rows in all.
 */
mgi_status_t mgi_spill_take(mgi_op_worker_t *worker, mgi_spill_list_t *list, uint64_t rows,
                            mgi_column_t *table);

/* Returns how many rows fit in `bytes`, if `of_rows` rows take `of_bytes`. At least 1. */
static inline uint64_t mgi_rows_in(uint64_t bytes, uint64_t of_rows, uint64_t of_bytes)
{
    const uint64_t rounded_down = bytes / (of_bytes / (of_rows + !of_rows) + 1);
    return mgi_min(mgi_max(rounded_down, mgi_max(bytes >= of_bytes ? of_rows : 0, 1)),
                   MGI_MAX_ROWS);
}

#endif
