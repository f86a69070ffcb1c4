/*
 * A relay's half of the ring protocol. Credit goes from the last receiver to the first sender, so a
 * slot that was published is free in every ring further on. A relay therefore never waits for room,
 * and keeps no state but a mark in each header: it may stop and start again at any time.
 */
#ifndef MGI_DETAIL_RELAY_H
#define MGI_DETAIL_RELAY_H

#include <mgi/detail/worker.h>

/* `slot_index` counts slots, lane after lane. */
MGI_INLINE mgi_batch_header_t *mgi_relay_header(const mgi_shape_t *shape, char *heads,
                                                uint32_t slot_index)
{
    return mgi_ring_header(mgi_ring_head(shape, heads, slot_index / shape->slot_count),
                           slot_index % shape->slot_count);
}

/* Returns the stamp of a batch that has not been forwarded yet; or 0. */
MGI_INLINE uint64_t mgi_relay_peek(const mgi_batch_header_t *header)
{
    const uint64_t stamp = mgi_signal_peek(&header->stamp);
    return stamp == mgi_signal_peek(&header->relayed) ? 0 : stamp;
}

/* The used bytes at each end of a slot, rounded up to 16. */
typedef struct mgi_payload_extent {
    uint32_t front_bytes, back_bytes;
} mgi_payload_extent_t;

/*
 * The next transfer may overwrite a failed transfer's label, so the extent is clamped to the slot.
 */
MGI_INLINE mgi_payload_extent_t mgi_relay_extent(const mgi_shape_t *shape,
                                                 const mgi_batch_label_t *label)
{
    const uint32_t most = shape->slot_bytes;
    const uint32_t index =
        label->kind == MGI_BATCH_RECORDS ? label->rows * (uint32_t)sizeof(mgi_record_entry_t) : 0;
    const mgi_payload_extent_t extent = {
        mgi_record_padded(label->bytes < most ? label->bytes : most),
        mgi_record_padded(index < most ? index : most)};
    return extent;
}

/* On a GPU a fence must lie between the copy, with its label, and this call. */
MGI_INLINE void mgi_relay_publish(mgi_batch_header_t *from, mgi_batch_header_t *to, uint64_t stamp)
{
    mgi_signal_set(&from->relayed, stamp);
    mgi_signal_set(&to->stamp, stamp);
}

#endif
