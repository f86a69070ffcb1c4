/* The engine's interface for services. Everything here needs the proxy's lock. */
#ifndef MGI_RAIL_FLOW_H
#define MGI_RAIL_FLOW_H

#include "base/pool.h"
#include "rail/engine.h"
#include "rail/packet.h"

#define MGI_ALL_RAILS UINT32_MAX
#define MGI_INCOMING_STATE_BYTES 1600

typedef struct mgi_flow mgi_flow_t;
typedef struct mgi_rail mgi_rail_t;

/* ---- Sending ------------------------------------------------------------------------------- */

/* Any thread may read these. */
typedef struct mgi_rail_counters {
    _Atomic uint64_t bytes, batches, delivered_batches, stalled_ns, resent_bytes;
} mgi_rail_counters_t;

/* Shares some of a flow's packets among its rails. The arrays are indexed by rail. */
typedef struct mgi_schedule {
    mgi_scheduler_t scheduler;
    const _Atomic uint32_t *weights;
    mgi_rail_counters_t *counters;
    uint64_t bytes; /* Sent so far. The first MGI_DIRECT_BYTES take the best direct rail. */
    double clock, *due;
} mgi_schedule_t;

/* A sequence of packets that must arrive in order. They use one rail, and switch if it fails. */
typedef struct mgi_order {
    uint32_t preferred, current;
    uint32_t in_flight, waiting;
} mgi_order_t;

/* The base of a service's packet struct. It is in use until acknowledged or cancelled. */
typedef struct mgi_packet {
    /* The service sets these before choosing a rail. */
    mgi_schedule_t *schedule; /* Or NULL. */
    mgi_order_t *order;       /* Or NULL. */
    uint32_t allowed_rails;   /* A mask. */
    bool is_urgent; /* Short: it ignores the window, and needs no prompt acknowledgement. */

    /*
     * A put or get uses a connection only after the peer has accepted this flow on it. So none can
     * reach a peer that has closed the flow and then its connections.
     */
    bool is_rma;

    /* The service sets these before sending. */
    uint64_t bytes, payload_bytes;
    uint32_t batches;

    struct mgi_packet *next;
    mgi_flow_t *flow;
    enum { MGI_PACKET_FREE, MGI_PACKET_WAITING, MGI_PACKET_IN_FLIGHT } state;
    uint64_t serial;
    uint32_t slot, attempt, rail;
    bool was_lost;
} mgi_packet_t;

/* One transmission of a packet. The service fills it in. */
typedef struct mgi_outgoing {
    char *meta; /* Room for MGI_MAX_META_BYTES. */
    uint32_t meta_bytes;
    struct iovec *segments; /* Room for MGI_MAX_BODY_SEGMENTS. */
    uint32_t segment_count;
    mgi_rma_t rma; /* If this has a key, it is performed instead of a send. */
} mgi_outgoing_t;

/* ---- Receiving ----------------------------------------------------------------------------- */

typedef struct mgi_incoming {
    mgi_flow_t *flow; /* NULL if the packet is being dropped. */
    mgi_rail_t *rail;
    const char *meta;
    uint32_t meta_bytes;
    struct iovec segments[MGI_MAX_BODY_SEGMENTS]; /* One that is given no buffer is dropped. */
    uint32_t segment_count;
    /* Counts of leading segments. An earlier attempt may have delivered some. */
    uint32_t delivered, placed;
    /* For the service, from `place` until `commit` or `abort`. */
    alignas(16) char state[MGI_INCOMING_STATE_BYTES];
} mgi_incoming_t;

/* ---- Services and flows -------------------------------------------------------------------- */

typedef struct mgi_service mgi_service_t;

typedef struct mgi_service_ops {
    size_t packet_bytes;

    /* Sends what it can, and returns whether anything moved. */
    bool (*progress)(mgi_service_t *service);

    void (*load)(mgi_packet_t *packet, mgi_outgoing_t *outgoing); /* For each attempt. */
    void (*release)(mgi_packet_t *packet); /* The packet has been delivered. */
    /* The put's or get's connection has closed. */
    void (*abandon_rma)(mgi_packet_t *packet, uint32_t generation);

    /*
     * `place` assigns buffers to one or more segments, if any remain, and advances `placed` past
     * them. It returns MGI_AGAIN while there is no room, and an error for a malformed packet. If
     * waiting would block other flows, the packet is refused, and the sender probes until
     * `has_room` is true.
     */
    mgi_status_t (*place)(mgi_incoming_t *incoming);
    bool (*has_room)(mgi_flow_t *flow);

    /*
     * `commit`: the placed segments have arrived. `abort`: they never will, or are no longer
     * wanted.
     */
    void (*commit)(mgi_incoming_t *incoming);
    void (*abort)(mgi_incoming_t *incoming);

    /*
     * All rails have been silent for the heartbeat time-out, or none can connect. Sees the last
     * error.
     */
    void (*lose)(mgi_flow_t *flow);
} mgi_service_ops_t;

struct mgi_service {
    const mgi_service_ops_t *ops;
    uint32_t number;    /* The same on every rank, and never used again. */
    mgi_flow_t **flows; /* By rank; NULL where there is none. */
    bool is_active;     /* It expects packets or acknowledgements, and must be polled. */
    bool keeps_alive;   /* Its peers are watched even while it is idle. */

    mgi_proxy_t *proxy;
    mgi_service_t *next;
};

typedef struct mgi_flow_rail {
    mgi_rail_t *rail;
    bool is_spare;
    bool is_wanted;               /* Connect it even if it is spare. */
    uint32_t accepted_generation; /* Of the connection on which the peer last took a packet. */
} mgi_flow_rail_t;

struct mgi_flow {
    mgi_service_t *service;
    int rank;
    mgi_flow_rail_t *rails;
    uint32_t rail_count, main_count;
    bool is_needed;    /* Set by the service: keep the rails working, even with no packet in use. */
    bool only_listens; /* Set by the service: any rail that the peer chooses will do. */

    uint64_t active_since, failing_since, delayed_at, first_up_at;

    mgi_packet_t **packets; /* By slot. */
    mgi_packet_t *free, *waiting;
    uint32_t packet_count, in_use, in_flight;
    uint64_t serial;

    /* After a refusal the flow probes, and then raises `limit` gradually. */
    uint32_t epoch, limit;
    uint64_t paused_at, probe_at;
    mgi_packet_t probe;

    struct mgi_slot *slots; /* The peer's packets. */
    uint32_t slot_count, min_epoch, refusals;
};

/* Detaching closes the service's flows. After that no rail touches the service's memory. */
void mgi_service_attach(mgi_service_t *service, mgi_proxy_t *proxy);
void mgi_service_detach(mgi_service_t *service);

/* Rails connect on first use. The flow must not move until it is closed. */
mgi_status_t mgi_flow_open(mgi_flow_t *flow, mgi_service_t *service, int rank,
                           const mgi_rail_list_t *rails);

/* Cancels the flow's packets, and refuses incoming ones from then on. Idempotent. */
void mgi_flow_close(mgi_flow_t *flow);

mgi_status_t mgi_flow_add_rail(mgi_flow_t *flow, const mgi_rail_path_t *path, bool is_spare);

/* Replaces the path of a rail that has nothing in flight. */
mgi_status_t mgi_flow_replace_rail(mgi_flow_t *flow, uint32_t index, const mgi_rail_path_t *path);

/*
 * Marks the flow as needed, when the peer does so at about the same time. The higher rank connects.
 */
void mgi_flow_connect(mgi_flow_t *flow);

/*
 * Returns MGI_AGAIN until one rail is up and the others have had a grace period. Late rails join
 * when they can. Returns MGI_ERR_NO_ROUTE if UCX fails on all rails.
 */
mgi_status_t mgi_flow_check_connected(mgi_flow_t *flow);

void mgi_flow_need(mgi_flow_t *flow, bool is_needed);

/* Asks for acknowledgements now. */
void mgi_flow_ping(mgi_flow_t *flow);

/* Returns a free packet to fill in, or NULL if the flow cannot send now. It need not be sent. */
mgi_packet_t *mgi_packet_prepare(mgi_flow_t *flow);

/* Returns the index of a rail that can take the packet now; or MGI_NONE. */
uint32_t mgi_packet_choose_rail(const mgi_packet_t *packet);
void mgi_packet_send(mgi_packet_t *packet, uint32_t index);

/*
 * After these, no rail touches the packet's memory. Over TCP the rail stays open. Over UCX it is
 * closed unless the operation in flight completes promptly.
 */
void mgi_packet_cancel(mgi_packet_t *packet);
void mgi_flow_cancel_incoming(mgi_flow_t *flow,
                              bool (*matches)(const mgi_incoming_t *incoming, const void *context),
                              const void *context);

/* ---- Rails --------------------------------------------------------------------------------- */

typedef struct mgi_rail_state {
    bool is_up;
    bool is_failing; /* It has failed and not come back, or is overdue. */
    uint32_t generation, failures;
    uint64_t window_bytes;
    const mgi_rail_path_t *path;
    mgi_ucx_context_t *context; /* Once it has connected over UCX. */
    const char *why;            /* The reason for its latest failure. */
} mgi_rail_state_t;

mgi_rail_state_t mgi_flow_rail(const mgi_flow_t *flow, uint32_t index);

const mgi_rail_path_t *mgi_rail_path(const mgi_rail_t *rail);

/* Returns MGI_MAX_SEGMENT_BYTES of scratch for the packet being loaded or placed; or NULL. */
char *mgi_rail_buffer(mgi_rail_t *rail, bool is_outgoing);

/* Closes the rail's connection, with the last error as the reason. Its packets are sent again. */
void mgi_rail_close(mgi_rail_t *rail);

#endif
