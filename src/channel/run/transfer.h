#ifndef MGI_CHANNEL_RUN_TRANSFER_H
#define MGI_CHANNEL_RUN_TRANSFER_H

#include "channel/channel.h"

/* As mgi_transfer_create(), for one step of a call that has a deadline. */
mgi_status_t mgi_transfer_begin(mgi_channel_t *channel, size_t row_bytes, mgi_time_limit_t limit,
                                uint64_t deadline, uint64_t stall_ms, mgi_transfer_t **out);

/* Fails as mgi_transfer_begin() would, if the channel has a transfer. */
mgi_status_t mgi_channel_check_idle(mgi_channel_t *channel);

/* Takes the channel's lock, unless `transfer` is NULL or destroyed. */
mgi_status_t mgi_transfer_lock(mgi_transfer_t *transfer);
void mgi_transfer_unlock(mgi_transfer_t *transfer);

/* Fails unless `member` may join the transfer now. Needs the lock. */
mgi_status_t mgi_transfer_check_join(mgi_transfer_t *transfer, const mgi_member_t *member);

/*
 * As mgi_transfer_launch_gpu(), for kernels that take an mgi_resume_t before their own arguments,
 * and make a ResumableBlock. mgi_transfer_wait() launches them again, so only the calling thread
 * may wait, and it must. The arguments are borrowed until the transfer has ended or failed.
 */
mgi_status_t mgi_transfer_launch_resumable(mgi_transfer_t *transfer, const mgi_launch_t *launches,
                                           size_t count);

#endif
