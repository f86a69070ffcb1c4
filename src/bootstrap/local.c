/* Local sockets between two ranks of one host, which pass memory and then close. */
#include "base/numbers.h"
#include "bootstrap/peer.h"

#include <stdlib.h>

typedef struct local_socket {
    struct local_socket *next;
    int socket;
    uint32_t from, channel;
} local_socket_t;

mgi_status_t mgi_peers_connect_local(mgi_peers_t *peers, int rank, uint32_t channel, int *socket)
{
    const mgi_hello_t hello = {(uint32_t)peers->peer_table->rank, (uint32_t)rank, channel, ""};
    const mgi_wait_limit_t wait_limit = {
        mgi_after_ms(mgi_now(), mgi_min(peers->engine.heartbeat_ms, 6 * MGI_HANDSHAKE_MS)), -1};
    mgi_session_t session;
    mgi_status_t status;
    while ((status = mgi_connect(&peers->peer_table->ranks[rank].local,
                                 &peers->acceptor.credentials, hello, wait_limit, &session)) ==
               MGI_AGAIN &&
           mgi_now() < wait_limit.deadline)
        mgi_sleep(MGI_NS_PER_MS);
    *socket = session.socket;
    return status;
}

void mgi_peers_add_local_socket(mgi_peers_t *peers, int socket, const mgi_hello_t *hello)
{
    local_socket_t *local_socket = malloc(sizeof(*local_socket));
    if (!local_socket) {
        mgi_close(&socket);
        return;
    }
    pthread_mutex_lock(&peers->lock);
    *local_socket = (local_socket_t){peers->local_sockets, socket, hello->from, hello->channel};
    peers->local_sockets = local_socket;
    pthread_cond_broadcast(&peers->changed);
    pthread_mutex_unlock(&peers->lock);
}

/* The newest socket wins: an older one is from an attempt that the peer abandoned. */
static local_socket_t *take(mgi_peers_t *peers, int rank, uint32_t channel)
{
    for (local_socket_t **link = &peers->local_sockets; *link; link = &(*link)->next) {
        local_socket_t *at = *link;
        if (at->from == (uint32_t)rank && at->channel == channel) {
            *link = at->next;
            return at;
        }
    }
    return NULL;
}

mgi_status_t mgi_peers_accept(mgi_peers_t *peers, int rank, uint32_t channel, int *socket)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), MGI_HANDSHAKE_MS);
    local_socket_t *local_socket;
    pthread_mutex_lock(&peers->lock);
    while (!(local_socket = take(peers, rank, channel)) && mgi_now() < deadline)
        mgi_cond_wait_until(&peers->changed, &peers->lock, deadline);
    pthread_mutex_unlock(&peers->lock);
    if (!local_socket)
        return mgi_fail(MGI_ERR_PEER, "rank %d did not connect its local socket", rank);
    *socket = local_socket->socket;
    free(local_socket);
    return MGI_OK;
}

void mgi_peers_close_unaccepted(mgi_peers_t *peers)
{
    pthread_mutex_lock(&peers->lock);
    for (local_socket_t *at = peers->local_sockets, *next; at; at = next) {
        next = at->next;
        mgi_close(&at->socket);
        free(at);
    }
    peers->local_sockets = NULL;
    pthread_mutex_unlock(&peers->lock);
}
