/*
 * The internals of mgi_peers_t. Lock order: `listeners_lock`, a channel's lock, `lock`, and then
 * the proxy's lock.
 */
#ifndef MGI_BOOTSTRAP_PEER_H
#define MGI_BOOTSTRAP_PEER_H

#include "bootstrap/peers.h"
#include "net/acceptor.h"
#include "rail/flow.h"

#include <sys/queue.h>

#define LOSS_BYTES 256

typedef enum peer_state { PEER_AWAITED, PEER_CONNECTED, PEER_LEFT, PEER_LOST } peer_state_t;

typedef STAILQ_HEAD(, queued_frame) frames_t;

typedef struct loss {
    uint32_t rank;
    char why[LOSS_BYTES]; /* Empty if there has been no loss. */
} loss_t;

typedef struct peer {
    mgi_flow_t flow;
    mgi_peers_t *owner;
    int rank;
    _Atomic peer_state_t state;
    bool said_goodbye;
    /* The first loss that the peer reported: a likely cause of its own. */
    char first_loss[LOSS_BYTES];
    char why_gone[512]; /* Written once, before `state`. */

    struct contribution *contributions; /* Under the owner's `lock`. */

    /* Under the proxy's lock. */
    mgi_order_t order;
    frames_t unsent;
    char why_lost[LOSS_BYTES];      /* For the loop to act on; or empty. */
    uint32_t relay, relay_failures; /* `relay` indexes the rail through a third rank; or is 0. */
} peer_t;

typedef struct queued_frame {
    STAILQ_ENTRY(queued_frame) entry;
    peer_t *peer;
    uint32_t opcode;
    size_t bytes;
    char body[];
} queued_frame_t;

struct mgi_peers {
    mgi_service_t service;
    mgi_engine_t engine;
    mgi_loop_t loop;
    mgi_acceptor_t acceptor;
    const mgi_peer_table_t *peer_table;
    peer_t *peers; /* By rank. */
    bool is_connected;

    /* Only the loop's thread uses these. */
    struct event *events[3];
    frames_t received;
    uint32_t changes_seen;

    /* Under the proxy's lock. */
    bool has_unsent, has_losses;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    loss_t first_loss; /* Written once. */
    struct local_socket *local_sockets;
    mgi_collective_t *collectives; /* Those that have not ended. */
    mgi_call_counter_t counter;    /* The group's counter, which heads the list of its channels'. */

    pthread_mutex_t listeners_lock;
    mgi_listener_t *listeners;
};

#define EACH_PEER(peer, self)                                                                      \
    for (peer_t * (peer) = (self)->peers;                                                          \
         (peer) && (peer) < (self)->peers + (self)->peer_table->rank_count; (peer)++)              \
        if ((peer)->rank != (self)->peer_table->rank)

/* The files are listed from the bottom up: each calls only earlier ones, and peers.c is on top. */

/* status.c. Returns the lowest peer in that state; or NULL. */
const peer_t *mgi_peers_find(const mgi_peers_t *peers, peer_state_t state);

/* control.c. Close it even on failure, once the loop has stopped. */
mgi_status_t mgi_control_open(mgi_peers_t *peers);
void mgi_control_close(mgi_peers_t *peers);
void mgi_control_find_relays(mgi_peers_t *peers);
void mgi_control_disconnect(peer_t *peer);

/* Whether any of the flow's first `count` rails works. Needs the proxy's lock. */
bool mgi_control_has_rail_up(const mgi_flow_t *flow, uint32_t count);

/* Never blocks. The body sent is that of `frame`, followed by `more`. */
void mgi_control_send(peer_t *peer, mgi_frame_t frame, const void *more, size_t more_bytes);

/* Whether every connected rank has acknowledged all of this rank's frames. */
bool mgi_control_has_delivered(mgi_peers_t *peers);

/* first_loss.c */
mgi_status_t mgi_peer_take_first_loss(peer_t *peer, mgi_frame_t frame);

/* gather.c */
mgi_status_t mgi_peer_take_contribution(peer_t *peer, mgi_frame_t frame);
void mgi_peer_drop_contributions(peer_t *peer);

/* local.c */
void mgi_peers_add_local_socket(mgi_peers_t *peers, int socket, const mgi_hello_t *hello);

/* dispatch.c. Close it even on failure, once the loop has stopped. */
mgi_status_t mgi_dispatch_open(mgi_peers_t *peers);
void mgi_dispatch_tick(mgi_peers_t *peers);
void mgi_dispatch_close(mgi_peers_t *peers);

#endif
