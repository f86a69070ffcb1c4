/* Relaying on a host thread, and pacing links as a topology's rates say. */
#ifndef MGI_CHANNEL_PATHS_HOST_RELAY_H
#define MGI_CHANNEL_PATHS_HOST_RELAY_H

#include "base/pool.h"

#include <mgi/detail/layout.h>

/* An emulated edge: a queue that serves one byte after another. */
typedef struct mgi_paced_edge {
    double ns_per_byte;
    uint64_t free_at;
} mgi_paced_edge_t;

typedef struct mgi_host_relay {
    mgi_relay_t
        rings; /* With no slots it passes only headers on, once their edges have carried them. */
    mgi_paced_edge_t **edges;
    uint32_t edge_count;
    struct mgi_booking {
        uint64_t stamp, due_at;
    } * bookings; /* By slot, if it has edges. */
} mgi_host_relay_t;

typedef MGI_LIST(mgi_host_relay_t) mgi_host_relays_t;

/*
 * Looks at every slot once, and passes on what is due, unless it is of a transfer before
 * `transfer`. Gives whether anything moved.
 */
bool mgi_host_relay_progress(const mgi_host_relay_t *relay, const mgi_shape_t *shape,
                             uint32_t transfer, uint64_t now);

#endif
