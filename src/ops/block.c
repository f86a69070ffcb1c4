#include "ops/block.h"

#include "base/fork.h"
#include "base/host_pool.h"
#include "base/status.h"

#include <inttypes.h>
#include <stdatomic.h>

/* A bit for each GPU. A forked child cannot use its parent's GPUs. */
static _Atomic uint64_t used_gpus[MGI_MAX_GPUS / 64];

static void forget_gpus(void)
{
    for (int i = 0; i < MGI_MAX_GPUS / 64; i++)
        used_gpus[i] = 0;
}
MGI_AFTER_FORK(forget_gpus);

void mgi_block_note_gpu(int gpu)
{
    used_gpus[gpu / 64] |= UINT64_C(1) << gpu % 64;
}

int mgi_block_next_gpu(int gpu)
{
    while (gpu < MGI_MAX_GPUS && !(used_gpus[gpu / 64] >> gpu % 64 & 1))
        gpu++;
    return gpu < MGI_MAX_GPUS ? gpu : MGI_CPU;
}

uint64_t mgi_bytes_for(uint64_t count, uint64_t item_bytes)
{
    return item_bytes && count > MGI_HUGE_BYTES / item_bytes ? MGI_HUGE_BYTES : count * item_bytes;
}

const mgi_gpu_ops_t *mgi_gpu_enter(int gpu)
{
    const mgi_gpu_ops_t *ops = NULL;
    if (mgi_gpu_open(&ops) != MGI_OK)
        return NULL;
    if (gpu < 0 || gpu >= ops->count)
        return mgi_fail(NULL, "there is no GPU %d; CUDA sees %d", gpu, ops->count);
    return ops->enter(gpu) == MGI_OK ? ops : NULL;
}

static mgi_memory_kind_t kind_of(const mgi_block_t *block)
{
    return block->device == MGI_CPU ? MGI_MEMORY_HOST : MGI_MEMORY_GPU;
}

mgi_status_t mgi_block_allocate(mgi_block_t *block, int device, mgi_allocator_t allocator,
                                uint64_t bytes)
{
    *block = (mgi_block_t){NULL, bytes ? bytes : 1, device, allocator};
    const mgi_gpu_ops_t *gpu = device == MGI_CPU ? NULL : mgi_gpu_enter(device);
    mgi_status_t status = device != MGI_CPU && !gpu ? MGI_ERR_DEVICE : MGI_OK;
    if (gpu)
        mgi_block_note_gpu(device);
    if (status == MGI_OK && bytes < MGI_HUGE_BYTES) {
        if (allocator.allocate)
            block->data =
                allocator.allocate(allocator.context, kind_of(block), device, block->bytes);
        else if (gpu)
            status = gpu->pool_alloc(device, block->bytes, &block->data);
        else
            block->data = mgi_host_pool_alloc(block->bytes);
    }
    if (gpu)
        gpu->leave();
    if (status == MGI_OK && block->data && (uintptr_t)block->data % MGI_ALIGNMENT == 0)
        return MGI_OK;

    const bool is_misaligned = status == MGI_OK && block->data;
    block->data = is_misaligned ? block->data : NULL;
    mgi_block_release(block);
    if (is_misaligned)
        return mgi_fail(MGI_ERR_INVALID, "the caller's allocator must align memory to %d bytes",
                        MGI_ALIGNMENT);
    if (status == MGI_ERR_DEVICE)
        return status;
    return mgi_fail(MGI_ERR_NO_MEMORY,
                    "%s has no %" PRIu64 " bytes more of %s memory; free some, or use more "
                    "endpoints",
                    allocator.allocate ? "the caller's allocator" : "the system", bytes,
                    device == MGI_CPU ? "host" : "GPU");
}

void mgi_block_release(mgi_block_t *block)
{
    const mgi_allocator_t *allocator = &block->allocator;
    const mgi_gpu_ops_t *gpu =
        block->data && block->device != MGI_CPU ? mgi_gpu_enter(block->device) : NULL;
    if (block->data && allocator->release)
        allocator->release(allocator->context, kind_of(block), block->device, block->data,
                           block->bytes);
    else if (gpu)
        gpu->pool_free(block->device, block->data, block->bytes);
    else if (block->device == MGI_CPU)
        mgi_host_pool_free(block->data, block->bytes);
    if (gpu)
        gpu->leave();
    *block = (mgi_block_t){0};
}
