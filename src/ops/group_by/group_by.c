/*
 * The group-by operator. A count of distinct values has two aggregations of its own: one finds the
 * distinct pairs of keys and value, and the other counts those by key.
 */
#include "ops/compute/lookup.h"
#include "ops/compute/take.h"
#include "ops/group_by/aggregation.h"
#include "ops/group_by/functions.h"
#include "ops/result.h"
#include "ops/table/arrow.h"

typedef struct output {
    mgi_aggregate_plan_t plan;
    uint32_t states[MGI_MAX_STATES]; /* Among the main aggregation's. */
    uint32_t position;               /* Of its input, in the reader's tables. */
    mgi_aggregation_t pairs, counts;
} output_t;

typedef struct group_by {
    mgi_result_t result;
    uint32_t key_count, output_count;
    output_t *outputs;
    mgi_indexes_t positions; /* Of the main aggregation's columns, in the reader's tables. */
    MGI_LIST(mgi_accumulation_t) accumulations;
    mgi_accumulation_t count_of_values;
    mgi_aggregation_t main;
    MGI_LIST(mgi_aggregation_t *) running; /* The aggregations that take the current batch. */
    MGI_LIST(mgi_aggregation_t *) by_key;  /* The main one, and the counts of distinct values. */
    output_t *counting;                    /* The output whose pairs are being counted. */
    uint64_t *counted;                     /* By worker: merged pairs counted so far. */
    uint64_t **overflows; /* By worker: a word for each output. NULL if none can overflow. */
    bool is_read, is_aggregated;
} group_by_t;

#define EACH_OUTPUT(output, group_by)                                                              \
    for (output_t * (output) = (group_by)->outputs;                                                \
         (output) < (group_by)->outputs + (group_by)->output_count; (output)++)

static mgi_status_t prepare(mgi_op_worker_t *worker, void *argument)
{
    const group_by_t *group_by = argument;
    const uint32_t keys = group_by->key_count;
    mgi_group_state_t *main = &group_by->main.group_states[worker->index];
    MGI_TRY(mgi_reader_import_chunks(&group_by->result.reader, worker, group_by->result.quota,
                                     group_by->running.count == 1 ? MGI_MIN_CHUNK_ROWS : UINT64_MAX,
                                     &main->chunks));
    const mgi_column_t table = main->chunks.items->table;
    for (uint32_t i = 0; i < main->chunks.count; i++) {
        const mgi_column_t own = main->chunks.items[i].table;
        MGI_TRY(mgi_table_project(worker, &own, group_by->positions.items,
                                  group_by->positions.count, &main->chunks.items[i].table));
    }
    main->table = main->chunks.items->table;
    main->filter = main->chunks.items->ids.filter;
    for (uint32_t i = keys; i < main->table.child_count; i++)
        MGI_TRY(mgi_decode(worker, &main->table.children[i]));
    EACH_OUTPUT (output, group_by) {
        if (!output->plan.takes_distinct_values)
            continue;
        mgi_group_state_t *pairs = &output->pairs.group_states[worker->index];
        uint32_t positions[MGI_MAX_KEY_COLUMNS];
        for (uint32_t i = 0; i <= keys; i++)
            positions[i] = i < keys ? group_by->positions.items[i] : output->position;
        MGI_TRY(mgi_table_project(worker, &table, positions, keys + 1, &pairs->table));
        if (!mgi_type_is_simple(group_by->result.reader.uses.items[output->position].type))
            MGI_TRY(mgi_decode(worker, &pairs->table.children[keys]));
        pairs->filter = main->filter;
    }
    return MGI_OK;
}

static mgi_status_t step(mgi_result_t *result)
{
    group_by_t *group_by = (group_by_t *)result;
    MGI_TRY(mgi_parallel(&result->context, prepare, group_by));
    for (uint32_t i = group_by->running.count; i-- > 0 && !result->skips_step;)
        MGI_TRY(mgi_aggregation_add(group_by->running.items[i],
                                    result->reader.may_widen ? &result->skips_step : NULL));
    return MGI_OK;
}

static mgi_status_t keep_batch(mgi_op_worker_t *worker, void *argument)
{
    const group_by_t *group_by = argument;
    for (uint32_t i = 0; i < group_by->running.count; i++)
        mgi_aggregation_keep(group_by->running.items[i], worker);
    for (uint32_t i = 0; !group_by->is_read && i < group_by->running.count; i++)
        MGI_TRY(mgi_aggregation_compact(group_by->running.items[i], worker));
    return MGI_OK;
}

static mgi_status_t make_spillable(mgi_op_worker_t *worker, void *argument)
{
    const group_by_t *group_by = argument;
    for (uint32_t i = 0; !group_by->is_read && i < group_by->running.count; i++)
        MGI_TRY(mgi_aggregation_make_spillable(group_by->running.items[i], worker));
    return MGI_OK;
}

/* If not even one row fits beside the states, the states are made spillable. */
static mgi_status_t read_all(group_by_t *group_by)
{
    mgi_result_t *result = &group_by->result;
    mgi_context_t *context = &result->context;
    for (bool has_states = false, is_first = true; !group_by->is_read;) {
        const mgi_status_t status = mgi_result_step(result, &result->reader, step, is_first);
        if (status == MGI_ERR_NO_MEMORY && has_states && !context->options.never_spills) {
            MGI_TRY(mgi_result_recover(result));
            MGI_TRY(mgi_parallel(context, make_spillable, group_by));
            result->quota = MGI_MAX_ROWS;
            has_states = false;
        } else if (status != MGI_OK) {
            group_by->is_read = true;
            return status == MGI_END ? MGI_OK : status;
        } else if (result->skips_step) {
            mgi_reader_widen(&result->reader);
        } else {
            group_by->is_read = mgi_is_last_step(result, &result->reader);
            MGI_TRY(mgi_parallel(context, keep_batch, group_by));
            has_states = true;
            is_first = false;
        }
    }
    return MGI_OK;
}

/* ---- Distinct values ------------------------------------------------------------------------ */

/* Keeps the last pairs, since a worker needs a table even for a step in which it has no rows. */
static mgi_status_t merge_pairs(mgi_op_worker_t *worker, void *argument)
{
    const group_by_t *group_by = argument;
    mgi_aggregation_t *pairs = &group_by->counting->pairs;
    uint64_t *counted = &group_by->counted[worker->index];
    if (*counted != UINT64_MAX) {
        if (*counted < mgi_aggregation_states(pairs, worker)->rows ||
            !pairs->group_states[worker->index].waiting.count)
            return MGI_OK;
        mgi_aggregation_drop(pairs, worker);
    }
    *counted = 0;
    return mgi_aggregations_merge(&pairs, 1, worker);
}

static mgi_status_t prepare_counts(mgi_op_worker_t *worker, void *argument)
{
    const group_by_t *group_by = argument;
    mgi_column_t pairs = *mgi_aggregation_states(&group_by->counting->pairs, worker);
    mgi_column_t *table = &group_by->counting->counts.group_states[worker->index].table;
    const uint64_t first = group_by->counted[worker->index];
    const uint64_t rows = mgi_min(pairs.rows - first, group_by->result.quota);
    if (rows < pairs.rows)
        MGI_TRY(mgi_take_table(worker, &pairs, mgi_rows_from(first, rows), &pairs));
    MGI_TRY(mgi_table_project(worker, &pairs, NULL, pairs.child_count, table));
    return mgi_reduce_to_validity(worker, &table->children[pairs.child_count - 1]);
}

static mgi_status_t count_step(mgi_result_t *result)
{
    group_by_t *group_by = (group_by_t *)result;
    MGI_TRY(mgi_parallel(&result->context, prepare_counts, group_by));
    return mgi_aggregation_add(&group_by->counting->counts, NULL);
}

static mgi_status_t keep_counts(mgi_op_worker_t *worker, void *argument)
{
    const group_by_t *group_by = argument;
    const output_t *output = group_by->counting;
    group_by->counted[worker->index] += output->counts.group_states[worker->index].table.rows;
    mgi_aggregation_keep(&output->counts, worker);
    return mgi_aggregation_compact(&output->counts, worker);
}

/* The other aggregations' states could leave no room to merge the pairs. */
static mgi_status_t make_room(mgi_op_worker_t *worker, void *argument)
{
    const group_by_t *group_by = argument;
    for (uint32_t i = 0; i < group_by->running.count; i++)
        MGI_TRY(mgi_aggregation_compact(group_by->running.items[i], worker));
    return MGI_OK;
}

static mgi_status_t count_distinct(group_by_t *group_by, output_t *output)
{
    mgi_result_t *result = &group_by->result;
    mgi_context_t *context = &result->context;
    group_by->counting = output;
    result->quota = MGI_MAX_ROWS;
    memset(group_by->counted, 0xff, (size_t)context->count * sizeof(*group_by->counted));
    MGI_TRY(mgi_parallel(context, make_room, group_by));
    for (bool is_first = true;; is_first = false) {
        uint64_t max_left = 0;
        MGI_TRY(mgi_parallel(context, merge_pairs, group_by));
        MGI_EACH_WORKER (worker, context)
            max_left = mgi_max(max_left, mgi_aggregation_states(&output->pairs, worker)->rows -
                                             group_by->counted[worker->index]);
        MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_MAX, &max_left, 1));
        if (!max_left && !is_first)
            break;
        MGI_TRY(mgi_result_attempt(result, max_left, count_step));
        MGI_TRY(mgi_parallel(context, keep_counts, group_by));
    }
    MGI_EACH_WORKER (worker, context)
        mgi_aggregation_drop(&output->pairs, worker);
    return MGI_OK;
}

/* ---- The output ----------------------------------------------------------------------------- */

/* Both aggregations have the same keys on this worker, but in their own orders. */
static mgi_status_t align_counts(mgi_op_worker_t *worker, const output_t *output,
                                 const mgi_column_t *states, mgi_column_t *out)
{
    const mgi_column_t counts = *mgi_aggregation_states(&output->counts, worker);
    const uint32_t key_count = counts.child_count - 1;
    mgi_probe_args_t args = {0};
    mgi_keys_t keys;
    mgi_lookup_t lookup;
    mgi_keys_of(&counts, NULL, key_count, &keys);
    mgi_keys_lay_out(&keys, MGI_NULLS_MATCHED, MGI_MAX_KEY_WORDS);
    mgi_keys_of(states, NULL, key_count, &args.keys);
    const uint64_t bounds[] = {0, counts.rows}, probe_bounds[] = {0, states->rows};
    MGI_TRY(mgi_lookup_build(
        worker, &(mgi_lookup_plan_t){&keys, 1, bounds, false, probe_bounds, &args}, &lookup));
    return mgi_take(worker, &counts.children[key_count], 1,
                    mgi_rows_listed(args.matches, states->rows, !counts.rows), out);
}

/*
 * With no keys, SQL returns one row even for empty input. The hash of no keys is 0, which endpoint
 * 0 owns.
 */
static mgi_status_t add_empty_group(mgi_op_worker_t *worker, mgi_column_t *states)
{
    uint32_t *none = NULL;
    MGI_TRY(mgi_scratch_filled(worker, sizeof(*none), 0xff, &none));
    return mgi_take_table(worker, states, mgi_rows_listed(none, 1, true), states);
}

static mgi_status_t finish_states(mgi_op_worker_t *worker, const group_by_t *group_by)
{
    const mgi_result_t *result = &group_by->result;
    const uint32_t keys = group_by->key_count;
    mgi_column_t states = *mgi_aggregation_states(&group_by->main, worker), table;
    if (!keys && !states.rows && worker->endpoint == 0)
        MGI_TRY(add_empty_group(worker, &states));
    MGI_TRY(mgi_table_new(worker, states.rows, result->columns.count, &table));
    for (uint32_t i = 0; i < keys; i++)
        table.children[i] = states.children[i];
    uint64_t *overflows = NULL;
    if (group_by->overflows) {
        MGI_TRY(
            mgi_readback_zeroed(worker, group_by->output_count * sizeof(*overflows), &overflows));
        group_by->overflows[worker->index] = overflows;
    }
    for (uint32_t i = 0; i < group_by->output_count; i++) {
        const output_t *output = &group_by->outputs[i];
        mgi_column_t counts;
        const mgi_column_t *own[MGI_MAX_STATES] = {&counts};
        if (output->plan.takes_distinct_values)
            MGI_TRY(align_counts(worker, output, &states, &counts));
        for (uint32_t j = 0; !output->plan.takes_distinct_values && j < output->plan.state_count;
             j++)
            own[j] = &states.children[keys + output->states[j]];
        MGI_TRY(mgi_aggregate_plan_finish(worker, &output->plan, own,
                                          overflows ? overflows + i : NULL,
                                          &table.children[keys + i]));
    }
    result->pending[worker->index].table = table;
    return MGI_OK;
}

/* States that leave no room for their output are partitioned further. */
static mgi_status_t finish(mgi_op_worker_t *worker, void *argument)
{
    const group_by_t *group_by = argument;
    mgi_aggregation_t *const *all = group_by->by_key.items;
    mgi_status_t status;
    while ((status = mgi_aggregations_merge(all, group_by->by_key.count, worker)) == MGI_OK &&
           (status = finish_states(worker, group_by)) == MGI_ERR_NO_MEMORY) {
        MGI_TRY(mgi_aggregation_make_spillable(*all, worker));
        if ((*all)->group_states[worker->index].piece_count)
            return status;
    }
    for (uint32_t i = 0; i < group_by->by_key.count; i++)
        mgi_aggregation_drop(all[i], worker);
    if (status == MGI_END && group_by->overflows)
        group_by->overflows[worker->index] = NULL;
    return status == MGI_END ? MGI_OK : status;
}

/* A separate pass, so that a GPU's endpoints share one wait. */
static mgi_status_t check_overflows(mgi_op_worker_t *worker, const group_by_t *group_by)
{
    const mgi_result_t *result = &group_by->result;
    uint64_t overflows[MGI_MAX_AGGREGATES];
    MGI_TRY(mgi_read(worker, overflows, group_by->overflows[worker->index],
                     group_by->output_count * sizeof(*overflows)));
    for (uint32_t i = 0; i < group_by->output_count; i++) {
        if (overflows[i])
            return mgi_aggregate_plan_overflowed(
                &group_by->outputs[i].plan, result->columns.items[group_by->key_count + i].name);
    }
    return MGI_OK;
}

static mgi_status_t aggregate(group_by_t *group_by)
{
    mgi_context_t *context = &group_by->result.context;
    MGI_TRY(read_all(group_by));
    const uint64_t strategy = context->stats.strategy;
    EACH_OUTPUT (output, group_by) {
        if (output->plan.takes_distinct_values)
            MGI_TRY(count_distinct(group_by, output));
    }
    context->stats.strategy = strategy;
    return MGI_OK;
}

static mgi_status_t advance(mgi_result_t *result)
{
    group_by_t *group_by = (group_by_t *)result;
    mgi_context_t *context = &result->context;
    uint64_t has_more = false;
    MGI_EACH_WORKER (worker, context)
        has_more |= mgi_aggregation_has_more(&group_by->main, worker);
    MGI_TRY(group_by->is_aggregated ? mgi_allreduce(context, MGI_FUNCTION_MAX, &has_more, 1)
                                    : aggregate(group_by));
    if (group_by->is_aggregated && !has_more)
        return MGI_END;
    group_by->is_aggregated = true;
    mgi_budget_renew(context);
    MGI_TRY(mgi_parallel(context, finish, group_by));
    MGI_EACH_WORKER (worker, context) {
        if (group_by->overflows && group_by->overflows[worker->index])
            MGI_TRY(check_overflows(worker, group_by));
        mgi_free_since_except(worker, 0, &result->pending[worker->index].table);
    }
    return MGI_OK;
}

static const mgi_operator_t kind = {"mgi_op_group_by", sizeof(group_by_t), advance,
                                    .make_spillable = make_spillable, .output_goes_anywhere = true};

/* ---- Set-up --------------------------------------------------------------------------------- */

/* Aggregates share the inputs and the states that they have in common. */
static mgi_status_t add_state(group_by_t *group_by, mgi_accumulation_t state, uint32_t position,
                              uint32_t *index)
{
    mgi_pool_t *pool = &group_by->result.context.pool;
    const mgi_indexes_t *positions = &group_by->positions;
    for (state.column = position == MGI_NONE ? MGI_NONE : group_by->key_count;
         state.column < positions->count && positions->items[state.column] != position;)
        state.column++;
    if (state.column == positions->count)
        MGI_TRY(mgi_list_push(pool, &group_by->positions, position));
    for (*index = 0; *index < group_by->accumulations.count; ++*index) {
        const mgi_accumulation_t *other = &group_by->accumulations.items[*index];
        if (other->operation == state.operation && other->column == state.column &&
            other->is_minimum == state.is_minimum)
            return MGI_OK;
    }
    return mgi_list_push(pool, &group_by->accumulations, state);
}

static mgi_status_t add_distinct(group_by_t *group_by, output_t *output)
{
    mgi_context_t *context = &group_by->result.context;
    const uint32_t keys = group_by->key_count;
    group_by->count_of_values = (mgi_accumulation_t){MGI_OPERATION_COUNT, keys, false};
    MGI_TRY(mgi_aggregation_open(&output->pairs, context, (mgi_grouping_t){.key_count = keys + 1}));
    MGI_TRY(mgi_aggregation_open(&output->counts, context,
                                 (mgi_grouping_t){keys, 1, &group_by->count_of_values, false}));
    output->counts.leader = &group_by->main;
    MGI_TRY(mgi_pool_new(&context->pool, group_by->counted, (size_t)context->count));
    MGI_TRY(mgi_list_push(&context->pool, &group_by->by_key, &output->counts));
    return mgi_list_push(&context->pool, &group_by->running, &output->pairs);
}

static mgi_status_t add_output(group_by_t *group_by, const mgi_aggregate_t *aggregate,
                               output_t *output, uint64_t *digest)
{
    mgi_result_t *result = &group_by->result;
    mgi_reader_t *reader = &result->reader;
    const mgi_aggregate_plan_t *plan = &output->plan;
    const mgi_type_t *type = NULL;
    uint32_t column = output->position = MGI_NONE;
    if (aggregate->column) {
        MGI_TRY(mgi_reader_find(reader, aggregate->column, &column));
        MGI_TRY(mgi_reader_read_type(reader, column));
        type = mgi_type_values(&reader->types[column]);
    }
    *digest = mgi_hash_more(*digest, (uint64_t)column << 8 | aggregate->function);
    MGI_TRY(mgi_aggregate_plan_for(aggregate, type, &output->plan));
    if (mgi_aggregate_plan_may_overflow(plan) && !group_by->overflows)
        MGI_TRY(mgi_pool_new(&result->context.pool, group_by->overflows,
                             (size_t)result->context.count));
    if (type)
        MGI_TRY(mgi_reader_use(reader, column, plan->reads_only_nulls, &output->position));
    if (plan->takes_distinct_values)
        MGI_TRY(add_distinct(group_by, output));
    for (uint32_t i = 0; !plan->takes_distinct_values && i < plan->state_count; i++)
        MGI_TRY(add_state(group_by, plan->states[i], output->position, &output->states[i]));
    if (*plan->format || !type)
        return mgi_result_add_computed(result, aggregate->name, plan->format);
    const bool is_plain = type == &reader->types[column];
    return mgi_result_add(result, type->schema,
                          (mgi_lineage_t){aggregate->name, is_plain ? 0 : -1,
                                          mgi_column_name(reader->schema->children[column])},
                          true);
}

static mgi_status_t set_up(group_by_t *group_by, const mgi_aggregate_t *aggregates, size_t count,
                           uint64_t *digest)
{
    mgi_result_t *result = &group_by->result;
    mgi_context_t *context = &result->context;
    mgi_reader_t *reader = &result->reader;
    const uint64_t strategy = context->options.strategy;
    uint32_t keys[MGI_MAX_KEYS];
    if (count > MGI_MAX_AGGREGATES || (count && !aggregates) || reader->given.columns)
        return mgi_fail(MGI_ERR_INVALID,
                        "mgi_op_group_by takes 0 to %d aggregates, and no `columns`",
                        MGI_MAX_AGGREGATES);
    if (strategy == MGI_STRATEGY_BROADCAST || strategy > MGI_STRATEGY_PRE_AGGREGATE)
        return mgi_fail(MGI_ERR_INVALID, "a group-by's strategy is AUTO, SHUFFLE or PRE_AGGREGATE");
    group_by->key_count = reader->keys.count;
    MGI_TRY(mgi_reader_use_keys(reader, keys));
    MGI_TRY(mgi_indexes_append(&context->pool, &group_by->positions, keys, reader->keys.count));
    for (uint32_t i = 0; i < reader->keys.count; i++)
        MGI_TRY(mgi_result_add_copy(result, reader, 0, reader->keys.items[i], false));

    MGI_TRY(mgi_list_push(&context->pool, &group_by->running, &group_by->main));
    MGI_TRY(mgi_list_push(&context->pool, &group_by->by_key, &group_by->main));
    MGI_TRY(mgi_pool_new(&context->pool, group_by->outputs, count));
    group_by->output_count = (uint32_t)count;
    for (size_t i = 0; i < count; i++)
        MGI_TRY_AT(add_output(group_by, &aggregates[i], &group_by->outputs[i], digest),
                   "aggregate %zu", i);
    MGI_TRY(mgi_result_merge_metadata(result, NULL));
    return mgi_aggregation_open(&group_by->main, context,
                                (mgi_grouping_t){group_by->key_count, group_by->accumulations.count,
                                                 group_by->accumulations.items, false});
}

mgi_status_t mgi_op_group_by(mgi_channel_t *channel, const mgi_input_t *input,
                             const mgi_aggregate_t *aggregates, size_t aggregate_count,
                             const mgi_op_options_t *options, mgi_result_t **out)
{
    mgi_result_t *result = NULL;
    uint64_t digest = 0;
    mgi_status_t status = mgi_result_open(&kind, channel, &input, 1, options, out, &result);
    if (status == MGI_OK)
        status = set_up((group_by_t *)result, aggregates, aggregate_count, &digest);
    return mgi_result_start(result, status, digest, out);
}
