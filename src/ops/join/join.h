/*
 * A hash join. It finds pairs of row numbers first, and then gathers each column.
 *
 * A small build side is broadcast, and the probe side stays where it is. Otherwise both are
 * shuffled; but the rows of a hot key stay, and the other side's go to every endpoint. A build side
 * that does not fit is divided by key with the probe side, and the parts are joined in turn.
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
    uint32_t given_keys[MGI_MAX_KEYS], keys[MGI_MAX_KEYS]; /* Positions; the second after casts. */
    mgi_cast_t casts[MGI_MAX_KEYS];
    uint32_t *outputs;
    bool keeps_unmatched;
    uint64_t hot_count;
    uint32_t hot_marks[MGI_HOT_PLACES];
} mgi_side_t;

typedef MGI_LIST(mgi_source_t) mgi_sources_t;

/* Over the whole group. The probe side's are those that have been seen. */
typedef struct mgi_join_sizes {
    uint64_t build_rows, build_bytes, table_bytes, probe_rows, probe_bytes;
} mgi_join_sizes_t;

/* One worker's part. */
typedef struct mgi_joiner {
    mgi_sources_t batches;  /* Of the build side, until it is sent; then of a probe step. */
    mgi_join_sizes_t sizes; /* Its own. */

    mgi_parted_t built;
    mgi_lookup_t lookup;
    mgi_duplicates_t duplicates;
    uint8_t *is_matched; /* By build row, if the unmatched ones are put out. */
    mgi_bloom_t bloom;   /* Of the whole group's keys, if it may pay. */
    uint64_t built_mark; /* All this was allocated before it. */

    /* The current probe rows, and their pairs. */
    mgi_source_t source;
    bool has_source; /* From the sample, and kept. */
    mgi_parted_t probed;
    mgi_selection_t sides[2]; /* The pairs' probe and build rows; unless they are in `lists`. */
    const uint32_t *matches;
    mgi_column_t lists;        /* With duplicates: where each probe row's pairs start. */
    mgi_selection_t unmatched; /* Build rows, which follow the pairs. */
    uint64_t pairs, done, window;
    bool *is_gathered[2]; /* By side and column: it already has a row for each pair. */
} mgi_joiner_t;

/* A key that comes out once. The build side's follows the outputs, and goes once it is merged. */
typedef struct mgi_merged_key {
    uint32_t output;
    bool decodes;   /* Its sides differ in type, so dictionaries give way to their values. */
    bool is_builds; /* The probe side's has the null type, so the build side's is all of it. */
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
    bool moves_probe; /* Between endpoints. */
    uint32_t radix;
    mgi_join_sizes_t sizes;
    uint64_t whole_bounds[2]; /* Of a build side that has not moved. */

    /* While the build side can be read again, the join can be built anew, or divided. */
    bool can_rebuild, may_broadcast;
    uint64_t probed_rows, probed_bytes; /* In earlier steps. */
    uint64_t missed_hot_rows;           /* Probe rows whose keys were hot, and not spread. */

    struct mgi_join_parts *parts; /* Once it has been divided. */
    uint64_t max_build_rows;      /* If set, each worker builds only so many at a time. */
} mgi_join_t;

/* Imports the side's next rows, with its keys cast. The source's ids are the filter. */
mgi_status_t mgi_side_import(const mgi_side_t *side, mgi_op_worker_t *worker, uint64_t quota,
                             mgi_source_t *out);

/* A route to the parts of the keys' owners; or with `stays`, of the worker itself. */
void mgi_side_route(const mgi_join_t *join, const mgi_side_t *side, const mgi_op_worker_t *worker,
                    const mgi_source_t *source, bool stays, mgi_route_args_t *args);

/* Chooses the output's columns, once the sides have their keys. */
mgi_status_t mgi_join_choose_outputs(mgi_join_t *join);

/* Merges the keys of gathered rows, whose first `pairs` have a probe row. */
mgi_status_t mgi_join_merge_keys(const mgi_join_t *join, mgi_op_worker_t *worker, uint64_t pairs,
                                 mgi_column_t *table);

/* Applies the source's filter, and leaves it with none. */
mgi_status_t mgi_source_filter(mgi_op_worker_t *worker, mgi_source_t *source);

/* Laid out for a hash table. */
void mgi_side_keys(const mgi_join_t *join, const mgi_side_t *side, const mgi_column_t *table,
                   mgi_keys_t *keys);

/* ---- plan.c -------------------------------------------------------------------------------- */

/* What one of `sharers` endpoints needs to build its share. */
uint64_t mgi_join_build_bytes(const mgi_join_sizes_t *sizes, uint64_t sharers);

/* Collective: sums the workers' sizes into the join's. */
mgi_status_t mgi_join_sum_sizes(mgi_join_t *join);

/* Collective: gives whether every worker has room for `bytes`. */
mgi_status_t mgi_join_has_room(mgi_join_t *join, uint64_t bytes, bool *has_room);

/* Collective: once the build side has been read, chooses the strategy, the hot keys and the radix.
 */
mgi_status_t mgi_join_plan(mgi_join_t *join);

/* Not for the step that the plan was made for. */
bool mgi_join_may_revise(const mgi_join_t *join);

/* Collective: samples the probe rows of a step, and gives whether a new plan would pay by now. */
mgi_status_t mgi_join_review(mgi_join_t *join, bool *is_outdated);

/*
 * Routes the side's sources to the owners of their keys. It adds a source for each endpoint, of the
 * rows whose keys are hot on the other side. `bloom` has the keys that may match.
 */
mgi_status_t mgi_join_route(const mgi_join_t *join, const mgi_side_t *side, mgi_op_worker_t *worker,
                            mgi_bloom_t bloom, mgi_sources_t *sources);

/* ---- build.c ------------------------------------------------------------------------------- */

/* Collective: reads the build side, sends it, and unless the probe side takes one step, hashes it.
 */
mgi_status_t mgi_join_build(mgi_join_t *join);

/* Makes each worker's hash table, for all steps to come. */
mgi_status_t mgi_join_keep_tables(mgi_join_t *join);

/* Frees all that has been built. */
void mgi_join_unbuild(mgi_join_t *join);

/* Makes one worker's. The last two are as in mgi_lookup_plan_t. */
mgi_status_t mgi_join_make_table(const mgi_join_t *join, mgi_op_worker_t *worker,
                                 const uint64_t *probe_bounds, mgi_probe_args_t *probe);

/* ---- bloom.c ------------------------------------------------------------------------------- */

/* Collective: once the build side has been sent, gives every worker a filter if one may pay. */
mgi_status_t mgi_join_make_bloom(mgi_join_t *join);

/* Gives the worker's filter, if it stops enough of its current probe rows; or else none. */
mgi_status_t mgi_join_choose_bloom(const mgi_join_t *join, mgi_op_worker_t *worker,
                                   mgi_bloom_t *out);

/* ---- parts.c ------------------------------------------------------------------------------- */

/* Collective: divides the build side and the rest of the probe side, which did not fit. */
mgi_status_t mgi_join_divide(mgi_join_t *join);

/* Whether the current part has one key, and so cannot be divided. */
bool mgi_join_is_uniform(const mgi_join_t *join);

/* Collective: points the readers at the next rows to join; or gives MGI_END. */
mgi_status_t mgi_join_next_part(mgi_join_t *join);

/* ---- probe.c ------------------------------------------------------------------------------- */

/* Collective: a step that finds the pairs of the next probe rows. */
mgi_status_t mgi_join_probe(mgi_result_t *result);

/* The task that gathers the next of those pairs. */
mgi_status_t mgi_join_refill(mgi_op_worker_t *worker, void *argument);

#endif
