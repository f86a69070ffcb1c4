/*
 * The library's interface to a GPU, in types that need no CUDA header. `gpu` is a CUDA ordinal.
 *
 * Any of these calls can block inside the driver behind a spinning kernel. So none is made by the
 * watchdog, or under a lock that the watchdog takes.
 */
#ifndef MGI_DEVICE_GPU_H
#define MGI_DEVICE_GPU_H

#include <mgi/mgi.h>

#include <stdbool.h>

#define MGI_MAX_GPUS 256

typedef struct mgi_gpu_info {
    char name[128];
    char uuid[37]; /* Without the GPU- or MIG- prefix, which CUDA omits. */
    uint64_t memory_bytes;
    uint32_t sm_count;
    uint32_t l2_bytes;
    uint32_t block_shared_bytes; /* The most that one block can have. */
    int major, minor;
    bool has_mps;         /* Other processes' kernels run concurrently, and are not time-sliced. */
    const char *unusable; /* The reason, or NULL if the GPU is usable. */
} mgi_gpu_info_t;

typedef struct mgi_kernel {
    void *function;
    uint32_t max_threads;
    uint32_t registers;
    uint32_t static_shared_bytes;
} mgi_kernel_t;

/* Kernels that the build has embedded. They are loaded on first use. */
typedef struct mgi_image {
    const void *code;
    void *library;
} mgi_image_t;

/* Defines `image` as the array that the build has made of a .cu file. */
#ifdef MGI_HAVE_KERNELS
#define MGI_IMAGE(image, array)                                                                    \
    extern const unsigned long long(array)[];                                                      \
    static mgi_image_t image = {array, NULL}
#else
#define MGI_IMAGE(image, array) static mgi_image_t image
#endif

typedef struct mgi_stream {
    void *handle;
    uint64_t id;
    bool is_legacy;    /* The legacy default stream. */
    bool joins_legacy; /* A blocking stream, which synchronises with the legacy one. */
} mgi_stream_t;

/* Kinds of handle; they combine into a mask. Only a fabric handle works on other hosts. */
enum { MGI_HANDLE_LEGACY_IPC, MGI_HANDLE_DESCRIPTOR, MGI_HANDLE_FABRIC };

/*
 * Identifies GPU memory to another process. A file descriptor is sent separately, not in `bytes`.
 */
typedef struct mgi_gpu_handle {
    char bytes[64];
    uint64_t offset; /* From the start of the allocation that it names. */
    uint64_t kind;
    uint64_t size; /* Of that allocation; not set for legacy IPC. */
} mgi_gpu_handle_t;

/* Memory with shareable handles, as this process maps it. It lives while any process maps it. */
typedef struct mgi_shareable {
    char *base;
    size_t bytes;
    uint64_t allocation;
    unsigned kinds;
} mgi_shareable_t;

typedef struct mgi_gpu_ops {
    int count;
    int driver_version;
    const mgi_gpu_info_t *infos;

    /* Makes the GPU's primary context current, and restores the caller's. */
    mgi_status_t (*enter)(int gpu);
    void (*leave)(void);

    /* Lets `gpu` map the memory of `owner`. mgi_peer_access_open also probes the link. */
    mgi_status_t (*connect)(int gpu, int owner);
    void (*disconnect)(int gpu, int owner); /* Does nothing if the program enabled access. */

    /* Returns the GPU that owns `memory`, which may be managed; or MGI_CPU. */
    int (*locate)(const void *memory);

    unsigned (*handle_kinds)(int gpu);     /* The kinds that the driver claims to support. */
    mgi_status_t (*check_fabric)(int gpu); /* Whether this process may export fabric handles. */

    /* From here on, the calls need the GPU to be entered. */
    mgi_status_t (*allocate)(mgi_memory_kind_t kind, size_t bytes, void **memory);
    void (*release)(mgi_memory_kind_t kind, void *memory);
    bool (*is_of_kind)(int gpu, mgi_memory_kind_t kind, const void *memory);
    bool (*reaches)(const void *memory); /* Whether kernels can access it at that address. */

    /* Lets every GPU reach host memory, at the same address. */
    mgi_status_t (*pin)(void *memory, size_t bytes);
    void (*unpin)(void *memory);

    /* Legacy CUDA IPC, for memory from cudaMalloc. */
    mgi_status_t (*share)(void *memory, mgi_gpu_handle_t *handle);
    mgi_status_t (*map)(const mgi_gpu_handle_t *handle, char **memory);
    void (*unmap)(const mgi_gpu_handle_t *handle, char *memory);

    /* The memory is accessible only to `gpu`, and to GPUs that are granted access. */
    mgi_status_t (*create_shareable)(int gpu, unsigned kinds, size_t bytes,
                                     mgi_shareable_t *memory);
    mgi_status_t (*import_shareable)(int gpu, const mgi_gpu_handle_t *handle, int descriptor,
                                     mgi_shareable_t *memory);
    mgi_status_t (*grant)(const mgi_shareable_t *memory, int gpu);
    void (*release_shareable)(const mgi_shareable_t *memory); /* It waits for no kernel. */

    /* Sets `descriptor` only for MGI_HANDLE_DESCRIPTOR. The caller closes it. */
    mgi_status_t (*export_shareable)(const mgi_shareable_t *memory, unsigned kind,
                                     mgi_gpu_handle_t *handle, int *descriptor);

    /*
     * A queue is a non-blocking stream. Copies to and from pinned memory need no free SM.
     * Destroying a queue waits for its work.
     */
    mgi_status_t (*create_queue)(void **queue);
    mgi_status_t (*create_urgent_queue)(void **queue); /* Its kernels get free SMs first. */
    void (*destroy_queue)(void *queue);
    mgi_status_t (*copy)(void *queue, void *to, const void *from, size_t bytes);
    mgi_status_t (*query_queue)(void *queue); /* MGI_AGAIN until it is empty. */

    /*
     * Always uses the link. `copy` instead blocks and goes through the host if the link has failed
     * its probe.
     */
    mgi_status_t (*copy_as_mapped)(void *queue, void *to, const void *from, size_t bytes);

    /* Many such copies in one call, and in any order. NULL before CUDA 12.8. */
    mgi_status_t (*copy_batch)(void *queue, void **to, const void **from, size_t *bytes,
                               size_t count);

    /* These two queue work on a stream. Filling needs a free SM. */
    mgi_status_t (*fill)(void *stream, void *memory, uint8_t byte, size_t bytes);
    mgi_status_t (*stream_wait_event)(void *stream, void *event);

    /* A pool that caches freed blocks, so neither call waits for the GPU's other work. */
    mgi_status_t (*pool_alloc)(int gpu, size_t bytes, void **memory);
    void (*pool_free)(int gpu, void *memory, size_t bytes);
    void (*pool_trim)(int gpu);
    /* Unused in the pool, or free on the GPU. */
    mgi_status_t (*pool_room)(int gpu, uint64_t *bytes);

    /* Makes a NIC's writes visible to running kernels. Fails if the GPU cannot do that. */
    mgi_status_t (*flush_remote_writes)(int gpu);

    /* Waits for the copy alone, and needs no free SM. */
    mgi_status_t (*upload)(int gpu, void *to, const void *from, size_t bytes);

    /* Does the loading for which a first launch would otherwise wait until the GPU is idle. */
    mgi_status_t (*load_kernel)(void *handle, size_t first_parameter_bytes, mgi_kernel_t *kernel);
    mgi_status_t (*find_kernel)(mgi_image_t *image, const char *name, void **handle);
    mgi_status_t (*load_relay_kernel)(size_t parameter_bytes, mgi_kernel_t *kernel);
    mgi_status_t (*blocks_per_sm)(const mgi_kernel_t *kernel, uint32_t threads,
                                  uint32_t shared_bytes, uint32_t *blocks);
    mgi_status_t (*inspect_stream)(int gpu, void *handle, mgi_stream_t *stream);
    mgi_status_t (*launch)(const mgi_kernel_t *kernel, uint32_t blocks, uint32_t threads,
                           uint32_t shared_bytes, void *stream, void **arguments);

    mgi_status_t (*create_event)(void **event);
    void (*destroy_event)(void *event);
    mgi_status_t (*record_event)(void *event, void *stream);
    mgi_status_t (*record_all_streams)(int gpu, void *event); /* Before CUDA 12.5 it waits. */
    mgi_status_t (*query_event)(void *event);                 /* MGI_AGAIN until it is reached. */
} mgi_gpu_ops_t;

/* Loads the driver, once. MGI_ERR_NO_DEVICE says why there is no GPU. */
mgi_status_t mgi_gpu_open(const mgi_gpu_ops_t **ops);

#endif
