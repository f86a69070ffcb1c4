/* One endpoint's memory and stream. */
#include "ops/crew.h"

#include "base/thread.h"

#include <string.h>

#define SPIN_NS (2 * MGI_NS_PER_MS)
#define NAP_NS 100000

mgi_desk_t *mgi_desk_leader(const mgi_crew_t *crew, const mgi_desk_t *desk)
{
    mgi_desk_t *first = crew->desks;
    while (first->device != desk->device)
        first++;
    return first;
}

mgi_status_t mgi_desk_take(mgi_crew_t *crew, mgi_desk_t *desk, mgi_block_t *block, uint64_t bytes,
                           int fill)
{
    const mgi_allocator_t allocator = {crew->options.allocate, crew->options.release,
                                       crew->options.allocator_context};
    MGI_TRY_AT(mgi_block_take(block, desk->device, allocator, bytes), "endpoint %d",
               desk->endpoint);
    desk->held_bytes += block->bytes;
    crew->stats.peak_bytes = mgi_greater(crew->stats.peak_bytes, desk->held_bytes);
    if (fill == MGI_UNFILLED)
        return MGI_OK;
    if (desk->device == MGI_CPU) {
        memset(block->data, fill, bytes);
        return MGI_OK;
    }
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(desk->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    desk->has_queued_work = true;
    const mgi_status_t status = gpu->fill(desk->stream, block->data, (uint8_t)fill, bytes);
    gpu->leave();
    return status;
}

void mgi_desk_release(mgi_crew_t *crew, mgi_desk_t *desk, mgi_block_t *block)
{
    if (!block->data)
        return;
    desk->held_bytes -= block->bytes;
    mgi_text_t error;
    mgi_error_save(&error);
    /* Memory that a stuck stream may yet write is lost, rather than handed on. */
    if (mgi_desk_settle(crew, desk) == MGI_OK)
        mgi_block_release(block);
    *block = (mgi_block_t){0};
    mgi_set_error("%s", error.data);
}

mgi_status_t mgi_desk_write(mgi_desk_t *desk, void *to, const void *from, uint64_t bytes)
{
    if (bytes && desk->device == MGI_CPU)
        memcpy(to, from, bytes);
    if (!bytes || desk->device == MGI_CPU)
        return MGI_OK;
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(desk->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    desk->has_queued_work = true;
    const mgi_status_t status = gpu->copy(desk->stream, to, from, bytes);
    gpu->leave();
    return status;
}

mgi_status_t mgi_desk_read(mgi_crew_t *crew, mgi_desk_t *desk, void *to, const void *from,
                           uint64_t bytes)
{
    /* A copy to pageable memory would wait for the stream with no limit. */
    MGI_TRY(mgi_desk_settle(crew, desk));
    MGI_TRY(mgi_desk_write(desk, to, from, bytes));
    return mgi_desk_settle(crew, desk);
}

mgi_status_t mgi_desk_settle(mgi_crew_t *crew, mgi_desk_t *desk)
{
    if (!desk->has_queued_work)
        return MGI_OK;
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(desk->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    const uint64_t began = mgi_now();
    mgi_status_t status;
    while ((status = gpu->query_queue(desk->stream)) == MGI_AGAIN && mgi_now() < crew->deadline) {
        if (mgi_now() - began > SPIN_NS)
            mgi_sleep(NAP_NS);
    }
    gpu->leave();
    desk->has_queued_work = status == MGI_AGAIN;
    if (status == MGI_AGAIN)
        return mgi_fail(MGI_ERR_TIMEOUT,
                        "the stream of endpoint %d is still busy; end the work that is queued on "
                        "it, or raise timeout_ms",
                        desk->endpoint);
    return status;
}

mgi_status_t mgi_crew_await_streams(mgi_crew_t *crew)
{
    MGI_EACH_DESK (desk, crew) {
        desk->has_queued_work = desk->device != MGI_CPU;
        MGI_TRY(mgi_desk_settle(crew, desk));
    }
    return MGI_OK;
}
