/* A process's rank and job, from the environment. */
#ifndef MGI_CONTROL_LAUNCHER_H
#define MGI_CONTROL_LAUNCHER_H

#include "base/status.h"

#include <stdbool.h>

#define MGI_JOB_BYTES 200

typedef struct mgi_placement {
    uint64_t rank, size;
    uint64_t local_rank; /* Among the ranks of its host. */
    char job[MGI_JOB_BYTES];
    bool spans_hosts;
    char first_host[256]; /* Rank 0's; empty if the launcher does not say. */
    uint64_t launch;      /* Tells apart jobs of one name; 0 if nothing does. */
    const char *source;   /* The variable or option that set the size, for error messages. */
} mgi_placement_t;

/*
 * With no launcher, the process is rank 0 of 1. Fails on any sign of a larger job that it cannot
 * join, and if a job of several ranks has no name.
 */
mgi_status_t mgi_placement_read(mgi_placement_t *placement);

/* The same, but `options` may supply the rank, or an id that names the job. */
mgi_status_t mgi_placement_choose(const mgi_group_options_t *options, mgi_placement_t *placement);

#endif
