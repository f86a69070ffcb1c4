/* Receives packets directly into the slots of receive rings. */
#include "channel/net/stream.h"

typedef struct reserved_slots {
    uint32_t count;
    reserved_slot_t items[PACKET_BATCHES];
} reserved_slots_t;

_Static_assert(sizeof(reserved_slots_t) <= MGI_INCOMING_STATE_BYTES, "the engine keeps them");

static reserved_slots_t *reserved_slots_of(const mgi_incoming_t *incoming)
{
    return (reserved_slots_t *)incoming->state;
}

static bool is_stale(const stream_t *stream, uint32_t transfer)
{
    return transfer < stream->shape.transfer || transfer <= stream->abandoned;
}

static bool label_fits(const stream_t *stream, const mgi_incoming_t *incoming,
                       const mgi_batch_label_t *label)
{
    const mgi_peer_table_t *peer_table = stream->net->config.engine->peer_table;
    const uint64_t row_bytes = ((const row_header_t *)incoming->meta)->row_bytes;
    return label->rows && label->kind == (row_bytes ? MGI_BATCH_ROWS : MGI_BATCH_RECORDS) &&
           (!row_bytes || label->bytes == label->rows * row_bytes) &&
           label->lane < stream->shape.lanes &&
           label->bytes + mgi_batch_index_bytes(label) <= mgi_batch_room(&stream->shape, label) &&
           mgi_receive_ring_of(stream, label->destination) && label->source < peer_table->size &&
           peer_table->rank_of[label->source] == incoming->flow->rank;
}

/*
 * Returns the batch that starts at the first unplaced segment; MGI_NONE if the packet is invalid.
 */
static uint32_t find_next_batch(const stream_t *stream, const mgi_incoming_t *incoming)
{
    const row_header_t *header = (const row_header_t *)incoming->meta;
    uint32_t next = header->count, segment = 0;
    if (incoming->meta_bytes < offsetof(row_header_t, labels) || header->count > PACKET_BATCHES ||
        incoming->meta_bytes !=
            offsetof(row_header_t, labels) + header->count * sizeof(mgi_batch_label_t))
        return MGI_NONE;
    for (uint32_t i = 0; i < header->count; i++) {
        struct iovec expected[2 + MGI_LARGE_SLOT_BYTES / MGI_MAX_SEGMENT_BYTES];
        if (!label_fits(stream, incoming, &header->labels[i]))
            return MGI_NONE;
        next = segment == incoming->placed ? i : next;
        const uint32_t count = mgi_batch_segments(&stream->shape, &header->labels[i], 0, expected);
        for (const struct iovec *part = expected; part < expected + count; part++, segment++) {
            if (segment == incoming->segment_count ||
                incoming->segments[segment].iov_len != part->iov_len)
                return MGI_NONE;
        }
    }
    return segment == incoming->segment_count && (next < header->count || segment == 0) ? next
                                                                                        : MGI_NONE;
}

/* Reserves slots for as many of the packet's batches as fit. */
mgi_status_t mgi_receiver_place(mgi_incoming_t *incoming)
{
    stream_t *stream = mgi_stream_of(incoming->flow);
    peer_t *peer = (peer_t *)incoming->flow;
    const row_header_t *header = (const row_header_t *)incoming->meta;
    reserved_slots_t *reserved_slots = reserved_slots_of(incoming);
    uint32_t next = find_next_batch(stream, incoming);
    if (next == MGI_NONE)
        return MGI_ERR_CORRUPT;
    if (!is_stale(stream, header->transfer) && header->transfer == stream->shape.transfer &&
        header->row_bytes != stream->shape.row_bytes)
        mgi_stream_fail(stream, mgi_fail(MGI_ERR_INVALID,
                                         "rank %d made the transfer with another row size; give "
                                         "all ranks the same",
                                         incoming->flow->rank));
    if (is_stale(stream, header->transfer)) {
        incoming->placed = incoming->segment_count;
        return MGI_OK;
    }
    for (; next < header->count && header->transfer == stream->shape.transfer; next++) {
        const mgi_batch_label_t *label = &header->labels[next];
        const char *data = mgi_receive_ring_reserve(stream, incoming, *label,
                                                    &reserved_slots->items[reserved_slots->count]);
        if (!data)
            break;
        reserved_slots->count++;
        incoming->placed += mgi_batch_segments(&stream->shape, label, (uintptr_t)data,
                                               incoming->segments + incoming->placed);
    }
    if (reserved_slots->count || (header->count == 0 && header->transfer == stream->shape.transfer))
        return MGI_OK;
    peer->blocked_transfer = header->transfer;
    peer->blocked_label = next < header->count ? header->labels[next] : (mgi_batch_label_t){0};
    return MGI_AGAIN;
}

bool mgi_receiver_has_room(mgi_flow_t *flow)
{
    const stream_t *stream = mgi_stream_of(flow);
    const peer_t *peer = (const peer_t *)flow;
    return is_stale(stream, peer->blocked_transfer) ||
           (peer->blocked_transfer == stream->shape.transfer &&
            (!peer->blocked_label.rows || mgi_receive_ring_has_room(stream, &peer->blocked_label)));
}

void mgi_receiver_commit(mgi_incoming_t *incoming)
{
    stream_t *stream = mgi_stream_of(incoming->flow);
    const mgi_engine_t *engine = stream->net->config.engine;
    peer_t *peer = (peer_t *)incoming->flow;
    const row_header_t *header = (const row_header_t *)incoming->meta;
    reserved_slots_t *reserved_slots = reserved_slots_of(incoming);
    /*
     * Without a flush, a running kernel could see the stamp in host memory before the NIC's writes.
     */
    const mgi_status_t status =
        reserved_slots->count && stream->net->config.mode == MGI_MODE_GPU
            ? engine->gpu->flush_remote_writes(mgi_peer_table_only_gpu(engine->peer_table))
            : MGI_OK;
    if (status != MGI_OK)
        mgi_stream_fail(stream, status);
    for (const reserved_slot_t *reserved = reserved_slots->items;
         reserved < reserved_slots->items + reserved_slots->count && status == MGI_OK; reserved++) {
        peer->rows_received += reserved->header->label.rows;
        mgi_signal_set(&reserved->header->stamp, reserved->stamp);
    }
    reserved_slots->count = 0;
    if (is_stale(stream, header->transfer))
        return;
    if (header->is_last) {
        peer->has_last = true;
        peer->rows_expected = header->rows;
    }
    /* The last packet may overtake others. */
    if (peer->has_last && peer->rows_received > peer->rows_expected)
        mgi_stream_fail(stream, mgi_fail(MGI_ERR_CORRUPT, "the rows from rank %d do not add up",
                                         incoming->flow->rank));
}

void mgi_receiver_abort(mgi_incoming_t *incoming)
{
    const stream_t *stream = mgi_stream_of(incoming->flow);
    reserved_slots_t *reserved_slots = reserved_slots_of(incoming);
    for (uint32_t i = 0; i < reserved_slots->count; i++)
        mgi_reserved_slot_void(&reserved_slots->items[i]);
    reserved_slots->count = 0;
    for (int i = 0; i < mgi_stream_rank(stream)->endpoint_count; i++) {
        if (stream->receive_rings[i].requester == incoming)
            stream->receive_rings[i].requester = NULL;
    }
}

static bool holds_slots(const mgi_incoming_t *incoming, const void *context)
{
    (void)context;
    return reserved_slots_of(incoming)->count;
}

void mgi_receiver_begin(peer_t *peer)
{
    mgi_flow_cancel_incoming(&peer->flow, holds_slots, NULL);
    peer->rows_received = peer->rows_expected = 0;
    peer->has_last = !peer->shared->has_source;
}
