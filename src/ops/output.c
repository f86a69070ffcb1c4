/* From an operator's pending rows to the caller's batches. */
#include "ops/result.h"

#include "device/nvtx.h"
#include "ops/compute/take.h"
#include "ops/table/arrow.h"
#include "ops/table/retire.h"

#include <stdlib.h>

typedef struct export_job {
    const mgi_result_t *result;
    mgi_pending_t *pending;
    mgi_batches_t *batches;
} export_job_t;

static mgi_status_t export_rows(mgi_op_worker_t *worker, const mgi_result_t *result,
                                mgi_pending_t *pending, uint64_t rows, struct ArrowDeviceArray *out)
{
    mgi_column_t table = pending->table;
    if (!rows)
        MGI_TRY(mgi_import(worker, result->columns.items, result->columns.count, 0, 0, &table));
    else if (rows < table.rows)
        MGI_TRY(mgi_take_table(worker, &table, mgi_rows_from(pending->done, rows), &table));
    return mgi_export(worker, result->columns.items, &table, out, &pending->null_counts);
}

static mgi_status_t list_offsets(const mgi_pending_t *pending, uint64_t **out)
{
    uint64_t *offsets = *out = malloc((pending->partition_count + 1) * sizeof(*offsets));
    if (!offsets)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for the bounds of partitions");
    for (uint32_t i = 0; i <= pending->partition_count; i++)
        offsets[i] =
            mgi_max(mgi_min(pending->bounds[i], pending->done), pending->first) - pending->first;
    return MGI_OK;
}

static mgi_status_t copy_schema(const mgi_result_t *result, mgi_table_t *table)
{
    const struct ArrowSchema schema = {"+s", "", result->metadata,
                                       .n_children = result->fields.count,
                                       .children = result->fields.items};
    return mgi_schema_copy(&schema, &table->schema);
}

/* For the endpoints whose work the first worker has taken over. */
static mgi_status_t make_empty_batches(const mgi_result_t *result, mgi_batches_t *batches)
{
    const mgi_context_t *context = &result->context;
    const uint64_t mark = mgi_mark(context->workers);
    for (int i = context->count; i < context->table_count; i++) {
        mgi_table_t *table = &batches->items[i].table;
        MGI_TRY(export_rows(context->workers, result, &(mgi_pending_t){0}, 0, &table->array));
        MGI_TRY(copy_schema(result, table));
    }
    mgi_free_since(context->workers, mark);
    return MGI_OK;
}

/* A batch takes all pending rows, or as many as fit in memory and in its types' offsets. */
static mgi_status_t make_batch(mgi_op_worker_t *worker, void *argument)
{
    const export_job_t *job = argument;
    const mgi_result_t *result = job->result;
    mgi_pending_t *pending = &job->pending[worker->index];
    mgi_table_t *table = &job->batches->items[worker->index].table;
    struct ArrowDeviceArray *out = &table->array;
    const uint64_t mark = mgi_mark(worker), left = pending->table.rows - pending->done;
    uint64_t rows = pending->done ? mgi_min(left, 2 * pending->window) : left;
    mgi_status_t status;
    while ((status = export_rows(worker, result, pending, rows, out)) == MGI_ERR_NO_MEMORY &&
           rows > 1) {
        if (out->array.release)
            out->array.release(&out->array);
        mgi_free_since(worker, mark);
        MGI_TRY(mgi_sync(worker));
        rows = (rows + 1) / 2;
    }
    MGI_TRY(status);
    pending->first = pending->done;
    pending->done += rows;
    pending->window = rows;
    pending->batch_mark = rows && rows == left ? pending->mark : mark;
    if (!pending->null_counts.count)
        mgi_free_since(worker, pending->batch_mark);
    MGI_TRY(copy_schema(result, table));
    return pending->bounds ? list_offsets(pending, &job->batches->items[worker->index].offsets)
                           : MGI_OK;
}

mgi_status_t mgi_result_find_rows(mgi_result_t *result)
{
    mgi_context_t *context = &result->context;
    MGI_TRY(mgi_retired_collect(context));
    for (;;) {
        uint64_t has_rows = 0;
        if (result->kind->refill)
            MGI_TRY(mgi_parallel(context, result->kind->refill, result));
        for (int i = 0; i < context->count; i++)
            has_rows |= result->pending[i].done < result->pending[i].table.rows;
        MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_MAX, &has_rows, 1));
        if (has_rows || result->has_ended)
            return !result->batches++ || has_rows ? MGI_OK : MGI_END;
        MGI_EACH_WORKER (worker, context) {
            mgi_pending_t *pending = &result->pending[worker->index];
            mgi_free_since(worker, pending->mark);
            pending->table = (mgi_column_t){0};
            pending->done = pending->first = 0;
        }
        const mgi_status_t status = result->kind->advance(result);
        result->has_ended = status == MGI_END;
        if (status < 0)
            return status;
    }
}

mgi_status_t mgi_result_export(mgi_result_t *result, mgi_pending_t *pending, mgi_batches_t **out)
{
    mgi_context_t *context = &result->context;
    export_job_t job = {
        result, pending,
        calloc(1, sizeof(**out) + (size_t)context->table_count * sizeof(*(*out)->items))};
    if (!(*out = job.batches))
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for batches");
    MGI_TRY(mgi_parallel(context, make_batch, &job));
    MGI_TRY(make_empty_batches(result, job.batches));
    MGI_EACH_WORKER (worker, context) {
        MGI_TRY(mgi_export_null_counts(worker, &pending[worker->index].null_counts));
        mgi_free_since(worker, pending[worker->index].batch_mark);
    }
    return mgi_context_sync(context);
}

void mgi_batches_release(const mgi_result_t *result, mgi_batches_t *batches)
{
    for (mgi_batches_t *next; batches; batches = next) {
        next = batches->next;
        for (int i = 0; i < result->context.table_count; i++) {
            mgi_table_release(&batches->items[i].table);
            free(batches->items[i].offsets);
        }
        free(batches);
    }
}

void mgi_result_move_out(mgi_result_t *result, mgi_batches_t *batches, mgi_table_t *tables)
{
    for (int i = 0; i < result->context.table_count; i++) {
        tables[i] = batches->items[i].table;
        batches->items[i].table = (mgi_table_t){0};
    }
    mgi_batches_release(result, result->given);
    batches->next = NULL;
    result->given = batches;
}

mgi_status_t mgi_result_produce(mgi_result_t *result, mgi_batches_t **out)
{
    mgi_context_t *context = &result->context;
    mgi_collective_set_timeout(&context->collective, context->options.timeout_ms);
    const uint64_t range = mgi_range_begin(context->call);
    mgi_status_t own = out ? mgi_result_find_rows(result)
                           : mgi_fail(MGI_ERR_INVALID, "mgi_result_next needs tables to fill");
    if (own == MGI_OK)
        own = mgi_result_export(result, result->pending, &result->made);
    if (own == MGI_OK)
        own = mgi_budget_trim(context);
    const mgi_status_t worst = mgi_worst_status(context, own == MGI_END ? MGI_OK : own);
    mgi_range_end(range);
    if (worst != MGI_OK || own != MGI_OK || !out)
        return worst == MGI_OK ? own : worst;
    *out = result->made;
    result->made = NULL;
    return MGI_OK;
}
