/*
 * The approximate method, for problems with too many full links for the simplex method. A link's
 * price grows exponentially with its load, and each commodity in turn moves flow to its cheapest
 * path. Steeper prices bring the equilibrium closer to the optimum, but converge more slowly.
 */
#include "plan/solver.h"

#include <math.h>
#include <string.h>

#define WANTED_GAP 0.004
#define MAX_ROUNDS 400
#define SWEEPS_PER_ROUND 4
#define MAX_ATTEMPTS 3
#define FIRST_STEEPNESS 4
#define STEEPER 1.5

typedef struct balancer {
    solver_t *solver;
    mgi_simplex_t *lp;
    double steepness;      /* Prices grow by exp(steepness) from idle to full. */
    double slope, scale;   /* Derived from the current congestion. */
    double *best_prices;   /* By link: the prices that proved the best bound. */
    double min_congestion; /* That lower bound on the congestion. */

    /* The links that gain or lose while flow moves from one path to another. */
    int *gains; /* By link. */
    uint32_t touched[2 * MGI_MAX_PATH_EDGES], touched_count;
} balancer_t;

static double price_at(const balancer_t *self, uint32_t link, double load)
{
    const double capacity = self->lp->capacities[link];
    if (capacity == 0)
        return 0;
    return self->scale / capacity * exp(self->slope * (load / capacity - self->lp->congestion));
}

/* Like the simplex method's, prices are scaled so that a unit of demand pays about 1. */
static void set_prices(balancer_t *self)
{
    mgi_simplex_t *lp = self->lp;
    double *loads = memset(self->solver->loads, 0, lp->link_count * sizeof(double));
    for (uint32_t commodity = 0; commodity < lp->commodity_count; commodity++) {
        EACH_COLUMN (column, self->solver, commodity) {
            column->is_basic = column->flow > 0;
            const uint32_t *links = mgi_column_links(lp, column);
            for (uint32_t i = mgi_route_length(&column->route); column->is_basic && i--;)
                loads[links[i]] += column->flow;
        }
    }
    lp->congestion = 0;
    for (uint32_t link = 0; link < lp->link_count; link++) {
        if (loads[link] > 0)
            lp->congestion = fmax(lp->congestion, loads[link] / lp->capacities[link]);
    }
    self->slope = self->steepness / lp->congestion;
    self->scale = 1;
    double total_value = 0;
    for (uint32_t link = 0; link < lp->link_count; link++) {
        lp->prices[link] = price_at(self, link, loads[link]);
        total_value += lp->prices[link] * lp->capacities[link] * lp->congestion;
    }
    self->scale = self->solver->total_demand / total_value;
    for (uint32_t link = 0; link < lp->link_count; link++)
        lp->prices[link] *= self->scale;
}

/* ---- Moving flow between known paths ------------------------------------------------------- */

static void find_touched(balancer_t *self, const mgi_column_t *from, const mgi_column_t *to)
{
    for (uint32_t i = 0; i < self->touched_count; i++)
        self->gains[self->touched[i]] = 0;
    self->touched_count = 0;
    const uint32_t *links = mgi_column_links(self->lp, to);
    for (uint32_t i = mgi_route_length(&to->route); i--;) {
        if (self->gains[links[i]]++ == 0)
            self->touched[self->touched_count++] = links[i];
    }
    const uint32_t gaining = self->touched_count;
    links = mgi_column_links(self->lp, from);
    for (uint32_t i = mgi_route_length(&from->route); i--;) {
        bool is_known = self->gains[links[i]]-- != 0;
        for (uint32_t j = 0; j < gaining && !is_known; j++)
            is_known = self->touched[j] == links[i];
        if (!is_known)
            self->touched[self->touched_count++] = links[i];
    }
}

/* Sets the prices as if `amount` had moved, and returns the marginal price of moving more. */
static double try_move(balancer_t *self, double amount)
{
    double change = 0;
    for (uint32_t i = 0; i < self->touched_count; i++) {
        const uint32_t link = self->touched[i];
        const int gain = self->gains[link];
        if (gain)
            self->lp->prices[link] =
                price_at(self, link, self->solver->loads[link] + gain * amount);
        change += gain * self->lp->prices[link];
    }
    return change;
}

/* One step of Newton's method towards equal prices, shortened where it would overshoot. */
static void move_flow(balancer_t *self, mgi_column_t *from, mgi_column_t *to)
{
    const mgi_simplex_t *lp = self->lp;
    const double saving = mgi_simplex_price(lp, from) - mgi_simplex_price(lp, to);
    if (saving <= MIN_GAIN)
        return;
    find_touched(self, from, to);
    double curvature = 0;
    for (uint32_t i = 0; i < self->touched_count; i++) {
        const uint32_t link = self->touched[i];
        const double gain = self->gains[link];
        curvature += gain * gain * self->slope * lp->prices[link] / lp->capacities[link];
    }
    double amount = saving >= from->flow * curvature ? from->flow : saving / curvature;
    while (try_move(self, amount) + to->cost - from->cost > saving / 2 && amount > 0)
        amount /= 2;
    from->flow -= amount;
    to->flow += amount;
    for (uint32_t i = 0; i < self->touched_count; i++)
        self->solver->loads[self->touched[i]] += self->gains[self->touched[i]] * amount;
}

static mgi_column_t *cheapest_known(const balancer_t *self, uint32_t commodity, double *least)
{
    mgi_column_t *best = column_at(self->solver, self->solver->first_columns[commodity]);
    *least = INFINITY;
    EACH_COLUMN (column, self->solver, commodity) {
        const double price = mgi_simplex_price(self->lp, column);
        if (price < *least) {
            *least = price;
            best = column;
        }
    }
    return best;
}

static mgi_status_t run_sweeps(balancer_t *self, int sweeps)
{
    for (int sweep = 0; sweep < sweeps; sweep++) {
        set_prices(self);
        for (uint32_t commodity = 0; commodity < self->lp->commodity_count; commodity++) {
            double price;
            mgi_column_t *best = cheapest_known(self, commodity, &price);
            EACH_COLUMN (column, self->solver, commodity) {
                if (column != best && column->flow > 0)
                    move_flow(self, column, best);
            }
        }
        MGI_TRY(mgi_problem_check_time(self->solver->problem));
    }
    set_prices(self);
    return MGI_OK;
}

/* ---- Finding paths ------------------------------------------------------------------------- */

/* Sets `*share` to the cost of the cheapest paths, as a fraction of all links' total value. */
static mgi_status_t find_new_paths(balancer_t *self, double *share)
{
    solver_t *solver = self->solver;
    MGI_TRY(mgi_solver_search_prices(solver));
    double paid = 0;
    for (uint32_t commodity = 0; commodity < self->lp->commodity_count; commodity++) {
        const double least = mgi_solver_cheapest(solver, commodity);
        double known;
        cheapest_known(self, commodity, &known);
        if (is_cheaper(least, known))
            MGI_TRY(mgi_solver_add_cheapest(solver, commodity));
        paid += least * self->lp->demands[commodity];
    }
    *share = paid / solver->total_demand;
    return MGI_OK;
}

/* The cost of the paths in use, as a fraction of all links' total value. */
static double share_spent(const balancer_t *self)
{
    double spent = 0;
    for (uint32_t link = 0; link < self->lp->link_count; link++)
        spent += self->lp->prices[link] * self->solver->loads[link];
    return spent / self->solver->total_demand;
}

/* Rounding errors may have left the flows a little off their demands. */
static void rescale_flows(const balancer_t *self)
{
    for (uint32_t commodity = 0; commodity < self->lp->commodity_count; commodity++) {
        const double demand = self->lp->demands[commodity];
        double total = 0;
        EACH_COLUMN (column, self->solver, commodity) {
            column->flow = fmax(column->flow, column->is_basic ? demand * 1e-12 : 0);
            total += column->flow;
        }
        EACH_COLUMN (column, self->solver, commodity)
            column->flow *= demand / total;
    }
}

static bool is_within(const balancer_t *self, double gap)
{
    return self->min_congestion > self->lp->congestion * (1 - gap);
}

static mgi_status_t converge(balancer_t *self)
{
    const mgi_simplex_t *lp = self->lp;
    for (int round = 0; round < MAX_ROUNDS; round++) {
        double cheapest;
        MGI_TRY(run_sweeps(self, SWEEPS_PER_ROUND));
        MGI_TRY(find_new_paths(self, &cheapest));
        if (cheapest * lp->congestion > self->min_congestion) {
            self->min_congestion = cheapest * lp->congestion;
            memcpy(self->best_prices, lp->prices, lp->link_count * sizeof(double));
        }
        if (is_within(self, WANTED_GAP))
            break;
        /* Steepen once the gap is due more to flat prices than to incomplete convergence. */
        const double spent = share_spent(self);
        if (1 - spent > fmax(spent - cheapest, WANTED_GAP / 2))
            self->steepness *= STEEPER;
    }
    return MGI_OK;
}

/* A sweep cuts congestion by about 1/steepness, so a large excess needs flatter prices first. */
static mgi_status_t recover(balancer_t *self)
{
    const double steepest = self->steepness;
    set_prices(self);
    while (self->steepness > FIRST_STEEPNESS &&
           !is_within(self, WANTED_GAP + SWEEPS_PER_ROUND / self->steepness / 4))
        self->steepness /= STEEPER;
    while (self->steepness < steepest) {
        MGI_TRY(run_sweeps(self, 2 * SWEEPS_PER_ROUND));
        self->steepness *= STEEPER;
    }
    return run_sweeps(self, 4 * SWEEPS_PER_ROUND);
}

mgi_status_t mgi_solve_by_balancing(solver_t *solver)
{
    mgi_simplex_t *lp = &solver->lp;
    balancer_t self = {solver, lp, .steepness = FIRST_STEEPNESS};
    MGI_TRY(mgi_pool_new(solver->pool, self.gains, lp->link_count));
    MGI_TRY(mgi_pool_new(solver->pool, self.best_prices, lp->link_count));
    rescale_flows(&self);
    set_prices(&self);
    for (int attempt = 0; attempt < MAX_ATTEMPTS && !is_within(&self, 3 * WANTED_GAP); attempt++) {
        self.steepness = FIRST_STEEPNESS;
        MGI_TRY(converge(&self));
        MGI_TRY(mgi_solver_remove_cycles(solver));
        MGI_TRY(recover(&self));
    }
    memcpy(lp->prices, self.best_prices, lp->link_count * sizeof(double));
    return MGI_OK;
}
