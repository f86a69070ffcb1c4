/* Solves a concurrent flow: starts from single paths, improves them, and proves a bound. */
#include "plan/maxflow.h"
#include "plan/solver.h"

#include <mgi/hash.h>

#include <math.h>
#include <string.h>

/* Real machines are so symmetric that the simplex method would stall on ties. */
#define PERTURBATION 1e-7

#define SMALLEST_SHARE 1e-9

static double rate_of_loads(const solver_t *self)
{
    double rate = INFINITY;
    for (uint32_t link = 0; link < self->lp.link_count; link++) {
        if (self->loads[link] > 0)
            rate = fmin(rate, self->links[link].gb_per_s / self->loads[link]);
    }
    return rate;
}

static bool changes_host(const solver_t *self, const mgi_commodity_t *commodity)
{
    const mgi_plan_node_t *nodes = self->problem->fabric->nodes.items;
    const uint32_t *terminals = self->problem->terminals.items;
    return nodes[terminals[commodity->from]].host != nodes[terminals[commodity->to]].host;
}

/* Gives each commodity the fastest path with the fewest hops. Equal NICs are used round-robin. */
static mgi_status_t route_single_paths(solver_t *self, mgi_solution_t *solution)
{
    mgi_simplex_t *lp = &self->lp;
    const uint64_t period = 1 + (uint64_t)lp->commodity_count * self->router.arcs.count / 4000000;
    double hop_cost = 0;
    for (uint32_t link = 0; link < lp->link_count; link++) {
        self->weights[link] = self->links[link].gb_per_s > 0 ? 1 / self->links[link].gb_per_s : 0;
        hop_cost += 8 * self->weights[link];
    }
    MGI_TRY(mgi_solver_search(self, hop_cost));
    for (uint32_t index = 0; index < lp->commodity_count; index++) {
        const mgi_commodity_t *commodity = &self->commodities[index];
        mgi_route_t route;
        uint32_t links[MGI_MAX_PATH_EDGES];
        solution->unreachable = index;
        if (isinf(mgi_solver_cheapest(self, index)))
            return MGI_ERR_NO_ROUTE;
        if (index % period == 0 && changes_host(self, commodity)) {
            mgi_router_set_costs(&self->router, self->weights, hop_cost);
            mgi_router_search(&self->router, commodity->from);
        }
        MGI_TRY(mgi_router_trace(&self->router, commodity, &route, links));
        lp->keys[index] = lp->columns.count;
        MGI_TRY(mgi_solver_add(self, index, route, links));
        for (uint32_t i = 0; i < mgi_route_length(&route); i++) {
            self->loads[links[i]] += commodity->demand;
            self->weights[links[i]] *= 1 + 1e-4 * lp->demands[index] / self->total_demand;
        }
    }
    solution->single_path_rate = rate_of_loads(self);
    return MGI_OK;
}

/* ---- The result ---------------------------------------------------------------------------- */

/*
 * Uses the weights as link prices. Any plan pays at least each commodity's cheapest path, and at
 * most the total value of all links, so the ratio bounds the rate.
 */
static mgi_status_t prove_bound(solver_t *self, mgi_solution_t *solution)
{
    const mgi_simplex_t *lp = &self->lp;
    double total_value = 0, paid = 0;
    for (uint32_t link = 0; link < lp->link_count; link++)
        total_value += self->weights[link] * self->links[link].gb_per_s;
    MGI_TRY(mgi_solver_search(self, 0));
    for (uint32_t commodity = 0; commodity < lp->commodity_count; commodity++)
        paid += mgi_solver_cheapest(self, commodity) * self->commodities[commodity].demand;
    if (paid > 0)
        solution->upper_bound = fmin(solution->upper_bound, total_value / paid);
    return MGI_OK;
}

/* The inverse's first row has the prices that the congestion alone would set. */
static void weigh_links(solver_t *self, bool congestion_alone)
{
    const mgi_simplex_t *lp = &self->lp;
    for (uint32_t link = 0; link < lp->link_count; link++) {
        const uint32_t row = lp->rows[link];
        const double alone = row == MGI_NONE ? 0 : -lp->inverse[row];
        self->weights[link] = fmax(congestion_alone ? alone : lp->prices[link], 0);
    }
}

/* Balancing leaves some price on every link, so it needs a higher threshold. */
static void find_bottleneck(const solver_t *self, mgi_solution_t *solution)
{
    double most = 0;
    for (uint32_t link = 0; link < self->lp.link_count; link++)
        most = fmax(most, self->weights[link] * self->links[link].gb_per_s);
    const double least = most * (self->lp.is_stuck ? 0.02 : 1e-8);
    for (uint32_t link = 0; link < self->lp.link_count; link++)
        solution->is_bottleneck[link] = self->weights[link] * self->links[link].gb_per_s > least;
}

static mgi_status_t keep_routes(mgi_pool_t *pool, solver_t *self, uint32_t commodity,
                                mgi_solution_t *solution)
{
    const mgi_simplex_t *lp = &self->lp;
    const mgi_column_t *columns = lp->columns.items;
    const double least = SMALLEST_SHARE * lp->demands[commodity];
    const uint32_t first = self->first_columns[commodity];
    double total = 0;
    for (uint32_t i = first; i != MGI_NONE; i = columns[i].next)
        total += columns[i].flow > least ? columns[i].flow : 0;

    for (uint32_t hops = 1; hops <= MGI_MAX_HOPS; hops++) {
        for (uint32_t i = first; i != MGI_NONE; i = columns[i].next) {
            mgi_route_t route = columns[i].route;
            if (route.hops != hops ||
                (total > 0 ? columns[i].flow <= least : i != lp->keys[commodity]))
                continue;
            const uint32_t *links = mgi_column_links(lp, &columns[i]);
            route.share = total > 0 ? columns[i].flow / total : 1;
            route.first_link = solution->links.count;
            MGI_TRY(mgi_indexes_append(pool, &solution->links, links, mgi_route_length(&route)));
            MGI_TRY(mgi_list_push(pool, &solution->routes, route));
            for (uint32_t j = 0; j < mgi_route_length(&route); j++)
                self->loads[links[j]] += route.share * self->commodities[commodity].demand;
        }
    }
    solution->first_route[commodity + 1] = solution->routes.count;
    return MGI_OK;
}

static void set_capacities(solver_t *self, double perturbation)
{
    for (uint32_t link = 0; link < self->lp.link_count; link++) {
        const double noise = perturbation * (double)(mgi_hash(link) >> 11) * 0x1p-53;
        self->lp.capacities[link] = self->links[link].gb_per_s / self->capacity_unit * (1 - noise);
    }
}

static mgi_status_t finish(mgi_pool_t *pool, solver_t *self, mgi_solution_t *solution)
{
    mgi_simplex_t *lp = &self->lp;
    MGI_TRY(mgi_pool_new(pool, solution->first_route, lp->commodity_count + 1));
    MGI_TRY(mgi_pool_new(pool, solution->is_bottleneck, lp->link_count));
    memset(self->loads, 0, lp->link_count * sizeof(double));
    for (uint32_t commodity = 0; commodity < lp->commodity_count; commodity++)
        MGI_TRY(keep_routes(pool, self, commodity, solution));
    solution->rate = rate_of_loads(self);
    weigh_links(self, !lp->is_stuck);
    find_bottleneck(self, solution);
    MGI_TRY(prove_bound(self, solution));
    if (lp->is_stuck || solution->upper_bound <= solution->rate * (1 + 1e-6))
        return MGI_OK;
    weigh_links(self, false);
    return prove_bound(self, solution);
}

static mgi_status_t prepare(solver_t *self)
{
    const mgi_fabric_t *fabric = self->problem->fabric;
    const uint32_t links = fabric->links.count, commodities = self->problem->commodities.count;
    MGI_TRY(mgi_router_init(self->pool, &self->router, self->problem));
    MGI_TRY(mgi_simplex_init(&self->lp, self->pool, links, commodities));
    MGI_TRY(mgi_pool_new(self->pool, self->link_costs, links));
    MGI_TRY(mgi_pool_new(self->pool, self->weights, links));
    MGI_TRY(mgi_pool_new(self->pool, self->loads, links));
    MGI_TRY(mgi_pool_new(self->pool, self->first_columns, commodities));
    for (uint32_t i = 0; i < links; i++) {
        const bool is_staged = fabric->nodes.items[self->links[i].to].kind == MGI_VERTEX_CPU &&
                               fabric->nodes.items[self->links[i].from].kind != MGI_VERTEX_CPU;
        self->link_costs[i] = LINK_COST + (is_staged ? STAGING_COST : 0);
        self->capacity_unit = fmax(self->capacity_unit, self->links[i].gb_per_s);
    }
    for (uint32_t i = 0; i < commodities; i++)
        self->demand_unit = fmax(self->demand_unit, self->commodities[i].demand);
    for (uint32_t i = 0; i < commodities; i++) {
        self->first_columns[i] = MGI_NONE;
        self->lp.demands[i] = self->commodities[i].demand / self->demand_unit;
        self->total_demand += self->lp.demands[i];
    }
    return MGI_OK;
}

static mgi_status_t solve(mgi_pool_t *pool, solver_t *self, mgi_solution_t *solution)
{
    MGI_TRY(prepare(self));
    MGI_TRY(route_single_paths(self, solution));
    if (self->lp.commodity_count == 1) {
        mgi_solution_t flow = {0};
        MGI_TRY(mgi_max_flow(self->pool, self->problem, &flow));
        solution->upper_bound = flow.upper_bound;
        for (uint32_t i = 0; i < flow.routes.count; i++)
            MGI_TRY(mgi_solver_add(self, 0, flow.routes.items[i],
                                   flow.links.items + flow.routes.items[i].first_link));
    }
    set_capacities(self, PERTURBATION);
    MGI_TRY(mgi_simplex_start(&self->lp));
    MGI_TRY(mgi_solve_exactly(self));
    set_capacities(self, 0);
    if (!self->lp.is_stuck)
        mgi_simplex_refresh(&self->lp);
    if (self->lp.is_stuck)
        MGI_TRY(mgi_solve_by_balancing(self));
    return finish(pool, self, solution);
}

mgi_status_t mgi_solve(mgi_pool_t *pool, const mgi_problem_t *problem, mgi_solution_t *solution)
{
    mgi_pool_t scratch = {0};
    solver_t self = {.pool = &scratch,
                     .problem = problem,
                     .commodities = problem->commodities.items,
                     .links = problem->fabric->links.items};
    *solution = (mgi_solution_t){.upper_bound = INFINITY};
    const mgi_status_t status = solve(pool, &self, solution);
    mgi_pool_release(&scratch);
    return status;
}
