#include "flow/routes.h"

#include <mgi/plan.h>

static mgi_status_t read_row(mgi_routes_t *routes, const json_t *row)
{
    mgi_route_bin_t bin = {.shape = MGI_NONE};
    const json_t *bins = NULL, *item;
    size_t i;
    MGI_TRY(mgi_json_index(row, "at", MGI_REQUIRED, MGI_NONE, &bin.at));
    MGI_TRY(mgi_json_index(row, "to", MGI_REQUIRED, MGI_NONE, &bin.to));
    MGI_TRY(mgi_json_index(row, "shape", MGI_OPTIONAL, MGI_NONE, &bin.shape));
    MGI_TRY(mgi_json_index(row, "hops_left", MGI_REQUIRED, MGI_MAX_HOPS + 1, &bin.hops_left));
    MGI_TRY(mgi_json_array(row, "bins", MGI_REQUIRED, &bins));
    json_array_foreach (bins, i, item) {
        const char *own = NULL, *far = NULL;
        MGI_TRY(mgi_json_number(item, "weight", MGI_REQUIRED, &bin.weight));
        MGI_TRY(mgi_json_text(item, "own_nic", MGI_OPTIONAL, &own));
        MGI_TRY(mgi_json_text(item, "far_nic", MGI_OPTIONAL, &far));
        bin.own_nic = own && far ? mgi_pool_format(&routes->pool, "%s", own) : NULL;
        bin.far_nic = bin.own_nic ? mgi_pool_format(&routes->pool, "%s", far) : NULL;
        MGI_TRY(mgi_list_push(&routes->pool, &routes->bins, bin));
    }
    return MGI_OK;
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

static bool has_station(const mgi_routes_t *routes, const mgi_rank_t *rank, uint32_t station)
{
    for (int i = 0; i < rank->endpoint_count; i++) {
        if (routes->stations.items[rank->first_endpoint + i] == station)
            return true;
    }
    return false;
}

const mgi_route_bin_t *mgi_routes_to_rank(const mgi_routes_t *routes,
                                          const mgi_directory_t *directory, int rank)
{
    if (routes->bins.count == 0)
        return NULL;
    const mgi_rank_t *far = &directory->ranks[rank];
    const uint32_t host = routes->hosts.items[far->first_endpoint];
    const uint32_t own_host = routes->hosts.items[directory->ranks[directory->rank].first_endpoint];
    const uint32_t shape = host == own_host ? MGI_NONE : routes->shapes.items[host];
    const mgi_route_bin_t *best = NULL;
    for (const mgi_route_bin_t *bin = routes->bins.items;
         bin < routes->bins.items + routes->bins.count; bin++) {
        if (bin->far_nic && bin->shape == shape && bin->hops_left == MGI_MAX_HOPS &&
            (!best || bin->weight > best->weight) && has_station(routes, far, bin->to))
            best = bin;
    }
    return best;
}
