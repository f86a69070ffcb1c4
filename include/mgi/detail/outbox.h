/* The sender's half of the ring protocol. Every function concerns the link to endpoint `to`. */
#ifndef MGI_DETAIL_OUTBOX_H
#define MGI_DETAIL_OUTBOX_H

#include <mgi/detail/worker.h>

/* A batch whose header is written. Setting `*signal` to `stamp` publishes it. */
typedef struct mgi_sealed {
    uint64_t *signal; /* NULL: nothing was sealed. */
    uint64_t stamp;
} mgi_sealed_t;

MGI_INLINE mgi_cursor_t *mgi_outbox_cursor(const mgi_worker_t *worker, uint32_t to, uint32_t held)
{
    return &worker->send_cursors[held * worker->shape.group_size + to];
}

MGI_INLINE bool mgi_outbox_is_open(const mgi_outbox_t *box)
{
    return box->state >= MGI_OUTBOX_SLOT;
}

/* Chooses the ring of the next batch. */
MGI_INLINE void mgi_outbox_turn(const mgi_worker_t *worker, mgi_outbox_t *box)
{
    box->turn = box->turn + 1 == worker->lanes_used ? 0 : box->turn + 1;
}

MGI_INLINE void mgi_outbox_close(mgi_outbox_t *box)
{
    box->state = MGI_OUTBOX_CLOSED;
    box->capacity = 0;
    box->claimed = 0;
    box->records = 0;
    box->records_end = 0;
    box->record_bytes = 0;
}

/* Seals the open batch if it has `enough_bytes`, or if rows are waiting for its successor. */
MGI_INLINE mgi_sealed_t mgi_outbox_seal(const mgi_worker_t *worker, uint32_t to,
                                        uint32_t enough_bytes)
{
    const mgi_shape_t *shape = &worker->shape;
    mgi_outbox_t *box = &worker->outboxes[to];
    mgi_sealed_t sealed = {NULL, 0};

    const bool refused = box->claimed > box->capacity || box->needs_cell;
    if (refused) {
        box->blocked = 1;
        box->claimed = box->claimed < box->capacity ? box->claimed : box->capacity;
    }
    const uint32_t rows = shape->row_bytes ? box->claimed : box->records;
    const uint32_t bytes = shape->row_bytes ? rows * shape->row_bytes : box->records_end;
    if (rows == 0) {
        if (box->needs_cell && box->state == MGI_OUTBOX_SLOT)
            mgi_outbox_close(box);
        return sealed;
    }
    /* Other senders may be waiting for a cell, so one is never kept to be filled further. */
    if (!refused && enough_bytes && bytes < enough_bytes + worker->links_out[to].least_bytes &&
        box->state != MGI_OUTBOX_CELL)
        return sealed;

    mgi_cursor_t *cursor = mgi_outbox_cursor(worker, to, box->turn);
    mgi_ring_head_t *head =
        mgi_ring_head(shape, &worker->links_out[to], mgi_worker_lane(worker, box->turn));
    mgi_batch_header_t *header = mgi_ring_header(head, cursor->slot);
    sealed.signal = &header->stamp;
    sealed.stamp = mgi_stamp(shape->transfer, cursor->sequence);
    const mgi_batch_label_t label = {
        rows, bytes, (uint16_t)worker->view->endpoint, (uint16_t)to, 0, 0, box->cell, 0};
    header->label = label;

    mgi_cursor_advance(cursor, shape, rows);
    box->sent.rows += rows;
    box->sent.bytes += shape->row_bytes ? bytes : box->record_bytes;
    box->sent.batches++;
    mgi_outbox_close(box);
    mgi_outbox_turn(worker, box);
    return sealed;
}

/* Reads the signal that an outbox waits for while it is not open. */
MGI_INLINE uint64_t mgi_outbox_peek(const mgi_worker_t *worker, uint32_t to)
{
    const mgi_outbox_t *box = &worker->outboxes[to];
    const mgi_ring_credit_t *credit =
        &worker->links_out[to].credits[mgi_worker_lane(worker, box->turn)];
    return mgi_signal_peek(box->state == MGI_OUTBOX_ASKED ? &credit->grant : &credit->consumed);
}

/* Opens a batch, or asks for a cell, if `seen` from mgi_outbox_peek() allows it. */
MGI_INLINE void mgi_outbox_open(const mgi_worker_t *worker, uint32_t to, uint64_t seen)
{
    const mgi_shape_t *shape = &worker->shape;
    const mgi_link_t *link = &worker->links_out[to];
    mgi_outbox_t *box = &worker->outboxes[to];
    mgi_cursor_t *cursor = mgi_outbox_cursor(worker, to, box->turn);
    const uint32_t lane = mgi_worker_lane(worker, box->turn);

    if (box->state == MGI_OUTBOX_ASKED) {
        if (seen >> 8 != mgi_stamp(shape->transfer, (uint32_t)cursor->asks << 8) >> 8)
            return;
        box->state = MGI_OUTBOX_CELL;
        box->cell = (uint8_t)seen;
        box->capacity = MGI_CELL_BYTES;
        box->needs_cell = 0;
    } else if (!mgi_stamp_is_of(seen, shape->transfer) ||
               cursor->sequence - (uint32_t)seen >= shape->slot_count) {
        mgi_outbox_turn(worker, box);
        return;
    } else if (box->needs_cell) {
        /* The slot's header is ours by now, so a granted cell can be sent with no more waiting. */
        box->state = MGI_OUTBOX_ASKED;
        cursor->asks++;
        mgi_signal_set(&mgi_ring_head(shape, link, lane)->ask,
                       mgi_stamp(shape->transfer, cursor->asks));
        return;
    } else {
        box->state = MGI_OUTBOX_SLOT;
        box->cell = MGI_NO_CELL;
        box->capacity = shape->slot_capacity;
    }
    box->data = mgi_ring_payload(shape, link, lane, cursor->slot, box->cell);
    box->blocked = 0;
}

/*
 * Ends the stream on every held lane; the last batch must be sealed. Returns false while the
 * receiver has not joined: until then it may still be reading the previous transfer's end.
 */
MGI_INLINE bool mgi_outbox_end(const mgi_worker_t *worker, uint32_t to)
{
    const mgi_shape_t *shape = &worker->shape;
    const mgi_link_t *link = &worker->links_out[to];
    mgi_outbox_t *box = &worker->outboxes[to];

    mgi_outbox_close(box);
    box->needs_cell = 0;
    box->blocked = 0;
    for (; box->lanes_ended < worker->lanes_held; box->lanes_ended++) {
        const uint32_t lane = mgi_worker_lane(worker, box->lanes_ended);
        if (!mgi_stamp_is_of(mgi_signal_peek(&link->credits[lane].consumed), shape->transfer))
            return false;
        const mgi_cursor_t *cursor = mgi_outbox_cursor(worker, to, box->lanes_ended);
        mgi_ring_head_t *head = mgi_ring_head(shape, link, lane);
        mgi_signal_set(&head->end_rows, mgi_stamp(shape->transfer, cursor->rows));
        mgi_signal_set(&head->end_batches, mgi_stamp(shape->transfer, cursor->sequence));
    }
    return true;
}

/* Indexes a record that has claimed its room, and returns where its bytes go. */
MGI_INLINE char *mgi_outbox_index(const mgi_outbox_t *box, uint32_t record, uint32_t offset,
                                  uint32_t bytes)
{
    const mgi_record_entry_t entry = {offset, bytes};
    *((mgi_record_entry_t *)(box->data + box->capacity) - 1 - record) = entry;
    return box->data + offset;
}

#endif
