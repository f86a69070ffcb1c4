/*
 * Carries messages between ranks that share no memory, as a service of the network engine: copies
 * of rings of entries, and large buffers over every rail.
 *
 * All messengers of a group share one proxy. A caller that waits drives it, and otherwise their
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

    /* Whether UCX moves buffers of the rank's GPU. Those that are listed are registered already. */
    bool is_nic_direct;
    const struct iovec *gpu_memory;
    size_t gpu_memory_count;

    /* This process's copy of the ring between one of its endpoints and a distant one. */
    mgi_message_ring_t *(*ring)(void *context, int source, int destination);

    /* These two run under the proxy's lock, on any thread. `lose` comes with the last error. */
    void (*news)(void *context, int own_endpoint, int far_endpoint);
    void (*lose)(void *context, int rank);
    void *context;
} mgi_message_net_config_t;

mgi_status_t mgi_message_net_create(const mgi_message_net_config_t *config,
                                    mgi_message_net_t **out);
void mgi_message_net_destroy(mgi_message_net_t *net); /* Accepts NULL. */

/* It connects on first use. Rails from `fallback` on stand in for UCX, should that fail. */
mgi_status_t mgi_message_net_add(mgi_message_net_t *net, int rank, const mgi_rail_list_t *given,
                                 const double *shares, uint32_t fallback);

/* Says that a ring to or from that rank has something to tell. It takes no lock. */
void mgi_message_net_post(mgi_message_net_t *net, int rank);

/* Gives whether anything moved. If another thread drives the proxy, it only waits with `insists`.
 */
bool mgi_message_net_progress(mgi_message_net_t *net, bool insists);

/* Whether the thread must be woken to go on with it. It takes no lock. */
bool mgi_message_net_needs_thread(const mgi_message_net_t *net);

/* Whether every entry to that rank has arrived, or never will. */
bool mgi_message_net_has_delivered(mgi_message_net_t *net, int rank);

/* How many rails its first messages to all ranks would still have to connect. */
uint32_t mgi_message_net_count_unconnected(mgi_message_net_t *net);

/* Ends all traffic with that rank, for good. No buffer is touched for it after this. */
void mgi_message_net_drop(mgi_message_net_t *net, int rank);

/* Fills in what it knows of one rail, or gives false if there are no more. */
bool mgi_message_net_describe(mgi_message_net_t *net, int rank, size_t index,
                              mgi_path_stats_t *stats);

/* ---- Rendezvous ---------------------------------------------------------------------------- */

/* By rail: the generation of a connection on which a put or get was given up; or 0. */
typedef struct mgi_abandoned {
    uint32_t generations[MGI_MAX_DIRECT_RAILS];
} mgi_abandoned_t;

/* One end of moving a large buffer. The network has it until mgi_rendezvous_release(). */
typedef struct mgi_rendezvous {
    int rank, own_endpoint, far_endpoint;
    char *buffer;
    int gpu;
    uint64_t bytes;
    uint64_t name; /* The receiver's, unique for its endpoint. */

    /* For the end that drives it. With keys it is put or got, and otherwise sent. */
    bool is_get;
    uint64_t far_address;
    const mgi_memory_key_t *keys; /* By rail. */

    /* The bytes that are known to be in place. With keys, the far end cannot count them. */
    _Atomic uint64_t done_bytes;
    _Atomic mgi_status_t failure; /* Of a copy to or from the GPU. */
    atomic_bool is_stranded;      /* A get has no rail left that can do it. */
    mgi_abandoned_t abandoned;

    /* The network's own. */
    TAILQ_ENTRY(mgi_rendezvous) entry;
    enum { MGI_RENDEZVOUS_IDLE, MGI_RENDEZVOUS_DRIVEN, MGI_RENDEZVOUS_EXPECTED } state;
    uint64_t cut_bytes;
    uint32_t rma_rails;               /* A mask. With none it is sent. */
    uint32_t packets, incoming_bulks; /* That are under way. */
    bool is_copied;                   /* No NIC can read it in place. */
    bool is_direct, is_registered;
    mgi_gpu_region_t region; /* If it has registered its own GPU memory. */
    void *registrations[MGI_MAX_DIRECT_RAILS];
    const mgi_ucx_context_t *registered_on[MGI_MAX_DIRECT_RAILS];
} mgi_rendezvous_t;

/* How many keys a buffer needs for that rank; 0 if it cannot put and get. */
uint32_t mgi_rendezvous_key_count(const mgi_message_net_t *net, int rank);

/* Lets the far end put or get, and writes the keys. Gives false if it must be sent. */
bool mgi_rendezvous_register(mgi_message_net_t *net, mgi_rendezvous_t *self,
                             mgi_memory_key_t *keys);

void mgi_rendezvous_expect(mgi_message_net_t *net,
                           mgi_rendezvous_t *self); /* Takes what is sent. */
void mgi_rendezvous_drive(mgi_message_net_t *net, mgi_rendezvous_t *self);

/* No rail touches the buffer after this. `abandoned` is the far end's, or NULL. */
void mgi_rendezvous_release(mgi_message_net_t *net, mgi_rendezvous_t *self,
                            const mgi_abandoned_t *abandoned);

#endif
