/*
 * One endpoint's part in an operator: its memory, and its stream of work.
 *
 * A step allocates what it needs, and frees nothing. Its caller keeps the results, and sweeps the
 * rest away: so no path out of a step can leak.
 */
#ifndef MGI_OPS_WORKER_H
#define MGI_OPS_WORKER_H

#include "base/numbers.h"
#include "base/pool.h"
#include "ops/block.h"

#include <stdatomic.h>
#include <sys/queue.h>

struct mgi_op_worker;

/* A block of a worker's. Exported arrays share it, and may outlive the worker. */
typedef struct mgi_allocation {
    mgi_block_t block;
    struct mgi_allocation *older, *newer;
    uint64_t number;
    uint32_t keeps;
    uint64_t counted_bytes; /* In the budget. */
    bool has_block;         /* Otherwise its memory follows it. */
    atomic_int references;
} mgi_allocation_t;

/* Clean-up that waits for the work that is queued on a worker's stream. */
typedef struct mgi_deferred {
    struct mgi_deferred *next;
    void (*run)(struct mgi_op_worker *worker, struct mgi_deferred *self);
    uint64_t bytes; /* That count as held until then. */
} mgi_deferred_t;

typedef struct mgi_spill_file {
    bool is_open;
    int descriptor;
    uint64_t end;
} mgi_spill_file_t;

typedef struct mgi_op_worker {
    struct mgi_context *context;
    int index, endpoint, device;
    void *stream, *caller_stream; /* They differ if the operator has made one. */
    struct mgi_op_worker *leader; /* The first that its thread serves. */

    /* Only a leader has these. */
    void *pinned; /* A page for results from the GPU: one that is copied, and then reports. */
    uint32_t report_bytes, unread_reports;
    uint32_t *ticket; /* A word of the GPU that is 0 between kernels. */

    mgi_allocation_t *newest;
    mgi_allocation_t *retired; /* Swept, but queued work may still use them. */
    uint64_t allocations, held_bytes, retired_bytes, peak_bytes;
    uint64_t limit_bytes; /* If set, it is below the budget, and leaves room for later steps. */
    uint64_t retries;
    mgi_deferred_t *deferred;
    mgi_pool_t pool; /* Host memory that lasts as long as the operator. */

    /* memory/budget.c */
    uint64_t granted_bytes; /* Others read it, under that file's lock. */
    uint64_t refused_bytes; /* What it would have held when an allocator last refused; or 0. */
    bool is_granted, has_had_grant, ignores_budget;

    /* memory/spillable.c. Tables that may be spilled at any time are not among `held_bytes`. */
    LIST_HEAD(, mgi_spillable) resident, others;
    uint64_t resident_bytes, spilled_bytes, disk_bytes;
    mgi_spill_file_t file;
} mgi_op_worker_t;

/* Memory of the worker's device, with room to read up to the next multiple of 16 bytes. */
mgi_status_t mgi_allocate(mgi_op_worker_t *worker, uint64_t bytes, mgi_allocation_t **out);

/* The same, for what no column will own. `pointer` is the address of a pointer. */
mgi_status_t mgi_scratch(mgi_op_worker_t *worker, uint64_t bytes, void *pointer);
mgi_status_t mgi_scratch_filled(mgi_op_worker_t *worker, uint64_t bytes, uint8_t byte,
                                void *pointer);
mgi_status_t mgi_scratch_copy(mgi_op_worker_t *worker, const void *from, uint64_t bytes,
                              void *pointer);

/* Outside the budget: for counters and samples, which do not grow with the input. */
mgi_status_t mgi_workspace(mgi_op_worker_t *worker, uint64_t bytes, void *pointer);

/* The same, for what kernels only store and one mgi_read() takes whole. That then needs no copy. */
mgi_status_t mgi_report(mgi_op_worker_t *worker, uint64_t bytes, void *pointer);
mgi_status_t mgi_report_zeroed(mgi_op_worker_t *worker, uint64_t bytes, void *pointer);

/* Zeroed host memory, outside the budget. `out` may be NULL. */
mgi_status_t mgi_host_allocate(mgi_op_worker_t *worker, uint64_t bytes, void *pointer,
                               mgi_allocation_t **out);
#define mgi_host_new(worker, pointer, count)                                                       \
    mgi_host_allocate(worker, mgi_bytes_for(count, sizeof(__typeof__(*(pointer)))), &(pointer),    \
                      NULL)

static inline uint64_t mgi_mark(const mgi_op_worker_t *worker)
{
    return worker->allocations;
}

/* Frees what was allocated after `mark`, and is not kept. */
void mgi_sweep(mgi_op_worker_t *worker, uint64_t mark);

/* Frees one allocation, unless it is kept. */
void mgi_free(mgi_op_worker_t *worker, mgi_allocation_t *allocation);

void mgi_defer(mgi_op_worker_t *worker, mgi_deferred_t *deferred);

/* Drops a reference, under the lock that the caller's allocator needs. */
void mgi_worker_release(mgi_op_worker_t *worker, mgi_allocation_t *allocation);

/* What it holds, but for what only waits for the stream. */
static inline uint64_t mgi_live_bytes(const mgi_op_worker_t *worker)
{
    return worker->held_bytes - mgi_min(worker->retired_bytes, worker->held_bytes);
}

/* One that belongs to no worker. It has one reference. */
mgi_status_t mgi_allocation_create(int device, mgi_allocator_t allocator, uint64_t bytes,
                                   mgi_allocation_t **out);
void mgi_allocation_release(mgi_allocation_t *allocation);
void mgi_worker_close(mgi_op_worker_t *worker);

/* Later work on a GPU worker's stream waits for the event. */
mgi_status_t mgi_follow_event(const mgi_op_worker_t *worker, void *event);

/* These follow the worker's stream. A copy from the host has read its source on return. */
mgi_status_t mgi_fill(mgi_op_worker_t *worker, void *to, uint8_t byte, uint64_t bytes);
mgi_status_t mgi_copy(mgi_op_worker_t *worker, void *to, const void *from, uint64_t bytes);

/* These wait for the stream, up to the deadline. */
mgi_status_t mgi_read(mgi_op_worker_t *worker, void *to, const void *from, uint64_t bytes);
mgi_status_t mgi_sync(mgi_op_worker_t *worker);

#endif
