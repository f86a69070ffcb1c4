#include "channel/network.h"

#include "base/numbers.h"
#include "base/thread.h"
#include "channel/paths.h"
#include "channel/rails.h"
#include "channel/remotes.h"

#include <inttypes.h>
#include <stdio.h>

#define SHORTEST_LOOK_NS (MGI_NS_PER_MS / 8)
#define LONGEST_LOOK_NS (10 * MGI_NS_PER_MS)

#define EACH_PEER(peer, blueprint)                                                                 \
    for (mgi_net_peer_t * (peer) = (blueprint)->net_peers.items;                                   \
         (peer) && (peer) < (blueprint)->net_peers.items + (blueprint)->net_peers.count; (peer)++)

static mgi_status_t name_rails(mgi_blueprint_t *blueprint, mgi_net_peer_t *peer)
{
    for (uint32_t i = 0; i < peer->rails.count; i++) {
        mgi_text_t name;
        if (peer->names[i])
            continue;
        mgi_rail_name(&blueprint->roster->directory, &peer->rails.items[i].path, &name);
        if (!(peer->names[i] = mgi_pool_format(&blueprint->pool, "%s", name.data)))
            return MGI_ERR_NO_MEMORY;
    }
    return MGI_OK;
}

static bool has_source(const mgi_blueprint_t *blueprint, int rank)
{
    MGI_EACH_OF_RANK (source, blueprint, rank) {
        MGI_EACH_OWN (own, blueprint) {
            if (mgi_blueprint_links(blueprint, source, own) &&
                mgi_transport_is_staged(mgi_blueprint_transport(blueprint, source, own)))
                return true;
        }
    }
    return false;
}

mgi_status_t mgi_network_draw(mgi_blueprint_t *blueprint)
{
    for (int rank = 0;
         blueprint->has_staged_links && rank < blueprint->roster->directory.rank_count; rank++) {
        const uint32_t transports = mgi_blueprint_transports_to(blueprint, rank);
        mgi_net_peer_t peer = {rank, .has_source = has_source(blueprint, rank)};
        if (!(transports & (MGI_TRANSPORT_BIT(UCX) | MGI_TRANSPORT_BIT(TCP))))
            continue;
        mgi_rails_list(blueprint->roster, rank,
                       transports & MGI_TRANSPORT_BIT(UCX) ? MGI_TRANSPORT_UCX : MGI_TRANSPORT_TCP,
                       blueprint->options.paths, &peer.rails);
        MGI_TRY(name_rails(blueprint, &peer));
        MGI_TRY(mgi_list_push(&blueprint->pool, &blueprint->net_peers, peer));
        blueprint->most_rails = (uint32_t)mgi_most(blueprint->most_rails, peer.rails.count);
    }
    return MGI_OK;
}

static const char *find_why_staged(const mgi_blueprint_t *blueprint)
{
    const mgi_roster_t *roster = blueprint->roster;
    EACH_PEER (peer, blueprint) {
        const char *why = mgi_nic_direct_why_not(roster, &peer->rails);
        if (why)
            return why;
    }
    /* Without zero-copy a stream calls CUDA, which a cudaFree on another thread would stall. */
    return roster->settings.values[MGI_SETTING_NIC_DIRECT] == MGI_NIC_DIRECT_AUTO
               ? blueprint->why_no_zero_copy
               : NULL;
}

void mgi_network_survey(mgi_blueprint_t *blueprint)
{
    if (!blueprint->has_staged_links || blueprint->any_gpu == MGI_CPU)
        return;
    if (!blueprint->why_staged)
        blueprint->why_staged = find_why_staged(blueprint);
    blueprint->direct_gpu = blueprint->why_staged ? MGI_CPU : blueprint->any_gpu;
}

mgi_net_peer_t *mgi_network_peer(const mgi_blueprint_t *blueprint, int destination)
{
    EACH_PEER (peer, blueprint) {
        if (peer->rank == blueprint->roster->directory.rank_of[destination])
            return peer;
    }
    return NULL;
}

mgi_status_t mgi_network_add_relayed(mgi_blueprint_t *blueprint, int source, int destination,
                                     const mgi_ways_t *ways)
{
    mgi_net_peer_t *peer = mgi_network_peer(blueprint, destination);
    if (blueprint->options.paths & MGI_PATH_RELAY)
        mgi_rails_add_relayed(blueprint->roster, source, destination, ways, &peer->rails);
    if (peer->rails.count > 1)
        blueprint->most_rails = (uint32_t)mgi_most(blueprint->most_rails, 2);
    return name_rails(blueprint, peer);
}

/* The probe writes rings, which no transfer has used yet. */
static mgi_status_t open_nic_direct(mgi_channel_t *channel)
{
    mgi_blueprint_t *blueprint = &channel->blueprint;
    mgi_nic_direct_t *direct = &channel->remotes->nic_direct;
    struct iovec *memory;
    size_t count = 0;
    MGI_TRY(mgi_pool_new(&blueprint->pool, memory, (size_t)channel->member_count));
    MGI_EACH_MEMBER (member, channel) {
        const mgi_arena_t *gpu = &member->home->arenas[MGI_ARENA_GPU];
        if (gpu->bytes > gpu->control_bytes)
            memory[count++] = (struct iovec){gpu->region->base + gpu->control_bytes,
                                             gpu->bytes - gpu->control_bytes};
    }
    MGI_TRY(mgi_nic_direct_register(direct, &blueprint->pool, blueprint->roster,
                                    mgi_network_mode(blueprint), memory, count));
    EACH_PEER (peer, blueprint)
        MGI_TRY(mgi_nic_direct_probe(direct, &peer->rails));
    return MGI_OK;
}

static mgi_status_t try_nic_direct(mgi_channel_t *channel, mgi_caution_t *caution)
{
    const mgi_memory_mode_t mode = mgi_network_mode(&channel->blueprint);
    const mgi_status_t status = mode == MGI_MODE_HOST ? MGI_OK : open_nic_direct(channel);
    if (status == MGI_OK || (mode == MGI_MODE_ZERO_COPY && status != MGI_ERR_NO_ROUTE))
        return status;
    if (mode == MGI_MODE_GPU) {
        snprintf(caution->why_staged, sizeof(caution->why_staged), "%s", mgi_last_error());
        return mgi_fail(MGI_AGAIN, "NIC-direct failed: %s", caution->why_staged);
    }
    snprintf(caution->why_no_zero_copy, sizeof(caution->why_no_zero_copy),
             "it has no zero-copy RDMA (%s)", mgi_last_error());
    return mgi_network_give_up_zero_copy(caution, channel->blueprint.roster->directory.rank);
}

mgi_status_t mgi_network_open(mgi_channel_t *channel, mgi_caution_t *caution)
{
    mgi_blueprint_t *blueprint = &channel->blueprint;
    mgi_net_endpoint_t *endpoints;
    mgi_channel_net_t *net;
    if (!blueprint->has_staged_links)
        return MGI_OK;
    MGI_TRY(try_nic_direct(channel, caution));
    MGI_TRY(mgi_pool_new(&blueprint->pool, endpoints, (size_t)channel->member_count));
    MGI_EACH_MEMBER (member, channel) {
        const mgi_home_t *home = member->home;
        endpoints[member - channel->members] = (mgi_net_endpoint_t){
            member->endpoint, home->inlet, home->links_out, home->outlet_cell_users,
            mgi_paths_weights(channel, member->endpoint)};
    }
    const mgi_status_t status = mgi_channel_net_create(
        &(mgi_channel_net_config_t){.engine = mgi_peers_engine(blueprint->roster->peers),
                                    .timeline = blueprint->roster->timeline,
                                    .channel = channel->number,
                                    .shape = blueprint->shape,
                                    .outlet_cells = mgi_outlet_cells(&blueprint->shape),
                                    .streams = blueprint->streams,
                                    .scheduler = (mgi_scheduler_t)blueprint->options.scheduler,
                                    .mode = mgi_network_mode(blueprint),
                                    .endpoints = endpoints,
                                    .endpoint_count = channel->member_count,
                                    .peers = blueprint->net_peers.items,
                                    .peer_count = blueprint->net_peers.count,
                                    .fail = mgi_remotes_fail_net,
                                    .context = channel},
        &net);
    pthread_mutex_lock(&channel->lock);
    channel->remotes->net = net;
    pthread_mutex_unlock(&channel->lock);
    return status;
}

static mgi_status_t check_waiting(const mgi_roster_t *roster, uint64_t shortages)
{
    MGI_TRY(mgi_peers_check(roster->peers, MGI_EVERY));
    MGI_TRY(mgi_shortage_check(shortages));
    MGI_TRY(mgi_cancel_check());
    if (mgi_now() < roster->collective.deadline)
        return MGI_OK;
    return mgi_fail(MGI_ERR_TIMEOUT,
                    "a channel's rails did not connect within %" PRIu64
                    " ms; check MGI_NETWORK_IFACES and firewalls, or raise MGI_TIMEOUT_MS",
                    roster->collective.timeout_ms);
}

mgi_status_t mgi_network_connect(mgi_channel_t *channel, const uint8_t *modes, int *rank)
{
    const mgi_blueprint_t *blueprint = &channel->blueprint;
    const uint64_t shortages = mgi_shortage_count(), began = mgi_now();
    mgi_channel_net_t *net = channel->remotes->net;
    *rank = -1;
    if (!net)
        return MGI_OK;
    EACH_PEER (peer, blueprint)
        mgi_rails_set_modes(&peer->rails, mgi_network_mode(blueprint), modes[peer->rank]);
    MGI_TRY(mgi_channel_net_start(net));
    mgi_status_t status;
    while ((status = mgi_channel_net_check_connected(net, rank)) == MGI_AGAIN) {
        *rank = -1;
        MGI_TRY(check_waiting(blueprint->roster, shortages));
        mgi_sleep(mgi_least(SHORTEST_LOOK_NS + (mgi_now() - began) / 8, LONGEST_LOOK_NS));
    }
    return status;
}

mgi_status_t mgi_network_give_up_zero_copy(mgi_caution_t *caution, int rank)
{
    if (!*caution->why_no_zero_copy)
        snprintf(caution->why_no_zero_copy, sizeof(caution->why_no_zero_copy),
                 "rank %d does not use zero-copy RDMA, which all ranks must; see its why_staged",
                 rank);
    return mgi_fail(MGI_AGAIN, "NIC-direct failed: %s", caution->why_no_zero_copy);
}
