#ifndef MGI_PLAN_PLAN_H
#define MGI_PLAN_PLAN_H

#include "plan/candidate.h"

struct mgi_plan {
    mgi_pool_t pool;
    mgi_topology_t *graph;
    mgi_traffic_t traffic;
    mgi_candidate_t by_hosts, whole;
    mgi_candidate_t *chosen; /* `by_hosts` or `whole`. The other one is released. */
    double seconds;
};

/* Allocates an empty plan that holds a reference to the graph. */
mgi_status_t mgi_plan_allocate(const mgi_topology_t *graph, mgi_plan_t **out);

/* The format "mgi-plan". Release `text` with free(). */
mgi_status_t mgi_plan_to_text(const mgi_plan_t *plan, char **text);

#endif
