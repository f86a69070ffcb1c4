/* The host's side of ops/kernels/partition.h. */
#ifndef MGI_OPS_COMPUTE_PARTITION_H
#define MGI_OPS_COMPUTE_PARTITION_H

#include "ops/table/column.h"

/* Some rows of a table, in some order. */
typedef struct mgi_selection {
    mgi_rows_t rows;
    uint64_t count;
    bool has_none; /* Some rows may be MGI_NO_ROW, which produces NULLs. */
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

/* Returns the end of a column's bytes, for `source_end` in mgi_scatter_runs_args_t. */
const char *mgi_runs_end(const mgi_column_t *column);

/*
 * Lists the rows of part 0, with no index if that is every row. If `also` is set, it points to an
 * array with an entry for each row, and is redirected to a copy that has only the selected entries.
 */
mgi_status_t mgi_select(mgi_op_worker_t *worker, mgi_ids_t ids, uint64_t rows,
                        const uint32_t **also, mgi_selection_t *out);

/* Writes the prefix sums of the selected rows' lengths as the offsets of the list node `out`. */
mgi_status_t mgi_sum_lengths(mgi_op_worker_t *worker, const uint32_t *lengths,
                             mgi_selection_t selection, mgi_column_t *out);

/* Runs mgi_parents_work(), filling in `count` and `each`. */
mgi_status_t mgi_find_parents(mgi_op_worker_t *worker, mgi_parents_args_t args);

#endif
