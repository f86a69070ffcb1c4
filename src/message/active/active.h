/*
 * The internals of active messages.
 *
 * A sender keeps each message as an *operation* until it learns the outcome. A receiver with no
 * room for a request keeps only a *waiter*, and later grants it a slot. The sender then sends the
 * request again.
 */
#ifndef MGI_MESSAGE_ACTIVE_ACTIVE_H
#define MGI_MESSAGE_ACTIVE_ACTIVE_H

#include "message/messenger.h"

#include <mgi/active.h>

typedef struct am_op am_op_t;
typedef TAILQ_HEAD(slots, slot) slots_t;
typedef TAILQ_HEAD(waiters, waiter) waiters_t;
typedef TAILQ_HEAD(ports, mgi_am_port) ports_t;

/* A message for a handler. */
typedef struct slot {
    TAILQ_ENTRY(slot) entry;
    enum { SLOT_REQUEST, SLOT_REPLY, SLOT_RETURN } kind;
    mgi_am_t message;
    uint64_t words[MGI_AM_MAX_WORDS];
    mgi_am_port_t *port;
    link_t *link;
    uint64_t far_am_op;
    am_op_t *am_op; /* The operation that contains this slot, unless it is a request. */
    char *room;     /* For a request's medium payload. */
} slot_t;

struct am_op {
    mgi_slab_item_t item;
    am_ops_t *list; /* One of its link's lists, until it is settled. */
    TAILQ_ENTRY(am_op) entry, in_port;
    mgi_am_port_t *port; /* NULL once the port is closed. */
    link_t *link;
    uint64_t key, reply_number;
    uint32_t from_port;
    bool is_reply, is_granted, is_in_ring;
    bool is_settled;
    slot_t *result;      /* The slot to pass to a handler once it is settled; or NULL. */
    mgi_request_t *bulk; /* While its payload is borrowed. */
    slot_t sent, answer;
    mgi_am_return_t why;
    char *room; /* Payload storage, which is kept when the operation is reused. */
    uint64_t room_bytes;
};

typedef struct waiter {
    TAILQ_ENTRY(waiter) entry;
    link_t *link;
    uint64_t am_op;
} waiter_t;

/* The buffers of a resident port. */
typedef struct frame {
    struct frame *next_spare;
    slots_t free;
    uint64_t free_count;
    slot_t slots[];
} frame_t;

struct mgi_am_port {
    mgi_mailbox_t *box;
    mgi_am_port_options_t options;
    int segment_gpu;
    bool is_closing;

    slots_t ready;
    TAILQ_ENTRY(mgi_am_port) in_busy;
    uint64_t turn_left;

    frame_t *frame;
    waiters_t waiting, granted;
    uint64_t granted_count;
    ports_t *queue; /* The exchange's `idle` or `frameless` list; or NULL. */
    TAILQ_ENTRY(mgi_am_port) in_queue;

    am_ops_t am_ops;
    uint64_t requests;                 /* Those that hold a credit. */
    uint64_t returns;                  /* Returned messages that wait for `on_return`. */
    uint64_t borrowed, incoming_bulks; /* Bulk payloads. */
    mgi_am_handler_t handlers[];
};

typedef struct exchange {
    mgi_am_port_t **ports; /* By number. */
    uint64_t port_capacity, port_count, segment_count;
    mgi_slab_t am_ops;
    uint64_t awaited; /* Requests that may yet be granted. */

    frame_t *spare_frames;
    uint64_t frame_count, held;
    ports_t idle;      /* With an empty frame; the least recently used first. */
    ports_t frameless; /* With waiters, and no frame. */

    ports_t busy;
    uint64_t busy_count;
    slot_t *serving; /* The slot whose handler is running; or NULL. */
    pthread_t server;
    bool has_replied;
} exchange_t;

static inline bool mgi_is_in_handler(const exchange_t *exchange)
{
    return exchange->serving && pthread_equal(exchange->server, pthread_self());
}

static inline void mgi_send_outcome(link_t *link, uint64_t am_op, mgi_status_t status,
                                    uint64_t limit)
{
    const outcome_t outcome = {am_op, status, limit};
    mgi_link_send(link, ENTRY_OUTCOME, &outcome, sizeof(outcome), NULL, 0);
}

/* Queues a slot for its handler. */
static inline void mgi_am_slot_ready(slot_t *slot)
{
    mgi_am_port_t *port = slot->port;
    exchange_t *exchange = port->box->exchange;
    if (TAILQ_EMPTY(&port->ready)) {
        TAILQ_INSERT_TAIL(&exchange->busy, port, in_busy);
        exchange->busy_count++;
        port->turn_left = port->options.weight;
    }
    TAILQ_INSERT_TAIL(&port->ready, slot, entry);
    port->box->has_completion = true;
}

/* Dequeues the port's next ready slot; or returns NULL. */
static inline slot_t *mgi_am_slot_next(mgi_am_port_t *port)
{
    exchange_t *exchange = port->box->exchange;
    slot_t *slot = TAILQ_FIRST(&port->ready);
    if (!slot)
        return NULL;
    TAILQ_REMOVE(&port->ready, slot, entry);
    if (TAILQ_EMPTY(&port->ready)) {
        TAILQ_REMOVE(&exchange->busy, port, in_busy);
        exchange->busy_count--;
        port->turn_left = 0;
    } else if (--port->turn_left == 0) {
        TAILQ_REMOVE(&exchange->busy, port, in_busy);
        TAILQ_INSERT_TAIL(&exchange->busy, port, in_busy);
    }
    return slot;
}

/* exchange.c */
mgi_status_t mgi_exchange_open(mgi_mailbox_t *box);
mgi_am_port_t *mgi_port_find(const mgi_mailbox_t *box, uint32_t number); /* Or NULL. */

/* send.c */
mgi_status_t mgi_am_op_send(mgi_am_port_t *port, link_t *link, const mgi_am_t *message,
                            const slot_t *answered); /* `answered` is NULL for a request. */
void mgi_am_op_unlink(am_op_t *am_op);
void mgi_am_op_complete(am_op_t *am_op, slot_t *result);
void mgi_am_op_return(am_op_t *am_op, mgi_status_t status, bool may_have_arrived);
void mgi_am_op_free(am_op_t *am_op);
am_op_t *mgi_am_op_find(const link_t *link, uint64_t id); /* Or NULL. */
mgi_status_t mgi_am_op_reserve(am_op_t *am_op, uint64_t bytes);

/* frames.c */
slot_t *mgi_am_slot_take(mgi_am_port_t *port, link_t *link, uint64_t am_op, bool is_granted);
void mgi_am_slot_release(slot_t *slot);
void mgi_waiters_drop(mgi_am_port_t *port, const link_t *link); /* A NULL link means all. */
void mgi_frame_release(mgi_am_port_t *port);

#endif
