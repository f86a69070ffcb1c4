/* The calls of mgi_gpu_ops_t that keep a pool of each GPU's memory. */
#include "base/status.h"
#include "device/cuda_driver.h"

#include <pthread.h>
#include <stdlib.h>

/*
 * CUDA's pool takes microseconds a call, and an operator makes hundreds. So small blocks are
 * rounded up to one of 4 sizes for each power of 2, and wait on a free list for each size.
 */
#define SMALLEST_SHIFT 9U
#define LARGEST_SHIFT 24U
#define SIZES (4 * (LARGEST_SHIFT - SMALLEST_SHIFT) + 1)
#define LIST_BLOCKS 256U
#define MAX_LISTED_BYTES (UINT64_C(256) << 20)

typedef struct free_list {
    uint32_t count;
    CUdeviceptr blocks[LIST_BLOCKS];
} free_list_t;

/* The stream has no other work, so new allocations are usable on any stream at once. */
typedef struct pool {
    CUmemoryPool handle;
    CUstream stream;
    free_list_t *lists;
    uint64_t listed_bytes;
} pool_t;

static pool_t pools[MGI_MAX_GPUS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static mgi_status_t open_pool(pool_t *pool, int gpu)
{
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu}};
    cuuint64_t keep = UINT64_MAX;
    pool->lists = pool->lists ? pool->lists : calloc(SIZES, sizeof(*pool->lists));
    if (!pool->lists)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a pool of GPU memory");
    if (!pool->stream)
        MGI_TRY(mgi_cuda_check(mgi_cuda.cuStreamCreate(&pool->stream, CU_STREAM_NON_BLOCKING),
                               "make a stream"));
    MGI_TRY(mgi_cuda_check(mgi_cuda.cuMemPoolCreate(&pool->handle, &properties),
                           "make a memory pool (give the operator an allocator instead)"));
    return mgi_cuda_check(
        mgi_cuda.cuMemPoolSetAttribute(pool->handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep),
        "set up a memory pool");
}

/* Rounds `*bytes` up to its size class, and returns that free list; NULL for a large block. */
static free_list_t *list_for(const pool_t *pool, size_t *bytes)
{
    if (*bytes > (size_t)1 << LARGEST_SHIFT)
        return NULL;
    if (*bytes <= (size_t)1 << SMALLEST_SHIFT) {
        *bytes = (size_t)1 << SMALLEST_SHIFT;
        return pool->lists;
    }
    const uint32_t shift = 63 - (uint32_t)__builtin_clzll(*bytes - 1);
    const size_t quarters = ((*bytes - 1) >> (shift - 2)) + 1;
    *bytes = quarters << (shift - 2);
    return &pool->lists[(size_t)4 * (shift - SMALLEST_SHIFT) + quarters - 4];
}

static void empty_lists(pool_t *pool)
{
    for (free_list_t *list = pool->lists; list < pool->lists + SIZES; list++) {
        while (list->count)
            mgi_cuda.cuMemFreeAsync(list->blocks[--list->count], pool->stream);
    }
    pool->listed_bytes = 0;
}

static CUresult take_new(const pool_t *pool, size_t bytes, CUdeviceptr *address)
{
    const CUresult result =
        mgi_cuda.cuMemAllocFromPoolAsync(address, bytes, pool->handle, pool->stream);
    return result == CUDA_SUCCESS ? mgi_cuda.cuStreamSynchronize(pool->stream) : result;
}

static mgi_status_t pool_alloc(int gpu, size_t bytes, void **memory)
{
    pool_t *pool = &pools[gpu];
    CUdeviceptr address = 0;
    pthread_mutex_lock(&lock);
    const mgi_status_t status = pool->handle ? MGI_OK : open_pool(pool, gpu);
    free_list_t *list = status == MGI_OK ? list_for(pool, &bytes) : NULL;
    if (list && list->count) {
        address = list->blocks[--list->count];
        pool->listed_bytes -= bytes;
    }
    pthread_mutex_unlock(&lock);
    MGI_TRY(status);

    CUresult result = address ? CUDA_SUCCESS : take_new(pool, bytes, &address);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        pthread_mutex_lock(&lock);
        empty_lists(pool);
        pthread_mutex_unlock(&lock);
        result = take_new(pool, bytes, &address);
    }
    *memory = (void *)address;
    return mgi_cuda_check(result, "allocate GPU memory");
}

static void pool_free(int gpu, void *memory, size_t bytes)
{
    pool_t *pool = &pools[gpu];
    pthread_mutex_lock(&lock);
    free_list_t *list = list_for(pool, &bytes);
    if (list && pool->listed_bytes + bytes > MAX_LISTED_BYTES)
        empty_lists(pool);
    const bool is_listed = list && list->count < LIST_BLOCKS;
    if (is_listed) {
        list->blocks[list->count++] = (CUdeviceptr)memory;
        pool->listed_bytes += bytes;
    }
    pthread_mutex_unlock(&lock);
    if (!is_listed)
        mgi_cuda.cuMemFreeAsync((CUdeviceptr)memory, pool->stream);
}

static void pool_trim(int gpu)
{
    pool_t *pool = &pools[gpu];
    pthread_mutex_lock(&lock);
    if (pool->handle)
        empty_lists(pool);
    if (pool->handle && mgi_cuda.cuStreamSynchronize(pool->stream) == CUDA_SUCCESS)
        mgi_cuda.cuMemPoolTrimTo(pool->handle, 0);
    pthread_mutex_unlock(&lock);
}

static mgi_status_t pool_room(int gpu, uint64_t *bytes)
{
    const pool_t *pool = &pools[gpu];
    size_t unused = 0, total = 0;
    cuuint64_t reserved = 0, used = 0;
    MGI_TRY(mgi_cuda_check(mgi_cuda.cuMemGetInfo(&unused, &total), "tell its free memory"));
    pthread_mutex_lock(&lock);
    if (pool->handle) {
        mgi_cuda.cuMemPoolGetAttribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                       &reserved);
        mgi_cuda.cuMemPoolGetAttribute(pool->handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
    }
    *bytes = unused + pool->listed_bytes + (reserved > used ? reserved - used : 0);
    pthread_mutex_unlock(&lock);
    return MGI_OK;
}

void mgi_cuda_add_pool_ops(mgi_gpu_ops_t *ops)
{
    ops->pool_room = pool_room;
    ops->pool_alloc = pool_alloc;
    ops->pool_free = pool_free;
    ops->pool_trim = pool_trim;
}
