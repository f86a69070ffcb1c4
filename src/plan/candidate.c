#include "plan/candidate.h"

#include <math.h>

mgi_status_t mgi_candidate_init(mgi_candidate_t *candidate, const mgi_traffic_t *traffic, bool cut)
{
    *candidate = (mgi_candidate_t){.tables = {.hosts = &candidate->hosts},
                                   .upper_bound = INFINITY,
                                   .single_path_rate = INFINITY};
    MGI_TRY(mgi_hosts_init(&candidate->pool, &candidate->hosts, traffic, cut));
    MGI_TRY(mgi_hosts_list_pairs(&candidate->pool, &candidate->hosts));
    return mgi_pool_new(&candidate->pool, candidate->is_bottleneck, candidate->hosts.link_count);
}

void mgi_candidate_release(mgi_candidate_t *candidate)
{
    mgi_pool_release(&candidate->tables.pool);
    mgi_pool_release(&candidate->pool);
    *candidate = (mgi_candidate_t){0};
}

mgi_status_t mgi_fail_no_route(const mgi_traffic_t *traffic, uint32_t from, uint32_t to)
{
    return mgi_fail(MGI_ERR_NO_ROUTE,
                    "%s is unreachable from %s: no path with up to %d relays can run there; look "
                    "for a missing or failed edge, a host with no NIC that is up, or a NIC that "
                    "has neither a CPU nor \"gpudirect\"",
                    to == MGI_NONE ? "the network" : mgi_terminal_id(traffic, to),
                    from == MGI_NONE ? "the network" : mgi_terminal_id(traffic, from),
                    MGI_MAX_HOPS - 1);
}

void mgi_edge_path_extend(mgi_edge_path_t *path, const mgi_hosts_t *hosts, uint32_t host,
                          const mgi_solution_t *solution, const mgi_route_t *route)
{
    const uint32_t terminal_count = mgi_shape_of(hosts, host)->terminals.count;
    const uint32_t start = path->hops ? path->ends[--path->hops] : 0;
    for (uint32_t i = 0; i < mgi_route_length(route); i++)
        path->edges[start + i] =
            mgi_host_edge(hosts, host, solution->links.items[route->first_link + i]);
    for (uint32_t hop = 0; hop < route->hops; hop++) {
        const uint32_t terminal = route->terminals[hop];
        path->ends[path->hops] = start + route->ends[hop];
        path->terminals[path->hops++] =
            terminal < terminal_count ? mgi_host_terminal(hosts, host, terminal) : MGI_NONE;
    }
}

mgi_status_t mgi_edge_path_merge(const mgi_edge_path_t *path, mgi_tables_t *tables,
                                 const mgi_pair_t *pair, double share)
{
    const mgi_host_position_t *places = tables->hosts->terminal_positions;
    for (uint32_t i = 0, at = pair->from, start = 0; i < path->hops; i++) {
        const mgi_hop_t hop = {path->terminals[i], path->ends[i] - start, path->edges + start};
        if (hop.edge_count > MGI_MAX_HOP_EDGES)
            return mgi_fail(MGI_ERR_UNSUPPORTED, "a hop has over %d edges", MGI_MAX_HOP_EDGES);
        /* A row in the receiving host serves every host that sends there. */
        const double copies = places[at].host == places[pair->to].host ? pair->senders : 1;
        MGI_TRY(mgi_tables_add(tables, (mgi_row_key_t){at, pair->to, MGI_MAX_HOPS - i}, hop,
                               share * pair->demand * copies));
        at = hop.next;
        start = path->ends[i];
    }
    return MGI_OK;
}

static mgi_status_t solve_whole(mgi_pool_t *scratch, mgi_candidate_t *candidate, uint64_t deadline)
{
    const mgi_hosts_t *hosts = &candidate->hosts;
    const mgi_host_shape_t *shape = mgi_shape_of(hosts, 0);
    const mgi_pair_t *pairs = hosts->pairs.items;
    mgi_problem_t problem = {
        &shape->fabric, shape->terminals, shape->terminals.count, {0}, deadline};
    for (uint32_t i = 0; i < hosts->pairs.count; i++)
        MGI_TRY(mgi_list_push(
            scratch, &problem.commodities,
            (mgi_commodity_t){pairs[i].from, pairs[i].to, MGI_MAX_HOPS, pairs[i].demand}));

    mgi_solution_t solution;
    const mgi_status_t status = mgi_solve(scratch, &problem, &solution);
    if (status == MGI_ERR_NO_ROUTE)
        return mgi_fail_no_route(hosts->traffic, pairs[solution.unreachable].from,
                                 pairs[solution.unreachable].to);
    MGI_TRY(status);
    candidate->upper_bound = solution.upper_bound;
    candidate->single_path_rate = solution.single_path_rate;
    for (uint32_t link = 0; link < hosts->link_count; link++)
        candidate->is_bottleneck[link] = solution.is_bottleneck[link];

    mgi_edge_path_t path;
    for (uint32_t i = 0; i < hosts->pairs.count; i++) {
        for (uint32_t j = solution.first_route[i]; j < solution.first_route[i + 1]; j++) {
            const mgi_route_t *route = &solution.routes.items[j];
            path.hops = 0;
            mgi_edge_path_extend(&path, hosts, 0, &solution, route);
            MGI_TRY(mgi_edge_path_merge(&path, &candidate->tables, &pairs[i], route->share));
        }
    }
    return MGI_OK;
}

mgi_status_t mgi_plan_whole(mgi_candidate_t *candidate, uint64_t deadline)
{
    mgi_pool_t scratch = {0};
    const mgi_status_t status =
        candidate->hosts.pairs.count ? solve_whole(&scratch, candidate, deadline) : MGI_OK;
    mgi_pool_release(&scratch);
    MGI_TRY(status);
    mgi_tables_seal(&candidate->tables);
    return mgi_tables_measure(&candidate->tables);
}
