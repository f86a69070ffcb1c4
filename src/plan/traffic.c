#include "plan/traffic.h"

#include <inttypes.h>
#include <string.h>

#define MIN_DEMAND 1e-30
#define MAX_DEMAND 1e30

const char *const mgi_pattern_names[MGI_PATTERN_MATRIX + 1] = {"all-to-all", "pair", "one-to-all",
                                                               "all-to-one", "matrix"};

static mgi_status_t list_default_vertices(mgi_pool_t *pool, const mgi_topology_t *graph,
                                          mgi_indexes_t *vertices)
{
    for (uint32_t i = 0; i < graph->vertices.count; i++) {
        if (graph->vertices.items[i].kind == MGI_VERTEX_GPU)
            MGI_TRY(mgi_list_push(pool, vertices, i));
    }
    if (vertices->count)
        return MGI_OK;
    bool *has_endpoint;
    MGI_TRY(mgi_pool_new(pool, has_endpoint, graph->hosts.texts.count));
    for (uint32_t i = 0; i < graph->vertices.count; i++) {
        const uint32_t host = graph->vertex_hosts.items[i];
        if (graph->vertices.items[i].kind == MGI_VERTEX_CPU && !has_endpoint[host]) {
            has_endpoint[host] = true;
            MGI_TRY(mgi_list_push(pool, vertices, i));
        }
    }
    if (vertices->count == 0)
        return mgi_fail(MGI_ERR_INVALID, "the topology has no GPU or CPU to put an endpoint on");
    return MGI_OK;
}

static mgi_status_t list_vertices(mgi_pool_t *pool, const mgi_topology_t *graph,
                                  const mgi_plan_options_t *options, mgi_indexes_t *vertices)
{
    if (!options->endpoints && options->endpoint_count == 0)
        return list_default_vertices(pool, graph, vertices);
    if (!options->endpoints || options->endpoint_count - 1 >= MGI_MAX_PLAN_ENDPOINTS)
        return mgi_fail(MGI_ERR_INVALID, "give both endpoints and an endpoint_count from 1 to %u",
                        MGI_MAX_PLAN_ENDPOINTS);
    for (size_t i = 0; i < options->endpoint_count; i++) {
        const size_t vertex = options->endpoints[i];
        if (vertex >= graph->vertices.count || graph->vertices.items[vertex].kind > MGI_VERTEX_CPU)
            return mgi_fail(MGI_ERR_INVALID,
                            "endpoint %zu is on vertex %zu, which is no GPU or CPU of the topology",
                            i, vertex);
        MGI_TRY(mgi_list_push(pool, vertices, (uint32_t)vertex));
    }
    return MGI_OK;
}

static mgi_status_t form_terminals(mgi_pool_t *pool, mgi_traffic_t *traffic,
                                   const mgi_indexes_t *vertices)
{
    uint32_t *by_vertex, first = 0;
    traffic->endpoint_count = vertices->count;
    traffic->terminal_of = vertices->items;
    MGI_TRY(mgi_pool_new(pool, traffic->members, vertices->count));
    MGI_TRY(mgi_pool_new(pool, by_vertex, traffic->graph->vertices.count));
    for (uint32_t endpoint = 0; endpoint < vertices->count; endpoint++)
        by_vertex[vertices->items[endpoint]]++;
    for (uint32_t vertex = 0; vertex < traffic->graph->vertices.count; vertex++) {
        const uint32_t count = by_vertex[vertex];
        by_vertex[vertex] = traffic->terminals.count;
        if (count)
            MGI_TRY(mgi_list_push(pool, &traffic->terminals, (mgi_terminal_t){vertex, first, 0}));
        first += count;
    }
    for (uint32_t endpoint = 0; traffic->terminals.items && endpoint < vertices->count;
         endpoint++) {
        traffic->terminal_of[endpoint] = by_vertex[vertices->items[endpoint]];
        mgi_terminal_t *terminal = &traffic->terminals.items[traffic->terminal_of[endpoint]];
        traffic->members[terminal->first_member + terminal->member_count++] = endpoint;
    }
    return MGI_OK;
}

static mgi_status_t read_demand(mgi_pool_t *pool, mgi_traffic_t *traffic,
                                const mgi_plan_options_t *options)
{
    const size_t count = traffic->endpoint_count, terminals = traffic->terminals.count;
    if (!options->demand || options->demand_rows != count || count == 0)
        return mgi_fail(MGI_ERR_INVALID, "the demand has %zu rows, and there are %zu endpoints",
                        options->demand ? options->demand_rows : 0, count);
    if (count > MGI_MAX_DEMAND_ROWS)
        return mgi_fail(MGI_ERR_UNSUPPORTED, "a demand has at most %d rows; use a named pattern",
                        MGI_MAX_DEMAND_ROWS);
    MGI_TRY(mgi_pool_new(pool, traffic->demand, count * count));
    MGI_TRY(mgi_pool_new(pool, traffic->terminal_demand, terminals * terminals));
    for (size_t i = 0; i < count * count; i++) {
        const size_t from = i / count, to = i % count;
        const double demand = options->demand[i];
        if (demand != 0 && !(demand >= MIN_DEMAND && demand <= MAX_DEMAND))
            return mgi_fail(MGI_ERR_INVALID,
                            "demand[%zu][%zu] is %g; it must be 0, or from %g to %g", from, to,
                            demand, MIN_DEMAND, MAX_DEMAND);
        traffic->demand[i] = from == to ? 0 : demand;
        traffic
            ->terminal_demand[traffic->terminal_of[from] * terminals + traffic->terminal_of[to]] +=
            traffic->demand[i];
    }
    return MGI_OK;
}

static mgi_status_t read_end(const mgi_traffic_t *traffic, const char *name, uint64_t given,
                             uint32_t *end)
{
    if (given >= traffic->endpoint_count)
        return mgi_fail(MGI_ERR_INVALID, "the %s is %" PRIu64 ", and the endpoints are 0 to %u",
                        name, given, traffic->endpoint_count - 1);
    *end = (uint32_t)given;
    return MGI_OK;
}

static mgi_status_t read_pattern(mgi_pool_t *pool, mgi_traffic_t *traffic,
                                 const mgi_plan_options_t *options)
{
    const uint64_t pattern = options->pattern;
    if (pattern > MGI_PATTERN_MATRIX)
        return mgi_fail(MGI_ERR_INVALID, "the pattern is %" PRIu64 "; it must be an mgi_pattern_t",
                        pattern);
    traffic->pattern = (mgi_pattern_t)pattern;
    if (pattern == MGI_PATTERN_MATRIX)
        return read_demand(pool, traffic, options);
    if (options->demand)
        return mgi_fail(MGI_ERR_INVALID, "a demand needs the pattern MGI_PATTERN_MATRIX");
    if (pattern == MGI_PATTERN_PAIR || pattern == MGI_PATTERN_ONE_TO_ALL)
        MGI_TRY(read_end(traffic, "source", options->source, &traffic->source));
    if (pattern == MGI_PATTERN_PAIR || pattern == MGI_PATTERN_ALL_TO_ONE)
        MGI_TRY(read_end(traffic, "destination", options->destination, &traffic->destination));
    if (pattern == MGI_PATTERN_PAIR && traffic->source == traffic->destination)
        return mgi_fail(MGI_ERR_INVALID, "both ends of the pair are endpoint %u; choose two",
                        traffic->source);
    return MGI_OK;
}

mgi_status_t mgi_traffic_init(mgi_pool_t *pool, mgi_traffic_t *traffic, const mgi_topology_t *graph,
                              const mgi_plan_options_t *options)
{
    mgi_indexes_t vertices = {0};
    *traffic = (mgi_traffic_t){.graph = graph, .source = MGI_NONE, .destination = MGI_NONE};
    MGI_TRY(list_vertices(pool, graph, options, &vertices));
    MGI_TRY(form_terminals(pool, traffic, &vertices));
    MGI_TRY(read_pattern(pool, traffic, options));
    MGI_TRY(mgi_pool_new(pool, traffic->has_failed, graph->edges.count));
    for (size_t i = 0; i < options->failed_edge_count; i++) {
        if (!options->failed_edges || options->failed_edges[i] >= graph->edges.count)
            return mgi_fail(MGI_ERR_INVALID, "failed_edges[%zu] is none of the topology's %u edges",
                            i, graph->edges.count);
        traffic->has_failed[options->failed_edges[i]] = true;
    }
    return MGI_OK;
}

typedef struct matrix {
    double *values;
    size_t count;
} matrix_t;

static mgi_status_t read_demand_row(void *context, size_t from, const json_t *row)
{
    const matrix_t *matrix = context;
    if (json_array_size(row) != matrix->count)
        return mgi_fail(MGI_ERR_INVALID, "demand[%zu] must be an array of %zu numbers", from,
                        matrix->count);
    for (size_t to = 0; to < matrix->count; to++) {
        if (!json_is_number(json_array_get(row, to)))
            return mgi_fail(MGI_ERR_INVALID, "demand[%zu][%zu] must be a number", from, to);
        matrix->values[from * matrix->count + to] = json_number_value(json_array_get(row, to));
    }
    return MGI_OK;
}

mgi_status_t mgi_demand_from_json(mgi_pool_t *pool, const mgi_json_file_t *file, const json_t *rows,
                                  mgi_plan_options_t *options)
{
    matrix_t matrix = {NULL, mgi_json_length(file, rows)};
    if (matrix.count == 0 || matrix.count > MGI_MAX_DEMAND_ROWS)
        return mgi_fail(MGI_ERR_INVALID,
                        "the demand must be an array of 1 to %d rows, as in [[0, 1], [2, 0]]",
                        MGI_MAX_DEMAND_ROWS);
    MGI_TRY(mgi_pool_new(pool, matrix.values, matrix.count * matrix.count));
    MGI_TRY(mgi_json_each(file, rows, read_demand_row, &matrix));
    options->pattern = MGI_PATTERN_MATRIX;
    options->demand = matrix.values;
    options->demand_rows = matrix.count;
    return MGI_OK;
}

mgi_status_t mgi_demand_parse(mgi_pool_t *pool, const char *text, size_t bytes,
                              mgi_plan_options_t *options)
{
    mgi_json_file_t file;
    mgi_status_t status = mgi_json_open(&file, text, bytes, 1, NULL);
    if (status == MGI_ERR_INVALID)
        return mgi_fail(status, "%s (a demand is JSON, as in [[0, 1], [2, 0]])", mgi_last_error());
    MGI_TRY(status);
    status = mgi_demand_from_json(pool, &file, file.root, options);
    json_decref(file.root);
    return status;
}

double mgi_endpoint_demand(const mgi_traffic_t *traffic, uint32_t from, uint32_t to)
{
    if (traffic->demand)
        return traffic->demand[(size_t)from * traffic->endpoint_count + to];
    return from != to && (traffic->source == MGI_NONE || traffic->source == from) &&
           (traffic->destination == MGI_NONE || traffic->destination == to);
}

/* How many of a terminal's endpoints match `end`, where MGI_NONE matches all. */
static uint32_t count_ends(const mgi_traffic_t *traffic, uint32_t terminal, uint32_t end)
{
    return end == MGI_NONE ? traffic->terminals.items[terminal].member_count
                           : traffic->terminal_of[end] == terminal;
}

double mgi_terminal_demand(const mgi_traffic_t *traffic, uint32_t from, uint32_t to)
{
    if (from == to)
        return 0;
    if (traffic->demand)
        return traffic->terminal_demand[(size_t)from * traffic->terminals.count + to];
    return (double)count_ends(traffic, from, traffic->source) *
           count_ends(traffic, to, traffic->destination);
}

bool mgi_terminal_sends(const mgi_traffic_t *traffic, uint32_t terminal)
{
    return count_ends(traffic, terminal, traffic->source);
}

bool mgi_terminal_receives(const mgi_traffic_t *traffic, uint32_t terminal)
{
    return count_ends(traffic, terminal, traffic->destination);
}

mgi_status_t mgi_demand_of_roles(mgi_pool_t *pool, const bool *sends, const bool *receives,
                                 size_t count, mgi_plan_options_t *options)
{
    double *demand;
    if ((!memchr(sends, false, count) && !memchr(receives, false, count)) ||
        count > MGI_MAX_DEMAND_ROWS)
        return MGI_OK;
    MGI_TRY(mgi_pool_new(pool, demand, count * count));
    for (size_t from = 0; from < count; from++) {
        for (size_t to = 0; to < count; to++)
            demand[from * count + to] = sends[from] && receives[to];
    }
    options->pattern = MGI_PATTERN_MATRIX;
    options->demand = demand;
    options->demand_rows = count;
    return MGI_OK;
}
