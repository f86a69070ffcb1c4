/* Sends and receives frames on a session, driven by a loop. Only the loop's thread may use it. */
#ifndef MGI_NET_CONNECTION_H
#define MGI_NET_CONNECTION_H

#include "net/frame.h"
#include "net/loop.h"

typedef struct mgi_connection {
    /* A failure from `on_frame` is sent to the peer, and ends the connection. */
    mgi_status_t (*on_frame)(void *context, mgi_frame_t frame);
    void (*on_end)(void *context); /* Sees the last error. Must close the connection. */
    void *context;

    mgi_session_t session;
    struct event *event;
    struct evbuffer *input, *output;
} mgi_connection_t;

/* Takes the session. Close the connection even on failure. */
mgi_status_t mgi_connection_open(mgi_connection_t *connection, mgi_loop_t *loop,
                                 mgi_session_t session);

/* Queues a frame. A failure is reported later, through `on_end`. */
void mgi_connection_send(mgi_connection_t *connection, mgi_frame_t frame);

/* Does not call `on_end`. */
void mgi_connection_close(mgi_connection_t *connection);

#endif
