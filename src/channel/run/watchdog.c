#include "channel/run/watchdog.h"

#include "base/thread.h"
#include "channel/paths/copy_thread.h"
#include "channel/run/failure.h"
#include "channel/run/relay_watch.h"
#include "channel/run/remotes.h"
#include "channel/run/stall.h"

#include <mgi/detail/signal.h>
#include <mgi/hash.h>

#include <stdlib.h>

#define TICK_MS 10
#define LONGEST_TICK_MS 200

struct mgi_watchdog {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    mgi_channel_t *channels;
    bool parked;
    bool wanted; /* A transfer began since the last tick; more may follow, so do not park yet. */
    bool stopping;
};

typedef struct worker_scan {
    uint64_t moves; /* A hash that changes whenever any worker makes progress. */
    uint64_t min_waited_ns;
    bool all_left;
    bool all_waiting; /* Among those that have not left. */
} worker_scan_t;

static void scan_worker(worker_scan_t *scan, mgi_member_t *member, uint32_t worker, bool restart)
{
    const mgi_worker_status_t *worker_status = &member->workspace->view.worker_statuses[worker];
    mgi_activity_t activity;
    int peer;
    const bool started = mgi_member_activity(member, worker, &activity, &peer);
    if (started && activity == MGI_ACTIVITY_LEFT)
        return;
    scan->all_left = false;
    if (!started || activity == MGI_ACTIVITY_RUNNING) {
        scan->all_waiting = false;
        return;
    }

    const uint64_t waited = mgi_signal_acquire(&worker_status->waited_ns);
    uint64_t *before = &member->waited_before[worker];
    if (restart || waited < *before)
        *before = waited;
    if (waited - *before < scan->min_waited_ns)
        scan->min_waited_ns = waited - *before;
    scan->moves = mgi_hash_more(scan->moves, mgi_signal_acquire(&worker_status->moves));
}

static worker_scan_t scan_workers(mgi_channel_t *channel, bool restart)
{
    worker_scan_t scan = {.min_waited_ns = UINT64_MAX, .all_left = true, .all_waiting = true};
    MGI_EACH_MEMBER (member, channel) {
        if (member->workers == 0)
            scan.all_left = scan.all_waiting = false;
        for (uint32_t worker = 0; worker < member->workers; worker++)
            scan_worker(&scan, member, worker, restart);
    }
    return scan;
}

/*
 * A transfer is stalled if every worker has spent stall_ms in unsuccessful calls since the last
 * progress. A worker that computes, or has not launched, adds no such time, and so prevents a
 * stall.
 */
static bool watch(mgi_transfer_t *transfer, uint64_t now, bool was_suspended)
{
    mgi_transfer_collect_fault(transfer);
    if (!transfer->exists || transfer->settled)
        return false;
    /* Other ranks must be notified of this rank's end even if its caller is not waiting. */
    const bool has_reported = mgi_remotes_report_end(transfer);
    if (transfer->result != MGI_OK)
        return !has_reported;

    mgi_launch_watch(transfer, now);
    const bool is_copying = mgi_copy_threads_watch(transfer, now);
    const worker_scan_t scan = scan_workers(transfer->channel, false);
    mgi_relays_stop_if_done(transfer);
    if (scan.all_left && !transfer->needs_relays && !transfer->channel->running_copy_threads)
        return !has_reported;
    if (now >= transfer->deadline) {
        mgi_transfer_fail_timed_out(transfer);
    } else if (!scan.all_waiting || scan.all_left || is_copying || was_suspended) {
        transfer->moves_seen = 0;
    } else if (scan.moves != transfer->moves_seen) {
        transfer->moves_seen = scan_workers(transfer->channel, true).moves;
    } else if (scan.min_waited_ns >= mgi_after_ms(0, transfer->stall_ms) &&
               mgi_remotes_are_stalled(transfer, scan.min_waited_ns, now)) {
        mgi_transfer_fail_stalled(transfer);
    }
    return true;
}

static void *run(void *argument)
{
    mgi_watchdog_t *watchdog = argument;
    uint64_t now = mgi_now();
    pthread_mutex_lock(&watchdog->lock);
    while (!watchdog->stopping) {
        /* Workers count the time for which their process was suspended as waiting. */
        const uint64_t late_at = mgi_after_ms(now, LONGEST_TICK_MS);
        now = mgi_now();
        bool busy = watchdog->wanted;
        for (mgi_channel_t *channel = watchdog->channels; channel;
             channel = channel->next_watched) {
            pthread_mutex_lock(&channel->lock);
            busy |= watch(&channel->transfer, now, now > late_at);
            pthread_mutex_unlock(&channel->lock);
        }
        watchdog->wanted = false;
        watchdog->parked = !busy;
        if (busy)
            mgi_cond_wait_until(&watchdog->wake, &watchdog->lock, mgi_after_ms(now, TICK_MS));
        else
            pthread_cond_wait(&watchdog->wake, &watchdog->lock);
    }
    pthread_mutex_unlock(&watchdog->lock);
    return NULL;
}

static void free_watchdog(mgi_watchdog_t *watchdog)
{
    pthread_cond_destroy(&watchdog->wake);
    pthread_mutex_destroy(&watchdog->lock);
    free(watchdog);
}

mgi_status_t mgi_watchdog_create(mgi_watchdog_t **out)
{
    mgi_watchdog_t *watchdog = calloc(1, sizeof(*watchdog));
    if (!watchdog)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for the watchdog");
    pthread_mutex_init(&watchdog->lock, NULL);
    mgi_cond_init(&watchdog->wake);
    const mgi_status_t status = mgi_thread_start(&watchdog->thread, "mgi-watchdog", run, watchdog);
    if (status != MGI_OK) {
        free_watchdog(watchdog);
        return status;
    }
    *out = watchdog;
    return MGI_OK;
}

mgi_status_t mgi_watchdog_destroy(mgi_watchdog_t *watchdog)
{
    pthread_mutex_lock(&watchdog->lock);
    const bool in_use = watchdog->channels != NULL;
    watchdog->stopping = !in_use;
    pthread_cond_signal(&watchdog->wake);
    pthread_mutex_unlock(&watchdog->lock);
    if (in_use)
        return mgi_fail(MGI_ERR_BUSY, "the group has channels; destroy them first");

    pthread_join(watchdog->thread, NULL);
    free_watchdog(watchdog);
    return MGI_OK;
}

void mgi_watchdog_add(mgi_watchdog_t *watchdog, mgi_channel_t *channel)
{
    pthread_mutex_lock(&watchdog->lock);
    channel->next_watched = watchdog->channels;
    watchdog->channels = channel;
    pthread_mutex_unlock(&watchdog->lock);
}

void mgi_watchdog_remove(mgi_watchdog_t *watchdog, mgi_channel_t *channel)
{
    pthread_mutex_lock(&watchdog->lock);
    mgi_channel_t **link = &watchdog->channels;
    while (*link != channel)
        link = &(*link)->next_watched;
    *link = channel->next_watched;
    pthread_mutex_unlock(&watchdog->lock);
}

void mgi_watchdog_wake(mgi_watchdog_t *watchdog)
{
    pthread_mutex_lock(&watchdog->lock);
    watchdog->wanted = true;
    if (watchdog->parked)
        pthread_cond_signal(&watchdog->wake);
    pthread_mutex_unlock(&watchdog->lock);
}
