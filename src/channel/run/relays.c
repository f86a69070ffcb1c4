#include "channel/run/relays.h"

#include "channel/paths/path_thread.h"
#include "channel/run/failure.h"
#include "channel/run/remotes.h"

#include <mgi/detail/signal.h>

/* Endpoints keep at least this much of a small GPU for each SM that relays. */
#define SMS_EACH_RELAY_SM 4

uint32_t mgi_relay_sms(const mgi_comm_t *comm, int gpu)
{
    const uint32_t wanted = (uint32_t)comm->settings.values[MGI_SETTING_RELAY_SMS];
    const uint32_t most =
        (comm->gpu->infos[gpu].sm_count + SMS_EACH_RELAY_SM - 1) / SMS_EACH_RELAY_SM;
    return wanted < most ? wanted : most;
}

/* A rank with no member serves when others ask, whatever transfers it makes. */
void mgi_relays_engage(mgi_transfer_t *transfer)
{
    mgi_channel_t *channel = transfer->channel;
    transfer->needs_relays =
        channel->member_count && (channel->path_thread || channel->config.indirect_paths.count);
    if (!transfer->needs_relays)
        return;
    mgi_path_thread_set(channel, true, transfer->shape.transfer);
    mgi_remotes_call_relays(transfer);
}

void mgi_relays_fail(mgi_channel_t *channel, mgi_status_t status)
{
    if (channel->member_count)
        mgi_transfer_fail(&channel->transfer, status, "a relay failed: %s", mgi_last_error());
    else
        mgi_remotes_stop_relaying(channel);
}

static bool has_ended(mgi_transfer_t *transfer)
{
    MGI_EACH_MEMBER (member, transfer->channel) {
        if (!mgi_member_has_left(member))
            return false;
    }
    return mgi_remotes_awaited(transfer) < 0;
}

void mgi_relays_release(mgi_transfer_t *transfer)
{
    mgi_channel_t *channel = transfer->channel;
    /* Asking after the other ranks may fail the transfer, which comes back here. */
    if (!transfer->needs_relays || (transfer->result == MGI_OK && !has_ended(transfer)) ||
        !transfer->needs_relays)
        return;
    transfer->needs_relays = false;
    MGI_EACH_OWN_WORKSPACE (endpoint, &channel->config) {
        if (channel->workspaces[endpoint].relaying.count)
            mgi_signal_set(channel->workspaces[endpoint].relaying.stop, transfer->shape.transfer);
    }
    mgi_path_thread_set(channel, false, transfer->shape.transfer);
    mgi_remotes_call_relays(transfer);
}
