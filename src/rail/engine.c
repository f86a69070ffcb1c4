#include "rail/proxy.h"

#include <stdlib.h>

mgi_status_t mgi_engine_open(mgi_engine_t *engine)
{
    engine->ucx = MGI_NO_UCX_CONTEXTS;
    pthread_mutex_init(&engine->lock, NULL);
    engine->peers = calloc((size_t)engine->directory->rank_count, sizeof(*engine->peers));
    return engine->peers ? MGI_OK
                         : mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a group");
}

void mgi_engine_close(mgi_engine_t *engine)
{
    const int gpu = mgi_directory_only_gpu(engine->directory);
    for (uint32_t index = 0; index < MGI_PROXY_COUNT; index++) {
        if (engine->proxies[index])
            mgi_proxy_destroy(engine->proxies[index]);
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
        (*out = engine->proxies[index]) ? MGI_OK : mgi_proxy_create(engine, index, out);
    if (status == MGI_OK)
        engine->proxies[index] = *out;
    pthread_mutex_unlock(&engine->lock);
    return status;
}

void mgi_engine_admit(mgi_engine_t *engine, mgi_session_t session, const mgi_greeting_t *greeting)
{
    mgi_rail_call_t call;
    mgi_proxy_t *proxy;
    memcpy(&call, greeting->rail, sizeof(call));
    if (call.proxy < MGI_PROXY_COUNT && mgi_rail_is_sound(engine->directory, &call.path) &&
        call.hop < call.path.hop_count && call.path.hops[call.hop].from.rank == greeting->from &&
        call.path.hops[call.hop].to.rank == engine->directory->rank &&
        mgi_engine_proxy(engine, call.proxy, &proxy) == MGI_OK)
        mgi_proxy_admit(proxy, session, &call);
    else
        mgi_session_close(&session);
}

mgi_status_t mgi_engine_ucx_context(mgi_engine_t *engine, const mgi_rail_path_t *path,
                                    mgi_ucx_context_t **out)
{
    mgi_ucx_config_t config;
    mgi_rail_ucx_config(engine->directory, path->hops, true, -1, &config);
    return mgi_ucx_context(&engine->ucx, &config, out);
}
