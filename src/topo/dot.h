#ifndef MGI_TOPO_DOT_H
#define MGI_TOPO_DOT_H

#include "topo/graph.h"

/*
 * Formats the graph for Graphviz. With `loads` (GB/s by edge; negative for a failed edge), edges
 * are coloured by utilisation. `title` is NULL, or text with no markup. Release `text` with free().
 */
mgi_status_t mgi_dot_format(const mgi_topology_t *graph, const double *loads, const char *title,
                            char **text);

#endif
