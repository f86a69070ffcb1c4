/* Accepts connections on a loop's thread, and admits those that authenticate in time. */
#ifndef MGI_NET_ACCEPTOR_H
#define MGI_NET_ACCEPTOR_H

#include "net/handshake.h"
#include "net/loop.h"

#define MGI_MAX_LISTENERS 36

/* Beyond this many unfinished handshakes, the oldest is dropped. */
#define MGI_MAX_PENDING_CONNS 512

typedef struct mgi_acceptor {
    mgi_loop_t *loop;
    mgi_credentials_t credentials;
    void *context;
    mgi_status_t (*approve)(void *context, mgi_hello_t hello);
    void (*admit)(void *context, mgi_session_t session, mgi_hello_t hello); /* Takes the session. */
    void (*refused)(void *context, const mgi_address_t *from); /* Optional. Sees the last error. */
    /* Optional. Descriptors have run out; the last error has the details. */
    void (*starved)(void *context);

    int spare; /* A descriptor in reserve, once there is a listener. */
    struct event *listeners[MGI_MAX_LISTENERS];
    uint32_t listener_count;
    struct mgi_pending_conn *oldest;
    uint32_t pending_conn_count;
} mgi_acceptor_t;

/* Call before the loop starts. A port of 0 is replaced by the chosen port. */
mgi_status_t mgi_acceptor_listen(mgi_acceptor_t *acceptor, mgi_address_t *address);

/* Call on every tick of the loop. */
void mgi_acceptor_tick(mgi_acceptor_t *acceptor);

void mgi_acceptor_close(mgi_acceptor_t *acceptor);

#endif
