/* A stream as the sender on an inlet's rings. */
#include "channel/net/stream.h"

inlet_t *mgi_inlet_of(const stream_t *stream, int endpoint)
{
    const mgi_directory_t *directory = stream->net->config.engine->directory;
    if (endpoint >= directory->size || directory->rank_of[endpoint] != directory->rank)
        return NULL;
    inlet_t *inlet = &stream->inlets[endpoint - mgi_stream_rank(stream)->first_endpoint];
    return inlet->link.heads ? inlet : NULL;
}

void mgi_inlet_begin(const stream_t *stream, inlet_t *inlet)
{
    inlet->lanes_ended = 0;
    inlet->is_asking = false;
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

static bool has_room(const stream_t *stream, const inlet_t *inlet, uint32_t lane)
{
    uint64_t credit;
    return has_joined(stream, inlet, lane, &credit) &&
           inlet->cursors[lane].sequence - (uint32_t)credit < stream->shape.slot_count;
}

/* Unless order matters, lanes take turns, so that all of the endpoint's blocks have work. */
static uint32_t find_lane(const stream_t *stream, inlet_t *inlet, const mgi_batch_label_t *label)
{
    if (stream->shape.is_ordered)
        return has_room(stream, inlet, label->lane) ? label->lane : MGI_NONE;
    for (uint32_t turn = 0; turn < stream->shape.lanes; turn++) {
        const uint32_t lane = inlet->next_lane;
        inlet->next_lane = (lane + 1) % stream->shape.lanes;
        if (has_room(stream, inlet, lane))
            return lane;
    }
    return MGI_NONE;
}

static bool is_granted(const stream_t *stream, const inlet_t *inlet, uint8_t *cell)
{
    const uint32_t lane = inlet->asking_lane;
    const uint64_t grant = mgi_signal_peek(&inlet->link.credits[lane].grant);
    *cell = (uint8_t)grant;
    return grant >> 8 ==
               mgi_stamp(stream->shape.transfer, (uint32_t)inlet->cursors[lane].asks << 8) >> 8 &&
           has_room(stream, inlet, lane);
}

static char *claim_slot(const stream_t *stream, inlet_t *inlet, uint32_t lane,
                        mgi_batch_label_t label, claim_t *claim)
{
    const mgi_shape_t *shape = &stream->shape;
    mgi_cursor_t *cursor = &inlet->cursors[lane];
    char *data = mgi_ring_payload(shape, &inlet->link, lane, cursor->slot, label.cell);
    *claim = (claim_t){mgi_ring_header(mgi_ring_head(shape, inlet->link.heads, lane), cursor->slot),
                       cursor, mgi_stamp(shape->transfer, cursor->sequence)};
    claim->header->label = label;
    mgi_cursor_advance(cursor, shape, label.rows);
    return data;
}

/* A cell that nobody wants any more goes back by way of a void batch. */
static void give_cell_back(const stream_t *stream, inlet_t *inlet)
{
    mgi_batch_label_t label = {.destination = (uint16_t)(mgi_stream_rank(stream)->first_endpoint +
                                                         (inlet - stream->inlets))};
    claim_t claim;
    if (!inlet->is_asking || inlet->asker || !is_granted(stream, inlet, &label.cell))
        return;
    inlet->is_asking = false;
    claim_slot(stream, inlet, inlet->asking_lane, label, &claim);
    mgi_claim_void(&claim);
}

/* Asks for a cell, for one packet at a time, and gives its lane once it is granted. */
static uint32_t find_cell(const stream_t *stream, const mgi_incoming_t *incoming, inlet_t *inlet,
                          mgi_batch_label_t *label)
{
    const mgi_shape_t *shape = &stream->shape;
    if (shape->is_ordered && inlet->asking_lane != label->lane)
        give_cell_back(stream, inlet);
    else if (!inlet->asker)
        inlet->asker = inlet->is_asking ? incoming : NULL;
    if (!inlet->is_asking && (inlet->asking_lane = find_lane(stream, inlet, label)) != MGI_NONE) {
        inlet->is_asking = true;
        inlet->asker = incoming;
        mgi_signal_set(&mgi_ring_head(shape, inlet->link.ends, inlet->asking_lane)->ask,
                       mgi_stamp(shape->transfer, ++inlet->cursors[inlet->asking_lane].asks));
    }
    if (inlet->asker != incoming || !is_granted(stream, inlet, &label->cell))
        return MGI_NONE;
    inlet->is_asking = false;
    inlet->asker = NULL;
    return inlet->asking_lane;
}

/* Gives where a batch goes, or NULL while its destination has no room. */
char *mgi_inlet_claim(const stream_t *stream, const mgi_incoming_t *incoming,
                      mgi_batch_label_t label, claim_t *claim)
{
    inlet_t *inlet = mgi_inlet_of(stream, label.destination);
    const uint32_t lane = label.cell == MGI_NO_CELL ? find_lane(stream, inlet, &label)
                                                    : find_cell(stream, incoming, inlet, &label);
    return lane == MGI_NONE ? NULL : claim_slot(stream, inlet, lane, label, claim);
}

bool mgi_inlet_has_room(const stream_t *stream, const mgi_batch_label_t *label)
{
    inlet_t *inlet = mgi_inlet_of(stream, label->destination);
    uint8_t cell;
    return label->cell != MGI_NO_CELL && inlet->is_asking
               ? is_granted(stream, inlet, &cell)
               : find_lane(stream, inlet, label) != MGI_NONE;
}

/* Later slots may be claimed already, so this one is published with no rows. */
void mgi_claim_void(const claim_t *claim)
{
    mgi_batch_label_t *label = &claim->header->label;
    claim->cursor->rows -= label->rows;
    label->rows = label->bytes = 0;
    label->kind = MGI_BATCH_VOID;
    mgi_signal_set(&claim->header->stamp, claim->stamp);
}

bool mgi_inlet_end(const stream_t *stream, inlet_t *inlet)
{
    const mgi_shape_t *shape = &stream->shape;
    give_cell_back(stream, inlet);
    for (; inlet->link.heads && inlet->lanes_ended < shape->lanes; inlet->lanes_ended++) {
        const mgi_cursor_t *cursor = &inlet->cursors[inlet->lanes_ended];
        mgi_ring_head_t *head = mgi_ring_head(shape, inlet->link.ends, inlet->lanes_ended);
        uint64_t credit;
        if (inlet->is_asking || !has_joined(stream, inlet, inlet->lanes_ended, &credit))
            return false;
        mgi_signal_set(&head->end_rows, mgi_stamp(shape->transfer, cursor->rows));
        mgi_signal_set(&head->end_batches, mgi_stamp(shape->transfer, cursor->sequence));
    }
    return true;
}
