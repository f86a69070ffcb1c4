/* The ranks of a group that are left agree on who they are, and on where to meet again. */
#ifndef MGI_GROUP_SURVIVORS_H
#define MGI_GROUP_SURVIVORS_H

#include "channel/roster.h"
#include "group/venue.h"

/* Collective among them. It sets the options' rank, rank count and id, which it writes to `id`. */
mgi_status_t mgi_survivors_meet(const mgi_roster_t *roster, const mgi_venue_t *venue,
                                mgi_group_options_t *options, char id[MGI_GROUP_ID_BYTES]);

#endif
