/* TCP has no SO_PEERCRED, but the kernel's socket diagnostics report the other end's owner. */
#include "net/owner.h"

#include "net/socket.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

static void describe_end(const mgi_address_t *address, __be16 *port, __be32 host[4])
{
    if (address->any.sa_family == AF_INET) {
        *port = address->v4.sin_port;
        host[0] = address->v4.sin_addr.s_addr;
    } else {
        *port = address->v6.sin6_port;
        memcpy(host, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
    }
}

/* Returns 0 or an errno. The kernel has answered by the time that send() returns. */
static int find_socket(const mgi_address_t *own, const mgi_address_t *far,
                       struct inet_diag_msg *found)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0},
                 {(__u8)own->any.sa_family, IPPROTO_TCP, .idiag_states = ~0U,
                  .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_msg socket;
            struct nlmsgerr failure;
        };
    } answer = {0};
    describe_end(own, &request.body.id.idiag_sport, request.body.id.idiag_src);
    describe_end(far, &request.body.id.idiag_dport, request.body.id.idiag_dst);
    const int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel < 0)
        return errno;
    const bool has_answer = send(kernel, &request, sizeof(request), 0) > 0 &&
                            recv(kernel, &answer, sizeof(answer), MSG_DONTWAIT) > 0;
    const int error = !has_answer                                       ? errno
                      : answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY ? 0
                      : answer.failure.error < 0                        ? -answer.failure.error
                                                                        : EPROTO;
    close(kernel);
    *found = answer.socket;
    return error;
}

static mgi_status_t fail_unknown_user(int error)
{
    if (mgi_is_shortage(error))
        return mgi_descriptor_failure(error);
    return mgi_fail(MGI_ERR_DENIED,
                    "the system does not say which user is at the other end (%s); give both sides "
                    "a token, in MGI_TOKEN or MGI_TOKEN_FILE",
                    strerror(error));
}

mgi_status_t mgi_socket_peer_user(int socket, uid_t *user)
{
    mgi_address_t near = {.length = sizeof(near.local)}, far = near;
    if (getsockname(socket, &near.any, &near.length) != 0)
        return fail_unknown_user(errno);
    if (near.any.sa_family == AF_UNIX) {
        struct ucred peer = {0};
        socklen_t bytes = sizeof(peer);
        if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) != 0)
            return fail_unknown_user(errno);
        *user = peer.uid;
        return MGI_OK;
    }
    struct inet_diag_msg found = {0};
    const int error =
        getpeername(socket, &far.any, &far.length) == 0 ? find_socket(&far, &near, &found) : 0;
    if (error && getpeername(socket, &far.any, &far.length) == 0)
        return fail_unknown_user(error);
    /* A closed socket appears to be root's, and a destroyed one may match its listener instead. */
    if (error || !found.idiag_inode || found.idiag_state == TCP_LISTEN)
        return mgi_socket_status(0);
    *user = found.idiag_uid;
    return MGI_OK;
}
