/* Connects to the other ranks when a group forms, and says goodbye when it ends. */
#include "base/cancel.h"
#include "base/numbers.h"
#include "bootstrap/peer.h"

#include <stdlib.h>

#define GOODBYE_MS 1000
#define LONGEST_GOODBYE_MS 10000

static mgi_status_t approve(void *context, mgi_hello_t hello)
{
    const mgi_peers_t *peers = context;
    const mgi_peer_table_t *peer_table = peers->peer_table;
    if (hello.to == (uint32_t)peer_table->rank && hello.from != hello.to &&
        hello.from < (uint32_t)peer_table->rank_count)
        return mgi_peers_check(peers, (int)hello.from);
    return mgi_fail(MGI_ERR_PEER, "rank %d is at that address", peer_table->rank);
}

static void admit(void *context, mgi_session_t session, mgi_hello_t hello)
{
    mgi_peers_t *peers = context;
    if (hello.channel == 0)
        mgi_engine_admit(&peers->engine, session, &hello);
    else if (!session.records)
        mgi_peers_add_local_socket(peers, session.socket, &hello);
    else
        mgi_session_close(&session);
}

static void tick(void *context)
{
    mgi_peers_t *peers = context;
    mgi_acceptor_tick(&peers->acceptor);
    mgi_dispatch_tick(peers);
}

mgi_status_t mgi_peers_create(mgi_peers_t **out)
{
    mgi_peers_t *peers = *out = calloc(1, sizeof(*peers));
    if (!peers)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a group");
    peers->acceptor = (mgi_acceptor_t){
        .loop = &peers->loop, .context = peers, .approve = approve, .admit = admit};
    pthread_mutex_init(&peers->lock, NULL);
    pthread_mutex_init(&peers->listeners_lock, NULL);
    mgi_cond_init(&peers->changed);
    return mgi_loop_init(&peers->loop, tick, peers);
}

mgi_status_t mgi_peers_listen(mgi_peers_t *peers, mgi_address_t *address)
{
    return mgi_acceptor_listen(&peers->acceptor, address);
}

/* The engine gives up on a rank that it cannot reach for a whole time-out. */
static mgi_status_t await_all(mgi_peers_t *peers, uint64_t shortages)
{
    mgi_status_t status = MGI_OK;
    pthread_mutex_lock(&peers->lock);
    while (mgi_peers_find(peers, PEER_AWAITED) && !mgi_peers_find(peers, PEER_LOST) &&
           status == MGI_OK) {
        mgi_cond_wait_until(&peers->changed, &peers->lock, mgi_after_ms(mgi_now(), MGI_CANCEL_MS));
        if ((status = mgi_cancel_check_under(&peers->lock)) == MGI_OK &&
            mgi_peers_find(peers, PEER_AWAITED))
            status = mgi_shortage_check(shortages);
    }
    pthread_mutex_unlock(&peers->lock);
    if (status == MGI_OK && mgi_peers_find(peers, PEER_LOST) &&
        (status = mgi_shortage_check(shortages)) == MGI_OK)
        return mgi_peers_check(peers, MGI_EVERY);
    return status;
}

mgi_status_t mgi_peers_connect(mgi_peers_t *peers, const mgi_peer_table_t *peer_table,
                               const mgi_credentials_t *credentials, const mgi_gpu_ops_t *gpu,
                               uint64_t heartbeat_ms, uint64_t silence_ms)
{
    const uint64_t shortages = mgi_shortage_count();
    peers->peer_table = peer_table;
    peers->acceptor.credentials = *credentials;
    peers->engine = (mgi_engine_t){peer_table, &peers->acceptor.credentials, gpu, heartbeat_ms,
                                   .silence_ms = silence_ms};
    MGI_TRY(mgi_engine_open(&peers->engine));
    if (!(peers->peers = calloc((size_t)peer_table->rank_count, sizeof(peer_t))))
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a group");
    for (int rank = 0; rank < peer_table->rank_count; rank++) {
        peers->peers[rank].owner = peers;
        peers->peers[rank].rank = rank;
    }
    MGI_TRY(mgi_control_open(peers));
    MGI_TRY(mgi_dispatch_open(peers));
    MGI_TRY(mgi_loop_start(&peers->loop, "mgi-peers"));
    MGI_TRY(await_all(peers, shortages));
    peers->is_connected = true;
    return MGI_OK;
}

mgi_engine_t *mgi_peers_engine(mgi_peers_t *peers)
{
    return &peers->engine;
}

/* Two ranks that relay through this one may still be finishing a collective. */
static bool is_relaying(mgi_peers_t *peers)
{
    mgi_proxy_lock(peers->service.proxy);
    const bool is_relaying = mgi_proxy_is_relaying(peers->service.proxy);
    mgi_proxy_unlock(peers->service.proxy);
    return is_relaying && mgi_peers_find(peers, PEER_CONNECTED);
}

static bool has_undelivered(mgi_peers_t *peers)
{
    return !mgi_control_has_delivered(peers);
}

static void wait_while(mgi_peers_t *peers, bool (*holds)(mgi_peers_t *peers), uint64_t ms)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), ms);
    for (uint64_t nap = MGI_NS_PER_MS / 16; holds(peers) && mgi_now() < deadline;
         nap = mgi_min(2 * nap, 16 * MGI_NS_PER_MS))
        mgi_sleep(nap);
}

/*
 * This rank's last frames may complete a collective, so they must survive an outage like any
 * others. A peer that is lost meanwhile is no longer waited for.
 */
static void say_goodbye(mgi_peers_t *peers)
{
    const bool has_lost_one = mgi_peers_find(peers, PEER_LOST);
    if (!has_lost_one)
        wait_while(peers, is_relaying, GOODBYE_MS);
    EACH_PEER (peer, peers)
        mgi_control_send(peer, (mgi_frame_t){MGI_OP_GOODBYE, "", 0}, NULL, 0);
    wait_while(peers, has_undelivered,
               has_lost_one ? GOODBYE_MS / 10
                            : mgi_min(peers->engine.heartbeat_ms, LONGEST_GOODBYE_MS));
}

void mgi_peers_destroy(mgi_peers_t *peers)
{
    if (!peers)
        return;
    if (peers->is_connected || mgi_peers_find(peers, PEER_LOST))
        say_goodbye(peers);
    mgi_loop_stop(&peers->loop);
    mgi_acceptor_close(&peers->acceptor);
    mgi_peers_close_unaccepted(peers);
    mgi_dispatch_close(peers);
    mgi_control_close(peers);
    if (peers->peer_table) {
        mgi_engine_close(&peers->engine);
        EACH_PEER (peer, peers)
            mgi_peer_drop_contributions(peer);
    }
    mgi_loop_free(&peers->loop);
    pthread_cond_destroy(&peers->changed);
    pthread_mutex_destroy(&peers->listeners_lock);
    pthread_mutex_destroy(&peers->lock);
    free(peers->peers);
    free(peers);
}

void mgi_peers_add_listener(mgi_peers_t *peers, mgi_listener_t *listener)
{
    pthread_mutex_lock(&peers->listeners_lock);
    listener->next = peers->listeners;
    peers->listeners = listener;
    pthread_mutex_unlock(&peers->listeners_lock);
}

void mgi_peers_remove_listener(mgi_peers_t *peers, mgi_listener_t *listener)
{
    pthread_mutex_lock(&peers->listeners_lock);
    mgi_listener_t **link = &peers->listeners;
    while (*link && *link != listener)
        link = &(*link)->next;
    if (*link)
        *link = listener->next;
    pthread_mutex_unlock(&peers->listeners_lock);
}

void mgi_peers_notify(mgi_peers_t *peers, int rank, uint32_t channel, const void *notice,
                      size_t bytes)
{
    mgi_control_send(&peers->peers[rank],
                     (mgi_frame_t){MGI_OP_NOTICE, (char *)&channel, sizeof(channel)}, notice,
                     bytes);
}
