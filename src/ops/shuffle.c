#include "base/sized.h"
#include "ops/compute/keys.h"
#include "ops/compute/take.h"
#include "ops/exchange/exchange.h"
#include "ops/memory/spill_parts.h"
#include "ops/range_bounds.h"
#include "ops/range_sample.h"
#include "ops/result.h"
#include "ops/table/arrow.h"

#include <inttypes.h>

/* With many partitions, each radix sort pass takes this many bits of the partition number. */
#define DIGIT_BITS 8U

/* Chunks are sent without concatenation if they average this many rows for each partition. */
#define CHUNK_ROWS_A_PARTITION 64U

/* Small whole partitions share a batch of up to this size. */
#define BATCH_BYTES (UINT64_C(256) << 20)

/* One worker's state. */
typedef struct shuffle_state {
    uint32_t first, count;  /* Its partitions. */
    uint64_t *bounds;       /* Of its partitions in the pending table. */
    mgi_spill_list_t *held; /* By partition, if they are to be whole. */
    uint32_t next_held;
} shuffle_state_t;

typedef struct shuffle {
    mgi_result_t result;
    mgi_rule_t rule;
    uint32_t partitions;
    int target; /* Of MGI_RULE_CONSTANT. */
    bool adds_column, holds_rows;
    bool is_read;
    uint32_t keys[MGI_MAX_KEYS];
    uint32_t *outputs; /* Positions in the reader's tables; with room for one more. */
    mgi_range_bounds_t range;
    mgi_table_t bounds; /* In host memory. */
    atomic_bool has_bounds;
    shuffle_state_t *states;
    mgi_exchange_io_t *ios;
} shuffle_t;

/*
 * With too many partitions for one pass, rows carry their partition number, and the receiver sorts
 * them.
 */
static bool sorts(const shuffle_t *shuffle)
{
    return shuffle->partitions >
           mgi_max(MGI_MAX_FAST_PARTS, (uint64_t)shuffle->result.context.size);
}

static mgi_status_t route_rows(const shuffle_t *shuffle, mgi_op_worker_t *worker,
                               const mgi_column_t *table, mgi_filter_t filter, mgi_ids_t *ids)
{
    mgi_route_args_t args = {
        table->rows, filter, .rule = shuffle->rule, .partitions = shuffle->partitions,
        .own = (uint32_t)(shuffle->rule == MGI_RULE_EVENLY ? worker->endpoint : shuffle->target)};
    uint64_t fault = 0;
    *ids = mgi_ids_passing(filter);
    if (shuffle->target == MGI_EVERY ||
        (shuffle->partitions == 1 && shuffle->rule != MGI_RULE_COLUMN))
        return MGI_OK;
    mgi_keys_of(table, shuffle->keys, shuffle->result.reader.keys.count, &args.keys);
    if (shuffle->rule == MGI_RULE_RANGE)
        MGI_TRY(mgi_range_bounds_import(&shuffle->range, worker, &args.bounds));
    if (shuffle->rule == MGI_RULE_COLUMN) {
        MGI_TRY(mgi_workspace(worker, sizeof(fault), &args.fault));
        MGI_TRY(mgi_fill(worker, args.fault, 0, sizeof(fault)));
    }
    MGI_TRY(mgi_route(worker, &args, sorts(shuffle) ? UINT32_MAX : shuffle->partitions, ids));
    if (args.fault)
        MGI_TRY(mgi_read(worker, &fault, args.fault, sizeof(fault)));
    return !fault ? MGI_OK
                  : mgi_fail(MGI_ERR_INVALID,
                             "endpoint %d has a row whose partition is NULL or not from 0 to %u, "
                             "in column '%s'; filter it out, or raise partitions",
                             worker->endpoint, shuffle->partitions - 1,
                             shuffle->result.reader.uses.items[shuffle->keys[0]].name);
}

static mgi_status_t prepare_source(const shuffle_t *shuffle, mgi_op_worker_t *worker,
                                   mgi_source_t *source)
{
    const uint32_t count = shuffle->result.reader.outputs.count,
                   size = (uint32_t)worker->context->size;
    const mgi_column_t table = source->table;
    MGI_TRY(route_rows(shuffle, worker, &table, source->ids.filter, &source->ids));
    MGI_TRY(mgi_table_project(worker, &table, shuffle->outputs, count + sorts(shuffle),
                              &source->table));
    if (!sorts(shuffle))
        return MGI_OK;
    mgi_index_args_t args = {table.rows, MGI_INDEX_OWNER, size, shuffle->partitions,
                             .in = (const uint32_t *)source->ids.data};
    source->table.children[count] =
        (mgi_column_t){.rows = table.rows, .values = mgi_numbers(args.in, 4)};
    MGI_TRY(mgi_scratch(worker, table.rows * 4, &args.out));
    source->ids =
        (mgi_ids_t){(char *)args.out, .source = MGI_IDS_DIGIT, .parts = size, .high = UINT16_MAX};
    return mgi_run_index(worker, &args);
}

static mgi_status_t prepare(mgi_op_worker_t *worker, void *argument)
{
    const shuffle_t *shuffle = argument;
    const uint64_t min_rows =
        mgi_max(MGI_MIN_CHUNK_ROWS, (uint64_t)shuffle->partitions * CHUNK_ROWS_A_PARTITION);
    mgi_chunks_t chunks;
    MGI_TRY(mgi_reader_import_chunks(&shuffle->result.reader, worker, shuffle->result.quota,
                                     min_rows, &chunks));
    shuffle->ios[worker->index] = (mgi_exchange_io_t){chunks.items, .source_count = chunks.count};
    for (uint32_t i = 0; i < chunks.count; i++)
        MGI_TRY(prepare_source(shuffle, worker, &chunks.items[i]));
    return MGI_OK;
}

/* Sorts rows by partition number, which is their last column, and finds the bounds. */
static mgi_status_t sort_rows(mgi_op_worker_t *worker, shuffle_state_t *state, mgi_column_t *table)
{
    const uint64_t rows = table->rows, mark = mgi_mark(worker);
    const mgi_column_t *numbers = &table->children[table->child_count - 1];
    mgi_partitioned_t sorted;
    MGI_TRY(mgi_table_new(worker, rows, 2, &sorted.table));
    for (int i = 0; i < 2; i++) {
        mgi_column_t *column = &sorted.table.children[i];
        MGI_TRY(mgi_column_new(worker, rows, 4, MGI_CLASS_UNSIGNED, column));
        MGI_TRY(mgi_run_index(
            worker, &(mgi_index_args_t){rows, MGI_INDEX_ADD, i ? 0 : -state->first,
                                        .in = i ? NULL : (const uint32_t *)numbers->values.data,
                                        .out = (uint32_t *)column->values.data}));
    }
    for (uint32_t bit = 0; (state->count - 1) >> bit; bit += DIGIT_BITS) {
        const mgi_source_t source = {sorted.table,
                                     {sorted.table.children->values.data, .source = MGI_IDS_DIGIT,
                                      1U << DIGIT_BITS, bit, (1U << DIGIT_BITS) - 1}};
        MGI_TRY(mgi_regroup(worker, &source, 1, &sorted));
        mgi_free_since_except(worker, mark, &sorted.table);
    }
    mgi_index_args_t args = {state->count + 1, MGI_INDEX_BOUND, .limit = (uint32_t)rows,
                             .in = (const uint32_t *)sorted.table.children->values.data};
    uint32_t *bounds = NULL;
    MGI_TRY(mgi_workspace(worker, args.count * 4, &args.out));
    MGI_TRY(mgi_run_index(worker, &args));
    MGI_TRY(mgi_host_new(worker, bounds, args.count));
    MGI_TRY(mgi_read(worker, bounds, args.out, args.count * 4));
    for (uint64_t i = 0; i < args.count; i++)
        state->bounds[i] = bounds[i];
    const uint32_t *order = (const uint32_t *)sorted.table.children[1].values.data;
    return mgi_take_table(worker, table, mgi_rows_listed(order, rows, false), table);
}

static mgi_status_t add_partition_column(mgi_op_worker_t *worker, const shuffle_state_t *state,
                                         mgi_column_t *table)
{
    const mgi_column_t old = *table;
    mgi_parents_args_t args = {.elements = old.rows,
                               .lists = state->count,
                               .offsets = {.width = 8, .layout = MGI_LAYOUT_OFFSETS},
                               .out_width = 4};
    MGI_TRY(mgi_table_new(worker, old.rows, old.child_count + 1, table));
    for (uint32_t i = 0; i < old.child_count; i++)
        table->children[i] = old.children[i];
    mgi_column_t *column = &table->children[old.child_count];
    MGI_TRY(mgi_column_new(worker, old.rows, 4, MGI_CLASS_SIGNED, column));
    args.out = (char *)column->values.data;
    MGI_TRY(mgi_workspace(worker, (state->count + 1) * sizeof(uint64_t), &args.offsets.data));
    MGI_TRY(mgi_copy(worker, (void *)args.offsets.data, state->bounds,
                     (state->count + 1) * sizeof(uint64_t)));
    MGI_TRY(mgi_find_parents(worker, args));
    return mgi_run_index(worker, &(mgi_index_args_t){old.rows, MGI_INDEX_ADD, state->first,
                                                     .in = (uint32_t *)args.out,
                                                     .out = (uint32_t *)args.out});
}

static mgi_status_t finish(mgi_op_worker_t *worker, void *argument)
{
    shuffle_t *shuffle = argument;
    shuffle_state_t *state = &shuffle->states[worker->index];
    mgi_pending_t *pending = &shuffle->result.pending[worker->index];
    const mgi_partitioned_t *received = &shuffle->ios[worker->index].received;
    mgi_column_t table = received->table;
    if (!sorts(shuffle))
        memcpy(state->bounds, received->bounds, (state->count + 1) * sizeof(*state->bounds));
    mgi_free_since_except(worker, pending->mark, &table);
    if (sorts(shuffle)) {
        MGI_TRY(sort_rows(worker, state, &table));
        table.child_count -= !shuffle->adds_column;
    } else if (shuffle->adds_column) {
        MGI_TRY(add_partition_column(worker, state, &table));
    }
    mgi_free_since_except(worker, pending->mark, &table);
    pending->table = table;
    return MGI_OK;
}

static mgi_status_t step(mgi_result_t *result)
{
    shuffle_t *shuffle = (shuffle_t *)result;
    MGI_TRY(mgi_parallel(&result->context, prepare, shuffle));
    MGI_TRY(shuffle->target == MGI_EVERY ? mgi_broadcast(&result->context, shuffle->ios)
                                         : mgi_exchange(&result->context, shuffle->ios));
    return mgi_parallel(&result->context, finish, shuffle);
}

/* ---- Whole partitions ----------------------------------------------------------------------- */

static mgi_status_t hold_rows(mgi_op_worker_t *worker, void *argument)
{
    shuffle_t *shuffle = argument;
    shuffle_state_t *state = &shuffle->states[worker->index];
    mgi_pending_t *pending = &shuffle->result.pending[worker->index];
    if (!state->held)
        MGI_TRY(mgi_pool_new(&worker->pool, state->held, state->count));
    for (uint32_t i = 0; i < state->count; i++)
        MGI_TRY(mgi_spill_rows(worker, &pending->table, state->bounds[i],
                               state->bounds[i + 1] - state->bounds[i], &state->held[i]));
    pending->table = (mgi_column_t){0};
    mgi_free_since(worker, pending->mark);
    return MGI_OK;
}

/*
 * Rows that do not fit this batch go back to their partitions' lists, and come first in the next.
 */
static mgi_status_t output_held_rows(mgi_op_worker_t *worker, void *argument)
{
    shuffle_t *shuffle = argument;
    shuffle_state_t *state = &shuffle->states[worker->index];
    mgi_column_t *table = &shuffle->result.pending[worker->index].table;
    const uint64_t room = mgi_budget_room(worker, 3 * BATCH_BYTES) / 3;
    mgi_spill_list_t chosen = {0};
    uint32_t end = state->next_held;
    memset(state->bounds, 0, (state->count + 1) * sizeof(*state->bounds));
    for (; end < state->count &&
           (!chosen.first || chosen.bytes + state->held[end].bytes <= mgi_min(room, BATCH_BYTES));
         end++) {
        mgi_spill_list_append(&chosen, &state->held[end]);
        state->bounds[end + 1] = chosen.rows;
    }
    if (chosen.first)
        MGI_TRY(mgi_spill_take(
            worker, &chosen,
            mgi_rows_in(mgi_budget_room(worker, 3 * chosen.bytes) / 3, chosen.rows, chosen.bytes),
            table));
    for (uint32_t i = state->next_held; i < state->count; i++) {
        const uint64_t bound = i < end ? state->bounds[i + 1] : 0;
        for (uint64_t rows = mgi_max(state->bounds[i], table->rows); rows < bound;) {
            mgi_spillable_t *piece = mgi_spill_list_pop(&chosen);
            mgi_spill_list_append(&state->held[i],
                                  &(mgi_spill_list_t){piece, piece, piece->rows, piece->bytes});
            rows += piece->rows;
        }
    }
    for (uint32_t i = state->next_held; i < state->count; i++)
        state->bounds[i + 1] = i < end ? mgi_min(state->bounds[i + 1], table->rows) : table->rows;
    while (state->next_held < state->count && !state->held[state->next_held].first)
        state->next_held++;
    return MGI_OK;
}

/* If the input takes a single step, its partitions are already whole. */
static mgi_status_t advance_whole(shuffle_t *shuffle)
{
    mgi_result_t *result = &shuffle->result;
    mgi_context_t *context = &result->context;
    while (!shuffle->is_read) {
        const mgi_status_t status = mgi_result_step(result, &result->reader, step, false);
        if (status < 0)
            return status;
        shuffle->is_read = status == MGI_END || mgi_is_last_step(result, &result->reader);
        if (shuffle->is_read && !shuffle->states->held)
            return status;
        if (status == MGI_OK)
            MGI_TRY(mgi_parallel(context, hold_rows, shuffle));
    }
    uint64_t has_more = false;
    for (int i = 0; i < context->count; i++)
        has_more |=
            shuffle->states[i].held && shuffle->states[i].next_held < shuffle->states[i].count;
    MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_MAX, &has_more, 1));
    mgi_budget_renew(context);
    return has_more ? mgi_parallel(context, output_held_rows, shuffle) : MGI_END;
}

/* ---- Running -------------------------------------------------------------------------------- */

static mgi_status_t advance(mgi_result_t *result)
{
    shuffle_t *shuffle = (shuffle_t *)result;
    if (shuffle->rule == MGI_RULE_RANGE && !shuffle->has_bounds) {
        MGI_TRY(mgi_range_sample(result, shuffle->keys, shuffle->partitions, &shuffle->bounds));
        MGI_TRY(mgi_range_bounds_open(&shuffle->range, &result->reader, &shuffle->bounds));
        shuffle->has_bounds = true;
    }
    result->reader.is_low_latency = !shuffle->holds_rows;
    return shuffle->holds_rows ? advance_whole(shuffle)
                               : mgi_result_step(result, &result->reader, step, false);
}

static void close_shuffle(mgi_result_t *result)
{
    mgi_range_bounds_close(&((shuffle_t *)result)->range);
    mgi_table_release(&((shuffle_t *)result)->bounds);
}

static const mgi_operator_t kind = {"mgi_op_shuffle", sizeof(shuffle_t), advance,
                                    .close = close_shuffle};

mgi_status_t mgi_result_bounds(const mgi_result_t *result, mgi_table_t *bounds)
{
    const shuffle_t *shuffle = (const shuffle_t *)result;
    if (!result || result->kind != &kind || shuffle->rule != MGI_RULE_RANGE)
        return mgi_fail(MGI_ERR_INVALID, "mgi_result_bounds needs a shuffle by MGI_ROUTE_RANGE");
    return shuffle->has_bounds ? mgi_table_copy(&shuffle->bounds, MGI_CPU, bounds) : MGI_AGAIN;
}

/* ---- Set-up --------------------------------------------------------------------------------- */

static mgi_status_t check_routing(const mgi_result_t *result, const mgi_routing_t *routing)
{
    const mgi_reader_t *reader = &result->reader;
    const int size = result->context.size;
    const bool by_keys = reader->keys.count && routing->by != MGI_ROUTE_ENDPOINT;
    if (routing->by > MGI_ROUTE_ENDPOINT || result->context.options.strategy > MGI_STRATEGY_SHUFFLE)
        return mgi_fail(MGI_ERR_INVALID, "`by` must be an mgi_route_t, and `strategy` 0");
    if (!by_keys && routing->partitions && routing->partitions != (uint64_t)size)
        return mgi_fail(MGI_ERR_INVALID,
                        "partitions are made by keys; give some, or leave it at 0");
    if (routing->by == MGI_ROUTE_RANGE ? !by_keys : routing->bounds != NULL)
        return mgi_fail(MGI_ERR_INVALID,
                        "MGI_ROUTE_RANGE, and no other, takes bounds and needs keys");
    if (routing->by == MGI_ROUTE_ENDPOINT && routing->endpoint != MGI_EVERY &&
        (routing->endpoint < 0 || routing->endpoint >= size))
        return mgi_fail(MGI_ERR_INVALID,
                        "there is no endpoint %" PRId64 "; use 0 to %d, or MGI_EVERY",
                        routing->endpoint, size - 1);
    if (routing->by != MGI_ROUTE_COLUMN)
        return MGI_OK;
    if (reader->keys.count != 1)
        return mgi_fail(MGI_ERR_INVALID,
                        "MGI_ROUTE_COLUMN needs one key, which has the partitions");
    const mgi_type_t *key = &reader->types[reader->keys.items[0]];
    return mgi_type_values(key)->domain == MGI_DOMAIN_INTEGER
               ? MGI_OK
               : mgi_fail(MGI_ERR_INVALID,
                          "column '%s' cannot hold partitions; cast it to an integer",
                          mgi_column_name(key->schema));
}

static mgi_status_t assign_partitions(shuffle_t *shuffle, const mgi_routing_t *routing)
{
    mgi_context_t *context = &shuffle->result.context;
    const uint64_t size = (uint64_t)context->size;
    const uint64_t usual =
        routing->bounds ? (uint64_t)routing->bounds->array.array.length + 1 : size;
    const uint64_t partitions = routing->partitions ? routing->partitions : usual;
    if (partitions - 1 >= MGI_MAX_PARTITIONS || (routing->bounds && partitions != usual))
        return mgi_fail(MGI_ERR_INVALID,
                        "there are %" PRIu64 " partitions; have at most %d, and with bounds one "
                        "more than those",
                        partitions, MGI_MAX_PARTITIONS);
    shuffle->partitions = (uint32_t)partitions;
    MGI_TRY(mgi_pool_new(&context->pool, shuffle->states, (size_t)context->count));
    MGI_TRY(mgi_pool_new(&context->pool, shuffle->ios, (size_t)context->count));
    MGI_EACH_WORKER (worker, context) {
        shuffle_state_t *state = &shuffle->states[worker->index];
        state->first = mgi_first_part(partitions, size, (uint64_t)worker->endpoint);
        state->count =
            mgi_first_part(partitions, size, (uint64_t)worker->endpoint + 1) - state->first;
        MGI_TRY(mgi_pool_new(&context->pool, state->bounds, state->count + 1));
        shuffle->result.pending[worker->index] = (mgi_pending_t){.first_partition = state->first,
                                                                 .partition_count = state->count,
                                                                 .bounds = state->bounds};
    }
    return MGI_OK;
}

static mgi_status_t set_up(shuffle_t *shuffle, const mgi_routing_t *given)
{
    mgi_result_t *result = &shuffle->result;
    mgi_reader_t *reader = &result->reader;
    mgi_routing_t routing;
    MGI_TRY(mgi_sized_read(&routing, sizeof(routing), given, "mgi_routing_t"));
    MGI_TRY(mgi_reader_use_keys(reader, shuffle->keys));
    MGI_TRY(check_routing(result, &routing));
    MGI_TRY(assign_partitions(shuffle, &routing));
    shuffle->rule = routing.by == MGI_ROUTE_HASH && !reader->keys.count ? MGI_RULE_EVENLY
                                                                        : (mgi_rule_t)routing.by;
    /* The error for an invalid partition must name the row's own endpoint. */
    result->context.is_small &= routing.by != MGI_ROUTE_COLUMN;
    shuffle->target = routing.by == MGI_ROUTE_ENDPOINT ? (int)routing.endpoint : 0;
    shuffle->holds_rows = routing.whole_partitions;
    if (routing.bounds) {
        MGI_TRY_AT(mgi_range_bounds_open(&shuffle->range, reader, routing.bounds), "%s",
                   "the bounds");
        MGI_TRY(mgi_table_copy(routing.bounds, MGI_CPU, &shuffle->bounds));
        shuffle->has_bounds = true;
    }

    MGI_TRY(mgi_pool_new(&result->context.pool, shuffle->outputs, reader->outputs.count + 1));
    for (uint32_t i = 0; i < reader->outputs.count; i++) {
        MGI_TRY(mgi_result_add_copy(result, reader, 0, reader->outputs.items[i], false));
        MGI_TRY(mgi_reader_use(reader, reader->outputs.items[i], false, &shuffle->outputs[i]));
    }
    result->metadata = reader->schema->metadata;
    shuffle->adds_column = routing.partition_column != NULL;
    return shuffle->adds_column ? mgi_result_add_computed(result, routing.partition_column, "i")
                                : MGI_OK;
}

mgi_status_t mgi_op_shuffle(mgi_channel_t *channel, const mgi_input_t *input,
                            const mgi_routing_t *routing, const mgi_op_options_t *options,
                            mgi_result_t **out)
{
    mgi_result_t *result = NULL;
    mgi_status_t status = mgi_result_open(&kind, channel, &input, 1, options, out, &result);
    uint64_t digest = 0;
    if (status == MGI_OK) {
        shuffle_t *shuffle = (shuffle_t *)result;
        status = set_up(shuffle, routing);
        const uint64_t fields[] = {
            shuffle->rule,         shuffle->partitions, (uint64_t)shuffle->target,
            shuffle->range.digest, shuffle->holds_rows, shuffle->has_bounds};
        digest = mgi_digest(fields, sizeof(fields) / sizeof(*fields));
    }
    return mgi_result_start(result, status, digest, out);
}
