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
    int size;
    int devices[MOST_ENDPOINTS];
    double channel_seconds; /* How long the channel took to make. */
} team_t;

/* With 0 endpoints: one for each GPU if there are several, else 4. Close it even on failure. */
bool team_open(team_t *team, int endpoints, mgi_device_kind_t kind);
void team_close(team_t *team);

#ifdef __cplusplus
}
#endif

#endif
