#include "channel/run/remotes.h"

#include "base/thread.h"
#include "channel/paths/path_thread.h"
#include "channel/run/failure.h"
#include "channel/run/notify.h"

#include <stdlib.h>
#include <string.h>

#define CLOSING_POLL_MS 20

static void apply_remote_failure(mgi_transfer_t *transfer)
{
    const mgi_remotes_t *remotes = transfer->channel->remotes;
    mgi_transfer_fail(transfer, remotes->failure, "%s", remotes->cause.data);
}

static void on_remote_failure(mgi_channel_t *channel, int rank, const notification_t *notification,
                              size_t bytes)
{
    mgi_remotes_t *remotes = channel->remotes;
    mgi_transfer_t *transfer = &channel->transfer;
    if (notification->transfer <= remotes->failed ||
        notification->transfer < transfer->shape.transfer)
        return;
    const mgi_status_t status = mgi_frame_error((mgi_frame_t){
        MGI_OP_ERROR, (const char *)&notification->error, bytes - offsetof(notification_t, error)});
    /* MGI_ERR_PEER's message already names the lost rank; a second name would confuse. */
    if (status != MGI_ERR_PEER)
        mgi_blame_rank(peer_table_of(channel), rank, "");
    remotes->failed = notification->transfer;
    remotes->failure = status < 0 ? status : MGI_ERR_PEER;
    mgi_text_clear(&remotes->cause);
    mgi_text_add(&remotes->cause, "%s", mgi_last_error());
    if (remotes->net)
        mgi_channel_net_abandon(remotes->net, notification->transfer);
    if (notification->transfer == transfer->shape.transfer) {
        apply_remote_failure(transfer);
        mgi_remotes_report_end(transfer);
    } else {
        /* That transfer will fail here as soon as it starts, so none of its endpoints will run. */
        remotes->reported = notification->transfer;
        mgi_notify_ranks(channel, NOTIFY_ENDED, notification->transfer, MGI_NONE, "");
    }
}

static void fail_for_closing(mgi_channel_t *channel, int rank)
{
    mgi_set_error("rank %d (host %s) has destroyed the channel", rank,
                  peer_table_of(channel)->ranks[rank].host);
    mgi_peers_blame_loss(channel->config.comm->peers, rank);
    mgi_transfer_fail(&channel->transfer, MGI_ERR_PEER, "%s", mgi_last_error());
}

/* Fails the transfer if a rank can no longer end it, or has ended it with another row size. */
static void check_remote(mgi_channel_t *channel, int rank)
{
    const mgi_remote_t *remote = &channel->remotes->ranks[rank];
    mgi_transfer_t *transfer = &channel->transfer;
    const bool has_ended = remote->ended >= transfer->shape.transfer;
    const bool may_owe_rows = channel->remotes->reported < transfer->shape.transfer;
    if (has_ended && remote->ended == transfer->shape.transfer && remote->row_bytes != MGI_NONE &&
        remote->row_bytes != transfer->shape.row_bytes)
        mgi_transfer_fail(
            transfer, MGI_ERR_INVALID,
            "rank %d made the transfer with another row size; give all ranks the same", rank);
    else if ((!has_ended || may_owe_rows) &&
             mgi_peers_check(channel->config.comm->peers, rank) != MGI_OK)
        mgi_transfer_fail(transfer, MGI_ERR_PEER, "%s", mgi_last_error());
    else if (!has_ended && remote->has_closed)
        fail_for_closing(channel, rank);
}

/* Fails the transfer if a relay-only rank has gone. On such a rank, starts or pauses relaying. */
static void check_relaying(mgi_channel_t *channel, int rank)
{
    mgi_remote_t *remote = &channel->remotes->ranks[rank];
    const bool is_gone = mgi_peers_is_gone(channel->config.comm->peers, rank);
    if (remote->relays_for_us && channel->transfer.needs_relays &&
        (is_gone || remote->has_closed)) {
        if (mgi_peers_check(channel->config.comm->peers, rank) == MGI_OK)
            mgi_set_error("rank %d (host %s) has destroyed the channel, or its GPU has failed",
                          rank, peer_table_of(channel)->ranks[rank].host);
        mgi_transfer_fail(&channel->transfer, MGI_ERR_PEER,
                          "%s; rows were relayed through its memory", mgi_last_error());
    }
    if (!remote->is_relay_client)
        return;
    bool is_needed = false;
    remote->needs_our_relays &= !is_gone && !remote->has_closed;
    for (int other = 0; other < peer_table_of(channel)->rank_count; other++)
        is_needed |= channel->remotes->ranks[other].needs_our_relays;
    mgi_path_thread_set(channel, is_needed, 0);
}

static void on_notification(void *context, int rank, const void *body, size_t bytes)
{
    mgi_channel_t *channel = context;
    mgi_remote_t *remote = &channel->remotes->ranks[rank];
    notification_t notification;
    if (bytes < NOTIFICATION_HEADER_BYTES || bytes > sizeof(notification))
        return;
    memcpy(&notification, body, bytes);
    if (notification.kind < NOTIFY_CLOSED && !remote->takes_part)
        return;
    pthread_mutex_lock(&channel->lock);
    if (notification.kind == NOTIFY_FAILED) {
        on_remote_failure(channel, rank, &notification, bytes);
    } else if (notification.kind == NOTIFY_ENDED) {
        remote->ended = notification.transfer;
        remote->row_bytes = notification.row_bytes;
        remote->ended_at = mgi_now();
    } else if (notification.kind == NOTIFY_STAGE) {
        remote->stage_transfer = notification.transfer;
        remote->stage = notification.row_bytes;
    } else if (notification.kind == NOTIFY_STALLED) {
        remote->stalled = notification.transfer;
        remote->stalled_at = mgi_now();
        mgi_copy_printable(remote->report, sizeof(remote->report), notification.error.text,
                           bytes - NOTIFICATION_HEADER_BYTES);
    }
    remote->has_closed |= notification.kind == NOTIFY_CLOSED;
    remote->needs_our_relays = notification.kind == NOTIFY_NEEDS_RELAYS;
    if (remote->takes_part)
        check_remote(channel, rank);
    check_relaying(channel, rank);
    pthread_cond_broadcast(&channel->changed);
    pthread_mutex_unlock(&channel->lock);
}

static void on_peer_lost(void *context, int rank)
{
    mgi_channel_t *channel = context;
    pthread_mutex_lock(&channel->lock);
    if (channel->remotes->ranks[rank].takes_part)
        check_remote(channel, rank);
    check_relaying(channel, rank);
    pthread_cond_broadcast(&channel->changed);
    pthread_mutex_unlock(&channel->lock);
}

static void note_relay(const mgi_channel_t *channel, mgi_remotes_t *remotes, int source, int relay)
{
    const int own = peer_table_of(channel)->rank;
    if (relay == own && source != own && channel->member_count == 0)
        remotes->ranks[source].is_relay_client = remotes->ranks[source].notify_on_close = true;
    if (source == own && relay != own && !remotes->ranks[relay].takes_part) {
        remotes->ranks[relay].notify_on_close = true;
        remotes->ranks[relay].relays_for_us = true;
    }
}

static void note_relays(const mgi_channel_t *channel, mgi_remotes_t *remotes)
{
    const mgi_channel_config_t *config = &channel->config;
    const mgi_peer_table_t *peer_table = peer_table_of(channel);
    MGI_EACH_INDIRECT_PATH (indirect_path, config) {
        for (uint32_t i = 0; i < indirect_path->hop_buffer_count; i++)
            note_relay(channel, remotes, peer_table->rank_of[indirect_path->path_desc.source],
                       peer_table->rank_of[indirect_path->hop_buffers[i].endpoint]);
    }
}

mgi_status_t mgi_remotes_open(mgi_channel_t *channel)
{
    const mgi_channel_config_t *config = &channel->config;
    const mgi_peer_table_t *peer_table = peer_table_of(channel);
    mgi_remotes_t *remotes =
        calloc(1, sizeof(*remotes) + (size_t)peer_table->rank_count * sizeof(mgi_remote_t));
    if (!remotes)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a channel");
    for (int rank = 0; rank < peer_table->rank_count; rank++) {
        mgi_remote_t *remote = &remotes->ranks[rank];
        MGI_EACH_OF_RANK (endpoint, config, rank)
            remote->takes_part = rank != peer_table->rank && channel->member_count;
        remote->notify_on_close = remote->maps_our_gpu =
            mgi_config_transports_to(config, rank) &
            (MGI_TRANSPORT_BIT(IPC) | MGI_TRANSPORT_BIT(FABRIC));
    }
    note_relays(channel, remotes);
    remotes->listener =
        (mgi_listener_t){NULL, channel->number, on_notification, on_peer_lost, channel};
    channel->remotes = remotes;
    mgi_peers_add_listener(config->comm->peers, &remotes->listener);
    mgi_peers_add_counter(config->comm->peers, &channel->calls, channel->number);
    return MGI_OK;
}

/* A rank that waits for this one in a collective call would never close the channel. */
static bool may_need_our_relays(const mgi_channel_t *channel, int rank)
{
    const mgi_remote_t *remote = &channel->remotes->ranks[rank];
    return remote->is_relay_client &&
           (remote->needs_our_relays || !mgi_peers_is_ahead(channel->config.comm->peers, rank));
}

/* Likewise, a rank that waits for this one would never unmap the memory. */
static bool maps_our_gpu(const mgi_channel_t *channel, int rank)
{
    return channel->remotes->ranks[rank].maps_our_gpu &&
           !mgi_peers_is_ahead(channel->config.comm->peers, rank);
}

/* Under the lock. */
static void await_closing(mgi_channel_t *channel, bool (*must_wait_for)(const mgi_channel_t *, int),
                          mgi_setting_id_t limit)
{
    const mgi_comm_t *comm = channel->config.comm;
    const uint64_t deadline = mgi_after_ms(mgi_now(), comm->settings.values[limit]);
    for (int rank = 0; rank < comm->peer_table.rank_count && channel->remotes->is_open; rank++) {
        while (must_wait_for(channel, rank) && !channel->remotes->ranks[rank].has_closed &&
               !mgi_peers_is_gone(comm->peers, rank) && mgi_now() < deadline)
            mgi_cond_wait_until(&channel->changed, &channel->lock,
                                mgi_after_ms(mgi_now(), CLOSING_POLL_MS));
    }
}

void mgi_remotes_await_relay_clients(mgi_channel_t *channel)
{
    pthread_mutex_lock(&channel->lock);
    if (channel->remotes)
        await_closing(channel, may_need_our_relays, MGI_SETTING_TIMEOUT_MS);
    pthread_mutex_unlock(&channel->lock);
}

void mgi_remotes_stop_relaying(mgi_channel_t *channel)
{
    mgi_notify_ranks(channel, NOTIFY_CLOSED, 0, 0, "");
    mgi_path_thread_set(channel, false, 0);
}

void mgi_remotes_close(mgi_channel_t *channel)
{
    const mgi_comm_t *comm = channel->config.comm;
    mgi_remotes_t *remotes = channel->remotes;
    if (!remotes)
        return;
    pthread_mutex_lock(&channel->lock);
    mgi_channel_net_t *net = remotes->net;
    remotes->net = NULL;
    pthread_mutex_unlock(&channel->lock);
    mgi_channel_net_destroy(net);
    mgi_nic_direct_release(&remotes->nic_direct);
    mgi_workspaces_free(channel->workspaces, comm, false);

    /* CUDA requires other processes to unmap memory before it is freed. */
    pthread_mutex_lock(&channel->lock);
    mgi_notify_ranks(channel, NOTIFY_CLOSED, 0, 0, "");
    await_closing(channel, maps_our_gpu, MGI_SETTING_STOP_MS);
    pthread_mutex_unlock(&channel->lock);
    mgi_peers_remove_counter(comm->peers, &channel->calls);
    mgi_peers_remove_listener(comm->peers, &remotes->listener);
    free(remotes);
    channel->remotes = NULL;
}

void mgi_remotes_fail_net(void *context, uint32_t number, mgi_status_t status)
{
    mgi_channel_t *channel = context;
    mgi_transfer_t *transfer = &channel->transfer;
    pthread_mutex_lock(&channel->lock);
    /* A rank that has every end report may close its rails before this rank has them all. */
    const bool may_be_closing = status == MGI_ERR_PEER && channel->remotes->reported >= number;
    if (number == transfer->shape.transfer && !may_be_closing)
        mgi_transfer_fail(transfer, status, "%s", mgi_last_error());
    pthread_mutex_unlock(&channel->lock);
}

void mgi_remotes_begin(mgi_transfer_t *transfer)
{
    mgi_channel_t *channel = transfer->channel;
    if (channel->remotes && transfer->shape.transfer <= channel->remotes->failed)
        apply_remote_failure(transfer);
    /* Check closed ranks last: a lost rank is the likelier cause. */
    for (int pass = 0; pass < 2; pass++) {
        EACH_REMOTE (rank, channel) {
            if (pass || !channel->remotes->ranks[rank].has_closed)
                check_remote(channel, rank);
        }
    }
    for (int rank = 0;
         channel->remotes && channel->member_count && rank < peer_table_of(channel)->rank_count;
         rank++)
        check_relaying(channel, rank);
    if (channel->remotes && channel->remotes->net)
        mgi_channel_net_begin(channel->remotes->net, transfer->shape.transfer,
                              transfer->shape.row_bytes);
}

/*
 * A launch call may return after its workers have left: a cudaFree that waits for relays can block
 * it.
 */
static bool has_stopped(const mgi_member_t *member)
{
    if (member->phase == MGI_PHASE_ABSENT)
        return member->channel->transfer.result != MGI_OK;
    return member->phase == MGI_PHASE_ENDED || (member->grid && mgi_member_has_left(member));
}

bool mgi_remotes_report_end(mgi_transfer_t *transfer)
{
    mgi_channel_t *channel = transfer->channel;
    if (!channel->remotes || channel->remotes->reported >= transfer->shape.transfer)
        return true;
    MGI_EACH_MEMBER (member, channel) {
        if (!has_stopped(member))
            return false;
    }
    if (channel->running_copy_threads)
        return false;
    mgi_transfer_collect_fault(transfer);
    channel->remotes->reported = transfer->shape.transfer;
    mgi_notify_ranks(channel, NOTIFY_ENDED, transfer->shape.transfer, transfer->shape.row_bytes,
                     "");
    return true;
}

int mgi_remotes_awaited(mgi_transfer_t *transfer)
{
    mgi_channel_t *channel = transfer->channel;
    EACH_REMOTE (rank, channel) {
        const mgi_remote_t *remote = &channel->remotes->ranks[rank];
        if (remote->ended >= transfer->shape.transfer)
            continue;
        if (!remote->has_closed && !mgi_peers_is_gone(channel->config.comm->peers, rank))
            return rank;
        check_remote(channel, rank); /* The loss may be visible before the listener is called. */
    }
    return -1;
}

mgi_launch_stage_t mgi_remotes_stage(const mgi_transfer_t *transfer, int rank)
{
    const mgi_remote_t *remote = &transfer->channel->remotes->ranks[rank];
    if (remote->ended >= transfer->shape.transfer)
        return MGI_STAGE_LAUNCHED;
    return remote->stage_transfer == transfer->shape.transfer && remote->stage <= MGI_STAGE_LAUNCHED
               ? (mgi_launch_stage_t)remote->stage
               : MGI_STAGE_ABSENT;
}
