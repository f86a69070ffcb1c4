/*
 * Making one batch. Room is taken for an estimate. A pass that finds too little still counts its
 * rows, and changes nothing else, so it runs again with exactly enough.
 */
#include "ops/columns.h"
#include "ops/move.h"

#include <stdlib.h>

typedef struct batch {
    mgi_result_t *result;
    mgi_columns_t *columns;
    mgi_table_t *tables;
    mgi_share_t rooms[MGI_MAX_ENDPOINTS]; /* By endpoint. */
    uint64_t needs[MGI_MAX_ENDPOINTS];    /* By desk. */
} batch_t;

/* MGI_AGAIN if some endpoint had too little room. */
static mgi_status_t attempt(batch_t *batch)
{
    mgi_result_t *result = batch->result;
    mgi_crew_t *crew = &result->crew;
    MGI_EACH_DESK (desk, crew) {
        mgi_columns_release(&batch->columns[desk->index]);
        batch->needs[desk->index] = mgi_columns_bytes(result, desk, batch->rooms[desk->endpoint]);
    }
    MGI_TRY(mgi_crew_afford(crew, batch->needs, "its smallest batch"));
    mgi_status_t status = MGI_OK;
    MGI_EACH_DESK (desk, crew) {
        if (status == MGI_OK)
            status = mgi_columns_take(&batch->columns[desk->index], batch->rooms[desk->endpoint]);
    }
    MGI_TRY(mgi_crew_agree(crew, status));
    MGI_TRY(mgi_pass_run_whole(crew));

    uint64_t is_short = false;
    MGI_EACH_DESK (desk, crew) {
        const mgi_task_t *task = &desk->task;
        is_short |= task->counters.rows > task->job.row_capacity ||
                    task->counters.arena_bytes > task->job.arena_bytes;
        batch->rooms[desk->endpoint] =
            (mgi_share_t){task->counters.rows, task->counters.arena_bytes};
    }
    MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_MAX, &is_short, 1));
    return is_short ? MGI_AGAIN : MGI_OK;
}

static mgi_status_t fill_columns(batch_t *batch)
{
    mgi_result_t *result = batch->result;
    mgi_crew_t *crew = &result->crew;
    double estimated = 1, made = 0;
    MGI_TRY(result->kind->estimate(result, batch->rooms));
    MGI_EACH_DESK (desk, crew) {
        mgi_share_t *room = &batch->rooms[desk->endpoint];
        estimated += (double)room->rows;
        /* With a budget, a guess must not be what rules a batch out. */
        if (result->quota > 1) {
            room->rows = (uint64_t)((double)room->rows * result->fan_out);
            room->text_bytes = (uint64_t)((double)room->text_bytes * result->fan_out);
        }
    }
    mgi_status_t status = attempt(batch);
    if (status != MGI_AGAIN)
        return status;
    crew->stats.retries++;
    MGI_EACH_DESK (desk, crew)
        made += (double)batch->rooms[desk->endpoint].rows;
    if (made / estimated > result->fan_out)
        result->fan_out = 1.125 * made / estimated;
    status = attempt(batch);
    return status != MGI_AGAIN ? status
                               : mgi_fail(MGI_ERR_INVALID, "the input changed while it was read; "
                                                           "keep it still until the call returns");
}

static mgi_status_t measure(batch_t *batch, mgi_desk_t *desk)
{
    if (mgi_task_trouble(&desk->task) == MGI_TROUBLE_OVERFLOW)
        return mgi_fail(
            MGI_ERR_INVALID, "a sum in column '%s' has over 38 digits; cast its input to a float",
            batch->result->headings.items[(uint32_t)desk->task.counters.trouble].schema.name);
    return mgi_columns_measure(&batch->columns[desk->index], &batch->needs[desk->index]);
}

static mgi_status_t make(batch_t *batch)
{
    mgi_crew_t *crew = &batch->result->crew;
    MGI_TRY(fill_columns(batch));
    mgi_status_t status = MGI_OK;
    MGI_EACH_DESK (desk, crew)
        status = status == MGI_OK ? measure(batch, desk) : status;
    MGI_TRY(mgi_crew_agree(crew, status));
    MGI_TRY(mgi_crew_afford(crew, batch->needs, "its smallest batch"));
    MGI_EACH_DESK (desk, crew) {
        if (status == MGI_OK)
            status = mgi_columns_export(&batch->columns[desk->index], &batch->tables[desk->index]);
    }
    return mgi_crew_agree(crew, status);
}

mgi_status_t mgi_batch_make(mgi_result_t *result, mgi_table_t *tables)
{
    mgi_crew_t *crew = &result->crew;
    batch_t batch = {.result = result,
                     .columns = calloc((size_t)crew->count, sizeof(mgi_columns_t)),
                     .tables = calloc((size_t)crew->count, sizeof(mgi_table_t))};
    const bool has_memory = batch.columns && batch.tables;
    mgi_status_t status = mgi_crew_agree(
        crew, has_memory ? MGI_OK : mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a batch"));
    if (status == MGI_OK && has_memory) {
        MGI_EACH_DESK (desk, crew)
            batch.columns[desk->index] = (mgi_columns_t){.result = result, .desk = desk};
        status = make(&batch);
        MGI_EACH_DESK (desk, crew) {
            mgi_columns_release(&batch.columns[desk->index]);
            if (status == MGI_OK)
                tables[desk->index] = batch.tables[desk->index];
            else
                mgi_table_release(&batch.tables[desk->index]);
        }
    }
    free(batch.columns);
    free(batch.tables);
    return status;
}
