#include "ops/bins.h"

#include "channel/channel.h"
#include "ops/kernels.h"

/* For the 50 MB of an H100's cache, which keeps some lines twice. */
#define PART_BYTES (UINT64_C(16) << 20)
#define LEAST_TABLE_BYTES (UINT64_C(96) << 20)

/* The tickets of all warps together should not span much more than one such part. */
#define WARPS 4096
#define FEWEST_TICKET_ROWS 64
#define MOST_TICKET_ROWS 512

/* With fewer rows, most of the table would be read for nothing. */
#define MOST_TABLE_BYTES_EACH_ROW 80

/* Endpoints do not get quite what was expected, nor their blocks quite the same. */
#define MARGIN_PART 24

/* A smaller segment would overflow by chance. */
#define FEWEST_SEGMENT_SLOTS 512
#define MOST_JOB_BYTES 8192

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

void mgi_table_segment(mgi_hash_table_t *table, uint32_t stride_in_block)
{
    uint32_t slots = 1, bins = MGI_FEWEST_BINS;
    while ((2 * slots + 2) * (uint64_t)stride_in_block * sizeof(uint64_t) <= MGI_SEGMENT_BYTES)
        slots *= 2;
    while (bins < MGI_MOST_BINS && table->capacity / slots / bins >= MGI_SEGMENT_THREADS / 2)
        bins *= 2;
    const uint64_t step = (uint64_t)bins * slots;
    if (slots < FEWEST_SEGMENT_SLOTS || table->capacity < 3 * step)
        return;
    table->segment_slots = slots;
    table->capacity = (table->capacity + step - 1) / step * step;
}

/* Sets the count of bins, if their rows can be summed in shared memory. */
static bool divide_by_segments(const mgi_crew_t *crew, const mgi_desk_t *desk, mgi_bins_t *bins)
{
    const mgi_hash_table_t *table = &desk->task.job.table;
    const mgi_gpu_info_t *gpu = &crew->channel->blueprint.roster->gpu->infos[desk->device];
    const uint64_t segments = table->segment_slots ? table->capacity / table->segment_slots : 0;
    uint32_t count = MGI_FEWEST_BINS;
    while (count < MGI_MOST_BINS && segments / count > MGI_SEGMENT_THREADS / 2)
        count *= 2;
    if (!segments || segments % count || segments / count > MGI_SEGMENT_THREADS ||
        gpu->block_shared_bytes < MGI_SEGMENT_BYTES + MOST_JOB_BYTES)
        return false;
    bins->count = count;
    bins->segments = (uint32_t)(segments / count);
    return true;
}

static void divide_for_cache(const mgi_desk_t *desk, mgi_bins_t *bins)
{
    const uint64_t part_rows = desk->task.expected_rows / (table_bytes(desk) / PART_BYTES + 1);
    bins->count = MGI_FEWEST_BINS;
    while (bins->count < MGI_MOST_BINS && table_bytes(desk) / bins->count > PART_BYTES)
        bins->count *= 2;
    bins->ticket_rows = FEWEST_TICKET_ROWS;
    while (bins->ticket_rows < MOST_TICKET_ROWS && part_rows / WARPS / 2 >= bins->ticket_rows)
        bins->ticket_rows *= 2;
}

static bool take(mgi_crew_t *crew, mgi_desk_t *desk)
{
    const uint64_t expected = desk->task.expected_rows, budget = crew->options.budget_bytes;
    mgi_job_t *job = &desk->task.job;
    mgi_bins_t bins = {.capacity = expected + expected / MARGIN_PART};
    if (!divide_by_segments(crew, desk, &bins))
        divide_for_cache(desk, &bins);
    const uint64_t regions = (uint64_t)bins.count * crew->lanes;
    const uint64_t counts_at = mgi_bytes_for(bins.capacity, job->row_bytes);
    const uint64_t sorted_at = counts_at + regions * sizeof(*bins.counts);
    const uint64_t ends_at = sorted_at + bins.count * sizeof(*bins.sorted);
    const uint64_t chunks = counts_at / MGI_CHUNK_BYTES + regions;
    const uint64_t bytes = ends_at + chunks * bins.segments * sizeof(*bins.ends);
    if ((budget && desk->held_bytes + bytes > budget) ||
        mgi_desk_take(crew, desk, &desk->bins, bytes, MGI_UNFILLED) != MGI_OK)
        return false;
    bins.rows = desk->bins.data;
    bins.counts = (uint32_t *)(bins.rows + counts_at);
    bins.sorted = (uint64_t *)(bins.rows + sorted_at);
    bins.ends = (uint16_t *)(bins.rows + ends_at);
    job->bins = bins;
    desk->task.counters.tickets = desk->task.counters.has_unbinned = 0;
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
