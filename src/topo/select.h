/* Selects edges by text: a kind ("pcie"), a vertex, or two vertices separated by a comma. */
#ifndef MGI_TOPO_SELECT_H
#define MGI_TOPO_SELECT_H

#include "topo/graph.h"

/* Appends the edges of both directions. It is an error if there are none. */
mgi_status_t mgi_select_edges(const mgi_topology_t *graph, const char *text, mgi_pool_t *pool,
                              mgi_indexes_t *edges);

/* Applies "EDGES=GB/s". */
mgi_status_t mgi_override_rate(mgi_topology_t *graph, const char *text);

#endif
