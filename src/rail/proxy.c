/* A proxy's lock, clock and accessors. */
#include "rail/proxy.h"

/* A driver that is later than this was suspended or starved, so the delay is not peers' silence. */
#define LATE_NS (100 * MGI_NS_PER_MS)

/* UCX uses the calling thread's CUDA context for its copies. */
void mgi_proxy_enter_gpu(mgi_proxy_t *proxy)
{
    const mgi_engine_t *engine = proxy->engine;
    proxy->needs_gpu = true;
    if (!proxy->is_in_gpu)
        proxy->is_in_gpu =
            engine->gpu->enter(mgi_peer_table_only_gpu(engine->peer_table)) == MGI_OK;
}

void mgi_proxy_on_locked(mgi_proxy_t *proxy)
{
    const uint64_t now = mgi_now() - proxy->suspended_ns;
    const uint64_t due_at = mgi_max(proxy->check_at, proxy->now);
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
    mgi_proxy_on_locked(proxy);
}

bool mgi_proxy_try_lock(mgi_proxy_t *proxy)
{
    if (pthread_mutex_trylock(&proxy->lock) != 0)
        return false;
    mgi_proxy_on_locked(proxy);
    return true;
}

void mgi_proxy_unlock(mgi_proxy_t *proxy)
{
    if (proxy->is_in_gpu)
        proxy->engine->gpu->leave();
    proxy->is_in_gpu = false;
    pthread_mutex_unlock(&proxy->lock);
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
