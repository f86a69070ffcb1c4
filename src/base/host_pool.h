/*
 * Large blocks of host memory, kept for reuse: the kernel takes longer to clear a fresh page than
 * most operators take to fill it. It may still reclaim the pages of a block that is not in use.
 * Thread-safe, and without locks, so that a forked child can use it.
 */
#ifndef MGI_BASE_HOST_POOL_H
#define MGI_BASE_HOST_POOL_H

#include <mgi/mgi.h>

/* Gives a block that is aligned to MGI_ALIGNMENT; or NULL if there is no memory. */
void *mgi_host_pool_take(uint64_t bytes);

/* `bytes` is as it was taken. */
void mgi_host_pool_return(void *block, uint64_t bytes);

/* Frees every block that is kept. */
void mgi_host_pool_trim(void);

/*
 * Telling the kernel that it may take a block back makes the block slow to use again. So for those
 * that are returned between these two calls, it is told by the next mgi_host_pool_leave().
 */
void mgi_host_pool_enter(void);
void mgi_host_pool_leave(void);

uint64_t mgi_host_pool_kept_bytes(void);

/* The most that is kept: a sixteenth of the host's memory, or none under ASan. */
uint64_t mgi_host_pool_limit(void);

#endif
