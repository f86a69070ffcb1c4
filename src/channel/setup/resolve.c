#include "channel/setup/resolve.h"

#include "base/sized.h"
#include "channel/setup/budget.h"
#include "channel/setup/net_peers.h"

#include <inttypes.h>
#include <string.h>

#define ALL_PATHS (MGI_PATH_DIRECT | MGI_PATH_RELAY | MGI_PATH_BOUNCE | MGI_PATH_RAIL)

static mgi_status_t read_roles(mgi_channel_config_t *config, const int *list, size_t count,
                               bool sources)
{
    const char *name = sources ? "sources" : "destinations";
    const int size = config->comm->size;
    if (!list != !count)
        return mgi_fail(MGI_ERR_INVALID,
                        "%s and their count disagree; set both, or neither for "
                        "every endpoint",
                        name);
    count = list ? count : (size_t)size;
    for (size_t i = 0; i < count; i++) {
        const int endpoint = list ? list[i] : (int)i;
        if (endpoint < 0 || endpoint >= size)
            return mgi_fail(MGI_ERR_INVALID, "%s[%zu] is %d; the group has endpoints 0 to %d", name,
                            i, endpoint, size - 1);
        mgi_role_t *role = &config->roles[endpoint];
        bool *flag = sources ? &role->is_source : &role->is_destination;
        if (*flag)
            return mgi_fail(MGI_ERR_INVALID, "%s has endpoint %d twice; list it once", name,
                            endpoint);
        *flag = true;
    }
    *(sources ? &config->source_count : &config->shape.destination_count) = (uint32_t)count;
    return MGI_OK;
}

static mgi_status_t read_options(mgi_channel_config_t *config, const mgi_channel_options_t *given)
{
    const mgi_comm_t *comm = config->comm;
    const uint64_t *settings = comm->settings.values;
    mgi_channel_options_t *options = &config->options;
    MGI_TRY(mgi_sized_read(options, sizeof(*options), given, "mgi_channel_options_t"));
    if (!options->allocate != !options->release)
        return mgi_fail(MGI_ERR_INVALID, "an allocator needs both allocate and release");
    if (options->paths & ~(uint64_t)ALL_PATHS)
        return mgi_fail(MGI_ERR_INVALID, "paths is %" PRIu64 "; use a mask of mgi_path_kind_t",
                        options->paths);
    if (options->scheduler > MGI_SCHEDULER_LEAST_LOADED)
        return mgi_fail(MGI_ERR_INVALID, "scheduler is %" PRIu64 "; use an mgi_scheduler_t",
                        options->scheduler);
    if (options->copy_engine > MGI_COPY_ENGINE_ON)
        return mgi_fail(MGI_ERR_INVALID, "copy_engine is %" PRIu64 "; use an mgi_copy_engine_t",
                        options->copy_engine);
    if (options->copy_engine == MGI_COPY_ENGINE_DEFAULT)
        options->copy_engine = MGI_COPY_ENGINE_OFF + settings[MGI_SETTING_COPY_ENGINE];
    options->paths = options->paths ? options->paths : settings[MGI_SETTING_PATHS];
    options->scheduler = options->weigh ? MGI_SCHEDULER_WEIGHTED
                         : options->scheduler
                             ? options->scheduler
                             : MGI_SCHEDULER_ADAPTIVE + settings[MGI_SETTING_SCHEDULER];
    config->shape.is_ordered = options->ordered || settings[MGI_SETTING_ORDERED];
    config->slowdown = settings[MGI_SETTING_EMULATE];
    if (config->slowdown && comm->peers)
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "links are emulated inside one process only; unset MGI_EMULATE, or make "
                        "the endpoints threads of one");
    MGI_TRY(read_roles(config, options->sources, options->source_count, true));
    return read_roles(config, options->destinations, options->destination_count, false);
}

static void count_links(mgi_channel_config_t *config, int endpoint)
{
    mgi_shape_t *shape = &config->shape;
    uint32_t inbound = 0, outbound = shape->group_size;
    bool has_receive_ring = false;
    for (int peer = 0; peer < config->comm->size; peer++) {
        if (mgi_config_links(config, peer, endpoint)) {
            const bool is_staged =
                mgi_transport_is_staged(mgi_config_transport(config, peer, endpoint));
            inbound += !is_staged || !has_receive_ring;
            has_receive_ring |= is_staged;
        }
    }
    MGI_EACH_INDIRECT_PATH (indirect_path, config) {
        outbound += indirect_path->path_desc.source == endpoint;
        inbound += indirect_path->path_desc.destination == endpoint;
    }
    shape->inbound_count = inbound > shape->inbound_count ? inbound : shape->inbound_count;
    shape->outbound_count = outbound > shape->outbound_count ? outbound : shape->outbound_count;
}

mgi_status_t mgi_config_classify_links(mgi_channel_config_t *config)
{
    MGI_EACH_OWN_WORKSPACE (endpoint, config) {
        if (config->any_gpu == MGI_CPU)
            config->any_gpu = config->comm->devices[endpoint];
        count_links(config, endpoint);
    }
    mgi_network_choose_nic_direct(config);
    return mgi_config_fit(config);
}

mgi_status_t mgi_config_resolve(mgi_channel_config_t *config, const mgi_comm_t *comm,
                                const mgi_channel_options_t *given,
                                const mgi_retry_state_t *retry_state)
{
    const size_t size = (size_t)comm->size;
    *config = (mgi_channel_config_t){
        .comm = comm,
        .shape = {.group_size = (uint32_t)size, .outbound_count = (uint32_t)size},
        .any_gpu = MGI_CPU,
        .direct_gpu = MGI_CPU};
    MGI_TRY(mgi_pool_new(&config->pool, config->roles, size));
    MGI_TRY(mgi_pool_new(&config->pool, config->transports, size * size));
    memset(config->transports, MGI_TRANSPORT_COUNT, size * size);
    if (*retry_state->why_staged &&
        !(config->why_staged = mgi_pool_format(&config->pool, "%s", retry_state->why_staged)))
        return MGI_ERR_NO_MEMORY;
    if (*retry_state->why_no_zero_copy &&
        !(config->why_no_zero_copy =
              mgi_pool_format(&config->pool, "%s", retry_state->why_no_zero_copy)))
        return MGI_ERR_NO_MEMORY;
    MGI_TRY(read_options(config, given));
    for (int source = 0; source < comm->size; source++) {
        for (int destination = 0; destination < comm->size; destination++) {
            if (mgi_config_links(config, source, destination))
                MGI_TRY(mgi_config_add_link(config, source, destination));
        }
    }
    MGI_TRY(mgi_network_list_peers(config));
    return mgi_config_classify_links(config);
}
