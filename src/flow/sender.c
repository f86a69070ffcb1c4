/* From outlets to parcels, and their slots back again. */
#include "flow/stream.h"

/* Enough parcels fit a window to keep its rail busy. */
#define PARCELS_EACH_WINDOW 4

static void begin_outlet(const stream_t *stream, const partner_t *partner, outlet_t *outlet)
{
    outlet->worker.view = &outlet->view;
    outlet->worker.links_in = &outlet->link;
    outlet->worker.shape.transfer = stream->shape.transfer;
    outlet->worker.shape.row_bytes = stream->shape.row_bytes;
    outlet->rings_open = stream->shape.lanes;
    outlet->bytes = 0;
    for (uint32_t lane = 0; lane < stream->shape.lanes; lane++)
        outlet->returns[lane] = (returns_t){0};
    for (uint32_t i = 0; i < partner->track_count; i++)
        outlet->turns[i].in_flight = 0;
    mgi_worker_join(&outlet->worker, 0, 1);
}

/* What is left of the last transfer has arrived, or is not wanted. */
void mgi_sender_begin(const stream_t *stream, partner_t *partner)
{
    sender_t *sender = &partner->sender;
    EACH_TRACK (track, partner) {
        track->released = track->dispatched;
        track->window.in_flight_bytes = track->full_since = track->stalled_ns = 0;
        track->unreleased = NULL;
        track->unreleased_end = &track->unreleased;
    }
    sender->free = sender->waiting = NULL;
    for (uint32_t i = 0; i < partner->place_count; i++) {
        sender->parcels[i].next = sender->free;
        sender->free = &sender->parcels[i];
    }
    sender->rows = sender->in_use = 0;
    sender->has_ended = false;
    sender->rings_open = (uint64_t)sender->outlets.count * stream->shape.lanes;
    for (uint32_t i = 0; i < sender->outlets.count; i++)
        begin_outlet(stream, partner, &sender->outlets.items[i]);
}

void mgi_sender_release(partner_t *partner, parcel_t *parcel)
{
    outlet_t *outlet = parcel->outlet;
    for (uint32_t i = 0; i < parcel->count; i++) {
        const mgi_batch_label_t *label = &parcel->labels[i];
        returns_t *returns = &outlet->returns[label->lane];
        returns->early |= UINT64_C(1) << (parcel->sequences[i] - returns->count);
        for (; returns->early & 1; returns->early >>= 1)
            returns->count++;
        mgi_inbox_return(&outlet->worker,
                         (mgi_receipt_t){&outlet->link.credits[label->lane].consumed,
                                         returns->count, label->cell});
    }
    parcel->next = partner->sender.free;
    partner->sender.free = parcel;
    partner->sender.in_use--;
}

/* A parcel that is being filled. */
typedef struct packing {
    stream_t *stream;
    sender_t *sender;
    parcel_t *parcel;
    uint64_t room, enough_bytes;
} packing_t;

/* Takes a ring's batches. Gives false if one is left for lack of room. */
static bool take_from_ring(packing_t *self, outlet_t *outlet, uint32_t lane)
{
    const mgi_shape_t *shape = &self->stream->shape;
    parcel_t *parcel = self->parcel;
    mgi_cursor_t *cursor = &outlet->worker.receive_cursors[lane];
    for (;;) {
        const mgi_cursor_t before = *cursor;
        mgi_delivery_t delivery;
        const mgi_poll_t found = mgi_inbox_poll(&outlet->worker, lane, &delivery);
        outlet->rings_open -= found == MGI_POLL_ENDED;
        self->sender->rings_open -= found == MGI_POLL_ENDED;
        if (found == MGI_POLL_CORRUPT)
            mgi_stream_fail(self->stream,
                            mgi_fail(MGI_ERR_CORRUPT,
                                     "endpoint %d sent a damaged batch or row count; look "
                                     "for a stray write into the channel's memory",
                                     outlet->link.peer));
        if (found != MGI_POLL_BATCH)
            return true;

        mgi_batch_label_t label =
            mgi_ring_header(mgi_ring_head(shape, outlet->link.heads, lane), before.slot)->label;
        if (mgi_batch_room(shape, &label) > self->room || parcel->count == PARCEL_BATCHES ||
            (parcel->count && parcel->bytes >= self->enough_bytes)) {
            *cursor = before;
            return false;
        }
        label.lane = (uint16_t)lane;
        self->room -= mgi_batch_room(shape, &label);
        self->sender->rows += label.rows;
        parcel->bytes += label.bytes + mgi_batch_index_bytes(&label);
        parcel->payload_bytes += label.bytes;
        parcel->slots[parcel->count] = before.slot;
        parcel->sequences[parcel->count] = before.sequence;
        parcel->labels[parcel->count++] = label;
    }
}

/* Goes through rings in the order of their memory, so that neighbours can share one copy. */
static void take_from_outlet(packing_t *self, const partner_t *partner, outlet_t *outlet)
{
    const uint32_t lanes = self->stream->shape.lanes;
    for (uint32_t i = 0, lane = outlet->next_ring; i < lanes && outlet->rings_open;
         i++, lane = (lane + 1) % lanes) {
        const uint32_t taken = self->parcel->count;
        if (mgi_lane_group(self->stream, partner, outlet, lane) != self->parcel->group ||
            take_from_ring(self, outlet, lane))
            continue;
        /* A batch that did not fit goes first in the next parcel. */
        outlet->next_ring = self->parcel->count == taken ? lane : (lane + 1) % lanes;
        return;
    }
}

static parcel_t *start_parcel(sender_t *sender, outlet_t *outlet, uint32_t group)
{
    parcel_t *parcel = sender->free;
    parcel->outlet = outlet;
    parcel->group = group;
    parcel->bytes = parcel->payload_bytes = parcel->attempt = parcel->count = 0;
    return parcel;
}

static void send_parcel(stream_t *stream, track_t *track, parcel_t *parcel)
{
    sender_t *sender = &track->partner->sender;
    sender->free = parcel->next;
    sender->in_use++;
    parcel->serial = ++sender->serial;
    mgi_dispatch(stream, track, parcel);
}

static bool send_from(stream_t *stream, partner_t *partner, outlet_t *outlet)
{
    const uint32_t groups = stream->shape.is_ordered ? partner->main_count : 1;
    for (uint32_t turn = 0; turn < groups && outlet->rings_open; turn++) {
        const uint32_t group = outlet->next_group = (outlet->next_group + 1) % groups;
        track_t *track = mgi_dispatch_choose(stream, partner, outlet, group);
        if (!track)
            continue;
        packing_t packing = {
            stream, &partner->sender, start_parcel(&partner->sender, outlet, group), MGI_CELL_BYTES,
            mgi_has_rails(partner) ? track->window.bytes / PARCELS_EACH_WINDOW : MGI_CELL_BYTES};
        take_from_outlet(&packing, partner, outlet);
        if (packing.parcel->count) {
            send_parcel(stream, track, packing.parcel);
            return true;
        }
    }
    return false;
}

/* Nothing new goes while an older parcel waits, which keeps a lane's batches in order. */
bool mgi_sender_pump(stream_t *stream, partner_t *partner)
{
    sender_t *sender = &partner->sender;
    parcel_t *waiting = sender->waiting;
    track_t *track;
    if (!stream->is_live)
        return false;
    if (waiting) {
        if (!(track = mgi_dispatch_choose(stream, partner, waiting->outlet, waiting->group)))
            return false;
        sender->waiting = waiting->next;
        mgi_dispatch(stream, track, waiting);
        return true;
    }
    if (sender->has_ended || !sender->free)
        return false;
    for (uint32_t turn = 0; turn < sender->outlets.count; turn++) {
        outlet_t *outlet =
            &sender->outlets.items[(sender->next_outlet + turn) % sender->outlets.count];
        if (send_from(stream, partner, outlet)) {
            sender->next_outlet = (uint32_t)(outlet - sender->outlets.items) + 1;
            return true;
        }
    }
    if (sender->rings_open || !stream->is_live ||
        !(track = mgi_dispatch_choose(stream, partner, NULL, 0)))
        return false;
    sender->has_ended = true;
    send_parcel(stream, track, start_parcel(sender, NULL, 0));
    return true;
}
