/* A channel's rails: which there are, what memory they move, and connecting them. */
#ifndef MGI_CHANNEL_SETUP_NETWORK_H
#define MGI_CHANNEL_SETUP_NETWORK_H

#include "channel/channel.h"

/* Makes the streams, if any are needed. MGI_AGAIN if NIC-direct turns out not to work. */
mgi_status_t mgi_network_open(mgi_channel_t *channel, mgi_retry_state_t *retry_state);

/*
 * Waits for a rail to each peer, whose `modes` are by rank. On failure `rank` is the one that was
 * not reached, or -1; and MGI_ERR_NO_ROUTE means that UCX was at fault.
 */
mgi_status_t mgi_network_connect(mgi_channel_t *channel, const uint8_t *modes, int *rank);

static inline mgi_memory_mode_t mgi_network_mode(const mgi_channel_config_t *config)
{
    return config->direct_gpu == MGI_CPU ? MGI_MODE_HOST
           : config->why_no_zero_copy    ? MGI_MODE_GPU
                                         : MGI_MODE_ZERO_COPY;
}

/* Since `rank` has none: its eager messages would be copied into GPUs by CUDA. Gives MGI_AGAIN. */
mgi_status_t mgi_network_give_up_zero_copy(mgi_retry_state_t *retry_state, int rank);

#endif
