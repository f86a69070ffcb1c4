/* Frames on a session that a loop serves. Only the loop's thread uses it. */
#ifndef MGI_NET_CONNECTION_H
#define MGI_NET_CONNECTION_H

#include "net/frame.h"
#include "net/loop.h"

typedef struct mgi_connection {
    /* A failure from `hear` is sent to the other side, and ends the connection. */
    mgi_status_t (*hear)(void *context, mgi_frame_t frame);
    void (*ended)(void *context); /* With the last error. It closes the connection. */
    void *context;

    mgi_session_t session;
    struct event *event;
    struct evbuffer *input, *output;
} mgi_connection_t;

/* Takes the session. Close it even on failure. */
mgi_status_t mgi_connection_open(mgi_connection_t *connection, mgi_loop_t *loop,
                                 mgi_session_t session);

/* Queues a frame. A fault shows as the connection's end. */
void mgi_connection_send(mgi_connection_t *connection, mgi_frame_t frame);

/* It does not call `ended`. */
void mgi_connection_close(mgi_connection_t *connection);

#endif
