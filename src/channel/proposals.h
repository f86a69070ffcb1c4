/* From a plan to the paths that a channel runs. */
#ifndef MGI_CHANNEL_PROPOSALS_H
#define MGI_CHANNEL_PROPOSALS_H

#include "channel/blueprint.h"

typedef struct mgi_proposals {
    MGI_LIST(mgi_sketch_t) sketches;
} mgi_proposals_t;

/* Takes the caller's plan or $MGI_PLAN_FILE, if there is one, and checks it against the group. */
mgi_status_t mgi_routes_take_given(mgi_routes_t *routes, const mgi_blueprint_t *blueprint);

/* Announces the channel, and gets MGI's own plan if that is needed. */
mgi_status_t mgi_routes_ask(mgi_routes_t *routes, const mgi_blueprint_t *blueprint,
                            uint32_t channel);

/* Of what all ranks must agree on: the given plan, the kinds of path, and ordered mode. */
uint64_t mgi_digest_paths(const mgi_blueprint_t *blueprint, const mgi_routes_t *routes);

/* Which of a pair's ways its direct link stands for, or else comes nearest to. There must be one.
 */
uint32_t mgi_direct_way(const mgi_ways_t *ways);

/* Lists the detours of this rank's sources, in the blueprint's pool; and adds their relayed rails.
 */
mgi_status_t mgi_propose(mgi_blueprint_t *blueprint, const mgi_routes_t *routes,
                         mgi_proposals_t *own);

/* Adds every rank's, and fits the rings anew. MGI_AGAIN if the budget is too small for them. */
mgi_status_t mgi_adopt(mgi_blueprint_t *blueprint, const mgi_proposals_t *all);

#endif
