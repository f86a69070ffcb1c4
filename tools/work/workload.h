/* Random rows on every source, sent to their destinations, with every word summed and checked. */
#ifndef MGI_TOOLS_WORKLOAD_H
#define MGI_TOOLS_WORKLOAD_H

#include "work/world.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct workload {
    const world_t *world;
    exchange_job_t job;
    uint64_t rows; /* `rows` and `bytes` count each copy of a broadcast. */
    uint64_t bytes;
    digest_t expected[MGI_MAX_ENDPOINTS];
} workload_t;

typedef struct outcome {
    double seconds; /* From making the transfer until waiting on it returns. */
    bool verified;
    uint64_t blocks;
    uint64_t kept_bytes, resent_bytes; /* In all processes. */
} outcome_t;

/* Makes at least `bytes` in total, in whole rows. Free the workload even on failure. */
bool workload_make(workload_t *workload, const world_t *world, row_spec_t spec, routing_t routing,
                   uint64_t bytes);
void workload_free(workload_t *workload);

/* Adds this process's counts to `paths`, an array, unless that is NULL. */
bool workload_run(workload_t *workload, outcome_t *outcome, json_t *paths);

/* The two halves of workload_run()'s check, for a baseline that consumes the same tables. */
bool workload_reset(const workload_t *workload);
bool workload_matches(const workload_t *workload);

/* Sorts `values`. */
double median(double *values, size_t count);

#ifdef __cplusplus
}
#endif

#endif
