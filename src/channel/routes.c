#include "channel/routes.h"

static mgi_status_t read_nic(mgi_pool_t *pool, const json_t *hop_json, const char *key,
                             const char **nic)
{
    MGI_TRY(mgi_json_text(hop_json, key, MGI_OPTIONAL, nic));
    return !*nic || (*nic = mgi_pool_format(pool, "%s", *nic)) ? MGI_OK : MGI_ERR_NO_MEMORY;
}

static mgi_status_t read_path(mgi_routes_t *routes, const json_t *path)
{
    mgi_planned_path_t planned_path = {0};
    const json_t *hops_json = NULL;
    MGI_TRY(mgi_json_number(path, "weight", MGI_REQUIRED, &planned_path.share));
    MGI_TRY(mgi_json_array(path, "hops", MGI_REQUIRED, &hops_json));
    if (!(planned_path.share > 0 && planned_path.share < 2) ||
        json_array_size(hops_json) - 1 >= MGI_MAX_HOPS)
        return mgi_fail(MGI_ERR_CORRUPT, "a path needs a share, and 1 to %d hops", MGI_MAX_HOPS);
    for (; planned_path.hop_count < json_array_size(hops_json); planned_path.hop_count++) {
        const json_t *hop_json = json_array_get(hops_json, planned_path.hop_count);
        mgi_planned_hop_t *hop = &planned_path.hops[planned_path.hop_count];
        MGI_TRY(mgi_json_index(hop_json, "next", MGI_OPTIONAL, routes->hosts.count, &hop->to));
        MGI_TRY(mgi_json_flag(hop_json, "staged", &hop->is_staged));
        MGI_TRY(read_nic(&routes->pool, hop_json, "own_nic", &hop->own_nic));
        MGI_TRY(read_nic(&routes->pool, hop_json, "far_nic", &hop->far_nic));
    }
    return mgi_list_push(&routes->pool, &routes->planned_paths, planned_path);
}

static mgi_status_t read_row(mgi_routes_t *routes, const json_t *object)
{
    mgi_route_row_t row = {.shape = MGI_NONE, .first_path = routes->planned_paths.count};
    const json_t *paths = NULL;
    MGI_TRY(mgi_json_index(object, "at", MGI_REQUIRED, MGI_NONE, &row.at));
    MGI_TRY(mgi_json_index(object, "to", MGI_REQUIRED, MGI_NONE, &row.to));
    MGI_TRY(mgi_json_index(object, "shape", MGI_OPTIONAL, MGI_NONE, &row.shape));
    MGI_TRY(mgi_json_array(object, "paths", MGI_REQUIRED, &paths));
    for (; row.path_count < json_array_size(paths) && row.path_count < MGI_MAX_PLANNED_PATHS;
         row.path_count++)
        MGI_TRY(read_path(routes, json_array_get(paths, row.path_count)));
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
    MGI_TRY(
        mgi_json_indexes(pool, tables, "terminals", MGI_REQUIRED, MGI_NONE, &routes->terminals));
    if (routes->hosts.count != (uint32_t)endpoint_count ||
        routes->terminals.count != routes->hosts.count)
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

void mgi_routes_find(const mgi_routes_t *routes, int source, int destination,
                     mgi_planned_paths_t *planned_paths)
{
    planned_paths->count = 0;
    if (routes->plan)
        mgi_plan_list_paths(routes->plan, (uint32_t)source, (uint32_t)destination, planned_paths);
    for (uint32_t i = 0; i < routes->rows.count && planned_paths->count == 0; i++) {
        const mgi_route_row_t *row = &routes->rows.items[i];
        const uint32_t host = routes->hosts.items[destination];
        if (row->at != routes->terminals.items[source] ||
            row->to != routes->terminals.items[destination] ||
            row->shape !=
                (host == routes->hosts.items[source] ? MGI_NONE : routes->shapes.items[host]))
            continue;
        for (; planned_paths->count < row->path_count; planned_paths->count++) {
            mgi_planned_path_t *planned_path = &planned_paths->items[planned_paths->count];
            *planned_path = routes->planned_paths.items[row->first_path + planned_paths->count];
            planned_path->hops[planned_path->hop_count - 1].to = (uint32_t)destination;
        }
    }
}
