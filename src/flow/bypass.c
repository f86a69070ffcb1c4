#include "flow/peer.h"

#include <string.h>

#define LONGEST_WAIT_MS 10000

/* The start of a forward frame. The body of the frame that it carries follows. */
typedef struct envelope {
    uint32_t from, to;
    uint64_t number; /* Of the frame; with a heartbeat, the count received. */
    uint32_t opcode;
    uint32_t wants_answer;
} envelope_t;

static bool is_clear(const peer_t *peer)
{
    return peer && peer->state == PEER_CONNECTED && !peer->line.is_stuck;
}

static void post(const peer_t *peer, peer_t *via, uint64_t number, mgi_frame_t frame,
                 bool wants_answer)
{
    const envelope_t envelope = {(uint32_t)peer->owner->directory->rank, (uint32_t)peer->rank,
                                 number, frame.opcode, wants_answer};
    if (frame.bytes <= MGI_MAX_FRAME_BYTES - sizeof(envelope))
        mgi_hotline_say(&via->line,
                        (mgi_frame_t){MGI_OP_FORWARD, (const char *)&envelope, sizeof(envelope)},
                        frame.body, frame.bytes);
}

static void post_count(const peer_t *peer, peer_t *via, bool wants_answer)
{
    post(peer, via, peer->line.heard_count, (mgi_frame_t){MGI_OP_HEARTBEAT, NULL, 0}, wants_answer);
}

/* The rank after the last that was tried, so that all get a turn. */
static peer_t *choose_via(const peer_t *peer)
{
    const int count = peer->owner->directory->rank_count;
    const int last = peer->bypass.via ? peer->bypass.via->rank : peer->rank;
    for (int step = 1; step <= count; step++) {
        peer_t *other = &peer->owner->peers[(last + step) % count];
        if (is_clear(other))
            return other;
    }
    return NULL;
}

void mgi_bypass_tick(peer_t *peer)
{
    mgi_bypass_t *bypass = &peer->bypass;
    if (!peer->line.is_stuck) {
        *bypass = (mgi_bypass_t){.heard_at = bypass->heard_at};
        return;
    }
    const uint64_t now = peer->owner->loop.ticked_at;
    const bool asks = now >= bypass->ask_at || !is_clear(bypass->via);
    if (asks) {
        /* A way may only be slow, and each new try sends all again: so each gets longer. */
        const bool was_tried = is_clear(bypass->via);
        const uint64_t wait_ms =
            was_tried && !bypass->is_proven ? 2 * bypass->wait_ms : peer->owner->silence_ms / 2 + 1;
        if (!was_tried || !bypass->is_proven) {
            bypass->via = choose_via(peer);
            bypass->next_number = 0;
        }
        bypass->wait_ms = wait_ms < LONGEST_WAIT_MS ? wait_ms : LONGEST_WAIT_MS;
        bypass->ask_at = mgi_after_ms(now, bypass->wait_ms);
        bypass->is_proven = false;
    }
    if (!bypass->via)
        return;
    for (mgi_frame_t frame; mgi_hotline_recall(&peer->line, &bypass->next_number, &frame);)
        post(peer, bypass->via, bypass->next_number++, frame, false);
    if (asks) {
        bypass->asked_number = bypass->next_number;
        post_count(peer, bypass->via, true);
    }
}

static void deliver(peer_t *peer, peer_t *via, const envelope_t *envelope, mgi_frame_t frame)
{
    peer->bypass.heard_at = mgi_now();
    if (envelope->opcode != MGI_OP_HEARTBEAT) {
        if (mgi_hotline_hear(&peer->line, envelope->number, frame) != MGI_OK)
            mgi_peer_end(peer);
        return;
    }
    mgi_hotline_forget_before(&peer->line, envelope->number);
    if (envelope->wants_answer)
        post_count(peer, via, false);
    else
        peer->bypass.is_proven |= envelope->number >= peer->bypass.asked_number;
}

mgi_status_t mgi_bypass_take(peer_t *via, mgi_frame_t frame)
{
    mgi_peers_t *peers = via->owner;
    const uint32_t own = (uint32_t)peers->directory->rank;
    const uint32_t count = (uint32_t)peers->directory->rank_count;
    envelope_t envelope;
    if (frame.bytes < sizeof(envelope))
        return mgi_fail(MGI_ERR_CORRUPT, "a forward frame is cut short");
    memcpy(&envelope, frame.body, sizeof(envelope));
    if (envelope.from >= count || envelope.to >= count || envelope.from == envelope.to ||
        (envelope.from == (uint32_t)via->rank) == (envelope.to == own))
        return mgi_fail(MGI_ERR_CORRUPT, "a forward frame from rank %u to rank %u went astray",
                        envelope.from, envelope.to);

    if (envelope.to != own && is_clear(&peers->peers[envelope.to])) {
        mgi_hotline_say(&peers->peers[envelope.to].line, frame, NULL, 0);
        peers->forwarded_at = mgi_now();
    } else if (envelope.to == own && peers->peers[envelope.from].state == PEER_CONNECTED) {
        deliver(&peers->peers[envelope.from], via, &envelope,
                (mgi_frame_t){(uint16_t)envelope.opcode, frame.body + sizeof(envelope),
                              frame.bytes - sizeof(envelope)});
    }
    return MGI_OK;
}
