/* A stream's progress function, which tracks the channel's transfers and the state of its rails. */
#include "channel/net/stream.h"

#include "base/thread.h"

#include <stdio.h>

/* Returns true if a new transfer has begun. */
static bool sync_transfer(stream_t *stream)
{
    const uint64_t newest = stream->net->newest;
    const bool has_begun = newest >> 32 != stream->shape.transfer;
    stream->abandoned = (uint32_t)mgi_max(stream->abandoned, stream->net->abandoned);
    if (has_begun) {
        /* Cancel the old transfer's packets first, so that no rail still accesses the rings. */
        EACH_PEER (peer, stream) {
            for (uint32_t slot = 0; slot < peer->flow.packet_count; slot++)
                mgi_packet_cancel(peer->flow.packets[slot]);
            mgi_receiver_begin(peer);
        }
        stream->shape.transfer = (uint32_t)(newest >> 32);
        stream->shape.row_bytes = (uint32_t)newest;
        EACH_PEER (peer, stream)
            mgi_sender_begin(stream, peer);
        for (int i = 0; i < mgi_stream_rank(stream)->endpoint_count; i++)
            mgi_receive_ring_begin(stream, &stream->receive_rings[i]);
        stream->counted = stream->shape.transfer;
        stream->service.is_active = true;
    }
    stream->is_live = stream->shape.transfer > stream->abandoned;
    return has_begun;
}

static void sync_rail_states(stream_t *stream, peer_t *peer)
{
    const mgi_channel_net_config_t *config = &stream->net->config;
    mgi_net_peer_t *shared = peer->shared;
    for (uint32_t i = 0; i < peer->flow.rail_count; i++) {
        const mgi_rail_state_t rail = mgi_flow_rail(&peer->flow, i);
        const mgi_flow_rail_t *entry = &peer->flow.rails[i];
        const bool is_down =
            !rail.is_up && (rail.is_failing || !entry->is_spare || entry->is_wanted);
        if (is_down == (peer->rails_down >> i & 1))
            continue;
        peer->rails_down ^= 1U << i;
        shared->streams_down[i] += is_down ? 1U : UINT32_MAX;
        if (stream->is_live && stream->service.is_active)
            mgi_timeline_mark(config->timeline, config->channel, "rail %s to rank %d is %s",
                              shared->names[i], shared->rank, is_down ? "down" : "up");
    }
}

static bool progress(mgi_service_t *service)
{
    stream_t *stream = (stream_t *)service;
    bool all_received = true, is_busy = false;
    if (stream->changes_seen != mgi_proxy_changes(service->proxy)) {
        stream->changes_seen = mgi_proxy_changes(service->proxy);
        EACH_PEER (peer, stream)
            sync_rail_states(stream, peer);
    }
    bool moved = sync_transfer(stream);
    if (!service->is_active)
        return false;
    EACH_PEER (peer, stream) {
        moved |= stream->is_live && mgi_sender_progress(stream, peer);
        const bool has_received = peer->has_last && peer->rows_received == peer->rows_expected;
        all_received &= has_received;
        is_busy |= !peer->has_sent_last;
        mgi_flow_need(&peer->flow, stream->is_live && (!has_received || !peer->has_sent_last));
        peer->flow.only_listens = peer->has_sent_last;
        if (peer->delayed_at != peer->flow.delayed_at)
            stream->net->delayed_at = mgi_now();
        peer->delayed_at = peer->flow.delayed_at;
    }
    for (int i = 0; stream->is_live && all_received && i < mgi_stream_rank(stream)->endpoint_count;
         i++)
        is_busy |= !mgi_receive_ring_end(stream, &stream->receive_rings[i]);
    service->is_active = stream->is_live && (is_busy || !all_received);
    EACH_PEER (peer, stream) {
        if (!service->is_active)
            mgi_flow_need(&peer->flow, false);
    }
    return moved;
}

static void on_peer_lost(mgi_flow_t *flow)
{
    stream_t *stream = mgi_stream_of(flow);
    if (stream->shape.transfer == 0) {
        stream->lost_rank = flow->rank;
        snprintf(stream->why_lost, sizeof(stream->why_lost), "%s", mgi_last_error());
    } else if (stream->is_live) {
        mgi_blame_rank(stream->net->config.engine->peer_table, flow->rank, "was lost");
        mgi_stream_fail(stream, MGI_ERR_PEER);
    }
}

const mgi_service_ops_t mgi_stream_ops = {sizeof(row_packet_t),
                                          progress,
                                          mgi_sender_load,
                                          mgi_sender_release,
                                          .place = mgi_receiver_place,
                                          .has_room = mgi_receiver_has_room,
                                          .commit = mgi_receiver_commit,
                                          .abort = mgi_receiver_abort,
                                          .lose = on_peer_lost};
