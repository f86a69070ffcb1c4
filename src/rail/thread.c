/* The thread of a proxy that carries rows. */
#include "rail/proxy.h"

#include <poll.h>
#include <sched.h>

/* Endpoints cannot wake the thread, so it polls their rings, backing off while they are idle. */
#define YIELD_NS 20000U
#define SHORTEST_NAP_NS 20000U
#define LONGEST_NAP_NS 1000000U
#define NAP_DIVISOR 32U
#define NS_PER_S UINT64_C(1000000000)

static bool is_polled(const mgi_proxy_t *proxy)
{
    const mgi_service_t *service = proxy->services;
    while (service && !service->is_active)
        service = service->next;
    return service;
}

static uint64_t choose_sleep(mgi_proxy_t *proxy, uint64_t idle_ns)
{
    if (!is_polled(proxy))
        return mgi_proxy_arm(proxy);
    if (idle_ns < YIELD_NS)
        return 0;
    return mgi_min(mgi_proxy_arm(proxy),
                   mgi_min(SHORTEST_NAP_NS + idle_ns / NAP_DIVISOR, LONGEST_NAP_NS));
}

static void sleep_for(const mgi_proxy_t *proxy, uint64_t ns)
{
    struct pollfd watched[] = {{proxy->doorbell, POLLIN, 0}, {proxy->poller.epoll, POLLIN, 0}};
    const struct timespec limit = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
    if (ppoll(watched, 2, ns == UINT64_MAX ? NULL : &limit, NULL) > 0 && watched[0].revents)
        mgi_doorbell_clear(proxy->doorbell);
}

void *mgi_proxy_run(void *argument)
{
    mgi_proxy_t *proxy = argument;
    uint64_t moved_at = 0;
    /* The thread stays in its GPU's context, since even entering it could block on a cudaFree. */
    bool is_in_gpu = false;
    while (!proxy->is_stopping) {
        pthread_mutex_lock(&proxy->lock);
        proxy->is_in_gpu = is_in_gpu;
        mgi_proxy_on_locked(proxy);
        const bool moved = mgi_proxy_progress(proxy);
        moved_at = moved ? proxy->now : moved_at;
        const uint64_t ns = moved ? 0 : choose_sleep(proxy, proxy->now - moved_at);
        is_in_gpu = proxy->is_in_gpu;
        proxy->is_in_gpu = false;
        pthread_mutex_unlock(&proxy->lock);
        if (ns)
            sleep_for(proxy, ns);
        else if (!moved)
            sched_yield();
        while (proxy->contenders)
            sched_yield();
    }
    if (is_in_gpu)
        proxy->engine->gpu->leave();
    return NULL;
}
