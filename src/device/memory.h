/* Regions of host, pinned or GPU memory, from MGI or from the caller's allocator. */
#ifndef MGI_DEVICE_MEMORY_H
#define MGI_DEVICE_MEMORY_H

#include "device/gpu.h"

typedef struct mgi_allocator {
    void *(*allocate)(void *context, mgi_memory_kind_t kind, int device, size_t bytes);
    void (*release)(void *context, mgi_memory_kind_t kind, int device, void *memory, size_t bytes);
    void *context;
} mgi_allocator_t;

typedef enum mgi_origin {
    MGI_ORIGIN_PRIVATE,
    MGI_ORIGIN_SHARED, /* Other processes can map it. The allocator is not used. */
    MGI_ORIGIN_FOREIGN /* Another process's, from `handle` or `descriptor`. */
} mgi_origin_t;

typedef struct mgi_region {
    char *base;
    size_t bytes;
    mgi_memory_kind_t kind;
    int gpu; /* The GPU whose context allocates it; MGI_CPU for plain host memory. */
    const mgi_gpu_ops_t *ops;
    mgi_allocator_t allocator;
    mgi_origin_t origin;
    /* For shared host memory, or foreign memory. The caller keeps ownership of a foreign one. */
    int descriptor;
    mgi_gpu_handle_t handle;
    mgi_shareable_t shareable; /* Set its `kinds` to request shared GPU memory. */
    struct mgi_region *next_deferred;
} mgi_region_t;

/* `wanted` has every field set but `base`. The memory is not cleared. */
mgi_status_t mgi_region_create(const mgi_region_t *wanted, mgi_region_t **out);

/* CUDA's frees wait for every kernel, so they are deferred while any grid of MGI's is queued. */
void mgi_region_destroy(mgi_region_t *region);

/* Runs the deferred frees, if no grid is queued. */
void mgi_region_free_deferred(void);

/* Makes the handle by which another process can map plain GPU memory, by legacy IPC. */
mgi_status_t mgi_region_share(const mgi_region_t *region, mgi_gpu_handle_t *handle);

/*
 * Makes the best handle that GPU memory has for another process of this host. If that is a
 * descriptor it writes `descriptor`, which the caller closes.
 */
mgi_status_t mgi_region_export(const mgi_region_t *region, mgi_gpu_handle_t *handle,
                               int *descriptor);
mgi_status_t mgi_region_export_to_fabric(const mgi_region_t *region, mgi_gpu_handle_t *handle);

/* Lets another GPU reach memory that has shareable handles. */
mgi_status_t mgi_region_grant(const mgi_region_t *region, int gpu);

/* Writes the start of the region. */
mgi_status_t mgi_region_write(const mgi_region_t *region, const void *from, size_t bytes);

#endif
