/* A rank's place in an NVLink domain that spans hosts. */
#ifndef MGI_GROUP_DOMAIN_H
#define MGI_GROUP_DOMAIN_H

#include "channel/comm.h"

#include <mgi/topology.h>

/* Names the domain in the peer info, if all of the GPUs among `has_endpoint`, by vertex, are in
 * one. */
void mgi_domain_offer(json_t **peer_info, const mgi_topology_t *graph, const bool *has_endpoint);

/* Whether the peer info's endpoints can all map memory of other hosts. */
mgi_status_t mgi_domain_check(const mgi_comm_t *comm, const json_t *peer_info);

/* Logs why this rank takes the network to another of its domain, unless the user has chosen so. */
void mgi_domain_warn(const mgi_comm_t *comm);

#endif
