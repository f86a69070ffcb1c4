/* A concurrent flow over runnable paths, and its solution. */
#ifndef MGI_PLAN_PROBLEM_H
#define MGI_PLAN_PROBLEM_H

#include "base/thread.h"
#include "plan/fabric.h"

/* A terminal is a node at which hops begin and end. */
#define MGI_MAX_TERMINALS 1024

typedef struct mgi_commodity {
    uint32_t from, to; /* Terminals. */
    uint32_t max_hops;
    double demand;
} mgi_commodity_t;

typedef struct mgi_problem {
    const mgi_fabric_t *fabric;
    mgi_indexes_t terminals;
    uint32_t relay_count;                  /* The first terminals may relay. */
    MGI_LIST(mgi_commodity_t) commodities; /* Fastest if those with one destination are together. */
    uint64_t deadline;
} mgi_problem_t;

typedef struct mgi_route {
    uint32_t first_link; /* In a list that goes with the route. */
    uint32_t hops;
    uint16_t ends[MGI_MAX_HOPS];      /* How many links the path has after each hop, */
    uint16_t terminals[MGI_MAX_HOPS]; /* and where it is. */
    double share;                     /* Of its commodity. */
} mgi_route_t;

static inline uint32_t mgi_route_length(const mgi_route_t *route)
{
    return route->ends[route->hops - 1];
}

/* Rates are multiples of the demands. */
typedef struct mgi_solution {
    uint32_t *first_route; /* By commodity; one more ends the last. Fewest hops first. */
    MGI_LIST(mgi_route_t) routes;
    mgi_indexes_t links;
    double rate, upper_bound, single_path_rate;
    bool *is_bottleneck;  /* By link. */
    uint32_t unreachable; /* The commodity behind MGI_ERR_NO_ROUTE, which sets no error text. */
} mgi_solution_t;

static inline mgi_status_t mgi_problem_check_time(const mgi_problem_t *problem)
{
    if (mgi_now() < problem->deadline)
        return MGI_OK;
    return mgi_fail(MGI_ERR_TIMEOUT,
                    "planning did not end in time; raise timeout_ms or MGI_TIMEOUT_MS");
}

/* Needs at least one commodity. */
mgi_status_t mgi_solve(mgi_pool_t *pool, const mgi_problem_t *problem, mgi_solution_t *solution);

#endif
