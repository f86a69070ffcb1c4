/* The counters and weights of pairs that have several paths and a source on this rank. */
#ifndef MGI_CHANNEL_PATHS_PATHS_H
#define MGI_CHANNEL_PATHS_PATHS_H

#include "channel/channel.h"

/* Sets the channel's `paths`. Destroy them even on failure. */
mgi_status_t mgi_paths_create(mgi_channel_t *channel, const mgi_routes_t *routes);
void mgi_paths_destroy(mgi_channel_t *channel);

/* For mgi_net_endpoint_t. */
_Atomic uint32_t *const *mgi_paths_weights(const mgi_channel_t *channel, int source);

/* Publishes the first weights, once the workspaces are initialised. */
mgi_status_t mgi_paths_start(mgi_channel_t *channel);

/* Whether mgi_paths_rebalance() has anything to do. */
bool mgi_paths_need_balancing(const mgi_channel_t *channel);

/* Reads the counters, and publishes new weights. Never waits for a GPU. */
void mgi_paths_rebalance(mgi_channel_t *channel, uint32_t transfer);

/* How many paths a pair has. */
size_t mgi_paths_count(const mgi_channel_t *channel, int source, int destination);

/* Describes one path of a pair, with its counters zeroed. */
mgi_path_stats_t mgi_paths_describe(const mgi_channel_t *channel, int source, int destination,
                                    size_t index);

/* Reads one path of a multipath pair, with its counters. The transfer must have its result. */
mgi_status_t mgi_paths_read(mgi_channel_t *channel, uint32_t transfer, int source, int destination,
                            size_t index, mgi_path_stats_t *stats);

/* Describes a pair's first path from the configuration alone. */
mgi_path_stats_t mgi_first_path(const mgi_channel_config_t *config, int source, int destination);

#endif
