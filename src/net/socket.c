#include "net/socket.h"

#include "base/thread.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define LONGEST_POLL_MS 60000

mgi_status_t mgi_doorbell_create(int *doorbell)
{
    *doorbell = MGI_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    return *doorbell < 0 ? mgi_descriptor_failure(errno) : MGI_OK;
}

void mgi_doorbell_ring(int doorbell)
{
    eventfd_write(doorbell, 1);
}

void mgi_doorbell_clear(int doorbell)
{
    eventfd_t count;
    eventfd_read(doorbell, &count);
}

mgi_status_t mgi_socket_wait(int socket, short events, mgi_wait_limit_t wait_limit)
{
    for (;;) {
        const uint64_t now = mgi_now();
        const uint64_t ms =
            now < wait_limit.deadline ? (wait_limit.deadline - now) / MGI_NS_PER_MS : 0;
        struct pollfd watched[] = {{socket, events, 0}, {wait_limit.doorbell, POLLIN, 0}};
        poll(watched, 2,
             ms < LONGEST_POLL_MS ? (int)ms + (now < wait_limit.deadline) : LONGEST_POLL_MS);
        if (watched[1].revents)
            return mgi_fail(MGI_ERR_CANCELLED, "the wait was cancelled");
        if (watched[0].revents)
            return MGI_OK;
        if (now >= wait_limit.deadline)
            return mgi_fail(MGI_ERR_TIMEOUT, "it did not answer in time");
    }
}

static void turn_on(int socket, int level, int option)
{
    const int on = 1;
    setsockopt(socket, level, option, &on, sizeof(on));
}

static mgi_status_t open_socket(const mgi_address_t *address, int *opened)
{
    *opened =
        MGI_OPEN(socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (*opened < 0)
        return mgi_descriptor_failure(errno);
    turn_on(*opened, IPPROTO_TCP, TCP_NODELAY); /* Accepted sockets inherit it. */
    return MGI_OK;
}

mgi_status_t mgi_socket_listen(mgi_address_t *address, int *listener)
{
    MGI_TRY(open_socket(address, listener));
    turn_on(*listener, SOL_SOCKET, SO_REUSEADDR);
    if (bind(*listener, &address->any, address->length) == 0 && listen(*listener, SOMAXCONN) == 0 &&
        getsockname(*listener, &address->any, &address->length) == 0)
        return MGI_OK;
    const int error = errno;
    mgi_close(listener);
    return mgi_fail(error == EADDRINUSE ? MGI_ERR_BUSY : MGI_ERR_SYSTEM,
                    "cannot listen at %s: %s; choose %s", mgi_address_format(address).text,
                    strerror(error),
                    error == EADDRINUSE ? "another port or job name" : "an address of this host");
}

mgi_status_t mgi_socket_accept(int listener, int *socket, mgi_address_t *from)
{
    *from = (mgi_address_t){.length = sizeof(from->local)};
    *socket = MGI_OPEN(accept4(listener, &from->any, &from->length, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (*socket >= 0)
        return MGI_OK;
    return mgi_is_shortage(errno) || errno == ENOMEM || errno == ENOBUFS ? MGI_ERR_SYSTEM
                                                                         : MGI_AGAIN;
}

mgi_status_t mgi_socket_begin(const mgi_address_t *to, const mgi_address_t *from,
                              mgi_wait_limit_t wait_limit, int *socket, int *error)
{
    *error = 0;
    MGI_TRY(open_socket(to, socket));
    if (from && from->any.sa_family == to->any.sa_family) {
        mgi_address_t any_port = *from;
        mgi_address_set_port(&any_port, 0);
        if (bind(*socket, &any_port.any, any_port.length) != 0) {
            mgi_set_error("cannot use %s: %s", mgi_address_format(from).text, strerror(errno));
            mgi_close(socket);
            return MGI_ERR_SYSTEM;
        }
    }
    /* A local socket with a full backlog fails at once, whereas TCP would retry. */
    while ((*error = connect(*socket, &to->any, to->length) == 0 ? 0 : errno) == EAGAIN &&
           mgi_now() < wait_limit.deadline)
        mgi_sleep(MGI_NS_PER_MS);
    if (*error == 0 || *error == EINPROGRESS)
        return MGI_OK;
    mgi_close(socket);
    return mgi_fail(MGI_ERR_PEER, "%s", strerror(*error));
}

int mgi_socket_error(int socket)
{
    int error = 0;
    socklen_t length = sizeof(error);
    getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &length);
    return error;
}

void mgi_socket_abort(int socket)
{
    const struct linger at_once = {1, 0};
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
}

bool mgi_socket_is_stuck(int socket, uint64_t ms)
{
    int held = 0;
    struct tcp_info info;
    socklen_t length = sizeof(info);
    return ioctl(socket, SIOCOUTQ, &held) == 0 && held > 0 &&
           getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 &&
           info.tcpi_last_ack_recv >= ms;
}

pid_t mgi_socket_process(int socket)
{
    struct ucred peer = {0};
    socklen_t bytes = sizeof(peer);
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &bytes);
    return peer.pid;
}

mgi_status_t mgi_socket_status(ssize_t result)
{
    if (result < 0 && (errno == EAGAIN || errno == EINTR))
        return MGI_AGAIN;
    if (result < 0 && mgi_is_shortage(errno))
        return mgi_descriptor_failure(errno);
    if (result == 0 || errno == ECONNRESET || errno == EPIPE)
        return mgi_fail(MGI_ERR_PEER, "its connection closed");
    return mgi_fail(MGI_ERR_PEER, "its connection failed (%s)", strerror(errno));
}

static mgi_status_t wait_after(ssize_t result, int socket, short events,
                               mgi_wait_limit_t wait_limit)
{
    const mgi_status_t status = mgi_socket_status(result);
    return status == MGI_AGAIN ? mgi_socket_wait(socket, events, wait_limit) : status;
}

typedef union one_descriptor {
    char bytes[CMSG_SPACE(sizeof(int))];
    struct cmsghdr header;
} one_descriptor_t;

mgi_status_t mgi_socket_send(int socket, const void *data, size_t bytes, int passed,
                             mgi_wait_limit_t wait_limit)
{
    one_descriptor_t extra = {{0}};
    extra.header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&extra.header), &passed, sizeof(passed));
    for (size_t done = 0; done < bytes;) {
        struct iovec rest = {(char *)data + done, bytes - done};
        const bool passes = passed >= 0 && done == 0;
        const struct msghdr message = {.msg_iov = &rest,
                                       .msg_iovlen = 1,
                                       .msg_control = passes ? &extra : NULL,
                                       .msg_controllen = passes ? sizeof(extra) : 0};
        const ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL);
        if (sent > 0)
            done += (size_t)sent;
        /* A user's descriptors in flight count against `ulimit -n`, until they are received. */
        else if (sent < 0 && errno == ETOOMANYREFS && mgi_now() < wait_limit.deadline)
            mgi_sleep(MGI_NS_PER_MS);
        else
            MGI_TRY(wait_after(sent, socket, POLLOUT, wait_limit));
    }
    return MGI_OK;
}

mgi_status_t mgi_socket_receive(int socket, void *data, size_t bytes, int *passed,
                                mgi_wait_limit_t wait_limit)
{
    if (passed)
        *passed = -1;
    for (size_t done = 0; done < bytes;) {
        one_descriptor_t extra = {{0}};
        struct iovec rest = {(char *)data + done, bytes - done};
        const bool takes = passed && done == 0;
        struct msghdr message = {.msg_iov = &rest,
                                 .msg_iovlen = 1,
                                 .msg_control = takes ? &extra : NULL,
                                 .msg_controllen = takes ? CMSG_LEN(sizeof(int)) : 0};
        int arrived = -1;
        mgi_descriptor_begin();
        const ssize_t received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
        if (received > 0 && takes && extra.header.cmsg_type == SCM_RIGHTS)
            memcpy(&arrived, CMSG_DATA(&extra.header), sizeof(int));
        if (mgi_descriptor_end(arrived) >= 0 && takes)
            *passed = arrived;
        else if (received > 0 && takes && (message.msg_flags & MSG_CTRUNC))
            return mgi_descriptor_failure(EMFILE);
        if (received > 0)
            done += (size_t)received;
        else
            MGI_TRY(wait_after(received, socket, POLLIN, wait_limit));
    }
    return MGI_OK;
}
