/* Writes entries to one endpoint. dispatch.c reads them. */
#include "message/messenger.h"

typedef struct held_entry {
    STAILQ_ENTRY(held_entry) entry;
    entry_kind_t kind;
    size_t bytes;
    char body[];
} held_entry_t;

void mgi_link_wake(const link_t *link)
{
    if (!link->far_control_block || link->far_control_block->present)
        return;
    if (link->peer->kind == PEER_SELF)
        mgi_message_thread_wake(link->box->messenger->thread);
    else
        mgi_doorbell_ring(link->box->messenger->thread->neighbours[link->rank].doorbell);
}

void mgi_link_seal(link_t *link, mgi_ring_entry_t *entry, entry_kind_t kind, uint64_t bytes,
                   bool is_urgent)
{
    mgi_entry_seal(&link->out, entry, kind, bytes);
    if ((link->box->is_last_remote = !link->far_control_block)) {
        mgi_link_post(link);
        return;
    }
    if (!link->is_known_writer)
        mgi_control_block_add_writer(link->far_control_block, link->box->endpoint);
    link->is_known_writer = true;
    mgi_store_fence();
    if (is_urgent || link->far_control_block->sleepers)
        mgi_link_wake(link);
}

static bool try_send(link_t *link, entry_kind_t kind, const void *body, size_t bytes,
                     const void *extra, size_t extra_bytes)
{
    const uint64_t total = sizeof(mgi_ring_entry_t) + bytes + extra_bytes;
    mgi_ring_entry_t *entry = mgi_entry_begin(&link->out, total);
    if (!entry)
        return false;
    memcpy(entry + 1, body, bytes);
    if (extra_bytes)
        memcpy((char *)(entry + 1) + bytes, extra, extra_bytes);

    /* Nobody waits on a hybrid RTS, or on one whose data the sender is already writing. */
    const bool is_urgent =
        kind == ENTRY_RTS ? !((const rts_t *)body)->desc.copy && !((const rts_t *)body)->is_writing
                          : kind > ENTRY_RTS && kind != ENTRY_OUTCOME;
    mgi_link_seal(link, entry, kind, total, is_urgent);
    return true;
}

void mgi_link_send(link_t *link, entry_kind_t kind, const void *body, size_t bytes,
                   const void *extra, size_t extra_bytes)
{
    if (link->state >= LINK_ENDING ||
        (STAILQ_EMPTY(&link->backlog) && try_send(link, kind, body, bytes, extra, extra_bytes)))
        return;
    held_entry_t *held =
        mgi_block_cache_alloc(&link->box->block_cache, sizeof(*held) + bytes + extra_bytes);
    if (!held) {
        mgi_link_fail_no_memory(link);
        return;
    }
    held->kind = kind;
    held->bytes = bytes + extra_bytes;
    memcpy(held->body, body, bytes);
    if (extra_bytes)
        memcpy(held->body + bytes, extra, extra_bytes);
    STAILQ_INSERT_TAIL(&link->backlog, held, entry);
    link->has_pending_work = true;
}

bool mgi_link_flush_backlog(link_t *link)
{
    bool moved = false;
    for (held_entry_t *held; (held = STAILQ_FIRST(&link->backlog)) &&
                             try_send(link, held->kind, held->body, held->bytes, NULL, 0);
         moved = true) {
        STAILQ_REMOVE_HEAD(&link->backlog, entry);
        mgi_block_cache_free(&link->box->block_cache, held);
    }
    return moved;
}

void mgi_link_drop_backlog(link_t *link)
{
    for (held_entry_t *held = STAILQ_FIRST(&link->backlog), *next; held; held = next) {
        next = STAILQ_NEXT(held, entry);
        mgi_block_cache_free(&link->box->block_cache, held);
    }
    STAILQ_INIT(&link->backlog);
}

/* An idle caller leaves its entries unread, so the peer may need waking more than once. */
void mgi_link_cancel(const mgi_request_t *request)
{
    link_t *link = request->link;
    mgi_link_send(link, request->is_send ? ENTRY_CANCEL_RTS : ENTRY_CANCEL_RTR, &request->item.id,
                  sizeof(request->item.id), NULL, 0);
    link->is_cancelling = link->far_control_block != NULL;
    link->has_pending_work |= link->is_cancelling;
}

mgi_status_t mgi_link_error(const link_t *link)
{
    const mgi_comm_t *comm = link->box->messenger->comm;
    const int lost = link->got.lost_rank;
    MGI_TRY(mgi_messenger_check_peer(link->peer));
    /* The peer's closing entry may have overtaken the control frame that reports the loss. */
    if (comm->peers && link->got.is_closing && lost >= 0 && lost < comm->peer_table.rank_count) {
        mgi_set_error("rank %d (host %s) was lost", lost, comm->peer_table.ranks[lost].host);
        mgi_peers_note_loss(comm->peers, lost, mgi_last_error());
    }
    mgi_set_error("rank %d, which has endpoint %d, has destroyed its messenger", link->rank,
                  link->far);
    mgi_peers_blame_loss(comm->peers, link->rank);
    return MGI_ERR_PEER;
}

void mgi_link_fail_no_memory(link_t *link)
{
    mgi_set_error("endpoint %d has no host memory left for its messages with endpoint %d",
                  link->box->endpoint, link->far);
    mgi_messenger_disconnect(link->box->messenger, link->rank);
}
