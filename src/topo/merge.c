#include "topo/cluster.h"

#include "topo/locality.h"

#include <stdio.h>

static mgi_status_t copy_vertex(mgi_topology_t *cluster, mgi_vertex_t vertex, const char *host,
                                bool uses_domain, uint32_t *copy)
{
    char id[2 * MGI_MAX_NAME_BYTES + 2];
    if (vertex.kind == MGI_VERTEX_NETWORK || (mgi_vertex_is_domain(&vertex) && uses_domain)) {
        *copy = mgi_names_find(&cluster->ids, vertex.id);
        return *copy == MGI_NONE ? mgi_graph_add_vertex(cluster, &vertex, copy) : MGI_OK;
    }
    snprintf(id, sizeof(id), "%s/%s", host, mgi_vertex_short_id(&vertex));
    vertex.id = id;
    vertex.host = host;
    return mgi_graph_add_vertex(cluster, &vertex, copy);
}

static bool belongs_to(const mgi_topology_t *graph, uint32_t vertex, uint32_t host)
{
    const uint32_t *hosts = graph->vertex_hosts.items;
    if (!mgi_vertex_is_domain(&graph->vertices.items[vertex]))
        return hosts[vertex] == host || hosts[vertex] == MGI_NONE;
    for (uint32_t i = 0; i < graph->edges.count; i++) {
        if (graph->edges.items[i].to == vertex && hosts[graph->edges.items[i].from] == host)
            return true;
    }
    return false;
}

mgi_status_t mgi_cluster_add(mgi_topology_t *cluster, const mgi_topology_t *graph, const char *name,
                             bool uses_domain, uint32_t *copies)
{
    const uint32_t host = mgi_host_number(graph, name);
    for (uint32_t i = 0; i < graph->vertices.count; i++) {
        copies[i] = MGI_NONE;
        if (belongs_to(graph, i, host))
            MGI_TRY(copy_vertex(cluster, graph->vertices.items[i], name, uses_domain, &copies[i]));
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
