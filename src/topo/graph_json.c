#include "topo/graph_json.h"

#include <string.h>

#define FORMAT "mgi-topology"
#define VERSION 1
#define MAX_NOTES 65536

static mgi_status_t read_kind(const json_t *object, const char *const *names, unsigned count,
                              unsigned *kind)
{
    const char *name = "";
    if (!json_is_object(object))
        return mgi_fail(MGI_ERR_INVALID, "it must be an object");
    MGI_TRY(mgi_json_text(object, "kind", MGI_REQUIRED, &name));
    for (*kind = 0; *kind < count; ++*kind) {
        if (strcmp(name, names[*kind]) == 0)
            return MGI_OK;
    }
    mgi_text_t known;
    mgi_text_clear(&known);
    for (unsigned i = 0; i < count; i++)
        mgi_text_add(&known, "%s%s", i ? ", " : "", names[i]);
    return mgi_fail(MGI_ERR_INVALID, "\"kind\" is '%s'; it must be one of %s", name, known.data);
}

static mgi_status_t read_texts(mgi_pool_t *scratch, const json_t *object, const char *key,
                               const char ***texts, size_t *count)
{
    const json_t *array = NULL;
    MGI_TRY(mgi_json_array(object, key, MGI_OPTIONAL, &array));
    *count = json_array_size(array);
    if (*count)
        MGI_TRY(mgi_pool_new(scratch, *texts, *count));
    for (size_t i = 0; i < *count; i++) {
        if (!((*texts)[i] = json_string_value(json_array_get(array, i))))
            return mgi_fail(MGI_ERR_INVALID, "%s[%zu] must be a string", key, i);
    }
    return MGI_OK;
}

static mgi_status_t read_nic(const json_t *object, mgi_vertex_t *nic)
{
    bool rdma = false, down = false, assumed = false;
    MGI_TRY(mgi_json_flag(object, "rdma", &rdma));
    MGI_TRY(mgi_json_flag(object, "down", &down));
    MGI_TRY(mgi_json_flag(object, "assumed", &assumed));
    nic->rdma = rdma;
    nic->down = down;
    nic->assumed = assumed;
    MGI_TRY(mgi_json_number(object, "gb_per_s", MGI_OPTIONAL, &nic->gb_per_s));
    MGI_TRY(mgi_json_text(object, "netdev", MGI_OPTIONAL, &nic->netdev));
    return mgi_json_text(object, "why_not_gpudirect", MGI_OPTIONAL, &nic->why_not_gpudirect);
}

/* A device that names no host is on the host that prefixes its id, or else on h0. */
static const char *implied_host(mgi_pool_t *scratch, const char *id)
{
    const size_t length = strcspn(id, "/");
    return id[length] && length ? mgi_pool_format(scratch, "%.*s", (int)length, id) : "h0";
}

static mgi_status_t read_vertex(mgi_topology_t *graph, mgi_pool_t *scratch, const json_t *object)
{
    mgi_vertex_t vertex = {.id = ""};
    unsigned kind;
    uint32_t numa_node = MGI_NONE;
    const char **slices = NULL;
    bool spans_hosts = false;
    MGI_TRY(read_kind(object, mgi_vertex_kind_names, MGI_VERTEX_KINDS, &kind));
    MGI_TRY(mgi_json_text(object, "id", MGI_REQUIRED, &vertex.id));
    MGI_TRY(mgi_json_text(object, "bus_id", MGI_OPTIONAL, &vertex.bus_id));
    if (kind == MGI_VERTEX_NVSWITCH)
        MGI_TRY(mgi_json_flag(object, "spans_hosts", &spans_hosts));
    if (kind != MGI_VERTEX_NETWORK && !spans_hosts) {
        MGI_TRY(mgi_json_text(object, "host", MGI_OPTIONAL, &vertex.host));
        if (!vertex.host && !(vertex.host = implied_host(scratch, vertex.id)))
            return MGI_ERR_NO_MEMORY;
    }
    if (kind == MGI_VERTEX_CPU)
        MGI_TRY(mgi_json_index(object, "numa_node", MGI_OPTIONAL, INT32_MAX, &numa_node));
    if (kind == MGI_VERTEX_NIC)
        MGI_TRY(read_nic(object, &vertex));
    if (kind == MGI_VERTEX_GPU) {
        MGI_TRY(mgi_json_text(object, "model", MGI_OPTIONAL, &vertex.model));
        MGI_TRY(mgi_json_text(object, "uuid", MGI_OPTIONAL, &vertex.uuid));
        MGI_TRY(read_texts(scratch, object, "slices", &slices, &vertex.slice_count));
    }
    vertex.kind = (mgi_vertex_kind_t)kind;
    vertex.numa_node = numa_node == MGI_NONE ? -1 : (int)numa_node;
    vertex.slices = slices;
    return mgi_graph_add_vertex(graph, &vertex, NULL);
}

static mgi_status_t find_vertex(const mgi_topology_t *graph, const char *key, const char *id,
                                uint32_t *vertex)
{
    *vertex = mgi_names_find(&graph->ids, id);
    if (*vertex == MGI_NONE)
        return mgi_fail(MGI_ERR_INVALID, "\"%s\" has '%s', and no vertex has that id", key, id);
    return MGI_OK;
}

static mgi_status_t read_gpudirect(mgi_topology_t *graph, mgi_pool_t *scratch, uint32_t nic,
                                   const json_t *object)
{
    const char **ids = NULL;
    size_t count;
    uint32_t *gpus;
    MGI_TRY(read_texts(scratch, object, "gpudirect", &ids, &count));
    MGI_TRY(mgi_pool_new(scratch, gpus, count));
    for (size_t i = 0; i < count; i++)
        MGI_TRY(find_vertex(graph, "gpudirect", ids[i], &gpus[i]));
    return mgi_graph_set_gpudirect(graph, nic, gpus, (uint32_t)count);
}

static mgi_status_t read_end(const mgi_topology_t *graph, const json_t *object, const char *key,
                             size_t *end)
{
    const char *id = "";
    uint32_t vertex;
    MGI_TRY(mgi_json_text(object, key, MGI_REQUIRED, &id));
    MGI_TRY(find_vertex(graph, key, id, &vertex));
    *end = vertex;
    return MGI_OK;
}

static mgi_status_t read_edge(mgi_topology_t *graph, const json_t *object)
{
    mgi_edge_t edge = {0};
    unsigned kind;
    uint32_t links = 0;
    bool assumed = false;
    MGI_TRY(read_kind(object, mgi_edge_kind_names, MGI_EDGE_KINDS, &kind));
    MGI_TRY(read_end(graph, object, "from", &edge.from));
    MGI_TRY(read_end(graph, object, "to", &edge.to));
    MGI_TRY(mgi_json_number(object, "gb_per_s", MGI_REQUIRED, &edge.gb_per_s));
    MGI_TRY(mgi_json_index(object, "links", MGI_OPTIONAL, MGI_MAX_BONDED_LINKS + 1, &links));
    MGI_TRY(mgi_json_flag(object, "assumed", &assumed));
    edge.kind = (mgi_edge_kind_t)kind;
    edge.links = links;
    edge.assumed = assumed;
    return mgi_graph_add_edge(graph, edge);
}

static mgi_status_t visit_vertex(void *graph, size_t i, const json_t *item)
{
    mgi_pool_t scratch = {0};
    const mgi_status_t status = read_vertex(graph, &scratch, item);
    mgi_pool_release(&scratch);
    MGI_TRY_AT(status, "vertices[%zu]", i);
    return MGI_OK;
}

static mgi_status_t visit_gpudirect(void *context, size_t i, const json_t *item)
{
    mgi_topology_t *graph = context;
    mgi_pool_t scratch = {0};
    if (graph->vertices.items[i].kind != MGI_VERTEX_NIC)
        return MGI_OK;
    const mgi_status_t status = read_gpudirect(graph, &scratch, (uint32_t)i, item);
    mgi_pool_release(&scratch);
    MGI_TRY_AT(status, "vertices[%zu]", i);
    return MGI_OK;
}

static mgi_status_t visit_edge(void *graph, size_t i, const json_t *item)
{
    MGI_TRY_AT(read_edge(graph, item), "edges[%zu]", i);
    return MGI_OK;
}

static mgi_status_t visit_note(void *graph, size_t i, const json_t *item)
{
    if (!json_is_string(item))
        return mgi_fail(MGI_ERR_INVALID, "notes[%zu] must be a string", i);
    return mgi_graph_note(graph, "%s", json_string_value(item));
}

mgi_status_t mgi_graph_from_file(mgi_topology_t *graph, const mgi_json_file_t *file,
                                 const json_t *object)
{
    const json_t *vertices, *edges, *notes;
    MGI_TRY(mgi_json_check_format(object, FORMAT, VERSION));
    MGI_TRY(
        mgi_json_file_array(file, object, "vertices", MGI_REQUIRED, MGI_MAX_VERTICES, &vertices));
    MGI_TRY(mgi_json_file_array(file, object, "edges", MGI_REQUIRED, MGI_MAX_EDGES, &edges));
    MGI_TRY(mgi_json_file_array(file, object, "notes", MGI_OPTIONAL, MAX_NOTES, &notes));
    if (mgi_json_length(file, vertices) == 0)
        return mgi_fail(MGI_ERR_INVALID, "\"vertices\" is empty; a graph needs at least one");
    MGI_TRY(mgi_json_each(file, vertices, visit_vertex, graph));
    MGI_TRY(mgi_json_each(file, vertices, visit_gpudirect, graph));
    MGI_TRY(mgi_json_each(file, edges, visit_edge, graph));
    return mgi_json_each(file, notes, visit_note, graph);
}

mgi_status_t mgi_graph_from_json(mgi_topology_t *graph, const json_t *object)
{
    return mgi_graph_from_file(graph, NULL, object);
}

static json_t *write_texts(const char *const *texts, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        mgi_json_append(&array, json_string(texts[i]));
    return array;
}

static void write_nic(const mgi_topology_t *graph, const mgi_vertex_t *nic, json_t **object)
{
    json_t *gpus = json_array();
    for (size_t i = 0; i < nic->gpudirect_count; i++)
        mgi_json_append(&gpus, json_string(mgi_graph_id(graph, nic->gpudirect[i])));
    mgi_json_set(object, "rdma", json_boolean(nic->rdma));
    mgi_json_set(object, "gpudirect", gpus);
    if (nic->why_not_gpudirect)
        mgi_json_set(object, "why_not_gpudirect", json_string(nic->why_not_gpudirect));
    if (nic->down)
        mgi_json_set(object, "down", json_true());
    if (nic->gb_per_s != 0)
        mgi_json_set(object, "gb_per_s", json_real(nic->gb_per_s));
    if (nic->assumed)
        mgi_json_set(object, "assumed", json_true());
}

static json_t *write_vertex(const mgi_topology_t *graph, const mgi_vertex_t *vertex)
{
    json_t *object = json_pack("{s:s, s:s, s:s*, s:s*, s:s*, s:s*, s:s*}", "id", vertex->id, "kind",
                               mgi_vertex_kind_names[vertex->kind], "host", vertex->host, "bus_id",
                               vertex->bus_id, "model", vertex->model, "uuid", vertex->uuid,
                               "netdev", vertex->netdev);
    if (vertex->numa_node >= 0)
        mgi_json_set(&object, "numa_node", json_integer(vertex->numa_node));
    if (vertex->slice_count)
        mgi_json_set(&object, "slices", write_texts(vertex->slices, vertex->slice_count));
    if (mgi_vertex_is_domain(vertex))
        mgi_json_set(&object, "spans_hosts", json_true());
    if (vertex->kind == MGI_VERTEX_NIC)
        write_nic(graph, vertex, &object);
    return object;
}

static json_t *write_edge(const mgi_topology_t *graph, const mgi_edge_t *edge)
{
    json_t *object = json_pack("{s:s, s:s, s:s, s:f}", "from", mgi_graph_id(graph, edge->from),
                               "to", mgi_graph_id(graph, edge->to), "kind",
                               mgi_edge_kind_names[edge->kind], "gb_per_s", edge->gb_per_s);
    if (edge->links)
        mgi_json_set(&object, "links", json_integer((json_int_t)edge->links));
    if (edge->assumed)
        mgi_json_set(&object, "assumed", json_true());
    return object;
}

json_t *mgi_graph_to_json(const mgi_topology_t *graph)
{
    json_t *vertices = json_array(), *edges = json_array();
    for (uint32_t i = 0; i < graph->vertices.count; i++)
        mgi_json_append(&vertices, write_vertex(graph, &graph->vertices.items[i]));
    for (uint32_t i = 0; i < graph->edges.count; i++)
        mgi_json_append(&edges, write_edge(graph, &graph->edges.items[i]));

    json_t *object = json_pack("{s:s, s:i}", "format", FORMAT, "version", VERSION);
    mgi_json_set(&object, "vertices", vertices);
    mgi_json_set(&object, "edges", edges);
    if (graph->notes.texts.count)
        mgi_json_set(&object, "notes",
                     write_texts(graph->notes.texts.items, graph->notes.texts.count));
    return object;
}
