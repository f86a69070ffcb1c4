#include "net/connection.h"

#include <event2/buffer.h>

#define READ_BYTES 65536
#define READS_EACH_TURN 16
#define MAX_QUEUED_BYTES ((size_t)8 * MGI_MAX_FRAME_BYTES)

static void flush(mgi_connection_t *connection)
{
    struct evbuffer_iovec piece;
    size_t sent;
    bool has_piece;
    do {
        has_piece = evbuffer_get_length(connection->output) &&
                    evbuffer_peek(connection->output, -1, NULL, &piece, 1) > 0;
        MGI_KEEPING_ERROR(mgi_session_send(&connection->session, &piece, has_piece, &sent));
        evbuffer_drain(connection->output, sent);
    } while (has_piece && sent);
}

void mgi_connection_send(mgi_connection_t *connection, mgi_frame_t frame)
{
    const mgi_frame_header_t header = {(uint32_t)frame.bytes, MGI_PROTOCOL_VERSION, frame.opcode};
    struct evbuffer *output = connection->output;
    if (output && evbuffer_get_length(output) < MAX_QUEUED_BYTES &&
        evbuffer_expand(output, sizeof(header) + header.bytes) == 0) {
        evbuffer_add(output, &header, sizeof(header));
        if (frame.bytes)
            evbuffer_add(output, frame.body, frame.bytes);
        flush(connection);
    } else {
        shutdown(connection->session.socket, SHUT_RDWR);
    }
}

static mgi_status_t deliver_frames(mgi_connection_t *connection)
{
    mgi_frame_header_t header;
    while (evbuffer_copyout(connection->input, &header, sizeof(header)) == sizeof(header)) {
        const size_t bytes = sizeof(header) + header.bytes;
        MGI_TRY(mgi_frame_check(header, MGI_MAX_FRAME_BYTES));
        if (evbuffer_get_length(connection->input) < bytes)
            break;
        const char *start = (char *)evbuffer_pullup(connection->input, (ssize_t)bytes);
        if (!start)
            return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a frame");
        const mgi_frame_t frame = {header.opcode, start + sizeof(header), header.bytes};
        MGI_TRY(header.opcode == MGI_OP_ERROR ? mgi_frame_error(frame)
                                              : connection->on_frame(connection->context, frame));
        evbuffer_drain(connection->input, bytes);
    }
    return MGI_OK;
}

static mgi_status_t read_frames(mgi_connection_t *connection)
{
    for (int turn = 0; turn < READS_EACH_TURN; turn++) {
        char bytes[READ_BYTES];
        size_t got;
        const mgi_status_t status = mgi_session_receive(
            &connection->session, &(struct iovec){bytes, sizeof(bytes)}, 1, &got);
        if (got == 0)
            return status;
        if (evbuffer_add(connection->input, bytes, got) != 0)
            return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a frame");
        MGI_TRY(deliver_frames(connection));
        MGI_TRY(status);
    }
    /* Continue after other connections have had their turn. */
    event_add(connection->event, &(struct timeval){0, 1});
    return MGI_OK;
}

static void on_ready(evutil_socket_t socket, short what, void *context)
{
    (void)socket;
    (void)what;
    mgi_connection_t *connection = context;
    mgi_error_body_t body;
    event_remove_timer(connection->event);
    const mgi_status_t status = read_frames(connection);
    if (status == MGI_OK) {
        flush(connection);
        return;
    }
    if (status != MGI_ERR_PEER)
        mgi_connection_send(connection, mgi_frame_of_error(status, &body));
    connection->on_end(connection->context);
}

mgi_status_t mgi_connection_open(mgi_connection_t *connection, mgi_loop_t *loop,
                                 mgi_session_t session)
{
    connection->session = session;
    connection->input = evbuffer_new();
    connection->output = evbuffer_new();
    connection->event = event_new(loop->base, session.socket,
                                  EV_READ | EV_WRITE | EV_ET | EV_PERSIST, on_ready, connection);
    if (connection->input && connection->output && connection->event &&
        event_add(connection->event, NULL) == 0)
        return MGI_OK;
    return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a connection");
}

void mgi_connection_close(mgi_connection_t *connection)
{
    if (connection->event)
        event_free(connection->event);
    if (connection->input)
        evbuffer_free(connection->input);
    if (connection->output)
        evbuffer_free(connection->output);
    /* A child started by vfork() or clone() may still hold the socket. */
    shutdown(connection->session.socket, SHUT_RDWR);
    mgi_session_close(&connection->session);
}
