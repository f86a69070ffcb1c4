#ifndef MGI_PLAN_PLAN_H
#define MGI_PLAN_PLAN_H

#include "plan/layout.h"

struct mgi_plan {
    mgi_pool_t pool;
    mgi_topology_t *graph;
    mgi_traffic_t traffic;
    mgi_layout_t by_hosts, whole;
    mgi_layout_t *chosen; /* One of the two; the other is released. */
    double seconds;
};

/* Gives a plan with nothing in it but its hold on the graph. */
mgi_status_t mgi_plan_allocate(const mgi_topology_t *graph, mgi_plan_t **out);

/* The format "mgi-plan". Release `text` with free(). */
mgi_status_t mgi_plan_to_text(const mgi_plan_t *plan, char **text);

#endif
