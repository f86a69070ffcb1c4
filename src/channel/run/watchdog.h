/* The thread that ends a group's transfers when they are late or stalled. It makes no CUDA call. */
#ifndef MGI_CHANNEL_RUN_WATCHDOG_H
#define MGI_CHANNEL_RUN_WATCHDOG_H

#include "channel/channel.h"

mgi_status_t mgi_watchdog_create(mgi_watchdog_t **out);

/* MGI_ERR_BUSY while it has channels. */
mgi_status_t mgi_watchdog_destroy(mgi_watchdog_t *watchdog);

void mgi_watchdog_add(mgi_watchdog_t *watchdog, mgi_channel_t *channel);
void mgi_watchdog_remove(mgi_watchdog_t *watchdog, mgi_channel_t *channel);

/* Call it after starting a transfer: the thread sleeps indefinitely while there is none. */
void mgi_watchdog_wake(mgi_watchdog_t *watchdog);

#endif
