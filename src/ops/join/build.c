/* A join's build side. */
#include "ops/join/join.h"

#include "ops/compute/take.h"

/* Building a row costs about as much as sending this many. */
#define BUILD_COST 4

/* Up to this size a build side is broadcast, to spare the probe side its pass over the links. */
#define SMALL_BYTES (UINT64_C(1) << 20)

/* A miss of the cache costs about as much as partitioning a probe row of this size. */
#define BYTES_OF_A_MISS 48

/* For what does not grow with the rows, in the figure that is named when a budget is too small. */
#define HEADROOM_BYTES (UINT64_C(1) << 17)
#define INDEX_BYTES_A_ROW 24

/* Over the whole group. The probe side's are those of its first batch. */
typedef struct sizes {
    uint64_t build_rows, build_bytes, table_bytes, probe_rows, probe_bytes;
} sizes_t;

#define SIZE_COUNT (sizeof(sizes_t) / sizeof(uint64_t))

typedef struct builder {
    mgi_join_t *join;
    sizes_t *own; /* By worker. */
} builder_t;

static void keys_of(const mgi_join_t *join, const mgi_side_t *side, const mgi_column_t *table,
                    mgi_keys_t *keys)
{
    mgi_keys_of(table, side->keys, side->key_count, keys);
    mgi_keys_lay_out(
        keys, join->result.context.options.nulls_equal ? MGI_NULLS_MATCHED : MGI_NULLS_SKIPPED,
        MGI_MOST_KEY_WORDS);
}

/* The filter is applied at once, since the strategy depends on what it leaves. */
static mgi_status_t read_batch(mgi_op_worker_t *worker, void *argument)
{
    const builder_t *builder = argument;
    mgi_joiner_t *joiner = &builder->join->joiners[worker->index];
    sizes_t *own = &builder->own[worker->index];
    mgi_source_t source;
    mgi_selection_t kept;
    mgi_keys_t keys;
    MGI_TRY(mgi_side_import(&builder->join->build, worker, MGI_MOST_ROWS, &source));
    MGI_TRY(mgi_select(worker, source.ids, source.table.rows, NULL, &kept));
    if (kept.count < source.table.rows)
        MGI_TRY(mgi_take_table(worker, &source.table, kept, &source.table));
    source.ids = MGI_ALL_IDS;
    keys_of(builder->join, &builder->join->build, &source.table, &keys);
    own->build_rows += kept.count;
    own->build_bytes += mgi_column_bytes(&source.table);
    own->table_bytes += mgi_lookup_bytes(&keys, kept.count);
    return kept.count || !joiner->batches.count
               ? mgi_list_push(&joiner->pool, &joiner->batches, source)
               : MGI_OK;
}

static mgi_status_t read_all(builder_t *builder)
{
    mgi_reader_t *reader = &builder->join->build_reader;
    for (bool is_first = true;; is_first = false) {
        MGI_TRY(mgi_reader_fill(reader));
        if (!reader->most_left && !is_first)
            return MGI_OK;
        MGI_TRY(mgi_parallel(reader->context, read_batch, builder));
        mgi_reader_advance(reader, MGI_MOST_ROWS);
    }
}

/* ---- Choosing how -------------------------------------------------------------------------- */

static bool is_converted(const mgi_op_worker_t *worker, uint64_t mark)
{
    bool has_memory = false;
    for (const mgi_allocation_t *it = worker->newest; it && it->number > mark; it = it->older)
        has_memory |= it->counted_bytes != 0;
    return has_memory;
}

/* The first step gets the imported rows too, unless they would hold memory until then. */
static mgi_status_t sample_probe(mgi_op_worker_t *worker, void *argument)
{
    const builder_t *builder = argument;
    mgi_join_t *join = builder->join;
    mgi_survey_t *survey = &join->surveys[worker->index];
    const uint64_t mark = mgi_mark(worker);
    mgi_source_t source;
    mgi_keys_t keys;
    mgi_status_t status = mgi_side_import(&join->probe, worker, MGI_MOST_ROWS, &source);
    if (status == MGI_OK) {
        keys_of(join, &join->probe, &source.table, &keys);
        status = mgi_sample(worker, &keys, source.ids.filter, source.table.rows, survey);
    }
    if (status == MGI_OK && source.table.rows) {
        builder->own[worker->index].probe_rows = survey->rows;
        builder->own[worker->index].probe_bytes =
            mgi_column_bytes(&source.table) / source.table.rows * survey->rows;
    }
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    joiner->has_source = status == MGI_OK && !is_converted(worker, mark);
    if (joiner->has_source) {
        joiner->source = source;
        mgi_column_keep(&source.table);
    }
    mgi_sweep(worker, mark);
    /* A batch that is too large for now will be read in smaller steps. */
    return status == MGI_ERR_NO_MEMORY ? MGI_OK : status;
}

static mgi_status_t sum_sizes(const builder_t *builder, sizes_t *sizes)
{
    mgi_context_t *context = &builder->join->result.context;
    uint64_t sums[SIZE_COUNT] = {0}, own[SIZE_COUNT];
    for (int i = 0; i < context->count; i++) {
        memcpy(own, &builder->own[i], sizeof(own));
        for (size_t j = 0; j < SIZE_COUNT; j++)
            sums[j] += own[j];
    }
    MGI_TRY(mgi_combine(context, MGI_FUNCTION_SUM, sums, SIZE_COUNT));
    memcpy(sizes, sums, sizeof(sums));
    return MGI_OK;
}

/* The rows may be staged, received, and divided into parts. */
static uint64_t bytes_to_build(const sizes_t *sizes, uint64_t sharers)
{
    const uint64_t whole =
        3 * sizes->build_bytes + sizes->table_bytes + INDEX_BYTES_A_ROW * sizes->build_rows;
    return whole / sharers + whole / sharers / 4 + HEADROOM_BYTES;
}

/* Which build rows have a match could not be known on one endpoint, if several had them. */
static mgi_status_t choose_strategy(builder_t *builder, sizes_t *sizes, bool *broadcasts)
{
    mgi_join_t *join = builder->join;
    mgi_context_t *context = &join->result.context;
    const uint64_t size = (uint64_t)context->size, budget = context->options.budget_bytes;
    const bool may_copy = size > 1 && !join->build.keeps_unmatched;
    MGI_TRY(sum_sizes(builder, sizes));
    uint64_t is_too_large = budget && bytes_to_build(sizes, 1) > budget + HEADROOM_BYTES / 2;
    MGI_TRY(mgi_combine(context, MGI_FUNCTION_MAX, &is_too_large, 1));
    const bool may_choose = may_copy && !context->options.strategy && !is_too_large;
    const uint64_t copied = mgi_bytes_for(sizes->build_bytes, size);
    *broadcasts = (may_copy && context->options.strategy == MGI_STRATEGY_BROADCAST) ||
                  (may_choose && copied <= SMALL_BYTES);
    if (copied <= SMALL_BYTES && (*broadcasts || !may_copy))
        return MGI_OK;
    MGI_TRY(mgi_reader_fill(&join->result.reader));
    MGI_TRY(mgi_parallel(context, sample_probe, builder));
    MGI_TRY(sum_sizes(builder, sizes));
    *broadcasts |= may_choose && copied * BUILD_COST <= sizes->probe_bytes;
    return may_copy && !*broadcasts ? mgi_find_hot_keys(context, join->surveys, sizes->probe_rows,
                                                        join->hot_marks, &context->stats.hot_keys)
                                    : MGI_OK;
}

/* Rows that are sent anyway are divided for nothing; others only if their misses would cost more.
 */
static mgi_status_t choose_radix(mgi_join_t *join, const sizes_t *sizes)
{
    mgi_context_t *context = &join->result.context;
    const uint32_t owners = join->moves_probe ? (uint32_t)context->size : 1;
    const uint64_t bytes = sizes->table_bytes / owners;
    uint64_t radix = 1;
    MGI_EACH_WORKER (worker, context) {
        if (join->moves_probe || (mgi_outgrows_cache(worker, bytes / 2) &&
                                  sizes->probe_bytes <= sizes->probe_rows * BYTES_OF_A_MISS &&
                                  join->surveys[worker->index].estimate.repeated < 0.5))
            radix = mgi_most(radix, mgi_radix_for(worker, bytes, owners));
    }
    MGI_TRY(mgi_combine(context, MGI_FUNCTION_MAX, &radix, 1));
    join->radix = (uint32_t)radix;
    return MGI_OK;
}

/* ---- Sending and building ------------------------------------------------------------------ */

/* Adds the batch's hot rows once for each endpoint, and leaves them out of the batch itself. */
static mgi_status_t spread_hot_rows(mgi_join_t *join, mgi_op_worker_t *worker, uint32_t batch)
{
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    mgi_source_t *source = &joiner->batches.items[batch], hot = {.ids = MGI_ALL_IDS};
    const uint32_t size = (uint32_t)worker->context->size;
    mgi_route_args_t args;
    mgi_selection_t rows;
    mgi_filter_t is_hot;
    mgi_keys_of(&source->table, join->build.keys, join->build.key_count, &args.keys);
    MGI_TRY(mgi_split_hot(worker, &args.keys, source->table.rows, join->hot_marks,
                          &source->ids.filter, &is_hot));
    MGI_TRY(mgi_select(worker, mgi_ids_passing(is_hot), source->table.rows, NULL, &rows));
    MGI_TRY(mgi_take_table(worker, &source->table, rows, &hot.table));
    mgi_side_route(join, &join->build, worker, &hot, false, &args);
    args.if_usual = MGI_STAYS;
    for (args.own = 0; rows.count && args.own < size; args.own++) {
        MGI_TRY(mgi_route(worker, &args, size * join->radix, &hot.ids));
        MGI_TRY(mgi_list_push(&joiner->pool, &joiner->batches, hot));
    }
    return MGI_OK;
}

static mgi_status_t route_batches(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    const uint32_t parts = (uint32_t)worker->context->size * join->radix;
    const bool is_routed = worker->context->stats.strategy == MGI_STRATEGY_SHUFFLE && parts > 1;
    for (uint32_t i = 0, count = joiner->batches.count; is_routed && i < count; i++) {
        mgi_route_args_t args;
        if (worker->context->stats.hot_keys)
            MGI_TRY(spread_hot_rows(join, worker, i));
        mgi_side_route(join, &join->build, worker, &joiner->batches.items[i], false, &args);
        MGI_TRY(mgi_route(worker, &args, parts, &joiner->batches.items[i].ids));
    }
    join->parties[worker->index] =
        (mgi_party_t){joiner->batches.items, .source_count = joiner->batches.count};
    return MGI_OK;
}

mgi_status_t mgi_join_make_table(const mgi_join_t *join, mgi_op_worker_t *worker,
                                 const uint64_t *probe_bounds, mgi_probe_args_t *probe)
{
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    const mgi_parted_t *built = &joiner->built;
    const bool gives_pairs = join->kind != MGI_JOIN_SEMI && join->kind != MGI_JOIN_ANTI;
    mgi_keys_t keys;
    keys_of(join, &join->build, &built->table, &keys);
    joiner->duplicates = (mgi_duplicates_t){0};
    MGI_TRY(mgi_lookup_build(
        worker,
        &(mgi_lookup_plan_t){&keys, built->parts, built->bounds, gives_pairs, probe_bounds, probe},
        &joiner->lookup));
    return joiner->lookup.has_duplicates
               ? mgi_lookup_list_duplicates(worker, &joiner->lookup, &joiner->duplicates)
               : MGI_OK;
}

static mgi_status_t keep_table(mgi_op_worker_t *worker, void *argument)
{
    const mgi_join_t *join = argument;
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    MGI_TRY(mgi_join_make_table(join, worker, NULL, NULL));
    if (join->build.keeps_unmatched)
        MGI_TRY(mgi_scratch_filled(worker, joiner->built.table.rows, 0, &joiner->is_matched));
    joiner->built_mark = join->result.pending[worker->index].mark = mgi_mark(worker);
    return MGI_OK;
}

mgi_status_t mgi_join_keep_tables(mgi_join_t *join)
{
    join->has_tables = true;
    return mgi_parallel(&join->result.context, keep_table, join);
}

static mgi_status_t divide_received(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    mgi_parted_t *built = &joiner->built;
    *built = join->parties[worker->index].received;
    mgi_sweep_except(worker, 0, &built->table);
    if (built->parts < join->radix) {
        mgi_source_t source = {built->table, MGI_ALL_IDS};
        mgi_route_args_t args;
        mgi_side_route(join, &join->build, worker, &source, true, &args);
        MGI_TRY(mgi_route(worker, &args, join->radix, &source.ids));
        MGI_TRY(mgi_regroup(worker, &source, 1, built));
        mgi_sweep_except(worker, 0, &built->table);
    }
    joiner->built_mark = join->result.pending[worker->index].mark = mgi_mark(worker);
    return MGI_OK;
}

mgi_status_t mgi_join_build(mgi_join_t *join)
{
    mgi_context_t *context = &join->result.context;
    builder_t builder = {.join = join};
    sizes_t sizes;
    bool broadcasts = false;
    context->purpose = "its build side";
    MGI_TRY(mgi_pool_new(&context->pool, builder.own, (size_t)context->count));
    MGI_TRY(read_all(&builder));
    MGI_TRY(choose_strategy(&builder, &sizes, &broadcasts));
    context->stats.strategy = broadcasts ? MGI_STRATEGY_BROADCAST : MGI_STRATEGY_SHUFFLE;
    context->expected_bytes = bytes_to_build(&sizes, broadcasts ? 1 : (uint64_t)context->size);
    join->moves_probe = !broadcasts && context->size > 1;
    MGI_TRY(choose_radix(join, &sizes));

    MGI_TRY(mgi_parallel(context, route_batches, join));
    MGI_TRY(broadcasts ? mgi_broadcast(context, join->parties)
                       : mgi_exchange(context, join->parties));
    MGI_TRY(mgi_parallel(context, divide_received, join));
    /* Queued kernels still read the batches, or the uploaded copies of tables in host memory. */
    MGI_TRY(mgi_context_sync(context));
    mgi_reader_drop_batches(&join->build_reader);
    return MGI_OK;
}
