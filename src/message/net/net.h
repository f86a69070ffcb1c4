/*
 * Carries messages between ranks that share no memory, as a service of the network engine. It
 * replicates rings of entries, and spreads large buffers over all rails.
 *
 * All messengers of a group share one proxy. A waiting caller drives it, or else the progress
 * thread does.
 */
#ifndef MGI_MESSAGE_NET_NET_H
#define MGI_MESSAGE_NET_NET_H

#include "message/ring.h"
#include "rail/engine.h"

#include <sys/queue.h>

typedef struct mgi_message_net mgi_message_net_t;

typedef struct mgi_message_net_config {
    mgi_engine_t *engine;
    uint32_t number;
    uint64_t ring_bytes;
    mgi_scheduler_t scheduler;
    enum mgi_rma_use { MGI_RMA_BY_RDMA, MGI_RMA_NEVER, MGI_RMA_ALWAYS } rma; /* MGI_PUT_AND_GET */

    /* Whether UCX moves this rank's GPU buffers. Those in `gpu_memory` are already registered. */
    bool is_nic_direct;
    const struct iovec *gpu_memory;
    size_t gpu_memory_count;

    /* Returns this process's copy of the ring between one of its endpoints and a remote one. */
    mgi_message_ring_t *(*ring)(void *context, int source, int destination);

    /* These two run under the proxy's lock, on any thread. `lose` sees the last error. */
    void (*notify)(void *context, int own_endpoint, int far_endpoint);
    void (*lose)(void *context, int rank);
    void *context;
} mgi_message_net_config_t;

mgi_status_t mgi_message_net_create(const mgi_message_net_config_t *config,
                                    mgi_message_net_t **out);
void mgi_message_net_destroy(mgi_message_net_t *net); /* Accepts NULL. */

/* Rails connect on first use. Those from index `fallback` on are used if UCX fails. */
mgi_status_t mgi_message_net_add(mgi_message_net_t *net, int rank, const mgi_rail_list_t *given,
                                 const double *shares, uint32_t fallback);

/* Signals that a ring to or from `rank` has new entries or a new read position. Takes no lock. */
void mgi_message_net_post(mgi_message_net_t *net, int rank);

/*
 * Returns whether anything moved. If another thread holds the proxy, waits for it only with
 * `force`.
 */
bool mgi_message_net_progress(mgi_message_net_t *net, bool force);

/* Whether the progress thread must be woken to drive the proxy. Takes no lock. */
bool mgi_message_net_needs_thread(const mgi_message_net_t *net);

/* Whether every entry to that rank has arrived, or never will. */
bool mgi_message_net_has_delivered(mgi_message_net_t *net, int rank);

/* How many main rails, to all ranks, are not connected yet. */
uint32_t mgi_message_net_count_unconnected(mgi_message_net_t *net);

/* Ends all traffic with `rank` for good. No buffer is accessed for that rank afterwards. */
void mgi_message_net_drop(mgi_message_net_t *net, int rank);

/* Fills in the statistics of rail `index`. Returns false if there is no such rail. */
bool mgi_message_net_describe(mgi_message_net_t *net, int rank, size_t index,
                              mgi_path_stats_t *stats);

/* ---- Rendezvous ---------------------------------------------------------------------------- */

/* By rail: the generation of a connection on which a put or get was abandoned; or 0. */
typedef struct mgi_abandoned {
    uint32_t generations[MGI_MAX_DIRECT_RAILS];
} mgi_abandoned_t;

/* One end of a large transfer. The network owns it until mgi_rendezvous_release(). */
typedef struct mgi_rendezvous {
    int rank, own_endpoint, far_endpoint;
    char *buffer;
    int gpu;
    uint64_t bytes;
    uint64_t name; /* The receiver's request id, unique within its endpoint. */

    /* For the initiator. With `keys` it puts or gets, and otherwise it sends. */
    bool is_get;
    uint64_t far_address;
    const mgi_memory_key_t *keys; /* By rail. */

    /* Bytes known to have arrived. The target of a put or get cannot count them. */
    _Atomic uint64_t done_bytes;
    _Atomic mgi_status_t failure; /* Of a copy to or from the GPU. */
    atomic_bool is_stranded;      /* No working rail can do this get. */
    mgi_abandoned_t abandoned;

    /* Private to message/net. */
    TAILQ_ENTRY(mgi_rendezvous) entry;
    enum { MGI_RENDEZVOUS_IDLE, MGI_RENDEZVOUS_DRIVEN, MGI_RENDEZVOUS_EXPECTED } state;
    uint64_t posted_bytes;
    uint32_t rma_rails;                   /* A mask. If it is 0, the buffer is sent. */
    uint32_t packets, incoming_fragments; /* Counts of those in flight. */
    bool is_copied;                       /* No NIC can read it in place. */
    bool is_direct, is_registered;
    mgi_gpu_region_t region; /* If it has registered its own GPU memory. */
    void *registrations[MGI_MAX_DIRECT_RAILS];
    const mgi_ucx_context_t *registered_on[MGI_MAX_DIRECT_RAILS];
} mgi_rendezvous_t;

/* How many remote keys a buffer needs for `rank`; 0 if puts and gets are not possible. */
uint32_t mgi_rendezvous_key_count(const mgi_message_net_t *net, int rank);

/*
 * Registers the buffer for the peer's puts or gets, and fills in `keys`. Returns false if the
 * buffer must be sent instead.
 */
bool mgi_rendezvous_register(mgi_message_net_t *net, mgi_rendezvous_t *self,
                             mgi_memory_key_t *keys);

/* Prepares to receive the buffer's fragments. */
void mgi_rendezvous_expect(mgi_message_net_t *net, mgi_rendezvous_t *self);
void mgi_rendezvous_drive(mgi_message_net_t *net, mgi_rendezvous_t *self);

/* No rail accesses the buffer afterwards. `abandoned` comes from the peer's FIN, or is NULL. */
void mgi_rendezvous_release(mgi_message_net_t *net, mgi_rendezvous_t *self,
                            const mgi_abandoned_t *abandoned);

#endif
