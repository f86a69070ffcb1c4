/* The surviving ranks of a group agree on who is left, and on the root of their new group. */
#ifndef MGI_GROUP_SURVIVORS_H
#define MGI_GROUP_SURVIVORS_H

#include "channel/comm.h"
#include "group/root.h"

/*
 * Collective among the survivors. Sets `rank`, `rank_count` and `id` in `options`. The id's text is
 * stored in `id`.
 */
mgi_status_t mgi_survivors_agree(const mgi_comm_t *comm, const mgi_root_t *root,
                                 mgi_group_options_t *options, char id[MGI_GROUP_ID_BYTES]);

#endif
