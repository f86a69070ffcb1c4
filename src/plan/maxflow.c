#include "plan/maxflow.h"

#include <math.h>

/* A smaller fraction of a link's capacity is treated as rounding error. */
#define NEGLIGIBLE 1e-12

/* Residual arc 2 * link runs along the link, and arc 2 * link + 1 against it. */
typedef struct network {
    const mgi_fabric_t *fabric;
    uint32_t source, sink;
    double *residual; /* By arc. A reverse arc holds the link's flow. */
    uint32_t *first_arc, *next_arc;
    uint32_t *arrival; /* By node: the arc that reached it, or MGI_NONE. */
    uint32_t *queue;
    uint32_t *terminal_at;
} network_t;

static uint32_t head_of(const network_t *self, uint32_t arc)
{
    const mgi_plan_link_t *link = &self->fabric->links.items[arc / 2];
    return arc % 2 ? link->from : link->to;
}

/* Breadth-first search through the residual graph, or along the flow. */
static bool search(network_t *self, bool along_flow)
{
    for (uint32_t node = 0; node < self->fabric->nodes.count; node++)
        self->arrival[node] = MGI_NONE;
    self->arrival[self->source] = 0;
    self->queue[0] = self->source;
    for (uint32_t at = 0, end = 1; at < end && self->arrival[self->sink] == MGI_NONE; at++) {
        for (uint32_t arc = self->first_arc[self->queue[at]]; arc != MGI_NONE;
             arc = self->next_arc[arc]) {
            const double room = !along_flow ? self->residual[arc]
                                : arc % 2   ? 0
                                            : self->residual[arc + 1];
            const uint32_t node = head_of(self, arc);
            if (self->arrival[node] == MGI_NONE &&
                room > NEGLIGIBLE * self->fabric->links.items[arc / 2].gb_per_s) {
                self->arrival[node] = arc;
                self->queue[end++] = node;
            }
        }
    }
    return self->arrival[self->sink] != MGI_NONE;
}

/* Saturates the path that was found, or drains it if `flip` is 1. Returns its length. */
static uint32_t augment(network_t *self, uint32_t flip)
{
    double amount = INFINITY;
    uint32_t length = 0, node;
    for (node = self->sink; node != self->source; node = head_of(self, self->arrival[node] ^ 1))
        amount = fmin(amount, self->residual[self->arrival[node] ^ flip]);
    for (node = self->sink; node != self->source; node = head_of(self, self->arrival[node] ^ 1)) {
        self->residual[self->arrival[node] ^ flip] -= amount;
        self->residual[self->arrival[node] ^ flip ^ 1] += amount;
        length++;
    }
    return length;
}

/* Splits the path that was found into hops at each relay, and keeps it if all hops can run. */
static mgi_status_t keep_path(mgi_pool_t *pool, const network_t *self, const mgi_problem_t *problem,
                              uint32_t length, mgi_solution_t *solution)
{
    uint32_t links[MGI_MAX_PATH_EDGES];
    if (length > MGI_MAX_PATH_EDGES)
        return MGI_OK;
    for (uint32_t i = length, node = self->sink; i--; node = head_of(self, self->arrival[node] ^ 1))
        links[i] = self->arrival[node] / 2;

    mgi_route_t route = {.first_link = solution->links.count};
    for (uint32_t i = 0, start = 0; i < length; i++) {
        const uint32_t terminal = self->terminal_at[self->fabric->links.items[links[i]].to];
        if (terminal >= problem->relay_count && i + 1 < length)
            continue;
        if (route.hops == problem->commodities.items[0].max_hops ||
            !mgi_hop_is_runnable(self->fabric, links + start, i + 1 - start))
            return MGI_OK;
        if (i + 1 < length &&
            !mgi_may_relay(self->fabric, self->fabric->links.items[links[start]].from,
                           self->fabric->links.items[links[i]].to, self->sink))
            return MGI_OK;
        start = i + 1;
        route.ends[route.hops] = (uint16_t)start;
        route.terminals[route.hops++] = (uint16_t)terminal;
    }
    MGI_TRY(mgi_indexes_append(pool, &solution->links, links, length));
    return mgi_list_push(pool, &solution->routes, route);
}

static mgi_status_t init(mgi_pool_t *pool, network_t *self, const mgi_problem_t *problem)
{
    const uint32_t nodes = self->fabric->nodes.count, arcs = 2 * self->fabric->links.count;
    MGI_TRY(mgi_pool_new(pool, self->residual, arcs));
    MGI_TRY(mgi_pool_new(pool, self->next_arc, arcs));
    MGI_TRY(mgi_pool_new(pool, self->first_arc, nodes));
    MGI_TRY(mgi_pool_new(pool, self->arrival, nodes));
    MGI_TRY(mgi_pool_new(pool, self->queue, nodes));
    MGI_TRY(mgi_pool_new(pool, self->terminal_at, nodes));
    for (uint32_t node = 0; node < nodes; node++)
        self->first_arc[node] = self->terminal_at[node] = MGI_NONE;
    for (uint32_t terminal = 0; terminal < problem->terminals.count; terminal++)
        self->terminal_at[problem->terminals.items[terminal]] = terminal;
    for (uint32_t arc = arcs; arc--;) {
        const uint32_t tail = head_of(self, arc ^ 1);
        self->residual[arc] = arc % 2 ? 0 : self->fabric->links.items[arc / 2].gb_per_s;
        self->next_arc[arc] = self->first_arc[tail];
        self->first_arc[tail] = arc;
    }
    return MGI_OK;
}

mgi_status_t mgi_max_flow(mgi_pool_t *pool, const mgi_problem_t *problem, mgi_solution_t *solution)
{
    const mgi_commodity_t *commodity = &problem->commodities.items[0];
    network_t self = {.fabric = problem->fabric,
                      .source = problem->terminals.items[commodity->from],
                      .sink = problem->terminals.items[commodity->to]};
    MGI_TRY(init(pool, &self, problem));
    while (search(&self, false)) {
        MGI_TRY(mgi_problem_check_time(problem));
        augment(&self, 0);
    }

    /* The last search reached one side of a minimum cut. */
    double cut = 0;
    for (uint32_t i = 0; i < self.fabric->links.count; i++) {
        const mgi_plan_link_t *link = &self.fabric->links.items[i];
        if (self.arrival[link->from] != MGI_NONE && self.arrival[link->to] == MGI_NONE)
            cut += link->gb_per_s;
    }
    solution->upper_bound = cut / commodity->demand;
    while (search(&self, true))
        MGI_TRY(keep_path(pool, &self, problem, augment(&self, 1), solution));
    return MGI_OK;
}
