/* The end-to-end paths of a pair, as the data plane runs them. */
#ifndef MGI_PLAN_PATHS_H
#define MGI_PLAN_PATHS_H

#include "plan/fabric.h"

#include <stdbool.h>

/* A path's number has 4 bits, and one number is reserved for the direct path. */
#define MGI_MAX_PLANNED_PATHS 15

/* One hop. */
typedef struct mgi_planned_hop {
    uint32_t to;                   /* An endpoint. */
    bool is_staged;                /* The hop passes through host memory. */
    const char *own_nic, *far_nic; /* NULL unless the hop crosses the network from NIC to NIC. */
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
 * Follows the tables, and lists the paths with the largest shares, largest first. There are none if
 * the pair is on one vertex, or has no traffic in the plan.
 */
void mgi_plan_list_paths(const mgi_plan_t *plan, uint32_t source, uint32_t destination,
                         mgi_planned_paths_t *paths);

/* Writes a hop's topology edges, up to MGI_MAX_HOP_EDGES, and returns their count. */
uint32_t mgi_plan_hop_edges(const mgi_plan_t *plan, uint32_t source, uint32_t destination,
                            const mgi_planned_path_t *path, uint32_t hop, size_t *edges);

#endif
