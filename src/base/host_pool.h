/*
 * A cache of large host memory blocks: the kernel takes longer to zero a fresh page than most
 * operators take to fill it. The kernel may still reclaim a cached block's pages. Thread-safe and
 * lock-free, so that a forked child can use it.
 */
#ifndef MGI_BASE_HOST_POOL_H
#define MGI_BASE_HOST_POOL_H

#include <mgi/mgi.h>

/* Returns a block aligned to MGI_ALIGNMENT, or NULL if there is no memory. */
void *mgi_host_pool_alloc(uint64_t bytes);

/* `bytes` must be the size that was passed to mgi_host_pool_alloc(). */
void mgi_host_pool_free(void *block, uint64_t bytes);

/* Frees every cached block. */
void mgi_host_pool_trim(void);

/*
 * MADV_FREE makes a block slow to reuse. For blocks that are returned between these two calls, it
 * is deferred to the next mgi_host_pool_leave().
 */
void mgi_host_pool_enter(void);
void mgi_host_pool_leave(void);

uint64_t mgi_host_pool_kept_bytes(void);

/* The cache's size limit: a sixteenth of mgi_host_memory_bytes(), or 0 under ASan. */
uint64_t mgi_host_pool_limit(void);

#endif
