/*
 * The internals of a messenger's network. The proxy's lock guards every field that is not atomic.
 */
#ifndef MGI_MESSAGE_NET_PEER_H
#define MGI_MESSAGE_NET_PEER_H

#include "device/copier.h"
#include "message/net/net.h"
#include "rail/flow.h"

#define SPANS_EACH_PACKET 16

/* Part of the ring from `source`, and how much of the opposite ring has been consumed. */
typedef struct span {
    uint16_t source, destination;
    uint32_t bytes; /* Unless this is 0, the bytes are one segment of the packet. */
    uint64_t position, consumed;
} span_t;

/* Part of a large buffer, which is the packet's one segment. */
typedef struct fragment {
    uint64_t rendezvous, offset;
    uint32_t endpoint, is_counted;
} fragment_t;

/* A packet's metadata. Only the used part is sent. */
typedef struct message_header {
    uint64_t span_count; /* 0 for a fragment. */
    union {
        fragment_t fragment;
        span_t spans[SPANS_EACH_PACKET];
    };
} message_header_t;

typedef struct message_packet {
    mgi_packet_t base;
    mgi_rendezvous_t *rendezvous; /* NULL for spans. */
    message_header_t header;
} message_packet_t;

/* The two rings between an endpoint of this rank and one of a peer's. */
typedef struct replica {
    mgi_message_ring_t *out, *in;
    uint64_t sent, reported;
} replica_t;

typedef TAILQ_HEAD(rendezvous_list, mgi_rendezvous) rendezvous_list_t;

typedef struct net_peer {
    mgi_flow_t flow; /* Has no rails once the peer is dropped. */
    mgi_message_net_t *net;
    mgi_schedule_t schedule;
    mgi_order_t order; /* Of the spans. */

    /* By rail. */
    uint32_t rail_count, fallback, key_count;
    struct listed_path {
        const char *name;
        mgi_path_kind_t kind;
        mgi_transport_t transport;
        double planned_share;
    } * paths;
    bool has_fallen_back, registers_sources;

    replica_t *replicas; /* By own endpoint, then far. */
    uint32_t replica_count, next_replica;
    atomic_bool has_post;

    rendezvous_list_t driven, expected;
    uint32_t registered_count;
} net_peer_t;

struct mgi_message_net {
    mgi_service_t service;
    mgi_pool_t pool;
    mgi_message_net_config_t config;
    mgi_copier_t copier;
    net_peer_t **peers;                               /* By rank. */
    _Atomic uint64_t pending[MGI_MAX_ENDPOINTS / 64]; /* A mask of ranks that may have work. */
};

/* Each `progress` returns whether anything moved. */

/* spans.c */
bool mgi_spans_progress(net_peer_t *peer);
void mgi_spans_load(message_packet_t *packet, mgi_outgoing_t *outgoing);
mgi_status_t mgi_spans_place(net_peer_t *peer, mgi_incoming_t *incoming);
void mgi_spans_commit(const net_peer_t *peer, const mgi_incoming_t *incoming);

/* rendezvous.c */
bool mgi_fragments_progress(net_peer_t *peer);
void mgi_fragment_load(message_packet_t *packet, mgi_outgoing_t *outgoing);
void mgi_fragment_release(const message_packet_t *packet);
void mgi_fragment_abandon_rma(mgi_packet_t *packet, uint32_t generation);
mgi_status_t mgi_fragment_place(net_peer_t *peer, mgi_incoming_t *incoming);
void mgi_fragment_commit(net_peer_t *peer, mgi_incoming_t *incoming);
void mgi_fragment_abort(mgi_incoming_t *incoming);

static inline void mgi_peer_note_work(net_peer_t *peer)
{
    peer->net->pending[peer->flow.rank / 64] |= UINT64_C(1) << peer->flow.rank % 64;
}

#endif
