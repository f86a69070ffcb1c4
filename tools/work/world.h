/* A group, one channel among its endpoints, and the backend for their device. */
#ifndef MGI_TOOLS_WORLD_H
#define MGI_TOOLS_WORLD_H

#include "work/backend.h"

#include <jansson.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Who sends to whom. */
typedef enum scenario {
    SCENARIO_EXCHANGE,
    SCENARIO_P2P,
    SCENARIO_CHAIN,
    SCENARIO_ONE_TO_MANY,
    SCENARIO_MANY_TO_ONE
} scenario_t;

typedef struct run {
    int first, count;
} run_t;

static inline bool run_has(run_t run, int endpoint)
{
    return endpoint >= run.first && endpoint < run.first + run.count;
}

typedef struct world {
    mgi_group_t *group;
    mgi_channel_t *channel;
    const backend_t *backend;
    int size;                   /* In all processes. */
    int first, count;           /* This process's endpoints. */
    int devices[MAX_ENDPOINTS]; /* From `first` on. */
    run_t sources, destinations;
    bool has_members;       /* Some of this process's endpoints are among them. */
    bool shares_a_gpu;      /* Two endpoints do, in any processes. */
    double channel_seconds; /* How long the channel took to make. */
} world_t;

/*
 * `endpoints` are this process's. With 0 it has one; or if it is alone, one for each of several
 * GPUs, of the machine or of $MGI_TOPO_FILE, or else 4. Close it even on failure.
 */
bool world_open(world_t *world, int endpoints, mgi_device_kind_t kind, scenario_t scenario);

/* The same with no channel, and `usual` in place of 4. */
bool world_form(world_t *world, int endpoints, int usual, mgi_device_kind_t kind);

/* The same of a group that the caller has made, and gives up. */
bool world_adopt(world_t *world, mgi_group_t *group);

/* Fails if the timeline could not be written. */
bool world_close(world_t *world);

/* Replaces its channel, if it has one. `plan` may be NULL. */
bool world_connect(world_t *world, run_t sources, run_t destinations, const struct mgi_plan *plan);

/* Says so if it has not. */
bool world_has_two(const world_t *world);

/* Replaces each value with its sum over all processes. With none it only waits for them. */
bool world_sum(const world_t *world, uint64_t *values, size_t count);

/* Replaces an array with those of all processes, joined. It is NULL on failure. */
bool world_join(const world_t *world, json_t **array);

#ifdef __cplusplus
}
#endif

#endif
