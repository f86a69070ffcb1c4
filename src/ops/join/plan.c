/* Planning how a join's rows travel: the strategy, and the hot keys. */
#include "ops/join/join.h"

#include "ops/compute/take.h"

/* Building a row costs about as much as sending this many. */
#define BUILD_COST 4

/*
 * A build side of up to SMALL_BYTES over all copies is broadcast, so the probe side need not be
 * sent. The limit is MODEST_BYTES while the probe side's size is unknown.
 */
#define SMALL_BYTES (UINT64_C(1) << 20)
#define MODEST_BYTES (UINT64_C(16) << 20)

/* A build side with fewer rows cannot overload an endpoint. */
#define FEW_ROWS 65536U

/* A cache miss costs about as much as partitioning a probe row of this size. */
#define BYTES_OF_A_MISS 48

/* Fixed overhead, in the budget that an out-of-memory error recommends. */
#define HEADROOM_BYTES (UINT64_C(1) << 17)
#define INDEX_BYTES_A_ROW 24

#define SIZE_COUNT (sizeof(mgi_join_sizes_t) / sizeof(uint64_t))

/* ---- Sizes ---------------------------------------------------------------------------------- */

mgi_status_t mgi_join_sum_sizes(mgi_join_t *join)
{
    mgi_context_t *context = &join->result.context;
    uint64_t sums[SIZE_COUNT] = {0}, own[SIZE_COUNT];
    for (int i = 0; i < context->count; i++) {
        memcpy(own, &join->joiners[i].sizes, sizeof(own));
        for (size_t j = 0; j < SIZE_COUNT; j++)
            sums[j] += own[j];
    }
    MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_SUM, sums, SIZE_COUNT));
    memcpy(&join->sizes, sums, sizeof(sums));
    return MGI_OK;
}

/* The rows may exist three times: staged, received, and partitioned. */
uint64_t mgi_join_build_bytes(const mgi_join_sizes_t *sizes, uint64_t sharers)
{
    const uint64_t whole =
        3 * sizes->build_bytes + sizes->table_bytes + INDEX_BYTES_A_ROW * sizes->build_rows;
    return whole / sharers + whole / sharers / 4 + HEADROOM_BYTES;
}

mgi_status_t mgi_join_has_room(mgi_join_t *join, uint64_t bytes, bool *has_room)
{
    uint64_t is_short = false;
    MGI_EACH_WORKER (worker, &join->result.context)
        is_short |= bytes - HEADROOM_BYTES / 4 * 3 > mgi_budget_room(worker, bytes);
    MGI_TRY(mgi_allreduce(&join->result.context, MGI_FUNCTION_MAX, &is_short, 1));
    *has_room = !is_short;
    return MGI_OK;
}

/* ---- Samples -------------------------------------------------------------------------------- */

static bool is_converted(const mgi_op_worker_t *worker, uint64_t mark)
{
    bool has_memory = false;
    for (const mgi_allocation_t *it = worker->newest; it && it->number > mark; it = it->older)
        has_memory |= it->counted_bytes != 0;
    return has_memory;
}

static mgi_status_t sample_source(mgi_op_worker_t *worker, mgi_join_t *join,
                                  const mgi_source_t *source)
{
    mgi_join_sizes_t *sizes = &join->joiners[worker->index].sizes;
    mgi_key_stats_t *key_stats = &join->worker_stats[worker->index];
    const uint64_t rows = source->table.rows;
    mgi_keys_t keys;
    mgi_side_keys(join, &join->probe, &source->table, &keys);
    MGI_TRY(mgi_sample(worker, &keys, source->ids.filter, rows, key_stats));
    sizes->probe_rows = key_stats->rows;
    sizes->probe_bytes = mgi_column_bytes(&source->table) / (rows + !rows) * key_stats->rows;
    return MGI_OK;
}

/*
 * Keeps the imported rows for the first step, unless a converted table would hold memory until
 * then.
 */
static mgi_status_t sample_probe(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    const mgi_reader_t *reader = &join->result.reader;
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    const uint64_t mark = mgi_mark(worker);
    mgi_status_t status = mgi_side_import(&join->probe, worker, MGI_MAX_ROWS, &joiner->source);
    if (status == MGI_OK)
        status = sample_source(worker, join, &joiner->source);
    /* mgi_column_keep() would not keep the table's filter. */
    const bool may_hold =
        reader->has_streams && !worker->context->has_budget && reader->filter == MGI_NONE;
    joiner->has_source = status == MGI_OK && (may_hold || !is_converted(worker, mark)) &&
                         !reader->has_more && !reader->is_replaying;
    if (joiner->has_source)
        mgi_column_keep(&joiner->source.table);
    mgi_free_since(worker, mark);
    /* A batch that is too large for now will be read in smaller steps. */
    return status == MGI_ERR_NO_MEMORY ? MGI_OK : status;
}

static mgi_status_t sample_step(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    return sample_source(worker, join, &join->joiners[worker->index].source);
}

static mgi_status_t sample_build(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    const mgi_sources_t *batches = &join->joiners[worker->index].batches;
    mgi_key_stats_t *all = &join->worker_stats[worker->index], one;
    memset(all->common, 0, sizeof(all->common));
    for (uint32_t i = 0; i < batches->count; i++) {
        const mgi_column_t *table = &batches->items[i].table;
        mgi_keys_t keys;
        mgi_side_keys(join, &join->build, table, &keys);
        MGI_TRY(mgi_sample(worker, &keys, (mgi_filter_t){0}, table->rows, &one));
        mgi_key_stats_add(all, &one);
    }
    return MGI_OK;
}

/* ---- Choosing ------------------------------------------------------------------------------- */

/* If several endpoints had a build row, none could tell whether it has any match. */
static bool may_copy_build(const mgi_join_t *join)
{
    return join->result.context.size > 1 && !join->build.keeps_unmatched;
}

/* The same holds for probe rows, and a semi join would also output them several times. */
static bool may_copy_probe(const mgi_join_t *join)
{
    return join->result.context.size > 1 && !join->probe.keeps_unmatched &&
           join->kind != MGI_JOIN_SEMI;
}

static uint64_t copied_bytes(const mgi_join_t *join)
{
    return mgi_bytes_for(join->sizes.build_bytes, (uint64_t)join->result.context.size);
}

static bool broadcast_pays(const mgi_join_t *join)
{
    return copied_bytes(join) * BUILD_COST <= join->probed_bytes + join->sizes.probe_bytes ||
           (copied_bytes(join) <= MODEST_BYTES && join->result.reader.has_more && !join->parts);
}

/* Keys that were hot in earlier steps stay hot, unless a new key needs their slot. */
static mgi_status_t find_hot_keys(mgi_join_t *join)
{
    mgi_context_t *context = &join->result.context;
    mgi_side_t *probe = &join->probe, *build = &join->build;
    uint32_t fingerprints[MGI_HOT_SLOTS];
    uint64_t count = 0;
    if (may_copy_build(join))
        MGI_TRY(mgi_find_hot_keys(context, join->worker_stats, join->sizes.probe_rows, fingerprints,
                                  &count));
    for (uint32_t i = 0; count && i < MGI_HOT_SLOTS; i++) {
        probe->hot_count += fingerprints[i] && !probe->hot_fingerprints[i];
        probe->hot_fingerprints[i] = fingerprints[i] ? fingerprints[i] : probe->hot_fingerprints[i];
    }
    if (!may_copy_probe(join) || (join->sizes.build_rows < FEW_ROWS && !join->max_build_rows))
        return MGI_OK;
    MGI_TRY(mgi_parallel(context, sample_build, join));
    MGI_TRY(mgi_find_hot_keys(context, join->worker_stats, join->sizes.build_rows,
                              build->hot_fingerprints, &build->hot_count));
    for (uint32_t i = 0; build->hot_count && i < MGI_HOT_SLOTS; i++) {
        if (build->hot_fingerprints[i] &&
            build->hot_fingerprints[i] == probe->hot_fingerprints[i]) {
            build->hot_fingerprints[i] = 0;
            build->hot_count--;
        }
    }
    return MGI_OK;
}

static mgi_status_t choose_strategy(mgi_join_t *join, bool *broadcasts)
{
    mgi_context_t *context = &join->result.context;
    const bool is_small = copied_bytes(join) <= SMALL_BYTES;
    bool may_choose = may_copy_build(join) && !context->options.strategy;
    if (may_choose)
        MGI_TRY(mgi_join_has_room(join, mgi_join_build_bytes(&join->sizes, 1), &may_choose));
    join->may_broadcast = may_choose;
    *broadcasts = (may_copy_build(join) && context->options.strategy == MGI_STRATEGY_BROADCAST) ||
                  (may_choose && is_small);
    if (is_small && (*broadcasts || !may_copy_build(join)))
        return MGI_OK;
    /* A first window of this size shows whether a broadcast pays. */
    if (!join->parts)
        mgi_reader_widen_to(&join->result.reader,
                            mgi_bytes_for(join->sizes.build_bytes, BUILD_COST));
    MGI_TRY(mgi_result_fill(&join->result.reader));
    MGI_TRY(mgi_parallel(context, sample_probe, join));
    MGI_TRY(mgi_join_sum_sizes(join));
    *broadcasts |= may_choose && broadcast_pays(join);
    return *broadcasts ? MGI_OK : find_hot_keys(join);
}

/*
 * Rows that are shuffled anyway are partitioned for free. Others are partitioned only if their
 * cache misses would cost more.
 */
static mgi_status_t choose_radix(mgi_join_t *join)
{
    const mgi_join_sizes_t *sizes = &join->sizes;
    mgi_context_t *context = &join->result.context;
    const uint32_t owners = join->moves_probe ? (uint32_t)context->size : 1;
    const uint64_t bytes = sizes->table_bytes / owners;
    uint64_t radix = 1;
    MGI_EACH_WORKER (worker, context) {
        if (join->moves_probe || (mgi_outgrows_cache(worker, bytes / 2) &&
                                  sizes->probe_bytes <= sizes->probe_rows * BYTES_OF_A_MISS &&
                                  join->worker_stats[worker->index].estimate.repeated < 0.5))
            radix = mgi_max(radix, mgi_radix_for(worker, bytes, owners));
    }
    MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_MAX, &radix, 1));
    join->radix = (uint32_t)radix;
    return MGI_OK;
}

mgi_status_t mgi_join_plan(mgi_join_t *join)
{
    mgi_context_t *context = &join->result.context;
    bool broadcasts = false;
    join->build.hot_count = join->missed_hot_rows = 0;
    MGI_TRY(choose_strategy(join, &broadcasts));
    join->moves_probe = !broadcasts && context->size > 1;
    if (!join->moves_probe)
        join->probe.hot_count = 0;
    context->stats.strategy = broadcasts ? MGI_STRATEGY_BROADCAST : MGI_STRATEGY_SHUFFLE;
    context->stats.hot_keys =
        mgi_max(context->stats.hot_keys, join->probe.hot_count + join->build.hot_count);
    context->expected_bytes =
        mgi_join_build_bytes(&join->sizes, broadcasts ? 1 : (uint64_t)context->size);
    return choose_radix(join);
}

bool mgi_join_may_revise(const mgi_join_t *join)
{
    return join->result.reader.has_streams && join->can_rebuild && !join->parts &&
           join->has_stepped && join->moves_probe && may_copy_build(join);
}

/* A new plan costs a rebuild, so it is made once the old plan has wasted about as much. */
mgi_status_t mgi_join_check_plan(mgi_join_t *join, bool *is_outdated)
{
    mgi_context_t *context = &join->result.context;
    uint32_t fingerprints[MGI_HOT_SLOTS];
    uint64_t count = 0, missed = 0;
    MGI_TRY(mgi_parallel(context, sample_step, join));
    MGI_TRY(mgi_join_sum_sizes(join));
    MGI_TRY(mgi_find_hot_keys(context, join->worker_stats, join->sizes.probe_rows, fingerprints,
                              &count));
    for (int i = 0; count && i < context->count; i++) {
        for (const mgi_frequency_t *key = join->worker_stats[i].common;
             key < join->worker_stats[i].common + MGI_COMMON_KEYS; key++) {
            const uint32_t slot = key->fingerprint % MGI_HOT_SLOTS;
            if (fingerprints[slot] == key->fingerprint &&
                join->probe.hot_fingerprints[slot] != key->fingerprint &&
                !(join->build.hot_count && join->build.hot_fingerprints[slot] == key->fingerprint))
                missed += key->rows;
        }
    }
    if (count)
        MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_SUM, &missed, 1));
    join->missed_hot_rows += missed;
    *is_outdated =
        (join->may_broadcast && broadcast_pays(join)) ||
        (missed && join->missed_hot_rows > join->sizes.build_rows / (uint64_t)context->size);
    return MGI_OK;
}

/* ---- Routes --------------------------------------------------------------------------------- */

/* Adds the source's hot rows once for each endpoint, and filters them out of the source itself. */
static mgi_status_t replicate_hot_rows(const mgi_join_t *join, const mgi_side_t *side,
                                       const uint32_t *fingerprints, mgi_op_worker_t *worker,
                                       mgi_sources_t *sources, uint32_t index)
{
    mgi_source_t *source = &sources->items[index], hot = {.ids = MGI_ALL_IDS};
    const uint32_t size = (uint32_t)worker->context->size;
    mgi_route_args_t args;
    mgi_selection_t rows;
    mgi_filter_t is_hot;
    mgi_keys_of(&source->table, side->keys, side->key_count, &args.keys);
    MGI_TRY(mgi_split_hot(worker, &args.keys, source->table.rows, fingerprints, &source->ids.filter,
                          &is_hot));
    MGI_TRY(mgi_select(worker, mgi_ids_passing(is_hot), source->table.rows, NULL, &rows));
    MGI_TRY(mgi_take_table(worker, &source->table, rows, &hot.table));
    mgi_side_route(join, side, worker, &hot, false, &args);
    args.if_usual = MGI_STAYS;
    for (args.own = 0; rows.count && args.own < size; args.own++) {
        MGI_TRY(mgi_route(worker, &args, size * join->radix, &hot.ids));
        MGI_TRY(mgi_list_push(&worker->pool, sources, hot));
    }
    return MGI_OK;
}

mgi_status_t mgi_join_route(const mgi_join_t *join, const mgi_side_t *side, mgi_op_worker_t *worker,
                            mgi_bloom_t bloom, mgi_sources_t *sources)
{
    const mgi_side_t *other = side == &join->probe ? &join->build : &join->probe;
    const uint32_t parts = (join->moves_probe ? (uint32_t)worker->context->size : 1) * join->radix;
    for (uint32_t i = 0, count = sources->count; parts > 1 && i < count; i++) {
        mgi_route_args_t args;
        if (other->hot_count)
            MGI_TRY(replicate_hot_rows(join, side, other->hot_fingerprints, worker, sources, i));
        mgi_side_route(join, side, worker, &sources->items[i], !join->moves_probe, &args);
        args.bloom = bloom;
        args.if_absent = side->keeps_unmatched ? MGI_STAYS : MGI_IS_DROPPED;
        args.if_hot = MGI_STAYS;
        if (side->hot_count)
            MGI_TRY(mgi_hot_keys_upload(worker, side->hot_fingerprints, &args.hot_fingerprints));
        MGI_TRY(mgi_route(worker, &args, parts, &sources->items[i].ids));
    }
    return MGI_OK;
}
