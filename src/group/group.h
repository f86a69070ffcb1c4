/* What the layers above need of a group. */
#ifndef MGI_GROUP_GROUP_H
#define MGI_GROUP_GROUP_H

#include "channel/comm.h"

mgi_group_t *mgi_channel_group(const mgi_channel_t *channel);

const mgi_comm_t *mgi_group_comm(const mgi_group_t *group);

/*
 * Begins the group's collective for the public function `call`, and locks out the group's other
 * collectives. Collectives on channels may run concurrently.
 */
mgi_comm_t *mgi_group_begin_collective(mgi_group_t *group, const char *call);
void mgi_group_end_collective(mgi_group_t *group);

#endif
