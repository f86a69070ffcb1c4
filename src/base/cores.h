/* The CPU time that this process may use, and its share when other processes compete for it. */
#ifndef MGI_BASE_CORES_H
#define MGI_BASE_CORES_H

#include <sched.h>
#include <stdint.h>

typedef struct mgi_cores {
    cpu_set_t mask;
    uint64_t quota;  /* In cores, rounded up; 0 if no cgroup limits it. */
    uint64_t cgroup; /* The inode of the cgroup that sets the quota. */
} mgi_cores_t;

mgi_cores_t mgi_cores_read(void);

/* How many threads can run at once, ignoring other processes. */
int mgi_core_count(void);

/* How many threads `own` can run at once among `all`, the processes of a host. At least 1. */
uint32_t mgi_cores_share(const mgi_cores_t *own, const mgi_cores_t *const *all, uint32_t count);

#endif
