#include "ops/range_sample.h"

#include "ops/compute/keys.h"
#include "ops/compute/take.h"
#include "ops/memory/spill_parts.h"
#include "ops/table/arrow.h"

#include <stdlib.h>

/* Partition sizes then have an error of about 3%. */
#define SAMPLES_A_PARTITION 1024U
#define MAX_SAMPLES (UINT64_C(1) << 18)

/* Samples may take 1/32 of the budget: every worker gets them all, and each step adds more. */
#define SAMPLE_DIVISOR 32

/* One worker's state. A sample has the key columns, and then each row's weight. */
typedef struct sampler_state {
    mgi_column_t table; /* The rows of the step. */
    MGI_LIST(mgi_source_t) samples;
} sampler_state_t;

typedef struct sampler {
    mgi_result_t *result;
    const uint32_t *keys;
    uint32_t key_count;
    double rate; /* In the current step. */
    sampler_state_t *states;
    mgi_spill_list_t *held; /* By worker: streamed rows, kept for replay. */
} sampler_t;

/* ---- Sampling ------------------------------------------------------------------------------- */

static mgi_status_t import_rows(mgi_op_worker_t *worker, void *argument)
{
    const sampler_t *sampler = argument;
    mgi_column_t *table = &sampler->states[worker->index].table;
    mgi_filter_t filter;
    mgi_selection_t kept;
    MGI_TRY(mgi_reader_import(&sampler->result->reader, worker, sampler->result->quota, table,
                              &filter));
    MGI_TRY(mgi_select(worker, mgi_ids_passing(filter), table->rows, NULL, &kept));
    return kept.count < table->rows ? mgi_take_table(worker, table, kept, table) : MGI_OK;
}

static mgi_status_t import_step(mgi_result_t *result)
{
    return mgi_parallel(&result->context, import_rows, result->step_argument);
}

/* A stratified sample: one row from each of `count` equal ranges. */
static mgi_status_t take_sample(mgi_op_worker_t *worker, const sampler_t *sampler,
                                const mgi_column_t *table, mgi_column_t *out)
{
    const uint64_t rows = table->rows;
    const uint64_t count = mgi_min((uint64_t)ceil((double)rows * sampler->rate), rows);
    uint32_t *positions = NULL, *copy = NULL;
    double *weights = NULL;
    mgi_column_t keys;
    MGI_TRY(mgi_host_new(worker, positions, count));
    MGI_TRY(mgi_host_new(worker, weights, count));
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t first = i * rows / count, length = (i + 1) * rows / count - first;
        positions[i] = (uint32_t)first + mgi_hash_pick(mgi_hash(i + rows), (uint32_t)length);
        weights[i] = (double)rows / (double)count;
    }
    MGI_TRY(mgi_scratch_copy(worker, positions, count * sizeof(*positions), &copy));
    MGI_TRY(mgi_table_project(worker, table, sampler->keys, sampler->key_count, &keys));
    MGI_TRY(mgi_table_new(worker, count, sampler->key_count + 1, out));
    MGI_TRY(mgi_take(worker, keys.children, sampler->key_count, mgi_rows_listed(copy, count, false),
                     out->children));
    for (uint32_t i = 0; i < sampler->key_count; i++)
        MGI_TRY(mgi_decode(worker, &out->children[i]));
    mgi_column_t *last = &out->children[sampler->key_count];
    MGI_TRY(mgi_column_new(worker, count, sizeof(*weights), MGI_CLASS_FLOAT, last));
    return mgi_copy(worker, (void *)last->values.data, weights, count * sizeof(*weights));
}

static mgi_status_t keep_rows(mgi_op_worker_t *worker, void *argument)
{
    const sampler_t *sampler = argument;
    sampler_state_t *state = &sampler->states[worker->index];
    mgi_source_t sample = {.ids = MGI_ALL_IDS};
    if (state->table.rows || !state->samples.count) {
        MGI_TRY(take_sample(worker, sampler, &state->table, &sample.table));
        MGI_TRY(mgi_list_push(&worker->pool, &state->samples, sample));
        mgi_column_keep(&sample.table);
    }
    if (sampler->held)
        MGI_TRY(mgi_spill_rows(worker, &state->table, 0, state->table.rows,
                               &sampler->held[worker->index]));
    mgi_free_since(worker, 0);
    return MGI_OK;
}

/* Each step is sampled at the rate that all rows so far would need. */
static mgi_status_t read_all(sampler_t *sampler, uint64_t wanted)
{
    mgi_result_t *result = sampler->result;
    mgi_context_t *context = &result->context;
    mgi_status_t status;
    uint64_t total = 0, inverted_room = 0;
    MGI_EACH_WORKER (worker, context)
        inverted_room = mgi_max(inverted_room, ~mgi_budget_room(worker, MAX_SAMPLES * 256));
    MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_MAX, &inverted_room, 1));
    result->step_argument = sampler;
    for (bool is_first = true;
         (status = mgi_result_step(result, &result->reader, import_step, is_first)) == MGI_OK;
         is_first = false) {
        uint64_t sums[2] = {0};
        for (int i = 0; i < context->count; i++) {
            const mgi_column_t *table = &sampler->states[i].table;
            sums[0] += table->rows;
            sums[1] += table->rows * sizeof(double);
            for (uint32_t key = 0; key < sampler->key_count; key++)
                sums[1] += mgi_column_bytes(&table->children[sampler->keys[key]]);
        }
        MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_SUM, sums, 2));
        total += sums[0];
        sampler->rate = (double)mgi_min(wanted, mgi_rows_in(~inverted_room / SAMPLE_DIVISOR,
                                                            sums[0], sums[1])) /
                        (double)(total + !total);
        MGI_TRY(mgi_parallel(context, keep_rows, sampler));
    }
    return status == MGI_END ? MGI_OK : status;
}

/* ---- Choosing, on the host ------------------------------------------------------------------ */

/* The sample's columns must be owned leaves. */
static mgi_status_t download(mgi_op_worker_t *worker, mgi_op_worker_t *host, mgi_column_t *table)
{
    MGI_TRY(mgi_table_project(host, table, NULL, table->child_count, table));
    for (mgi_column_t *leaf = table->children; leaf < table->children + table->child_count;
         leaf++) {
        for (int which = 0; which < MGI_OWNS_CHILDREN; which++) {
            mgi_allocation_t *made = NULL;
            uint64_t bytes;
            const void *data = mgi_column_buffer(leaf, which, &bytes);
            if (!data)
                continue;
            MGI_TRY(mgi_allocate(host, bytes, &made));
            MGI_TRY(mgi_read(worker, made->block.data, data, bytes));
            mgi_column_set_buffer(leaf, which, made->block.data, made);
        }
    }
    return MGI_OK;
}

static int by_keys(const void *one, const void *other, void *keys)
{
    return mgi_rows_order(keys, *(const uint32_t *)one, keys, *(const uint32_t *)other);
}

/* With no rows at all, the bounds are NULLs. */
static mgi_status_t pick_quantiles(mgi_op_worker_t *host, uint32_t count, mgi_column_t *table)
{
    const uint32_t rows = (uint32_t)table->rows, key_count = --table->child_count;
    const double *weights = (const double *)table->children[key_count].values.data;
    uint32_t *order = NULL, *picked = NULL;
    double total = 0, below = 0;
    mgi_keys_t keys;
    MGI_TRY(mgi_host_new(host, order, rows));
    MGI_TRY(mgi_host_new(host, picked, count));
    for (uint32_t i = 0; i < rows; i++) {
        order[i] = i;
        total += weights[i];
    }
    mgi_keys_of(table, NULL, key_count, &keys);
    qsort_r(order, rows, sizeof(*order), by_keys, &keys);
    for (uint32_t i = 0, at = 0; i < count; i++) {
        while (at + 1 < rows && below + weights[order[at]] / 2 < total * (i + 1) / (count + 1))
            below += weights[order[at++]];
        picked[i] = rows ? order[at] : MGI_NO_ROW;
    }
    return mgi_take_table(host, table, mgi_rows_listed(picked, count, !rows), table);
}

static mgi_status_t export_bounds(const mgi_reader_t *reader, mgi_op_worker_t *host,
                                  const mgi_column_t *table, mgi_table_t *out)
{
    struct ArrowSchema fields[MGI_MAX_KEYS], *children[MGI_MAX_KEYS];
    mgi_import_t columns[MGI_MAX_KEYS];
    mgi_null_counts_t null_counts;
    for (uint32_t i = 0; i < reader->keys.count; i++) {
        const mgi_type_t *key = &reader->types[reader->keys.items[i]];
        columns[i] = (mgi_import_t){mgi_column_name(key->schema), .type = mgi_type_values(key)};
        fields[i] = *columns[i].type->schema;
        fields[i].name = columns[i].name;
        fields[i].flags |= ARROW_FLAG_NULLABLE;
        children[i] = &fields[i];
    }
    MGI_TRY(mgi_export(host, columns, table, &out->array, &null_counts));
    MGI_TRY(mgi_export_null_counts(host, &null_counts));
    return mgi_schema_copy(
        &(struct ArrowSchema){"+s", "", .n_children = reader->keys.count, .children = children},
        &out->schema);
}

static mgi_status_t choose(const mgi_reader_t *reader, mgi_column_t sample, uint32_t partitions,
                           mgi_table_t *out)
{
    /* The bounds outlive the operator, so they do not use the caller's allocator. */
    mgi_context_t context = {reader->context->call,
                             .size = 1,
                             .count = 1,
                             .ranks = 1,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .collective.deadline = UINT64_MAX};
    mgi_op_worker_t host = {&context, .device = MGI_CPU, .leader = &host};
    context.workers = &host;
    mgi_status_t status = download(reader->context->workers, &host, &sample);
    if (status == MGI_OK)
        status = pick_quantiles(&host, partitions - 1, &sample);
    if (status == MGI_OK)
        status = export_bounds(reader, &host, &sample, out);
    mgi_context_close(&context);
    return status;
}

mgi_status_t mgi_range_sample(mgi_result_t *result, const uint32_t *keys, uint32_t partitions,
                              mgi_table_t *bounds)
{
    mgi_context_t *context = &result->context;
    mgi_reader_t *reader = &result->reader;
    sampler_t sampler = {result, keys, .key_count = reader->keys.count};
    mgi_exchange_io_t *ios = NULL;
    MGI_TRY(mgi_pool_new(&context->pool, sampler.states, (size_t)context->count));
    MGI_TRY(mgi_pool_new(&context->pool, ios, (size_t)context->count));
    if (reader->has_streams)
        MGI_TRY(mgi_pool_new(&context->pool, sampler.held, (size_t)context->count));
    MGI_TRY(read_all(&sampler, mgi_min((uint64_t)partitions * SAMPLES_A_PARTITION, MAX_SAMPLES)));
    for (int i = 0; i < context->count; i++)
        ios[i] = (mgi_exchange_io_t){sampler.states[i].samples.items,
                                     .source_count = sampler.states[i].samples.count};
    MGI_TRY(mgi_broadcast(context, ios));
    MGI_TRY(choose(reader, ios->received.table, partitions, bounds));
    MGI_EACH_WORKER (worker, context) {
        for (uint32_t i = 0; i < ios[worker->index].source_count; i++)
            mgi_column_drop(&ios[worker->index].sources[i].table);
        mgi_free_since(worker, 0);
    }
    result->quota = MGI_MAX_ROWS;
    if (sampler.held)
        mgi_reader_replay(reader, sampler.held, true);
    else
        mgi_reader_rewind(reader);
    return MGI_OK;
}
