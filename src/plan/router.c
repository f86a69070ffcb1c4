#include "plan/router.h"

#include <math.h>
#include <string.h>

#define MAX_ARC_LINKS (UINT32_C(1) << 24)
#define MAX_ARRIVALS (UINT64_C(1) << 27)

struct mgi_queued {
    double distance;
    uint32_t state;
};

/* The queue of a breadth-first search through PCIe switches. `previous` is a position in it. */
typedef MGI_LIST(struct search_entry) search_queue_t;

struct search_entry {
    uint32_t link, previous, length;
};

static mgi_status_t add_arc(mgi_pool_t *pool, mgi_router_t *router, uint32_t state,
                            const search_queue_t *search, uint32_t end)
{
    const mgi_fabric_t *fabric = router->problem->fabric;
    const struct search_entry *last = &search->items[end];
    const uint32_t node = fabric->links.items[last->link].to;
    if (node == state / 2)
        return MGI_OK;
    const mgi_side_t side = mgi_arc_side(fabric, state % 2, search->items[0].link, last->link);
    if (side == MGI_FORBIDDEN)
        return MGI_OK;

    const mgi_arc_t arc = {state, 2 * node + side, router->arc_links.count, last->length};
    if (arc.first_link > MAX_ARC_LINKS)
        return mgi_fail(MGI_ERR_UNSUPPORTED, "too many devices share one tree of PCIe switches");
    MGI_TRY(mgi_list_reserve(pool, &router->arc_links, arc.length));
    for (uint32_t i = arc.length; i--; end = search->items[end].previous)
        router->arc_links.items[arc.first_link + i] = search->items[end].link;
    router->arc_links.count += arc.length;
    return mgi_list_push(pool, &router->arcs, arc);
}

/* Adds the arcs that begin with link `first`. `seen` holds each switch's last visit number. */
static mgi_status_t add_arcs(mgi_pool_t *pool, mgi_router_t *router, uint32_t state, uint32_t first,
                             search_queue_t *search, uint32_t *seen)
{
    const mgi_fabric_t *fabric = router->problem->fabric;
    const uint32_t visit = 2 * first + state % 2 + 1;
    search->count = 0;
    MGI_TRY(mgi_list_push(pool, search, (struct search_entry){first, 0, 1}));
    for (uint32_t at = 0; at < search->count; at++) {
        const uint32_t node = fabric->links.items[search->items[at].link].to;
        const uint32_t length = search->items[at].length + 1;
        if (!mgi_is_switch(fabric, node)) {
            MGI_TRY(add_arc(pool, router, state, search, at));
        } else if (seen[node] != visit) {
            seen[node] = visit;
            for (uint32_t i = fabric->first_out[node]; i < fabric->first_out[node + 1]; i++)
                MGI_TRY(
                    mgi_list_push(pool, search, (struct search_entry){fabric->out[i], at, length}));
        }
    }
    return MGI_OK;
}

static bool is_gpu(const mgi_router_t *router, uint32_t state)
{
    return router->problem->fabric->nodes.items[state / 2].kind == MGI_VERTEX_GPU;
}

static mgi_status_t find_arcs(mgi_pool_t *pool, mgi_router_t *router)
{
    const mgi_fabric_t *fabric = router->problem->fabric;
    search_queue_t search = {0};
    uint32_t *seen;
    MGI_TRY(mgi_pool_new(pool, seen, fabric->nodes.count));
    MGI_TRY(mgi_pool_new(pool, router->first_arc, router->state_count + 1));
    for (uint32_t state = 0; state < router->state_count; state++) {
        const uint32_t node = state / 2;
        const bool has_arcs = !mgi_is_switch(fabric, node) && !(is_gpu(router, state) && state % 2);
        for (uint32_t i = fabric->first_out[node]; has_arcs && i < fabric->first_out[node + 1]; i++)
            MGI_TRY(add_arcs(pool, router, state, fabric->out[i], &search, seen));
        router->first_arc[state + 1] = router->arcs.count;
    }
    return MGI_OK;
}

static bool has_domains(const mgi_problem_t *problem)
{
    for (uint32_t i = 0; i < problem->terminals.count; i++) {
        if (problem->fabric->domains[problem->terminals.items[i]] != MGI_NONE)
            return true;
    }
    return false;
}

static bool is_across_domain(const mgi_router_t *router, size_t a, size_t b)
{
    const uint32_t *nodes = router->problem->terminals.items;
    return router->domain_costs &&
           mgi_is_across_domain(router->problem->fabric, nodes[a], nodes[b]);
}

mgi_status_t mgi_router_init(mgi_pool_t *pool, mgi_router_t *router, const mgi_problem_t *problem)
{
    const size_t terminals = problem->terminals.count, states = 2 * problem->fabric->nodes.count;
    if (terminals > MGI_MAX_TERMINALS || terminals * states > MAX_ARRIVALS)
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "%zu devices with endpoints, among %zu vertices, are too many to plan as "
                        "one problem (the limit is %d); join hosts through network vertices alone, "
                        "with no edges between networks",
                        terminals, states / 2, MGI_MAX_TERMINALS);
    *router = (mgi_router_t){problem, (uint32_t)terminals, (uint32_t)states, .hop_cost = 0};
    MGI_TRY(find_arcs(pool, router));
    MGI_TRY(mgi_pool_new(pool, router->arc_costs, router->arcs.count));
    MGI_TRY(mgi_pool_new(pool, router->distances, states));
    MGI_TRY(mgi_pool_new(pool, router->queue, router->arcs.count + 1));
    MGI_TRY(mgi_pool_new(pool, router->arrivals, terminals * states));
    MGI_TRY(mgi_pool_new(pool, router->hop_costs, terminals * terminals));
    if (has_domains(problem))
        MGI_TRY(mgi_pool_new(pool, router->domain_costs, terminals * terminals));
    MGI_TRY(mgi_pool_new(pool, router->hop_sides, terminals * terminals));
    for (int hops = 0; hops < MGI_MAX_HOPS; hops++) {
        MGI_TRY(mgi_pool_new(pool, router->path_costs[hops], terminals));
        MGI_TRY(mgi_pool_new(pool, router->next[hops], terminals));
    }
    return MGI_OK;
}

void mgi_router_set_costs(mgi_router_t *router, const double *link_costs, double hop_cost)
{
    router->hop_cost = hop_cost;
    for (uint32_t i = 0; i < router->arcs.count; i++) {
        const mgi_arc_t *arc = &router->arcs.items[i];
        double cost = 0;
        for (uint32_t j = 0; j < arc->length; j++)
            cost += link_costs[router->arc_links.items[arc->first_link + j]];
        router->arc_costs[i] = cost;
    }
}

static void push(struct mgi_queued *heap, uint32_t *size, struct mgi_queued item)
{
    uint32_t at = (*size)++;
    for (; at && heap[(at - 1) / 2].distance > item.distance; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = item;
}

static struct mgi_queued pop(struct mgi_queued *heap, uint32_t *size)
{
    const struct mgi_queued top = heap[0], last = heap[--*size];
    uint32_t at = 0;
    for (uint32_t child = 1; child < *size; at = child, child = 2 * at + 1) {
        child += child + 1 < *size && heap[child + 1].distance < heap[child].distance;
        if (heap[child].distance >= last.distance)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return top;
}

static uint32_t first_state(const mgi_router_t *router, uint32_t terminal)
{
    const uint32_t node = router->problem->terminals.items[terminal];
    return 2 * node + mgi_first_side(router->problem->fabric, node);
}

void mgi_router_search(mgi_router_t *router, uint32_t source)
{
    double *distances = router->distances;
    uint32_t *arrivals = router->arrivals + (size_t)source * router->state_count, size = 0;
    const uint32_t start = first_state(router, source);
    for (uint32_t state = 0; state < router->state_count; state++)
        distances[state] = INFINITY;
    distances[start] = 0;
    push(router->queue, &size, (struct mgi_queued){0, start});
    while (size) {
        const struct mgi_queued at = pop(router->queue, &size);
        if (at.distance > distances[at.state])
            continue;
        for (uint32_t arc = router->first_arc[at.state]; arc < router->first_arc[at.state + 1];
             arc++) {
            const struct mgi_queued reached = {at.distance + router->arc_costs[arc],
                                               router->arcs.items[arc].to};
            if (reached.distance >= distances[reached.state])
                continue;
            distances[reached.state] = reached.distance;
            arrivals[reached.state] = arc;
            if (!is_gpu(router, reached.state))
                push(router->queue, &size, reached);
        }
    }

    for (uint32_t terminal = 0; terminal < router->terminal_count; terminal++) {
        const uint32_t node = router->problem->terminals.items[terminal];
        const size_t pair = (size_t)terminal * router->terminal_count + source;
        const bool is_far = distances[2 * node + MGI_FAR] < distances[2 * node + MGI_NEAR] &&
                            mgi_hop_may_end(router->problem->fabric, start / 2, node, MGI_FAR);
        router->hop_sides[pair] = is_far;
        router->hop_costs[pair] =
            terminal == source ? INFINITY : distances[2 * node + is_far] + router->hop_cost;
        if (is_across_domain(router, source, terminal)) {
            router->domain_costs[pair] = router->hop_costs[pair];
            router->hop_costs[pair] = INFINITY;
        }
    }
}

/* A terminal across a domain from the destination reaches it in one hop, and never relays. */
static void set_domain_paths(mgi_router_t *router)
{
    const size_t count = router->terminal_count, destination = router->destination;
    for (size_t terminal = 0; terminal < count; terminal++) {
        for (int hops = 0; hops < MGI_MAX_HOPS && is_across_domain(router, terminal, destination);
             hops++) {
            router->path_costs[hops][terminal] =
                router->domain_costs[destination * count + terminal];
            router->next[hops][terminal] = (uint16_t)destination;
        }
    }
}

void mgi_router_set_target(mgi_router_t *router, uint32_t destination)
{
    const size_t count = router->terminal_count;
    router->destination = destination;
    for (size_t terminal = 0; terminal < count; terminal++) {
        router->path_costs[0][terminal] = router->hop_costs[destination * count + terminal];
        router->next[0][terminal] = (uint16_t)destination;
    }
    for (int hops = 1; hops < MGI_MAX_HOPS; hops++) {
        const double *onward = router->path_costs[hops - 1];
        double *costs = memcpy(router->path_costs[hops], onward, count * sizeof(double));
        uint16_t *next =
            memcpy(router->next[hops], router->next[hops - 1], count * sizeof(uint16_t));
        for (uint32_t relay = 0; relay < router->problem->relay_count; relay++) {
            /* Only a relay whose own path got cheaper in the last round can help in this one. */
            if (relay == destination || is_across_domain(router, relay, destination) ||
                (hops > 1 && onward[relay] == router->path_costs[hops - 2][relay]))
                continue;
            for (size_t terminal = 0; terminal < count; terminal++) {
                const double cost = router->hop_costs[relay * count + terminal] + onward[relay];
                if (cost < costs[terminal]) {
                    costs[terminal] = cost;
                    next[terminal] = (uint16_t)relay;
                }
            }
        }
    }
    set_domain_paths(router);
}

static mgi_status_t trace_hop(const mgi_router_t *router, uint32_t from, uint32_t to,
                              uint32_t *links, uint32_t *count)
{
    const uint32_t *arrivals = router->arrivals + (size_t)from * router->state_count;
    const uint32_t start = first_state(router, from);
    uint32_t backwards[MGI_MAX_HOP_EDGES], length = 0;
    uint32_t state = 2 * router->problem->terminals.items[to] +
                     router->hop_sides[(size_t)to * router->terminal_count + from];
    while (state != start) {
        const mgi_arc_t *arc = &router->arcs.items[arrivals[state]];
        if (length + arc->length > MGI_MAX_HOP_EDGES)
            return mgi_fail(MGI_ERR_UNSUPPORTED,
                            "the path from one endpoint to the next has over %d edges; shorten the "
                            "chain of switches",
                            MGI_MAX_HOP_EDGES);
        for (uint32_t i = arc->length; i--;)
            backwards[length++] = router->arc_links.items[arc->first_link + i];
        state = arc->from;
    }
    while (length)
        links[(*count)++] = backwards[--length];
    return MGI_OK;
}

mgi_status_t mgi_router_trace(const mgi_router_t *router, const mgi_commodity_t *commodity,
                              mgi_route_t *route, uint32_t *links)
{
    *route = (mgi_route_t){0};
    uint32_t at = commodity->from, count = 0;
    do {
        const uint16_t next = router->next[commodity->max_hops - 1 - route->hops][at];
        MGI_TRY(trace_hop(router, at, next, links, &count));
        route->ends[route->hops] = (uint16_t)count;
        route->terminals[route->hops++] = next;
        at = next;
    } while (at != router->destination);
    return MGI_OK;
}
