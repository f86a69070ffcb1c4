/* Splits a large buffer into fragments, as rails have room for them. */
#include "message/net/peer.h"

/* Buffers take turns of this size, so that a short one does not wait behind a long one. */
#define TURN_BYTES (UINT64_C(4) << 20)
#define MIN_FRAGMENT_BYTES 16384U

/* A smaller buffer is not worth splitting among rails, or registering. */
#define SHARED_BYTES 65536U

static bool is_staged(const mgi_rendezvous_t *self, const mgi_rail_path_t *path)
{
    return self->gpu != MGI_CPU && !(self->is_direct && path->hops->from.mode == MGI_MODE_GPU);
}

static void notify(const net_peer_t *peer, const mgi_rendezvous_t *self)
{
    peer->net->config.notify(peer->net->config.context, self->own_endpoint, self->far_endpoint);
}

/* ---- Registering --------------------------------------------------------------------------- */

/*
 * Calls CUDA, so the proxy's lock must not be held. A buffer that cannot be registered is staged.
 */
static void register_gpu_memory(const mgi_message_net_t *net, mgi_rendezvous_t *self)
{
    const mgi_message_net_config_t *config = &net->config;
    mgi_engine_t *engine = config->engine;
    if (self->gpu == MGI_CPU || self->is_direct || !config->is_nic_direct ||
        self->gpu != mgi_peer_table_only_gpu(engine->peer_table))
        return;
    for (size_t i = 0; i < config->gpu_memory_count; i++)
        self->is_direct |= (uintptr_t)self->buffer - (uintptr_t)config->gpu_memory[i].iov_base <
                           config->gpu_memory[i].iov_len;
    if (self->is_direct || self->bytes < SHARED_BYTES || engine->gpu->enter(self->gpu) != MGI_OK)
        return;
    self->region = (mgi_gpu_region_t){NULL, {self->buffer, self->bytes}, MGI_MODE_GPU};
    if (!(self->is_direct = mgi_ucx_register(&engine->ucx, &self->region) == MGI_OK)) {
        mgi_ucx_deregister(&engine->ucx, &self->region);
        self->region.memory.iov_len = 0;
    }
    engine->gpu->leave();
}

static void deregister_gpu_memory(mgi_engine_t *engine, mgi_rendezvous_t *self)
{
    self->is_direct = false;
    if (self->region.memory.iov_len == 0)
        return;
    const bool has_entered = engine->gpu->enter(self->gpu) == MGI_OK;
    mgi_ucx_deregister(&engine->ucx, &self->region);
    self->region.memory.iov_len = 0;
    if (has_entered)
        engine->gpu->leave();
}

uint32_t mgi_rendezvous_key_count(const mgi_message_net_t *net, int rank)
{
    return net->peers[rank]->key_count;
}

static void deregister(mgi_rendezvous_t *self)
{
    for (uint32_t i = 0; i < MGI_MAX_DIRECT_RAILS; i++) {
        if (self->registrations[i])
            mgi_ucx_deregister_memory(self->registered_on[i], self->registrations[i]);
        self->registrations[i] = NULL;
    }
}

/* A rail that has never connected gets no key. */
bool mgi_rendezvous_register(mgi_message_net_t *net, mgi_rendezvous_t *self, mgi_memory_key_t *keys)
{
    net_peer_t *peer = net->peers[self->rank];
    mgi_status_t status = MGI_OK;
    mgi_proxy_lock(net->service.proxy);
    for (uint32_t i = 0; peer->flow.rails && i < peer->key_count && status == MGI_OK; i++) {
        if (!(self->registered_on[i] = mgi_flow_rail(&peer->flow, i).context))
            continue;
        status = mgi_ucx_register_memory(self->registered_on[i], self->buffer, self->bytes,
                                         &self->registrations[i], &keys[i]);
        self->is_registered = status == MGI_OK;
    }
    if (!self->is_registered)
        deregister(self);
    peer->registered_count += self->is_registered;
    mgi_proxy_unlock(net->service.proxy);
    return self->is_registered;
}

/* UCX registers memory as writable, and so cannot send from a constant or a read-only mapping. */
static void check_source(mgi_rendezvous_t *self, const mgi_ucx_context_t *context)
{
    mgi_memory_key_t unused;
    if (self->is_get || self->gpu != MGI_CPU || self->is_registered || self->registrations[0] ||
        self->is_copied || !context)
        return;
    self->registered_on[0] = context;
    if ((self->is_copied = mgi_ucx_register_memory(context, self->buffer, self->bytes,
                                                   &self->registrations[0], &unused) != MGI_OK))
        self->rma_rails = 0;
}

/* ---- Starting and ending ------------------------------------------------------------------- */

void mgi_rendezvous_expect(mgi_message_net_t *net, mgi_rendezvous_t *self)
{
    register_gpu_memory(net, self);
    mgi_proxy_lock(net->service.proxy);
    self->state = MGI_RENDEZVOUS_EXPECTED;
    TAILQ_INSERT_TAIL(&net->peers[self->rank]->expected, self, entry);
    mgi_proxy_unlock(net->service.proxy);
}

void mgi_rendezvous_drive(mgi_message_net_t *net, mgi_rendezvous_t *self)
{
    net_peer_t *peer = net->peers[self->rank];
    register_gpu_memory(net, self);
    for (uint32_t i = 0; self->keys && i < peer->key_count; i++)
        self->rma_rails |= (uint32_t)(self->keys[i].length != 0) << i;
    mgi_proxy_lock(net->service.proxy);
    if (TAILQ_EMPTY(&peer->driven))
        peer->schedule.bytes = 0;
    self->state = MGI_RENDEZVOUS_DRIVEN;
    TAILQ_INSERT_TAIL(&peer->driven, self, entry);
    mgi_peer_note_work(peer);
    mgi_proxy_unlock(net->service.proxy);
}

static mgi_rendezvous_t **rendezvous_of(const mgi_incoming_t *incoming)
{
    return (mgi_rendezvous_t **)incoming->state;
}

static bool is_for_rendezvous(const mgi_incoming_t *incoming, const void *rendezvous)
{
    return *rendezvous_of(incoming) == rendezvous;
}

static void cancel_packets(mgi_flow_t *flow, const mgi_rendezvous_t *self)
{
    for (uint32_t slot = 0; self->packets && slot < flow->packet_count; slot++) {
        if (((message_packet_t *)flow->packets[slot])->rendezvous == self)
            mgi_packet_cancel(flow->packets[slot]);
    }
}

void mgi_rendezvous_release(mgi_message_net_t *net, mgi_rendezvous_t *self,
                            const mgi_abandoned_t *abandoned)
{
    net_peer_t *peer = net->peers[self->rank];
    mgi_flow_t *flow = &peer->flow;
    mgi_proxy_lock(net->service.proxy);
    for (uint32_t i = 0; abandoned && flow->rails && i < peer->key_count; i++) {
        if (abandoned->generations[i] == mgi_flow_rail(flow, i).generation)
            MGI_KEEPING_ERROR(mgi_set_error("it still held part of a message that had ended");
                              mgi_rail_close(flow->rails[i].rail));
    }
    cancel_packets(flow, self);
    if (self->incoming_fragments)
        mgi_flow_cancel_incoming(flow, is_for_rendezvous, self);
    if (self->state != MGI_RENDEZVOUS_IDLE)
        TAILQ_REMOVE(self->state == MGI_RENDEZVOUS_DRIVEN ? &peer->driven : &peer->expected, self,
                     entry);
    self->state = MGI_RENDEZVOUS_IDLE;
    self->packets = 0;
    peer->registered_count -= self->is_registered;
    self->is_registered = false;
    deregister(self);
    mgi_proxy_unlock(net->service.proxy);
    deregister_gpu_memory(net->config.engine, self);
}

/* ---- Sending ------------------------------------------------------------------------------- */

/* If no working rail can put and get, a put becomes a send, and a get is marked as stranded. */
static void check_rma_rails(net_peer_t *peer, mgi_rendezvous_t *self)
{
    mgi_flow_t *flow = &peer->flow;
    bool has_other = false;
    for (uint32_t i = 0; i < flow->rail_count; i++) {
        const mgi_rail_state_t rail = mgi_flow_rail(flow, i);
        if ((self->rma_rails >> i & 1) &&
            (rail.is_up || (!rail.is_failing && i < flow->main_count)))
            return;
        has_other |= rail.is_up;
    }
    if (!has_other)
        return;
    if (self->is_get) {
        self->is_stranded = true;
        notify(peer, self);
        return;
    }
    self->rma_rails = 0;
    for (uint32_t slot = 0; slot < flow->packet_count; slot++) {
        message_packet_t *packet = (message_packet_t *)flow->packets[slot];
        if (packet->rendezvous == self && packet->base.state == MGI_PACKET_WAITING) {
            packet->base.is_rma = false;
            packet->base.allowed_rails = MGI_ALL_RAILS;
        }
    }
}

/* A rail's share of a short buffer is its share of all windows, and so of the rate. */
static uint64_t fragment_bytes(const mgi_flow_t *flow, uint32_t rail, const mgi_rendezvous_t *self)
{
    const uint64_t window = mgi_flow_rail(flow, rail).window_bytes;
    uint64_t windows = 0, bytes = MGI_MAX_SEGMENT_BYTES;
    for (uint32_t i = 0; i < flow->rail_count; i++) {
        if (i == rail || !flow->rails[i].is_spare || flow->rails[i].is_wanted)
            windows += mgi_flow_rail(flow, i).window_bytes;
    }
    if (windows > window && self->bytes > SHARED_BYTES) {
        const double share = (double)window / (double)windows;
        bytes = mgi_min(window / 4, (uint64_t)((double)self->bytes * share / 2));
        bytes = mgi_min(mgi_round_up(mgi_max(bytes, 1), MIN_FRAGMENT_BYTES), MGI_MAX_SEGMENT_BYTES);
    }
    return mgi_min(bytes, self->bytes - self->posted_bytes);
}

static bool send_fragment(net_peer_t *peer, mgi_rendezvous_t *self)
{
    message_packet_t *packet = (message_packet_t *)mgi_packet_prepare(&peer->flow);
    if (!packet)
        return false;
    for (uint32_t i = 0; peer->registers_sources && i < peer->flow.rail_count; i++)
        check_source(self, mgi_flow_rail(&peer->flow, i).context);
    packet->base.schedule = &peer->schedule;
    packet->base.is_rma = self->rma_rails;
    packet->base.allowed_rails = self->rma_rails ? self->rma_rails : MGI_ALL_RAILS;
    const uint32_t rail = mgi_packet_choose_rail(&packet->base);
    if (rail == MGI_NONE)
        return false;
    const uint64_t offset = self->posted_bytes;
    packet->base.bytes = packet->base.payload_bytes = fragment_bytes(&peer->flow, rail, self);
    packet->base.batches = 1;
    packet->rendezvous = self;
    packet->header.span_count = 0;
    packet->header.fragment =
        (fragment_t){self->name, offset, (uint32_t)self->far_endpoint, !self->keys};
    self->posted_bytes += packet->base.bytes;
    self->packets++;
    mgi_packet_send(&packet->base, rail);
    if (self->posted_bytes / TURN_BYTES != offset / TURN_BYTES) {
        TAILQ_REMOVE(&peer->driven, self, entry);
        TAILQ_INSERT_TAIL(&peer->driven, self, entry);
    }
    return true;
}

bool mgi_fragments_progress(net_peer_t *peer)
{
    mgi_rendezvous_t *self;
    TAILQ_FOREACH (self, &peer->driven, entry) {
        if (self->rma_rails && !self->is_stranded)
            check_rma_rails(peer, self);
        if (self->posted_bytes < self->bytes && self->failure == MGI_OK && !self->is_stranded)
            return send_fragment(peer, self);
    }
    return false;
}

void mgi_fragment_load(message_packet_t *packet, mgi_outgoing_t *outgoing)
{
    const mgi_packet_t *base = &packet->base;
    net_peer_t *peer = (net_peer_t *)base->flow;
    mgi_rendezvous_t *self = packet->rendezvous;
    const uint64_t offset = packet->header.fragment.offset;
    char *from = self->buffer + offset;
    if (base->is_rma) {
        outgoing->rma = (mgi_rma_t){!self->is_get, from, self->far_address + offset, base->bytes,
                                    &self->keys[base->rail]};
        return;
    }
    outgoing->meta_bytes = offsetof(message_header_t, fragment) + sizeof(fragment_t);
    memcpy(outgoing->meta, &packet->header, outgoing->meta_bytes);
    if (self->is_copied || is_staged(self, mgi_flow_rail(base->flow, base->rail).path)) {
        char *copy = mgi_rail_buffer(base->flow->rails[base->rail].rail, true);
        const mgi_status_t status =
            copy ? mgi_copier_copy(&peer->net->copier, self->gpu, copy, from, base->bytes)
                 : MGI_ERR_NO_MEMORY;
        /* The packet is sent with no segment, and the peer ignores it. */
        if (status != MGI_OK) {
            self->failure = status;
            notify(peer, self);
            return;
        }
        from = copy;
    }
    outgoing->segments[outgoing->segment_count++] = (struct iovec){from, base->bytes};
}

void mgi_fragment_release(const message_packet_t *packet)
{
    net_peer_t *peer = (net_peer_t *)packet->base.flow;
    mgi_rendezvous_t *self = packet->rendezvous;
    self->packets--;
    if (self->failure != MGI_OK || self->done_bytes + packet->base.bytes < self->bytes) {
        self->done_bytes += self->failure == MGI_OK ? packet->base.bytes : 0;
        return;
    }
    TAILQ_REMOVE(&peer->driven, self, entry);
    self->state = MGI_RENDEZVOUS_IDLE;
    self->done_bytes = self->bytes;
    notify(peer, self);
}

void mgi_fragment_abandon_rma(mgi_packet_t *packet, uint32_t generation)
{
    ((message_packet_t *)packet)->rendezvous->abandoned.generations[packet->rail] = generation;
}

/* ---- Receiving ----------------------------------------------------------------------------- */

/* An unexpected fragment belongs to a message that has failed here, and is dropped. */
mgi_status_t mgi_fragment_place(net_peer_t *peer, mgi_incoming_t *incoming)
{
    const fragment_t *fragment = &((const message_header_t *)incoming->meta)->fragment;
    struct iovec *segment = incoming->segments;
    mgi_rendezvous_t *self;
    if (incoming->meta_bytes != offsetof(message_header_t, fragment) + sizeof(*fragment) ||
        incoming->segment_count > 1)
        return MGI_ERR_CORRUPT;
    TAILQ_FOREACH (self, &peer->expected, entry) {
        if (self->name == fragment->rendezvous &&
            (uint32_t)self->own_endpoint == fragment->endpoint)
            break;
    }
    incoming->placed = incoming->segment_count;
    if (!self || incoming->segment_count == 0)
        return MGI_OK;
    if (fragment->offset > self->bytes || segment->iov_len > self->bytes - fragment->offset)
        return MGI_ERR_CORRUPT;
    if (!(segment->iov_base = is_staged(self, mgi_rail_path(incoming->rail))
                                  ? mgi_rail_buffer(incoming->rail, false)
                                  : self->buffer + fragment->offset))
        return MGI_ERR_NO_MEMORY;
    *rendezvous_of(incoming) = self;
    self->incoming_fragments++;
    return MGI_OK;
}

void mgi_fragment_commit(net_peer_t *peer, mgi_incoming_t *incoming)
{
    const fragment_t *fragment = &((const message_header_t *)incoming->meta)->fragment;
    const struct iovec segment = incoming->segments[0];
    mgi_rendezvous_t *self = *rendezvous_of(incoming);
    if (!self)
        return;
    mgi_fragment_abort(incoming);
    const mgi_status_t status =
        is_staged(self, mgi_rail_path(incoming->rail))
            ? mgi_copier_copy(&peer->net->copier, self->gpu, self->buffer + fragment->offset,
                              segment.iov_base, segment.iov_len)
        : self->gpu != MGI_CPU ? peer->net->copier.ops->flush_remote_writes(self->gpu)
                               : MGI_OK;
    if (status != MGI_OK)
        self->failure = status;
    self->done_bytes += fragment->is_counted ? segment.iov_len : 0;
    notify(peer, self);
}

void mgi_fragment_abort(mgi_incoming_t *incoming)
{
    if (*rendezvous_of(incoming))
        (*rendezvous_of(incoming))->incoming_fragments--;
    *rendezvous_of(incoming) = NULL;
}
