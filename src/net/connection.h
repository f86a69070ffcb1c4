/* Frames on a socket that a loop serves. Any thread may send; all else is the loop's. */
#ifndef MGI_NET_CONNECTION_H
#define MGI_NET_CONNECTION_H

#include "net/frame.h"
#include "net/loop.h"

typedef struct mgi_connection {
    /* A failure from `hear` is sent to the other side, and ends the connection. */
    mgi_status_t (*hear)(void *context, mgi_frame_t frame);
    void (*ended)(void *context); /* With the last error. It may free the connection. */
    void *context;

    uint64_t heard_at;
    struct event *event;
    struct evbuffer *input;

    pthread_mutex_t lock;
    int socket; /* -1 unless it is open. */
    struct evbuffer *output;
} mgi_connection_t;

void mgi_connection_init(mgi_connection_t *connection);

/* Takes the socket, even on failure. */
mgi_status_t mgi_connection_open(mgi_connection_t *connection, mgi_loop_t *loop, int socket);

/* Queues a frame whose body is `frame`'s and then `more`. A fault shows as the connection's end. */
void mgi_connection_send(mgi_connection_t *connection, mgi_frame_t frame, const void *more,
                         size_t more_bytes);

/* Neither calls `ended`. Both accept a connection that is closed. */
void mgi_connection_close(mgi_connection_t *connection);
void mgi_connection_free(mgi_connection_t *connection);

#endif
