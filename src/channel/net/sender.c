/*
 * Sends the batches of send rings in packets, with no copy, and frees their slots once
 * acknowledged.
 */
#include "channel/net/stream.h"

/* A window, or a send ring, must hold several packets to keep its rail busy. */
#define PACKETS_EACH_WINDOW 4

void mgi_sender_begin(const stream_t *stream, peer_t *peer)
{
    peer->rows_sent = 0;
    peer->has_sent_last = peer->send_rings.count == 0;
    peer->rings_open = (uint64_t)peer->send_rings.count * stream->shape.lanes;
    for (send_ring_t *send_ring = peer->send_rings.items;
         send_ring && send_ring < peer->send_rings.items + peer->send_rings.count; send_ring++) {
        send_ring->worker.view = &send_ring->view;
        send_ring->worker.links_in = &send_ring->link;
        send_ring->worker.shape.transfer = stream->shape.transfer;
        send_ring->worker.shape.row_bytes = stream->shape.row_bytes;
        send_ring->rings_open = stream->shape.lanes;
        send_ring->schedule.bytes = 0;
        for (uint32_t lane = 0; lane < stream->shape.lanes; lane++)
            send_ring->acks[lane] = (ack_window_t){0};
        for (uint32_t i = 0; i < peer->flow.rail_count; i++) {
            mgi_rail_counters_t *counters = &send_ring->schedule.counters[i];
            counters->bytes = counters->batches = counters->delivered_batches =
                counters->stalled_ns = counters->resent_bytes = 0;
        }
        mgi_worker_join(&send_ring->worker, 0, 1);
    }
}

static uint32_t split_into_segments(uintptr_t data, size_t bytes, struct iovec *segments)
{
    uint32_t count = 0;
    for (size_t at = 0; at < bytes; at += MGI_MAX_SEGMENT_BYTES)
        segments[count++] =
            (struct iovec){(void *)(data + at), mgi_min(bytes - at, MGI_MAX_SEGMENT_BYTES)};
    return count;
}

uint32_t mgi_batch_segments(const mgi_shape_t *shape, const mgi_batch_label_t *label,
                            uintptr_t data, struct iovec *segments)
{
    const size_t index_bytes = mgi_batch_index_bytes(label);
    const uint32_t count = split_into_segments(data, label->bytes, segments);
    return count + split_into_segments(data + mgi_batch_room(shape, label) - index_bytes,
                                       index_bytes, segments + count);
}

void mgi_sender_load(mgi_packet_t *base, mgi_outgoing_t *outgoing)
{
    const row_packet_t *packet = (const row_packet_t *)base;
    const mgi_shape_t *shape = &mgi_stream_of(base->flow)->shape;
    row_header_t *header = (row_header_t *)outgoing->meta;
    memset(header, 0, offsetof(row_header_t, labels));
    header->transfer = shape->transfer;
    header->row_bytes = shape->row_bytes;
    header->is_last = packet->is_last;
    header->rows = ((const peer_t *)base->flow)->rows_sent;
    for (; packet->send_ring && header->count < base->batches; header->count++) {
        const mgi_batch_label_t *label = &packet->labels[header->count];
        const char *data = mgi_ring_payload(shape, &packet->send_ring->link, label->lane,
                                            packet->slots[header->count], label->large_slot);
        header->labels[header->count] = *label;
        outgoing->segment_count += mgi_batch_segments(shape, label, (uintptr_t)data,
                                                      outgoing->segments + outgoing->segment_count);
    }
    outgoing->meta_bytes = (uint32_t)((char *)&header->labels[header->count] - outgoing->meta);
}

void mgi_sender_release(mgi_packet_t *base)
{
    const row_packet_t *packet = (const row_packet_t *)base;
    send_ring_t *send_ring = packet->send_ring;
    for (uint32_t i = 0; i < base->batches; i++) {
        const mgi_batch_label_t *label = &packet->labels[i];
        ack_window_t *acks = &send_ring->acks[label->lane];
        acks->early |= UINT64_C(1) << (packet->sequences[i] - acks->count);
        for (; acks->early & 1; acks->early >>= 1)
            acks->count++;
        mgi_inbox_return(&send_ring->worker,
                         (mgi_receipt_t){&send_ring->link.credits[label->lane].consumed,
                                         acks->count, label->large_slot});
    }
}

/* A packet that is being filled. */
typedef struct packet_builder {
    stream_t *stream;
    peer_t *peer;
    row_packet_t *packet;
    uint64_t room, enough_bytes;
} packet_builder_t;

/* Adds one lane's batches to the packet. Returns false if a batch did not fit. */
static bool take_from_ring(packet_builder_t *self, send_ring_t *send_ring, uint32_t lane)
{
    const mgi_shape_t *shape = &self->stream->shape;
    row_packet_t *packet = self->packet;
    mgi_packet_t *base = &packet->base;
    mgi_cursor_t *cursor = &send_ring->worker.receive_cursors[lane];
    for (;;) {
        const mgi_cursor_t before = *cursor;
        mgi_delivery_t delivery;
        const mgi_poll_t found = mgi_inbox_poll(&send_ring->worker, lane, &delivery);
        send_ring->rings_open -= found == MGI_POLL_ENDED;
        self->peer->rings_open -= found == MGI_POLL_ENDED;
        if (found == MGI_POLL_CORRUPT)
            mgi_stream_fail(self->stream,
                            mgi_fail(MGI_ERR_CORRUPT,
                                     "endpoint %d sent a damaged batch or row count; look "
                                     "for a stray write into the channel's memory",
                                     send_ring->link.peer));
        if (found != MGI_POLL_BATCH)
            return true;

        mgi_batch_label_t label =
            mgi_ring_header(mgi_ring_head(shape, send_ring->link.heads, lane), before.slot)->label;
        if (mgi_batch_room(shape, &label) > self->room || base->batches == PACKET_BATCHES ||
            (base->batches && base->bytes >= self->enough_bytes)) {
            *cursor = before;
            return false;
        }
        label.lane = (uint16_t)lane;
        self->room -= mgi_batch_room(shape, &label);
        self->peer->rows_sent += label.rows;
        base->bytes += label.bytes + mgi_batch_index_bytes(&label);
        base->payload_bytes += label.bytes;
        packet->slots[base->batches] = before.slot;
        packet->sequences[base->batches] = before.sequence;
        packet->labels[base->batches++] = label;
    }
}

static const mgi_order_t *order_of(const packet_builder_t *self, const send_ring_t *send_ring,
                                   uint32_t lane)
{
    const uint32_t turn =
        self->stream->first_lane + lane + (uint32_t)send_ring->link.peer + send_ring->view.endpoint;
    return self->stream->shape.is_ordered ? &send_ring->orders[turn % self->peer->flow.main_count]
                                          : NULL;
}

static void take_from_send_ring(packet_builder_t *self, send_ring_t *send_ring)
{
    const uint32_t lanes = self->stream->shape.lanes;
    const mgi_packet_t *base = &self->packet->base;
    for (uint32_t i = 0, lane = send_ring->next_ring; i < lanes && send_ring->rings_open;
         i++, lane = (lane + 1) % lanes) {
        const uint32_t taken = base->batches;
        if (order_of(self, send_ring, lane) != base->order || take_from_ring(self, send_ring, lane))
            continue;
        /* A batch that did not fit goes first in the next packet. */
        send_ring->next_ring = base->batches == taken ? lane : (lane + 1) % lanes;
        return;
    }
}

static bool send_from(stream_t *stream, peer_t *peer, send_ring_t *send_ring)
{
    const mgi_shape_t *shape = &stream->shape;
    mgi_flow_t *flow = &peer->flow;
    const uint32_t orders = shape->is_ordered ? flow->main_count : 1;
    for (uint32_t turn = 0; turn < orders && send_ring->rings_open; turn++) {
        row_packet_t *packet = (row_packet_t *)mgi_packet_prepare(flow);
        if (!packet)
            return false;
        send_ring->next_order = (send_ring->next_order + 1) % orders;
        packet->send_ring = send_ring;
        packet->base.schedule = &send_ring->schedule;
        packet->base.order = shape->is_ordered ? &send_ring->orders[send_ring->next_order] : NULL;
        const uint32_t rail = mgi_packet_choose_rail(&packet->base);
        if (rail == MGI_NONE)
            continue;
        const uint64_t window =
            flow->rail_count > 1 ? mgi_flow_rail(flow, rail).window_bytes
                                 : (uint64_t)shape->lanes * shape->slot_count * shape->slot_bytes;
        take_from_send_ring(&(packet_builder_t){stream, peer, packet, MGI_LARGE_SLOT_BYTES,
                                                window / PACKETS_EACH_WINDOW},
                            send_ring);
        if (packet->base.batches) {
            peer->has_sent_last = packet->is_last = peer->rings_open == 0 && stream->is_live;
            mgi_packet_send(&packet->base, rail);
            return true;
        }
    }
    return false;
}

bool mgi_sender_progress(stream_t *stream, peer_t *peer)
{
    if (peer->has_sent_last)
        return false;
    for (uint32_t turn = 0; turn < peer->send_rings.count; turn++) {
        send_ring_t *send_ring =
            &peer->send_rings.items[(peer->next_send_ring + turn) % peer->send_rings.count];
        if (send_from(stream, peer, send_ring)) {
            peer->next_send_ring = (uint32_t)(send_ring - peer->send_rings.items) + 1;
            return true;
        }
    }
    mgi_packet_t *last =
        peer->rings_open || !stream->is_live ? NULL : mgi_packet_prepare(&peer->flow);
    const uint32_t rail = last ? mgi_packet_choose_rail(last) : MGI_NONE;
    if (rail == MGI_NONE)
        return false;
    ((row_packet_t *)last)->send_ring = NULL;
    ((row_packet_t *)last)->is_last = true;
    mgi_packet_send(last, rail);
    return peer->has_sent_last = true;
}
