/* One descriptor on which a thread sleeps for all of its connections. */
#ifndef MGI_TRANSPORT_POLLER_H
#define MGI_TRANSPORT_POLLER_H

#include "base/descriptor.h"

typedef struct mgi_poller {
    int epoll;
    uint32_t socket_count;
    struct mgi_ucx_worker *ucx_workers;
} mgi_poller_t;

/* Events set these, and the socket's user clears each when it finds the socket empty, or full. */
typedef struct mgi_readiness {
    bool can_read, can_write, has_hung_up;
    bool has_been_full;
} mgi_readiness_t;

mgi_status_t mgi_poller_open(mgi_poller_t *poller);
void mgi_poller_close(mgi_poller_t *poller); /* After its connections. */

/* A socket starts as ready. Forget it before it is closed. */
mgi_status_t mgi_poller_watch(mgi_poller_t *poller, int socket, mgi_readiness_t *readiness);

/* The same for one direction, in which it starts as not ready. */
mgi_status_t mgi_poller_watch_for(mgi_poller_t *poller, int socket, bool is_writing,
                                  mgi_readiness_t *readiness);

/* Call it whenever a socket that is watched has been found full. */
void mgi_poller_await_room(const mgi_poller_t *poller, int socket, mgi_readiness_t *readiness);

void mgi_poller_forget(mgi_poller_t *poller, int socket);

/* Never blocks. Gives whether anything happened. */
bool mgi_poller_poll(mgi_poller_t *poller);

/* Gives how many nanoseconds one may now sleep on `epoll`. */
uint64_t mgi_poller_arm(mgi_poller_t *poller);

#endif
