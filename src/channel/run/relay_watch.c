#include "channel/run/relay_watch.h"

#include "channel/run/failure.h"
#include "channel/run/relays.h"
#include "channel/run/remotes.h"

/* Fails the transfers that need this rank's relays, with the last error. */
static void fail_relays(mgi_channel_t *channel, mgi_status_t status)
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

void mgi_relays_stop_if_done(mgi_transfer_t *transfer)
{
    if (transfer->needs_relays && (transfer->result != MGI_OK || has_ended(transfer)))
        mgi_relays_stop(transfer);
}

void mgi_relays_on_poll(mgi_channel_t *channel, mgi_status_t status)
{
    pthread_mutex_lock(&channel->lock);
    if (status < 0)
        fail_relays(channel, status);
    if (channel->transfer.needs_relays)
        mgi_remotes_report_end(&channel->transfer);
    mgi_relays_stop_if_done(&channel->transfer);
    pthread_mutex_unlock(&channel->lock);
}
