/* Decides when a transfer no longer needs its relays, and handles their failure. */
#ifndef MGI_CHANNEL_RUN_RELAY_WATCH_H
#define MGI_CHANNEL_RUN_RELAY_WATCH_H

#include "channel/channel.h"

/*
 * Stops the relays if the transfer has failed, or every endpoint of every rank has stopped. Needs
 * the channel's lock.
 */
void mgi_relays_stop_if_done(mgi_transfer_t *transfer);

/* The path thread's mgi_path_poll_callback_t. Takes the channel's lock. */
void mgi_relays_on_poll(mgi_channel_t *channel, mgi_status_t status);

#endif
