/* Replicates rings to a remote rank. Bytes stay in the sender's ring until they are consumed. */
#include "message/net/peer.h"

static const mgi_rank_t *rank_of(const net_peer_t *peer, bool is_own)
{
    const mgi_peer_table_t *peer_table = peer->net->config.engine->peer_table;
    return &peer_table->ranks[is_own ? peer_table->rank : peer->flow.rank];
}

/* Returns NULL if the endpoints are not this pair's. */
static replica_t *replica_of(const net_peer_t *peer, int own_endpoint, int far_endpoint)
{
    const mgi_rank_t *own = rank_of(peer, true), *far = rank_of(peer, false);
    const int a = own_endpoint - own->first_endpoint, b = far_endpoint - far->first_endpoint;
    return a < 0 || a >= own->endpoint_count || b < 0 || b >= far->endpoint_count
               ? NULL
               : &peer->replicas[a * far->endpoint_count + b];
}

/* ---- Sending ------------------------------------------------------------------------------- */

/* Returns whether the replica had anything to send. */
static bool add_span(const net_peer_t *peer, uint32_t index, message_packet_t *packet)
{
    const uint64_t ring_bytes = peer->net->config.ring_bytes;
    const mgi_rank_t *far = rank_of(peer, false);
    replica_t *replica = &peer->replicas[index];
    const uint64_t consumed = replica->in->consumed;
    const uint64_t bytes = mgi_min(
        mgi_min(replica->out->filled - replica->sent, ring_bytes - replica->sent % ring_bytes),
        MGI_MAX_SEGMENT_BYTES - packet->base.payload_bytes);
    if (bytes == 0 && consumed - replica->reported < mgi_longest_entry(ring_bytes))
        return false;
    packet->header.spans[packet->header.span_count++] =
        (span_t){(uint16_t)(rank_of(peer, true)->first_endpoint + (int)index / far->endpoint_count),
                 (uint16_t)(far->first_endpoint + (int)index % far->endpoint_count),
                 (uint32_t)bytes, replica->sent, consumed};
    packet->base.payload_bytes += bytes;
    replica->sent += bytes;
    replica->reported = consumed;
    return true;
}

bool mgi_spans_progress(net_peer_t *peer)
{
    message_packet_t *packet =
        peer->has_post ? (message_packet_t *)mgi_packet_prepare(&peer->flow) : NULL;
    if (!packet)
        return false;
    packet->base.schedule = &peer->schedule;
    packet->base.order = &peer->order;
    packet->base.is_urgent = true;
    const uint32_t rail = mgi_packet_choose_rail(&packet->base);
    if (rail == MGI_NONE)
        return false;
    peer->has_post = false;
    packet->rendezvous = NULL;
    packet->header.span_count = 0;
    for (uint32_t quiet = 0; quiet < peer->replica_count;) {
        if (packet->header.span_count == SPANS_EACH_PACKET ||
            packet->base.payload_bytes == MGI_MAX_SEGMENT_BYTES) {
            peer->has_post = true;
            break;
        }
        peer->next_replica = (peer->next_replica + 1) % peer->replica_count;
        quiet = add_span(peer, peer->next_replica, packet) ? 0 : quiet + 1;
    }
    if (packet->header.span_count)
        mgi_packet_send(&packet->base, rail);
    return packet->header.span_count;
}

/*
 * A resend goes from a copy. An earlier attempt may have arrived, and its part of the ring been
 * reused since. The peer drops such a duplicate, but the send must not race with the ring's writer.
 */
void mgi_spans_load(message_packet_t *packet, mgi_outgoing_t *outgoing)
{
    const net_peer_t *peer = (const net_peer_t *)packet->base.flow;
    const span_t *end = packet->header.spans + packet->header.span_count;
    char *copy = packet->base.attempt > 1
                     ? mgi_rail_buffer(peer->flow.rails[packet->base.rail].rail, true)
                     : NULL;
    outgoing->meta_bytes = (uint32_t)((const char *)end - (char *)&packet->header);
    memcpy(outgoing->meta, &packet->header, outgoing->meta_bytes);
    for (const span_t *span = packet->header.spans; span < end; span++) {
        mgi_message_ring_t *ring = replica_of(peer, span->source, span->destination)->out;
        char *from = mgi_ring_at(ring, peer->net->config.ring_bytes, span->position);
        if (copy && span->position >= ring->consumed)
            memcpy(copy, from, span->bytes);
        else if (copy)
            memset(copy, 0, span->bytes);
        if (span->bytes)
            outgoing->segments[outgoing->segment_count++] =
                (struct iovec){copy ? copy : from, span->bytes};
        copy = copy ? copy + span->bytes : NULL;
    }
}

/* ---- Receiving ----------------------------------------------------------------------------- */

mgi_status_t mgi_spans_place(net_peer_t *peer, mgi_incoming_t *incoming)
{
    const message_header_t *header = (const message_header_t *)incoming->meta;
    const uint64_t ring_bytes = peer->net->config.ring_bytes;
    if (header->span_count > SPANS_EACH_PACKET ||
        incoming->meta_bytes !=
            offsetof(message_header_t, spans) + header->span_count * sizeof(span_t))
        return MGI_ERR_CORRUPT;
    for (const span_t *span = header->spans; span < header->spans + header->span_count; span++) {
        const replica_t *replica = replica_of(peer, span->destination, span->source);
        uint64_t due = replica ? replica->in->filled : 0;
        for (const span_t *earlier = header->spans; earlier < span; earlier++)
            due += earlier->source == span->source && earlier->destination == span->destination
                       ? earlier->bytes
                       : 0;
        if (!replica || span->position != due || span->bytes % MGI_LINE_BYTES ||
            due + span->bytes > replica->in->consumed + ring_bytes ||
            due % ring_bytes + span->bytes > ring_bytes || span->consumed > replica->sent)
            return MGI_ERR_CORRUPT;
        if (span->bytes == 0)
            continue;
        if (incoming->placed == incoming->segment_count ||
            incoming->segments[incoming->placed].iov_len != span->bytes)
            return MGI_ERR_CORRUPT;
        incoming->segments[incoming->placed++].iov_base = mgi_ring_at(replica->in, ring_bytes, due);
    }
    return incoming->placed == incoming->segment_count ? MGI_OK : MGI_ERR_CORRUPT;
}

void mgi_spans_commit(const net_peer_t *peer, const mgi_incoming_t *incoming)
{
    const message_header_t *header = (const message_header_t *)incoming->meta;
    const mgi_message_net_config_t *config = &peer->net->config;
    for (const span_t *span = header->spans; span < header->spans + header->span_count; span++) {
        const replica_t *replica = replica_of(peer, span->destination, span->source);
        if (span->consumed > replica->out->consumed)
            replica->out->consumed = span->consumed;
        if (span->position + span->bytes > replica->in->filled)
            replica->in->filled = span->position + span->bytes;
        config->notify(config->context, span->destination, span->source);
    }
}
