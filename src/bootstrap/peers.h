/*
 * A connection to every other rank, for heartbeats, notices and small collectives. It needs no
 * controller. A rank that is lost stays so.
 */
#ifndef MGI_BOOTSTRAP_PEERS_H
#define MGI_BOOTSTRAP_PEERS_H

#include "base/signal.h"
#include "net/handshake.h"
#include "rail/peer_table.h"

typedef struct mgi_peers mgi_peers_t;
struct mgi_engine;
struct mgi_gpu_ops;

/* Destroy it even on failure. */
mgi_status_t mgi_peers_create(mgi_peers_t **out);

/* A port of 0 becomes the one that was chosen. */
mgi_status_t mgi_peers_listen(mgi_peers_t *peers, mgi_address_t *address);

/* Collective. The peer table must outlive the peers, and all ranks give the same times. */
mgi_status_t mgi_peers_connect(mgi_peers_t *peers, const mgi_peer_table_t *peer_table,
                               const mgi_credentials_t *credentials, const struct mgi_gpu_ops *gpu,
                               uint64_t heartbeat_ms, uint64_t silence_ms);

/* Once they are connected. It lasts as long as they do. */
struct mgi_engine *mgi_peers_engine(mgi_peers_t *peers);

/* Accepts NULL. */
void mgi_peers_destroy(mgi_peers_t *peers);

/* Fails if the rank is lost or has left. With MGI_EVERY, it names the likeliest cause among all. */
mgi_status_t mgi_peers_check(const mgi_peers_t *peers, int rank);
bool mgi_peers_is_gone(const mgi_peers_t *peers, int rank);

/* The lowest rank that is lost; or -1. Accepts NULL. */
int mgi_peers_first_lost(const mgi_peers_t *peers);

/* A rank gives things up once it has seen a loss. Gives whether one is put before the last error.
 */
bool mgi_peers_blame_loss(mgi_peers_t *peers, int rank);

/* Whether it waits for this rank in a collective call, of the group or of any channel. */
bool mgi_peers_is_ahead(mgi_peers_t *peers, int rank);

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

/* ---- Collectives, one step at a time --------------------------------------------------------- */

/* Numbers the collectives of one channel, or as channel 0 the group's own. */
typedef struct mgi_call_counter {
    struct mgi_call_counter *next;
    uint32_t channel, last;
} mgi_call_counter_t;

/*
 * Add it before any rank can have finished making the channel. Once it is removed, other ranks'
 * calls on the channel fail.
 */
void mgi_peers_add_counter(mgi_peers_t *peers, mgi_call_counter_t *counter, uint32_t channel);
void mgi_peers_remove_counter(mgi_peers_t *peers, mgi_call_counter_t *counter);

/*
 * One public call, or all calls on one operator. Ranks begin those of one channel in the same
 * order. Those of different channels may run at once, and so may any that have an id.
 */
typedef struct mgi_collective {
    struct mgi_collective *next;
    mgi_peers_t *peers; /* NULL in a group of one rank. */
    const char *call;   /* Under 32 bytes. Ranks that are in different ones are told. */
    uint32_t channel, number, step;
    uint64_t timeout_ms, deadline;
    bool has_ended;

    uint64_t id;                  /* Or 0, if it has a number. */
    struct contribution *markers; /* One for each peer, so that ending it cannot fail. */
    mgi_signal_t *arrivals;       /* If set, it is raised when a rank contributes or is gone. */
    const bool *absent;           /* If set, these ranks take no part, nor do any that are gone. */
} mgi_collective_t;

/*
 * `counter` is its channel's, or NULL for a call of the group. Set its time-out next. It must not
 * move until it has ended; ending it twice is harmless.
 */
void mgi_collective_begin(mgi_collective_t *collective, mgi_peers_t *peers,
                          mgi_call_counter_t *counter, const char *call);
void mgi_collective_end(mgi_collective_t *collective);

/*
 * Begins one that is matched by its id, in any order. The id is free again once it has ended here.
 * A failure abandons it.
 */
mgi_status_t mgi_collective_begin_named(mgi_collective_t *collective, mgi_peers_t *peers,
                                        const mgi_call_counter_t *counter, const char *call,
                                        uint64_t id, mgi_signal_t *arrivals);

/* Whether another rank waits in its next step, has given it up, or is gone. */
bool mgi_collective_is_awaited(const mgi_collective_t *collective);

/* The deadline counts from now. */
void mgi_collective_set_timeout(mgi_collective_t *collective, uint64_t timeout_ms);

/* Ends it, and gives `status` and the last error to each rank that waits for a later step. */
mgi_status_t mgi_collective_abandon(mgi_collective_t *collective, mgi_status_t status);

/* A failure abandons it. The place in `all` of a rank that takes no part is left as it is. */
mgi_status_t mgi_collective_gather(mgi_collective_t *collective, const void *own, size_t bytes,
                                   void *all);

/* ---- Sockets that pass memory ------------------------------------------------------------- */

/* A local socket to a lower rank of this host, and its other end. */
mgi_status_t mgi_peers_dial(mgi_peers_t *peers, int rank, uint32_t channel, int *socket);
mgi_status_t mgi_peers_answer(mgi_peers_t *peers, int rank, uint32_t channel, int *socket);

/* Closes the sockets of calls that nobody answered. */
void mgi_peers_hang_up(mgi_peers_t *peers);

#endif
