/* From a pipe straight into the slots of inlets, which lie in host memory. */
#include "flow/stream.h"

void mgi_inlet_begin(const stream_t *stream, inlet_t *inlet)
{
    inlet->lanes_ended = 0;
    inlet->asker = NULL;
    for (uint32_t lane = 0; inlet->link.heads && lane < stream->shape.lanes; lane++)
        inlet->cursors[lane] = (mgi_cursor_t){0};
}

static bool has_joined(const stream_t *stream, const inlet_t *inlet, uint32_t lane,
                       uint64_t *credit)
{
    *credit = mgi_signal_peek(&inlet->link.credits[lane].consumed);
    return mgi_stamp_is_of(*credit, stream->shape.transfer);
}

bool mgi_inlet_end(const stream_t *stream, inlet_t *inlet)
{
    const mgi_shape_t *shape = &stream->shape;
    for (; inlet->link.heads && inlet->lanes_ended < shape->lanes; inlet->lanes_ended++) {
        const mgi_cursor_t *cursor = &inlet->cursors[inlet->lanes_ended];
        mgi_ring_head_t *head = mgi_ring_head(shape, &inlet->link, inlet->lanes_ended);
        uint64_t credit;
        if (!has_joined(stream, inlet, inlet->lanes_ended, &credit))
            return false;
        mgi_signal_set(&head->end_rows, mgi_stamp(shape->transfer, cursor->rows));
        mgi_signal_set(&head->end_batches, mgi_stamp(shape->transfer, cursor->sequence));
    }
    return true;
}

static bool has_room(const stream_t *stream, const inlet_t *inlet, uint32_t lane)
{
    uint64_t credit;
    return has_joined(stream, inlet, lane, &credit) &&
           inlet->cursors[lane].sequence - (uint32_t)credit < stream->shape.slot_count;
}

/* Lanes take turns, so that all of the endpoint's blocks have work. */
static uint32_t find_lane(const stream_t *stream, inlet_t *inlet)
{
    for (uint32_t turn = 0; turn < stream->shape.lanes; turn++) {
        const uint32_t lane = inlet->next_lane;
        inlet->next_lane = (lane + 1) % stream->shape.lanes;
        if (has_room(stream, inlet, lane))
            return lane;
    }
    return MGI_NONE;
}

/* Asks for a cell, one partner at a time, and gives its lane once it is granted. */
static uint32_t find_cell(const stream_t *stream, const partner_t *partner, inlet_t *inlet,
                          uint8_t *cell)
{
    const mgi_shape_t *shape = &stream->shape;
    if (!inlet->asker && (inlet->asking_lane = find_lane(stream, inlet)) != MGI_NONE) {
        inlet->asker = partner;
        mgi_signal_set(&mgi_ring_head(shape, &inlet->link, inlet->asking_lane)->ask,
                       mgi_stamp(shape->transfer, ++inlet->cursors[inlet->asking_lane].asks));
    }
    if (inlet->asker != partner)
        return MGI_NONE;
    const uint32_t lane = inlet->asking_lane;
    const uint64_t grant = mgi_signal_peek(&inlet->link.credits[lane].grant);
    if (grant >> 8 != mgi_stamp(shape->transfer, (uint32_t)inlet->cursors[lane].asks << 8) >> 8 ||
        !has_room(stream, inlet, lane))
        return MGI_NONE;
    inlet->asker = NULL;
    *cell = (uint8_t)grant;
    return lane;
}

static inlet_t *inlet_of(const stream_t *stream, int endpoint)
{
    const mgi_directory_t *directory = stream->flow->design.directory;
    if (endpoint >= directory->size || directory->rank_of[endpoint] != directory->rank)
        return NULL;
    inlet_t *inlet =
        &stream->ends[endpoint - directory->ranks[directory->rank].first_endpoint].inlet;
    return inlet->link.heads ? inlet : NULL;
}

/* Gives where a batch goes, or NULL while its destination has no room. */
static char *claim(const stream_t *stream, partner_t *partner, mgi_batch_label_t label)
{
    const mgi_shape_t *shape = &stream->shape;
    inlet_t *inlet = inlet_of(stream, label.destination);
    const uint32_t lane = label.cell == MGI_NO_CELL
                              ? find_lane(stream, inlet)
                              : find_cell(stream, partner, inlet, &label.cell);
    if (lane == MGI_NONE)
        return NULL;
    mgi_cursor_t *cursor = &inlet->cursors[lane];
    mgi_batch_header_t *header =
        mgi_ring_header(mgi_ring_head(shape, &inlet->link, lane), cursor->slot);
    char *data = mgi_ring_payload(shape, &inlet->link, lane, cursor->slot, label.cell);
    header->label = label;
    partner->receiver.claims[partner->receiver.claim_count++] =
        (struct claim){&header->stamp, mgi_stamp(shape->transfer, cursor->sequence)};
    partner->receiver.rows += label.rows;
    mgi_cursor_advance(cursor, shape, label.rows);
    return data;
}

static bool is_sound(const stream_t *stream, const partner_t *partner)
{
    const mgi_directory_t *directory = stream->flow->design.directory;
    const manifest_t *manifest = &partner->receiver.manifest;
    bool ok = manifest->count <= PARCEL_BATCHES;
    for (const mgi_batch_label_t *label = manifest->labels;
         ok && label < manifest->labels + manifest->count; label++) {
        const uint64_t rows = label->rows, row_bytes = manifest->row_bytes;
        const uint64_t bytes = label->bytes + (row_bytes ? 0 : rows * sizeof(mgi_record_entry_t));
        ok = rows && (!row_bytes || bytes == rows * row_bytes) &&
             bytes <= (label->cell == MGI_NO_CELL ? stream->shape.slot_bytes : MGI_CELL_BYTES) &&
             inlet_of(stream, label->destination) && label->source < directory->size &&
             directory->rank_of[label->source] == partner->rank;
    }
    return ok;
}

void mgi_receiver_listen(partner_t *partner)
{
    receiver_t *receiver = &partner->receiver;
    receiver->awaits_manifest = true;
    receiver->next_batch = 0;
    receiver->segments[0] = (struct iovec){&receiver->manifest, sizeof(receiver->manifest)};
    partner->ops->receive(partner->pipe, receiver->segments, 1);
}

static void end_parcel(stream_t *stream, partner_t *partner, bool is_stale)
{
    receiver_t *receiver = &partner->receiver;
    if (!is_stale && receiver->manifest.is_last) {
        receiver->has_ended = true;
        if (receiver->rows != receiver->manifest.rows)
            mgi_stream_fail(
                stream, mgi_fail(MGI_ERR_CORRUPT, "rows from rank %d went missing", partner->rank));
    }
    mgi_receiver_listen(partner);
}

/* Receives as many of the parcel's batches as there is room for. */
static bool go_on(stream_t *stream, partner_t *partner)
{
    receiver_t *receiver = &partner->receiver;
    const manifest_t *manifest = &receiver->manifest;
    const bool is_stale =
        manifest->transfer < stream->newest || manifest->transfer <= stream->abandoned;
    if (!is_stale && manifest->transfer != stream->shape.transfer)
        return false;
    if (!is_stale && manifest->row_bytes != stream->shape.row_bytes) {
        mgi_stream_fail(stream, mgi_fail(MGI_ERR_INVALID,
                                         "rank %d made the transfer with another row size; give "
                                         "all ranks the same",
                                         partner->rank));
        return true;
    }
    if (receiver->next_batch == manifest->count) {
        end_parcel(stream, partner, is_stale);
        return true;
    }
    size_t count = 0;
    for (; receiver->next_batch < manifest->count; receiver->next_batch++) {
        const mgi_batch_label_t *label = &manifest->labels[receiver->next_batch];
        const char *data = is_stale ? stream->drain : claim(stream, partner, *label);
        if (!data)
            break;
        count += mgi_batch_segments(&stream->shape, manifest->row_bytes, label, data,
                                    receiver->segments + count);
    }
    if (count)
        partner->ops->receive(partner->pipe, receiver->segments, count);
    return count;
}

bool mgi_receiver_pump(stream_t *stream, partner_t *partner)
{
    receiver_t *receiver = &partner->receiver;
    if (partner->pipe->is_receiving)
        return false;
    const bool has_arrivals = receiver->claim_count;
    for (uint32_t i = 0; i < receiver->claim_count && !*partner->pipe->fault; i++)
        mgi_signal_set(receiver->claims[i].signal, receiver->claims[i].stamp);
    receiver->claim_count = 0;
    if (!*partner->pipe->fault && receiver->awaits_manifest && !is_sound(stream, partner)) {
        mgi_set_error("it sent a damaged parcel");
        mgi_pipe_break(partner->pipe);
    }
    receiver->awaits_manifest = false;
    return (!*partner->pipe->fault && go_on(stream, partner)) || has_arrivals;
}
