/*
 * A hash join. It finds pairs of row numbers first, and then gathers each column.
 *
 * A small build side is broadcast, and the probe side stays where it is. Otherwise both sides are
 * shuffled, except for hot keys: their rows stay, and the other side's rows go to every endpoint.
 * If the build side does not fit, both sides are partitioned by key, and the parts are joined in
 * turn.
 */
#ifndef MGI_OPS_JOIN_JOIN_H
#define MGI_OPS_JOIN_JOIN_H

#include "ops/compute/cast.h"
#include "ops/compute/key_stats.h"
#include "ops/compute/lookup.h"
#include "ops/exchange/exchange.h"
#include "ops/result.h"

/* A side's tables have the reader's columns, and then the keys that are cast. */
typedef struct mgi_side {
    mgi_reader_t *reader;
    uint32_t key_count, column_count;
    uint32_t given_keys[MGI_MAX_KEYS], keys[MGI_MAX_KEYS]; /* Positions, before and after casts. */
    mgi_cast_t casts[MGI_MAX_KEYS];
    uint32_t *outputs;
    bool keeps_unmatched;
    uint64_t hot_count;
    uint32_t hot_fingerprints[MGI_HOT_SLOTS];
} mgi_side_t;

typedef MGI_LIST(mgi_source_t) mgi_sources_t;

/* Totals over the group. The probe side's cover only the sampled window. */
typedef struct mgi_join_sizes {
    uint64_t build_rows, build_bytes, table_bytes, probe_rows, probe_bytes;
} mgi_join_sizes_t;

/* One worker's state. */
typedef struct mgi_joiner {
    mgi_sources_t batches;  /* Of the build side, until it is sent; then of a probe step. */
    mgi_join_sizes_t sizes; /* This worker's only. */

    mgi_partitioned_t built;
    mgi_lookup_t lookup;
    mgi_duplicates_t duplicates;
    uint8_t *is_matched; /* By build row, if unmatched build rows are output. */
    mgi_bloom_t bloom;   /* Of the whole group's keys, if a filter may pay. */
    uint64_t built_mark; /* The fields above were allocated before this mark. */

    /* The current probe rows, and their pairs. */
    mgi_source_t source;
    bool has_source; /* `source` was imported for the sample, and is kept. */
    mgi_partitioned_t probed;
    mgi_selection_t sides[2]; /* The pairs' probe and build rows; unless they are in `lists`. */
    const uint32_t *matches;
    mgi_column_t lists;        /* With duplicates: where each probe row's pairs start. */
    mgi_selection_t unmatched; /* Build rows, which follow the pairs. */
    uint64_t pairs, done, window;
    bool *is_gathered[2]; /* By side and column: already gathered, with a row for each pair. */
} mgi_joiner_t;

/* A key that is output once. The build side's copy follows the outputs until it is merged. */
typedef struct mgi_merged_key {
    uint32_t output;
    bool decodes;        /* The sides differ in type, so dictionaries are decoded. */
    bool uses_build_key; /* The probe key has the null type, so only the build key is used. */
} mgi_merged_key_t;

typedef struct mgi_join {
    mgi_result_t result;
    mgi_reader_t build_reader;
    mgi_join_kind_t kind;
    mgi_side_t probe, build;
    MGI_LIST(mgi_merged_key_t) merged_keys;
    mgi_joiner_t *joiners; /* By worker. */
    mgi_exchange_io_t *ios;
    mgi_key_stats_t *worker_stats;

    bool is_built, has_tables, has_stepped, is_last;
    bool moves_probe; /* Probe rows are sent between endpoints. */
    uint32_t radix;
    mgi_join_sizes_t sizes;
    uint64_t whole_bounds[2]; /* Of a build side that has not moved. */

    /* While the build side can be reread, the join can be rebuilt or partitioned. */
    bool can_rebuild, may_broadcast;
    uint64_t probed_rows, probed_bytes; /* In earlier steps. */
    uint64_t missed_hot_rows; /* Probe rows with hot keys that the plan did not treat as hot. */

    struct mgi_join_parts *parts; /* Set once the join is partitioned. */
    uint64_t max_build_rows;      /* If not 0, each worker builds only this many rows at a time. */
} mgi_join_t;

/* ---- side.c --------------------------------------------------------------------------------- */

/* Imports the side's next rows, with its keys cast. The source's ids are the filter. */
mgi_status_t mgi_side_import(const mgi_side_t *side, mgi_op_worker_t *worker, uint64_t quota,
                             mgi_source_t *out);

/* Sets up routing to the parts of the keys' owners; or with `stays`, to the worker's own parts. */
void mgi_side_route(const mgi_join_t *join, const mgi_side_t *side, const mgi_op_worker_t *worker,
                    const mgi_source_t *source, bool stays, mgi_route_args_t *args);

/* Applies the source's filter, and then clears it. */
mgi_status_t mgi_source_filter(mgi_op_worker_t *worker, mgi_source_t *source);

/* Describes the side's keys in `table`, laid out for a hash table. */
void mgi_side_keys(const mgi_join_t *join, const mgi_side_t *side, const mgi_column_t *table,
                   mgi_keys_t *keys);

/* ---- outputs.c ------------------------------------------------------------------------------ */

/* Chooses the output's columns, once the sides have their keys. */
mgi_status_t mgi_join_choose_outputs(mgi_join_t *join);

/* Merges the keys of gathered rows, whose first `pairs` have a probe row. */
mgi_status_t mgi_join_merge_keys(const mgi_join_t *join, mgi_op_worker_t *worker, uint64_t pairs,
                                 mgi_column_t *table);

/* ---- plan.c --------------------------------------------------------------------------------- */

/* Returns the memory that each endpoint needs if `sharers` endpoints split the build side. */
uint64_t mgi_join_build_bytes(const mgi_join_sizes_t *sizes, uint64_t sharers);

/* Collective: sums the workers' sizes into the join's. */
mgi_status_t mgi_join_sum_sizes(mgi_join_t *join);

/* Collective: finds whether every worker has room for `bytes`. */
mgi_status_t mgi_join_has_room(mgi_join_t *join, uint64_t bytes, bool *has_room);

/* Collective: chooses the strategy, hot keys and radix, after the build side has been read. */
mgi_status_t mgi_join_plan(mgi_join_t *join);

/* Whether the plan may be revised. False in the step that the plan was made for. */
bool mgi_join_may_revise(const mgi_join_t *join);

/* Collective: samples a step's probe rows, and finds whether a new plan would now pay. */
mgi_status_t mgi_join_check_plan(mgi_join_t *join, bool *is_outdated);

/*
 * Routes the side's sources to the owners of their keys. Rows whose keys are hot on the other side
 * are added as one more source for each endpoint. `bloom` has the keys that may match.
 */
mgi_status_t mgi_join_route(const mgi_join_t *join, const mgi_side_t *side, mgi_op_worker_t *worker,
                            mgi_bloom_t bloom, mgi_sources_t *sources);

/* ---- build.c -------------------------------------------------------------------------------- */

/*
 * Collective: reads and sends the build side. It also builds the hash tables, unless the probe side
 * takes a single step.
 */
mgi_status_t mgi_join_build(mgi_join_t *join);

/* Builds each worker's hash table, and keeps it for all later steps. */
mgi_status_t mgi_join_keep_tables(mgi_join_t *join);

/* Frees all that has been built. */
void mgi_join_free_build(mgi_join_t *join);

/* Builds one worker's hash table. `probe_bounds` and `probe` are as in mgi_lookup_plan_t. */
mgi_status_t mgi_join_make_table(const mgi_join_t *join, mgi_op_worker_t *worker,
                                 const uint64_t *probe_bounds, mgi_probe_args_t *probe);

/* ---- bloom.c -------------------------------------------------------------------------------- */

/* Collective: after the build side has been sent, gives every worker a filter if one may pay. */
mgi_status_t mgi_join_make_bloom(mgi_join_t *join);

/*
 * Sets `out` to the worker's filter if it rejects enough of the current probe rows, or else to
 * zero.
 */
mgi_status_t mgi_join_choose_bloom(const mgi_join_t *join, mgi_op_worker_t *worker,
                                   mgi_bloom_t *out);

/* ---- parts.c -------------------------------------------------------------------------------- */

/*
 * Collective: after running out of memory, partitions the build side and the remaining probe rows.
 */
mgi_status_t mgi_join_partition(mgi_join_t *join);

/* Whether the current part has a single key, and so cannot be partitioned. */
bool mgi_join_is_uniform(const mgi_join_t *join);

/* Collective: points the readers at the next rows to join, or returns MGI_END. */
mgi_status_t mgi_join_next_part(mgi_join_t *join);

/* ---- probe.c -------------------------------------------------------------------------------- */

/* Collective: a step that finds the pairs of the next probe rows. */
mgi_status_t mgi_join_probe(mgi_result_t *result);

/* A task that gathers the output rows of the next pairs. */
mgi_status_t mgi_join_refill(mgi_op_worker_t *worker, void *argument);

#endif
