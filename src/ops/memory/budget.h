/*
 * How much memory a worker may hold. A group's operators share the memory, and none waits for
 * another to release any: each gets a grant at every step, and spills what does not fit.
 */
#ifndef MGI_OPS_MEMORY_BUDGET_H
#define MGI_OPS_MEMORY_BUDGET_H

#include "ops/context.h"

/* Adds the operator to the process's list. Fails if its id is in use. */
mgi_status_t mgi_budget_register(mgi_context_t *context);

/*
 * Call the first once the operator holds no memory, and the second when it is destroyed. Both
 * accept a context that is not registered.
 */
void mgi_budget_stop(mgi_context_t *context);
void mgi_budget_unregister(mgi_context_t *context);

/*
 * Returns how much the worker may hold until the next renewal. If `wanted` is small, the result may
 * be UINT64_MAX.
 */
uint64_t mgi_budget_limit(mgi_op_worker_t *worker, uint64_t wanted);

/* As mgi_budget_limit(), but capped by earlier allocation failures. Use it for planning. */
uint64_t mgi_budget_room(mgi_op_worker_t *worker, uint64_t wanted);

/* Makes the workers ask for new grants. Call it between steps. */
void mgi_budget_renew(mgi_context_t *context);

/*
 * Spills what exceeds the operator's fair share, and returns the unused part of its grant. Call it
 * before waiting for the application.
 */
mgi_status_t mgi_budget_trim(mgi_context_t *context);

void mgi_budget_note_failure(mgi_op_worker_t *worker, uint64_t bytes);

/* Sets and returns the error for a worker that would hold `bytes`. */
mgi_status_t mgi_budget_exceeded(const mgi_op_worker_t *worker, uint64_t bytes, uint64_t budget);

/* Keeps 1/`divisor` of the worker's remaining budget unused, until it is called with 0. */
void mgi_budget_keep_headroom(mgi_op_worker_t *worker, uint32_t divisor);

/* Half of the host's memory, divided by the number of ranks on the host. */
uint64_t mgi_budget_of_host(const mgi_context_t *context);

#endif
