/* Creates and destroys the engine and its proxies. */
#include "rail/proxy.h"

#include <stdlib.h>

static void destroy_proxy(mgi_proxy_t *proxy)
{
    proxy->is_stopping = true;
    if (proxy->has_thread) {
        mgi_doorbell_ring(proxy->doorbell);
        pthread_join(proxy->thread, NULL);
    }
    mgi_proxy_lock(proxy);
    mgi_proxy_take_accepted(proxy);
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

static mgi_status_t create_proxy(mgi_engine_t *engine, uint32_t index, mgi_proxy_t **out)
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
        .check_at = UINT64_MAX,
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
        destroy_proxy(proxy);
    return status;
}

mgi_status_t mgi_engine_open(mgi_engine_t *engine)
{
    engine->ucx = MGI_NO_UCX_CONTEXTS;
    pthread_mutex_init(&engine->lock, NULL);
    engine->peers = calloc((size_t)engine->peer_table->rank_count, sizeof(*engine->peers));
    return engine->peers ? MGI_OK
                         : mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a group");
}

void mgi_engine_close(mgi_engine_t *engine)
{
    const int gpu = mgi_peer_table_only_gpu(engine->peer_table);
    for (uint32_t index = 0; index < MGI_PROXY_COUNT; index++) {
        if (engine->proxies[index])
            destroy_proxy(engine->proxies[index]);
    }
    const bool has_entered =
        engine->ucx.first && gpu != MGI_CPU && engine->gpu->enter(gpu) == MGI_OK;
    mgi_ucx_contexts_close(&engine->ucx);
    if (has_entered)
        engine->gpu->leave();
    pthread_mutex_destroy(&engine->lock);
    free(engine->peers);
}

mgi_status_t mgi_engine_proxy(mgi_engine_t *engine, uint32_t index, mgi_proxy_t **out)
{
    pthread_mutex_lock(&engine->lock);
    const mgi_status_t status =
        (*out = engine->proxies[index]) ? MGI_OK : create_proxy(engine, index, out);
    if (status == MGI_OK)
        engine->proxies[index] = *out;
    pthread_mutex_unlock(&engine->lock);
    return status;
}

void mgi_engine_admit(mgi_engine_t *engine, mgi_session_t session, const mgi_hello_t *hello)
{
    mgi_connect_request_t request;
    mgi_proxy_t *proxy;
    memcpy(&request, hello->rail, sizeof(request));
    if (request.proxy < MGI_PROXY_COUNT && mgi_rail_is_valid(engine->peer_table, &request.path) &&
        request.hop < request.path.hop_count &&
        request.path.hops[request.hop].from.rank == hello->from &&
        request.path.hops[request.hop].to.rank == engine->peer_table->rank &&
        mgi_engine_proxy(engine, request.proxy, &proxy) == MGI_OK)
        mgi_proxy_admit(proxy, session, &request);
    else
        mgi_session_close(&session);
}

mgi_status_t mgi_engine_ucx_context(mgi_engine_t *engine, const mgi_rail_path_t *path,
                                    mgi_ucx_context_t **out)
{
    mgi_ucx_config_t config;
    mgi_rail_ucx_config(engine->peer_table, path->hops, true, -1, &config);
    return mgi_ucx_context(&engine->ucx, &config, out);
}
