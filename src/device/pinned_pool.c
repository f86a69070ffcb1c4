#include "device/pinned_pool.h"

#include "base/fork.h"
#include "device/memory.h"

#include <stdlib.h>
#include <string.h>

#define PAGE_BYTES UINT64_C(65536)
#define BLOCK_PAGES 1024U
#define BLOCK_BYTES (BLOCK_PAGES * PAGE_BYTES)

typedef struct mgi_pinned_block {
    struct mgi_pinned_block *next;
    mgi_region_t *region;
    uint32_t used_pages;
    uint8_t is_used[BLOCK_PAGES];
} block_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block_t *blocks;
static uint64_t pinned_bytes; /* Includes blocks that are still being pinned. */

static void forget_blocks(void)
{
    pthread_mutex_init(&lock, NULL);
    blocks = NULL;
    pinned_bytes = 0;
}
MGI_AFTER_FORK(forget_blocks);

/* Takes the block's first run of free pages. Needs the lock. */
static mgi_pinned_run_t take_pages(block_t *block, uint64_t bytes)
{
    uint8_t *first = memchr(block->is_used, 0, BLOCK_PAGES), *end = first;
    while (end < block->is_used + BLOCK_PAGES && !*end &&
           (uint64_t)(end - first) * PAGE_BYTES < bytes)
        *end++ = 1;
    block->used_pages += (uint32_t)(end - first);
    return (mgi_pinned_run_t){block,
                              block->region->base + (uint64_t)(first - block->is_used) * PAGE_BYTES,
                              (uint64_t)(end - first) * PAGE_BYTES};
}

static block_t *pin_block(const mgi_gpu_ops_t *ops, int gpu)
{
    block_t *block = calloc(1, sizeof(*block));
    const mgi_region_t wanted = {
        .bytes = BLOCK_BYTES, .kind = MGI_MEMORY_PINNED, .gpu = gpu, .ops = ops};
    if (block && mgi_region_create(&wanted, &block->region) == MGI_OK)
        return block;
    free(block);
    return NULL;
}

bool mgi_pinned_pool_alloc(const mgi_gpu_ops_t *ops, int gpu, uint64_t bytes, uint64_t max_bytes,
                           mgi_pinned_run_t *run)
{
    pthread_mutex_lock(&lock);
    block_t *block = blocks;
    while (block && block->used_pages == BLOCK_PAGES)
        block = block->next;
    if (!block && pinned_bytes + BLOCK_BYTES <= max_bytes) {
        pinned_bytes += BLOCK_BYTES;
        pthread_mutex_unlock(&lock);
        block = pin_block(ops, gpu);
        pthread_mutex_lock(&lock);
        if (block) {
            block->next = blocks;
            blocks = block;
        } else {
            pinned_bytes -= BLOCK_BYTES;
        }
    }
    if (block)
        *run = take_pages(block, bytes);
    pthread_mutex_unlock(&lock);
    return block;
}

void mgi_pinned_pool_free(mgi_pinned_run_t run)
{
    block_t *block = run.block;
    pthread_mutex_lock(&lock);
    memset(block->is_used + (uint64_t)(run.data - block->region->base) / PAGE_BYTES, 0,
           run.bytes / PAGE_BYTES);
    block->used_pages -= (uint32_t)(run.bytes / PAGE_BYTES);
    pthread_mutex_unlock(&lock);
}

void mgi_pinned_pool_trim(void)
{
    block_t *unused = NULL;
    pthread_mutex_lock(&lock);
    for (block_t **link = &blocks, *block; (block = *link);) {
        if (block->used_pages) {
            link = &block->next;
            continue;
        }
        *link = block->next;
        block->next = unused;
        unused = block;
        pinned_bytes -= BLOCK_BYTES;
    }
    pthread_mutex_unlock(&lock);
    for (block_t *next; unused; unused = next) {
        next = unused->next;
        mgi_region_destroy(unused->region);
        free(unused);
    }
}
