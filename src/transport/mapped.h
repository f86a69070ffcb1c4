/* Links over memory that both ends can address, so that no host thread takes part. */
#ifndef MGI_TRANSPORT_MAPPED_H
#define MGI_TRANSPORT_MAPPED_H

#include "device/gpu.h"

/* Fastest first, and in the order of the choices of MGI_TRANSPORTS. */
typedef enum mgi_transport {
    MGI_TRANSPORT_PEER, /* Rings in the receiving GPU's memory. */
    MGI_TRANSPORT_HOST, /* Rings in host memory, pinned if a GPU uses them. */
    MGI_TRANSPORT_COUNT
} mgi_transport_t;

const char *mgi_transport_name(mgi_transport_t transport);

/* Readies a transport between two devices (ordinals, or MGI_CPU), or records why it cannot be. */
mgi_status_t mgi_transport_connect(mgi_transport_t transport, const mgi_gpu_ops_t *ops,
                                   uint64_t allowed, int a, int b);

/* Readies the fastest transport in the mask `allowed`. It serves both directions. */
mgi_status_t mgi_transport_choose(const mgi_gpu_ops_t *ops, uint64_t allowed, int a, int b,
                                  mgi_transport_t *chosen);

#endif
