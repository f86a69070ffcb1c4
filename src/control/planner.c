#include "control/planner.h"

#include "plan/traffic.h"
#include "topo/cluster.h"
#include "topo/locality.h"

#include <stdlib.h>
#include <string.h>

/* The controller serves nobody while it plans. After this time it settles for the per-host plan. */
#define PLANNING_MS 2000

static mgi_status_t add_to_key(mgi_key_t *key, const void *data, size_t bytes)
{
    const mgi_key_t before = *key;
    return mgi_key_derive(&before, data, bytes, key);
}

static mgi_status_t key_of(const mgi_plan_request_t *request, mgi_key_t *key)
{
    mgi_frame_t ends;
    *key = (mgi_key_t){{0}};
    for (uint32_t i = 0; i < request->hosts.count; i++)
        MGI_TRY(add_to_key(key, &request->hosts.items[i].digest, sizeof(mgi_key_t)));
    json_t *endpoints = json_array();
    for (uint32_t i = 0; i < request->endpoints.count; i++)
        mgi_json_append(&endpoints,
                        json_pack("[i, s?, b, b]", (int)request->endpoints.items[i].host,
                                  request->endpoints.items[i].uuid,
                                  request->endpoints.items[i].follows_file,
                                  request->endpoints.items[i].has_fabric));
    MGI_TRY(mgi_frame_of_json(
        MGI_OP_CREATE_CHANNEL,
        json_pack("[o, O?, O?]", endpoints, request->sources, request->destinations), &ends));
    const mgi_status_t status = add_to_key(key, ends.body, ends.bytes);
    free((void *)ends.body);
    return status;
}

/* If any of a host's GPUs cannot use the NVLink domain, all are planned over the network. */
static bool uses_domain(const mgi_plan_request_t *request, uint32_t host)
{
    bool has_any = false;
    for (uint32_t i = 0; i < request->endpoints.count; i++) {
        const mgi_endpoint_view_t *endpoint = &request->endpoints.items[i];
        if (endpoint->host == host && endpoint->uuid && !endpoint->has_fabric)
            return false;
        has_any |= endpoint->host == host && endpoint->has_fabric;
    }
    return has_any;
}

static mgi_status_t merge(mgi_pool_t *pool, const mgi_plan_request_t *request,
                          mgi_topology_t *cluster, mgi_plan_options_t *options)
{
    uint32_t **copies, *placed;
    size_t *vertices;
    MGI_TRY(mgi_pool_new(pool, copies, request->hosts.count));
    MGI_TRY(mgi_pool_new(pool, placed, request->hosts.count));
    MGI_TRY(mgi_pool_new(pool, vertices, request->endpoints.count));
    for (uint32_t i = 0; i < request->hosts.count; i++) {
        const mgi_host_view_t *host = &request->hosts.items[i];
        if (!host->graph)
            return mgi_fail(MGI_ERR_NO_ROUTE, "host %s has no graph", host->name);
        MGI_TRY(mgi_pool_new(pool, copies[i], host->graph->vertices.count));
        MGI_TRY(
            mgi_cluster_add(cluster, host->graph, host->name, uses_domain(request, i), copies[i]));
    }
    for (uint32_t i = 0; i < request->endpoints.count; i++) {
        const mgi_endpoint_view_t endpoint = request->endpoints.items[i];
        const mgi_host_view_t *host = &request->hosts.items[endpoint.host];
        const uint32_t vertex =
            mgi_endpoint_vertex(host->graph, host->name, endpoint.uuid,
                                endpoint.follows_file ? placed[endpoint.host] : MGI_NONE);
        if (vertex == MGI_NONE)
            return mgi_fail(MGI_ERR_NO_ROUTE, "the graph of host %s has no CPU", host->name);
        vertices[i] = copies[endpoint.host][vertex];
        placed[endpoint.host]++;
    }
    options->endpoints = vertices;
    options->endpoint_count = request->endpoints.count;
    return MGI_OK;
}

static mgi_status_t mark(mgi_pool_t *pool, const json_t *list, size_t count, bool **marks)
{
    const json_t *item;
    size_t i;
    MGI_TRY(mgi_pool_new(pool, *marks, count));
    memset(*marks, !list, count);
    json_array_foreach (list, i, item) {
        if (!json_is_integer(item) || (uint64_t)json_integer_value(item) >= count)
            return mgi_fail(MGI_ERR_INVALID, "a source or destination is no endpoint of the job");
        (*marks)[json_integer_value(item)] = true;
    }
    return MGI_OK;
}

static mgi_status_t set_demand(mgi_pool_t *pool, const mgi_plan_request_t *request,
                               mgi_plan_options_t *options)
{
    bool *sends, *receives;
    MGI_TRY(mark(pool, request->sources, request->endpoints.count, &sends));
    MGI_TRY(mark(pool, request->destinations, request->endpoints.count, &receives));
    return mgi_demand_of_roles(pool, sends, receives, request->endpoints.count, options);
}

static mgi_status_t make_plan(const mgi_plan_request_t *request, mgi_plan_t **plan)
{
    mgi_plan_options_t options = {sizeof(options), .timeout_ms = PLANNING_MS};
    mgi_pool_t pool = {0};
    mgi_topology_t *cluster;
    MGI_TRY(mgi_graph_create(&cluster));
    mgi_status_t status = merge(&pool, request, cluster, &options);
    if (status == MGI_OK)
        status = set_demand(&pool, request, &options);
    if (status == MGI_OK)
        status = mgi_plan_create(cluster, &options, plan);
    mgi_topology_destroy(cluster);
    mgi_pool_release(&pool);
    return status;
}

static void clear(mgi_planned_t *planned)
{
    mgi_plan_destroy(planned->plan);
    json_decref(planned->common);
    *planned = (mgi_planned_t){0};
}

const mgi_planned_t *mgi_planner_find(mgi_planner_t *planner, const mgi_key_t *key)
{
    for (mgi_planned_t *at = planner->kept; at < planner->kept + MGI_KEPT_PLANS; at++) {
        if (at->used_at && memcmp(&at->key, key, sizeof(*key)) == 0) {
            at->used_at = ++planner->clock;
            return at;
        }
    }
    return NULL;
}

mgi_status_t mgi_planner_plan(mgi_planner_t *planner, const mgi_plan_request_t *request,
                              const mgi_planned_t **planned)
{
    mgi_key_t key;
    MGI_TRY(key_of(request, &key));
    if ((*planned = mgi_planner_find(planner, &key))) {
        planner->reused++;
        return MGI_OK;
    }
    mgi_planned_t *oldest = planner->kept;
    for (mgi_planned_t *at = planner->kept; at < planner->kept + MGI_KEPT_PLANS; at++)
        oldest = at->used_at < oldest->used_at ? at : oldest;
    clear(oldest);
    *oldest = (mgi_planned_t){.key = key, .used_at = ++planner->clock};
    *planned = oldest;

    mgi_plan_summary_t summary = MGI_PLAN_SUMMARY_INIT;
    if (make_plan(request, &oldest->plan) != MGI_OK) {
        oldest->common = json_pack("{s:s}", "note", mgi_last_error());
        return MGI_OK;
    }
    mgi_plan_summarize(oldest->plan, &summary);
    oldest->rate = summary.rate_gb_per_s;
    oldest->common = mgi_plan_common_tables(oldest->plan);
    planner->made++;
    return MGI_OK;
}

void mgi_planner_free(mgi_planner_t *planner)
{
    for (int i = 0; i < MGI_KEPT_PLANS; i++)
        clear(&planner->kept[i]);
}
