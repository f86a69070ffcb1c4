/*
 * Moves a channel's batches between ranks that share no memory.
 *
 * To an endpoint it looks like any other: it receives from a ring to each distant destination, the
 * *outlets*, and sends what comes from all distant sources through one ring, the *inlet*. Each
 * stream is a thread with a share of the lanes, and its own pipe to every partner.
 */
#ifndef MGI_FLOW_FLOW_H
#define MGI_FLOW_FLOW_H

#include "device/gpu.h"
#include "flow/directory.h"
#include "transport/pipe.h"

#include <mgi/detail/layout.h>

#define MGI_MAX_STREAMS 16

/* Pinned buffers of each stream: while the copy engine fills one, the NIC sends another. */
#define MGI_STAGING_BUFFERS 3U

/* One of this rank's endpoints. */
typedef struct mgi_flow_end {
    int endpoint;
    mgi_link_t inlet;
    const mgi_link_t *outlets; /* By destination; with no heads where there is none. */
    uint64_t *cell_users;      /* Of the outlets' pool. */
} mgi_flow_end_t;

typedef struct mgi_flow_design {
    const mgi_directory_t *directory;
    const mgi_gpu_ops_t *gpu;
    mgi_shape_t shape;
    uint32_t outlet_cells;
    uint32_t streams;
    char *staging; /* mgi_staging_bytes() for each stream. */
    bool has_gpu_source;
    const mgi_flow_end_t *ends;
    int end_count;

    /* On a stream's thread, with the last error. */
    void (*fail)(void *context, uint32_t transfer, mgi_status_t status);
    void *context;
} mgi_flow_design_t;

/* One more buffer takes what is left of a failed transfer. */
static inline uint64_t mgi_staging_bytes(bool has_gpu_source)
{
    return (uint64_t)(has_gpu_source ? MGI_STAGING_BUFFERS + 1 : 1) * MGI_CELL_BYTES;
}

typedef struct mgi_flow mgi_flow_t;

/* The design's ends must last until the flow has started. Destroy it even on failure. */
mgi_status_t mgi_flow_create(const mgi_flow_design_t *design, mgi_flow_t **out);

/* Adds a pipe to stream `index`, and takes the socket. A stream's first pipe of a kind decides its
 * `devices`. */
mgi_status_t mgi_flow_connect(mgi_flow_t *flow, uint32_t index, int rank, const mgi_pipe_ops_t *ops,
                              const char *devices, int socket, mgi_patience_t patience);

mgi_status_t mgi_flow_start(mgi_flow_t *flow);

/* These two never wait. Batches of that transfer and earlier ones are dropped once abandoned. */
void mgi_flow_begin(mgi_flow_t *flow, uint32_t transfer, uint32_t row_bytes);
void mgi_flow_abandon(mgi_flow_t *flow, uint32_t transfer);

/* Accepts NULL. */
void mgi_flow_destroy(mgi_flow_t *flow);

#endif
