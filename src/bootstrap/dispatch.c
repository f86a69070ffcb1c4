/*
 * Drives the control proxy on the loop's thread, and acts on what it reports: incoming frames, and
 * ranks that connect or are lost. Both are handled outside the proxy's lock.
 */
#include "base/log.h"
#include "bootstrap/peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROUNDS_EACH_TURN 16

/* ---- A peer's state ------------------------------------------------------------------------- */

static void set_state(peer_t *peer, peer_state_t state)
{
    pthread_mutex_lock(&peer->owner->lock);
    peer->state = state;
    pthread_cond_broadcast(&peer->owner->changed);
    for (const mgi_collective_t *at = peer->owner->collectives; at; at = at->next)
        mgi_signal_raise(at->arrivals);
    pthread_mutex_unlock(&peer->owner->lock);
}

/* The last error says why. */
static void end_peer(peer_t *peer)
{
    mgi_peers_t *peers = peer->owner;
    mgi_control_disconnect(peer);
    if (peer->state == PEER_AWAITED && !peer->said_goodbye)
        mgi_set_error("%s; check that it runs, and MGI_NETWORK_IFACES and firewalls",
                      mgi_last_error());
    if (!peer->said_goodbye) {
        mgi_blame_rank(peers->peer_table, peer->rank,
                       peer->state == PEER_AWAITED ? "cannot be reached" : "was lost");
        mgi_peers_note_loss(peers, peer->rank, mgi_last_error());
    }
    if (*peer->first_loss)
        mgi_set_error("%s; then %s", peer->first_loss, mgi_last_error());
    else
        mgi_peers_blame_loss(peers, peer->rank);
    mgi_info("%s", mgi_last_error());
    snprintf(peer->why_gone, sizeof(peer->why_gone), "%s", mgi_last_error());
    set_state(peer, peer->said_goodbye ? PEER_LEFT : PEER_LOST);
    pthread_mutex_lock(&peers->listeners_lock);
    for (const mgi_listener_t *at = peers->listeners; at; at = at->next)
        at->lose(at->context, peer->rank);
    pthread_mutex_unlock(&peers->listeners_lock);
}

/* ---- Frames --------------------------------------------------------------------------------- */

static mgi_status_t take_notice(const peer_t *peer, mgi_frame_t frame)
{
    uint32_t channel;
    if (frame.bytes < sizeof(channel))
        return mgi_fail(MGI_ERR_CORRUPT, "a notice is cut short");
    memcpy(&channel, frame.body, sizeof(channel));
    pthread_mutex_lock(&peer->owner->listeners_lock);
    for (const mgi_listener_t *at = peer->owner->listeners; at; at = at->next) {
        if (at->channel == channel)
            at->hear(at->context, peer->rank, frame.body + sizeof(channel),
                     frame.bytes - sizeof(channel));
    }
    pthread_mutex_unlock(&peer->owner->listeners_lock);
    return MGI_OK;
}

static mgi_status_t take_goodbye(peer_t *peer)
{
    peer->said_goodbye = true;
    return mgi_fail(MGI_ERR_PEER, "rank %d (host %s) has left the group", peer->rank,
                    peer->owner->peer_table->ranks[peer->rank].host);
}

static mgi_status_t dispatch_frame(peer_t *peer, mgi_frame_t frame)
{
    switch (frame.opcode) {
    case MGI_OP_NOTICE:
        return take_notice(peer, frame);
    case MGI_OP_GATHER:
        return mgi_peer_take_contribution(peer, frame);
    case MGI_OP_GOODBYE:
        return take_goodbye(peer);
    case MGI_OP_FIRST_LOSS:
        return mgi_peer_take_first_loss(peer, frame);
    default:
        return mgi_fail(MGI_ERR_UNSUPPORTED, "a frame has the unknown opcode %u", frame.opcode);
    }
}

/* ---- The loop ------------------------------------------------------------------------------- */

static void deliver(mgi_peers_t *peers)
{
    for (queued_frame_t *frame; (frame = STAILQ_FIRST(&peers->received)); free(frame)) {
        STAILQ_REMOVE_HEAD(&peers->received, entry);
        if (frame->peer->state < PEER_LEFT &&
            dispatch_frame(frame->peer, (mgi_frame_t){(uint16_t)frame->opcode, frame->body,
                                                      frame->bytes}) != MGI_OK)
            end_peer(frame->peer);
    }
}

static void note_changes(mgi_peers_t *peers)
{
    EACH_PEER (peer, peers) {
        if (peer->state >= PEER_LEFT)
            continue;
        mgi_proxy_lock(peers->service.proxy);
        const bool is_up = mgi_control_has_rail_up(&peer->flow, peer->flow.rail_count),
                   is_lost = *peer->why_lost;
        if (is_up)
            mgi_flow_need(&peer->flow, false);
        if (is_lost)
            mgi_set_error("%s", peer->why_lost);
        mgi_proxy_unlock(peers->service.proxy);
        if (is_lost)
            end_peer(peer);
        else if (is_up && peer->state == PEER_AWAITED)
            set_state(peer, PEER_CONNECTED);
    }
}

static void drive(evutil_socket_t descriptor, short what, void *context)
{
    mgi_peers_t *peers = context;
    mgi_proxy_t *proxy = peers->service.proxy;
    uint64_t ns = 0;
    if ((what & EV_READ) && descriptor == mgi_proxy_doorbell(proxy))
        mgi_doorbell_clear(descriptor);
    for (int round = 0; round < ROUNDS_EACH_TURN && ns == 0; round++) {
        mgi_proxy_lock(proxy);
        ns = mgi_proxy_progress(proxy) ? 0 : mgi_proxy_arm(proxy);
        const bool has_changes =
            peers->has_losses || peers->changes_seen != mgi_proxy_changes(proxy);
        peers->has_losses = false;
        peers->changes_seen = mgi_proxy_changes(proxy);
        mgi_proxy_unlock(proxy);
        deliver(peers);
        if (has_changes)
            note_changes(peers);
    }
    if (ns < MGI_TICK_MS * MGI_NS_PER_MS)
        event_add(peers->events[2], &(struct timeval){0, (long)(ns / 1000 + 1)});
}

mgi_status_t mgi_dispatch_open(mgi_peers_t *peers)
{
    const mgi_proxy_t *proxy = peers->service.proxy;
    const int descriptors[] = {mgi_proxy_events(proxy), mgi_proxy_doorbell(proxy), -1};
    for (int i = 0; i < 3; i++) {
        peers->events[i] = event_new(peers->loop.base, descriptors[i],
                                     i < 2 ? EV_READ | EV_PERSIST : 0, drive, peers);
        if (!peers->events[i] ||
            event_add(peers->events[i], i < 2 ? NULL : &(struct timeval){0}) != 0)
            return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a group");
    }
    return MGI_OK;
}

void mgi_dispatch_tick(mgi_peers_t *peers)
{
    mgi_control_find_relays(peers);
    drive(-1, 0, peers);
}

void mgi_dispatch_close(mgi_peers_t *peers)
{
    for (int i = 0; i < 3 && peers->events[i]; i++)
        event_free(peers->events[i]);
}
