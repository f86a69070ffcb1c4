#include "channel/setup/net_peers.h"

#include "base/numbers.h"
#include "channel/rails.h"
#include "channel/setup/nic_direct.h"

static mgi_status_t name_rails(mgi_channel_config_t *config, mgi_net_peer_t *peer)
{
    for (uint32_t i = 0; i < peer->rails.count; i++) {
        mgi_text_t name;
        if (peer->names[i])
            continue;
        mgi_rail_name(&config->comm->peer_table, &peer->rails.items[i].path, &name);
        if (!(peer->names[i] = mgi_pool_format(&config->pool, "%s", name.data)))
            return MGI_ERR_NO_MEMORY;
    }
    return MGI_OK;
}

static bool has_source(const mgi_channel_config_t *config, int rank)
{
    MGI_EACH_OF_RANK (source, config, rank) {
        MGI_EACH_OWN (own, config) {
            if (mgi_config_links(config, source, own) &&
                mgi_transport_is_staged(mgi_config_transport(config, source, own)))
                return true;
        }
    }
    return false;
}

mgi_status_t mgi_network_list_peers(mgi_channel_config_t *config)
{
    for (int rank = 0; config->has_staged_links && rank < config->comm->peer_table.rank_count;
         rank++) {
        const uint32_t transports = mgi_config_transports_to(config, rank);
        mgi_net_peer_t peer = {rank, .has_source = has_source(config, rank)};
        if (!(transports & (MGI_TRANSPORT_BIT(UCX) | MGI_TRANSPORT_BIT(TCP))))
            continue;
        mgi_rails_list(config->comm, rank,
                       transports & MGI_TRANSPORT_BIT(UCX) ? MGI_TRANSPORT_UCX : MGI_TRANSPORT_TCP,
                       config->options.paths, &peer.rails);
        MGI_TRY(name_rails(config, &peer));
        MGI_TRY(mgi_list_push(&config->pool, &config->net_peers, peer));
        config->max_rails = (uint32_t)mgi_max(config->max_rails, peer.rails.count);
    }
    return MGI_OK;
}

static const char *find_why_staged(const mgi_channel_config_t *config)
{
    const mgi_comm_t *comm = config->comm;
    EACH_PEER (peer, config) {
        const char *why = mgi_nic_direct_why_not(comm, &peer->rails);
        if (why)
            return why;
    }
    /* Without zero-copy a stream calls CUDA, which a cudaFree on another thread would stall. */
    return comm->settings.values[MGI_SETTING_NIC_DIRECT] == MGI_NIC_DIRECT_AUTO
               ? config->why_no_zero_copy
               : NULL;
}

void mgi_network_choose_nic_direct(mgi_channel_config_t *config)
{
    if (!config->has_staged_links || config->any_gpu == MGI_CPU)
        return;
    if (!config->why_staged)
        config->why_staged = find_why_staged(config);
    config->direct_gpu = config->why_staged ? MGI_CPU : config->any_gpu;
}

mgi_net_peer_t *mgi_network_peer(const mgi_channel_config_t *config, int destination)
{
    EACH_PEER (peer, config) {
        if (peer->rank == config->comm->peer_table.rank_of[destination])
            return peer;
    }
    return NULL;
}

mgi_status_t mgi_network_add_relayed(mgi_channel_config_t *config, int source, int destination,
                                     const mgi_planned_paths_t *planned_paths)
{
    mgi_net_peer_t *peer = mgi_network_peer(config, destination);
    if (config->options.paths & MGI_PATH_RELAY)
        mgi_rails_add_relayed(config->comm, source, destination, planned_paths, &peer->rails);
    if (peer->rails.count > 1)
        config->max_rails = (uint32_t)mgi_max(config->max_rails, 2);
    return name_rails(config, peer);
}
