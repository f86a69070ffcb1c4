/*
 * The sender's half of tag matching, and the choice of a protocol.
 *
 * A receiver sends an RTR only if it has sent one for every earlier receive that could match the
 * same message. So the sender can match messages to RTRs exactly as the receiver will. This holds
 * even for messages that crossed an RTR, since the sender keeps the tags of those not yet seen.
 */
#include "message/messenger.h"

/* A neighbour reads a copy while it is being made. */
#define PIECE_BYTES 8192U

typedef struct held_rtr {
    TAILQ_ENTRY(held_rtr) entry;
    rtr_t rtr;
    char extra[];
} held_rtr_t;

static bool fits_tag(const rtr_t *rtr, uint64_t tag)
{
    return rtr->tag == MGI_ANY_TAG || rtr->tag == tag;
}

/*
 * Counts a message as sent, and returns its RTR or NULL. Matching RTRs that are too small are
 * dropped.
 */
static held_rtr_t *record_send(link_t *link, uint64_t tag, uint64_t bytes)
{
    held_rtr_t *held = TAILQ_FIRST(&link->rtrs);
    for (held_rtr_t *next; held; held = next) {
        next = TAILQ_NEXT(held, entry);
        if (!fits_tag(&held->rtr, tag))
            continue;
        TAILQ_REMOVE(&link->rtrs, held, entry);
        if (held->rtr.desc.bytes >= bytes)
            break;
        mgi_block_cache_free(&link->box->block_cache, held);
    }
    link->history[link->sent++ % HISTORY] = (struct sent_message){tag, bytes, 0, held};
    link->sent_bytes += bytes;
    return held;
}

static bool has_window(const link_t *link)
{
    return link->sent - link->got.seen < HISTORY;
}

static bool is_eager(const link_t *link, uint64_t bytes)
{
    const mgi_messenger_t *messenger = link->box->messenger;
    return bytes <= messenger->options.eager_bytes &&
           link->eager_bytes - link->got.eager_bytes + bytes + EAGER_OVERHEAD <=
               messenger->eager_buffer_bytes;
}

bool mgi_send_eagerly(link_t *link, uint64_t tag, const void *buffer, uint64_t bytes, int gpu,
                      mgi_status_t *status)
{
    const uint64_t at = mgi_payload_offset(sizeof(tag), bytes);
    mgi_ring_entry_t *entry;
    if (!has_window(link) || !is_eager(link, bytes) || !(entry = mgi_link_begin(link, at + bytes)))
        return false;
    if ((*status = mgi_copier_copy(&link->box->copier, gpu, (char *)entry + at, buffer, bytes)) < 0)
        return true;
    *(uint64_t *)(entry + 1) = tag;
    mgi_link_seal(link, entry, ENTRY_EAGER, at + bytes, false);
    held_rtr_t *held = record_send(link, tag, bytes);
    if (held)
        mgi_block_cache_free(&link->box->block_cache, held);
    link->eager_bytes += bytes + EAGER_OVERHEAD;
    link->box->stats.eager++;
    return true;
}

static void send_rts(mgi_request_t *send, bool is_writing)
{
    const rts_t rts = {send->own, send->envelope.tag, is_writing};
    mgi_request_set_state(send, REQUEST_WAITING, &send->link->waiting);
    mgi_link_send(send->link, ENTRY_RTS, &rts, sizeof(rts), send->own_extra, send->own.extra_bytes);
}

static void release_copy(mgi_request_t *request)
{
    mgi_mailbox_t *box = request->box;
    box->free_copies[box->free_copy_count++] = (uint32_t)request->serial;
    mgi_request_free(request);
}

static void fill_copy(const mgi_request_t *send, copy_t *copy, uint64_t from, uint64_t to)
{
    if (to > from && send->gpu == MGI_CPU)
        memcpy(copy->bytes + from, send->buffer + from, to - from);
    atomic_store_explicit(&copy->ready, to, memory_order_release);
}

/* An internal request stands in for the send until the copy has been read. */
static mgi_status_t send_hybrid(mgi_request_t *send)
{
    link_t *link = send->link;
    mgi_mailbox_t *box = send->box;
    const uint64_t bytes = send->capacity;
    const uint32_t number = box->free_copies[box->free_copy_count - 1];
    copy_t *copy = mgi_copy_of(box->messenger, box->endpoint, number);
    if (send->gpu != MGI_CPU)
        MGI_TRY(mgi_copier_copy(&box->copier, send->gpu, copy->bytes, send->buffer, bytes));
    mgi_request_t *stand_in = mgi_request_create(box, link, true, copy->bytes, bytes, MGI_CPU);
    if (!stand_in)
        return MGI_ERR_NO_MEMORY;
    box->free_copy_count--;
    box->stats.hybrid++;
    stand_in->serial = number;
    stand_in->envelope.tag = send->envelope.tag;
    mgi_request_set_owner(stand_in, release_copy, NULL);
    mgi_move_describe(stand_in);
    stand_in->own.copy = link->far_control_block ? number : 0;

    uint64_t done = link->far_control_block && send->gpu == MGI_CPU ? 0 : bytes;
    fill_copy(send, copy, 0, done);
    send_rts(stand_in, false);
    for (uint64_t to; done < bytes; done = to)
        fill_copy(send, copy, done, to = mgi_min(bytes, done + PIECE_BYTES));
    mgi_block_cache_free(&link->box->block_cache, record_send(link, send->envelope.tag, bytes));
    link->history[(link->sent - 1) % HISTORY].id = link->far_control_block ? 0 : stand_in->item.id;
    return MGI_OK;
}

static bool has_rtr(const link_t *link, const mgi_request_t *send)
{
    const held_rtr_t *held;
    TAILQ_FOREACH (held, &link->rtrs, entry) {
        if (fits_tag(&held->rtr, send->envelope.tag) && held->rtr.desc.bytes >= send->capacity)
            return true;
    }
    return false;
}

/* Between host buffers of one host, two overlapped copies are faster than one system call. */
static bool is_hybrid(const mgi_request_t *send)
{
    const link_t *link = send->link;
    return send->capacity <= send->box->messenger->options.hybrid_bytes &&
           send->box->free_copy_count &&
           ((link->far_control_block && send->gpu == MGI_CPU) || !has_rtr(link, send));
}

static bool dispatch(mgi_request_t *send)
{
    link_t *link = send->link;
    mgi_status_t status;
    if (mgi_send_eagerly(link, send->envelope.tag, send->buffer, send->capacity, send->gpu,
                         &status)) {
        mgi_request_end(send, status);
        return true;
    }
    if (!has_window(link) || is_eager(link, send->capacity) || !STAILQ_EMPTY(&link->backlog))
        return false;
    if (is_hybrid(send)) {
        mgi_request_end(send, send_hybrid(send));
        return true;
    }
    held_rtr_t *held = record_send(link, send->envelope.tag, send->capacity);
    if (held) {
        link->box->stats.receiver_initiated++;
        mgi_move_begin(send);
        send_rts(send, true);
        mgi_move_push(send, &held->rtr.desc, held->extra);
        mgi_block_cache_free(&link->box->block_cache, held);
    } else {
        link->box->stats.sender_initiated++;
        link->history[(link->sent - 1) % HISTORY].id = send->item.id;
        mgi_move_describe(send);
        send_rts(send, false);
    }
    return true;
}

bool mgi_sends_progress(link_t *link)
{
    bool moved = false;
    while (link->state == LINK_OPEN && !TAILQ_EMPTY(&link->unsent) &&
           dispatch(TAILQ_FIRST(&link->unsent)))
        moved = true;
    link->has_pending_work |= !TAILQ_EMPTY(&link->unsent);
    return moved;
}

void mgi_send_start(mgi_request_t *send)
{
    link_t *link = send->link;
    if (link->state != LINK_OPEN || link->peer->status != MGI_OK) {
        mgi_request_end(send, mgi_link_error(link));
        return;
    }
    mgi_request_set_state(send, REQUEST_QUEUED, &link->unsent);
    mgi_sends_progress(link);
}

bool mgi_send_poll_event(mgi_request_t *send)
{
    const mgi_gpu_ops_t *ops = send->box->copier.ops;
    mgi_status_t status = ops->enter(send->gpu_copy.gpu);
    if (status == MGI_OK) {
        status = ops->query_event(send->gpu_copy.event);
        ops->leave();
    }
    if (status == MGI_OK)
        mgi_send_start(send);
    else if (status != MGI_AGAIN)
        mgi_request_end(send, status);
    return status != MGI_AGAIN;
}

/*
 * RTS and RTR have crossed. The receiver now waits for data, so act as if the RTR had come first.
 */
static void resolve_tie(link_t *link, uint64_t id, const rtr_t *rtr)
{
    mgi_mailbox_stats_t *stats = &link->box->stats;
    mgi_request_t *send = mgi_request_find(link, id, true);
    if (!send || send->state != REQUEST_WAITING)
        return;
    stats->ties++;
    stats->sender_initiated -= send->on_end != release_copy;
    stats->receiver_initiated += send->on_end != release_copy;
    mgi_move_push(send, &rtr->desc, rtr + 1);
}

bool mgi_send_take_rtr(link_t *link, const rtr_t *rtr)
{
    if (rtr->seen > link->sent || link->sent - rtr->seen > HISTORY)
        return false;
    for (uint64_t number = rtr->seen; number < link->sent; number++) {
        struct sent_message *sent = &link->history[number % HISTORY];
        if (sent->has_rtr || !fits_tag(rtr, sent->tag))
            continue;
        if ((sent->has_rtr = sent->bytes <= rtr->desc.bytes) && sent->id)
            resolve_tie(link, sent->id, rtr);
        return true;
    }
    held_rtr_t *held =
        mgi_block_cache_alloc(&link->box->block_cache, sizeof(*held) + rtr->desc.extra_bytes);
    if (!held) {
        mgi_link_fail_no_memory(link);
        return true;
    }
    held->rtr = *rtr;
    memcpy(held->extra, rtr + 1, rtr->desc.extra_bytes);
    TAILQ_INSERT_TAIL(&link->rtrs, held, entry);
    return true;
}

/* If the RTR has been matched, no confirmation is sent: the message itself is the answer. */
void mgi_send_take_rtr_cancel(link_t *link, uint64_t id)
{
    held_rtr_t *held;
    TAILQ_FOREACH (held, &link->rtrs, entry) {
        if (held->rtr.desc.id == id) {
            TAILQ_REMOVE(&link->rtrs, held, entry);
            mgi_block_cache_free(&link->box->block_cache, held);
            mgi_link_send(link, ENTRY_RTR_CANCELLED, &id, sizeof(id), NULL, 0);
            return;
        }
    }
}

void mgi_send_cancel(mgi_request_t *send)
{
    if (send->state == REQUEST_QUEUED || (send->state == REQUEST_MOVING && send->way == WAY_EVENT))
        mgi_request_end(send, mgi_fail(MGI_ERR_CANCELLED, "the request was cancelled"));
    else if (send->state == REQUEST_WAITING)
        mgi_link_cancel(send);
}

void mgi_rtrs_drop(link_t *link)
{
    for (held_rtr_t *held = TAILQ_FIRST(&link->rtrs), *next; held; held = next) {
        next = TAILQ_NEXT(held, entry);
        mgi_block_cache_free(&link->box->block_cache, held);
    }
    TAILQ_INIT(&link->rtrs);
}
