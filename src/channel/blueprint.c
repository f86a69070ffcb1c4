#include "channel/blueprint.h"

#include "base/sized.h"
#include "channel/network.h"

#include <inttypes.h>
#include <string.h>

#define ALL_PATHS (MGI_PATH_DIRECT | MGI_PATH_RELAY | MGI_PATH_BOUNCE | MGI_PATH_RAIL)

static mgi_status_t read_roles(mgi_blueprint_t *blueprint, const int *list, size_t count,
                               bool sources)
{
    const char *name = sources ? "sources" : "destinations";
    const int size = blueprint->roster->size;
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
        mgi_role_t *role = &blueprint->roles[endpoint];
        bool *flag = sources ? &role->is_source : &role->is_destination;
        if (*flag)
            return mgi_fail(MGI_ERR_INVALID, "%s has endpoint %d twice; list it once", name,
                            endpoint);
        *flag = true;
    }
    *(sources ? &blueprint->source_count : &blueprint->shape.destination_count) = (uint32_t)count;
    return MGI_OK;
}

mgi_status_t mgi_blueprint_choose(const mgi_blueprint_t *blueprint, int source, int destination,
                                  mgi_transport_t *transport)
{
    const mgi_roster_t *roster = blueprint->roster;
    const int from = roster->devices[source], to = roster->devices[destination];
    if (roster->directory.rank_of[source] != roster->directory.rank_of[destination])
        return mgi_roster_transport(roster, source, destination, transport);
    if (mgi_roster_owns(roster, source))
        return mgi_transport_choose(roster->gpu, roster->settings.values[MGI_SETTING_TRANSPORTS],
                                    from, to, transport);
    /* Inside another process only the name matters here, and this is what it will try first. */
    *transport = from == MGI_CPU || to == MGI_CPU ? MGI_TRANSPORT_HOST : MGI_TRANSPORT_PEER;
    return MGI_OK;
}

bool mgi_blueprint_stays_in_gpu(const mgi_blueprint_t *blueprint, int source, int destination)
{
    const mgi_roster_t *roster = blueprint->roster;
    const mgi_transport_t transport = mgi_blueprint_transport(blueprint, source, destination);
    const char *from = roster->directory.shares[source].uuid,
               *to = roster->directory.shares[destination].uuid;
    if (transport == MGI_TRANSPORT_IPC)
        return from && to && strcmp(from, to) == 0;
    return transport == MGI_TRANSPORT_PEER &&
           roster->devices[source] == roster->devices[destination];
}

bool mgi_blueprint_copies(const mgi_blueprint_t *blueprint, int source, int destination)
{
    return blueprint->options.copy_engine == MGI_COPY_ENGINE_ON && source != destination &&
           mgi_blueprint_links(blueprint, source, destination) &&
           blueprint->roster->devices[source] != MGI_CPU &&
           !mgi_transport_is_staged(mgi_blueprint_transport(blueprint, source, destination));
}

mgi_status_t mgi_blueprint_join(mgi_blueprint_t *blueprint, int source, int destination)
{
    const mgi_roster_t *roster = blueprint->roster;
    const int from = roster->devices[source], to = roster->devices[destination];
    mgi_transport_t transport;
    if (mgi_blueprint_choose(blueprint, source, destination, &transport) != MGI_OK)
        return mgi_fail(MGI_ERR_NO_ROUTE, "no transport joins endpoint %d to %d (%s)", source,
                        destination, mgi_last_error());
    blueprint->transports[mgi_blueprint_pair(blueprint, source, destination)] = (uint8_t)transport;
    blueprint->has_gpu |= from != MGI_CPU || to != MGI_CPU;
    const bool is_copied = mgi_blueprint_copies(blueprint, source, destination);
    blueprint->has_copies |= is_copied;
    if (!mgi_roster_owns(roster, source) && !mgi_roster_owns(roster, destination))
        return MGI_OK;
    const bool leaves =
        !mgi_blueprint_stays_in_gpu(blueprint, source, destination) || blueprint->slowdown;
    blueprint->shape.system_scope |= leaves || is_copied;
    blueprint->has_remote_stores |= leaves && !is_copied && from != MGI_CPU;
    blueprint->has_host_signals |= !mgi_transport_is_in_gpu(transport) || blueprint->slowdown;
    blueprint->has_staged_links |= mgi_transport_is_staged(transport);
    return MGI_OK;
}

static void count_links(mgi_blueprint_t *blueprint, int endpoint)
{
    mgi_shape_t *shape = &blueprint->shape;
    uint32_t inbound = 0, outbound = shape->group_size;
    bool has_inlet = false;
    for (int peer = 0; peer < blueprint->roster->size; peer++) {
        if (mgi_blueprint_links(blueprint, peer, endpoint)) {
            const bool is_staged =
                mgi_transport_is_staged(mgi_blueprint_transport(blueprint, peer, endpoint));
            inbound += !is_staged || !has_inlet;
            has_inlet |= is_staged;
        }
    }
    MGI_EACH_DETOUR (detour, blueprint) {
        outbound += detour->sketch.source == endpoint;
        inbound += detour->sketch.destination == endpoint;
    }
    shape->inbound_count = inbound > shape->inbound_count ? inbound : shape->inbound_count;
    shape->outbound_count = outbound > shape->outbound_count ? outbound : shape->outbound_count;
}

mgi_status_t mgi_blueprint_survey(mgi_blueprint_t *blueprint)
{
    MGI_EACH_OWN_HOME (endpoint, blueprint) {
        if (blueprint->any_gpu == MGI_CPU)
            blueprint->any_gpu = blueprint->roster->devices[endpoint];
        count_links(blueprint, endpoint);
    }
    mgi_network_survey(blueprint);
    return mgi_blueprint_fit(blueprint);
}

uint32_t mgi_blueprint_transports_to(const mgi_blueprint_t *blueprint, int rank)
{
    uint32_t mask = 0;
    MGI_EACH_OWN_HOME (own, blueprint) {
        MGI_EACH_HOME (peer, blueprint, rank)
            mask |= 1U << mgi_blueprint_transport(blueprint, own, peer) |
                    1U << mgi_blueprint_transport(blueprint, peer, own);
    }
    return mask & ~(1U << MGI_TRANSPORT_COUNT);
}

static mgi_status_t read_options(mgi_blueprint_t *blueprint, const mgi_channel_options_t *given)
{
    const mgi_roster_t *roster = blueprint->roster;
    const uint64_t *settings = roster->settings.values;
    mgi_channel_options_t *options = &blueprint->options;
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
    blueprint->shape.is_ordered = options->ordered || settings[MGI_SETTING_ORDERED];
    blueprint->slowdown = settings[MGI_SETTING_EMULATE];
    if (blueprint->slowdown && roster->peers)
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "links are emulated inside one process only; unset MGI_EMULATE, or make "
                        "the endpoints threads of one");
    MGI_TRY(read_roles(blueprint, options->sources, options->source_count, true));
    return read_roles(blueprint, options->destinations, options->destination_count, false);
}

mgi_status_t mgi_blueprint_draw(mgi_blueprint_t *blueprint, const mgi_roster_t *roster,
                                const mgi_channel_options_t *given, const mgi_caution_t *caution)
{
    const size_t size = (size_t)roster->size;
    *blueprint =
        (mgi_blueprint_t){.roster = roster,
                          .shape = {.group_size = (uint32_t)size, .outbound_count = (uint32_t)size},
                          .any_gpu = MGI_CPU,
                          .direct_gpu = MGI_CPU};
    MGI_TRY(mgi_pool_new(&blueprint->pool, blueprint->roles, size));
    MGI_TRY(mgi_pool_new(&blueprint->pool, blueprint->transports, size * size));
    memset(blueprint->transports, MGI_TRANSPORT_COUNT, size * size);
    if (*caution->why_staged &&
        !(blueprint->why_staged = mgi_pool_format(&blueprint->pool, "%s", caution->why_staged)))
        return MGI_ERR_NO_MEMORY;
    if (*caution->why_no_zero_copy && !(blueprint->why_no_zero_copy = mgi_pool_format(
                                            &blueprint->pool, "%s", caution->why_no_zero_copy)))
        return MGI_ERR_NO_MEMORY;
    MGI_TRY(read_options(blueprint, given));
    for (int source = 0; source < roster->size; source++) {
        for (int destination = 0; destination < roster->size; destination++) {
            if (mgi_blueprint_links(blueprint, source, destination))
                MGI_TRY(mgi_blueprint_join(blueprint, source, destination));
        }
    }
    MGI_TRY(mgi_network_draw(blueprint));
    return mgi_blueprint_survey(blueprint);
}

void mgi_blueprint_free(mgi_blueprint_t *blueprint)
{
    mgi_pool_release(&blueprint->pool);
}
