/* A messenger's accessors, and its destruction. */
#include "message/messenger.h"

#include "device/shared.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_NOTICE_BYTES 400

/* ---- Memory -------------------------------------------------------------------------------- */

char *mgi_workspace_of(const mgi_messenger_t *self, int endpoint)
{
    const mgi_peer_table_t *peer_table = &self->comm->peer_table;
    const int rank = peer_table->rank_of[endpoint];
    return self->peers[rank].memory +
           (size_t)(endpoint - peer_table->ranks[rank].first_endpoint) * self->workspace_bytes;
}

uint32_t mgi_messenger_number(const mgi_messenger_t *self)
{
    return self->number;
}

uint64_t mgi_messenger_timeout_ms(const mgi_messenger_t *self)
{
    return self->options.timeout_ms;
}

mgi_peer_kind_t mgi_messenger_peer_kind(const mgi_messenger_t *self, int rank)
{
    return self->peers[rank].kind;
}

mgi_transport_t mgi_messenger_peer_transport(const mgi_messenger_t *self, int rank)
{
    return self->peers[rank].transport;
}

char *mgi_shared_of(const mgi_messenger_t *self, int endpoint)
{
    return mgi_workspace_of(self, endpoint) + self->workspace_bytes - self->needs.shared_bytes;
}

copy_t *mgi_copy_of(const mgi_messenger_t *self, int endpoint, uint32_t copy)
{
    return (copy_t *)(mgi_workspace_of(self, endpoint) + MGI_RING_HEAD_BYTES +
                      (copy - 1) * self->copy_bytes);
}

/* A ring is in its reader's workspace. If the reader is remote, the writer has a copy too. */
ring_header_t *mgi_ring_header_of(const mgi_messenger_t *self, int source, int destination)
{
    const bool is_out =
        self->peers[self->comm->peer_table.rank_of[destination]].kind == PEER_REMOTE;
    char *rings =
        (char *)mgi_copy_of(self, is_out ? source : destination, (uint32_t)self->copy_count + 1);
    return (ring_header_t *)(rings + (size_t)(is_out ? self->comm->size + destination : source) *
                                         (MGI_RING_HEAD_BYTES + self->ring_bytes));
}

void mgi_control_block_introduce(control_block_t *control_block, int writer)
{
    const uint64_t bit = UINT64_C(1) << writer % 64;
    if (!(control_block->writers[writer / 64] & bit)) {
        control_block->writers[writer / 64] |= bit;
        control_block->news++;
    }
}

/* ---- Fates --------------------------------------------------------------------------------- */

/* The first status set for a rank is final. `why` may be NULL. */
static void set_peer_status(mgi_messenger_t *self, int rank, mgi_status_t status, const char *why)
{
    peer_t *peer = &self->peers[rank];
    pthread_mutex_lock(&self->status_lock);
    if (peer->status == MGI_OK) {
        peer->why_gone = why ? strdup(why) : NULL;
        peer->status = status;
        self->status_changes++;
    }
    pthread_mutex_unlock(&self->status_lock);
    mgi_message_thread_wake(self->thread);
}

void mgi_messenger_disconnect(mgi_messenger_t *self, int rank)
{
    const char *why = mgi_last_error();
    if (self->peers[rank].status != MGI_OK)
        return;
    set_peer_status(self, rank, MGI_ERR_PEER, why);
    if (rank != self->comm->peer_table.rank)
        mgi_peers_notify(self->comm->peers, rank, self->number, why,
                         mgi_min(strlen(why), MAX_NOTICE_BYTES));
}

mgi_status_t mgi_messenger_check_peer(const peer_t *peer)
{
    const mgi_status_t status = peer->status;
    return status < 0 ? mgi_fail(status, "%s", peer->why_gone ? peer->why_gone : "a rank was lost")
                      : MGI_OK;
}

mgi_status_t mgi_messenger_check(const mgi_messenger_t *self)
{
    for (int rank = 0; self->status_changes && rank < self->comm->peer_table.rank_count; rank++)
        MGI_TRY(mgi_messenger_check_peer(&self->peers[rank]));
    return MGI_OK;
}

/*
 * An empty notice means that the rank has destroyed its messenger. Any other says why the rank has
 * disconnected this one.
 */
static void hear(void *context, int rank, const void *notice, size_t bytes)
{
    mgi_messenger_t *self = context;
    char why[MAX_NOTICE_BYTES + 1];
    mgi_copy_printable(why, sizeof(why), notice, bytes);
    mgi_set_error("%s", why);
    mgi_blame_rank(&self->comm->peer_table, rank, "has given this one up");
    set_peer_status(self, rank, bytes ? MGI_ERR_PEER : MGI_END, bytes ? mgi_last_error() : NULL);
}

static void lose(void *context, int rank)
{
    mgi_messenger_t *self = context;
    if (mgi_peers_check(self->comm->peers, rank) != MGI_OK)
        set_peer_status(self, rank, MGI_ERR_PEER, mgi_last_error());
}

void mgi_messenger_listen(mgi_messenger_t *self)
{
    self->listener = (mgi_listener_t){NULL, self->number, hear, lose, self};
    if (self->comm->peers)
        mgi_peers_add_listener(self->comm->peers, &self->listener);
}

/* ---- Ending -------------------------------------------------------------------------------- */

static void stop(mgi_messenger_t *self)
{
    if (self->comm->peers)
        mgi_peers_remove_listener(self->comm->peers, &self->listener);
    if (self->thread)
        mgi_message_thread_serve(self, false);
}

void mgi_messenger_free(mgi_messenger_t *self)
{
    mgi_comm_t *comm = self->comm;
    stop(self);
    for (int rank = 0; self->net && rank < comm->peer_table.rank_count; rank++) {
        if (self->peers[rank].kind == PEER_REMOTE)
            mgi_message_net_drop(self->net, rank);
    }
    EACH_MAILBOX (box, self)
        mgi_mailbox_free(box);
    mgi_message_net_destroy(self->net);
    for (int rank = 0; self->peers && rank < comm->peer_table.rank_count; rank++) {
        peer_t *peer = &self->peers[rank];
        if (peer->memory)
            mgi_shared_unmap(peer->memory, (size_t)comm->peer_table.ranks[rank].endpoint_count *
                                               self->workspace_bytes);
        mgi_close(&peer->socket);
        free(peer->why_gone);
    }
    mgi_close(&self->descriptor);
    if (self->number && comm->control_ops.forget)
        comm->control_ops.forget(comm->control_ops.context, self->number);
    mgi_pool_release(&self->pool);
    pthread_mutex_destroy(&self->status_lock);
    free(self);
    comm->dependents--;
}

/*
 * A neighbour keeps this rank's memory mapped, so it can still read rings and copies after this
 * rank has gone.
 */
static bool holds_messages(link_t *link)
{
    if (link->peer->kind == PEER_SELF || link->state >= LINK_ENDING)
        return false;
    if (!link->owed.is_closing) {
        link->owed.is_closing = true;
        link->owed.lost_rank = mgi_peers_first_lost(link->box->messenger->comm->peers);
        mgi_link_credit(link, true);
    }
    if (link->has_pending_work)
        return true;
    if (link->peer->kind == PEER_ON_HOST)
        return false;
    const mgi_request_t *request;
    TAILQ_FOREACH (request, &link->box->moving, entry) {
        if (request->link == link)
            return true;
    }
    return !TAILQ_EMPTY(&link->waiting) ||
           !mgi_message_net_has_delivered(link->box->messenger->net, link->rank);
}

static const link_t *first_late(const mgi_mailbox_t *box)
{
    const link_t *late = NULL;
    EACH_LINK (link, box)
        late = holds_messages(link) ? link : late;
    return late;
}

/*
 * Every mailbox announces that it is closing before any waits, since two may wait for each other.
 */
static const link_t *linger(const mgi_messenger_t *self)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), self->options.timeout_ms);
    for (uint64_t nap = MGI_NS_PER_MS / 16;; nap = mgi_min(2 * nap, 4 * MGI_NS_PER_MS)) {
        const link_t *late = NULL;
        EACH_MAILBOX (box, self) {
            mgi_mailbox_enter(box);
            mgi_mailbox_progress(box);
            const link_t *found = first_late(box);
            late = found ? found : late;
            mgi_mailbox_leave(box);
        }
        if (!late || mgi_now() >= deadline)
            return late;
        mgi_sleep(nap);
    }
}

static mgi_status_t check_idle(mgi_mailbox_t *box)
{
    mgi_mailbox_enter(box);
    const uint64_t requests = box->requests.taken - box->own_requests;
    const uint64_t ports = mgi_active_port_count(box);
    mgi_mailbox_leave(box);
    if (requests == 0 && ports == 0)
        return MGI_OK;
    return mgi_fail(MGI_ERR_BUSY,
                    "endpoint %d still has %" PRIu64 " requests and %" PRIu64
                    " ports; destroy and close them first",
                    box->endpoint, requests, ports);
}

mgi_status_t mgi_messenger_destroy(mgi_messenger_t *self)
{
    if (!self || mgi_comm_is_inherited(self->comm))
        return MGI_OK;
    const mgi_comm_t *comm = self->comm;
    EACH_MAILBOX (box, self)
        MGI_TRY(check_idle(box));
    const link_t *late = linger(self);
    const int late_endpoint = late ? late->far : 0;
    const uint64_t timeout_ms = self->options.timeout_ms;
    static const char gave_up[] = "it destroyed its messenger with messages that were not received";
    for (int rank = 0; rank < comm->peer_table.rank_count; rank++) {
        if (rank != comm->peer_table.rank)
            mgi_peers_notify(comm->peers, rank, self->number, gave_up,
                             late && late->rank == rank ? strlen(gave_up) : 0);
    }
    mgi_messenger_free(self);
    if (!late)
        return MGI_OK;
    return mgi_fail(MGI_ERR_TIMEOUT,
                    "endpoint %d did not receive its messages in %" PRIu64
                    " ms, and they are dropped; receive them, or raise MGI_TIMEOUT_MS",
                    late_endpoint, timeout_ms);
}

mgi_status_t mgi_messenger_mailbox(mgi_messenger_t *self, int endpoint, mgi_mailbox_t **mailbox)
{
    if (!self || !mailbox)
        return mgi_fail(MGI_ERR_INVALID, "mgi_messenger_mailbox needs a messenger and a result");
    const int first = self->boxes[0]->endpoint;
    if (endpoint < first || endpoint - first >= self->box_count)
        return mgi_fail(MGI_ERR_INVALID, "endpoint %d is not this process's, which has %d to %d",
                        endpoint, first, first + self->box_count - 1);
    *mailbox = self->boxes[endpoint - first];
    return MGI_OK;
}
