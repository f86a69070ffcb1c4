#include "channel/run/notify.h"

#include <stdio.h>
#include <string.h>

void tell_all(const mgi_channel_t *channel, notice_kind_t kind, uint32_t transfer,
              uint32_t row_bytes, const char *text)
{
    notice_t notice = {kind, transfer, row_bytes, {channel->transfer.result, ""}};
    snprintf(notice.error.text, sizeof(notice.error.text), "%s", text);
    for (int rank = 0; rank < peer_table_of(channel)->rank_count; rank++) {
        const mgi_remote_t *remote = &channel->remotes->ranks[rank];
        if (kind == NOTICE_STAGE && !mgi_comm_is_sibling(channel->config.comm, rank))
            continue;
        if (kind > NOTICE_CLOSED
                ? remote->relays_for_us
                : remote->takes_part || (kind == NOTICE_CLOSED && remote->hears_of_closing))
            mgi_peers_notify(channel->config.comm->peers, rank, channel->number, &notice,
                             NOTICE_HEAD + strlen(notice.error.text));
    }
}

void mgi_remotes_spread_failure(mgi_transfer_t *transfer)
{
    const mgi_remotes_t *remotes = transfer->channel->remotes;
    if (remotes && remotes->net)
        mgi_channel_net_abandon(remotes->net, transfer->shape.transfer);
    if (remotes && remotes->failed < transfer->shape.transfer)
        tell_all(transfer->channel, NOTICE_FAILED, transfer->shape.transfer, 0,
                 transfer->error.data);
}

void mgi_remotes_call_relays(const mgi_transfer_t *transfer)
{
    if (transfer->channel->remotes)
        tell_all(transfer->channel,
                 transfer->needs_relays ? NOTICE_NEEDS_RELAYS : NOTICE_NEEDS_NO_RELAYS,
                 transfer->shape.transfer, 0, "");
}

void mgi_remotes_tell_stage(const mgi_transfer_t *transfer, mgi_launch_stage_t stage)
{
    mgi_remotes_t *remotes = transfer->channel->remotes;
    if (!remotes || (remotes->staged == transfer->shape.transfer && remotes->stage == stage))
        return;
    remotes->staged = transfer->shape.transfer;
    remotes->stage = stage;
    tell_all(transfer->channel, NOTICE_STAGE, remotes->staged, stage, "");
}
