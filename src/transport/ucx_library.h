/* UCX, loaded at run time by mgi_ucx_probe(). */
#ifndef MGI_TRANSPORT_UCX_LIBRARY_H
#define MGI_TRANSPORT_UCX_LIBRARY_H

#include "transport/ucx.h"

#include <ucp/api/ucp.h>

#define MGI_UCX_FUNCTIONS(X)                                                                       \
    X(ucs_status_string)                                                                           \
    X(ucp_get_version)                                                                             \
    X(ucp_config_read)                                                                             \
    X(ucp_config_modify)                                                                           \
    X(ucp_config_release)                                                                          \
    X(ucp_init_version)                                                                            \
    X(ucp_context_query)                                                                           \
    X(ucp_mem_map)                                                                                 \
    X(ucp_mem_unmap)                                                                               \
    X(ucp_cleanup)                                                                                 \
    X(ucp_worker_create)                                                                           \
    X(ucp_worker_destroy)                                                                          \
    X(ucp_worker_get_address)                                                                      \
    X(ucp_worker_release_address)                                                                  \
    X(ucp_worker_get_efd)                                                                          \
    X(ucp_worker_arm)                                                                              \
    X(ucp_worker_progress)                                                                         \
    X(ucp_ep_create)                                                                               \
    X(ucp_ep_close_nbx)                                                                            \
    X(ucp_tag_send_nbx)                                                                            \
    X(ucp_tag_recv_nbx)                                                                            \
    X(ucp_tag_recv_request_test)                                                                   \
    X(ucp_put_nbx)                                                                                 \
    X(ucp_get_nbx)                                                                                 \
    X(ucp_ep_flush_nbx)                                                                            \
    X(ucp_rkey_pack)                                                                               \
    X(ucp_rkey_buffer_release)                                                                     \
    X(ucp_ep_rkey_unpack)                                                                          \
    X(ucp_rkey_destroy)                                                                            \
    X(ucp_request_check_status)                                                                    \
    X(ucp_request_cancel)                                                                          \
    X(ucp_request_free)

typedef struct mgi_ucx {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a field
#define MGI_UCX_FIELD(name) __typeof__(name) *name;
    MGI_UCX_FUNCTIONS(MGI_UCX_FIELD)
#undef MGI_UCX_FIELD
} mgi_ucx_t;

extern mgi_ucx_t mgi_ucx;

/* `action` completes "UCX could not ...". */
mgi_status_t mgi_ucx_check(ucs_status_t result, const char *action);

/* Shorter segments may be packed. */
#define MGI_UCX_LONG_SEGMENT_BYTES 32768U
#define MGI_UCX_LONG_SEGMENT_TEXT "32k"

static inline ucs_status_t mgi_ucx_request_status(void *request)
{
    return UCS_PTR_IS_PTR(request) ? mgi_ucx.ucp_request_check_status(request)
                                   : UCS_PTR_STATUS(request);
}

static inline void mgi_ucx_request_free(void *request)
{
    if (UCS_PTR_IS_PTR(request))
        mgi_ucx.ucp_request_free(request);
}

/* ---- ucx_context.c ------------------------------------------------------------------------- */

typedef struct mgi_ucx_mapping {
    struct mgi_ucx_mapping *next;
    const mgi_gpu_region_t *region;
    ucp_mem_h handle;
    mgi_memory_key_t key; /* If it is zero-copy. */
} mgi_ucx_mapping_t;

struct mgi_ucx_context {
    mgi_ucx_context_t *next;
    mgi_ucx_config_t config;
    ucp_context_h handle;
    pthread_mutex_t lock; /* Guards `mappings`. Never held across a call to UCX. */
    mgi_ucx_mapping_t *mappings;
};

/*
 * Sets the segment's memory type in `param`, so that UCX need not query CUDA, which could block on
 * a kernel. Returns NULL for host memory.
 */
const mgi_ucx_mapping_t *mgi_ucx_locate(mgi_ucx_context_t *context, struct iovec segment,
                                        ucp_request_param_t *param);

/* ---- ucx_worker.c -------------------------------------------------------------------------- */

typedef struct mgi_ucx_worker {
    struct mgi_ucx_worker *next;
    mgi_poller_t *poller;
    mgi_ucx_context_t *context;
    ucp_worker_h handle;
    int events;
    bool runs;
    bool accepts_conns;
    struct ucx_conn *conns;
} mgi_ucx_worker_t;

/*
 * Finds or creates the worker for a new connection. The caller must add the connection to `conns`.
 */
mgi_status_t mgi_ucx_worker_find(mgi_poller_t *poller, mgi_ucx_context_t *context,
                                 mgi_ucx_worker_t **out);
void mgi_ucx_worker_destroy(mgi_ucx_worker_t *worker);

/* ---- ucx_rma.c ----------------------------------------------------------------------------- */

typedef struct mgi_ucx_rma {
    ucp_rkey_h key;
    void *requests[2];
} mgi_ucx_rma_t;

mgi_status_t mgi_ucx_pack_key(const mgi_ucx_context_t *context, ucp_mem_h memory,
                              mgi_memory_key_t *key);

/* Release the operation even on failure. */
mgi_status_t mgi_ucx_rma_begin(mgi_ucx_rma_t *self, ucp_ep_h endpoint, const mgi_rma_t *rma);

/* Returns MGI_AGAIN until the operation completes. */
mgi_status_t mgi_ucx_rma_poll(const mgi_ucx_rma_t *self);
bool mgi_ucx_rma_is_pending(const mgi_ucx_rma_t *self);

/* Call after the operation completes or its endpoint closes, and before the worker is destroyed. */
void mgi_ucx_rma_release(mgi_ucx_rma_t *self);

#endif
