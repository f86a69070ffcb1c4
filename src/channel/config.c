#include "channel/config.h"

#include "base/sized.h"
#include "channel/setup/network.h"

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

mgi_status_t mgi_config_choose(const mgi_channel_config_t *config, int source, int destination,
                               mgi_transport_t *transport)
{
    const mgi_comm_t *comm = config->comm;
    const int from = comm->devices[source], to = comm->devices[destination];
    if (comm->peer_table.rank_of[source] != comm->peer_table.rank_of[destination])
        return mgi_comm_transport(comm, source, destination, transport);
    if (mgi_comm_owns(comm, source))
        return mgi_transport_choose(comm->gpu, comm->settings.values[MGI_SETTING_TRANSPORTS], from,
                                    to, transport);
    /* Inside another process only the name matters here, and this is what it will try first. */
    *transport = from == MGI_CPU || to == MGI_CPU ? MGI_TRANSPORT_HOST : MGI_TRANSPORT_PEER;
    return MGI_OK;
}

bool mgi_config_stays_in_gpu(const mgi_channel_config_t *config, int source, int destination)
{
    const mgi_comm_t *comm = config->comm;
    const mgi_transport_t transport = mgi_config_transport(config, source, destination);
    const char *from = comm->peer_table.shares[source].uuid,
               *to = comm->peer_table.shares[destination].uuid;
    if (transport == MGI_TRANSPORT_IPC)
        return from && to && strcmp(from, to) == 0;
    return transport == MGI_TRANSPORT_PEER && comm->devices[source] == comm->devices[destination];
}

bool mgi_config_copies(const mgi_channel_config_t *config, int source, int destination)
{
    return config->options.copy_engine == MGI_COPY_ENGINE_ON && source != destination &&
           mgi_config_links(config, source, destination) &&
           config->comm->devices[source] != MGI_CPU &&
           !mgi_transport_is_staged(mgi_config_transport(config, source, destination));
}

mgi_status_t mgi_config_add_link(mgi_channel_config_t *config, int source, int destination)
{
    const mgi_comm_t *comm = config->comm;
    const int from = comm->devices[source], to = comm->devices[destination];
    mgi_transport_t transport;
    if (mgi_config_choose(config, source, destination, &transport) != MGI_OK)
        return mgi_fail(MGI_ERR_NO_ROUTE, "no transport joins endpoint %d to %d (%s)", source,
                        destination, mgi_last_error());
    config->transports[mgi_config_pair(config, source, destination)] = (uint8_t)transport;
    config->has_gpu |= from != MGI_CPU || to != MGI_CPU;
    const bool is_copied = mgi_config_copies(config, source, destination);
    config->has_copies |= is_copied;
    if (!mgi_comm_owns(comm, source) && !mgi_comm_owns(comm, destination))
        return MGI_OK;
    const bool leaves = !mgi_config_stays_in_gpu(config, source, destination) || config->slowdown;
    config->shape.system_scope |= leaves || is_copied;
    config->has_remote_stores |= leaves && !is_copied && from != MGI_CPU;
    config->has_host_signals |= !mgi_transport_is_in_gpu(transport) || config->slowdown;
    config->has_staged_links |= mgi_transport_is_staged(transport);
    return MGI_OK;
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
    mgi_network_list_peers(config);
    return mgi_config_fit(config);
}

uint32_t mgi_config_transports_to(const mgi_channel_config_t *config, int rank)
{
    uint32_t mask = 0;
    MGI_EACH_OWN_WORKSPACE (own, config) {
        MGI_EACH_WORKSPACE (peer, config, rank)
            mask |= 1U << mgi_config_transport(config, own, peer) |
                    1U << mgi_config_transport(config, peer, own);
    }
    return mask & ~(1U << MGI_TRANSPORT_COUNT);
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
    MGI_TRY(mgi_network_draw(config));
    return mgi_config_classify_links(config);
}

void mgi_config_free(mgi_channel_config_t *config)
{
    mgi_pool_release(&config->pool);
}
