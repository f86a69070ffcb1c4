#include "plan/fabric.h"

#include <stdlib.h>

static int compare_pairs(const void *a, const void *b)
{
    const uint64_t one = *(const uint64_t *)a, other = *(const uint64_t *)b;
    return (one > other) - (one < other);
}

void mgi_fabric_sort_directs(mgi_fabric_t *fabric)
{
    if (fabric->directs.count)
        qsort(fabric->directs.items, fabric->directs.count, sizeof(uint64_t), compare_pairs);
}

static bool is_domain(const mgi_fabric_t *fabric, uint32_t node)
{
    const mgi_plan_node_t *at = &fabric->nodes.items[node];
    return at->kind == MGI_VERTEX_NVSWITCH && at->host == MGI_NONE;
}

static bool has_link(const mgi_fabric_t *fabric, uint32_t from, uint32_t to)
{
    for (uint32_t i = fabric->first_out[from]; i < fabric->first_out[from + 1]; i++) {
        if (fabric->links.items[fabric->out[i]].to == to)
            return true;
    }
    return false;
}

static mgi_status_t find_domains(mgi_pool_t *pool, mgi_fabric_t *fabric)
{
    MGI_TRY(mgi_pool_new(pool, fabric->domains, fabric->nodes.count));
    for (uint32_t node = 0; node < fabric->nodes.count; node++)
        fabric->domains[node] = MGI_NONE;
    for (uint32_t i = 0; i < fabric->links.count; i++) {
        const mgi_plan_link_t *link = &fabric->links.items[i];
        if (link->gb_per_s > 0 && is_domain(fabric, link->from) &&
            fabric->nodes.items[link->to].kind == MGI_VERTEX_GPU &&
            has_link(fabric, link->to, link->from))
            fabric->domains[link->to] = link->from;
    }
    return MGI_OK;
}

mgi_status_t mgi_fabric_index(mgi_pool_t *pool, mgi_fabric_t *fabric)
{
    const mgi_plan_link_t *links = fabric->links.items;
    MGI_TRY(mgi_pool_new(pool, fabric->first_out, fabric->nodes.count + 2));
    MGI_TRY(mgi_pool_new(pool, fabric->out, fabric->links.count));
    for (uint32_t link = 0; link < fabric->links.count; link++)
        fabric->first_out[links[link].from + 2] += links[link].gb_per_s > 0;
    for (uint32_t node = 0; node < fabric->nodes.count; node++)
        fabric->first_out[node + 2] += fabric->first_out[node + 1];
    for (uint32_t link = 0; link < fabric->links.count; link++) {
        if (links[link].gb_per_s > 0)
            fabric->out[fabric->first_out[links[link].from + 1]++] = link;
    }
    return find_domains(pool, fabric);
}

static bool is_direct(const mgi_fabric_t *fabric, uint32_t nic, uint32_t gpu)
{
    const uint64_t pair = mgi_direct_pair(nic, gpu);
    return fabric->directs.count && bsearch(&pair, fabric->directs.items, fabric->directs.count,
                                            sizeof(pair), compare_pairs);
}

/* Whether the GPU has NVLink to `peer`, or to an NVSwitch if `peer` is MGI_NONE. */
static bool has_nvlink(const mgi_fabric_t *fabric, uint32_t gpu, uint32_t peer)
{
    for (uint32_t i = fabric->first_out[gpu]; i < fabric->first_out[gpu + 1]; i++) {
        const mgi_plan_link_t *link = &fabric->links.items[fabric->out[i]];
        if (peer == MGI_NONE ? fabric->nodes.items[link->to].kind == MGI_VERTEX_NVSWITCH
                             : link->to == peer && link->kind == MGI_EDGE_NVLINK)
            return true;
    }
    return false;
}

/* A peer's memory is mapped over NVLink where there is any, and software cannot choose PCIe. */
static bool peers_over_pcie(const mgi_fabric_t *fabric, uint32_t from, uint32_t to)
{
    return !has_nvlink(fabric, from, to) &&
           !(has_nvlink(fabric, from, MGI_NONE) && has_nvlink(fabric, to, MGI_NONE));
}

#define ARC(from, to) (MGI_VERTEX_##from * 8 + MGI_VERTEX_##to)

mgi_side_t mgi_arc_side(const mgi_fabric_t *fabric, mgi_side_t side, uint32_t first, uint32_t last)
{
    const uint32_t from = fabric->links.items[first].from, to = fabric->links.items[last].to;
    const bool is_near = side == MGI_NEAR;
    switch (fabric->nodes.items[from].kind * 8 + fabric->nodes.items[to].kind) {
    case ARC(GPU, GPU):
        return first == last || peers_over_pcie(fabric, from, to) ? side : MGI_FORBIDDEN;
    case ARC(GPU, NVSWITCH):
    case ARC(NVSWITCH, NVSWITCH):
    case ARC(NVSWITCH, GPU):
        /* Only a domain's member GPUs may use it. */
        if ((is_domain(fabric, to) && fabric->domains[from] != to) ||
            (is_domain(fabric, from) && fabric->domains[to] != from))
            return MGI_FORBIDDEN;
        return first == last ? side : MGI_FORBIDDEN;
    case ARC(GPU, CPU):
    case ARC(CPU, CPU):
    case ARC(CPU, GPU):
        return side;
    case ARC(GPU, NIC):
        return is_near && is_direct(fabric, to, from) ? MGI_NEAR : MGI_FORBIDDEN;
    case ARC(CPU, NIC):
        return is_near ? MGI_NEAR : MGI_FORBIDDEN;
    case ARC(NIC, NIC):
        return is_near && fabric->links.items[first].kind == MGI_EDGE_NETWORK ? MGI_FAR
                                                                              : MGI_FORBIDDEN;
    case ARC(GPU, NETWORK):
    case ARC(CPU, NETWORK):
    case ARC(NIC, NETWORK):
        return is_near ? MGI_FAR : MGI_FORBIDDEN;
    case ARC(NETWORK, NETWORK):
    case ARC(NETWORK, NIC):
    case ARC(NETWORK, GPU):
    case ARC(NETWORK, CPU):
    case ARC(NIC, CPU):
        return is_near ? MGI_FORBIDDEN : MGI_FAR;
    case ARC(NIC, GPU):
        return !is_near && is_direct(fabric, from, to) ? MGI_FAR : MGI_FORBIDDEN;
    default:
        return MGI_FORBIDDEN;
    }
}

bool mgi_hop_may_end(const mgi_fabric_t *fabric, uint32_t from, uint32_t to, mgi_side_t side)
{
    /* Traffic to a host's own address never touches the link, and GPUs that map each other's memory
     * open no connection. */
    return from != to &&
           (side == MGI_NEAR || (fabric->nodes.items[from].host != fabric->nodes.items[to].host &&
                                 !mgi_is_across_domain(fabric, from, to)));
}

bool mgi_hop_is_runnable(const mgi_fabric_t *fabric, const uint32_t *links, uint32_t count)
{
    if (count == 0 || count > MGI_MAX_HOP_EDGES)
        return false;
    const uint32_t start = fabric->links.items[links[0]].from;
    mgi_side_t side = mgi_first_side(fabric, start);
    uint32_t at = start, arc_start = 0;
    for (uint32_t i = 0; i < count; i++) {
        const mgi_plan_link_t *link = &fabric->links.items[links[i]];
        if (link->from != at || link->gb_per_s == 0 ||
            (i > 0 && fabric->nodes.items[at].kind == MGI_VERTEX_GPU))
            return false;
        at = link->to;
        if (mgi_is_switch(fabric, at))
            continue;
        if ((side = mgi_arc_side(fabric, side, links[arc_start], links[i])) == MGI_FORBIDDEN)
            return false;
        arc_start = i + 1;
    }
    return arc_start == count && mgi_hop_may_end(fabric, start, at, side);
}
