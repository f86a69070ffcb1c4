/* Tries several network splits and hop budgets, until the joined subproblems reach the bound. */
#include "plan/subproblems.h"

#include <math.h>
#include <string.h>

static bool is_done(const host_planner_t *self)
{
    return self->candidate->tables.rate >= self->candidate->upper_bound * CLOSE_ENOUGH;
}

static mgi_status_t try_budgets(const host_planner_t *self)
{
    static const budget_t budgets[] = {{4, 4}, {3, 2}, {2, 3}, {2, 2}};
    for (uint32_t i = 0; i < sizeof(budgets) / sizeof(budgets[0]) && !is_done(self); i++) {
        mgi_pool_t pool = {0};
        subproblem_t *subproblems;
        mgi_status_t status = mgi_pool_new(&pool, subproblems, self->hosts->shapes.count);
        if (status == MGI_OK)
            status = mgi_solve_subproblems(&pool, self, subproblems, budgets[i]);
        if (status == MGI_OK)
            status = mgi_join_subproblems(self, subproblems);
        mgi_pool_release(&pool);
        /* The first budget is unrestricted: if it joins, smaller ones cannot do better. */
        if (status != MGI_ERR_NO_ROUTE && (status != MGI_OK || i == 0))
            return status;
    }
    return MGI_OK;
}

static void take_bounds(const host_planner_t *self)
{
    mgi_candidate_t *candidate = self->candidate;
    const uint32_t count = self->hosts->shapes.count;
    for (const subproblem_t *subproblem = self->relaxed; subproblem < self->relaxed + count;
         subproblem++) {
        if (!subproblem->is_idle) {
            candidate->upper_bound = fmin(candidate->upper_bound, subproblem->solution.upper_bound);
            candidate->single_path_rate =
                fmin(candidate->single_path_rate, subproblem->solution.single_path_rate);
        }
    }
    for (uint32_t index = 0; index < count; index++) {
        const mgi_host_shape_t *shape = &self->hosts->shapes.items[index];
        const subproblem_t *subproblem = &self->relaxed[index];
        if (!subproblem->is_idle &&
            subproblem->solution.upper_bound * CLOSE_ENOUGH <= candidate->upper_bound)
            memcpy(candidate->is_bottleneck + shape->first_link, subproblem->solution.is_bottleneck,
                   shape->fabric.links.count * sizeof(bool));
    }
}

static bool has_one_network(const host_planner_t *self)
{
    for (uint32_t shape = 0; shape < self->hosts->shapes.count; shape++) {
        if (!self->relaxed[shape].is_idle && self->hosts->shapes.items[shape].networks.count > 1)
            return false;
    }
    return self->planes.count == 1;
}

static bool crosses_network(const mgi_hosts_t *hosts)
{
    for (uint32_t i = 0; i < hosts->pairs.count; i++) {
        if (!is_local(hosts, &hosts->pairs.items[i]) &&
            !mgi_pair_is_across_domain(hosts, &hosts->pairs.items[i]))
            return true;
    }
    return false;
}

static bool is_one_domain(const mgi_hosts_t *hosts)
{
    const uint32_t domain = mgi_terminal_domain(hosts, 0);
    for (uint32_t terminal = 1; terminal < hosts->traffic->terminals.count; terminal++) {
        if (mgi_terminal_domain(hosts, terminal) != domain)
            return false;
    }
    return domain != MGI_NONE;
}

static mgi_status_t plan(host_planner_t *self)
{
    self->is_one_domain = is_one_domain(self->hosts);
    MGI_TRY(mgi_pool_new(&self->pool, self->relaxed, self->hosts->shapes.count));
    MGI_TRY(mgi_solve_subproblems(&self->pool, self, self->relaxed,
                                  (budget_t){MGI_MAX_HOPS, MGI_MAX_HOPS}));
    take_bounds(self);
    if (crosses_network(self->hosts)) {
        MGI_TRY(mgi_find_planes(self));
        if (self->planes.count == 0)
            return MGI_OK;
    }
    if (self->planes.count == 0 || has_one_network(self)) {
        const mgi_status_t status = mgi_join_subproblems(self, self->relaxed);
        if (status != MGI_ERR_NO_ROUTE)
            return status;
    }
    for (int like_relaxed = self->planes.count > 1; like_relaxed >= 0 && !is_done(self);
         like_relaxed--) {
        MGI_TRY(mgi_choose_splits(self, like_relaxed));
        MGI_TRY(try_budgets(self));
    }
    return MGI_OK;
}

mgi_status_t mgi_plan_by_hosts(mgi_candidate_t *candidate, uint64_t deadline)
{
    host_planner_t self = {
        .candidate = candidate, .hosts = &candidate->hosts, .deadline = deadline};
    const mgi_status_t status = plan(&self);
    /* Single paths were found for each subproblem separately, and may not join. */
    candidate->single_path_rate = fmin(candidate->single_path_rate, candidate->tables.rate);
    mgi_pool_release(&self.pool);
    return status;
}
