/* Grouping across the whole group of endpoints, a batch at a time. Each key has one owner. */
#ifndef MGI_OPS_GROUP_BY_AGGREGATION_H
#define MGI_OPS_GROUP_BY_AGGREGATION_H

#include "ops/compute/aggregate.h"
#include "ops/memory/spillable.h"

#define MGI_MAX_PIECES 16U

typedef struct mgi_waiting_states {
    mgi_spill_list_t states;
    uint32_t level; /* How often they have been divided. */
} mgi_waiting_states_t;

/* One worker's part. */
typedef struct mgi_group_state {
    /* The caller sets these for each batch. Of several chunks, `table` is the first. */
    mgi_column_t table;
    mgi_filter_t filter;
    mgi_chunks_t chunks;

    mgi_column_t fresh; /* The batch's states of the keys that it owns. */

    /* The states of earlier batches, which it keeps. A key may be in several. */
    mgi_source_t pieces[MGI_MAX_PIECES];
    uint32_t piece_count;
    bool has_repeats; /* A key may be twice in one piece too. */

    /* States that did not fit are divided by key, and their parts are merged in turn. */
    uint32_t level, part_count;
    uint32_t next_part_count; /* Also for the aggregations that it leads. */
    mgi_spill_list_t *parts;  /* Into which the pieces have gone; or NULL. */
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
 * Collective. It makes each `fresh`, and changes nothing else, so it may be run again. If `waits`
 * is given, and the batch has too few rows for each key, it only sets that.
 */
mgi_status_t mgi_aggregation_add(mgi_aggregation_t *aggregation, bool *waits);

/* ---- merging.c. All of these sweep back to the start. --------------------------------------- */

/* Adds `fresh` to the pieces. It sweeps nothing. */
void mgi_aggregation_keep(const mgi_aggregation_t *aggregation, const mgi_op_worker_t *worker);

/* Before more batches: merges the pieces if that is due, or puts them aside if memory is short. */
mgi_status_t mgi_aggregation_compact(const mgi_aggregation_t *aggregation, mgi_op_worker_t *worker);

/* Puts the pieces aside, unless there are no keys to divide them by. */
mgi_status_t mgi_aggregation_put_aside(const mgi_aggregation_t *aggregation,
                                       mgi_op_worker_t *worker);

/*
 * After the last batch: merges all states of some keys, for each of several aggregations that have
 * the same keys. That is every key, unless states were put aside. MGI_END: no key is left.
 */
mgi_status_t mgi_aggregations_merge(mgi_aggregation_t *const *aggregations, uint32_t count,
                                    mgi_op_worker_t *worker);

/* Gives those states up, once they have been used. It sweeps nothing. */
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
    const mgi_group_state_t *group_state = &aggregation->group_states[worker->index];
    return group_state->piece_count || group_state->parts || group_state->waiting.count;
}

static inline mgi_grouping_t mgi_merging(const mgi_aggregation_t *aggregation)
{
    mgi_grouping_t grouping = aggregation->grouping;
    grouping.merges = true;
    return grouping;
}

#endif
