/* Tables of groups: making them, filling them from a batch, and merging them. */
#ifndef MGI_OPS_GROUPS_H
#define MGI_OPS_GROUPS_H

#include "ops/result.h"

/* Zero is a table with no room. */
typedef struct mgi_groups {
    mgi_block_t slots, arena;
    uint64_t capacity, count;
    uint32_t segment_slots;
    uint64_t arena_bytes; /* In use. */
} mgi_groups_t;

typedef struct mgi_grouper {
    mgi_groups_t all;   /* That the endpoint owns. */
    mgi_groups_t fresh; /* The same, of the latest batch alone. */
    mgi_groups_t spare; /* Of its own rows; or a larger table for `all`. */
    uint32_t cache_slots, cache_probes;
    uint64_t expected_rows; /* Of the batch, in its first pass. */
    mgi_share_t fresh_size, spare_size;
} mgi_grouper_t;

typedef struct mgi_op_group_by {
    mgi_result_t result;
    MGI_LIST(mgi_accumulator_t) accumulators;
    uint32_t tail_words;
    uint32_t stride;
    mgi_grouper_t *groupers; /* By desk. */
    bool is_aggregated;
    uint64_t most_slots, slots_done;
} mgi_group_by_t;

/* Collective. Adds the feed's current batches to the tables `all`. */
mgi_status_t mgi_groups_add_batch(mgi_group_by_t *group_by);

/* Starts the desk's task anew, with the slots of a table as its source. */
void mgi_groups_aim_from(const mgi_group_by_t *group_by, mgi_desk_t *desk,
                         const mgi_groups_t *from);

void mgi_groups_release(mgi_crew_t *crew, mgi_desk_t *desk, mgi_groups_t *groups);

/* Pads a small slot, so that none lies across two sectors of memory. */
static inline uint32_t mgi_slot_stride(uint32_t words)
{
    return words == 3 ? 4 : words > 5 && words < 8 ? 8 : words;
}

#endif
