/*
 * A control connection to every other rank, for heartbeats, notices and small collectives. It needs
 * no controller. A lost rank never rejoins.
 */
#ifndef MGI_BOOTSTRAP_PEERS_H
#define MGI_BOOTSTRAP_PEERS_H

#include "base/signal.h"
#include "net/handshake.h"
#include "rail/peer_table.h"

typedef struct mgi_peers mgi_peers_t;
struct mgi_engine;
struct mgi_gpu_ops;

/* Destroy the result even on failure. */
mgi_status_t mgi_peers_create(mgi_peers_t **out);

/* A port of 0 is replaced by the chosen port. */
mgi_status_t mgi_peers_listen(mgi_peers_t *peers, mgi_address_t *address);

/* Collective. The peer table must outlive `peers`, and all ranks must pass the same time-outs. */
mgi_status_t mgi_peers_connect(mgi_peers_t *peers, const mgi_peer_table_t *peer_table,
                               const mgi_credentials_t *credentials, const struct mgi_gpu_ops *gpu,
                               uint64_t heartbeat_ms, uint64_t silence_ms);

/* Valid from mgi_peers_connect() until mgi_peers_destroy(). */
struct mgi_engine *mgi_peers_engine(mgi_peers_t *peers);

/* Accepts NULL. */
void mgi_peers_destroy(mgi_peers_t *peers);

/* Fails if the rank was lost or has left. MGI_EVERY checks all, and reports the likeliest cause. */
mgi_status_t mgi_peers_check(const mgi_peers_t *peers, int rank);
bool mgi_peers_is_gone(const mgi_peers_t *peers, int rank);

/*
 * Records a loss, unless an earlier one is known, and tells the other ranks. Call it before the
 * application can learn of the loss.
 */
void mgi_peers_note_loss(mgi_peers_t *peers, int rank, const char *why);

/* The rank of the first loss that this rank saw or heard of; or -1. Accepts NULL. */
int mgi_peers_first_lost(mgi_peers_t *peers);

/*
 * The last error is about `rank`. If the first loss is of another rank, this prefixes the error
 * with that loss, as its likely cause. Accepts NULL.
 */
void mgi_peers_blame_loss(mgi_peers_t *peers, int rank);

/* Whether `rank` waits for this rank in a collective call, of the group or of any channel. */
bool mgi_peers_is_ahead(mgi_peers_t *peers, int rank);

/* ---- Notices ------------------------------------------------------------------------------- */

/* Receives one channel's notices, on the peers' thread. */
typedef struct mgi_listener {
    struct mgi_listener *next;
    uint32_t channel;
    void (*hear)(void *context, int rank, const void *notice, size_t bytes);
    void (*lose)(void *context, int rank);
    void *context;
} mgi_listener_t;

/* A listener's callbacks run under a lock that these two functions take. */
void mgi_peers_add_listener(mgi_peers_t *peers, mgi_listener_t *listener);
void mgi_peers_remove_listener(mgi_peers_t *peers, mgi_listener_t *listener);

/* Never blocks. Notices to one rank keep their order. */
void mgi_peers_notify(mgi_peers_t *peers, int rank, uint32_t channel, const void *notice,
                      size_t bytes);

/* ---- Collectives, one step at a time --------------------------------------------------------- */

/* Numbers the collectives of one channel, or as channel 0 the group's own. */
typedef struct mgi_call_counter {
    struct mgi_call_counter *next;
    uint32_t channel, last;
} mgi_call_counter_t;

/*
 * Add the counter before any rank can have finished creating the channel. Once it is removed, other
 * ranks' calls on the channel fail.
 */
void mgi_peers_add_counter(mgi_peers_t *peers, mgi_call_counter_t *counter, uint32_t channel);
void mgi_peers_remove_counter(mgi_peers_t *peers, mgi_call_counter_t *counter);

/*
 * One public call, or all calls on one operator. Ranks must begin a channel's collectives in the
 * same order. Collectives of different channels may run concurrently, and so may any that have an
 * id.
 */
typedef struct mgi_collective {
    struct mgi_collective *next;
    mgi_peers_t *peers; /* NULL in a group of one rank. */
    const char *call;   /* Under 32 bytes. Ranks that are in different calls get an error. */
    uint32_t channel, number, step;
    uint64_t timeout_ms, deadline;
    bool has_ended;

    uint64_t id;                  /* 0 if it is matched by `number` instead. */
    struct contribution *markers; /* Preallocated for each peer, so that ending cannot fail. */
    mgi_event_count_t *arrivals;  /* If set, raised when a rank contributes or is gone. */
    const bool *absent;           /* If set, these ranks take no part, nor do any that are gone. */
} mgi_collective_t;

/*
 * `counter` is the channel's, or NULL for a call of the group. Set the time-out next. The
 * collective must not move until it has ended. Ending it twice is harmless.
 */
void mgi_collective_begin(mgi_collective_t *collective, mgi_peers_t *peers,
                          mgi_call_counter_t *counter, const char *call);
void mgi_collective_end(mgi_collective_t *collective);

/*
 * Begins a collective that is matched by `id`, in any order. The id may be reused once the
 * collective has ended on this rank. A failure abandons the collective.
 */
mgi_status_t mgi_collective_begin_named(mgi_collective_t *collective, mgi_peers_t *peers,
                                        const mgi_call_counter_t *counter, const char *call,
                                        uint64_t id, mgi_event_count_t *arrivals);

/* Whether another rank waits in the collective's next step, has abandoned it, or is gone. */
bool mgi_collective_is_awaited(const mgi_collective_t *collective);

/* The deadline counts from now. */
void mgi_collective_set_timeout(mgi_collective_t *collective, uint64_t timeout_ms);

/* Ends the collective. Each rank that waits for a later step gets `status` and the last error. */
mgi_status_t mgi_collective_abandon(mgi_collective_t *collective, mgi_status_t status);

/* A failure abandons the collective. An absent rank's part of `all` is left unchanged. */
mgi_status_t mgi_collective_gather(mgi_collective_t *collective, const void *own, size_t bytes,
                                   void *all);

/* ---- Sockets that pass memory ------------------------------------------------------------- */

/* The higher of two ranks on this host connects a local socket, and the lower accepts it. */
mgi_status_t mgi_peers_connect_local(mgi_peers_t *peers, int rank, uint32_t channel, int *socket);
mgi_status_t mgi_peers_accept(mgi_peers_t *peers, int rank, uint32_t channel, int *socket);

/* Closes the incoming sockets that were never accepted. */
void mgi_peers_close_unaccepted(mgi_peers_t *peers);

#endif
