/*
 * While the line to a rank is stuck, its frames also go through a third rank. That one passes them
 * on once and keeps nothing, so they cannot circle; the two ends make up for any that it drops.
 */
#ifndef MGI_FLOW_BYPASS_H
#define MGI_FLOW_BYPASS_H

#include "net/frame.h"

struct peer;

/* All is on the peers' thread. */
typedef struct mgi_bypass {
    struct peer *via;     /* NULL while there is no need, or nobody to ask. */
    uint64_t next_number; /* The frames before it have gone that way. */
    uint64_t heard_at;

    /* The rank is asked for its count. An answer that lacks a frame condemns the way. */
    uint64_t ask_at, wait_ms, asked_number;
    bool is_proven;
} mgi_bypass_t;

/* Call it on every tick, after the line's own. */
void mgi_bypass_tick(struct peer *peer);

/* Takes a forward frame that came on the line to `via`. */
mgi_status_t mgi_bypass_take(struct peer *via, mgi_frame_t frame);

#endif
