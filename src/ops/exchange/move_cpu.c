/* mgi_move() on a CPU endpoint: one copy into the receiver's slot, and one out of it. */
#include "channel/cpu/port.h"
#include "ops/exchange/mover.h"

#include <string.h>

/* Less free space than this in a slot is not worth a record. */
#define MIN_RECORD_BYTES 256U

/* Copies a fragment to its buffer. In an in-place collective it may be there already. */
static mgi_status_t deliver(mgi_port_t *port, const mgi_move_table_t *table,
                            mgi_fragment_header_t header, const char *payload, int source)
{
    if (!mgi_fragment_fits(table, header))
        return mgi_port_fault(port, MGI_FAULT_CORRUPT, source);
    char *target = mgi_fragment_target(table, header);
    if (target != payload && header.bytes)
        memmove(target, payload, header.bytes);
    return MGI_OK;
}

/*
 * Returns the maximum size of the next record for `to`. A GPU copies each record with one warp, so
 * it needs many small ones.
 */
static uint32_t record_room(const mgi_port_t *port, uint32_t to)
{
    const mgi_outbox_t *box = &port->worker.outboxes[to];
    if (port->member->channel->config.comm->devices[to] != MGI_CPU)
        return MGI_FRAGMENT_BYTES + (uint32_t)sizeof(mgi_fragment_header_t);
    const uint32_t rest = box->capacity - box->claimed;
    const uint32_t room = rest < MIN_RECORD_BYTES ? port->worker.shape.slot_bytes : rest;
    return (room - (uint32_t)sizeof(mgi_record_entry_t)) & ~(MGI_RECORD_ALIGNMENT - 1);
}

/* Sends up to about one slot. Returns MGI_AGAIN if there is no room, or MGI_END if all is sent. */
static mgi_status_t send_some(mgi_port_t *port, const mgi_mover_t *mover, uint32_t to)
{
    const mgi_move_route_t *route = &mgi_move_routes(mover->table)[to];
    const mgi_move_entry_t *entries = mgi_move_entries(mover->table) + route->first_entry;
    mgi_move_cursor_t *cursor = &mover->cursors[to];
    uint32_t sent = 0;
    while (sent < port->worker.shape.slot_bytes / 2) {
        if (cursor->entries == route[1].first_entry - route->first_entry)
            return sent ? MGI_OK : MGI_END;
        const mgi_move_entry_t *entry = &entries[cursor->entries];
        const char *payload = entry->data + cursor->bytes;
        const uint64_t offset = entry->offset + cursor->bytes;
        const uint32_t start = mgi_fragment_start(offset);
        const mgi_fragment_header_t header = {
            offset, entry->buffer,
            (uint32_t)mgi_min(entry->bytes - cursor->bytes, record_room(port, to) - start)};

        if ((int)to == port->member->endpoint) {
            MGI_TRY(deliver(port, mover->table, header, payload, (int)to));
        } else if (!port->worker.links_out[to].heads) {
            return mgi_port_fault(port, MGI_FAULT_DESTINATION, to);
        } else {
            char *record = mgi_port_reserve(port, to, start + header.bytes);
            if (!record)
                return sent ? MGI_OK : MGI_AGAIN;
            memcpy(record, &header, sizeof(header));
            memcpy(record + start, payload, header.bytes);
            port->worker.outboxes[to].record_bytes -= start; /* Statistics count the payload. */
        }
        mgi_port_moved(port);
        sent += start + header.bytes;
        cursor->bytes += header.bytes;
        if (cursor->bytes == entry->bytes)
            *cursor = (mgi_move_cursor_t){cursor->entries + 1, 0};
    }
    return MGI_OK;
}

/* Serves the destinations round-robin, to keep all links busy. Returns MGI_END if all is sent. */
static mgi_status_t send_round(mgi_port_t *port, const mgi_mover_t *mover)
{
    const uint32_t size = port->worker.shape.group_size;
    mgi_status_t result = MGI_END;
    for (uint32_t turn = 1; turn <= size; turn++) {
        const mgi_status_t status =
            send_some(port, mover, ((uint32_t)port->member->endpoint + turn) % size);
        if (status < 0)
            return status;
        result = status == MGI_END ? result : MGI_OK;
    }
    return result;
}

/* Receives every batch that has arrived. It also waits when idle, and detects a failed transfer. */
static mgi_status_t receive_all(mgi_port_t *port, const mgi_move_table_t *table)
{
    const mgi_batch_t *batch;
    mgi_status_t status;
    while ((status = mgi_port_receive(port, &batch)) == MGI_OK) {
        for (size_t row = 0; row < batch->count; row++) {
            mgi_fragment_header_t header;
            const char *payload;
            if (!mgi_fragment_open(batch, row, &header, &payload))
                return mgi_port_fault(port, MGI_FAULT_CORRUPT, batch->source);
            MGI_TRY(deliver(port, table, header, payload, batch->source));
        }
    }
    return status;
}

void mgi_move_on_cpu(mgi_port_t *port, void *movers)
{
    const mgi_movers_t *all = movers;
    const mgi_mover_t *mover = &all->items[port->member->endpoint - all->first_endpoint];
    mgi_status_t status;
    while ((status = send_round(port, mover)) == MGI_OK) {
        if (receive_all(port, mover->table) < 0)
            return;
    }
    if (status < 0 || mgi_port_finish(port) < 0)
        return;
    while (receive_all(port, mover->table) == MGI_AGAIN)
        continue;
}
