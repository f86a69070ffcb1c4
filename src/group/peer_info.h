/* A peer info is the description of itself that a rank publishes to the others. */
#ifndef MGI_GROUP_PEER_INFO_H
#define MGI_GROUP_PEER_INFO_H

#include "channel/comm.h"
#include "control/launcher.h"
#include "group/root.h"

#include <mgi/topology.h>

/* Chooses this process's devices, sets `comm->gpu`, and creates a peer info with the endpoints. */
mgi_status_t mgi_peer_info_begin(mgi_comm_t *comm, const mgi_group_options_t *options,
                                 const mgi_placement_t *placement, json_t **peer_info);

/* Makes `comm->peers` listen, and adds the addresses to the peer info. `graph` may be NULL. */
mgi_status_t mgi_peer_info_complete(json_t **peer_info, const mgi_comm_t *comm,
                                    const mgi_root_t *root, const mgi_placement_t *placement,
                                    const mgi_topology_t *graph);

#endif
