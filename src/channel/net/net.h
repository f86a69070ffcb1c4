/*
 * Moves a channel's batches between ranks that share no memory, as a service of the network engine.
 *
 * To an endpoint it looks like any other: it receives from a ring to each distant destination, the
 * *send rings*, and sends what comes from all distant sources through one ring, the *receive ring*.
 * Each *stream* is a share of the lanes, on one of the engine's threads.
 */
#ifndef MGI_CHANNEL_NET_NET_H
#define MGI_CHANNEL_NET_NET_H

#include "base/timeline.h"
#include "rail/engine.h"

#include <mgi/detail/layout.h>

/* A rank that this one has staged links with. */
typedef struct mgi_net_peer {
    int rank;
    bool has_source; /* That sends to this rank over the network. */
    mgi_rail_list_t rails;
    const char *names[MGI_MAX_RAILS];
    uint32_t planned_rails; /* A mask of those that are connected at once, even if spare. */
    _Atomic uint32_t streams_down[MGI_MAX_RAILS];
} mgi_net_peer_t;

/* One of this rank's endpoints. */
typedef struct mgi_net_endpoint {
    int endpoint;
    mgi_link_t receive_ring;
    const mgi_link_t *send_rings;     /* By destination; with no heads where there is none. */
    uint64_t *large_slot_users;       /* Of the send rings' pool. */
    _Atomic uint32_t *const *weights; /* By destination, then rail; NULL where there is one rail. */
} mgi_net_endpoint_t;

typedef struct mgi_channel_net_config {
    mgi_engine_t *engine;
    mgi_timeline_t *timeline;
    uint32_t channel;
    mgi_shape_t shape;
    uint32_t send_ring_large_slots;
    uint32_t streams;
    mgi_scheduler_t scheduler; /* A caller's weights are followed as MGI_SCHEDULER_WEIGHTED's. */
    mgi_memory_mode_t
        mode; /* Unless it is the host's, send rings and receive rings lie in the GPU. */

    const mgi_net_endpoint_t *endpoints;
    int endpoint_count;
    mgi_net_peer_t *peers;
    uint32_t peer_count;

    /* On a stream's thread, with the last error. */
    void (*fail)(void *context, uint32_t transfer, mgi_status_t status);
    void *context;
} mgi_channel_net_config_t;

typedef struct mgi_channel_net mgi_channel_net_t;

/* All that the configuration points to must outlive it. Destroy it even on failure. */
mgi_status_t mgi_channel_net_create(const mgi_channel_net_config_t *config,
                                    mgi_channel_net_t **out);

/* Starts to connect, once the peers' rails are final. */
mgi_status_t mgi_channel_net_start(mgi_channel_net_t *net);

/*
 * MGI_AGAIN until every stream has a rail to each peer. On failure `rank` is the one that was not
 * reached, and MGI_ERR_NO_ROUTE means that UCX was at fault.
 */
mgi_status_t mgi_channel_net_check_connected(mgi_channel_net_t *net, int *rank);

/* These never wait. Batches of that transfer and earlier ones are dropped once abandoned. */
void mgi_channel_net_begin(mgi_channel_net_t *net, uint32_t transfer, uint32_t row_bytes);
void mgi_channel_net_abandon(mgi_channel_net_t *net, uint32_t transfer);

/* When the network last held this rank's rows up, or those that it waits for; or 0. */
uint64_t mgi_channel_net_troubled_at(const mgi_channel_net_t *net);

/* Fills in the counts of one rail of `stats`' pair. */
void mgi_channel_net_count(const mgi_channel_net_t *net, uint32_t transfer, uint32_t rail,
                           mgi_path_stats_t *stats);

/* Accepts NULL. */
void mgi_channel_net_destroy(mgi_channel_net_t *net);

#endif
