/*
 * A messenger's internals.
 *
 * A mailbox's lock guards the mailbox and its links, requests and ports. It is taken before the
 * proxy's lock. Functions that fail a request or a link take the cause from the last error.
 */
#ifndef MGI_MESSAGE_MESSENGER_H
#define MGI_MESSAGE_MESSENGER_H

#include "base/block_cache.h"
#include "base/slab.h"
#include "base/spinlock.h"
#include "channel/setup/nic_direct.h"
#include "device/copier.h"
#include "device/memory.h"
#include "message/layer.h"
#include "message/wire.h"

#include <mgi/message.h>

#define MAX_MAPPINGS 16
#define REPLIES_EACH_CREDIT 16

typedef struct link link_t;
typedef TAILQ_HEAD(requests, mgi_request) requests_t;
typedef TAILQ_HEAD(unexpected_list, unexpected) unexpected_list_t;
typedef TAILQ_HEAD(am_ops, am_op) am_ops_t;

/* ---- Requests ------------------------------------------------------------------------------ */

typedef enum request_state {
    REQUEST_FREE,
    REQUEST_QUEUED,  /* A send that has not left, or a receive with no message. */
    REQUEST_WAITING, /* For the peer to act. */
    REQUEST_MOVING,
    REQUEST_ENDED
} request_state_t;

/* How a request in REQUEST_MOVING makes progress. */
typedef enum way {
    WAY_EVENT,         /* A send that has not left, and waits for the event in `gpu_copy`. */
    WAY_COPY,          /* From the sender's copy. */
    WAY_DIRECT,        /* Inside this process. */
    WAY_GPU,           /* From GPU to GPU. */
    WAY_ATTACH,        /* By reading another process. */
    WAY_PUSH,          /* Into another process, by attach or through the ring. */
    WAY_NET_INITIATOR, /* This end drives the network transfer. */
    WAY_NET_TARGET     /* The peer drives it. */
} way_t;

struct mgi_request {
    mgi_slab_item_t item;
    mgi_mailbox_t *box;
    link_t *link; /* NULL while a receive waits for any source. */
    requests_t *list;
    TAILQ_ENTRY(mgi_request) entry;
    request_state_t state;
    mgi_status_t status;
    bool is_send, has_sent_rtr, is_cancelled;
    bool has_move; /* The fields from `way` on are valid. */
    int gpu;
    char *buffer;
    uint64_t capacity, serial;
    mgi_envelope_t envelope;
    char *error;

    /* An internal request has `on_end`, which must free it. */
    void (*on_end)(mgi_request_t *request);
    void *owner;

    way_t way;
    buffer_desc_t own, far;
    void *own_extra, *far_extra;
    uint64_t done_bytes;
    bool is_remote, has_attached, cannot_attach;
    bool is_taken; /* The receiver has confirmed the whole message. */
    mgi_gpu_copy_t gpu_copy;
    struct mapping *mapping;
    mgi_rendezvous_t rendezvous;
};

/* A message that has no receive yet. */
typedef struct unexpected {
    TAILQ_ENTRY(unexpected) in_link, in_box;
    link_t *link;
    uint64_t tag;
    bool is_eager;
    buffer_desc_t desc;
    alignas(16) char bytes[]; /* The eager payload, or the descriptor's extra bytes. */
} unexpected_t;

/* ---- Links --------------------------------------------------------------------------------- */

typedef enum link_state {
    LINK_OPEN,
    LINK_CLOSING, /* The peer starts nothing new. */
    LINK_ENDING,  /* The peer is gone, but may still be accessing buffers. */
    LINK_ENDED
} link_state_t;

/* Another rank, and how this rank reaches it. */
typedef struct peer {
    mgi_peer_kind_t kind;
    mgi_transport_t transport;

    /* For a peer on this host. */
    char *memory;
    bool is_unused; /* It is neither mapped nor connected. */
    int socket;     /* Open only while the messenger is created. */
    pid_t process;
    bool has_ipc;
    atomic_bool can_attach;
    atomic_bool has_failed_to_map; /* Mapping one of its GPU buffers has failed. */

    /*
     * `why_gone` is written once, before `status`. MGI_END means that the peer destroyed its
     * messenger.
     */
    char *why_gone;
    _Atomic mgi_status_t status;
} peer_t;

/* Both directions between a mailbox and one endpoint. */
struct link {
    mgi_mailbox_t *box;
    link_t *next;
    int far, rank;
    link_state_t state;
    bool has_pending_work; /* Something waits for room in the ring, for credit, or for an answer. */
    bool is_cancelling;    /* A peer on this host may still have to answer a cancel. */
    bool is_corrupt;       /* A damaged entry has been read. */
    bool is_known_writer;  /* The peer knows that it must poll this link. */
    mgi_ring_end_t out, in;
    peer_t *peer;
    control_block_t *far_control_block; /* NULL for a remote peer. */
    uint64_t posted_position;
    STAILQ_HEAD(, held_entry) backlog;
    credit_t got, owed, told;

    /* Sending. `rtrs` mirrors the posted receives that the receiver has announced. */
    uint64_t sent, eager_bytes, sent_bytes;
    requests_t unsent, waiting;
    TAILQ_HEAD(, held_rtr) rtrs;
    struct sent_message {
        uint64_t tag, bytes;
        uint64_t id; /* Of the send request, if it waits for the receiver. */
        bool has_rtr;
    } history[HISTORY];

    /* Receiving. */
    requests_t posted;
    unexpected_list_t unexpected_list;

    /* Active messages: those that wait for the ring, for an outcome, and for credit_t.replies. */
    am_ops_t am_ops_unsent, am_ops_sent, replies;
    uint64_t replies_sent;
};

/* ---- Mailboxes ----------------------------------------------------------------------------- */

/* Another process's allocation on a GPU. */
typedef struct mapping {
    mgi_region_t *region; /* Or NULL. */
    int rank;
    uint32_t users;
    uint64_t far_base, used_at;
} mapping_t;

struct mgi_mailbox {
    mgi_spinlock_t lock;
    mgi_messenger_t *messenger;
    int endpoint;
    control_block_t *control_block;
    uint32_t writer_changes_seen, status_changes_seen;
    link_t **links; /* By endpoint; NULL until it is used. */
    link_t *first_link;
    bool has_completion; /* In this round of progress, so the caller's wait may be over. */
    bool is_last_remote; /* The latest entry was to or from another host. */
    bool has_posted;     /* Network work was posted, and has not been progressed yet. */

    mgi_slab_t requests;
    mgi_block_cache_t block_cache;
    uint64_t serial, own_requests; /* `own_requests` counts internal requests. */
    requests_t wildcards, moving;
    unexpected_list_t unexpected_list;
    uint64_t eager_bytes;
    bool *has_reported; /* By rank: its loss has already failed a receive from any source. */

    uint32_t *free_copies, free_copy_count;
    mgi_copier_t copier;
    mapping_t mappings[MAX_MAPPINGS];
    struct exchange *exchange; /* Active messages; NULL until they are used. */
    mgi_mailbox_stats_t stats;
};

/* Another process of this host. Its descriptors are passed once, and serve every messenger. */
typedef struct neighbour_link {
    int doorbell;
    int lifeline; /* A pipe that hangs up when its process ends. */
} neighbour_link_t;

/* The group's progress thread. It progresses each mailbox that has no caller in it. */
typedef struct mgi_message_thread {
    mgi_engine_t *engine; /* NULL in a group of one rank. */
    pthread_mutex_t lock; /* Guards `messengers`. Taken before any mailbox's lock. */
    atomic_int contenders;
    mgi_messenger_t *messengers;
    pthread_t thread;
    bool is_running;
    int doorbell, lifeline[2];
    atomic_bool is_stopping, is_woken;
    /* Callers poll the network; the thread only naps and checks again. */
    atomic_bool callers_own_network;
    atomic_bool callers_poll;
    neighbour_link_t neighbours[]; /* By rank. */
} mgi_message_thread_t;

struct mgi_messenger {
    mgi_pool_t pool;
    mgi_comm_t *comm;
    mgi_messenger_options_t options;
    mgi_messenger_needs_t needs;
    uint32_t number;
    uint64_t eager_buffer_bytes, copy_count;

    /* One workspace for each of this rank's endpoints: its control block, copies, rings in, rings
     * out, and `shared_bytes`. */
    uint64_t ring_bytes, copy_bytes, workspace_bytes;
    int descriptor; /* Of the workspaces, if they are shared; or -1. */
    uint64_t token; /* Neighbours read this to test whether cross-memory attach works. */

    peer_t *peers; /* By rank. */
    _Atomic uint32_t status_changes;
    pthread_mutex_t status_lock;
    mgi_mailbox_t **boxes;
    int box_count;
    mgi_message_net_t *net; /* Or NULL. */
    mgi_listener_t listener;

    mgi_message_thread_t *thread;
    mgi_messenger_t *next; /* In the progress thread's list. */
};

#define EACH_MAILBOX(box, messenger)                                                               \
    for (mgi_mailbox_t **box##_at = (messenger)->boxes, *(box);                                    \
         box##_at && box##_at < (messenger)->boxes + (messenger)->box_count &&                     \
         ((box) = *box##_at);                                                                      \
         box##_at++)

#define EACH_LINK(link, box)                                                                       \
    for (link_t * (link) = (box)->first_link; (link); (link) = (link)->next)

static inline void mgi_message_thread_wake(mgi_message_thread_t *self)
{
    if (!self->is_woken && !atomic_exchange(&self->is_woken, true))
        mgi_doorbell_ring(self->doorbell);
}

/* Only the link between the two ranks' own GPUs has been probed, and a buffer may be on another. */
static inline bool mgi_request_may_use_ipc(const mgi_request_t *request)
{
    const mgi_comm_t *comm = request->box->messenger->comm;
    const peer_t *peer = request->link->peer;
    return peer->kind == PEER_ON_HOST && peer->has_ipc &&
           request->gpu == mgi_comm_first_gpu(comm, comm->peer_table.rank);
}

/*
 * Orders a store before a later load. If two ends each store, fence and load, at least one sees the
 * other's store.
 */
static inline void mgi_store_fence(void)
{
    __sync_synchronize();
}

/* Orders earlier plain loads before a later load. An acquire on the later load would not. */
static inline void mgi_load_fence(void)
{
#ifdef __SANITIZE_THREAD__
    __sync_synchronize(); /* GCC refuses the lighter fence there. */
#else
    atomic_thread_fence(memory_order_acquire);
#endif
}

/*
 * The files are listed from the bottom up: each calls only earlier ones. The public calls, in
 * tagged.c, setup.c, active/serve.c and active/ports.c, are on top.
 *
 * Each `progress` returns whether anything moved. Each `take` that returns bool returns false if
 * its entry is damaged.
 */

/* workspace.c */
char *mgi_workspace_of(const mgi_messenger_t *self, int endpoint);
copy_t *mgi_copy_of(const mgi_messenger_t *self, int endpoint, uint32_t copy);
ring_header_t *mgi_ring_header_of(const mgi_messenger_t *self, int source, int destination);
void mgi_control_block_add_writer(control_block_t *control_block, int writer);

/* peer_status.c */
void mgi_messenger_listen(mgi_messenger_t *self);
mgi_status_t mgi_messenger_check_peer(const peer_t *peer); /* Fails if it is lost. */

/* neighbour.c */
mgi_status_t mgi_neighbour_map(mgi_messenger_t *self, int rank);
bool mgi_neighbour_is_dead(const link_t *link);
bool mgi_neighbour_attach(link_t *link, bool writes, void *own, uint64_t far, size_t bytes);
char *mgi_mapping_take(mgi_request_t *request);          /* Returns the peer's buffer; or NULL. */
void mgi_mappings_release(mgi_mailbox_t *box, int rank); /* Or MGI_EVERY. */

/* link.c */
mgi_status_t mgi_link_error(const link_t *link); /* Why a link is not open. */
void mgi_link_fail_no_memory(link_t *link);      /* Disconnects the peer. */

/* Reserves an entry in the ring. Returns NULL if the ring is full, or there is a backlog. */
static inline mgi_ring_entry_t *mgi_link_begin(link_t *link, uint64_t bytes)
{
    return STAILQ_EMPTY(&link->backlog) ? mgi_entry_begin(&link->out, bytes) : NULL;
}

/* An urgent entry wakes the peer's progress thread, if no caller is there to read it. */
void mgi_link_seal(link_t *link, mgi_ring_entry_t *entry, entry_kind_t kind, uint64_t bytes,
                   bool is_urgent);
void mgi_link_wake(const link_t *link);

/* Queues the entry in the backlog if the ring is full. */
void mgi_link_send(link_t *link, entry_kind_t kind, const void *body, size_t bytes,
                   const void *extra, size_t extra_bytes);
bool mgi_link_flush_backlog(link_t *link); /* Returns whether anything was sent. */
void mgi_link_drop_backlog(link_t *link);

/* Asks the peer to cancel a request's RTS or RTR. */
void mgi_link_cancel(const mgi_request_t *request);

/* Sends credit once enough is owed. With `force`, a single reply is enough. */
static inline void mgi_link_credit(link_t *link, bool force)
{
    const credit_t *owed = &link->owed, *told = &link->told;
    if (owed->seen - told->seen < HISTORY / 4 &&
        owed->eager_bytes - told->eager_bytes <= link->box->messenger->eager_buffer_bytes / 4 &&
        owed->replies - told->replies < (force ? 1 : REPLIES_EACH_CREDIT) &&
        owed->is_closing == told->is_closing)
        return;
    link->told = *owed;
    mgi_link_send(link, ENTRY_CREDIT, owed, sizeof(*owed), NULL, 0);
}

/* Tells the network that a remote link's rings have changed. */
static inline void mgi_link_post(link_t *link)
{
    mgi_message_net_post(link->box->messenger->net, link->rank);
    link->box->has_posted = true;
}

/* request.c */
mgi_request_t *mgi_request_create(mgi_mailbox_t *box, link_t *link, bool is_send,
                                  const void *buffer, uint64_t bytes, int gpu); /* Or NULL. */
void mgi_request_set_state(mgi_request_t *request, request_state_t state, requests_t *list);
void mgi_request_end(mgi_request_t *request, mgi_status_t status);
void mgi_request_release(mgi_request_t *request); /* Frees what its move holds. */
void mgi_request_free(mgi_request_t *request);
void mgi_request_set_owner(mgi_request_t *request, void (*on_end)(mgi_request_t *request),
                           void *owner);
mgi_request_t *mgi_request_find(const link_t *link, uint64_t id, bool is_send); /* Or NULL. */

/* move.c. `extra` points to the descriptor's extra bytes. */
bool mgi_buffer_desc_is_valid(const link_t *link, const buffer_desc_t *desc);
void mgi_move_begin(mgi_request_t *request);       /* Fills in `own`. */
void mgi_move_describe(mgi_request_t *request);    /* Fills in `own` and `own_extra`. */
void mgi_move_prepare_rtr(mgi_request_t *receive); /* The same, and gets ready for the data. */
void mgi_move_push(mgi_request_t *send, const buffer_desc_t *desc, const void *extra);
void mgi_move_pull(mgi_request_t *receive, const buffer_desc_t *desc, const void *extra);
void mgi_move_await(mgi_request_t *receive, const buffer_desc_t *desc);
bool mgi_move_progress(mgi_request_t *request); /* Not for WAY_EVENT. */
bool mgi_move_take_data(link_t *link, const data_t *data, const char *payload, uint64_t bytes);
void mgi_move_take_fin(link_t *link, const fin_t *fin, bool is_for_send,
                       const mgi_abandoned_t *abandoned);

/* send.c */
bool mgi_send_eagerly(link_t *link, uint64_t tag, const void *buffer, uint64_t bytes, int gpu,
                      mgi_status_t *status); /* Returns whether it has tried. */
void mgi_send_start(mgi_request_t *send);
bool mgi_send_poll_event(mgi_request_t *send);
bool mgi_sends_progress(link_t *link);
bool mgi_send_take_rtr(link_t *link, const rtr_t *rtr);
void mgi_send_take_rtr_cancel(link_t *link, uint64_t id);
void mgi_send_cancel(mgi_request_t *send);
void mgi_rtrs_drop(link_t *link);

/* Progresses any request in REQUEST_MOVING. */
static inline bool mgi_request_progress(mgi_request_t *request)
{
    return request->way == WAY_EVENT ? mgi_send_poll_event(request) : mgi_move_progress(request);
}

/* receive.c */
void mgi_receive_start(mgi_request_t *receive, bool wants_rtr);
unexpected_t *mgi_unexpected_find(const mgi_mailbox_t *box, const link_t *link, uint64_t tag);
void mgi_receive_take_eager(link_t *link, uint64_t tag, const char *payload, uint64_t bytes);
void mgi_receive_take_rts(link_t *link, const rts_t *rts);
void mgi_receive_take_rts_cancel(link_t *link, uint64_t id);
void mgi_receive_cancel(mgi_request_t *receive);
/* Fails if a receive from any source should not wait. */
mgi_status_t mgi_wildcard_check(mgi_mailbox_t *box);

/* Whether a receive from a named source is long enough to be announced by an RTR. */
static inline bool mgi_receive_wants_rtr(const mgi_request_t *receive)
{
    const mgi_messenger_options_t *options = &receive->box->messenger->options;
    return receive->capacity > options->eager_bytes &&
           (receive->capacity > options->hybrid_bytes || !receive->link->far_control_block ||
            receive->gpu != MGI_CPU);
}

/* active/ */
bool mgi_active_take_message(link_t *link, const mgi_ring_entry_t *entry, uint64_t bytes);
void mgi_active_take_outcome(link_t *link, const outcome_t *outcome);
void mgi_active_take_grant(link_t *link, uint64_t id);
void mgi_active_take_credit(link_t *link);
bool mgi_active_progress(link_t *link);
/* `is_known`: the peer has reported every message that it handled. */
void mgi_active_abandon(link_t *link, bool is_known);
bool mgi_active_is_urgent(const mgi_mailbox_t *box); /* Whether an urgent entry could arrive. */
uint64_t mgi_active_port_count(const mgi_mailbox_t *box);
void mgi_active_free(mgi_mailbox_t *box);

/* dispatch.c */
bool mgi_link_progress(link_t *link);
void mgi_link_drain(link_t *link);        /* Reads every entry that has arrived. */
void mgi_link_end(link_t *link);          /* The peer has left or was lost. */
void mgi_link_flush_credit(link_t *link); /* Call when idle, or closing. */

/* mailbox.c */
mgi_status_t mgi_mailbox_create(mgi_messenger_t *messenger, int endpoint, mgi_mailbox_t **out);
void mgi_mailbox_free(mgi_mailbox_t *box);
mgi_status_t mgi_link_open(mgi_mailbox_t *box, int far, link_t **out);
void mgi_mailbox_enter(mgi_mailbox_t *box);
void mgi_mailbox_leave(mgi_mailbox_t *box);
/* Active messages wait until the caller re-enters. */
void mgi_mailbox_leave_briefly(mgi_mailbox_t *box);
/* Preserves the last error. */
mgi_status_t mgi_mailbox_leave_with(mgi_mailbox_t *box, mgi_status_t status);
bool mgi_mailbox_progress(mgi_mailbox_t *box);
void mgi_mailbox_catch_up(mgi_mailbox_t *box); /* Reads every entry that has arrived. */
bool mgi_mailbox_has_pending_work(const mgi_mailbox_t *box);

/* Enter the mailbox first. Returns MGI_AGAIN on time-out. Other threads may enter meanwhile. */
mgi_status_t mgi_mailbox_await(mgi_mailbox_t *box, bool (*is_done)(void *context), void *context,
                               uint64_t timeout_ms);

static inline int mgi_locate(const mgi_mailbox_t *box, const void *buffer, uint64_t bytes)
{
    return box->copier.ops && bytes ? box->copier.ops->locate(buffer) : MGI_CPU;
}

/* progress.c. Starting the thread again does nothing. It ends with the group. */
mgi_status_t mgi_message_thread_start(mgi_comm_t *comm);
void mgi_message_thread_serve(mgi_messenger_t *messenger, bool serves);

/* messenger.c */
void mgi_messenger_free(mgi_messenger_t *self);

/* rails.c. `modes` are by rank. */
mgi_memory_mode_t mgi_messenger_try_nic_direct(mgi_messenger_t *self);
mgi_status_t mgi_messenger_add_rails(mgi_messenger_t *self, const mgi_routes_t *routes,
                                     const uint8_t *modes);

#endif
