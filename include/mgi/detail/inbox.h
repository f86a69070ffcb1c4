/* The receiver's half of the ring protocol. */
#ifndef MGI_DETAIL_INBOX_H
#define MGI_DETAIL_INBOX_H

#include <mgi/detail/worker.h>

/* What is needed to return a batch's credit to its sender. */
typedef struct mgi_receipt {
    uint64_t *signal;
    uint32_t consumed;
    uint32_t large_slot;
} mgi_receipt_t;

typedef struct mgi_delivery {
    const char *data;
    uint32_t rows;
    int32_t source;
    mgi_receipt_t receipt;
} mgi_delivery_t;

typedef enum mgi_poll {
    MGI_POLL_NOTHING,
    MGI_POLL_BATCH,
    MGI_POLL_ENDED, /* Returned once for each ring. */
    MGI_POLL_CORRUPT
} mgi_poll_t;

/* Grants the sender's request for a large slot, if the pool has a free one. */
MGI_INLINE void mgi_inbox_grant(const mgi_worker_t *worker, mgi_cursor_t *cursor,
                                mgi_ring_credit_t *credit)
{
    const mgi_shape_t *shape = &worker->shape;
    for (uint32_t large_slot = 0; large_slot < shape->large_slot_count; large_slot++) {
        uint64_t *user = &worker->view->large_slot_users[large_slot];
        if (mgi_signal_peek(user) == shape->transfer || !mgi_signal_claim(user, shape->transfer))
            continue;
        cursor->large_slot = (uint8_t)large_slot;
        cursor->asks++;
        /* The large slot's last reader must be done before its next writer starts. */
        mgi_signal_fence(shape->system_scope);
        mgi_signal_set(&credit->grant,
                       mgi_stamp(shape->transfer, (uint32_t)cursor->asks << 8 | large_slot));
        return;
    }
}

/* Whether a batch stays inside the memory that the receiver gave out for it. */
MGI_INLINE bool mgi_inbox_accepts(const mgi_worker_t *worker, const mgi_cursor_t *cursor,
                                  const mgi_batch_label_t *label)
{
    const mgi_shape_t *shape = &worker->shape;
    const bool in_slot = label->large_slot == MGI_NO_LARGE_SLOT;
    const uint64_t needed = shape->row_bytes
                                ? (uint64_t)label->rows * shape->row_bytes
                                : label->bytes + (uint64_t)label->rows * sizeof(mgi_record_entry_t);
    return (label->rows == 0) == (label->kind == MGI_BATCH_VOID) &&
           label->destination == worker->view->endpoint &&
           (in_slot || label->large_slot == cursor->large_slot) &&
           needed <= (in_slot ? shape->slot_bytes : MGI_LARGE_SLOT_BYTES);
}

/* Polls one ring. Its deliveries must be returned in the order in which they came. */
MGI_INLINE mgi_poll_t mgi_inbox_poll(const mgi_worker_t *worker, uint32_t ring,
                                     mgi_delivery_t *delivery)
{
    const mgi_shape_t *shape = &worker->shape;
    mgi_cursor_t *cursor = &worker->receive_cursors[ring];
    if (cursor->ended)
        return MGI_POLL_NOTHING;

    const uint32_t held = worker->lanes_held == 1 ? 0 : ring / shape->inbound_count;
    const mgi_link_t *link = &worker->links_in[ring - held * shape->inbound_count];
    const uint32_t lane = mgi_worker_lane(worker, held);
    const mgi_ring_head_t *head = mgi_ring_head(shape, link->ends, lane);
    const mgi_batch_header_t *header =
        mgi_ring_header(mgi_ring_head(shape, link->heads, lane), cursor->slot);
    const uint64_t expected = mgi_stamp(shape->transfer, cursor->sequence);

    /* Loading these first lets all four loads overlap. */
    const uint64_t end_batches = mgi_signal_peek(&head->end_batches);
    const uint64_t end_rows = mgi_signal_peek(&head->end_rows);
    const uint64_t ask = shape->row_bytes ? 0 : mgi_signal_peek(&head->ask);
    if (mgi_signal_acquire(&header->stamp) == expected) {
        const mgi_batch_label_t label = header->label;
        delivery->source = link->peer == MGI_MANY_SOURCES ? label.source : link->peer;
        if (label.source != delivery->source || !mgi_inbox_accepts(worker, cursor, &label))
            return MGI_POLL_CORRUPT;
        delivery->data = mgi_ring_payload(shape, link, lane, cursor->slot, label.large_slot);
        delivery->rows = label.rows;
        mgi_cursor_advance(cursor, shape, label.rows);
        if (label.large_slot != MGI_NO_LARGE_SLOT)
            cursor->large_slot = MGI_NO_LARGE_SLOT;
        delivery->receipt.signal = &link->credits[lane].consumed;
        delivery->receipt.consumed = cursor->sequence;
        delivery->receipt.large_slot = label.large_slot;
        return MGI_POLL_BATCH;
    }

    if (end_batches == expected && mgi_stamp_is_of(end_rows, shape->transfer)) {
        cursor->ended = 1;
        if (cursor->large_slot != MGI_NO_LARGE_SLOT)
            mgi_signal_set(&worker->view->large_slot_users[cursor->large_slot], 0);
        delivery->source = link->peer;
        return (uint32_t)end_rows == cursor->rows ? MGI_POLL_ENDED : MGI_POLL_CORRUPT;
    }
    if (cursor->large_slot == MGI_NO_LARGE_SLOT &&
        ask == mgi_stamp(shape->transfer, (uint8_t)(cursor->asks + 1)))
        mgi_inbox_grant(worker, cursor, &link->credits[lane]);
    return MGI_POLL_NOTHING;
}

/* Returns a batch. On a GPU a fence must lie between its last read and this call. */
MGI_INLINE void mgi_inbox_return(const mgi_worker_t *worker, mgi_receipt_t receipt)
{
    if (receipt.large_slot != MGI_NO_LARGE_SLOT)
        mgi_signal_set(&worker->view->large_slot_users[receipt.large_slot], 0);
    mgi_signal_set(receipt.signal, mgi_stamp(worker->shape.transfer, receipt.consumed));
}

MGI_INLINE mgi_batch_t mgi_inbox_batch(const mgi_shape_t *shape, const mgi_delivery_t *delivery)
{
    const size_t room = delivery->receipt.large_slot == MGI_NO_LARGE_SLOT ? shape->slot_bytes
                                                                          : MGI_LARGE_SLOT_BYTES;
    const mgi_batch_t batch = {delivery->data, delivery->rows, shape->row_bytes,
                               (const mgi_record_entry_t *)(delivery->data + room),
                               delivery->source};
    return batch;
}

#endif
