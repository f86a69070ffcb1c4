#include "channel/run/stall.h"

#include "base/thread.h"
#include "channel/run/failure.h"
#include "channel/run/notify.h"

#include <inttypes.h>
#include <stdio.h>

#define STALL_NOTIFY_PERIOD_MS 100
#define STALL_REPORT_VALID_MS 400
#define SHORTEST_STALL_MS 500

/* Describes one worker: preferably one that has not started or is working, else one that waits. */
static void describe_member(mgi_text_t *text, const mgi_member_t *member)
{
    mgi_text_add(text, "endpoint %d ", member->endpoint);
    if (member->phase == MGI_PHASE_ABSENT || member->workers == 0) {
        mgi_text_add(text, "has not launched");
        return;
    }
    mgi_activity_t chosen = MGI_ACTIVITY_LEFT;
    int peer = 0;
    for (uint32_t worker = 0; worker < member->workers; worker++) {
        mgi_activity_t activity;
        int its_peer;
        if (!mgi_member_activity(member, worker, &activity, &its_peer)) {
            mgi_text_add(text, "is launched, but has not opened its port (is it queued behind "
                               "other work?)");
            return;
        }
        if (activity < chosen) {
            chosen = activity;
            peer = its_peer;
        }
    }
    char other[32] = "another host";
    if (peer != MGI_MANY_SOURCES)
        snprintf(other, sizeof(other), "endpoint %d", peer);
    switch (chosen) {
    case MGI_ACTIVITY_RUNNING:
        mgi_text_add(text, "is working");
        break;
    case MGI_ACTIVITY_AWAITS_ROOM:
        mgi_text_add(text, "waits for endpoint %d to receive", peer);
        break;
    case MGI_ACTIVITY_AWAITS_JOIN:
        mgi_text_add(text, "waits for endpoint %d to join", peer);
        break;
    case MGI_ACTIVITY_AWAITS_ROWS:
        mgi_text_add(text, "waits for rows from %s", other);
        break;
    case MGI_ACTIVITY_UNFINISHED:
        mgi_text_add(text, "waits for rows from %s, and has not called finish", other);
        break;
    case MGI_ACTIVITY_LEFT:
        mgi_text_add(text, "has closed its port");
        break;
    }
}

static void describe_members(mgi_text_t *text, const mgi_channel_t *channel)
{
    mgi_text_clear(text);
    /*
     * Members that have not joined come first: they are the likely cause, and reports get
     * truncated.
     */
    for (int absent = 1; absent >= 0; absent--) {
        MGI_EACH_MEMBER (member, channel) {
            if ((member->phase == MGI_PHASE_ABSENT) != absent)
                continue;
            if (text->length)
                mgi_text_add(text, "; ");
            describe_member(text, member);
        }
    }
}

static bool is_stalled(const mgi_remote_t *remote, const mgi_transfer_t *transfer, uint64_t now)
{
    return remote->stalled == transfer->shape.transfer &&
           now < mgi_after_ms(remote->stalled_at, STALL_REPORT_VALID_MS);
}

bool mgi_remotes_are_stalled(mgi_transfer_t *transfer, uint64_t waited_ns, uint64_t now)
{
    const mgi_channel_t *channel = transfer->channel;
    mgi_remotes_t *remotes = channel->remotes;
    /* A stall must last longer than any report sent before the last progress stays valid. */
    const uint64_t stall_ms =
        transfer->stall_ms > SHORTEST_STALL_MS ? transfer->stall_ms : SHORTEST_STALL_MS;
    if (remotes && waited_ns < mgi_after_ms(0, stall_ms))
        return false;
    /* Waiting for a slow network is not a stall. */
    if (remotes && remotes->net &&
        now < mgi_after_ms(mgi_channel_net_delayed_at(remotes->net), stall_ms))
        return false;
    if (remotes && now >= mgi_after_ms(remotes->stall_notified_at, STALL_NOTIFY_PERIOD_MS)) {
        mgi_text_t report;
        describe_members(&report, channel);
        mgi_notify_ranks(channel, NOTIFY_STALLED, transfer->shape.transfer, 0, report.data);
        remotes->stall_notified_at = now;
    }
    EACH_REMOTE (rank, channel) {
        const mgi_remote_t *remote = &remotes->ranks[rank];
        /* The last rows of a rank that has just ended may be on their way. */
        if (remote->ended < transfer->shape.transfer
                ? !is_stalled(remote, transfer, now)
                : now < mgi_after_ms(remote->ended_at, stall_ms))
            return false;
    }
    return true;
}

static void describe_remotes(mgi_text_t *text, const mgi_transfer_t *transfer)
{
    const mgi_channel_t *channel = transfer->channel;
    const uint64_t now = mgi_now();
    for (int stalled = 0; stalled < 2; stalled++) {
        EACH_REMOTE (rank, channel) {
            const mgi_remote_t *remote = &channel->remotes->ranks[rank];
            if (remote->ended < transfer->shape.transfer &&
                is_stalled(remote, transfer, now) == stalled)
                mgi_text_add(text, "; rank %d (host %s): %s", rank,
                             peer_table_of(channel)->ranks[rank].host,
                             stalled ? remote->report : "it lives, and has not ended");
        }
    }
}

void mgi_transfer_fail_timed_out(mgi_transfer_t *transfer)
{
    mgi_text_t report;
    describe_members(&report, transfer->channel);
    describe_remotes(&report, transfer);
    mgi_transfer_fail(transfer, MGI_ERR_TIMEOUT,
                      "%s did not end within %" PRIu64 " ms (raise timeout_ms or "
                      "MGI_TIMEOUT_MS if it needs longer): %s",
                      transfer->limit.of, transfer->limit.ms, report.data);
}

void mgi_transfer_fail_stalled(mgi_transfer_t *transfer)
{
    mgi_text_t report;
    describe_members(&report, transfer->channel);
    describe_remotes(&report, transfer);
    mgi_transfer_fail(transfer, MGI_ERR_STALLED,
                      "every endpoint has waited for %" PRIu64 " ms (a blocked sender must keep "
                      "receiving, and every source must finish): %s",
                      transfer->stall_ms, report.data);
}
