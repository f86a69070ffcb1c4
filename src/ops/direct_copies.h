/* The part of a broadcast or gather that uses GPU-to-GPU copies instead of the rings. */
#ifndef MGI_OPS_DIRECT_COPIES_H
#define MGI_OPS_DIRECT_COPIES_H

#include "ops/context.h"

typedef struct mgi_spread {
    int to;                        /* An endpoint, or MGI_EVERY. */
    const uint64_t *offsets;       /* Of each endpoint's bytes in `all`; then the total. */
    const mgi_buffer_t *own, *all; /* By worker. */
    uint64_t *copied;              /* A bitmap by destination, then source; or NULL. */
} mgi_gather_plan_t;

/*
 * Collective. The buffers must have been checked, and the streams be idle. Makes every direct copy
 * that is possible, and sets `copied` identically on all ranks.
 */
mgi_status_t mgi_copy_directly(mgi_context_t *context, mgi_gather_plan_t *plan);

/* Whether the pair still has bytes to transfer. */
bool mgi_gather_is_pending(const mgi_gather_plan_t *plan, int size, int source, int destination);

#endif
