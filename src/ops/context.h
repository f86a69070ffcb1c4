/*
 * What one operator or collective knows of the group, and how its ranks agree.
 *
 * A rank that fails simply returns, up to a caller that passes the status to mgi_agree(). Every
 * collective here begins with the same round, so the other ranks learn of the failure in whichever
 * they reach next, and return to that caller too.
 */
#ifndef MGI_OPS_CONTEXT_H
#define MGI_OPS_CONTEXT_H

#include "base/cancel.h"
#include "base/fork.h"
#include "base/numbers.h"
#include "base/pool.h"
#include "bootstrap/peers.h"
#include "ops/worker.h"

#include <mgi/hash.h>
#include <mgi/ops.h>

#include <pthread.h>
#include <stdatomic.h>

struct mgi_context;

/* Of an operator that runs on a thread of its own, its driver. */
typedef struct mgi_events {
    mgi_signal_t wakes; /* For the driver. */
    mgi_signal_t news;  /* For the application's threads, and those that read its streams. */
    atomic_int descriptor;
    atomic_bool wants_spill;

    /* The driver calls this between steps, and while it waits for input. */
    mgi_status_t (*attend)(struct mgi_context *context);
} mgi_events_t;

typedef struct mgi_context {
    const char *call;
    mgi_channel_t *channel;
    mgi_group_t *group;
    mgi_op_options_t options;
    uint32_t fork_depth;
    int size, count; /* Of the endpoints that work: the group's, and this process's. */
    int table_count; /* Of this process's endpoints, which each give and get a table. */
    bool is_small;   /* The first worker takes every endpoint's rows. */
    int rank, ranks;
    mgi_op_worker_t *workers;
    struct mgi_threads *threads;
    mgi_pool_t pool; /* For the calling thread alone. */
    mgi_collective_t collective;
    mgi_cancel_t cancel;
    const char *purpose;     /* What the budget must have room for, in an error's words... */
    uint64_t expected_bytes; /* ...and how much is enough, if that is known. */
    bool failure_is_agreed;  /* Every rank has it already. */
    bool has_budget;         /* It has one, or has had to spill, so tables take no spare room. */
    mgi_events_t events;
    LIST_ENTRY(mgi_context) link; /* Among the process's operators, if it is listed. */
    bool is_listed, shares_memory;
    mgi_result_stats_t stats;
    MGI_LIST(mgi_path_stats_t) paths; /* By source, destination and path; summed over exchanges. */

    pthread_mutex_t lock; /* Over `transfer`, and calls of the caller's allocator. */
    mgi_transfer_t *transfer;
} mgi_context_t;

#define MGI_EACH_WORKER(worker, context)                                                           \
    for (mgi_op_worker_t * (worker) = (context)->workers;                                          \
         (worker) < (context)->workers + (context)->count; (worker)++)

/*
 * `channel` is not NULL. It enters `cancel`, which the caller leaves. Agree on the status, and
 * close the context even on failure.
 */
mgi_status_t mgi_context_open(mgi_context_t *context, const char *call, mgi_channel_t *channel,
                              const mgi_op_options_t *options);
void mgi_context_close(mgi_context_t *context);

typedef struct mgi_workload {
    uint64_t rows;        /* Of all its tables; UINT64_MAX if it has other inputs. */
    bool has_free_output; /* Any endpoint may get any row of the output. */
} mgi_workload_t;

/* The same for an operator, which shares the group's memory and may have an id. */
mgi_status_t mgi_context_open_operator(mgi_context_t *context, const char *call,
                                       mgi_channel_t *channel, const mgi_op_options_t *options,
                                       mgi_workload_t workload);

/* Gives the workers of each GPU a stream of their own, where the caller's will not do. */
mgi_status_t mgi_context_make_streams(mgi_context_t *context);

/* Tells the application that an operator has batches, room or an end. */
void mgi_context_notify(mgi_context_t *context);

/* The first half of closing: it ends the threads, and frees what the workers hold. */
void mgi_context_stop(mgi_context_t *context);

static inline mgi_allocator_t mgi_context_allocator(const mgi_context_t *context)
{
    return (mgi_allocator_t){context->options.allocate, context->options.release,
                             context->options.allocator_context};
}

/* Fails if the operator is cancelled, or past its deadline. Any thread may call it. */
mgi_status_t mgi_context_check(const mgi_context_t *context);

/* Waits for the work that is queued on every worker's stream, the caller's own too. */
mgi_status_t mgi_context_sync(mgi_context_t *context);

typedef mgi_status_t (*mgi_task_t)(mgi_op_worker_t *worker, void *argument);

/*
 * Runs a task for each worker, and gives the worst status. Each CPU endpoint has a thread, and so
 * has each GPU, whose endpoints take turns. Not collective.
 */
mgi_status_t mgi_parallel(mgi_context_t *context, mgi_task_t task, void *argument);
void mgi_threads_stop(mgi_context_t *context);

/* A cause outweighs a lack of memory, and that a cancellation. */
int mgi_status_weight(int status);

/* Collective: gives every rank the same status and text. */
mgi_status_t mgi_worst(mgi_context_t *context, mgi_status_t status);

/* The same. It shows the analyser that a rank's own failure never becomes success. */
static inline mgi_status_t mgi_agree(mgi_context_t *context, mgi_status_t status)
{
    const mgi_status_t worst = mgi_worst(context, status);
    return worst == MGI_OK ? status : worst;
}

/* Collective: mgi_agree(), which also replaces `value` with the highest of the ranks'. */
mgi_status_t mgi_agree_on_highest(mgi_context_t *context, mgi_status_t status, uint32_t *value);

/* Collective: gives each rank's `bytes`, in memory that the caller frees. */
mgi_status_t mgi_gather(mgi_context_t *context, const void *own, size_t bytes, void **all);

/* Collective: replaces each value with its sum or maximum over the ranks. */
mgi_status_t mgi_combine(mgi_context_t *context, mgi_function_t function, uint64_t *values,
                         size_t count);

/* Collective: fails unless all ranks have the same digest of `what`. */
mgi_status_t mgi_compare(mgi_context_t *context, uint64_t digest, const char *what);

/* Not mgi_hash_bytes(), in which the analyser takes the bytes of a word for garbage. */
static inline uint64_t mgi_digest(const uint64_t *facts, size_t count)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < count; i++)
        digest = mgi_hash_more(digest, facts[i]);
    return digest;
}

#endif
