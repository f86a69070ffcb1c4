/* A group, one channel among all of its endpoints, and the backend for their device. */
#ifndef MGI_TOOLS_TEAM_H
#define MGI_TOOLS_TEAM_H

#include "work/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct team {
    mgi_group_t *group;
    mgi_channel_t *channel;
    const backend_t *backend;
    int size;                    /* In all processes. */
    int first, count;            /* This process's endpoints. */
    int devices[MOST_ENDPOINTS]; /* From `first` on. */
    bool shares_a_gpu;           /* Two endpoints do, in any processes. */
    double channel_seconds;      /* How long the channel took to make. */
} team_t;

/*
 * `endpoints` are this process's. With 0 it has one; or if it is alone, one for each of several
 * GPUs, or else 4. Close it even on failure.
 */
bool team_open(team_t *team, int endpoints, mgi_device_kind_t kind);
void team_close(team_t *team);

/* Replaces each value with its sum over all processes. With none it only waits for them. */
bool team_sum(const team_t *team, uint64_t *values, size_t count);

#ifdef __cplusplus
}
#endif

#endif
