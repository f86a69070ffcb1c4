/*
 * Grouping one table on one worker. The result is a table of aggregate states: the keys, and then a
 * column for each accumulation. Such tables can be sent, concatenated, and grouped again to merge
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
    bool merges; /* The input is a table of states. */
} mgi_grouping_t;

/* If `rows` has no bounds, it is one part. A wrong estimate costs only time. */
mgi_status_t mgi_aggregate(mgi_op_worker_t *worker, const mgi_grouping_t *grouping,
                           mgi_partitioned_t rows, mgi_filter_t filter, mgi_estimate_t estimate,
                           mgi_column_t *out);

/* As mgi_aggregate(), for several chunks. It may concatenate them in place. */
mgi_status_t mgi_aggregate_chunks(mgi_op_worker_t *worker, const mgi_grouping_t *grouping,
                                  mgi_chunks_t *chunks, mgi_estimate_t estimate, mgi_column_t *out);

/* Returns the size of a group's state divided by the size of an input row. */
double mgi_state_growth(const mgi_grouping_t *grouping, const mgi_column_t *table);

/* Returns the hash table bytes for each group, if `table` has `distinct` groups. */
uint64_t mgi_group_bytes(const mgi_grouping_t *grouping, const mgi_column_t *table,
                         uint64_t distinct);

#endif
