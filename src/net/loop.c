#include "net/loop.h"

#include "net/socket.h"

#define PAUSE_MS (UINT64_C(8) * MGI_TICK_MS)

static void on_tick(evutil_socket_t doorbell, short what, void *context)
{
    mgi_loop_t *loop = context;
    const uint64_t now = mgi_now();
    if (what & EV_READ)
        mgi_doorbell_clear(doorbell);
    if (now > mgi_after_ms(loop->ticked_at, PAUSE_MS))
        loop->woke_at = now;
    loop->ticked_at = now;
    if (loop->is_stopping)
        event_base_loopbreak(loop->base);
    else
        loop->tick(loop->context);
}

mgi_status_t mgi_loop_init(mgi_loop_t *loop, void (*tick)(void *context), void *context)
{
    *loop = (mgi_loop_t){.doorbell = -1, .tick = tick, .context = context};
    MGI_TRY(mgi_doorbell_create(&loop->doorbell));
    /* libevent would end the process if it could not open its three descriptors. */
    MGI_TRY(mgi_descriptors_require(4));
    struct event_config *config = event_config_new();
    if (config) {
        event_config_require_features(config, EV_FEATURE_ET);
        event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
        loop->base = event_base_new_with_config(config);
        event_config_free(config);
    }
    if (loop->base)
        loop->ticker = event_new(loop->base, loop->doorbell, EV_READ | EV_PERSIST, on_tick, loop);
    if (!loop->ticker || event_add(loop->ticker, &(struct timeval){0, MGI_TICK_MS * 1000L}) != 0)
        return mgi_fail(MGI_ERR_SYSTEM, "libevent does not start; check `ulimit -n`");
    return MGI_OK;
}

static void *run(void *context)
{
    event_base_dispatch(((mgi_loop_t *)context)->base);
    return NULL;
}

mgi_status_t mgi_loop_start(mgi_loop_t *loop, const char *name)
{
    MGI_TRY(mgi_thread_start(&loop->thread, name, run, loop));
    loop->is_running = true;
    return MGI_OK;
}

void mgi_loop_stop(mgi_loop_t *loop)
{
    if (!loop->is_running)
        return;
    loop->is_stopping = true;
    mgi_doorbell_ring(loop->doorbell);
    pthread_join(loop->thread, NULL);
    loop->is_running = false;
}

void mgi_loop_free(mgi_loop_t *loop)
{
    if (loop->ticker)
        event_free(loop->ticker);
    if (loop->base)
        event_base_free(loop->base);
    mgi_close(&loop->doorbell);
}

/* Gives up a little early, so that the loss is reported within the time-out. */
bool mgi_loop_has_timed_out(const mgi_loop_t *loop, uint64_t heard_at, uint64_t timeout_ms)
{
    return loop->ticked_at >= mgi_after_ms(heard_at, timeout_ms - timeout_ms / 10) &&
           loop->ticked_at >= mgi_after_ms(loop->woke_at, UINT64_C(2) * MGI_TICK_MS);
}
