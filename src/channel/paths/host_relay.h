/* Relays batches on a host thread, and paces emulated links at the topology's rates. */
#ifndef MGI_CHANNEL_PATHS_HOST_RELAY_H
#define MGI_CHANNEL_PATHS_HOST_RELAY_H

#include "base/pool.h"

#include <mgi/detail/layout.h>

/* An emulated edge: a FIFO queue with a fixed rate. */
typedef struct mgi_paced_edge {
    double ns_per_byte;
    uint64_t free_at;
} mgi_paced_edge_t;

typedef struct mgi_host_relay {
    mgi_relay_t rings; /* With no slots, only headers are forwarded, after the emulated delay. */
    mgi_paced_edge_t **edges;
    uint32_t edge_count;
    struct mgi_booking {
        uint64_t stamp, due_at;
    } * bookings; /* By slot, if it has edges. */
} mgi_host_relay_t;

typedef MGI_LIST(mgi_host_relay_t) mgi_host_relays_t;

/*
 * Polls every slot once, and forwards the batches that are due. Drops those of transfers before
 * `transfer`. Returns whether anything was forwarded.
 */
bool mgi_host_relay_progress(const mgi_host_relay_t *relay, const mgi_shape_t *shape,
                             uint32_t transfer, uint64_t now);

#endif
