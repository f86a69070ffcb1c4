/*
 * Pinned host memory for rows that leave a GPU. Pinning is far slower than copying, and unpinning
 * waits for every kernel, so the process keeps its blocks until they are trimmed. Thread-safe.
 */
#ifndef MGI_DEVICE_PINNED_POOL_H
#define MGI_DEVICE_PINNED_POOL_H

#include "device/gpu.h"

typedef struct mgi_pinned_run {
    struct mgi_pinned_block *block;
    char *data;
    uint64_t bytes;
} mgi_pinned_run_t;

/*
 * Allocates a run of whole pages, of at most `bytes` rounded up. Returns false if the pool is full
 * and either has reached `max_bytes` or cannot pin more.
 */
bool mgi_pinned_pool_alloc(const mgi_gpu_ops_t *ops, int gpu, uint64_t bytes, uint64_t max_bytes,
                           mgi_pinned_run_t *run);

/* No queued copy may still use it. */
void mgi_pinned_pool_free(mgi_pinned_run_t run);

/* Frees every block that is not in use. */
void mgi_pinned_pool_trim(void);

#endif
