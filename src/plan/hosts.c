#include "plan/hosts.h"

#include <mgi/hash.h>

#include <stdlib.h>
#include <string.h>

/* Items grouped by host, in their original order within each host. */
typedef struct grouping {
    uint32_t *items;
    uint32_t *firsts; /* By host. One extra entry marks the end. */
    mgi_host_position_t *places;
} grouping_t;

typedef struct sorted_link {
    mgi_plan_link_t link;
    uint32_t edge;
} sorted_link_t;

typedef struct cutter {
    mgi_pool_t *pool, scratch;
    mgi_hosts_t *hosts;
    const mgi_traffic_t *traffic;
    const mgi_topology_t *graph;
    uint32_t host_count;
    grouping_t vertices, edges, terminals;
    mgi_index_t shape_index;
    mgi_host_shape_t current; /* The shape of the current host. */
    MGI_LIST(sorted_link_t) sorted;
} cutter_t;

static bool is_domain(const mgi_topology_t *graph, size_t vertex)
{
    return mgi_vertex_is_domain(&graph->vertices.items[vertex]);
}

/* Whether only GPUs have edges with a domain, and no host has them with two. */
static bool has_plain_domains(const mgi_topology_t *graph)
{
    uint32_t *domains = NULL; /* By host: its domain's vertex, plus 1. */
    bool is_plain = true;
    for (uint32_t i = 0; i < graph->edges.count && is_plain; i++) {
        const mgi_edge_t *edge = &graph->edges.items[i];
        const bool is_inward = is_domain(graph, edge->to);
        const size_t domain = is_inward ? edge->to : edge->from,
                     gpu = is_inward ? edge->from : edge->to;
        if (!is_domain(graph, domain))
            continue;
        if (graph->vertices.items[gpu].kind != MGI_VERTEX_GPU ||
            (!domains && !(domains = calloc(graph->hosts.texts.count, sizeof(*domains))))) {
            is_plain = false;
            break;
        }
        uint32_t *known = &domains[graph->vertex_hosts.items[gpu]];
        is_plain = *known == 0 || *known == domain + 1;
        *known = (uint32_t)domain + 1;
    }
    free(domains);
    return is_plain;
}

bool mgi_hosts_can_cut(const mgi_topology_t *graph)
{
    for (uint32_t i = 0; i < graph->edges.count; i++) {
        const mgi_edge_t *edge = &graph->edges.items[i];
        const uint32_t from = graph->vertex_hosts.items[edge->from];
        const uint32_t to = graph->vertex_hosts.items[edge->to];
        if (from == to ? from == MGI_NONE || edge->kind == MGI_EDGE_NETWORK
                       : from != MGI_NONE && to != MGI_NONE)
            return false;
    }
    return graph->hosts.texts.count > 1 && has_plain_domains(graph);
}

/* The caller has set each position's host. Items with no host are left out. */
static mgi_status_t group(mgi_pool_t *pool, grouping_t *grouping, uint32_t count,
                          uint32_t host_count)
{
    MGI_TRY(mgi_pool_new(pool, grouping->items, count));
    MGI_TRY(mgi_pool_new(pool, grouping->firsts, host_count + 1));
    for (mgi_host_position_t *place = grouping->places; place < grouping->places + count; place++) {
        if (place->host != MGI_NONE)
            place->index = grouping->firsts[place->host + 1]++;
    }
    for (uint32_t host = 0; host < host_count; host++)
        grouping->firsts[host + 1] += grouping->firsts[host];
    for (uint32_t i = 0; i < count; i++) {
        const mgi_host_position_t place = grouping->places[i];
        if (place.host != MGI_NONE)
            grouping->items[grouping->firsts[place.host] + place.index] = i;
    }
    return MGI_OK;
}

static mgi_status_t group_by_host(cutter_t *self)
{
    const mgi_topology_t *graph = self->graph;
    const uint32_t terminal_count = self->traffic->terminals.count;
    MGI_TRY(mgi_pool_new(&self->scratch, self->vertices.places, graph->vertices.count));
    MGI_TRY(mgi_pool_new(self->pool, self->edges.places, graph->edges.count));
    MGI_TRY(mgi_pool_new(self->pool, self->terminals.places, terminal_count));
    const mgi_host_position_t *places = self->vertices.places;
    for (uint32_t i = 0; self->hosts->is_cut && i < graph->vertices.count; i++)
        self->vertices.places[i].host = graph->vertex_hosts.items[i];
    for (uint32_t i = 0; i < graph->edges.count; i++) {
        const uint32_t from = places[graph->edges.items[i].from].host;
        self->edges.places[i].host =
            from != MGI_NONE ? from : places[graph->edges.items[i].to].host;
    }
    for (uint32_t i = 0; i < terminal_count; i++)
        self->terminals.places[i].host = places[self->traffic->terminals.items[i].vertex].host;
    MGI_TRY(group(&self->scratch, &self->vertices, graph->vertices.count, self->host_count));
    MGI_TRY(group(self->pool, &self->edges, graph->edges.count, self->host_count));
    return group(self->pool, &self->terminals, terminal_count, self->host_count);
}

static int compare_links(const void *a, const void *b)
{
    const mgi_plan_link_t *one = a, *other = b;
    if (one->from != other->from)
        return one->from < other->from ? -1 : 1;
    if (one->to != other->to)
        return one->to < other->to ? -1 : 1;
    return (one->kind > other->kind) - (one->kind < other->kind);
}

/* A network becomes a node of the host when it is first seen. */
static mgi_status_t find_node(cutter_t *self, size_t vertex, uint32_t *node)
{
    mgi_host_shape_t *current = &self->current;
    *node = self->vertices.places[vertex].index;
    if (self->vertices.places[vertex].host != MGI_NONE)
        return MGI_OK;
    if (vertex == current->domain) {
        *node = current->fabric.nodes.count - current->networks.count - 1;
        return MGI_OK;
    }
    uint32_t known = 0;
    while (known < current->networks.count && current->networks.items[known] != vertex)
        known++;
    *node = current->fabric.nodes.count - current->networks.count + known;
    if (known < current->networks.count)
        return MGI_OK;
    MGI_TRY(mgi_list_push(&self->scratch, &current->networks, (uint32_t)vertex));
    return mgi_list_push(&self->scratch, &current->fabric.nodes,
                         (mgi_plan_node_t){MGI_VERTEX_NETWORK, MGI_NONE});
}

/* The order of a host's edges in the file must not change its shape, so they are sorted. */
static mgi_status_t build_links(cutter_t *self, uint32_t host)
{
    const uint32_t first = self->edges.firsts[host], count = self->edges.firsts[host + 1] - first;
    self->sorted.count = 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t index = self->edges.items[first + i];
        const mgi_edge_t *edge = &self->graph->edges.items[index];
        mgi_plan_link_t link = {0, 0, edge->kind,
                                self->traffic->has_failed[index] ? 0 : edge->gb_per_s};
        MGI_TRY(find_node(self, edge->from, &link.from));
        MGI_TRY(find_node(self, edge->to, &link.to));
        MGI_TRY(mgi_list_push(&self->scratch, &self->sorted, (sorted_link_t){link, index}));
    }
    if (count && self->hosts->is_cut)
        qsort(self->sorted.items, count, sizeof(sorted_link_t), compare_links);
    for (uint32_t i = 0; i < count; i++) {
        self->edges.items[first + i] = self->sorted.items[i].edge;
        self->edges.places[self->sorted.items[i].edge].index = i;
        MGI_TRY(
            mgi_list_push(&self->scratch, &self->current.fabric.links, self->sorted.items[i].link));
    }
    return MGI_OK;
}

static mgi_status_t build_domain(cutter_t *self, uint32_t host)
{
    mgi_host_shape_t *current = &self->current;
    current->domain = MGI_NONE;
    for (uint32_t i = self->edges.firsts[host];
         self->hosts->is_cut && i < self->edges.firsts[host + 1]; i++) {
        const mgi_edge_t *edge = &self->graph->edges.items[self->edges.items[i]];
        const size_t end = is_domain(self->graph, edge->to) ? edge->to : edge->from;
        if (is_domain(self->graph, end)) {
            current->domain = (uint32_t)end;
            return mgi_list_push(&self->scratch, &current->fabric.nodes,
                                 (mgi_plan_node_t){MGI_VERTEX_NVSWITCH, MGI_NONE});
        }
    }
    return MGI_OK;
}

static mgi_status_t build_shape(cutter_t *self, uint32_t host)
{
    mgi_host_shape_t *current = &self->current;
    mgi_fabric_t *fabric = &current->fabric;
    const mgi_host_position_t *places = self->vertices.places;
    fabric->nodes.count = fabric->links.count = fabric->directs.count = 0;
    current->terminals.count = current->networks.count = 0;
    for (uint32_t i = self->vertices.firsts[host]; i < self->vertices.firsts[host + 1]; i++) {
        const uint32_t index = self->vertices.items[i];
        const mgi_vertex_t *vertex = &self->graph->vertices.items[index];
        const uint32_t own_host = self->hosts->is_cut ? 0 : self->graph->vertex_hosts.items[index];
        MGI_TRY(mgi_list_push(&self->scratch, &fabric->nodes,
                              (mgi_plan_node_t){vertex->kind, own_host}));
        for (size_t j = 0; j < vertex->gpudirect_count; j++)
            MGI_TRY(mgi_list_push(
                &self->scratch, &fabric->directs,
                mgi_direct_pair(places[index].index, places[vertex->gpudirect[j]].index)));
    }
    mgi_fabric_sort_directs(fabric);
    for (uint32_t i = self->terminals.firsts[host]; i < self->terminals.firsts[host + 1]; i++) {
        const uint32_t vertex = self->traffic->terminals.items[self->terminals.items[i]].vertex;
        MGI_TRY(mgi_list_push(&self->scratch, &current->terminals, places[vertex].index));
    }
    MGI_TRY(build_domain(self, host));
    return build_links(self, host);
}

#define SAME_LIST(a, b)                                                                            \
    ((a).count == (b).count &&                                                                     \
     ((a).count == 0 || memcmp((a).items, (b).items, (a).count * sizeof(*(a).items)) == 0))

static bool has_shape(const cutter_t *self, uint32_t host, const mgi_host_shape_t *shape)
{
    const mgi_host_shape_t *current = &self->current;
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-*): no rate is -0 or a NaN
    if (!SAME_LIST(current->fabric.links, shape->fabric.links) ||
        !SAME_LIST(current->fabric.nodes, shape->fabric.nodes) ||
        !SAME_LIST(current->fabric.directs, shape->fabric.directs) ||
        !SAME_LIST(current->terminals, shape->terminals) ||
        !SAME_LIST(current->networks, shape->networks) || current->domain != shape->domain)
        return false;
    const mgi_terminal_t *terminals = self->traffic->terminals.items;
    for (uint32_t i = 0; i < current->terminals.count; i++) {
        if (terminals[mgi_host_terminal(self->hosts, host, i)].member_count !=
            terminals[mgi_host_terminal(self->hosts, shape->hosts[0], i)].member_count)
            return false;
    }
    return true;
}

static bool has_endpoint(const cutter_t *self, uint32_t host, uint32_t endpoint)
{
    return endpoint != MGI_NONE &&
           self->terminals.places[self->traffic->terminal_of[endpoint]].host == host;
}

static bool needs_own_shape(const cutter_t *self, uint32_t host)
{
    return self->traffic->demand || has_endpoint(self, host, self->traffic->source) ||
           has_endpoint(self, host, self->traffic->destination);
}

#define KEEP_LIST(pool, list)                                                                      \
    ((list).capacity = (list).count,                                                               \
     (list).items = mgi_pool_copy(pool, (list).items, (list).count, sizeof(*(list).items)))

static mgi_status_t add_shape(cutter_t *self, uint32_t host)
{
    mgi_host_shape_t shape = self->current;
    shape.hosts[0] = host;
    shape.hosts[1] = MGI_NONE;
    shape.host_count = 1;
    shape.first_link = self->hosts->link_count;
    if (!KEEP_LIST(self->pool, shape.fabric.nodes) || !KEEP_LIST(self->pool, shape.fabric.links) ||
        !KEEP_LIST(self->pool, shape.fabric.directs) || !KEEP_LIST(self->pool, shape.terminals) ||
        !KEEP_LIST(self->pool, shape.networks))
        return MGI_ERR_NO_MEMORY;
    MGI_TRY(mgi_fabric_index(self->pool, &shape.fabric));
    self->hosts->link_count += shape.fabric.links.count;
    return mgi_list_push(self->pool, &self->hosts->shapes, shape);
}

static uint64_t hash_shape(const mgi_host_shape_t *current)
{
    uint64_t hash = current->domain;
    for (uint32_t i = 0; i < current->fabric.links.count; i++) {
        uint64_t rate;
        memcpy(&rate, &current->fabric.links.items[i].gb_per_s, sizeof(rate));
        hash = mgi_hash_more(hash, rate + current->fabric.links.items[i].to);
    }
    for (uint32_t i = 0; i < current->networks.count; i++)
        hash = mgi_hash_more(hash, current->networks.items[i]);
    return hash;
}

static mgi_status_t classify_host(cutter_t *self, uint32_t host)
{
    mgi_hosts_t *hosts = self->hosts;
    hosts->hosts[host] =
        (mgi_host_t){hosts->shapes.count, self->edges.firsts[host], self->terminals.firsts[host]};
    MGI_TRY(build_shape(self, host));
    const bool is_alone = needs_own_shape(self, host);
    const uint64_t hash = is_alone ? mgi_hash(host) : hash_shape(&self->current);
    MGI_EACH_MATCH (index, &self->shape_index, hash) {
        mgi_host_shape_t *shape = &hosts->shapes.items[index];
        if (is_alone || needs_own_shape(self, shape->hosts[0]) || !has_shape(self, host, shape))
            continue;
        if (shape->host_count++ == 1)
            shape->hosts[1] = host;
        hosts->hosts[host].shape = index;
        return MGI_OK;
    }
    MGI_TRY(mgi_index_add(&self->scratch, &self->shape_index, hash));
    return add_shape(self, host);
}

static mgi_status_t cut_graph(cutter_t *self)
{
    mgi_hosts_t *hosts = self->hosts;
    MGI_TRY(group_by_host(self));
    MGI_TRY(mgi_pool_new(self->pool, hosts->hosts, self->host_count));
    hosts->edges = self->edges.items;
    hosts->edge_positions = self->edges.places;
    hosts->terminals = self->terminals.items;
    hosts->terminal_positions = self->terminals.places;
    for (uint32_t host = 0; host < self->host_count; host++)
        MGI_TRY(classify_host(self, host));
    return MGI_OK;
}

mgi_status_t mgi_hosts_init(mgi_pool_t *pool, mgi_hosts_t *hosts, const mgi_traffic_t *traffic,
                            bool cut)
{
    *hosts = (mgi_hosts_t){.traffic = traffic, .is_cut = cut};
    cutter_t self = {.pool = pool,
                     .hosts = hosts,
                     .traffic = traffic,
                     .graph = traffic->graph,
                     .host_count = cut ? traffic->graph->hosts.texts.count : 1};
    const mgi_status_t status = cut_graph(&self);
    mgi_pool_release(&self.scratch);
    return status;
}

mgi_symmetry_t mgi_symmetry_to_representatives(const mgi_hosts_t *hosts, uint32_t sender,
                                               uint32_t receiver)
{
    const uint32_t from = hosts->terminal_positions[sender].host,
                   to = hosts->terminal_positions[receiver].host;
    const mgi_host_shape_t *sending = mgi_shape_of(hosts, from),
                           *receiving = mgi_shape_of(hosts, to);
    return (mgi_symmetry_t){
        {from, to}, {sending->hosts[0], receiving->hosts[from != to && sending == receiving]}};
}

uint32_t mgi_terminal_domain(const mgi_hosts_t *hosts, uint32_t terminal)
{
    const mgi_host_position_t place = hosts->terminal_positions[terminal];
    const mgi_host_shape_t *shape = mgi_shape_of(hosts, place.host);
    return shape->fabric.domains[shape->terminals.items[place.index]] == MGI_NONE ? MGI_NONE
                                                                                  : shape->domain;
}

bool mgi_pair_is_across_domain(const mgi_hosts_t *hosts, const mgi_pair_t *pair)
{
    const uint32_t domain = mgi_terminal_domain(hosts, pair->from);
    return domain != MGI_NONE && domain == mgi_terminal_domain(hosts, pair->to) &&
           hosts->terminal_positions[pair->from].host != hosts->terminal_positions[pair->to].host;
}

/* Adds the pairs that end at terminal `to`, which is on a shape's first or second host. */
static mgi_status_t add_pairs(mgi_pool_t *pool, mgi_hosts_t *hosts, const mgi_indexes_t *senders,
                              uint32_t to)
{
    const uint32_t host = hosts->terminal_positions[to].host;
    const mgi_host_shape_t *receiving = mgi_shape_of(hosts, host);
    const bool is_second = host != receiving->hosts[0];
    for (uint32_t i = 0; i < senders->count; i++) {
        const uint32_t from = senders->items[i];
        const mgi_host_shape_t *sending = mgi_shape_of(hosts, hosts->terminal_positions[from].host);
        const bool is_local = sending == receiving && !is_second;
        const mgi_pair_t pair = {from, to, is_local ? 1 : receiving->host_count - is_second,
                                 is_local ? 1 : sending->host_count - is_second,
                                 mgi_terminal_demand(hosts->traffic, from, to)};
        if (pair.demand == 0 || (is_second && sending != receiving))
            continue;
        if (hosts->pairs.count == MGI_MAX_PAIRS)
            return mgi_fail(MGI_ERR_UNSUPPORTED,
                            "over %u pairs would need tables of their own; use fewer endpoints, or "
                            "give hosts of one model equal rates so that they share tables",
                            MGI_MAX_PAIRS);
        MGI_TRY(mgi_list_push(pool, &hosts->pairs, pair));
    }
    return MGI_OK;
}

mgi_status_t mgi_hosts_list_pairs(mgi_pool_t *pool, mgi_hosts_t *hosts)
{
    const mgi_traffic_t *traffic = hosts->traffic;
    mgi_indexes_t senders = {0};
    for (uint32_t terminal = 0; terminal < traffic->terminals.count; terminal++) {
        const uint32_t host = hosts->terminal_positions[terminal].host;
        if (host == mgi_shape_of(hosts, host)->hosts[0] && mgi_terminal_sends(traffic, terminal))
            MGI_TRY(mgi_list_push(pool, &senders, terminal));
    }
    for (uint32_t terminal = 0; terminal < traffic->terminals.count; terminal++) {
        const uint32_t host = hosts->terminal_positions[terminal].host;
        const uint32_t *representatives = mgi_shape_of(hosts, host)->hosts;
        if ((host == representatives[0] || host == representatives[1]) &&
            mgi_terminal_receives(traffic, terminal))
            MGI_TRY(add_pairs(pool, hosts, &senders, terminal));
    }
    return MGI_OK;
}
