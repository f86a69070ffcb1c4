#include "plan/paths.h"

#include "plan/plan.h"

/* Each path needs its own rings or connections, which a smaller share would not repay. */
#define MIN_SHARE 0.01

static mgi_row_t row_of(const mgi_plan_t *plan, uint32_t at, uint32_t destination, uint32_t hop)
{
    const uint32_t *terminals = plan->traffic.terminal_of;
    return mgi_tables_find(
        &plan->chosen->tables,
        (mgi_row_key_t){terminals[at], terminals[destination], MGI_MAX_HOPS - hop});
}

static mgi_planned_hop_t read_hop(const mgi_plan_t *plan, const mgi_row_t *row,
                                  uint32_t destination)
{
    const mgi_topology_t *graph = plan->graph;
    size_t edges[MGI_MAX_HOP_EDGES] = {0};
    const uint32_t next = mgi_row_read(&plan->chosen->tables, row, edges);
    mgi_planned_hop_t hop = {.to = mgi_terminal_relay(&plan->traffic, next, destination)};
    for (uint32_t i = 0; i < row->bin->edge_count; i++) {
        const mgi_edge_t *edge = &graph->edges.items[edges[i]];
        const mgi_vertex_t *from = &graph->vertices.items[edge->from];
        const mgi_vertex_t *to = &graph->vertices.items[edge->to];
        hop.is_staged |= i > 0 && from->kind == MGI_VERTEX_CPU;
        if (edge->kind == MGI_EDGE_NETWORK && from->kind == MGI_VERTEX_NIC)
            hop.own_nic = mgi_vertex_short_id(from);
        if (edge->kind == MGI_EDGE_NETWORK && to->kind == MGI_VERTEX_NIC)
            hop.far_nic = mgi_vertex_short_id(to);
    }
    return hop;
}

static void keep(mgi_planned_paths_t *paths, const mgi_planned_path_t *path)
{
    uint32_t at = paths->count;
    paths->count += paths->count < MGI_MAX_PLANNED_PATHS;
    for (; at && paths->items[at - 1].share < path->share; at--) {
        if (at < MGI_MAX_PLANNED_PATHS)
            paths->items[at] = paths->items[at - 1];
    }
    if (at < MGI_MAX_PLANNED_PATHS)
        paths->items[at] = *path;
}

void mgi_plan_list_paths(const mgi_plan_t *plan, uint32_t source, uint32_t destination,
                         mgi_planned_paths_t *paths)
{
    mgi_row_t rows[MGI_MAX_HOPS] = {row_of(plan, source, destination, 0)};
    double shares[MGI_MAX_HOPS] = {1};
    mgi_planned_path_t path = {0};
    paths->count = 0;
    for (uint32_t depth = 0; depth || rows[0].bin != rows[0].end;) {
        mgi_row_t *row = &rows[depth];
        if (row->bin == row->end) {
            depth--;
            continue;
        }
        path.hops[depth] = read_hop(plan, row, destination);
        path.bins[depth] = row->bin;
        path.hop_count = depth + 1;
        path.share = shares[depth] * row->bin++->weight;
        if (path.hops[depth].to == destination) {
            keep(paths, &path);
        } else if (depth + 1 < MGI_MAX_HOPS) {
            rows[depth + 1] = row_of(plan, path.hops[depth].to, destination, depth + 1);
            shares[++depth] = path.share;
        }
    }
    while (paths->count > 1 && paths->items[paths->count - 1].share < MIN_SHARE)
        paths->count--;
    double total = 0;
    for (uint32_t i = 0; i < paths->count; i++)
        total += paths->items[i].share;
    for (uint32_t i = 0; i < paths->count; i++)
        paths->items[i].share /= total;
}

uint32_t mgi_plan_hop_edges(const mgi_plan_t *plan, uint32_t source, uint32_t destination,
                            const mgi_planned_path_t *path, uint32_t hop, size_t *edges)
{
    mgi_row_t row = row_of(plan, hop ? path->hops[hop - 1].to : source, destination, hop);
    row.bin = path->bins[hop];
    mgi_row_read(&plan->chosen->tables, &row, edges);
    return row.bin->edge_count;
}
