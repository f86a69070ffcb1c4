/* A messenger's accessors, and its destruction. */
#include "message/messenger.h"

#include "device/shared.h"

#include <inttypes.h>
#include <stdlib.h>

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
static bool has_undelivered(link_t *link)
{
    if (link->peer->kind == PEER_SELF || link->state >= LINK_ENDING)
        return false;
    if (!link->owed.is_closing) {
        link->owed.is_closing = true;
        link->owed.lost_rank = mgi_peers_first_lost(link->box->messenger->comm->peers);
        mgi_link_flush_credit(link);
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
        late = has_undelivered(link) ? link : late;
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
