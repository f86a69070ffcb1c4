/*
 * Planning by hosts. A host's subproblem carries its local pairs, and each terminal's traffic to
 * and from the networks.
 *
 * Each shape's first subproblem is relaxed: it may use any network, and the full hop limit on
 * either side. The slowest relaxed subproblem bounds every plan. For solutions to join, both ends
 * must then agree on the network and share the hop limit. Pairs across an NVLink domain have no
 * choice: the domain is one more plane, which they reach in one hop.
 */
#ifndef MGI_PLAN_SUBPROBLEMS_H
#define MGI_PLAN_SUBPROBLEMS_H

#include "plan/candidate.h"

/* A plan this close to the bound ends the search. */
#define CLOSE_ENOUGH (1 - 1e-6)

typedef struct subproblem {
    /* Square matrices by source, then destination. Terminals come first, then planes, then the
     * domain. */
    uint32_t width;
    double *demands;
    uint32_t *commodities;
    mgi_solution_t solution;
    bool is_idle;
} subproblem_t;

typedef struct host_planner {
    mgi_pool_t pool;
    mgi_candidate_t *candidate;
    const mgi_hosts_t *hosts;
    uint64_t deadline;
    bool is_one_domain;    /* All terminals share an NVLink domain, so none can use the network. */
    subproblem_t *relaxed; /* By shape, with one plane that represents all networks. */
    mgi_indexes_t planes;  /* The networks that every sender and every receiver has. */
    double *even_split;    /* By plane. */
    double **splits;       /* By shape, terminal and plane: the share of incoming traffic. */
} host_planner_t;

/* The hops allowed before and after the network. The hop that crosses it counts in both. */
typedef struct budget {
    uint32_t out, in;
} budget_t;

static inline uint32_t shape_at(const mgi_hosts_t *hosts, uint32_t terminal)
{
    return hosts->hosts[hosts->terminal_positions[terminal].host].shape;
}

static inline bool is_local(const mgi_hosts_t *hosts, const mgi_pair_t *pair)
{
    return hosts->terminal_positions[pair->from].host == hosts->terminal_positions[pair->to].host;
}

static inline size_t terminal_cell(const host_planner_t *self, const subproblem_t *subproblems,
                                   uint32_t terminal, uint32_t plane, bool is_out)
{
    const uint32_t shape = shape_at(self->hosts, terminal);
    const size_t index = self->hosts->terminal_positions[terminal].index;
    const size_t network = self->hosts->shapes.items[shape].terminals.count + plane;
    return is_out ? index * subproblems[shape].width + network
                  : network * subproblems[shape].width + index;
}

static inline size_t local_cell(const host_planner_t *self, const subproblem_t *subproblem,
                                const mgi_pair_t *pair)
{
    const mgi_host_position_t *places = self->hosts->terminal_positions;
    return (size_t)places[pair->from].index * subproblem->width + places[pair->to].index;
}

static inline double split_of(const host_planner_t *self, const subproblem_t *subproblems,
                              uint32_t terminal, uint32_t plane)
{
    if (subproblems == self->relaxed)
        return 1;
    const size_t index = self->hosts->terminal_positions[terminal].index;
    return self->splits[shape_at(self->hosts, terminal)][index * self->planes.count + plane];
}

static inline uint32_t plane_count(const host_planner_t *self, const subproblem_t *subproblems)
{
    return subproblems == self->relaxed ? 1 : self->planes.count;
}

static inline uint32_t domain_plane(const host_planner_t *self, const subproblem_t *subproblems)
{
    return plane_count(self, subproblems);
}

static inline uint32_t first_network(const mgi_host_shape_t *shape)
{
    return shape->fabric.nodes.count - shape->networks.count;
}

typedef struct routes {
    const mgi_solution_t *solution;
    const mgi_route_t *first, *last;
} routes_t;

static inline routes_t routes_of(const subproblem_t *subproblem, size_t cell)
{
    const mgi_solution_t *solution = &subproblem->solution;
    const uint32_t *firsts = solution->first_route + subproblem->commodities[cell];
    return (routes_t){solution, solution->routes.items + firsts[0],
                      solution->routes.items + firsts[1] - 1};
}

/* Solves each shape's subproblem: relaxed if `subproblems` is self->relaxed, else with splits. */
mgi_status_t mgi_solve_subproblems(mgi_pool_t *pool, const host_planner_t *self,
                                   subproblem_t *subproblems, budget_t budget);

/*
 * Joins the solutions, and makes them the candidate's plan if that is an improvement. Returns
 * MGI_ERR_NO_ROUTE if they do not join.
 */
mgi_status_t mgi_join_subproblems(const host_planner_t *self, const subproblem_t *subproblems);

/* Fills `planes`, and sets `even_split` from the weakest host's capacity on each plane. */
mgi_status_t mgi_find_planes(host_planner_t *self);

/* Sets `splits` from the relaxed solutions, or else from `even_split`. */
mgi_status_t mgi_choose_splits(host_planner_t *self, bool like_relaxed);

#endif
