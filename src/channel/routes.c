#include "channel/routes.h"

static mgi_status_t read_nic(mgi_pool_t *pool, const json_t *hop, const char *key, const char **nic)
{
    MGI_TRY(mgi_json_text(hop, key, MGI_OPTIONAL, nic));
    return !*nic || (*nic = mgi_pool_format(pool, "%s", *nic)) ? MGI_OK : MGI_ERR_NO_MEMORY;
}

static mgi_status_t read_way(mgi_routes_t *routes, const json_t *path)
{
    mgi_way_t way = {0};
    const json_t *hops = NULL;
    MGI_TRY(mgi_json_number(path, "weight", MGI_REQUIRED, &way.share));
    MGI_TRY(mgi_json_array(path, "hops", MGI_REQUIRED, &hops));
    if (!(way.share > 0 && way.share < 2) || json_array_size(hops) - 1 >= MGI_MAX_HOPS)
        return mgi_fail(MGI_ERR_CORRUPT, "a path needs a share, and 1 to %d hops", MGI_MAX_HOPS);
    for (; way.leg_count < json_array_size(hops); way.leg_count++) {
        const json_t *hop = json_array_get(hops, way.leg_count);
        mgi_leg_t *leg = &way.legs[way.leg_count];
        MGI_TRY(mgi_json_index(hop, "next", MGI_OPTIONAL, routes->hosts.count, &leg->to));
        MGI_TRY(mgi_json_flag(hop, "staged", &leg->is_staged));
        MGI_TRY(read_nic(&routes->pool, hop, "own_nic", &leg->own_nic));
        MGI_TRY(read_nic(&routes->pool, hop, "far_nic", &leg->far_nic));
    }
    return mgi_list_push(&routes->pool, &routes->ways, way);
}

static mgi_status_t read_row(mgi_routes_t *routes, const json_t *object)
{
    mgi_route_row_t row = {.shape = MGI_NONE, .first_way = routes->ways.count};
    const json_t *paths = NULL;
    MGI_TRY(mgi_json_index(object, "at", MGI_REQUIRED, MGI_NONE, &row.at));
    MGI_TRY(mgi_json_index(object, "to", MGI_REQUIRED, MGI_NONE, &row.to));
    MGI_TRY(mgi_json_index(object, "shape", MGI_OPTIONAL, MGI_NONE, &row.shape));
    MGI_TRY(mgi_json_array(object, "paths", MGI_REQUIRED, &paths));
    for (; row.way_count < json_array_size(paths) && row.way_count < MGI_MAX_WAYS; row.way_count++)
        MGI_TRY(read_way(routes, json_array_get(paths, row.way_count)));
    return mgi_list_push(&routes->pool, &routes->rows, row);
}

mgi_status_t mgi_routes_read(mgi_routes_t *routes, const json_t *tables, int endpoint_count)
{
    mgi_pool_t *pool = &routes->pool;
    const json_t *rows = NULL, *row;
    size_t i;
    MGI_TRY(mgi_json_array(tables, "rows", MGI_OPTIONAL, &rows));
    if (json_array_size(rows) == 0)
        return MGI_OK;
    MGI_TRY(mgi_json_indexes(pool, tables, "shapes", MGI_REQUIRED, MGI_NONE, &routes->shapes));
    MGI_TRY(mgi_json_indexes(pool, tables, "hosts", MGI_REQUIRED, routes->shapes.count,
                             &routes->hosts));
    MGI_TRY(mgi_json_indexes(pool, tables, "stations", MGI_REQUIRED, MGI_NONE, &routes->stations));
    if (routes->hosts.count != (uint32_t)endpoint_count ||
        routes->stations.count != routes->hosts.count)
        return mgi_fail(MGI_ERR_CORRUPT, "the tables are not for %d endpoints", endpoint_count);
    json_array_foreach (rows, i, row)
        MGI_TRY_AT(read_row(routes, row), "rows[%zu]", i);
    return MGI_OK;
}

void mgi_routes_release(mgi_routes_t *routes)
{
    mgi_plan_destroy(routes->own_plan);
    mgi_pool_release(&routes->pool);
    *routes = (mgi_routes_t){0};
}

void mgi_routes_find(const mgi_routes_t *routes, int source, int destination, mgi_ways_t *ways)
{
    ways->count = 0;
    if (routes->plan)
        mgi_plan_ways(routes->plan, (uint32_t)source, (uint32_t)destination, ways);
    for (uint32_t i = 0; i < routes->rows.count && ways->count == 0; i++) {
        const mgi_route_row_t *row = &routes->rows.items[i];
        const uint32_t host = routes->hosts.items[destination];
        if (row->at != routes->stations.items[source] ||
            row->to != routes->stations.items[destination] ||
            row->shape !=
                (host == routes->hosts.items[source] ? MGI_NONE : routes->shapes.items[host]))
            continue;
        for (; ways->count < row->way_count; ways->count++) {
            mgi_way_t *way = &ways->items[ways->count];
            *way = routes->ways.items[row->first_way + ways->count];
            way->legs[way->leg_count - 1].to = (uint32_t)destination;
        }
    }
}
