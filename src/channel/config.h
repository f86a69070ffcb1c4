/* A channel's configuration: its endpoints, their links, and the size of its rings. */
#ifndef MGI_CHANNEL_CONFIG_H
#define MGI_CHANNEL_CONFIG_H

#include "channel/comm.h"
#include "channel/net/net.h"
#include "channel/paths/indirect_paths.h"
#include "device/memory.h"

/* What earlier attempts at this channel have ruled out. */
typedef struct mgi_retry_state {
    bool is_over_budget;        /* Some rank's budget has no room for relays and bounces. */
    char why_staged[200];       /* Empty unless NIC-direct has failed here. */
    char why_no_zero_copy[200]; /* Empty unless zero-copy RDMA has failed, here or elsewhere. */
} mgi_retry_state_t;

typedef struct mgi_channel_config {
    mgi_pool_t pool;
    const mgi_comm_t *comm;
    mgi_channel_options_t options; /* With defaults filled in from the settings. */
    mgi_role_t *roles;             /* By endpoint. */
    /* By source, then destination; MGI_TRANSPORT_COUNT where there is no link. */
    uint8_t *transports;
    uint32_t source_count;
    bool has_gpu;      /* In any rank. */
    bool has_copies;   /* The copy engine carries a link of any rank. */
    mgi_shape_t shape; /* The per-transfer fields are not set. */
    uint32_t streams;
    uint32_t max_rails; /* Between any two ranks. */
    uint64_t slowdown;  /* The factor for emulated links; 0 without emulation. */

    /* This host's, sorted by source and then destination. */
    MGI_LIST(mgi_indirect_path_t) indirect_paths;

    /* The rest describes this rank only. */
    int any_gpu; /* MGI_CPU if no workspace has one. */
    bool has_host_signals, has_staged_links;
    bool has_remote_stores; /* Kernels may store rows outside their GPU. */
    MGI_LIST(mgi_net_peer_t) net_peers;
    int direct_gpu;         /* The GPU whose rings the NICs access directly; or MGI_CPU. */
    const char *why_staged; /* Why there is no `direct_gpu`. */
    const char *why_no_zero_copy;
    mgi_channel_size_t size;
} mgi_channel_config_t;

void mgi_config_free(mgi_channel_config_t *config);

/* Chooses the transport of a direct link between two endpoints. */
mgi_status_t mgi_config_choose_transport(const mgi_channel_config_t *config, int source,
                                         int destination, mgi_transport_t *transport);

/* Records that link's transport, and updates the flags that depend on it. */
mgi_status_t mgi_config_add_link(mgi_channel_config_t *config, int source, int destination);

/* The network is far slower than a copy, so a few large slots keep it busy. */
static inline uint32_t mgi_send_ring_large_slots(const mgi_shape_t *shape)
{
    return shape->large_slot_count < 4 ? shape->large_slot_count : 4;
}

#define MGI_EACH_ENDPOINT(endpoint, config, rank)                                                  \
    for (int(endpoint) = (config)->comm->peer_table.ranks[rank].first_endpoint;                    \
         (endpoint) < (config)->comm->size &&                                                      \
         (config)->comm->peer_table.rank_of[endpoint] == (rank);                                   \
         (endpoint)++)

/* The endpoints of a rank that are sources or destinations. */
#define MGI_EACH_OF_RANK(endpoint, config, rank)                                                   \
    MGI_EACH_ENDPOINT (endpoint, config, rank)                                                     \
        if (mgi_config_has(config, endpoint))

#define MGI_EACH_OWN(endpoint, config)                                                             \
    MGI_EACH_OF_RANK (endpoint, config, (config)->comm->peer_table.rank)

/* The endpoints of a rank that have a workspace: sources, destinations and relays. */
#define MGI_EACH_WORKSPACE(endpoint, config, rank)                                                 \
    MGI_EACH_ENDPOINT (endpoint, config, rank)                                                     \
        if (mgi_config_has(config, endpoint) || (config)->roles[endpoint].is_relay)

#define MGI_EACH_OWN_WORKSPACE(endpoint, config)                                                   \
    MGI_EACH_WORKSPACE (endpoint, config, (config)->comm->peer_table.rank)

#define MGI_EACH_INDIRECT_PATH(indirect_path, config)                                              \
    for (mgi_indirect_path_t * (indirect_path) = (config)->indirect_paths.items;                   \
         (indirect_path) &&                                                                        \
         (indirect_path) < (config)->indirect_paths.items + (config)->indirect_paths.count;        \
         (indirect_path)++)

static inline bool mgi_config_has(const mgi_channel_config_t *config, int endpoint)
{
    return endpoint >= 0 && endpoint < config->comm->size &&
           (config->roles[endpoint].is_source || config->roles[endpoint].is_destination);
}

static inline bool mgi_config_links(const mgi_channel_config_t *config, int source, int destination)
{
    return config->roles[source].is_source && config->roles[destination].is_destination;
}

static inline size_t mgi_config_pair(const mgi_channel_config_t *config, int source,
                                     int destination)
{
    return (size_t)source * (size_t)config->comm->size + (size_t)destination;
}

static inline mgi_transport_t mgi_config_transport(const mgi_channel_config_t *config, int source,
                                                   int destination)
{
    return config->transports[mgi_config_pair(config, source, destination)];
}

/* Whether the pair's direct link joins two endpoints of one GPU, in that GPU's memory. */
bool mgi_config_stays_in_gpu(const mgi_channel_config_t *config, int source, int destination);

/* Whether the copy engine carries the pair's direct link. */
bool mgi_config_copies(const mgi_channel_config_t *config, int source, int destination);

/* A mask of the transports that carry rows between this rank and `rank`. */
uint32_t mgi_config_transports_to(const mgi_channel_config_t *config, int rank);

#endif
