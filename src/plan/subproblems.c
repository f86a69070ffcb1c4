#include "plan/subproblems.h"

static void add_remote(const host_planner_t *self, subproblem_t *subproblems,
                       const mgi_pair_t *pair, uint32_t plane, double split)
{
    subproblem_t *sender = &subproblems[shape_at(self->hosts, pair->from)];
    subproblem_t *receiver = &subproblems[shape_at(self->hosts, pair->to)];
    const double demand = pair->demand * split;
    sender->demands[terminal_cell(self, subproblems, pair->from, plane, true)] +=
        demand * pair->receivers;
    receiver->demands[terminal_cell(self, subproblems, pair->to, plane, false)] +=
        demand * pair->senders;
}

static mgi_status_t gather_demands(mgi_pool_t *pool, const host_planner_t *self,
                                   subproblem_t *subproblems)
{
    const mgi_hosts_t *hosts = self->hosts;
    for (uint32_t shape = 0; shape < hosts->shapes.count; shape++) {
        const size_t width = hosts->shapes.items[shape].terminals.count +
                             plane_count(self, subproblems) +
                             (hosts->shapes.items[shape].domain != MGI_NONE);
        if (width > MGI_MAX_TERMINALS)
            return mgi_fail(MGI_ERR_UNSUPPORTED, "a host has over %d devices with endpoints",
                            MGI_MAX_TERMINALS);
        subproblems[shape].width = (uint32_t)width;
        MGI_TRY(mgi_pool_new(pool, subproblems[shape].demands, width * width));
        MGI_TRY(mgi_pool_new(pool, subproblems[shape].commodities, width * width));
    }
    for (uint32_t i = 0; i < hosts->pairs.count; i++) {
        const mgi_pair_t *pair = &hosts->pairs.items[i];
        subproblem_t *sender = &subproblems[shape_at(hosts, pair->from)];
        if (is_local(hosts, pair))
            sender->demands[local_cell(self, sender, pair)] += pair->demand;
        else if (mgi_pair_is_across_domain(hosts, pair))
            add_remote(self, subproblems, pair, domain_plane(self, subproblems), 1);
        else
            for (uint32_t plane = 0; plane < plane_count(self, subproblems); plane++)
                add_remote(self, subproblems, pair, plane,
                           split_of(self, subproblems, pair->to, plane));
    }
    return MGI_OK;
}

/* Copies the shape's fabric, replacing its networks with one node for each plane. */
static mgi_status_t attach_planes(mgi_pool_t *pool, const host_planner_t *self,
                                  const subproblem_t *subproblems, const mgi_host_shape_t *shape,
                                  mgi_fabric_t *fabric)
{
    const uint32_t own = first_network(shape);
    *fabric = (mgi_fabric_t){.directs = shape->fabric.directs};
    /* Links to other networks count as failed, but need an end node even if there is no plane. */
    for (uint32_t node = 0; node <= own || node < own + plane_count(self, subproblems); node++)
        MGI_TRY(mgi_list_push(pool, &fabric->nodes,
                              node < own ? shape->fabric.nodes.items[node]
                                         : (mgi_plan_node_t){MGI_VERTEX_NETWORK, MGI_NONE}));
    for (uint32_t i = 0; i < shape->fabric.links.count; i++) {
        mgi_plan_link_t link = shape->fabric.links.items[i];
        uint32_t *end = link.from >= own ? &link.from : &link.to, plane = 0;
        if (*end >= own) {
            while (subproblems != self->relaxed && plane < self->planes.count &&
                   self->planes.items[plane] != shape->networks.items[*end - own])
                plane++;
            const bool is_shared = plane < plane_count(self, subproblems);
            *end = own + (is_shared ? plane : 0);
            link.gb_per_s = is_shared ? link.gb_per_s : 0;
        }
        MGI_TRY(mgi_list_push(pool, &fabric->links, link));
    }
    return mgi_fabric_index(pool, fabric);
}

static mgi_status_t solve_subproblem(mgi_pool_t *pool, const host_planner_t *self,
                                     subproblem_t *subproblems, uint32_t index, budget_t budget)
{
    const mgi_host_shape_t *shape = &self->hosts->shapes.items[index];
    const uint32_t own = shape->terminals.count, domain = own + domain_plane(self, subproblems);
    subproblem_t *subproblem = &subproblems[index];
    mgi_fabric_t fabric;
    /* The relaxed network may relay, since a host's local pairs could go through another host. */
    const bool network_relays = subproblems == self->relaxed && !self->is_one_domain;
    mgi_problem_t problem = {&fabric, {0}, own + network_relays, {0}, self->deadline};
    for (uint32_t cell = 0; cell < subproblem->width * subproblem->width; cell++) {
        const uint32_t to = cell / subproblem->width, from = cell % subproblem->width;
        const uint32_t hops = to == domain || from == domain ? 1
                              : to >= own                    ? budget.out
                              : from >= own                  ? budget.in
                                                             : MGI_MAX_HOPS;
        const double demand = subproblem->demands[from * subproblem->width + to];
        subproblem->commodities[from * subproblem->width + to] = problem.commodities.count;
        if (demand > 0)
            MGI_TRY(mgi_list_push(pool, &problem.commodities,
                                  (mgi_commodity_t){from, to, hops, demand}));
    }
    if ((subproblem->is_idle = problem.commodities.count == 0))
        return MGI_OK;

    MGI_TRY(attach_planes(pool, self, subproblems, shape, &fabric));
    MGI_TRY(mgi_indexes_append(pool, &problem.terminals, shape->terminals.items, own));
    for (uint32_t plane = 0; plane < plane_count(self, subproblems); plane++)
        MGI_TRY(mgi_list_push(pool, &problem.terminals, first_network(shape) + plane));
    if (shape->domain != MGI_NONE)
        MGI_TRY(mgi_list_push(pool, &problem.terminals, first_network(shape) - 1));
    const mgi_status_t status = mgi_solve(pool, &problem, &subproblem->solution);
    if (status != MGI_ERR_NO_ROUTE)
        return status;
    const mgi_commodity_t *lost = &problem.commodities.items[subproblem->solution.unreachable];
    return mgi_fail_no_route(
        self->hosts->traffic,
        lost->from < own ? mgi_host_terminal(self->hosts, shape->hosts[0], lost->from) : MGI_NONE,
        lost->to < own ? mgi_host_terminal(self->hosts, shape->hosts[0], lost->to) : MGI_NONE);
}

mgi_status_t mgi_solve_subproblems(mgi_pool_t *pool, const host_planner_t *self,
                                   subproblem_t *subproblems, budget_t budget)
{
    MGI_TRY(gather_demands(pool, self, subproblems));
    for (uint32_t shape = 0; shape < self->hosts->shapes.count; shape++)
        MGI_TRY(solve_subproblem(pool, self, subproblems, shape, budget));
    return MGI_OK;
}
