/* Where each part of a channel lies in its endpoints' memory. */
#ifndef MGI_CHANNEL_ARENA_H
#define MGI_CHANNEL_ARENA_H

#include "channel/blueprint.h"

typedef struct mgi_arena {
    mgi_region_t *region;
    uint64_t bytes;
    uint64_t control_bytes; /* At the start, and zero at first. The rest is payload. */
} mgi_arena_t;

/* One endpoint's memory. */
typedef struct mgi_home {
    mgi_arena_t arenas[MGI_TRANSPORT_COUNT]; /* By the transport whose rings it holds. */
    mgi_view_t view;
    mgi_view_t *view_address; /* Where workers load it from, followed by the links. */
    uint64_t *abort;
    char *worker_memory; /* CPU endpoints only. */
} mgi_home_t;

static inline uint64_t mgi_round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

/* Lays out the private memory of a worker that holds up to `lanes_held` lanes. */
mgi_worker_map_t mgi_worker_map(const mgi_shape_t *shape, uint32_t lanes_held);

/*
 * Sizes the arenas. Once they have regions it also sets the pointers in `home`, and this
 * endpoint's part of `links`, which has an entry for each pair.
 */
void mgi_home_lay_out(mgi_home_t *home, const mgi_blueprint_t *blueprint, int endpoint,
                      mgi_link_t *links);

/* Allocates and links the homes of all members; `homes` is by endpoint, and starts as zeros. */
mgi_status_t mgi_homes_build(mgi_home_t *homes, const mgi_blueprint_t *blueprint);

/* Also undoes a build that failed. */
void mgi_homes_free(mgi_home_t *homes, int count);

#endif
