/* A rank's membership of an NVLink domain that spans hosts. */
#ifndef MGI_GROUP_DOMAIN_H
#define MGI_GROUP_DOMAIN_H

#include "channel/comm.h"

#include <mgi/topology.h>

/*
 * Adds the domain's name to the peer info, if all of this rank's GPUs are in one domain.
 * `has_endpoint` is indexed by vertex.
 */
void mgi_domain_publish(json_t **peer_info, const mgi_topology_t *graph, const bool *has_endpoint);

/* Fails unless all endpoints in the peer info can map other hosts' memory. */
mgi_status_t mgi_domain_check(const mgi_comm_t *comm, const json_t *peer_info);

/* Warns if this rank must use the network within its domain, unless the user has chosen that. */
void mgi_domain_warn(const mgi_comm_t *comm);

#endif
