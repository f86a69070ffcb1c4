/* A card is what a rank tells the others of itself. */
#ifndef MGI_GROUP_CARD_H
#define MGI_GROUP_CARD_H

#include "channel/roster.h"
#include "control/launcher.h"
#include "group/venue.h"

#include <mgi/topology.h>

/* Chooses this process's devices, sets the roster's `gpu`, and begins a card with its endpoints. */
mgi_status_t mgi_card_begin(mgi_roster_t *roster, const mgi_group_options_t *options,
                            const mgi_placement_t *placement, json_t **card);

/* Has the roster's peers listen, and adds how to reach them. `graph` may be NULL. */
mgi_status_t mgi_card_complete(json_t **card, const mgi_roster_t *roster, const mgi_venue_t *venue,
                               const mgi_placement_t *placement, const mgi_topology_t *graph);

#endif
