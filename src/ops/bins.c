#include "ops/bins.h"

#include "ops/kernels.h"

/* For the 50 MB of an H100's cache, which keeps some lines twice. */
#define PART_BYTES (UINT64_C(8) << 20)
#define LEAST_TABLE_BYTES (UINT64_C(96) << 20)

/* With fewer rows, most of the table would be read for nothing. */
#define MOST_TABLE_BYTES_EACH_ROW 80

/* Endpoints do not get quite what was expected, nor their blocks quite the same. */
#define MARGIN_PART 24

static uint64_t table_bytes(const mgi_desk_t *desk)
{
    return desk->task.job.table.capacity * desk->task.job.table.stride * sizeof(uint64_t);
}

static bool pays(const mgi_crew_t *crew)
{
    uint64_t rows = 0, bytes = 0, gpus = 0;
    MGI_EACH_DESK (desk, crew) {
        if (desk->device == MGI_CPU)
            continue;
        if (!mgi_task_plain_words(&desk->task) || desk->task.job.sink == MGI_SINK_SURVEY)
            return false;
        rows += desk->task.expected_rows;
        bytes += table_bytes(desk);
        gpus += mgi_desk_leader(crew, desk) == desk;
    }
    return bytes > gpus * LEAST_TABLE_BYTES && bytes / MOST_TABLE_BYTES_EACH_ROW <= rows;
}

static bool take(mgi_crew_t *crew, mgi_desk_t *desk)
{
    const uint64_t expected = desk->task.expected_rows, budget = crew->options.budget_bytes;
    mgi_job_t *job = &desk->task.job;
    mgi_bins_t bins = {.capacity = expected + expected / MARGIN_PART,
                       .count =
                           (uint32_t)mgi_lesser(table_bytes(desk) / PART_BYTES + 1, MGI_MOST_BINS)};
    const uint64_t row_bytes = mgi_bytes_for(bins.capacity, job->row_bytes);
    const uint64_t bytes = row_bytes + (uint64_t)bins.count * crew->lanes * sizeof(uint32_t);
    if ((budget && desk->held_bytes + bytes > budget) ||
        mgi_desk_take(crew, desk, &desk->bins, bytes, MGI_UNFILLED) != MGI_OK)
        return false;
    bins.rows = desk->bins.data;
    bins.counts = (uint32_t *)(bins.rows + row_bytes);
    job->bins = bins;
    desk->task.counters.tickets = 0;
    return true;
}

void mgi_bins_take(mgi_crew_t *crew)
{
    bool has_all = pays(crew);
    MGI_EACH_DESK (desk, crew)
        has_all = has_all && (desk->device == MGI_CPU || take(crew, desk));
    if (!has_all)
        mgi_bins_release(crew);
}

void mgi_bins_release(mgi_crew_t *crew)
{
    MGI_EACH_DESK (desk, crew) {
        mgi_desk_release(crew, desk, &desk->bins);
        desk->task.job.bins = (mgi_bins_t){0};
    }
}
