/* The receiver's half of tag matching, which is authoritative. */
#include "message/messenger.h"

#include <inttypes.h>

static bool overlap(uint64_t tag, uint64_t other)
{
    return tag == other || tag == MGI_ANY_TAG || other == MGI_ANY_TAG;
}

/* Sets the receive's envelope. If its buffer is too small, fails the receive and returns false. */
static bool pair(mgi_request_t *receive, link_t *link, uint64_t tag, uint64_t bytes)
{
    receive->link = link;
    receive->envelope = (mgi_envelope_t){link->far, tag, bytes};
    if (bytes <= receive->capacity)
        return true;
    mgi_request_end(receive, mgi_fail(MGI_ERR_TOO_SMALL,
                                      "the message from endpoint %d with tag %" PRIu64
                                      " has %" PRIu64 " bytes, and the buffer %" PRIu64
                                      "; receive it again with a larger one",
                                      link->far, tag, bytes, receive->capacity));
    return false;
}

static mgi_request_t *first_in(const requests_t *list, uint64_t tag)
{
    mgi_request_t *receive;
    TAILQ_FOREACH (receive, list, entry) {
        if (overlap(receive->envelope.tag, tag))
            break;
    }
    return receive;
}

/* Counts a message as seen, and returns its receive or NULL. */
static mgi_request_t *match(link_t *link, uint64_t tag, uint64_t bytes)
{
    link->owed.seen++;
    for (;;) {
        mgi_request_t *named = first_in(&link->posted, tag),
                      *wildcard = first_in(&link->box->wildcards, tag);
        mgi_request_t *receive =
            wildcard && (!named || wildcard->serial < named->serial) ? wildcard : named;
        if (!receive || pair(receive, link, tag, bytes))
            return receive;
    }
}

static void deliver(mgi_request_t *receive, const char *payload)
{
    const uint64_t bytes = receive->envelope.bytes;
    receive->link->owed.eager_bytes += bytes + EAGER_OVERHEAD;
    mgi_request_end(receive, mgi_copier_copy(&receive->box->copier, receive->gpu, receive->buffer,
                                             payload, bytes));
}

/* ---- Unexpected messages -------------------------------------------------------------------- */

static void add_unexpected(link_t *link, uint64_t tag, bool is_eager, const buffer_desc_t *desc,
                           const void *bytes)
{
    mgi_mailbox_t *box = link->box;
    const uint64_t length = is_eager ? desc->bytes : desc->extra_bytes;
    unexpected_t *unexpected =
        mgi_block_cache_alloc(&box->block_cache, sizeof(*unexpected) + length);
    if (!unexpected) {
        mgi_link_fail_no_memory(link);
        return;
    }
    *unexpected = (unexpected_t){.link = link, .tag = tag, .is_eager = is_eager, .desc = *desc};
    memcpy(unexpected->bytes, bytes, length);
    TAILQ_INSERT_TAIL(&link->unexpected_list, unexpected, in_link);
    TAILQ_INSERT_TAIL(&box->unexpected_list, unexpected, in_box);
    box->eager_bytes += is_eager ? length : 0;
    box->stats.most_eager_bytes = mgi_max(box->stats.most_eager_bytes, box->eager_bytes);
}

static void remove_unexpected(unexpected_t *unexpected)
{
    mgi_mailbox_t *box = unexpected->link->box;
    TAILQ_REMOVE(&unexpected->link->unexpected_list, unexpected, in_link);
    TAILQ_REMOVE(&box->unexpected_list, unexpected, in_box);
    box->eager_bytes -= unexpected->is_eager ? unexpected->desc.bytes : 0;
    mgi_block_cache_free(&box->block_cache, unexpected);
}

unexpected_t *mgi_unexpected_find(const mgi_mailbox_t *box, const link_t *link, uint64_t tag)
{
    unexpected_t *unexpected = TAILQ_FIRST(link ? &link->unexpected_list : &box->unexpected_list);
    while (unexpected && !overlap(unexpected->tag, tag))
        unexpected = link ? TAILQ_NEXT(unexpected, in_link) : TAILQ_NEXT(unexpected, in_box);
    return unexpected;
}

void mgi_receive_take_eager(link_t *link, uint64_t tag, const char *payload, uint64_t bytes)
{
    mgi_request_t *receive = match(link, tag, bytes);
    if (receive)
        deliver(receive, payload);
    else
        add_unexpected(link, tag, true, &(buffer_desc_t){.bytes = bytes}, payload);
}

void mgi_receive_take_rts(link_t *link, const rts_t *rts)
{
    mgi_request_t *receive = match(link, rts->tag, rts->desc.bytes);
    if (!receive) {
        add_unexpected(link, rts->tag, false, &rts->desc, rts + 1);
    } else if (!receive->has_sent_rtr || rts->desc.copy) {
        mgi_move_pull(receive, &rts->desc, rts + 1);
    } else {
        /* If RTS and RTR have crossed, the sender has yet to read the RTR. */
        if (!rts->is_writing)
            mgi_link_wake(link);
        mgi_move_await(receive, &rts->desc);
    }
}

/* A send that has already been matched is not cancelled. */
void mgi_receive_take_rts_cancel(link_t *link, uint64_t id)
{
    unexpected_t *unexpected;
    TAILQ_FOREACH (unexpected, &link->unexpected_list, in_link) {
        if (!unexpected->is_eager && unexpected->desc.id == id) {
            remove_unexpected(unexpected);
            mgi_link_send(link, ENTRY_RTS_CANCELLED, &id, sizeof(id), NULL, 0);
            return;
        }
    }
}

/* ---- Posted receives ------------------------------------------------------------------------ */

/* The sender must know of every receive that could take a message before this one. */
static bool may_send_rtr(const mgi_request_t *receive)
{
    const mgi_request_t *earlier;
    TAILQ_FOREACH (earlier, &receive->link->posted, entry) {
        if (!earlier->has_sent_rtr && overlap(earlier->envelope.tag, receive->envelope.tag))
            return false;
    }
    return !first_in(&receive->box->wildcards, receive->envelope.tag);
}

mgi_status_t mgi_wildcard_check(mgi_mailbox_t *box)
{
    const mgi_messenger_t *messenger = box->messenger;
    const mgi_peer_table_t *peer_table = &messenger->comm->peer_table;
    int left = peer_table->size;
    for (int rank = 0; box->status_changes_seen && rank < peer_table->rank_count; rank++) {
        const peer_t *peer = &messenger->peers[rank];
        const mgi_status_t status = peer->status;

        /* The peer's last entries may not have been read yet. */
        if (status == MGI_OK || box->status_changes_seen != messenger->status_changes)
            continue;
        left -= peer_table->ranks[rank].endpoint_count;
        if (status < 0 && !box->has_reported[rank]) {
            box->has_reported[rank] = true;
            return mgi_messenger_check_peer(peer);
        }
    }
    if (left > 1 || peer_table->size == 1)
        return MGI_OK;
    return mgi_fail(MGI_ERR_PEER, "every other rank is lost, or has destroyed its messenger");
}

void mgi_receive_start(mgi_request_t *receive, bool wants_rtr)
{
    mgi_mailbox_t *box = receive->box;
    link_t *link = receive->link;
    unexpected_t *unexpected = mgi_unexpected_find(box, link, receive->envelope.tag);
    if (unexpected) {
        link = unexpected->link;
        if (!pair(receive, link, unexpected->tag, unexpected->desc.bytes))
            return;
        if (unexpected->is_eager)
            deliver(receive, unexpected->bytes);
        else
            mgi_move_pull(receive, &unexpected->desc, unexpected->bytes);
        remove_unexpected(unexpected);
        mgi_link_credit(link, false);
        return;
    }
    const mgi_status_t status = !link                      ? mgi_wildcard_check(box)
                                : link->state == LINK_OPEN ? MGI_OK
                                                           : mgi_link_error(link);
    if (status != MGI_OK) {
        mgi_request_end(receive, status);
        return;
    }
    receive->has_sent_rtr = wants_rtr && may_send_rtr(receive);
    receive->serial = ++box->serial;
    mgi_request_set_state(receive, REQUEST_QUEUED, link ? &link->posted : &box->wildcards);
    if (receive->has_sent_rtr) {
        mgi_move_prepare_rtr(receive);
        const rtr_t rtr = {receive->own, receive->envelope.tag, link->owed.seen};
        mgi_link_send(link, ENTRY_RTR, &rtr, sizeof(rtr), receive->own_extra,
                      receive->own.extra_bytes);
    }
}

/* After an RTR the sender may write to the buffer, so it must confirm the cancel. */
void mgi_receive_cancel(mgi_request_t *receive)
{
    if (receive->state != REQUEST_QUEUED)
        return;
    if (receive->has_sent_rtr)
        mgi_link_cancel(receive);
    else
        mgi_request_end(receive, mgi_fail(MGI_ERR_CANCELLED, "the request was cancelled"));
}
