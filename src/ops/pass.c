#include "ops/pass.h"

#include "base/thread.h"
#include "channel/paths.h"
#include "ops/bins.h"
#include "ops/kernels.h"

#include <stdlib.h>
#include <string.h>

#define LINE_BYTES 128U

static uint32_t reserve(mgi_job_t *job, size_t bytes)
{
    const uint32_t at = job->bytes;
    job->bytes += (uint32_t)mgi_padded(bytes);
    return at;
}

static void lay_out(const mgi_crew_t *crew, mgi_desk_t *desk)
{
    mgi_job_t *job = &desk->task.job;
    job->endpoint = desk->endpoint;
    job->group_size = (uint32_t)crew->size;
    job->skip = job->skip ? job->skip : 1;
    job->has_hot_keys = desk->task.hot_marks != NULL;
    job->bytes = sizeof(*job);
    job->pieces_at =
        reserve(job, mgi_greater(job->piece_count, MGI_MOST_PLAIN_WORDS) * sizeof(mgi_piece_t));
    job->first_pieces_at = reserve(job, (job->form.words + 1U) * sizeof(uint16_t));
    job->outputs_at = reserve(job, job->output_count * sizeof(mgi_output_t));
    job->accumulators_at = reserve(job, job->accumulator_count * sizeof(mgi_accumulator_t));
    job->hot_marks_at = reserve(job, job->has_hot_keys * MGI_HOT_PLACES * sizeof(uint32_t));
    job->tallies_at =
        reserve(job, job->sink == MGI_SINK_SURVEY ? (job->group_size + 1) * sizeof(mgi_share_t)
                                                  : sizeof(desk->task.added));
    job->sketch_at = desk->task.has_sketch ? reserve(job, sizeof(mgi_key_sketch_t)) : 0;
    job->cache_at =
        job->cache_slots
            ? reserve(job, (job->cache_slots + 2) * job->cache_stride * sizeof(uint64_t))
            : 0;
}

static size_t counters_at(const mgi_crew_t *crew)
{
    return crew->job_stride - 2 * LINE_BYTES;
}

static void put(mgi_job_t *job, uint32_t at, const void *items, size_t bytes)
{
    if (bytes)
        memcpy((char *)job + at, items, bytes);
}

/* `jobs` is where its device will see them all. */
static void write_job(const mgi_crew_t *crew, const mgi_desk_t *desk, char *jobs)
{
    const mgi_task_t *task = &desk->task;
    mgi_job_t *job = mgi_pass_job(crew, desk->index);
    *job = task->job;
    job->counters =
        (mgi_counters_t *)(jobs + (size_t)desk->index * crew->job_stride + counters_at(crew));
    put(job, (uint32_t)counters_at(crew), &task->counters, sizeof(task->counters));
    put(job, job->pieces_at, task->pieces, job->piece_count * sizeof(mgi_piece_t));
    put(job, job->outputs_at, task->outputs, job->output_count * sizeof(mgi_output_t));
    put(job, job->accumulators_at, task->accumulators,
        job->accumulator_count * sizeof(mgi_accumulator_t));
    put(job, job->hot_marks_at, task->hot_marks,
        job->has_hot_keys * MGI_HOT_PLACES * sizeof(uint32_t));
    uint16_t *firsts = MGI_JOB_PART(job, uint16_t, first_pieces);
    for (uint16_t word = 0, piece = 0; word <= job->form.words; word++) {
        while (piece < job->piece_count && task->pieces[piece].word < word)
            piece++;
        firsts[word] = piece;
    }
}

static bool leads_gpu(const mgi_crew_t *crew, const mgi_desk_t *desk)
{
    return desk->device != MGI_CPU && mgi_desk_leader(crew, desk) == desk;
}

static mgi_status_t post_jobs(mgi_crew_t *crew)
{
    size_t longest = 0;
    MGI_EACH_DESK (desk, crew) {
        lay_out(crew, desk);
        const mgi_job_t *job = &desk->task.job;
        longest = mgi_greater(longest, job->cache_at && desk->device != MGI_CPU ? job->cache_at
                                                                                : job->bytes);
    }
    crew->job_stride = (longest / LINE_BYTES + 3) * LINE_BYTES;
    const size_t bytes = crew->job_stride * (size_t)crew->count;
    if (bytes > crew->jobs_bytes) {
        free(crew->jobs);
        crew->jobs = aligned_alloc(LINE_BYTES, bytes);
        crew->jobs_bytes = crew->jobs ? bytes : 0;
    }
    if (!crew->jobs)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for an operator's jobs");
    memset(crew->jobs, 0, bytes);

    const mgi_allocator_t allocator = {crew->options.allocate, crew->options.release,
                                       crew->options.allocator_context};
    MGI_EACH_DESK (desk, crew) {
        if (leads_gpu(crew, desk) && desk->jobs.bytes < bytes) {
            mgi_block_release(&desk->jobs);
            MGI_TRY(mgi_block_take(&desk->jobs, desk->device, allocator, bytes));
        }
        write_job(crew, desk,
                  desk->device == MGI_CPU ? crew->jobs : mgi_desk_leader(crew, desk)->jobs.data);
    }
    MGI_EACH_DESK (desk, crew) {
        if (leads_gpu(crew, desk))
            MGI_TRY(mgi_desk_write(desk, desk->jobs.data, crew->jobs, bytes));
    }
    return MGI_OK;
}

typedef struct launch {
    void *arguments[3];
    uint32_t stride;
    int endpoints[MGI_MAX_ENDPOINTS_PER_GPU];
} launch_t;

static mgi_status_t describe_launch(mgi_crew_t *crew, mgi_desk_t *leader, launch_t *kept,
                                    mgi_launch_t *launch)
{
    *kept = (launch_t){{&leader->jobs.data, &kept->stride, &crew->desks->endpoint},
                       (uint32_t)crew->job_stride,
                       {0}};
    *launch = (mgi_launch_t){sizeof(*launch),          .arguments = kept->arguments,
                             .argument_count = 3,      .endpoints = kept->endpoints,
                             .stream = leader->stream, .block_threads = MGI_OPS_BLOCK_THREADS,
                             .sms = crew->options.sms};
    MGI_EACH_DESK (desk, crew) {
        if (desk->device != leader->device)
            continue;
        if (desk->stream != leader->stream)
            return mgi_fail(MGI_ERR_INVALID,
                            "endpoints %d and %d share a GPU; give them the same stream",
                            leader->endpoint, desk->endpoint);
        kept->endpoints[launch->endpoint_count++] = desk->endpoint;
        launch->shared_bytes = mgi_greater(launch->shared_bytes, desk->task.job.bytes);
    }
    return mgi_kernel_of_pass(leader, &launch->kernel);
}

static mgi_status_t launch_all(mgi_crew_t *crew, mgi_transfer_t *transfer)
{
    mgi_pool_t pool = {0};
    launch_t *kept = NULL;
    mgi_launch_t *launches = NULL;
    size_t count = 0;
    bool has_cpu = false;
    mgi_status_t status = mgi_pool_new(&pool, kept, (size_t)crew->count);
    if (status == MGI_OK)
        status = mgi_pool_new(&pool, launches, (size_t)crew->count);
    MGI_EACH_DESK (desk, crew) {
        has_cpu |= desk->device == MGI_CPU;
        if (status == MGI_OK && leads_gpu(crew, desk)) {
            status = describe_launch(crew, desk, &kept[count], &launches[count]);
            count++;
        }
    }
    if (status == MGI_OK && has_cpu)
        status = mgi_transfer_launch_cpu(transfer, mgi_pass_on_cpu, crew);
    if (status == MGI_OK && count)
        status = mgi_transfer_launch_gpu(transfer, launches, count);
    mgi_pool_release(&pool);
    return status;
}

static void set_transfer(mgi_crew_t *crew, mgi_transfer_t *transfer)
{
    pthread_mutex_lock(&crew->lock);
    crew->transfer = transfer;
    if (transfer && crew->is_cancelled)
        mgi_transfer_cancel(transfer);
    pthread_mutex_unlock(&crew->lock);
}

/* `place` is that of the pair's first path in the crew's list, and moves past its last. */
static mgi_status_t count_pair(mgi_crew_t *crew, mgi_transfer_t *transfer, int source,
                               int destination, uint32_t *place)
{
    const uint32_t first = *place;
    uint64_t bytes = 0;
    for (size_t i = 0; i < mgi_paths_count(crew->channel, source, destination); i++) {
        mgi_path_stats_t path = MGI_PATH_STATS_INIT;
        MGI_TRY(mgi_transfer_path(transfer, source, destination, i, &path));
        crew->stats.sent_bytes += path.bytes;
        if (*place == crew->paths.count)
            MGI_TRY(mgi_list_push(&crew->pool, &crew->paths, (mgi_path_stats_t){0}));
        mgi_path_stats_t *sum = &crew->paths.items[(*place)++];
        path.bytes += sum->bytes;
        path.batches += sum->batches;
        path.stalled_ns += sum->stalled_ns;
        path.resent_bytes += sum->resent_bytes;
        *sum = path;
        bytes += path.bytes;
    }
    for (uint32_t i = first; i < *place && bytes; i++)
        crew->paths.items[i].share = (double)crew->paths.items[i].bytes / (double)bytes;
    return MGI_OK;
}

static mgi_status_t count_sent(mgi_crew_t *crew, mgi_transfer_t *transfer)
{
    const mgi_job_t *job = &crew->desks->task.job;
    uint32_t place = 0;
    if (job->stays || job->sink == MGI_SINK_SURVEY)
        return MGI_OK;
    MGI_EACH_DESK (desk, crew) {
        for (int to = 0; to < crew->size; to++) {
            if (to != desk->endpoint)
                MGI_TRY(count_pair(crew, transfer, desk->endpoint, to, &place));
        }
    }
    return MGI_OK;
}

static mgi_status_t transfer_rows(mgi_crew_t *crew)
{
    const uint64_t now = mgi_now();
    const uint32_t row_bytes = crew->desks->task.job.row_bytes;
    const mgi_transfer_options_t options = {
        sizeof(options),
        .timeout_ms = (crew->deadline > now ? crew->deadline - now : 0) / MGI_NS_PER_MS + 1};
    mgi_transfer_t *transfer = NULL;
    MGI_TRY(mgi_transfer_create(crew->channel, row_bytes ? row_bytes : MGI_RECORDS, &options,
                                &transfer));
    set_transfer(crew, transfer);
    mgi_status_t status = launch_all(crew, transfer);
    if (status == MGI_OK)
        status = mgi_transfer_wait(transfer, MGI_FOREVER);
    if (status == MGI_OK)
        status = count_sent(crew, transfer);
    set_transfer(crew, NULL);

    MGI_KEEPING_ERROR(mgi_transfer_destroy(transfer));
    /* CPU endpoints use the crew's memory until they stop, which they do at their next batch. */
    mgi_channel_await_threads(crew->channel);
    MGI_EACH_DESK (desk, crew)
        desk->has_queued_work = desk->device != MGI_CPU && status != MGI_OK;
    return status;
}

static mgi_status_t collect(mgi_crew_t *crew, mgi_desk_t *desk)
{
    /* One copy serves each run of desks on a GPU. */
    if (desk->device != MGI_CPU && (desk == crew->desks || desk[-1].device != desk->device)) {
        size_t run = 1;
        while (desk->index + (int)run < crew->count && desk[run].device == desk->device)
            run++;
        const size_t at = (size_t)desk->index * crew->job_stride;
        MGI_TRY(mgi_desk_read(crew, desk, crew->jobs + at,
                              (char *)mgi_desk_leader(crew, desk)->jobs.data + at,
                              run * crew->job_stride));
    }
    const mgi_job_t *job = mgi_pass_job(crew, desk->index);
    mgi_task_t *task = &desk->task;
    memcpy(&task->counters, (const char *)job + counters_at(crew), sizeof(task->counters));
    for (int i = 0; i < 2; i++)
        task->added[i] += MGI_JOB_PART(job, const uint64_t, tallies)[i];
    if (mgi_task_trouble(task) == MGI_TROUBLE_OFFSETS)
        return mgi_fail(MGI_ERR_INVALID,
                        "endpoint %d has a column of strings whose offsets fall or lead nowhere; "
                        "validate the array",
                        desk->endpoint);
    if (mgi_task_trouble(task) == MGI_TROUBLE_PARTITION)
        return mgi_fail(MGI_ERR_INVALID,
                        "endpoint %d has a row whose partition is NULL or not from 0 to %u; "
                        "filter it out, or raise partitions",
                        desk->endpoint, job->partitions - 1);
    return MGI_OK;
}

static mgi_status_t run(mgi_crew_t *crew)
{
    MGI_TRY(transfer_rows(crew));
    MGI_EACH_DESK (desk, crew) {
        char *jobs = mgi_desk_leader(crew, desk)->jobs.data;
        if (desk->bins.data)
            MGI_TRY(mgi_bins_drain(crew, desk, jobs + (size_t)desk->index * crew->job_stride));
    }
    MGI_EACH_DESK (desk, crew)
        MGI_TRY(collect(crew, desk));
    return MGI_OK;
}

mgi_status_t mgi_pass_run(mgi_crew_t *crew)
{
    mgi_bins_take(crew);
    mgi_status_t status = mgi_crew_agree(crew, post_jobs(crew));
    if (status == MGI_OK)
        status = mgi_crew_agree(crew, run(crew));
    mgi_bins_release(crew);
    return status;
}
