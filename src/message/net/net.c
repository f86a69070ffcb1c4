/* A messenger's network service: creating, driving and destroying it. */
#include "base/log.h"
#include "message/net/peer.h"

#include <stdlib.h>

#define WHOLE_WEIGHT 1000000

/* ---- The service --------------------------------------------------------------------------- */

static void note_fallback(net_peer_t *peer)
{
    for (uint32_t i = peer->fallback; i < peer->rail_count && !peer->has_fallen_back; i++) {
        if ((peer->has_fallen_back = peer->schedule.counters[i].bytes != 0))
            mgi_warn("messages to rank %d use TCP and not RDMA, since %s; see `mgi info` on both",
                     peer->flow.rank,
                     *mgi_flow_rail(&peer->flow, 0).why ? mgi_flow_rail(&peer->flow, 0).why
                                                        : "UCX has not connected");
    }
}

static bool serve(net_peer_t *peer)
{
    if (!peer->flow.rails)
        return false;
    bool moved = mgi_spans_progress(peer);
    moved |= mgi_fragments_progress(peer);
    const bool has_work = peer->has_post || !TAILQ_EMPTY(&peer->driven);
    mgi_flow_need(&peer->flow, has_work);
    if (has_work)
        mgi_peer_note_work(peer);
    if (moved)
        note_fallback(peer);
    return moved;
}

static bool progress(mgi_service_t *service)
{
    mgi_message_net_t *net = (mgi_message_net_t *)service;
    bool moved = false;
    for (int word = 0; word * 64 < net->config.engine->peer_table->rank_count; word++) {
        if (!atomic_load_explicit(&net->pending[word], memory_order_relaxed))
            continue;
        for (uint64_t left = atomic_exchange(&net->pending[word], 0); left; left &= left - 1)
            moved |= serve(net->peers[word * 64 + __builtin_ctzll(left)]);
    }
    return moved;
}

static void load(mgi_packet_t *base, mgi_outgoing_t *outgoing)
{
    message_packet_t *packet = (message_packet_t *)base;
    (packet->rendezvous ? mgi_fragment_load : mgi_spans_load)(packet, outgoing);
}

static void release(mgi_packet_t *base)
{
    if (((message_packet_t *)base)->rendezvous)
        mgi_fragment_release((message_packet_t *)base);
}

/* There is always room, so a rail never waits for its reader. */
static mgi_status_t place(mgi_incoming_t *incoming)
{
    const message_header_t *header = (const message_header_t *)incoming->meta;
    if (incoming->meta_bytes < offsetof(message_header_t, spans) || incoming->placed)
        return MGI_ERR_CORRUPT;
    return (header->span_count ? mgi_spans_place : mgi_fragment_place)((net_peer_t *)incoming->flow,
                                                                       incoming);
}

static void commit(mgi_incoming_t *incoming)
{
    if (((const message_header_t *)incoming->meta)->span_count)
        mgi_spans_commit((net_peer_t *)incoming->flow, incoming);
    else
        mgi_fragment_commit((net_peer_t *)incoming->flow, incoming);
}

static void lose(mgi_flow_t *flow)
{
    const mgi_message_net_config_t *config = &((net_peer_t *)flow)->net->config;
    mgi_blame_rank(config->engine->peer_table, flow->rank, "was lost");
    config->lose(config->context, flow->rank);
}

/* ---- Lifetime ------------------------------------------------------------------------------- */

static mgi_status_t attach(mgi_message_net_t *net)
{
    const size_t rank_count = (size_t)net->config.engine->peer_table->rank_count;
    mgi_proxy_t *proxy;
    MGI_TRY(mgi_pool_new(&net->pool, net->service.flows, rank_count));
    MGI_TRY(mgi_pool_new(&net->pool, net->peers, rank_count));
    MGI_TRY(mgi_engine_proxy(net->config.engine, MGI_MESSAGE_PROXY, &proxy));
    mgi_proxy_lock(proxy);
    mgi_service_attach(&net->service, proxy);
    mgi_proxy_unlock(proxy);
    return MGI_OK;
}

mgi_status_t mgi_message_net_create(const mgi_message_net_config_t *config, mgi_message_net_t **out)
{
    static const mgi_service_ops_t ops = {sizeof(message_packet_t),
                                          progress,
                                          load,
                                          release,
                                          mgi_fragment_abandon_rma,
                                          place,
                                          .commit = commit,
                                          .abort = mgi_fragment_abort,
                                          .lose = lose};
    mgi_message_net_t *net = calloc(1, sizeof(*net));
    if (!net)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a messenger");
    net->service = (mgi_service_t){&ops, .number = config->number};
    net->config = *config;
    net->copier.ops = config->engine->gpu;
    const mgi_status_t status = attach(net);
    if (status == MGI_OK)
        *out = net;
    else
        mgi_message_net_destroy(net);
    return status;
}

void mgi_message_net_destroy(mgi_message_net_t *net)
{
    if (!net)
        return;
    if (net->service.proxy) {
        mgi_proxy_lock(net->service.proxy);
        mgi_service_detach(&net->service);
        mgi_proxy_unlock(net->service.proxy);
    }
    mgi_copier_release(&net->copier);
    mgi_pool_release(&net->pool);
    free(net);
}

static mgi_status_t add_replicas(net_peer_t *peer, int rank)
{
    const mgi_message_net_config_t *config = &peer->net->config;
    const mgi_peer_table_t *peer_table = config->engine->peer_table;
    const mgi_rank_t *own = &peer_table->ranks[peer_table->rank], *far = &peer_table->ranks[rank];
    MGI_TRY(mgi_pool_new(&peer->net->pool, peer->replicas,
                         (size_t)(own->endpoint_count * far->endpoint_count)));
    for (int a = own->first_endpoint; a < own->first_endpoint + own->endpoint_count; a++) {
        for (int b = far->first_endpoint; b < far->first_endpoint + far->endpoint_count; b++)
            peer->replicas[peer->replica_count++] = (replica_t){
                config->ring(config->context, a, b), .in = config->ring(config->context, b, a)};
    }
    return MGI_OK;
}

/*
 * Over TCP, UCX only emulates puts and gets. That is slower than sending, is open to anyone who can
 * reach its port, and in 1.13 and 1.22 aborts the process when a connection is reset.
 */
static void choose_rma(net_peer_t *peer, mgi_rail_list_t *rails)
{
    const mgi_message_net_config_t *config = &peer->net->config;
    const mgi_rail_hop_t *first = rails->items->path.hops;
    const mgi_nic_info_t *own = mgi_rail_nic(config->engine->peer_table, first->from);
    const mgi_nic_info_t *far = mgi_rail_nic(config->engine->peer_table, first->to);
    const bool is_rdma = own && own->rdma && far && far->rdma;
    const bool has_rma = config->rma == MGI_RMA_BY_RDMA ? is_rdma : config->rma == MGI_RMA_ALWAYS;
    peer->registers_sources = first->transport == MGI_TRANSPORT_UCX && (is_rdma || has_rma);
    for (mgi_rail_path_t *path; has_rma && peer->key_count < peer->fallback; peer->key_count++) {
        path = &rails->items[peer->key_count].path;
        if (path->hop_count > 1 || path->hops->transport != MGI_TRANSPORT_UCX)
            break;
        path->hops->has_rma = true;
    }
}

static mgi_status_t list_paths(net_peer_t *peer, const mgi_rail_list_t *rails, const double *shares)
{
    mgi_message_net_t *net = peer->net;
    _Atomic uint32_t *weights;
    MGI_TRY(mgi_pool_new(&net->pool, peer->paths, rails->count));
    MGI_TRY(mgi_pool_new(&net->pool, weights, rails->count));
    MGI_TRY(mgi_pool_new(&net->pool, peer->schedule.counters, rails->count));
    MGI_TRY(mgi_pool_new(&net->pool, peer->schedule.due, rails->count));
    peer->schedule.scheduler = net->config.scheduler;
    peer->schedule.weights = weights;
    for (uint32_t i = 0; i < rails->count; i++) {
        const mgi_rail_path_t *path = &rails->items[i].path;
        mgi_text_t name;
        mgi_rail_name(net->config.engine->peer_table, path, &name);
        peer->paths[i] = (struct listed_path){mgi_pool_format(&net->pool, "%s", name.data),
                                              path->hop_count > 1 ? MGI_PATH_RELAY : MGI_PATH_RAIL,
                                              path->hops->transport, shares[i]};
        if (!peer->paths[i].name)
            return MGI_ERR_NO_MEMORY;
        weights[i] = (uint32_t)(shares[i] * WHOLE_WEIGHT);
        if (!rails->items[i].is_spare && shares[i] > 1.01 * shares[peer->order.preferred])
            peer->order.preferred = i;
    }
    return MGI_OK;
}

mgi_status_t mgi_message_net_add(mgi_message_net_t *net, int rank, const mgi_rail_list_t *given,
                                 const double *shares, uint32_t fallback)
{
    mgi_rail_list_t rails = *given;
    net_peer_t *peer;
    MGI_TRY(mgi_pool_new(&net->pool, peer, 1));
    peer->net = net;
    peer->rail_count = rails.count;
    peer->fallback = fallback;
    TAILQ_INIT(&peer->driven);
    TAILQ_INIT(&peer->expected);
    choose_rma(peer, &rails);
    MGI_TRY(list_paths(peer, &rails, shares));
    MGI_TRY(add_replicas(peer, rank));
    mgi_proxy_lock(net->service.proxy);
    const mgi_status_t status = mgi_flow_open(&peer->flow, &net->service, rank, &rails);
    net->peers[rank] = peer;
    mgi_proxy_unlock(net->service.proxy);
    return status;
}

uint32_t mgi_message_net_count_unconnected(mgi_message_net_t *net)
{
    uint32_t count = 0;
    mgi_proxy_lock(net->service.proxy);
    for (int rank = 0; rank < net->config.engine->peer_table->rank_count; rank++) {
        const mgi_flow_t *flow = net->service.flows[rank];
        for (uint32_t i = 0; flow && i < flow->main_count; i++)
            count += !mgi_flow_rail(flow, i).is_up;
    }
    mgi_proxy_unlock(net->service.proxy);
    return count;
}

/* A peer that has keys to this rank's memory could use them until its connection ends. */
void mgi_message_net_drop(mgi_message_net_t *net, int rank)
{
    net_peer_t *peer = net->peers[rank];
    if (!peer)
        return;
    mgi_proxy_lock(net->service.proxy);
    for (uint32_t i = 0; peer->flow.rails && peer->registered_count && i < peer->key_count; i++)
        MGI_KEEPING_ERROR(mgi_set_error("it could still write to a message that has failed");
                          mgi_rail_close(peer->flow.rails[i].rail));
    mgi_flow_close(&peer->flow);
    mgi_proxy_unlock(net->service.proxy);
}

/* ---- Progress and status -------------------------------------------------------------------- */

void mgi_message_net_post(mgi_message_net_t *net, int rank)
{
    net_peer_t *peer = net->peers[rank];
    peer->has_post = true;
    net->pending[rank / 64] |= UINT64_C(1) << rank % 64;
}

bool mgi_message_net_progress(mgi_message_net_t *net, bool force)
{
    mgi_proxy_t *proxy = net->service.proxy;
    if (force)
        mgi_proxy_lock(proxy);
    else if (!mgi_proxy_try_lock(proxy))
        return false;
    const bool moved = mgi_proxy_progress(proxy);
    mgi_proxy_unlock(proxy);
    return moved;
}

bool mgi_message_net_needs_thread(const mgi_message_net_t *net)
{
    return mgi_proxy_needs_driver(net->service.proxy);
}

bool mgi_message_net_has_delivered(mgi_message_net_t *net, int rank)
{
    net_peer_t *peer = net->peers[rank];
    mgi_proxy_lock(net->service.proxy);
    bool has_delivered = peer->order.in_flight + peer->order.waiting == 0;
    for (uint32_t i = 0; i < peer->replica_count; i++)
        has_delivered &= peer->replicas[i].sent == peer->replicas[i].out->filled;
    has_delivered |= !peer->flow.rails;
    if (!has_delivered)
        mgi_flow_ping(&peer->flow);
    mgi_proxy_unlock(net->service.proxy);
    return has_delivered;
}

bool mgi_message_net_describe(mgi_message_net_t *net, int rank, size_t index,
                              mgi_path_stats_t *stats)
{
    net_peer_t *peer = net->peers[rank];
    double bytes = 0, windows = 0;
    mgi_proxy_lock(net->service.proxy);
    if (peer->flow.rails)
        note_fallback(peer);
    const bool exists = index < (peer->has_fallen_back ? peer->rail_count : peer->fallback);
    for (uint32_t i = 0; i < peer->rail_count; i++) {
        bytes += (double)peer->schedule.counters[i].bytes;
        windows += peer->flow.rails ? (double)mgi_flow_rail(&peer->flow, i).window_bytes : 0;
    }
    if (exists) {
        const mgi_rail_counters_t *counters = &peer->schedule.counters[index];
        const mgi_rail_state_t rail = peer->flow.rails ? mgi_flow_rail(&peer->flow, (uint32_t)index)
                                                       : (mgi_rail_state_t){.is_failing = true};
        stats->kind = peer->paths[index].kind;
        stats->name = peer->paths[index].name;
        stats->transport = mgi_transport_name(peer->paths[index].transport);
        stats->planned_share = peer->paths[index].planned_share;
        stats->weight = windows > 0 ? (double)rail.window_bytes / windows : stats->planned_share;
        stats->bytes = counters->bytes;
        stats->share = stats->bytes ? (double)stats->bytes / bytes : 0;
        stats->batches = counters->batches;
        stats->batches_in_flight =
            counters->batches - mgi_min(counters->delivered_batches, counters->batches);
        stats->resent_bytes = counters->resent_bytes;
        stats->is_down = !rail.is_up && rail.is_failing;
    }
    mgi_proxy_unlock(net->service.proxy);
    return exists;
}
