/* Assigns buffers (frames) to ports, and slots to incoming requests. */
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

static void release_frame(mgi_am_port_t *port)
{
    exchange_t *exchange = exchange_of(port);
    port->frame->next_spare = exchange->spare_frames;
    exchange->spare_frames = port->frame;
    port->frame = NULL;
    port->box->stats.am_resident--;
    enqueue(port, TAILQ_EMPTY(&port->waiting) ? NULL : &exchange->frameless);
}

static void evict(mgi_am_port_t *port)
{
    port->box->stats.am_evictions++;
    release_frame(port);
}

static bool acquire_frame(mgi_am_port_t *port)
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
    for (waiter_t *waiter;
         port->granted_count < port->frame->free_count && (waiter = TAILQ_FIRST(&port->waiting));) {
        TAILQ_REMOVE(&port->waiting, waiter, entry);
        TAILQ_INSERT_TAIL(&port->granted, waiter, entry);
        port->granted_count++;
        mgi_link_send(waiter->link, ENTRY_GRANT, &waiter->am_op, sizeof(waiter->am_op), NULL, 0);
    }
}

static void assign_frames(exchange_t *exchange)
{
    for (mgi_am_port_t *port; (port = TAILQ_FIRST(&exchange->frameless)) && acquire_frame(port);)
        grant(port);
}

/*
 * While some ports wait for a frame, the others admit nothing new, and release theirs once drained.
 */
static void update_port(mgi_am_port_t *port)
{
    exchange_t *exchange = exchange_of(port);
    const bool is_wanted = !TAILQ_EMPTY(&exchange->frameless);
    if (!port->frame) {
        if (TAILQ_EMPTY(&port->waiting) || !port->queue)
            enqueue(port, TAILQ_EMPTY(&port->waiting) ? NULL : &exchange->frameless);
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
    assign_frames(exchange);
}

static bool take_grant(mgi_am_port_t *port, const link_t *link, uint64_t am_op)
{
    waiter_t *waiter;
    TAILQ_FOREACH (waiter, &port->granted, entry) {
        if (waiter->link == link && waiter->am_op == am_op) {
            TAILQ_REMOVE(&port->granted, waiter, entry);
            port->granted_count--;
            free(waiter);
            return true;
        }
    }
    return false;
}

/* Nothing overtakes a waiter, so senders get equal turns and keep their order. */
static bool has_room(mgi_am_port_t *port)
{
    return TAILQ_EMPTY(&port->waiting) && !port->granted_count &&
           TAILQ_EMPTY(&exchange_of(port)->frameless) && (port->frame || acquire_frame(port)) &&
           port->frame->free_count;
}

static void defer(mgi_am_port_t *port, link_t *link, uint64_t am_op)
{
    waiter_t *waiter = malloc(sizeof(*waiter));
    if (!waiter || (!port->frame && !exchange_of(port)->frame_count)) {
        free(waiter);
        mgi_send_outcome(link, am_op, MGI_ERR_NO_MEMORY, 0);
        return;
    }
    *waiter = (waiter_t){.link = link, .am_op = am_op};
    TAILQ_INSERT_TAIL(&port->waiting, waiter, entry);
    port->box->stats.am_deferred++;
    update_port(port);
}

/* Returns NULL if the request is deferred. */
slot_t *mgi_am_slot_take(mgi_am_port_t *port, link_t *link, uint64_t am_op, bool is_granted)
{
    if (!(is_granted && take_grant(port, link, am_op)) && !has_room(port)) {
        defer(port, link, am_op);
        return NULL;
    }
    mgi_mailbox_stats_t *stats = &port->box->stats;
    slot_t *slot = TAILQ_FIRST(&port->frame->free);
    TAILQ_REMOVE(&port->frame->free, slot, entry);
    port->frame->free_count--;
    enqueue(port, NULL);
    stats->am_most_held = mgi_max(stats->am_most_held, ++exchange_of(port)->held);
    return slot;
}

void mgi_am_slot_release(slot_t *slot)
{
    mgi_am_port_t *port = slot->port;
    TAILQ_INSERT_HEAD(&port->frame->free, slot, entry);
    port->frame->free_count++;
    exchange_of(port)->held--;
    update_port(port);
}

static uint64_t drop_from(waiters_t *waiters, const link_t *link, bool refuses)
{
    uint64_t count = 0;
    for (waiter_t *waiter = TAILQ_FIRST(waiters), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, entry);
        if (link && waiter->link != link)
            continue;
        if (refuses)
            mgi_send_outcome(waiter->link, waiter->am_op, MGI_ERR_NO_ROUTE, 0);
        TAILQ_REMOVE(waiters, waiter, entry);
        free(waiter);
        count++;
    }
    return count;
}

/* A granted request needs no answer here: it will arrive again, and is refused then. */
void mgi_waiters_drop(mgi_am_port_t *port, const link_t *link)
{
    const uint64_t granted = drop_from(&port->granted, link, false);
    port->granted_count -= granted;
    if (drop_from(&port->waiting, link, !link) || granted)
        update_port(port);
}

void mgi_frame_release(mgi_am_port_t *port)
{
    if (port->frame)
        release_frame(port);
    assign_frames(exchange_of(port));
}
