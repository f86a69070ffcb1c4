/* Where a group's ranks meet: at a service, or at a controller that one of them runs. */
#ifndef MGI_GROUP_VENUE_H
#define MGI_GROUP_VENUE_H

#include "base/settings.h"
#include "control/launcher.h"
#include "control/site.h"
#include "control/token.h"

typedef struct mgi_venue {
    mgi_site_t controller;
    char job[MGI_JOB_BYTES + 24];
    char token[MGI_TOKEN_BYTES];
    bool is_embedded;
    bool spans_hosts;          /* So its ranks listen beyond loopback. */
    struct mgi_hosted *hosted; /* If this process runs the controller. */
} mgi_venue_t;

/* `id` may be NULL. The deadline is for a name to resolve. Leave the venue even on failure. */
mgi_status_t mgi_venue_find(mgi_venue_t *venue, const mgi_placement_t *placement, const char *id,
                            const mgi_settings_t *settings, uint64_t deadline);
void mgi_venue_leave(mgi_venue_t *venue);

#endif
