/*
 * Carries control frames between ranks, as a service of the network engine. The service has its own
 * proxy, so that other traffic cannot delay it. dispatch.c drives the proxy.
 */
#include "base/numbers.h"
#include "bootstrap/peer.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct packet {
    mgi_packet_t base;
    queued_frame_t *frame;
} packet_t;

static queued_frame_t *new_frame(peer_t *peer, uint32_t opcode, size_t bytes)
{
    queued_frame_t *frame = malloc(sizeof(*frame) + bytes);
    if (frame)
        *frame = (queued_frame_t){.peer = peer, .opcode = opcode, .bytes = bytes};
    return frame;
}

static void free_frames(frames_t *frames)
{
    for (queued_frame_t *frame = STAILQ_FIRST(frames), *next; frame; frame = next) {
        next = STAILQ_NEXT(frame, entry);
        free(frame);
    }
    STAILQ_INIT(frames);
}

static void lose(mgi_flow_t *flow)
{
    peer_t *peer = (peer_t *)flow;
    if (!*peer->why_lost)
        snprintf(peer->why_lost, sizeof(peer->why_lost), "%s", mgi_last_error());
    peer->owner->has_losses = true;
}

/* ---- Sending ------------------------------------------------------------------------------- */

static bool send_queued(peer_t *peer)
{
    bool moved = false;
    for (packet_t *packet; !STAILQ_EMPTY(&peer->unsent); moved = true) {
        if (!(packet = (packet_t *)mgi_packet_prepare(&peer->flow)))
            break;
        packet->base.order = &peer->order;
        packet->base.is_urgent = true;
        const uint32_t rail = mgi_packet_choose_rail(&packet->base);
        if (rail == MGI_NONE)
            break;
        packet->frame = STAILQ_FIRST(&peer->unsent);
        STAILQ_REMOVE_HEAD(&peer->unsent, entry);
        mgi_packet_send(&packet->base, rail);
    }
    peer->owner->has_unsent |= !STAILQ_EMPTY(&peer->unsent);
    return moved;
}

static bool progress(mgi_service_t *service)
{
    mgi_peers_t *peers = (mgi_peers_t *)service;
    bool moved = false;
    if (!peers->has_unsent)
        return false;
    peers->has_unsent = false;
    EACH_PEER (peer, peers)
        moved |= send_queued(peer);
    return moved;
}

static void load(mgi_packet_t *packet, mgi_outgoing_t *outgoing)
{
    queued_frame_t *frame = ((packet_t *)packet)->frame;
    memcpy(outgoing->meta, &frame->opcode, outgoing->meta_bytes = sizeof(frame->opcode));
    for (size_t at = 0; at < frame->bytes; at += MGI_MAX_SEGMENT_BYTES)
        outgoing->segments[outgoing->segment_count++] =
            (struct iovec){frame->body + at, mgi_min(frame->bytes - at, MGI_MAX_SEGMENT_BYTES)};
}

static void release(mgi_packet_t *packet)
{
    free(((packet_t *)packet)->frame);
}

void mgi_control_send(peer_t *peer, mgi_frame_t frame, const void *more, size_t more_bytes)
{
    mgi_proxy_t *proxy = peer->owner->service.proxy;
    queued_frame_t *copy = new_frame(peer, frame.opcode, frame.bytes + more_bytes);
    if (copy && frame.bytes)
        memcpy(copy->body, frame.body, frame.bytes);
    if (copy && more_bytes)
        memcpy(copy->body + frame.bytes, more, more_bytes);
    mgi_proxy_lock(proxy);
    if (!peer->flow.rails || *peer->why_lost) {
        free(copy);
    } else if (copy) {
        STAILQ_INSERT_TAIL(&peer->unsent, copy, entry);
        send_queued(peer);
    } else {
        MGI_KEEPING_ERROR(mgi_set_error("this rank had no host memory for a frame to it");
                          lose(&peer->flow));
    }
    mgi_proxy_unlock(proxy);
}

bool mgi_control_has_delivered(mgi_peers_t *peers)
{
    bool has_delivered = true;
    mgi_proxy_lock(peers->service.proxy);
    EACH_PEER (peer, peers) {
        has_delivered &= peer->state != PEER_CONNECTED ||
                         (STAILQ_EMPTY(&peer->unsent) && peer->flow.in_use == 0);
        mgi_flow_ping(&peer->flow);
    }
    mgi_proxy_unlock(peers->service.proxy);
    return has_delivered;
}

/* ---- Receiving ----------------------------------------------------------------------------- */

static queued_frame_t **frame_of(mgi_incoming_t *incoming)
{
    return (queued_frame_t **)incoming->state;
}

static mgi_status_t place(mgi_incoming_t *incoming)
{
    uint32_t opcode;
    size_t bytes = 0;
    for (uint32_t i = 0; i < incoming->segment_count; i++)
        bytes += incoming->segments[i].iov_len;
    if (incoming->meta_bytes != sizeof(opcode) || incoming->placed || bytes > MGI_MAX_FRAME_BYTES)
        return MGI_ERR_CORRUPT;
    memcpy(&opcode, incoming->meta, sizeof(opcode));
    queued_frame_t *frame = *frame_of(incoming) =
        new_frame((peer_t *)incoming->flow, opcode, bytes);
    if (!frame)
        return MGI_ERR_NO_MEMORY;
    for (char *to = frame->body; incoming->placed < incoming->segment_count;
         to += incoming->segments[incoming->placed++].iov_len)
        incoming->segments[incoming->placed].iov_base = to;
    return MGI_OK;
}

static void commit(mgi_incoming_t *incoming)
{
    STAILQ_INSERT_TAIL(&((peer_t *)incoming->flow)->owner->received, *frame_of(incoming), entry);
    *frame_of(incoming) = NULL;
}

static void abort_frame(mgi_incoming_t *incoming)
{
    free(*frame_of(incoming));
    *frame_of(incoming) = NULL;
}

/* ---- Relays --------------------------------------------------------------------------------- */

bool mgi_control_has_rail_up(const mgi_flow_t *flow, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        const mgi_rail_state_t rail = mgi_flow_rail(flow, i);
        if (rail.is_up && !rail.is_failing)
            return true;
    }
    return false;
}

/* Starts after the last rank that was tried, so that all get a turn. */
static bool choose_relay(const peer_t *peer, mgi_rail_path_t *path)
{
    const mgi_peers_t *peers = peer->owner;
    const int count = peers->peer_table->rank_count;
    const int last =
        peer->relay ? mgi_flow_rail(&peer->flow, peer->relay).path->hops->to.rank : peer->rank;
    if (mgi_proxy_find_relay(peers->service.proxy, peer->rank, path))
        return true;
    for (int step = 1; step <= count; step++) {
        const peer_t *via = &peers->peers[(last + step) % count];
        const mgi_rail_end_t ends[] = {{(uint16_t)peers->peer_table->rank, MGI_ANY_NIC, 0},
                                       {(uint16_t)via->rank, MGI_ANY_NIC, 0},
                                       {(uint16_t)peer->rank, MGI_ANY_NIC, 0}};
        *path = (mgi_rail_path_t){
            2,
            MGI_ANY_ADDRESS,
            {{ends[0], ends[1], MGI_TRANSPORT_TCP, 0}, {ends[1], ends[2], MGI_TRANSPORT_TCP, 0}}};
        if (via != peer &&
            mgi_control_has_rail_up(&via->flow, via->relay ? via->relay : via->flow.rail_count))
            return true;
    }
    return false;
}

/* While every direct rail to a rank fails, its frames go through a third rank that reaches both. */
static void find_relay(peer_t *peer)
{
    const mgi_peers_t *peers = peer->owner;
    mgi_flow_t *flow = &peer->flow;
    mgi_rail_path_t path;
    if (!flow->failing_since || peer->state != PEER_CONNECTED ||
        mgi_proxy_now(peers->service.proxy) < mgi_after_ms(flow->failing_since, 2 * MGI_TICK_MS) ||
        mgi_ranks_share_a_host(peers->peer_table, peers->peer_table->rank, peer->rank) ||
        mgi_control_has_rail_up(flow, flow->rail_count) ||
        (peer->relay && mgi_flow_rail(flow, peer->relay).failures == peer->relay_failures) ||
        !choose_relay(peer, &path))
        return;
    if (peer->relay) {
        mgi_set_error("it has failed, and another rank is tried");
        mgi_rail_close(flow->rails[peer->relay].rail);
        mgi_flow_replace_rail(flow, peer->relay, &path);
    } else if (mgi_flow_add_rail(flow, &path, true) == MGI_OK) {
        peer->relay = flow->rail_count - 1;
    }
    peer->relay_failures = mgi_flow_rail(flow, peer->relay).failures;
}

void mgi_control_find_relays(mgi_peers_t *peers)
{
    mgi_proxy_lock(peers->service.proxy);
    EACH_PEER (peer, peers)
        find_relay(peer);
    mgi_proxy_unlock(peers->service.proxy);
}

/* ---- Lifetime ------------------------------------------------------------------------------- */

/* Only the first rail connects. The others are spares. */
static mgi_status_t open_flow(peer_t *peer)
{
    const mgi_peer_table_t *peer_table = peer->owner->peer_table;
    const bool is_local = mgi_ranks_share_a_host(peer_table, peer_table->rank, peer->rank);
    mgi_rail_list_t rails;
    mgi_rail_path_t any = {1,
                           MGI_ANY_ADDRESS,
                           {{{(uint16_t)peer_table->rank, MGI_ANY_NIC, 0},
                             {(uint16_t)peer->rank, MGI_ANY_NIC, 0},
                             MGI_TRANSPORT_TCP,
                             0}}};
    if (is_local) {
        rails = (mgi_rail_list_t){2, {{.path = any}, {.path = any}}};
        rails.items->path.addressing = MGI_LOCAL_SOCKET;
    } else {
        mgi_rails_pair(peer_table, peer_table->rank, peer->rank, MGI_TRANSPORT_TCP,
                       MGI_MAX_DIRECT_RAILS, &rails);
    }
    if (!is_local && rails.count > 1)
        mgi_rails_add(&rails, &any);
    for (uint32_t i = 1; i < rails.count; i++)
        rails.items[i].is_spare = true;
    MGI_TRY(mgi_flow_open(&peer->flow, &peer->owner->service, peer->rank, &rails));
    mgi_flow_connect(&peer->flow);
    return MGI_OK;
}

static mgi_status_t open_flows(mgi_peers_t *peers, mgi_proxy_t *proxy)
{
    mgi_service_attach(&peers->service, proxy);
    EACH_PEER (peer, peers)
        MGI_TRY(open_flow(peer));
    return MGI_OK;
}

mgi_status_t mgi_control_open(mgi_peers_t *peers)
{
    static const mgi_service_ops_t ops = {
        sizeof(packet_t),     progress,    load, release, .place = place, .commit = commit,
        .abort = abort_frame, .lose = lose};
    mgi_proxy_t *proxy;
    STAILQ_INIT(&peers->received);
    EACH_PEER (peer, peers)
        STAILQ_INIT(&peer->unsent);
    peers->service = (mgi_service_t){
        &ops, 0, calloc((size_t)peers->peer_table->rank_count, sizeof(mgi_flow_t *)),
        .keeps_alive = true};
    if (!peers->service.flows)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a group");
    MGI_TRY(mgi_engine_proxy(&peers->engine, MGI_CONTROL_PROXY, &proxy));
    mgi_proxy_lock(proxy);
    const mgi_status_t status = open_flows(peers, proxy);
    mgi_proxy_unlock(proxy);
    return status;
}

void mgi_control_disconnect(peer_t *peer)
{
    mgi_peers_t *peers = peer->owner;
    mgi_flow_t *flow = &peer->flow;
    mgi_proxy_lock(peers->service.proxy);
    peers->engine.peers[peer->rank].is_gone = true;
    for (uint32_t slot = 0; slot < flow->packet_count; slot++) {
        if (flow->packets[slot]->state == MGI_PACKET_FREE)
            continue;
        mgi_packet_cancel(flow->packets[slot]);
        release(flow->packets[slot]);
    }
    mgi_flow_close(flow);
    peer->relay = 0;
    free_frames(&peer->unsent);
    mgi_proxy_unlock(peers->service.proxy);
}

void mgi_control_close(mgi_peers_t *peers)
{
    if (peers->service.proxy) {
        EACH_PEER (peer, peers)
            mgi_control_disconnect(peer);
        mgi_service_detach(&peers->service);
    }
    free_frames(&peers->received);
    free(peers->service.flows);
}
