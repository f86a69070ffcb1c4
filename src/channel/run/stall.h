/* Stalls and time-outs. All functions need the channel's lock. */
#ifndef MGI_CHANNEL_RUN_STALL_H
#define MGI_CHANNEL_RUN_STALL_H

#include "channel/channel.h"

/* Call it while this rank is stalled. Notifies the other ranks; returns true if all are stalled. */
bool mgi_remotes_are_stalled(mgi_transfer_t *transfer, uint64_t waited_ns, uint64_t now);

/* Both fail the transfer, with a report of what each endpoint is waiting for. */
void mgi_transfer_fail_timed_out(mgi_transfer_t *transfer);
void mgi_transfer_fail_stalled(mgi_transfer_t *transfer);

#endif
