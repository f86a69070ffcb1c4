/* Cancels packets in flight, so that no rail touches their memory afterwards. */
#include "rail/proxy.h"

#include <sched.h>
#include <stdlib.h>

#define AWAIT_MS 20

/* Polls briefly until `has_ended` holds. If it does not, closes the rail and returns false. */
static bool await_or_close(mgi_rail_t *rail, bool (*has_ended)(const mgi_rail_io_t *io))
{
    mgi_conn_t *conn = rail->io->conn;
    const uint64_t deadline = mgi_after_ms(mgi_now(), AWAIT_MS);
    while (!has_ended(rail->io) && !*conn->fault && mgi_now() < deadline) {
        if (!mgi_poller_poll(&rail->proxy->poller))
            sched_yield();
        conn->ops->progress(conn);
    }
    /* Polling has consumed the driver's events. */
    mgi_proxy_check_by(rail->proxy, rail->proxy->now);
    if (has_ended(rail->io))
        return true;
    MGI_KEEPING_ERROR(mgi_set_error("it still held part of what was cancelled");
                      mgi_rail_close(rail));
    return false;
}

/* ---- Outgoing packets ----------------------------------------------------------------------- */

/*
 * Sends the rest of the packet from a copy, so that the receiver never gets other bytes in its
 * place.
 */
static bool spill(mgi_rail_io_t *io)
{
    size_t bytes = 0;
    for (uint32_t i = 2; i < io->out_segment_count; i++)
        bytes += io->out_segments[i].iov_len;
    char *to = io->conn->ops->can_redirect_lists ? io->spill = malloc(bytes + 1) : NULL;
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
        if (mgi_io_in_flight(io, number)->packet != packet)
            continue;
        if (!mgi_io_is_sending(io, number) || spill(io) || await_or_close(rail, has_sent))
            mgi_io_in_flight(io, number)->packet = NULL;
        return;
    }
    for (uint32_t number = 0; number < MGI_MAX_RMAS; number++) {
        if (!(io->rma_mask >> number & 1) || io->rmas[number].packet != packet)
            continue;
        if (await_or_close(rail, has_no_rmas))
            io->rmas[number].packet = NULL;
        return;
    }
}

void mgi_packet_cancel(mgi_packet_t *packet)
{
    if (packet->state == MGI_PACKET_IN_FLIGHT)
        detach(packet, packet->flow->rails[packet->rail].rail);
    if (packet->state != MGI_PACKET_FREE)
        mgi_packet_free(packet);
}

/* ---- Incoming packets ----------------------------------------------------------------------- */

static bool has_received(const mgi_rail_io_t *io)
{
    return !io->conn->is_receiving;
}

void mgi_flow_cancel_incoming(mgi_flow_t *flow,
                              bool (*matches)(const mgi_incoming_t *incoming, const void *context),
                              const void *context)
{
    mgi_proxy_t *proxy = flow->service->proxy;
    MGI_EACH_RAIL (rail, proxy) {
        mgi_rail_io_t *io = rail->io;
        if (!io || io->incoming.flow != flow || (matches && !matches(&io->incoming, context)))
            continue;
        const bool can_move = io->conn->ops->can_redirect_lists;
        for (uint32_t i = 0; can_move && io->conn->is_receiving && i < io->in_segment_count; i++)
            io->in_segments[i].iov_base = proxy->drain;
        if (!can_move && !await_or_close(rail, has_received))
            continue;
        flow->service->ops->abort(&io->incoming);
        mgi_rail_detach_incoming(rail, true);
        mgi_proxy_check_by(proxy, proxy->now);
    }
}
