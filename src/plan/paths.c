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

static void keep(mgi_planned_paths_t *planned_paths, const mgi_planned_path_t *planned_path)
{
    uint32_t at = planned_paths->count;
    planned_paths->count += planned_paths->count < MGI_MAX_PLANNED_PATHS;
    for (; at && planned_paths->items[at - 1].share < planned_path->share; at--) {
        if (at < MGI_MAX_PLANNED_PATHS)
            planned_paths->items[at] = planned_paths->items[at - 1];
    }
    if (at < MGI_MAX_PLANNED_PATHS)
        planned_paths->items[at] = *planned_path;
}

void mgi_plan_list_paths(const mgi_plan_t *plan, uint32_t source, uint32_t destination,
                         mgi_planned_paths_t *planned_paths)
{
    mgi_row_t rows[MGI_MAX_HOPS] = {row_of(plan, source, destination, 0)};
    double shares[MGI_MAX_HOPS] = {1};
    mgi_planned_path_t planned_path = {0};
    planned_paths->count = 0;
    for (uint32_t depth = 0; depth || rows[0].bin != rows[0].end;) {
        mgi_row_t *row = &rows[depth];
        if (row->bin == row->end) {
            depth--;
            continue;
        }
        planned_path.hops[depth] = read_hop(plan, row, destination);
        planned_path.bins[depth] = row->bin;
        planned_path.hop_count = depth + 1;
        planned_path.share = shares[depth] * row->bin++->weight;
        if (planned_path.hops[depth].to == destination) {
            keep(planned_paths, &planned_path);
        } else if (depth + 1 < MGI_MAX_HOPS) {
            rows[depth + 1] = row_of(plan, planned_path.hops[depth].to, destination, depth + 1);
            shares[++depth] = planned_path.share;
        }
    }
    while (planned_paths->count > 1 &&
           planned_paths->items[planned_paths->count - 1].share < MIN_SHARE)
        planned_paths->count--;
    double total = 0;
    for (uint32_t i = 0; i < planned_paths->count; i++)
        total += planned_paths->items[i].share;
    for (uint32_t i = 0; i < planned_paths->count; i++)
        planned_paths->items[i].share /= total;
}

uint32_t mgi_plan_hop_edges(const mgi_plan_t *plan, uint32_t source, uint32_t destination,
                            const mgi_planned_path_t *planned_path, uint32_t hop, size_t *edges)
{
    mgi_row_t row = row_of(plan, hop ? planned_path->hops[hop - 1].to : source, destination, hop);
    row.bin = planned_path->bins[hop];
    mgi_row_read(&plan->chosen->tables, &row, edges);
    return row.bin->edge_count;
}
