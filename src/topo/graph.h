/* The representation of a topology, and how to build one. Every reader's input is checked here. */
#ifndef MGI_TOPO_GRAPH_H
#define MGI_TOPO_GRAPH_H

#include "base/index.h"

#include <mgi/topology.h>

#include <stdatomic.h>

#define MGI_MAX_VERTICES (UINT32_C(1) << 20)
#define MGI_MAX_EDGES (UINT32_C(1) << 22)
#define MGI_MAX_HOST_GPUS 256
#define MGI_MAX_NAME_BYTES 255
#define MGI_MAX_BONDED_LINKS 1024
#define MGI_LOWEST_RATE 1e-6
#define MGI_HIGHEST_RATE 1e6

#define MGI_VERTEX_KINDS (MGI_VERTEX_NETWORK + 1)
#define MGI_EDGE_KINDS (MGI_EDGE_NETWORK + 1)

extern const char *const mgi_vertex_kind_names[MGI_VERTEX_KINDS];
extern const char *const mgi_edge_kind_names[MGI_EDGE_KINDS];

/* A NIC of this host that is configured, but whose link is not up yet. */
typedef struct mgi_late_nic {
    const char *name, *netdev, *network;
    bool rdma;
} mgi_late_nic_t;

struct mgi_topology {
    atomic_size_t references;
    mgi_pool_t pool;
    MGI_LIST(mgi_vertex_t) vertices;
    MGI_LIST(mgi_edge_t) edges;
    mgi_indexes_t vertex_hosts; /* By vertex; MGI_NONE for a network or a domain. */
    mgi_names_t ids;            /* Indexed like `vertices`. */
    mgi_names_t hosts;
    mgi_names_t notes;
    mgi_index_t edge_index;
    MGI_LIST(mgi_late_nic_t) late_nics; /* From discovery only; not in plans or files. */
};

mgi_status_t mgi_graph_create(mgi_topology_t **out);

/* Adds a reference, to release with mgi_topology_destroy(). */
mgi_topology_t *mgi_graph_retain(const mgi_topology_t *graph);

/* Copies `vertex` with its texts, but not its GPUDirect list. `index` may be NULL. */
mgi_status_t mgi_graph_add_vertex(mgi_topology_t *graph, const mgi_vertex_t *vertex,
                                  uint32_t *index);

mgi_status_t mgi_graph_add_edge(mgi_topology_t *graph, mgi_edge_t edge);

/* Adds `edge` and its reverse. */
mgi_status_t mgi_graph_join(mgi_topology_t *graph, mgi_edge_t edge);

/* Returns MGI_NONE if there is no such edge. */
uint32_t mgi_graph_find_edge(const mgi_topology_t *graph, size_t from, size_t to,
                             mgi_edge_kind_t kind);

/* Sets the GPUs that a NIC reaches without host memory. */
mgi_status_t mgi_graph_set_gpudirect(mgi_topology_t *graph, uint32_t nic, const uint32_t *gpus,
                                     uint32_t count);

/* Adds a note, unless the graph already has it. */
mgi_status_t mgi_graph_note(mgi_topology_t *graph, const char *format, ...) MGI_PRINTF(2, 3);

mgi_status_t mgi_check_rate(double gb_per_s);

/* Names are printed and drawn, so they are UTF-8 with no control characters. */
mgi_status_t mgi_check_name(const char *what, const char *name);

static inline const char *mgi_graph_id(const mgi_topology_t *graph, size_t vertex)
{
    return graph->vertices.items[vertex].id;
}

/* An NVSwitch with no host represents an NVLink domain, and its id names the domain. */
static inline bool mgi_vertex_is_domain(const mgi_vertex_t *vertex)
{
    return vertex->kind == MGI_VERTEX_NVSWITCH && !vertex->host;
}

/* The id without its host's prefix. */
const char *mgi_vertex_short_id(const mgi_vertex_t *vertex);

#endif
