#include "topo/gpudirect.h"

/* Union-find: connected PCIe switches form an island, identified by one of them. */
static uint32_t island_of(uint32_t *islands, size_t vertex)
{
    while (islands[vertex] != vertex)
        vertex = islands[vertex] = islands[islands[vertex]];
    return (uint32_t)vertex;
}

static bool is_a(const mgi_topology_t *graph, size_t vertex, mgi_vertex_kind_t kind)
{
    return graph->vertices.items[vertex].kind == kind;
}

static mgi_status_t find_islands(const mgi_topology_t *graph, mgi_pool_t *pool, uint32_t **out)
{
    uint32_t *islands;
    MGI_TRY(mgi_pool_new(pool, islands, graph->vertices.count));
    for (uint32_t vertex = 0; vertex < graph->vertices.count; vertex++)
        islands[vertex] = vertex;
    for (uint32_t i = 0; i < graph->edges.count; i++) {
        const mgi_edge_t *edge = &graph->edges.items[i];
        if (!is_a(graph, edge->to, MGI_VERTEX_PCIE_SWITCH))
            continue;
        /* A device with links to two switches joins only the first. */
        if (is_a(graph, edge->from, MGI_VERTEX_PCIE_SWITCH) ||
            (!is_a(graph, edge->from, MGI_VERTEX_CPU) && islands[edge->from] == edge->from))
            islands[island_of(islands, edge->from)] = island_of(islands, edge->to);
    }
    *out = islands;
    return MGI_OK;
}

/*
 * A virtual machine hides its switches, so no NIC seems to share one with a GPU. On such a host,
 * all devices under one CPU form an island, identified by the CPU.
 */
static mgi_status_t widen_flat_hosts(const mgi_topology_t *graph, mgi_pool_t *pool,
                                     uint32_t *islands)
{
    bool *has_gpu, *shows_switches;
    MGI_TRY(mgi_pool_new(pool, has_gpu, graph->vertices.count));
    MGI_TRY(mgi_pool_new(pool, shows_switches, graph->hosts.texts.count));
    for (uint32_t i = 0; i < graph->vertices.count; i++)
        has_gpu[island_of(islands, i)] |= is_a(graph, i, MGI_VERTEX_GPU);
    for (uint32_t i = 0; i < graph->vertices.count; i++) {
        if (graph->vertices.items[i].rdma && has_gpu[island_of(islands, i)])
            shows_switches[graph->vertex_hosts.items[i]] = true;
    }
    for (uint32_t i = 0; i < graph->edges.count; i++) {
        const mgi_edge_t *edge = &graph->edges.items[i];
        const uint32_t host = graph->vertex_hosts.items[edge->to];
        if (edge->kind == MGI_EDGE_PCIE && is_a(graph, edge->to, MGI_VERTEX_CPU) &&
            graph->vertex_hosts.items[edge->from] == host && !shows_switches[host] &&
            !is_a(graph, island_of(islands, edge->from), MGI_VERTEX_CPU))
            islands[island_of(islands, edge->from)] = (uint32_t)edge->to;
    }
    return MGI_OK;
}

static const char *why_no_gpu(const mgi_topology_t *graph, uint32_t island, bool has_gpus)
{
    if (!is_a(graph, island, MGI_VERTEX_CPU))
        return "no GPU is under its PCIe switch";
    return has_gpus ? "no GPU is under its PCIe switch; if a virtual machine hides the switches, "
                      "set MGI_GDR_FORCE=on"
                    : "no GPU is under its PCIe switch or its CPU";
}

static mgi_status_t decide(mgi_topology_t *graph, mgi_pool_t *pool, const bool *works,
                           const char *why_not)
{
    const uint32_t count = graph->vertices.count;
    uint32_t *islands, *first_gpus, *next_gpus;
    MGI_TRY(find_islands(graph, pool, &islands));
    MGI_TRY(widen_flat_hosts(graph, pool, islands));
    MGI_TRY(mgi_pool_new(pool, first_gpus, count));
    MGI_TRY(mgi_pool_new(pool, next_gpus, count));
    for (uint32_t vertex = 0; vertex < count; vertex++)
        first_gpus[vertex] = MGI_NONE;
    for (uint32_t gpu = count; gpu--;) {
        if (is_a(graph, gpu, MGI_VERTEX_GPU)) {
            next_gpus[gpu] = first_gpus[island_of(islands, gpu)];
            first_gpus[island_of(islands, gpu)] = gpu;
        }
    }

    mgi_indexes_t gpus = {0};
    for (uint32_t nic = 0; nic < count; nic++) {
        mgi_vertex_t *vertex = &graph->vertices.items[nic];
        if (vertex->kind != MGI_VERTEX_NIC || vertex->gpudirect_count)
            continue;
        const uint32_t island = island_of(islands, nic), nearest = first_gpus[island];
        const uint32_t first = works && is_a(graph, island, MGI_VERTEX_CPU) ? MGI_NONE : nearest;
        vertex->why_not_gpudirect = !vertex->rdma ? "it does no RDMA"
                                    : first == MGI_NONE
                                        ? why_no_gpu(graph, island, nearest != MGI_NONE)
                                        : why_not;
        gpus.count = 0;
        for (uint32_t gpu = first; vertex->rdma && gpu != MGI_NONE; gpu = next_gpus[gpu]) {
            if ((!works || (works[gpu] && works[nic])) && gpus.count < MGI_MAX_HOST_GPUS)
                MGI_TRY(mgi_list_push(pool, &gpus, gpu));
        }
        MGI_TRY(mgi_graph_set_gpudirect(graph, nic, gpus.items, gpus.count));
    }
    return MGI_OK;
}

mgi_status_t mgi_gpudirect_decide(mgi_topology_t *graph, const bool *works, const char *why_not)
{
    mgi_pool_t pool = {0};
    const mgi_status_t status = decide(graph, &pool, works, why_not);
    mgi_pool_release(&pool);
    return status;
}
