/* Making a plan: by hosts where that is provably good enough, and otherwise whole. */
#include "plan/plan.h"

#include "base/settings.h"
#include "base/sized.h"

#include <math.h>
#include <stdlib.h>

mgi_status_t mgi_plan_allocate(const mgi_topology_t *graph, mgi_plan_t **out)
{
    mgi_plan_t *plan = calloc(1, sizeof(*plan));
    if (!plan)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a plan");
    plan->graph = mgi_graph_retain(graph);
    *out = plan;
    return MGI_OK;
}

void mgi_plan_destroy(mgi_plan_t *plan)
{
    if (!plan)
        return;
    mgi_candidate_release(&plan->by_hosts);
    mgi_candidate_release(&plan->whole);
    mgi_pool_release(&plan->pool);
    mgi_topology_destroy(plan->graph);
    free(plan);
}

/* The larger the graph, the wider the gap to the bound must be to justify planning it whole. */
static bool is_worth_planning_whole(const mgi_plan_t *plan)
{
    const mgi_traffic_t *traffic = &plan->traffic;
    const double share = plan->by_hosts.tables.rate / plan->by_hosts.upper_bound;
    const bool has_many_pairs = traffic->source == MGI_NONE && traffic->destination == MGI_NONE;
    const uint32_t size = traffic->terminals.count / (has_many_pairs ? 1 : 2);
    return share < (size <= 16 ? 0.9999 : size <= 64 ? 0.99 : size <= 256 ? 0.97 : 0);
}

static mgi_status_t find_plan(mgi_plan_t *plan, uint64_t deadline)
{
    mgi_candidate_t *by_hosts = &plan->by_hosts, *whole = &plan->whole;
    const bool can_cut = mgi_hosts_can_cut(plan->graph);
    if (can_cut) {
        MGI_TRY(mgi_candidate_init(by_hosts, &plan->traffic, true));
        MGI_TRY(mgi_plan_by_hosts(by_hosts, deadline));
    }
    const bool has_plan = by_hosts->tables.loads;
    plan->chosen = by_hosts;
    if (has_plan && !is_worth_planning_whole(plan))
        return MGI_OK;

    mgi_status_t status = mgi_candidate_init(whole, &plan->traffic, false);
    if (status == MGI_OK)
        status = mgi_plan_whole(whole, deadline);
    if (status != MGI_OK && !has_plan)
        return status;
    if (status == MGI_OK && whole->tables.rate > by_hosts->tables.rate * (1 + 1e-6))
        plan->chosen = whole;
    if (status == MGI_OK && can_cut)
        plan->chosen->upper_bound = fmin(whole->upper_bound, by_hosts->upper_bound);
    mgi_candidate_release(plan->chosen == whole ? by_hosts : whole);
    return MGI_OK;
}

mgi_status_t mgi_plan_create(const mgi_topology_t *topology, const mgi_plan_options_t *given,
                             mgi_plan_t **out)
{
    const uint64_t began = mgi_now();
    mgi_plan_options_t options;
    mgi_settings_t settings;
    mgi_plan_t *plan;
    if (!topology || !out)
        return mgi_fail(MGI_ERR_INVALID, "the topology or the place for the plan is NULL");
    MGI_TRY(mgi_sized_read(&options, sizeof(options), given, "mgi_plan_options_t"));
    MGI_TRY(mgi_settings_read(&settings));
    MGI_TRY(mgi_setting_choose(&settings, MGI_SETTING_TIMEOUT_MS, "timeout_ms", options.timeout_ms,
                               &options.timeout_ms));
    MGI_TRY(mgi_plan_allocate(topology, &plan));

    mgi_status_t status = mgi_traffic_init(&plan->pool, &plan->traffic, topology, &options);
    if (status == MGI_OK)
        status = find_plan(plan, mgi_after_ms(began, options.timeout_ms));
    if (status != MGI_OK) {
        mgi_plan_destroy(plan);
        return status;
    }
    /* Rounding may have left the bound just below a rate that equals it. */
    mgi_candidate_t *candidate = plan->chosen;
    if (fabs(candidate->upper_bound / candidate->tables.rate - 1) < 1e-12)
        candidate->upper_bound = candidate->tables.rate;
    plan->seconds = (double)(mgi_now() - began) * 1e-9;
    *out = plan;
    return MGI_OK;
}
