/* A process's part in a group of several. It joins the control plane to the data plane. */
#ifndef MGI_GROUP_MEMBERSHIP_H
#define MGI_GROUP_MEMBERSHIP_H

#include "channel/roster.h"
#include "control/launcher.h"
#include "group/venue.h"

typedef struct mgi_membership mgi_membership_t;

/* Collective. It takes `card`, and fills in the rest of the roster. End it even on failure. */
mgi_status_t mgi_membership_join(mgi_roster_t *roster, const mgi_placement_t *placement,
                                 const mgi_group_options_t *options, json_t *card,
                                 mgi_membership_t **out);

/* Accepts NULL. */
void mgi_membership_end(mgi_membership_t *self);

const mgi_venue_t *mgi_membership_venue(const mgi_membership_t *self);

#endif
