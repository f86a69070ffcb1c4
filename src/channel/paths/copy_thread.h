/*
 * One thread for each GPU whose links use the copy engine. It queues their copies from the launch
 * of the GPU's grid until every sender has ended or the transfer has failed.
 */
#ifndef MGI_CHANNEL_PATHS_COPY_THREAD_H
#define MGI_CHANNEL_PATHS_COPY_THREAD_H

#include "channel/channel.h"

/* Sets the channel's `copy_threads`. Destroy them even on failure. */
mgi_status_t mgi_copy_threads_create(mgi_channel_t *channel);
void mgi_copy_threads_destroy(mgi_channel_t *channel);

/* The rest need the channel's lock. */
void mgi_copy_threads_start(mgi_transfer_t *transfer, int gpu);

/*
 * For the watchdog. Fails the transfer if copies are stuck. Returns whether any are in flight, in
 * which case waiting endpoints do not count as stalled.
 */
bool mgi_copy_threads_watch(mgi_transfer_t *transfer, uint64_t now);

#endif
