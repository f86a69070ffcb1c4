#include "plan/solver.h"

#include <math.h>

#define SPARE_COLUMNS 6

mgi_status_t mgi_solver_add(solver_t *self, uint32_t commodity, mgi_route_t route,
                            const uint32_t *links)
{
    mgi_simplex_t *lp = &self->lp;
    mgi_column_t column = {route, commodity, self->first_columns[commodity],
                           .cost = HOP_COST * route.hops};
    column.route.first_link = lp->links.count;
    for (uint32_t i = 0; i < mgi_route_length(&route); i++)
        column.cost += self->link_costs[links[i]];
    self->first_columns[commodity] = lp->columns.count;
    MGI_TRY(mgi_indexes_append(self->pool, &lp->links, links, mgi_route_length(&route)));
    return mgi_list_push(self->pool, &lp->columns, column);
}

mgi_status_t mgi_solver_search(solver_t *self, double hop_cost)
{
    mgi_router_set_costs(&self->router, self->weights, hop_cost);
    for (uint32_t terminal = 0; terminal < self->router.terminal_count; terminal++) {
        if (terminal % 64 == 0)
            MGI_TRY(mgi_problem_check_time(self->problem));
        mgi_router_search(&self->router, terminal);
    }
    self->router.destination = MGI_NONE;
    return MGI_OK;
}

double mgi_solver_cheapest(solver_t *self, uint32_t commodity)
{
    if (self->router.destination != self->commodities[commodity].to)
        mgi_router_set_target(&self->router, self->commodities[commodity].to);
    return mgi_router_cost(&self->router, &self->commodities[commodity]);
}

mgi_status_t mgi_solver_search_prices(solver_t *self)
{
    for (uint32_t link = 0; link < self->lp.link_count; link++)
        self->weights[link] = fmax(self->lp.prices[link], 0) + self->link_costs[link];
    return mgi_solver_search(self, HOP_COST);
}

/* Drops a commodity's oldest unused paths, to keep scans of its columns short. */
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

mgi_status_t mgi_solver_add_cheapest(solver_t *self, uint32_t commodity)
{
    mgi_route_t route;
    uint32_t links[MGI_MAX_PATH_EDGES];
    MGI_TRY(mgi_router_trace(&self->router, &self->commodities[commodity], &route, links));
    forget_old_paths(self, commodity);
    return mgi_solver_add(self, commodity, route, links);
}
