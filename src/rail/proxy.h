/*
 * A proxy's internals. Times are on the proxy's clock. Each `progress` returns whether anything
 * moved.
 */
#ifndef MGI_RAIL_PROXY_H
#define MGI_RAIL_PROXY_H

#include "rail/flow.h"
#include "rail/window.h"

/* One bit of a header's `refused` for each. */
#define MGI_MAX_IN_FLIGHT 64U

#define MGI_PINGS_EACH_SILENCE 8
#define MGI_FIRST_BACK_OFF_MS 10

/* The part of a hello that identifies the rail being connected. */
typedef struct mgi_connect_request {
    uint32_t generation;
    uint8_t proxy, hop;
    mgi_rail_path_t path; /* Starts at the rank that initiated the connection. */
} mgi_connect_request_t;

_Static_assert(sizeof(mgi_connect_request_t) <= sizeof(((mgi_hello_t *)NULL)->rail), "it must fit");

typedef struct mgi_connector {
    mgi_connect_attempt_t attempt;
    mgi_readiness_t readiness;
    uint64_t connect_by, check_at;
} mgi_connector_t;

/* A packet in flight on a connection. */
typedef struct mgi_sent {
    mgi_packet_t *packet; /* NULL if it was cancelled. */
    uint64_t bytes, sent_at;
    bool had_little_room, is_refused;
} mgi_sent_t;

/* The peer's latest packet in one slot. */
typedef struct mgi_slot {
    uint64_t serial;
    mgi_rail_t *rail; /* The rail that is receiving it now; or NULL. */
    uint32_t delivered;
    bool is_complete;
} mgi_slot_t;

/* The state of a rail's current connection. */
typedef struct mgi_rail_io {
    mgi_conn_t *conn;
    uint64_t arrivals;
    char *buffers[2], *spill;
    bool has_started, owes_ack, owes_ping;

    /* Packet counts since the connection opened. */
    uint32_t sent, acked, retired;
    uint32_t rma_mask, out_segment_count;
    mgi_sent_t in_flight[MGI_MAX_IN_FLIGHT], rmas[MGI_MAX_RMAS];
    mgi_window_t window;
    uint64_t full_since, stalled_ns;
    mgi_packet_header_t out_header;
    mgi_packet_table_t out_table;
    struct iovec out_segments[MGI_MAX_SEGMENTS];

    enum { MGI_AT_HEADER, MGI_AT_TABLE, MGI_AT_SEGMENTS, MGI_AT_PLACING } step;
    uint32_t read, in_segment_count;
    bool is_refusing;
    bool is_repeat; /* The segments that are being read were delivered by an earlier attempt. */
    uint64_t refused, blocked_since;
    mgi_packet_header_t in_header;
    mgi_packet_table_t in_table;
    mgi_incoming_t incoming;
    struct iovec in_segments[MGI_MAX_BODY_SEGMENTS];
} mgi_rail_io_t;

struct mgi_rail {
    mgi_rail_t *next;
    mgi_proxy_t *proxy;
    mgi_rail_path_t path;
    int rank;
    uint32_t users;
    mgi_ucx_context_t *context; /* Of its latest connection; or NULL. */

    mgi_rail_io_t *io; /* NULL while it has no connection. */
    bool is_up;        /* The peer has been heard on the current connection. */
    bool is_remote;    /* It leaves this host. */
    bool has_been_up, is_wanted, is_suspect, is_logged_as_down;
    bool has_been_refused; /* The peer's process has ended, or considers this rank lost. */

    /* Of two competing connections, both ends keep the one with the greater generation. */
    uint32_t generation, connect_generation;
    mgi_connector_t connector;
    uint32_t address_index, failures,
        refusals; /* `failures` and `refusals` are consecutive counts. */
    const mgi_address_t *answered_at;
    uint64_t reconnect_at, back_off_ms;

    uint64_t heard_at, reached_at, last_sent_at;
    uint64_t asked_at; /* Since when the peer has owed an answer; or 0. */
    uint64_t suspected_at, down_at;
    mgi_status_t failure; /* The latest. */
    char why[200];
};

/* What the latest check found out about one rank. */
typedef struct mgi_peer_watch {
    bool is_watched, is_busy;
    uint64_t heard_at;
} mgi_peer_watch_t;

struct mgi_proxy {
    mgi_engine_t *engine;
    uint32_t index;
    pthread_mutex_t lock;
    atomic_int contenders;
    bool needs_gpu, is_in_gpu;

    mgi_poller_t poller;
    int doorbell;
    _Atomic(struct mgi_accepted *) accepted; /* Newest first. */
    char *drain;

    mgi_service_t *services;
    mgi_rail_t *rails;
    struct mgi_relay_pair *relays;
    mgi_peer_watch_t *peers;   /* By rank. */
    uint32_t changes, waiting; /* `waiting` counts packets that must be sent again. */

    uint64_t now, suspended_ns, busy_at;
    _Atomic uint64_t check_at, driver_wakes_at;
    atomic_bool may_have_work; /* Work may remain whose events have been consumed already. */

    pthread_t thread;
    bool has_thread;
    atomic_bool is_stopping;
};

#define MGI_EACH_RAIL(rail, proxy)                                                                 \
    for (mgi_rail_t * (rail) = (proxy)->rails; (rail); (rail) = (rail)->next)

#define MGI_EACH_FLOW_RAIL(entry, flow)                                                            \
    for (mgi_flow_rail_t * (entry) = (flow)->rails;                                                \
         (entry) && (entry) < (flow)->rails + (flow)->rail_count; (entry)++)

static inline void mgi_proxy_check_by(mgi_proxy_t *proxy, uint64_t instant)
{
    if (instant < atomic_load_explicit(&proxy->check_at, memory_order_relaxed))
        proxy->check_at = instant;
}

static inline bool mgi_has_passed(const mgi_proxy_t *proxy, uint64_t since, uint64_t ms)
{
    return since && proxy->now >= mgi_after_ms(since, ms);
}

/* The silence time-out may be infinite, but the ping interval must not be. */
static inline uint64_t mgi_ping_ms(const mgi_engine_t *engine)
{
    return mgi_min(mgi_min(engine->silence_ms, engine->heartbeat_ms), MGI_HANDSHAKE_MS) /
           MGI_PINGS_EACH_SILENCE;
}

static inline bool mgi_connector_is_busy(const mgi_connector_t *connector)
{
    return connector->attempt.step != MGI_NOT_CONNECTING;
}

static inline bool mgi_rail_is_failing(const mgi_rail_t *rail)
{
    return rail->is_suspect || (!rail->is_up && rail->failures);
}

/* Whether this rank is higher than the rail's peer. */
static inline bool mgi_rail_is_higher(const mgi_rail_t *rail)
{
    return rail->proxy->engine->peer_table->rank > rail->rank;
}

static inline double mgi_schedule_weight(const mgi_schedule_t *schedule, uint32_t rail)
{
    return schedule && schedule->weights
               ? atomic_load_explicit(&schedule->weights[rail], memory_order_relaxed)
               : 0;
}

static inline mgi_sent_t *mgi_io_in_flight(mgi_rail_io_t *io, uint32_t number)
{
    return &io->in_flight[number % MGI_MAX_IN_FLIGHT];
}

/* Whether the transport still holds the buffers of packet `number`. */
static inline bool mgi_io_is_sending(const mgi_rail_io_t *io, uint32_t number)
{
    return number + 1 == io->sent && io->conn->is_sending && io->out_header.serial;
}

/* The slot that the rail is filling; or NULL. */
static inline mgi_slot_t *mgi_rail_incoming_slot(const mgi_rail_t *rail)
{
    const mgi_flow_t *flow = rail->io->incoming.flow;
    mgi_slot_t *slot = flow ? &flow->slots[rail->io->in_header.slot] : NULL;
    return slot && slot->rail == rail ? slot : NULL;
}

/* Detaches the incoming packet from its flow. Any remaining segments are dropped. */
static inline void mgi_rail_detach_incoming(mgi_rail_t *rail, bool is_complete)
{
    mgi_slot_t *slot = mgi_rail_incoming_slot(rail);
    if (slot) {
        slot->rail = NULL;
        slot->is_complete = is_complete;
    }
    rail->io->incoming.flow = NULL;
    rail->io->blocked_since = 0;
}

/*
 * The files are listed from the bottom up: each calls only earlier ones. cancel.c, flow.c and
 * engine.c, which declare nothing here, are above them.
 */

/* proxy.c */
void mgi_proxy_enter_gpu(mgi_proxy_t *proxy);
void mgi_proxy_on_locked(mgi_proxy_t *proxy); /* Call just after taking the lock. */

/* connect.c. `address_index` selects an address of the peer, and is advanced past unusable ones. */
uint32_t mgi_connect_address_count(const mgi_proxy_t *proxy, const mgi_connect_request_t *request);
mgi_status_t mgi_connector_begin(mgi_proxy_t *proxy, mgi_connector_t *connector,
                                 const mgi_connect_request_t *request, uint32_t *address_index);
mgi_status_t mgi_connector_poll(mgi_proxy_t *proxy, mgi_connector_t *connector,
                                mgi_session_t *session);
void mgi_connector_cancel(mgi_proxy_t *proxy, mgi_connector_t *connector);
mgi_status_t mgi_hop_open(mgi_proxy_t *proxy, const mgi_rail_hop_t *hop, bool is_from,
                          mgi_session_t session, mgi_conn_t **out, mgi_ucx_context_t **context);

/* send.c */
bool mgi_rail_has_room(const mgi_packet_t *packet, const mgi_rail_t *rail);
bool mgi_rail_take_acks(mgi_rail_t *rail);
bool mgi_rail_retire(mgi_rail_t *rail);
void mgi_rail_requeue(mgi_rail_t *rail);
bool mgi_rail_send_ack(mgi_rail_t *rail); /* Sends an acknowledgement or ping, if one is owed. */
void mgi_packet_free(mgi_packet_t *packet);

/* schedule.c */
bool mgi_flow_resend(mgi_flow_t *flow);

/* rail.c. mgi_rail_find() creates a missing rail, and returns NULL if out of memory. */
mgi_rail_t *mgi_rail_find(mgi_proxy_t *proxy, const mgi_rail_path_t *path);
void mgi_rail_adopt(mgi_rail_t *rail, mgi_session_t session, uint32_t generation);
void mgi_rail_mark_up(mgi_rail_t *rail);
void mgi_rail_note_failure(mgi_rail_t *rail, mgi_status_t failure); /* Reads the last error. */
void mgi_rail_drop_incoming(mgi_rail_t *rail);
void mgi_rail_free(mgi_rail_t *rail);

/* receive.c */
void mgi_rail_receive_header(mgi_rail_t *rail);
bool mgi_rail_receive(mgi_rail_t *rail);

/* watch.c */
void mgi_proxy_check(mgi_proxy_t *proxy);
void mgi_rail_note_failed_connect(mgi_rail_t *rail, mgi_status_t failure);

/* relay.c */
void mgi_relay_admit(mgi_proxy_t *proxy, mgi_session_t session,
                     const mgi_connect_request_t *request);
bool mgi_relays_progress(mgi_proxy_t *proxy);
void mgi_relays_close(mgi_proxy_t *proxy);

/* progress.c */
void mgi_proxy_admit(mgi_proxy_t *proxy, mgi_session_t session, const mgi_connect_request_t *rail);
bool mgi_proxy_take_accepted(mgi_proxy_t *proxy);

/* thread.c */
void *mgi_proxy_run(void *argument);

#endif
