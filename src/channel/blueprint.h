/* A channel before it has memory: who is in it, how they are linked, and how large its rings are.
 */
#ifndef MGI_CHANNEL_BLUEPRINT_H
#define MGI_CHANNEL_BLUEPRINT_H

#include "channel/detours.h"
#include "channel/net/net.h"
#include "channel/roster.h"
#include "device/memory.h"

/* What earlier attempts at this channel have ruled out. */
typedef struct mgi_caution {
    bool is_cramped;            /* Some rank's budget has no room for relays and bounces. */
    char why_staged[200];       /* Empty unless NIC-direct has failed here. */
    char why_no_zero_copy[200]; /* Empty unless zero-copy RDMA has failed, here or elsewhere. */
} mgi_caution_t;

typedef struct mgi_blueprint {
    mgi_pool_t pool;
    const mgi_roster_t *roster;
    mgi_channel_options_t options; /* With the settings' choices in place of defaults. */
    mgi_role_t *roles;             /* By endpoint. */
    uint8_t
        *transports; /* For each source, then destination; MGI_TRANSPORT_COUNT if no rows go so. */
    uint32_t source_count;
    bool has_gpu;      /* In any rank. */
    bool has_copies;   /* The copy engine carries a link of any rank. */
    mgi_shape_t shape; /* Without the fields of a transfer. */
    uint32_t streams;
    uint32_t most_rails; /* Between any two ranks. */
    uint64_t slowdown;   /* Of emulated links; 0 if they are not. */

    /* Of this host, by source and then destination. */
    MGI_LIST(mgi_detour_t) detours;

    /* Of this rank. */
    int any_gpu; /* MGI_CPU if no home has one. */
    bool has_host_signals, has_staged_links;
    bool has_remote_stores; /* Its kernels may store rows outside their GPU. */
    MGI_LIST(mgi_net_peer_t) net_peers;
    int direct_gpu;         /* Whose rings its NICs use; or MGI_CPU. */
    const char *why_staged; /* Why there is none. */
    const char *why_no_zero_copy;
    mgi_channel_size_t size;
} mgi_blueprint_t;

/*
 * Checks the options, chooses transports and rails, and fits the rings, all with no plan. Free it
 * even on failure.
 */
mgi_status_t mgi_blueprint_draw(mgi_blueprint_t *blueprint, const mgi_roster_t *roster,
                                const mgi_channel_options_t *given, const mgi_caution_t *caution);
void mgi_blueprint_free(mgi_blueprint_t *blueprint);

/* Gives the transport that rows would take from one endpoint straight to another. */
mgi_status_t mgi_blueprint_choose(const mgi_blueprint_t *blueprint, int source, int destination,
                                  mgi_transport_t *transport);

/* Notes that they will. */
mgi_status_t mgi_blueprint_join(mgi_blueprint_t *blueprint, int source, int destination);

/* Call it after adding paths. It then sizes the rings so that this rank keeps to the budget. */
mgi_status_t mgi_blueprint_survey(mgi_blueprint_t *blueprint);
mgi_status_t mgi_blueprint_fit(mgi_blueprint_t *blueprint);

/* Call it after changing the shape. */
void mgi_blueprint_measure(mgi_blueprint_t *blueprint);

/* The network is far slower than a copy, so a few cells keep it busy. */
static inline uint32_t mgi_outlet_cells(const mgi_shape_t *shape)
{
    return shape->cell_count < 4 ? shape->cell_count : 4;
}

#define MGI_EACH_ENDPOINT(endpoint, blueprint, rank)                                               \
    for (int(endpoint) = (blueprint)->roster->directory.ranks[rank].first_endpoint;                \
         (endpoint) < (blueprint)->roster->size &&                                                 \
         (blueprint)->roster->directory.rank_of[endpoint] == (rank);                               \
         (endpoint)++)

/* The endpoints of a rank that are sources or destinations. */
#define MGI_EACH_OF_RANK(endpoint, blueprint, rank)                                                \
    MGI_EACH_ENDPOINT (endpoint, blueprint, rank)                                                  \
        if (mgi_blueprint_has(blueprint, endpoint))

#define MGI_EACH_OWN(endpoint, blueprint)                                                          \
    MGI_EACH_OF_RANK (endpoint, blueprint, (blueprint)->roster->directory.rank)

/* Those, and the relays: all that have memory. */
#define MGI_EACH_HOME(endpoint, blueprint, rank)                                                   \
    MGI_EACH_ENDPOINT (endpoint, blueprint, rank)                                                  \
        if (mgi_blueprint_has(blueprint, endpoint) || (blueprint)->roles[endpoint].is_relay)

#define MGI_EACH_OWN_HOME(endpoint, blueprint)                                                     \
    MGI_EACH_HOME (endpoint, blueprint, (blueprint)->roster->directory.rank)

#define MGI_EACH_DETOUR(detour, blueprint)                                                         \
    for (mgi_detour_t * (detour) = (blueprint)->detours.items;                                     \
         (detour) && (detour) < (blueprint)->detours.items + (blueprint)->detours.count;           \
         (detour)++)

static inline bool mgi_blueprint_has(const mgi_blueprint_t *blueprint, int endpoint)
{
    return endpoint >= 0 && endpoint < blueprint->roster->size &&
           (blueprint->roles[endpoint].is_source || blueprint->roles[endpoint].is_destination);
}

static inline bool mgi_blueprint_links(const mgi_blueprint_t *blueprint, int source,
                                       int destination)
{
    return blueprint->roles[source].is_source && blueprint->roles[destination].is_destination;
}

static inline size_t mgi_blueprint_pair(const mgi_blueprint_t *blueprint, int source,
                                        int destination)
{
    return (size_t)source * (size_t)blueprint->roster->size + (size_t)destination;
}

static inline mgi_transport_t mgi_blueprint_transport(const mgi_blueprint_t *blueprint, int source,
                                                      int destination)
{
    return blueprint->transports[mgi_blueprint_pair(blueprint, source, destination)];
}

/* Whether the pair's direct link joins two endpoints of one GPU, in that GPU's memory. */
bool mgi_blueprint_stays_in_gpu(const mgi_blueprint_t *blueprint, int source, int destination);

/* Whether the copy engine carries the pair's direct link. */
bool mgi_blueprint_copies(const mgi_blueprint_t *blueprint, int source, int destination);

/* A mask of the transports on which rows go between this rank and another. */
uint32_t mgi_blueprint_transports_to(const mgi_blueprint_t *blueprint, int rank);

#endif
