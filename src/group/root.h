/* Where a group's ranks meet: at a service, or at a controller that one of them runs. */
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
    bool spans_hosts;          /* So its ranks listen beyond loopback. */
    struct mgi_hosted *hosted; /* If this process runs the controller. */
} mgi_root_t;

/* `id` may be NULL. The deadline is for a name to resolve. Leave the root even on failure. */
mgi_status_t mgi_root_find(mgi_root_t *root, const mgi_placement_t *placement, const char *id,
                           const mgi_settings_t *settings, uint64_t deadline);
void mgi_root_leave(mgi_root_t *root);

#endif
