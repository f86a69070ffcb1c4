/**
 * Tagged messages between endpoints. docs/messages.md is the guide; <mgi/active.h> adds active
 * messages.
 *
 * Matching is as in MPI. A receive takes the first message that matches its source and tag.
 * Matching messages from one source are received in the order of their sends, and a message goes to
 * the earliest receive that it matches.
 *
 * Buffers are in host memory, or on a GPU if the process has a GPU endpoint. GPU work that reads or
 * writes a buffer must be complete before the call. Calls are thread-safe, except that none may
 * overlap the destruction of an object that it uses.
 */
#ifndef MGI_MESSAGE_H
#define MGI_MESSAGE_H

#include <mgi/mgi.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A tag space, with one mailbox per endpoint of a group. Messengers are isolated from each other.
 */
typedef struct mgi_messenger mgi_messenger_t;
typedef struct mgi_mailbox mgi_mailbox_t;

/** A send or receive that has been started. */
typedef struct mgi_request mgi_request_t;

#define MGI_ANY_SOURCE (-1)
#define MGI_ANY_TAG UINT64_MAX

typedef struct mgi_messenger_options {
    size_t struct_size;    /**< Set by MGI_MESSENGER_OPTIONS_INIT. */
    uint64_t timeout_ms;   /**< For calls with no time-out parameter. Default: $MGI_TIMEOUT_MS. */
    uint64_t eager_bytes;  /**< The longest eager message. Default: $MGI_EAGER_BYTES. */
    uint64_t hybrid_bytes; /**< The longest hybrid message. Default: $MGI_HYBRID_BYTES. */
    uint64_t am_credits;   /**< Requests per port, sent or queued. Default: $MGI_AM_CREDITS. */
    uint64_t am_resident;  /**< A mailbox's ports with buffers. Default: $MGI_AM_RESIDENT. */
} mgi_messenger_options_t;

#define MGI_MESSENGER_OPTIONS_INIT                                                                 \
    {                                                                                              \
        sizeof(mgi_messenger_options_t), 0, 0, 0, 0, 0                                             \
    }

/**
 * Creates a messenger, with a mailbox for each endpoint. Collective: all ranks pass the same
 * `eager_bytes` and `hybrid_bytes`.
 */
MGI_API mgi_status_t mgi_messenger_create(mgi_group_t *group,
                                          const mgi_messenger_options_t *options,
                                          mgi_messenger_t **out);

/**
 * Frees a messenger and its mailboxes. It first waits for the messages of completed sends to leave
 * this process, unless their receivers destroy their messengers too.
 *
 * @retval MGI_ERR_BUSY     It still has requests or ports, and stays valid.
 * @retval MGI_ERR_TIMEOUT  It is destroyed, and mgi_last_error() names a receiver that was late.
 */
MGI_API mgi_status_t mgi_messenger_destroy(mgi_messenger_t *messenger);

/** Returns the mailbox of one of this process's endpoints. It lives as long as the messenger. */
MGI_API mgi_status_t mgi_messenger_mailbox(mgi_messenger_t *messenger, int endpoint,
                                           mgi_mailbox_t **mailbox);

/** Describes a message. */
typedef struct mgi_envelope {
    int source;
    uint64_t tag;
    uint64_t bytes;
} mgi_envelope_t;

/**
 * Sends a message, and returns once `buffer` may be reused. A long message waits for its receive.
 *
 * @retval MGI_ERR_TIMEOUT  The messenger's time-out has passed, and the send was cancelled.
 * @retval MGI_ERR_PEER     The receiver was lost, or has destroyed its messenger.
 * @retval MGI_ERR_BUSY     As for mgi_request_destroy(): do not change or free the buffer.
 */
MGI_API mgi_status_t mgi_message_send(mgi_mailbox_t *mailbox, int destination, uint64_t tag,
                                      const void *buffer, uint64_t bytes);

/**
 * Waits for a message, and receives it. It fails as mgi_message_send() does. A receive from
 * MGI_ANY_SOURCE fails once for each rank that is lost, and always when no other endpoint is left.
 *
 * @param envelope  May be NULL.
 * @retval MGI_ERR_TOO_SMALL  `envelope` has the size needed. The message stays queued for a later
 *                            receive.
 */
MGI_API mgi_status_t mgi_message_receive(mgi_mailbox_t *mailbox, int source, uint64_t tag,
                                         void *buffer, uint64_t capacity, mgi_envelope_t *envelope);

/**
 * Starts a send, and returns at once. MGI uses the buffer until the request completes. Free the
 * request with mgi_request_destroy().
 */
MGI_API mgi_status_t mgi_message_start_send(mgi_mailbox_t *mailbox, int destination, uint64_t tag,
                                            const void *buffer, uint64_t bytes,
                                            mgi_request_t **request);

/** Starts a receive, and returns at once. The rules of mgi_message_start_send() apply. */
MGI_API mgi_status_t mgi_message_start_receive(mgi_mailbox_t *mailbox, int source, uint64_t tag,
                                               void *buffer, uint64_t capacity,
                                               mgi_request_t **request);

/**
 * Describes the first message that matches `source` and `tag`, without receiving it.
 *
 * @param timeout_ms  0 does not wait.
 * @retval MGI_AGAIN  There is no such message yet.
 */
MGI_API mgi_status_t mgi_message_probe(mgi_mailbox_t *mailbox, int source, uint64_t tag,
                                       uint64_t timeout_ms, mgi_envelope_t *envelope);

/**
 * Waits for a request to complete, and returns its status and envelope as the blocking call would.
 *
 * @param timeout_ms  0 only tests.
 * @retval MGI_AGAIN  `timeout_ms` has passed, and the request is still pending.
 */
MGI_API mgi_status_t mgi_request_wait(mgi_request_t *request, uint64_t timeout_ms,
                                      mgi_envelope_t *envelope);

/**
 * Asks to cancel a request, and returns at once. The request then completes with MGI_ERR_CANCELLED,
 * having sent or received nothing; or normally, if it was already matched.
 */
MGI_API mgi_status_t mgi_request_cancel(mgi_request_t *request);

/**
 * Cancels the request if it is still pending, waits for it to complete, and frees it.
 *
 * @retval MGI_ERR_BUSY  Another process froze while copying the buffer, or a GPU has not yet run
 *                       its copy. The request stays valid, and still uses the buffer.
 */
MGI_API mgi_status_t mgi_request_destroy(mgi_request_t *request);

/** Counts since the messenger was created. */
typedef struct mgi_mailbox_stats {
    size_t struct_size; /**< Set by MGI_MAILBOX_STATS_INIT. */

    /** Tagged messages sent, by protocol. */
    uint64_t eager, hybrid, sender_initiated, receiver_initiated;
    uint64_t ties; /**< Sends whose RTS crossed the receiver's RTR. Also counted above. */

    /** Bytes that this end moved by itself, by cross-memory attach, CUDA IPC, and UCX. */
    uint64_t attach_bytes, ipc_bytes, put_bytes, get_bytes;
    uint64_t most_eager_bytes; /**< The peak held for receives that were not yet posted. */

    /** Active messages. */
    uint64_t am_handled, am_returned;
    uint64_t am_deferred;  /**< Requests that had to wait at their senders for a credit. */
    uint64_t am_most_held; /**< The peak number of requests queued here. */
    uint64_t am_resident;  /**< Ports that have buffers now. */
    uint64_t am_evictions;
} mgi_mailbox_stats_t;

#define MGI_MAILBOX_STATS_INIT                                                                     \
    {                                                                                              \
        sizeof(mgi_mailbox_stats_t), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0                \
    }

/** Counts a mailbox's messages by protocol, and its bytes by transfer method. */
MGI_API mgi_status_t mgi_mailbox_stats(mgi_mailbox_t *mailbox, mgi_mailbox_stats_t *stats);

/**
 * Describes path number `index`, from 0, to `destination`. A rail's counts cover everything that
 * this rank has sent or received on it, including headers. The strings live as long as the
 * messenger.
 *
 * @retval MGI_END  There are no more paths.
 */
MGI_API mgi_status_t mgi_mailbox_path(mgi_mailbox_t *mailbox, int destination, size_t index,
                                      mgi_path_stats_t *stats);

#ifdef __cplusplus
}
#endif

#endif
