/* A candidate plan, made either by hosts or for the whole graph. */
#ifndef MGI_PLAN_CANDIDATE_H
#define MGI_PLAN_CANDIDATE_H

#include "plan/problem.h"
#include "plan/tables.h"

/* Contains a pointer to itself, so it must not be moved. */
typedef struct mgi_candidate {
    mgi_pool_t pool;
    mgi_hosts_t hosts;
    mgi_tables_t tables; /* `tables.loads` is NULL until a plan is found. */
    double upper_bound, single_path_rate;
    bool *is_bottleneck; /* By the shapes' links. */
} mgi_candidate_t;

mgi_status_t mgi_candidate_init(mgi_candidate_t *candidate, const mgi_traffic_t *traffic, bool cut);
void mgi_candidate_release(mgi_candidate_t *candidate);

/* Solves one linear programme for the whole graph. */
mgi_status_t mgi_plan_whole(mgi_candidate_t *candidate, uint64_t deadline);

/*
 * Solves a linear programme for each host shape, and joins the solutions at the networks. Always
 * proves an upper bound, but may fall short of it, or find no plan at all.
 */
mgi_status_t mgi_plan_by_hosts(mgi_candidate_t *candidate, uint64_t deadline);

/* Reports that no path joins two terminals. Either may be MGI_NONE, for the network. */
mgi_status_t mgi_fail_no_route(const mgi_traffic_t *traffic, uint32_t from, uint32_t to);

/* A path between two terminals, as the graph's edges. */
typedef struct mgi_edge_path {
    uint32_t hops;
    uint32_t terminals[2 * MGI_MAX_HOPS], ends[2 * MGI_MAX_HOPS];
    uint32_t edges[2 * MGI_MAX_PATH_EDGES];
} mgi_edge_path_t;

/* Appends a route within one host. A route that starts at a network continues the last hop. */
void mgi_edge_path_extend(mgi_edge_path_t *path, const mgi_hosts_t *hosts, uint32_t host,
                          const mgi_solution_t *solution, const mgi_route_t *route);

/* Merges a path of at most MGI_MAX_HOPS into the tables, carrying `share` of the pair's demand. */
mgi_status_t mgi_edge_path_merge(const mgi_edge_path_t *path, mgi_tables_t *tables,
                                 const mgi_pair_t *pair, double share);

#endif
