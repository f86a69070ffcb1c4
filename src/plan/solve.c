/*
 * Column generation: the simplex method works on the paths found so far, and its prices send the
 * router looking for better ones. When there are none, the prices prove the upper bound.
 */
#include "plan/maxflow.h"
#include "plan/router.h"
#include "plan/simplex.h"

#include <mgi/hash.h>

#include <math.h>
#include <string.h>

/*
 * Hops cost so little that they only decide between plans of equal rate: one more for all the
 * traffic weighs as much as this share of the rate. Within a hop, host memory and edges count too.
 */
#define HOP_COST 1e-4
#define STAGING_COST (HOP_COST / 4)
#define WIRE_COST (HOP_COST / 100)
#define LEAST_GAIN (WIRE_COST / 50)

/* Real machines are so symmetric that the simplex method would stall on ties. */
#define PERTURBATION 1e-7

#define SMALLEST_SHARE 1e-9
#define SPARE_COLUMNS 6

typedef struct solver {
    mgi_pool_t *pool;
    const mgi_problem_t *problem;
    const mgi_commodity_t *commodities;
    const mgi_wire_t *wires;
    mgi_router_t router;
    mgi_simplex_t lp;
    double capacity_unit, demand_unit, total_demand;
    double *wire_costs, *weights, *loads; /* By wire. */
    uint32_t *first_columns;              /* By commodity. */
    uint64_t pivots_left;
} solver_t;

static mgi_status_t add_column(solver_t *self, uint32_t commodity, mgi_route_t route,
                               const uint32_t *wires)
{
    mgi_simplex_t *lp = &self->lp;
    mgi_column_t column = {route, commodity, self->first_columns[commodity],
                           .cost = HOP_COST * route.hops};
    column.route.first_wire = lp->wires.count;
    for (uint32_t i = 0; i < mgi_route_length(&route); i++)
        column.cost += self->wire_costs[wires[i]];
    self->first_columns[commodity] = lp->columns.count;
    MGI_TRY(mgi_indexes_append(self->pool, &lp->wires, wires, mgi_route_length(&route)));
    return mgi_list_push(self->pool, &lp->columns, column);
}

static mgi_status_t search_all(solver_t *self, double hop_cost)
{
    mgi_router_weigh(&self->router, self->weights, hop_cost);
    for (uint32_t station = 0; station < self->router.station_count; station++) {
        if (station % 64 == 0)
            MGI_TRY(mgi_problem_check_time(self->problem));
        mgi_router_search(&self->router, station);
    }
    self->router.destination = MGI_NONE;
    return MGI_OK;
}

static double cheapest(solver_t *self, uint32_t commodity)
{
    if (self->router.destination != self->commodities[commodity].to)
        mgi_router_aim(&self->router, self->commodities[commodity].to);
    return mgi_router_cost(&self->router, &self->commodities[commodity]);
}

static double rate_of_loads(const solver_t *self)
{
    double rate = INFINITY;
    for (uint32_t wire = 0; wire < self->lp.wire_count; wire++) {
        if (self->loads[wire] > 0)
            rate = fmin(rate, self->wires[wire].gb_per_s / self->loads[wire]);
    }
    return rate;
}

static bool changes_host(const solver_t *self, const mgi_commodity_t *commodity)
{
    const mgi_site_t *sites = self->problem->fabric->sites.items;
    const uint32_t *stations = self->problem->stations.items;
    return sites[stations[commodity->from]].host != sites[stations[commodity->to]].host;
}

/* Gives each commodity the fastest path with the fewest hops. Equal NICs are taken in turns. */
static mgi_status_t route_singly(solver_t *self, mgi_solution_t *solution)
{
    mgi_simplex_t *lp = &self->lp;
    const uint64_t period = 1 + (uint64_t)lp->commodity_count * self->router.arcs.count / 4000000;
    double hop_cost = 0;
    for (uint32_t wire = 0; wire < lp->wire_count; wire++) {
        self->weights[wire] = self->wires[wire].gb_per_s ? 1 / self->wires[wire].gb_per_s : 0;
        hop_cost += 8 * self->weights[wire];
    }
    MGI_TRY(search_all(self, hop_cost));
    for (uint32_t index = 0; index < lp->commodity_count; index++) {
        const mgi_commodity_t *commodity = &self->commodities[index];
        mgi_route_t route;
        uint32_t wires[MGI_MAX_PATH_EDGES];
        solution->unreachable = index;
        if (isinf(cheapest(self, index)))
            return MGI_ERR_NO_ROUTE;
        if (index % period == 0 && changes_host(self, commodity)) {
            mgi_router_weigh(&self->router, self->weights, hop_cost);
            mgi_router_search(&self->router, commodity->from);
        }
        MGI_TRY(mgi_router_trace(&self->router, commodity, &route, wires));
        lp->keys[index] = lp->columns.count;
        MGI_TRY(add_column(self, index, route, wires));
        for (uint32_t i = 0; i < mgi_route_length(&route); i++) {
            self->loads[wires[i]] += commodity->demand;
            self->weights[wires[i]] *= 1 + 1e-4 * lp->demands[index] / self->total_demand;
        }
    }
    solution->single_path_rate = rate_of_loads(self);
    return MGI_OK;
}

/* ---- Improving ----------------------------------------------------------------------------- */

static bool is_cheaper(double price, double than)
{
    return price < than - LEAST_GAIN - 1e-11 * fabs(than);
}

static double key_price(const solver_t *self, uint32_t commodity)
{
    return mgi_simplex_price(&self->lp, &self->lp.columns.items[self->lp.keys[commodity]]);
}

static mgi_status_t count_pivot(solver_t *self)
{
    self->lp.is_stuck |= --self->pivots_left == 0;
    return self->pivots_left % 256 ? MGI_OK : mgi_problem_check_time(self->problem);
}

/* Brings a column in, and then releases wires until no price is negative. */
static mgi_status_t enter(solver_t *self, uint32_t column)
{
    mgi_simplex_t *lp = &self->lp;
    if (column != MGI_NONE)
        MGI_TRY(mgi_simplex_enter(lp, column));
    while (!lp->is_stuck) {
        uint32_t lowest = lp->full_wires[0];
        for (uint32_t row = 1; row < lp->size; row++)
            lowest =
                lp->prices[lp->full_wires[row]] < lp->prices[lowest] ? lp->full_wires[row] : lowest;
        MGI_TRY(count_pivot(self));
        if (lp->prices[lowest] >= -LEAST_GAIN / MGI_MAX_PATH_EDGES - 1e-13 * lp->congestion_cost)
            break;
        MGI_TRY(mgi_simplex_release(lp, lowest));
    }
    return MGI_OK;
}

/* Goes round the commodities until none has a known path that is cheaper than its key. */
static mgi_status_t use_known_paths(solver_t *self)
{
    mgi_simplex_t *lp = &self->lp;
    uint32_t commodity = 0;
    for (uint32_t quiet = 0; quiet < lp->commodity_count && !lp->is_stuck; quiet++) {
        commodity = (commodity ? commodity : lp->commodity_count) - 1;
        uint32_t best = MGI_NONE;
        double best_price = INFINITY;
        for (uint32_t i = self->first_columns[commodity]; i != MGI_NONE;
             i = lp->columns.items[i].next) {
            const mgi_column_t *column = &lp->columns.items[i];
            const double price = column->is_basic ? INFINITY : mgi_simplex_price(lp, column);
            if (price < best_price) {
                best = i;
                best_price = price;
            }
        }
        if (best != MGI_NONE && is_cheaper(best_price, key_price(self, commodity))) {
            MGI_TRY(enter(self, best));
            quiet = 0;
        }
    }
    return MGI_OK;
}

/* Forgets a commodity's oldest unused paths, so that going round stays quick. */
static void forget_old_paths(solver_t *self, uint32_t commodity)
{
    mgi_column_t *columns = self->lp.columns.items;
    uint32_t spare = 0;
    for (uint32_t *link = &self->first_columns[commodity]; *link != MGI_NONE;) {
        if (!columns[*link].is_basic && ++spare > SPARE_COLUMNS)
            *link = columns[*link].next;
        else
            link = &columns[*link].next;
    }
}

static mgi_status_t find_new_paths(solver_t *self, bool *found)
{
    mgi_simplex_t *lp = &self->lp;
    for (uint32_t wire = 0; wire < lp->wire_count; wire++)
        self->weights[wire] = fmax(lp->prices[wire], 0) + self->wire_costs[wire];
    MGI_TRY(search_all(self, HOP_COST));
    *found = false;
    for (uint32_t commodity = 0; commodity < lp->commodity_count; commodity++) {
        if (!is_cheaper(cheapest(self, commodity) + LEAST_GAIN, key_price(self, commodity)))
            continue;
        mgi_route_t route;
        uint32_t wires[MGI_MAX_PATH_EDGES];
        MGI_TRY(mgi_router_trace(&self->router, &self->commodities[commodity], &route, wires));
        forget_old_paths(self, commodity);
        MGI_TRY(add_column(self, commodity, route, wires));
        *found = true;
    }
    return count_pivot(self);
}

static mgi_status_t optimise(solver_t *self)
{
    mgi_simplex_t *lp = &self->lp;
    for (bool found = true; found && !lp->is_stuck;) {
        /* The congestion's cost follows it down, so that hops keep their small weight. */
        do {
            if (lp->congestion_cost * lp->congestion < self->total_demand / 2) {
                lp->congestion_cost = self->total_demand / lp->congestion;
                mgi_simplex_refresh(lp);
                MGI_TRY(enter(self, MGI_NONE));
            }
            MGI_TRY(use_known_paths(self));
        } while (lp->congestion_cost * lp->congestion < self->total_demand / 2 && !lp->is_stuck);
        MGI_TRY(find_new_paths(self, &found));
    }
    return MGI_OK;
}

/* ---- The result ---------------------------------------------------------------------------- */

/*
 * At any prices, every plan pays at least each commodity's cheapest path, and at most what all the
 * wires are worth. The inverse's first row has the prices that the congestion alone would set.
 */
static mgi_status_t prove_bound(solver_t *self, bool congestion_alone, mgi_solution_t *solution)
{
    const mgi_simplex_t *lp = &self->lp;
    double worth = 0, paid = 0;
    memset(self->weights, 0, lp->wire_count * sizeof(double));
    for (uint32_t row = 0; row < lp->size; row++) {
        const uint32_t wire = lp->full_wires[row];
        self->weights[wire] = fmax(congestion_alone ? -lp->inverse[row] : lp->prices[wire], 0);
        worth += self->weights[wire] * self->wires[wire].gb_per_s;
    }
    for (uint32_t wire = 0; congestion_alone && wire < lp->wire_count; wire++)
        solution->is_bottleneck[wire] =
            self->weights[wire] * self->wires[wire].gb_per_s > 1e-9 * worth;
    MGI_TRY(search_all(self, 0));
    for (uint32_t commodity = 0; commodity < lp->commodity_count; commodity++)
        paid += cheapest(self, commodity) * self->commodities[commodity].demand;
    if (paid > 0)
        solution->upper_bound = fmin(solution->upper_bound, worth / paid);
    return MGI_OK;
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
            const uint32_t *wires = mgi_column_wires(lp, &columns[i]);
            route.share = total > 0 ? columns[i].flow / total : 1;
            route.first_wire = solution->wires.count;
            MGI_TRY(mgi_indexes_append(pool, &solution->wires, wires, mgi_route_length(&route)));
            MGI_TRY(mgi_list_push(pool, &solution->routes, route));
            for (uint32_t j = 0; j < mgi_route_length(&route); j++)
                self->loads[wires[j]] += route.share * self->commodities[commodity].demand;
        }
    }
    solution->first_route[commodity + 1] = solution->routes.count;
    return MGI_OK;
}

static void set_capacities(solver_t *self, double perturbation)
{
    for (uint32_t wire = 0; wire < self->lp.wire_count; wire++) {
        const double noise = perturbation * (double)(mgi_hash(wire) >> 11) * 0x1p-53;
        self->lp.capacities[wire] = self->wires[wire].gb_per_s / self->capacity_unit * (1 - noise);
    }
}

static mgi_status_t finish(mgi_pool_t *pool, solver_t *self, mgi_solution_t *solution)
{
    mgi_simplex_t *lp = &self->lp;
    set_capacities(self, 0);
    mgi_simplex_refresh(lp);
    MGI_TRY(mgi_pool_new(pool, solution->first_route, lp->commodity_count + 1));
    MGI_TRY(mgi_pool_new(pool, solution->is_bottleneck, lp->wire_count));
    memset(self->loads, 0, lp->wire_count * sizeof(double));
    for (uint32_t commodity = 0; commodity < lp->commodity_count; commodity++)
        MGI_TRY(keep_routes(pool, self, commodity, solution));
    solution->rate = rate_of_loads(self);
    MGI_TRY(prove_bound(self, true, solution));
    return solution->upper_bound > solution->rate * (1 + 1e-6) ? prove_bound(self, false, solution)
                                                               : MGI_OK;
}

static mgi_status_t prepare(solver_t *self)
{
    const mgi_fabric_t *fabric = self->problem->fabric;
    const uint32_t wires = fabric->wires.count, commodities = self->problem->commodities.count;
    MGI_TRY(mgi_router_init(self->pool, &self->router, self->problem));
    MGI_TRY(mgi_simplex_init(&self->lp, self->pool, wires, commodities));
    MGI_TRY(mgi_pool_new(self->pool, self->wire_costs, wires));
    MGI_TRY(mgi_pool_new(self->pool, self->weights, wires));
    MGI_TRY(mgi_pool_new(self->pool, self->loads, wires));
    MGI_TRY(mgi_pool_new(self->pool, self->first_columns, commodities));
    for (uint32_t i = 0; i < wires; i++) {
        const bool is_staged = fabric->sites.items[self->wires[i].to].kind == MGI_VERTEX_CPU &&
                               fabric->sites.items[self->wires[i].from].kind != MGI_VERTEX_CPU;
        self->wire_costs[i] = WIRE_COST + (is_staged ? STAGING_COST : 0);
        self->capacity_unit = fmax(self->capacity_unit, self->wires[i].gb_per_s);
    }
    for (uint32_t i = 0; i < commodities; i++)
        self->demand_unit = fmax(self->demand_unit, self->commodities[i].demand);
    for (uint32_t i = 0; i < commodities; i++) {
        self->first_columns[i] = MGI_NONE;
        self->lp.demands[i] = self->commodities[i].demand / self->demand_unit;
        self->total_demand += self->lp.demands[i];
    }
    self->pivots_left = 1000 * ((uint64_t)wires + commodities);
    return MGI_OK;
}

static mgi_status_t solve(mgi_pool_t *pool, solver_t *self, mgi_solution_t *solution)
{
    MGI_TRY(prepare(self));
    MGI_TRY(route_singly(self, solution));
    if (self->lp.commodity_count == 1) {
        mgi_solution_t flow = {0};
        MGI_TRY(mgi_max_flow(self->pool, self->problem, &flow));
        solution->upper_bound = flow.upper_bound;
        for (uint32_t i = 0; i < flow.routes.count; i++)
            MGI_TRY(add_column(self, 0, flow.routes.items[i],
                               flow.wires.items + flow.routes.items[i].first_wire));
    }
    set_capacities(self, PERTURBATION);
    MGI_TRY(mgi_simplex_start(&self->lp));
    MGI_TRY(optimise(self));
    return finish(pool, self, solution);
}

mgi_status_t mgi_solve(mgi_pool_t *pool, const mgi_problem_t *problem, mgi_solution_t *solution)
{
    mgi_pool_t scratch = {0};
    solver_t self = {.pool = &scratch,
                     .problem = problem,
                     .commodities = problem->commodities.items,
                     .wires = problem->fabric->wires.items};
    *solution = (mgi_solution_t){.upper_bound = INFINITY};
    const mgi_status_t status = solve(pool, &self, solution);
    mgi_pool_release(&scratch);
    return status;
}
