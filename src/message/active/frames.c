/* Which ports have buffers, and whose request gets the next slot. */
#include "message/active/active.h"

#include <stdlib.h>

static exchange_t *exchange_of(const mgi_am_port_t *port)
{
    return port->box->exchange;
}

static uint64_t depth(const mgi_am_port_t *port)
{
    return port->box->messenger->options.am_credits;
}

static void enqueue(mgi_am_port_t *port, ports_t *queue)
{
    if (port->queue)
        TAILQ_REMOVE(port->queue, port, in_queue);
    if ((port->queue = queue))
        TAILQ_INSERT_TAIL(queue, port, in_queue);
}

static frame_t *make_frame(uint64_t count)
{
    const size_t head = mgi_round_up(sizeof(frame_t) + count * sizeof(slot_t), MGI_LINE_BYTES);
    frame_t *frame = aligned_alloc(MGI_LINE_BYTES, head + count * MGI_AM_MAX_MEDIUM_BYTES);
    if (!frame)
        return NULL;
    TAILQ_INIT(&frame->free);
    for (frame->free_count = 0; frame->free_count < count; frame->free_count++) {
        slot_t *slot = &frame->slots[frame->free_count];
        *slot =
            (slot_t){.room = (char *)frame + head + frame->free_count * MGI_AM_MAX_MEDIUM_BYTES};
        TAILQ_INSERT_TAIL(&frame->free, slot, entry);
    }
    return frame;
}

static void vacate(mgi_am_port_t *port)
{
    exchange_t *exchange = exchange_of(port);
    port->frame->next_spare = exchange->spare_frames;
    exchange->spare_frames = port->frame;
    port->frame = NULL;
    port->box->stats.am_resident--;
    enqueue(port, TAILQ_EMPTY(&port->waiting) ? NULL : &exchange->hungry);
}

static void evict(mgi_am_port_t *port)
{
    port->box->stats.am_evictions++;
    vacate(port);
}

static bool house(mgi_am_port_t *port)
{
    exchange_t *exchange = exchange_of(port);
    if (!exchange->spare_frames &&
        exchange->frame_count < port->box->messenger->options.am_resident &&
        (port->frame = make_frame(depth(port)))) {
        exchange->frame_count++;
    } else {
        if (!exchange->spare_frames && !TAILQ_EMPTY(&exchange->idle))
            evict(TAILQ_FIRST(&exchange->idle));
        if (!(port->frame = exchange->spare_frames))
            return false;
        exchange->spare_frames = port->frame->next_spare;
    }
    port->box->stats.am_resident++;
    enqueue(port, NULL);
    return true;
}

static void grant(mgi_am_port_t *port)
{
    for (ticket_t *ticket;
         port->granted_count < port->frame->free_count && (ticket = TAILQ_FIRST(&port->waiting));) {
        TAILQ_REMOVE(&port->waiting, ticket, entry);
        TAILQ_INSERT_TAIL(&port->granted, ticket, entry);
        port->granted_count++;
        mgi_link_send(ticket->link, LETTER_GRANT, &ticket->errand, sizeof(ticket->errand), NULL, 0);
    }
}

static void feed_the_hungry(exchange_t *exchange)
{
    for (mgi_am_port_t *port; (port = TAILQ_FIRST(&exchange->hungry)) && house(port);)
        grant(port);
}

/* While ports wait for frames, the others take nothing new, and give theirs up once drained. */
static void review(mgi_am_port_t *port)
{
    exchange_t *exchange = exchange_of(port);
    const bool is_wanted = !TAILQ_EMPTY(&exchange->hungry);
    if (!port->frame) {
        if (TAILQ_EMPTY(&port->waiting) || !port->queue)
            enqueue(port, TAILQ_EMPTY(&port->waiting) ? NULL : &exchange->hungry);
    } else {
        if (!is_wanted)
            grant(port);
        if (port->granted_count || port->frame->free_count < depth(port))
            enqueue(port, NULL);
        else if (is_wanted)
            evict(port);
        else
            enqueue(port, &exchange->idle);
    }
    feed_the_hungry(exchange);
}

static bool redeem(mgi_am_port_t *port, const link_t *link, uint64_t errand)
{
    ticket_t *ticket;
    TAILQ_FOREACH (ticket, &port->granted, entry) {
        if (ticket->link == link && ticket->errand == errand) {
            TAILQ_REMOVE(&port->granted, ticket, entry);
            port->granted_count--;
            free(ticket);
            return true;
        }
    }
    return false;
}

/* Nothing overtakes a ticket, so senders get equal turns and keep their order. */
static bool has_room(mgi_am_port_t *port)
{
    return TAILQ_EMPTY(&port->waiting) && !port->granted_count &&
           TAILQ_EMPTY(&exchange_of(port)->hungry) && (port->frame || house(port)) &&
           port->frame->free_count;
}

static void defer(mgi_am_port_t *port, link_t *link, uint64_t errand)
{
    ticket_t *ticket = malloc(sizeof(*ticket));
    if (!ticket || (!port->frame && !exchange_of(port)->frame_count)) {
        free(ticket);
        mgi_send_outcome(link, errand, MGI_ERR_NO_MEMORY, 0);
        return;
    }
    *ticket = (ticket_t){.link = link, .errand = errand};
    TAILQ_INSERT_TAIL(&port->waiting, ticket, entry);
    port->box->stats.am_deferred++;
    review(port);
}

/* Gives NULL if the request has to wait. */
slot_t *mgi_slot_take(mgi_am_port_t *port, link_t *link, uint64_t errand, bool is_granted)
{
    if (!(is_granted && redeem(port, link, errand)) && !has_room(port)) {
        defer(port, link, errand);
        return NULL;
    }
    mgi_mailbox_stats_t *stats = &port->box->stats;
    slot_t *slot = TAILQ_FIRST(&port->frame->free);
    TAILQ_REMOVE(&port->frame->free, slot, entry);
    port->frame->free_count--;
    enqueue(port, NULL);
    stats->am_most_held = mgi_most(stats->am_most_held, ++exchange_of(port)->held);
    return slot;
}

void mgi_slot_release(slot_t *slot)
{
    mgi_am_port_t *port = slot->port;
    TAILQ_INSERT_HEAD(&port->frame->free, slot, entry);
    port->frame->free_count++;
    exchange_of(port)->held--;
    review(port);
}

static uint64_t drop_from(tickets_t *tickets, const link_t *link, bool refuses)
{
    uint64_t count = 0;
    for (ticket_t *ticket = TAILQ_FIRST(tickets), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, entry);
        if (link && ticket->link != link)
            continue;
        if (refuses)
            mgi_send_outcome(ticket->link, ticket->errand, MGI_ERR_NO_ROUTE, 0);
        TAILQ_REMOVE(tickets, ticket, entry);
        free(ticket);
        count++;
    }
    return count;
}

/* Requests that have been granted come again, and are refused then. */
void mgi_tickets_drop(mgi_am_port_t *port, const link_t *link)
{
    const uint64_t granted = drop_from(&port->granted, link, false);
    port->granted_count -= granted;
    if (drop_from(&port->waiting, link, !link) || granted)
        review(port);
}

void mgi_frame_surrender(mgi_am_port_t *port)
{
    if (port->frame)
        vacate(port);
    feed_the_hungry(exchange_of(port));
}
