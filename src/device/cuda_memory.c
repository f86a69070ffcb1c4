/* The calls of mgi_gpu_ops_t that allocate, share and copy memory. */
#include "base/status.h"
#include "device/cuda_driver.h"
#include "device/probe.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(CUipcMemHandle) == sizeof(((mgi_gpu_handle_t *)0)->bytes), "it must fit");

#define STAGING_BYTES ((size_t)4 << 20)

static bool has_several_gpus;

static mgi_status_t allocate(mgi_memory_kind_t kind, size_t bytes, void **memory)
{
    if (kind == MGI_MEMORY_PINNED)
        return mgi_cuda_check(
            mgi_cuda.cuMemHostAlloc(memory, bytes,
                                    CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
            "allocate pinned memory");
    CUdeviceptr address = 0;
    const CUresult result = mgi_cuda.cuMemAlloc(&address, bytes);
    *memory = (void *)address;
    return mgi_cuda_check(result, "allocate GPU memory");
}

static void release(mgi_memory_kind_t kind, void *memory)
{
    if (kind == MGI_MEMORY_PINNED)
        mgi_cuda.cuMemFreeHost(memory);
    else
        mgi_cuda.cuMemFree((CUdeviceptr)memory);
}

typedef struct pointer_info {
    unsigned type; /* 0 if CUDA does not know it. */
    int gpu;
    CUdeviceptr address; /* For kernels of the current context; 0 if they cannot reach it. */
    CUcontext context;   /* NULL for memory from a pool or from cuMemMap. */
} pointer_info_t;

static pointer_info_t query_pointer(const void *memory)
{
    pointer_info_t info = {0};
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_CONTEXT};
    void *values[] = {&info.type, &info.gpu, &info.address, &info.context};
    if (mgi_cuda.cuPointerGetAttributes(4, names, values, (CUdeviceptr)memory) != CUDA_SUCCESS)
        info = (pointer_info_t){0};
    info.gpu = info.type == CU_MEMORYTYPE_DEVICE ? info.gpu : MGI_CPU;
    return info;
}

static bool reaches(const void *memory)
{
    return query_pointer(memory).address == (CUdeviceptr)memory;
}

static int locate(const void *memory)
{
    return query_pointer(memory).gpu;
}

static bool is_of_kind(int gpu, mgi_memory_kind_t kind, const void *memory)
{
    if (kind == MGI_MEMORY_PINNED)
        return query_pointer(memory).type == CU_MEMORYTYPE_HOST && reaches(memory);
    return locate(memory) == gpu;
}

static void unpin(void *memory)
{
    mgi_cuda.cuMemHostUnregister(memory);
}

static mgi_status_t pin(void *memory, size_t bytes)
{
    const unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    MGI_TRY(mgi_cuda_check(mgi_cuda.cuMemHostRegister(memory, bytes, flags), "pin shared memory"));
    if (is_of_kind(0, MGI_MEMORY_PINNED, memory))
        return MGI_OK;
    unpin(memory);
    return mgi_fail(MGI_ERR_NO_ROUTE, "the GPU sees shared memory at another address");
}

static mgi_status_t share(void *memory, mgi_gpu_handle_t *handle)
{
    CUdeviceptr base = 0;
    CUipcMemHandle name = {{0}};
    CUresult result = mgi_cuda.cuMemGetAddressRange(&base, NULL, (CUdeviceptr)memory);
    if (result == CUDA_SUCCESS)
        result = mgi_cuda.cuIpcGetMemHandle(&name, base);
    *handle = (mgi_gpu_handle_t){.offset = (CUdeviceptr)memory - base};
    memcpy(handle->bytes, &name, sizeof(name));
    return mgi_cuda_check(result, "share GPU memory");
}

static mgi_status_t map(const mgi_gpu_handle_t *handle, char **memory)
{
    CUdeviceptr base = 0;
    CUipcMemHandle name;
    memcpy(&name, handle->bytes, sizeof(name));
    MGI_TRY(
        mgi_cuda_check(mgi_cuda.cuIpcOpenMemHandle(&base, name, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                       "map another process's GPU memory"));
    *memory = (char *)(base + handle->offset);
    return MGI_OK;
}

// NOLINTNEXTLINE(readability-non-const-parameter): it ends the memory's life
static void unmap(const mgi_gpu_handle_t *handle, char *memory)
{
    mgi_cuda.cuIpcCloseMemHandle((CUdeviceptr)memory - handle->offset);
}

static mgi_status_t create_queue(void **queue)
{
    return mgi_cuda_check(mgi_cuda.cuStreamCreate((CUstream *)queue, CU_STREAM_NON_BLOCKING),
                          "make a stream");
}

/* CUDA clamps an out-of-range priority to the highest. */
static mgi_status_t create_urgent_queue(void **queue)
{
    return mgi_cuda_check(
        mgi_cuda.cuStreamCreateWithPriority((CUstream *)queue, CU_STREAM_NON_BLOCKING, -100),
        "make a stream");
}

static void destroy_queue(void *queue)
{
    mgi_cuda.cuStreamSynchronize(queue);
    mgi_cuda.cuStreamDestroy(queue);
}

static mgi_status_t copy_as_mapped(void *queue, void *to, const void *from, size_t bytes)
{
    return mgi_cuda_check(mgi_cuda.cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, queue),
                          "copy");
}

#if CUDA_VERSION >= 12080
static mgi_status_t copy_batch(void *queue, void **to, const void **from, size_t *bytes,
                               size_t count)
{
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                                     .flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE};
    size_t first = 0, failed;
    return mgi_cuda_check(
        mgi_cuda.copy_batch(to, from, bytes, count, &attributes, &first, 1, &failed, queue),
        "copy");
}
#endif

/*
 * For GPUs whose link drops writes: with peer access on, the driver's own copy would use that link.
 */
static mgi_status_t copy_through_host(void *queue, int target, char *to, int source,
                                      const char *from, size_t bytes)
{
    char *staging = malloc(bytes < STAGING_BYTES ? bytes : STAGING_BYTES);
    if (!staging)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a copy between two GPUs");
    mgi_status_t status = mgi_cuda_check(mgi_cuda.cuStreamSynchronize(queue), "copy");
    for (size_t at = 0; at < bytes && status == MGI_OK; at += STAGING_BYTES) {
        const size_t length = bytes - at < STAGING_BYTES ? bytes - at : STAGING_BYTES;
        if ((status = mgi_cuda_copy_now(source, staging, from + at, length)) == MGI_OK)
            status = mgi_cuda_copy_now(target, to + at, staging, length);
    }
    free(staging);
    return status;
}

/* A plain copy between two GPUs fails on a pool's memory, which peer access does not cover. */
static mgi_status_t copy(void *queue, void *to, const void *from, size_t bytes)
{
    const pointer_info_t target =
        has_several_gpus ? query_pointer(to) : (pointer_info_t){.gpu = MGI_CPU};
    const pointer_info_t source = target.gpu == MGI_CPU ? target : query_pointer(from);
    if (source.gpu != MGI_CPU && bytes && mgi_peer_access_has_failed(source.gpu, target.gpu))
        return copy_through_host(queue, target.gpu, to, source.gpu, from, bytes);
    if (source.gpu != MGI_CPU && source.gpu != target.gpu && !(source.context && target.context)) {
        CUcontext sources, targets;
        MGI_TRY(mgi_cuda_context(source.gpu, &sources));
        MGI_TRY(mgi_cuda_context(target.gpu, &targets));
        return mgi_cuda_check(mgi_cuda.cuMemcpyPeerAsync((CUdeviceptr)to, targets,
                                                         (CUdeviceptr)from, sources, bytes, queue),
                              "copy between two GPUs");
    }
    return copy_as_mapped(queue, to, from, bytes);
}

static mgi_status_t query_queue(void *queue)
{
    const CUresult result = mgi_cuda.cuStreamQuery(queue);
    return result == CUDA_ERROR_NOT_READY ? MGI_AGAIN : mgi_cuda_check(result, "copy");
}

static mgi_status_t fill(void *stream, void *memory, uint8_t byte, size_t bytes)
{
    return mgi_cuda_check(mgi_cuda.cuMemsetD8Async((CUdeviceptr)memory, byte, bytes, stream),
                          "fill memory");
}

static mgi_status_t stream_wait_event(void *stream, void *event)
{
    return mgi_cuda_check(mgi_cuda.cuStreamWaitEvent(stream, event, 0), "wait for an event");
}

void mgi_cuda_add_memory_ops(mgi_gpu_ops_t *ops)
{
    has_several_gpus = ops->count > 1;
    ops->reaches = reaches;
    ops->fill = fill;
    ops->stream_wait_event = stream_wait_event;
    ops->allocate = allocate;
    ops->release = release;
    ops->is_of_kind = is_of_kind;
    ops->locate = locate;
    ops->pin = pin;
    ops->unpin = unpin;
    ops->share = share;
    ops->map = map;
    ops->unmap = unmap;
    ops->create_queue = create_queue;
    ops->create_urgent_queue = create_urgent_queue;
    ops->destroy_queue = destroy_queue;
    ops->copy = copy;
    ops->copy_as_mapped = copy_as_mapped;
    ops->query_queue = query_queue;
#if CUDA_VERSION >= 12080
    ops->copy_batch = mgi_cuda.copy_batch ? copy_batch : NULL;
#endif
}
