/* Chooses which networks (planes) carry each terminal's incoming traffic. */
#include "plan/subproblems.h"

#include <math.h>

static bool has_demand(const host_planner_t *self, uint32_t shape, bool is_out)
{
    const subproblem_t *subproblem = &self->relaxed[shape];
    const size_t network = self->hosts->shapes.items[shape].terminals.count;
    for (size_t terminal = 0; terminal < network; terminal++) {
        if (subproblem->demands[is_out ? terminal * subproblem->width + network
                                       : network * subproblem->width + terminal] > 0)
            return true;
    }
    return false;
}

/* A shape's capacity to or from a network, limited by its NICs' links inside the host. */
static double capacity_at(const mgi_host_shape_t *shape, uint32_t network, bool is_out)
{
    const mgi_plan_link_t *links = shape->fabric.links.items;
    const uint32_t count = shape->fabric.links.count;
    const uint32_t own = first_network(shape);
    double total = 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t far = is_out ? links[i].to : links[i].from;
        const uint32_t near = is_out ? links[i].from : links[i].to;
        if (far < own || shape->networks.items[far - own] != network)
            continue;
        double inside = shape->fabric.nodes.items[near].kind == MGI_VERTEX_NIC ? 0 : INFINITY;
        for (uint32_t j = 0; j < count; j++) {
            if ((is_out ? links[j].to : links[j].from) == near && links[j].from < own &&
                links[j].to < own)
                inside += links[j].gb_per_s;
        }
        total += fmin(inside, links[i].gb_per_s);
    }
    return total;
}

mgi_status_t mgi_find_planes(host_planner_t *self)
{
    const mgi_host_shape_t *shapes = self->hosts->shapes.items;
    uint32_t sender = 0;
    while (sender + 1 < self->hosts->shapes.count && !has_demand(self, sender, true))
        sender++;
    double total = 0;
    MGI_TRY(mgi_pool_new(&self->pool, self->even_split, shapes[sender].networks.count));
    for (uint32_t i = 0; i < shapes[sender].networks.count; i++) {
        const uint32_t network = shapes[sender].networks.items[i];
        double least = MGI_HIGHEST_RATE;
        for (uint32_t j = 0; j < 2 * self->hosts->shapes.count && least > 0; j++) {
            if (has_demand(self, j / 2, j % 2))
                least = fmin(least, capacity_at(&shapes[j / 2], network, j % 2));
        }
        self->even_split[self->planes.count] = least;
        total += least;
        if (least > 0)
            MGI_TRY(mgi_list_push(&self->pool, &self->planes, network));
    }
    for (uint32_t plane = 0; plane < self->planes.count; plane++)
        self->even_split[plane] /= total;
    return MGI_OK;
}

/* Splits a terminal's incoming traffic as the relaxed solution does. Returns the shares' sum. */
static double split_like_relaxed(const host_planner_t *self, uint32_t index, uint32_t terminal,
                                 double *split)
{
    const mgi_host_shape_t *shape = &self->hosts->shapes.items[index];
    const subproblem_t *subproblem = &self->relaxed[index];
    const size_t cell = (size_t)shape->terminals.count * subproblem->width + terminal;
    const uint32_t own = first_network(shape);
    double total = 0;
    if (subproblem->demands[cell] == 0)
        return 0;
    const routes_t routes = routes_of(subproblem, cell);
    for (const mgi_route_t *route = routes.first; route <= routes.last; route++) {
        const uint32_t link = routes.solution->links.items[route->first_link];
        const uint32_t network = shape->networks.items[shape->fabric.links.items[link].from - own];
        for (uint32_t plane = 0; plane < self->planes.count; plane++) {
            split[plane] += self->planes.items[plane] == network ? route->share : 0;
            total += self->planes.items[plane] == network ? route->share : 0;
        }
    }
    return total;
}

mgi_status_t mgi_choose_splits(host_planner_t *self, bool like_relaxed)
{
    const uint32_t planes = self->planes.count;
    MGI_TRY(mgi_pool_new(&self->pool, self->splits, self->hosts->shapes.count));
    for (uint32_t shape = 0; shape < self->hosts->shapes.count; shape++) {
        const size_t terminals = self->hosts->shapes.items[shape].terminals.count;
        MGI_TRY(mgi_pool_new(&self->pool, self->splits[shape], terminals * planes));
        for (uint32_t terminal = 0; terminal < terminals; terminal++) {
            double *split = self->splits[shape] + (size_t)terminal * planes;
            const double total =
                like_relaxed ? split_like_relaxed(self, shape, terminal, split) : 0;
            for (uint32_t plane = 0; plane < planes; plane++)
                split[plane] = total > 0 ? split[plane] / total : self->even_split[plane];
        }
    }
    return MGI_OK;
}
