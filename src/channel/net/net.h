/*
 * Moves a channel's batches between ranks that share no memory, as a service of the network engine.
 *
 * To an endpoint, the network looks like one more endpoint. It consumes a *send ring* for each
 * remote destination, and delivers the batches of all remote sources through one *receive ring*.
 * Each *stream* handles a share of the lanes, on one of the engine's threads.
 */
#ifndef MGI_CHANNEL_NET_NET_H
#define MGI_CHANNEL_NET_NET_H

#include "base/timeline.h"
#include "rail/engine.h"

#include <mgi/detail/layout.h>

/* A rank that this one has staged links with. */
typedef struct mgi_net_peer {
    int rank;
    bool has_source; /* It has a source that sends to this rank over the network. */
    mgi_rail_list_t rails;
    const char *names[MGI_MAX_RAILS];
    uint32_t planned_rails; /* A mask of the rails to connect at once, even if they are spare. */
    _Atomic uint32_t streams_down[MGI_MAX_RAILS];
} mgi_net_peer_t;

/* One of this rank's endpoints. */
typedef struct mgi_net_endpoint {
    int endpoint;
    mgi_link_t receive_ring;
    const mgi_link_t *send_rings;     /* By destination; `heads` is NULL if there is no ring. */
    uint64_t *large_slot_users;       /* For the send rings' large slots. */
    _Atomic uint32_t *const *weights; /* By destination, then rail; NULL where there is one rail. */
} mgi_net_endpoint_t;

typedef struct mgi_channel_net_config {
    mgi_engine_t *engine;
    mgi_timeline_t *timeline;
    uint32_t channel;
    mgi_shape_t shape;
    uint32_t send_ring_large_slots;
    uint32_t streams;
    mgi_scheduler_t scheduler; /* MGI_SCHEDULER_WEIGHTED if the caller supplies weights. */
    mgi_memory_mode_t mode;    /* Unless it is MGI_MODE_HOST, the rings' slots are in GPU memory. */

    const mgi_net_endpoint_t *endpoints;
    int endpoint_count;
    mgi_net_peer_t *peers;
    uint32_t peer_count;

    /* Called on a stream's thread, with the last error set. */
    void (*fail)(void *context, uint32_t transfer, mgi_status_t status);
    void *context;
} mgi_channel_net_config_t;

typedef struct mgi_channel_net mgi_channel_net_t;

/* Everything that `config` points to must outlive the result. Destroy it even on failure. */
mgi_status_t mgi_channel_net_create(const mgi_channel_net_config_t *config,
                                    mgi_channel_net_t **out);

/* Starts connecting. The peers' rails must be final. */
mgi_status_t mgi_channel_net_start(mgi_channel_net_t *net);

/*
 * Returns MGI_AGAIN until every stream has a rail to each peer. On failure `rank` is the
 * unreachable peer, and MGI_ERR_NO_ROUTE means that UCX failed.
 */
mgi_status_t mgi_channel_net_check_connected(mgi_channel_net_t *net, int *rank);

/* Neither blocks. Abandoning drops the batches of `transfer` and of earlier transfers. */
void mgi_channel_net_begin(mgi_channel_net_t *net, uint32_t transfer, uint32_t row_bytes);
void mgi_channel_net_abandon(mgi_channel_net_t *net, uint32_t transfer);

/* When the network last delayed rows to or from this rank; or 0. */
uint64_t mgi_channel_net_delayed_at(const mgi_channel_net_t *net);

/* Fills in one rail's counters, for the source and destination in `stats`. */
void mgi_channel_net_count(const mgi_channel_net_t *net, uint32_t transfer, uint32_t rail,
                           mgi_path_stats_t *stats);

/* Accepts NULL. */
void mgi_channel_net_destroy(mgi_channel_net_t *net);

#endif
