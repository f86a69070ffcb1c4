/* A join's build side. */
#include "ops/join/join.h"

/* Each step passes over all parts of a partitioned hash table, so steps should be larger. */
#define WIDTH_FOR_PARTS 8

/* ---- Reading -------------------------------------------------------------------------------- */

/* The filter is applied at once, since the strategy depends on the rows that pass. */
static mgi_status_t import_batch(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    mgi_source_t *source = &join->joiners[worker->index].source;
    MGI_TRY(mgi_side_import(&join->build, worker, join->result.quota, source));
    return mgi_source_filter(worker, source);
}

static mgi_status_t import_step(mgi_result_t *result)
{
    return mgi_parallel(&result->context, import_batch, result);
}

static mgi_status_t keep_batches(mgi_join_t *join)
{
    MGI_EACH_WORKER (worker, &join->result.context) {
        mgi_joiner_t *joiner = &join->joiners[worker->index];
        const mgi_column_t *table = &joiner->source.table;
        mgi_keys_t keys;
        mgi_side_keys(join, &join->build, table, &keys);
        joiner->sizes.build_rows += table->rows;
        joiner->sizes.build_bytes += mgi_column_bytes(table);
        joiner->sizes.table_bytes += mgi_lookup_bytes(&keys, table->rows);
        if (table->rows || !joiner->batches.count)
            MGI_TRY(mgi_list_push(&worker->pool, &joiner->batches, joiner->source));
    }
    return mgi_join_sum_sizes(join);
}

/* Does not advance the reader, in case these rows turn out not to fit. */
static mgi_status_t read_some(mgi_join_t *join)
{
    mgi_result_t *result = &join->result;
    MGI_TRY(mgi_result_fill(&join->build_reader));
    result->quota = join->max_build_rows;
    result->steps = 0;
    MGI_TRY(mgi_result_attempt(result, join->build_reader.max_left, import_step));
    join->max_build_rows = result->quota;
    return keep_batches(join);
}

static mgi_status_t read_all(mgi_join_t *join)
{
    mgi_result_t *result = &join->result;
    mgi_context_t *context = &result->context;
    mgi_reader_t *reader = &join->build_reader;
    reader->keeps_batches = true;
    for (bool is_first = true, has_room = true;; is_first = false) {
        const mgi_status_t status = mgi_result_step(result, reader, import_step, is_first);
        if (status != MGI_OK)
            return status == MGI_END ? MGI_OK : status;
        MGI_TRY(keep_batches(join));
        const uint64_t bytes = mgi_join_build_bytes(&join->sizes, (uint64_t)context->size);
        context->expected_bytes = bytes;
        if (!context->options.never_spills)
            MGI_TRY(mgi_join_has_room(join, bytes, &has_room));
        if (!has_room)
            return mgi_fail(MGI_ERR_NO_MEMORY, "the build side does not fit");
        if (mgi_is_last_step(result, reader))
            return MGI_OK;
    }
}

/* ---- Sending and hashing -------------------------------------------------------------------- */

static mgi_status_t route_batches(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    mgi_sources_t *batches = &join->joiners[worker->index].batches;
    if (worker->context->stats.strategy == MGI_STRATEGY_SHUFFLE)
        MGI_TRY(mgi_join_route(join, &join->build, worker, (mgi_bloom_t){0}, batches));
    join->ios[worker->index] = (mgi_exchange_io_t){batches->items, .source_count = batches->count};
    return MGI_OK;
}

static void set_built_mark(mgi_join_t *join, const mgi_op_worker_t *worker)
{
    join->joiners[worker->index].built_mark = join->result.pending[worker->index].mark =
        mgi_mark(worker);
}

mgi_status_t mgi_join_make_table(const mgi_join_t *join, mgi_op_worker_t *worker,
                                 const uint64_t *probe_bounds, mgi_probe_args_t *probe)
{
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    const mgi_partitioned_t *built = &joiner->built;
    const bool outputs_pairs = join->kind != MGI_JOIN_SEMI && join->kind != MGI_JOIN_ANTI;
    mgi_keys_t keys;
    mgi_side_keys(join, &join->build, &built->table, &keys);
    joiner->duplicates = (mgi_duplicates_t){0};
    MGI_TRY(mgi_lookup_build(worker,
                             &(mgi_lookup_plan_t){&keys, built->parts, built->bounds, outputs_pairs,
                                                  probe_bounds, probe},
                             &joiner->lookup));
    return joiner->lookup.has_duplicates
               ? mgi_lookup_list_duplicates(worker, &joiner->lookup, &joiner->duplicates)
               : MGI_OK;
}

static mgi_status_t keep_table(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    MGI_TRY(mgi_join_make_table(join, worker, NULL, NULL));
    if (join->build.keeps_unmatched)
        MGI_TRY(mgi_scratch_filled(worker, joiner->built.table.rows, 0, &joiner->is_matched));
    set_built_mark(join, worker);
    /* Hash tables that leave the probe side no room would make its steps tiny. */
    const uint64_t held = mgi_live_bytes(worker), room = mgi_budget_room(worker, held / 3 * 4);
    return join->can_rebuild && !worker->context->options.never_spills && held > room / 4 * 3
               ? mgi_budget_exceeded(worker, held, room)
               : MGI_OK;
}

mgi_status_t mgi_join_keep_tables(mgi_join_t *join)
{
    join->has_tables = true;
    return mgi_parallel(&join->result.context, keep_table, join);
}

static mgi_status_t partition_received(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    mgi_partitioned_t *built = &joiner->built;
    *built = join->ios[worker->index].received;
    mgi_free_since_except(worker, 0, &built->table);
    if (built->parts < join->radix) {
        mgi_source_t source = {built->table, MGI_ALL_IDS};
        mgi_route_args_t args;
        mgi_side_route(join, &join->build, worker, &source, true, &args);
        MGI_TRY(mgi_route(worker, &args, join->radix, &source.ids));
        MGI_TRY(mgi_regroup(worker, &source, 1, built));
        mgi_free_since_except(worker, 0, &built->table);
    }
    set_built_mark(join, worker);
    return MGI_OK;
}

/* A sole worker's owned rows need no second copy, unless cast keys share their bitmaps. */
static mgi_status_t send_batches(mgi_join_t *join)
{
    mgi_context_t *context = &join->result.context;
    mgi_exchange_io_t *io = join->ios;
    if (context->stats.strategy == MGI_STRATEGY_BROADCAST)
        return mgi_broadcast(context, io);
    if (!context->is_small || join->radix > 1 || io->source_count > 1 ||
        join->build.column_count > join->build_reader.uses.count ||
        !mgi_column_is_owned(&io->sources->table))
        return mgi_exchange(context, io);
    join->whole_bounds[1] = io->sources->table.rows;
    io->received = (mgi_partitioned_t){io->sources->table, 1, join->whole_bounds};
    return MGI_OK;
}

/* ---- The build phase ------------------------------------------------------------------------ */

/* Tables and replays can be reread at no cost, but a stream only if its batches are kept. */
static mgi_status_t release_batches(mgi_join_t *join)
{
    mgi_reader_t *reader = &join->build_reader;
    const bool is_stream = reader->has_streams && !reader->is_replaying;
    if (join->max_build_rows ||
        (is_stream && join->result.reader.has_more && !join->build.keeps_unmatched))
        return MGI_OK;
    /* Queued kernels still read the batches, or the uploaded copies of tables in host memory. */
    MGI_TRY(mgi_agree(&join->result.context, mgi_context_sync(&join->result.context)));
    mgi_reader_drop_batches(reader);
    join->can_rebuild = !is_stream;
    join->result.reader.can_spill &= join->can_rebuild;
    return MGI_OK;
}

mgi_status_t mgi_join_build(mgi_join_t *join)
{
    mgi_result_t *result = &join->result;
    mgi_context_t *context = &result->context;
    context->purpose = "its build side";
    join->can_rebuild = true;
    join->build_reader.can_spill = result->reader.can_spill =
        !join->parts && !context->options.never_spills;
    result->quota = MGI_MAX_ROWS;
    MGI_TRY(join->max_build_rows ? read_some(join) : read_all(join));
    result->quota = MGI_MAX_ROWS;
    MGI_TRY(mgi_join_plan(join));

    MGI_TRY(mgi_parallel(context, route_batches, join));
    MGI_TRY(send_batches(join));
    MGI_TRY(mgi_parallel(context, partition_received, join));
    MGI_TRY(mgi_join_make_bloom(join));
    MGI_EACH_WORKER (worker, context)
        set_built_mark(join, worker);
    /*
     * A complete probe side most likely takes one step, which is faster if it builds its own
     * tables.
     */
    const bool is_one_step = (!result->reader.has_streams || !result->reader.has_more) &&
                             !join->build_reader.has_streams && !context->has_budget &&
                             !join->build.keeps_unmatched && !join->parts;
    if (!is_one_step)
        MGI_TRY(mgi_join_keep_tables(join));
    result->reader.width = join->radix > 1 ? WIDTH_FOR_PARTS : 1;
    return release_batches(join);
}

void mgi_join_free_build(mgi_join_t *join)
{
    MGI_EACH_WORKER (worker, &join->result.context) {
        mgi_joiner_t *joiner = &join->joiners[worker->index];
        mgi_pending_t *pending = &join->result.pending[worker->index];
        if (joiner->has_source)
            mgi_column_drop(&joiner->source.table);
        *joiner = (mgi_joiner_t){.batches = {joiner->batches.items, 0, joiner->batches.capacity}};
        pending->mark = 0;
        mgi_free_since(worker, 0);
    }
    join->is_built = join->has_tables = join->has_stepped = join->is_last = false;
}
