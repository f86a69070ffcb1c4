/* Sends the notifications that remotes.c receives. All functions need the channel's lock. */
#ifndef MGI_CHANNEL_RUN_NOTIFY_H
#define MGI_CHANNEL_RUN_NOTIFY_H

#include "channel/run/remotes.h"

typedef enum notification_kind {
    NOTIFY_FAILED,
    NOTIFY_ENDED,
    NOTIFY_STALLED,
    NOTIFY_STAGE, /* The stage is sent in `row_bytes`. */
    NOTIFY_CLOSED,
    NOTIFY_NEEDS_RELAYS,
    NOTIFY_NEEDS_NO_RELAYS
} notification_kind_t;

typedef struct notification {
    uint32_t kind, transfer;
    uint32_t row_bytes;
    mgi_error_body_t error;
} notification_t;

#define NOTIFICATION_HEADER_BYTES offsetof(notification_t, error.text)

/* Sends to every rank that needs this kind. The channel must have `remotes`. */
void mgi_notify_ranks(const mgi_channel_t *channel, notification_kind_t kind, uint32_t transfer,
                      uint32_t row_bytes, const char *text);

/* The rest do nothing in a group of one process. */

/* Abandons the transfer's network traffic, and reports the failure unless another rank did. */
void mgi_notify_failure(mgi_transfer_t *transfer);

/* Sends the transfer's `needs_relays` to the ranks that only relay. */
void mgi_notify_relays(const mgi_transfer_t *transfer);

/* Sends this rank's launch stage, if it has changed, to the other ranks of this process. */
void mgi_notify_stage(const mgi_transfer_t *transfer, mgi_launch_stage_t stage);

#endif
