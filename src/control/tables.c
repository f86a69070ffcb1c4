/*
 * A rank's forwarding tables, as they are delivered. They have rows for its own host, and for one
 * other host of each shape, so they do not grow with the number of hosts.
 */
#include "control/planner.h"

#include "plan/plan.h"

json_t *mgi_plan_places(const mgi_plan_t *plan)
{
    const mgi_hosts_t *hosts = &plan->chosen->hosts;
    const uint32_t host_count = hosts->is_cut ? plan->graph->hosts.texts.count : 1;
    json_t *shapes = json_array(), *places = json_array(), *stations = json_array();
    for (uint32_t host = 0; host < host_count; host++)
        mgi_json_append(&shapes, json_integer(hosts->hosts[host].shape));
    for (uint32_t endpoint = 0; endpoint < plan->traffic.endpoint_count; endpoint++) {
        const mgi_place_t place = hosts->station_places[plan->traffic.station_of[endpoint]];
        mgi_json_append(&places, json_integer(place.host));
        mgi_json_append(&stations, json_integer(place.index));
    }
    return json_pack("{s:o, s:o, s:o}", "shapes", shapes, "hosts", places, "stations", stations);
}

static json_t *describe_bin(const mgi_plan_t *plan, const mgi_row_t *row)
{
    const mgi_topology_t *graph = plan->graph;
    const mgi_place_t *places = plan->chosen->hosts.station_places;
    const char *own_nic = NULL, *far_nic = NULL;
    size_t edges[MGI_MAX_HOP_EDGES] = {0};
    const uint32_t next = mgi_row_read(&plan->chosen->tables, row, edges);
    bool is_staged = false;
    for (uint32_t i = 0; i < row->bin->edge_count; i++) {
        const mgi_edge_t *edge = &graph->edges.items[edges[i]];
        const mgi_vertex_t *from = &graph->vertices.items[edge->from];
        const mgi_vertex_t *to = &graph->vertices.items[edge->to];
        is_staged |= i > 0 && from->kind == MGI_VERTEX_CPU;
        if (edge->kind == MGI_EDGE_NETWORK && from->kind == MGI_VERTEX_NIC)
            own_nic = mgi_vertex_short_id(from);
        if (edge->kind == MGI_EDGE_NETWORK && to->kind == MGI_VERTEX_NIC)
            far_nic = mgi_vertex_short_id(to);
    }
    return json_pack("{s:i, s:f, s:b, s:s*, s:s*}", "next", (int)places[next].index, "weight",
                     row->bin->weight, "staged", is_staged, "own_nic", own_nic, "far_nic", far_nic);
}

static void add_rows(const mgi_plan_t *plan, uint32_t at, uint32_t host, json_t **rows)
{
    const mgi_hosts_t *hosts = &plan->chosen->hosts;
    const mgi_place_t place = hosts->station_places[at];
    for (uint32_t i = 0; i < mgi_shape_of(hosts, host)->stations.count * MGI_MAX_HOPS; i++) {
        const mgi_row_key_t key = {at, mgi_host_station(hosts, host, i / MGI_MAX_HOPS),
                                   MGI_MAX_HOPS - i % MGI_MAX_HOPS};
        mgi_row_t row = mgi_tables_find(&plan->chosen->tables, key);
        if (row.bin == row.end)
            continue;
        json_t *bins = json_array();
        for (; row.bin != row.end; row.bin++)
            mgi_json_append(&bins, describe_bin(plan, &row));
        mgi_json_append(
            rows,
            json_pack("{s:i, s:o*, s:i, s:i, s:o}", "at", (int)place.index, "shape",
                      host == place.host ? NULL : json_integer(hosts->hosts[host].shape), "to",
                      (int)(i / MGI_MAX_HOPS), "hops_left", (int)key.hops_left, "bins", bins));
    }
}

json_t *mgi_planned_tables(const mgi_planned_t *planned, uint32_t first, uint32_t count)
{
    const mgi_plan_t *plan = planned->plan;
    json_t *tables = json_copy(planned->common), *rows = json_array();
    for (uint32_t endpoint = first; plan && endpoint < first + count; endpoint++) {
        const mgi_hosts_t *hosts = &plan->chosen->hosts;
        const uint32_t at = plan->traffic.station_of[endpoint],
                       own = hosts->station_places[at].host;
        bool is_new = true;
        for (uint32_t earlier = first; earlier < endpoint; earlier++)
            is_new &= plan->traffic.station_of[earlier] != at;
        if (is_new)
            add_rows(plan, at, own, &rows);
        for (uint32_t i = 0; is_new && i < hosts->shapes.count; i++) {
            const mgi_host_shape_t *shape = &hosts->shapes.items[i];
            if (shape->hosts[0] != own || shape->host_count > 1)
                add_rows(plan, at, shape->hosts[shape->hosts[0] == own], &rows);
        }
    }
    mgi_json_set(&tables, "rows", rows);
    return tables;
}
