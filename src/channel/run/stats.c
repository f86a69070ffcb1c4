/* What a transfer has carried, by pair and by path. */
#include "base/sized.h"
#include "channel/paths/paths.h"
#include "channel/run/failure.h"
#include "channel/run/remotes.h"
#include "channel/run/transfer.h"

static void add_send_counts(mgi_send_counts_t *sum, const mgi_member_t *member, int destination)
{
    const uint32_t size = member->channel->transfer.shape.group_size;
    for (uint32_t worker = 0; worker < member->workers; worker++) {
        mgi_activity_t activity;
        int peer;
        if (!mgi_member_activity(member, worker, &activity, &peer) || activity != MGI_ACTIVITY_LEFT)
            continue;
        const mgi_send_counts_t *send_counts =
            member->workspace->view.send_counts + (size_t)worker * size;
        for (uint32_t to = 0; to < size; to++) {
            if (destination != MGI_EVERY && to != (uint32_t)destination)
                continue;
            sum->rows += send_counts[to].rows;
            sum->bytes += send_counts[to].bytes;
            sum->batches += send_counts[to].batches;
            sum->stalled_ns += send_counts[to].stalled_ns;
        }
    }
}

static mgi_status_t count(const mgi_transfer_t *transfer, int source, int destination,
                          mgi_send_counts_t *sum, uint64_t *workers)
{
    mgi_member_t *named;
    if ((source != MGI_EVERY && mgi_channel_member(transfer->channel, source, &named) != MGI_OK) ||
        (destination != MGI_EVERY && !mgi_config_has(&transfer->channel->config, destination) &&
         mgi_channel_member(transfer->channel, destination, &named) != MGI_OK))
        return MGI_ERR_INVALID;
    if (!transfer->settled)
        return mgi_fail(MGI_ERR_BUSY, "the transfer has no result yet; wait on it first");
    MGI_EACH_MEMBER (member, transfer->channel) {
        if (source == MGI_EVERY ? member->workspace->view.is_source : member->endpoint == source) {
            add_send_counts(sum, member, destination);
            *workers += member->workers;
        }
    }
    return MGI_OK;
}

mgi_status_t mgi_transfer_stats(mgi_transfer_t *transfer, int source, int destination,
                                mgi_stats_t *stats)
{
    mgi_send_counts_t sum = {0};
    uint64_t workers = 0;
    MGI_TRY(mgi_transfer_lock(transfer));
    const mgi_status_t status = count(transfer, source, destination, &sum, &workers);
    mgi_transfer_unlock(transfer);
    MGI_TRY(status);
    const mgi_stats_t found = {sizeof(found), sum.rows, sum.bytes, sum.batches, workers};
    return mgi_sized_write(stats, &found, sizeof(found), "mgi_stats_t");
}

mgi_status_t mgi_transfer_path(mgi_transfer_t *transfer, int source, int destination, size_t index,
                               mgi_path_stats_t *stats)
{
    mgi_send_counts_t sum = {0};
    uint64_t workers = 0;
    const char *transport;
    MGI_TRY(mgi_transfer_lock(transfer));
    mgi_channel_t *channel = transfer->channel;
    mgi_status_t status = mgi_channel_transport(channel, source, destination, &transport);
    if (status == MGI_OK)
        status = count(transfer, source, destination, &sum, &workers);
    mgi_transfer_unlock(transfer);
    MGI_TRY(status);

    const size_t paths = mgi_paths_count(channel, source, destination);
    mgi_path_stats_t found = mgi_first_path(&channel->config, source, destination);
    if (index >= paths)
        return MGI_END;
    if (paths > 1) {
        MGI_TRY(
            mgi_paths_read(channel, transfer->shape.transfer, source, destination, index, &found));
    } else {
        if (found.kind == MGI_PATH_RAIL)
            mgi_channel_net_count(channel->remotes->net, transfer->shape.transfer, 0, &found);
        found.batches_in_flight = 0;
        found.bytes = sum.bytes;
        found.batches = sum.batches;
        found.share = sum.bytes != 0;
        found.stalled_ns = workers ? sum.stalled_ns / workers : 0;
    }
    return mgi_sized_write(stats, &found, sizeof(found), "mgi_path_stats_t");
}
