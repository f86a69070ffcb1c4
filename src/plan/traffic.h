/* The traffic to plan. Endpoints on one vertex form a terminal, and are planned together. */
#ifndef MGI_PLAN_TRAFFIC_H
#define MGI_PLAN_TRAFFIC_H

#include "base/json.h"
#include "topo/graph.h"

#include <mgi/plan.h>

#define MGI_MAX_PLAN_ENDPOINTS (UINT32_C(1) << 20)
#define MGI_MAX_DEMAND_ROWS 1024

extern const char *const mgi_pattern_names[MGI_PATTERN_MATRIX + 1];

typedef struct mgi_terminal {
    uint32_t vertex;
    uint32_t first_member, member_count;
} mgi_terminal_t;

typedef struct mgi_traffic {
    const mgi_topology_t *graph;
    mgi_pattern_t pattern;
    uint32_t source, destination; /* Endpoints; MGI_NONE for all. */
    uint32_t endpoint_count;
    uint32_t *terminal_of;              /* By endpoint. */
    uint32_t *members;                  /* Endpoints, grouped by terminal. */
    MGI_LIST(mgi_terminal_t) terminals; /* In the order of their vertices. */
    double *demand, *terminal_demand;   /* Only for MGI_PATTERN_MATRIX. */
    bool *has_failed;                   /* By edge. */
} mgi_traffic_t;

/* Checks and copies the options. */
mgi_status_t mgi_traffic_init(mgi_pool_t *pool, mgi_traffic_t *traffic, const mgi_topology_t *graph,
                              const mgi_plan_options_t *options);

/* Reads a square matrix, as an array of rows in `file`, into the options. */
mgi_status_t mgi_demand_from_json(mgi_pool_t *pool, const mgi_json_file_t *file, const json_t *rows,
                                  mgi_plan_options_t *options);

/* Like mgi_demand_from_json(), for a text that holds only the matrix. */
mgi_status_t mgi_demand_parse(mgi_pool_t *pool, const char *text, size_t bytes,
                              mgi_plan_options_t *options);

/* Sets an equal demand from every endpoint that sends to every endpoint that receives. */
mgi_status_t mgi_demand_of_roles(mgi_pool_t *pool, const bool *sends, const bool *receives,
                                 size_t count, mgi_plan_options_t *options);

double mgi_endpoint_demand(const mgi_traffic_t *traffic, uint32_t from, uint32_t to);
double mgi_terminal_demand(const mgi_traffic_t *traffic, uint32_t from, uint32_t to);

/* Whether a terminal may have traffic in that direction. */
bool mgi_terminal_sends(const mgi_traffic_t *traffic, uint32_t terminal);
bool mgi_terminal_receives(const mgi_traffic_t *traffic, uint32_t terminal);

static inline uint32_t mgi_terminal_endpoint(const mgi_traffic_t *traffic, uint32_t terminal)
{
    return traffic->members[traffic->terminals.items[terminal].first_member];
}

/* Picks the endpoint of a terminal that relays for `destination`, spreading the work. */
static inline uint32_t mgi_terminal_relay(const mgi_traffic_t *traffic, uint32_t terminal,
                                          uint32_t destination)
{
    const mgi_terminal_t *relay = &traffic->terminals.items[terminal];
    return terminal == traffic->terminal_of[destination]
               ? destination
               : traffic->members[relay->first_member + destination % relay->member_count];
}

static inline const char *mgi_terminal_id(const mgi_traffic_t *traffic, uint32_t terminal)
{
    return mgi_graph_id(traffic->graph, traffic->terminals.items[terminal].vertex);
}

#endif
