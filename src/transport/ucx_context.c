/* A UCX context for one NIC, and the GPU memory that it may move. */
#include "transport/ucx_library.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool user_has_set(const char *setting)
{
    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, "UCX_", 4) == 0 && strstr(*entry, setting))
            return true;
    }
    return false;
}

/* UCX versions differ in the prefix of a NIC setting, so all prefixes are tried. */
static void set_for_nics(ucp_config_t *config, const char *setting, const char *value)
{
    static const char *const prefixes[] = {"",          "IB_",      "RC_VERBS_", "RC_MLX5_",
                                           "UD_VERBS_", "UD_MLX5_", "DC_MLX5_"};
    for (size_t i = 0; i < sizeof(prefixes) / sizeof(prefixes[0]) && !user_has_set(setting); i++) {
        char name[64];
        snprintf(name, sizeof(name), "%s%s", prefixes[i], setting);
        mgi_ucx.ucp_config_modify(config, name, value);
    }
}

/* By default, each worker's queues pin about 75 MiB. */
static void shorten_queues(ucp_config_t *config)
{
    set_for_nics(config, "RX_QUEUE_LEN", "512");
    set_for_nics(config, "RX_BUFS_GROW", "256");
    set_for_nics(config, "TX_BUFS_GROW", "256");
}

static bool is_at_least(unsigned wanted_major, unsigned wanted_minor)
{
    unsigned major, minor, release;
    mgi_ucx.ucp_get_version(&major, &minor, &release);
    return major > wanted_major || (major == wanted_major && minor >= wanted_minor);
}

/* If a socket is reset, UCX 1.13 completes a zero-copy send twice, and aborts. 1.22 does not. */
static void copy_over_tcp(ucp_config_t *config)
{
    mgi_ucx.ucp_config_modify(config, "ZCOPY_THRESH", "inf");
    mgi_ucx.ucp_config_modify(config, "TX_SEG_SIZE", "64k");
}

/*
 * While both ends connect, one socket's event can free another socket whose event is later in the
 * same batch, and UCX then aborts. A worker has one TCP connection, so batches of one cost nothing.
 */
static void poll_sockets_singly(ucp_config_t *config)
{
    mgi_ucx.ucp_config_modify(config, "MAX_POLL", "1");
    mgi_ucx.ucp_config_modify(config, "TCP_MAX_POLL", "1");
}

/* An older UCX would accept the settings of forbid_copies(), and ignore them. */
static mgi_status_t check_version_for_zero_copy(void)
{
    unsigned major, minor, release;
    mgi_ucx.ucp_get_version(&major, &minor, &release);
    if (is_at_least(1, 19))
        return MGI_OK;
    return mgi_fail(MGI_ERR_NO_ROUTE,
                    "UCX %u.%u copies short messages with CUDA; install version 1.19 or later",
                    major, minor);
}

/*
 * Disables every protocol in which either end copies. All messages then go by rendezvous, even from
 * host memory, since the receive buffer may be on a GPU. Moving GPU memory that the NIC cannot
 * reach then fails.
 */
static ucs_status_t forbid_copies(ucp_config_t *config)
{
    const ucs_status_t result = mgi_ucx.ucp_config_modify(config, "PROTO_ENABLE", "y");
    return result == UCS_OK ? mgi_ucx.ucp_config_modify(config, "MEMTYPE_COPY_ENABLE", "n")
                            : result;
}

static mgi_status_t start(mgi_ucx_context_t *self)
{
    const mgi_ucx_config_t *own = &self->config;
    const bool is_zero_copy = own->mode == MGI_MODE_ZERO_COPY;
    const ucp_params_t wanted = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = UCP_FEATURE_TAG | (own->is_polled ? 0 : UCP_FEATURE_WAKEUP) |
                    (own->has_rma || is_zero_copy ? UCP_FEATURE_RMA : 0),
        .mt_workers_shared = 1};
    ucp_config_t *config;
    MGI_TRY(mgi_ucx_check(mgi_ucx.ucp_config_read(NULL, NULL, &config), "read its settings"));
    /* Otherwise a rail that dies while UCX connects blocks the thread for minutes. */
    mgi_ucx.ucp_config_modify(config, "CONN_NB", "y");
    mgi_ucx.ucp_config_modify(config, "TCP_CONN_NB", "y");
    if (own->is_rdma) {
        shorten_queues(config);
        /*
         * Rails have their own pings. UCX's keepalive would add a datagram lane, and 1.13 aborts on
         * closing an endpoint whose first message is still queued on that lane.
         */
        mgi_ucx.ucp_config_modify(config, "KEEPALIVE_INTERVAL", "inf");
    }
    if (!own->is_rdma)
        poll_sockets_singly(config);
    if (!own->is_rdma && !is_at_least(1, 22))
        copy_over_tcp(config);
    /* Closing an endpoint ends a rendezvous, but not an eager message that has half arrived. */
    if (own->is_rdma && own->mode == MGI_MODE_HOST && !user_has_set("RNDV_THRESH"))
        mgi_ucx.ucp_config_modify(config, "RNDV_THRESH", MGI_UCX_LONG_SEGMENT_TEXT);
    /* Two hosts may be containers on one machine, which must not use shared memory. */
    ucs_status_t result =
        mgi_ucx.ucp_config_modify(config, "TLS", own->has_gpu ? "ib,tcp,cuda_copy" : "ib,tcp");
    if (result == UCS_OK)
        result = mgi_ucx.ucp_config_modify(config, "NET_DEVICES", own->device);
    if (result == UCS_OK && is_zero_copy)
        result = forbid_copies(config);
    if (result == UCS_OK)
        result =
            mgi_ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, config, &self->handle);
    mgi_ucx.ucp_config_release(config);
    MGI_TRY_AT(mgi_ucx_check(result, "start"), "%s", own->device);
    return MGI_OK;
}

static mgi_status_t map_region(mgi_ucx_context_t *self, const mgi_gpu_region_t *region)
{
    const ucp_mem_map_params_t wanted = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                       UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                       UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                         .address = region->memory.iov_base,
                                         .length = region->memory.iov_len,
                                         .memory_type = UCS_MEMORY_TYPE_CUDA};
    ucp_mem_h handle;
    if (!self->config.has_gpu || self->config.mode != region->mode)
        return MGI_OK;
    MGI_TRY(
        mgi_ucx_check(mgi_ucx.ucp_mem_map(self->handle, &wanted, &handle), "register GPU memory"));
    mgi_ucx_mapping_t *mapping = calloc(1, sizeof(*mapping));
    if (!mapping) {
        mgi_ucx.ucp_mem_unmap(self->handle, handle);
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory to register GPU memory");
    }
    const mgi_status_t status =
        region->mode == MGI_MODE_ZERO_COPY ? mgi_ucx_pack_key(self, handle, &mapping->key) : MGI_OK;
    mapping->region = region;
    mapping->handle = handle;
    pthread_mutex_lock(&self->lock);
    mapping->next = self->mappings;
    self->mappings = mapping;
    pthread_mutex_unlock(&self->lock);
    return status;
}

static void unmap_region(mgi_ucx_context_t *self, const mgi_gpu_region_t *region)
{
    pthread_mutex_lock(&self->lock);
    mgi_ucx_mapping_t **link = &self->mappings;
    while (*link && (*link)->region != region)
        link = &(*link)->next;
    mgi_ucx_mapping_t *mapping = *link;
    if (mapping)
        *link = mapping->next;
    pthread_mutex_unlock(&self->lock);
    if (mapping)
        mgi_ucx.ucp_mem_unmap(self->handle, mapping->handle);
    free(mapping);
}

static mgi_status_t open_context(mgi_ucx_context_t *self, const mgi_gpu_region_t *regions)
{
    ucp_context_attr_t can = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    MGI_TRY(mgi_ucx_probe());
    if (self->config.mode == MGI_MODE_ZERO_COPY)
        MGI_TRY(check_version_for_zero_copy());
    MGI_TRY(start(self));
    if (!self->config.has_gpu)
        return MGI_OK;
    MGI_TRY(
        mgi_ucx_check(mgi_ucx.ucp_context_query(self->handle, &can), "list its kinds of memory"));
    if (!(can.memory_types >> UCS_MEMORY_TYPE_CUDA & 1))
        return mgi_fail(MGI_ERR_NO_ROUTE, "this UCX has no CUDA module; install one that has");
    for (; regions; regions = regions->next)
        MGI_TRY(map_region(self, regions));
    return MGI_OK;
}

static void close_context(mgi_ucx_context_t *self)
{
    while (self->mappings)
        unmap_region(self, self->mappings->region);
    if (self->handle)
        mgi_ucx.ucp_cleanup(self->handle);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static mgi_ucx_context_t *find(const mgi_ucx_contexts_t *contexts, const mgi_ucx_config_t *config)
{
    mgi_ucx_context_t *at = contexts->first;
    while (at && memcmp(&at->config, config, sizeof(*config)) != 0)
        at = at->next;
    return at;
}

static mgi_status_t add(mgi_ucx_contexts_t *contexts, const mgi_ucx_config_t *config,
                        mgi_ucx_context_t **out)
{
    mgi_ucx_context_t *self = malloc(sizeof(*self));
    if (!self)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a UCX context");
    *self = (mgi_ucx_context_t){contexts->first, *config, .lock = PTHREAD_MUTEX_INITIALIZER};
    const mgi_status_t status = open_context(self, contexts->regions);
    if (status == MGI_OK)
        contexts->first = *out = self;
    else
        close_context(self);
    return status;
}

mgi_status_t mgi_ucx_context(mgi_ucx_contexts_t *contexts, const mgi_ucx_config_t *config,
                             mgi_ucx_context_t **out)
{
    if ((*out = find(contexts, config)))
        return MGI_OK;
    pthread_mutex_lock(&contexts->lock);
    const mgi_status_t status =
        (*out = find(contexts, config)) ? MGI_OK : add(contexts, config, out);
    pthread_mutex_unlock(&contexts->lock);
    return status;
}

void mgi_ucx_contexts_close(mgi_ucx_contexts_t *contexts)
{
    for (mgi_ucx_context_t *at = contexts->first, *next; at; at = next) {
        next = at->next;
        close_context(at);
    }
    contexts->first = NULL;
}

mgi_status_t mgi_ucx_register(mgi_ucx_contexts_t *contexts, mgi_gpu_region_t *region)
{
    mgi_status_t status = MGI_OK;
    pthread_mutex_lock(&contexts->lock);
    region->next = contexts->regions;
    contexts->regions = region;
    for (mgi_ucx_context_t *at = contexts->first; at && status == MGI_OK; at = at->next)
        status = map_region(at, region);
    pthread_mutex_unlock(&contexts->lock);
    return status;
}

void mgi_ucx_deregister(mgi_ucx_contexts_t *contexts, mgi_gpu_region_t *region)
{
    pthread_mutex_lock(&contexts->lock);
    mgi_gpu_region_t **link = &contexts->regions;
    while (*link && *link != region)
        link = &(*link)->next;
    if (*link)
        *link = region->next;
    for (mgi_ucx_context_t *at = contexts->first; at; at = at->next)
        unmap_region(at, region);
    pthread_mutex_unlock(&contexts->lock);
}

const mgi_ucx_mapping_t *mgi_ucx_locate(mgi_ucx_context_t *context, struct iovec segment,
                                        ucp_request_param_t *param)
{
    const mgi_ucx_mapping_t *at = NULL;
    if (context->config.has_gpu) {
        pthread_mutex_lock(&context->lock);
        for (at = context->mappings; at; at = at->next) {
            const struct iovec memory = at->region->memory;
            const uintptr_t offset = (uintptr_t)segment.iov_base - (uintptr_t)memory.iov_base;
            if (offset < memory.iov_len && segment.iov_len <= memory.iov_len - offset)
                break;
        }
        pthread_mutex_unlock(&context->lock);
    }
    *param = (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE |
                                                   (at ? UCP_OP_ATTR_FIELD_MEMH : 0),
                                   .memory_type = at ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST,
                                   .memh = at ? at->handle : NULL};
    return at;
}
