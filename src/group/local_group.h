/* A group of one process has no controller, and plans for itself. */
#ifndef MGI_GROUP_LOCAL_GROUP_H
#define MGI_GROUP_LOCAL_GROUP_H

#include "channel/comm.h"

typedef struct mgi_local_group {
    const mgi_comm_t *comm;
    mgi_topology_t *graph; /* NULL if all endpoints are in one place, or it cannot be discovered. */
    bool follows_file;
} mgi_local_group_t;

/* Sets the communicator's control callbacks. */
mgi_status_t mgi_local_group_init(mgi_local_group_t *self, mgi_comm_t *comm);

#endif
