/* Sends packets, and keeps each until it is acknowledged. */
#include "rail/proxy.h"

#include <math.h>
#include <stdlib.h>

/* The rest of MGI_MAX_IN_FLIGHT is reserved for urgent packets. */
#define MAX_BULK_IN_FLIGHT 48U

/* With this many unanswered, even an urgent packet asks for an acknowledgement. */
#define PACKETS_EACH_ACK 16U

#define SHORTEST_PROBE_NS MGI_NS_PER_MS
#define LONGEST_PROBE_NS (100 * MGI_NS_PER_MS)
#define PROBE_DIVISOR 32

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

void mgi_packet_free(mgi_packet_t *packet)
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
        mgi_packet_free(packet);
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

/* A resent packet moves its counts to the new rail, so that the totals match what was sent. */
static void count_packet(mgi_packet_t *packet, uint32_t rail)
{
    mgi_schedule_t *schedule = packet->schedule;
    mgi_rail_io_t *io = packet->flow->rails[rail].rail->io;
    mgi_rail_counters_t *counters = schedule->counters;
    const double weight = mgi_schedule_weight(schedule, rail);
    if (packet->attempt) {
        counters[packet->rail].bytes -= packet->payload_bytes;
        counters[packet->rail].batches -= packet->batches;
        counters[packet->rail].resent_bytes += packet->was_lost ? packet->payload_bytes : 0;
    }
    counters[rail].bytes += packet->payload_bytes;
    if (packet->is_urgent)
        return;
    counters[rail].batches += packet->batches;
    counters[rail].stalled_ns += io->stalled_ns;
    io->stalled_ns = 0;
    schedule->clock = fmax(schedule->due[rail], schedule->clock);
    schedule->due[rail] = schedule->clock + (weight > 0 ? (double)packet->bytes / weight : 0);
    schedule->bytes += packet->bytes;
}

static void transmit(mgi_rail_t *rail, size_t segment_count)
{
    mgi_rail_io_t *io = rail->io;
    io->out_header.acked = io->read;
    io->out_header.refused = io->refused;
    io->out_header.flags |= io->owes_ping ? MGI_WANTS_ACK : 0;
    io->out_segments[0] = (struct iovec){&io->out_header, sizeof(io->out_header)};
    io->out_segment_count = (uint32_t)segment_count;
    io->owes_ack = io->owes_ping = false;
    rail->last_sent_at = rail->proxy->now;
    free(io->spill);
    io->spill = NULL;
    io->conn->ops->send(io->conn, io->out_segments, segment_count);
}

bool mgi_rail_send_ack(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    if (!io || (!io->owes_ack && !io->owes_ping) || io->conn->is_sending)
        return false;
    io->out_header = (mgi_packet_header_t){0};
    transmit(rail, 1);
    return true;
}

void mgi_flow_ping(mgi_flow_t *flow)
{
    MGI_EACH_FLOW_RAIL (entry, flow) {
        mgi_rail_t *rail = entry->rail;
        if (!rail->is_up || rail->asked_at || rail->io->acked == rail->io->sent)
            continue;
        rail->asked_at = rail->proxy->now;
        rail->io->owes_ping = true;
        mgi_rail_send_ack(rail);
    }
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
        count_packet(packet, index);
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
        *mgi_io_in_flight(io, io->sent++) = sent;
        send_loaded(rail, packet, &loaded);
    }
    if (!io->full_since && !packet->is_urgent && !mgi_rail_has_room(packet, rail))
        io->full_since = proxy->now;
    mgi_proxy_check_by(proxy, mgi_after_ms(proxy->now, mgi_ping_ms(proxy->engine)));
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
        mgi_io_in_flight(io, io->acked)->is_refused =
            header->refused >> (header->acked - 1 - io->acked) & 1;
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

static void complete(mgi_rail_t *rail, const mgi_sent_t *sent)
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
    mgi_packet_free(packet);
}

/* A packet may be acknowledged before the transport has released its buffers. */
bool mgi_rail_retire(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    const uint32_t before = io->retired, landed = io->rma_mask & ~io->conn->rmas;
    while (io->retired != io->acked && !mgi_io_is_sending(io, io->retired))
        complete(rail, mgi_io_in_flight(io, io->retired++));
    io->rma_mask ^= landed;
    for (uint32_t left = landed; left; left &= left - 1)
        complete(rail, &io->rmas[__builtin_ctz(left)]);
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
        if (mgi_io_in_flight(io, io->retired)->packet)
            requeue(mgi_io_in_flight(io, io->retired)->packet, true);
    }
    for (; io->rma_mask; io->rma_mask &= io->rma_mask - 1) {
        mgi_packet_t *packet = io->rmas[__builtin_ctz(io->rma_mask)].packet;
        if (!packet)
            continue;
        packet->flow->service->ops->abandon_rma(packet, rail->generation);
        requeue(packet, true);
    }
}
