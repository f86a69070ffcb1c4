#include "channel/blueprint.h"

#include "base/sized.h"
#include "base/status.h"

#include <stdlib.h>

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

static mgi_status_t choose_transport(const mgi_roster_t *roster, int source, int destination,
                                     mgi_transport_t *transport)
{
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

static void note_link(mgi_blueprint_t *blueprint, int source, int destination,
                      mgi_transport_t transport)
{
    const mgi_roster_t *roster = blueprint->roster;
    const int from = roster->devices[source], to = roster->devices[destination];
    blueprint->transports[mgi_blueprint_pair(blueprint, source, destination)] = (uint8_t)transport;
    blueprint->has_gpu |= from != MGI_CPU || to != MGI_CPU;
    if (!mgi_roster_owns(roster, source) && !mgi_roster_owns(roster, destination))
        return;
    blueprint->shape.system_scope |= transport != MGI_TRANSPORT_PEER || from != to;
    blueprint->has_host_signals |= !mgi_transport_is_in_gpu(transport);
    blueprint->has_staged_links |= mgi_transport_is_staged(transport);
    blueprint->stages_from_gpu |=
        mgi_transport_is_staged(transport) && mgi_roster_owns(roster, source) && from != MGI_CPU;
}

static mgi_status_t choose_transports(mgi_blueprint_t *blueprint)
{
    const mgi_roster_t *roster = blueprint->roster;
    for (int source = 0; source < roster->size; source++) {
        for (int destination = 0; destination < roster->size; destination++) {
            mgi_transport_t transport;
            if (!mgi_blueprint_links(blueprint, source, destination))
                continue;
            if (choose_transport(roster, source, destination, &transport) != MGI_OK)
                return mgi_fail(MGI_ERR_NO_ROUTE, "no transport joins endpoint %d to %d (%s)",
                                source, destination, mgi_last_error());
            note_link(blueprint, source, destination, transport);
        }
    }
    return MGI_OK;
}

/* All of a rank's destinations have their sources in the same ranks, and so as many links. */
static void survey_members(mgi_blueprint_t *blueprint)
{
    int destination = -1;
    MGI_EACH_OWN (endpoint, blueprint) {
        blueprint->first_member = blueprint->first_member < 0 ? endpoint : blueprint->first_member;
        if (blueprint->any_gpu == MGI_CPU)
            blueprint->any_gpu = blueprint->roster->devices[endpoint];
        destination = blueprint->roles[endpoint].is_destination ? endpoint : destination;
    }
    bool has_inlet = false;
    for (int source = 0; destination >= 0 && source < blueprint->roster->size; source++) {
        if (!blueprint->roles[source].is_source)
            continue;
        const bool is_staged =
            mgi_transport_is_staged(mgi_blueprint_transport(blueprint, source, destination));
        blueprint->shape.inbound_count += !is_staged || !has_inlet;
        has_inlet |= is_staged;
    }
}

uint32_t mgi_blueprint_transports_to(const mgi_blueprint_t *blueprint, int rank)
{
    uint32_t mask = 0;
    MGI_EACH_OWN (own, blueprint) {
        MGI_EACH_OF_RANK (peer, blueprint, rank) {
            if (mgi_blueprint_links(blueprint, own, peer))
                mask |= 1U << mgi_blueprint_transport(blueprint, own, peer);
            if (mgi_blueprint_links(blueprint, peer, own))
                mask |= 1U << mgi_blueprint_transport(blueprint, peer, own);
        }
    }
    return mask;
}

mgi_status_t mgi_blueprint_draw(mgi_blueprint_t *blueprint, const mgi_roster_t *roster,
                                const mgi_channel_options_t *given)
{
    mgi_channel_options_t options;
    *blueprint = (mgi_blueprint_t){.roster = roster};
    mgi_status_t status = mgi_sized_read(&options, sizeof(options), given, "mgi_channel_options_t");
    if (status != MGI_OK)
        return status;
    if (!options.allocate != !options.release)
        return mgi_fail(MGI_ERR_INVALID, "an allocator needs both allocate and release");

    const size_t size = (size_t)roster->size;
    *blueprint = (mgi_blueprint_t){
        .roster = roster,
        .roles = calloc(size, sizeof(mgi_role_t)),
        .transports = calloc(size, size),
        .first_member = -1,
        .any_gpu = MGI_CPU,
        .shape.group_size = (uint32_t)size,
        .allocator = {options.allocate, options.release, options.allocator_context},
    };
    if (!blueprint->roles || !blueprint->transports)
        status = mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to plan a channel");
    if (status == MGI_OK)
        status = read_roles(blueprint, options.sources, options.source_count, true);
    if (status == MGI_OK)
        status = read_roles(blueprint, options.destinations, options.destination_count, false);
    if (status == MGI_OK)
        status = choose_transports(blueprint);
    MGI_TRY(status);
    survey_members(blueprint);
    return mgi_blueprint_fit(blueprint, &options);
}

void mgi_blueprint_free(mgi_blueprint_t *blueprint)
{
    free(blueprint->roles);
    free(blueprint->transports);
}
