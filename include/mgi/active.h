/**
 * Active messages: requests and replies that run a handler at their destination.
 * docs/active-messages.md is the guide.
 *
 * A message runs its handler exactly once, or is returned to its sender. A mailbox runs one handler
 * at a time, on a thread that is in mgi_am_poll(), mgi_am_request() or mgi_am_flush(). Handlers may
 * call MGI, except for mgi_am_poll() and mgi_am_flush() on their own mailbox. Calls are
 * thread-safe, except that while a port is being closed, only its own handlers may use it.
 */
#ifndef MGI_ACTIVE_H
#define MGI_ACTIVE_H

#include <mgi/message.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Sends and receives active messages. Only ports with the same key can reach each other. */
typedef struct mgi_am_port mgi_am_port_t;

#define MGI_AM_MAX_PORTS 1048576
#define MGI_AM_MAX_HANDLERS 65536
#define MGI_AM_MAX_WORDS 8
#define MGI_AM_MAX_MEDIUM_BYTES 8192

/** A message to send, or one passed to a handler, which is valid until the handler returns. */
typedef struct mgi_am {
    size_t struct_size; /**< Set by MGI_AM_INIT. */
    int endpoint;       /**< With `port`, the peer's address. A reply needs neither. */
    uint32_t port;
    uint32_t handler; /**< An index into the receiving port's handlers. */
    uint32_t word_count;
    const uint64_t *words;

    /** A medium payload is copied, and its handler sees it in host memory, aligned to 16 bytes. */
    const void *payload;
    uint64_t bytes;

    /**
     * A bulk payload has any size, and is written at `offset` in the receiving port's segment. MGI
     * uses the sender's buffer until the reply or return is handled, or mgi_am_flush() succeeds.
     */
    uint64_t is_bulk;
    uint64_t offset;
} mgi_am_t;

#define MGI_AM_INIT                                                                                \
    {                                                                                              \
        sizeof(mgi_am_t), 0, 0, 0, 0, NULL, NULL, 0, 0, 0                                          \
    }

/** Why a message was returned to its sender. */
typedef struct mgi_am_return {
    size_t struct_size;
    const char *reason;

    /**
     * MGI_ERR_DENIED: the port has another key. MGI_ERR_NO_ROUTE: no such port. MGI_ERR_INVALID: no
     * such handler. MGI_ERR_TOO_SMALL: the payload is outside the segment. MGI_ERR_PEER: the
     * process was lost, or has left.
     */
    mgi_status_t status;
    int is_reply;
    int64_t may_have_arrived; /**< If 0, its handler has not run and never will. */
} mgi_am_return_t;

typedef void (*mgi_am_handler_t)(void *context, mgi_am_port_t *port, const mgi_am_t *message);

typedef struct mgi_am_port_options {
    size_t struct_size; /**< Set by MGI_AM_PORT_OPTIONS_INIT. */
    uint64_t number;    /**< Its address at this endpoint, below MGI_AM_MAX_PORTS. */
    uint64_t key;
    const mgi_am_handler_t *handlers; /**< Copied. An entry may be NULL. */
    size_t handler_count;

    /** Called with each of this port's messages that was not delivered, as sent. Required. */
    void (*on_return)(void *context, mgi_am_port_t *port, const mgi_am_t *message,
                      const mgi_am_return_t *why);
    void *context;

    void *segment; /**< Host or GPU memory for bulk payloads; used until the port is closed. */
    uint64_t segment_bytes;
    uint64_t weight; /**< Handlers that it may run in each poll. Default: 1. */
} mgi_am_port_options_t;

#define MGI_AM_PORT_OPTIONS_INIT                                                                   \
    {                                                                                              \
        sizeof(mgi_am_port_options_t), 0, 0, NULL, 0, NULL, NULL, NULL, 0, 0                       \
    }

/**
 * Opens a port on a mailbox. The call is local.
 *
 * @retval MGI_ERR_BUSY  The port number is in use.
 */
MGI_API mgi_status_t mgi_am_port_open(mgi_mailbox_t *mailbox, const mgi_am_port_options_t *options,
                                      mgi_am_port_t **out);

/**
 * Closes and frees a port. Queued incoming requests are returned to their senders. Its outgoing
 * requests continue, but their replies and returns are not delivered, so flush the port first.
 *
 * @retval MGI_ERR_BUSY  It was called from the port's own handler; or bulk payloads were still
 *                       moving after $MGI_STOP_MS. The port stays valid, and accepts no more
 *                       requests.
 */
MGI_API mgi_status_t mgi_am_port_close(mgi_am_port_t *port);

/**
 * Sends a request. While the port has no credit left, the call waits and runs handlers.
 *
 * @retval MGI_AGAIN        There is no credit, and the caller is a handler, which cannot wait.
 * @retval MGI_ERR_TIMEOUT  No credit came within the messenger's time-out. Nothing was sent.
 */
MGI_API mgi_status_t mgi_am_request(mgi_am_port_t *port, const mgi_am_t *request);

/** Replies to the request that is being handled. A handler may call it once. It never waits. */
MGI_API mgi_status_t mgi_am_reply(mgi_am_port_t *port, const mgi_am_t *reply);

/**
 * Waits for a message, and runs up to `weight` handlers for each port that has messages.
 *
 * @param timeout_ms  0 does not wait.
 * @retval MGI_AGAIN  No handler has run.
 */
MGI_API mgi_status_t mgi_am_poll(mgi_mailbox_t *mailbox, uint64_t timeout_ms);

/**
 * Runs handlers until all of the port's requests are complete. By then each request has been
 * handled or returned, its reply has been handled here, and no bulk payload is still in use.
 *
 * @retval MGI_AGAIN  `timeout_ms` has passed.
 */
MGI_API mgi_status_t mgi_am_flush(mgi_am_port_t *port, uint64_t timeout_ms);

#ifdef __cplusplus
}
#endif

#endif
