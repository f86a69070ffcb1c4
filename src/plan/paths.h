/* The whole paths of a pair, as the data plane runs them. */
#ifndef MGI_PLAN_PATHS_H
#define MGI_PLAN_PATHS_H

#include "plan/fabric.h"

#include <stdbool.h>

/* A sender names a path in 4 bits, and the direct one may come on top of these. */
#define MGI_MAX_PLANNED_PATHS 15

/* One hop. */
typedef struct mgi_planned_hop {
    uint32_t to;                   /* An endpoint. */
    bool is_staged;                /* It passes through host memory. */
    const char *own_nic, *far_nic; /* NULL unless it crosses the network from NIC to NIC. */
} mgi_planned_hop_t;

typedef struct mgi_planned_path {
    double share;
    uint32_t hop_count;
    mgi_planned_hop_t hops[MGI_MAX_HOPS];
    const void *bins[MGI_MAX_HOPS]; /* For mgi_plan_hop_edges(). */
} mgi_planned_path_t;

typedef struct mgi_planned_paths {
    uint32_t count;
    mgi_planned_path_t items[MGI_MAX_PLANNED_PATHS];
} mgi_planned_paths_t;

/*
 * Follows the tables, and keeps the heaviest paths, heaviest first. There are none if the pair is
 * on one vertex, or has no traffic in the plan.
 */
void mgi_plan_list_paths(const mgi_plan_t *plan, uint32_t source, uint32_t destination,
                         mgi_planned_paths_t *planned_paths);

/* Writes up to MGI_MAX_HOP_EDGES of the topology's edges, and gives how many. */
uint32_t mgi_plan_hop_edges(const mgi_plan_t *plan, uint32_t source, uint32_t destination,
                            const mgi_planned_path_t *planned_path, uint32_t hop, size_t *edges);

#endif
