/* Runs handlers, by weighted round-robin among busy ports, and has the public calls that do so. */
#include "base/sized.h"
#include "message/active/active.h"

#include <inttypes.h>

static void run_handler(mgi_mailbox_t *box, slot_t *slot)
{
    exchange_t *exchange = box->exchange;
    mgi_am_port_t *port = slot->port;
    exchange->serving = slot;
    exchange->server = pthread_self();
    exchange->has_replied = false;

    /* The credit comes back first, so that the handler can use it. */
    if (slot->kind != SLOT_REQUEST)
        port->requests -= !slot->am_op->is_reply;
    mgi_mailbox_leave_briefly(box);
    if (slot->kind == SLOT_RETURN) {
        mgi_am_return_t why = slot->am_op->why;
        why.reason = why.reason ? why.reason : mgi_status_text(why.status);
        port->options.on_return(port->options.context, port, &slot->message, &why);
    } else {
        port->handlers[slot->message.handler](port->options.context, port, &slot->message);
    }
    mgi_mailbox_enter(box);
    exchange->serving = NULL;
    port->returns -= slot->kind == SLOT_RETURN;
    box->stats.am_handled += slot->kind != SLOT_RETURN;
    if (slot->kind != SLOT_REQUEST) {
        mgi_am_op_free(slot->am_op);
        return;
    }
    if (!exchange->has_replied)
        mgi_send_outcome(slot->link, slot->far_am_op, MGI_OK, 0);
    mgi_active_take_credit(slot->link);
    mgi_am_slot_release(slot);
}

static bool can_serve(const mgi_mailbox_t *box)
{
    return box->exchange->busy_count && !box->exchange->serving;
}

static void serve_a_round(mgi_mailbox_t *box)
{
    const exchange_t *exchange = box->exchange;
    for (uint64_t turns = exchange->busy_count; turns && can_serve(box);) {
        mgi_am_port_t *port = TAILQ_FIRST(&exchange->busy);
        slot_t *slot = mgi_am_slot_next(port);
        if (port->turn_left == 0) {
            port->turn_left = port->options.weight;
            turns--;
        }
        run_handler(box, slot);
    }
}

static bool has_work(void *box)
{
    return can_serve(box);
}

static mgi_status_t check_not_in_handler(const mgi_mailbox_t *box, const char *call)
{
    if (!mgi_is_in_handler(box->exchange))
        return MGI_OK;
    return mgi_fail(MGI_ERR_INVALID, "%s would wait for the handler that calls it; call it outside",
                    call);
}

/* Read entries even when handlers are ready, or a port that stays busy would starve the others. */
static mgi_status_t poll_once(mgi_mailbox_t *box, uint64_t timeout_ms)
{
    MGI_TRY(mgi_exchange_open(box));
    MGI_TRY(check_not_in_handler(box, "mgi_am_poll"));
    if (can_serve(box))
        mgi_mailbox_catch_up(box);
    MGI_TRY(mgi_mailbox_await(box, has_work, box, timeout_ms));
    serve_a_round(box);
    return MGI_OK;
}

mgi_status_t mgi_am_poll(mgi_mailbox_t *box, uint64_t timeout_ms)
{
    if (!box)
        return mgi_fail(MGI_ERR_INVALID, "mgi_am_poll needs a mailbox");
    MGI_TRY(mgi_comm_check(box->messenger->comm));
    mgi_mailbox_enter(box);
    return mgi_mailbox_leave_with(box, poll_once(box, timeout_ms));
}

typedef struct goal {
    const mgi_am_port_t *port;
    bool (*is_met)(const mgi_am_port_t *port);
} goal_t;

static bool is_met_or_has_work(void *context)
{
    const goal_t *goal = context;
    return goal->is_met(goal->port) || can_serve(goal->port->box);
}

static mgi_status_t serve_until(goal_t goal, uint64_t timeout_ms)
{
    mgi_mailbox_t *box = goal.port->box;
    const uint64_t deadline = mgi_after_ms(mgi_now(), timeout_ms);
    while (!goal.is_met(goal.port)) {
        const uint64_t left_ms = mgi_ms_until(deadline);
        mgi_mailbox_catch_up(box);
        MGI_TRY(mgi_mailbox_await(box, is_met_or_has_work, &goal, left_ms));
        serve_a_round(box);
        if (left_ms == 0 && !goal.is_met(goal.port))
            return MGI_AGAIN;
    }
    return MGI_OK;
}

static bool is_flushed(const mgi_am_port_t *port)
{
    const slot_t *serving = port->box->exchange->serving;
    return !port->requests && !port->returns && !port->borrowed &&
           !(serving && serving->port == port);
}

mgi_status_t mgi_am_flush(mgi_am_port_t *port, uint64_t timeout_ms)
{
    if (!port)
        return mgi_fail(MGI_ERR_INVALID, "mgi_am_flush needs a port");
    MGI_TRY(mgi_comm_check(port->box->messenger->comm));
    mgi_mailbox_t *box = port->box;
    mgi_mailbox_enter(box);
    const mgi_status_t status = check_not_in_handler(box, __func__);
    return mgi_mailbox_leave_with(
        box, status == MGI_OK ? serve_until((goal_t){port, is_flushed}, timeout_ms) : status);
}

/* Validates the message. If the caller's struct has another size, points `*given` at `copy`. */
static mgi_status_t read_message(const mgi_am_port_t *port, const char *call,
                                 const mgi_am_t **given, mgi_am_t *copy)
{
    if (!port || !*given)
        return mgi_fail(MGI_ERR_INVALID, "%s needs a port and a message", call);
    MGI_TRY(mgi_comm_check(port->box->messenger->comm));
    if ((*given)->struct_size != sizeof(*copy)) {
        MGI_TRY(mgi_sized_read(copy, sizeof(*copy), *given, "mgi_am_t"));
        copy->struct_size = sizeof(*copy);
        *given = copy;
    }
    const mgi_am_t *message = *given;
    if (message->word_count > MGI_AM_MAX_WORDS || message->handler >= MGI_AM_MAX_HANDLERS)
        return mgi_fail(
            MGI_ERR_INVALID, "%s: the message has %u words for handler %u; the most are %d and %d",
            call, message->word_count, message->handler, MGI_AM_MAX_WORDS, MGI_AM_MAX_HANDLERS - 1);
    if ((message->word_count && !message->words) || (message->bytes && !message->payload))
        return mgi_fail(MGI_ERR_INVALID, "%s: the message counts words or bytes, and lacks them",
                        call);
    if (message->bytes > (message->is_bulk ? INT64_MAX : MGI_AM_MAX_MEDIUM_BYTES))
        return mgi_fail(MGI_ERR_INVALID,
                        "%s: a payload of %" PRIu64 " bytes is too long; above %d, set is_bulk",
                        call, message->bytes, MGI_AM_MAX_MEDIUM_BYTES);
    return MGI_OK;
}

static bool has_credit(const mgi_am_port_t *port)
{
    return port->requests < port->box->messenger->options.am_credits;
}

static mgi_status_t request(mgi_am_port_t *port, const mgi_am_t *message)
{
    mgi_mailbox_t *box = port->box;
    const uint64_t timeout_ms = box->messenger->options.timeout_ms;
    link_t *link = box->links[message->endpoint];
    if (!link)
        MGI_TRY(mgi_link_open(box, message->endpoint, &link));
    if (!has_credit(port) && mgi_is_in_handler(box->exchange))
        return MGI_AGAIN;
    if (!has_credit(port) && serve_until((goal_t){port, has_credit}, timeout_ms) != MGI_OK)
        return mgi_fail(MGI_ERR_TIMEOUT,
                        "none of port %" PRIu64 "'s requests was handled in %" PRIu64
                        " ms; check that their receivers poll, or raise MGI_TIMEOUT_MS",
                        port->options.number, timeout_ms);
    return mgi_am_op_send(port, link, message, NULL);
}

mgi_status_t mgi_am_request(mgi_am_port_t *port, const mgi_am_t *message)
{
    mgi_am_t copy;
    MGI_TRY(read_message(port, __func__, &message, &copy));
    mgi_mailbox_t *box = port->box;
    const int size = box->messenger->comm->size;
    if (message->endpoint < 0 || message->endpoint >= size)
        return mgi_fail(MGI_ERR_INVALID, "%s: there is no endpoint %d; the group has 0 to %d",
                        __func__, message->endpoint, size - 1);
    mgi_mailbox_enter(box);
    return mgi_mailbox_leave_with(box, request(port, message));
}

static mgi_status_t reply(mgi_am_port_t *port, const mgi_am_t *message)
{
    exchange_t *exchange = port->box->exchange;
    const slot_t *slot = exchange->serving;
    if (!mgi_is_in_handler(exchange) || slot->port != port || slot->kind != SLOT_REQUEST ||
        exchange->has_replied)
        return mgi_fail(MGI_ERR_INVALID,
                        "mgi_am_reply is for the handler of a request to this port, "
                        "once; send a request instead");
    MGI_TRY(mgi_am_op_send(port, slot->link, message, slot));
    exchange->has_replied = true;
    return MGI_OK;
}

mgi_status_t mgi_am_reply(mgi_am_port_t *port, const mgi_am_t *message)
{
    mgi_am_t copy;
    MGI_TRY(read_message(port, __func__, &message, &copy));
    mgi_mailbox_enter(port->box);
    return mgi_mailbox_leave_with(port->box, reply(port, message));
}
