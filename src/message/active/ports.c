/* Opening and closing ports. */
#include "base/sized.h"
#include "message/active/active.h"

#include <inttypes.h>
#include <stdlib.h>

static mgi_status_t no_memory(void)
{
    return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a port");
}

static mgi_status_t check_options(const mgi_am_port_options_t *options)
{
    if (options->number >= MGI_AM_MAX_PORTS || options->handler_count > MGI_AM_MAX_HANDLERS)
        return mgi_fail(MGI_ERR_INVALID,
                        "the port has number %" PRIu64 " and %zu handlers; the most are %d and %d",
                        options->number, options->handler_count, MGI_AM_MAX_PORTS - 1,
                        MGI_AM_MAX_HANDLERS);
    if (!options->on_return)
        return mgi_fail(MGI_ERR_INVALID,
                        "a port needs on_return, for messages that are not delivered");
    if ((options->handler_count && !options->handlers) ||
        (options->segment_bytes && !options->segment) ||
        options->segment_bytes > UINTPTR_MAX - (uintptr_t)options->segment)
        return mgi_fail(MGI_ERR_INVALID,
                        "the port counts handlers or a segment's bytes, and lacks them");
    return MGI_OK;
}

static mgi_status_t grow_ports(exchange_t *exchange, uint64_t number)
{
    if (number < exchange->port_capacity)
        return MGI_OK;
    const uint64_t capacity = mgi_max(number + 1, 2 * exchange->port_capacity);
    mgi_am_port_t **ports = realloc((void *)exchange->ports, capacity * sizeof(mgi_am_port_t *));
    if (!ports)
        return no_memory();
    for (; exchange->port_capacity < capacity; exchange->port_capacity++)
        ports[exchange->port_capacity] = NULL;
    exchange->ports = ports;
    return MGI_OK;
}

static mgi_status_t open_port(mgi_mailbox_t *box, const mgi_am_port_options_t *options,
                              mgi_am_port_t **out)
{
    MGI_TRY(mgi_exchange_open(box));
    exchange_t *exchange = box->exchange;
    MGI_TRY(grow_ports(exchange, options->number));
    if (exchange->ports[options->number])
        return mgi_fail(MGI_ERR_BUSY,
                        "endpoint %d has a port %" PRIu64 " open; choose another number",
                        box->endpoint, options->number);
    mgi_am_port_t *port =
        calloc(1, sizeof(*port) + options->handler_count * sizeof(mgi_am_handler_t));
    if (!port)
        return no_memory();
    port->box = box;
    port->options = *options;
    port->options.weight = mgi_max(options->weight, 1);
    port->segment_gpu = mgi_locate(box, options->segment, options->segment_bytes);
    for (size_t i = 0; i < options->handler_count; i++)
        port->handlers[i] = options->handlers[i];
    TAILQ_INIT(&port->ready);
    TAILQ_INIT(&port->waiting);
    TAILQ_INIT(&port->granted);
    TAILQ_INIT(&port->am_ops);
    exchange->port_count++;
    exchange->segment_count += options->segment_bytes != 0;
    *out = exchange->ports[options->number] = port;
    return MGI_OK;
}

mgi_status_t mgi_am_port_open(mgi_mailbox_t *box, const mgi_am_port_options_t *given,
                              mgi_am_port_t **out)
{
    mgi_am_port_options_t options;
    if (!box || !out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_am_port_open needs a mailbox and a result");
    MGI_TRY(mgi_comm_check(box->messenger->comm));
    MGI_TRY(mgi_sized_read(&options, sizeof(options), given, "mgi_am_port_options_t"));
    MGI_TRY(check_options(&options));
    mgi_mailbox_enter(box);
    return mgi_mailbox_leave_with(box, open_port(box, &options, out));
}

static void empty_queue(mgi_am_port_t *port)
{
    for (slot_t *slot; (slot = mgi_am_slot_next(port));) {
        if (slot->kind == SLOT_REQUEST) {
            mgi_send_outcome(slot->link, slot->far_am_op, MGI_ERR_NO_ROUTE, 0);
            mgi_am_slot_release(slot);
        } else {
            port->requests -= !slot->am_op->is_reply;
            port->returns -= slot->kind == SLOT_RETURN;
            mgi_am_op_free(slot->am_op);
        }
    }
}

static bool is_quiet(void *context)
{
    const mgi_am_port_t *port = context;
    const slot_t *serving = port->box->exchange->serving;
    return !port->borrowed && !port->incoming_bulks && !(serving && serving->port == port);
}

static mgi_status_t close_port(mgi_am_port_t *port)
{
    mgi_mailbox_t *box = port->box;
    exchange_t *exchange = box->exchange;
    if (mgi_is_in_handler(exchange) && exchange->serving->port == port)
        return mgi_fail(MGI_ERR_BUSY, "a port's own handler cannot close it; do so afterwards");
    port->is_closing = true;
    mgi_waiters_drop(port, NULL);
    empty_queue(port);
    if (mgi_mailbox_await(box, is_quiet, port,
                          box->messenger->comm->settings.values[MGI_SETTING_STOP_MS]) != MGI_OK)
        return mgi_fail(MGI_ERR_BUSY,
                        "port %" PRIu64 " still has a handler running, or bulk payloads under way; "
                        "close it again later",
                        port->options.number);
    empty_queue(port);
    mgi_frame_release(port);
    am_op_t *am_op;
    TAILQ_FOREACH (am_op, &port->am_ops, in_port)
        am_op->port = NULL;
    exchange->ports[port->options.number] = NULL;
    exchange->port_count--;
    exchange->segment_count -= port->options.segment_bytes != 0;
    free(port);
    return MGI_OK;
}

mgi_status_t mgi_am_port_close(mgi_am_port_t *port)
{
    if (!port || mgi_comm_is_inherited(port->box->messenger->comm))
        return MGI_OK;
    mgi_mailbox_t *box = port->box;
    mgi_mailbox_enter(box);
    return mgi_mailbox_leave_with(box, close_port(port));
}
