/* Where endpoints sit in a host's graph, and which NICs are near them. */
#ifndef MGI_TOPO_LOCALITY_H
#define MGI_TOPO_LOCALITY_H

#include "topo/graph.h"

/* The host of that name; or the first, if the graph has none. */
uint32_t mgi_host_number(const mgi_topology_t *graph, const char *name);

/*
 * The GPU with that UUID; else the host's GPU number `turn`, counted round, unless that is
 * MGI_NONE; else its first CPU; else MGI_NONE. `uuid` may be NULL. With no `name` of a host, all
 * count as one.
 */
uint32_t mgi_endpoint_vertex(const mgi_topology_t *graph, const char *name, const char *uuid,
                             uint32_t turn);

/* The edge from a NIC to its network; or NULL. */
const mgi_edge_t *mgi_nic_port(const mgi_topology_t *graph, uint32_t nic);

/*
 * Sets the marks of the NICs nearest to a GPU in the PCI tree, with RDMA and without. From a CPU
 * all of the host's NICs are near.
 */
mgi_status_t mgi_mark_near_nics(mgi_pool_t *pool, const mgi_topology_t *graph, uint32_t vertex,
                                bool *marks);

/* The NVSwitch of the NVLink domain that a GPU is in; or MGI_NONE. */
uint32_t mgi_gpu_domain(const mgi_topology_t *graph, uint32_t gpu);

#endif
