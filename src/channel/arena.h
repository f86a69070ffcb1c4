/* Where each part of a channel lies in its endpoints' memory. */
#ifndef MGI_CHANNEL_ARENA_H
#define MGI_CHANNEL_ARENA_H

#include "base/numbers.h"
#include "channel/blueprint.h"
#include "channel/resume.h"

enum { MGI_ARENA_GPU, MGI_ARENA_HOST, MGI_ARENA_COUNT };

typedef struct mgi_arena {
    mgi_region_t *region;
    uint64_t bytes;
    uint64_t control_bytes; /* At the start, and zero at first. The rest is payload. */
} mgi_arena_t;

/* While one queue's copies start or end, another's keep the link busy. */
#define MGI_COPY_QUEUES 3U
#define MGI_BOUNCE_BYTES 262144U

/* The source's end of a link that the copy engine carries. */
typedef struct mgi_local_ring {
    mgi_link_t link; /* Its heads are in host memory, and its slots and pool in the GPU. */
    char *mirror;    /* Of the destination's heads, if those are in a GPU; or NULL. */
} mgi_local_ring_t;

/* One endpoint's memory. Of another rank's it has only the regions that this one maps. */
typedef struct mgi_home {
    mgi_arena_t arenas[MGI_ARENA_COUNT];
    bool is_shared; /* Another rank needs its host arena. */
    mgi_view_t view;
    mgi_view_t *view_address; /* Where workers load it from, followed by the links. */
    uint64_t *abort;
    char *worker_memory;        /* CPU endpoints only. */
    mgi_save_area_t *save_area; /* GPU endpoints only. */

    /* By the endpoint at the other end. Laying out fills in the parts that lie in this home. */
    mgi_link_t *links_in, *links_out;
    mgi_local_ring_t *local_rings;

    /* If one of those stays in the GPU: pinned memory for each of the copy engine's queues. */
    char *bounce_buffers;

    /* For staged links. */
    mgi_link_t inlet;
    uint64_t *outlet_cell_users;

    /* The credits of pairs with several paths that lie in its GPU; and the host's copies. */
    char *meters, *meters_copy;
    uint64_t meter_bytes;
    uint64_t *wheels_copy, wheel_bytes;

    /* In the rank's first home on a GPU: all that this GPU relays. */
    mgi_relaying_t relaying;
} mgi_home_t;

/* With emulation a ring's sender writes a second set of heads, this far behind the first. */
static inline uint64_t mgi_gate_offset(const mgi_blueprint_t *blueprint)
{
    return blueprint->slowdown ? (uint64_t)blueprint->shape.lanes * blueprint->shape.head_bytes : 0;
}

/* Lays out the private memory of a worker that holds up to `lanes_held` lanes. */
mgi_worker_map_t mgi_worker_map(const mgi_shape_t *shape, uint32_t lanes_held);

/* Sizes the arenas. Once they have regions it also sets the pointers in `home`. */
void mgi_home_lay_out(mgi_home_t *home, const mgi_blueprint_t *blueprint, int endpoint);

/* `homes` is by endpoint, and starts as zeros. This allocates and links this rank's. */
mgi_status_t mgi_homes_allocate(mgi_home_t *homes, const mgi_blueprint_t *blueprint);

/* Completes the links between `own` and `peer`, from the parts that lie in the peer's home. */
void mgi_home_link(mgi_home_t *own, int peer, mgi_link_t from_own, mgi_link_t to_own);

/* Writes the views and the lists of relays, once every link is complete. */
mgi_status_t mgi_homes_initialise(const mgi_home_t *homes, const mgi_blueprint_t *blueprint);

/* Frees this rank's homes, or else unmaps the others. It also undoes a build that failed. */
void mgi_homes_free(mgi_home_t *homes, const mgi_roster_t *roster, bool own);

#endif
