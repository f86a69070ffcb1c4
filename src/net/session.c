#include "net/records.h"

#include <poll.h>
#include <stdlib.h>

mgi_status_t mgi_session_protect(mgi_session_t *session, mgi_protection_t protection,
                                 bool is_client, const mgi_key_t *key)
{
    if (protection == MGI_PLAIN)
        return MGI_OK;
    return protection == MGI_CHECKSUM
               ? mgi_checksum_start(session->socket, &session->records)
               : mgi_tls_start(session->socket, is_client, key, &session->records);
}

void mgi_session_close(mgi_session_t *session)
{
    if (session->records && session->records->ops->destroy)
        session->records->ops->destroy(session->records);
    free(session->records);
    session->records = NULL;
    mgi_close(&session->socket);
}

bool mgi_session_is_open(const mgi_session_t *session)
{
    return !session->records || session->records->is_open;
}

bool mgi_session_has_output(const mgi_session_t *session)
{
    return session->records && session->records->output.end;
}

bool mgi_session_has_input(const mgi_session_t *session)
{
    return session->records && session->records->ops->has_input(session->records);
}

static mgi_status_t count_bytes(ssize_t result, size_t *bytes)
{
    const mgi_status_t status = result > 0 ? MGI_OK : mgi_socket_status(result);
    *bytes = result > 0 ? (size_t)result : 0;
    return status == MGI_AGAIN ? MGI_OK : status;
}

/* Returns MGI_AGAIN if some output remains. */
static mgi_status_t flush(mgi_records_t *records)
{
    mgi_record_buffer_t *output = &records->output;
    size_t sent;
    if (output->end == 0)
        return MGI_OK;
    MGI_TRY(count_bytes(send(records->socket, output->bytes + output->start,
                             output->end - output->start, MSG_NOSIGNAL),
                        &sent));
    if ((output->start += sent) < output->end)
        return MGI_AGAIN;
    output->start = output->end = 0;
    return MGI_OK;
}

static mgi_status_t advance_handshake(mgi_records_t *records)
{
    if (records->is_open)
        return MGI_OK;
    const mgi_status_t status = records->ops->handshake(records);
    const mgi_status_t flushed = status < 0 ? status : flush(records);
    records->is_open = status == MGI_OK;
    return flushed < 0 ? flushed : status;
}

mgi_status_t mgi_session_send(mgi_session_t *session, const struct iovec *segments, size_t count,
                              size_t *bytes)
{
    mgi_records_t *records = session->records;
    *bytes = 0;
    if (!records) {
        const struct msghdr message = {.msg_iov = (struct iovec *)segments, .msg_iovlen = count};
        return count ? count_bytes(sendmsg(session->socket, &message, MSG_NOSIGNAL), bytes)
                     : MGI_OK;
    }
    mgi_segment_cursor_t from = {segments, count ? segments + count : segments, 0, 0};
    mgi_status_t status = advance_handshake(records);
    while (status == MGI_OK && (from.at != from.end || records->output.end)) {
        while (from.at != from.end && (status = records->ops->seal(records, &from)) == MGI_OK)
            continue;
        if (status >= 0)
            status = flush(records);
    }
    *bytes = from.bytes;
    return status == MGI_AGAIN ? MGI_OK : status;
}

mgi_status_t mgi_session_receive(mgi_session_t *session, const struct iovec *segments, size_t count,
                                 size_t *bytes)
{
    mgi_records_t *records = session->records;
    *bytes = 0;
    if (!records) {
        struct msghdr message = {.msg_iov = (struct iovec *)segments, .msg_iovlen = count};
        return count ? count_bytes(recvmsg(session->socket, &message, 0), bytes) : MGI_OK;
    }
    mgi_segment_cursor_t to = {segments, count ? segments + count : segments, 0, 0};
    mgi_status_t status = advance_handshake(records);
    while (status == MGI_OK && to.at != to.end)
        status = records->ops->unseal(records, &to);
    *bytes = to.bytes;
    return status == MGI_AGAIN ? MGI_OK : status;
}

mgi_status_t mgi_session_write(mgi_session_t *session, const void *data, size_t bytes,
                               mgi_wait_limit_t wait_limit)
{
    for (size_t done = 0, sent;;) {
        const struct iovec rest = {(char *)data + done, bytes - done};
        MGI_TRY(mgi_session_send(session, &rest, done < bytes, &sent));
        if ((done += sent) == bytes && !mgi_session_has_output(session))
            return MGI_OK;
        const bool must_read = !mgi_session_is_open(session) && !mgi_session_has_output(session);
        MGI_TRY(mgi_socket_wait(session->socket, must_read ? POLLIN : POLLOUT, wait_limit));
    }
}

mgi_status_t mgi_session_read(mgi_session_t *session, void *data, size_t bytes,
                              mgi_wait_limit_t wait_limit)
{
    for (size_t done = 0, received; done < bytes;) {
        const struct iovec rest = {(char *)data + done, bytes - done};
        const mgi_status_t status = mgi_session_receive(session, &rest, 1, &received);
        if ((done += received) < bytes)
            MGI_TRY(status == MGI_OK ? mgi_socket_wait(session->socket, POLLIN, wait_limit)
                                     : status);
    }
    return MGI_OK;
}
