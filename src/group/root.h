/* A group's bootstrap root: a stand-alone controller, or one that a rank runs. */
#ifndef MGI_GROUP_ROOT_H
#define MGI_GROUP_ROOT_H

#include "base/settings.h"
#include "control/launcher.h"
#include "control/location.h"
#include "control/token.h"

typedef struct mgi_root {
    mgi_location_t controller;
    char job[MGI_JOB_BYTES + 24];
    char token[MGI_TOKEN_BYTES];
    bool is_embedded;
    bool spans_hosts;          /* If so, ranks listen beyond loopback. */
    struct mgi_hosted *hosted; /* Set if this process runs the controller. */
} mgi_root_t;

/* `id` may be NULL. The deadline limits name resolution. Call mgi_root_leave() even on failure. */
mgi_status_t mgi_root_find(mgi_root_t *root, const mgi_placement_t *placement, const char *id,
                           const mgi_settings_t *settings, uint64_t deadline);
void mgi_root_leave(mgi_root_t *root);

#endif
