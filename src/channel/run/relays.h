/* When a channel's relays run. Functions that take a transfer need the channel's lock. */
#ifndef MGI_CHANNEL_RUN_RELAYS_H
#define MGI_CHANNEL_RUN_RELAYS_H

#include "channel/channel.h"

uint32_t mgi_relay_sms(const mgi_comm_t *comm, int gpu);

void mgi_relays_engage(mgi_transfer_t *transfer);

/* Fails the transfers that need this rank's relays, with the last error. */
void mgi_relays_fail(mgi_channel_t *channel, mgi_status_t status);

/* Lets them go, if the transfer has failed, or every endpoint of every rank has stopped. */
void mgi_relays_release(mgi_transfer_t *transfer);

#endif
