/* Running an operator's collective steps, which shrink or spill until they fit in memory. */
#include "ops/result.h"

/* The quota doubles after this many steps, in case one long row has forced it down. */
#define STEPS_BEFORE_GROWING 8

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
            mgi_sweep(worker, marks[worker->index]);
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
