/* The local steps of channel creation. Other ranks' memory is mapped between the two. */
#ifndef MGI_CHANNEL_SETUP_MEMBERS_H
#define MGI_CHANNEL_SETUP_MEMBERS_H

#include "channel/channel.h"

/* Allocates this rank's members, their workspaces and their path lists. */
mgi_status_t mgi_channel_add_members(mgi_channel_t *channel, const mgi_routes_t *routes);

/* Initialises the workspaces, and starts the copy threads and the path thread. */
mgi_status_t mgi_channel_complete(mgi_channel_t *channel, const mgi_routes_t *routes);

/* Joins the member's thread, if it has one. Accepts a partly built member. */
void mgi_member_free(mgi_member_t *member);

#endif
