/* Writes entries to one endpoint. dispatch.c reads them. */
#include "message/messenger.h"

#include <stdlib.h>

#define ENTRIES_EACH_TURN 16
#define REPLIES_EACH_CREDIT 16

typedef struct held_entry {
    STAILQ_ENTRY(held_entry) entry;
    entry_kind_t kind;
    size_t bytes;
    char body[];
} held_entry_t;

static mgi_ring_end_t end_of(const link_t *link, int source, int destination)
{
    const mgi_messenger_t *messenger = link->box->messenger;
    return (mgi_ring_end_t){&mgi_ring_header_of(messenger, source, destination)->ring,
                            messenger->ring_bytes, .is_copied = link->peer->kind == PEER_REMOTE};
}

mgi_status_t mgi_link_open(mgi_mailbox_t *box, int far, link_t **out)
{
    if ((*out = box->links[far]))
        return MGI_OK;
    mgi_messenger_t *messenger = box->messenger;
    link_t *link = calloc(1, sizeof(*link));
    if (!link)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory to reach endpoint %d", far);
    link->box = box;
    link->far = far;
    link->rank = messenger->comm->peer_table.rank_of[far];
    link->peer = &messenger->peers[link->rank];
    link->out = end_of(link, box->endpoint, far);
    link->in = end_of(link, far, box->endpoint);
    link->far_control_block =
        link->in.is_copied ? NULL : (control_block_t *)mgi_workspace_of(messenger, far);
    STAILQ_INIT(&link->backlog);
    TAILQ_INIT(&link->unsent);
    TAILQ_INIT(&link->waiting);
    TAILQ_INIT(&link->rtrs);
    TAILQ_INIT(&link->posted);
    TAILQ_INIT(&link->unexpected_list);
    TAILQ_INIT(&link->am_ops_unsent);
    TAILQ_INIT(&link->am_ops_sent);
    TAILQ_INIT(&link->replies);
    link->next = box->first_link;
    *out = box->links[far] = box->first_link = link;
    box->is_distant |= link->in.is_copied;
    if (link->peer->status != MGI_OK)
        mgi_link_end(link);
    return MGI_OK;
}

static void drop_backlog(link_t *link)
{
    for (held_entry_t *held = STAILQ_FIRST(&link->backlog), *next; held; held = next) {
        next = STAILQ_NEXT(held, entry);
        mgi_block_cache_free(&link->box->block_cache, held);
    }
    STAILQ_INIT(&link->backlog);
}

void mgi_link_free(link_t *link)
{
    drop_backlog(link);
    mgi_rtrs_drop(link);
    for (unexpected_t *unexpected = TAILQ_FIRST(&link->unexpected_list), *next; unexpected;
         unexpected = next) {
        next = TAILQ_NEXT(unexpected, in_link);
        mgi_block_cache_free(&link->box->block_cache, unexpected);
    }
    free(link);
}

/* ---- Writing ------------------------------------------------------------------------------- */

void mgi_link_wake(const link_t *link)
{
    if (!link->far_control_block || link->far_control_block->present)
        return;
    if (link->peer->kind == PEER_SELF)
        mgi_message_thread_wake(link->box->messenger->thread);
    else
        mgi_doorbell_ring(link->box->messenger->thread->neighbours[link->rank].doorbell);
}

static void post(link_t *link)
{
    mgi_message_net_post(link->box->messenger->net, link->rank);
    link->box->has_posted = true;
}

void mgi_link_seal(link_t *link, mgi_ring_entry_t *entry, entry_kind_t kind, uint64_t bytes,
                   bool is_urgent)
{
    mgi_entry_seal(&link->out, entry, kind, bytes);
    if ((link->box->is_distant = !link->far_control_block)) {
        post(link);
        return;
    }
    if (!link->has_introduced)
        mgi_control_block_introduce(link->far_control_block, link->box->endpoint);
    link->has_introduced = true;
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

/* An idle caller leaves its entries unread, so the peer may need waking more than once. */
void mgi_link_cancel(const mgi_request_t *request)
{
    link_t *link = request->link;
    mgi_link_send(link, request->is_send ? ENTRY_CANCEL_RTS : ENTRY_CANCEL_RTR, &request->item.id,
                  sizeof(request->item.id), NULL, 0);
    link->is_cancelling = link->far_control_block != NULL;
    link->has_pending_work |= link->is_cancelling;
}

static bool has_cancelled(const requests_t *list)
{
    const mgi_request_t *request;
    TAILQ_FOREACH (request, list, entry) {
        if (request->is_cancelled)
            return true;
    }
    return false;
}

void mgi_link_credit(link_t *link, bool insists)
{
    const credit_t *owed = &link->owed, *told = &link->told;
    if (insists)
        mgi_active_take_credit(link);
    if (owed->seen - told->seen < HISTORY / 4 &&
        owed->eager_bytes - told->eager_bytes <= link->box->messenger->eager_buffer_bytes / 4 &&
        owed->replies - told->replies < (insists ? 1 : REPLIES_EACH_CREDIT) &&
        owed->is_closing == told->is_closing)
        return;
    link->told = *owed;
    mgi_link_send(link, ENTRY_CREDIT, owed, sizeof(*owed), NULL, 0);
}

/* Work that is blocked on a full ring, credit or an answer needs the peer to read, so wake it. */
static bool do_pending_work(link_t *link)
{
    bool moved = false;
    for (held_entry_t *held; (held = STAILQ_FIRST(&link->backlog)) &&
                             try_send(link, held->kind, held->body, held->bytes, NULL, 0);
         moved = true) {
        STAILQ_REMOVE_HEAD(&link->backlog, entry);
        mgi_block_cache_free(&link->box->block_cache, held);
    }
    const bool had_backlog = moved;
    moved |= mgi_sends_progress(link);
    moved |= mgi_active_progress(link);
    if (link->is_cancelling)
        link->is_cancelling = has_cancelled(&link->posted) || has_cancelled(&link->waiting);
    link->has_pending_work = !STAILQ_EMPTY(&link->backlog) || !TAILQ_EMPTY(&link->unsent) ||
                             !TAILQ_EMPTY(&link->am_ops_unsent) || link->is_cancelling;
    if (had_backlog || (link->has_pending_work && !moved))
        mgi_link_wake(link);
    return moved;
}

/* ---- Closing -------------------------------------------------------------------------------- */

mgi_status_t mgi_link_error(const link_t *link)
{
    const mgi_comm_t *comm = link->box->messenger->comm;
    const int lost = link->got.lost_rank;
    MGI_TRY(mgi_messenger_check_peer(link->peer));
    mgi_set_error("rank %d, which has endpoint %d, has destroyed its messenger", link->rank,
                  link->far);
    /* The peer's closing entry may have overtaken the control frame that reports the loss. */
    if (!mgi_peers_blame_loss(comm->peers, link->rank) && link->got.is_closing && lost >= 0 &&
        lost < comm->peer_table.rank_count)
        mgi_set_error("rank %d (host %s) was lost; then %s", lost,
                      comm->peer_table.ranks[lost].host, mgi_last_error());
    return MGI_ERR_PEER;
}

void mgi_link_fail_no_memory(link_t *link)
{
    mgi_set_error("endpoint %d has no host memory left for its messages with endpoint %d",
                  link->box->endpoint, link->far);
    mgi_messenger_disconnect(link->box->messenger, link->rank);
}

static void fail_all(const link_t *link, const requests_t *list, bool spares_receives)
{
    for (mgi_request_t *request = TAILQ_FIRST(list), *next; request; request = next) {
        next = TAILQ_NEXT(request, entry);
        if (request->link != link || (spares_receives && !request->is_send))
            continue;
        mgi_request_end(request,
                        request->has_move && request->is_taken ? MGI_OK : mgi_link_error(link));
    }
}

/* Fails the operations that need the peer to start something. */
static void close_link(link_t *link, bool is_clean)
{
    mgi_rtrs_drop(link);
    fail_all(link, &link->unsent, false);
    fail_all(link, &link->posted, false);
    mgi_active_abandon(link, is_clean);
    fail_all(link, &link->waiting, true);
}

/* Buffers are returned to their owners only once nothing else can access them. */
static bool finish_ending(link_t *link)
{
    const ring_header_t *ring_header = (ring_header_t *)link->in.ring;
    bool is_copying = false;
    if (ring_header->touching && !mgi_neighbour_is_dead(link))
        return false;
    for (mgi_request_t *request = TAILQ_FIRST(&link->box->moving), *next; request; request = next) {
        next = TAILQ_NEXT(request, entry);
        if (request->link == link && !mgi_move_progress(request))
            is_copying |= request->way == WAY_GPU;
    }
    if (is_copying)
        return false;
    link->state = LINK_ENDED;
    link->has_pending_work = false;
    close_link(link, link->peer->status == MGI_END);
    fail_all(link, &link->waiting, false);
    fail_all(link, &link->box->moving, false);
    mgi_mappings_release(link->box, link->rank);
    return true;
}

void mgi_link_end(link_t *link)
{
    if (link->peer->kind == PEER_REMOTE)
        mgi_message_net_drop(link->box->messenger->net, link->rank);
    link->state = LINK_ENDING;
    link->has_pending_work = true;
    ((ring_header_t *)link->in.ring)->is_closed = true;
    /* The peer must see `is_closed` before it can see a hybrid copy being reused. */
    mgi_store_fence();
    drop_backlog(link);
    mgi_link_drain(link);
    finish_ending(link);
}

/* ---- Reading ------------------------------------------------------------------------------- */

static bool take_credit(link_t *link, const credit_t *credit)
{
    if (credit->seen > link->sent || credit->replies > link->replies_sent)
        return false;
    link->got = *credit;
    mgi_active_take_credit(link);
    if (credit->is_closing && link->state == LINK_OPEN) {
        link->state = LINK_CLOSING;
        close_link(link, true);
    }
    return true;
}

static bool take_id(link_t *link, entry_kind_t kind, uint64_t id)
{
    mgi_request_t *request;
    if (kind == ENTRY_CANCEL_RTR)
        mgi_send_take_rtr_cancel(link, id);
    else if (kind == ENTRY_CANCEL_RTS)
        mgi_receive_take_rts_cancel(link, id);
    else if (kind == ENTRY_GRANT)
        mgi_active_take_grant(link, id);
    else if ((request = mgi_request_find(link, id, kind == ENTRY_RTS_CANCELLED)))
        mgi_request_end(request, mgi_fail(MGI_ERR_CANCELLED, "the request was cancelled"));
    return true;
}

/* RTS, RTR and CTS each start with a buffer descriptor, and end with its extra bytes. */
static bool take_place(link_t *link, entry_kind_t kind, const void *body, size_t bytes)
{
    const size_t size = kind == ENTRY_RTS   ? sizeof(rts_t)
                        : kind == ENTRY_RTR ? sizeof(rtr_t)
                                            : sizeof(cts_t);
    const buffer_desc_t *desc = body;
    if (bytes < size || bytes - size != desc->extra_bytes || !mgi_buffer_desc_is_valid(link, desc))
        return false;
    if (kind == ENTRY_RTR)
        return mgi_send_take_rtr(link, body);
    if (kind == ENTRY_RTS) {
        mgi_receive_take_rts(link, body);
        return true;
    }
    mgi_request_t *send = mgi_request_find(link, ((const cts_t *)body)->send, true);
    if (send && send->state == REQUEST_WAITING)
        mgi_move_push(send, desc, (const cts_t *)body + 1);
    return true;
}

static bool take_entry(link_t *link, const mgi_ring_entry_t *entry, uint64_t total)
{
    const void *body = entry + 1;
    const uint64_t bytes = total - sizeof(*entry);
    uint64_t at;
    switch (entry->kind) {
    case MGI_FILLER:
        return true;
    case ENTRY_EAGER:
        if (bytes < sizeof(uint64_t))
            return false;
        at = mgi_payload_offset_in(sizeof(uint64_t), total);
        mgi_receive_take_eager(link, *(const uint64_t *)body, (const char *)entry + at, total - at);
        return true;
    case ENTRY_DATA:
        at = mgi_payload_offset_in(sizeof(data_t), total);
        return bytes >= sizeof(data_t) &&
               mgi_move_take_data(link, body, (const char *)entry + at, total - at);
    case ENTRY_ACTIVE:
        return mgi_active_take_message(link, entry, total);
    case ENTRY_OUTCOME:
        if (bytes == sizeof(outcome_t))
            mgi_active_take_outcome(link, body);
        return bytes == sizeof(outcome_t);
    case ENTRY_CREDIT:
        return bytes == sizeof(credit_t) && take_credit(link, body);
    case ENTRY_PUT_FIN:
    case ENTRY_GET_FIN:
        if (bytes >= sizeof(fin_t))
            mgi_move_take_fin(link, body, entry->kind == ENTRY_GET_FIN,
                              bytes == sizeof(fin_t) + sizeof(mgi_abandoned_t)
                                  ? (const void *)((const fin_t *)body + 1)
                                  : NULL);
        return bytes >= sizeof(fin_t);
    case ENTRY_RTS:
    case ENTRY_RTR:
    case ENTRY_CTS:
        return take_place(link, entry->kind, body, bytes);
    case ENTRY_CANCEL_RTR:
    case ENTRY_RTR_CANCELLED:
    case ENTRY_CANCEL_RTS:
    case ENTRY_RTS_CANCELLED:
    case ENTRY_GRANT:
        return bytes == sizeof(uint64_t) && take_id(link, entry->kind, *(const uint64_t *)body);
    default:
        return false;
    }
}

static bool read_entry(link_t *link)
{
    mgi_ring_end_t *in = &link->in;
    const mgi_ring_entry_t *entry =
        link->is_corrupt || link->state == LINK_ENDED ? NULL : mgi_entry_peek(in);
    if (!entry)
        return false;
    const uint64_t bytes = entry->bytes;
    link->box->is_distant = in->is_copied;
    if (bytes < sizeof(*entry) || bytes > in->bytes - (in->position & (in->bytes - 1)) ||
        !take_entry(link, entry, bytes)) {
        link->is_corrupt = true;
        mgi_set_error("it sent a damaged entry; give all ranks the same version of MGI");
        mgi_blame_rank(&link->box->messenger->comm->peer_table, link->rank, "was lost");
        mgi_messenger_disconnect(link->box->messenger, link->rank);
        return false;
    }
    mgi_entry_consume(in, bytes);

    /*
     * Post twice as often as the network reports positions, so that no report is delayed forever.
     */
    if (in->is_copied && in->position - link->posted_position >= mgi_longest_entry(in->bytes) / 2) {
        link->posted_position = in->position;
        post(link);
    }
    return true;
}

/* Reads at most one ring's worth, since the writer may never stop. */
void mgi_link_drain(link_t *link)
{
    const uint64_t end = link->in.position + link->in.bytes;
    while (link->in.position < end && read_entry(link))
        continue;
    mgi_link_credit(link, false);
}

bool mgi_link_progress(link_t *link)
{
    if (link->state >= LINK_ENDING)
        return link->state == LINK_ENDING && finish_ending(link);
    int count = 0;
    while (count < ENTRIES_EACH_TURN && read_entry(link) && (++count, !link->box->has_ended_one))
        continue;
    if (count)
        mgi_link_credit(link, false);
    return (link->has_pending_work && do_pending_work(link)) || count;
}
