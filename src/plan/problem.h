/* A maximum concurrent flow problem over runnable paths, and its solution. */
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
    uint32_t relay_count;                  /* Only the first `relay_count` terminals may relay. */
    MGI_LIST(mgi_commodity_t) commodities; /* Fastest if grouped by destination. */
    uint64_t deadline;
} mgi_problem_t;

typedef struct mgi_route {
    uint32_t first_link; /* An offset into the list of links that goes with the route. */
    uint32_t hops;
    uint16_t ends[MGI_MAX_HOPS];      /* The number of links up to the end of each hop. */
    uint16_t terminals[MGI_MAX_HOPS]; /* The terminal at the end of each hop. */
    double share;                     /* The fraction of its commodity's demand. */
} mgi_route_t;

static inline uint32_t mgi_route_length(const mgi_route_t *route)
{
    return route->ends[route->hops - 1];
}

/* Rates are multiples of the demands. */
typedef struct mgi_solution {
    uint32_t *first_route; /* By commodity, plus an end marker. Fewest hops first. */
    MGI_LIST(mgi_route_t) routes;
    mgi_indexes_t links;
    double rate, upper_bound, single_path_rate;
    bool *is_bottleneck; /* By link. */
    /* The commodity that caused MGI_ERR_NO_ROUTE, which sets no error text. */
    uint32_t unreachable;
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
