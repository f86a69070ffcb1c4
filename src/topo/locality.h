/* Where endpoints sit in a host's graph, and which NICs are near them. */
#ifndef MGI_TOPO_LOCALITY_H
#define MGI_TOPO_LOCALITY_H

#include "topo/graph.h"

/* Returns the host called `name`, or the first host if there is no such name. */
uint32_t mgi_host_number(const mgi_topology_t *graph, const char *name);

/*
 * Returns the first of these that exists: the GPU with `uuid`; the host's GPU number `index`,
 * modulo its GPU count; its first CPU; MGI_NONE. `uuid` may be NULL, and `index` MGI_NONE. A NULL
 * `name` searches all hosts.
 */
uint32_t mgi_endpoint_vertex(const mgi_topology_t *graph, const char *name, const char *uuid,
                             uint32_t index);

/* The edge from a NIC to its network; or NULL. */
const mgi_edge_t *mgi_nic_port(const mgi_topology_t *graph, uint32_t nic);

/*
 * Marks the RDMA NICs and the plain NICs that are nearest to a GPU in the PCI tree. For a CPU,
 * marks all of the host's NICs.
 */
mgi_status_t mgi_mark_near_nics(mgi_pool_t *pool, const mgi_topology_t *graph, uint32_t vertex,
                                bool *marks);

/* The NVSwitch of the NVLink domain that a GPU is in; or MGI_NONE. */
uint32_t mgi_gpu_domain(const mgi_topology_t *graph, uint32_t gpu);

#endif
