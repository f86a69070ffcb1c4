/* Cheapest runnable paths: Dijkstra for each hop, then Bellman-Ford over the relays. */
#ifndef MGI_PLAN_ROUTER_H
#define MGI_PLAN_ROUTER_H

#include "plan/problem.h"

/* `from` and `to` are states: 2 * node + side. */
typedef struct mgi_arc {
    uint32_t from, to;
    uint32_t first_link, length;
} mgi_arc_t;

typedef struct mgi_router {
    const mgi_problem_t *problem;
    uint32_t terminal_count, state_count;
    MGI_LIST(mgi_arc_t) arcs; /* Sorted by `from`. */
    uint32_t *first_arc;      /* By state. One extra entry marks the end. */
    mgi_indexes_t arc_links;

    double *arc_costs;
    double hop_cost;
    double *distances; /* By state, during a search. */
    struct mgi_queued *queue;
    uint32_t *arrivals; /* By source, then state: the last arc of the cheapest path. */
    double *hop_costs;  /* By terminal, then source. */
    uint8_t *hop_sides;
    /* Like `hop_costs`, for hops across a domain, where `hop_costs` is INFINITY. */
    double *domain_costs;

    /* From mgi_router_set_target(). Indexed by allowed hops - 1, then by terminal. */
    uint32_t destination;
    double *path_costs[MGI_MAX_HOPS];
    uint16_t *next[MGI_MAX_HOPS];
} mgi_router_t;

mgi_status_t mgi_router_init(mgi_pool_t *pool, mgi_router_t *router, const mgi_problem_t *problem);

/* Sets what each link and each hop costs; none may be negative. Searches must then be redone. */
void mgi_router_set_costs(mgi_router_t *router, const double *link_costs, double hop_cost);

/* Finds the cheapest hop from `source` to every terminal. */
void mgi_router_search(mgi_router_t *router, uint32_t source);

/* Finds the cheapest paths to `destination`. Call mgi_router_search() for every terminal first. */
void mgi_router_set_target(mgi_router_t *router, uint32_t destination);

/* The cost of a commodity's cheapest path, or INFINITY if there is none. */
static inline double mgi_router_cost(const mgi_router_t *router, const mgi_commodity_t *commodity)
{
    return router->path_costs[commodity->max_hops - 1][commodity->from];
}

/* Writes out a commodity's cheapest path. `links` must hold MGI_MAX_PATH_EDGES. */
mgi_status_t mgi_router_trace(const mgi_router_t *router, const mgi_commodity_t *commodity,
                              mgi_route_t *route, uint32_t *links);

#endif
