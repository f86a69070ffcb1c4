/*
 * A thread for a channel with several paths. During a transfer it publishes weights, relays for CPU
 * endpoints, paces emulated links, and keeps relays running on GPUs that have no grid of the
 * channel's.
 */
#ifndef MGI_CHANNEL_STEWARD_H
#define MGI_CHANNEL_STEWARD_H

#include "channel/channel.h"

/* Sets the channel's `steward`, if it needs one. Destroy it even on failure. */
mgi_status_t mgi_steward_create(mgi_channel_t *channel, const mgi_routes_t *routes);
void mgi_steward_destroy(mgi_channel_t *channel);

/* Under the channel's lock. Once it returns, no batch of an earlier transfer is being relayed. */
void mgi_steward_set(mgi_channel_t *channel, bool is_needed, uint32_t transfer);

#endif
