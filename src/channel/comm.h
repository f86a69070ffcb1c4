/* The communicator: the group's state that channels use. It outlives them. */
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

/* Values of MGI_NIC_DIRECT. */
enum { MGI_NIC_DIRECT_AUTO, MGI_NIC_DIRECT_OFF };

typedef struct mgi_role {
    bool is_source;
    bool is_destination;
    bool is_relay; /* It holds hop buffers of indirect paths. */
} mgi_role_t;

/* The control plane, as channels see it. */
typedef struct mgi_control_ops {
    /* Registers a channel. If `routes` is not NULL, fills it from the plan, if there is one. */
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
    /* The collective call that is creating a channel, messenger, lattice or halo. */
    mgi_collective_t collective;
    uint32_t last_channel;      /* Messengers share this numbering. */
    _Atomic uint32_t fallbacks; /* A mask of the kinds of fall-back already logged. */
    struct mgi_message_thread *message_thread; /* NULL until the first messenger. */
    atomic_int dependents;                     /* Messengers and lattices. */

    /* The rest is for groups of several ranks, and changes only while a channel is made. */
    mgi_peers_t *peers;
    _Atomic uint8_t *refusals; /* By rank, then rank: a mask of transports that have failed. */
    char why_no_ucx[256];      /* The latest UCX error. */
    bool has_probed_ipc;
    bool needs_legacy_ipc; /* Descriptor handles have failed the probe. */
} mgi_comm_t;

/* Every public call checks this first. In a forked child, destroy calls do nothing. */
static inline bool mgi_comm_is_inherited(const mgi_comm_t *comm)
{
    return mgi_is_inherited(comm->fork_depth);
}

/* In a forked child, all other calls fail, unless they only read immutable state. */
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

/* Returns MGI_CPU if the rank has no GPU. A rank that offers CUDA IPC has only one. */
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

/* Whether two ranks could try CUDA IPC. `has` also requires that it has not failed. */
bool mgi_comm_offers_ipc(const mgi_comm_t *comm, int a, int b);
bool mgi_comm_has_ipc(const mgi_comm_t *comm, int a, int b);

/* The transport between endpoints of two ranks, on which all ranks agree. */
mgi_status_t mgi_comm_transport(const mgi_comm_t *comm, int source, int destination,
                                mgi_transport_t *chosen);

/* The same for messages. They use the caller's buffers, which have no fabric handles. */
mgi_status_t mgi_comm_message_transport(const mgi_comm_t *comm, int source, int destination,
                                        mgi_transport_t *chosen);

#endif
