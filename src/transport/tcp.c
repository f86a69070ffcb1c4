/* A connection on a stream socket. */
#include "base/numbers.h"
#include "transport/conn.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Lets one system call read a whole short packet. */
#define READ_AHEAD_BYTES 4096

typedef struct list {
    struct iovec *segments;
    size_t count;
} list_t;

typedef struct tcp_conn {
    mgi_conn_t base;
    mgi_poller_t *poller;
    mgi_session_t session;
    mgi_readiness_t readiness;
    list_t out, in;
    /* Becomes the fault once all data has been read. */
    char pending_fault[sizeof(((mgi_conn_t *)NULL)->fault)];
    size_t ahead_start, ahead_end;
    char ahead[READ_AHEAD_BYTES];
} tcp_conn_t;

/* Consumes `bytes` from the list, and returns how many of them lay beyond its end. */
static size_t advance(list_t *list, size_t bytes)
{
    for (; list->count && bytes; list->count--, list->segments++) {
        const size_t taken = mgi_min(bytes, list->segments->iov_len);
        list->segments->iov_base = (char *)list->segments->iov_base + taken;
        bytes -= taken;
        if ((list->segments->iov_len -= taken))
            break;
    }
    return bytes;
}

/*
 * Send errors are left for the read side to report, since the peer's last bytes may be unread. The
 * caller may be telling the peer of a failure, whose message must survive.
 */
static bool push(tcp_conn_t *self)
{
    size_t sent;
    if (!self->readiness.can_write || (!self->out.count && !mgi_session_has_output(&self->session)))
        return false;
    MGI_KEEPING_ERROR(mgi_session_send(&self->session, self->out.segments, self->out.count, &sent));
    advance(&self->out, sent);
    if (self->out.count || mgi_session_has_output(&self->session))
        mgi_poller_await_room(self->poller, self->session.socket, &self->readiness);
    self->base.is_sending = self->out.count;
    return sent;
}

static void read_socket(tcp_conn_t *self)
{
    const struct iovec with_more[] = {*self->in.segments, {self->ahead, sizeof(self->ahead)}};
    const bool reads_ahead = self->in.count == 1;
    size_t got;
    if (mgi_session_receive(&self->session, reads_ahead ? with_more : self->in.segments,
                            self->in.count + reads_ahead, &got) != MGI_OK)
        snprintf(self->pending_fault, sizeof(self->pending_fault), "%s", mgi_last_error());
    self->base.arrivals += got != 0;
    self->ahead_start = 0;
    self->ahead_end = advance(&self->in, got);
    const bool is_drained =
        self->in.count || (reads_ahead && self->ahead_end < sizeof(self->ahead));
    self->readiness.can_read = !is_drained || (got && self->readiness.has_hung_up);
}

static bool pull(tcp_conn_t *self)
{
    if (!self->in.count || *self->base.fault ||
        (self->ahead_start == self->ahead_end && !self->readiness.can_read &&
         !*self->pending_fault))
        return false;
    while (self->in.count && self->ahead_start < self->ahead_end) {
        const size_t bytes =
            mgi_min(self->in.segments->iov_len, self->ahead_end - self->ahead_start);
        memcpy(self->in.segments->iov_base, self->ahead + self->ahead_start, bytes);
        self->ahead_start += bytes;
        advance(&self->in, bytes);
    }
    if (self->in.count && self->readiness.can_read && !*self->pending_fault)
        read_socket(self);
    if (self->in.count && *self->pending_fault)
        memcpy(self->base.fault, self->pending_fault, sizeof(self->pending_fault));
    self->base.is_receiving = self->in.count;
    return true;
}

static void send_list(mgi_conn_t *base, struct iovec *segments, size_t count)
{
    tcp_conn_t *self = (tcp_conn_t *)base;
    self->out = (list_t){segments, count};
    base->is_sending = true;
    push(self);
}

static void receive_list(mgi_conn_t *base, struct iovec *segments, size_t count)
{
    tcp_conn_t *self = (tcp_conn_t *)base;
    self->in = (list_t){segments, count};
    base->is_receiving = true;
    pull(self);
}

static bool advance_handshake(tcp_conn_t *self)
{
    size_t none;
    if (*self->base.fault || (!self->readiness.can_read && !self->readiness.can_write))
        return false;
    if (mgi_session_send(&self->session, NULL, 0, &none) != MGI_OK)
        mgi_conn_break(&self->base);
    self->readiness.can_read = self->readiness.can_write = self->base.is_open =
        mgi_session_is_open(&self->session);
    if (mgi_session_has_output(&self->session))
        mgi_poller_await_room(self->poller, self->session.socket, &self->readiness);
    return true;
}

static bool progress(mgi_conn_t *base)
{
    tcp_conn_t *self = (tcp_conn_t *)base;
    if (!base->is_open)
        return advance_handshake(self);
    const bool has_pulled = pull(self);
    return push(self) || has_pulled;
}

static bool is_stuck(const mgi_conn_t *base, uint64_t ms)
{
    return mgi_socket_is_stuck(((const tcp_conn_t *)base)->session.socket, ms);
}

static void close_conn(mgi_conn_t *base)
{
    tcp_conn_t *self = (tcp_conn_t *)base;
    mgi_poller_forget(self->poller, self->session.socket);
    /* A child started by vfork() or clone() may still hold the socket. */
    if (base->is_sending)
        mgi_socket_abort(self->session.socket);
    else
        shutdown(self->session.socket, SHUT_RDWR);
    mgi_session_close(&self->session);
    free(self);
}

mgi_status_t mgi_tcp_open(mgi_poller_t *poller, mgi_session_t session, mgi_conn_t **out)
{
    static const mgi_conn_ops_t ops = {close_conn, send_list, receive_list,
                                       progress,   true,      .is_stuck = is_stuck};
    tcp_conn_t *self = calloc(1, sizeof(*self));
    const mgi_status_t status =
        self ? mgi_poller_watch(poller, session.socket, &self->readiness)
             : mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a connection");
    if (status != MGI_OK) {
        mgi_session_close(&session);
        free(self);
        return status;
    }
    self->base.ops = &ops;
    self->poller = poller;
    self->session = session;
    *out = &self->base;
    return MGI_OK;
}
