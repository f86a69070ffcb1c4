/* The planned paths from one rank's endpoints. docs/protocol.md has their wire format. */
#ifndef MGI_CHANNEL_ROUTES_H
#define MGI_CHANNEL_ROUTES_H

#include "base/json.h"
#include "plan/paths.h"

/* A terminal is a device with endpoints, numbered within its host. */
typedef struct mgi_route_row {
    uint32_t at, to;
    uint32_t shape; /* Of the destination's host; MGI_NONE if that is this rank's own. */
    uint32_t first_path, path_count;
} mgi_route_row_t;

/* Zero-initialise it. */
typedef struct mgi_routes {
    mgi_pool_t pool;
    const mgi_plan_t *plan; /* If this rank has the plan itself, the rest is empty. */
    mgi_plan_t *own_plan;
    mgi_indexes_t shapes;           /* By host. */
    mgi_indexes_t hosts, terminals; /* By endpoint. */
    MGI_LIST(mgi_route_row_t) rows;
    MGI_LIST(mgi_planned_path_t) planned_paths;
} mgi_routes_t;

mgi_status_t mgi_routes_read(mgi_routes_t *routes, const json_t *tables, int endpoint_count);
void mgi_routes_release(mgi_routes_t *routes);

/* As mgi_plan_list_paths(). Where hosts share tables, a path has only its hop over the network. */
void mgi_routes_find(const mgi_routes_t *routes, int source, int destination,
                     mgi_planned_paths_t *planned_paths);

#endif
