#include "ops/context.h"

#include "base/descriptor.h"
#include "base/host_pool.h"
#include "base/sized.h"
#include "base/thread.h"
#include "channel/channel.h"
#include "group/group.h"
#include "ops/memory/budget.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

/* cudaStreamPerThread */
#define STREAM_PER_THREAD 2U

/* The first message of every collective. A contribution that fits `payload` needs no other. */
typedef struct round {
    int64_t status;
    char payload[248];
} round_t;

static mgi_status_t check(const mgi_context_t *context)
{
    const mgi_channel_config_t *config = &context->channel->config;
    if (!context->options.allocate != !context->options.release)
        return mgi_fail(MGI_ERR_INVALID, "set both allocate and release, or neither");
    for (int endpoint = 0; endpoint < context->size; endpoint++) {
        if (!mgi_config_links(config, endpoint, endpoint))
            return mgi_fail(MGI_ERR_INVALID,
                            "%s needs endpoint %d as a source and a destination; make the "
                            "channel with neither list",
                            context->call, endpoint);
    }
    MGI_EACH_WORKER (worker, context) {
        if (worker->stream != worker->leader->stream)
            return mgi_fail(MGI_ERR_INVALID,
                            "endpoints %d and %d share a GPU; give them the same stream",
                            worker->leader->endpoint, worker->endpoint);
    }
    return MGI_OK;
}

static mgi_status_t begin_collective(mgi_context_t *context, bool is_operator)
{
    mgi_channel_t *channel = context->channel;
    mgi_peers_t *peers = channel->config.comm->peers;
    const uint64_t id = context->options.id = is_operator ? context->options.id : 0;
    if (id > INT64_MAX)
        return mgi_fail(MGI_ERR_INVALID, "the id is %" PRIu64 "; give one below 2^63", id);
    if (id) {
        MGI_TRY(mgi_budget_register(context));
        return mgi_collective_begin_named(&context->collective, peers, &channel->calls,
                                          context->call, id, &context->events.driver_signal);
    }
    mgi_collective_begin(&context->collective, peers, &channel->calls, context->call);
    return is_operator ? mgi_budget_register(context) : MGI_OK;
}

static mgi_status_t add_workers(mgi_context_t *context)
{
    const mgi_comm_t *comm = context->channel->config.comm;
    const mgi_rank_t *own = &comm->peer_table.ranks[comm->peer_table.rank];
    MGI_TRY(mgi_pool_new(&context->pool, context->workers, (size_t)own->endpoint_count));
    context->count = context->table_count = own->endpoint_count;
    MGI_EACH_WORKER (worker, context) {
        worker->context = context;
        worker->index = (int)(worker - context->workers);
        worker->endpoint = own->first_endpoint + worker->index;
        worker->device = comm->devices[worker->endpoint];
        worker->stream = worker->device == MGI_CPU ? NULL
                         : context->options.endpoint_streams
                             ? context->options.endpoint_streams[worker->endpoint]
                             : context->options.stream;
        worker->caller_stream = worker->stream;
        worker->leader = worker->device == MGI_CPU ? worker : context->workers;
        while (worker->leader->device != worker->device)
            worker->leader++;
    }
    return check(context);
}

/* With few rows, launches cost more than the work, and a GPU's endpoints launch in turn. */
static void use_one_worker_if_small(mgi_context_t *context, const mgi_workload_t *workload)
{
    const mgi_settings_t *settings = &context->channel->config.comm->settings;
    context->is_small = workload->rows < settings->values[MGI_SETTING_SMALL_ROWS] &&
                        context->ranks == 1 && context->count > 1 && !context->has_budget &&
                        !context->options.id && !context->options.strategy;
    MGI_EACH_WORKER (worker, context)
        context->is_small &= worker->leader == context->workers;
    if (context->is_small && workload->output_goes_anywhere)
        context->count = context->size = 1;
}

/* `workload` is NULL for a collective. */
static mgi_status_t open_context(mgi_context_t *context, const char *call, mgi_channel_t *channel,
                                 const mgi_op_options_t *given, const mgi_workload_t *workload)
{
    const mgi_comm_t *comm = channel->config.comm;
    mgi_op_options_t *options = &context->options;
    *context = (mgi_context_t){.call = call,
                               .purpose = "its smallest batch",
                               .channel = channel,
                               .group = mgi_channel_group(channel),
                               .fork_depth = mgi_fork_depth,
                               .size = comm->size,
                               .rank = comm->peer_table.rank,
                               .ranks = comm->peer_table.rank_count,
                               .events.descriptor = -1};
    mgi_host_pool_enter();
    pthread_mutex_init(&context->lock, NULL);
    mgi_signal_init(&context->events.driver_signal);
    mgi_signal_init(&context->events.app_signal);
    mgi_status_t status = mgi_sized_read(options, sizeof(*options), given, "mgi_op_options_t");
    if (!options->timeout_ms)
        options->timeout_ms = comm->settings.values[MGI_SETTING_TIMEOUT_MS];
    context->has_budget =
        options->budget_bytes || comm->settings.values[MGI_SETTING_OPERATOR_BYTES];
    if (status == MGI_OK)
        status = add_workers(context);
    if (status == MGI_OK && workload)
        use_one_worker_if_small(context, workload);
    const mgi_status_t begun = begin_collective(context, workload != NULL);
    mgi_collective_set_timeout(&context->collective, options->timeout_ms);
    context->cancel.hook = comm->cancel_hook;
    mgi_cancel_enter(&context->cancel);
    return begun == MGI_OK ? status : begun;
}

mgi_status_t mgi_context_open(mgi_context_t *context, const char *call, mgi_channel_t *channel,
                              const mgi_op_options_t *options)
{
    return open_context(context, call, channel, options, NULL);
}

mgi_status_t mgi_context_open_operator(mgi_context_t *context, const char *call,
                                       mgi_channel_t *channel, const mgi_op_options_t *options,
                                       mgi_workload_t workload)
{
    return open_context(context, call, channel, options, &workload);
}

/*
 * Operators that share a stream would wait for each other's kernels, so one with an id gets its
 * own. But a custom allocator may rely on the order of the caller's stream, so that stream is kept
 * then, unless it is the per-thread stream, which the driver cannot use.
 */
mgi_status_t mgi_context_make_streams(mgi_context_t *context)
{
    const bool is_wanted = context->options.id && !context->options.allocate;
    MGI_EACH_WORKER (worker, context) {
        if (worker->leader != worker || worker->device == MGI_CPU ||
            (!is_wanted && (uintptr_t)worker->stream != STREAM_PER_THREAD)) {
            worker->stream = worker->leader->stream;
            continue;
        }
        const mgi_gpu_ops_t *gpu = mgi_gpu_enter(worker->device);
        if (!gpu)
            return MGI_ERR_DEVICE;
        void *made = NULL;
        const mgi_status_t status = gpu->create_queue(&made);
        gpu->leave();
        MGI_TRY(status);
        worker->stream = made;
    }
    return MGI_OK;
}

static void destroy_stream(const mgi_op_worker_t *worker)
{
    const bool has_one = worker->leader == worker && worker->stream != worker->caller_stream;
    const mgi_gpu_ops_t *gpu = has_one ? mgi_gpu_enter(worker->device) : NULL;
    if (!gpu)
        return;
    /* Leak a stream that is stuck behind the caller's work: destroying it would block. */
    if (gpu->query_queue(worker->stream) != MGI_AGAIN)
        gpu->destroy_queue(worker->stream);
    gpu->leave();
}

void mgi_context_notify(mgi_context_t *context)
{
    const int descriptor = context->events.descriptor;
    mgi_signal_raise(&context->events.app_signal);
    if (descriptor >= 0)
        eventfd_write(descriptor, 1);
    if (context->options.id && context->options.notify)
        context->options.notify(context->options.notify_context);
}

void mgi_context_stop(mgi_context_t *context)
{
    mgi_threads_stop(context);
    mgi_collective_set_timeout(&context->collective, context->options.timeout_ms);
    MGI_EACH_WORKER (worker, context)
        mgi_worker_close(worker);
    mgi_budget_stop(context);
}

void mgi_context_close(mgi_context_t *context)
{
    mgi_context_stop(context);
    mgi_collective_end(&context->collective);
    mgi_budget_unregister(context);
    MGI_EACH_WORKER (worker, context) {
        destroy_stream(worker);
        mgi_pool_release(&worker->pool);
    }
    if (context->channel) {
        mgi_close(&(int){context->events.descriptor});
        mgi_signal_destroy(&context->events.driver_signal);
        mgi_signal_destroy(&context->events.app_signal);
        mgi_host_pool_leave();
    }
    mgi_pool_release(&context->pool);
    pthread_mutex_destroy(&context->lock);
}

/* Only the calling thread runs the application's hook. */
static mgi_status_t check_cancelled(const mgi_context_t *context)
{
    MGI_TRY(mgi_cancel_check());
    return context->cancel.is_set ? mgi_fail(MGI_ERR_CANCELLED, "the call was cancelled") : MGI_OK;
}

mgi_status_t mgi_context_check(const mgi_context_t *context)
{
    MGI_TRY(check_cancelled(context));
    return mgi_now() < context->collective.deadline
               ? MGI_OK
               : mgi_fail(MGI_ERR_TIMEOUT,
                          "%s did not end within %" PRIu64
                          " ms; raise timeout_ms or MGI_TIMEOUT_MS",
                          context->call, context->options.timeout_ms);
}

mgi_status_t mgi_context_sync(mgi_context_t *context)
{
    MGI_EACH_WORKER (worker, context) {
        if (worker->leader == worker)
            MGI_TRY(mgi_sync(worker));
    }
    return MGI_OK;
}

int mgi_status_severity(int status)
{
    return status == MGI_OK              ? 0
           : status == MGI_ERR_CANCELLED ? 1
           : status == MGI_ERR_NO_MEMORY ? 2
                                         : 3;
}

/* After a rank was lost or timed out, a further round would fail too. */
static mgi_status_t all_gather(mgi_context_t *context, const void *own, size_t bytes, void *all)
{
    const mgi_status_t status = mgi_collective_gather(&context->collective, own, bytes, all);
    context->failure_is_agreed |= status != MGI_OK;
    return status;
}

/* Broadcasts a rank's error text in pieces, as there may be no memory for all ranks' texts. */
static mgi_status_t broadcast_text(mgi_context_t *context, int rank, char *text, round_t *rounds)
{
    for (size_t at = 0; at + sizeof(round_t) <= MGI_ERROR_BYTES; at += sizeof(round_t)) {
        MGI_TRY(all_gather(context, text + at, sizeof(round_t), rounds));
        memcpy(text + at, &rounds[rank], sizeof(round_t));
        if (memchr(text + at, 0, sizeof(round_t)))
            break;
    }
    text[MGI_ERROR_BYTES - 1] = 0;
    return MGI_OK;
}

/* Exchanges statuses. If `bytes` is not 0, it also gathers each rank's payload into `all`. */
static mgi_status_t first_round(mgi_context_t *context, mgi_status_t status, const void *own,
                                size_t bytes, char *all)
{
    static_assert(MGI_ERROR_BYTES % sizeof(round_t) == 0, "share_text() sends whole rounds");
    status = status == MGI_OK ? check_cancelled(context) : status;
    if (bytes && context->ranks == 1)
        memcpy(all, own, bytes);
    if (context->ranks == 1 || (status != MGI_OK && context->failure_is_agreed))
        return status;

    char text[MGI_ERROR_BYTES] = "";
    round_t mine = {status, ""}, rounds[context->ranks];
    if (bytes)
        memcpy(mine.payload, own, bytes);
    if (status != MGI_OK)
        snprintf(text, sizeof(text), "%s", mgi_last_error());
    const mgi_status_t gathered = all_gather(context, &mine, sizeof(mine), rounds);
    if (gathered != MGI_OK)
        return mgi_status_severity(status) == 3 ? mgi_fail(status, "%s", text) : gathered;
    int worst = 0;
    for (int rank = 0; rank < context->ranks; rank++) {
        if (mgi_status_severity((int)rounds[rank].status) >
            mgi_status_severity((int)rounds[worst].status))
            worst = rank;
        if (bytes)
            memcpy(all + (size_t)rank * bytes, rounds[rank].payload, bytes);
    }
    const int found = (int)rounds[worst].status;
    if (found == MGI_OK)
        return MGI_OK;
    context->failure_is_agreed = true;
    MGI_TRY(broadcast_text(context, worst, text, rounds));
    return mgi_fail(found < 0 ? (mgi_status_t)found : MGI_ERR_CORRUPT, "rank %d: %s", worst, text);
}

mgi_status_t mgi_worst_status(mgi_context_t *context, mgi_status_t status)
{
    return first_round(context, status, NULL, 0, NULL);
}

mgi_status_t mgi_agree_on_max(mgi_context_t *context, mgi_status_t status, uint32_t *value)
{
    uint32_t all[MGI_MAX_ENDPOINTS];
    MGI_TRY(first_round(context, status, value, sizeof(*value), (char *)all));
    for (int rank = 0; rank < context->ranks; rank++)
        *value = all[rank] > *value ? all[rank] : *value;
    return status;
}

mgi_status_t mgi_allgather(mgi_context_t *context, const void *own, size_t bytes, void **all)
{
    const size_t ranks = (size_t)context->ranks, max_piece = mgi_min(bytes, MGI_MAX_GATHER_BYTES);
    const bool is_short = bytes <= sizeof(((round_t *)NULL)->payload) || ranks == 1;
    char *whole = malloc(ranks * bytes + (is_short ? 0 : ranks * max_piece) + 1);
    if (!whole)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for the other ranks' values");
    char *parts = whole + ranks * bytes;
    mgi_status_t status = first_round(context, MGI_OK, own, is_short ? bytes : 0, whole);
    for (size_t done = 0; !is_short && done < bytes && status == MGI_OK; done += max_piece) {
        const size_t piece = mgi_min(bytes - done, max_piece);
        status = all_gather(context, (const char *)own + done, piece, parts);
        for (size_t rank = 0; rank < ranks && status == MGI_OK; rank++)
            memcpy(whole + rank * bytes + done, parts + rank * piece, piece);
    }
    if (status == MGI_OK)
        *all = whole;
    else
        free(whole);
    return status;
}

mgi_status_t mgi_allreduce(mgi_context_t *context, mgi_function_t function, uint64_t *values,
                           size_t count)
{
    void *gathered = NULL;
    if (context->ranks == 1)
        return MGI_OK;
    MGI_TRY(mgi_allgather(context, values, count * sizeof(*values), &gathered));
    const uint64_t *all = gathered;
    memset(values, 0, count * sizeof(*values));
    for (size_t i = 0; i < (size_t)context->ranks * count; i++)
        values[i % count] = function == MGI_FUNCTION_SUM
                                ? mgi_min(values[i % count] + all[i], MGI_HUGE_BYTES)
                                : mgi_max(values[i % count], all[i]);
    free(gathered);
    return MGI_OK;
}

mgi_status_t mgi_check_same(mgi_context_t *context, uint64_t digest, const char *what)
{
    uint64_t digests[MGI_MAX_ENDPOINTS];
    MGI_TRY(first_round(context, MGI_OK, &digest, sizeof(digest), (char *)digests));
    for (int rank = 1; rank < context->ranks; rank++) {
        context->failure_is_agreed = digests[rank] != digests[0];
        if (context->failure_is_agreed)
            return mgi_fail(MGI_ERR_INVALID,
                            "rank %d and rank 0 gave %s different %s; give all the same", rank,
                            context->call, what);
    }
    return MGI_OK;
}
