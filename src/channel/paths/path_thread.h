/*
 * A thread for a channel with several paths. During a transfer it publishes weights, relays for CPU
 * endpoints, paces emulated links, and keeps relays running on GPUs that have no grid of the
 * channel's. Where there is a GPU, a second thread does the relaying and pacing.
 */
#ifndef MGI_CHANNEL_PATHS_PATH_THREAD_H
#define MGI_CHANNEL_PATHS_PATH_THREAD_H

#include "channel/channel.h"

/*
 * Called about every millisecond while the thread is needed, with no lock held. `status` is
 * negative, with the last error set, if a relay kernel has failed.
 */
typedef void (*mgi_path_poll_callback_t)(mgi_channel_t *channel, mgi_status_t status);

/* Sets the channel's `path_thread`, if it needs one. Destroy it even on failure. */
mgi_status_t mgi_path_thread_create(mgi_channel_t *channel, const mgi_routes_t *routes,
                                    mgi_path_poll_callback_t on_poll);
void mgi_path_thread_destroy(mgi_channel_t *channel);

/*
 * Starts or pauses the thread. Needs the channel's lock. Once a start returns, no batch of an
 * earlier transfer is being relayed.
 */
void mgi_path_thread_set(mgi_channel_t *channel, bool is_needed, uint32_t transfer);

/*
 * Keeps the kernels of relay-only GPUs running until the transfer ends, with no further CUDA call.
 * Call it with no lock held, before launching a kernel that spins.
 */
mgi_status_t mgi_path_thread_hold(const mgi_transfer_t *transfer);

/* Whether a relay kernel may spin until `transfer` ends. Needs the channel's lock. */
bool mgi_path_thread_holds(const mgi_channel_t *channel, uint32_t transfer);

#endif
