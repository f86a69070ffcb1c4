/* Sends the notifications that remotes.c receives. All functions need the channel's lock. */
#ifndef MGI_CHANNEL_RUN_NOTIFY_H
#define MGI_CHANNEL_RUN_NOTIFY_H

#include "channel/run/remotes.h"

typedef enum notice_kind {
    NOTICE_FAILED,
    NOTICE_ENDED,
    NOTICE_STALLED,
    NOTICE_STAGE, /* In the place of the row size. */
    NOTICE_CLOSED,
    NOTICE_NEEDS_RELAYS,
    NOTICE_NEEDS_NO_RELAYS
} notice_kind_t;

typedef struct notice {
    uint32_t kind, transfer;
    uint32_t row_bytes;
    mgi_error_body_t error;
} notice_t;

#define NOTICE_HEAD offsetof(notice_t, error.text)

/* Sends to every rank that needs this kind. The channel must have `remotes`. */
void tell_all(const mgi_channel_t *channel, notice_kind_t kind, uint32_t transfer,
              uint32_t row_bytes, const char *text);

/* The rest do nothing in a group of one process. */

/* Abandons the transfer's network traffic, and reports the failure unless another rank did. */
void mgi_remotes_spread_failure(mgi_transfer_t *transfer);

/* Sends the transfer's `needs_relays` to the ranks that only relay. */
void mgi_remotes_call_relays(const mgi_transfer_t *transfer);

/* Sends this rank's launch stage, if it has changed, to the other ranks of this process. */
void mgi_remotes_tell_stage(const mgi_transfer_t *transfer, mgi_launch_stage_t stage);

#endif
