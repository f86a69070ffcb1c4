/* A process's place in its job, from the environment. */
#ifndef MGI_CONTROL_LAUNCHER_H
#define MGI_CONTROL_LAUNCHER_H

#include "base/status.h"

#include <stdbool.h>

#define MGI_TOKEN_BYTES 129
#define MGI_JOB_BYTES 200

typedef struct mgi_placement {
    uint64_t rank, size;
    uint64_t local_rank; /* Among the ranks of its host. */
    char job[MGI_JOB_BYTES];
    bool spans_hosts;
    char first_host[256]; /* Rank 0's; empty if the launcher does not say. */
} mgi_placement_t;

/* With no launcher, it is rank 0 of 1. */
mgi_status_t mgi_placement_read(mgi_placement_t *placement);

/* From MGI_TOKEN or MGI_TOKEN_FILE; empty if neither is set. */
mgi_status_t mgi_token_read(char token[MGI_TOKEN_BYTES]);

#endif
