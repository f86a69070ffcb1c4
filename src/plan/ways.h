/* The whole paths of a pair, as the data plane runs them. */
#ifndef MGI_PLAN_WAYS_H
#define MGI_PLAN_WAYS_H

#include "plan/fabric.h"

#include <stdbool.h>

/* A sender names a path in 4 bits, and the direct one may come on top of these. */
#define MGI_MAX_WAYS 15

/* One hop. */
typedef struct mgi_leg {
    uint32_t to;                   /* An endpoint. */
    bool is_staged;                /* It passes through host memory. */
    const char *own_nic, *far_nic; /* NULL unless it crosses the network from NIC to NIC. */
} mgi_leg_t;

typedef struct mgi_way {
    double share;
    uint32_t leg_count;
    mgi_leg_t legs[MGI_MAX_HOPS];
    const void *bins[MGI_MAX_HOPS]; /* For mgi_plan_leg_edges(). */
} mgi_way_t;

typedef struct mgi_ways {
    uint32_t count;
    mgi_way_t items[MGI_MAX_WAYS];
} mgi_ways_t;

/*
 * Follows the tables, and keeps the heaviest paths, heaviest first. There are none if the pair is
 * on one vertex, or has no traffic in the plan.
 */
void mgi_plan_ways(const mgi_plan_t *plan, uint32_t source, uint32_t destination, mgi_ways_t *ways);

/* Writes up to MGI_MAX_HOP_EDGES of the topology's edges, and gives how many. */
uint32_t mgi_plan_leg_edges(const mgi_plan_t *plan, uint32_t source, uint32_t destination,
                            const mgi_way_t *way, uint32_t leg, size_t *edges);

#endif
