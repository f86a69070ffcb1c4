/*
 * The graph, cut at its networks and NVLink domains into hosts, which are grouped into shapes.
 * Hosts have the same shape if their vertices, edges, rates, networks, domain and endpoints match,
 * and the pattern treats them alike. Planning uses only a shape's representatives: its first host,
 * and its second as a destination.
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
    mgi_indexes_t terminals; /* Node indexes in `fabric`. */
    mgi_indexes_t networks;  /* Vertex indexes in the topology. */
    uint32_t domain;         /* A vertex, whose node precedes the networks; or MGI_NONE. */
    uint32_t first_link;     /* An offset into the concatenation of all shapes' links. */
} mgi_host_shape_t;

/* The host of an edge or a terminal, and its index in that host. */
typedef struct mgi_host_position {
    uint32_t host, index;
} mgi_host_position_t;

/* Two terminals that represent all equivalent pairs. */
typedef struct mgi_pair {
    uint32_t from, to;
    uint32_t receivers; /* The number of receiving hosts for each sending host. */
    uint32_t senders;   /* The number of sending hosts for each receiving host. */
    double demand;
} mgi_pair_t;

typedef struct mgi_hosts {
    const mgi_traffic_t *traffic;
    bool is_cut;
    mgi_host_t *hosts;
    MGI_LIST(mgi_host_shape_t) shapes;
    uint32_t link_count;         /* The total over all shapes. */
    uint32_t *edges, *terminals; /* Grouped by host. */
    mgi_host_position_t *edge_positions, *terminal_positions;
    MGI_LIST(mgi_pair_t) pairs; /* Grouped by destination. */
} mgi_hosts_t;

/* Whether there are several hosts, joined only by unconnected networks and one domain per host. */
bool mgi_hosts_can_cut(const mgi_topology_t *graph);

mgi_status_t mgi_hosts_init(mgi_pool_t *pool, mgi_hosts_t *hosts, const mgi_traffic_t *traffic,
                            bool cut);

/* Fills `hosts->pairs`. */
mgi_status_t mgi_hosts_list_pairs(mgi_pool_t *pool, mgi_hosts_t *hosts);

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

/* In a cut graph, returns the vertex of a terminal's NVLink domain, or MGI_NONE. */
uint32_t mgi_terminal_domain(const mgi_hosts_t *hosts, uint32_t terminal);

/* Whether the pair's terminals are on different hosts of one domain. */
bool mgi_pair_is_across_domain(const mgi_hosts_t *hosts, const mgi_pair_t *pair);

/* An edge's position among all shapes' links. */
static inline uint32_t mgi_link_of(const mgi_hosts_t *hosts, uint32_t edge)
{
    const mgi_host_position_t place = hosts->edge_positions[edge];
    return mgi_shape_of(hosts, place.host)->first_link + place.index;
}

/* Maps a sending and a receiving host to two other hosts of the same shapes. */
typedef struct mgi_symmetry {
    uint32_t from[2], to[2];
} mgi_symmetry_t;

/* Returns the map from the hosts of two terminals to their representative hosts. */
mgi_symmetry_t mgi_symmetry_to_representatives(const mgi_hosts_t *hosts, uint32_t sender,
                                               uint32_t receiver);

static inline mgi_symmetry_t mgi_symmetry_reversed(mgi_symmetry_t symmetry)
{
    return (mgi_symmetry_t){{symmetry.to[0], symmetry.to[1]}, {symmetry.from[0], symmetry.from[1]}};
}

static inline uint32_t mgi_symmetry_terminal(const mgi_hosts_t *hosts, mgi_symmetry_t symmetry,
                                             uint32_t terminal)
{
    const mgi_host_position_t place = hosts->terminal_positions[terminal];
    return mgi_host_terminal(hosts, symmetry.to[place.host != symmetry.from[0]], place.index);
}

static inline uint32_t mgi_symmetry_edge(const mgi_hosts_t *hosts, mgi_symmetry_t symmetry,
                                         uint32_t edge)
{
    const mgi_host_position_t place = hosts->edge_positions[edge];
    return mgi_host_edge(hosts, symmetry.to[place.host != symmetry.from[0]], place.index);
}

#endif
