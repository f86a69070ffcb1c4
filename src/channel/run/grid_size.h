/* How many blocks each GPU endpoint gets. */
#ifndef MGI_CHANNEL_RUN_GRID_SIZE_H
#define MGI_CHANNEL_RUN_GRID_SIZE_H

#include "channel/channel.h"

/* The grids of one launch call. Sizing leaves each part's count in `blocks`, by endpoint. */
typedef struct mgi_grid_set {
    size_t count;
    mgi_gpu_grid_t *grids[MGI_MAX_ENDPOINTS];
    uint32_t blocks[MGI_MAX_ENDPOINTS];
} mgi_grid_set_t;

static inline const mgi_gpu_share_t *mgi_member_share(const mgi_member_t *member)
{
    return &member->channel->config.comm->peer_table.shares[member->endpoint];
}

/* Sizes the grids, and submits them to admission control. Their kernels must be loaded. */
mgi_status_t mgi_grid_set_admit(mgi_grid_set_t *set, const mgi_transfer_t *transfer);

/* Where the worker's memory starts in a block's dynamic shared memory: after the kernel's own. */
static inline uint32_t mgi_grid_shared_offset(const mgi_gpu_grid_t *grid)
{
    return (uint32_t)mgi_round_up(grid->launch.shared_bytes, 16);
}

/*
 * How many bytes a block should place between two steps. The set must be admitted. Larger steps
 * amortise signalling, as long as each destination's share fits a slot and all rows in flight fit
 * the L2 cache.
 */
uint32_t mgi_grid_step_bytes(const mgi_grid_set_t *set, const mgi_gpu_grid_t *grid,
                             const mgi_transfer_t *transfer);

#endif
