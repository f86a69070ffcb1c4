/* Emulated links: every ring gets a pacer, which holds batches back as the plan's edges would. */
#ifndef MGI_CHANNEL_PATHS_EMULATION_H
#define MGI_CHANNEL_PATHS_EMULATION_H

#include "channel/channel.h"
#include "channel/paths/host_relay.h"

mgi_status_t mgi_add_pacers(mgi_pool_t *pool, const mgi_channel_t *channel, const mgi_plan_t *plan,
                            mgi_host_relays_t *relays);

#endif
