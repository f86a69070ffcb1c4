/* From outlets to a pipe. A CPU's batches are sent from their slots; a GPU's are copied first. */
#include "flow/stream.h"

#include <stdlib.h>

/* A copy costs as much to start as to move this many bytes, so a smaller gap is copied too. */
#define LONGEST_GAP 16384U

void mgi_sender_begin(const stream_t *stream, sender_t *sender)
{
    sender->rings_open = sender->rows = 0;
    sender->has_ended = false;
    for (feed_t *feed = sender->feeds.items; feed < sender->feeds.items + sender->feeds.count;
         feed++) {
        for (uint32_t i = 0; i < feed->outlets.count; i++) {
            outlet_t *outlet = &feed->outlets.items[i];
            outlet->worker.view = &outlet->view;
            outlet->worker.links_in = &outlet->link;
            outlet->worker.shape.transfer = stream->shape.transfer;
            outlet->worker.shape.row_bytes = stream->shape.row_bytes;
            outlet->rings_open = stream->shape.lanes;
            sender->rings_open += outlet->rings_open;
            mgi_worker_join(&outlet->worker, 0, 1);
        }
    }
}

/* Takes a ring's batches. Gives false if one is left for lack of room. */
static bool take_from_ring(stream_t *stream, sender_t *sender, outlet_t *outlet, parcel_t *parcel,
                           size_t *room)
{
    manifest_t *manifest = &parcel->manifest;
    mgi_cursor_t *cursor = &outlet->worker.receive_cursors[outlet->next_ring];
    for (;;) {
        const mgi_cursor_t before = *cursor;
        mgi_delivery_t delivery;
        const mgi_poll_t found = mgi_inbox_poll(&outlet->worker, outlet->next_ring, &delivery);
        outlet->rings_open -= found == MGI_POLL_ENDED;
        sender->rings_open -= found == MGI_POLL_ENDED;
        if (found == MGI_POLL_CORRUPT)
            mgi_stream_fail(stream, mgi_fail(MGI_ERR_CORRUPT,
                                             "endpoint %d sent a damaged batch or row count; look "
                                             "for a stray write into the channel's memory",
                                             outlet->link.peer));
        if (found != MGI_POLL_BATCH)
            return true;

        const mgi_batch_label_t label =
            mgi_ring_header(mgi_ring_head(&stream->shape, &outlet->link, outlet->next_ring),
                            before.slot)
                ->label;
        const size_t cost = label.cell == MGI_NO_CELL ? stream->shape.slot_bytes : MGI_CELL_BYTES;
        if (cost > *room || manifest->count == PARCEL_BATCHES) {
            *cursor = before;
            return false;
        }
        *room -= cost;
        sender->rows += label.rows;
        parcel->segment_count +=
            mgi_batch_segments(&stream->shape, manifest->row_bytes, &label, delivery.data,
                               parcel->segments + parcel->segment_count);
        parcel->outlets[manifest->count] = outlet;
        parcel->receipts[manifest->count] = delivery.receipt;
        manifest->labels[manifest->count++] = label;
    }
}

/* Goes through rings in the order of their memory, so that neighbours can share one copy. */
static void take_from_feed(stream_t *stream, sender_t *sender, feed_t *feed, parcel_t *parcel)
{
    size_t room = MGI_CELL_BYTES;
    for (uint32_t turn = 0; turn < feed->outlets.count; turn++) {
        outlet_t *outlet = &feed->outlets.items[feed->next_outlet];
        feed->next_outlet = (feed->next_outlet + 1) % feed->outlets.count;
        for (uint32_t i = 0; i < stream->shape.lanes && outlet->rings_open; i++) {
            const uint32_t taken = parcel->manifest.count;
            const bool fits = take_from_ring(stream, sender, outlet, parcel, &room);
            if (fits || parcel->manifest.count > taken)
                outlet->next_ring = (outlet->next_ring + 1) % stream->shape.lanes;
            if (!fits && parcel->manifest.count == taken) /* It goes first in the next parcel. */
                feed->next_outlet = (uint32_t)(outlet - feed->outlets.items);
            if (!fits)
                return;
        }
    }
}

static int compare_addresses(const void *a, const void *b)
{
    const uintptr_t one = (uintptr_t)(*(struct iovec *const *)a)->iov_base;
    const uintptr_t other = (uintptr_t)(*(struct iovec *const *)b)->iov_base;
    return (one > other) - (one < other);
}

/* A gap shorter than a slot lies in slots that the parcel has paid for, so the copies fit. */
static mgi_status_t queue_copies(const stream_t *stream, parcel_t *parcel)
{
    const size_t count = parcel->segment_count - 1;
    const size_t gap =
        stream->shape.slot_bytes < LONGEST_GAP ? stream->shape.slot_bytes : LONGEST_GAP;
    struct iovec *sorted[2 * PARCEL_BATCHES];
    for (size_t i = 0; i < count; i++)
        sorted[i] = &parcel->segments[i + 1];
    qsort((void *)sorted, count, sizeof(struct iovec *), compare_addresses);

    char *to = parcel->buffer;
    for (size_t i = 0; i < count;) {
        const char *from = sorted[i]->iov_base;
        size_t bytes = 0;
        for (size_t at;
             i < count && (at = (size_t)((char *)sorted[i]->iov_base - from)) < bytes + gap; i++) {
            sorted[i]->iov_base = to + at;
            bytes = at + sorted[i]->iov_len;
        }
        MGI_TRY(stream->flow->design.gpu->download(parcel->source->queue, to, from, bytes));
        to += bytes;
    }
    return MGI_OK;
}

/* Starts a parcel's copies, or asks whether they have ended. After an error they count as ended. */
static mgi_status_t use_gpu(stream_t *stream, parcel_t *parcel, bool starts)
{
    const mgi_gpu_ops_t *gpu = stream->flow->design.gpu;
    mgi_status_t status = gpu->enter(parcel->source->device);
    if (status == MGI_OK) {
        status = starts ? queue_copies(stream, parcel) : gpu->query_queue(parcel->source->queue);
        gpu->leave();
    }
    if (status < 0) {
        mgi_stream_fail(stream, status);
        parcel->manifest.count = 0;
        parcel->segment_count = 1;
    }
    return status;
}

static bool fill(stream_t *stream, sender_t *sender, parcel_t *parcel)
{
    manifest_t *manifest = &parcel->manifest;
    manifest->transfer = stream->shape.transfer;
    manifest->row_bytes = stream->shape.row_bytes;
    manifest->count = 0;
    parcel->segments[0] = (struct iovec){manifest, sizeof(*manifest)};
    parcel->segment_count = 1;
    parcel->buffer = NULL;
    parcel->state = PARCEL_READY;
    for (uint32_t turn = 0; turn < sender->feeds.count && manifest->count == 0; turn++) {
        feed_t *feed = &sender->feeds.items[sender->next_feed];
        sender->next_feed = (sender->next_feed + 1) % sender->feeds.count;
        parcel->source = feed->source;
        if (!feed->source->queue || (!feed->source->is_copying && stream->free_count))
            take_from_feed(stream, sender, feed, parcel);
    }
    if (manifest->count && parcel->source->queue) {
        parcel->buffer = stream->free_buffers[--stream->free_count];
        parcel->state = PARCEL_COPYING;
        parcel->source->is_copying = true;
        use_gpu(stream, parcel, true);
    }
    /* The end goes by itself, once every copy has succeeded: a failure must not look like one. */
    manifest->is_last = sender->has_ended =
        sender->rings_open == 0 && stream->is_live && sender->queued == 0 && manifest->count == 0;
    manifest->rows = sender->rows;
    return manifest->count || manifest->is_last || parcel->buffer;
}

static void return_slots(const parcel_t *parcel)
{
    for (uint32_t i = 0; i < parcel->manifest.count; i++)
        mgi_inbox_return(&parcel->outlets[i]->worker, parcel->receipts[i]);
}

static parcel_t *parcel_at(sender_t *sender, uint32_t position)
{
    return &sender->parcels[(sender->oldest + position) % PARCELS_EACH_PIPE];
}

bool mgi_sender_pump(stream_t *stream, partner_t *partner)
{
    sender_t *sender = &partner->sender;
    parcel_t *oldest = parcel_at(sender, 0);
    bool moved = false;
    if (sender->queued && oldest->state == PARCEL_SENDING && !partner->pipe->is_sending) {
        if (oldest->buffer)
            stream->free_buffers[stream->free_count++] = oldest->buffer;
        else
            return_slots(oldest);
        oldest = parcel_at(sender, 1);
        sender->oldest = (sender->oldest + 1) % PARCELS_EACH_PIPE;
        sender->queued--;
        moved = true;
    }
    for (uint32_t i = 0; i < sender->queued; i++) {
        parcel_t *parcel = parcel_at(sender, i);
        if (parcel->state == PARCEL_COPYING && use_gpu(stream, parcel, false) != MGI_AGAIN) {
            return_slots(parcel);
            parcel->source->is_copying = false;
            parcel->state = PARCEL_READY;
            moved = true;
        }
    }
    if (stream->is_live && !sender->has_ended && sender->queued < PARCELS_EACH_PIPE &&
        fill(stream, sender, parcel_at(sender, sender->queued))) {
        sender->queued++;
        moved = true;
    }
    if (sender->queued && oldest->state == PARCEL_READY) {
        oldest->state = PARCEL_SENDING;
        partner->ops->send(partner->pipe, oldest->segments, oldest->segment_count);
        moved = true;
    }
    return moved;
}
