/* A transfer's life on the host: create, wait, cancel, destroy. */
#include "channel/run/transfer.h"

#include "base/log.h"
#include "base/sized.h"
#include "base/thread.h"
#include "channel/paths/paths.h"
#include "channel/run/failure.h"
#include "channel/run/grid.h"
#include "channel/run/relay_watch.h"
#include "channel/run/relays.h"
#include "channel/run/remotes.h"
#include "channel/run/stall.h"
#include "channel/run/watchdog.h"
#include "device/nvtx.h"

#include <inttypes.h>

/* Waiting for a GPU spins this long, then sleeps for a small fraction of the elapsed time. */
#define SPIN_NS (2 * MGI_NS_PER_MS)
#define NAP_DIVISOR 256
#define LONGEST_NAP_NS (5 * MGI_NS_PER_MS)

/* A resumable grid does nothing from its return until the host notices. */
#define RESUMABLE_NAP_NS 100000U
#define PAUSE_DIVISOR 8
#define LONGEST_PAUSE_NS (4 * MGI_NS_PER_MS)

mgi_status_t mgi_transfer_lock(mgi_transfer_t *transfer)
{
    if (!transfer)
        return mgi_fail(MGI_ERR_INVALID, "the transfer is NULL");
    MGI_TRY(mgi_comm_check(transfer->channel->config.comm));
    pthread_mutex_lock(&transfer->channel->lock);
    if (transfer->exists)
        return MGI_OK;
    mgi_transfer_unlock(transfer);
    return mgi_fail(MGI_ERR_INVALID, "the transfer has been destroyed; make a new one");
}

void mgi_transfer_unlock(mgi_transfer_t *transfer)
{
    pthread_mutex_unlock(&transfer->channel->lock);
}

mgi_status_t mgi_transfer_check_join(mgi_transfer_t *transfer, const mgi_member_t *member)
{
    mgi_transfer_collect_fault(transfer);
    if (transfer->result == MGI_OK && member->phase != MGI_PHASE_ABSENT)
        return mgi_fail(MGI_ERR_INVALID,
                        "endpoint %d has joined this transfer already; each joins once",
                        member->endpoint);
    return mgi_transfer_result(transfer);
}

static void start(mgi_transfer_t *transfer, size_t row_bytes, mgi_time_limit_t limit,
                  uint64_t deadline, uint64_t stall_ms)
{
    const uint64_t *settings = transfer->channel->config.comm->settings.values;
    mgi_shape_t *shape = &transfer->shape;
    shape->transfer++;
    shape->row_bytes = row_bytes == MGI_RECORDS ? 0 : (uint32_t)row_bytes;
    shape->slot_capacity = shape->slot_bytes / (shape->row_bytes ? shape->row_bytes : 1);

    transfer->started_at = mgi_now();
    transfer->deadline = deadline;
    transfer->limit = limit;
    transfer->stall_ms = stall_ms ? stall_ms : settings[MGI_SETTING_STALL_MS];
    transfer->exists = true;
    transfer->settled = false;
    transfer->result = MGI_OK;
    transfer->moves_seen = 0;
    mgi_text_clear(&transfer->error);
    MGI_EACH_MEMBER (member, transfer->channel) {
        member->phase = MGI_PHASE_ABSENT;
        member->workers = 0;
    }
    transfer->range = mgi_range_begin("MGI transfer");
    mgi_relays_start(transfer);
    mgi_remotes_begin(transfer);
}

static mgi_status_t fail_busy(void)
{
    return mgi_fail(MGI_ERR_BUSY, "the channel has a transfer; destroy that first, or give this "
                                  "one a channel of its own");
}

mgi_status_t mgi_channel_check_idle(mgi_channel_t *channel)
{
    pthread_mutex_lock(&channel->lock);
    const bool is_busy = channel->transfer.exists;
    pthread_mutex_unlock(&channel->lock);
    return is_busy ? fail_busy() : MGI_OK;
}

mgi_status_t mgi_transfer_begin(mgi_channel_t *channel, size_t row_bytes, mgi_time_limit_t limit,
                                uint64_t deadline, uint64_t stall_ms, mgi_transfer_t **out)
{
    mgi_status_t status = MGI_OK;
    mgi_transfer_t *transfer = &channel->transfer;
    pthread_mutex_lock(&channel->lock);
    if (transfer->exists)
        status = fail_busy();
    else if (transfer->shape.transfer == UINT32_MAX)
        status = mgi_fail(MGI_ERR_UNSUPPORTED,
                          "the channel has carried 2^32 - 1 transfers; make a new one");
    else
        start(transfer, row_bytes, limit, deadline, stall_ms);
    pthread_mutex_unlock(&channel->lock);
    if (status != MGI_OK)
        return status;

    mgi_watchdog_wake(channel->watchdog);
    *out = transfer;
    return MGI_OK;
}

mgi_status_t mgi_transfer_create(mgi_channel_t *channel, size_t row_bytes,
                                 const mgi_transfer_options_t *given, mgi_transfer_t **out)
{
    if (!channel || !out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_transfer_create needs a channel and a result");
    MGI_TRY(mgi_comm_check(channel->config.comm));
    if (channel->operators)
        return mgi_fail(MGI_ERR_BUSY, "operators with an id are using the channel; destroy their "
                                      "results, or make another channel");
    if (row_bytes != MGI_RECORDS &&
        (row_bytes < MGI_MIN_ROW_BYTES || row_bytes > MGI_MAX_ROW_BYTES))
        return mgi_fail(MGI_ERR_INVALID,
                        "row_bytes is %zu; rows have %d to %d bytes, and MGI_RECORDS carries any "
                        "size up to %d",
                        row_bytes, MGI_MIN_ROW_BYTES, MGI_MAX_ROW_BYTES, MGI_MAX_RECORD_BYTES);
    mgi_transfer_options_t options;
    MGI_TRY(mgi_sized_read(&options, sizeof(options), given, "mgi_transfer_options_t"));
    const uint64_t *settings = channel->config.comm->settings.values;
    const mgi_time_limit_t limit = {
        "the transfer", options.timeout_ms ? options.timeout_ms : settings[MGI_SETTING_TIMEOUT_MS]};
    return mgi_transfer_begin(channel, row_bytes, limit, mgi_after_ms(mgi_now(), limit.ms),
                              options.stall_ms, out);
}

static void end_grid(mgi_transfer_t *transfer, mgi_gpu_grid_t *grid)
{
    for (uint32_t i = 0; i < grid->part_count; i++) {
        mgi_member_t *member = grid->parts[i];
        member->phase = MGI_PHASE_ENDED;
        for (uint32_t worker = 0; worker < member->workers; worker++) {
            mgi_activity_t activity;
            int peer;
            if (mgi_member_activity(member, worker, &activity, &peer) &&
                activity == MGI_ACTIVITY_LEFT)
                continue;
            mgi_transfer_fail(transfer, MGI_ERR_INVALID,
                              "a block of endpoint %d ended without taking part; every thread of "
                              "every block must make an mgi::Port",
                              member->endpoint);
            break;
        }
    }
    grid->part_count = 0;
}

/* Whether a grid whose kernel has returned must run again. */
static bool is_suspended(mgi_transfer_t *transfer, const mgi_gpu_grid_t *grid)
{
    if (!grid->reservation.is_resumable)
        return false;
    mgi_transfer_collect_fault(transfer);
    bool has_work = grid->relay_blocks && transfer->needs_relays;
    for (uint32_t i = 0; i < grid->part_count; i++)
        has_work |= !mgi_member_has_left(grid->parts[i]);
    return has_work && transfer->result == MGI_OK;
}

/* A grid that made progress resumes at once. Others pause for a fraction of their idle time. */
static uint64_t choose_resume_time(mgi_gpu_grid_t *grid)
{
    const uint64_t now = mgi_now();
    uint64_t moves = 0;
    for (uint32_t i = 0; i < grid->part_count; i++) {
        for (uint32_t worker = 0; worker < grid->parts[i]->workers; worker++)
            moves +=
                mgi_signal_acquire(&grid->parts[i]->workspace->view.worker_statuses[worker].moves);
    }
    if (moves != grid->moves)
        grid->moved_at = now;
    grid->moves = moves;
    return now + mgi_min((now - grid->moved_at) / PAUSE_DIVISOR, LONGEST_PAUSE_NS);
}

/* Asks CUDA whether a grid has ended, and resumes it when that is due. Drops the lock meanwhile. */
static void poll_grid(mgi_transfer_t *transfer, mgi_member_t *leader)
{
    const mgi_gpu_ops_t *gpu = transfer->channel->config.comm->gpu;
    mgi_gpu_grid_t *grid = leader->grid;
    const bool is_due =
        grid->resume_at && mgi_now() >= grid->resume_at && is_suspended(transfer, grid);

    mgi_transfer_unlock(transfer);
    const mgi_status_t status = is_due ? mgi_grid_resume(gpu, grid) : mgi_grid_query(gpu, grid);
    pthread_mutex_lock(&transfer->channel->lock);

    if (status < 0) {
        mgi_transfer_fail(transfer, status, "GPU %d: %s", leader->device, mgi_last_error());
    } else if (is_due || status == MGI_AGAIN) {
        grid->resume_at = 0;
        return;
    } else if (is_suspended(transfer, grid)) {
        grid->resume_at = grid->resume_at ? grid->resume_at : choose_resume_time(grid);
        return;
    }
    mgi_transfer_unlock(transfer);
    mgi_admission_retire(&grid->reservation);
    pthread_mutex_lock(&transfer->channel->lock);
    end_grid(transfer, grid);
}

static void settle(mgi_transfer_t *transfer)
{
    const mgi_channel_t *channel = transfer->channel;
    mgi_timeline_t *timeline = channel->config.comm->timeline;
    if (transfer->settled)
        return;
    transfer->settled = true;
    mgi_range_end(transfer->range);
    mgi_debug("channel %u: transfer %u ended after %.3f ms: %s", channel->number,
              transfer->shape.transfer, (double)(mgi_now() - transfer->started_at) / MGI_NS_PER_MS,
              transfer->result == MGI_OK ? "success" : transfer->error.data);
    if (timeline)
        mgi_timeline_span(timeline, channel->number, "transfer", transfer->started_at,
                          json_pack("{s:I, s:i, s:s}", "number",
                                    (json_int_t)transfer->shape.transfer, "row_bytes",
                                    (int)transfer->shape.row_bytes, "result",
                                    mgi_status_text(transfer->result)));
}

typedef struct member_scan {
    const mgi_member_t *running; /* Any member that is still running; or NULL. */
    int awaited_rank;            /* A rank that has not reported its end; or -1. */
    bool only_grids;  /* Only grids are awaited, and they do not signal the condition variable. */
    uint64_t poll_at; /* When a resumable grid next needs the host. */
} member_scan_t;

/* Brings the transfer up to date, and settles it once no endpoint runs or is expected. */
static member_scan_t scan_members(mgi_transfer_t *transfer)
{
    member_scan_t scan = {NULL, -1, true, UINT64_MAX};
    MGI_EACH_MEMBER (member, transfer->channel) {
        const mgi_gpu_grid_t *grid = member->grid;
        if (member->phase != MGI_PHASE_ACTIVE || !grid || !grid->part_count)
            continue;
        poll_grid(transfer, member);
        if (grid->part_count && grid->reservation.is_resumable)
            scan.poll_at = mgi_min(scan.poll_at, grid->resume_at ? grid->resume_at
                                                                 : mgi_now() + RESUMABLE_NAP_NS);
    }
    mgi_transfer_collect_fault(transfer);

    bool absent = false;
    MGI_EACH_MEMBER (member, transfer->channel) {
        absent |= member->phase == MGI_PHASE_ABSENT;
        if (member->phase == MGI_PHASE_JOINING || member->phase == MGI_PHASE_ACTIVE)
            scan.running = member;
        if (member->phase != MGI_PHASE_ENDED &&
            !(member->phase == MGI_PHASE_ACTIVE && member->grid))
            scan.only_grids = false;
    }
    scan.only_grids &= scan.running != NULL;
    mgi_remotes_report_end(transfer);
    scan.awaited_rank = mgi_remotes_awaited(transfer);
    if (!scan.running && scan.awaited_rank < 0 && (!absent || transfer->result != MGI_OK) &&
        !transfer->channel->running_copy_threads)
        settle(transfer);
    mgi_relays_stop_if_done(transfer);
    return scan;
}

static void nap(mgi_transfer_t *transfer, bool only_grids, uint64_t waited, uint64_t until)
{
    if (only_grids && waited < SPIN_NS)
        return;
    uint64_t length = only_grids ? waited / NAP_DIVISOR : LONGEST_NAP_NS;
    length = length < LONGEST_NAP_NS ? length : LONGEST_NAP_NS;
    const uint64_t wake = mgi_now() + length;
    mgi_cond_wait_until(&transfer->channel->changed, &transfer->channel->lock,
                        wake < until ? wake : until);
}

static mgi_status_t fail_to_stop(const mgi_transfer_t *transfer, const member_scan_t *scan,
                                 uint64_t stop_ms)
{
    if (!scan->running && transfer->channel->running_copy_threads)
        return mgi_fail(transfer->result,
                        "the copy engine has not stopped within %" PRIu64 " ms, after: %s", stop_ms,
                        transfer->error.data);
    return mgi_fail(transfer->result,
                    "%s %d has not stopped within %" PRIu64 " ms (it must return on "
                    "MGI_FAILED), after: %s",
                    scan->running ? "endpoint" : "rank",
                    scan->running ? scan->running->endpoint : scan->awaited_rank, stop_ms,
                    transfer->error.data);
}

/* Needs the lock. Returns a failed transfer's error even if its endpoints do not stop in time. */
static mgi_status_t await(mgi_transfer_t *transfer, uint64_t timeout_ms)
{
    const uint64_t stop_ms = transfer->channel->config.comm->settings.values[MGI_SETTING_STOP_MS];
    const uint64_t began = mgi_now();
    const uint64_t until = mgi_after_ms(began, timeout_ms);
    while (!transfer->settled) {
        const member_scan_t scan = scan_members(transfer);
        if (transfer->settled)
            break;

        /* The watchdog stops checking once all ports are closed, but a kernel may outlive them. */
        const uint64_t now = mgi_now();
        if (transfer->result == MGI_OK && now >= transfer->deadline) {
            mgi_transfer_fail_timed_out(transfer);
            continue;
        }
        if (transfer->result == MGI_OK &&
            mgi_cancel_check_under(&transfer->channel->lock) != MGI_OK) {
            mgi_transfer_fail(transfer, MGI_ERR_CANCELLED, "%s", mgi_last_error());
            continue;
        }
        if (transfer->result != MGI_OK &&
            now >= mgi_after_ms(transfer->failed_at > began ? transfer->failed_at : began, stop_ms))
            return fail_to_stop(transfer, &scan, stop_ms);
        if (now >= until)
            return MGI_AGAIN;
        nap(transfer, scan.only_grids, now - began, mgi_min(until, scan.poll_at));
    }
    return mgi_transfer_result(transfer);
}

mgi_status_t mgi_transfer_wait(mgi_transfer_t *transfer, uint64_t timeout_ms)
{
    mgi_status_t status = mgi_transfer_lock(transfer);
    if (status != MGI_OK)
        return status;
    status = await(transfer, timeout_ms);
    mgi_transfer_unlock(transfer);
    return status;
}

mgi_status_t mgi_transfer_cancel(mgi_transfer_t *transfer)
{
    const mgi_status_t status = mgi_transfer_lock(transfer);
    if (status != MGI_OK)
        return status;
    mgi_transfer_fail(transfer, MGI_ERR_CANCELLED, "the transfer was cancelled");
    mgi_transfer_unlock(transfer);
    return MGI_OK;
}

mgi_status_t mgi_transfer_destroy(mgi_transfer_t *transfer)
{
    if (!transfer || mgi_comm_is_inherited(transfer->channel->config.comm))
        return MGI_OK;
    const mgi_status_t status = mgi_transfer_lock(transfer);
    if (status != MGI_OK)
        return status;
    if (!transfer->settled) {
        mgi_transfer_fail(transfer, MGI_ERR_CANCELLED, "the transfer was destroyed");
        await(transfer, MGI_FOREVER);
    }
    const bool settled = transfer->settled;
    transfer->exists = !settled;
    mgi_transfer_unlock(transfer);
    if (!settled)
        return MGI_ERR_BUSY;
    mgi_region_free_deferred();
    return MGI_OK;
}
