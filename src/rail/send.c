/* Sends packets, and keeps each until it is acknowledged. */
#include "rail/proxy.h"

#include <stdlib.h>

/* The rest of MGI_MAX_IN_FLIGHT is reserved for urgent packets. */
#define MAX_BULK_IN_FLIGHT 48U

/* With this many unanswered, even an urgent packet asks for an acknowledgement. */
#define PACKETS_EACH_ACK 16U

#define SHORTEST_PROBE_NS MGI_NS_PER_MS
#define LONGEST_PROBE_NS (100 * MGI_NS_PER_MS)
#define PROBE_DIVISOR 32

static mgi_sent_t *sent_at(mgi_rail_io_t *io, uint32_t number)
{
    return &io->in_flight[number % MGI_MAX_IN_FLIGHT];
}

bool mgi_rail_has_room(const mgi_packet_t *packet, const mgi_rail_t *rail)
{
    const mgi_rail_io_t *io = rail->io;
    if (!rail->is_up || io->conn->is_sending)
        return false;
    if (packet->is_urgent)
        return io->sent - io->retired < MGI_MAX_IN_FLIGHT;
    return io->sent - io->retired < MAX_BULK_IN_FLIGHT && io->rma_mask != UINT32_MAX &&
           (packet->flow->rail_count == 1 || mgi_window_has_room(&io->window));
}

/* ---- A packet's states --------------------------------------------------------------------- */

static bool add_packet(mgi_flow_t *flow)
{
    if (!flow->packets && !(flow->packets = calloc(MGI_MAX_SLOTS, sizeof(mgi_packet_t *))))
        return false;
    if (!(flow->free = calloc(1, flow->service->ops->packet_bytes)))
        return false;
    flow->free->flow = flow;
    flow->free->slot = flow->packet_count;
    flow->packets[flow->packet_count++] = flow->free;
    return true;
}

mgi_packet_t *mgi_packet_prepare(mgi_flow_t *flow)
{
    if (flow->paused_at || flow->in_use >= flow->limit || (!flow->free && !add_packet(flow)))
        return NULL;
    mgi_packet_t *packet = flow->free;
    *packet = (mgi_packet_t){
        .allowed_rails = MGI_ALL_RAILS, .next = packet->next, .flow = flow, .slot = packet->slot};
    return packet;
}

static void leave_state(mgi_packet_t *packet)
{
    mgi_flow_t *flow = packet->flow;
    const bool is_waiting = packet->state == MGI_PACKET_WAITING;
    if (packet->order)
        --*(is_waiting ? &packet->order->waiting : &packet->order->in_flight);
    if (!is_waiting) {
        flow->in_flight--;
        return;
    }
    mgi_packet_t **link = &flow->waiting;
    while (*link != packet)
        link = &(*link)->next;
    *link = packet->next;
    flow->service->proxy->waiting--;
}

static void free_packet(mgi_packet_t *packet)
{
    mgi_flow_t *flow = packet->flow;
    leave_state(packet);
    packet->state = MGI_PACKET_FREE;
    if (packet == &flow->probe)
        return;
    packet->next = flow->free;
    flow->free = packet;
    /*
     * With nothing to resend, no probe is needed: the next packet will show whether there is room.
     */
    if (--flow->in_use == 0 && flow->paused_at) {
        flow->paused_at = 0;
        flow->epoch++;
    }
}

/* Waiting packets are kept in the order of their first transmission. */
static void requeue(mgi_packet_t *packet, bool was_lost)
{
    mgi_flow_t *flow = packet->flow;
    mgi_packet_t **link = &flow->waiting;
    if (packet == &flow->probe) {
        free_packet(packet);
        return;
    }
    leave_state(packet);
    while (*link && (*link)->serial < packet->serial)
        link = &(*link)->next;
    packet->next = *link;
    *link = packet;
    packet->state = MGI_PACKET_WAITING;
    packet->was_lost = was_lost;
    if (packet->order)
        packet->order->waiting++;
    flow->service->proxy->waiting++;
}

/* ---- Sending ------------------------------------------------------------------------------- */

static void transmit(mgi_rail_t *rail, size_t segment_count)
{
    mgi_rail_io_t *io = rail->io;
    io->out_header.acked = io->read;
    io->out_header.refused = io->refused;
    io->out_header.flags |= io->owes_ping ? MGI_WANTS_ACK : 0;
    io->out_segments[0] = (struct iovec){&io->out_header, sizeof(io->out_header)};
    io->out_segment_count = (uint32_t)segment_count;
    io->owes_ack = io->owes_ping = false;
    rail->said_at = rail->proxy->now;
    free(io->spill);
    io->spill = NULL;
    io->conn->ops->send(io->conn, io->out_segments, segment_count);
}

bool mgi_rail_answer(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    if (!io || (!io->owes_ack && !io->owes_ping) || io->conn->is_sending)
        return false;
    io->out_header = (mgi_packet_header_t){0};
    transmit(rail, 1);
    return true;
}

static void send_loaded(mgi_rail_t *rail, const mgi_packet_t *packet, const mgi_outgoing_t *loaded)
{
    mgi_rail_io_t *io = rail->io;
    const mgi_flow_t *flow = packet->flow;
    const bool is_probe = packet == &flow->probe;
    const bool wants_ack = !packet->is_urgent || is_probe || flow->in_use >= flow->limit ||
                           (io->sent - io->acked) % PACKETS_EACH_ACK == 0;
    io->out_header = (mgi_packet_header_t){
        .flags = (uint16_t)((wants_ack ? MGI_WANTS_ACK : 0) | (is_probe ? MGI_IS_PROBE : 0)),
        .slot = (uint16_t)packet->slot,
        .serial = is_probe ? 1 : packet->serial,
        .service = flow->service->number,
        .attempt = packet->attempt,
        .epoch = flow->epoch,
        .meta_bytes = (uint16_t)loaded->meta_bytes,
        .segment_count = (uint16_t)loaded->segment_count};
    for (uint32_t i = 0; i < loaded->segment_count; i++)
        memcpy(loaded->meta + loaded->meta_bytes + i * sizeof(uint32_t),
               &(uint32_t){(uint32_t)loaded->segments[i].iov_len}, sizeof(uint32_t));
    const size_t table_bytes = mgi_table_bytes(&io->out_header);
    io->out_segments[1] = (struct iovec){loaded->meta, table_bytes};
    transmit(rail, table_bytes ? 2 + loaded->segment_count : 1);
}

void mgi_packet_send(mgi_packet_t *packet, uint32_t index)
{
    mgi_flow_t *flow = packet->flow;
    mgi_rail_t *rail = flow->rails[index].rail;
    mgi_proxy_t *proxy = rail->proxy;
    mgi_rail_io_t *io = rail->io;
    mgi_outgoing_t loaded = {io->out_table.bytes, .segments = io->out_segments + 2};
    if (packet->state == MGI_PACKET_WAITING) {
        leave_state(packet);
    } else if (packet != &flow->probe) {
        flow->free = packet->next;
        flow->in_use++;
        packet->serial = ++flow->serial;
    }
    if (packet->schedule)
        mgi_schedule_count(packet, index);
    if (packet->order) {
        packet->order->current = index;
        packet->order->in_flight++;
    }
    flow->in_flight++;
    packet->state = MGI_PACKET_IN_FLIGHT;
    packet->rail = index;
    packet->attempt++;
    if (packet != &flow->probe)
        flow->service->ops->load(packet, &loaded);

    const uint64_t bytes = packet->is_urgent ? 0 : packet->bytes;
    const mgi_sent_t sent = {packet, bytes, proxy->now,
                             .had_little_room = mgi_window_add(&io->window, bytes)};
    if (loaded.rma.key) {
        const uint32_t number = (uint32_t)__builtin_ctz(~io->rma_mask);
        io->rmas[number] = sent;
        io->rma_mask |= 1U << number;
        io->conn->ops->rma(io->conn, number, &loaded.rma);
    } else {
        *sent_at(io, io->sent++) = sent;
        send_loaded(rail, packet, &loaded);
    }
    if (!io->full_since && !packet->is_urgent && !mgi_rail_has_room(packet, rail))
        io->full_since = proxy->now;
    mgi_proxy_look_by(proxy, mgi_after_ms(proxy->now, mgi_ping_ms(proxy->engine)));
}

static bool try_send(mgi_packet_t *packet)
{
    const uint32_t rail = mgi_packet_choose_rail(packet);
    if (rail != MGI_NONE)
        mgi_packet_send(packet, rail);
    return rail != MGI_NONE;
}

/*
 * After a refusal, nothing is resent until all packets in flight have been acknowledged or refused.
 */
bool mgi_flow_resend(mgi_flow_t *flow)
{
    mgi_proxy_t *proxy = flow->service->proxy;
    bool moved = false;
    if (flow->paused_at && flow->in_flight == 0 && proxy->now < flow->probe_at)
        mgi_proxy_look_by(proxy, flow->probe_at);
    if (flow->paused_at)
        return flow->in_flight == 0 && proxy->now >= flow->probe_at && try_send(&flow->probe);
    for (mgi_packet_t *packet = flow->waiting, *next; packet && flow->in_flight < flow->limit;
         packet = next) {
        next = packet->next;
        moved |= try_send(packet);
    }
    return moved;
}

/* ---- Acknowledgements ---------------------------------------------------------------------- */

/* Returns false if the header acknowledges packets that were not sent. */
bool mgi_rail_take_acks(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    const mgi_packet_header_t *header = &io->in_header;
    if (header->acked - io->acked > io->sent - io->acked)
        return false;
    for (; io->acked != header->acked; io->acked++)
        sent_at(io, io->acked)->is_refused = header->refused >> (header->acked - 1 - io->acked) & 1;
    return true;
}

static void pause_flow(mgi_flow_t *flow)
{
    const uint64_t now = flow->service->proxy->now;
    flow->paused_at = flow->paused_at ? flow->paused_at : now;
    flow->probe_at = now + mgi_min(SHORTEST_PROBE_NS + (now - flow->paused_at) / PROBE_DIVISOR,
                                   LONGEST_PROBE_NS);
    flow->limit = 1;
}

static void settle(mgi_rail_t *rail, const mgi_sent_t *sent)
{
    mgi_rail_io_t *io = rail->io;
    const uint64_t now = rail->proxy->now;
    mgi_packet_t *packet = sent->packet;
    io->window.in_flight_bytes -= sent->bytes;
    io->stalled_ns += io->full_since ? now - io->full_since : 0;
    io->full_since = 0;
    if (!packet)
        return;
    mgi_flow_t *flow = packet->flow;
    if (sent->is_refused) {
        if (packet != &flow->probe || flow->paused_at)
            pause_flow(flow);
        requeue(packet, false);
        return;
    }
    flow->rails[packet->rail].accepted_generation = rail->generation;
    if (packet == &flow->probe) {
        flow->epoch += flow->paused_at != 0;
        flow->paused_at = 0;
    } else {
        if (sent->bytes)
            mgi_window_fit(&io->window, sent->bytes, sent->had_little_room, now - sent->sent_at);
        if (packet->schedule && !packet->is_urgent)
            packet->schedule->counters[packet->rail].delivered_batches += packet->batches;
        flow->limit += flow->limit < MGI_MAX_SLOTS;
        flow->service->ops->release(packet);
    }
    free_packet(packet);
}

static bool is_leaving(const mgi_rail_io_t *io, uint32_t number)
{
    return number + 1 == io->sent && io->conn->is_sending && io->out_header.serial;
}

/* A packet may be acknowledged before the transport has released its buffers. */
bool mgi_rail_retire(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    const uint32_t before = io->retired, landed = io->rma_mask & ~io->conn->rmas;
    while (io->retired != io->acked && !is_leaving(io, io->retired))
        settle(rail, sent_at(io, io->retired++));
    io->rma_mask ^= landed;
    for (uint32_t left = landed; left; left &= left - 1)
        settle(rail, &io->rmas[__builtin_ctz(left)]);
    if (landed) {
        rail->heard_at = rail->proxy->now;
        rail->asked_at = 0;
    }
    return landed || io->retired != before;
}

/* Call when the rail's connection has closed. */
void mgi_rail_requeue(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    for (; io->retired != io->sent; io->retired++) {
        if (sent_at(io, io->retired)->packet)
            requeue(sent_at(io, io->retired)->packet, true);
    }
    for (; io->rma_mask; io->rma_mask &= io->rma_mask - 1) {
        mgi_packet_t *packet = io->rmas[__builtin_ctz(io->rma_mask)].packet;
        if (!packet)
            continue;
        packet->flow->service->ops->abandon_rma(packet, rail->generation);
        requeue(packet, true);
    }
}

/* ---- Cancelling ---------------------------------------------------------------------------- */

/*
 * Sends the rest of the packet from a copy, so that the receiver never gets other bytes in its
 * place.
 */
static bool spill(mgi_rail_io_t *io)
{
    size_t bytes = 0;
    for (uint32_t i = 2; i < io->out_segment_count; i++)
        bytes += io->out_segments[i].iov_len;
    char *to = io->conn->ops->lists_can_move ? io->spill = malloc(bytes + 1) : NULL;
    for (uint32_t i = 2; to && i < io->out_segment_count; to += io->out_segments[i++].iov_len)
        io->out_segments[i].iov_base =
            memcpy(to, io->out_segments[i].iov_base, io->out_segments[i].iov_len);
    return to;
}

static bool has_sent(const mgi_rail_io_t *io)
{
    return !io->conn->is_sending;
}

static bool has_no_rmas(const mgi_rail_io_t *io)
{
    return !io->conn->rmas;
}

/* Afterwards the connection has forgotten the packet, or has closed and so requeued it. */
static void detach(const mgi_packet_t *packet, mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    for (uint32_t number = io->retired; number != io->sent; number++) {
        if (sent_at(io, number)->packet != packet)
            continue;
        if (!is_leaving(io, number) || spill(io) || mgi_rail_await(rail, has_sent))
            sent_at(io, number)->packet = NULL;
        return;
    }
    for (uint32_t number = 0; number < MGI_MAX_RMAS; number++) {
        if (!(io->rma_mask >> number & 1) || io->rmas[number].packet != packet)
            continue;
        if (mgi_rail_await(rail, has_no_rmas))
            io->rmas[number].packet = NULL;
        return;
    }
}

void mgi_packet_cancel(mgi_packet_t *packet)
{
    if (packet->state == MGI_PACKET_IN_FLIGHT)
        detach(packet, packet->flow->rails[packet->rail].rail);
    if (packet->state != MGI_PACKET_FREE)
        free_packet(packet);
}
