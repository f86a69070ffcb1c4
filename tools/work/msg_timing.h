/* Timing messages between two sides, whichever library carries them. */
#ifndef MGI_TOOLS_MSG_TIMING_H
#define MGI_TOOLS_MSG_TIMING_H

#include "work/backend.h"

#include <mgi/message.h>

/* One side. Calls print their errors. At most one receive is outstanding. */
typedef struct msg_peer {
    int side; /* 0 sends first, and has the results. */
    const backend_t *backend;
    int device;
    void *context;
    bool (*send)(void *context, const void *buffer, uint64_t bytes);
    bool (*receive)(void *context, void *buffer, uint64_t bytes);
    bool (*start_receive)(void *context, void *buffer, uint64_t bytes);
    bool (*end_receive)(void *context);
    bool has_mismatch; /* A received message differed from what was sent. */
} msg_peer_t;

typedef struct mailbox_side {
    mgi_mailbox_t *box;
    int far; /* The other endpoint: 0 or 1. */
    mgi_request_t *request;
} mailbox_side_t;

msg_peer_t msg_peer_on_mailbox(mailbox_side_t *side, const backend_t *backend, int device);

/* How long the receiver computes in msg_time_overlap(). */
#define MSG_COMPUTE_SECONDS 1e-3

/* Fills a buffer on the peer's device with random bytes, or with zeros if `seed` is 0. */
bool msg_fill(const msg_peer_t *peer, void *buffer, uint64_t bytes, uint64_t seed);
bool msg_check(msg_peer_t *peer, const void *buffer, uint64_t bytes, uint64_t seed);

/*
 * Side 1 echoes what it receives, and side 0 sends the echo again. Sets `*seconds` to the median
 * one-way time of `repeat` rounds. If `*trips` is 0, chooses the number of trips per round.
 */
bool msg_time_pingpong(msg_peer_t *peer, uint64_t bytes, uint64_t *trips, uint64_t repeat,
                       double *seconds);

/* Measures the median time of a send while side 1 computes: before posting its receive if
 * `is_late`, and otherwise after. */
bool msg_time_overlap(msg_peer_t *peer, uint64_t bytes, bool is_late, uint64_t repeat,
                      double *seconds);

void msg_compute(double seconds);

#endif
