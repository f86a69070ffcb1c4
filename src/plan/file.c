/* The format "mgi-plan", which docs/planning.md describes. */
#include "base/file.h"
#include "base/atomic_file.h"
#include "plan/plan.h"
#include "topo/graph_json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT "mgi-plan"
#define VERSION 1

/* ---- Writing ------------------------------------------------------------------------------- */

static json_t *write_rate(double rate)
{
    return isinf(rate) ? json_null() : json_real(rate);
}

static void write_traffic(const mgi_plan_t *plan, json_t **object)
{
    const mgi_traffic_t *traffic = &plan->traffic;
    const size_t count = traffic->endpoint_count;
    mgi_json_set(object, "pattern", json_string(mgi_pattern_names[traffic->pattern]));
    if (traffic->source != MGI_NONE)
        mgi_json_set(object, "source", json_integer(traffic->source));
    if (traffic->destination != MGI_NONE)
        mgi_json_set(object, "destination", json_integer(traffic->destination));

    json_t *endpoints = json_array(), *demand = json_array();
    for (size_t from = 0; from < count; from++) {
        mgi_json_append(&endpoints,
                        json_integer(traffic->terminals.items[traffic->terminal_of[from]].vertex));
        json_t *row = json_array();
        for (size_t to = 0; traffic->demand && to < count; to++)
            mgi_json_append(&row, json_real(traffic->demand[from * count + to]));
        mgi_json_append(&demand, row);
    }
    mgi_json_set(object, "endpoints", endpoints);
    if (traffic->demand)
        mgi_json_set(object, "demand", demand);
    else
        json_decref(demand);
}

static void write_edge_lists(const mgi_plan_t *plan, json_t **object)
{
    const mgi_candidate_t *candidate = plan->chosen;
    json_t *failed = json_array(), *bottleneck = json_array();
    for (uint32_t edge = 0; edge < plan->graph->edges.count; edge++) {
        const uint32_t host = candidate->hosts.edge_positions[edge].host;
        if (plan->traffic.has_failed[edge])
            mgi_json_append(&failed, json_integer(edge));
        if (candidate->is_bottleneck[mgi_link_of(&candidate->hosts, edge)] &&
            mgi_shape_of(&candidate->hosts, host)->hosts[0] == host)
            mgi_json_append(&bottleneck, json_integer(edge));
    }
    mgi_json_set(object, "failed_edges", failed);
    mgi_json_set(object, "bottleneck", bottleneck);
}

static json_t *write_shapes(const mgi_plan_t *plan)
{
    json_t *shapes = json_array();
    for (uint32_t host = 0; host < plan->graph->hosts.texts.count; host++)
        mgi_json_append(&shapes, json_integer(plan->chosen->hosts.hosts[host].shape));
    return shapes;
}

static json_t *write_tables(const mgi_plan_t *plan)
{
    const mgi_tables_t *tables = &plan->chosen->tables;
    const mgi_traffic_t *traffic = &plan->traffic;
    json_t *rows = json_array();
    for (uint32_t first = 0; first < tables->bins.count;) {
        const mgi_row_key_t key = tables->bins.items[first].key;
        json_t *bins = json_array();
        for (mgi_row_t row = mgi_tables_find(tables, key); row.bin != row.end; row.bin++, first++) {
            json_t *bin =
                json_pack("{s:i, s:f}", "next", mgi_terminal_endpoint(traffic, row.bin->next),
                          "weight", row.bin->weight);
            mgi_json_set(&bin, "edges",
                         mgi_json_of_indexes(tables->edges.items + row.bin->first_edge,
                                             row.bin->edge_count));
            mgi_json_append(&bins, bin);
        }
        json_t *row =
            json_pack("{s:i, s:i, s:i}", "at", mgi_terminal_endpoint(traffic, key.at), "to",
                      mgi_terminal_endpoint(traffic, key.to), "hops_left", key.hops_left);
        mgi_json_set(&row, "bins", bins);
        mgi_json_append(&rows, row);
    }
    return rows;
}

mgi_status_t mgi_plan_to_text(const mgi_plan_t *plan, char **text)
{
    const mgi_candidate_t *candidate = plan->chosen;
    json_t *object = json_pack("{s:s, s:i}", "format", FORMAT, "version", VERSION);
    mgi_json_set(&object, "rate_gb_per_s", write_rate(candidate->tables.rate));
    mgi_json_set(&object, "upper_bound_gb_per_s", write_rate(candidate->upper_bound));
    mgi_json_set(&object, "single_path_gb_per_s", write_rate(candidate->single_path_rate));
    mgi_json_set(&object, "seconds", json_real(plan->seconds));
    write_traffic(plan, &object);
    write_edge_lists(plan, &object);
    if (candidate->hosts.is_cut)
        mgi_json_set(&object, "shapes", write_shapes(plan));
    mgi_json_set(&object, "tables", write_tables(plan));
    mgi_json_set(&object, "topology", mgi_graph_to_json(plan->graph));
    return mgi_json_format(object, text);
}

mgi_status_t mgi_plan_save(const mgi_plan_t *plan, const char *path)
{
    char *text;
    if (!plan || !path)
        return mgi_fail(MGI_ERR_INVALID, "the plan or its path is NULL");
    MGI_TRY(mgi_plan_to_text(plan, &text));
    const mgi_status_t status =
        strlen(text) > MGI_MAX_JSON_FILE_BYTES
            ? mgi_fail(MGI_ERR_UNSUPPORTED,
                       "the plan takes over %u MiB, and could not be read back",
                       MGI_MAX_JSON_FILE_BYTES >> 20)
            : mgi_file_write(path, text);
    free(text);
    return status;
}

/* ---- Reading ------------------------------------------------------------------------------- */

typedef struct reader {
    mgi_pool_t pool;
    mgi_plan_t *plan;
    mgi_json_file_t file;
    const mgi_fabric_t *fabric; /* The whole graph, not one host's. */
    mgi_indexes_t edges;
} reader_t;

/* No list in a plan can be longer than MGI_MAX_EDGES. */
static mgi_status_t read_list(reader_t *self, const char *key, mgi_presence_t presence,
                              uint32_t limit, mgi_indexes_t *list)
{
    return mgi_json_file_indexes(&self->file, &self->pool, self->file.root, key, presence,
                                 MGI_MAX_EDGES, limit, list);
}

static mgi_status_t read_sizes(reader_t *self, const char *key, mgi_presence_t presence,
                               uint32_t limit, const size_t **items, size_t *count)
{
    mgi_indexes_t list = {0};
    size_t *sizes;
    MGI_TRY(read_list(self, key, presence, limit, &list));
    MGI_TRY(mgi_pool_new(&self->pool, sizes, list.count));
    for (uint32_t i = 0; i < list.count; i++)
        sizes[i] = list.items[i];
    *items = sizes;
    *count = list.count;
    return MGI_OK;
}

static mgi_status_t read_traffic(reader_t *self)
{
    const mgi_topology_t *graph = self->plan->graph;
    mgi_plan_options_t options = MGI_PLAN_OPTIONS_INIT;
    const char *name = "";
    uint32_t source = MGI_NONE, destination = MGI_NONE;
    MGI_TRY(mgi_json_text(self->file.root, "pattern", MGI_REQUIRED, &name));
    while (strcmp(name, mgi_pattern_names[options.pattern]) != 0) {
        if (++options.pattern > MGI_PATTERN_MATRIX)
            return mgi_fail(MGI_ERR_INVALID, "\"pattern\" is '%s', which is unknown", name);
    }
    MGI_TRY(mgi_json_index(self->file.root, "source", MGI_OPTIONAL, MGI_NONE, &source));
    MGI_TRY(mgi_json_index(self->file.root, "destination", MGI_OPTIONAL, MGI_NONE, &destination));
    options.source = source;
    options.destination = destination;
    MGI_TRY(read_sizes(self, "endpoints", MGI_REQUIRED, graph->vertices.count, &options.endpoints,
                       &options.endpoint_count));
    MGI_TRY(read_sizes(self, "failed_edges", MGI_OPTIONAL, graph->edges.count,
                       &options.failed_edges, &options.failed_edge_count));
    if (options.pattern == MGI_PATTERN_MATRIX)
        MGI_TRY(mgi_demand_from_json(&self->pool, &self->file,
                                     json_object_get(self->file.root, "demand"), &options));
    return mgi_traffic_init(&self->plan->pool, &self->plan->traffic, graph, &options);
}

/* Shared tables are valid only for the host shapes that they were planned for. */
static mgi_status_t read_shapes(reader_t *self)
{
    mgi_plan_t *plan = self->plan;
    const uint32_t host_count = plan->graph->hosts.texts.count;
    mgi_indexes_t shapes = {0};
    MGI_TRY(read_list(self, "shapes", MGI_OPTIONAL, host_count, &shapes));
    if (shapes.count && (shapes.count != host_count || !mgi_hosts_can_cut(plan->graph)))
        return mgi_fail(MGI_ERR_INVALID, "\"shapes\" needs a number for each host, and hosts that "
                                         "are joined through networks and NVLink domains alone");
    plan->chosen = shapes.count ? &plan->by_hosts : &plan->whole;
    MGI_TRY(mgi_candidate_init(plan->chosen, &plan->traffic, shapes.count));
    for (uint32_t host = 0; host < shapes.count; host++) {
        if (shapes.items[host] != plan->chosen->hosts.hosts[host].shape)
            return mgi_fail(
                MGI_ERR_INVALID,
                "shapes[%u] is %u, but the topology gives host %s the shape %u; plan again", host,
                shapes.items[host], plan->graph->hosts.texts.items[host],
                plan->chosen->hosts.hosts[host].shape);
    }
    mgi_hosts_t whole;
    MGI_TRY(mgi_hosts_init(&self->pool, &whole, &plan->traffic, false));
    self->fabric = &mgi_shape_of(&whole, 0)->fabric;
    return MGI_OK;
}

static mgi_status_t read_terminal(const reader_t *self, const json_t *object, const char *key,
                                  uint32_t *terminal)
{
    const mgi_traffic_t *traffic = &self->plan->traffic;
    uint32_t endpoint = 0;
    MGI_TRY(mgi_json_index(object, key, MGI_REQUIRED, traffic->endpoint_count, &endpoint));
    *terminal = traffic->terminal_of[endpoint];
    return MGI_OK;
}

static mgi_status_t read_bin(reader_t *self, mgi_row_key_t key, const json_t *object)
{
    const mgi_hosts_t *hosts = &self->plan->chosen->hosts;
    const mgi_terminal_t *terminals = self->plan->traffic.terminals.items;
    const mgi_plan_link_t *links = self->fabric->links.items;
    uint32_t next;
    double weight = 0;
    self->edges.count = 0;
    MGI_TRY(read_terminal(self, object, "next", &next));
    MGI_TRY(mgi_json_number(object, "weight", MGI_REQUIRED, &weight));
    MGI_TRY(mgi_json_indexes(&self->pool, object, "edges", MGI_REQUIRED, self->fabric->links.count,
                             &self->edges));
    const mgi_hop_t hop = {next, self->edges.count, self->edges.items};
    if (!(weight > 0 && weight <= 1 + 1e-9))
        return mgi_fail(MGI_ERR_INVALID, "\"weight\" is %g; it must be above 0, and at most 1",
                        weight);
    if (!mgi_hop_is_runnable(self->fabric, hop.edges, hop.edge_count) ||
        links[hop.edges[0]].from != terminals[key.at].vertex ||
        links[hop.edges[hop.edge_count - 1]].to != terminals[next].vertex)
        return mgi_fail(MGI_ERR_INVALID, "\"edges\" is no hop that can run from %s to %s",
                        mgi_terminal_id(hosts->traffic, key.at),
                        mgi_terminal_id(hosts->traffic, next));
    if (next != key.to && !mgi_may_relay(self->fabric, terminals[key.at].vertex,
                                         terminals[next].vertex, terminals[key.to].vertex))
        return mgi_fail(MGI_ERR_INVALID, "a path with NVLink between hosts cannot have a relay");
    const uint32_t host = hosts->terminal_positions[next].host;
    if (host != hosts->terminal_positions[key.at].host &&
        host != hosts->terminal_positions[key.to].host)
        return mgi_fail(MGI_ERR_INVALID, "shared tables cannot relay through a third host");
    return mgi_tables_add(&self->plan->chosen->tables, key, hop, weight);
}

static mgi_status_t read_row(reader_t *self, const json_t *object)
{
    mgi_row_key_t key = {0};
    const json_t *bins = NULL, *bin;
    size_t i;
    MGI_TRY(read_terminal(self, object, "at", &key.at));
    MGI_TRY(read_terminal(self, object, "to", &key.to));
    MGI_TRY(mgi_json_index(object, "hops_left", MGI_REQUIRED, MGI_MAX_HOPS + 1, &key.hops_left));
    MGI_TRY(mgi_json_array(object, "bins", MGI_REQUIRED, &bins));
    const mgi_symmetry_t symmetry =
        mgi_symmetry_to_representatives(&self->plan->chosen->hosts, key.at, key.to);
    if (key.at == key.to || key.hops_left == 0)
        return mgi_fail(MGI_ERR_INVALID, "a row needs a hop left, and a destination elsewhere");
    if (symmetry.from[0] != symmetry.to[0] || symmetry.from[1] != symmetry.to[1])
        return mgi_fail(MGI_ERR_INVALID,
                        "shared tables have rows for the first hosts of a shape only");
    json_array_foreach (bins, i, bin)
        MGI_TRY_AT(read_bin(self, key, bin), "bins[%zu]", i);
    return MGI_OK;
}

static mgi_status_t visit_row(void *self, size_t i, const json_t *row)
{
    MGI_TRY_AT(read_row(self, row), "tables[%zu]", i);
    return MGI_OK;
}

static mgi_status_t read_figures(reader_t *self)
{
    mgi_candidate_t *candidate = self->plan->chosen;
    double rate = INFINITY;
    MGI_TRY(mgi_json_number(self->file.root, "rate_gb_per_s", MGI_OPTIONAL, &rate));
    MGI_TRY(mgi_json_number(self->file.root, "upper_bound_gb_per_s", MGI_OPTIONAL,
                            &candidate->upper_bound));
    MGI_TRY(mgi_json_number(self->file.root, "single_path_gb_per_s", MGI_OPTIONAL,
                            &candidate->single_path_rate));
    MGI_TRY(mgi_json_number(self->file.root, "seconds", MGI_OPTIONAL, &self->plan->seconds));
    if (rate != candidate->tables.rate && !(fabs(rate / candidate->tables.rate - 1) < 1e-6))
        return mgi_fail(MGI_ERR_INVALID,
                        "\"rate_gb_per_s\" is %g, and the tables deliver %g; plan again", rate,
                        candidate->tables.rate);
    if (candidate->upper_bound < rate * (1 - 1e-6))
        return mgi_fail(MGI_ERR_INVALID, "\"upper_bound_gb_per_s\" is below the plan's own rate");
    candidate->tables.rate = rate;

    mgi_indexes_t edges = {0};
    MGI_TRY(read_list(self, "bottleneck", MGI_OPTIONAL, self->plan->graph->edges.count, &edges));
    for (uint32_t i = 0; i < edges.count; i++)
        candidate->is_bottleneck[mgi_link_of(&candidate->hosts, edges.items[i])] = true;
    return MGI_OK;
}

static mgi_status_t read_plan(reader_t *self, mgi_topology_t *graph)
{
    const json_t *rows = NULL;
    MGI_TRY(mgi_json_check_format(self->file.root, FORMAT, VERSION));
    MGI_TRY_AT(
        mgi_graph_from_file(graph, &self->file, json_object_get(self->file.root, "topology")), "%s",
        "topology");
    MGI_TRY(mgi_plan_allocate(graph, &self->plan));
    MGI_TRY(read_traffic(self));
    MGI_TRY(read_shapes(self));
    MGI_TRY(mgi_json_array(self->file.root, "tables", MGI_REQUIRED, &rows));
    MGI_TRY(mgi_json_each(&self->file, rows, visit_row, self));
    mgi_tables_seal(&self->plan->chosen->tables);
    MGI_TRY(mgi_tables_measure(&self->plan->chosen->tables));
    return read_figures(self);
}

mgi_status_t mgi_plan_parse(const char *text, size_t bytes, mgi_plan_t **out)
{
    reader_t self = {0};
    if (!text || !out)
        return mgi_fail(MGI_ERR_INVALID, "the plan's text or the place for the plan is NULL");
    if (bytes > MGI_MAX_JSON_FILE_BYTES)
        return mgi_fail(MGI_ERR_INVALID, "a plan has at most %u MiB",
                        MGI_MAX_JSON_FILE_BYTES >> 20);
    MGI_TRY(mgi_json_open(&self.file, text, bytes, 1, NULL));

    mgi_topology_t *graph = NULL;
    mgi_status_t status = mgi_graph_create(&graph);
    if (status == MGI_OK)
        status = read_plan(&self, graph);
    if (status == MGI_OK)
        *out = self.plan;
    else
        mgi_plan_destroy(self.plan);
    mgi_topology_destroy(graph);
    mgi_pool_release(&self.pool);
    json_decref(self.file.root);
    return status;
}

/* Input that is not a JSON object, such as an endless device, gets the small limit. */
static uint32_t plan_limit(const char *head, size_t bytes)
{
    return memchr(head, '{', bytes) ? MGI_MAX_JSON_FILE_BYTES : MGI_MAX_SMALL_FILE_BYTES;
}

mgi_status_t mgi_plan_load(const char *path, mgi_plan_t **out)
{
    if (!path)
        return mgi_fail(MGI_ERR_INVALID, "the plan's path is NULL");
    mgi_pool_t pool = {0};
    char *text;
    size_t bytes;
    mgi_status_t status = mgi_file_read_limited(&pool, path, plan_limit, &text, &bytes);
    if (status == MGI_OK && (status = mgi_plan_parse(text, bytes, out)) != MGI_OK)
        mgi_set_error("%s: %s", path, mgi_last_error());
    mgi_pool_release(&pool);
    return status;
}
