#include "channel/run/launch_watch.h"

#include "base/log.h"
#include "base/thread.h"
#include "channel/paths/path_thread.h"
#include "channel/run/failure.h"
#include "channel/run/notify.h"

#include <inttypes.h>

#define CALLS_EACH_STALL 8

typedef struct straggler {
    int endpoint;
    mgi_launch_stage_t stage;
} straggler_t;

static bool has_started(const mgi_member_t *member)
{
    mgi_activity_t activity;
    int peer;
    return member->workers && mgi_member_activity(member, 0, &activity, &peer);
}

static straggler_t find_own_straggler(const mgi_channel_t *channel)
{
    straggler_t straggler = {-1, MGI_STAGE_LAUNCHED};
    MGI_EACH_MEMBER (member, channel) {
        if (member->device == MGI_CPU || member->phase > MGI_PHASE_JOINING || has_started(member))
            continue;
        const mgi_launch_stage_t stage =
            member->phase == MGI_PHASE_JOINING ? MGI_STAGE_LAUNCHING : MGI_STAGE_ABSENT;
        if (stage < straggler.stage)
            straggler = (straggler_t){member->endpoint, stage};
    }
    return straggler;
}

/* Prefers an endpoint that is inside its launch call, which alone proves that it is blocked. */
static straggler_t find_straggler(const mgi_transfer_t *transfer, straggler_t straggler)
{
    const mgi_channel_config_t *config = &transfer->channel->config;
    const mgi_peer_table_t *peer_table = &config->comm->peer_table;
    for (int rank = 0; rank < peer_table->rank_count; rank++) {
        if (straggler.stage == MGI_STAGE_LAUNCHING || !mgi_comm_is_sibling(config->comm, rank))
            continue;
        const mgi_launch_stage_t stage = mgi_remotes_stage(transfer, rank);
        MGI_EACH_OF_RANK (endpoint, config, rank) {
            if (peer_table->devices[endpoint] != MGI_CPU && stage != MGI_STAGE_LAUNCHED &&
                stage != straggler.stage)
                straggler = (straggler_t){endpoint, stage};
        }
    }
    return straggler;
}

static bool has_spinning_kernel(const mgi_transfer_t *transfer)
{
    const mgi_channel_t *channel = transfer->channel;
    if (channel->launch_watch.spinning_transfer != transfer->shape.transfer)
        return false;
    MGI_EACH_MEMBER (member, channel) {
        if (member->device != MGI_CPU && has_started(member) && !mgi_member_has_left(member))
            return true;
    }
    return mgi_path_thread_holds(channel, transfer->shape.transfer);
}

/* Queues no work, which could wait behind the spinning kernel in a shared hardware queue. */
static void *call_cuda(void *argument)
{
    mgi_launch_watch_t *watch = argument;
    void *queue, *event;
    if (watch->ops->enter(watch->gpu) == MGI_OK) {
        if (watch->ops->create_queue(&queue) == MGI_OK) {
            if (watch->ops->create_event(&event) == MGI_OK)
                watch->ops->destroy_event(event);
            watch->ops->destroy_queue(queue);
        }
        watch->ops->leave();
    }
    watch->has_returned = true;
    return NULL;
}

void mgi_launch_watch_end(mgi_launch_watch_t *watch)
{
    if (watch->called_at)
        pthread_join(watch->probe_thread, NULL);
    watch->called_at = 0;
}

/* Returns how long the test call has been blocked. Starts a new one every `period_ns`. */
static uint64_t blocked_ns(mgi_launch_watch_t *watch, const mgi_comm_t *comm, uint64_t period_ns,
                           uint64_t now)
{
    if (watch->called_at && !watch->has_returned)
        return now - watch->called_at;
    if (now - mgi_max(watch->called_at, watch->since) < period_ns)
        return 0;
    mgi_launch_watch_end(watch);
    watch->ops = comm->gpu;
    watch->gpu = comm->devices[watch->endpoint];
    watch->has_returned = false;
    if (mgi_thread_start(&watch->probe_thread, "mgi-cuda-check", call_cuda, watch) == MGI_OK)
        watch->called_at = now;
    return 0;
}

void mgi_launch_watch(mgi_transfer_t *transfer, uint64_t now)
{
    mgi_channel_t *channel = transfer->channel;
    const mgi_comm_t *comm = channel->config.comm;
    mgi_launch_watch_t *watch = &channel->launch_watch;
    if (!comm->gpu)
        return;
    straggler_t straggler = find_own_straggler(channel);
    mgi_notify_stage(transfer, straggler.stage);
    straggler = has_spinning_kernel(transfer) ? find_straggler(transfer, straggler)
                                              : (straggler_t){-1, MGI_STAGE_LAUNCHED};
    if (watch->transfer != transfer->shape.transfer || watch->endpoint != straggler.endpoint ||
        watch->stage != straggler.stage) {
        watch->transfer = transfer->shape.transfer;
        watch->endpoint = straggler.endpoint;
        watch->stage = straggler.stage;
        watch->since = now;
        watch->has_warned = false;
    }
    if (straggler.stage == MGI_STAGE_LAUNCHED)
        return;

    const uint64_t stall_ms = mgi_max(transfer->stall_ms, MGI_SHORTEST_CUDA_STALL_MS);
    const uint64_t stall_ns = mgi_after_ms(0, stall_ms);
    const bool is_blocked =
        straggler.stage == MGI_STAGE_LAUNCHING ||
        blocked_ns(watch, comm, stall_ns / CALLS_EACH_STALL, now) >= stall_ns / 2;
    if (now - watch->since < stall_ns)
        return;
    if (is_blocked)
        mgi_transfer_fail(transfer, MGI_ERR_STALLED,
                          "endpoint %d cannot launch: for %" PRIu64 " ms a kernel of this process "
                          "has waited for it, and CUDA calls are blocked. A cudaFree, or loading a "
                          "kernel, waits for that kernel; do neither until all of the process's "
                          "endpoints are launched, or give each GPU a process",
                          straggler.endpoint, stall_ms);
    else if (!watch->has_warned)
        mgi_warn("endpoint %d has not launched, and for %" PRIu64 " ms a kernel of this process "
                 "has waited for it; if its thread waits for the GPU, as in cudaDeviceSynchronize, "
                 "the transfer will time out",
                 straggler.endpoint, stall_ms);
    watch->has_warned = true;
}
