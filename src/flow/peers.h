/*
 * A connection to every other rank, for heartbeats, notices and small collectives. It needs no
 * controller. A rank that is lost stays so.
 */
#ifndef MGI_FLOW_PEERS_H
#define MGI_FLOW_PEERS_H

#include "flow/directory.h"
#include "net/handshake.h"

typedef struct mgi_peers mgi_peers_t;

/* Destroy it even on failure. */
mgi_status_t mgi_peers_create(uint64_t heartbeat_ms, mgi_peers_t **out);

/* A port of 0 becomes the one that was chosen. */
mgi_status_t mgi_peers_listen(mgi_peers_t *peers, mgi_address_t *address);

/* Collective. The directory must outlive the peers. */
mgi_status_t mgi_peers_connect(mgi_peers_t *peers, const mgi_directory_t *directory,
                               const mgi_key_t *key);

/* Accepts NULL. */
void mgi_peers_destroy(mgi_peers_t *peers);

/* Fails if the rank is lost or has left. With MGI_EVERY, it names the likeliest cause among all. */
mgi_status_t mgi_peers_check(const mgi_peers_t *peers, int rank);
bool mgi_peers_is_gone(const mgi_peers_t *peers, int rank);

/* ---- Notices ------------------------------------------------------------------------------- */

/* Hears one channel's notices, on the peers' thread. */
typedef struct mgi_listener {
    struct mgi_listener *next;
    uint32_t channel;
    void (*hear)(void *context, int rank, const void *notice, size_t bytes);
    void (*lose)(void *context, int rank);
    void *context;
} mgi_listener_t;

/* Its functions run under a lock that these two take. */
void mgi_peers_add_listener(mgi_peers_t *peers, mgi_listener_t *listener);
void mgi_peers_remove_listener(mgi_peers_t *peers, mgi_listener_t *listener);

/* Never waits. Notices to one rank keep their order. */
void mgi_peers_notify(mgi_peers_t *peers, int rank, uint32_t channel, const void *notice,
                      size_t bytes);

/* ---- Collectives, one at a time ------------------------------------------------------------ */

/* `call` names what the caller is doing, in under 32 bytes, so that ranks out of step are told. */
mgi_status_t mgi_peers_gather(mgi_peers_t *peers, const char *call, const void *own, size_t bytes,
                              void *all, uint64_t deadline);

/* ---- Sockets for a channel: the higher rank dials ------------------------------------------ */

typedef struct mgi_call {
    int rank;
    uint32_t channel, stream;
    bool is_local;                     /* A local socket, and not the network. */
    const mgi_contact_t *own, *theirs; /* The NICs to try first; or NULL. */
} mgi_call_t;

mgi_status_t mgi_peers_dial(mgi_peers_t *peers, mgi_call_t call, int *socket);

/* Gives the socket of a call that has been made. */
mgi_status_t mgi_peers_answer(mgi_peers_t *peers, mgi_call_t call, int *socket);

/* Closes the sockets of calls that nobody answered. */
void mgi_peers_hang_up(mgi_peers_t *peers);

#endif
