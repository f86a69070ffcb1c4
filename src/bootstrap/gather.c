/*
 * All-gather: each rank sends its contribution straight to every other.
 *
 * A contribution names its channel, the call's number on that channel, and the step. A rank that
 * abandons a call tells the others, and drops later contributions to it. So ranks that left one
 * call at different steps are in step again for the channel's next call.
 *
 * A call with an id has no number. Every rank ends such a call by abandoning it, which separates
 * its contributions from those of a later call with the same id.
 */
#include "base/cancel.h"
#include "bootstrap/peer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Added to a step: the rank abandoned the call at that step. The data is an mgi_error_body_t. */
#define ABANDONED 0x80000000U

typedef struct gather_header {
    uint64_t id;
    uint32_t channel, number, step;
    char call[36];
} gather_header_t;

typedef struct contribution {
    struct contribution *next;
    size_t bytes;
    bool is_marker; /* Marks a call with this id that has ended here, but not yet on the peer. */
    gather_header_t header;
    char data[];
} contribution_t;

/* ---- Contributions, under the lock ----------------------------------------------------------- */

/* NULL if the channel has been destroyed. */
static const mgi_call_counter_t *counter_of(const mgi_peers_t *peers, uint32_t channel)
{
    const mgi_call_counter_t *counter = &peers->counter;
    while (counter && counter->channel != channel)
        counter = counter->next;
    return counter;
}

/* Numbers and steps wrap. */
static bool is_wanted(const mgi_peers_t *peers, const gather_header_t *header)
{
    if (header->id)
        return counter_of(peers, header->channel);
    for (const mgi_collective_t *at = peers->collectives; at; at = at->next) {
        if (!at->id && at->channel == header->channel && at->number == header->number)
            return header->step >= ABANDONED ||
                   (header->step - at->step) % ABANDONED < ABANDONED / 2;
    }
    const mgi_call_counter_t *counter = counter_of(peers, header->channel);
    return counter && (int32_t)(header->number - counter->last) > 0;
}

static void send_step(peer_t *peer, const gather_header_t *header, const void *data, size_t bytes)
{
    mgi_control_send(peer, (mgi_frame_t){MGI_OP_GATHER, (const char *)header, sizeof(*header)},
                     data, bytes);
}

/* If this rank has destroyed the channel, the sender gets an error, so that it does not hang. */
static void drop(peer_t *peer, contribution_t *contribution)
{
    gather_header_t *header = &contribution->header;
    if (header->step < ABANDONED && !counter_of(peer->owner, header->channel)) {
        const mgi_peer_table_t *peer_table = peer->owner->peer_table;
        mgi_error_body_t body = {MGI_ERR_PEER, ""};
        snprintf(body.text, sizeof(body.text),
                 "rank %d (host %s) has destroyed the channel; every rank must call %s before that",
                 peer_table->rank, peer_table->ranks[peer_table->rank].host, header->call);
        header->step += ABANDONED;
        send_step(peer, header, &body, sizeof(body.status) + strlen(body.text));
    }
    free(contribution);
}

static void drop_unwanted(mgi_peers_t *peers, uint32_t channel)
{
    EACH_PEER (peer, peers) {
        for (contribution_t **link = &peer->contributions, *at; (at = *link);) {
            if (at->header.channel != channel || is_wanted(peers, &at->header)) {
                link = &at->next;
            } else {
                *link = at->next;
                drop(peer, at);
            }
        }
    }
}

/* Returns the link to the first contribution, or the first marker, of a call with an id. */
static contribution_t **find_named(contribution_t **link, uint32_t channel, uint64_t id,
                                   bool is_marker)
{
    while (*link && ((*link)->header.channel != channel || (*link)->header.id != id ||
                     (*link)->is_marker != is_marker))
        link = &(*link)->next;
    return link;
}

/* Returns whether the contribution was the last of its call. */
static bool remove_at(contribution_t **link)
{
    contribution_t *removed = *link;
    const bool is_last = removed->header.step >= ABANDONED;
    *link = removed->next;
    free(removed);
    return is_last;
}

static void keep(peer_t *peer, contribution_t *taken)
{
    const gather_header_t *header = &taken->header;
    contribution_t **link = find_named(&peer->contributions, header->channel, header->id, true);
    if (*link || !is_wanted(peer->owner, header)) {
        if (*link && header->step >= ABANDONED)
            remove_at(link);
        drop(peer, taken);
        return;
    }
    *link = taken;
    for (const mgi_collective_t *at = peer->owner->collectives; at; at = at->next) {
        if (at->id == header->id && at->channel == header->channel)
            mgi_signal_raise(at->arrivals);
    }
}

mgi_status_t mgi_peer_take_contribution(peer_t *peer, mgi_frame_t frame)
{
    if (frame.bytes < sizeof(gather_header_t))
        return mgi_fail(MGI_ERR_CORRUPT, "a contribution is cut short");
    const size_t bytes = frame.bytes - sizeof(gather_header_t);
    contribution_t *taken = calloc(1, sizeof(*taken) + bytes);
    if (!taken)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a contribution");
    taken->bytes = bytes;
    memcpy(&taken->header, frame.body, offsetof(gather_header_t, call));
    mgi_copy_printable(taken->header.call, sizeof(taken->header.call),
                       frame.body + offsetof(gather_header_t, call), sizeof(taken->header.call));
    memcpy(taken->data, frame.body + sizeof(gather_header_t), bytes);
    pthread_mutex_lock(&peer->owner->lock);
    keep(peer, taken);
    pthread_cond_broadcast(&peer->owner->changed);
    pthread_mutex_unlock(&peer->owner->lock);
    return MGI_OK;
}

void mgi_peer_drop_contributions(peer_t *peer)
{
    for (contribution_t *at = peer->contributions, *next; at; at = next) {
        next = at->next;
        free(at);
    }
}

/*
 * Returns the peer's contribution to this step, or its first reason for abandoning the call at this
 * step. Failing that, returns a step of another call on the channel, in which the peer waits. A
 * peer that abandoned the call at a later step must not fail this one.
 */
static const contribution_t *find(const peer_t *peer, const mgi_collective_t *collective)
{
    const contribution_t *first = NULL, *other = NULL;
    for (const contribution_t *at = peer->contributions; at; at = at->next) {
        if (at->header.channel != collective->channel || at->header.id != collective->id ||
            at->is_marker)
            continue;
        if (at->header.number != collective->number)
            other = other || at->header.step >= ABANDONED ? other : at;
        else if (!first || (first->header.step < ABANDONED &&
                            at->header.step == ABANDONED + collective->step))
            first = at;
        if (collective->id && at->header.step >= ABANDONED)
            break;
    }
    return first ? first : other;
}

bool mgi_peers_is_ahead(mgi_peers_t *peers, int rank)
{
    bool is_ahead = false;
    pthread_mutex_lock(&peers->lock);
    for (const contribution_t *at = peers->peers[rank].contributions; at; at = at->next)
        is_ahead |= !at->header.id && at->header.step < ABANDONED;
    pthread_mutex_unlock(&peers->lock);
    return is_ahead;
}

/* ---- Calls --------------------------------------------------------------------------------- */

void mgi_peers_add_counter(mgi_peers_t *peers, mgi_call_counter_t *counter, uint32_t channel)
{
    pthread_mutex_lock(&peers->lock);
    *counter = (mgi_call_counter_t){peers->counter.next, channel, 0};
    peers->counter.next = counter;
    pthread_mutex_unlock(&peers->lock);
}

void mgi_peers_remove_counter(mgi_peers_t *peers, mgi_call_counter_t *counter)
{
    pthread_mutex_lock(&peers->lock);
    mgi_call_counter_t *before = &peers->counter;
    while (before->next != counter)
        before = before->next;
    before->next = counter->next;
    drop_unwanted(peers, counter->channel);
    pthread_mutex_unlock(&peers->lock);
}

static void send_to_all(mgi_peers_t *peers, const mgi_collective_t *collective, uint32_t step,
                        const void *data, size_t bytes)
{
    gather_header_t header = {collective->id, collective->channel, collective->number, step, ""};
    snprintf(header.call, sizeof(header.call), "%s", collective->call);
    EACH_PEER (peer, peers)
        send_step(peer, &header, data, bytes);
}

void mgi_collective_begin(mgi_collective_t *collective, mgi_peers_t *peers,
                          mgi_call_counter_t *counter, const char *call)
{
    *collective = (mgi_collective_t){.peers = peers, .call = call};
    if (!peers)
        return;
    counter = counter ? counter : &peers->counter;
    pthread_mutex_lock(&peers->lock);
    collective->channel = counter->channel;
    collective->number = ++counter->last;
    collective->next = peers->collectives;
    peers->collectives = collective;
    pthread_mutex_unlock(&peers->lock);
}

mgi_status_t mgi_collective_begin_named(mgi_collective_t *collective, mgi_peers_t *peers,
                                        const mgi_call_counter_t *counter, const char *call,
                                        uint64_t id, mgi_event_count_t *arrivals)
{
    *collective = (mgi_collective_t){.call = call, .id = id, .arrivals = arrivals};
    if (!peers)
        return MGI_OK;
    collective->peers = peers;
    collective->channel = counter ? counter->channel : 0;
    pthread_mutex_lock(&peers->lock);
    collective->next = peers->collectives;
    peers->collectives = collective;
    pthread_mutex_unlock(&peers->lock);
    for (int rank = 1; rank < peers->peer_table->rank_count; rank++) {
        contribution_t *marker = malloc(sizeof(*marker));
        if (!marker)
            return mgi_collective_abandon(
                collective, mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for %s", call));
        *marker = (contribution_t){
            collective->markers, .is_marker = true, {id, collective->channel, .step = ABANDONED}};
        collective->markers = marker;
    }
    return MGI_OK;
}

/*
 * Needs the lock. Drops the peer's contributions to the call, or leaves a marker to drop later
 * ones.
 */
static void forget_named(peer_t *peer, mgi_collective_t *collective)
{
    contribution_t **link = &peer->contributions, *marker = collective->markers;
    bool has_ended = false;
    while (!has_ended && *(link = find_named(link, collective->channel, collective->id, false)))
        has_ended = remove_at(link);
    if (has_ended || peer->state >= PEER_LEFT || !marker)
        return;
    collective->markers = marker->next;
    marker->next = NULL;
    *link = marker;
}

static void leave(mgi_collective_t *collective)
{
    mgi_peers_t *peers = collective->peers;
    pthread_mutex_lock(&peers->lock);
    mgi_collective_t **link = &peers->collectives;
    while (*link != collective)
        link = &(*link)->next;
    *link = collective->next;
    EACH_PEER (peer, peers) {
        if (collective->id)
            forget_named(peer, collective);
    }
    drop_unwanted(peers, collective->channel);
    pthread_mutex_unlock(&peers->lock);
    while (collective->markers)
        remove_at(&collective->markers);
    collective->has_ended = true;
}

mgi_status_t mgi_collective_abandon(mgi_collective_t *collective, mgi_status_t status)
{
    mgi_error_body_t body;
    if (!collective->peers || collective->has_ended)
        return status;
    const mgi_frame_t frame = mgi_frame_of_error(status, &body);
    send_to_all(collective->peers, collective, ABANDONED + collective->step, frame.body,
                frame.bytes);
    leave(collective);
    return status;
}

void mgi_collective_end(mgi_collective_t *collective)
{
    if (!collective->peers || collective->has_ended)
        return;
    if (collective->id)
        MGI_KEEPING_ERROR(mgi_collective_abandon(
            collective, mgi_fail(MGI_ERR_CANCELLED, "rank %d has ended its %s",
                                 collective->peers->peer_table->rank, collective->call)));
    else
        leave(collective);
}

bool mgi_collective_is_awaited(const mgi_collective_t *collective)
{
    bool is_awaited = false;
    if (!collective->peers || collective->has_ended)
        return false;
    pthread_mutex_lock(&collective->peers->lock);
    EACH_PEER (peer, collective->peers)
        is_awaited |= peer->state >= PEER_LEFT || find(peer, collective);
    pthread_mutex_unlock(&collective->peers->lock);
    return is_awaited;
}

/* Needs the lock. Returns MGI_AGAIN while a live rank has not contributed. */
static mgi_status_t check_contributions(const mgi_collective_t *collective, size_t bytes,
                                        int *awaited)
{
    mgi_status_t status = MGI_OK;
    EACH_PEER (peer, collective->peers) {
        const contribution_t *theirs = find(peer, collective);
        const bool is_gone = !theirs && peer->state >= PEER_LEFT;
        if (collective->absent && (collective->absent[peer->rank] || is_gone))
            continue;
        if (is_gone)
            return mgi_peers_check(collective->peers, MGI_EVERY);
        if (!theirs) {
            *awaited = status == MGI_OK ? peer->rank : *awaited;
            status = MGI_AGAIN;
        } else if (theirs->header.step >= ABANDONED) {
            status =
                mgi_frame_error((mgi_frame_t){MGI_OP_ERROR, theirs->data, (uint32_t)theirs->bytes});
            return status < 0 ? status : MGI_ERR_CORRUPT;
        } else if (theirs->header.number != collective->number ||
                   theirs->header.step != collective->step || theirs->bytes != bytes ||
                   strcmp(theirs->header.call, collective->call) != 0) {
            return mgi_fail(MGI_ERR_INVALID,
                            "rank %d is in %s with %zu bytes, and this rank in %s with %zu; all "
                            "must %s",
                            peer->rank, theirs->header.call, theirs->bytes, collective->call, bytes,
                            collective->id ? "give an id to the same operator"
                                           : "make the same collective calls in the same order");
        }
    }
    return status;
}

/* Needs the lock. A cancelled call still completes a step that the other ranks are ready for. */
static mgi_status_t await_all(const mgi_collective_t *collective, size_t bytes)
{
    mgi_peers_t *peers = collective->peers;
    const uint64_t deadline = collective->deadline;
    const uint64_t cancellable_at = mgi_after_ms(mgi_now(), MGI_CANCEL_MS);
    bool is_cancelled = false;
    int awaited = 0;
    mgi_status_t status;
    while ((status = check_contributions(collective, bytes, &awaited)) == MGI_AGAIN &&
           !is_cancelled && mgi_now() < deadline) {
        mgi_cancel_wait(&peers->changed, &peers->lock, deadline);
        is_cancelled =
            mgi_now() >= cancellable_at && mgi_cancel_check_under(&peers->lock) != MGI_OK;
    }
    if (status != MGI_AGAIN)
        return status;
    if (is_cancelled)
        return mgi_fail(MGI_ERR_CANCELLED, "rank %d: %s", peers->peer_table->rank,
                        mgi_last_error());
    mgi_set_error("%s did not end within %" PRIu64 " ms; every rank must call it%s, or raise "
                  "timeout_ms or MGI_TIMEOUT_MS",
                  collective->call, collective->timeout_ms,
                  !collective->channel ? ""
                  : collective->id     ? " with the same id"
                                       : " on the same channel");
    mgi_blame_rank(peers->peer_table, awaited, "is late");
    return MGI_ERR_TIMEOUT;
}

mgi_status_t mgi_collective_gather(mgi_collective_t *collective, const void *own, size_t bytes,
                                   void *all)
{
    mgi_peers_t *peers = collective->peers;
    if (collective->has_ended)
        return mgi_fail(MGI_ERR_INVALID, "%s has already failed", collective->call);
    if (!peers && bytes)
        memmove(all, own, bytes);
    if (!peers)
        return MGI_OK;
    send_to_all(peers, collective, collective->step, own, bytes);
    pthread_mutex_lock(&peers->lock);
    const mgi_status_t status = await_all(collective, bytes);
    if (status == MGI_OK) {
        if (bytes)
            memmove((char *)all + (size_t)peers->peer_table->rank * bytes, own, bytes);
        EACH_PEER (peer, peers) {
            const contribution_t *theirs = find(peer, collective);
            if (!theirs || (collective->absent && collective->absent[peer->rank]))
                continue;
            if (bytes)
                memcpy((char *)all + (size_t)peer->rank * bytes, theirs->data, bytes);
            if (collective->id)
                remove_at(
                    find_named(&peer->contributions, collective->channel, collective->id, false));
        }
        collective->step = (collective->step + 1) % ABANDONED;
        drop_unwanted(peers, collective->channel);
    }
    pthread_mutex_unlock(&peers->lock);
    return status == MGI_OK ? MGI_OK : mgi_collective_abandon(collective, status);
}

void mgi_collective_set_timeout(mgi_collective_t *collective, uint64_t timeout_ms)
{
    collective->timeout_ms = timeout_ms;
    collective->deadline = mgi_after_ms(mgi_now(), timeout_ms);
}
