/* Connections over UCX. A group has one context for each NIC, which its threads share. */
#ifndef MGI_TRANSPORT_UCX_H
#define MGI_TRANSPORT_UCX_H

#include "transport/conn.h"

#include <pthread.h>

#define MGI_DEVICE_NAME_BYTES 272

/* Which kinds of memory one end of a connection sends and receives. */
typedef enum mgi_memory_mode {
    MGI_MODE_HOST,
    MGI_MODE_GPU, /* Also GPU memory, which UCX may copy with CUDA. */

    /*
     * Also GPU memory, but UCX calls CUDA only during set-up, provided that the peer uses this mode
     * too. A received list is visible to running kernels without a further flush.
     */
    MGI_MODE_ZERO_COPY,
    MGI_MODE_COUNT
} mgi_memory_mode_t;

typedef struct mgi_ucx_config {
    char device[MGI_DEVICE_NAME_BYTES]; /* UCX's name for the NIC. */
    uint8_t mode;
    bool has_gpu; /* A rank that only relays may have none, in any mode. */
    bool has_rma;
    bool is_rdma;   /* Its connections can share a worker. */
    bool is_polled; /* The NIC has no completion events to sleep on. */
} mgi_ucx_config_t;

typedef struct mgi_ucx_context mgi_ucx_context_t;

/* GPU memory for the connections of one mode. The struct must not move while it is registered. */
typedef struct mgi_gpu_region {
    struct mgi_gpu_region *next;
    struct iovec memory;
    uint8_t mode;
} mgi_gpu_region_t;

/* Thread-safe. Except in host mode, the caller must have entered the GPU. */
typedef struct mgi_ucx_contexts {
    pthread_mutex_t lock; /* Guards changes, which call CUDA. The data path never takes it. */
    _Atomic(mgi_ucx_context_t *) first;
    mgi_gpu_region_t *regions;
} mgi_ucx_contexts_t;

#define MGI_NO_UCX_CONTEXTS ((mgi_ucx_contexts_t){.lock = PTHREAD_MUTEX_INITIALIZER})

/* Loads UCX on the first call, or fails with the reason. */
mgi_status_t mgi_ucx_probe(void);

/* Finds or opens a context. Here and below, MGI_ERR_NO_ROUTE means that UCX has failed. */
mgi_status_t mgi_ucx_context(mgi_ucx_contexts_t *contexts, const mgi_ucx_config_t *config,
                             mgi_ucx_context_t **out);
void mgi_ucx_contexts_close(mgi_ucx_contexts_t *contexts); /* Close their connections first. */

/* Deregister the region even on failure, once no connection uses it. */
mgi_status_t mgi_ucx_register(mgi_ucx_contexts_t *contexts, mgi_gpu_region_t *region);
void mgi_ucx_deregister(mgi_ucx_contexts_t *contexts, mgi_gpu_region_t *region);

/* Registers host memory, so that peers of the context's connections can put and get. */
mgi_status_t mgi_ucx_register_memory(const mgi_ucx_context_t *context, void *memory, size_t bytes,
                                     void **registration, mgi_memory_key_t *key);
void mgi_ucx_deregister_memory(const mgi_ucx_context_t *context, void *registration);

/*
 * Like mgi_tcp_open(), but the session only exchanges UCX addresses. If `packs` is set, short
 * segments share a message, and so must be in host memory. Both ends must agree on `packs`.
 */
mgi_status_t mgi_ucx_open(mgi_poller_t *poller, mgi_ucx_context_t *context, bool packs,
                          mgi_session_t session, mgi_conn_t **out);

/* Sends from one half of some registered GPU memory to the other half, through the NIC. */
mgi_status_t mgi_ucx_probe_gpu(mgi_ucx_context_t *context, struct iovec memory);

/* For the poller. */
bool mgi_ucx_progress(const mgi_poller_t *poller);
uint64_t mgi_ucx_arm(const mgi_poller_t *poller);

#endif
