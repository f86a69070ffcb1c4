#include "channel/run/relays.h"

#include "channel/paths/path_thread.h"
#include "channel/run/notify.h"

#include <mgi/detail/signal.h>

/* A rank with no member relays when other ranks ask it to, regardless of its own transfers. */
void mgi_relays_start(mgi_transfer_t *transfer)
{
    mgi_channel_t *channel = transfer->channel;
    transfer->needs_relays =
        channel->member_count && (channel->path_thread || channel->config.indirect_paths.count);
    if (!transfer->needs_relays)
        return;
    mgi_path_thread_set(channel, true, transfer->shape.transfer);
    mgi_notify_relays(transfer);
}

void mgi_relays_stop(mgi_transfer_t *transfer)
{
    mgi_channel_t *channel = transfer->channel;
    if (!transfer->needs_relays)
        return;
    transfer->needs_relays = false;
    MGI_EACH_OWN_WORKSPACE (endpoint, &channel->config) {
        if (channel->workspaces[endpoint].relaying.count)
            mgi_signal_set(channel->workspaces[endpoint].relaying.stop, transfer->shape.transfer);
    }
    mgi_path_thread_set(channel, false, transfer->shape.transfer);
    mgi_notify_relays(transfer);
}
