/* Reading what each path has carried, and publishing weights. */
#include "base/thread.h"
#include "channel/remotes.h"
#include "channel/schedule.h"
#include "channel/split.h"

#include <mgi/detail/signal.h>

#include <stdio.h>

/* A decision waits for this many batches on each path, on average. */
#define BATCHES_EACH_DECISION 2
#define TIMELINE_MS 2
#define COPY_NAP_NS 10000

static void read_meters(const mgi_ring_credit_t *meters, uint32_t lanes, uint32_t transfer,
                        mgi_path_stats_t *path)
{
    path->bytes = path->batches = path->batches_in_flight = path->stalled_ns = 0;
    for (const mgi_ring_credit_t *meter = meters; meter < meters + lanes; meter++) {
        const uint64_t sent = mgi_signal_acquire(&meter->sent),
                       consumed = mgi_signal_acquire(&meter->consumed);
        if (!mgi_stamp_is_of(sent, transfer))
            continue;
        path->batches += (uint32_t)sent;
        path->batches_in_flight +=
            sent > consumed && mgi_stamp_is_of(consumed, transfer) ? sent - consumed : 0;
        path->bytes += mgi_signal_acquire(&meter->sent_bytes);
        path->stalled_ns += mgi_signal_acquire(&meter->stalled_ns);
    }
}

/* Gives the pair's batches. */
static uint64_t read_split(const mgi_blueprint_t *blueprint, const origin_t *origin,
                           const split_t *split, uint32_t transfer)
{
    const uint32_t workers = origin->member->workers;
    uint64_t bytes = 0, batches = 0;
    for (uint32_t i = 0; i < split->count; i++) {
        if (split->weights) {
            mgi_channel_net_count(origin->member->channel->remotes->net, transfer, i,
                                  &split->paths[i]);
            split->paths[i].is_down = split->peer->streams_down[i] != 0;
        } else {
            read_meters(split->meters[i], blueprint->shape.lanes, transfer, &split->paths[i]);
            split->paths[i].stalled_ns /= workers ? workers : 1;
        }
        bytes += split->paths[i].bytes;
        batches += split->paths[i].batches;
    }
    for (uint32_t i = 0; i < split->count; i++)
        split->paths[i].share = bytes ? (double)split->paths[i].bytes / (double)bytes : 0;
    return batches;
}

static void publish(const split_t *split)
{
    uint64_t wheel[MGI_WHEEL_WORDS];
    for (uint32_t i = 0; split->weights && i < split->count; i++)
        split->weights[i] = (uint32_t)(split->paths[i].weight * MGI_WHOLE_WEIGHT);
    if (split->weights)
        return;
    mgi_wheel_fill(split->paths, split->count, wheel);
    for (uint32_t i = 0; i < MGI_WHEEL_WORDS; i++)
        mgi_signal_set(&split->wheel[i], wheel[i]);
}

static bool ask_caller(const mgi_channel_options_t *options, const split_t *split)
{
    const mgi_path_stats_t *paths[MGI_MAX_RAILS];
    double weights[MGI_MAX_RAILS];
    for (uint32_t i = 0; i < split->count; i++) {
        paths[i] = &split->paths[i];
        weights[i] = split->paths[i].weight;
    }
    options->weigh(options->weigh_context, paths, split->count, weights);
    return mgi_weights_take(split->paths, weights, split->count);
}

/* Streams follow their rails' loads by themselves, packet by packet. */
static bool adapts(const mgi_channel_options_t *options, const split_t *split)
{
    return options->scheduler != MGI_SCHEDULER_WEIGHTED && !split->weights;
}

/* Gives whether the weights have changed. */
static bool decide(const mgi_channel_options_t *options, split_t *split, uint64_t batches)
{
    if (options->weigh)
        return ask_caller(options, split);
    if (!adapts(options, split))
        return false;
    for (uint32_t i = 0; i < split->count; i++)
        split->memories[i].load += (double)split->paths[i].batches_in_flight;
    if (batches < split->decided_at_batches)
        split->decided_at_batches = 0;
    if (batches - split->decided_at_batches < (uint64_t)BATCHES_EACH_DECISION * split->count)
        return false;
    mgi_reweigh((mgi_scheduler_t)options->scheduler, split->paths, split->memories, split->count);
    split->decided_at_batches = batches;
    return true;
}

static void show(const mgi_channel_t *channel, const split_t *split, uint64_t elapsed_ns)
{
    json_t *rates = json_object();
    char name[64];
    for (uint32_t i = 0; i < split->count; i++) {
        const uint64_t bytes = split->paths[i].bytes, before = split->shown_bytes[i];
        mgi_json_set(&rates, split->paths[i].name,
                     json_real((double)(bytes > before ? bytes - before : 0) / (double)elapsed_ns));
        split->shown_bytes[i] = bytes;
    }
    snprintf(name, sizeof(name), "GB/s from %d to %d", split->paths->source,
             split->paths->destination);
    mgi_timeline_count(channel->blueprint.roster->timeline, channel->number, name, rates);
}

typedef enum errand { JUST_ASK, SEND_WHEELS = 1, FETCH_METERS = 2 } errand_t;

/* Queues those copies; or with none, gives MGI_AGAIN while any is under way. */
static mgi_status_t run_errands(const mgi_gpu_ops_t *gpu, const origin_t *origin, unsigned errands)
{
    const mgi_home_t *home = origin->member->home;
    if (!origin->queue)
        return MGI_OK;
    MGI_TRY(gpu->enter(origin->member->device));
    mgi_status_t status = errands == JUST_ASK ? gpu->query_queue(origin->queue) : MGI_OK;
    if (errands & SEND_WHEELS)
        status = gpu->copy(origin->queue, home->view.wheels, home->wheels_copy, home->wheel_bytes);
    if (status == MGI_OK && (errands & FETCH_METERS) && home->meter_bytes)
        status = gpu->copy(origin->queue, home->meters_copy, home->meters, home->meter_bytes);
    gpu->leave();
    return status;
}

static mgi_status_t finish_errands(const mgi_roster_t *roster, const origin_t *origin,
                                   unsigned errands)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), roster->settings.values[MGI_SETTING_STOP_MS]);
    mgi_status_t status = run_errands(roster->gpu, origin, errands);
    while (status == MGI_OK && (status = run_errands(roster->gpu, origin, JUST_ASK)) == MGI_AGAIN) {
        mgi_sleep(COPY_NAP_NS);
        status = mgi_now() < deadline ? MGI_OK : MGI_ERR_TIMEOUT;
    }
    return status == MGI_ERR_TIMEOUT
               ? mgi_fail(status, "a copy for GPU %d did not end; raise MGI_STOP_MS",
                          origin->member->device)
               : status;
}

mgi_status_t mgi_paths_start(mgi_channel_t *channel)
{
    const mgi_channel_options_t *options = &channel->blueprint.options;
    EACH_ORIGIN (origin, channel) {
        EACH_SPLIT (split, origin) {
            double alike[MGI_MAX_RAILS];
            for (uint32_t i = 0; i < split->count; i++)
                alike[i] = split->paths[i].planned_share > 0;
            if (options->scheduler == MGI_SCHEDULER_LEAST_LOADED)
                mgi_weights_take(split->paths, alike, split->count);
            if (options->weigh)
                ask_caller(options, split);
            publish(split);
        }
        MGI_TRY(finish_errands(channel->blueprint.roster, origin, SEND_WHEELS));
    }
    return MGI_OK;
}

bool mgi_paths_need_steering(const mgi_channel_t *channel)
{
    const mgi_blueprint_t *blueprint = &channel->blueprint;
    EACH_ORIGIN (origin, channel) {
        EACH_SPLIT (split, origin) {
            if (blueprint->options.weigh || blueprint->roster->timeline ||
                adapts(&blueprint->options, split))
                return true;
        }
    }
    return false;
}

static void steer(mgi_channel_t *channel, origin_t *origin, uint32_t transfer)
{
    const mgi_blueprint_t *blueprint = &channel->blueprint;
    const uint64_t now = mgi_now();
    const bool shows =
        blueprint->roster->timeline && now >= mgi_after_ms(origin->shown_at, TIMELINE_MS);
    unsigned errands = FETCH_METERS;
    EACH_SPLIT (split, origin) {
        if (decide(&blueprint->options, split, read_split(blueprint, origin, split, transfer))) {
            publish(split);
            errands |= SEND_WHEELS;
        }
        if (shows)
            show(channel, split, now - origin->shown_at);
    }
    origin->shown_at = shows ? now : origin->shown_at;
    run_errands(blueprint->roster->gpu, origin, errands);
}

/* A GPU that has failed shows that to whoever waits on the transfer. */
void mgi_paths_steer(mgi_channel_t *channel, uint32_t transfer)
{
    pthread_mutex_lock(&channel->paths->lock);
    EACH_ORIGIN (origin, channel) {
        if (origin->splits && origin->read_transfer != transfer &&
            run_errands(channel->blueprint.roster->gpu, origin, JUST_ASK) == MGI_OK)
            steer(channel, origin, transfer);
    }
    pthread_mutex_unlock(&channel->paths->lock);
}

mgi_status_t mgi_paths_read(mgi_channel_t *channel, uint32_t transfer, int source, int destination,
                            size_t index, mgi_path_stats_t *stats)
{
    origin_t *origin = mgi_origin_of(channel, source);
    const split_t *split = origin->by_destination[destination];
    pthread_mutex_lock(&channel->paths->lock);
    const mgi_status_t status =
        origin->read_transfer == transfer
            ? MGI_OK
            : finish_errands(channel->blueprint.roster, origin, FETCH_METERS);
    if (status == MGI_OK) {
        origin->read_transfer = transfer;
        read_split(&channel->blueprint, origin, split, transfer);
        *stats = split->paths[index];
    }
    pthread_mutex_unlock(&channel->paths->lock);
    return status;
}
