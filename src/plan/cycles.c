/*
 * Tables merge the paths to a destination, so paths that visit terminals in different orders could
 * form a loop. A hop is "downhill" if the remaining cost falls across it. Having fewer hops left
 * never lowers that cost, so every loop has a hop that is not downhill. Only paths with such a hop
 * in a loop are dropped.
 */
#include "plan/solver.h"

#include <string.h>

_Static_assert(MGI_MAX_HOPS == 4, "loops have two hops or three");

typedef struct cycle_search {
    solver_t *solver;
    uint8_t *hop_masks; /* By (from, to) terminals: bit n is set if that is hop n of some path. */
} cycle_search_t;

static uint8_t *hop_mask_of(const cycle_search_t *self, uint32_t from, uint32_t to)
{
    return &self->hop_masks[(size_t)from * self->solver->router.terminal_count + to];
}

static bool is_in_a_loop(const cycle_search_t *self, uint32_t hop, uint32_t from, uint32_t to)
{
    if (*hop_mask_of(self, to, from) & (hop == 1 ? 5 : 2))
        return true;
    for (uint32_t third = 0; third < self->solver->router.terminal_count; third++) {
        if (*hop_mask_of(self, to, third) >> (hop + 1) % 3 &
            *hop_mask_of(self, third, from) >> (hop + 2) % 3 & 1)
            return true;
    }
    return false;
}

static bool must_drop(const cycle_search_t *self, const mgi_column_t *column)
{
    const mgi_commodity_t *commodity = &self->solver->commodities[column->commodity];
    double *const *costs = self->solver->router.path_costs;
    for (uint32_t hop = 0, at = commodity->from; hop + 1 < column->route.hops; hop++) {
        const uint32_t next = column->route.terminals[hop], left = commodity->max_hops - hop;
        if (costs[left - 2][next] >= costs[left - 1][at] && is_in_a_loop(self, hop, at, next))
            return true;
        at = next;
    }
    return false;
}

static void mark(const cycle_search_t *self, const mgi_column_t *column)
{
    uint32_t at = self->solver->commodities[column->commodity].from;
    for (uint32_t hop = 0; hop + 1 < column->route.hops; at = column->route.terminals[hop++])
        *hop_mask_of(self, at, column->route.terminals[hop]) |= (uint8_t)(1U << hop);
}

/* The commodity's first column is its cheapest, so all of its hops are downhill. */
static void prune(const cycle_search_t *self, uint32_t commodity)
{
    mgi_column_t *cheapest = column_at(self->solver, self->solver->first_columns[commodity]);
    for (uint32_t *link = &cheapest->next; *link != MGI_NONE;) {
        mgi_column_t *column = column_at(self->solver, *link);
        if (column->flow > 0 && !must_drop(self, column)) {
            link = &column->next;
        } else {
            cheapest->flow += column->flow;
            *link = column->next;
        }
    }
}

static mgi_status_t remove_cycles_towards(const cycle_search_t *self, uint32_t destination)
{
    solver_t *solver = self->solver;
    const size_t terminals = solver->router.terminal_count;
    bool is_wanted = false;
    for (uint32_t commodity = 0; commodity < solver->lp.commodity_count; commodity++) {
        if (solver->commodities[commodity].to != destination)
            continue;
        if (!is_wanted) {
            memset(self->hop_masks, 0, terminals * terminals);
            mgi_router_set_target(&solver->router, destination);
            is_wanted = true;
        }
        MGI_TRY(mgi_solver_add_cheapest(solver, commodity));
        mark(self, column_at(solver, solver->first_columns[commodity]));
        EACH_COLUMN (column, solver, commodity) {
            if (column->flow > 0)
                mark(self, column);
        }
    }
    for (uint32_t commodity = 0; is_wanted && commodity < solver->lp.commodity_count; commodity++) {
        if (solver->commodities[commodity].to == destination)
            prune(self, commodity);
    }
    return mgi_problem_check_time(solver->problem);
}

mgi_status_t mgi_solver_remove_cycles(solver_t *solver)
{
    const uint32_t terminals = solver->router.terminal_count;
    cycle_search_t self = {solver, NULL};
    MGI_TRY(mgi_pool_new(solver->pool, self.hop_masks, (size_t)terminals * terminals));
    MGI_TRY(mgi_solver_search_prices(solver));
    for (uint32_t destination = 0; destination < terminals; destination++)
        MGI_TRY(remove_cycles_towards(&self, destination));
    return MGI_OK;
}
