/* Grouping across the whole group of endpoints, a batch at a time. Each key has one owner. */
#ifndef MGI_OPS_GROUP_BY_AGGREGATION_H
#define MGI_OPS_GROUP_BY_AGGREGATION_H

#include "ops/compute/aggregate.h"
#include "ops/memory/spillable.h"

#define MGI_MAX_PIECES 16U

typedef struct mgi_waiting_states {
    mgi_spill_list_t states;
    uint32_t level; /* How often they have been partitioned. */
} mgi_waiting_states_t;

/* One worker's state. */
typedef struct mgi_group_state {
    /* The caller sets these for each batch. With several chunks, `table` is the first. */
    mgi_column_t table;
    mgi_filter_t filter;
    mgi_chunks_t chunks;

    mgi_column_t fresh; /* The batch's states for the keys that this worker owns. */

    /* The states of earlier batches, kept from sweeps. A key may be in several pieces. */
    mgi_source_t pieces[MGI_MAX_PIECES];
    uint32_t piece_count;
    bool has_repeats; /* A key may also occur twice in one piece. */

    /* States that did not fit are partitioned by key, and the parts are merged in turn. */
    uint32_t level, part_count;
    uint32_t next_part_count; /* Shared with the aggregations that have this one as `leader`. */
    mgi_spill_list_t *parts;  /* The partitioned pieces; or NULL. */
    MGI_LIST(mgi_waiting_states_t) waiting;
} mgi_group_state_t;

typedef struct mgi_aggregation {
    mgi_context_t *context;
    mgi_grouping_t grouping;
    mgi_group_state_t *group_states;      /* By worker. */
    const struct mgi_aggregation *leader; /* If set, the two are merged together. */
} mgi_aggregation_t;

mgi_status_t mgi_aggregation_open(mgi_aggregation_t *aggregation, mgi_context_t *context,
                                  mgi_grouping_t grouping);

/*
 * Collective. Computes each worker's `fresh` and changes nothing else, so it can be retried. If
 * `waits` is not NULL and the batch has too few rows for each key, it only sets `*waits`.
 */
mgi_status_t mgi_aggregation_add(mgi_aggregation_t *aggregation, bool *waits);

/* ---- merging.c. Unless noted, these call mgi_free_since(worker, 0).
 * ------------------------------ */

/* Adds `fresh` to the pieces. It does not sweep. */
void mgi_aggregation_keep(const mgi_aggregation_t *aggregation, const mgi_op_worker_t *worker);

/* Between batches: merges the pieces if that is due, or makes them spillable if memory is short. */
mgi_status_t mgi_aggregation_compact(const mgi_aggregation_t *aggregation, mgi_op_worker_t *worker);

/* Partitions the pieces into spillable tables, unless there are no keys to partition by. */
mgi_status_t mgi_aggregation_make_spillable(const mgi_aggregation_t *aggregation,
                                            mgi_op_worker_t *worker);

/*
 * After the last batch: merges the states of the next set of keys, in each of several aggregations
 * that have the same key columns. The set is every key, unless the states were partitioned. Returns
 * MGI_END if no key is left.
 */
mgi_status_t mgi_aggregations_merge(mgi_aggregation_t *const *aggregations, uint32_t count,
                                    mgi_op_worker_t *worker);

/* Drops the merged states after their use. It does not sweep. */
void mgi_aggregation_drop(const mgi_aggregation_t *aggregation, const mgi_op_worker_t *worker);

static inline const mgi_column_t *mgi_aggregation_states(const mgi_aggregation_t *aggregation,
                                                         const mgi_op_worker_t *worker)
{
    return &aggregation->group_states[worker->index].pieces->table;
}

/* Whether the worker has states that have not been dropped. */
static inline bool mgi_aggregation_has_more(const mgi_aggregation_t *aggregation,
                                            const mgi_op_worker_t *worker)
{
    const mgi_group_state_t *local = &aggregation->group_states[worker->index];
    return local->piece_count || local->parts || local->waiting.count;
}

static inline mgi_grouping_t mgi_merging(const mgi_aggregation_t *aggregation)
{
    mgi_grouping_t grouping = aggregation->grouping;
    grouping.merges = true;
    return grouping;
}

#endif
