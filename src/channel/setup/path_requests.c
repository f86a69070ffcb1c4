#include "channel/setup/path_requests.h"

#include "channel/setup/net_peers.h"
#include "channel/setup/resolve.h"

#include <mgi/hash.h>

#define EACH_OWN_PAIR(source, destination, config)                                                 \
    MGI_EACH_OWN (source, config)                                                                  \
        for (int(destination) = 0; (destination) < (config)->comm->size; (destination)++)          \
            if (mgi_config_links(config, source, destination))

/*
 * Checks a path against the real hosts and NICs. A group of one process skips this, and runs a
 * multi-host plan over memory.
 */
static mgi_status_t check_path(const mgi_peer_table_t *peer_table, int source,
                               const mgi_planned_path_t *planned_path)
{
    int from = source;
    for (const mgi_planned_hop_t *hop = planned_path->hops;
         hop < planned_path->hops + planned_path->hop_count; from = (int)hop++->to) {
        const int near = peer_table->rank_of[from], far = peer_table->rank_of[hop->to];
        if (!hop->own_nic && mgi_ranks_share_only_a_domain(peer_table, near, far))
            continue;
        if (mgi_ranks_share_a_host(peer_table, near, far) != !hop->own_nic)
            return mgi_fail(MGI_ERR_INVALID, "it has endpoints %d and %u on %s, and they are not",
                            from, hop->to, hop->own_nic ? "different hosts" : "one host");
        for (int side = 0; hop->own_nic && side < 2; side++) {
            const mgi_rank_t *rank = &peer_table->ranks[side ? far : near];
            const char *nic = side ? hop->far_nic : hop->own_nic;
            if (!mgi_rank_nic(rank, nic))
                return mgi_fail(MGI_ERR_INVALID,
                                "it uses the NIC %s, which host %s lacks or has left out",
                                nic ? nic : "(none)", rank->host);
        }
    }
    return MGI_OK;
}

static mgi_status_t check_plan(const mgi_channel_config_t *config, const mgi_routes_t *routes)
{
    mgi_plan_summary_t summary = MGI_PLAN_SUMMARY_INIT;
    MGI_TRY(mgi_plan_summarize(routes->plan, &summary));
    if (summary.endpoint_count != (size_t)config->comm->size)
        return mgi_fail(MGI_ERR_INVALID, "it has %zu endpoints, and the group has %d",
                        summary.endpoint_count, config->comm->size);
    EACH_OWN_PAIR (source, destination, config) {
        mgi_planned_paths_t planned_paths;
        mgi_routes_find(routes, source, destination, &planned_paths);
        for (uint32_t i = 0; i < planned_paths.count && config->comm->peers; i++)
            MGI_TRY(check_path(&config->comm->peer_table, source, &planned_paths.items[i]));
    }
    return MGI_OK;
}

mgi_status_t mgi_routes_load_given(mgi_routes_t *routes, const mgi_channel_config_t *config)
{
    const char *path = mgi_setting_text(&mgi_setting_table[MGI_SETTING_PLAN_FILE]);
    if (!config->options.plan && path)
        MGI_TRY_AT(mgi_plan_load(path, &routes->own_plan), "%s", "MGI_PLAN_FILE");
    routes->plan = config->options.plan ? config->options.plan : routes->own_plan;
    if (!routes->plan || check_plan(config, routes) == MGI_OK)
        return MGI_OK;
    return mgi_fail(
        MGI_ERR_INVALID,
        "the plan does not suit this group: %s; plan again for these endpoints, or give none",
        mgi_last_error());
}

mgi_status_t mgi_routes_request(mgi_routes_t *routes, const mgi_channel_config_t *config,
                                uint32_t channel)
{
    const mgi_comm_t *comm = config->comm;
    const bool may_help = config->has_staged_links || config->has_gpu ||
                          comm->peer_table.ranks[comm->peer_table.rank].follows_file;
    MGI_TRY(comm->control_ops.add_channel(comm->control_ops.context, channel, config->roles,
                                          may_help && !routes->plan ? routes : NULL));
    if (config->slowdown && !routes->plan)
        return mgi_fail(
            MGI_ERR_INVALID,
            "there are no links to emulate; set MGI_TOPO_FILE to a topology that joins the "
            "endpoints, give a plan, or unset MGI_EMULATE");
    return MGI_OK;
}

uint64_t mgi_digest_paths(const mgi_channel_config_t *config, const mgi_routes_t *routes)
{
    uint64_t digest = config->options.paths << 1 | config->shape.is_ordered;
    digest |= (uint64_t)(config->options.copy_engine == MGI_COPY_ENGINE_ON) << 32;
    /* Hashing the whole plan would not work, since it includes the planning time. */
    mgi_edge_use_t use = MGI_EDGE_USE_INIT;
    for (size_t edge = 0; routes->plan && mgi_plan_edge(routes->plan, edge, &use) == MGI_OK;
         edge++) {
        const float load = (float)use.gb_per_s;
        digest = mgi_hash_more(digest, mgi_hash_bytes(&load, sizeof(load)));
    }
    return digest;
}

uint32_t mgi_direct_planned_path(const mgi_planned_paths_t *planned_paths)
{
    uint32_t best = 0;
    for (uint32_t i = 1; i < planned_paths->count; i++) {
        const mgi_planned_path_t *planned_path = &planned_paths->items[i],
                                 *known = &planned_paths->items[best];
        if (2 * planned_path->hop_count + planned_path->hops[0].is_staged <
            2 * known->hop_count + known->hops[0].is_staged)
            best = i;
    }
    return best;
}

/* Returns false if the path's kind is disabled, or if it leaves this host's mapped memory. */
static bool describe_path(const mgi_channel_config_t *config,
                          const mgi_planned_path_t *planned_path, mgi_path_desc_t *path_desc)
{
    bool can_run = true;
    for (int from = path_desc->source; path_desc->hop_count < planned_path->hop_count;
         from = path_desc->ends[path_desc->hop_count++]) {
        const mgi_planned_hop_t *hop = &planned_path->hops[path_desc->hop_count];
        mgi_transport_t transport;
        path_desc->ends[path_desc->hop_count] = (uint16_t)hop->to;
        path_desc->staged_hops |= (uint8_t)(hop->is_staged << path_desc->hop_count);
        can_run &= mgi_config_choose_transport(config, from, (int)hop->to, &transport) == MGI_OK &&
                   !mgi_transport_is_staged(transport) && transport != MGI_TRANSPORT_FABRIC;
    }
    const uint64_t kinds = (planned_path->hop_count > 1 ? MGI_PATH_RELAY : 0U) |
                           (path_desc->staged_hops ? MGI_PATH_BOUNCE : 0U);
    return can_run && (kinds & ~config->options.paths) == 0;
}

/*
 * Planned paths that differ only in edges that software cannot choose become one indirect path,
 * unless links are emulated.
 */
static mgi_status_t request_indirect_paths(mgi_channel_config_t *config, int source,
                                           int destination,
                                           const mgi_planned_paths_t *planned_paths,
                                           mgi_path_requests_t *own)
{
    const bool has_direct = config->options.paths & MGI_PATH_DIRECT;
    const uint32_t first = own->descs.count, direct = mgi_direct_planned_path(planned_paths);
    double total = 0;
    for (uint16_t i = 0; i < planned_paths->count; i++) {
        const mgi_planned_path_t *planned_path = &planned_paths->items[i];
        mgi_path_desc_t path_desc = {(uint16_t)source, (uint16_t)destination, .planned_path = i};
        if (planned_path->hop_count == 1 &&
            (!planned_path->hops[0].is_staged ||
             (has_direct && planned_paths->items[direct].hops[0].is_staged))) {
            total += has_direct ? planned_path->share : 0;
            continue;
        }
        if (!describe_path(config, planned_path, &path_desc))
            continue;
        uint32_t at = config->slowdown ? own->descs.count : first;
        while (at < own->descs.count && !mgi_path_descs_match(&own->descs.items[at], &path_desc))
            at++;
        if (at == own->descs.count)
            MGI_TRY(mgi_list_push(&config->pool, &own->descs, path_desc));
        own->descs.items[at].share += (float)planned_path->share;
        total += planned_path->share;
    }
    for (uint32_t at = first; at < own->descs.count; at++)
        own->descs.items[at].share /= (float)total;
    return MGI_OK;
}

mgi_status_t mgi_request_paths(mgi_channel_config_t *config, const mgi_routes_t *routes,
                               mgi_path_requests_t *own)
{
    if (config->shape.is_ordered || (!routes->plan && !routes->rows.count))
        return MGI_OK;
    EACH_OWN_PAIR (source, destination, config) {
        mgi_planned_paths_t planned_paths;
        mgi_routes_find(routes, source, destination, &planned_paths);
        if (mgi_transport_is_staged(mgi_config_transport(config, source, destination)))
            MGI_TRY(mgi_network_add_relayed(config, source, destination, &planned_paths));
        else if (planned_paths.count)
            MGI_TRY(request_indirect_paths(config, source, destination, &planned_paths, own));
    }
    return MGI_OK;
}

mgi_status_t mgi_add_requested_paths(mgi_channel_config_t *config, const mgi_path_requests_t *all)
{
    const mgi_peer_table_t *peer_table = &config->comm->peer_table;
    if (all->descs.count == 0)
        return MGI_OK;
    for (uint32_t i = 0; i < all->descs.count; i++) {
        const mgi_path_desc_t *path_desc = &all->descs.items[i];
        if (mgi_ranks_share_a_host(peer_table, peer_table->rank_of[path_desc->source],
                                   peer_table->rank))
            MGI_TRY(mgi_add_indirect_path(config, path_desc));
    }
    const mgi_status_t status = mgi_config_classify_links(config);
    return status == MGI_ERR_INVALID
               ? mgi_fail(MGI_AGAIN, "the budget had no room for relays and bounces")
               : status;
}
