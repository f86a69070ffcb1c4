/* Joins the hosts' subproblems into paths between hosts, and merges those into tables. */
#include "plan/subproblems.h"

#include <math.h>

static mgi_status_t join_local(const host_planner_t *self, const subproblem_t *subproblems,
                               mgi_tables_t *tables, const mgi_pair_t *pair)
{
    const subproblem_t *subproblem = &subproblems[shape_at(self->hosts, pair->from)];
    const routes_t routes = routes_of(subproblem, local_cell(self, subproblem, pair));
    for (const mgi_route_t *route = routes.first; route <= routes.last; route++) {
        mgi_edge_path_t path;
        path.hops = 0;
        mgi_edge_path_extend(&path, self->hosts, self->hosts->terminal_positions[pair->from].host,
                             routes.solution, route);
        for (uint32_t hop = 0; hop < path.hops; hop++) {
            if (path.terminals[hop] == MGI_NONE)
                return MGI_ERR_NO_ROUTE;
        }
        MGI_TRY(mgi_edge_path_merge(&path, tables, pair, route->share));
    }
    return MGI_OK;
}

/* Pairs the shortest outgoing routes with the longest incoming ones, to stay in the hop limit. */
static mgi_status_t join_remote(const host_planner_t *self, const subproblem_t *subproblems,
                                mgi_tables_t *tables, const mgi_pair_t *pair, uint32_t plane,
                                double split)
{
    const mgi_hosts_t *hosts = self->hosts;
    if (split == 0)
        return MGI_OK;
    routes_t out = routes_of(&subproblems[shape_at(hosts, pair->from)],
                             terminal_cell(self, subproblems, pair->from, plane, true));
    routes_t in = routes_of(&subproblems[shape_at(hosts, pair->to)],
                            terminal_cell(self, subproblems, pair->to, plane, false));
    for (double out_left = out.first->share, in_left = in.last->share;;) {
        const double share = fmin(out_left, in_left);
        mgi_edge_path_t path;
        path.hops = 0;
        mgi_edge_path_extend(&path, hosts, hosts->terminal_positions[pair->from].host, out.solution,
                             out.first);
        mgi_edge_path_extend(&path, hosts, hosts->terminal_positions[pair->to].host, in.solution,
                             in.last);
        if (path.hops > MGI_MAX_HOPS)
            return MGI_ERR_NO_ROUTE;
        MGI_TRY(mgi_edge_path_merge(&path, tables, pair, share * split));

        const bool out_ends = (out_left -= share) < 1e-12, in_ends = (in_left -= share) < 1e-12;
        if ((out_ends && out.first == out.last) || (in_ends && in.first == in.last))
            return MGI_OK;
        out_left = out_ends ? (++out.first)->share : out_left;
        in_left = in_ends ? (--in.last)->share : in_left;
    }
}

static mgi_status_t fill_tables(const host_planner_t *self, const subproblem_t *subproblems,
                                mgi_tables_t *tables)
{
    for (uint32_t i = 0; i < self->hosts->pairs.count; i++) {
        const mgi_pair_t *pair = &self->hosts->pairs.items[i];
        if (is_local(self->hosts, pair))
            MGI_TRY(join_local(self, subproblems, tables, pair));
        else if (mgi_pair_is_across_domain(self->hosts, pair))
            MGI_TRY(
                join_remote(self, subproblems, tables, pair, domain_plane(self, subproblems), 1));
        else
            for (uint32_t plane = 0; plane < plane_count(self, subproblems); plane++)
                MGI_TRY(join_remote(self, subproblems, tables, pair, plane,
                                    split_of(self, subproblems, pair->to, plane)));
    }
    mgi_tables_seal(tables);
    /* Paths that were planned separately can form a loop once merged. */
    const mgi_status_t status = mgi_tables_measure(tables);
    return status == MGI_ERR_INVALID ? MGI_ERR_NO_ROUTE : status;
}

mgi_status_t mgi_join_subproblems(const host_planner_t *self, const subproblem_t *subproblems)
{
    mgi_tables_t tables = {.hosts = self->hosts}, *best = &self->candidate->tables;
    for (uint32_t shape = 0; shape < self->hosts->shapes.count; shape++) {
        if (!subproblems[shape].is_idle &&
            subproblems[shape].solution.rate * CLOSE_ENOUGH <= best->rate)
            return MGI_OK;
    }
    const mgi_status_t status = fill_tables(self, subproblems, &tables);
    mgi_pool_release(status == MGI_OK ? &best->pool : &tables.pool);
    if (status == MGI_OK)
        *best = tables;
    return status;
}
