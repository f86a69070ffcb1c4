/* A channel before it has memory: who is in it, how they are linked, and how large its rings are.
 */
#ifndef MGI_CHANNEL_BLUEPRINT_H
#define MGI_CHANNEL_BLUEPRINT_H

#include "base/settings.h"
#include "device/memory.h"
#include "transport/mapped.h"

#include <mgi/detail/layout.h>

/* What a channel needs to know of its group. It outlives the channel. */
typedef struct mgi_roster {
    int size;
    int *devices;
    const mgi_gpu_ops_t *gpu; /* NULL if no endpoint is on a GPU. */
    mgi_settings_t settings;
} mgi_roster_t;

typedef struct mgi_role {
    bool is_source;
    bool is_destination;
} mgi_role_t;

typedef struct mgi_blueprint {
    const mgi_roster_t *roster;
    mgi_role_t *roles;   /* By endpoint. */
    uint8_t *transports; /* An mgi_transport_t for each source, then destination. */
    int any_gpu;         /* A member's GPU, or MGI_CPU if none has one. */
    mgi_shape_t shape;   /* Without the fields of a transfer. */
    mgi_allocator_t allocator;
    mgi_channel_size_t size;
} mgi_blueprint_t;

/* Checks the options, chooses transports, and fits the rings to the budget. */
mgi_status_t mgi_blueprint_draw(mgi_blueprint_t *blueprint, const mgi_roster_t *roster,
                                const mgi_channel_options_t *given);
void mgi_blueprint_free(mgi_blueprint_t *blueprint);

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

#endif
