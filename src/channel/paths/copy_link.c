#include "channel/paths/copy_link.h"

#include <mgi/detail/relay.h>

/* Copying this many unused bytes costs about as much as one more copy. */
#define LONGEST_GAP_BYTES 16384U

static uint32_t total_slots(const mgi_shape_t *shape)
{
    return shape->lanes * shape->slot_count;
}

mgi_status_t mgi_copy_link_open(mgi_copy_link_t *link, mgi_pool_t *pool,
                                const mgi_channel_config_t *config,
                                const mgi_workspace_t *workspace, int destination)
{
    const mgi_local_ring_t *local = &workspace->local_rings[destination];
    *link = (mgi_copy_link_t){
        .from = local->link,
        .to = workspace->links_out[destination],
    };
    if (mgi_config_stays_in_gpu(config, workspace->view.endpoint, destination))
        link->bounce_buffers = workspace->bounce_buffers;
    if (local->mirror) {
        link->gpu_heads = link->to.heads;
        link->to.heads = local->mirror;
    }
    link->to.ends = link->to.heads;
    link->to.heads += mgi_paced_heads_offset(config);
    return mgi_pool_new(pool, link->arrivals, local->mirror ? total_slots(&config->shape) : 0);
}

void mgi_copy_link_begin(mgi_copy_link_t *link)
{
    link->lanes_ended = link->batches_announced = link->batches_taken = 0;
    link->arrived = link->labelled = link->stamped = 0;
    link->first_dirty = UINT32_MAX;
    link->end_dirty = 0;
}

static void mark_dirty(mgi_copy_link_t *link, uint32_t lane)
{
    link->first_dirty = (uint32_t)mgi_min(link->first_dirty, lane);
    link->end_dirty = (uint32_t)mgi_max(link->end_dirty, lane + 1);
}

/*
 * Forwards large-slot requests and the end of stream. The end may overtake batches, since the
 * receiver counts them.
 */
static void forward_signals(mgi_copy_link_t *link, const mgi_shape_t *shape, uint32_t lane)
{
    const mgi_ring_head_t *from = mgi_ring_head(shape, link->from.heads, lane);
    mgi_ring_head_t *to = mgi_ring_head(shape, link->to.ends, lane);
    const uint64_t ask = mgi_signal_peek(&from->ask), rows = mgi_signal_peek(&from->end_rows),
                   batches = mgi_signal_peek(&from->end_batches);
    if (mgi_stamp_is_of(ask, shape->transfer) && ask != mgi_signal_peek(&to->ask)) {
        mgi_signal_set(&to->ask, ask);
        mark_dirty(link, lane);
    }
    if (mgi_stamp_is_of(rows, shape->transfer) && mgi_stamp_is_of(batches, shape->transfer) &&
        batches != mgi_signal_peek(&to->end_batches)) {
        mgi_signal_set(&to->end_rows, rows);
        mgi_signal_set(&to->end_batches, batches);
        mark_dirty(link, lane);
        link->lanes_ended++;
        link->batches_announced += (uint32_t)batches;
    }
}

/*
 * Adds a copy, or extends the previous one. The gap must lie within the `unused` bytes before
 * `from`, since other bytes could be in flight in another copy.
 */
static void add_copy(mgi_copy_list_t *copies, char *to, const char *from, size_t bytes,
                     size_t unused)
{
    const uint32_t last = copies->count - 1;
    const size_t gap = copies->count
                           ? (uintptr_t)from - (uintptr_t)copies->from[last] - copies->bytes[last]
                           : SIZE_MAX;
    if (gap <= mgi_min(unused, LONGEST_GAP_BYTES) &&
        (uintptr_t)to - (uintptr_t)copies->to[last] == copies->bytes[last] + gap)
        copies->bytes[last] += gap + bytes;
    else if (bytes)
        mgi_copy_list_add(copies, to, from, bytes);
}

/* Returns the batch's size. `unused` is the free space at the end of the previous batch's slot. */
static size_t add_batch(const mgi_copy_link_t *link, const mgi_shape_t *shape, uint32_t slot_index,
                        const mgi_batch_label_t *label, mgi_copy_list_t *copies, size_t *unused)
{
    const uint32_t large_slot =
        label->large_slot < shape->large_slot_count ? label->large_slot : MGI_NO_LARGE_SLOT;
    const mgi_shape_t room = {.slot_bytes = large_slot == MGI_NO_LARGE_SLOT ? shape->slot_bytes
                                                                            : MGI_LARGE_SLOT_BYTES};
    const mgi_payload_extent_t extent = mgi_relay_extent(&room, label);
    const size_t back = room.slot_bytes - extent.back_bytes;
    char *to = mgi_ring_payload(shape, &link->to, 0, slot_index, large_slot);
    const char *from = mgi_ring_payload(shape, &link->from, 0, slot_index, large_slot);
    add_copy(copies, to, from, extent.front_bytes, *unused);
    if (extent.back_bytes)
        add_copy(copies, to + back, from + back, extent.back_bytes, back);
    *unused = extent.back_bytes ? 0 : back - extent.front_bytes;
    return extent.front_bytes + extent.back_bytes;
}

/*
 * Visits lanes round-robin, in address order. If the link is the bottleneck, lanes are full when
 * visited, and adjacent slots merge into one copy.
 */
void mgi_copy_link_collect(mgi_copy_link_t *link, const mgi_shape_t *shape, uint64_t enough_bytes,
                           mgi_copy_round_t *round, mgi_copy_list_t *copies)
{
    uint64_t bytes = 0;
    size_t unused = 0;
    round->link = link;
    round->count = 0;
    for (uint32_t turn = 0; turn < shape->lanes && bytes < enough_bytes &&
                            round->count + shape->slot_count <= MGI_ROUND_BATCHES;
         turn++) {
        const uint32_t lane = link->next_lane;
        mgi_ring_head_t *head = mgi_ring_head(shape, link->from.heads, lane);
        link->next_lane = lane + 1 == shape->lanes ? 0 : lane + 1;
        for (uint32_t slot = 0; slot < shape->slot_count; slot++) {
            mgi_batch_header_t *header = mgi_ring_header(head, slot);
            const uint64_t stamp = mgi_relay_peek(header);
            if (!mgi_stamp_is_of(stamp, shape->transfer))
                continue;
            const uint32_t slot_index = lane * shape->slot_count + slot;
            mgi_signal_set(&header->relayed, stamp);
            round->slot_indexes[round->count++] = slot_index;
            bytes += add_batch(link, shape, slot_index, &header->label, copies, &unused);
        }
        forward_signals(link, shape, lane);
    }
    link->batches_taken += round->count;
}

static void forward_label(const mgi_copy_link_t *link, const mgi_shape_t *shape,
                          uint32_t slot_index)
{
    mgi_relay_header(shape, link->to.heads, slot_index)->label =
        mgi_relay_header(shape, link->from.heads, slot_index)->label;
}

static void forward_stamp(const mgi_copy_link_t *link, const mgi_shape_t *shape,
                          uint32_t slot_index)
{
    mgi_signal_set(
        &mgi_relay_header(shape, link->to.heads, slot_index)->stamp,
        mgi_signal_peek(&mgi_relay_header(shape, link->from.heads, slot_index)->relayed));
}

void mgi_copy_link_publish(const mgi_copy_round_t *round, const mgi_shape_t *shape)
{
    mgi_copy_link_t *link = round->link;
    for (uint32_t i = 0; i < round->count; i++) {
        if (link->gpu_heads) {
            link->arrivals[link->arrived++ % total_slots(shape)] = round->slot_indexes[i];
        } else {
            forward_label(link, shape, round->slot_indexes[i]);
            forward_stamp(link, shape, round->slot_indexes[i]);
        }
    }
}

/* The bytes of one copy arrive in any order, so a stamp is uploaded one copy after its label. */
void mgi_copy_link_upload(mgi_copy_link_t *link, const mgi_shape_t *shape, mgi_copy_list_t *copies)
{
    for (uint64_t i = link->stamped; i < link->arrived; i++) {
        const uint32_t slot_index = link->arrivals[i % total_slots(shape)];
        (i < link->labelled ? forward_stamp : forward_label)(link, shape, slot_index);
        mark_dirty(link, slot_index / shape->slot_count);
    }
    link->stamped = link->labelled;
    link->labelled = link->arrived;
    if (!link->gpu_heads || !link->end_dirty)
        return;
    const size_t start = (size_t)link->first_dirty * shape->head_bytes;
    mgi_copy_list_add(copies, link->gpu_heads + start, link->to.heads + start,
                      (size_t)link->end_dirty * shape->head_bytes - start);
    link->first_dirty = UINT32_MAX;
    link->end_dirty = 0;
}

bool mgi_copy_link_has_ended(const mgi_copy_link_t *link, const mgi_shape_t *shape)
{
    return link->lanes_ended == shape->lanes && link->batches_taken == link->batches_announced;
}
