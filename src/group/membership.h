/*
 * A process's membership of a group of several ranks. It ties the control plane to the data plane.
 */
#ifndef MGI_GROUP_MEMBERSHIP_H
#define MGI_GROUP_MEMBERSHIP_H

#include "channel/comm.h"
#include "control/launcher.h"
#include "group/root.h"

typedef struct mgi_membership mgi_membership_t;

/*
 * Collective. Takes `peer_info`, and fills in the rest of `comm`. Call mgi_membership_end() even on
 * failure.
 */
mgi_status_t mgi_membership_join(mgi_comm_t *comm, const mgi_placement_t *placement,
                                 const mgi_group_options_t *options, json_t *peer_info,
                                 mgi_membership_t **out);

/* Accepts NULL. */
void mgi_membership_end(mgi_membership_t *self);

const mgi_root_t *mgi_membership_root(const mgi_membership_t *self);

#endif
