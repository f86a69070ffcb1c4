/* One rank's forwarding tables, as plain data. docs/protocol.md describes their frame. */
#ifndef MGI_FLOW_ROUTES_H
#define MGI_FLOW_ROUTES_H

#include "flow/directory.h"

/* A station is a device with endpoints, numbered within its host. */
typedef struct mgi_route_bin {
    uint32_t at, to, hops_left;
    uint32_t shape; /* Of the destination's host; MGI_NONE if that is this rank's own. */
    double weight;
    const char *own_nic, *far_nic; /* NULL unless the hop crosses the network. */
} mgi_route_bin_t;

/* Zero is empty. */
typedef struct mgi_routes {
    mgi_pool_t pool;
    mgi_indexes_t shapes;          /* By host. */
    mgi_indexes_t hosts, stations; /* By endpoint. */
    MGI_LIST(mgi_route_bin_t) bins;
} mgi_routes_t;

mgi_status_t mgi_routes_read(mgi_routes_t *routes, const json_t *tables, int endpoint_count);

/* The bin by which most of this rank's rows for another leave the host; NULL if none does. */
const mgi_route_bin_t *mgi_routes_to_rank(const mgi_routes_t *routes,
                                          const mgi_directory_t *directory, int rank);

#endif
