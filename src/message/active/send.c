/* Sends active messages, and handles their outcomes. */
#include "message/active/active.h"

#include <inttypes.h>
#include <stdlib.h>

void mgi_am_op_unlink(am_op_t *am_op)
{
    if (!am_op->list)
        return;
    TAILQ_REMOVE(am_op->list, am_op, entry);
    am_op->list = NULL;
    am_op->link->box->exchange->awaited -= !am_op->is_reply;
}

static void put(am_op_t *am_op, am_ops_t *list)
{
    mgi_am_op_unlink(am_op);
    am_op->list = list;
    TAILQ_INSERT_TAIL(list, am_op, entry);
    am_op->link->box->exchange->awaited += !am_op->is_reply;
}

am_op_t *mgi_am_op_find(const link_t *link, uint64_t id)
{
    am_op_t *am_op = link->box->exchange ? mgi_slab_find(&link->box->exchange->am_ops, id) : NULL;
    return am_op && am_op->link == link && am_op->list && am_op->is_in_ring ? am_op : NULL;
}

mgi_status_t mgi_am_op_reserve(am_op_t *am_op, uint64_t bytes)
{
    if (bytes <= am_op->room_bytes)
        return MGI_OK;
    char *room = malloc(bytes);
    if (!room)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for an active message");
    free(am_op->room);
    am_op->room = room;
    am_op->room_bytes = bytes;
    return MGI_OK;
}

void mgi_am_op_free(am_op_t *am_op)
{
    if (am_op->port)
        TAILQ_REMOVE(&am_op->port->am_ops, am_op, in_port);
    if (am_op->why.reason)
        free((char *)am_op->why.reason);
    am_op->why.reason = NULL;
    mgi_slab_free(&am_op->link->box->exchange->am_ops, &am_op->item);
}

/* ---- Ending -------------------------------------------------------------------------------- */

/* A handler may reuse a bulk payload, so none runs while that is borrowed. */
static void finish(am_op_t *am_op)
{
    mgi_am_port_t *port = am_op->port;
    if (!am_op->is_settled || am_op->bulk)
        return;
    if (port && am_op->result) {
        port->returns += am_op->result->kind == SLOT_RETURN;
        mgi_am_slot_ready(am_op->result);
        return;
    }
    if (port)
        port->requests -= !am_op->is_reply;
    mgi_am_op_free(am_op);
}

void mgi_am_op_complete(am_op_t *am_op, slot_t *result)
{
    mgi_am_op_unlink(am_op);
    am_op->is_settled = true;
    am_op->result = result;
    finish(am_op);
}

void mgi_am_op_return(am_op_t *am_op, mgi_status_t status, bool may_have_arrived)
{
    if (may_have_arrived)
        mgi_set_error("%s; it is not known whether the message was handled", mgi_last_error());
    am_op->why = (mgi_am_return_t){sizeof(mgi_am_return_t), strdup(mgi_last_error()), status,
                                   am_op->is_reply, may_have_arrived};
    am_op->link->box->stats.am_returned++;
    mgi_am_op_complete(am_op, &am_op->sent);
}

static void on_bulk_end(mgi_request_t *send)
{
    am_op_t *am_op = send->owner;
    mgi_request_free(send);
    am_op->bulk = NULL;
    am_op->port->borrowed--;
    finish(am_op);
}

static mgi_status_t explain(const am_op_t *am_op, const outcome_t *outcome)
{
    const mgi_am_t *message = &am_op->sent.message;
    const int far = message->endpoint;
    switch (outcome->status) {
    case MGI_ERR_NO_ROUTE:
        return mgi_fail(MGI_ERR_NO_ROUTE, "endpoint %d has no port %u open; open it first", far,
                        message->port);
    case MGI_ERR_DENIED:
        return mgi_fail(
            MGI_ERR_DENIED,
            "port %u of endpoint %d has another key; give all ports of a network the same",
            message->port, far);
    case MGI_ERR_INVALID:
        return mgi_fail(MGI_ERR_INVALID,
                        "port %u of endpoint %d has no handler %u among its %" PRIu64
                        "; name one that it was opened with",
                        message->port, far, message->handler, outcome->limit);
    case MGI_ERR_TOO_SMALL:
        return mgi_fail(MGI_ERR_TOO_SMALL,
                        "port %u of endpoint %d has a segment of %" PRIu64 " bytes, and %" PRIu64
                        " at offset %" PRIu64 " lie outside it",
                        message->port, far, outcome->limit, message->bytes, message->offset);
    case MGI_ERR_NO_MEMORY:
        return mgi_fail(MGI_ERR_NO_MEMORY, "endpoint %d has no host memory for the message", far);
    default:
        return mgi_fail(MGI_ERR_DEVICE,
                        "the payload could not be copied to endpoint %d; check that "
                        "it and the segment are valid",
                        far);
    }
}

void mgi_active_take_outcome(link_t *link, const outcome_t *outcome)
{
    am_op_t *am_op = mgi_am_op_find(link, outcome->am_op);
    if (!am_op)
        return;
    if (outcome->status == MGI_OK) {
        mgi_am_op_complete(am_op, NULL);
        return;
    }
    if (am_op->bulk && am_op->bulk->state == REQUEST_WAITING)
        mgi_request_end(am_op->bulk, MGI_OK);
    mgi_am_op_return(am_op, explain(am_op, outcome), false);
}

/* A refusal arrives before the credit that counts its reply, so these replies were accepted. */
void mgi_active_take_credit(link_t *link)
{
    for (am_op_t *am_op;
         (am_op = TAILQ_FIRST(&link->replies)) && am_op->reply_number <= link->got.replies;)
        mgi_am_op_complete(am_op, NULL);
}

void mgi_active_abandon(link_t *link, bool is_known)
{
    const exchange_t *exchange = link->box->exchange;
    am_ops_t *const lists[] = {&link->am_ops_sent, &link->replies, &link->am_ops_unsent};
    mgi_active_take_credit(link);
    for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++) {
        for (am_op_t *am_op; (am_op = TAILQ_FIRST(lists[i]));)
            mgi_am_op_return(am_op, mgi_link_error(link), am_op->is_in_ring && !is_known);
    }
    for (uint64_t number = 0; exchange && number < exchange->port_capacity; number++) {
        if (exchange->ports[number])
            mgi_waiters_drop(exchange->ports[number], link);
    }
}

/* ---- Sending ------------------------------------------------------------------------------- */

static inline bool transmit(am_op_t *am_op, const mgi_am_t *message, uint32_t to_port)
{
    link_t *link = am_op->link;
    const mgi_request_t *send = am_op->bulk;
    const uint64_t medium = send ? 0 : message->bytes;
    const uint64_t at =
        mgi_payload_offset(sizeof(am_header_t) + message->word_count * sizeof(uint64_t), medium);
    const uint64_t bytes = at + (send ? sizeof(bulk_t) + send->own.extra_bytes : medium);
    mgi_ring_entry_t *entry = mgi_link_begin(link, bytes);
    if (!entry)
        return false;
    char *payload = (char *)entry + at;
    if (send) {
        *(bulk_t *)payload = (bulk_t){send->own, message->offset};
        if (send->own.extra_bytes)
            memcpy(payload + sizeof(bulk_t), send->own_extra, send->own.extra_bytes);
    } else if (medium) {
        memcpy(payload, message->payload, medium);
    }

    /* Write the first cache line last, since the polling reader keeps stealing it. */
    am_header_t *header = (am_header_t *)(entry + 1);
    for (uint32_t i = message->word_count; i--;)
        ((uint64_t *)(header + 1))[i] = message->words[i];
    *header =
        (am_header_t){am_op->item.id,
                      am_op->key,
                      to_port,
                      am_op->from_port,
                      (uint16_t)message->handler,
                      (uint16_t)medium,
                      (uint8_t)message->word_count,
                      (uint8_t)((am_op->is_reply ? AM_IS_REPLY : 0) | (send ? AM_IS_BULK : 0) |
                                (am_op->is_granted ? AM_IS_GRANTED : 0)),
                      (uint16_t)link->owed.replies};
    link->told.replies = link->owed.replies;
    mgi_link_seal(link, entry, ENTRY_ACTIVE, bytes, send);
    am_op->is_in_ring = true;
    am_op->reply_number = am_op->is_reply && !send ? ++link->replies_sent : 0;
    put(am_op, am_op->reply_number ? &link->replies : &link->am_ops_sent);
    return true;
}

static bool transmit_kept(am_op_t *am_op)
{
    return transmit(am_op, &am_op->sent.message, am_op->sent.message.port);
}

bool mgi_active_progress(link_t *link)
{
    bool moved = false;
    while (!TAILQ_EMPTY(&link->am_ops_unsent) && transmit_kept(TAILQ_FIRST(&link->am_ops_unsent)))
        moved = true;
    return moved;
}

static void dispatch(am_op_t *am_op)
{
    link_t *link = am_op->link;
    am_op->is_in_ring = false;
    if (link->state < LINK_ENDING && TAILQ_EMPTY(&link->am_ops_unsent) && transmit_kept(am_op))
        return;
    put(am_op, &link->am_ops_unsent);
    link->has_pending_work = true;
}

void mgi_active_take_grant(link_t *link, uint64_t id)
{
    am_op_t *am_op = mgi_am_op_find(link, id);
    if (am_op && !am_op->is_reply) {
        am_op->is_granted = true;
        dispatch(am_op);
    }
}

static mgi_status_t borrow(am_op_t *am_op, const mgi_am_t *message, int gpu)
{
    link_t *link = am_op->link;
    if (!(am_op->bulk =
              mgi_request_create(link->box, link, true, message->payload, message->bytes, gpu)))
        return MGI_ERR_NO_MEMORY;
    mgi_request_set_owner(am_op->bulk, on_bulk_end, am_op);
    mgi_request_set_state(am_op->bulk, REQUEST_WAITING, &link->waiting);
    mgi_move_describe(am_op->bulk);
    am_op->port->borrowed++;
    return MGI_OK;
}

/* Keeps a copy, since the message may have to be resent or returned. */
static mgi_status_t keep_copy(am_op_t *am_op, const mgi_am_t *message, uint32_t to_port, int gpu)
{
    slot_t *sent = &am_op->sent;
    TAILQ_INSERT_TAIL(&am_op->port->am_ops, am_op, in_port);
    am_op->is_settled = false;
    sent->kind = SLOT_RETURN;
    sent->port = am_op->port;
    sent->am_op = am_op;
    sent->message = *message;
    sent->message.endpoint = am_op->link->far;
    sent->message.port = to_port;
    sent->message.words = sent->words;
    for (uint32_t i = 0; i < message->word_count; i++)
        sent->words[i] = message->words[i];
    if (message->is_bulk)
        return MGI_OK;
    MGI_TRY(mgi_am_op_reserve(am_op, message->bytes));
    sent->message.payload = message->bytes ? am_op->room : NULL;
    return mgi_copier_copy(&am_op->link->box->copier, gpu, am_op->room, message->payload,
                           message->bytes);
}

/*
 * If nothing can fail afterwards, the entry is sent first, and the copy is made while it travels.
 */
mgi_status_t mgi_am_op_send(mgi_am_port_t *port, link_t *link, const mgi_am_t *message,
                            const slot_t *answered)
{
    const bool can_leave = link->state == LINK_OPEN && link->peer->status == MGI_OK;
    const uint32_t to_port = answered ? answered->message.port : message->port;
    const int gpu = mgi_locate(port->box, message->payload, message->bytes);
    am_op_t *am_op = mgi_slab_alloc(&port->box->exchange->am_ops, sizeof(*am_op));
    if (!am_op)
        return MGI_ERR_NO_MEMORY;
    am_op->port = port;
    am_op->link = link;
    am_op->key = answered ? answered->far_am_op : port->options.key;
    am_op->from_port = (uint32_t)port->options.number;
    am_op->is_reply = answered;
    am_op->is_granted = false;
    const bool has_left = can_leave && !message->is_bulk && gpu == MGI_CPU &&
                          message->bytes <= am_op->room_bytes &&
                          TAILQ_EMPTY(&link->am_ops_unsent) && transmit(am_op, message, to_port);
    mgi_status_t status = keep_copy(am_op, message, to_port, gpu);
    if (status == MGI_OK && message->is_bulk && can_leave)
        status = borrow(am_op, message, gpu);
    if (status != MGI_OK) {
        mgi_am_op_free(am_op);
        return status;
    }
    port->requests += !answered;
    link->sent_bytes += message->bytes;
    if (!can_leave)
        mgi_am_op_return(am_op, mgi_link_error(link), false);
    else if (!has_left)
        dispatch(am_op);
    return MGI_OK;
}
