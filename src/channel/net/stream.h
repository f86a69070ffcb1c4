/* A stream's private state. Fields that are not atomic need the proxy's lock. */
#ifndef MGI_CHANNEL_NET_STREAM_H
#define MGI_CHANNEL_NET_STREAM_H

#include "base/numbers.h"
#include "channel/net/net.h"
#include "rail/flow.h"

#include <mgi/detail/inbox.h>

#define PACKET_BATCHES 64

/* A packet's metadata. Only `count` labels are sent, and each batch's segments follow. */
typedef struct row_header {
    uint32_t transfer, row_bytes;
    uint32_t count;
    uint32_t is_last;
    uint64_t rows; /* In the last packet: this stream's total for the transfer. */
    mgi_batch_label_t labels[PACKET_BATCHES];
} row_header_t;

_Static_assert(sizeof(row_header_t) <= MGI_MAX_META_BYTES &&
                   2 * PACKET_BATCHES + MGI_LARGE_SLOT_BYTES / MGI_MAX_SEGMENT_BYTES <=
                       MGI_MAX_BODY_SEGMENTS,
               "a packet must hold them");

typedef struct receive_ring {
    mgi_link_t link;
    mgi_cursor_t *cursors; /* By lane. */
    uint32_t next_lane, lanes_ended;

    /* One large slot is requested at a time. If its packet is dropped, the next packet takes it. */
    bool is_requesting;
    const mgi_incoming_t *requester;
    uint32_t request_lane;
} receive_ring_t;

/* A slot that is being filled. */
typedef struct reserved {
    mgi_batch_header_t *header;
    mgi_cursor_t *cursor;
    uint64_t stamp;
} reserved_slot_t;

/* Slots must be freed in order, but acknowledgements arrive in any order. */
typedef struct acks {
    uint32_t count;
    uint64_t early; /* Bit i: batch count + i has been acknowledged. */
} ack_window_t;

typedef struct send_ring {
    mgi_worker_t worker;
    mgi_view_t view;
    mgi_link_t link;
    ack_window_t *acks; /* By lane. */
    uint32_t next_ring, rings_open;
    mgi_schedule_t schedule;

    /* In ordered mode, one for each main rail. Each lane always uses the same one. */
    mgi_order_t *orders;
    uint32_t next_order;
} send_ring_t;

/* Batches of one send ring. They stay in their slots until the packet is released. */
typedef struct row_packet {
    mgi_packet_t base;
    send_ring_t *send_ring; /* NULL if it has no batches. */
    bool is_last;           /* The transfer's last packet to this peer. */
    mgi_batch_label_t labels[PACKET_BATCHES];
    uint32_t sequences[PACKET_BATCHES];
    uint8_t slots[PACKET_BATCHES];
} row_packet_t;

typedef struct peer {
    mgi_flow_t flow;
    mgi_net_peer_t *shared;
    uint32_t rails_down; /* A mask. */
    uint64_t delayed_at;

    MGI_LIST(send_ring_t) send_rings;
    uint32_t next_send_ring;
    uint64_t rings_open, rows_sent;
    bool has_sent_last;

    uint64_t rows_received, rows_expected;
    bool has_last;
    uint32_t blocked_transfer; /* The transfer and label of the latest batch that found no room. */
    mgi_batch_label_t blocked_label;
} peer_t;

typedef struct stream {
    mgi_service_t service;
    mgi_channel_net_t *net;
    uint32_t index, first_lane;
    mgi_shape_t shape;        /* With this stream's lanes, and its current transfer. */
    _Atomic uint32_t counted; /* The transfer that the send rings' counters belong to. */
    bool is_live;             /* The current transfer has not failed. */
    uint32_t abandoned, changes_seen;

    receive_ring_t *receive_rings; /* By this rank's endpoint. */
    peer_t *peers;

    /* While connecting: the first peer that was lost, or -1. */
    int lost_rank;
    char why_lost[300];
} stream_t;

struct mgi_channel_net {
    mgi_pool_t pool;
    mgi_channel_net_config_t config;
    _Atomic uint64_t newest; /* A stamp of the transfer and its row size. */
    _Atomic uint32_t abandoned;
    _Atomic uint64_t delayed_at;
    stream_t *streams;
};

#define EACH_PEER(peer, stream)                                                                    \
    for (peer_t * (peer) = (stream)->peers;                                                        \
         (peer) < (stream)->peers + (stream)->net->config.peer_count; (peer)++)

static inline stream_t *mgi_stream_of(const mgi_flow_t *flow)
{
    return (stream_t *)flow->service;
}

static inline const mgi_rank_t *mgi_stream_rank(const stream_t *stream)
{
    const mgi_peer_table_t *peer_table = stream->net->config.engine->peer_table;
    return &peer_table->ranks[peer_table->rank];
}

/*
 * The capacity of a batch's slot. A packet's batches add up to at most MGI_LARGE_SLOT_BYTES of it.
 */
static inline uint32_t mgi_batch_room(const mgi_shape_t *shape, const mgi_batch_label_t *label)
{
    return label->large_slot == MGI_NO_LARGE_SLOT ? shape->slot_bytes : MGI_LARGE_SLOT_BYTES;
}

static inline uint64_t mgi_batch_index_bytes(const mgi_batch_label_t *label)
{
    return label->kind == MGI_BATCH_RECORDS ? (uint64_t)label->rows * sizeof(mgi_record_entry_t)
                                            : 0;
}

/* Fails the current transfer with the last error. */
static inline void mgi_stream_fail(stream_t *stream, mgi_status_t status)
{
    const mgi_channel_net_config_t *config = &stream->net->config;
    config->fail(config->context, stream->shape.transfer, status);
    stream->abandoned = (uint32_t)mgi_max(stream->abandoned, stream->shape.transfer);
    stream->is_live = false;
}

/* stream.c */
extern const mgi_service_ops_t mgi_stream_ops;

/* sender.c */
void mgi_sender_begin(const stream_t *stream, peer_t *peer);
bool mgi_sender_progress(stream_t *stream, peer_t *peer);
void mgi_sender_load(mgi_packet_t *base, mgi_outgoing_t *outgoing);
void mgi_sender_release(mgi_packet_t *base);

/* Writes the segments that cover the used bytes of a batch at `data`. Returns their count. */
uint32_t mgi_batch_segments(const mgi_shape_t *shape, const mgi_batch_label_t *label,
                            uintptr_t data, struct iovec *segments);

/* receiver.c */
mgi_status_t mgi_receiver_place(mgi_incoming_t *incoming);
bool mgi_receiver_has_room(mgi_flow_t *flow);
void mgi_receiver_commit(mgi_incoming_t *incoming);
void mgi_receiver_abort(mgi_incoming_t *incoming);
void mgi_receiver_begin(peer_t *peer);

/* receive_ring.c */
receive_ring_t *mgi_receive_ring_of(const stream_t *stream, int endpoint);
void mgi_receive_ring_begin(const stream_t *stream, receive_ring_t *receive_ring);
bool mgi_receive_ring_has_room(const stream_t *stream, const mgi_batch_label_t *label);
char *mgi_receive_ring_reserve(const stream_t *stream, const mgi_incoming_t *incoming,
                               mgi_batch_label_t label, reserved_slot_t *reserved);
void mgi_reserved_slot_void(const reserved_slot_t *reserved);
bool mgi_receive_ring_end(const stream_t *stream,
                          /* Returns true once every lane has ended. */
                          receive_ring_t *receive_ring);

#endif
