#include "channel/proposals.h"

#include "channel/network.h"

#include <mgi/hash.h>

#define EACH_OWN_PAIR(source, destination, blueprint)                                              \
    MGI_EACH_OWN (source, blueprint)                                                               \
        for (int(destination) = 0; (destination) < (blueprint)->roster->size; (destination)++)     \
            if (mgi_blueprint_links(blueprint, source, destination))

/* In one process a plan for several hosts runs as it is, over memory. */
static mgi_status_t check_way(const mgi_directory_t *directory, int source, const mgi_way_t *way)
{
    int from = source;
    for (const mgi_leg_t *leg = way->legs; leg < way->legs + way->leg_count;
         from = (int)leg++->to) {
        const int near = directory->rank_of[from], far = directory->rank_of[leg->to];
        if (!leg->own_nic && mgi_ranks_share_only_a_domain(directory, near, far))
            continue;
        if (mgi_ranks_share_a_host(directory, near, far) != !leg->own_nic)
            return mgi_fail(MGI_ERR_INVALID, "it has endpoints %d and %u on %s, and they are not",
                            from, leg->to, leg->own_nic ? "different hosts" : "one host");
        for (int side = 0; leg->own_nic && side < 2; side++) {
            const mgi_rank_t *rank = &directory->ranks[side ? far : near];
            const char *nic = side ? leg->far_nic : leg->own_nic;
            if (!mgi_rank_contact(rank, nic))
                return mgi_fail(MGI_ERR_INVALID,
                                "it uses the NIC %s, which host %s lacks or has left out",
                                nic ? nic : "(none)", rank->host);
        }
    }
    return MGI_OK;
}

static mgi_status_t check_plan(const mgi_blueprint_t *blueprint, const mgi_routes_t *routes)
{
    mgi_plan_summary_t summary = MGI_PLAN_SUMMARY_INIT;
    MGI_TRY(mgi_plan_summarize(routes->plan, &summary));
    if (summary.endpoint_count != (size_t)blueprint->roster->size)
        return mgi_fail(MGI_ERR_INVALID, "it has %zu endpoints, and the group has %d",
                        summary.endpoint_count, blueprint->roster->size);
    EACH_OWN_PAIR (source, destination, blueprint) {
        mgi_ways_t ways;
        mgi_routes_find(routes, source, destination, &ways);
        for (uint32_t i = 0; i < ways.count && blueprint->roster->peers; i++)
            MGI_TRY(check_way(&blueprint->roster->directory, source, &ways.items[i]));
    }
    return MGI_OK;
}

mgi_status_t mgi_routes_take_given(mgi_routes_t *routes, const mgi_blueprint_t *blueprint)
{
    const char *path = mgi_setting_text(&mgi_setting_table[MGI_SETTING_PLAN_FILE]);
    if (!blueprint->options.plan && path)
        MGI_TRY_AT(mgi_plan_load(path, &routes->own_plan), "%s", "MGI_PLAN_FILE");
    routes->plan = blueprint->options.plan ? blueprint->options.plan : routes->own_plan;
    if (!routes->plan || check_plan(blueprint, routes) == MGI_OK)
        return MGI_OK;
    return mgi_fail(
        MGI_ERR_INVALID,
        "the plan does not suit this group: %s; plan again for these endpoints, or give none",
        mgi_last_error());
}

mgi_status_t mgi_routes_ask(mgi_routes_t *routes, const mgi_blueprint_t *blueprint,
                            uint32_t channel)
{
    const mgi_roster_t *roster = blueprint->roster;
    const bool may_help = blueprint->has_staged_links || blueprint->has_gpu ||
                          roster->directory.ranks[roster->directory.rank].follows_file;
    MGI_TRY(roster->registrar.enrol(roster->registrar.context, channel, blueprint->roles,
                                    may_help && !routes->plan ? routes : NULL));
    if (blueprint->slowdown && !routes->plan)
        return mgi_fail(
            MGI_ERR_INVALID,
            "there are no links to emulate; set MGI_TOPO_FILE to a topology that joins the "
            "endpoints, give a plan, or unset MGI_EMULATE");
    return MGI_OK;
}

uint64_t mgi_digest_paths(const mgi_blueprint_t *blueprint, const mgi_routes_t *routes)
{
    uint64_t digest = blueprint->options.paths << 1 | blueprint->shape.is_ordered;
    digest |= (uint64_t)(blueprint->options.copy_engine == MGI_COPY_ENGINE_ON) << 32;
    /* The whole file would not do: it holds the time that planning took. */
    mgi_edge_use_t use = MGI_EDGE_USE_INIT;
    for (size_t edge = 0; routes->plan && mgi_plan_edge(routes->plan, edge, &use) == MGI_OK;
         edge++) {
        const float load = (float)use.gb_per_s;
        digest = mgi_hash_more(digest, mgi_hash_bytes(&load, sizeof(load)));
    }
    return digest;
}

uint32_t mgi_direct_way(const mgi_ways_t *ways)
{
    uint32_t best = 0;
    for (uint32_t i = 1; i < ways->count; i++) {
        const mgi_way_t *way = &ways->items[i], *known = &ways->items[best];
        if (2 * way->leg_count + way->legs[0].is_staged <
            2 * known->leg_count + known->legs[0].is_staged)
            best = i;
    }
    return best;
}

/* Gives false if the way is of a kind that is ruled out, or leaves its host's mapped memory. */
static bool sketch_way(const mgi_blueprint_t *blueprint, const mgi_way_t *way, mgi_sketch_t *sketch)
{
    bool can_run = true;
    for (int from = sketch->source; sketch->leg_count < way->leg_count;
         from = sketch->ends[sketch->leg_count++]) {
        const mgi_leg_t *leg = &way->legs[sketch->leg_count];
        mgi_transport_t transport;
        sketch->ends[sketch->leg_count] = (uint16_t)leg->to;
        sketch->staged_legs |= (uint8_t)(leg->is_staged << sketch->leg_count);
        can_run &= mgi_blueprint_choose(blueprint, from, (int)leg->to, &transport) == MGI_OK &&
                   !mgi_transport_is_staged(transport) && transport != MGI_TRANSPORT_FABRIC;
    }
    const uint64_t kinds =
        (way->leg_count > 1 ? MGI_PATH_RELAY : 0U) | (sketch->staged_legs ? MGI_PATH_BOUNCE : 0U);
    return can_run && (kinds & ~blueprint->options.paths) == 0;
}

/* Ways that differ only in edges that software cannot choose are one detour, unless those are
 * emulated. */
static mgi_status_t propose_detours(mgi_blueprint_t *blueprint, int source, int destination,
                                    const mgi_ways_t *ways, mgi_proposals_t *own)
{
    const bool has_direct = blueprint->options.paths & MGI_PATH_DIRECT;
    const uint32_t first = own->sketches.count, direct = mgi_direct_way(ways);
    double total = 0;
    for (uint16_t i = 0; i < ways->count; i++) {
        const mgi_way_t *way = &ways->items[i];
        mgi_sketch_t sketch = {(uint16_t)source, (uint16_t)destination, .way = i};
        if (way->leg_count == 1 &&
            (!way->legs[0].is_staged || (has_direct && ways->items[direct].legs[0].is_staged))) {
            total += has_direct ? way->share : 0;
            continue;
        }
        if (!sketch_way(blueprint, way, &sketch))
            continue;
        uint32_t at = blueprint->slowdown ? own->sketches.count : first;
        while (at < own->sketches.count && !mgi_sketches_match(&own->sketches.items[at], &sketch))
            at++;
        if (at == own->sketches.count)
            MGI_TRY(mgi_list_push(&blueprint->pool, &own->sketches, sketch));
        own->sketches.items[at].share += (float)way->share;
        total += way->share;
    }
    for (uint32_t at = first; at < own->sketches.count; at++)
        own->sketches.items[at].share /= (float)total;
    return MGI_OK;
}

mgi_status_t mgi_propose(mgi_blueprint_t *blueprint, const mgi_routes_t *routes,
                         mgi_proposals_t *own)
{
    if (blueprint->shape.is_ordered || (!routes->plan && !routes->rows.count))
        return MGI_OK;
    EACH_OWN_PAIR (source, destination, blueprint) {
        mgi_ways_t ways;
        mgi_routes_find(routes, source, destination, &ways);
        if (mgi_transport_is_staged(mgi_blueprint_transport(blueprint, source, destination)))
            MGI_TRY(mgi_network_add_relayed(blueprint, source, destination, &ways));
        else if (ways.count)
            MGI_TRY(propose_detours(blueprint, source, destination, &ways, own));
    }
    return MGI_OK;
}

mgi_status_t mgi_adopt(mgi_blueprint_t *blueprint, const mgi_proposals_t *all)
{
    const mgi_directory_t *directory = &blueprint->roster->directory;
    if (all->sketches.count == 0)
        return MGI_OK;
    for (uint32_t i = 0; i < all->sketches.count; i++) {
        const mgi_sketch_t *sketch = &all->sketches.items[i];
        if (mgi_ranks_share_a_host(directory, directory->rank_of[sketch->source], directory->rank))
            MGI_TRY(mgi_add_detour(blueprint, sketch));
    }
    const mgi_status_t status = mgi_blueprint_survey(blueprint);
    return status == MGI_ERR_INVALID
               ? mgi_fail(MGI_AGAIN, "the budget had no room for relays and bounces")
               : status;
}
