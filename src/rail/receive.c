/*
 * Receives packets straight into their service's buffers, each segment exactly once.
 *
 * When a service has no room, its connection is not read, which slows the sender at no cost. If
 * that blocks other flows, the packet is read, dropped and refused, like an RDMA receiver-not-ready
 * NAK.
 */
#include "rail/proxy.h"

#include <stdlib.h>

#define PACKETS_EACH_TURN 16

/* How long a blocked packet may delay another active service, and acknowledgements behind it. */
#define WAIT_LIMIT_MS 4
#define WAIT_LIMIT_FOR_ACKS_MS 100
#define MAX_DOUBLINGS 10

static void receive_one(mgi_rail_io_t *io, void *to, size_t bytes)
{
    io->in_segments[0] = (struct iovec){to, bytes};
    io->conn->ops->receive(io->conn, io->in_segments, io->in_segment_count = 1);
}

void mgi_rail_receive_header(mgi_rail_t *rail)
{
    rail->io->step = MGI_AT_HEADER;
    receive_one(rail->io, &rail->io->in_header, sizeof(rail->io->in_header));
}

static bool reject(mgi_rail_t *rail)
{
    mgi_set_error("it sent a packet that makes no sense; give all ranks the same version of MGI");
    mgi_rail_close(rail);
    return false;
}

static mgi_flow_t *find_flow(const mgi_rail_t *rail)
{
    const mgi_service_t *service = rail->proxy->services;
    while (service && service->number != rail->io->in_header.service)
        service = service->next;
    return service ? service->flows[rail->rank] : NULL;
}

static bool has_slot(mgi_flow_t *flow, uint32_t slot)
{
    const uint32_t count = (uint32_t)mgi_round_up(slot + 1, 16);
    mgi_slot_t *slots =
        slot < flow->slot_count ? flow->slots : realloc(flow->slots, count * sizeof(*slots));
    for (; slots && flow->slot_count < count; flow->slot_count++)
        slots[flow->slot_count] = (mgi_slot_t){0};
    flow->slots = slots ? slots : flow->slots;
    return slots;
}

/*
 * A packet that arrives on two rails was sent again, so the rail of the earlier attempt is closed.
 */
static bool open_packet(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    const mgi_packet_header_t *header = &io->in_header;
    mgi_incoming_t *incoming = &io->incoming;
    mgi_flow_t *flow = find_flow(rail);
    if (!mgi_table_read(header, io->in_table.bytes, rail->proxy->drain, incoming->segments))
        return reject(rail);
    incoming->rail = rail;
    incoming->meta = io->in_table.bytes;
    incoming->meta_bytes = header->meta_bytes;
    incoming->segment_count = header->segment_count;
    incoming->delivered = incoming->placed = 0;
    io->step = MGI_AT_PLACING;
    io->is_refusing =
        !flow || (header->flags & MGI_IS_PROBE
                      ? flow->service->ops->has_room && !flow->service->ops->has_room(flow)
                      : (int32_t)(header->epoch - flow->min_epoch) < 0);
    if (io->is_refusing || (header->flags & MGI_IS_PROBE))
        return true;
    if (!has_slot(flow, header->slot)) {
        mgi_set_error("there is no host memory for a packet");
        mgi_rail_close(rail);
        return false;
    }
    mgi_slot_t *slot = &flow->slots[header->slot];
    if (header->serial == slot->serial && slot->rail) {
        mgi_set_error("its packets came again on another rail");
        mgi_rail_close(slot->rail->io->in_header.attempt < header->attempt ? slot->rail : rail);
        if (!rail->io)
            return false;
    }
    if (header->serial > slot->serial)
        *slot = (mgi_slot_t){.serial = header->serial};
    if (header->serial != slot->serial || slot->is_complete)
        return true;
    if (slot->delivered > header->segment_count)
        return reject(rail);
    slot->rail = rail;
    incoming->flow = flow;
    incoming->delivered = slot->delivered;
    return true;
}

static bool blocks_others(const mgi_rail_t *rail)
{
    const mgi_proxy_t *proxy = rail->proxy;
    const mgi_rail_io_t *io = rail->io;
    const mgi_flow_t *flow = io->incoming.flow;
    const mgi_service_t *other = proxy->services;
    while (other && (other == flow->service || !other->is_active || !other->flows[rail->rank]))
        other = other->next;
    /* Each refusal in a row doubles the limit, so that even the slowest consumer makes progress. */
    return (other || (flow->service->is_active && io->sent != io->acked)) &&
           mgi_has_passed(proxy, io->blocked_since,
                          (uint64_t)(other ? WAIT_LIMIT_MS : WAIT_LIMIT_FOR_ACKS_MS)
                              << mgi_min(flow->refusals, MAX_DOUBLINGS));
}

/* Returns false while the rail must wait, or if it has closed. */
static bool ask_service(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    mgi_incoming_t *incoming = &io->incoming;
    mgi_flow_t *flow = incoming->flow;
    const mgi_status_t status = flow->service->ops->place(incoming);
    if (status != MGI_AGAIN) {
        io->blocked_since = 0;
        return status == MGI_OK || reject(rail);
    }
    io->blocked_since = io->blocked_since ? io->blocked_since : rail->proxy->now;
    if (!blocks_others(rail))
        return false;
    flow->min_epoch = io->in_header.epoch + 1;
    flow->refusals++;
    io->is_refusing = true;
    mgi_rail_drop_incoming(rail);
    incoming->placed = incoming->segment_count;
    return true;
}

static bool place(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    mgi_incoming_t *incoming = &io->incoming;
    const uint32_t first = incoming->placed;
    io->is_repeat = first < incoming->delivered;
    if (io->is_repeat || !incoming->flow)
        incoming->placed = incoming->flow ? incoming->delivered : incoming->segment_count;
    else if (!ask_service(rail))
        return false;
    io->step = MGI_AT_SEGMENTS;
    io->in_segment_count = incoming->placed - first;
    memcpy(io->in_segments, incoming->segments + first,
           io->in_segment_count * sizeof(struct iovec));
    if (io->in_segment_count)
        io->conn->ops->receive(io->conn, io->in_segments, io->in_segment_count);
    return true;
}

static void commit(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    mgi_incoming_t *incoming = &io->incoming;
    io->step = MGI_AT_PLACING;
    if (incoming->flow && !io->is_repeat) {
        incoming->flow->service->ops->commit(incoming);
        incoming->flow->refusals = 0;
        incoming->delivered = incoming->placed;
        if (mgi_rail_incoming_slot(rail))
            mgi_rail_incoming_slot(rail)->delivered = incoming->placed;
    }
    if (incoming->placed < incoming->segment_count)
        return;
    mgi_rail_detach_incoming(rail, true);
    io->read++;
    io->refused = io->refused << 1 | io->is_refusing;
    io->owes_ack |= io->is_refusing || (io->in_header.flags & MGI_WANTS_ACK);
    mgi_rail_receive_header(rail);
}

static bool take_header(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    const mgi_packet_header_t *header = &io->in_header;
    if (!mgi_header_is_valid(header) || !mgi_rail_take_acks(rail))
        return reject(rail);
    mgi_rail_mark_up(rail);
    if (header->serial == 0) {
        io->owes_ack |= header->flags & MGI_WANTS_ACK;
        mgi_rail_receive_header(rail);
        return true;
    }
    io->step = MGI_AT_TABLE;
    if (mgi_table_bytes(header))
        receive_one(io, io->in_table.bytes, mgi_table_bytes(header));
    return true;
}

bool mgi_rail_receive(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    mgi_proxy_t *proxy = rail->proxy;
    bool moved = false;
    for (int headers = 0; !io->conn->is_receiving; moved = true) {
        if (io->step == MGI_AT_SEGMENTS)
            commit(rail);
        else if (io->step == MGI_AT_HEADER  ? ++headers > PACKETS_EACH_TURN || !take_header(rail)
                 : io->step == MGI_AT_TABLE ? !open_packet(rail)
                                            : !place(rail))
            break;
    }
    if (rail->io && io->step != MGI_AT_HEADER)
        mgi_proxy_check_by(proxy, mgi_after_ms(proxy->now, mgi_ping_ms(proxy->engine)));
    return moved;
}
