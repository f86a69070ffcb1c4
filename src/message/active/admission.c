/* Validates incoming active messages, and receives their payloads. */
#include "message/active/active.h"

/* A parsed entry. */
typedef struct parts {
    am_header_t header;
    const uint64_t *words;
    const void *payload;
    const bulk_t *bulk; /* Or NULL. */
} parts_t;

static bool parse(const link_t *link, const mgi_ring_entry_t *entry, uint64_t bytes, parts_t *parts)
{
    if (bytes < sizeof(*entry) + sizeof(am_header_t))
        return false;
    const am_header_t *header = (const am_header_t *)(entry + 1);
    const uint64_t body = sizeof(*header) + header->word_count * sizeof(uint64_t);
    const uint64_t at = mgi_payload_offset(body, header->bytes);
    *parts = (parts_t){*header, (const uint64_t *)(header + 1), (const char *)entry + at, NULL};
    if (header->word_count > MGI_AM_MAX_WORDS || header->bytes > MGI_AM_MAX_MEDIUM_BYTES)
        return false;
    if (!(header->flags & AM_IS_BULK))
        return bytes == at + header->bytes;
    parts->bulk = parts->payload;
    return bytes >= at + sizeof(bulk_t) &&
           bytes == at + sizeof(bulk_t) + parts->bulk->desc.extra_bytes &&
           !parts->bulk->desc.copy && mgi_buffer_desc_is_valid(link, &parts->bulk->desc);
}

/* The key is checked first, so that a sender without it learns only that the port exists. */
static bool is_refused(const mgi_am_port_t *port, link_t *link, const parts_t *parts)
{
    const am_header_t *header = &parts->header;
    const bulk_t *bulk = parts->bulk;
    outcome_t outcome = {header->am_op, MGI_OK, 0};
    if (!port || port->is_closing)
        outcome.status = MGI_ERR_NO_ROUTE;
    else if (!(header->flags & AM_IS_REPLY) && header->key != port->options.key)
        outcome.status = MGI_ERR_DENIED;
    else if (header->handler >= port->options.handler_count || !port->handlers[header->handler])
        outcome = (outcome_t){header->am_op, MGI_ERR_INVALID, port->options.handler_count};
    else if (bulk && (bulk->offset > port->options.segment_bytes ||
                      bulk->desc.bytes > port->options.segment_bytes - bulk->offset))
        outcome = (outcome_t){header->am_op, MGI_ERR_TOO_SMALL, port->options.segment_bytes};
    if (outcome.status != MGI_OK)
        mgi_send_outcome(link, outcome.am_op, (mgi_status_t)outcome.status, outcome.limit);
    return outcome.status != MGI_OK;
}

static void fill(slot_t *slot, mgi_am_port_t *port, link_t *link, const parts_t *parts, char *room)
{
    const am_header_t *header = &parts->header;
    const bulk_t *bulk = parts->bulk;
    slot->port = port;
    slot->link = link;
    slot->far_am_op = header->am_op;
    slot->message = (mgi_am_t){sizeof(mgi_am_t), link->far,          header->from_port,
                               header->handler,  header->word_count, .words = slot->words};
    for (uint32_t i = 0; i < header->word_count; i++)
        slot->words[i] = parts->words[i];
    if (bulk) {
        slot->message.is_bulk = true;
        slot->message.offset = bulk->offset;
        slot->message.bytes = bulk->desc.bytes;
        slot->message.payload =
            port->options.segment ? (char *)port->options.segment + bulk->offset : NULL;
    } else if (header->bytes) {
        slot->message.bytes = header->bytes;
        slot->message.payload = memcpy(room, parts->payload, header->bytes);
    }
}

static void end_incoming_bulk(slot_t *slot, mgi_status_t status)
{
    slot->port->incoming_bulks--;
    if (status == MGI_OK && slot->port->is_closing)
        status = MGI_ERR_NO_ROUTE;
    if (status != MGI_OK || slot->kind == SLOT_REPLY)
        mgi_send_outcome(slot->link, slot->far_am_op, status, 0);
    if (slot->kind == SLOT_REQUEST)
        (status == MGI_OK ? mgi_am_slot_ready : mgi_am_slot_release)(slot);
    else if (status == MGI_ERR_PEER)
        mgi_am_op_return(slot->am_op, mgi_link_error(slot->link), true);
    else
        mgi_am_op_complete(slot->am_op, status == MGI_OK ? slot : NULL);
}

static void on_bulk_received(mgi_request_t *receive)
{
    slot_t *slot = receive->owner;
    const mgi_status_t status = receive->status;
    mgi_request_free(receive);
    end_incoming_bulk(slot, status);
}

/* A bulk payload is received like a long message whose RTS came first. */
static void receive_bulk(slot_t *slot, const bulk_t *bulk)
{
    mgi_am_port_t *port = slot->port;
    mgi_request_t *receive = mgi_request_create(port->box, slot->link, false, slot->message.payload,
                                                slot->message.bytes, port->segment_gpu);
    port->incoming_bulks++;
    if (!receive) {
        end_incoming_bulk(slot, MGI_ERR_NO_MEMORY);
        return;
    }
    mgi_request_set_owner(receive, on_bulk_received, slot);
    mgi_move_pull(receive, &bulk->desc, bulk + 1);
}

static void take_request(link_t *link, const parts_t *parts)
{
    const am_header_t *header = &parts->header;
    mgi_am_port_t *port = mgi_port_find(link->box, header->to_port);
    slot_t *slot = is_refused(port, link, parts)
                       ? NULL
                       : mgi_am_slot_take(port, link, header->am_op, header->flags & AM_IS_GRANTED);
    if (!slot)
        return;
    fill(slot, port, link, parts, slot->room);
    if (parts->bulk)
        receive_bulk(slot, parts->bulk);
    else
        mgi_am_slot_ready(slot);
}

/* A reply is stored in its request's operation, so it never waits for room. */
static bool take_reply(link_t *link, const parts_t *parts)
{
    am_op_t *am_op = mgi_am_op_find(link, parts->header.key);
    if (!am_op || am_op->is_reply)
        return false;
    bool is_taken = !is_refused(am_op->port, link, parts);
    if (is_taken && !(is_taken = mgi_am_op_reserve(am_op, parts->header.bytes) == MGI_OK))
        mgi_send_outcome(link, parts->header.am_op, MGI_ERR_NO_MEMORY, 0);
    link->owed.replies += !parts->bulk;
    if (is_taken) {
        am_op->answer.kind = SLOT_REPLY;
        am_op->answer.am_op = am_op;
        fill(&am_op->answer, am_op->port, link, parts, am_op->room);
    }
    if (is_taken && parts->bulk) {
        mgi_am_op_unlink(am_op);
        receive_bulk(&am_op->answer, parts->bulk);
    } else {
        mgi_am_op_complete(am_op, is_taken ? &am_op->answer : NULL);
    }
    return true;
}

bool mgi_active_take_message(link_t *link, const mgi_ring_entry_t *entry, uint64_t bytes)
{
    parts_t parts;
    if (!parse(link, entry, bytes, &parts))
        return false;

    /* The acknowledged replies are released after the handler has run, off the critical path. */
    link->got.replies += (uint16_t)(parts.header.replies - link->got.replies);
    if (parts.header.flags & AM_IS_REPLY)
        return take_reply(link, &parts);
    take_request(link, &parts);
    return true;
}
