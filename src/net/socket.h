/* Non-blocking sockets, and calls that wait on them for a limited time. */
#ifndef MGI_NET_SOCKET_H
#define MGI_NET_SOCKET_H

#include "base/descriptor.h"
#include "net/address.h"

/* A doorbell is a descriptor by which one thread wakes another. */
mgi_status_t mgi_doorbell_create(int *doorbell);
void mgi_doorbell_ring(int doorbell);
void mgi_doorbell_clear(int doorbell);

/* A wait returns MGI_ERR_TIMEOUT at the deadline, or MGI_ERR_CANCELLED if the doorbell is rung. */
typedef struct mgi_wait_limit {
    uint64_t deadline;
    int doorbell; /* Or -1. */
} mgi_wait_limit_t;

/* For operations that need no wait, such as sending the first frames on a new socket. */
#define MGI_AT_ONCE ((mgi_wait_limit_t){0, -1})

/* With a socket of -1 it only sleeps. */
mgi_status_t mgi_socket_wait(int socket, short events, mgi_wait_limit_t wait_limit);

/* A port of 0 is replaced by the chosen port. */
mgi_status_t mgi_socket_listen(mgi_address_t *address, int *listener);

/* Returns MGI_AGAIN if no connection is pending. A failure sets errno, but not the last error. */
mgi_status_t mgi_socket_accept(int listener, int *socket, mgi_address_t *from);

/*
 * From here on, MGI_ERR_PEER means that the peer is gone.
 *
 * mgi_socket_begin() starts a connect; `from` may be NULL. Once the socket is writable,
 * mgi_socket_error() returns the result. Both report errno values.
 */
mgi_status_t mgi_socket_begin(const mgi_address_t *to, const mgi_address_t *from,
                              mgi_wait_limit_t wait_limit, int *socket, int *error);
int mgi_socket_error(int socket);

/* Makes close() drop unsent data and reset the connection. */
void mgi_socket_abort(int socket);

/* Whether TCP has unacknowledged data, and has received no ACK for `ms`. */
bool mgi_socket_is_stuck(int socket, uint64_t ms);

/* The process at the other end of a local socket; or 0 if it is not visible from here. */
pid_t mgi_socket_process(int socket);

/* On a local socket, these also pass the descriptor `passed`, unless it is -1 or NULL. */
mgi_status_t mgi_socket_send(int socket, const void *data, size_t bytes, int passed,
                             mgi_wait_limit_t wait_limit);
mgi_status_t mgi_socket_receive(int socket, void *data, size_t bytes, int *passed,
                                mgi_wait_limit_t wait_limit);

/* Turns a send or receive `result` of 0 or -1, with errno, into a status. */
mgi_status_t mgi_socket_status(ssize_t result);

#endif
