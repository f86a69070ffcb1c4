#include "base/block_cache.h"

#include <stdalign.h>
#include <stdlib.h>

#define SMALLEST_BYTES ((size_t)128)

/* Cache nothing under ASan, which would otherwise miss a use after free. */
#ifdef __SANITIZE_ADDRESS__
#define MAX_SPARE_BYTES 1
#else
#define MAX_SPARE_BYTES ((size_t)1 << 20)
#endif

typedef struct mgi_cached_block {
    struct mgi_cached_block *next;
    size_t size_class;
    alignas(max_align_t) char bytes[];
} cached_block_t;

void *mgi_block_cache_alloc(mgi_block_cache_t *cache, size_t bytes)
{
    size_t size_class = 0;
    while (size_class < MGI_BLOCK_CACHE_CLASSES && SMALLEST_BYTES << size_class < bytes)
        size_class++;
    cached_block_t *cached = size_class < MGI_BLOCK_CACHE_CLASSES ? cache->spare[size_class] : NULL;
    if (cached) {
        cache->spare[size_class] = cached->next;
        cache->spare_bytes -= SMALLEST_BYTES << size_class;
    } else if ((cached = malloc(sizeof(*cached) + (size_class < MGI_BLOCK_CACHE_CLASSES
                                                       ? SMALLEST_BYTES << size_class
                                                       : bytes)))) {
        cached->size_class = size_class;
    }
    return cached ? cached->bytes : NULL;
}

void mgi_block_cache_free(mgi_block_cache_t *cache, void *block)
{
    if (!block)
        return;
    cached_block_t *cached = (cached_block_t *)((char *)block - offsetof(cached_block_t, bytes));
    if (cached->size_class == MGI_BLOCK_CACHE_CLASSES ||
        cache->spare_bytes + (SMALLEST_BYTES << cached->size_class) > MAX_SPARE_BYTES) {
        free(cached);
        return;
    }
    cached->next = cache->spare[cached->size_class];
    cache->spare[cached->size_class] = cached;
    cache->spare_bytes += SMALLEST_BYTES << cached->size_class;
}

void mgi_block_cache_release(mgi_block_cache_t *cache)
{
    for (size_t size_class = 0; size_class < MGI_BLOCK_CACHE_CLASSES; size_class++) {
        for (cached_block_t *cached = cache->spare[size_class], *next; cached; cached = next) {
            next = cached->next;
            free(cached);
        }
    }
    *cache = (mgi_block_cache_t){0};
}
