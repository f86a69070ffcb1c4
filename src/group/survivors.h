/* The ranks of a group that are left agree on who they are, and on where to meet again. */
#ifndef MGI_GROUP_SURVIVORS_H
#define MGI_GROUP_SURVIVORS_H

#include "channel/comm.h"
#include "group/root.h"

/* Collective among them. It sets the options' rank, rank count and id, which it writes to `id`. */
mgi_status_t mgi_survivors_meet(const mgi_comm_t *comm, const mgi_root_t *root,
                                mgi_group_options_t *options, char id[MGI_GROUP_ID_BYTES]);

#endif
