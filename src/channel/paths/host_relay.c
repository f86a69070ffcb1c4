#include "channel/paths/host_relay.h"

#include <mgi/detail/relay.h>

#include <string.h>

/* A batch queues on all edges of its hop at once, as in cut-through switching. */
static bool is_due(const mgi_host_relay_t *relay, uint32_t slot_index, uint64_t stamp,
                   uint64_t bytes, uint64_t now)
{
    struct mgi_booking *booking = &relay->bookings[slot_index];
    if (booking->stamp != stamp) {
        *booking = (struct mgi_booking){stamp, now};
        for (uint32_t i = 0; i < relay->edge_count; i++) {
            mgi_paced_edge_t *edge = relay->edges[i];
            edge->free_at = (edge->free_at > now ? edge->free_at : now) +
                            (uint64_t)((double)bytes * edge->ns_per_byte);
            booking->due_at = edge->free_at > booking->due_at ? edge->free_at : booking->due_at;
        }
    }
    return now >= booking->due_at;
}

static bool forward_batch(const mgi_host_relay_t *relay, const mgi_shape_t *shape,
                          uint32_t slot_index, uint64_t stamp, uint64_t now)
{
    const mgi_relay_t *rings = &relay->rings;
    mgi_batch_header_t *from = mgi_relay_header(shape, rings->from_heads, slot_index);
    mgi_batch_header_t *to = mgi_relay_header(shape, rings->to_heads, slot_index);
    const mgi_batch_label_t label = from->label;
    const mgi_payload_extent_t extent = mgi_relay_extent(shape, &label);
    if (relay->edge_count &&
        !is_due(relay, slot_index, stamp, (uint64_t)label.bytes + extent.back_bytes, now))
        return false;
    if (rings->from_slots) {
        const size_t front = (size_t)slot_index * shape->slot_bytes,
                     back = front + shape->slot_bytes - extent.back_bytes;
        memcpy(rings->to_slots + front, rings->from_slots + front, extent.front_bytes);
        memcpy(rings->to_slots + back, rings->from_slots + back, extent.back_bytes);
    }
    to->label = label;
    mgi_relay_publish(from, to, stamp);
    return true;
}

/* A ring's oldest batch goes first, since its receiver can take no other. */
static uint32_t oldest_slot(const mgi_shape_t *shape, mgi_ring_head_t *head)
{
    uint64_t least = UINT64_MAX;
    uint32_t oldest = MGI_NONE;
    for (uint32_t slot = 0; slot < shape->slot_count; slot++) {
        const uint64_t stamp = mgi_relay_peek(mgi_ring_header(head, slot));
        if (stamp && stamp < least) {
            least = stamp;
            oldest = slot;
        }
    }
    return oldest;
}

bool mgi_host_relay_progress(const mgi_host_relay_t *relay, const mgi_shape_t *shape,
                             uint32_t transfer, uint64_t now)
{
    bool moved = false;
    for (uint32_t lane = 0; lane < shape->lanes; lane++) {
        mgi_ring_head_t *head = mgi_ring_head(shape, relay->rings.from_heads, lane);
        const uint32_t oldest = oldest_slot(shape, head);
        for (uint32_t i = 0; oldest != MGI_NONE && i < shape->slot_count; i++) {
            const uint32_t slot = (oldest + i) % shape->slot_count;
            const uint64_t stamp = mgi_relay_peek(mgi_ring_header(head, slot));
            if (stamp && stamp >= mgi_stamp(transfer, 0))
                moved |= forward_batch(relay, shape, lane * shape->slot_count + slot, stamp, now);
            else if (stamp)
                mgi_signal_set(&mgi_ring_header(head, slot)->relayed, stamp);
        }
    }
    return moved;
}
