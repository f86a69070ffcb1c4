/* New sockets between two ranks. */
#include "flow/peer.h"

#include <stdlib.h>

typedef struct arrival {
    struct arrival *next;
    int socket;
    mgi_greeting_t greeting;
} arrival_t;

static mgi_status_t try_address(mgi_peers_t *peers, mgi_call_t call, const mgi_address_t *to,
                                const mgi_address_t *from, mgi_text_t *failures, int *socket)
{
    const mgi_greeting_t greeting = {(uint32_t)peers->directory->rank, (uint32_t)call.rank,
                                     call.channel, call.stream};
    const uint64_t ms =
        peers->heartbeat_ms < 2 * MGI_HANDSHAKE_MS ? peers->heartbeat_ms / 2 : MGI_HANDSHAKE_MS;
    const mgi_patience_t patience = {mgi_after_ms(mgi_now(), ms), -1};
    mgi_status_t status;
    while ((status = mgi_dial(to, from, &peers->gate.key, greeting, patience, socket)) ==
               MGI_AGAIN &&
           mgi_now() < patience.deadline)
        mgi_sleep(MGI_NS_PER_MS);
    if (status != MGI_OK)
        mgi_text_add(failures, "%s; ", mgi_last_error());
    return status;
}

/* Another host's loopback address is this host's too, unless the whole job is on one machine. */
static bool is_worth_trying(const mgi_directory_t *directory, int rank,
                            const mgi_address_t *address)
{
    const mgi_rank_t *own = &directory->ranks[directory->rank];
    return address->length &&
           (!mgi_address_is_private(address) ||
            mgi_ranks_share_a_host(directory, directory->rank, rank) ||
            (own->contacts.count && mgi_address_is_private(&own->contacts.items[0].address)));
}

mgi_status_t mgi_peers_reach(mgi_peers_t *peers, mgi_call_t call, bool may_be_local, int *socket)
{
    const mgi_directory_t *directory = peers->directory;
    const mgi_rank_t *rank = &directory->ranks[call.rank];
    peer_t *peer = &peers->peers[call.rank];
    mgi_text_t failures;
    mgi_text_clear(&failures);
    if (may_be_local && mgi_ranks_share_a_host(directory, directory->rank, call.rank) &&
        try_address(peers, call, &rank->local, NULL, &failures, socket) == MGI_OK)
        return MGI_OK;

    const mgi_address_t *planned = call.theirs ? &call.theirs->address : NULL;
    if (planned && is_worth_trying(directory, call.rank, planned) &&
        try_address(peers, call, planned, call.own ? &call.own->address : NULL, &failures,
                    socket) == MGI_OK)
        return MGI_OK;
    for (uint32_t i = 0; !call.is_local && i <= rank->contacts.count; i++) {
        const mgi_address_t *address = i ? &rank->contacts.items[i - 1].address : peer->reached_at;
        if (address && (i == 0 || address != peer->reached_at) &&
            is_worth_trying(directory, call.rank, address) &&
            !mgi_peers_is_gone(peers, call.rank) &&
            try_address(peers, call, address, NULL, &failures, socket) == MGI_OK) {
            peer->reached_at = address;
            return MGI_OK;
        }
    }
    MGI_TRY(mgi_peers_check(peers, call.rank));
    mgi_set_error("%scheck that it runs, and MGI_NETWORK_IFACES and firewalls",
                  failures.length ? failures.data : "it listens on loopback only; ");
    mgi_blame_rank(directory, call.rank, "cannot be reached");
    return MGI_ERR_PEER;
}

mgi_status_t mgi_peers_dial(mgi_peers_t *peers, mgi_call_t call, int *socket)
{
    return mgi_peers_reach(peers, call, call.is_local, socket);
}

void mgi_peers_take_arrival(mgi_peers_t *peers, int socket, mgi_greeting_t greeting)
{
    arrival_t *arrival = malloc(sizeof(*arrival));
    if (!arrival) {
        mgi_close(&socket);
        return;
    }
    pthread_mutex_lock(&peers->lock);
    *arrival = (arrival_t){peers->arrivals, socket, greeting};
    peers->arrivals = arrival;
    pthread_cond_broadcast(&peers->changed);
    pthread_mutex_unlock(&peers->lock);
}

/* The newest wins: an older one is of an attempt that its caller gave up. */
static arrival_t *take(mgi_peers_t *peers, mgi_call_t call)
{
    for (arrival_t **link = &peers->arrivals; *link; link = &(*link)->next) {
        arrival_t *at = *link;
        if (at->greeting.from == (uint32_t)call.rank && at->greeting.channel == call.channel &&
            at->greeting.stream == call.stream) {
            *link = at->next;
            return at;
        }
    }
    return NULL;
}

mgi_status_t mgi_peers_answer(mgi_peers_t *peers, mgi_call_t call, int *socket)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), MGI_HANDSHAKE_MS);
    arrival_t *arrival;
    pthread_mutex_lock(&peers->lock);
    while (!(arrival = take(peers, call)) && mgi_now() < deadline)
        mgi_cond_wait_until(&peers->changed, &peers->lock, deadline);
    pthread_mutex_unlock(&peers->lock);
    if (!arrival)
        return mgi_fail(MGI_ERR_PEER, "the call of rank %d did not arrive", call.rank);
    *socket = arrival->socket;
    free(arrival);
    return MGI_OK;
}

void mgi_peers_hang_up(mgi_peers_t *peers)
{
    pthread_mutex_lock(&peers->lock);
    for (arrival_t *at = peers->arrivals, *next; at; at = next) {
        next = at->next;
        mgi_close(&at->socket);
        free(at);
    }
    peers->arrivals = NULL;
    pthread_mutex_unlock(&peers->lock);
}
