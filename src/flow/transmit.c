/* From parcels to a pipe. A GPU's batches are copied to pinned memory first, unless the NIC reads
 * them. */
#include "flow/stream.h"

#include <stdlib.h>
#include <string.h>

/* A copy costs as much to start as to move this many bytes, so a smaller gap is copied too. */
#define LONGEST_GAP 16384U

static int compare_addresses(const void *a, const void *b)
{
    const uintptr_t one = (uintptr_t)(*(struct iovec *const *)a)->iov_base;
    const uintptr_t other = (uintptr_t)(*(struct iovec *const *)b)->iov_base;
    return (one > other) - (one < other);
}

/* A gap shorter than a slot lies in slots that the parcel has paid for, so the copies fit. */
static mgi_status_t queue_copies(const stream_t *stream, outgoing_t *outgoing)
{
    const size_t count = outgoing->segment_count - 1;
    const size_t gap =
        stream->shape.slot_bytes < LONGEST_GAP ? stream->shape.slot_bytes : LONGEST_GAP;
    struct iovec *sorted[MGI_MAX_SEGMENTS];
    for (size_t i = 0; i < count; i++)
        sorted[i] = &outgoing->segments[i + 1];
    qsort((void *)sorted, count, sizeof(struct iovec *), compare_addresses);

    char *to = outgoing->buffer;
    for (size_t i = 0; i < count;) {
        const char *from = sorted[i]->iov_base;
        size_t bytes = 0;
        for (size_t at;
             i < count && (at = (size_t)((char *)sorted[i]->iov_base - from)) < bytes + gap; i++) {
            sorted[i]->iov_base = to + at;
            bytes = at + sorted[i]->iov_len;
        }
        MGI_TRY(stream->flow->design.gpu->copy(outgoing->source->queue, to, from, bytes));
        to += bytes;
    }
    return MGI_OK;
}

/* Starts the copies, or asks whether they have ended. After an error they count as ended. */
static mgi_status_t use_gpu(stream_t *stream, outgoing_t *outgoing, bool starts)
{
    const mgi_gpu_ops_t *gpu = stream->flow->design.gpu;
    mgi_status_t status = gpu->enter(outgoing->source->device);
    if (status == MGI_OK) {
        status =
            starts ? queue_copies(stream, outgoing) : gpu->query_queue(outgoing->source->queue);
        gpu->leave();
    }
    if (status < 0) {
        mgi_stream_fail(stream, status);
        outgoing->manifest.count = 0;
        outgoing->segment_count = 1;
    }
    return status;
}

bool mgi_transmit_is_possible(const stream_t *stream, const outlet_t *outlet)
{
    return !outlet || !outlet->source->queue || (!outlet->source->is_copying && stream->free_count);
}

static outgoing_t *outgoing_at(track_t *track, uint32_t position)
{
    return &track->outgoing[(track->oldest + position) % OUTGOING_EACH_TRACK];
}

static void load(stream_t *stream, const partner_t *partner, outgoing_t *outgoing,
                 const parcel_t *parcel)
{
    manifest_t *manifest = &outgoing->manifest;
    manifest->serial = parcel->serial;
    manifest->place = (uint32_t)(parcel - partner->sender.parcels);
    manifest->attempt = parcel->attempt;
    manifest->transfer = stream->shape.transfer;
    manifest->row_bytes = stream->shape.row_bytes;
    manifest->is_last = !parcel->outlet;
    manifest->rows = partner->sender.rows;
    for (; parcel->outlet && manifest->count < parcel->count; manifest->count++) {
        const mgi_batch_label_t *label = &parcel->labels[manifest->count];
        const char *data = mgi_ring_payload(&stream->shape, &parcel->outlet->link, label->lane,
                                            parcel->slots[manifest->count], label->cell);
        manifest->labels[manifest->count] = *label;
        outgoing->segment_count += mgi_batch_segments(&stream->shape, label, data,
                                                      outgoing->segments + outgoing->segment_count);
    }
    if (parcel->outlet && parcel->outlet->source->queue) {
        outgoing->source = parcel->outlet->source;
        outgoing->source->is_copying = true;
        outgoing->buffer = stream->free_buffers[--stream->free_count];
        outgoing->state = OUTGOING_COPYING;
        use_gpu(stream, outgoing, true);
    }
}

outgoing_t *mgi_transmit(stream_t *stream, track_t *track, parcel_t *parcel)
{
    outgoing_t *outgoing = outgoing_at(track, track->queued++);
    memset(&outgoing->manifest, 0, offsetof(manifest_t, labels));
    outgoing->state = OUTGOING_READY;
    outgoing->is_dropped = false;
    outgoing->parcel = mgi_has_rails(track->partner) ? NULL : parcel;
    outgoing->buffer = NULL;
    outgoing->segments[0] = (struct iovec){&outgoing->manifest, sizeof(manifest_t)};
    outgoing->segment_count = 1;
    if (parcel)
        load(stream, track->partner, outgoing, parcel);
    return outgoing;
}

static void let_go(track_t *track, outgoing_t *outgoing)
{
    if (outgoing->parcel)
        mgi_sender_release(track->partner, outgoing->parcel);
    outgoing->parcel = NULL;
}

static bool retire(stream_t *stream, track_t *track)
{
    outgoing_t *oldest = outgoing_at(track, 0);
    if (!track->queued || oldest->state == OUTGOING_COPYING ||
        (!oldest->is_dropped &&
         (oldest->state != OUTGOING_SENDING || track->joint.pipe->is_sending)))
        return false;
    let_go(track, oldest);
    if (oldest->buffer)
        stream->free_buffers[stream->free_count++] = oldest->buffer;
    track->sent += oldest->manifest.serial && !oldest->is_dropped;
    track->oldest = (track->oldest + 1) % OUTGOING_EACH_TRACK;
    track->queued--;
    return true;
}

bool mgi_transmit_pump(stream_t *stream, track_t *track)
{
    bool moved = retire(stream, track);
    for (uint32_t i = 0; i < track->queued; i++) {
        outgoing_t *outgoing = outgoing_at(track, i);
        if (outgoing->state == OUTGOING_COPYING && use_gpu(stream, outgoing, false) != MGI_AGAIN) {
            let_go(track, outgoing);
            outgoing->source->is_copying = false;
            outgoing->state = OUTGOING_READY;
            moved = true;
        }
    }
    if (track->owes_answer && track->is_listening && !track->queued)
        mgi_transmit(stream, track, NULL);
    outgoing_t *oldest = outgoing_at(track, 0);
    if (!track->queued || oldest->state != OUTGOING_READY || oldest->is_dropped)
        return moved;
    oldest->state = OUTGOING_SENDING;
    oldest->manifest.taken = track->taken;
    track->owes_answer = false;
    track->said_at = stream->now;
    track->joint.ops->send(track->joint.pipe, oldest->segments, oldest->segment_count);
    return true;
}
