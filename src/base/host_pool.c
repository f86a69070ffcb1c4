#include "base/host_pool.h"

#include "base/cgroup.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE_BYTES (UINT64_C(2) << 20)

/* Size classes start at 256 KiB, with four per doubling. All are whole pages. */
#define SMALLEST_STEP_BYTES (UINT64_C(64) << 10)
#define SIZE_CLASSES 96
#define BLOCKS_PER_CLASS 64

/* A tag in a cached block's address: MADV_FREE has not been applied yet. */
#define IS_WARM 1U

static _Atomic uintptr_t cached[SIZE_CLASSES][BLOCKS_PER_CLASS];
static _Atomic uint64_t cached_bytes;
static atomic_int users;
static atomic_bool has_warm_blocks;

static uint64_t bytes_of(int size_class)
{
    return (uint64_t)(4 + size_class % 4) * SMALLEST_STEP_BYTES << size_class / 4;
}

/* Returns SIZE_CLASSES for a size that is never cached. */
static int class_of(uint64_t bytes)
{
    if (bytes < bytes_of(0) / 2 || bytes > mgi_host_pool_limit())
        return SIZE_CLASSES;
    int size_class = 0;
    while (size_class < SIZE_CLASSES && bytes_of(size_class) < bytes)
        size_class++;
    return size_class;
}

static void *take_cached(int size_class)
{
    for (int i = 0; i < BLOCKS_PER_CLASS; i++) {
        const uintptr_t block =
            cached[size_class][i] ? atomic_exchange(&cached[size_class][i], 0) : 0;
        if (block) {
            cached_bytes -= bytes_of(size_class);
            return (void *)(block & ~(uintptr_t)IS_WARM);
        }
    }
    return NULL;
}

/* Large blocks use huge pages, or a hash table would miss the TLB at every row. */
static void *take_fresh(uint64_t bytes, uint64_t alignment)
{
    const bool is_large = bytes >= 2 * HUGE_PAGE_BYTES;
    void *block = NULL;
    if (posix_memalign(&block, is_large ? HUGE_PAGE_BYTES : alignment, bytes) != 0)
        return NULL;
    if (is_large)
        madvise(block, bytes, MADV_HUGEPAGE);
    return block;
}

static void *take(uint64_t bytes)
{
    const int size_class = class_of(bytes);
    if (size_class == SIZE_CLASSES)
        return take_fresh(bytes, MGI_ALIGNMENT);
    void *block = take_cached(size_class);
    return block ? block : take_fresh(bytes_of(size_class), (uint64_t)sysconf(_SC_PAGESIZE));
}

void *mgi_host_pool_alloc(uint64_t bytes)
{
    void *block = take(bytes);
    if (block)
        return block;
    mgi_host_pool_trim();
    return take(bytes);
}

static bool add_to_cache(void *block, int size_class, bool is_warm)
{
    const uint64_t bytes = bytes_of(size_class), limit = mgi_host_pool_limit();
    if (cached_bytes + bytes > limit)
        mgi_host_pool_trim(); /* Otherwise unused sizes would fill the cache for good. */
    if (atomic_fetch_add(&cached_bytes, bytes) + bytes <= limit) {
        if (!is_warm)
            madvise(block, bytes, MADV_FREE);
        for (int i = 0; i < BLOCKS_PER_CLASS; i++) {
            uintptr_t none = 0;
            if (!atomic_compare_exchange_strong(&cached[size_class][i], &none,
                                                (uintptr_t)block + is_warm))
                continue;
            has_warm_blocks |= is_warm;
            return true;
        }
    }
    cached_bytes -= bytes;
    return false;
}

void mgi_host_pool_free(void *block, uint64_t bytes)
{
    const int size_class = block ? class_of(bytes) : SIZE_CLASSES;
    if (size_class == SIZE_CLASSES || !add_to_cache(block, size_class, users > 0))
        free(block);
}

void mgi_host_pool_enter(void)
{
    users++;
}

void mgi_host_pool_leave(void)
{
    users--;
    if (!atomic_exchange(&has_warm_blocks, false))
        return;
    for (int size_class = 0; size_class < SIZE_CLASSES; size_class++) {
        for (int i = 0; i < BLOCKS_PER_CLASS; i++) {
            uintptr_t block = cached[size_class][i];
            if (!(block & IS_WARM) ||
                !atomic_compare_exchange_strong(&cached[size_class][i], &block, 0))
                continue;
            cached_bytes -= bytes_of(size_class);
            if (!add_to_cache((void *)(block - IS_WARM), size_class, false))
                free((void *)(block - IS_WARM));
        }
    }
}

void mgi_host_pool_trim(void)
{
    for (int size_class = 0; size_class < SIZE_CLASSES && cached_bytes; size_class++)
        for (void *block; (block = take_cached(size_class));)
            free(block);
}

uint64_t mgi_host_pool_kept_bytes(void)
{
    return cached_bytes;
}

uint64_t mgi_host_pool_limit(void)
{
#ifdef __SANITIZE_ADDRESS__
    return 0; /* Caching would hide a use after free. */
#else
    return mgi_host_memory_bytes() / 16;
#endif
}
