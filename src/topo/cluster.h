#ifndef MGI_TOPO_CLUSTER_H
#define MGI_TOPO_CLUSTER_H

#include "topo/graph.h"

/*
 * Fills the empty `cluster` with copies of a one-host graph. The copies share the host's networks;
 * if it has none, their NICs join `planes` new networks. They share its NVLink domain too, unless
 * `domain_hosts` is set: then each group of that many hosts gets a new domain.
 */
mgi_status_t mgi_cluster_repeat(mgi_topology_t *cluster, const mgi_topology_t *host, uint64_t hosts,
                                uint64_t planes, uint64_t domain_hosts);

/*
 * Adds a host under `name`, merging networks that have the same id. NVLink domains merge too if
 * `uses_domain`; otherwise the host gets a private NVSwitch. If `graph` has several hosts, takes
 * the one called `name`, or else the first. Sets `copies` to each vertex's copy, or MGI_NONE.
 */
mgi_status_t mgi_cluster_add(mgi_topology_t *cluster, const mgi_topology_t *graph, const char *name,
                             bool uses_domain, uint32_t *copies);

#endif
