/* Creates a channel together with other ranks. */
#ifndef MGI_CHANNEL_SETUP_SETUP_H
#define MGI_CHANNEL_SETUP_SETUP_H

#include "channel/channel.h"

/*
 * Collective: returns the same status on every rank. `resolve_status` is this rank's result of
 * mgi_config_resolve(). MGI_AGAIN means that something failed and is now disabled, so start over.
 */
mgi_status_t mgi_channel_set_up(mgi_channel_t *channel, mgi_comm_t *comm, mgi_routes_t *routes,
                                mgi_retry_state_t *retry_state, mgi_status_t resolve_status);

/*
 * Maps the memory of a rank on this host, which does the same. Transports that turn out not to work
 * are added to `refused`, with the last error set.
 */
mgi_status_t mgi_exchange_workspaces(mgi_channel_t *channel, int rank, int socket,
                                     mgi_wait_limit_t wait_limit, uint32_t *refused);

#endif
