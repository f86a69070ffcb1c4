/*
 * Grouping one table on one worker. The result is a table of states: the keys, and then a column
 * for each accumulation. Such tables can be sent, joined end to end, and grouped again to merge
 * them.
 */
#ifndef MGI_OPS_COMPUTE_AGGREGATE_H
#define MGI_OPS_COMPUTE_AGGREGATE_H

#include "ops/compute/key_stats.h"
#include "ops/exchange/exchange.h"

typedef struct mgi_accumulation {
    mgi_operation_t operation;
    uint32_t column; /* Or MGI_NONE, to count rows. */
    bool is_minimum;
} mgi_accumulation_t;

/* The keys are the table's first columns. */
typedef struct mgi_grouping {
    uint32_t key_count, count;
    const mgi_accumulation_t *items;
    bool merges; /* The table is one of states. */
} mgi_grouping_t;

/* `rows` may have no bounds, and is then one part. A wrong estimate costs only time. */
mgi_status_t mgi_aggregate(mgi_op_worker_t *worker, const mgi_grouping_t *grouping,
                           mgi_parted_t rows, mgi_filter_t filter, mgi_estimate_t estimate,
                           mgi_column_t *out);

/* The same for several chunks, which it uses up. */
mgi_status_t mgi_aggregate_chunks(mgi_op_worker_t *worker, const mgi_grouping_t *grouping,
                                  mgi_chunks_t *chunks, mgi_estimate_t estimate, mgi_column_t *out);

/* How many times as wide as a row of the table a state is. */
double mgi_state_growth(const mgi_grouping_t *grouping, const mgi_column_t *table);

/* What each group takes of a hash table, if the table has `distinct` among its rows. */
uint64_t mgi_group_bytes(const mgi_grouping_t *grouping, const mgi_column_t *table,
                         uint64_t distinct);

#endif
