#include "topo/locality.h"

uint32_t mgi_host_number(const mgi_topology_t *graph, const char *name)
{
    const uint32_t named = mgi_names_find(&graph->hosts, name);
    return named == MGI_NONE ? 0 : named;
}

static bool is_in(const mgi_topology_t *graph, size_t vertex, uint32_t host)
{
    return host == MGI_NONE || graph->vertex_hosts.items[vertex] == host;
}

static uint32_t nth_of_kind(const mgi_topology_t *graph, uint32_t host, mgi_vertex_kind_t kind,
                            uint32_t index)
{
    uint32_t found[MGI_MAX_ENDPOINTS], count = 0;
    for (uint32_t i = 0; i < graph->vertices.count && count < MGI_MAX_ENDPOINTS; i++) {
        if (graph->vertices.items[i].kind == kind && is_in(graph, i, host))
            found[count++] = i;
    }
    return count ? found[index % count] : MGI_NONE;
}

uint32_t mgi_endpoint_vertex(const mgi_topology_t *graph, const char *name, const char *uuid,
                             uint32_t index)
{
    const uint32_t host = name ? mgi_host_number(graph, name) : MGI_NONE;
    size_t found;
    if (uuid && mgi_topology_find(graph, uuid, &found) == MGI_OK && is_in(graph, found, host))
        return (uint32_t)found;
    const uint32_t gpu =
        index == MGI_NONE ? MGI_NONE : nth_of_kind(graph, host, MGI_VERTEX_GPU, index);
    return gpu == MGI_NONE ? nth_of_kind(graph, host, MGI_VERTEX_CPU, 0) : gpu;
}

const mgi_edge_t *mgi_nic_port(const mgi_topology_t *graph, uint32_t nic)
{
    for (uint32_t i = 0; i < graph->edges.count; i++) {
        const mgi_edge_t *edge = &graph->edges.items[i];
        if (edge->from == nic && graph->vertices.items[edge->to].kind == MGI_VERTEX_NETWORK)
            return edge;
    }
    return NULL;
}

uint32_t mgi_gpu_domain(const mgi_topology_t *graph, uint32_t gpu)
{
    for (uint32_t i = 0; i < graph->edges.count; i++) {
        const mgi_edge_t *edge = &graph->edges.items[i];
        if (edge->from == gpu && mgi_vertex_is_domain(&graph->vertices.items[edge->to]))
            return (uint32_t)edge->to;
    }
    return MGI_NONE;
}

/* A distance is 1 plus the CPUs on the path, ignoring switches; 0 means unreachable. */
static void measure(const mgi_topology_t *graph, uint32_t start, uint32_t *distances)
{
    distances[start] = 1;
    for (bool grew = true; grew;) {
        grew = false;
        for (uint32_t i = 0; i < graph->edges.count; i++) {
            const mgi_edge_t *edge = &graph->edges.items[i];
            const uint32_t next =
                distances[edge->from] + (graph->vertices.items[edge->to].kind == MGI_VERTEX_CPU);
            if ((edge->kind == MGI_EDGE_PCIE || edge->kind == MGI_EDGE_XPI) &&
                distances[edge->from] && (!distances[edge->to] || next < distances[edge->to])) {
                distances[edge->to] = next;
                grew = true;
            }
        }
    }
}

mgi_status_t mgi_mark_near_nics(mgi_pool_t *pool, const mgi_topology_t *graph, uint32_t vertex,
                                bool *marks)
{
    uint32_t *distances, least[2] = {MGI_NONE, MGI_NONE};
    MGI_TRY(mgi_pool_new(pool, distances, graph->vertices.count));
    if (graph->vertices.items[vertex].kind == MGI_VERTEX_GPU)
        measure(graph, vertex, distances);
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t i = 0; i < graph->vertices.count; i++) {
            const mgi_vertex_t *nic = &graph->vertices.items[i];
            const uint32_t distance = distances[i] ? distances[i] : MGI_NONE;
            if (nic->kind != MGI_VERTEX_NIC || nic->down ||
                graph->vertex_hosts.items[i] != graph->vertex_hosts.items[vertex])
                continue;
            if (distance < least[nic->rdma != 0])
                least[nic->rdma != 0] = distance;
            marks[i] |= pass && distance == least[nic->rdma != 0];
        }
    }
    return MGI_OK;
}
