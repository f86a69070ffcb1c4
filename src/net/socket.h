/* Non-blocking sockets, and calls that wait on them for a limited time. */
#ifndef MGI_NET_SOCKET_H
#define MGI_NET_SOCKET_H

#include "base/descriptor.h"
#include "net/address.h"

/* A doorbell is a descriptor by which one thread wakes another. */
mgi_status_t mgi_doorbell_create(int *doorbell);
void mgi_doorbell_ring(int doorbell);
void mgi_doorbell_clear(int doorbell);

/* A wait ends with MGI_ERR_TIMEOUT at the deadline, or MGI_ERR_CANCELLED while the doorbell rings.
 */
typedef struct mgi_wait_limit {
    uint64_t deadline;
    int doorbell; /* Or -1. */
} mgi_wait_limit_t;

/* For what needs no wait, such as the first frames on a new socket. */
#define MGI_AT_ONCE ((mgi_wait_limit_t){0, -1})

/* With a socket of -1 it only sleeps. */
mgi_status_t mgi_socket_wait(int socket, short events, mgi_wait_limit_t wait_limit);

/* A port of 0 becomes the one that was chosen. */
mgi_status_t mgi_socket_listen(mgi_address_t *address, int *listener);

/* MGI_AGAIN if nobody is waiting. A failure leaves its cause in errno alone. */
mgi_status_t mgi_socket_accept(int listener, int *socket, mgi_address_t *from);

/*
 * From here on, MGI_ERR_PEER means that the other side is gone. These two connect, and give errno's
 * values. `from` may be NULL. The second is for once the socket can be written.
 */
mgi_status_t mgi_socket_begin(const mgi_address_t *to, const mgi_address_t *from,
                              mgi_wait_limit_t wait_limit, int *socket, int *error);
int mgi_socket_error(int socket);

/* Makes closing drop what has not been sent. */
void mgi_socket_abort(int socket);

/* Whether TCP holds bytes for the other side, and has heard nothing from it for that long. */
bool mgi_socket_is_stuck(int socket, uint64_t ms);

/* The process at the other end of a local socket; or 0, if this one cannot see it. */
pid_t mgi_socket_process(int socket);

/* On a local socket, a descriptor other than -1 travels with the bytes. `passed` may be NULL. */
mgi_status_t mgi_socket_send(int socket, const void *data, size_t bytes, int passed,
                             mgi_wait_limit_t wait_limit);
mgi_status_t mgi_socket_receive(int socket, void *data, size_t bytes, int *passed,
                                mgi_wait_limit_t wait_limit);

/* What it means that a call on a connected socket gave `result`, which is 0 or -1. */
mgi_status_t mgi_socket_verdict(ssize_t result);

#endif
