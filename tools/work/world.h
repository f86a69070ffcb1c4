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
} endpoint_range_t;

static inline bool range_contains(endpoint_range_t run, int endpoint)
{
    return endpoint >= run.first && endpoint < run.first + run.count;
}

typedef struct world {
    mgi_group_t *group;
    mgi_channel_t *channel;
    const backend_t *backend;
    int size;                   /* The endpoints of all processes. */
    int first, count;           /* This process's endpoints. */
    int devices[MAX_ENDPOINTS]; /* Indexed from endpoint `first`. */
    endpoint_range_t sources, destinations;
    bool has_members;       /* This process has a source or a destination. */
    bool shares_a_gpu;      /* Two endpoints share a GPU, in any processes. */
    double channel_seconds; /* How long the channel took to make. */
} world_t;

/*
 * `endpoints` is this process's count. 0 selects one in a multi-process job; otherwise one per GPU,
 * if the machine or $MGI_TOPO_FILE has several, or else 4. Close the world even on failure.
 */
bool world_open(world_t *world, int endpoints, mgi_device_kind_t kind, scenario_t scenario);

/* Like world_open(), but makes no channel, and defaults to `usual` endpoints instead of 4. */
bool world_open_group(world_t *world, int endpoints, int usual, mgi_device_kind_t kind);

/* Like world_open_group(), but takes ownership of an existing group. */
bool world_adopt(world_t *world, mgi_group_t *group);

/* Fails if the timeline could not be written. */
bool world_close(world_t *world);

/* Makes the world's channel, replacing any earlier one. `plan` may be NULL. */
bool world_connect(world_t *world, endpoint_range_t sources, endpoint_range_t destinations,
                   const struct mgi_plan *plan);

/* Prints an error if there are fewer than two endpoints. */
bool world_has_two(const world_t *world);

/* Replaces each value with its sum over all processes. With no values, it is a barrier. */
bool world_sum(const world_t *world, uint64_t *values, size_t count);

/* Replaces `*array` with the concatenation of all processes' arrays, or NULL on failure. */
bool world_concat_json(const world_t *world, json_t **array);

#ifdef __cplusplus
}
#endif

#endif
