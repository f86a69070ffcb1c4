/* A group of one process has no controller, and plans for itself. */
#ifndef MGI_GROUP_ALONE_H
#define MGI_GROUP_ALONE_H

#include "channel/roster.h"

typedef struct mgi_alone {
    const mgi_roster_t *roster;
    mgi_topology_t *graph; /* NULL if all endpoints are in one place, or it cannot be discovered. */
    bool follows_file;
} mgi_alone_t;

/* Sets the roster's registrar. */
mgi_status_t mgi_alone_init(mgi_alone_t *self, mgi_roster_t *roster);

#endif
