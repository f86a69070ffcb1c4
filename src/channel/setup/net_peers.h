/* The network part of a channel's configuration: its peers, their rails, and NIC-direct. */
#ifndef MGI_CHANNEL_SETUP_NET_PEERS_H
#define MGI_CHANNEL_SETUP_NET_PEERS_H

#include "channel/config.h"

/* Lists the network peers, and the direct rails to each. */
mgi_status_t mgi_network_list_peers(mgi_channel_config_t *config);

/* Sets `direct_gpu`, or else `why_staged`. */
void mgi_network_choose_nic_direct(mgi_channel_config_t *config);

/* Adds the rails through other ranks that a pair's planned paths need. */
mgi_status_t mgi_network_add_relayed(mgi_channel_config_t *config, int source, int destination,
                                     const mgi_planned_paths_t *planned_paths);

/* Returns the peer that owns `destination`, which must be reached over a staged link. */
mgi_net_peer_t *mgi_network_peer(const mgi_channel_config_t *config, int destination);

#define EACH_PEER(peer, config)                                                                    \
    for (mgi_net_peer_t * (peer) = (config)->net_peers.items;                                      \
         (peer) && (peer) < (config)->net_peers.items + (config)->net_peers.count; (peer)++)

#endif
