/*
 * A rank's forwarding tables, expanded to whole paths. They have rows for the rank's own host, and
 * for one other host of each shape, so they do not grow with the number of hosts.
 */
#include "control/planner.h"

#include "plan/paths.h"
#include "plan/plan.h"

json_t *mgi_plan_common_tables(const mgi_plan_t *plan)
{
    const mgi_hosts_t *hosts = &plan->chosen->hosts;
    const uint32_t host_count = hosts->is_cut ? plan->graph->hosts.texts.count : 1;
    json_t *shapes = json_array(), *endpoint_hosts = json_array(), *terminals = json_array();
    for (uint32_t host = 0; host < host_count; host++)
        mgi_json_append(&shapes, json_integer(hosts->hosts[host].shape));
    for (uint32_t endpoint = 0; endpoint < plan->traffic.endpoint_count; endpoint++) {
        const mgi_host_position_t position =
            hosts->terminal_positions[plan->traffic.terminal_of[endpoint]];
        mgi_json_append(&endpoint_hosts, json_integer(position.host));
        mgi_json_append(&terminals, json_integer(position.index));
    }
    return json_pack("{s:o, s:o, s:o}", "shapes", shapes, "hosts", endpoint_hosts, "terminals",
                     terminals);
}

/* Another host's endpoints mean nothing in a row that all hosts of its shape share. */
static json_t *describe_path(const mgi_planned_path_t *planned_path, bool is_shared)
{
    json_t *hops_json = json_array();
    for (const mgi_planned_hop_t *hop = planned_path->hops;
         hop < planned_path->hops + planned_path->hop_count; hop++) {
        const bool is_the_only =
            hop + 1 == planned_path->hops + planned_path->hop_count && !json_array_size(hops_json);
        if (is_shared && !hop->own_nic && !is_the_only)
            continue;
        json_t *hop_json = json_pack("{s:b, s:s*, s:s*}", "staged", hop->is_staged, "own_nic",
                                     hop->own_nic, "far_nic", hop->far_nic);
        if (!is_shared)
            mgi_json_set(&hop_json, "next", json_integer(hop->to));
        mgi_json_append(&hops_json, hop_json);
    }
    return json_pack("{s:f, s:o}", "weight", planned_path->share, "hops", hops_json);
}

static void add_rows(const mgi_plan_t *plan, uint32_t at, uint32_t host, json_t **rows)
{
    const mgi_hosts_t *hosts = &plan->chosen->hosts;
    const mgi_host_position_t position = hosts->terminal_positions[at];
    for (uint32_t to = 0; to < mgi_shape_of(hosts, host)->terminals.count; to++) {
        mgi_planned_paths_t planned_paths;
        mgi_plan_list_paths(
            plan, mgi_terminal_endpoint(&plan->traffic, at),
            mgi_terminal_endpoint(&plan->traffic, mgi_host_terminal(hosts, host, to)),
            &planned_paths);
        if (planned_paths.count == 0)
            continue;
        json_t *paths = json_array();
        for (uint32_t i = 0; i < planned_paths.count; i++)
            mgi_json_append(&paths, describe_path(&planned_paths.items[i], host != position.host));
        json_t *row =
            json_pack("{s:i, s:i, s:o}", "at", (int)position.index, "to", (int)to, "paths", paths);
        if (host != position.host)
            mgi_json_set(&row, "shape", json_integer(hosts->hosts[host].shape));
        mgi_json_append(rows, row);
    }
}

json_t *mgi_planned_tables(const mgi_planned_t *planned, uint32_t first, uint32_t count)
{
    const mgi_plan_t *plan = planned->plan;
    json_t *tables = json_copy(planned->common), *rows = json_array();
    for (uint32_t endpoint = first; plan && endpoint < first + count; endpoint++) {
        const mgi_hosts_t *hosts = &plan->chosen->hosts;
        const uint32_t at = plan->traffic.terminal_of[endpoint],
                       own = hosts->terminal_positions[at].host;
        bool is_new = true;
        for (uint32_t earlier = first; earlier < endpoint; earlier++)
            is_new &= plan->traffic.terminal_of[earlier] != at;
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
