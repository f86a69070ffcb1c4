/* Creates a channel's streams, and connects their rails. */
#ifndef MGI_CHANNEL_SETUP_NETWORK_H
#define MGI_CHANNEL_SETUP_NETWORK_H

#include "channel/channel.h"

/* Creates the streams, if any are needed. Returns MGI_AGAIN if NIC-direct does not work. */
mgi_status_t mgi_network_open(mgi_channel_t *channel, mgi_retry_state_t *retry_state);

/*
 * Waits for a rail to each peer. `modes` is by rank. On failure `rank` is the unreachable peer, or
 * -1; MGI_ERR_NO_ROUTE means that UCX failed.
 */
mgi_status_t mgi_network_connect(mgi_channel_t *channel, const uint8_t *modes, int *rank);

static inline mgi_memory_mode_t mgi_network_mode(const mgi_channel_config_t *config)
{
    return config->direct_gpu == MGI_CPU ? MGI_MODE_HOST
           : config->why_no_zero_copy    ? MGI_MODE_GPU
                                         : MGI_MODE_ZERO_COPY;
}

/*
 * Disables zero-copy for the next attempt because `rank` lacks it: that rank's eager messages would
 * need CUDA copies into GPU memory. Returns MGI_AGAIN.
 */
mgi_status_t mgi_network_give_up_zero_copy(mgi_retry_state_t *retry_state, int rank);

#endif
