/* Builds a channel's configuration from its options and the settings. */
#ifndef MGI_CHANNEL_SETUP_RESOLVE_H
#define MGI_CHANNEL_SETUP_RESOLVE_H

#include "channel/config.h"

/*
 * Checks the options, chooses transports and rails, and sizes the rings, without using a plan. Call
 * mgi_config_free() even on failure.
 */
mgi_status_t mgi_config_resolve(mgi_channel_config_t *config, const mgi_comm_t *comm,
                                const mgi_channel_options_t *given,
                                const mgi_retry_state_t *retry_state);

/* Counts the links, decides on NIC-direct, and sizes the rings. Repeat it after adding paths. */
mgi_status_t mgi_config_classify_links(mgi_channel_config_t *config);

#endif
