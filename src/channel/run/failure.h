/* Fails a transfer, and reads its workers' status. Every function needs the channel's lock. */
#ifndef MGI_CHANNEL_RUN_FAILURE_H
#define MGI_CHANNEL_RUN_FAILURE_H

#include "channel/channel.h"

/* Stops every endpoint. The first error wins, and a settled transfer keeps its result. */
void mgi_transfer_fail(mgi_transfer_t *transfer, mgi_status_t status, const char *format, ...)
    MGI_PRINTF(3, 4);

/* Fails the transfer if a worker has raised a fault. */
void mgi_transfer_collect_fault(mgi_transfer_t *transfer);

/* Returns the transfer's result so far, and sets this thread's last error to its cause. */
mgi_status_t mgi_transfer_result(const mgi_transfer_t *transfer);

/* Whether the member has workers, and all of them have closed their ports. */
bool mgi_member_has_left(const mgi_member_t *member);

/* What a worker last reported in this transfer. Returns false if it has not started. */
bool mgi_member_activity(const mgi_member_t *member, uint32_t worker, mgi_activity_t *activity,
                         int *peer);

#endif
