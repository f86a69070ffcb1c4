#include "channel/run/notify.h"

#include <stdio.h>
#include <string.h>

void mgi_notify_ranks(const mgi_channel_t *channel, notification_kind_t kind, uint32_t transfer,
                      uint32_t row_bytes, const char *text)
{
    notification_t notification = {kind, transfer, row_bytes, {channel->transfer.result, ""}};
    snprintf(notification.error.text, sizeof(notification.error.text), "%s", text);
    for (int rank = 0; rank < peer_table_of(channel)->rank_count; rank++) {
        const mgi_remote_t *remote = &channel->remotes->ranks[rank];
        if (kind == NOTIFY_STAGE && !mgi_comm_is_sibling(channel->config.comm, rank))
            continue;
        if (kind > NOTIFY_CLOSED
                ? remote->relays_for_us
                : remote->takes_part || (kind == NOTIFY_CLOSED && remote->notify_on_close))
            mgi_peers_notify(channel->config.comm->peers, rank, channel->number, &notification,
                             NOTIFICATION_HEADER_BYTES + strlen(notification.error.text));
    }
}

void mgi_notify_failure(mgi_transfer_t *transfer)
{
    const mgi_remotes_t *remotes = transfer->channel->remotes;
    if (remotes && remotes->net)
        mgi_channel_net_abandon(remotes->net, transfer->shape.transfer);
    if (remotes && remotes->failed < transfer->shape.transfer)
        mgi_notify_ranks(transfer->channel, NOTIFY_FAILED, transfer->shape.transfer, 0,
                         transfer->error.data);
}

void mgi_notify_relays(const mgi_transfer_t *transfer)
{
    if (transfer->channel->remotes)
        mgi_notify_ranks(transfer->channel,
                         transfer->needs_relays ? NOTIFY_NEEDS_RELAYS : NOTIFY_NEEDS_NO_RELAYS,
                         transfer->shape.transfer, 0, "");
}

void mgi_notify_stage(const mgi_transfer_t *transfer, mgi_launch_stage_t stage)
{
    mgi_remotes_t *remotes = transfer->channel->remotes;
    if (!remotes ||
        (remotes->stage_transfer == transfer->shape.transfer && remotes->stage == stage))
        return;
    remotes->stage_transfer = transfer->shape.transfer;
    remotes->stage = stage;
    mgi_notify_ranks(transfer->channel, NOTIFY_STAGE, remotes->stage_transfer, stage, "");
}
