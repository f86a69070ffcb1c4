/* Active messages that leave, and what is heard of them. */
#include "message/active/active.h"

#include <inttypes.h>
#include <stdlib.h>

void mgi_errand_leave_list(errand_t *errand)
{
    if (!errand->list)
        return;
    TAILQ_REMOVE(errand->list, errand, entry);
    errand->list = NULL;
    errand->link->box->exchange->awaited -= !errand->is_reply;
}

static void put(errand_t *errand, errands_t *list)
{
    mgi_errand_leave_list(errand);
    errand->list = list;
    TAILQ_INSERT_TAIL(list, errand, entry);
    errand->link->box->exchange->awaited += !errand->is_reply;
}

errand_t *mgi_errand_find(const link_t *link, uint64_t id)
{
    errand_t *errand =
        link->box->exchange ? mgi_slab_find(&link->box->exchange->errands, id) : NULL;
    return errand && errand->link == link && errand->list && errand->is_in_ring ? errand : NULL;
}

mgi_status_t mgi_errand_make_room(errand_t *errand, uint64_t bytes)
{
    if (bytes <= errand->room_bytes)
        return MGI_OK;
    char *room = malloc(bytes);
    if (!room)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for an active message");
    free(errand->room);
    errand->room = room;
    errand->room_bytes = bytes;
    return MGI_OK;
}

void mgi_errand_free(errand_t *errand)
{
    if (errand->port)
        TAILQ_REMOVE(&errand->port->errands, errand, in_port);
    if (errand->why.reason)
        free((char *)errand->why.reason);
    errand->why.reason = NULL;
    mgi_slab_give(&errand->link->box->exchange->errands, &errand->item);
}

/* ---- Ending -------------------------------------------------------------------------------- */

/* A handler may reuse a bulk payload, so none runs while that is borrowed. */
static void finish(errand_t *errand)
{
    mgi_am_port_t *port = errand->port;
    if (!errand->is_settled || errand->bulk)
        return;
    if (port && errand->result) {
        port->returns += errand->result->kind == SLOT_RETURN;
        mgi_slot_ready(errand->result);
        return;
    }
    if (port)
        port->requests -= !errand->is_reply;
    mgi_errand_free(errand);
}

void mgi_errand_settle(errand_t *errand, slot_t *result)
{
    mgi_errand_leave_list(errand);
    errand->is_settled = true;
    errand->result = result;
    finish(errand);
}

void mgi_errand_return(errand_t *errand, mgi_status_t status, bool may_have_arrived)
{
    if (may_have_arrived)
        mgi_set_error("%s; it is not known whether the message was handled", mgi_last_error());
    errand->why = (mgi_am_return_t){sizeof(mgi_am_return_t), strdup(mgi_last_error()), status,
                                    errand->is_reply, may_have_arrived};
    errand->link->box->stats.am_returned++;
    mgi_errand_settle(errand, &errand->sent);
}

static void on_bulk_end(mgi_request_t *send)
{
    errand_t *errand = send->owner;
    mgi_request_free(send);
    errand->bulk = NULL;
    errand->port->borrowed--;
    finish(errand);
}

static mgi_status_t explain(const errand_t *errand, const outcome_t *outcome)
{
    const mgi_am_t *message = &errand->sent.message;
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
    errand_t *errand = mgi_errand_find(link, outcome->errand);
    if (!errand)
        return;
    if (outcome->status == MGI_OK) {
        mgi_errand_settle(errand, NULL);
        return;
    }
    if (errand->bulk && errand->bulk->state == REQUEST_WAITING)
        mgi_request_end(errand->bulk, MGI_OK);
    mgi_errand_return(errand, explain(errand, outcome), false);
}

/* A refusal would have come before the credit that counts its reply. */
void mgi_active_take_credit(link_t *link)
{
    for (errand_t *errand;
         (errand = TAILQ_FIRST(&link->replies)) && errand->reply_number <= link->got.replies;)
        mgi_errand_settle(errand, NULL);
}

void mgi_active_abandon(link_t *link, bool is_known)
{
    const exchange_t *exchange = link->box->exchange;
    errands_t *const lists[] = {&link->errands_sent, &link->replies, &link->errands_unsent};
    mgi_active_take_credit(link);
    for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++) {
        for (errand_t *errand; (errand = TAILQ_FIRST(lists[i]));)
            mgi_errand_return(errand, mgi_link_error(link), errand->is_in_ring && !is_known);
    }
    for (uint64_t number = 0; exchange && number < exchange->port_capacity; number++) {
        if (exchange->ports[number])
            mgi_tickets_drop(exchange->ports[number], link);
    }
}

/* ---- Sending ------------------------------------------------------------------------------- */

static inline bool transmit(errand_t *errand, const mgi_am_t *message, uint32_t to_port)
{
    link_t *link = errand->link;
    const mgi_request_t *send = errand->bulk;
    const uint64_t medium = send ? 0 : message->bytes;
    const uint64_t at =
        mgi_payload_offset(sizeof(call_t) + message->word_count * sizeof(uint64_t), medium);
    const uint64_t bytes = at + (send ? sizeof(bulk_t) + send->own.extra_bytes : medium);
    mgi_letter_t *letter = mgi_link_begin(link, bytes);
    if (!letter)
        return false;
    char *payload = (char *)letter + at;
    if (send) {
        *(bulk_t *)payload = (bulk_t){send->own, message->offset};
        if (send->own.extra_bytes)
            memcpy(payload + sizeof(bulk_t), send->own_extra, send->own.extra_bytes);
    } else if (medium) {
        memcpy(payload, message->payload, medium);
    }

    /* The first line goes last, since its reader takes it away again and again. */
    call_t *call = (call_t *)(letter + 1);
    for (uint32_t i = message->word_count; i--;)
        ((uint64_t *)(call + 1))[i] = message->words[i];
    *call = (call_t){errand->item.id,
                     errand->key,
                     to_port,
                     errand->from_port,
                     (uint16_t)message->handler,
                     (uint16_t)medium,
                     (uint8_t)message->word_count,
                     (uint8_t)((errand->is_reply ? CALL_IS_REPLY : 0) | (send ? CALL_IS_BULK : 0) |
                               (errand->is_granted ? CALL_IS_GRANTED : 0)),
                     (uint16_t)link->owed.replies};
    link->told.replies = link->owed.replies;
    mgi_link_seal(link, letter, LETTER_CALL, bytes, send);
    errand->is_in_ring = true;
    errand->reply_number = errand->is_reply && !send ? ++link->replies_sent : 0;
    put(errand, errand->reply_number ? &link->replies : &link->errands_sent);
    return true;
}

static bool transmit_kept(errand_t *errand)
{
    return transmit(errand, &errand->sent.message, errand->sent.message.port);
}

bool mgi_active_pump(link_t *link)
{
    bool moved = false;
    while (!TAILQ_EMPTY(&link->errands_unsent) && transmit_kept(TAILQ_FIRST(&link->errands_unsent)))
        moved = true;
    return moved;
}

static void dispatch(errand_t *errand)
{
    link_t *link = errand->link;
    errand->is_in_ring = false;
    if (link->state < LINK_ENDING && TAILQ_EMPTY(&link->errands_unsent) && transmit_kept(errand))
        return;
    put(errand, &link->errands_unsent);
    link->has_chores = true;
}

void mgi_active_take_grant(link_t *link, uint64_t id)
{
    errand_t *errand = mgi_errand_find(link, id);
    if (errand && !errand->is_reply) {
        errand->is_granted = true;
        dispatch(errand);
    }
}

static mgi_status_t borrow(errand_t *errand, const mgi_am_t *message, int gpu)
{
    link_t *link = errand->link;
    if (!(errand->bulk =
              mgi_request_make(link->box, link, true, message->payload, message->bytes, gpu)))
        return MGI_ERR_NO_MEMORY;
    mgi_request_disown(errand->bulk, on_bulk_end, errand);
    mgi_request_put(errand->bulk, REQUEST_WAITING, &link->waiting);
    mgi_move_describe(errand->bulk);
    errand->port->borrowed++;
    return MGI_OK;
}

/* The message may have to go again, or come back. */
static mgi_status_t keep(errand_t *errand, const mgi_am_t *message, uint32_t to_port, int gpu)
{
    slot_t *sent = &errand->sent;
    TAILQ_INSERT_TAIL(&errand->port->errands, errand, in_port);
    errand->is_settled = false;
    sent->kind = SLOT_RETURN;
    sent->port = errand->port;
    sent->errand = errand;
    sent->message = *message;
    sent->message.endpoint = errand->link->far;
    sent->message.port = to_port;
    sent->message.words = sent->words;
    for (uint32_t i = 0; i < message->word_count; i++)
        sent->words[i] = message->words[i];
    if (message->is_bulk)
        return MGI_OK;
    MGI_TRY(mgi_errand_make_room(errand, message->bytes));
    sent->message.payload = message->bytes ? errand->room : NULL;
    return mgi_copier_copy(&errand->link->box->copier, gpu, errand->room, message->payload,
                           message->bytes);
}

/* Where nothing can fail afterwards, the letter leaves first, and is kept while it travels. */
mgi_status_t mgi_errand_send(mgi_am_port_t *port, link_t *link, const mgi_am_t *message,
                             const slot_t *answered)
{
    const bool can_leave = link->state == LINK_OPEN && link->contact->fate == MGI_OK;
    const uint32_t to_port = answered ? answered->message.port : message->port;
    const int gpu = mgi_locate(port->box, message->payload, message->bytes);
    errand_t *errand = mgi_slab_take(&port->box->exchange->errands, sizeof(*errand));
    if (!errand)
        return MGI_ERR_NO_MEMORY;
    errand->port = port;
    errand->link = link;
    errand->key = answered ? answered->far_errand : port->options.key;
    errand->from_port = (uint32_t)port->options.number;
    errand->is_reply = answered;
    errand->is_granted = false;
    const bool has_left = can_leave && !message->is_bulk && gpu == MGI_CPU &&
                          message->bytes <= errand->room_bytes &&
                          TAILQ_EMPTY(&link->errands_unsent) && transmit(errand, message, to_port);
    mgi_status_t status = keep(errand, message, to_port, gpu);
    if (status == MGI_OK && message->is_bulk && can_leave)
        status = borrow(errand, message, gpu);
    if (status != MGI_OK) {
        mgi_errand_free(errand);
        return status;
    }
    port->requests += !answered;
    link->sent_bytes += message->bytes;
    if (!can_leave)
        mgi_errand_return(errand, mgi_link_error(link), false);
    else if (!has_left)
        dispatch(errand);
    return MGI_OK;
}
