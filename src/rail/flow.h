/* What a service sees of the engine. All of it is under its proxy's lock. */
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

/* How some of a flow's packets are shared among its rails. The arrays are by rail. */
typedef struct mgi_schedule {
    mgi_scheduler_t scheduler;
    const _Atomic uint32_t *weights;
    mgi_rail_counters_t *counters;
    uint64_t bytes; /* The first few take the best direct rail. */
    double clock, *due;
} mgi_schedule_t;

/* Packets that must arrive in order. They keep to one rail, and take another if that fails. */
typedef struct mgi_order {
    uint32_t preferred, current;
    uint32_t in_flight, waiting;
} mgi_order_t;

/* The start of a service's own struct. It lasts until it is acknowledged or cancelled. */
typedef struct mgi_packet {
    /* The service's, to set before it chooses a rail. */
    mgi_schedule_t *schedule; /* Or NULL. */
    mgi_order_t *order;       /* Or NULL. */
    uint32_t allowed_rails;   /* A mask. */
    bool is_urgent;           /* It is short, heeds no window, and needs no prompt answer. */

    /*
     * A put or get takes a connection only once the peer has accepted this flow on it. So a peer
     * that closes the flow and then its connections is safe from it.
     */
    bool is_rma;

    /* And before it sends. */
    uint64_t bytes, payload_bytes;
    uint32_t batches;

    struct mgi_packet *next;
    mgi_flow_t *flow;
    enum { MGI_PACKET_FREE, MGI_PACKET_WAITING, MGI_PACKET_IN_FLIGHT } state;
    uint64_t serial;
    uint32_t slot, attempt, rail;
    bool was_lost;
} mgi_packet_t;

/* One attempt at a packet, as its service fills it in. */
typedef struct mgi_outgoing {
    char *meta; /* Room for MGI_MAX_META_BYTES. */
    uint32_t meta_bytes;
    struct iovec *segments; /* Room for MGI_MAX_BODY_SEGMENTS. */
    uint32_t segment_count;
    mgi_rma_t rma; /* If it has a key, it takes the place of the rest. */
} mgi_outgoing_t;

/* ---- Receiving ----------------------------------------------------------------------------- */

typedef struct mgi_incoming {
    mgi_flow_t *flow; /* NULL while nobody wants it. */
    mgi_rail_t *rail;
    const char *meta;
    uint32_t meta_bytes;
    struct iovec segments[MGI_MAX_BODY_SEGMENTS]; /* One that is given no place is dropped. */
    uint32_t segment_count;
    uint32_t delivered, placed; /* Its first segments; the first maybe by an earlier attempt. */
    alignas(16) char state[MGI_INCOMING_STATE_BYTES]; /* The service's, from placing to its end. */
} mgi_incoming_t;

/* ---- Services and flows -------------------------------------------------------------------- */

typedef struct mgi_service mgi_service_t;

typedef struct mgi_service_ops {
    size_t packet_bytes;

    /* Sends what it can, and gives whether anything moved. */
    bool (*progress)(mgi_service_t *service);

    void (*load)(mgi_packet_t *packet, mgi_outgoing_t *outgoing);   /* For each attempt. */
    void (*release)(mgi_packet_t *packet);                          /* It has been delivered. */
    void (*abandon_rma)(mgi_packet_t *packet, uint32_t generation); /* Its connection has closed. */

    /*
     * Raises `placed` past one or more segments, or to the end if there are none left. Gives
     * MGI_AGAIN while there is no room, and an error if the packet makes no sense. If it holds up
     * others the packet is refused, and its sender asks `has_room` until it may go on.
     */
    mgi_status_t (*place)(mgi_incoming_t *incoming);
    bool (*has_room)(mgi_flow_t *flow);

    /* What was placed has arrived; or never will, nor is it waited for. */
    void (*commit)(mgi_incoming_t *incoming);
    void (*abort)(mgi_incoming_t *incoming);

    /* No rail has been heard for the heartbeat time-out, or none can be. With the last error. */
    void (*lose)(mgi_flow_t *flow);
} mgi_service_ops_t;

struct mgi_service {
    const mgi_service_ops_t *ops;
    uint32_t number;    /* The same on every rank, and never used again. */
    mgi_flow_t **flows; /* By rank; NULL where there is none. */
    bool is_active;     /* It waits for packets or answers, and must be polled. */
    bool keeps_alive;   /* Its peers are watched even while it is idle. */

    mgi_proxy_t *proxy;
    mgi_service_t *next;
};

typedef struct mgi_flow_rail {
    mgi_rail_t *rail;
    bool is_spare;
    bool is_wanted;               /* Even if it is spare. */
    uint32_t accepted_generation; /* Of the connection on which the peer last took a packet. */
} mgi_flow_rail_t;

struct mgi_flow {
    mgi_service_t *service;
    int rank;
    mgi_flow_rail_t *rails;
    uint32_t rail_count, main_count;
    bool is_needed;    /* The service's: its rails must work, though no packet may be in use. */
    bool only_listens; /* The service's: any rail that the peer chooses will do. */

    uint64_t active_since, failing_since, troubled_at, first_up_at;

    mgi_packet_t **packets; /* By slot. */
    mgi_packet_t *free, *waiting;
    uint32_t packet_count, in_use, in_flight;
    uint64_t serial;

    /* After a refusal it probes, and then sends ever more at a time. */
    uint32_t epoch, limit;
    uint64_t paused_at, probe_at;
    mgi_packet_t probe;

    struct mgi_slot *slots; /* The peer's packets. */
    uint32_t slot_count, min_epoch, refusals;
};

/* Detaching closes its flows. After that no rail touches the service's memory. */
void mgi_service_attach(mgi_service_t *service, mgi_proxy_t *proxy);
void mgi_service_detach(mgi_service_t *service);

/* It connects on first use. The flow must not move until it is closed. */
mgi_status_t mgi_flow_open(mgi_flow_t *flow, mgi_service_t *service, int rank,
                           const mgi_rail_list_t *rails);

/* Cancels all that it holds, and refuses what comes. It may be done again. */
void mgi_flow_close(mgi_flow_t *flow);

mgi_status_t mgi_flow_add_rail(mgi_flow_t *flow, const mgi_rail_path_t *path, bool is_spare);

/* Puts another path in the place of one that has nothing in flight. */
mgi_status_t mgi_flow_replace_rail(mgi_flow_t *flow, uint32_t index, const mgi_rail_path_t *path);

/* Makes it needed, where the peer does the same at about this time. The higher rank calls. */
void mgi_flow_connect(mgi_flow_t *flow);

/*
 * MGI_AGAIN until a rail is up, and others have had a moment; those that are late join when they
 * can. MGI_ERR_NO_ROUTE if UCX fails on all.
 */
mgi_status_t mgi_flow_check_connected(mgi_flow_t *flow);

void mgi_flow_need(mgi_flow_t *flow, bool is_needed);

/* Asks for acknowledgements now. */
void mgi_flow_ping(mgi_flow_t *flow);

/* A free packet to describe, which need not be sent; or NULL while none may go. */
mgi_packet_t *mgi_packet_prepare(mgi_flow_t *flow);

/* The index of the rail on which it could go now; or MGI_NONE. */
uint32_t mgi_packet_choose_rail(const mgi_packet_t *packet);
void mgi_packet_send(mgi_packet_t *packet, uint32_t index);

/*
 * No rail touches its memory after these. Over TCP the rail stays open. Over UCX it closes if what
 * is under way does not end within a moment.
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
    const char *why;            /* It last failed. */
} mgi_rail_state_t;

mgi_rail_state_t mgi_flow_rail(const mgi_flow_t *flow, uint32_t index);

const mgi_rail_path_t *mgi_rail_path(const mgi_rail_t *rail);

/* MGI_MAX_SEGMENT_BYTES that belong to the packet that is being loaded, or placed; or NULL. */
char *mgi_rail_buffer(mgi_rail_t *rail, bool is_outgoing);

/* Closes its connection, with the last error. Nothing is lost. */
void mgi_rail_close(mgi_rail_t *rail);

#endif
