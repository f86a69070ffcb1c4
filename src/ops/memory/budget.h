/*
 * How much memory a worker may hold. A group's operators share what there is, and none waits for
 * another to give some back: each is granted a part at every step, and spills what does not fit.
 */
#ifndef MGI_OPS_MEMORY_BUDGET_H
#define MGI_OPS_MEMORY_BUDGET_H

#include "ops/context.h"

/* Lists an operator among the process's. It fails if its id is in use. */
mgi_status_t mgi_budget_join(mgi_context_t *context);

/* It holds no memory from now on; and then, it is destroyed. Both accept one that is not listed. */
void mgi_budget_stop(mgi_context_t *context);
void mgi_budget_leave(mgi_context_t *context);

/* The most that it may hold until the next renewal. If `wanted` is small, that may be UINT64_MAX.
 */
uint64_t mgi_budget_limit(mgi_op_worker_t *worker, uint64_t wanted);

/* The same for planning, where what an allocator has refused counts too. */
uint64_t mgi_budget_room(mgi_op_worker_t *worker, uint64_t wanted);

/* Between steps. */
void mgi_budget_renew(mgi_context_t *context);

/* Before it waits for the application: it spills what is over its share, and gives up the rest. */
mgi_status_t mgi_budget_settle(mgi_context_t *context);

void mgi_budget_note_refusal(mgi_op_worker_t *worker, uint64_t bytes);

/* The failure of a worker that would hold `bytes`. */
mgi_status_t mgi_budget_exceeded(const mgi_op_worker_t *worker, uint64_t bytes, uint64_t budget);

/* The worker leaves that part of what its budget has left unused, until this is called with 0. */
void mgi_spare_budget(mgi_op_worker_t *worker, uint32_t part);

/* This process's part of half the host's memory. */
uint64_t mgi_budget_of_host(const mgi_context_t *context);

#endif
