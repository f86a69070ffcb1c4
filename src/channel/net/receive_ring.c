/* The producer side of a receive ring, run by a stream. */
#include "channel/net/stream.h"

receive_ring_t *mgi_receive_ring_of(const stream_t *stream, int endpoint)
{
    const mgi_peer_table_t *peer_table = stream->net->config.engine->peer_table;
    if (endpoint >= peer_table->size || peer_table->rank_of[endpoint] != peer_table->rank)
        return NULL;
    receive_ring_t *receive_ring =
        &stream->receive_rings[endpoint - mgi_stream_rank(stream)->first_endpoint];
    return receive_ring->link.heads ? receive_ring : NULL;
}

void mgi_receive_ring_begin(const stream_t *stream, receive_ring_t *receive_ring)
{
    receive_ring->lanes_ended = 0;
    receive_ring->is_requesting = false;
    receive_ring->requester = NULL;
    for (uint32_t lane = 0; receive_ring->link.heads && lane < stream->shape.lanes; lane++)
        receive_ring->cursors[lane] = (mgi_cursor_t){0};
}

static bool has_joined(const stream_t *stream, const receive_ring_t *receive_ring, uint32_t lane,
                       uint64_t *credit)
{
    *credit = mgi_signal_peek(&receive_ring->link.credits[lane].consumed);
    return mgi_stamp_is_of(*credit, stream->shape.transfer);
}

static bool has_room(const stream_t *stream, const receive_ring_t *receive_ring, uint32_t lane)
{
    uint64_t credit;
    return has_joined(stream, receive_ring, lane, &credit) &&
           receive_ring->cursors[lane].sequence - (uint32_t)credit < stream->shape.slot_count;
}

/* In unordered mode, lanes are used round-robin so that all of the endpoint's blocks have work. */
static uint32_t find_lane(const stream_t *stream, receive_ring_t *receive_ring,
                          const mgi_batch_label_t *label)
{
    if (stream->shape.is_ordered)
        return has_room(stream, receive_ring, label->lane) ? label->lane : MGI_NONE;
    for (uint32_t turn = 0; turn < stream->shape.lanes; turn++) {
        const uint32_t lane = receive_ring->next_lane;
        receive_ring->next_lane = (lane + 1) % stream->shape.lanes;
        if (has_room(stream, receive_ring, lane))
            return lane;
    }
    return MGI_NONE;
}

static bool is_granted(const stream_t *stream, const receive_ring_t *receive_ring,
                       uint8_t *large_slot)
{
    const uint32_t lane = receive_ring->request_lane;
    const uint64_t grant = mgi_signal_peek(&receive_ring->link.credits[lane].grant);
    *large_slot = (uint8_t)grant;
    return grant >> 8 ==
               mgi_stamp(stream->shape.transfer, (uint32_t)receive_ring->cursors[lane].asks << 8) >>
                   8 &&
           has_room(stream, receive_ring, lane);
}

static char *reserve_slot(const stream_t *stream, receive_ring_t *receive_ring, uint32_t lane,
                          mgi_batch_label_t label, reserved_slot_t *reserved)
{
    const mgi_shape_t *shape = &stream->shape;
    mgi_cursor_t *cursor = &receive_ring->cursors[lane];
    char *data = mgi_ring_payload(shape, &receive_ring->link, lane, cursor->slot, label.large_slot);
    *reserved = (reserved_slot_t){
        mgi_ring_header(mgi_ring_head(shape, receive_ring->link.heads, lane), cursor->slot), cursor,
        mgi_stamp(shape->transfer, cursor->sequence)};
    reserved->header->label = label;
    mgi_cursor_advance(cursor, shape, label.rows);
    return data;
}

/* Releases a granted large slot whose packet has gone, by publishing a void batch in it. */
static void release_unused_large_slot(const stream_t *stream, receive_ring_t *receive_ring)
{
    mgi_batch_label_t label = {.destination = (uint16_t)(mgi_stream_rank(stream)->first_endpoint +
                                                         (receive_ring - stream->receive_rings))};
    reserved_slot_t reserved;
    if (!receive_ring->is_requesting || receive_ring->requester ||
        !is_granted(stream, receive_ring, &label.large_slot))
        return;
    receive_ring->is_requesting = false;
    reserve_slot(stream, receive_ring, receive_ring->request_lane, label, &reserved);
    mgi_reserved_slot_void(&reserved);
}

/* Requests a large slot, for one packet at a time. Returns its lane, or MGI_NONE until granted. */
static uint32_t find_large_slot(const stream_t *stream, const mgi_incoming_t *incoming,
                                receive_ring_t *receive_ring, mgi_batch_label_t *label)
{
    const mgi_shape_t *shape = &stream->shape;
    if (shape->is_ordered && receive_ring->request_lane != label->lane)
        release_unused_large_slot(stream, receive_ring);
    else if (!receive_ring->requester)
        receive_ring->requester = receive_ring->is_requesting ? incoming : NULL;
    if (!receive_ring->is_requesting &&
        (receive_ring->request_lane = find_lane(stream, receive_ring, label)) != MGI_NONE) {
        receive_ring->is_requesting = true;
        receive_ring->requester = incoming;
        mgi_signal_set(
            &mgi_ring_head(shape, receive_ring->link.ends, receive_ring->request_lane)->ask,
            mgi_stamp(shape->transfer, ++receive_ring->cursors[receive_ring->request_lane].asks));
    }
    if (receive_ring->requester != incoming ||
        !is_granted(stream, receive_ring, &label->large_slot))
        return MGI_NONE;
    receive_ring->is_requesting = false;
    receive_ring->requester = NULL;
    return receive_ring->request_lane;
}

/* Returns the address for a batch's payload, or NULL while its destination has no room. */
char *mgi_receive_ring_reserve(const stream_t *stream, const mgi_incoming_t *incoming,
                               mgi_batch_label_t label, reserved_slot_t *reserved)
{
    receive_ring_t *receive_ring = mgi_receive_ring_of(stream, label.destination);
    const uint32_t lane = label.large_slot == MGI_NO_LARGE_SLOT
                              ? find_lane(stream, receive_ring, &label)
                              : find_large_slot(stream, incoming, receive_ring, &label);
    return lane == MGI_NONE ? NULL : reserve_slot(stream, receive_ring, lane, label, reserved);
}

bool mgi_receive_ring_has_room(const stream_t *stream, const mgi_batch_label_t *label)
{
    receive_ring_t *receive_ring = mgi_receive_ring_of(stream, label->destination);
    uint8_t large_slot;
    return label->large_slot != MGI_NO_LARGE_SLOT && receive_ring->is_requesting
               ? is_granted(stream, receive_ring, &large_slot)
               : find_lane(stream, receive_ring, label) != MGI_NONE;
}

/* Later slots may already be reserved, so this one is published with no rows. */
void mgi_reserved_slot_void(const reserved_slot_t *reserved)
{
    mgi_batch_label_t *label = &reserved->header->label;
    reserved->cursor->rows -= label->rows;
    label->rows = label->bytes = 0;
    label->kind = MGI_BATCH_VOID;
    mgi_signal_set(&reserved->header->stamp, reserved->stamp);
}

bool mgi_receive_ring_end(const stream_t *stream, receive_ring_t *receive_ring)
{
    const mgi_shape_t *shape = &stream->shape;
    release_unused_large_slot(stream, receive_ring);
    for (; receive_ring->link.heads && receive_ring->lanes_ended < shape->lanes;
         receive_ring->lanes_ended++) {
        const mgi_cursor_t *cursor = &receive_ring->cursors[receive_ring->lanes_ended];
        mgi_ring_head_t *head =
            mgi_ring_head(shape, receive_ring->link.ends, receive_ring->lanes_ended);
        uint64_t credit;
        if (receive_ring->is_requesting ||
            !has_joined(stream, receive_ring, receive_ring->lanes_ended, &credit))
            return false;
        mgi_signal_set(&head->end_rows, mgi_stamp(shape->transfer, cursor->rows));
        mgi_signal_set(&head->end_batches, mgi_stamp(shape->transfer, cursor->sequence));
    }
    return true;
}
