/* A channel before it has memory: who is in it, how they are linked, and how large its rings are.
 */
#ifndef MGI_CHANNEL_BLUEPRINT_H
#define MGI_CHANNEL_BLUEPRINT_H

#include "channel/roster.h"
#include "device/memory.h"
#include "flow/flow.h"

typedef struct mgi_blueprint {
    const mgi_roster_t *roster;
    mgi_role_t *roles;   /* By endpoint. */
    uint8_t *transports; /* An mgi_transport_t for each source, then destination. */
    uint32_t source_count;
    bool has_gpu;      /* In any rank. */
    mgi_shape_t shape; /* Without the fields of a transfer. */
    uint32_t streams;

    /* Of this rank's members. */
    int first_member; /* -1 if it has none. */
    int any_gpu;      /* MGI_CPU if none has one. */
    bool has_host_signals, has_staged_links, stages_from_gpu;
    mgi_allocator_t allocator;
    mgi_channel_size_t size;
} mgi_blueprint_t;

/* Checks the options, chooses transports, and fits the rings. Free it even on failure. */
mgi_status_t mgi_blueprint_draw(mgi_blueprint_t *blueprint, const mgi_roster_t *roster,
                                const mgi_channel_options_t *given);
void mgi_blueprint_free(mgi_blueprint_t *blueprint);

/* Its last step: sizes the rings so that this rank's endpoints keep to the budget. */
mgi_status_t mgi_blueprint_fit(mgi_blueprint_t *blueprint, const mgi_channel_options_t *options);

/* Call it after changing the shape. */
void mgi_blueprint_measure(mgi_blueprint_t *blueprint);

/* The network is far slower than a copy, so a few cells keep it busy. */
static inline uint32_t mgi_outlet_cells(const mgi_shape_t *shape)
{
    return shape->cell_count < 4 ? shape->cell_count : 4;
}

/* The endpoints of a rank that are in the channel. */
#define MGI_EACH_OF_RANK(endpoint, blueprint, rank)                                                \
    for (int(endpoint) = (blueprint)->roster->directory.ranks[rank].first_endpoint;                \
         (endpoint) < (blueprint)->roster->size &&                                                 \
         (blueprint)->roster->directory.rank_of[endpoint] == (rank);                               \
         (endpoint)++)                                                                             \
        if (mgi_blueprint_has(blueprint, endpoint))

#define MGI_EACH_OWN(endpoint, blueprint)                                                          \
    MGI_EACH_OF_RANK (endpoint, blueprint, (blueprint)->roster->directory.rank)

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

/* A mask of the transports on the links between this rank and another. */
uint32_t mgi_blueprint_transports_to(const mgi_blueprint_t *blueprint, int rank);

#endif
