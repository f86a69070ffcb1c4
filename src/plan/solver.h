/* What the exact and the approximate method share: the paths found so far, and the router. */
#ifndef MGI_PLAN_SOLVER_H
#define MGI_PLAN_SOLVER_H

#include "plan/router.h"
#include "plan/simplex.h"

/*
 * These costs are small, so that they only break ties between plans of equal rate. One extra hop
 * for all traffic costs HOP_COST of the rate. Within a hop, staging and links count too.
 */
#define HOP_COST 1e-4
#define STAGING_COST (HOP_COST / 4)
#define LINK_COST (HOP_COST / 100)
#define MIN_GAIN (LINK_COST / 50)

typedef struct solver {
    mgi_pool_t *pool;
    const mgi_problem_t *problem;
    const mgi_commodity_t *commodities;
    const mgi_plan_link_t *links;
    mgi_router_t router;
    mgi_simplex_t lp;
    double capacity_unit, demand_unit, total_demand;
    double *link_costs, *weights, *loads; /* By link. */
    uint32_t *first_columns;              /* By commodity. */
    uint64_t pivots, work;
} solver_t;

#define EACH_COLUMN(column, self, commodity)                                                       \
    for (mgi_column_t * (column) = column_at(self, (self)->first_columns[commodity]); (column);    \
         (column) = column_at(self, (column)->next))

static inline mgi_column_t *column_at(const solver_t *self, uint32_t index)
{
    return index == MGI_NONE ? NULL : &self->lp.columns.items[index];
}

static inline bool is_cheaper(double price, double than)
{
    return price < than - MIN_GAIN - 1e-11 * (than < 0 ? -than : than);
}

/* Adds a column at the head of its commodity's list. */
mgi_status_t mgi_solver_add(solver_t *self, uint32_t commodity, mgi_route_t route,
                            const uint32_t *links);

/* Runs the router's search from every terminal, with `weights` as link costs. */
mgi_status_t mgi_solver_search(solver_t *self, double hop_cost);

/* Like mgi_solver_search(), with each link weighted by its price plus its cost. */
mgi_status_t mgi_solver_search_prices(solver_t *self);

/* After a search: the cost of a commodity's cheapest path, and adding that path as a column. */
double mgi_solver_cheapest(solver_t *self, uint32_t commodity);
mgi_status_t mgi_solver_add_cheapest(solver_t *self, uint32_t commodity);

/* Drops unused paths, and those that would loop in the tables. Their flow goes to the cheapest. */
mgi_status_t mgi_solver_remove_cycles(solver_t *solver);

/* Reaches the optimum, unless the simplex method gets stuck or it takes too much work. */
mgi_status_t mgi_solve_exactly(solver_t *self);

/* Brings any flows close to the optimum, and leaves prices that prove how close. */
mgi_status_t mgi_solve_by_balancing(solver_t *solver);

#endif
