#ifndef MGI_TOPO_CLUSTER_H
#define MGI_TOPO_CLUSTER_H

#include "topo/graph.h"

/*
 * Fills the empty `cluster` with copies of a graph of one host. They share its networks; if it has
 * none, their NICs join `planes` new ones.
 */
mgi_status_t mgi_cluster_repeat(mgi_topology_t *cluster, const mgi_topology_t *host, uint64_t hosts,
                                uint64_t planes);

#endif
