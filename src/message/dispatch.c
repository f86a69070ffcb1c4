/* Progresses a link: dispatches incoming entries, retries blocked work, and closes the link. */
#include "message/messenger.h"

#define ENTRIES_EACH_TURN 16

/* ---- Blocked work --------------------------------------------------------------------------- */

static bool has_cancelled(const requests_t *list)
{
    const mgi_request_t *request;
    TAILQ_FOREACH (request, list, entry) {
        if (request->is_cancelled)
            return true;
    }
    return false;
}

/* Work that is blocked on a full ring, credit or an answer needs the peer to read, so wake it. */
static bool do_pending_work(link_t *link)
{
    bool moved = !STAILQ_EMPTY(&link->backlog) && mgi_link_flush_backlog(link);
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

void mgi_link_flush_credit(link_t *link)
{
    mgi_active_take_credit(link);
    mgi_link_credit(link, true);
}

/* ---- Closing -------------------------------------------------------------------------------- */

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
        if (request->link == link && !mgi_request_progress(request))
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
    mgi_link_drop_backlog(link);
    mgi_link_drain(link);
    finish_ending(link);
}

/* ---- Reading -------------------------------------------------------------------------------- */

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
static bool take_rendezvous(link_t *link, entry_kind_t kind, const void *body, size_t bytes)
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
        return take_rendezvous(link, entry->kind, body, bytes);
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
    link->box->is_last_remote = in->is_copied;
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
        mgi_link_post(link);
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
    while (count < ENTRIES_EACH_TURN && read_entry(link) && (++count, !link->box->has_completion))
        continue;
    if (count)
        mgi_link_credit(link, false);
    return (link->has_pending_work && do_pending_work(link)) || count;
}
