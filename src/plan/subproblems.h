/*
 * Planning by hosts. A host's subproblem carries its own pairs, what each terminal sends to the
 * networks, and what each gets from them. A first, relaxed subproblem for each shape may use any
 * network and any number of hops on either side: the slowest of those bounds every plan. For
 * subproblems to join, both ends must then agree on the network, and share the hops between them.
 * Pairs across an NVLink domain have no choice: the domain is one more plane, which they reach in
 * one hop.
 */
#ifndef MGI_PLAN_SUBPROBLEMS_H
#define MGI_PLAN_SUBPROBLEMS_H

#include "plan/layout.h"

/* A plan this close to the bound ends the search. */
#define CLOSE_ENOUGH (1 - 1e-6)

typedef struct subproblem {
    /* By source, then destination: each is a terminal, then a plane, and last the domain. */
    uint32_t width;
    double *demands;
    uint32_t *commodities;
    mgi_solution_t solution;
    bool is_idle;
} subproblem_t;

typedef struct joiner {
    mgi_pool_t pool;
    mgi_layout_t *layout;
    const mgi_hosts_t *hosts;
    uint64_t deadline;
    bool is_one_domain;    /* Of NVLink, so that no terminal can use the network. */
    subproblem_t *relaxed; /* By shape, with one plane that stands for all networks. */
    mgi_indexes_t planes;  /* The networks that every sender and every receiver has. */
    double *even_split;    /* By plane. */
    double **splits;       /* By shape, then terminal, then plane: how its traffic arrives. */
} joiner_t;

/* How many hops a path may take to reach the network, and to leave it. One hop counts in both. */
typedef struct budget {
    uint32_t out, in;
} budget_t;

static inline uint32_t shape_at(const mgi_hosts_t *hosts, uint32_t terminal)
{
    return hosts->hosts[hosts->terminal_places[terminal].host].shape;
}

static inline bool is_local(const mgi_hosts_t *hosts, const mgi_pair_t *pair)
{
    return hosts->terminal_places[pair->from].host == hosts->terminal_places[pair->to].host;
}

static inline size_t terminal_cell(const joiner_t *self, const subproblem_t *subproblems,
                                   uint32_t terminal, uint32_t plane, bool is_out)
{
    const uint32_t shape = shape_at(self->hosts, terminal);
    const size_t index = self->hosts->terminal_places[terminal].index;
    const size_t network = self->hosts->shapes.items[shape].terminals.count + plane;
    return is_out ? index * subproblems[shape].width + network
                  : network * subproblems[shape].width + index;
}

static inline size_t local_cell(const joiner_t *self, const subproblem_t *subproblem,
                                const mgi_pair_t *pair)
{
    const mgi_host_position_t *places = self->hosts->terminal_places;
    return (size_t)places[pair->from].index * subproblem->width + places[pair->to].index;
}

static inline double split_of(const joiner_t *self, const subproblem_t *subproblems,
                              uint32_t terminal, uint32_t plane)
{
    if (subproblems == self->relaxed)
        return 1;
    const size_t index = self->hosts->terminal_places[terminal].index;
    return self->splits[shape_at(self->hosts, terminal)][index * self->planes.count + plane];
}

static inline uint32_t plane_count(const joiner_t *self, const subproblem_t *subproblems)
{
    return subproblems == self->relaxed ? 1 : self->planes.count;
}

static inline uint32_t domain_plane(const joiner_t *self, const subproblem_t *subproblems)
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

/* Solves one subproblem for each shape: the relaxed ones, or else with the joiner's splits. */
mgi_status_t mgi_solve_subproblems(mgi_pool_t *pool, const joiner_t *self,
                                   subproblem_t *subproblems, budget_t budget);

/*
 * Makes the subproblems the layout's plan, if they are better than the one that it has.
 * MGI_ERR_NO_ROUTE says that they make no plan.
 */
mgi_status_t mgi_join_subproblems(const joiner_t *self, const subproblem_t *subproblems);

/* Also sets the even split, by what the weakest host can carry on each plane. */
mgi_status_t mgi_find_planes(joiner_t *self);

/* Lets traffic arrive as each terminal's relaxed subproblem has it, or else by the even split. */
mgi_status_t mgi_choose_splits(joiner_t *self, bool as_wished);

#endif
