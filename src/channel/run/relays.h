/* Starts and stops a channel's relays. Both functions need the channel's lock. */
#ifndef MGI_CHANNEL_RUN_RELAYS_H
#define MGI_CHANNEL_RUN_RELAYS_H

#include "channel/channel.h"

void mgi_relays_start(mgi_transfer_t *transfer);

/* Does nothing if they are already stopped. */
void mgi_relays_stop(mgi_transfer_t *transfer);

#endif
