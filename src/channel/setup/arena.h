/* The layout of a channel in its endpoints' memory. */
#ifndef MGI_CHANNEL_SETUP_ARENA_H
#define MGI_CHANNEL_SETUP_ARENA_H

#include "base/numbers.h"
#include "channel/config.h"
#include "channel/run/resume.h"

enum { MGI_ARENA_GPU, MGI_ARENA_HOST, MGI_ARENA_COUNT };

typedef struct mgi_arena {
    mgi_region_t *region;
    uint64_t bytes;
    uint64_t control_bytes; /* The zero-initialised start of the arena. The rest is payload. */
} mgi_arena_t;

/* While one queue's copies start or end, another's keep the link busy. */
#define MGI_COPY_QUEUES 3U
#define MGI_BOUNCE_BYTES 262144U

/* The source's end of a link that the copy engine carries. */
typedef struct mgi_local_ring {
    mgi_link_t link; /* Its heads are in host memory, and its slots and pool in the GPU. */
    char *mirror;    /* A host copy of the destination's heads, if those are in a GPU; or NULL. */
} mgi_local_ring_t;

/* One endpoint's memory. For another rank's endpoint, only the regions that this rank maps. */
typedef struct mgi_workspace {
    mgi_arena_t arenas[MGI_ARENA_COUNT];
    bool is_shared; /* Another rank needs its host arena. */
    mgi_view_t view;
    mgi_view_t *view_address; /* Where workers load it from, followed by the links. */
    uint64_t *abort;
    char *worker_memory;        /* CPU endpoints only. */
    mgi_save_area_t *save_area; /* GPU endpoints only. */

    /* By peer endpoint. mgi_workspace_lay_out() fills in the parts that are in this workspace. */
    mgi_link_t *links_in, *links_out;
    mgi_local_ring_t *local_rings;

    /* If a copied link stays in one GPU: a pinned buffer for each copy queue. */
    char *bounce_buffers;

    /* For staged links. */
    mgi_link_t receive_ring;
    uint64_t *send_ring_large_slot_users;

    /* The credits of multipath pairs, if they are in GPU memory; and their host copies. */
    char *path_counters, *path_counters_copy;
    uint64_t path_counter_bytes;
    uint64_t *path_tables_copy, path_table_bytes;

    /* The GPU's relays. Set only in the rank's first workspace on that GPU. */
    mgi_relaying_t relaying;
} mgi_workspace_t;

/* With emulation, a ring's sender writes a second set of heads at this offset from the first. */
static inline uint64_t mgi_paced_heads_offset(const mgi_channel_config_t *config)
{
    return config->slowdown ? (uint64_t)config->shape.lanes * config->shape.head_bytes : 0;
}

/* Lays out the private memory of a worker that holds up to `lanes_held` lanes. */
mgi_worker_map_t mgi_worker_map(const mgi_shape_t *shape, uint32_t lanes_held);

/* Sizes the arenas. Once they have regions it also sets the pointers in `workspace`. */
void mgi_workspace_lay_out(mgi_workspace_t *workspace, const mgi_channel_config_t *config,
                           int endpoint);

/* Allocates and links this rank's workspaces. The array is by endpoint, and initially zero. */
mgi_status_t mgi_workspaces_allocate(mgi_workspace_t *workspaces,
                                     const mgi_channel_config_t *config);

/* Completes the links between `own` and `peer`, from the parts that lie in the peer's workspace. */
void mgi_workspace_link(mgi_workspace_t *own, int peer, mgi_link_t from_own, mgi_link_t to_own);

/* Writes the views and the lists of relays, once every link is complete. */
mgi_status_t mgi_workspaces_initialise(const mgi_workspace_t *workspaces,
                                       const mgi_channel_config_t *config);

/*
 * With `own`, frees this rank's workspaces; without, unmaps other ranks'. Accepts partly built
 * ones.
 */
void mgi_workspaces_free(mgi_workspace_t *workspaces, const mgi_comm_t *comm, bool own);

#endif
