#ifndef MGI_CHANNEL_TRANSFER_H
#define MGI_CHANNEL_TRANSFER_H

#include "channel/channel.h"

/* Takes the channel's lock, unless `transfer` is NULL or destroyed. */
mgi_status_t mgi_transfer_lock(mgi_transfer_t *transfer);
void mgi_transfer_unlock(mgi_transfer_t *transfer);

/* Under the lock: whether `member` may join now, and if not, why. */
mgi_status_t mgi_transfer_admits(mgi_transfer_t *transfer, const mgi_member_t *member);

#endif
