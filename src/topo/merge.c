#include "topo/cluster.h"

#include "topo/seats.h"

#include <stdio.h>

static mgi_status_t copy_vertex(mgi_topology_t *cluster, mgi_vertex_t vertex, const char *host,
                                uint32_t *copy)
{
    char id[2 * MGI_MAX_NAME_BYTES + 2];
    if (vertex.kind == MGI_VERTEX_NETWORK) {
        *copy = mgi_names_find(&cluster->ids, vertex.id);
        return *copy == MGI_NONE ? mgi_graph_add_vertex(cluster, &vertex, copy) : MGI_OK;
    }
    snprintf(id, sizeof(id), "%s/%s", host, mgi_vertex_short_id(&vertex));
    vertex.id = id;
    vertex.host = host;
    return mgi_graph_add_vertex(cluster, &vertex, copy);
}

mgi_status_t mgi_cluster_add(mgi_topology_t *cluster, const mgi_topology_t *graph, const char *name,
                             uint32_t *copies)
{
    const uint32_t host = mgi_host_number(graph, name);
    for (uint32_t i = 0; i < graph->vertices.count; i++) {
        copies[i] = MGI_NONE;
        if (graph->vertex_hosts.items[i] == host || graph->vertex_hosts.items[i] == MGI_NONE)
            MGI_TRY(copy_vertex(cluster, graph->vertices.items[i], name, &copies[i]));
    }
    for (uint32_t i = 0; i < graph->vertices.count; i++) {
        const mgi_vertex_t *nic = &graph->vertices.items[i];
        uint32_t gpus[MGI_MAX_HOST_GPUS], count = 0;
        for (; count < nic->gpudirect_count && count < MGI_MAX_HOST_GPUS; count++)
            gpus[count] = copies[nic->gpudirect[count]];
        if (count && copies[i] != MGI_NONE)
            MGI_TRY(mgi_graph_set_gpudirect(cluster, copies[i], gpus, count));
    }
    for (uint32_t i = 0; i < graph->edges.count; i++) {
        mgi_edge_t edge = graph->edges.items[i];
        edge.from = copies[edge.from];
        edge.to = copies[edge.to];
        if (edge.from != MGI_NONE && edge.to != MGI_NONE &&
            mgi_graph_find_edge(cluster, edge.from, edge.to, edge.kind) == MGI_NONE)
            MGI_TRY(mgi_graph_add_edge(cluster, edge));
    }
    return MGI_OK;
}
