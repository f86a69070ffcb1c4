/* Edmonds-Karp max-flow for one commodity, and its decomposition into paths. */
#ifndef MGI_PLAN_MAXFLOW_H
#define MGI_PLAN_MAXFLOW_H

#include "plan/problem.h"

/*
 * The flow knows nothing of the limit on relays, nor of which arcs can run. So its value is an
 * upper bound, and only those of its paths that can run are added to the solution's routes.
 */
mgi_status_t mgi_max_flow(mgi_pool_t *pool, const mgi_problem_t *problem, mgi_solution_t *solution);

#endif
