/* The controller's plans: made on the merged graphs of a job's hosts, and kept for reuse. */
#ifndef MGI_CONTROL_PLANNER_H
#define MGI_CONTROL_PLANNER_H

#include "net/handshake.h"

#include <mgi/plan.h>

#define MGI_KEPT_PLANS 16

typedef struct mgi_host_view {
    const char *name;
    const mgi_topology_t *graph; /* Or NULL. */
    mgi_key_t digest;
} mgi_host_view_t;

typedef struct mgi_endpoint_view {
    uint32_t host;
    const char *uuid; /* NULL for a CPU thread. */
    bool follows_file;
    bool has_fabric; /* Its rank can map the memory of its NVLink domain. */
} mgi_endpoint_view_t;

typedef struct mgi_plan_request {
    MGI_LIST(mgi_host_view_t) hosts;
    MGI_LIST(mgi_endpoint_view_t) endpoints;
    const json_t *sources, *destinations; /* NULL for every endpoint. */
} mgi_plan_request_t;

typedef struct mgi_planned {
    mgi_key_t key;
    uint64_t used_at;
    mgi_plan_t *plan; /* NULL if none could be made. */
    double rate;
    json_t *common; /* What all ranks' tables start with; or a note on why there is no plan. */
} mgi_planned_t;

/* Zero is empty. */
typedef struct mgi_planner {
    mgi_planned_t kept[MGI_KEPT_PLANS];
    uint64_t clock, made, reused;
} mgi_planner_t;

/* The results of these two are valid until the next plan is made. */
mgi_status_t mgi_planner_plan(mgi_planner_t *planner, const mgi_plan_request_t *request,
                              const mgi_planned_t **planned);
const mgi_planned_t *mgi_planner_find(mgi_planner_t *planner, const mgi_key_t *key);

void mgi_planner_free(mgi_planner_t *planner);

/*
 * These return the part that all ranks' tables share, and the tables of a range of endpoints; or
 * NULL on failure.
 */
json_t *mgi_plan_common_tables(const mgi_plan_t *plan);
json_t *mgi_planned_tables(const mgi_planned_t *planned, uint32_t first, uint32_t count);

#endif
