/* Free lists of small blocks, so that steady traffic allocates nothing. Zeroed means empty. */
#ifndef MGI_BASE_BLOCK_CACHE_H
#define MGI_BASE_BLOCK_CACHE_H

#include <stddef.h>

#define MGI_BLOCK_CACHE_CLASSES 10

typedef struct mgi_block_cache {
    struct mgi_cached_block *spare[MGI_BLOCK_CACHE_CLASSES];
    size_t spare_bytes;
} mgi_block_cache_t;

/* Like malloc() and free(). */
void *mgi_block_cache_alloc(mgi_block_cache_t *cache, size_t bytes);
void mgi_block_cache_free(mgi_block_cache_t *cache, void *block);

void mgi_block_cache_release(mgi_block_cache_t *cache);

#endif
