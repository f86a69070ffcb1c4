/* Replaces the UCX files in a build without UCX's headers. No context ever opens. */
#include "transport/ucx.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

mgi_status_t mgi_ucx_probe(void)
{
    return mgi_fail(MGI_ERR_NO_ROUTE, "MGI was built without UCX; install the headers of UCX 1.13 "
                                      "or later (libucx-dev), and rebuild it");
}

mgi_status_t mgi_ucx_context(mgi_ucx_contexts_t *contexts, const mgi_ucx_config_t *config,
                             mgi_ucx_context_t **out)
{
    return mgi_ucx_probe();
}

mgi_status_t mgi_ucx_register(mgi_ucx_contexts_t *contexts, mgi_gpu_region_t *region)
{
    return mgi_ucx_probe();
}

mgi_status_t mgi_ucx_register_memory(const mgi_ucx_context_t *context, void *memory, size_t bytes,
                                     void **registration, mgi_memory_key_t *key)
{
    return mgi_ucx_probe();
}

mgi_status_t mgi_ucx_open(mgi_poller_t *poller, mgi_ucx_context_t *context, bool packs,
                          mgi_session_t session, mgi_conn_t **out)
{
    mgi_session_close(&session);
    return mgi_ucx_probe();
}

mgi_status_t mgi_ucx_probe_gpu(mgi_ucx_context_t *context, struct iovec memory)
{
    return mgi_ucx_probe();
}

bool mgi_ucx_progress(const mgi_poller_t *poller)
{
    return false;
}

uint64_t mgi_ucx_arm(const mgi_poller_t *poller)
{
    return UINT64_MAX;
}

void mgi_ucx_contexts_close(mgi_ucx_contexts_t *contexts) {}
void mgi_ucx_deregister(mgi_ucx_contexts_t *contexts, mgi_gpu_region_t *region) {}
void mgi_ucx_deregister_memory(const mgi_ucx_context_t *context, void *registration) {}

// NOLINTEND(misc-unused-parameters)
