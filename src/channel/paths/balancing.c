/* Reads each path's counters, and publishes new weights. */
#include "base/thread.h"
#include "channel/paths/multipath.h"
#include "channel/paths/schedule.h"
#include "channel/run/remotes.h"

#include <mgi/detail/signal.h>

#include <stdio.h>

/* Weights are updated after this many batches for each path, on average. */
#define BATCHES_EACH_DECISION 2
#define TIMELINE_MS 2
#define COPY_NAP_NS 10000

static void read_path_counters(const mgi_ring_credit_t *path_counters, uint32_t lanes,
                               uint32_t transfer, mgi_path_stats_t *path)
{
    path->bytes = path->batches = path->batches_in_flight = path->stalled_ns = 0;
    for (const mgi_ring_credit_t *path_counter = path_counters;
         path_counter < path_counters + lanes; path_counter++) {
        const uint64_t sent = mgi_signal_acquire(&path_counter->sent),
                       consumed = mgi_signal_acquire(&path_counter->consumed);
        if (!mgi_stamp_is_of(sent, transfer))
            continue;
        path->batches += (uint32_t)sent;
        path->batches_in_flight +=
            sent > consumed && mgi_stamp_is_of(consumed, transfer) ? sent - consumed : 0;
        path->bytes += mgi_signal_acquire(&path_counter->sent_bytes);
        path->stalled_ns += mgi_signal_acquire(&path_counter->stalled_ns);
    }
}

/* Refreshes each path's statistics. Returns the pair's total of batches. */
static uint64_t read_multipath(const mgi_channel_config_t *config,
                               const source_paths_t *source_paths, const multipath_t *multipath,
                               uint32_t transfer)
{
    const uint32_t workers = source_paths->member->workers;
    uint64_t bytes = 0, batches = 0;
    for (uint32_t i = 0; i < multipath->count; i++) {
        if (multipath->weights) {
            mgi_channel_net_count(source_paths->member->channel->remotes->net, transfer, i,
                                  &multipath->paths[i]);
            multipath->paths[i].is_down = multipath->peer->streams_down[i] != 0;
        } else {
            read_path_counters(multipath->path_counters[i], config->shape.lanes, transfer,
                               &multipath->paths[i]);
            multipath->paths[i].stalled_ns /= workers ? workers : 1;
        }
        bytes += multipath->paths[i].bytes;
        batches += multipath->paths[i].batches;
    }
    for (uint32_t i = 0; i < multipath->count; i++)
        multipath->paths[i].share = bytes ? (double)multipath->paths[i].bytes / (double)bytes : 0;
    return batches;
}

static void publish_weights(const multipath_t *multipath)
{
    uint64_t path_table[MGI_PATH_TABLE_WORDS];
    for (uint32_t i = 0; multipath->weights && i < multipath->count; i++)
        multipath->weights[i] = (uint32_t)(multipath->paths[i].weight * MGI_WHOLE_WEIGHT);
    if (multipath->weights)
        return;
    mgi_path_table_fill(multipath->paths, multipath->count, path_table);
    for (uint32_t i = 0; i < MGI_PATH_TABLE_WORDS; i++)
        mgi_signal_set(&multipath->path_table[i], path_table[i]);
}

static bool call_weigh_callback(const mgi_channel_options_t *options, const multipath_t *multipath)
{
    const mgi_path_stats_t *paths[MGI_MAX_RAILS];
    double weights[MGI_MAX_RAILS];
    for (uint32_t i = 0; i < multipath->count; i++) {
        paths[i] = &multipath->paths[i];
        weights[i] = multipath->paths[i].weight;
    }
    options->weigh(options->weigh_context, paths, multipath->count, weights);
    return mgi_weights_set(multipath->paths, weights, multipath->count);
}

/* Rails need no new weights: streams balance them packet by packet. */
static bool adapts(const mgi_channel_options_t *options, const multipath_t *multipath)
{
    return options->scheduler != MGI_SCHEDULER_WEIGHTED && !multipath->weights;
}

/* Returns whether the weights have changed. */
static bool update_weights(const mgi_channel_options_t *options, multipath_t *multipath,
                           uint64_t batches)
{
    if (options->weigh)
        return call_weigh_callback(options, multipath);
    if (!adapts(options, multipath))
        return false;
    for (uint32_t i = 0; i < multipath->count; i++)
        multipath->states[i].load += (double)multipath->paths[i].batches_in_flight;
    if (batches < multipath->decided_at_batches)
        multipath->decided_at_batches = 0;
    if (batches - multipath->decided_at_batches <
        (uint64_t)BATCHES_EACH_DECISION * multipath->count)
        return false;
    mgi_reweigh((mgi_scheduler_t)options->scheduler, multipath->paths, multipath->states,
                multipath->count);
    multipath->decided_at_batches = batches;
    return true;
}

static void write_timeline(const mgi_channel_t *channel, const multipath_t *multipath,
                           uint64_t elapsed_ns)
{
    json_t *rates = json_object();
    char name[64];
    for (uint32_t i = 0; i < multipath->count; i++) {
        const uint64_t bytes = multipath->paths[i].bytes, before = multipath->traced_bytes[i];
        mgi_json_set(&rates, multipath->paths[i].name,
                     json_real((double)(bytes > before ? bytes - before : 0) / (double)elapsed_ns));
        multipath->traced_bytes[i] = bytes;
    }
    snprintf(name, sizeof(name), "GB/s from %d to %d", multipath->paths->source,
             multipath->paths->destination);
    mgi_timeline_count(channel->config.comm->timeline, channel->number, name, rates);
}

typedef enum copy_flag { POLL_ONLY, SEND_PATH_TABLES = 1, FETCH_PATH_COUNTERS = 2 } copy_flags_t;

/* Queues the copies in `copy_flags`. With POLL_ONLY, returns MGI_AGAIN while any is in flight. */
static mgi_status_t run_copies(const mgi_gpu_ops_t *gpu, const source_paths_t *source_paths,
                               unsigned copy_flags)
{
    const mgi_workspace_t *workspace = source_paths->member->workspace;
    if (!source_paths->queue)
        return MGI_OK;
    MGI_TRY(gpu->enter(source_paths->member->device));
    mgi_status_t status = copy_flags == POLL_ONLY ? gpu->query_queue(source_paths->queue) : MGI_OK;
    if (copy_flags & SEND_PATH_TABLES)
        status = gpu->copy(source_paths->queue, workspace->view.path_tables,
                           workspace->path_tables_copy, workspace->path_table_bytes);
    if (status == MGI_OK && (copy_flags & FETCH_PATH_COUNTERS) && workspace->path_counter_bytes)
        status = gpu->copy(source_paths->queue, workspace->path_counters_copy,
                           workspace->path_counters, workspace->path_counter_bytes);
    gpu->leave();
    return status;
}

static mgi_status_t finish_copies(const mgi_comm_t *comm, const source_paths_t *source_paths,
                                  unsigned copy_flags)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), comm->settings.values[MGI_SETTING_STOP_MS]);
    mgi_status_t status = run_copies(comm->gpu, source_paths, copy_flags);
    while (status == MGI_OK &&
           (status = run_copies(comm->gpu, source_paths, POLL_ONLY)) == MGI_AGAIN) {
        mgi_sleep(COPY_NAP_NS);
        status = mgi_now() < deadline ? MGI_OK : MGI_ERR_TIMEOUT;
    }
    return status == MGI_ERR_TIMEOUT
               ? mgi_fail(status, "a copy for GPU %d did not end; raise MGI_STOP_MS",
                          source_paths->member->device)
               : status;
}

mgi_status_t mgi_paths_start(mgi_channel_t *channel)
{
    const mgi_channel_options_t *options = &channel->config.options;
    EACH_SOURCE_PATHS (source_paths, channel) {
        EACH_MULTIPATH (multipath, source_paths) {
            double equal_weights[MGI_MAX_RAILS];
            for (uint32_t i = 0; i < multipath->count; i++)
                equal_weights[i] = multipath->paths[i].planned_share > 0;
            if (options->scheduler == MGI_SCHEDULER_LEAST_LOADED)
                mgi_weights_set(multipath->paths, equal_weights, multipath->count);
            if (options->weigh)
                call_weigh_callback(options, multipath);
            publish_weights(multipath);
        }
        MGI_TRY(finish_copies(channel->config.comm, source_paths, SEND_PATH_TABLES));
    }
    return MGI_OK;
}

bool mgi_paths_need_balancing(const mgi_channel_t *channel)
{
    const mgi_channel_config_t *config = &channel->config;
    EACH_SOURCE_PATHS (source_paths, channel) {
        EACH_MULTIPATH (multipath, source_paths) {
            if (config->options.weigh || config->comm->timeline ||
                adapts(&config->options, multipath))
                return true;
        }
    }
    return false;
}

static void rebalance(mgi_channel_t *channel, source_paths_t *source_paths, uint32_t transfer)
{
    const mgi_channel_config_t *config = &channel->config;
    const uint64_t now = mgi_now();
    const bool traces =
        config->comm->timeline && now >= mgi_after_ms(source_paths->traced_at, TIMELINE_MS);
    unsigned copy_flags = FETCH_PATH_COUNTERS;
    EACH_MULTIPATH (multipath, source_paths) {
        if (update_weights(&config->options, multipath,
                           read_multipath(config, source_paths, multipath, transfer))) {
            publish_weights(multipath);
            copy_flags |= SEND_PATH_TABLES;
        }
        if (traces)
            write_timeline(channel, multipath, now - source_paths->traced_at);
    }
    source_paths->traced_at = traces ? now : source_paths->traced_at;
    run_copies(config->comm->gpu, source_paths, copy_flags);
}

/* GPU errors are ignored here: the thread that waits on the transfer sees them. */
void mgi_paths_rebalance(mgi_channel_t *channel, uint32_t transfer)
{
    pthread_mutex_lock(&channel->paths->lock);
    EACH_SOURCE_PATHS (source_paths, channel) {
        if (source_paths->multipaths && source_paths->read_transfer != transfer &&
            run_copies(channel->config.comm->gpu, source_paths, POLL_ONLY) == MGI_OK)
            rebalance(channel, source_paths, transfer);
    }
    pthread_mutex_unlock(&channel->paths->lock);
}

mgi_status_t mgi_paths_read(mgi_channel_t *channel, uint32_t transfer, int source, int destination,
                            size_t index, mgi_path_stats_t *stats)
{
    source_paths_t *source_paths = mgi_source_paths_of(channel, source);
    const multipath_t *multipath = source_paths->by_destination[destination];
    pthread_mutex_lock(&channel->paths->lock);
    const mgi_status_t status =
        source_paths->read_transfer == transfer
            ? MGI_OK
            : finish_copies(channel->config.comm, source_paths, FETCH_PATH_COUNTERS);
    if (status == MGI_OK) {
        source_paths->read_transfer = transfer;
        read_multipath(&channel->config, source_paths, multipath, transfer);
        *stats = multipath->paths[index];
    }
    pthread_mutex_unlock(&channel->paths->lock);
    return status;
}
