/*
 * The exact method, column generation: the simplex method solves over the paths found so far, and
 * its prices guide the router to better ones. When there are none, the prices prove the bound.
 */
#include "plan/solver.h"

#include <math.h>

/* Roughly in multiplications. Work is limited, not time, so every machine finds the same plan. */
#define MAX_WORK UINT64_C(300000000)
#define MAX_FULL_LINKS 4096

static double key_price(const solver_t *self, uint32_t commodity)
{
    return mgi_simplex_price(&self->lp, &self->lp.columns.items[self->lp.keys[commodity]]);
}

static mgi_status_t count_pivot(solver_t *self)
{
    mgi_simplex_t *lp = &self->lp;
    self->work += (uint64_t)lp->size * lp->size + 4 * (uint64_t)lp->link_count;
    /* Balancing adds one path per commodity per round: too slow if few commodities need many. */
    const bool suits_balancing = lp->size <= 8 * (uint64_t)lp->commodity_count;
    lp->is_stuck |= (self->work > MAX_WORK && suits_balancing) || lp->size >= MAX_FULL_LINKS ||
                    self->pivots > 1000 * ((uint64_t)lp->link_count + lp->commodity_count);
    return ++self->pivots % 256 ? MGI_OK : mgi_problem_check_time(self->problem);
}

/* Brings a column into the basis, and then releases links until no price is negative. */
static mgi_status_t enter(solver_t *self, uint32_t column)
{
    mgi_simplex_t *lp = &self->lp;
    if (column != MGI_NONE)
        MGI_TRY(mgi_simplex_enter(lp, column));
    while (!lp->is_stuck) {
        uint32_t lowest = lp->full_links[0];
        for (uint32_t row = 1; row < lp->size; row++)
            lowest =
                lp->prices[lp->full_links[row]] < lp->prices[lowest] ? lp->full_links[row] : lowest;
        MGI_TRY(count_pivot(self));
        if (lp->prices[lowest] >= -MIN_GAIN / MGI_MAX_PATH_EDGES - 1e-13 * lp->congestion_cost)
            break;
        MGI_TRY(mgi_simplex_release(lp, lowest));
    }
    return MGI_OK;
}

/* Cycles through the commodities until none has a known path that is cheaper than its key. */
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
            self->work += 8 * (uint64_t)mgi_route_length(&column->route);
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

static mgi_status_t find_new_paths(solver_t *self, bool *found)
{
    mgi_simplex_t *lp = &self->lp;
    const uint64_t terminals = self->router.terminal_count;
    self->work += terminals * lp->commodity_count;
    MGI_TRY(mgi_solver_search_prices(self));
    *found = false;
    for (uint32_t commodity = 0; commodity < lp->commodity_count; commodity++) {
        if (!is_cheaper(mgi_solver_cheapest(self, commodity) + MIN_GAIN,
                        key_price(self, commodity)))
            continue;
        MGI_TRY(mgi_solver_add_cheapest(self, commodity));
        *found = true;
    }
    return count_pivot(self);
}

mgi_status_t mgi_solve_exactly(solver_t *self)
{
    mgi_simplex_t *lp = &self->lp;
    for (bool found = true; found && !lp->is_stuck;) {
        /* Raise the congestion's cost as it falls, so that hop costs stay relatively small. */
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
