/*
 * A batch uses one of two strategies. If keys repeat, each worker pre-aggregates its rows and sends
 * the states to the keys' owners. Otherwise it sends the rows, and pre-aggregates only hot keys.
 */
#include "ops/group_by/aggregation.h"

/*
 * Pre-aggregation costs each group a second lookup. It pays from this many rows a group, or from
 * more if a state is over twice as wide as a row.
 */
#define ROWS_THAT_PAY 4

/*
 * With fewer rows for each group, merging a batch's states adds much to its cost, so the step waits
 * for more input. Chunks wait for even more, since they are not copied meanwhile.
 */
#define ROWS_WORTH_A_MERGE 8
#define CHUNK_ROWS_WORTH_A_MERGE 128

/* Up to this many rows, one endpoint is faster sizing its table for all of them than sampling. */
#define UNSAMPLED_ROWS 16384U

/* Fixed overhead, in the budget that an out-of-memory error recommends. */
#define HEADROOM_BYTES (UINT64_C(1) << 17)

typedef struct batch_state {
    mgi_filter_t hot;
    mgi_source_t source;
    mgi_column_t results[2]; /* From the shuffled rows, and from the shuffled states. */
    uint64_t *registers;
    uint64_t mark;
} batch_state_t;

typedef struct batch {
    mgi_aggregation_t *aggregation;
    mgi_context_t *context;
    batch_state_t *work_states;
    mgi_key_stats_t *worker_stats;
    mgi_exchange_io_t *ios;
    uint64_t rows, local_groups, rows_that_pay, rows_worth_a_merge; /* Sums over the group. */
    uint64_t groups; /* The sketch's estimate for the whole group; or 0. */
    uint64_t hot_keys;
    bool may_wait;
    uint32_t fingerprints[MGI_HOT_SLOTS];

    /* Of the exchange that is under way. */
    bool sends_states;
    uint32_t radix;
} batch_t;

mgi_status_t mgi_aggregation_open(mgi_aggregation_t *aggregation, mgi_context_t *context,
                                  mgi_grouping_t grouping)
{
    *aggregation = (mgi_aggregation_t){context, .grouping = grouping};
    return mgi_pool_new(&context->pool, aggregation->group_states, (size_t)context->count);
}

static const mgi_group_state_t *keys_of(const batch_t *batch, const mgi_op_worker_t *worker,
                                        mgi_keys_t *keys)
{
    const mgi_group_state_t *local = &batch->aggregation->group_states[worker->index];
    mgi_keys_of(&local->table, NULL, batch->aggregation->grouping.key_count, keys);
    return local;
}

static bool has_chunks(const mgi_group_state_t *local)
{
    return local->chunks.count > 1;
}

static mgi_status_t concat_chunks(const batch_t *batch, mgi_op_worker_t *worker)
{
    mgi_group_state_t *local = &batch->aggregation->group_states[worker->index];
    if (!has_chunks(local))
        return MGI_OK;
    MGI_TRY(mgi_chunks_concat(worker, &local->chunks));
    local->table = local->chunks.items->table;
    local->filter = local->chunks.items->ids.filter;
    return MGI_OK;
}

/* ---- Choosing the strategy ------------------------------------------------------------------ */

static mgi_status_t sample(mgi_op_worker_t *worker, void *argument)
{
    const batch_t *batch = argument;
    mgi_key_stats_t *key_stats = &batch->worker_stats[worker->index];
    mgi_keys_t keys;
    const mgi_group_state_t *local = keys_of(batch, worker, &keys);
    const uint64_t rows = has_chunks(local) ? local->chunks.rows : local->table.rows;
    if (keys.count && has_chunks(local))
        return mgi_sample_chunks(worker, &local->chunks, keys.count, key_stats);
    if (keys.count && (rows > UNSAMPLED_ROWS || batch->context->size > 1 || batch->may_wait ||
                       batch->context->has_budget))
        return mgi_sample(worker, &keys, local->filter, rows, key_stats);
    *key_stats = (mgi_key_stats_t){rows, .estimate = {keys.count ? rows : 1, true, 1, 1}};
    return MGI_OK;
}

static mgi_status_t sketch(mgi_op_worker_t *worker, void *argument)
{
    const batch_t *batch = argument;
    mgi_key_stats_t *key_stats = &batch->worker_stats[worker->index];
    batch_state_t *work = &batch->work_states[worker->index];
    mgi_keys_t keys;
    MGI_TRY(concat_chunks(batch, worker));
    const mgi_group_state_t *local = keys_of(batch, worker, &keys);
    MGI_TRY(mgi_host_new(worker, work->registers, MGI_SKETCH_REGISTERS));
    MGI_TRY(mgi_sketch(worker, &keys, local->filter, local->table.rows, work->registers));
    key_stats->estimate.distinct = mgi_sketch_distinct(work->registers);
    key_stats->estimate.is_sketched = true;
    key_stats->rows = mgi_max(key_stats->rows, key_stats->estimate.distinct);
    return MGI_OK;
}

static mgi_status_t sum_key_stats(batch_t *batch, bool *needs_sketch)
{
    uint64_t sums[5] = {0};
    for (int i = 0; i < batch->context->count; i++) {
        const mgi_group_state_t *local = &batch->aggregation->group_states[i];
        const double growth = mgi_state_growth(&batch->aggregation->grouping, &local->table);
        sums[0] += batch->worker_stats[i].rows;
        sums[1] += batch->worker_stats[i].estimate.distinct;
        sums[2] += batch->worker_stats[i].needs_sketch;
        sums[3] += (uint64_t)((double)batch->worker_stats[i].estimate.distinct * ROWS_THAT_PAY *
                              fmax(growth / 2, 1));
        sums[4] += batch->worker_stats[i].estimate.distinct *
                   (has_chunks(local) ? CHUNK_ROWS_WORTH_A_MERGE : ROWS_WORTH_A_MERGE);
    }
    MGI_TRY(mgi_allreduce(batch->context, MGI_FUNCTION_SUM, sums, 5));
    batch->rows_worth_a_merge = sums[4];
    batch->rows_that_pay = sums[3];
    batch->rows = sums[0];
    batch->local_groups = sums[1];
    *needs_sketch = sums[2];
    return MGI_OK;
}

static mgi_status_t collect_all_stats(batch_t *batch)
{
    mgi_context_t *context = batch->context;
    bool needs_sketch = false;
    MGI_TRY(mgi_parallel(context, sample, batch));
    MGI_TRY(sum_key_stats(batch, &needs_sketch));
    if (!needs_sketch)
        return MGI_OK;
    MGI_TRY(mgi_parallel(context, sketch, batch));
    uint64_t *registers = batch->work_states->registers;
    for (int i = 1; i < context->count; i++) {
        for (uint32_t index = 0; index < MGI_SKETCH_REGISTERS; index++)
            registers[index] = mgi_max(registers[index], batch->work_states[i].registers[index]);
    }
    MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_MAX, registers, MGI_SKETCH_REGISTERS));
    batch->groups = mgi_sketch_distinct(registers);
    return sum_key_stats(batch, &needs_sketch);
}

/* Merging holds up to four copies of the states, beside a hash table. */
static void expect_bytes(const batch_t *batch)
{
    mgi_context_t *context = batch->context;
    const mgi_grouping_t *grouping = &batch->aggregation->grouping;
    const uint64_t groups =
        (batch->groups ? batch->groups : batch->local_groups) / (uint64_t)context->size;
    for (int i = 0; context->has_budget && i < context->count; i++) {
        const mgi_column_t *table = &batch->aggregation->group_states[i].table;
        const uint64_t slots = mgi_group_bytes(grouping, table, 0) + 32 * (uint64_t)grouping->count;
        const uint64_t state = mgi_column_bytes(table) / (table->rows + !table->rows) + slots / 2;
        context->expected_bytes =
            mgi_max(context->expected_bytes,
                    mgi_bytes_for(groups + groups / 4, 4 * state + slots) + HEADROOM_BYTES);
    }
    context->purpose = "its groups";
}

/* ---- Sending -------------------------------------------------------------------------------- */

static mgi_status_t split_hot(mgi_op_worker_t *worker, void *argument)
{
    batch_t *batch = argument;
    batch_state_t *work = &batch->work_states[worker->index];
    mgi_keys_t keys;
    MGI_TRY(concat_chunks(batch, worker));
    const mgi_group_state_t *local = keys_of(batch, worker, &keys);
    work->source.table = local->table;
    work->source.ids.filter = work->hot = local->filter;
    if (batch->hot_keys)
        MGI_TRY(mgi_split_hot(worker, &keys, local->table.rows, batch->fingerprints,
                              &work->source.ids.filter, &work->hot));
    work->mark = mgi_mark(worker);
    return MGI_OK;
}

static mgi_status_t group_own_rows(mgi_op_worker_t *worker, void *argument)
{
    batch_t *batch = argument;
    batch_state_t *work = &batch->work_states[worker->index];
    mgi_group_state_t *local = &batch->aggregation->group_states[worker->index];
    work->mark = mgi_mark(worker);
    work->source.ids = MGI_ALL_IDS;
    if (has_chunks(local))
        return mgi_aggregate_chunks(worker, &batch->aggregation->grouping, &local->chunks,
                                    batch->worker_stats[worker->index].estimate,
                                    &work->source.table);
    return mgi_aggregate(worker, &batch->aggregation->grouping,
                         (mgi_partitioned_t){.table = local->table},
                         batch->hot_keys ? work->hot : local->filter,
                         batch->hot_keys ? (mgi_estimate_t){batch->hot_keys, false, 1, 1}
                                         : batch->worker_stats[worker->index].estimate,
                         &work->source.table);
}

static mgi_status_t route(mgi_op_worker_t *worker, void *argument)
{
    batch_t *batch = argument;
    mgi_source_t *source = &batch->work_states[worker->index].source;
    const uint32_t size = (uint32_t)batch->context->size;
    mgi_route_args_t args;
    mgi_route_to_owners_of(&source->table, NULL, batch->aggregation->grouping.key_count, size,
                           batch->radix, &args);
    args.filter = source->ids.filter;
    batch->ios[worker->index] = (mgi_exchange_io_t){source, .source_count = 1};
    return mgi_route(worker, &args, size * batch->radix, &source->ids);
}

static mgi_status_t group_received(mgi_op_worker_t *worker, void *argument)
{
    batch_t *batch = argument;
    batch_state_t *work = &batch->work_states[worker->index];
    mgi_partitioned_t *received = &batch->ios[worker->index].received;
    const mgi_grouping_t grouping =
        batch->sends_states ? mgi_merging(batch->aggregation) : batch->aggregation->grouping;
    const mgi_estimate_t estimate = {
        batch->groups ? batch->groups / (uint64_t)batch->context->size + 1 : received->table.rows,
        true,
        .repeated = batch->sends_states
                        ? 0
                        : fmin(batch->worker_stats[worker->index].estimate.repeated, 0.5)};
    MGI_TRY(mgi_aggregate(worker, &grouping, *received, (mgi_filter_t){0}, estimate,
                          &work->results[batch->sends_states]));
    mgi_free_since_except(worker, work->mark, &work->results[batch->sends_states]);
    return MGI_OK;
}

/*
 * Sends each worker's source to the owners of its keys, in parts whose hash tables fit the cache.
 */
static mgi_status_t send_and_group(batch_t *batch, bool sends_states)
{
    mgi_context_t *context = batch->context;
    const mgi_grouping_t grouping =
        sends_states ? mgi_merging(batch->aggregation) : batch->aggregation->grouping;
    uint64_t radix = 1;
    MGI_EACH_WORKER (worker, context) {
        const mgi_column_t *table = &batch->work_states[worker->index].source.table;
        const uint64_t groups = batch->groups
                                    ? mgi_min(batch->groups / (uint64_t)context->size, table->rows)
                                    : table->rows;
        radix =
            mgi_max(radix, mgi_radix_for(worker, groups * mgi_group_bytes(&grouping, table, groups),
                                         (uint32_t)context->size));
    }
    MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_MAX, &radix, 1));
    batch->sends_states = sends_states;
    batch->radix = (uint32_t)radix;
    MGI_TRY(mgi_parallel(context, route, batch));
    MGI_TRY(mgi_exchange(context, batch->ios));
    MGI_EACH_WORKER (worker, context) {
        const mgi_exchange_io_t *io = &batch->ios[worker->index];
        mgi_free_since_except(worker, batch->work_states[worker->index].mark, &io->received.table);
    }
    return mgi_parallel(context, group_received, batch);
}

/* The shuffled and the pre-aggregated results have no key in common. */
static mgi_status_t concat_results(mgi_op_worker_t *worker, void *argument)
{
    batch_t *batch = argument;
    batch_state_t *work = &batch->work_states[worker->index];
    const mgi_source_t both[] = {{work->results[0], MGI_ALL_IDS}, {work->results[1], MGI_ALL_IDS}};
    mgi_partitioned_t joined = {.table = work->results[0]};
    if (work->results[1].rows)
        MGI_TRY(mgi_regroup(worker, both, 2, &joined));
    work->results[0] = joined.table;
    return MGI_OK;
}

static mgi_status_t shuffle_rows(batch_t *batch)
{
    mgi_context_t *context = batch->context;
    MGI_TRY(mgi_find_hot_keys(context, batch->worker_stats, batch->rows, batch->fingerprints,
                              &batch->hot_keys));
    MGI_TRY(mgi_parallel(context, split_hot, batch));
    MGI_TRY(send_and_group(batch, false));
    if (!batch->hot_keys)
        return MGI_OK;
    batch->groups = 0;
    MGI_TRY(mgi_parallel(context, group_own_rows, batch));
    MGI_TRY(send_and_group(batch, true));
    return mgi_parallel(context, concat_results, batch);
}

mgi_status_t mgi_aggregation_add(mgi_aggregation_t *aggregation, bool *waits)
{
    mgi_context_t *context = aggregation->context;
    batch_t batch = {aggregation, .context = context, .may_wait = waits};
    MGI_TRY(mgi_host_new(context->workers, batch.work_states, (size_t)context->count));
    MGI_TRY(mgi_host_new(context->workers, batch.worker_stats, (size_t)context->count));
    MGI_TRY(mgi_host_new(context->workers, batch.ios, (size_t)context->count));
    MGI_TRY(collect_all_stats(&batch));
    if (waits && (*waits = batch.rows_worth_a_merge > batch.rows))
        return MGI_OK;
    expect_bytes(&batch);

    const bool pays = context->size > 1 && batch.rows_that_pay <= batch.rows;
    if (batch.rows)
        context->stats.strategy = context->options.strategy ? context->options.strategy
                                  : pays                    ? MGI_STRATEGY_PRE_AGGREGATE
                                                            : MGI_STRATEGY_SHUFFLE;
    const bool shuffles = context->stats.strategy == MGI_STRATEGY_SHUFFLE && context->size > 1 &&
                          aggregation->grouping.key_count;
    MGI_TRY(shuffles ? shuffle_rows(&batch) : mgi_parallel(context, group_own_rows, &batch));
    if (!shuffles && context->size > 1)
        MGI_TRY(send_and_group(&batch, true));
    for (int i = 0; i < context->count; i++)
        aggregation->group_states[i].fresh = context->size == 1
                                                 ? batch.work_states[i].source.table
                                                 : batch.work_states[i].results[!shuffles];
    return MGI_OK;
}
