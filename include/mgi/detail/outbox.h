/* The sender's half of the ring protocol. Every function concerns the links to endpoint `to`. */
#ifndef MGI_DETAIL_OUTBOX_H
#define MGI_DETAIL_OUTBOX_H

#include <mgi/detail/worker.h>

/* A batch whose header is written. Setting `*signal` to `stamp` publishes it. */
typedef struct mgi_sealed {
    uint64_t *signal; /* NULL: nothing was sealed. */
    uint64_t stamp;
} mgi_sealed_t;

MGI_INLINE mgi_cursor_t *mgi_outbox_cursor(const mgi_worker_t *worker, uint32_t link, uint32_t held)
{
    return &worker->send_cursors[held * worker->shape.outbound_count + link];
}

MGI_INLINE uint32_t mgi_outbox_link(const mgi_worker_t *worker, uint32_t to, uint32_t path)
{
    return path ? worker->links_out[to].first_indirect_path + path - 1 : to;
}

MGI_INLINE uint32_t mgi_outbox_chosen(const mgi_worker_t *worker, uint32_t to)
{
    return mgi_has_indirect_paths(&worker->shape) ? worker->outboxes[to].link : to;
}

/*
 * The counters of the ring that the outbox has chosen. Only a pair with indirect paths keeps them.
 * Do not test the result for NULL instead: that triggers the ptxas bug in scripts/check_sass.py.
 */
MGI_INLINE mgi_ring_credit_t *mgi_outbox_path_counter(const mgi_worker_t *worker, uint32_t to)
{
    const mgi_outbox_t *box = &worker->outboxes[to];
    return &worker->links_out[box->link].credits[mgi_worker_lane(worker, box->turn)];
}

MGI_INLINE bool mgi_outbox_is_open(const mgi_outbox_t *box)
{
    return box->state >= MGI_OUTBOX_SLOT;
}

/* Chooses the ring of the next batch. */
MGI_INLINE void mgi_outbox_turn(const mgi_worker_t *worker, mgi_outbox_t *box)
{
    box->turn = box->turn + 1U == worker->lanes_used ? 0 : (uint16_t)(box->turn + 1);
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

MGI_INLINE uint32_t mgi_outbox_bytes(const mgi_shape_t *shape, const mgi_outbox_t *box)
{
    const uint32_t rows = box->claimed < box->capacity ? box->claimed : box->capacity;
    return shape->row_bytes ? rows * shape->row_bytes : box->records_end;
}

/* Whether the open batch has `enough_bytes`, or rows are waiting for its successor. */
MGI_INLINE bool mgi_outbox_is_due(const mgi_worker_t *worker, uint32_t to, uint32_t enough_bytes)
{
    const mgi_outbox_t *box = &worker->outboxes[to];
    /* Other senders may be waiting for a large slot, so one is never kept to be filled further. */
    return box->claimed > box->capacity || box->needs_large_slot || !enough_bytes ||
           box->state == MGI_OUTBOX_LARGE_SLOT ||
           mgi_outbox_bytes(&worker->shape, box) >= enough_bytes + worker->links_out[to].min_bytes;
}

/* Seals the open batch if it is due. */
MGI_INLINE mgi_sealed_t mgi_outbox_seal(const mgi_worker_t *worker, uint32_t to,
                                        uint32_t enough_bytes)
{
    const mgi_shape_t *shape = &worker->shape;
    mgi_outbox_t *box = &worker->outboxes[to];
    mgi_sealed_t sealed = {NULL, 0};

    const bool is_due = mgi_outbox_is_due(worker, to, enough_bytes);
    if (box->claimed > box->capacity || box->needs_large_slot) {
        box->blocked = 1;
        box->claimed = box->claimed < box->capacity ? box->claimed : box->capacity;
    }
    const uint32_t rows = shape->row_bytes ? box->claimed : box->records;
    const uint32_t bytes = shape->row_bytes ? rows * shape->row_bytes : box->records_end;
    if (rows == 0) {
        if (box->needs_large_slot && box->state == MGI_OUTBOX_SLOT)
            mgi_outbox_close(box);
        return sealed;
    }
    if (!is_due)
        return sealed;

    const uint32_t chosen = mgi_outbox_chosen(worker, to);
    mgi_cursor_t *cursor = mgi_outbox_cursor(worker, chosen, box->turn);
    mgi_ring_head_t *head =
        mgi_ring_head(shape, worker->links_out[chosen].heads, mgi_worker_lane(worker, box->turn));
    mgi_batch_header_t *header = mgi_ring_header(head, cursor->slot);
    sealed.signal = &header->stamp;
    sealed.stamp = mgi_stamp(shape->transfer, cursor->sequence);
    const uint8_t kind = shape->row_bytes ? MGI_BATCH_ROWS : MGI_BATCH_RECORDS;
    const mgi_batch_label_t label = {
        rows, bytes, worker->view->endpoint, (uint16_t)to, 0, box->large_slot, kind};
    header->label = label;

    mgi_cursor_advance(cursor, shape, rows);
    const uint32_t payload_bytes = shape->row_bytes ? bytes : box->record_bytes;
    box->sent.rows += rows;
    box->sent.bytes += payload_bytes;
    box->sent.batches++;
    if (mgi_worker_indirect_paths(worker, to)) {
        mgi_ring_credit_t *path_counter = mgi_outbox_path_counter(worker, to);
        mgi_signal_set(&path_counter->sent_bytes,
                       mgi_signal_peek(&path_counter->sent_bytes) + payload_bytes);
        mgi_signal_set(&path_counter->sent, mgi_stamp(shape->transfer, cursor->sequence));
    }
    mgi_outbox_close(box);
    mgi_outbox_turn(worker, box);
    return sealed;
}

/* Workers start at different entries of the path table, so that even their first batches spread. */
MGI_INLINE uint32_t mgi_outbox_path(const mgi_worker_t *worker, uint32_t to)
{
    const mgi_outbox_t *box = &worker->outboxes[to];
    if (box->needs_large_slot || box->state == MGI_OUTBOX_ASKED ||
        box->sent.bytes < MGI_DIRECT_BYTES)
        return 0;
    const uint32_t path_table =
        worker->links_out[to].first_indirect_path - worker->shape.group_size;
    const uint32_t entry =
        ((uint32_t)box->sent.batches + worker->index * 97) % MGI_PATH_TABLE_ENTRIES;
    const uint64_t word =
        mgi_signal_peek(&worker->view->path_tables[path_table * MGI_PATH_TABLE_WORDS + entry / 16]);
    return (uint32_t)(word >> entry % 16 * 4) % 16;
}

/* Chooses the path of an outbox that is not open, and reads the signal that it waits for. */
MGI_INLINE uint64_t mgi_outbox_peek(const mgi_worker_t *worker, uint32_t to)
{
    mgi_outbox_t *box = &worker->outboxes[to];
    if (mgi_worker_indirect_paths(worker, to))
        box->link = (uint16_t)mgi_outbox_link(worker, to, mgi_outbox_path(worker, to));
    const mgi_ring_credit_t *credit = &worker->links_out[mgi_outbox_chosen(worker, to)]
                                           .credits[mgi_worker_lane(worker, box->turn)];
    return mgi_signal_peek(box->state == MGI_OUTBOX_ASKED ? &credit->grant : &credit->consumed);
}

/* Opens a batch, or asks for a large slot, if `seen` from mgi_outbox_peek() allows it. */
MGI_INLINE void mgi_outbox_open(const mgi_worker_t *worker, uint32_t to, uint64_t seen)
{
    const mgi_shape_t *shape = &worker->shape;
    mgi_outbox_t *box = &worker->outboxes[to];
    const uint32_t chosen = mgi_outbox_chosen(worker, to);
    const mgi_link_t *link = &worker->links_out[chosen];
    mgi_cursor_t *cursor = mgi_outbox_cursor(worker, chosen, box->turn);
    const uint32_t lane = mgi_worker_lane(worker, box->turn);

    if (box->state == MGI_OUTBOX_ASKED) {
        if (seen >> 8 != mgi_stamp(shape->transfer, (uint32_t)cursor->asks << 8) >> 8)
            return;
        box->state = MGI_OUTBOX_LARGE_SLOT;
        box->large_slot = (uint8_t)seen;
        box->capacity = MGI_LARGE_SLOT_BYTES;
        box->needs_large_slot = 0;
    } else if (!mgi_stamp_is_of(seen, shape->transfer) ||
               cursor->sequence - (uint32_t)seen >= shape->slot_count) {
        mgi_outbox_turn(worker, box);
        return;
    } else if (box->needs_large_slot) {
        /*
         * The slot's header is already free, so a granted large slot can be sent without waiting
         * again.
         */
        box->state = MGI_OUTBOX_ASKED;
        cursor->asks++;
        mgi_signal_set(&mgi_ring_head(shape, link->ends, lane)->ask,
                       mgi_stamp(shape->transfer, cursor->asks));
        return;
    } else {
        box->state = MGI_OUTBOX_SLOT;
        box->large_slot = MGI_NO_LARGE_SLOT;
        box->capacity = shape->slot_capacity;
    }
    box->data = mgi_ring_payload(shape, link, lane, cursor->slot, box->large_slot);
    box->blocked = 0;
}

/* Adds `ns` of stall time to each path that has refused rows, and has had no room since. */
MGI_INLINE void mgi_outboxes_note_stall(const mgi_worker_t *worker, uint64_t ns)
{
    MGI_NO_UNROLL
    for (uint32_t to = 0; to < worker->shape.group_size; to++) {
        if (!worker->outboxes[to].blocked)
            continue;
        worker->outboxes[to].sent.stalled_ns += ns;
        if (mgi_worker_indirect_paths(worker, to)) {
            uint64_t *stalled_ns = &mgi_outbox_path_counter(worker, to)->stalled_ns;
            mgi_signal_set(stalled_ns, mgi_signal_peek(stalled_ns) + ns);
        }
    }
}

/*
 * Ends the stream on every held lane of every path; the last batch must be sealed. Returns false
 * while the receiver has not joined: until then it may still be reading the previous transfer's
 * end.
 */
MGI_INLINE bool mgi_outbox_end(const mgi_worker_t *worker, uint32_t to)
{
    const mgi_shape_t *shape = &worker->shape;
    mgi_outbox_t *box = &worker->outboxes[to];

    mgi_outbox_close(box);
    box->needs_large_slot = 0;
    box->blocked = 0;
    for (; box->rings_ended < mgi_worker_rings_to(worker, to); box->rings_ended++) {
        const uint32_t path =
            mgi_has_indirect_paths(shape) ? box->rings_ended / worker->lanes_held : 0;
        const uint32_t held = box->rings_ended - path * worker->lanes_held;
        const uint32_t lane = mgi_worker_lane(worker, held),
                       index = mgi_outbox_link(worker, to, path);
        const mgi_link_t *link = &worker->links_out[index];
        if (!mgi_stamp_is_of(mgi_signal_peek(&link->credits[lane].consumed), shape->transfer))
            return false;
        const mgi_cursor_t *cursor = mgi_outbox_cursor(worker, index, held);
        mgi_ring_head_t *head = mgi_ring_head(shape, link->ends, lane);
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
