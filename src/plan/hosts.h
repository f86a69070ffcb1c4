/*
 * The graph, cut at its networks and NVLink domains into hosts, which are sorted into shapes. Hosts
 * have one shape if their vertices, edges, rates, networks, domain and endpoints match, and the
 * pattern treats them alike. All work is then done for a shape's first host, and for its second as
 * a destination.
 *
 * A graph that is planned whole counts as one host.
 */
#ifndef MGI_PLAN_HOSTS_H
#define MGI_PLAN_HOSTS_H

#include "plan/fabric.h"
#include "plan/traffic.h"

#define MGI_MAX_PAIRS (UINT32_C(1) << 20)

typedef struct mgi_host {
    uint32_t shape;
    uint32_t first_edge, first_terminal;
} mgi_host_t;

typedef struct mgi_host_shape {
    uint32_t hosts[2], host_count;
    mgi_fabric_t fabric;     /* Its networks are the last nodes. */
    mgi_indexes_t terminals; /* Nodes. */
    mgi_indexes_t networks;  /* Vertices. */
    uint32_t domain;         /* A vertex, whose node is just before the networks; or MGI_NONE. */
    uint32_t first_link;     /* In a row of all shapes' links. */
} mgi_host_shape_t;

/* Where an edge or a terminal is: in which host, and at which position there. */
typedef struct mgi_host_position {
    uint32_t host, index;
} mgi_host_position_t;

/* Two terminals that stand for all pairs like them. */
typedef struct mgi_pair {
    uint32_t from, to;
    uint32_t receivers; /* How many hosts each sending host has such a pair with, */
    uint32_t senders;   /* and each receiving host. */
    double demand;
} mgi_pair_t;

typedef struct mgi_hosts {
    const mgi_traffic_t *traffic;
    bool is_cut;
    mgi_host_t *hosts;
    MGI_LIST(mgi_host_shape_t) shapes;
    uint32_t link_count;         /* Of all shapes. */
    uint32_t *edges, *terminals; /* Host after host. */
    mgi_host_position_t *edge_places, *terminal_places;
    MGI_LIST(mgi_pair_t) pairs; /* Those with one destination are together. */
} mgi_hosts_t;

/* Whether there are several hosts, joined only by single networks and by one domain for each. */
bool mgi_hosts_can_cut(const mgi_topology_t *graph);

mgi_status_t mgi_hosts_init(mgi_pool_t *pool, mgi_hosts_t *hosts, const mgi_traffic_t *traffic,
                            bool cut);

/* Lists the pairs. */
mgi_status_t mgi_hosts_pair_up(mgi_pool_t *pool, mgi_hosts_t *hosts);

static inline const mgi_host_shape_t *mgi_shape_of(const mgi_hosts_t *hosts, uint32_t host)
{
    return &hosts->shapes.items[hosts->hosts[host].shape];
}

static inline uint32_t mgi_host_terminal(const mgi_hosts_t *hosts, uint32_t host, uint32_t index)
{
    return hosts->terminals[hosts->hosts[host].first_terminal + index];
}

static inline uint32_t mgi_host_edge(const mgi_hosts_t *hosts, uint32_t host, uint32_t link)
{
    return hosts->edges[hosts->hosts[host].first_edge + link];
}

/* In a graph that is cut: a terminal's NVLink domain, as a vertex; or MGI_NONE. */
uint32_t mgi_terminal_domain(const mgi_hosts_t *hosts, uint32_t terminal);

/* Whether its terminals are on different hosts of one domain. */
bool mgi_pair_is_across_domain(const mgi_hosts_t *hosts, const mgi_pair_t *pair);

/* An edge's position among all shapes' links. */
static inline uint32_t mgi_link_of(const mgi_hosts_t *hosts, uint32_t edge)
{
    const mgi_host_position_t place = hosts->edge_places[edge];
    return mgi_shape_of(hosts, place.host)->first_link + place.index;
}

/* Takes what is in one sending and one receiving host to its like in two others. */
typedef struct mgi_symmetry {
    uint32_t from[2], to[2];
} mgi_symmetry_t;

/* From the hosts of two terminals to those that stand for them. */
mgi_symmetry_t mgi_symmetry_to_model(const mgi_hosts_t *hosts, uint32_t sender, uint32_t receiver);

static inline mgi_symmetry_t mgi_symmetry_reversed(mgi_symmetry_t symmetry)
{
    return (mgi_symmetry_t){{symmetry.to[0], symmetry.to[1]}, {symmetry.from[0], symmetry.from[1]}};
}

static inline uint32_t mgi_symmetry_terminal(const mgi_hosts_t *hosts, mgi_symmetry_t symmetry,
                                             uint32_t terminal)
{
    const mgi_host_position_t place = hosts->terminal_places[terminal];
    return mgi_host_terminal(hosts, symmetry.to[place.host != symmetry.from[0]], place.index);
}

static inline uint32_t mgi_symmetry_edge(const mgi_hosts_t *hosts, mgi_symmetry_t symmetry,
                                         uint32_t edge)
{
    const mgi_host_position_t place = hosts->edge_places[edge];
    return mgi_host_edge(hosts, symmetry.to[place.host != symmetry.from[0]], place.index);
}

#endif
