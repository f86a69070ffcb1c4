/*
 * Planning by hosts. A host's piece carries its own pairs, what each station sends to the networks,
 * and what each gets from them. A first, relaxed piece for each shape may use any network and any
 * number of hops on either side: the slowest of those bounds every plan. For pieces to join, both
 * ends must then agree on the network, and share the hops between them.
 */
#include "plan/layout.h"

#include <math.h>
#include <string.h>

/* A plan this close to the bound ends the search. */
#define CLOSE_ENOUGH (1 - 1e-6)

typedef struct piece {
    /* By station, then station or plane; planes come after the stations in both directions. */
    uint32_t width;
    double *demands;
    uint32_t *commodities;
    mgi_solution_t solution;
    bool is_idle;
} piece_t;

typedef struct joiner {
    mgi_pool_t pool;
    mgi_layout_t *layout;
    const mgi_hosts_t *hosts;
    uint64_t deadline;
    piece_t *relaxed;     /* By shape, with one plane that stands for all networks. */
    mgi_indexes_t planes; /* The networks that every sender and every receiver has. */
    double *even_split;   /* By plane. */
    double **splits;      /* By shape, then station, then plane: how its traffic arrives. */
} joiner_t;

/* How many hops a path may take to reach the network, and to leave it. One hop counts in both. */
typedef struct budget {
    uint32_t out, in;
} budget_t;

static uint32_t shape_at(const mgi_hosts_t *hosts, uint32_t station)
{
    return hosts->hosts[hosts->station_places[station].host].shape;
}

static bool is_local(const mgi_hosts_t *hosts, const mgi_pair_t *pair)
{
    return hosts->station_places[pair->from].host == hosts->station_places[pair->to].host;
}

static size_t station_cell(const joiner_t *self, const piece_t *pieces, uint32_t station,
                           uint32_t plane, bool is_out)
{
    const uint32_t shape = shape_at(self->hosts, station);
    const size_t index = self->hosts->station_places[station].index;
    const size_t network = self->hosts->shapes.items[shape].stations.count + plane;
    return is_out ? index * pieces[shape].width + network : network * pieces[shape].width + index;
}

static size_t local_cell(const joiner_t *self, const piece_t *piece, const mgi_pair_t *pair)
{
    const mgi_place_t *places = self->hosts->station_places;
    return (size_t)places[pair->from].index * piece->width + places[pair->to].index;
}

static double split_of(const joiner_t *self, const piece_t *pieces, uint32_t station,
                       uint32_t plane)
{
    if (pieces == self->relaxed)
        return 1;
    const size_t index = self->hosts->station_places[station].index;
    return self->splits[shape_at(self->hosts, station)][index * self->planes.count + plane];
}

static uint32_t plane_count(const joiner_t *self, const piece_t *pieces)
{
    return pieces == self->relaxed ? 1 : self->planes.count;
}

static mgi_status_t gather_demands(mgi_pool_t *pool, const joiner_t *self, piece_t *pieces)
{
    const mgi_hosts_t *hosts = self->hosts;
    for (uint32_t shape = 0; shape < hosts->shapes.count; shape++) {
        const size_t width = hosts->shapes.items[shape].stations.count + plane_count(self, pieces);
        if (width > MGI_MAX_STATIONS)
            return mgi_fail(MGI_ERR_UNSUPPORTED, "a host has over %d devices with endpoints",
                            MGI_MAX_STATIONS);
        pieces[shape].width = (uint32_t)width;
        MGI_TRY(mgi_pool_new(pool, pieces[shape].demands, width * width));
        MGI_TRY(mgi_pool_new(pool, pieces[shape].commodities, width * width));
    }
    for (uint32_t i = 0; i < hosts->pairs.count; i++) {
        const mgi_pair_t *pair = &hosts->pairs.items[i];
        piece_t *sender = &pieces[shape_at(hosts, pair->from)];
        piece_t *receiver = &pieces[shape_at(hosts, pair->to)];
        if (is_local(hosts, pair)) {
            sender->demands[local_cell(self, sender, pair)] += pair->demand;
            continue;
        }
        for (uint32_t plane = 0; plane < plane_count(self, pieces); plane++) {
            const double demand = pair->demand * split_of(self, pieces, pair->to, plane);
            sender->demands[station_cell(self, pieces, pair->from, plane, true)] +=
                demand * pair->receivers;
            receiver->demands[station_cell(self, pieces, pair->to, plane, false)] +=
                demand * pair->senders;
        }
    }
    return MGI_OK;
}

/* A copy of the shape's fabric, in which its networks give way to one site for each plane. */
static mgi_status_t attach_planes(mgi_pool_t *pool, const joiner_t *self, const piece_t *pieces,
                                  const mgi_host_shape_t *shape, mgi_fabric_t *fabric)
{
    const uint32_t own = shape->fabric.sites.count - shape->networks.count;
    *fabric = (mgi_fabric_t){.directs = shape->fabric.directs};
    for (uint32_t site = 0; site < own + plane_count(self, pieces); site++)
        MGI_TRY(mgi_list_push(pool, &fabric->sites,
                              site < own ? shape->fabric.sites.items[site]
                                         : (mgi_site_t){MGI_VERTEX_NETWORK, MGI_NONE}));
    for (uint32_t i = 0; i < shape->fabric.wires.count; i++) {
        mgi_wire_t wire = shape->fabric.wires.items[i];
        uint32_t *end = wire.from >= own ? &wire.from : &wire.to, plane = 0;
        if (*end >= own) {
            while (pieces != self->relaxed && plane < self->planes.count &&
                   self->planes.items[plane] != shape->networks.items[*end - own])
                plane++;
            const bool is_shared = plane < plane_count(self, pieces);
            *end = own + (is_shared ? plane : 0);
            wire.gb_per_s = is_shared ? wire.gb_per_s : 0;
        }
        MGI_TRY(mgi_list_push(pool, &fabric->wires, wire));
    }
    return mgi_fabric_index(pool, fabric);
}

static mgi_status_t solve_piece(mgi_pool_t *pool, const joiner_t *self, piece_t *pieces,
                                uint32_t index, budget_t budget)
{
    const mgi_host_shape_t *shape = &self->hosts->shapes.items[index];
    const uint32_t own = shape->stations.count;
    piece_t *piece = &pieces[index];
    mgi_fabric_t fabric;
    /* The relaxed network relays too, since a host's own pairs could go round by another host. */
    mgi_problem_t problem = {&fabric, {0}, own + (pieces == self->relaxed), {0}, self->deadline};
    for (uint32_t cell = 0; cell < piece->width * piece->width; cell++) {
        const uint32_t to = cell / piece->width, from = cell % piece->width;
        const uint32_t hops = to >= own ? budget.out : from >= own ? budget.in : MGI_MAX_HOPS;
        const double demand = piece->demands[from * piece->width + to];
        piece->commodities[from * piece->width + to] = problem.commodities.count;
        if (demand > 0)
            MGI_TRY(mgi_list_push(pool, &problem.commodities,
                                  (mgi_commodity_t){from, to, hops, demand}));
    }
    if ((piece->is_idle = problem.commodities.count == 0))
        return MGI_OK;

    MGI_TRY(attach_planes(pool, self, pieces, shape, &fabric));
    MGI_TRY(mgi_indexes_append(pool, &problem.stations, shape->stations.items, own));
    for (uint32_t site = fabric.sites.count - (piece->width - own); site < fabric.sites.count;
         site++)
        MGI_TRY(mgi_list_push(pool, &problem.stations, site));
    const mgi_status_t status = mgi_solve(pool, &problem, &piece->solution);
    if (status != MGI_ERR_NO_ROUTE)
        return status;
    const mgi_commodity_t *lost = &problem.commodities.items[piece->solution.unreachable];
    return mgi_fail_no_route(
        self->hosts->traffic,
        lost->from < own ? mgi_host_station(self->hosts, shape->hosts[0], lost->from) : MGI_NONE,
        lost->to < own ? mgi_host_station(self->hosts, shape->hosts[0], lost->to) : MGI_NONE);
}

static mgi_status_t solve_pieces(mgi_pool_t *pool, const joiner_t *self, piece_t *pieces,
                                 budget_t budget)
{
    MGI_TRY(gather_demands(pool, self, pieces));
    for (uint32_t shape = 0; shape < self->hosts->shapes.count; shape++)
        MGI_TRY(solve_piece(pool, self, pieces, shape, budget));
    return MGI_OK;
}

/* ---- Joining ------------------------------------------------------------------------------- */

typedef struct routes {
    const mgi_solution_t *solution;
    const mgi_route_t *first, *last;
} routes_t;

static routes_t routes_of(const piece_t *piece, size_t cell)
{
    const mgi_solution_t *solution = &piece->solution;
    const uint32_t *firsts = solution->first_route + piece->commodities[cell];
    return (routes_t){solution, solution->routes.items + firsts[0],
                      solution->routes.items + firsts[1] - 1};
}

/* MGI_ERR_NO_ROUTE, here and below, says that these pieces do not make a plan. */
static mgi_status_t join_local(const joiner_t *self, const piece_t *pieces, mgi_tables_t *tables,
                               const mgi_pair_t *pair)
{
    const piece_t *piece = &pieces[shape_at(self->hosts, pair->from)];
    const routes_t routes = routes_of(piece, local_cell(self, piece, pair));
    for (const mgi_route_t *route = routes.first; route <= routes.last; route++) {
        mgi_journey_t journey;
        journey.hops = 0;
        mgi_journey_extend(&journey, self->hosts, self->hosts->station_places[pair->from].host,
                           routes.solution, route);
        for (uint32_t hop = 0; hop < journey.hops; hop++) {
            if (journey.stations[hop] == MGI_NONE)
                return MGI_ERR_NO_ROUTE;
        }
        MGI_TRY(mgi_journey_merge(&journey, tables, pair, route->share));
    }
    return MGI_OK;
}

/* Matches the shortest ways out with the longest ways in, to keep paths within their hops. */
static mgi_status_t join_remote(const joiner_t *self, const piece_t *pieces, mgi_tables_t *tables,
                                const mgi_pair_t *pair, uint32_t plane)
{
    const mgi_hosts_t *hosts = self->hosts;
    const double split = split_of(self, pieces, pair->to, plane);
    if (split == 0)
        return MGI_OK;
    routes_t out = routes_of(&pieces[shape_at(hosts, pair->from)],
                             station_cell(self, pieces, pair->from, plane, true));
    routes_t in = routes_of(&pieces[shape_at(hosts, pair->to)],
                            station_cell(self, pieces, pair->to, plane, false));
    for (double out_left = out.first->share, in_left = in.last->share;;) {
        const double share = fmin(out_left, in_left);
        mgi_journey_t journey;
        journey.hops = 0;
        mgi_journey_extend(&journey, hosts, hosts->station_places[pair->from].host, out.solution,
                           out.first);
        mgi_journey_extend(&journey, hosts, hosts->station_places[pair->to].host, in.solution,
                           in.last);
        if (journey.hops > MGI_MAX_HOPS)
            return MGI_ERR_NO_ROUTE;
        MGI_TRY(mgi_journey_merge(&journey, tables, pair, share * split));

        const bool out_ends = (out_left -= share) < 1e-12, in_ends = (in_left -= share) < 1e-12;
        if ((out_ends && out.first == out.last) || (in_ends && in.first == in.last))
            return MGI_OK;
        out_left = out_ends ? (++out.first)->share : out_left;
        in_left = in_ends ? (--in.last)->share : in_left;
    }
}

static mgi_status_t fill_tables(const joiner_t *self, const piece_t *pieces, mgi_tables_t *tables)
{
    for (uint32_t i = 0; i < self->hosts->pairs.count; i++) {
        const mgi_pair_t *pair = &self->hosts->pairs.items[i];
        if (is_local(self->hosts, pair))
            MGI_TRY(join_local(self, pieces, tables, pair));
        else
            for (uint32_t plane = 0; plane < plane_count(self, pieces); plane++)
                MGI_TRY(join_remote(self, pieces, tables, pair, plane));
    }
    mgi_tables_seal(tables);
    /* Paths that were planned apart can, once merged, lead a batch back to where it has been. */
    const mgi_status_t status = mgi_tables_measure(tables);
    return status == MGI_ERR_INVALID ? MGI_ERR_NO_ROUTE : status;
}

/* Makes the pieces the layout's plan, if they are better than the one that it has. */
static mgi_status_t join(const joiner_t *self, const piece_t *pieces)
{
    mgi_tables_t tables = {.hosts = self->hosts}, *best = &self->layout->tables;
    for (uint32_t shape = 0; shape < self->hosts->shapes.count; shape++) {
        if (!pieces[shape].is_idle && pieces[shape].solution.rate * CLOSE_ENOUGH <= best->rate)
            return MGI_OK;
    }
    const mgi_status_t status = fill_tables(self, pieces, &tables);
    mgi_pool_release(status == MGI_OK ? &best->pool : &tables.pool);
    if (status == MGI_OK)
        *best = tables;
    return status;
}

static bool is_done(const joiner_t *self)
{
    return self->layout->tables.rate >= self->layout->upper_bound * CLOSE_ENOUGH;
}

static mgi_status_t try_budgets(const joiner_t *self)
{
    static const budget_t budgets[] = {{4, 4}, {3, 2}, {2, 3}, {2, 2}};
    for (uint32_t i = 0; i < sizeof(budgets) / sizeof(budgets[0]) && !is_done(self); i++) {
        mgi_pool_t pool = {0};
        piece_t *pieces;
        mgi_status_t status = mgi_pool_new(&pool, pieces, self->hosts->shapes.count);
        if (status == MGI_OK)
            status = solve_pieces(&pool, self, pieces, budgets[i]);
        if (status == MGI_OK)
            status = join(self, pieces);
        mgi_pool_release(&pool);
        /* Fewer hops cannot beat pieces that had all they wanted. */
        if (status != MGI_ERR_NO_ROUTE && (status != MGI_OK || i == 0))
            return status;
    }
    return MGI_OK;
}

/* ---- Choosing the planes ------------------------------------------------------------------- */

static bool has_demand(const joiner_t *self, uint32_t shape, bool is_out)
{
    const piece_t *piece = &self->relaxed[shape];
    const size_t network = piece->width - 1;
    for (size_t station = 0; station < network; station++) {
        if (piece->demands[is_out ? station * piece->width + network
                                  : network * piece->width + station])
            return true;
    }
    return false;
}

/* What a shape's NICs can carry to or from a network, with their own links to the host. */
static double capacity_at(const mgi_host_shape_t *shape, uint32_t network, bool is_out)
{
    const mgi_wire_t *wires = shape->fabric.wires.items;
    const uint32_t count = shape->fabric.wires.count;
    const uint32_t own = shape->fabric.sites.count - shape->networks.count;
    double total = 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t far = is_out ? wires[i].to : wires[i].from;
        const uint32_t near = is_out ? wires[i].from : wires[i].to;
        if (far < own || shape->networks.items[far - own] != network)
            continue;
        double inside = shape->fabric.sites.items[near].kind == MGI_VERTEX_NIC ? 0 : INFINITY;
        for (uint32_t j = 0; j < count; j++) {
            if ((is_out ? wires[j].to : wires[j].from) == near && wires[j].from < own &&
                wires[j].to < own)
                inside += wires[j].gb_per_s;
        }
        total += fmin(inside, wires[i].gb_per_s);
    }
    return total;
}

/* Also splits traffic over the planes by what the weakest host can carry on each. */
static mgi_status_t find_planes(joiner_t *self)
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

/* Splits a station's traffic as its relaxed piece would have it arrive. Gives the sum. */
static double split_as_wished(const joiner_t *self, uint32_t index, uint32_t station, double *split)
{
    const mgi_host_shape_t *shape = &self->hosts->shapes.items[index];
    const piece_t *piece = &self->relaxed[index];
    const size_t cell = (size_t)(piece->width - 1) * piece->width + station;
    const uint32_t own = shape->fabric.sites.count - shape->networks.count;
    double total = 0;
    if (piece->demands[cell] == 0)
        return 0;
    const routes_t routes = routes_of(piece, cell);
    for (const mgi_route_t *route = routes.first; route <= routes.last; route++) {
        const uint32_t wire = routes.solution->wires.items[route->first_wire];
        const uint32_t network = shape->networks.items[shape->fabric.wires.items[wire].from - own];
        for (uint32_t plane = 0; plane < self->planes.count; plane++) {
            split[plane] += self->planes.items[plane] == network ? route->share : 0;
            total += self->planes.items[plane] == network ? route->share : 0;
        }
    }
    return total;
}

static mgi_status_t choose_splits(joiner_t *self, bool as_wished)
{
    const uint32_t planes = self->planes.count;
    MGI_TRY(mgi_pool_new(&self->pool, self->splits, self->hosts->shapes.count));
    for (uint32_t shape = 0; shape < self->hosts->shapes.count; shape++) {
        const size_t stations = self->hosts->shapes.items[shape].stations.count;
        MGI_TRY(mgi_pool_new(&self->pool, self->splits[shape], stations * planes));
        for (uint32_t station = 0; station < stations; station++) {
            double *split = self->splits[shape] + (size_t)station * planes;
            const double total = as_wished ? split_as_wished(self, shape, station, split) : 0;
            for (uint32_t plane = 0; plane < planes; plane++)
                split[plane] = total > 0 ? split[plane] / total : self->even_split[plane];
        }
    }
    return MGI_OK;
}

/* ---- The whole ----------------------------------------------------------------------------- */

static void take_bounds(const joiner_t *self)
{
    mgi_layout_t *layout = self->layout;
    const uint32_t count = self->hosts->shapes.count;
    for (const piece_t *piece = self->relaxed; piece < self->relaxed + count; piece++) {
        if (!piece->is_idle) {
            layout->upper_bound = fmin(layout->upper_bound, piece->solution.upper_bound);
            layout->single_path_rate =
                fmin(layout->single_path_rate, piece->solution.single_path_rate);
        }
    }
    for (uint32_t index = 0; index < count; index++) {
        const mgi_host_shape_t *shape = &self->hosts->shapes.items[index];
        const piece_t *piece = &self->relaxed[index];
        if (!piece->is_idle && piece->solution.upper_bound * CLOSE_ENOUGH <= layout->upper_bound)
            memcpy(layout->is_bottleneck + shape->first_wire, piece->solution.is_bottleneck,
                   shape->fabric.wires.count * sizeof(bool));
    }
}

static bool has_one_network(const joiner_t *self)
{
    for (uint32_t shape = 0; shape < self->hosts->shapes.count; shape++) {
        if (!self->relaxed[shape].is_idle && self->hosts->shapes.items[shape].networks.count > 1)
            return false;
    }
    return self->planes.count == 1;
}

static bool crosses_network(const mgi_hosts_t *hosts)
{
    for (uint32_t i = 0; i < hosts->pairs.count; i++) {
        if (!is_local(hosts, &hosts->pairs.items[i]))
            return true;
    }
    return false;
}

static mgi_status_t plan(joiner_t *self)
{
    MGI_TRY(mgi_pool_new(&self->pool, self->relaxed, self->hosts->shapes.count));
    MGI_TRY(solve_pieces(&self->pool, self, self->relaxed, (budget_t){MGI_MAX_HOPS, MGI_MAX_HOPS}));
    take_bounds(self);
    if (crosses_network(self->hosts)) {
        MGI_TRY(find_planes(self));
        if (self->planes.count == 0)
            return MGI_OK;
    }
    if (self->planes.count == 0 || has_one_network(self)) {
        const mgi_status_t status = join(self, self->relaxed);
        if (status != MGI_ERR_NO_ROUTE)
            return status;
    }
    for (int as_wished = self->planes.count > 1; as_wished >= 0 && !is_done(self); as_wished--) {
        MGI_TRY(choose_splits(self, as_wished));
        MGI_TRY(try_budgets(self));
    }
    return MGI_OK;
}

mgi_status_t mgi_plan_by_hosts(mgi_layout_t *layout, uint64_t deadline)
{
    joiner_t self = {.layout = layout, .hosts = &layout->hosts, .deadline = deadline};
    const mgi_status_t status = plan(&self);
    mgi_pool_release(&self.pool);
    return status;
}
