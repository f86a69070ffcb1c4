#include "ops/kernels.h"

#include "ops/bins.h"

#include <stdio.h>
#include <string.h>

MGI_IMAGE(image, mgi_ops_image);

static const char *const sinks[] = {"survey", "columns", "group", "build",
                                    "probe",  "bins",    "bytes", "set_aside"};

uint32_t mgi_task_plain_words(const mgi_task_t *task)
{
    const mgi_job_t *job = &task->job;
    bool is_plain =
        job->plain_words && job->source == MGI_SOURCE_COLUMNS && job->course != MGI_COURSE_BY_RANGE;
    is_plain &= job->table.capacity < UINT32_MAX - 1;
    for (uint32_t i = 0; i < job->output_count; i++) {
        const mgi_field_t field = task->outputs[i].field;
        is_plain &= task->outputs[i].from <= MGI_FROM_ROW_IF_MATCHED && field.bits >= 32 &&
                    field.shift == 0 && field.kind < MGI_VALUE_WIDE &&
                    field.null_word == MGI_NO_WORD;
    }
    if (job->sink == MGI_SINK_SURVEY && job->plain_words <= 2)
        return is_plain ? 2 : 0;
    return is_plain ? job->row_bytes / 8 : 0;
}

mgi_status_t mgi_kernel_of_pass(const mgi_desk_t *desk, void **kernel)
{
    char name[32];
    snprintf(name, sizeof(name), "mgi_%s_%u",
             sinks[desk->bins.data ? MGI_SINK_BINS : desk->task.job.sink],
             mgi_task_plain_words(&desk->task));
    if (desk->task.job.sink == MGI_SINK_COLUMNS && desk->task.job.source == MGI_SOURCE_SLOTS)
        snprintf(name, sizeof(name), "mgi_columns_of_slots");
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(desk->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    const mgi_status_t status = gpu->find_kernel(&image, name, kernel);
    gpu->leave();
    return status;
}

/* A kernel that waits for no other. It has one argument. */
typedef struct errand {
    const char *name;
    const void *argument;
    size_t argument_bytes;
    uint32_t threads, shared_bytes;
    uint32_t blocks; /* 0 fills `sms`, or with none the GPU. */
    uint64_t sms;
} errand_t;

static mgi_status_t launch(const mgi_gpu_ops_t *gpu, const mgi_desk_t *desk, errand_t errand)
{
    void *handle = NULL, *arguments[] = {(void *)errand.argument};
    mgi_kernel_t kernel;
    MGI_TRY(gpu->find_kernel(&image, errand.name, &handle));
    MGI_TRY(gpu->load_kernel(handle, errand.argument_bytes, &kernel));
    if (!errand.blocks) {
        MGI_TRY(gpu->blocks_per_sm(&kernel, errand.threads, errand.shared_bytes, &errand.blocks));
        errand.blocks *= errand.sms ? (uint32_t)errand.sms : gpu->infos[desk->device].sm_count;
    }
    return gpu->launch(&kernel, errand.blocks, errand.threads, errand.shared_bytes, desk->stream,
                       arguments);
}

static mgi_status_t queue(mgi_desk_t *desk, errand_t errand)
{
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(desk->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    desk->has_queued_work = true;
    const mgi_status_t status = launch(gpu, desk, errand);
    gpu->leave();
    return status;
}

/* A GPU's endpoints drain one after another, so each has its whole cache and the SMs of all. */
mgi_status_t mgi_bins_drain(const mgi_crew_t *crew, mgi_desk_t *desk, const char *job)
{
    char name[32];
    const mgi_job_t *own = &desk->task.job;
    snprintf(name, sizeof(name), "mgi_drain_%s_%u",
             own->bins.segments ? "segments" : sinks[own->sink], mgi_task_plain_words(&desk->task));
    errand_t errand = {name, &job, sizeof(job), MGI_OPS_BLOCK_THREADS, own->bytes, 0, 0};
    if (own->bins.segments) {
        errand.threads = MGI_SEGMENT_THREADS;
        errand.shared_bytes += MGI_SEGMENT_BYTES + 16;
    }
    MGI_EACH_DESK (other, crew)
        errand.sms += other->device == desk->device ? crew->options.sms : 0;
    return queue(desk, errand);
}

static void gather_texts_on_cpu(const mgi_text_job_t *job)
{
    for (uint64_t row = 0, end = 0; row < job->rows; row++) {
        const uint64_t bytes = job->texts[2 * row];
        if (!job->offsets) {
            end = (row % MGI_CHUNK_ROWS ? end : 0) + bytes;
            job->chunks[row / MGI_CHUNK_ROWS] = end;
            continue;
        }
        if (bytes)
            memcpy(job->bytes + end, (const void *)job->texts[2 * row + 1], bytes);
        end += bytes;
        if (job->is_large)
            ((uint64_t *)job->offsets)[row + 1] = end;
        else
            ((uint32_t *)job->offsets)[row + 1] = (uint32_t)end;
    }
}

mgi_status_t mgi_texts_gather(mgi_desk_t *desk, const mgi_text_job_t *job)
{
    if (desk->device == MGI_CPU || job->rows == 0) {
        gather_texts_on_cpu(job);
        return MGI_OK;
    }
    const uint64_t block_rows = MGI_OPS_BLOCK_THREADS / 32 * (uint64_t)MGI_CHUNK_ROWS;
    return queue(desk, (errand_t){"mgi_gather_texts", job, sizeof(*job), MGI_OPS_BLOCK_THREADS,
                                  .blocks = (uint32_t)((job->rows - 1) / block_rows + 1)});
}
