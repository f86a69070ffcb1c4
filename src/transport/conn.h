/*
 * A connection carries segments between two processes, in order. Both ends cut the bytes into the
 * same segments, none of which is empty, but may group them into different lists.
 */
#ifndef MGI_TRANSPORT_CONN_H
#define MGI_TRANSPORT_CONN_H

#include "net/session.h"
#include "transport/poller.h"

#define MGI_MAX_SEGMENTS 160
#define MGI_MAX_RMAS 32

/* The start of each transport's own struct. One thread at a time uses it and its poller. */
typedef struct mgi_conn {
    const struct mgi_conn_ops *ops;
    bool is_open; /* Lists may be given. */
    bool is_sending, is_receiving;
    uint32_t rmas;     /* A bit for each put or get that is under way, or has failed. */
    uint64_t arrivals; /* It grows whenever part of a list is received. */
    char fault[128];   /* Empty until it breaks, which ends both directions for good. */
} mgi_conn_t;

/* What lets the far end of a connection put to some host memory, or get from it. */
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
    /* Drops what is under way. No segment is touched after this, even if a silent link heals. */
    void (*close)(mgi_conn_t *conn);

    /* One list at a time goes each way. It is borrowed until its flag clears, maybe at once. */
    void (*send)(mgi_conn_t *conn, struct iovec *segments, size_t count);
    void (*receive)(mgi_conn_t *conn, struct iovec *segments, size_t count);

    /* Never blocks. Call it after polling, until it gives false, before sleeping. */
    bool (*progress)(mgi_conn_t *conn);

    /*
     * Whether a borrowed list always shows what is left of each segment, and may be pointed at
     * other memory.
     */
    bool lists_can_move;

    /* Whether the network has held up its bytes for that long. NULL if it cannot tell. */
    bool (*is_stuck)(const mgi_conn_t *conn, uint64_t ms);

    /*
     * Bit `number` of `rmas` clears once the bytes are in place. Until then the far memory may be
     * touched, even if this end closes, for as long as the far end is open. NULL for TCP.
     */
    void (*rma)(mgi_conn_t *conn, uint32_t number, const mgi_rma_t *rma);
} mgi_conn_ops_t;

/* It takes the session in any case, and never waits: the connection opens or breaks later. */
mgi_status_t mgi_tcp_open(mgi_poller_t *poller, mgi_session_t session, mgi_conn_t **out);

/* Takes the cause from the last error. */
static inline void mgi_conn_break(mgi_conn_t *conn)
{
    const char *cause = mgi_last_error();
    for (size_t i = 0, is_first = !*conn->fault;
         is_first && i + 1 < sizeof(conn->fault) && cause[i]; i++)
        conn->fault[i] = cause[i];
}

#endif
