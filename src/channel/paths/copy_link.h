/*
 * A link that the copy engine carries. Its source fills a ring in its own GPU, with headers in host
 * memory, and each slot is copied to the same slot of the destination's ring. As on an indirect
 * path, credit goes straight from end to end, so a published slot is free in both rings.
 *
 * These functions only list the copies, and make no CUDA call. A link is used by one thread.
 */
#ifndef MGI_CHANNEL_PATHS_COPY_LINK_H
#define MGI_CHANNEL_PATHS_COPY_LINK_H

#include "channel/setup/arena.h"
#include "device/copier.h"

#define MGI_ROUND_BATCHES (MGI_MAX_LISTED_COPIES / 2)

typedef struct mgi_copy_link {
    mgi_link_t from;
    /* If the host cannot write the heads, `heads` and `ends` point to a host mirror. */
    mgi_link_t to;
    char *gpu_heads;      /* Where the mirror is uploaded to; or NULL. */
    char *bounce_buffers; /* The source's, if both ends are on one GPU; or NULL. */
    uint32_t next_lane;

    /* For the current transfer. The batch counts wrap around. */
    uint32_t lanes_ended, batches_announced, batches_taken;

    /* With a mirror: slots whose payload has arrived, oldest first, and the lanes to upload. */
    uint32_t *arrivals;
    uint64_t arrived, labelled, stamped;
    uint32_t first_dirty, end_dirty;
} mgi_copy_link_t;

/* Batches of one link that are copied together. */
typedef struct mgi_copy_round {
    mgi_copy_link_t *link;
    uint32_t count;
    uint32_t slot_indexes[MGI_ROUND_BATCHES];
} mgi_copy_round_t;

/* `pool` outlives the link. */
mgi_status_t mgi_copy_link_open(mgi_copy_link_t *link, mgi_pool_t *pool,
                                const mgi_channel_config_t *config,
                                const mgi_workspace_t *workspace, int destination);

/* Resets the link. The previous transfer may have failed at any point. */
void mgi_copy_link_begin(mgi_copy_link_t *link);

/*
 * Fills a round with published batches until it has `enough_bytes`, and lists their copies. Also
 * forwards large-slot requests and the end of stream.
 */
void mgi_copy_link_collect(mgi_copy_link_t *link, const mgi_shape_t *shape, uint64_t enough_bytes,
                           mgi_copy_round_t *round, mgi_copy_list_t *copies);

/* Publishes a round's batches. Its copies must have completed. */
void mgi_copy_link_publish(const mgi_copy_round_t *round, const mgi_shape_t *shape);

/* Lists the copy that updates the GPU's heads, if any. The previous upload must have completed. */
void mgi_copy_link_upload(mgi_copy_link_t *link, const mgi_shape_t *shape, mgi_copy_list_t *copies);

/* Whether the source has ended its stream, and all of its batches have been taken. */
bool mgi_copy_link_has_ended(const mgi_copy_link_t *link, const mgi_shape_t *shape);

#endif
