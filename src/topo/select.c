#include "topo/select.h"

#include "base/settings.h"

#include <string.h>

/* MGI_NONE matches all. */
typedef struct selector {
    uint32_t kind, one, other;
} selector_t;

static mgi_status_t parse(const mgi_topology_t *graph, const char *text, size_t length,
                          selector_t *selector)
{
    char name[2 * MGI_MAX_NAME_BYTES + 2] = "";
    if (length < sizeof(name))
        memcpy(name, text, length);
    *selector = (selector_t){MGI_NONE, mgi_names_find(&graph->ids, name), MGI_NONE};
    for (uint32_t kind = 0; kind < MGI_EDGE_KINDS; kind++) {
        if (strcmp(name, mgi_edge_kind_names[kind]) == 0)
            *selector = (selector_t){kind, MGI_NONE, MGI_NONE};
    }
    if (selector->kind != MGI_NONE || selector->one != MGI_NONE)
        return MGI_OK;
    /* An id may itself contain commas. */
    for (char *comma = strchr(name, ','); comma; comma = strchr(comma + 1, ',')) {
        *comma = '\0';
        selector->one = mgi_names_find(&graph->ids, name);
        selector->other = mgi_names_find(&graph->ids, comma + 1);
        *comma = ',';
        if (selector->one != MGI_NONE && selector->other != MGI_NONE)
            return MGI_OK;
    }
    return mgi_fail(
        MGI_ERR_INVALID,
        "'%.*s' must be nvlink, pcie, xpi or network, the id of a vertex (such as %s), or "
        "two ids joined by a comma",
        (int)length, text, mgi_graph_id(graph, graph->vertices.count - 1));
}

static bool touches(const mgi_edge_t *edge, uint32_t vertex)
{
    return vertex == MGI_NONE || edge->from == vertex || edge->to == vertex;
}

static bool matches(selector_t selector, const mgi_edge_t *edge)
{
    return (selector.kind == MGI_NONE || selector.kind == edge->kind) &&
           touches(edge, selector.one) && touches(edge, selector.other) &&
           (selector.one == MGI_NONE || selector.one != selector.other);
}

mgi_status_t mgi_select_edges(const mgi_topology_t *graph, const char *text, mgi_pool_t *pool,
                              mgi_indexes_t *edges)
{
    const uint32_t before = edges->count;
    selector_t selector;
    MGI_TRY(parse(graph, text, strlen(text), &selector));
    for (uint32_t i = 0; i < graph->edges.count; i++) {
        if (matches(selector, &graph->edges.items[i]))
            MGI_TRY(mgi_list_push(pool, edges, i));
    }
    if (edges->count == before)
        return mgi_fail(MGI_ERR_INVALID, "the graph has no edge that '%s' names", text);
    return MGI_OK;
}

/* A NIC's rate is its port's, whether or not the port has joined a network yet. */
static bool override_ports(mgi_topology_t *graph, selector_t selector, double rate)
{
    bool any = false;
    for (uint32_t i = 0; i < graph->vertices.count; i++) {
        mgi_vertex_t *nic = &graph->vertices.items[i];
        if (nic->kind == MGI_VERTEX_NIC && selector.kind == MGI_EDGE_NETWORK &&
            (selector.one == MGI_NONE || selector.one == i)) {
            nic->gb_per_s = rate;
            nic->assumed = false;
            any = true;
        }
    }
    return any;
}

static mgi_status_t override(mgi_topology_t *graph, const char *text)
{
    const char *sign = strrchr(text, '=');
    double rate;
    selector_t selector;
    if (!sign || !mgi_parse_real(sign + 1, &rate, NULL))
        return mgi_fail(MGI_ERR_INVALID, "it must be EDGES=GB/s, as in pcie=31.5");
    MGI_TRY(mgi_check_rate(rate));
    MGI_TRY(parse(graph, text, (size_t)(sign - text), &selector));
    if (selector.one != MGI_NONE && selector.other == MGI_NONE &&
        graph->vertices.items[selector.one].kind == MGI_VERTEX_NIC)
        selector.kind = MGI_EDGE_NETWORK;

    bool any = override_ports(graph, selector, rate);
    for (uint32_t i = 0; i < graph->edges.count; i++) {
        mgi_edge_t *edge = &graph->edges.items[i];
        if (!matches(selector, edge))
            continue;
        edge->gb_per_s = rate * (edge->links ? (double)edge->links : 1);
        edge->assumed = false;
        MGI_TRY(mgi_check_rate(edge->gb_per_s));
        any = true;
    }
    return any ? MGI_OK : mgi_fail(MGI_ERR_INVALID, "the graph has no such edge");
}

mgi_status_t mgi_override_rate(mgi_topology_t *graph, const char *text)
{
    MGI_TRY_AT(override(graph, text), "the rate '%s'", text);
    return MGI_OK;
}
