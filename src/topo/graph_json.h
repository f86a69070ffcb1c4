/* The format "mgi-topology". */
#ifndef MGI_TOPO_GRAPH_JSON_H
#define MGI_TOPO_GRAPH_JSON_H

#include "base/json.h"
#include "topo/graph.h"

/* Fills an empty graph. */
mgi_status_t mgi_graph_from_json(mgi_topology_t *graph, const json_t *object);

/* Like mgi_graph_from_json(), for an object in a file that mgi_json_open() read. */
mgi_status_t mgi_graph_from_file(mgi_topology_t *graph, const mgi_json_file_t *file,
                                 const json_t *object);

/* Returns NULL if there is no memory. */
json_t *mgi_graph_to_json(const mgi_topology_t *graph);

#endif
