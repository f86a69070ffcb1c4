/*
 * A connection carries segments between two processes, in order. Both ends must split the bytes
 * into the same non-empty segments, but may group the segments into different lists.
 */
#ifndef MGI_TRANSPORT_CONN_H
#define MGI_TRANSPORT_CONN_H

#include "net/session.h"
#include "transport/poller.h"

#define MGI_MAX_SEGMENTS 160
#define MGI_MAX_RMAS 32

/* The base of each transport's struct. Only one thread at a time may use it or its poller. */
typedef struct mgi_conn {
    const struct mgi_conn_ops *ops;
    bool is_open; /* Lists may be posted. */
    bool is_sending, is_receiving;
    uint32_t rmas;     /* A bit for each put or get that is under way, or has failed. */
    uint64_t arrivals; /* Grows whenever part of a list is received. */
    char fault[128];   /* Empty until the connection breaks, which ends both directions for good. */
} mgi_conn_t;

/* A remote key: lets the peer put to or get from registered host memory. */
typedef struct mgi_memory_key {
    uint64_t length;
    char bytes[248];
} mgi_memory_key_t;

typedef struct mgi_rma {
    bool is_put;
    void *own;
    uint64_t far_address, bytes;
    const mgi_memory_key_t *key;
} mgi_rma_t;

typedef struct mgi_conn_ops {
    /* Aborts pending operations. No segment is touched afterwards, even if a dead link recovers. */
    void (*close)(mgi_conn_t *conn);

    /*
     * At most one list is in flight each way. It is borrowed until `is_sending` or `is_receiving`
     * clears, which may happen at once.
     */
    void (*send)(mgi_conn_t *conn, struct iovec *segments, size_t count);
    void (*receive)(mgi_conn_t *conn, struct iovec *segments, size_t count);

    /* Never blocks. After polling and before sleeping, call it until it returns false. */
    bool (*progress)(mgi_conn_t *conn);

    /*
     * Whether a borrowed list always describes the unmoved rest of each segment, so that the caller
     * may redirect it to other memory.
     */
    bool can_redirect_lists;

    /* Whether the network has stalled outgoing data for `ms`. NULL if the transport cannot tell. */
    bool (*is_stuck)(const mgi_conn_t *conn, uint64_t ms);

    /*
     * Starts a put or get. Bit `number` of `rmas` clears on completion. Until then the remote
     * memory may be accessed as long as the remote end is open, even if this end closes. NULL for
     * TCP.
     */
    void (*rma)(mgi_conn_t *conn, uint32_t number, const mgi_rma_t *rma);
} mgi_conn_ops_t;

/* Takes the session, even on failure. Never blocks: the connection opens or breaks later. */
mgi_status_t mgi_tcp_open(mgi_poller_t *poller, mgi_session_t session, mgi_conn_t **out);

/* Marks the connection as broken, with the last error as the cause. The first cause is kept. */
static inline void mgi_conn_break(mgi_conn_t *conn)
{
    const char *cause = mgi_last_error();
    for (size_t i = 0, is_first = !*conn->fault;
         is_first && i + 1 < sizeof(conn->fault) && cause[i]; i++)
        conn->fault[i] = cause[i];
}

#endif
