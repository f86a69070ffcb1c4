#include "plan/ways.h"

#include "plan/plan.h"

/* A path takes rings or connections of its own, which a smaller share would not repay. */
#define LEAST_SHARE 0.01

static mgi_row_t row_of(const mgi_plan_t *plan, uint32_t at, uint32_t destination, uint32_t leg)
{
    const uint32_t *stations = plan->traffic.station_of;
    return mgi_tables_find(
        &plan->chosen->tables,
        (mgi_row_key_t){stations[at], stations[destination], MGI_MAX_HOPS - leg});
}

static mgi_leg_t read_leg(const mgi_plan_t *plan, const mgi_row_t *row, uint32_t destination)
{
    const mgi_topology_t *graph = plan->graph;
    size_t edges[MGI_MAX_HOP_EDGES] = {0};
    const uint32_t next = mgi_row_read(&plan->chosen->tables, row, edges);
    mgi_leg_t leg = {.to = mgi_station_relay(&plan->traffic, next, destination)};
    for (uint32_t i = 0; i < row->bin->edge_count; i++) {
        const mgi_edge_t *edge = &graph->edges.items[edges[i]];
        const mgi_vertex_t *from = &graph->vertices.items[edge->from];
        const mgi_vertex_t *to = &graph->vertices.items[edge->to];
        leg.is_staged |= i > 0 && from->kind == MGI_VERTEX_CPU;
        if (edge->kind == MGI_EDGE_NETWORK && from->kind == MGI_VERTEX_NIC)
            leg.own_nic = mgi_vertex_short_id(from);
        if (edge->kind == MGI_EDGE_NETWORK && to->kind == MGI_VERTEX_NIC)
            leg.far_nic = mgi_vertex_short_id(to);
    }
    return leg;
}

static void keep(mgi_ways_t *ways, const mgi_way_t *way)
{
    uint32_t at = ways->count;
    ways->count += ways->count < MGI_MAX_WAYS;
    for (; at && ways->items[at - 1].share < way->share; at--) {
        if (at < MGI_MAX_WAYS)
            ways->items[at] = ways->items[at - 1];
    }
    if (at < MGI_MAX_WAYS)
        ways->items[at] = *way;
}

void mgi_plan_ways(const mgi_plan_t *plan, uint32_t source, uint32_t destination, mgi_ways_t *ways)
{
    mgi_row_t rows[MGI_MAX_HOPS] = {row_of(plan, source, destination, 0)};
    double shares[MGI_MAX_HOPS] = {1};
    mgi_way_t way = {0};
    ways->count = 0;
    for (uint32_t depth = 0; depth || rows[0].bin != rows[0].end;) {
        mgi_row_t *row = &rows[depth];
        if (row->bin == row->end) {
            depth--;
            continue;
        }
        way.legs[depth] = read_leg(plan, row, destination);
        way.bins[depth] = row->bin;
        way.leg_count = depth + 1;
        way.share = shares[depth] * row->bin++->weight;
        if (way.legs[depth].to == destination) {
            keep(ways, &way);
        } else if (depth + 1 < MGI_MAX_HOPS) {
            rows[depth + 1] = row_of(plan, way.legs[depth].to, destination, depth + 1);
            shares[++depth] = way.share;
        }
    }
    while (ways->count > 1 && ways->items[ways->count - 1].share < LEAST_SHARE)
        ways->count--;
    double total = 0;
    for (uint32_t i = 0; i < ways->count; i++)
        total += ways->items[i].share;
    for (uint32_t i = 0; i < ways->count; i++)
        ways->items[i].share /= total;
}

uint32_t mgi_plan_leg_edges(const mgi_plan_t *plan, uint32_t source, uint32_t destination,
                            const mgi_way_t *way, uint32_t leg, size_t *edges)
{
    mgi_row_t row = row_of(plan, leg ? way->legs[leg - 1].to : source, destination, leg);
    row.bin = way->bins[leg];
    mgi_row_read(&plan->chosen->tables, &row, edges);
    return row.bin->edge_count;
}
