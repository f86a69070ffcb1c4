/*
 * A compact graph of one host or of the whole topology, and the rules for which paths hardware can
 * run.
 *
 * A hop goes from one endpoint's vertex to another's. It is a chain of arcs, each of which ends at
 * the next vertex that is not a PCIe switch.
 */
#ifndef MGI_PLAN_FABRIC_H
#define MGI_PLAN_FABRIC_H

#include "base/pool.h"

#include <mgi/plan.h>

#define MGI_MAX_HOP_EDGES 64
#define MGI_MAX_PATH_EDGES (MGI_MAX_HOPS * MGI_MAX_HOP_EDGES)

typedef struct mgi_plan_node {
    uint32_t kind;
    uint32_t host; /* MGI_NONE for a network, or for the NVSwitch of a domain. */
} mgi_plan_node_t;

/* It has no padding, so that fabrics compare as bytes. */
typedef struct mgi_plan_link {
    uint32_t from, to;
    uint64_t kind;
    double gb_per_s; /* 0 if it has failed. */
} mgi_plan_link_t;

typedef struct mgi_fabric {
    MGI_LIST(mgi_plan_node_t) nodes;
    MGI_LIST(mgi_plan_link_t) links;
    MGI_LIST(uint64_t) directs; /* Sorted GPUDirect pairs, from mgi_direct_pair(). */

    /* From mgi_fabric_index(). */
    uint32_t *first_out; /* By node: an offset into `out`. One extra entry marks the end. */
    uint32_t *out;       /* The links that have not failed. */
    uint32_t *domains;   /* By node: the domain that a GPU has two-way NVLink with, or MGI_NONE. */
} mgi_fabric_t;

static inline uint64_t mgi_direct_pair(uint32_t nic, uint32_t gpu)
{
    return (uint64_t)nic << 32 | gpu;
}

void mgi_fabric_sort_directs(mgi_fabric_t *fabric);
mgi_status_t mgi_fabric_index(mgi_pool_t *pool, mgi_fabric_t *fabric);

static inline bool mgi_is_switch(const mgi_fabric_t *fabric, uint32_t node)
{
    return fabric->nodes.items[node].kind == MGI_VERTEX_PCIE_SWITCH;
}

/* Whether two nodes are GPUs on different hosts of one NVLink domain. */
static inline bool mgi_is_across_domain(const mgi_fabric_t *fabric, uint32_t a, uint32_t b)
{
    return fabric->domains[a] != MGI_NONE && fabric->domains[a] == fabric->domains[b] &&
           fabric->nodes.items[a].host != fabric->nodes.items[b].host;
}

/*
 * Whether rows at node `at` may pass through `relay` on their way to `to`. Relays run on mapped
 * memory in one host, or from NIC to NIC, so a hop across a domain is always a whole path.
 */
static inline bool mgi_may_relay(const mgi_fabric_t *fabric, uint32_t at, uint32_t relay,
                                 uint32_t to)
{
    return !mgi_is_across_domain(fabric, at, to) && !mgi_is_across_domain(fabric, at, relay) &&
           !mgi_is_across_domain(fabric, relay, to);
}

/* Whether a hop has crossed the network, which it may do once. MGI_FORBIDDEN: it cannot run. */
typedef enum mgi_side { MGI_NEAR, MGI_FAR, MGI_FORBIDDEN } mgi_side_t;

/* Returns a hop's side after the arc that begins with link `first` and ends with `last`. */
mgi_side_t mgi_arc_side(const mgi_fabric_t *fabric, mgi_side_t side, uint32_t first, uint32_t last);

/* Whether a hop from node `from` may end at node `to`, having reached `side`. */
bool mgi_hop_may_end(const mgi_fabric_t *fabric, uint32_t from, uint32_t to, mgi_side_t side);

/* In a host's subproblem, a hop that starts at a network is already on the far side. */
static inline mgi_side_t mgi_first_side(const mgi_fabric_t *fabric, uint32_t node)
{
    return fabric->nodes.items[node].kind == MGI_VERTEX_NETWORK ? MGI_FAR : MGI_NEAR;
}

/* Whether the links form a hop that hardware can run. */
bool mgi_hop_is_runnable(const mgi_fabric_t *fabric, const uint32_t *links, uint32_t count);

#endif
