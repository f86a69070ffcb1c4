/*
 * The execution state of one operator or collective, and agreement between its ranks.
 *
 * A rank that fails returns its status up to a caller that passes it to mgi_agree(). Every
 * collective here begins with the same status exchange, so the other ranks learn of the failure in
 * their next collective, and return to the same caller.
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

/* Signalling for an operator that runs on its own thread, the driver. */
typedef struct mgi_events {
    mgi_event_count_t driver_signal; /* Wakes the driver. */
    mgi_event_count_t app_signal;    /* Wakes application threads and stream readers. */
    atomic_int descriptor;
    atomic_bool wants_spill;

    /* The driver calls this between steps, and while it waits for input. */
    mgi_status_t (*progress)(struct mgi_context *context);
} mgi_events_t;

typedef struct mgi_context {
    const char *call;
    mgi_channel_t *channel;
    mgi_group_t *group;
    mgi_op_options_t options;
    uint32_t fork_depth;
    int size, count; /* Working endpoints: in the group, and in this process. */
    int table_count; /* This process's endpoints. Each has an input and an output table. */
    bool is_small;   /* The first worker takes every endpoint's rows. */
    int rank, ranks;
    mgi_op_worker_t *workers;
    struct mgi_threads *threads;
    mgi_pool_t pool; /* For the calling thread alone. */
    mgi_collective_t collective;
    mgi_cancel_t cancel;
    const char *purpose;     /* For the out-of-budget error: what needs the memory... */
    uint64_t expected_bytes; /* ...and how much would be enough, if known. */
    bool failure_is_agreed;  /* Every rank already knows of the failure. */
    bool has_budget;         /* Set also after a spill. Hash tables then get no spare room. */
    mgi_events_t events;
    LIST_ENTRY(mgi_context) link; /* In the process's list of operators, if `is_registered`. */
    bool is_registered, shares_memory;
    mgi_result_stats_t stats;
    MGI_LIST(mgi_path_stats_t) paths; /* By source, destination and path; summed over exchanges. */

    pthread_mutex_t lock; /* Guards `transfer`, and calls to the caller's allocator. */
    mgi_transfer_t *transfer;
} mgi_context_t;

#define MGI_EACH_WORKER(worker, context)                                                           \
    for (mgi_op_worker_t * (worker) = (context)->workers;                                          \
         (worker) < (context)->workers + (context)->count; (worker)++)

/*
 * `channel` must not be NULL. Enters `context->cancel`, which the caller must leave. The caller
 * must also agree on the status, and close the context even on failure.
 */
mgi_status_t mgi_context_open(mgi_context_t *context, const char *call, mgi_channel_t *channel,
                              const mgi_op_options_t *options);
void mgi_context_close(mgi_context_t *context);

typedef struct mgi_workload {
    uint64_t rows;             /* In all input tables; UINT64_MAX if an input is not a table. */
    bool output_goes_anywhere; /* Any endpoint may get any row of the output. */
} mgi_workload_t;

/* As mgi_context_open(), for an operator, which shares the memory budget and may have an id. */
mgi_status_t mgi_context_open_operator(mgi_context_t *context, const char *call,
                                       mgi_channel_t *channel, const mgi_op_options_t *options,
                                       mgi_workload_t workload);

/* Creates a CUDA stream for each GPU on which the caller's stream is unsuitable. */
mgi_status_t mgi_context_make_streams(mgi_context_t *context);

/* Tells the application that the operator has output, has room for input, or has ended. */
void mgi_context_notify(mgi_context_t *context);

/* The first half of mgi_context_close(): stops the threads and frees the workers' memory. */
void mgi_context_stop(mgi_context_t *context);

static inline mgi_allocator_t mgi_context_allocator(const mgi_context_t *context)
{
    return (mgi_allocator_t){context->options.allocate, context->options.release,
                             context->options.allocator_context};
}

/* Waits for all work on every worker's stream, including work that the caller queued. */
mgi_status_t mgi_context_sync(mgi_context_t *context);

/* Combines the context's statistics with its workers' counters. */
void mgi_context_stats(const mgi_context_t *context, mgi_result_stats_t *stats);

/* ---- cancel.c ------------------------------------------------------------------------------- */

/* Also cancels the current transfer, and wakes the driver. Any thread may call it. */
void mgi_context_cancel(mgi_context_t *context);

/* Fails if the operator is cancelled, or past its deadline. Any thread may call it. */
mgi_status_t mgi_context_check(const mgi_context_t *context);

/* As mgi_context_check(), but ignores the deadline. */
mgi_status_t mgi_context_check_cancelled(const mgi_context_t *context);

/* ---- threads.c ------------------------------------------------------------------------------ */

typedef mgi_status_t (*mgi_task_t)(mgi_op_worker_t *worker, void *argument);

/*
 * Runs a task for each worker and returns the most severe status. There is one thread for each CPU
 * endpoint, and one for each GPU, which runs its endpoints in turn. Not collective.
 */
mgi_status_t mgi_parallel(mgi_context_t *context, mgi_task_t task, void *argument);
void mgi_threads_stop(mgi_context_t *context);

/* ---- agree.c -------------------------------------------------------------------------------- */

/* In rising order: success, cancellation, out of memory, any other error. */
int mgi_status_severity(int status);

/* Collective: returns the most severe status on every rank, with the same error text. */
mgi_status_t mgi_worst_status(mgi_context_t *context, mgi_status_t status);

/*
 * As mgi_worst_status(), but shows the static analyser that a local failure never becomes success.
 */
static inline mgi_status_t mgi_agree(mgi_context_t *context, mgi_status_t status)
{
    const mgi_status_t worst = mgi_worst_status(context, status);
    return worst == MGI_OK ? status : worst;
}

/* Collective: as mgi_agree(), and also replaces `value` with its maximum over the ranks. */
mgi_status_t mgi_agree_on_max(mgi_context_t *context, mgi_status_t status, uint32_t *value);

/* Collective: gathers `bytes` from every rank into `*all`, which the caller frees. */
mgi_status_t mgi_allgather(mgi_context_t *context, const void *own, size_t bytes, void **all);

/*
 * Collective: replaces each value with its sum or maximum over the ranks. Sums saturate at
 * MGI_HUGE_BYTES.
 */
mgi_status_t mgi_allreduce(mgi_context_t *context, mgi_function_t function, uint64_t *values,
                           size_t count);

/* Collective: fails unless all ranks have the same digest of `what`. */
mgi_status_t mgi_check_same(mgi_context_t *context, uint64_t digest, const char *what);

/* Avoids mgi_hash_bytes(), where the static analyser reports a word's bytes as uninitialised. */
static inline uint64_t mgi_digest(const uint64_t *values, size_t count)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < count; i++)
        digest = mgi_hash_more(digest, values[i]);
    return digest;
}

#endif
