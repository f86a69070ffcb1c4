/* Turns a plan into the paths that a channel uses. */
#ifndef MGI_CHANNEL_SETUP_PATH_REQUESTS_H
#define MGI_CHANNEL_SETUP_PATH_REQUESTS_H

#include "channel/config.h"

typedef struct mgi_path_requests {
    MGI_LIST(mgi_path_desc_t) descs;
} mgi_path_requests_t;

/* Loads the caller's plan or $MGI_PLAN_FILE, if there is one, and checks it against the group. */
mgi_status_t mgi_routes_load_given(mgi_routes_t *routes, const mgi_channel_config_t *config);

/* Registers the channel with the control plane, and fetches MGI's own plan if one is needed. */
mgi_status_t mgi_routes_request(mgi_routes_t *routes, const mgi_channel_config_t *config,
                                uint32_t channel);

/* Hashes what all ranks must agree on: the given plan, path kinds, ordered mode and copy engine. */
uint64_t mgi_digest_paths(const mgi_channel_config_t *config, const mgi_routes_t *routes);

/*
 * Returns the index of the planned path that is closest to the direct link. The list must not be
 * empty.
 */
uint32_t mgi_direct_planned_path(const mgi_planned_paths_t *planned_paths);

/*
 * Lists the indirect paths of this rank's sources, in the configuration's pool; and adds their
 * relayed rails.
 */
mgi_status_t mgi_request_paths(mgi_channel_config_t *config, const mgi_routes_t *routes,
                               mgi_path_requests_t *own);

/* Adds every rank's requested paths, and resizes the rings. MGI_AGAIN if they exceed the budget. */
mgi_status_t mgi_add_requested_paths(mgi_channel_config_t *config, const mgi_path_requests_t *all);

#endif
