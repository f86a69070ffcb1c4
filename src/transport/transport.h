/* The transports that carry rows from one endpoint to another. */
#ifndef MGI_TRANSPORT_TRANSPORT_H
#define MGI_TRANSPORT_TRANSPORT_H

#include "device/gpu.h"

/* In the order of MGI_TRANSPORTS' choices. Ranks exchange sets of them as masks. */
typedef enum mgi_transport {
    MGI_TRANSPORT_PEER, /* Rings in the receiving GPU's memory. */
    MGI_TRANSPORT_HOST, /* Rings in host memory, pinned if a GPU uses them. */
    MGI_TRANSPORT_IPC,  /* IPC and SHM are PEER and HOST between processes of one host. */
    MGI_TRANSPORT_SHM,
    MGI_TRANSPORT_UCX, /* Staged: a thread takes batches from rings, and sends them on. */
    MGI_TRANSPORT_TCP,
    MGI_TRANSPORT_FABRIC, /* Rings in the receiving GPU's memory, over NVLink between hosts. */
    MGI_TRANSPORT_COUNT
} mgi_transport_t;

#define MGI_TRANSPORT_BIT(name) (1U << MGI_TRANSPORT_##name)

static inline bool mgi_transport_is_staged(mgi_transport_t transport)
{
    return transport == MGI_TRANSPORT_UCX || transport == MGI_TRANSPORT_TCP;
}

static inline bool mgi_transport_is_in_gpu(mgi_transport_t transport)
{
    return transport == MGI_TRANSPORT_PEER || transport == MGI_TRANSPORT_IPC ||
           transport == MGI_TRANSPORT_FABRIC;
}

const char *mgi_transport_name(mgi_transport_t transport);

/*
 * Enables a transport between two of this process's devices (ordinals, or MGI_CPU), or fails with
 * the reason. `allowed` is the value of MGI_TRANSPORTS. For a transport between processes, only
 * this end is checked.
 */
mgi_status_t mgi_transport_connect(mgi_transport_t transport, const mgi_gpu_ops_t *ops,
                                   uint64_t allowed, int a, int b);

/* Fails unless this process may pin enough memory for RDMA. With too little, UCX hangs. */
mgi_status_t mgi_rdma_check_pinning(void);

/* Enables the fastest transport within this process, for both directions. */
mgi_status_t mgi_transport_choose(const mgi_gpu_ops_t *ops, uint64_t allowed, int a, int b,
                                  mgi_transport_t *chosen);

#endif
