/* Running an operator's collective steps, which shrink or spill until they fit in memory. */
#include "ops/result.h"

/* The quota doubles after this many steps, in case one long row has forced it down. */
#define STEPS_BEFORE_GROWING 8

/* With a smaller budget, parts would have a few rows each, and take hours. */
#define MIN_TO_SPILL 65536U

mgi_status_t mgi_result_check_ranks(mgi_result_t *result)
{
    MGI_TRY(mgi_reader_check_ranks(&result->reader));
    if (result->build_reader)
        MGI_TRY(mgi_reader_check_ranks(result->build_reader));
    for (uint32_t i = 0; i < result->fields.count; i++) {
        if (result->nullable.items[i] && *result->nullable.items[i])
            result->fields.items[i]->flags |= ARROW_FLAG_NULLABLE;
    }
    mgi_op_options_t *options = &result->context.options;
    uint32_t never_spills =
        options->never_spills || (options->budget_bytes && options->budget_bytes < MIN_TO_SPILL);
    MGI_TRY(mgi_agree_on_max(&result->context, MGI_OK, &never_spills));
    options->never_spills = never_spills;
    return mgi_check_same(&result->context, result->digest, "keys, columns or options");
}

static mgi_status_t spill_all(mgi_op_worker_t *worker, void *argument)
{
    const mgi_result_t *result = argument;
    const bool may_spill = !result->context.options.never_spills;
    if (result->kind->make_spillable && may_spill)
        MGI_TRY(result->kind->make_spillable(worker, argument));
    MGI_TRY(mgi_spill_down_to(worker, 0));
    return mgi_sync(worker);
}

mgi_status_t mgi_result_spill_all(mgi_result_t *result)
{
    MGI_TRY(mgi_parallel(&result->context, spill_all, result));
    return mgi_budget_trim(&result->context);
}

mgi_status_t mgi_result_recover(mgi_result_t *result)
{
    mgi_context_t *context = &result->context;
    context->failure_is_agreed = false;
    mgi_budget_renew(context);
    return mgi_agree(context, mgi_context_sync(context));
}

mgi_status_t mgi_result_attempt(mgi_result_t *result, uint64_t max_rows, mgi_step_t step)
{
    mgi_context_t *context = &result->context;
    uint64_t marks[MGI_MAX_ENDPOINTS];
    if (++result->steps % STEPS_BEFORE_GROWING == 0)
        result->quota = mgi_min(2 * result->quota, MGI_MAX_ROWS);
    for (const uint64_t first_quota = result->quota;;) {
        const uint64_t rows = mgi_min(result->quota, max_rows);
        result->skips_step = false;
        MGI_EACH_WORKER (worker, context) {
            marks[worker->index] = mgi_mark(worker);
            mgi_budget_keep_headroom(worker, rows <= 1 ? 0 : result->is_tight ? 8 : 2);
        }
        const mgi_status_t status = mgi_agree(context, step(result));
        MGI_EACH_WORKER (worker, context) {
            mgi_budget_keep_headroom(worker, 0);
            if (status != MGI_ERR_NO_MEMORY && !result->skips_step)
                continue;
            mgi_free_since(worker, marks[worker->index]);
            result->pending[worker->index].table.rows = 0;
        }
        if (status != MGI_ERR_NO_MEMORY || rows <= 1)
            return status;
        /* A step's fixed needs, such as a dictionary, may exceed half of the budget. */
        const bool starts_again = rows == 2 && max_rows > 2 && !result->is_tight;
        result->quota = starts_again ? first_quota : (rows + 1) / 2;
        result->is_tight |= starts_again;
        MGI_TRY(mgi_result_recover(result));
    }
}

mgi_status_t mgi_result_fill(mgi_reader_t *reader)
{
    mgi_status_t status = mgi_reader_fill(reader);
    if (status == MGI_OK && reader->must_spill)
        status = mgi_fail(MGI_ERR_NO_MEMORY, "it was asked to spill");
    return status == MGI_OK ? MGI_OK : mgi_agree(reader->context, status);
}

mgi_status_t mgi_result_step(mgi_result_t *result, mgi_reader_t *reader, mgi_step_t step,
                             bool runs_at_end)
{
    MGI_TRY(mgi_result_fill(reader));
    if (!reader->max_left && !runs_at_end)
        return MGI_END;
    MGI_TRY(mgi_result_attempt(result, reader->max_left, step));
    if (!result->skips_step)
        mgi_reader_advance(reader, result->quota);
    return MGI_OK;
}
