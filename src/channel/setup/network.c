#include "channel/setup/network.h"

#include "base/numbers.h"
#include "base/thread.h"
#include "channel/paths/paths.h"
#include "channel/run/remotes.h"
#include "channel/setup/net_peers.h"

#include <inttypes.h>
#include <stdio.h>

#define SHORTEST_POLL_NS (MGI_NS_PER_MS / 8)
#define LONGEST_POLL_NS (10 * MGI_NS_PER_MS)

/* The probe overwrites the rings, which is safe before the first transfer. */
static mgi_status_t open_nic_direct(mgi_channel_t *channel)
{
    mgi_channel_config_t *config = &channel->config;
    mgi_nic_direct_t *direct = &channel->remotes->nic_direct;
    struct iovec *memory;
    size_t count = 0;
    MGI_TRY(mgi_pool_new(&config->pool, memory, (size_t)channel->member_count));
    MGI_EACH_MEMBER (member, channel) {
        const mgi_arena_t *gpu = &member->workspace->arenas[MGI_ARENA_GPU];
        if (gpu->bytes > gpu->control_bytes)
            memory[count++] = (struct iovec){gpu->region->base + gpu->control_bytes,
                                             gpu->bytes - gpu->control_bytes};
    }
    MGI_TRY(mgi_nic_direct_register(direct, &config->pool, config->comm, mgi_network_mode(config),
                                    memory, count));
    EACH_PEER (peer, config)
        MGI_TRY(mgi_nic_direct_probe(direct, &peer->rails));
    return MGI_OK;
}

static mgi_status_t try_nic_direct(mgi_channel_t *channel, mgi_retry_state_t *retry_state)
{
    const mgi_memory_mode_t mode = mgi_network_mode(&channel->config);
    const mgi_status_t status = mode == MGI_MODE_HOST ? MGI_OK : open_nic_direct(channel);
    if (status == MGI_OK || (mode == MGI_MODE_ZERO_COPY && status != MGI_ERR_NO_ROUTE))
        return status;
    if (mode == MGI_MODE_GPU) {
        snprintf(retry_state->why_staged, sizeof(retry_state->why_staged), "%s", mgi_last_error());
        return mgi_fail(MGI_AGAIN, "NIC-direct failed: %s", retry_state->why_staged);
    }
    snprintf(retry_state->why_no_zero_copy, sizeof(retry_state->why_no_zero_copy),
             "it has no zero-copy RDMA (%s)", mgi_last_error());
    return mgi_network_give_up_zero_copy(retry_state, channel->config.comm->peer_table.rank);
}

mgi_status_t mgi_network_open(mgi_channel_t *channel, mgi_retry_state_t *retry_state)
{
    mgi_channel_config_t *config = &channel->config;
    mgi_net_endpoint_t *endpoints;
    mgi_channel_net_t *net;
    if (!config->has_staged_links)
        return MGI_OK;
    MGI_TRY(try_nic_direct(channel, retry_state));
    MGI_TRY(mgi_pool_new(&config->pool, endpoints, (size_t)channel->member_count));
    MGI_EACH_MEMBER (member, channel) {
        const mgi_workspace_t *workspace = member->workspace;
        endpoints[member - channel->members] = (mgi_net_endpoint_t){
            member->endpoint, workspace->receive_ring, workspace->links_out,
            workspace->send_ring_large_slot_users, mgi_paths_weights(channel, member->endpoint)};
    }
    const mgi_status_t status = mgi_channel_net_create(
        &(mgi_channel_net_config_t){.engine = mgi_peers_engine(config->comm->peers),
                                    .timeline = config->comm->timeline,
                                    .channel = channel->number,
                                    .shape = config->shape,
                                    .send_ring_large_slots =
                                        mgi_send_ring_large_slots(&config->shape),
                                    .streams = config->streams,
                                    .scheduler = (mgi_scheduler_t)config->options.scheduler,
                                    .mode = mgi_network_mode(config),
                                    .endpoints = endpoints,
                                    .endpoint_count = channel->member_count,
                                    .peers = config->net_peers.items,
                                    .peer_count = config->net_peers.count,
                                    .fail = mgi_remotes_fail_net,
                                    .context = channel},
        &net);
    pthread_mutex_lock(&channel->lock);
    channel->remotes->net = net;
    pthread_mutex_unlock(&channel->lock);
    return status;
}

static mgi_status_t check_waiting(const mgi_comm_t *comm, uint64_t shortages)
{
    MGI_TRY(mgi_peers_check(comm->peers, MGI_EVERY));
    MGI_TRY(mgi_shortage_check(shortages));
    MGI_TRY(mgi_cancel_check());
    if (mgi_now() < comm->collective.deadline)
        return MGI_OK;
    return mgi_fail(MGI_ERR_TIMEOUT,
                    "a channel's rails did not connect within %" PRIu64
                    " ms; check MGI_NETWORK_IFACES and firewalls, or raise MGI_TIMEOUT_MS",
                    comm->collective.timeout_ms);
}

mgi_status_t mgi_network_connect(mgi_channel_t *channel, const uint8_t *modes, int *rank)
{
    const mgi_channel_config_t *config = &channel->config;
    const uint64_t shortages = mgi_shortage_count(), began = mgi_now();
    mgi_channel_net_t *net = channel->remotes->net;
    *rank = -1;
    if (!net)
        return MGI_OK;
    EACH_PEER (peer, config)
        mgi_rails_set_modes(&peer->rails, mgi_network_mode(config), modes[peer->rank]);
    MGI_TRY(mgi_channel_net_start(net));
    mgi_status_t status;
    while ((status = mgi_channel_net_check_connected(net, rank)) == MGI_AGAIN) {
        *rank = -1;
        MGI_TRY(check_waiting(config->comm, shortages));
        mgi_sleep(mgi_min(SHORTEST_POLL_NS + (mgi_now() - began) / 8, LONGEST_POLL_NS));
    }
    return status;
}

mgi_status_t mgi_network_give_up_zero_copy(mgi_retry_state_t *retry_state, int rank)
{
    if (!*retry_state->why_no_zero_copy)
        snprintf(retry_state->why_no_zero_copy, sizeof(retry_state->why_no_zero_copy),
                 "rank %d does not use zero-copy RDMA, which all ranks must; see its why_staged",
                 rank);
    return mgi_fail(MGI_AGAIN, "NIC-direct failed: %s", retry_state->why_no_zero_copy);
}
