/* A worker's private state: in shared memory for a block, on the heap for a CPU thread. */
#ifndef MGI_DETAIL_WORKER_H
#define MGI_DETAIL_WORKER_H

#include <mgi/detail/layout.h>
#include <mgi/detail/signal.h>
#include <mgi/hash.h>

#include <time.h>

/* The sender's or receiver's position in one ring. */
typedef struct mgi_cursor {
    uint32_t sequence;
    uint32_t rows;
    uint8_t slot;
    uint8_t asks;
    uint8_t large_slot; /* Receiver: granted, and not yet seen in a batch. */
    uint8_t ended;
} mgi_cursor_t;

typedef enum mgi_outbox_state {
    MGI_OUTBOX_CLOSED,
    MGI_OUTBOX_ASKED,
    MGI_OUTBOX_SLOT,
    MGI_OUTBOX_LARGE_SLOT
} mgi_outbox_state_t;

/*
 * The batch being filled for one destination. Senders claim room by adding to `claimed`; a claim
 * that ends beyond `capacity` is refused, and so are all after it.
 */
typedef struct mgi_outbox {
    char *data;
    uint32_t capacity; /* In rows; for records, in bytes. 0 unless open. */
    uint32_t claimed;
    uint32_t records;
    uint32_t records_end;
    uint32_t record_bytes;
    uint16_t turn; /* Which of the worker's lanes it uses. */
    uint16_t link;
    uint32_t rings_ended;
    uint8_t state;
    uint8_t large_slot;
    uint8_t needs_large_slot; /* A record was refused that no slot can hold. */
    uint8_t blocked;          /* Rows were refused, and no room has come since. */
    /* The struct's size of 72 bytes spreads `claimed` over the banks of shared memory. */
    mgi_send_counts_t sent;
} mgi_outbox_t;

typedef struct mgi_worker {
    mgi_shape_t shape;
    uint32_t index;
    uint32_t count;
    uint32_t lanes_held;
    uint32_t lanes_used; /* For sending: as many for every worker, so receivers get even shares. */
    mgi_outbox_t *outboxes; /* By endpoint number, as are the first of `links_out`. */
    const mgi_view_t *view;
    const mgi_link_t *links_out;
    const mgi_link_t *links_in;
    const int32_t *destinations;
    mgi_cursor_t *send_cursors;    /* By held lane, then link. */
    mgi_cursor_t *receive_cursors; /* The same. */
} mgi_worker_t;

MGI_INLINE bool mgi_has_indirect_paths(const mgi_shape_t *shape)
{
    return shape->outbound_count != shape->group_size;
}

/* In nanoseconds. */
MGI_INLINE uint64_t mgi_worker_now(void)
{
#ifdef __CUDA_ARCH__
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
#endif
}

/* The first test is on a constant, which spares a channel with no indirect paths a load. */
MGI_INLINE uint32_t mgi_worker_indirect_paths(const mgi_worker_t *worker, uint32_t to)
{
    return mgi_has_indirect_paths(&worker->shape) ? worker->links_out[to].indirect_path_count : 0;
}

/* Sets the pointers into the worker's memory. */
MGI_INLINE void mgi_worker_bind_memory(mgi_worker_t *worker, const mgi_worker_map_t *map,
                                       char *memory)
{
    worker->outboxes = (mgi_outbox_t *)memory;
    worker->view = (const mgi_view_t *)(memory + map->view);
    worker->links_out = (const mgi_link_t *)(worker->view + 1);
    worker->links_in = (const mgi_link_t *)(memory + map->links_in);
    worker->destinations = (const int32_t *)(memory + map->destinations);
    worker->send_cursors = (mgi_cursor_t *)(memory + map->send_cursors);
    worker->receive_cursors = (mgi_cursor_t *)(memory + map->receive_cursors);
}

MGI_INLINE uint32_t mgi_worker_lane(const mgi_worker_t *worker, uint32_t held)
{
    return worker->index + held * worker->count;
}

/* How many rings the worker receives from. */
MGI_INLINE uint32_t mgi_worker_rings(const mgi_worker_t *worker)
{
    return worker->view->is_destination ? worker->lanes_held * worker->shape.inbound_count : 0;
}

/* How many of those have a sender. */
MGI_INLINE uint32_t mgi_worker_open_rings(const mgi_worker_t *worker)
{
    return worker->lanes_held * worker->view->inbound_count;
}

/* How many rings the worker sends on to one destination. */
MGI_INLINE uint32_t mgi_worker_rings_to(const mgi_worker_t *worker, uint32_t to)
{
    return worker->lanes_held * (1 + mgi_worker_indirect_paths(worker, to));
}

MGI_INLINE uint32_t mgi_lanes_used(const mgi_shape_t *shape, uint32_t workers)
{
    return shape->is_ordered ? 1 : shape->lanes / workers;
}

MGI_INLINE int mgi_worker_owner(const mgi_worker_t *worker, uint64_t hash)
{
    const uint32_t position = mgi_hash_pick(hash, worker->shape.destination_count);
    if (worker->shape.destination_count == worker->shape.group_size)
        return (int)position;
    return worker->destinations[position];
}

MGI_INLINE void mgi_worker_clear_path_counter(const mgi_worker_t *worker, uint32_t ring)
{
    const mgi_link_t *link = &worker->links_out[ring % worker->shape.outbound_count];
    if (!link->heads)
        return;
    mgi_ring_credit_t *path_counter =
        &link->credits[mgi_worker_lane(worker, ring / worker->shape.outbound_count)];
    mgi_signal_set(&path_counter->sent_bytes, 0);
    mgi_signal_set(&path_counter->stalled_ns, 0);
    mgi_signal_set(&path_counter->sent, mgi_stamp(worker->shape.transfer, 0));
}

/*
 * Starts a transfer, once the view is in the worker's memory. The threads of a block share the
 * work: each passes its own `first`, and their number as `stride`.
 */
MGI_INLINE void mgi_worker_join(const mgi_worker_t *worker, uint32_t first, uint32_t stride)
{
    const mgi_shape_t *shape = &worker->shape;
    const mgi_cursor_t start = {0, 0, 0, 0, MGI_NO_LARGE_SLOT, 0};
    const mgi_outbox_t closed = {NULL, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, {0, 0, 0, 0}};

    for (uint32_t ring = first; ring < mgi_worker_rings(worker); ring += stride) {
        const mgi_link_t *link = &worker->links_in[ring % shape->inbound_count];
        const uint32_t lane = mgi_worker_lane(worker, ring / shape->inbound_count);
        if (link->heads)
            mgi_signal_set(&link->credits[lane].consumed, mgi_stamp(shape->transfer, 0));
        worker->receive_cursors[ring] = start;
        worker->receive_cursors[ring].ended = !link->heads;
    }
    for (uint32_t ring = first; ring < worker->lanes_held * shape->outbound_count; ring += stride) {
        worker->send_cursors[ring] = start;
        if (mgi_has_indirect_paths(shape))
            mgi_worker_clear_path_counter(worker, ring);
    }
    for (uint32_t to = first; to < shape->group_size; to += stride) {
        worker->outboxes[to] = closed;
        worker->outboxes[to].link = (uint16_t)to;
    }
}

/* `heads` are a link's `heads` or its `ends`. */
MGI_INLINE mgi_ring_head_t *mgi_ring_head(const mgi_shape_t *shape, char *heads, uint32_t lane)
{
    return (mgi_ring_head_t *)(heads + (size_t)lane * shape->head_bytes);
}

MGI_INLINE mgi_batch_header_t *mgi_ring_header(mgi_ring_head_t *head, uint32_t slot)
{
    return (mgi_batch_header_t *)(head + 1) + slot;
}

MGI_INLINE char *mgi_ring_payload(const mgi_shape_t *shape, const mgi_link_t *link, uint32_t lane,
                                  uint32_t slot, uint32_t large_slot)
{
    if (large_slot != MGI_NO_LARGE_SLOT)
        return link->pool + (size_t)large_slot * MGI_LARGE_SLOT_BYTES;
    return link->slots + (size_t)(lane * shape->slot_count + slot) * shape->slot_bytes;
}

MGI_INLINE void mgi_cursor_advance(mgi_cursor_t *cursor, const mgi_shape_t *shape, uint32_t rows)
{
    cursor->sequence++;
    cursor->rows += rows;
    cursor->slot = (uint8_t)(cursor->slot + 1U == shape->slot_count ? 0 : cursor->slot + 1);
}

#endif
