/* Opening and closing an operator's context, with its workers and their streams. */
#include "ops/context.h"

#include "base/descriptor.h"
#include "base/host_pool.h"
#include "base/sized.h"
#include "base/thread.h"
#include "channel/channel.h"
#include "group/group.h"
#include "ops/memory/budget.h"

#include <inttypes.h>
#include <sys/eventfd.h>

/* cudaStreamPerThread */
#define STREAM_PER_THREAD 2U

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

mgi_status_t mgi_context_sync(mgi_context_t *context)
{
    MGI_EACH_WORKER (worker, context) {
        if (worker->leader == worker)
            MGI_TRY(mgi_sync(worker));
    }
    return MGI_OK;
}

void mgi_context_stats(const mgi_context_t *context, mgi_result_stats_t *stats)
{
    *stats = context->stats;
    MGI_EACH_WORKER (worker, context) {
        stats->peak_bytes = mgi_max(stats->peak_bytes, worker->peak_bytes);
        stats->retries += worker->retries;
        stats->spilled_bytes += worker->spilled_bytes;
        stats->disk_bytes += worker->disk_bytes;
    }
}
