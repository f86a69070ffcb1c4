#include "topo/graph.h"

#include "base/sized.h"

#include <mgi/hash.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *const mgi_vertex_kind_names[MGI_VERTEX_KINDS] = {"gpu",      "cpu", "pcie_switch",
                                                             "nvswitch", "nic", "network"};
const char *const mgi_edge_kind_names[MGI_EDGE_KINDS] = {"nvlink", "pcie", "xpi", "network"};

mgi_status_t mgi_graph_create(mgi_topology_t **out)
{
    mgi_topology_t *graph = calloc(1, sizeof(*graph));
    if (!graph)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a topology");
    atomic_init(&graph->references, 1);
    *out = graph;
    return MGI_OK;
}

mgi_topology_t *mgi_graph_retain(const mgi_topology_t *graph)
{
    mgi_topology_t *held = (mgi_topology_t *)graph;
    atomic_fetch_add(&held->references, 1);
    return held;
}

void mgi_topology_destroy(mgi_topology_t *topology)
{
    if (topology && atomic_fetch_sub(&topology->references, 1) == 1) {
        mgi_pool_release(&topology->pool);
        free(topology);
    }
}

mgi_status_t mgi_check_rate(double gb_per_s)
{
    if (gb_per_s >= MGI_LOWEST_RATE && gb_per_s <= MGI_HIGHEST_RATE)
        return MGI_OK;
    return mgi_fail(MGI_ERR_INVALID, "the rate is %g GB/s; it must be from %g to %g", gb_per_s,
                    MGI_LOWEST_RATE, MGI_HIGHEST_RATE);
}

/* Returns the length of the character at `at`, or 0 if it is bad UTF-8 or not allowed in names. */
static size_t character_bytes(const unsigned char *at)
{
    static const uint32_t lowest[] = {0, 0x20, 0xa0, 0x800, 0x10000};
    const size_t bytes = *at < 0x80 ? 1 : *at < 0xc0 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    uint32_t code = bytes > 1 ? *at & (0xffU >> bytes) : *at;
    for (size_t i = 1; i < bytes; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3fU);
    }
    const bool is_reserved = code == 0x7f || (code >= 0xd800 && code <= 0xdfff) || code == 0xfffe ||
                             code == 0xffff || code > 0x10ffff;
    return code < lowest[bytes] || is_reserved ? 0 : bytes;
}

static mgi_status_t check_text(const char *what, const char *text, size_t max_bytes)
{
    size_t length = 0;
    for (size_t step; text[length]; length += step) {
        if (!(step = character_bytes((const unsigned char *)text + length)))
            return mgi_fail(MGI_ERR_INVALID,
                            "%s has a control character or bad UTF-8 at byte %zu; remove it", what,
                            length + 1);
    }
    if (length == 0 || length > max_bytes)
        return mgi_fail(MGI_ERR_INVALID, "%s has %zu bytes; it must have 1 to %zu", what, length,
                        max_bytes);
    return MGI_OK;
}

mgi_status_t mgi_check_name(const char *what, const char *name)
{
    return check_text(what, name, MGI_MAX_NAME_BYTES);
}

/* Replaces a borrowed name with the graph's own copy. */
static mgi_status_t copy_name(mgi_topology_t *graph, const char *what, const char **name)
{
    if (!*name)
        return MGI_OK;
    MGI_TRY(mgi_check_name(what, *name));
    *name = mgi_pool_copy(&graph->pool, *name, strlen(*name) + 1, 1);
    return *name ? MGI_OK : MGI_ERR_NO_MEMORY;
}

static mgi_status_t intern_host(mgi_topology_t *graph, const char **name, uint32_t *host)
{
    *host = *name ? mgi_names_find(&graph->hosts, *name) : MGI_NONE;
    if (*name && *host == MGI_NONE) {
        *host = graph->hosts.texts.count;
        MGI_TRY(copy_name(graph, "the host", name));
        MGI_TRY(mgi_names_add(&graph->pool, &graph->hosts, *name));
    }
    if (*name)
        *name = graph->hosts.texts.items[*host];
    return MGI_OK;
}

static mgi_status_t copy_names(mgi_topology_t *graph, mgi_vertex_t *vertex)
{
    MGI_TRY(copy_name(graph, "the id", &vertex->id));
    MGI_TRY(copy_name(graph, "the bus id", &vertex->bus_id));
    MGI_TRY(copy_name(graph, "the model", &vertex->model));
    MGI_TRY(copy_name(graph, "the UUID", &vertex->uuid));
    MGI_TRY(copy_name(graph, "the interface", &vertex->netdev));
    MGI_TRY(copy_name(graph, "the reason", &vertex->why_not_gpudirect));
    const char **slices = NULL;
    if (vertex->slice_count)
        MGI_TRY(mgi_pool_new(&graph->pool, slices, vertex->slice_count));
    for (size_t i = 0; i < vertex->slice_count; i++) {
        slices[i] = vertex->slices[i];
        MGI_TRY(copy_name(graph, "a slice", &slices[i]));
    }
    vertex->slices = slices;
    return MGI_OK;
}

mgi_status_t mgi_graph_add_vertex(mgi_topology_t *graph, const mgi_vertex_t *vertex,
                                  uint32_t *index)
{
    if (graph->vertices.count == MGI_MAX_VERTICES)
        return mgi_fail(MGI_ERR_INVALID, "a graph has at most %u vertices", MGI_MAX_VERTICES);
    mgi_vertex_t copy = *vertex;
    copy.struct_size = sizeof(copy);
    copy.gpudirect = NULL;
    copy.gpudirect_count = 0;
    if (copy.kind == MGI_VERTEX_NETWORK)
        copy.host = NULL;
    if (copy.kind != MGI_VERTEX_CPU)
        copy.numa_node = -1;

    uint32_t host;
    MGI_TRY(copy_names(graph, &copy));
    MGI_TRY(intern_host(graph, &copy.host, &host));
    if (copy.gb_per_s != 0)
        MGI_TRY(mgi_check_rate(copy.gb_per_s));
    if (mgi_names_find(&graph->ids, copy.id) != MGI_NONE)
        return mgi_fail(MGI_ERR_INVALID, "two vertices have the id '%s'; rename one", copy.id);

    if (index)
        *index = graph->vertices.count;
    MGI_TRY(mgi_names_add(&graph->pool, &graph->ids, copy.id));
    MGI_TRY(mgi_list_push(&graph->pool, &graph->vertex_hosts, host));
    return mgi_list_push(&graph->pool, &graph->vertices, copy);
}

static uint64_t edge_hash(size_t from, size_t to)
{
    return mgi_hash((uint64_t)from << 32 | to);
}

uint32_t mgi_graph_find_edge(const mgi_topology_t *graph, size_t from, size_t to,
                             mgi_edge_kind_t kind)
{
    const uint64_t hash = edge_hash(from, to);
    MGI_EACH_MATCH (index, &graph->edge_index, hash) {
        const mgi_edge_t *edge = &graph->edges.items[index];
        if (edge->from == from && edge->to == to && edge->kind == kind)
            return index;
    }
    return MGI_NONE;
}

static mgi_status_t check_edge(const mgi_topology_t *graph, const mgi_edge_t *edge)
{
    if (graph->edges.count == MGI_MAX_EDGES)
        return mgi_fail(MGI_ERR_INVALID, "a graph has at most %u edges", MGI_MAX_EDGES);
    if (edge->from == edge->to)
        return mgi_fail(MGI_ERR_INVALID, "an edge must join two different vertices");
    if (edge->links > MGI_MAX_BONDED_LINKS)
        return mgi_fail(MGI_ERR_INVALID, "at most %d links can be bonded", MGI_MAX_BONDED_LINKS);
    if (mgi_graph_find_edge(graph, edge->from, edge->to, edge->kind) != MGI_NONE)
        return mgi_fail(MGI_ERR_INVALID,
                        "there is a %s edge already; make the two one, and add up their rates",
                        mgi_edge_kind_names[edge->kind]);
    return mgi_check_rate(edge->gb_per_s);
}

mgi_status_t mgi_graph_add_edge(mgi_topology_t *graph, mgi_edge_t edge)
{
    edge.struct_size = sizeof(edge);
    MGI_TRY_AT(check_edge(graph, &edge), "from %s to %s", mgi_graph_id(graph, edge.from),
               mgi_graph_id(graph, edge.to));
    MGI_TRY(mgi_list_push(&graph->pool, &graph->edges, edge));
    return mgi_index_add(&graph->pool, &graph->edge_index, edge_hash(edge.from, edge.to));
}

mgi_status_t mgi_graph_join(mgi_topology_t *graph, mgi_edge_t edge)
{
    mgi_edge_t reverse = edge;
    reverse.from = edge.to;
    reverse.to = edge.from;
    MGI_TRY(mgi_graph_add_edge(graph, edge));
    return mgi_graph_add_edge(graph, reverse);
}

mgi_status_t mgi_graph_set_gpudirect(mgi_topology_t *graph, uint32_t nic, const uint32_t *gpus,
                                     uint32_t count)
{
    mgi_vertex_t *vertex = &graph->vertices.items[nic];
    if (count == 0)
        return MGI_OK;
    if (!vertex->rdma)
        return mgi_fail(MGI_ERR_INVALID,
                        "GPUDirect needs a NIC with RDMA; set \"rdma\", or empty \"gpudirect\"");
    size_t *list;
    MGI_TRY(mgi_pool_new(&graph->pool, list, count));
    for (uint32_t i = 0; i < count; i++) {
        if (graph->vertices.items[gpus[i]].kind != MGI_VERTEX_GPU ||
            graph->vertex_hosts.items[gpus[i]] != graph->vertex_hosts.items[nic])
            return mgi_fail(MGI_ERR_INVALID, "\"gpudirect\" has '%s', which is no GPU of its host",
                            mgi_graph_id(graph, gpus[i]));
        list[i] = gpus[i];
    }
    vertex->gpudirect = list;
    vertex->gpudirect_count = count;
    vertex->why_not_gpudirect = NULL;
    return MGI_OK;
}

mgi_status_t mgi_graph_note(mgi_topology_t *graph, const char *format, ...)
{
    mgi_text_t text;
    mgi_text_clear(&text);
    va_list arguments;
    va_start(arguments, format);
    mgi_text_add_list(&text, format, arguments);
    va_end(arguments);
    for (size_t i = 0, step; i < text.length; i += step ? step : 1) {
        if (!(step = character_bytes((const unsigned char *)text.data + i)))
            text.data[i] = '?';
    }
    if (mgi_names_find(&graph->notes, text.data) != MGI_NONE)
        return MGI_OK;
    const char *note = mgi_pool_copy(&graph->pool, text.data, text.length + 1, 1);
    return note ? mgi_names_add(&graph->pool, &graph->notes, note) : MGI_ERR_NO_MEMORY;
}

const char *mgi_vertex_short_id(const mgi_vertex_t *vertex)
{
    const size_t length = vertex->host ? strlen(vertex->host) : 0;
    const bool has_prefix = length && strncmp(vertex->id, vertex->host, length) == 0 &&
                            vertex->id[length] == '/' && vertex->id[length + 1];
    return has_prefix ? vertex->id + length + 1 : vertex->id;
}

mgi_status_t mgi_topology_vertex(const mgi_topology_t *topology, size_t index, mgi_vertex_t *vertex)
{
    if (!topology)
        return mgi_fail(MGI_ERR_INVALID, "the topology is NULL");
    if (index >= topology->vertices.count)
        return MGI_END;
    return mgi_sized_write(vertex, &topology->vertices.items[index], sizeof(*vertex),
                           "mgi_vertex_t");
}

mgi_status_t mgi_topology_edge(const mgi_topology_t *topology, size_t index, mgi_edge_t *edge)
{
    if (!topology)
        return mgi_fail(MGI_ERR_INVALID, "the topology is NULL");
    if (index >= topology->edges.count)
        return MGI_END;
    return mgi_sized_write(edge, &topology->edges.items[index], sizeof(*edge), "mgi_edge_t");
}

static bool is_uuid(const char *known, const char *uuid)
{
    const bool has_prefix = strncmp(known, "GPU-", 4) == 0 || strncmp(known, "MIG-", 4) == 0;
    return strcasecmp(known, uuid) == 0 || (has_prefix && strcasecmp(known + 4, uuid) == 0);
}

static bool has_uuid(const mgi_vertex_t *vertex, const char *uuid)
{
    for (size_t i = 0; i < vertex->slice_count; i++) {
        if (is_uuid(vertex->slices[i], uuid))
            return true;
    }
    return vertex->uuid && is_uuid(vertex->uuid, uuid);
}

mgi_status_t mgi_topology_find(const mgi_topology_t *topology, const char *name, size_t *vertex)
{
    if (!topology || !name || !vertex)
        return mgi_fail(MGI_ERR_INVALID, "the topology, the name or the result is NULL");
    uint32_t found = mgi_names_find(&topology->ids, name);
    for (uint32_t i = 0; found == MGI_NONE && i < topology->vertices.count; i++) {
        if (has_uuid(&topology->vertices.items[i], name))
            found = i;
    }
    if (found == MGI_NONE)
        return mgi_fail(MGI_ERR_INVALID, "no vertex has the id or UUID '%s'", name);
    *vertex = found;
    return MGI_OK;
}

const char *mgi_topology_note(const mgi_topology_t *topology, size_t index)
{
    return topology && index < topology->notes.texts.count ? topology->notes.texts.items[index]
                                                           : NULL;
}
