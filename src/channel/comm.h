/* What a channel needs to know of its group. It outlives the channel. */
#ifndef MGI_CHANNEL_COMM_H
#define MGI_CHANNEL_COMM_H

#include "base/cancel.h"
#include "base/fork.h"
#include "base/settings.h"
#include "base/timeline.h"
#include "bootstrap/peers.h"
#include "channel/routes.h"
#include "rail/engine.h"

#include <stdatomic.h>

/* Values of the setting. */
enum { MGI_NIC_DIRECT_AUTO, MGI_NIC_DIRECT_OFF };

typedef struct mgi_role {
    bool is_source;
    bool is_destination;
    bool is_relay; /* It has memory for the paths of others. */
} mgi_role_t;

/* The control plane, as channels see it. */
typedef struct mgi_control_ops {
    /* Announces a channel. With `routes` it also gets its plan, if there is one. */
    mgi_status_t (*add_channel)(void *context, uint32_t channel, const mgi_role_t *roles,
                                mgi_routes_t *routes);
    void (*forget)(void *context, uint32_t channel);
    void *context;
} mgi_control_ops_t;

typedef struct mgi_comm {
    int size;
    const int *devices;
    const mgi_gpu_ops_t *gpu; /* NULL if no endpoint of this process is on a GPU. */
    mgi_settings_t settings;
    mgi_peer_table_t peer_table;
    uint32_t fork_depth;

    mgi_timeline_t *timeline; /* Or NULL. */
    mgi_control_ops_t control_ops;
    mgi_cancel_hook_t cancel_hook;
    mgi_collective_t
        collective;        /* Of the call that is making a channel, messenger, lattice or halo. */
    uint32_t last_channel; /* Messengers take such numbers too. */
    _Atomic uint32_t fallbacks; /* A mask of the kinds that the log has been told of. */
    struct mgi_message_thread *message_thread; /* Once there has been a messenger. */
    atomic_int dependents;                     /* Messengers and lattices. */

    /* The rest is for groups of several ranks, and changes only while a channel is made. */
    mgi_peers_t *peers;
    _Atomic uint8_t *refusals; /* By rank, then rank: a mask of transports that have failed. */
    char why_no_ucx[256];      /* Its latest failure. */
    bool has_probed_ipc;
    bool needs_legacy_ipc; /* Descriptor handles have failed the probe. */
} mgi_comm_t;

/* Every public call checks this first. In a forked child, one that frees does nothing. */
static inline bool mgi_comm_is_inherited(const mgi_comm_t *comm)
{
    return mgi_is_inherited(comm->fork_depth);
}

/* And any other fails, unless it only reads what never changes. */
static inline mgi_status_t mgi_comm_check(const mgi_comm_t *comm)
{
    return mgi_check_not_inherited(comm->fork_depth);
}

static inline bool mgi_comm_owns(const mgi_comm_t *comm, int endpoint)
{
    return comm->peer_table.rank_of[endpoint] == comm->peer_table.rank;
}

/* Whether another rank is a thread of this process. */
bool mgi_comm_is_sibling(const mgi_comm_t *comm, int rank);

/* Gives MGI_CPU if the rank has none. A rank that offers CUDA IPC has no other. */
int mgi_comm_first_gpu(const mgi_comm_t *comm, int rank);

/* Whether an endpoint is its rank's first on a GPU. */
bool mgi_comm_leads_gpu(const mgi_comm_t *comm, int endpoint);

#define MGI_EACH_GPU_OF_RANK(endpoint, comm, rank)                                                 \
    for (int(endpoint) = (comm)->peer_table.ranks[rank].first_endpoint;                            \
         (endpoint) < (comm)->size && (comm)->peer_table.rank_of[endpoint] == (rank);              \
         (endpoint)++)                                                                             \
        if (mgi_comm_leads_gpu(comm, endpoint))

/* Whether two ranks could try NVLink between their hosts. All their endpoints are then GPUs. */
bool mgi_comm_offers_fabric(const mgi_comm_t *comm, int a, int b);

/* Whether two ranks could try CUDA IPC; and whether that has not failed either. */
bool mgi_comm_offers_ipc(const mgi_comm_t *comm, int a, int b);
bool mgi_comm_has_ipc(const mgi_comm_t *comm, int a, int b);

/* The transport between endpoints of two ranks, on which all ranks agree. */
mgi_status_t mgi_comm_transport(const mgi_comm_t *comm, int source, int destination,
                                mgi_transport_t *chosen);

/* The same for messages. Their buffers are the caller's, and have no fabric handles. */
mgi_status_t mgi_comm_message_transport(const mgi_comm_t *comm, int source, int destination,
                                        mgi_transport_t *chosen);

#endif
