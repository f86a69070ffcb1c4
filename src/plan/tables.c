#include "plan/tables.h"

#include <mgi/hash.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Choices multiply at each hop, so a small file could describe too many paths to follow. */
#define MAX_PATHS_PER_BIN 4096

static mgi_row_key_t map_key(const mgi_hosts_t *hosts, mgi_symmetry_t symmetry, mgi_row_key_t key)
{
    return (mgi_row_key_t){mgi_symmetry_terminal(hosts, symmetry, key.at),
                           mgi_symmetry_terminal(hosts, symmetry, key.to), key.hops_left};
}

/* There are at most 2^20 terminals. */
static uint64_t sort_key(mgi_row_key_t key)
{
    return (uint64_t)key.at << 32 | (uint64_t)key.to << 8 | (MGI_MAX_HOPS - key.hops_left);
}

mgi_status_t mgi_tables_add(mgi_tables_t *tables, mgi_row_key_t key, mgi_hop_t hop, double weight)
{
    const mgi_hosts_t *hosts = tables->hosts;
    const mgi_symmetry_t symmetry = mgi_symmetry_to_representatives(hosts, key.at, key.to);
    const mgi_bin_t bin = {map_key(hosts, symmetry, key),
                           mgi_symmetry_terminal(hosts, symmetry, hop.next), tables->edges.count,
                           hop.edge_count, weight};
    uint32_t edges[MGI_MAX_HOP_EDGES];
    uint64_t hash = sort_key(bin.key);
    for (uint32_t i = 0; i < hop.edge_count; i++) {
        edges[i] = mgi_symmetry_edge(hosts, symmetry, hop.edges[i]);
        hash = hash * 0x9e3779b1U + edges[i];
    }
    hash = mgi_hash(hash);
    MGI_EACH_MATCH (index, &tables->index, hash) {
        mgi_bin_t *known = &tables->bins.items[index];
        if (sort_key(known->key) == sort_key(bin.key) && known->edge_count == bin.edge_count &&
            memcmp(tables->edges.items + known->first_edge, edges,
                   bin.edge_count * sizeof(*edges)) == 0) {
            known->weight += weight;
            return MGI_OK;
        }
    }
    MGI_TRY(mgi_indexes_append(&tables->pool, &tables->edges, edges, hop.edge_count));
    MGI_TRY(mgi_list_push(&tables->pool, &tables->bins, bin));
    return mgi_index_add(&tables->pool, &tables->index, hash);
}

static int compare_bins(const void *a, const void *b)
{
    const mgi_bin_t *one = a, *other = b;
    if (sort_key(one->key) != sort_key(other->key))
        return sort_key(one->key) < sort_key(other->key) ? -1 : 1;
    if (one->next != other->next)
        return one->next < other->next ? -1 : 1;
    return (one->first_edge > other->first_edge) - (one->first_edge < other->first_edge);
}

void mgi_tables_seal(mgi_tables_t *tables)
{
    mgi_bin_t *bins = tables->bins.items;
    const uint32_t count = tables->bins.count;
    if (count)
        qsort(bins, count, sizeof(*bins), compare_bins);
    for (uint32_t first = 0, end; first < count; first = end) {
        double total = 0;
        for (end = first; end < count && sort_key(bins[end].key) == sort_key(bins[first].key);
             end++)
            total += bins[end].weight;
        /* Weights that were read from a file stay as they are, to the last digit. */
        for (uint32_t i = first; i < end && fabs(total - 1) > 1e-13; i++)
            bins[i].weight /= total;
    }
}

mgi_row_t mgi_tables_find(const mgi_tables_t *tables, mgi_row_key_t key)
{
    const mgi_symmetry_t symmetry = mgi_symmetry_to_representatives(tables->hosts, key.at, key.to);
    const uint64_t wanted = sort_key(map_key(tables->hosts, symmetry, key));
    const mgi_bin_t *bins = tables->bins.items;
    uint32_t first = 0, end = tables->bins.count;
    while (first < end) {
        const uint32_t middle = first + (end - first) / 2;
        if (sort_key(bins[middle].key) < wanted)
            first = middle + 1;
        else
            end = middle;
    }
    while (end < tables->bins.count && sort_key(bins[end].key) == wanted)
        end++;
    return first == end ? (mgi_row_t){0}
                        : (mgi_row_t){bins + first, bins + end, mgi_symmetry_reversed(symmetry)};
}

uint32_t mgi_row_read(const mgi_tables_t *tables, const mgi_row_t *row, size_t *edges)
{
    const uint32_t *stored = tables->edges.items + row->bin->first_edge;
    for (uint32_t i = 0; i < row->bin->edge_count; i++)
        edges[i] = mgi_symmetry_edge(tables->hosts, row->symmetry, stored[i]);
    return mgi_symmetry_terminal(tables->hosts, row->symmetry, row->bin->next);
}

typedef struct step {
    mgi_row_t row;
    uint32_t at;
    size_t edge_count; /* The edges before this step. */
    double share;
} step_t;

/* Begins a step at `steps[depth].at`. */
static mgi_status_t begin_step(const mgi_tables_t *tables, step_t *steps, uint32_t depth,
                               uint32_t to)
{
    const mgi_traffic_t *traffic = tables->hosts->traffic;
    step_t *step = &steps[depth];
    const char *fault = NULL;
    for (uint32_t earlier = 0; earlier < depth; earlier++)
        fault = steps[earlier].at == step->at ? "loop through" : fault;
    step->row = (mgi_row_t){0};
    if (depth < MGI_MAX_HOPS)
        step->row = mgi_tables_find(tables, (mgi_row_key_t){step->at, to, MGI_MAX_HOPS - depth});
    if (!fault && step->row.bin)
        return MGI_OK;
    return mgi_fail(MGI_ERR_INVALID, "the tables from %s to %s %s %s, with %u hops left",
                    mgi_terminal_id(traffic, steps[0].at), mgi_terminal_id(traffic, to),
                    fault ? fault : "have no row at", mgi_terminal_id(traffic, step->at),
                    MGI_MAX_HOPS - depth);
}

mgi_status_t mgi_tables_walk(const mgi_tables_t *tables, uint32_t from, uint32_t to,
                             mgi_plan_visitor_t visit, void *context)
{
    size_t edges[MGI_MAX_PATH_EDGES] = {0};
    step_t steps[MGI_MAX_HOPS + 1];
    steps[0] = (step_t){.at = from, .share = 1};
    MGI_TRY(begin_step(tables, steps, 0, to));
    for (uint32_t depth = 0;;) {
        step_t *step = &steps[depth], *next = step + 1;
        if (step->row.bin == step->row.end) {
            if (depth-- == 0)
                return MGI_OK;
            continue;
        }
        next->at = mgi_row_read(tables, &step->row, edges + step->edge_count);
        next->edge_count = step->edge_count + step->row.bin->edge_count;
        next->share = step->share * step->row.bin++->weight;
        if (next->at == to)
            MGI_TRY(visit(context, &(mgi_plan_path_t){sizeof(mgi_plan_path_t), 0, 0, next->share,
                                                      edges, next->edge_count}));
        else
            MGI_TRY(begin_step(tables, steps, ++depth, to));
    }
}

typedef struct load_counter {
    mgi_tables_t *tables;
    const mgi_pair_t *pair;
    uint64_t paths_left;
} load_counter_t;

/* Each host of a shape carries a pair's path once for each host at the path's other end. */
static mgi_status_t add_loads(void *context, const mgi_plan_path_t *path)
{
    load_counter_t *counter = context;
    const mgi_hosts_t *hosts = counter->tables->hosts;
    const mgi_pair_t *pair = counter->pair;
    if (counter->paths_left-- == 0)
        return mgi_fail(MGI_ERR_UNSUPPORTED, "the tables have too many paths through them; use "
                                             "fewer bins in each row");
    for (size_t i = 0; i < path->edge_count; i++) {
        const uint32_t edge = (uint32_t)path->edges[i];
        const bool is_near =
            hosts->edge_positions[edge].host == hosts->terminal_positions[pair->from].host;
        counter->tables->loads[mgi_link_of(hosts, edge)] +=
            path->weight * pair->demand * (is_near ? pair->receivers : pair->senders);
    }
    return MGI_OK;
}

mgi_status_t mgi_tables_measure(mgi_tables_t *tables)
{
    const mgi_hosts_t *hosts = tables->hosts;
    load_counter_t counter = {tables, NULL, (uint64_t)MAX_PATHS_PER_BIN * tables->bins.count};
    MGI_TRY(mgi_pool_new(&tables->pool, tables->loads, hosts->link_count));
    for (uint32_t i = 0; i < hosts->pairs.count; i++) {
        counter.pair = &hosts->pairs.items[i];
        MGI_TRY(mgi_tables_walk(tables, counter.pair->from, counter.pair->to, add_loads, &counter));
    }
    tables->rate = INFINITY;
    for (uint32_t i = 0; i < hosts->shapes.count; i++) {
        const mgi_host_shape_t *shape = &hosts->shapes.items[i];
        for (uint32_t link = 0; link < shape->fabric.links.count; link++) {
            const double load = tables->loads[shape->first_link + link];
            if (load > 0)
                tables->rate = fmin(tables->rate, shape->fabric.links.items[link].gb_per_s / load);
        }
    }
    return MGI_OK;
}
