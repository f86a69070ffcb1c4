/* The host's side of ops/kernels/partition.h. */
#ifndef MGI_OPS_COMPUTE_PARTITION_H
#define MGI_OPS_COMPUTE_PARTITION_H

#include "ops/table/column.h"

/* Some rows of a table, in some order. */
typedef struct mgi_selection {
    mgi_rows_t rows;
    uint64_t count;
    bool has_none; /* Some may be MGI_NO_ROW, which gives NULLs. */
} mgi_selection_t;

static inline mgi_selection_t mgi_rows_from(uint64_t first, uint64_t count)
{
    return (mgi_selection_t){{.first = (uint32_t)first}, count, false};
}

static inline mgi_selection_t mgi_rows_listed(const uint32_t *index, uint64_t count, bool has_none)
{
    return (mgi_selection_t){{.index = index}, count, has_none};
}

static inline mgi_ids_t mgi_ids_passing(mgi_filter_t filter)
{
    return (mgi_ids_t){.source = MGI_IDS_FILTER, .filter = filter, .parts = 1};
}

static inline mgi_ids_t mgi_ids_between(const uint32_t *numbers, uint32_t low, uint32_t high)
{
    return (mgi_ids_t){(const char *)numbers, .source = MGI_IDS_RANGE, .parts = 1, low, high};
}

#define MGI_ALL_IDS ((mgi_ids_t){.source = MGI_IDS_FILTER, .parts = 1})

/* Fills in `starts`. With no rows, it writes no totals. */
mgi_status_t mgi_count(mgi_op_worker_t *worker, mgi_count_args_t *args);

/* These fill in `splits`. `total` is the sum of all the runs' lengths. */
mgi_status_t mgi_scatter(mgi_op_worker_t *worker, mgi_scatter_args_t *args);
mgi_status_t mgi_scatter_runs(mgi_op_worker_t *worker, mgi_scatter_runs_args_t *args,
                              uint64_t total);

/* Where a column's bytes end, for mgi_scatter_runs_args_t. */
const char *mgi_runs_end(const mgi_column_t *column);

/*
 * Lists the rows of part 0, with no index if that is all of them. `also`, if set, points to an
 * array by row, and is moved to one of those rows' entries.
 */
mgi_status_t mgi_select(mgi_op_worker_t *worker, mgi_ids_t ids, uint64_t rows,
                        const uint32_t **also, mgi_selection_t *out);

/* Sums the selected rows' lengths into the offsets of `out`, which is a list's node. */
mgi_status_t mgi_sum_lengths(mgi_op_worker_t *worker, const uint32_t *lengths,
                             mgi_selection_t selection, mgi_column_t *out);

/* Runs mgi_parents_work() on `elements`; it fills in the count. */
mgi_status_t mgi_find_parents(mgi_op_worker_t *worker, mgi_parents_args_t args);

#endif
