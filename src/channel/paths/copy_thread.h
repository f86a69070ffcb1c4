/*
 * A thread for each GPU whose links the copy engine carries. From the launch of that GPU's grid it
 * queues their copies, until the streams have ended or the transfer has failed.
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
 * For the watchdog. It fails the transfer if copies are stuck, and gives whether any are under way:
 * endpoints that wait for those have not stalled.
 */
bool mgi_copy_threads_watch(mgi_transfer_t *transfer, uint64_t now);

#endif
