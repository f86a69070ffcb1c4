/* One descriptor on which a thread sleeps for all of its connections. */
#ifndef MGI_TRANSPORT_POLLER_H
#define MGI_TRANSPORT_POLLER_H

#include "base/descriptor.h"

typedef struct mgi_poller {
    int epoll;
    uint32_t socket_count;
    struct mgi_ucx_worker *ucx_workers;
} mgi_poller_t;

/* The poller sets these flags. The socket's user clears them on finding it empty, or full. */
typedef struct mgi_readiness {
    bool can_read, can_write, has_hung_up;
    bool has_been_full;
} mgi_readiness_t;

mgi_status_t mgi_poller_open(mgi_poller_t *poller);
void mgi_poller_close(mgi_poller_t *poller); /* Close its connections first. */

/* The socket starts as ready. Call mgi_poller_forget() before closing it. */
mgi_status_t mgi_poller_watch(mgi_poller_t *poller, int socket, mgi_readiness_t *readiness);

/* Watches one direction only. The socket starts as not ready. */
mgi_status_t mgi_poller_watch_for(mgi_poller_t *poller, int socket, bool is_writing,
                                  mgi_readiness_t *readiness);

/* Call whenever a watched socket is found full. */
void mgi_poller_await_room(const mgi_poller_t *poller, int socket, mgi_readiness_t *readiness);

void mgi_poller_forget(mgi_poller_t *poller, int socket);

/* Never blocks. Returns whether anything happened. */
bool mgi_poller_poll(mgi_poller_t *poller);

/* Returns how many nanoseconds the caller may now sleep on `epoll`. */
uint64_t mgi_poller_arm(mgi_poller_t *poller);

#endif
