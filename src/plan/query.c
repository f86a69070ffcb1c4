/* The public calls that read a plan. They translate between endpoints and the tables' terminals. */
#include "base/sized.h"
#include "plan/plan.h"
#include "topo/dot.h"

#include <math.h>
#include <stdio.h>

const mgi_topology_t *mgi_plan_topology(const mgi_plan_t *plan)
{
    return plan ? plan->graph : NULL;
}

mgi_status_t mgi_plan_endpoint(const mgi_plan_t *plan, size_t endpoint, size_t *vertex)
{
    if (!plan || !vertex)
        return mgi_fail(MGI_ERR_INVALID, "the plan or the place for the vertex is NULL");
    if (endpoint >= plan->traffic.endpoint_count)
        return MGI_END;
    *vertex = plan->traffic.terminals.items[plan->traffic.terminal_of[endpoint]].vertex;
    return MGI_OK;
}

mgi_status_t mgi_plan_summarize(const mgi_plan_t *plan, mgi_plan_summary_t *summary)
{
    if (!plan)
        return mgi_fail(MGI_ERR_INVALID, "the plan is NULL");
    const mgi_candidate_t *candidate = plan->chosen;
    const mgi_plan_summary_t ours = {
        .endpoint_count = plan->traffic.endpoint_count,
        .rate_gb_per_s = candidate->tables.rate,
        .upper_bound_gb_per_s = candidate->upper_bound,
        .single_path_gb_per_s = fmin(candidate->single_path_rate, candidate->upper_bound),
        .seconds = plan->seconds,
        .shape_count = candidate->hosts.is_cut ? candidate->hosts.shapes.count : 0,
        .bin_count = candidate->tables.bins.count};
    return mgi_sized_write(summary, &ours, sizeof(ours), "mgi_plan_summary_t");
}

static mgi_edge_use_t use_of(const mgi_plan_t *plan, uint32_t edge)
{
    const mgi_candidate_t *candidate = plan->chosen;
    const uint32_t link = mgi_link_of(&candidate->hosts, edge);
    const double load = candidate->tables.loads[link];
    return (mgi_edge_use_t){.gb_per_s = load > 0 ? load * candidate->tables.rate : 0,
                            .is_bottleneck = candidate->is_bottleneck[link],
                            .has_failed = plan->traffic.has_failed[edge]};
}

mgi_status_t mgi_plan_edge(const mgi_plan_t *plan, size_t edge, mgi_edge_use_t *use)
{
    if (!plan)
        return mgi_fail(MGI_ERR_INVALID, "the plan is NULL");
    if (edge >= plan->graph->edges.count)
        return MGI_END;
    const mgi_edge_use_t ours = use_of(plan, (uint32_t)edge);
    return mgi_sized_write(use, &ours, sizeof(ours), "mgi_edge_use_t");
}

static mgi_status_t check_visit(const mgi_plan_t *plan, size_t from, size_t to,
                                mgi_plan_visitor_t visit)
{
    if (!plan || !visit)
        return mgi_fail(MGI_ERR_INVALID, "the plan or the visitor is NULL");
    if (from >= plan->traffic.endpoint_count || to >= plan->traffic.endpoint_count)
        return mgi_fail(MGI_ERR_INVALID, "%zu to %zu was asked for, and the endpoints are 0 to %u",
                        from, to, plan->traffic.endpoint_count - 1);
    return MGI_OK;
}

mgi_status_t mgi_plan_table(const mgi_plan_t *plan, size_t endpoint, size_t destination,
                            unsigned hops_left, mgi_plan_visitor_t visit, void *context)
{
    MGI_TRY(check_visit(plan, endpoint, destination, visit));
    if (hops_left < 1 || hops_left > MGI_MAX_HOPS)
        return mgi_fail(MGI_ERR_INVALID, "hops_left is %u; it must be 1 to %d", hops_left,
                        MGI_MAX_HOPS);
    const mgi_traffic_t *traffic = &plan->traffic;
    const mgi_tables_t *tables = &plan->chosen->tables;
    const mgi_row_key_t key = {traffic->terminal_of[endpoint], traffic->terminal_of[destination],
                               hops_left};
    size_t edges[MGI_MAX_HOP_EDGES] = {0};
    mgi_plan_path_t path = {sizeof(path), endpoint, destination, 1, edges, 0};
    if (key.at == key.to)
        return visit(context, &path);

    for (mgi_row_t row = mgi_tables_find(tables, key); row.bin != row.end; row.bin++) {
        const uint32_t next = mgi_row_read(tables, &row, edges);
        path.to = mgi_terminal_relay(traffic, next, (uint32_t)destination);
        path.weight = row.bin->weight;
        path.edge_count = row.bin->edge_count;
        MGI_TRY(visit(context, &path));
    }
    return MGI_OK;
}

typedef struct flow_visit {
    size_t from, to;
    double gb_per_s;
    mgi_plan_visitor_t visit;
    void *context;
} flow_visit_t;

static mgi_status_t visit_flow(void *context, const mgi_plan_path_t *table_path)
{
    const flow_visit_t *flow = context;
    const mgi_plan_path_t path = {sizeof(path),      flow->from,
                                  flow->to,          table_path->weight * flow->gb_per_s,
                                  table_path->edges, table_path->edge_count};
    return flow->visit(flow->context, &path);
}

mgi_status_t mgi_plan_flows(const mgi_plan_t *plan, size_t source, size_t destination,
                            mgi_plan_visitor_t visit, void *context)
{
    MGI_TRY(check_visit(plan, source, destination, visit));
    const mgi_traffic_t *traffic = &plan->traffic;
    const mgi_tables_t *tables = &plan->chosen->tables;
    const double demand = mgi_endpoint_demand(traffic, (uint32_t)source, (uint32_t)destination);
    if (demand == 0)
        return MGI_OK;
    flow_visit_t flow = {source, destination, demand * tables->rate, visit, context};
    const uint32_t from = traffic->terminal_of[source], to = traffic->terminal_of[destination];
    return from == to ? visit_flow(&flow, &(mgi_plan_path_t){.weight = 1})
                      : mgi_tables_walk(tables, from, to, visit_flow, &flow);
}

static mgi_status_t draw(mgi_pool_t *pool, const mgi_plan_t *plan, char **text)
{
    double *loads;
    char title[80];
    MGI_TRY(mgi_pool_new(pool, loads, plan->graph->edges.count));
    for (uint32_t edge = 0; edge < plan->graph->edges.count; edge++) {
        const mgi_edge_use_t use = use_of(plan, edge);
        loads[edge] = use.has_failed ? -1 : use.gb_per_s;
    }
    snprintf(title, sizeof(title), "%.4g GB/s for each %s", plan->chosen->tables.rate,
             plan->traffic.demand ? "unit of demand" : "pair");
    return mgi_dot_format(plan->graph, loads, title, text);
}

mgi_status_t mgi_plan_format(const mgi_plan_t *plan, mgi_format_t format, char **text)
{
    if (!plan || !text)
        return mgi_fail(MGI_ERR_INVALID, "the plan or the place for its text is NULL");
    if (format == MGI_FORMAT_JSON)
        return mgi_plan_to_text(plan, text);
    if (format != MGI_FORMAT_DOT)
        return mgi_fail(MGI_ERR_INVALID, "the format is %d; it must be an mgi_format_t",
                        (int)format);
    mgi_pool_t pool = {0};
    const mgi_status_t status = draw(&pool, plan, text);
    mgi_pool_release(&pool);
    return status;
}
