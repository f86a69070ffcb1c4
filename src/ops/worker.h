/*
 * One endpoint's state in an operator: its memory and its CUDA stream.
 *
 * Memory is managed like an arena. A step only allocates. Its caller takes a mark beforehand, keeps
 * the results, and frees the rest with mgi_free_since(). So no early return from a step can leak.
 */
#ifndef MGI_OPS_WORKER_H
#define MGI_OPS_WORKER_H

#include "base/numbers.h"
#include "base/pool.h"
#include "ops/block.h"

#include <stdatomic.h>
#include <sys/queue.h>

struct mgi_op_worker;

/* A worker's block. Exported arrays hold references to it, and may outlive the worker. */
typedef struct mgi_allocation {
    mgi_block_t block;
    struct mgi_allocation *older, *newer;
    uint64_t number;
    uint32_t keeps;
    uint64_t counted_bytes; /* Charged to the budget. */
    bool has_block;         /* If not, the data follows this struct. */
    atomic_int references;
} mgi_allocation_t;

/* Clean-up that runs once the work queued on a worker's stream has finished. */
typedef struct mgi_deferred {
    struct mgi_deferred *next;
    void (*run)(struct mgi_op_worker *worker, struct mgi_deferred *self);
    uint64_t bytes; /* Counted in `held_bytes` until the clean-up runs. */
} mgi_deferred_t;

/* Callbacks with which the allocator reclaims the memory of spillable tables. */
typedef struct mgi_spill_ops {
    mgi_status_t (*spill_down_to)(struct mgi_op_worker *worker, uint64_t bytes);
    void (*close)(struct mgi_op_worker *worker); /* Releases all tables. */
} mgi_spill_ops_t;

typedef struct mgi_spill_file {
    bool is_open;
    int descriptor;
    uint64_t end;
} mgi_spill_file_t;

typedef struct mgi_op_worker {
    struct mgi_context *context;
    int index, endpoint, device;
    void *stream, *caller_stream; /* They differ if the operator created a stream. */
    struct mgi_op_worker *leader; /* The first worker of the same thread. */

    /* Only a leader has these. */
    void *pinned; /* Pinned memory for reading from the GPU: a bounce buffer, then readbacks. */
    uint32_t readback_bytes, unread_readbacks;
    uint32_t *ticket; /* A counter on the GPU that is 0 between kernels. */

    mgi_allocation_t *newest;
    mgi_allocation_t *retired; /* Freed, but queued work may still use them. */
    uint64_t allocations, held_bytes, retired_bytes, peak_bytes;
    uint64_t limit_bytes; /* If not 0, a cap below the budget that leaves room for later steps. */
    uint64_t retries;
    mgi_deferred_t *deferred;
    mgi_pool_t pool; /* Host memory that lasts as long as the operator. */

    /* memory/budget.c */
    uint64_t granted_bytes;   /* Other operators read it, under budget.c's lock. */
    uint64_t failed_at_bytes; /* The lowest total at which an allocation has failed; or 0. */
    bool is_granted, has_had_grant, ignores_budget;

    /* memory/spillable.c. `resident` tables can be spilled now, and are not in `held_bytes`. */
    const mgi_spill_ops_t *spill_ops; /* NULL until the worker's first spillable table. */
    LIST_HEAD(, mgi_spillable) resident, others;
    uint64_t resident_bytes, spilled_bytes, disk_bytes;
    mgi_spill_file_t file;
} mgi_op_worker_t;

/* Allocates on the worker's device, within the budget. The size is padded to a multiple of 16. */
mgi_status_t mgi_allocate(mgi_op_worker_t *worker, uint64_t bytes, mgi_allocation_t **out);

/* As mgi_allocate(), for memory that no column will own. `pointer` is the address of a pointer. */
mgi_status_t mgi_scratch(mgi_op_worker_t *worker, uint64_t bytes, void *pointer);
mgi_status_t mgi_scratch_filled(mgi_op_worker_t *worker, uint64_t bytes, uint8_t byte,
                                void *pointer);
mgi_status_t mgi_scratch_copy(mgi_op_worker_t *worker, const void *from, uint64_t bytes,
                              void *pointer);

/* As mgi_scratch(), outside the budget: for counters and samples, whose size is bounded. */
mgi_status_t mgi_workspace(mgi_op_worker_t *worker, uint64_t bytes, void *pointer);

/*
 * As mgi_workspace(), for results that kernels only store and one mgi_read() reads whole. They go
 * to pinned memory if they fit, so the read needs no device copy.
 */
mgi_status_t mgi_readback(mgi_op_worker_t *worker, uint64_t bytes, void *pointer);
mgi_status_t mgi_readback_zeroed(mgi_op_worker_t *worker, uint64_t bytes, void *pointer);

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

/* Frees every allocation made since mgi_mark() returned `mark`, unless it is kept. */
void mgi_free_since(mgi_op_worker_t *worker, uint64_t mark);

/* Frees one allocation, unless it is kept. */
void mgi_free(mgi_op_worker_t *worker, mgi_allocation_t *allocation);

void mgi_defer(mgi_op_worker_t *worker, mgi_deferred_t *deferred);

/* Drops a reference, under the lock that the caller's allocator needs. */
void mgi_worker_release(mgi_op_worker_t *worker, mgi_allocation_t *allocation);

/* The bytes held, less those that will be freed when the stream drains. */
static inline uint64_t mgi_live_bytes(const mgi_op_worker_t *worker)
{
    return worker->held_bytes - mgi_min(worker->retired_bytes, worker->held_bytes);
}

/* Spills the newest tables until at most `bytes` are resident, unless `never_spills` is set. */
static inline mgi_status_t mgi_spill_down_to(mgi_op_worker_t *worker, uint64_t bytes)
{
    return worker->spill_ops ? worker->spill_ops->spill_down_to(worker, bytes) : MGI_OK;
}

/* Creates an allocation that belongs to no worker, with one reference. */
mgi_status_t mgi_allocation_create(int device, mgi_allocator_t allocator, uint64_t bytes,
                                   mgi_allocation_t **out);
void mgi_allocation_release(mgi_allocation_t *allocation);
void mgi_worker_close(mgi_op_worker_t *worker);

/* Later work on a GPU worker's stream waits for the event. */
mgi_status_t mgi_stream_wait_event(const mgi_op_worker_t *worker, void *event);

/* These are stream-ordered. A copy from the host has read its source on return. */
mgi_status_t mgi_fill(mgi_op_worker_t *worker, void *to, uint8_t byte, uint64_t bytes);
mgi_status_t mgi_copy(mgi_op_worker_t *worker, void *to, const void *from, uint64_t bytes);

/* These wait for the stream, up to the deadline. */
mgi_status_t mgi_read(mgi_op_worker_t *worker, void *to, const void *from, uint64_t bytes);
mgi_status_t mgi_sync(mgi_op_worker_t *worker);

#endif
