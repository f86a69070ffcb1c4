/* Making a proxy, and one round of its work. */
#include "rail/proxy.h"

#include <stdlib.h>

/* A driver that is later than this was suspended or starved, so the delay is not peers' silence. */
#define LATE_NS (100 * MGI_NS_PER_MS)

typedef struct mgi_accepted {
    struct mgi_accepted *next;
    mgi_session_t session;
    mgi_connect_request_t rail;
} accepted_t;

/* ---- The lock ------------------------------------------------------------------------------ */

/* UCX uses the calling thread's CUDA context for its copies. */
void mgi_proxy_enter_gpu(mgi_proxy_t *proxy)
{
    const mgi_engine_t *engine = proxy->engine;
    proxy->needs_gpu = true;
    if (!proxy->is_in_gpu)
        proxy->is_in_gpu =
            engine->gpu->enter(mgi_peer_table_only_gpu(engine->peer_table)) == MGI_OK;
}

void mgi_proxy_begin_turn(mgi_proxy_t *proxy)
{
    const uint64_t now = mgi_now() - proxy->suspended_ns;
    const uint64_t due_at = mgi_max(proxy->look_at, proxy->now);
    const uint64_t late_ns = now > due_at && now - due_at > LATE_NS ? now - due_at - LATE_NS : 0;
    proxy->suspended_ns += late_ns;
    proxy->now = now - late_ns;
    if (proxy->needs_gpu)
        mgi_proxy_enter_gpu(proxy);
}

void mgi_proxy_lock(mgi_proxy_t *proxy)
{
    if (pthread_mutex_trylock(&proxy->lock) != 0) {
        proxy->contenders++;
        pthread_mutex_lock(&proxy->lock);
        proxy->contenders--;
    }
    mgi_proxy_begin_turn(proxy);
}

bool mgi_proxy_try_lock(mgi_proxy_t *proxy)
{
    if (pthread_mutex_trylock(&proxy->lock) != 0)
        return false;
    mgi_proxy_begin_turn(proxy);
    return true;
}

void mgi_proxy_unlock(mgi_proxy_t *proxy)
{
    if (proxy->is_in_gpu)
        proxy->engine->gpu->leave();
    proxy->is_in_gpu = false;
    pthread_mutex_unlock(&proxy->lock);
}

/* ---- Incoming connections ------------------------------------------------------------------- */

void mgi_proxy_admit(mgi_proxy_t *proxy, mgi_session_t session, const mgi_connect_request_t *rail)
{
    accepted_t *request = malloc(sizeof(*request));
    if (!request) {
        mgi_session_close(&session);
        return;
    }
    *request = (accepted_t){proxy->accepted, session, *rail};
    while (!atomic_compare_exchange_weak(&proxy->accepted, &request->next, request))
        continue;
    mgi_doorbell_ring(proxy->doorbell);
}

static void answer(mgi_proxy_t *proxy, accepted_t *request)
{
    const mgi_rail_path_t path = mgi_rail_reversed(&request->rail.path);
    mgi_rail_t *rail;
    if (!proxy->is_stopping && request->rail.hop + 1 < path.hop_count)
        mgi_relay_admit(proxy, request->session, &request->rail);
    else if (!proxy->is_stopping && (rail = mgi_rail_find(proxy, &path)))
        mgi_rail_adopt(rail, request->session, request->rail.generation);
    else
        mgi_session_close(&request->session);
    free(request);
}

static bool take_accepted(mgi_proxy_t *proxy)
{
    accepted_t *oldest = NULL;
    if (!atomic_load_explicit(&proxy->accepted, memory_order_relaxed))
        return false;
    for (accepted_t *request = atomic_exchange(&proxy->accepted, NULL), *next; request;
         request = next) {
        next = request->next;
        request->next = oldest;
        oldest = request;
    }
    for (accepted_t *next; oldest; oldest = next) {
        next = oldest->next;
        answer(proxy, oldest);
    }
    return true;
}

/* ---- Progress ------------------------------------------------------------------------------ */

/* Services take turns at going first, so that none monopolises a busy rail. */
static bool serve(mgi_proxy_t *proxy)
{
    bool moved = false;
    for (const mgi_service_t *at = proxy->services; at && proxy->waiting; at = at->next) {
        for (int rank = 0; rank < proxy->engine->peer_table->rank_count; rank++)
            moved |=
                at->flows[rank] && at->flows[rank]->waiting && mgi_flow_resend(at->flows[rank]);
    }
    mgi_service_t *first = proxy->services, *last = NULL;
    for (mgi_service_t *service = first; service; service = service->next)
        moved |= (last = service)->ops->progress(service);
    if (moved && last != first) {
        proxy->services = first->next;
        last->next = first;
        first->next = NULL;
    }
    return moved;
}

bool mgi_proxy_progress(mgi_proxy_t *proxy)
{
    bool moved = take_accepted(proxy);
    moved |= serve(proxy);
    bool has_news = mgi_poller_poll(&proxy->poller);
    MGI_EACH_RAIL (rail, proxy)
        has_news |= mgi_rail_progress(rail);
    if (proxy->relays)
        has_news |= mgi_relays_progress(proxy);
    if (proxy->now >= atomic_load_explicit(&proxy->look_at, memory_order_relaxed)) {
        mgi_proxy_look(proxy);
        has_news = true;
    }
    atomic_store_explicit(&proxy->may_have_work, has_news || moved, memory_order_relaxed);
    if (!has_news && !moved)
        return false;
    /* Run the services first, so that acknowledgements can ride on their packets. */
    if (has_news)
        serve(proxy);
    MGI_EACH_RAIL (rail, proxy)
        mgi_rail_answer(rail);
    return true;
}

uint64_t mgi_proxy_arm(mgi_proxy_t *proxy)
{
    const uint64_t look_at = proxy->look_at;
    proxy->driver_wakes_at = look_at;
    if (look_at <= proxy->now || proxy->accepted || proxy->may_have_work)
        return 0;
    return mgi_min(look_at == UINT64_MAX ? look_at : look_at - proxy->now,
                   mgi_poller_arm(&proxy->poller));
}

bool mgi_proxy_needs_driver(const mgi_proxy_t *proxy)
{
    return proxy->may_have_work || proxy->look_at < proxy->driver_wakes_at;
}

/* ---- Lifetime ------------------------------------------------------------------------------- */

mgi_status_t mgi_proxy_create(mgi_engine_t *engine, uint32_t index, mgi_proxy_t **out)
{
    mgi_proxy_t *proxy = malloc(sizeof(*proxy));
    if (!proxy)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a network thread");
    *proxy = (mgi_proxy_t){
        engine,
        index,
        PTHREAD_MUTEX_INITIALIZER,
        .doorbell = -1,
        .drain = malloc(MGI_MAX_SEGMENT_BYTES),
        .peers = calloc((size_t)engine->peer_table->rank_count, sizeof(*proxy->peers)),
        .look_at = UINT64_MAX,
        .driver_wakes_at = UINT64_MAX};
    mgi_status_t status = mgi_poller_open(&proxy->poller);
    if (status == MGI_OK)
        status = proxy->drain && proxy->peers
                     ? mgi_doorbell_create(&proxy->doorbell)
                     : mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a network thread");
    if (status == MGI_OK && index < MGI_MAX_STREAMS)
        status = mgi_thread_start(&proxy->thread, "mgi-stream", mgi_proxy_run, proxy);
    proxy->has_thread = status == MGI_OK && index < MGI_MAX_STREAMS;
    if (status == MGI_OK)
        *out = proxy;
    else
        mgi_proxy_destroy(proxy);
    return status;
}

void mgi_proxy_destroy(mgi_proxy_t *proxy)
{
    proxy->is_stopping = true;
    if (proxy->has_thread) {
        mgi_doorbell_ring(proxy->doorbell);
        pthread_join(proxy->thread, NULL);
    }
    mgi_proxy_lock(proxy);
    take_accepted(proxy);
    mgi_relays_close(proxy);
    while (proxy->rails)
        mgi_rail_free(proxy->rails);
    mgi_proxy_unlock(proxy);
    mgi_poller_close(&proxy->poller);
    mgi_close(&proxy->doorbell);
    pthread_mutex_destroy(&proxy->lock);
    free(proxy->drain);
    free(proxy->peers);
    free(proxy);
}

int mgi_proxy_doorbell(const mgi_proxy_t *proxy)
{
    return proxy->doorbell;
}

int mgi_proxy_events(const mgi_proxy_t *proxy)
{
    return proxy->poller.epoll;
}

uint64_t mgi_proxy_now(const mgi_proxy_t *proxy)
{
    return proxy->now;
}

uint32_t mgi_proxy_changes(const mgi_proxy_t *proxy)
{
    return proxy->changes;
}

bool mgi_proxy_is_relaying(const mgi_proxy_t *proxy)
{
    return proxy->relays;
}

bool mgi_proxy_find_relay(const mgi_proxy_t *proxy, int rank, mgi_rail_path_t *path)
{
    MGI_EACH_RAIL (rail, proxy) {
        if (rail->rank == rank && rail->path.hop_count > 1 && rail->is_up && !rail->is_suspect) {
            *path = rail->path;
            return true;
        }
    }
    return false;
}
