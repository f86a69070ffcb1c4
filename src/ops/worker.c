#include "ops/context.h"

#include "base/thread.h"
#include "ops/memory/budget.h"

#include <stdlib.h>
#include <string.h>

#define SPIN_NS (20 * MGI_NS_PER_MS)
#define NAP_NS 100000
#define BOUNCE_BYTES 65536U
#define READBACK_BYTES 65536U

/* Reclaiming less than this is not worth a wait for the stream. */
#define RETIRED_BYTES_WORTH_A_WAIT (UINT64_C(32) << 20)

/* ---- Memory --------------------------------------------------------------------------------- */

static uint64_t padded(uint64_t bytes)
{
    return mgi_round_up(mgi_min(bytes, MGI_HUGE_BYTES) + !bytes, 16);
}

void mgi_allocation_release(mgi_allocation_t *allocation)
{
    if (!allocation || --allocation->references)
        return;
    if (allocation->has_block)
        mgi_block_release(&allocation->block);
    free(allocation);
}

void mgi_worker_release(mgi_op_worker_t *worker, mgi_allocation_t *allocation)
{
    const bool locks = allocation->block.allocator.release != NULL;
    if (locks)
        pthread_mutex_lock(&worker->context->lock);
    mgi_allocation_release(allocation);
    if (locks)
        pthread_mutex_unlock(&worker->context->lock);
}

static void release(mgi_op_worker_t *worker, mgi_allocation_t *allocation)
{
    worker->held_bytes -= allocation->counted_bytes;
    mgi_worker_release(worker, allocation);
}

static void release_retired(mgi_op_worker_t *worker)
{
    while (worker->deferred) {
        mgi_deferred_t *deferred = worker->deferred;
        worker->deferred = deferred->next;
        worker->held_bytes -= deferred->bytes;
        deferred->run(worker, deferred);
    }
    while (worker->retired) {
        mgi_allocation_t *allocation = worker->retired;
        worker->retired = allocation->older;
        release(worker, allocation);
    }
    worker->retired_bytes = 0;
}

void mgi_defer(mgi_op_worker_t *worker, mgi_deferred_t *deferred)
{
    deferred->next = worker->deferred;
    worker->deferred = deferred;
    worker->held_bytes += deferred->bytes;
    worker->retired_bytes += deferred->bytes;
    if (worker->device == MGI_CPU)
        release_retired(worker);
}

void mgi_free(mgi_op_worker_t *worker, mgi_allocation_t *allocation)
{
    if (!allocation || allocation->keeps)
        return;
    *(allocation->newer ? &allocation->newer->older : &worker->newest) = allocation->older;
    if (allocation->older)
        allocation->older->newer = allocation->newer;
    if (worker->device == MGI_CPU || !allocation->has_block) {
        release(worker, allocation);
        return;
    }
    allocation->older = worker->retired;
    worker->retired = allocation;
    worker->retired_bytes += allocation->block.bytes;
}

void mgi_free_since(mgi_op_worker_t *worker, uint64_t mark)
{
    for (mgi_allocation_t *it = worker->newest, *older; it && it->number > mark; it = older) {
        older = it->older;
        mgi_free(worker, it);
    }
}

static void enlist(mgi_op_worker_t *worker, mgi_allocation_t *allocation)
{
    allocation->references = 1;
    allocation->number = ++worker->allocations;
    allocation->older = worker->newest;
    if (worker->newest)
        worker->newest->newer = allocation;
    worker->newest = allocation;
}

/*
 * Makes `bytes` fit the budget. It first waits for the stream if that frees enough memory, counting
 * all workers on the GPU, and then spills.
 */
static mgi_status_t make_room(mgi_op_worker_t *worker, uint64_t bytes)
{
    const uint64_t budget =
        mgi_budget_limit(worker, worker->held_bytes + worker->resident_bytes + bytes);
    const uint64_t limit = worker->limit_bytes ? mgi_min(worker->limit_bytes, budget) : budget;
    uint64_t retired = 0;
    MGI_EACH_WORKER (other, worker->context)
        retired += other->leader == worker->leader ? other->retired_bytes : 0;
    if ((retired >= RETIRED_BYTES_WORTH_A_WAIT && bytes >= RETIRED_BYTES_WORTH_A_WAIT / 8) ||
        (worker->retired_bytes && (worker->held_bytes + bytes > limit ||
                                   worker->held_bytes + worker->resident_bytes + bytes > budget)))
        MGI_TRY(mgi_sync(worker));
    const uint64_t held = worker->held_bytes + bytes;
    const bool fits = held <= limit || worker->ignores_budget;
    /* Spill a little extra, so that the next allocations need not wait. */
    if (fits && held + worker->resident_bytes > budget)
        MGI_TRY(mgi_spill_down_to(worker, budget - mgi_min(held + budget / 8, budget)));
    return (fits && held + worker->resident_bytes <= budget) || worker->ignores_budget
               ? MGI_OK
               : mgi_budget_exceeded(worker, held + worker->resident_bytes, budget);
}

mgi_status_t mgi_allocation_create(int device, mgi_allocator_t allocator, uint64_t bytes,
                                   mgi_allocation_t **out)
{
    mgi_allocation_t *made = calloc(1, sizeof(*made));
    if (!made)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to describe a buffer");
    const mgi_status_t status = mgi_block_allocate(&made->block, device, allocator, padded(bytes));
    made->has_block = true;
    made->references = 1;
    if (status == MGI_OK)
        *out = made;
    else
        free(made);
    return status;
}

static mgi_status_t call_allocator(mgi_op_worker_t *worker, uint64_t bytes, mgi_allocation_t **out)
{
    const mgi_allocator_t allocator = mgi_context_allocator(worker->context);
    if (allocator.allocate)
        pthread_mutex_lock(&worker->context->lock);
    const mgi_status_t status = mgi_allocation_create(worker->device, allocator, bytes, out);
    if (allocator.allocate)
        pthread_mutex_unlock(&worker->context->lock);
    return status;
}

/* Every worker on the device spills part of its tables. MGI_END: there was nothing to free. */
static mgi_status_t reclaim(mgi_op_worker_t *worker, uint64_t bytes)
{
    uint64_t freed = 0;
    MGI_EACH_WORKER (other, worker->context) {
        const uint64_t resident = other->leader == worker->leader ? other->resident_bytes : 0;
        freed += other->leader == worker->leader ? other->retired_bytes : 0;
        if (resident)
            MGI_TRY(mgi_spill_down_to(other,
                                      resident - mgi_min(mgi_max(resident / 4, bytes), resident)));
        freed += resident ? resident - other->resident_bytes : 0;
    }
    return freed ? mgi_sync(worker) : MGI_END;
}

static mgi_status_t allocate(mgi_op_worker_t *worker, uint64_t bytes, mgi_allocation_t **out)
{
    mgi_status_t status;
    while ((status = call_allocator(worker, bytes, out)) == MGI_ERR_NO_MEMORY) {
        mgi_budget_note_failure(worker, bytes);
        const mgi_status_t freed = reclaim(worker, bytes);
        if (freed == MGI_END)
            break;
        MGI_TRY(freed);
    }
    MGI_TRY_AT(status, "endpoint %d", worker->endpoint);
    enlist(worker, *out);
    return MGI_OK;
}

mgi_status_t mgi_allocate(mgi_op_worker_t *worker, uint64_t bytes, mgi_allocation_t **out)
{
    MGI_TRY(make_room(worker, padded(bytes)));
    MGI_TRY(allocate(worker, bytes, out));
    (*out)->counted_bytes = padded(bytes);
    worker->held_bytes += padded(bytes);
    worker->peak_bytes = mgi_max(worker->peak_bytes, worker->held_bytes + worker->resident_bytes);
    return MGI_OK;
}

mgi_status_t mgi_workspace(mgi_op_worker_t *worker, uint64_t bytes, void *pointer)
{
    mgi_allocation_t *made = NULL;
    MGI_TRY(allocate(worker, bytes, &made));
    memcpy(pointer, &made->block.data, sizeof(void *));
    return MGI_OK;
}

mgi_status_t mgi_scratch(mgi_op_worker_t *worker, uint64_t bytes, void *pointer)
{
    mgi_allocation_t *made = NULL;
    MGI_TRY(mgi_allocate(worker, bytes, &made));
    memcpy(pointer, &made->block.data, sizeof(void *));
    return MGI_OK;
}

mgi_status_t mgi_scratch_filled(mgi_op_worker_t *worker, uint64_t bytes, uint8_t byte,
                                void *pointer)
{
    MGI_TRY(mgi_scratch(worker, bytes, pointer));
    return mgi_fill(worker, worker->newest->block.data, byte, bytes);
}

mgi_status_t mgi_scratch_copy(mgi_op_worker_t *worker, const void *from, uint64_t bytes,
                              void *pointer)
{
    MGI_TRY(mgi_scratch(worker, bytes, pointer));
    return mgi_copy(worker, worker->newest->block.data, from, bytes);
}

mgi_status_t mgi_host_allocate(mgi_op_worker_t *worker, uint64_t bytes, void *pointer,
                               mgi_allocation_t **out)
{
    const size_t head = mgi_round_up(sizeof(mgi_allocation_t), 16);
    mgi_allocation_t *made = bytes < MGI_HUGE_BYTES ? calloc(1, head + bytes) : NULL;
    if (!made)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for an operator's tables");
    made->block = (mgi_block_t){(char *)made + head, bytes, MGI_CPU, {0}};
    enlist(worker, made);
    memcpy(pointer, &made->block.data, sizeof(void *));
    if (out)
        *out = made;
    return MGI_OK;
}

/* ---- Pinned pages. Freeing one would wait for the whole GPU, so the process keeps them. ----- */

static void *free_pages;
static pthread_mutex_t pages_lock = PTHREAD_MUTEX_INITIALIZER;

static mgi_status_t take_page(mgi_op_worker_t *leader)
{
    if (leader->pinned)
        return MGI_OK;
    pthread_mutex_lock(&pages_lock);
    leader->pinned = free_pages;
    if (free_pages)
        free_pages = *(void **)free_pages;
    pthread_mutex_unlock(&pages_lock);
    if (leader->pinned)
        return MGI_OK;
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(leader->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    const mgi_status_t status =
        gpu->allocate(MGI_MEMORY_PINNED, BOUNCE_BYTES + READBACK_BYTES, &leader->pinned);
    gpu->leave();
    return status;
}

mgi_status_t mgi_readback(mgi_op_worker_t *worker, uint64_t bytes, void *pointer)
{
    mgi_op_worker_t *leader = worker->leader;
    if (!leader->unread_readbacks)
        leader->readback_bytes = 0;
    if (worker->device == MGI_CPU || leader->readback_bytes + padded(bytes) > READBACK_BYTES)
        return mgi_workspace(worker, bytes, pointer);
    MGI_TRY(take_page(leader));
    const char *readback = (char *)leader->pinned + BOUNCE_BYTES + leader->readback_bytes;
    memcpy(pointer, &readback, sizeof(readback));
    leader->readback_bytes += (uint32_t)padded(bytes);
    leader->unread_readbacks++;
    return MGI_OK;
}

static bool is_readback(const mgi_op_worker_t *leader, const void *memory)
{
    return leader->pinned &&
           (uintptr_t)memory - (uintptr_t)leader->pinned - BOUNCE_BYTES < READBACK_BYTES;
}

mgi_status_t mgi_readback_zeroed(mgi_op_worker_t *worker, uint64_t bytes, void *pointer)
{
    void *readback = NULL;
    MGI_TRY(mgi_readback(worker, bytes, &readback));
    memcpy(pointer, &readback, sizeof(readback));
    if (!is_readback(worker->leader, readback))
        return mgi_fill(worker, readback, 0, bytes);
    memset(readback, 0, bytes);
    return MGI_OK;
}

static void return_page(void *page)
{
    pthread_mutex_lock(&pages_lock);
    *(void **)page = free_pages;
    free_pages = page;
    pthread_mutex_unlock(&pages_lock);
}

void mgi_worker_close(mgi_op_worker_t *worker)
{
    for (mgi_allocation_t *it = worker->newest; it; it = it->older)
        it->keeps = 0;
    mgi_free_since(worker, 0);
    if (worker->spill_ops)
        worker->spill_ops->close(worker);
    if (!worker->retired && !worker->deferred && !worker->pinned)
        return;
    /* If the stream is stuck, leak the memory that it may still write. */
    mgi_status_t status;
    MGI_KEEPING_ERROR(status = mgi_sync(worker));
    if (status == MGI_OK && worker->pinned)
        return_page(worker->pinned);
    worker->pinned = NULL;
    worker->retired = NULL;
    worker->deferred = NULL;
}

/* ---- The stream ----------------------------------------------------------------------------- */

mgi_status_t mgi_stream_wait_event(const mgi_op_worker_t *worker, void *event)
{
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(worker->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    const mgi_status_t status = gpu->stream_wait_event(worker->stream, event);
    gpu->leave();
    return status;
}

mgi_status_t mgi_fill(mgi_op_worker_t *worker, void *to, uint8_t byte, uint64_t bytes)
{
    if (bytes && worker->device == MGI_CPU)
        memset(to, byte, bytes);
    if (!bytes || worker->device == MGI_CPU)
        return MGI_OK;
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(worker->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    const mgi_status_t status = gpu->fill(worker->stream, to, byte, bytes);
    gpu->leave();
    return status;
}

mgi_status_t mgi_copy(mgi_op_worker_t *worker, void *to, const void *from, uint64_t bytes)
{
    if (bytes && worker->device == MGI_CPU)
        memcpy(to, from, bytes);
    if (!bytes || worker->device == MGI_CPU)
        return MGI_OK;
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(worker->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    const mgi_status_t status = gpu->copy(worker->stream, to, from, bytes);
    gpu->leave();
    return status;
}

/* Small reads go through pinned memory, since a copy to pageable memory has no time-out. */
mgi_status_t mgi_read(mgi_op_worker_t *worker, void *to, const void *from, uint64_t bytes)
{
    if (worker->device == MGI_CPU)
        return mgi_copy(worker, to, from, bytes);
    if (bytes > BOUNCE_BYTES) {
        MGI_TRY(mgi_sync(worker));
        MGI_TRY(mgi_copy(worker, to, from, bytes));
        return mgi_sync(worker);
    }
    mgi_op_worker_t *leader = worker->leader;
    MGI_TRY(take_page(leader));
    const bool is_pinned = is_readback(leader, from);
    if (!is_pinned)
        MGI_TRY(mgi_copy(worker, leader->pinned, from, bytes));
    MGI_TRY(mgi_sync(worker));
    leader->unread_readbacks -= is_pinned;
    if (bytes)
        memcpy(to, is_pinned ? from : leader->pinned, bytes);
    return MGI_OK;
}

mgi_status_t mgi_sync(mgi_op_worker_t *worker)
{
    if (worker->device == MGI_CPU)
        return MGI_OK;
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(worker->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    const uint64_t began = mgi_now();
    mgi_status_t status;
    while ((status = gpu->query_queue(worker->stream)) == MGI_AGAIN &&
           mgi_now() < worker->context->collective.deadline) {
        if (mgi_now() - began > SPIN_NS)
            mgi_sleep(NAP_NS);
    }
    MGI_EACH_WORKER (other, worker->context) {
        if (status == MGI_OK && other->leader == worker->leader)
            release_retired(other);
    }
    gpu->leave();
    if (status == MGI_AGAIN)
        return mgi_fail(MGI_ERR_TIMEOUT,
                        "the stream of endpoint %d is still busy; end the work that is queued on "
                        "it, or raise timeout_ms",
                        worker->endpoint);
    return status;
}
