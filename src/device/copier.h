/* Copies between any two memories of this process. One thread at a time uses a copier. */
#ifndef MGI_DEVICE_COPIER_H
#define MGI_DEVICE_COPIER_H

#include "device/gpu.h"

#include <string.h>

/* Initialise with `ops` set and the rest zero. */
typedef struct mgi_copier {
    const mgi_gpu_ops_t *ops; /* NULL if the process uses no GPU. */
    void **queues;            /* Two for each GPU, made on first use. */
} mgi_copier_t;

void mgi_copier_release(mgi_copier_t *copier);

mgi_status_t mgi_copier_copy_gpu(mgi_copier_t *copier, int gpu, void *to, const void *from,
                                 size_t bytes);

/*
 * A blocking copy between host memory and memory on `gpu`, which may be MGI_CPU. Needs no free SM.
 */
static inline mgi_status_t mgi_copier_copy(mgi_copier_t *copier, int gpu, void *to,
                                           const void *from, size_t bytes)
{
    if (bytes && gpu != MGI_CPU)
        return mgi_copier_copy_gpu(copier, gpu, to, from, bytes);
    if (bytes)
        memcpy(to, from, bytes);
    return MGI_OK;
}

#define MGI_MAX_LISTED_COPIES 512U

/* Copies that may run in any order. */
typedef struct mgi_copy_list {
    uint32_t count;
    void *to[MGI_MAX_LISTED_COPIES];
    const void *from[MGI_MAX_LISTED_COPIES];
    size_t bytes[MGI_MAX_LISTED_COPIES];
} mgi_copy_list_t;

static inline void mgi_copy_list_add(mgi_copy_list_t *list, void *to, const void *from,
                                     size_t bytes)
{
    list->to[list->count] = to;
    list->from[list->count] = from;
    list->bytes[list->count++] = bytes;
}

/*
 * Queues the copies, and empties the list. The GPU must be entered, and must map all of the memory.
 */
mgi_status_t mgi_copy_list_queue(const mgi_gpu_ops_t *ops, void *queue, mgi_copy_list_t *list);

/*
 * The same inside one GPU, where the driver would copy with a kernel and wait for a free SM. These
 * copies go through a pinned buffer, which no other queue may use.
 */
mgi_status_t mgi_copy_list_bounce(const mgi_gpu_ops_t *ops, void *queue, mgi_copy_list_t *list,
                                  void *buffer, size_t buffer_bytes);

/* An asynchronous GPU-to-GPU copy. Inside one GPU it needs a free SM, so never block on it. */
typedef struct mgi_gpu_copy {
    int gpu;
    void *event; /* NULL unless it is under way. */
} mgi_gpu_copy_t;

mgi_status_t mgi_copier_start(mgi_copier_t *copier, int gpu, void *to, const void *from,
                              size_t bytes, mgi_gpu_copy_t *copy);

/* MGI_AGAIN while it is under way. */
mgi_status_t mgi_copier_poll(const mgi_copier_t *copier, mgi_gpu_copy_t *copy);

#endif
