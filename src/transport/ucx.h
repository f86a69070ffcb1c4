/* Connections over UCX. A group has one context for each NIC, which its threads share. */
#ifndef MGI_TRANSPORT_UCX_H
#define MGI_TRANSPORT_UCX_H

#include "transport/conn.h"

#include <pthread.h>

#define MGI_DEVICE_NAME_BYTES 272

/* What memory one end of a connection moves. */
typedef enum mgi_memory_mode {
    MGI_MODE_HOST,
    MGI_MODE_GPU, /* Also a GPU's, which UCX may copy with CUDA. */

    /*
     * The same, but it calls CUDA only to set up, as long as the far end is in this mode too. A
     * list that it has received is visible to running kernels, with no flush.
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
    bool is_polled; /* The NIC gives no events to sleep on. */
} mgi_ucx_config_t;

typedef struct mgi_ucx_context mgi_ucx_context_t;

/* GPU memory that connections of one mode may move. It must not move while it is registered. */
typedef struct mgi_gpu_region {
    struct mgi_gpu_region *next;
    struct iovec memory;
    uint8_t mode;
} mgi_gpu_region_t;

/* Any thread may use it. What is not of host mode needs its GPU entered. */
typedef struct mgi_ucx_contexts {
    pthread_mutex_t lock; /* For changes, which call CUDA. Moving data never takes it. */
    _Atomic(mgi_ucx_context_t *) first;
    mgi_gpu_region_t *regions;
} mgi_ucx_contexts_t;

#define MGI_NO_UCX_CONTEXTS ((mgi_ucx_contexts_t){.lock = PTHREAD_MUTEX_INITIALIZER})

/* Loads UCX, once, or says why it cannot. */
mgi_status_t mgi_ucx_probe(void);

/* Here and below, MGI_ERR_NO_ROUTE means that UCX is at fault. It opens one on first use. */
mgi_status_t mgi_ucx_context(mgi_ucx_contexts_t *contexts, const mgi_ucx_config_t *config,
                             mgi_ucx_context_t **out);
void mgi_ucx_contexts_close(mgi_ucx_contexts_t *contexts); /* After their connections. */

/* Deregister it even on failure, once no connection uses it. */
mgi_status_t mgi_ucx_register(mgi_ucx_contexts_t *contexts, mgi_gpu_region_t *region);
void mgi_ucx_deregister(mgi_ucx_contexts_t *contexts, mgi_gpu_region_t *region);

/* Lets the far ends of a context's connections put to host memory, and get from it. */
mgi_status_t mgi_ucx_register_memory(const mgi_ucx_context_t *context, void *memory, size_t bytes,
                                     void **registration, mgi_memory_key_t *key);
void mgi_ucx_deregister_memory(const mgi_ucx_context_t *context, void *registration);

/*
 * As mgi_tcp_open(); the session only introduces the two ends. With `packs`, which both must give,
 * short segments share a message, and so must lie in host memory.
 */
mgi_status_t mgi_ucx_open(mgi_poller_t *poller, mgi_ucx_context_t *context, bool packs,
                          mgi_session_t session, mgi_conn_t **out);

/* Sends from one half of some registered GPU memory to the other half, through the NIC. */
mgi_status_t mgi_ucx_probe_gpu(mgi_ucx_context_t *context, struct iovec memory);

/* For the poller. */
bool mgi_ucx_progress(const mgi_poller_t *poller);
uint64_t mgi_ucx_arm(const mgi_poller_t *poller);

#endif
