/* Edmonds-Karp max-flow for one commodity, and its decomposition into paths. */
#ifndef MGI_PLAN_MAXFLOW_H
#define MGI_PLAN_MAXFLOW_H

#include "plan/problem.h"

/*
 * Max-flow ignores the limit on relays, and which arcs can run. So its value is an upper bound, and
 * only its runnable paths are added to the solution's routes.
 */
mgi_status_t mgi_max_flow(mgi_pool_t *pool, const mgi_problem_t *problem, mgi_solution_t *solution);

#endif
