/* Creates and destroys a channel's streams, and serves calls from other threads. */
#include "channel/net/stream.h"

#include <stdlib.h>

#define EACH_STREAM(stream, net)                                                                   \
    for (stream_t * (stream) = (net)->streams;                                                     \
         (stream) && (stream) < (net)->streams + (net)->config.streams; (stream)++)

static mgi_link_t stream_lanes_of(const stream_t *stream, mgi_link_t link)
{
    const size_t first = stream->first_lane;
    if (link.heads) {
        link.ends = link.heads += first * stream->shape.head_bytes;
        link.slots += first * stream->shape.slot_count * stream->shape.slot_bytes;
        link.credits += first;
    }
    return link;
}

/* The stream consumes a send ring, standing in for the remote destination. */
static mgi_status_t add_send_ring(stream_t *stream, peer_t *peer, const mgi_net_endpoint_t *source,
                                  int to)
{
    mgi_channel_net_t *net = stream->net;
    const uint32_t rails = peer->shared->rails.count;
    send_ring_t send_ring = {
        .worker = {.shape = stream->shape, .count = 1, .lanes_held = stream->shape.lanes},
        .view = {.large_slot_users = source->large_slot_users,
                 .endpoint = (uint16_t)to,
                 .is_destination = true},
        .link = stream_lanes_of(stream, source->send_rings[to]),
        .schedule = {net->config.scheduler, .weights = source->weights[to]}};
    send_ring.link.peer = source->endpoint;
    send_ring.worker.shape.group_size = send_ring.worker.shape.outbound_count = 0;
    send_ring.worker.shape.inbound_count = 1;
    send_ring.worker.shape.large_slot_count = net->config.send_ring_large_slots;
    MGI_TRY(mgi_pool_new(&net->pool, send_ring.worker.receive_cursors, stream->shape.lanes));
    MGI_TRY(mgi_pool_new(&net->pool, send_ring.acks, stream->shape.lanes));
    MGI_TRY(mgi_pool_new(&net->pool, send_ring.schedule.counters, rails));
    MGI_TRY(mgi_pool_new(&net->pool, send_ring.schedule.due, rails));
    MGI_TRY(mgi_pool_new(&net->pool, send_ring.orders, rails));
    for (uint32_t i = 0; i < rails; i++)
        send_ring.orders[i].preferred = i;
    return mgi_list_push(&net->pool, &peer->send_rings, send_ring);
}

static mgi_status_t add_endpoint(stream_t *stream, const mgi_net_endpoint_t *own)
{
    const mgi_peer_table_t *peer_table = stream->net->config.engine->peer_table;
    receive_ring_t *receive_ring =
        &stream->receive_rings[own->endpoint - mgi_stream_rank(stream)->first_endpoint];
    receive_ring->link = stream_lanes_of(stream, own->receive_ring);
    MGI_TRY(mgi_pool_new(&stream->net->pool, receive_ring->cursors, stream->shape.lanes));
    EACH_PEER (peer, stream) {
        const mgi_rank_t *rank = &peer_table->ranks[peer->shared->rank];
        for (int to = rank->first_endpoint; to < rank->first_endpoint + rank->endpoint_count;
             to++) {
            if (own->send_rings[to].heads)
                MGI_TRY(add_send_ring(stream, peer, own, to));
        }
    }
    return MGI_OK;
}

static mgi_status_t add_stream(mgi_channel_net_t *net, uint32_t index)
{
    const mgi_channel_net_config_t *config = &net->config;
    stream_t *stream = &net->streams[index];
    *stream =
        (stream_t){{&mgi_stream_ops, .number = config->channel},  net,           index,
                   config->shape.lanes * index / config->streams, config->shape, .lost_rank = -1};
    stream->shape.lanes = config->shape.lanes * (index + 1) / config->streams - stream->first_lane;
    MGI_TRY(mgi_pool_new(&net->pool, stream->service.flows,
                         (size_t)config->engine->peer_table->rank_count));
    MGI_TRY(mgi_pool_new(&net->pool, stream->receive_rings,
                         (size_t)mgi_stream_rank(stream)->endpoint_count));
    MGI_TRY(mgi_pool_new(&net->pool, stream->peers, config->peer_count));
    for (uint32_t i = 0; i < config->peer_count; i++)
        stream->peers[i].shared = &config->peers[i];
    for (int i = 0; i < config->endpoint_count; i++)
        MGI_TRY(add_endpoint(stream, &config->endpoints[i]));
    mgi_proxy_t *proxy;
    return mgi_engine_proxy(config->engine, index, &proxy);
}

mgi_status_t mgi_channel_net_create(const mgi_channel_net_config_t *config, mgi_channel_net_t **out)
{
    mgi_channel_net_t *net = *out = calloc(1, sizeof(*net));
    if (!net)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a channel");
    net->config = *config;
    MGI_TRY(mgi_pool_new(&net->pool, net->streams, config->streams));
    for (uint32_t index = 0; index < config->streams; index++)
        MGI_TRY(add_stream(net, index));
    return MGI_OK;
}

static mgi_status_t open_flows(stream_t *stream)
{
    EACH_PEER (peer, stream) {
        MGI_TRY(
            mgi_flow_open(&peer->flow, &stream->service, peer->shared->rank, &peer->shared->rails));
        for (uint32_t i = 0; i < peer->flow.rail_count; i++)
            peer->flow.rails[i].is_wanted = peer->shared->planned_rails >> i & 1;
        mgi_flow_connect(&peer->flow);
    }
    return MGI_OK;
}

static void wake(const mgi_channel_net_t *net)
{
    for (uint32_t index = 0; index < net->config.streams && net->config.engine->proxies[index];
         index++)
        mgi_doorbell_ring(mgi_proxy_doorbell(net->config.engine->proxies[index]));
}

mgi_status_t mgi_channel_net_start(mgi_channel_net_t *net)
{
    EACH_STREAM (stream, net) {
        mgi_proxy_t *proxy = net->config.engine->proxies[stream->index];
        mgi_proxy_lock(proxy);
        mgi_service_attach(&stream->service, proxy);
        const mgi_status_t status = open_flows(stream);
        mgi_proxy_unlock(proxy);
        MGI_TRY(status);
    }
    wake(net);
    return MGI_OK;
}

static mgi_status_t check_stream(stream_t *stream, int *rank)
{
    mgi_status_t result = MGI_OK;
    if ((*rank = stream->lost_rank) >= 0)
        return mgi_fail(MGI_ERR_PEER, "%s", stream->why_lost);
    EACH_PEER (peer, stream) {
        const mgi_status_t status =
            peer->flow.is_needed ? mgi_flow_check_connected(&peer->flow) : MGI_OK;
        *rank = peer->shared->rank;
        if (status < 0)
            return status;
        mgi_flow_need(&peer->flow, status == MGI_AGAIN);
        result = status == MGI_AGAIN ? status : result;
    }
    return result;
}

mgi_status_t mgi_channel_net_check_connected(mgi_channel_net_t *net, int *rank)
{
    EACH_STREAM (stream, net) {
        mgi_proxy_lock(stream->service.proxy);
        const mgi_status_t status = check_stream(stream, rank);
        mgi_proxy_unlock(stream->service.proxy);
        MGI_TRY(status);
    }
    return MGI_OK;
}

void mgi_channel_net_begin(mgi_channel_net_t *net, uint32_t transfer, uint32_t row_bytes)
{
    net->newest = mgi_stamp(transfer, row_bytes);
    wake(net);
}

void mgi_channel_net_abandon(mgi_channel_net_t *net, uint32_t transfer)
{
    if (transfer > net->abandoned)
        net->abandoned = transfer;
    wake(net);
}

uint64_t mgi_channel_net_delayed_at(const mgi_channel_net_t *net)
{
    return net->delayed_at;
}

static const send_ring_t *find_send_ring(const stream_t *stream, int source, int destination)
{
    EACH_PEER (peer, stream) {
        for (uint32_t i = 0; i < peer->send_rings.count; i++) {
            const send_ring_t *send_ring = &peer->send_rings.items[i];
            if (send_ring->link.peer == source && send_ring->view.endpoint == destination)
                return send_ring;
        }
    }
    return NULL;
}

void mgi_channel_net_count(const mgi_channel_net_t *net, uint32_t transfer, uint32_t rail,
                           mgi_path_stats_t *stats)
{
    uint64_t delivered = 0;
    stats->bytes = stats->batches = stats->stalled_ns = stats->resent_bytes = 0;
    EACH_STREAM (stream, net) {
        const send_ring_t *send_ring = find_send_ring(stream, stats->source, stats->destination);
        if (!send_ring || stream->counted != transfer)
            continue;
        const mgi_rail_counters_t *counters = &send_ring->schedule.counters[rail];
        delivered += counters->delivered_batches;
        stats->bytes += counters->bytes;
        stats->batches += counters->batches;
        stats->stalled_ns += counters->stalled_ns / net->config.streams;
        stats->resent_bytes += counters->resent_bytes;
    }
    stats->batches_in_flight = stats->batches > delivered ? stats->batches - delivered : 0;
}

void mgi_channel_net_destroy(mgi_channel_net_t *net)
{
    if (!net)
        return;
    EACH_STREAM (stream, net) {
        mgi_proxy_t *proxy = stream->service.proxy;
        if (!proxy)
            continue;
        mgi_proxy_lock(proxy);
        mgi_service_detach(&stream->service);
        mgi_proxy_unlock(proxy);
        mgi_doorbell_ring(mgi_proxy_doorbell(proxy));
    }
    mgi_pool_release(&net->pool);
    free(net);
}
