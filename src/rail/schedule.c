/* Chooses the rail for each packet, and resends packets that were lost or refused. */
#include "rail/proxy.h"

#include <mgi/detail/layout.h>

#include <math.h>

/* The lowest class wins, and then the lowest cost. */
typedef struct score {
    int class;
    double cost;
} score_t;

enum { WEIGHTED, UNWEIGHTED, FULL, SPARE, DOWN };

static bool is_allowed(const mgi_packet_t *packet, uint32_t index)
{
    const mgi_flow_rail_t *entry = &packet->flow->rails[index];
    return entry->rail->is_up && (packet->allowed_rails >> index & 1) &&
           (!packet->is_rma || entry->accepted_generation == entry->rail->generation);
}

static void probe_for_rma(const mgi_packet_t *packet)
{
    mgi_flow_t *flow = packet->flow;
    for (uint32_t i = 0; i < flow->rail_count && flow->probe.state == MGI_PACKET_FREE; i++) {
        if ((packet->allowed_rails >> i & 1) && !is_allowed(packet, i) &&
            mgi_rail_has_room(&flow->probe, flow->rails[i].rail))
            mgi_packet_send(&flow->probe, i);
    }
}

static score_t score_of(const mgi_packet_t *packet, uint32_t index)
{
    const mgi_schedule_t *schedule = packet->schedule;
    mgi_flow_rail_t *entry = &packet->flow->rails[index];
    const mgi_rail_t *rail = entry->rail;
    const double weight = mgi_schedule_weight(schedule, index);
    entry->is_wanted |= weight > 0;
    if (!is_allowed(packet, index))
        return (score_t){DOWN, 0};
    const double load = (double)rail->io->window.in_flight_bytes;
    if (!schedule || schedule->bytes < MGI_DIRECT_BYTES)
        return (score_t){rail->path.hop_count == 1 && (!entry->is_spare || weight > 0) ? WEIGHTED
                                                                                       : SPARE,
                         schedule ? -weight : load};
    if (weight == 0 && (entry->is_spare || schedule->scheduler == MGI_SCHEDULER_WEIGHTED))
        return (score_t){SPARE, load};
    if (schedule->scheduler != MGI_SCHEDULER_WEIGHTED && !mgi_rail_has_room(packet, rail))
        return (score_t){FULL, 0};
    if (schedule->scheduler == MGI_SCHEDULER_LEAST_LOADED || weight == 0)
        return (score_t){UNWEIGHTED, load + ldexp(rail->io->sent, -32)}; /* Ties take turns. */
    return (score_t){WEIGHTED, fmax(schedule->due[index], schedule->clock)};
}

static uint32_t choose_freely(const mgi_packet_t *packet)
{
    score_t least = {DOWN, 0};
    uint32_t best = MGI_NONE;
    for (uint32_t i = 0; i < packet->flow->rail_count; i++) {
        const score_t score = score_of(packet, i);
        if (score.class < least.class || (score.class == least.class && score.cost < least.cost)) {
            least = score;
            best = i;
        }
    }
    return best;
}

/*
 * Ordered packets switch rails only with none in flight: to the preferred rail if it is up, or else
 * to the next that is.
 */
static uint32_t choose_in_order(mgi_flow_t *flow, const mgi_order_t *order)
{
    const bool preferred_is_up = flow->rails[order->preferred].rail->is_up;
    if (order->in_flight && order->current != order->preferred && preferred_is_up) {
        mgi_flow_ping(flow);
        return MGI_NONE;
    }
    if (order->in_flight || preferred_is_up)
        return order->in_flight ? order->current : order->preferred;
    for (uint32_t i = 0; i < flow->rail_count; i++) {
        const uint32_t index = i < flow->main_count ? (order->preferred + i) % flow->main_count : i;
        if (flow->rails[index].rail->is_up)
            return index;
    }
    return MGI_NONE;
}

uint32_t mgi_packet_choose_rail(const mgi_packet_t *packet)
{
    mgi_flow_t *flow = packet->flow;
    if (packet->order && packet->order->waiting && packet->state == MGI_PACKET_FREE)
        return MGI_NONE;
    if (packet->is_rma)
        probe_for_rma(packet);
    const uint32_t best = flow->rail_count == 1 ? (is_allowed(packet, 0) ? 0 : MGI_NONE)
                          : packet->order       ? choose_in_order(flow, packet->order)
                                                : choose_freely(packet);
    return best != MGI_NONE && mgi_rail_has_room(packet, flow->rails[best].rail) ? best : MGI_NONE;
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
        mgi_proxy_check_by(proxy, flow->probe_at);
    if (flow->paused_at)
        return flow->in_flight == 0 && proxy->now >= flow->probe_at && try_send(&flow->probe);
    for (mgi_packet_t *packet = flow->waiting, *next; packet && flow->in_flight < flow->limit;
         packet = next) {
        next = packet->next;
        moved |= try_send(packet);
    }
    return moved;
}
