/* Letters to and from one endpoint, credit, and the link's end. */
#include "message/messenger.h"

#include <stdlib.h>

#define LETTERS_EACH_TURN 16
#define REPLIES_EACH_CREDIT 16

typedef struct held_letter {
    STAILQ_ENTRY(held_letter) entry;
    letter_kind_t kind;
    size_t bytes;
    char body[];
} held_letter_t;

static mgi_ring_end_t end_of(const link_t *link, int source, int destination)
{
    const mgi_messenger_t *messenger = link->box->messenger;
    return (mgi_ring_end_t){&mgi_doorway(messenger, source, destination)->ring,
                            messenger->ring_bytes,
                            .is_copied = link->contact->kind == CONTACT_DISTANT};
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
    link->rank = messenger->roster->directory.rank_of[far];
    link->contact = &messenger->contacts[link->rank];
    link->out = end_of(link, box->endpoint, far);
    link->in = end_of(link, far, box->endpoint);
    link->far_porch = link->in.is_copied ? NULL : (porch_t *)mgi_home_of(messenger, far);
    STAILQ_INIT(&link->backlog);
    TAILQ_INIT(&link->unsent);
    TAILQ_INIT(&link->waiting);
    TAILQ_INIT(&link->offers);
    TAILQ_INIT(&link->posted);
    TAILQ_INIT(&link->arrivals);
    TAILQ_INIT(&link->errands_unsent);
    TAILQ_INIT(&link->errands_sent);
    TAILQ_INIT(&link->replies);
    link->next = box->first_link;
    *out = box->links[far] = box->first_link = link;
    box->is_distant |= link->in.is_copied;
    if (link->contact->fate != MGI_OK)
        mgi_link_end(link);
    return MGI_OK;
}

static void drop_backlog(link_t *link)
{
    for (held_letter_t *held = STAILQ_FIRST(&link->backlog), *next; held; held = next) {
        next = STAILQ_NEXT(held, entry);
        mgi_scrap_give(&link->box->scraps, held);
    }
    STAILQ_INIT(&link->backlog);
}

void mgi_link_free(link_t *link)
{
    drop_backlog(link);
    mgi_offers_drop(link);
    for (arrival_t *arrival = TAILQ_FIRST(&link->arrivals), *next; arrival; arrival = next) {
        next = TAILQ_NEXT(arrival, in_link);
        mgi_scrap_give(&link->box->scraps, arrival);
    }
    free(link);
}

/* ---- Writing ------------------------------------------------------------------------------- */

void mgi_link_nudge(const link_t *link)
{
    if (!link->far_porch || link->far_porch->present)
        return;
    if (link->contact->kind == CONTACT_SELF)
        mgi_message_thread_wake(link->box->messenger->thread);
    else
        mgi_bell_ring(link->box->messenger->thread->neighbours[link->rank].doorbell);
}

static void post(link_t *link)
{
    mgi_message_net_post(link->box->messenger->net, link->rank);
    link->box->has_posted = true;
}

void mgi_link_seal(link_t *link, mgi_letter_t *letter, letter_kind_t kind, uint64_t bytes,
                   bool is_urgent)
{
    mgi_letter_seal(&link->out, letter, kind, bytes);
    if ((link->box->is_distant = !link->far_porch)) {
        post(link);
        return;
    }
    if (!link->has_introduced)
        mgi_porch_introduce(link->far_porch, link->box->endpoint);
    link->has_introduced = true;
    mgi_store_fence();
    if (is_urgent || link->far_porch->sleepers)
        mgi_link_nudge(link);
}

static bool try_send(link_t *link, letter_kind_t kind, const void *body, size_t bytes,
                     const void *extra, size_t extra_bytes)
{
    const uint64_t total = sizeof(mgi_letter_t) + bytes + extra_bytes;
    mgi_letter_t *letter = mgi_letter_begin(&link->out, total);
    if (!letter)
        return false;
    memcpy(letter + 1, body, bytes);
    if (extra_bytes)
        memcpy((char *)(letter + 1) + bytes, extra, extra_bytes);

    /* Nobody waits for a copy to be read, or for a receive that is being written. */
    const bool is_urgent = kind == LETTER_NOTICE ? !((const notice_t *)body)->place.copy &&
                                                       !((const notice_t *)body)->is_writing
                                                 : kind > LETTER_NOTICE && kind != LETTER_OUTCOME;
    mgi_link_seal(link, letter, kind, total, is_urgent);
    return true;
}

void mgi_link_send(link_t *link, letter_kind_t kind, const void *body, size_t bytes,
                   const void *extra, size_t extra_bytes)
{
    if (link->state >= LINK_ENDING ||
        (STAILQ_EMPTY(&link->backlog) && try_send(link, kind, body, bytes, extra, extra_bytes)))
        return;
    held_letter_t *held = mgi_scrap_take(&link->box->scraps, sizeof(*held) + bytes + extra_bytes);
    if (!held) {
        mgi_link_starve(link);
        return;
    }
    held->kind = kind;
    held->bytes = bytes + extra_bytes;
    memcpy(held->body, body, bytes);
    if (extra_bytes)
        memcpy(held->body + bytes, extra, extra_bytes);
    STAILQ_INSERT_TAIL(&link->backlog, held, entry);
    link->has_chores = true;
}

/* A caller with nothing under way leaves its letters unread, so one nudge may not be enough. */
void mgi_link_cancel(const mgi_request_t *request)
{
    link_t *link = request->link;
    mgi_link_send(link, request->is_send ? LETTER_RETRACT : LETTER_WITHDRAW, &request->item.id,
                  sizeof(request->item.id), NULL, 0);
    link->is_cancelling = link->far_porch != NULL;
    link->has_chores |= link->is_cancelling;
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
    mgi_link_send(link, LETTER_CREDIT, owed, sizeof(*owed), NULL, 0);
}

/* What is stuck behind a full ring, or for lack of credit or an answer, needs the far end to read.
 */
static bool do_chores(link_t *link)
{
    bool moved = false;
    for (held_letter_t *held; (held = STAILQ_FIRST(&link->backlog)) &&
                              try_send(link, held->kind, held->body, held->bytes, NULL, 0);
         moved = true) {
        STAILQ_REMOVE_HEAD(&link->backlog, entry);
        mgi_scrap_give(&link->box->scraps, held);
    }
    const bool had_backlog = moved;
    moved |= mgi_sends_pump(link);
    moved |= mgi_active_pump(link);
    if (link->is_cancelling)
        link->is_cancelling = has_cancelled(&link->posted) || has_cancelled(&link->waiting);
    link->has_chores = !STAILQ_EMPTY(&link->backlog) || !TAILQ_EMPTY(&link->unsent) ||
                       !TAILQ_EMPTY(&link->errands_unsent) || link->is_cancelling;
    if (had_backlog || (link->has_chores && !moved))
        mgi_link_nudge(link);
    return moved;
}

/* ---- The end ------------------------------------------------------------------------------- */

mgi_status_t mgi_link_error(const link_t *link)
{
    const mgi_roster_t *roster = link->box->messenger->roster;
    const int lost = link->got.lost_rank;
    MGI_TRY(mgi_contact_check(link->contact));
    mgi_set_error("rank %d, which has endpoint %d, has destroyed its messenger", link->rank,
                  link->far);
    /* Its letter may have overtaken the control frame that tells of the loss. */
    if (!mgi_peers_blame_loss(roster->peers, link->rank) && link->got.is_closing && lost >= 0 &&
        lost < roster->directory.rank_count)
        mgi_set_error("rank %d (host %s) was lost; then %s", lost,
                      roster->directory.ranks[lost].host, mgi_last_error());
    return MGI_ERR_PEER;
}

void mgi_link_starve(link_t *link)
{
    mgi_set_error("endpoint %d has no host memory left for its messages with endpoint %d",
                  link->box->endpoint, link->far);
    mgi_messenger_sever(link->box->messenger, link->rank);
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

/* Fails what needs the far end to start something. */
static void close_link(link_t *link, bool is_clean)
{
    mgi_offers_drop(link);
    fail_all(link, &link->unsent, false);
    fail_all(link, &link->posted, false);
    mgi_active_abandon(link, is_clean);
    fail_all(link, &link->waiting, true);
}

/* Buffers go back to their owners only once nothing else can touch them. */
static bool finish_ending(link_t *link)
{
    const doorway_t *doorway = (doorway_t *)link->in.ring;
    bool is_copying = false;
    if (doorway->touching && !mgi_neighbour_is_dead(link))
        return false;
    for (mgi_request_t *request = TAILQ_FIRST(&link->box->moving), *next; request; request = next) {
        next = TAILQ_NEXT(request, entry);
        if (request->link == link && !mgi_move_pump(request))
            is_copying |= request->way == WAY_GPU;
    }
    if (is_copying)
        return false;
    link->state = LINK_ENDED;
    link->has_chores = false;
    close_link(link, link->contact->fate == MGI_END);
    fail_all(link, &link->waiting, false);
    fail_all(link, &link->box->moving, false);
    mgi_mappings_release(link->box, link->rank);
    return true;
}

void mgi_link_end(link_t *link)
{
    if (link->contact->kind == CONTACT_DISTANT)
        mgi_message_net_drop(link->box->messenger->net, link->rank);
    link->state = LINK_ENDING;
    link->has_chores = true;
    ((doorway_t *)link->in.ring)->is_closed = true;
    /* The far end must see that before it can see a copy being used again. */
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

static bool take_id(link_t *link, letter_kind_t kind, uint64_t id)
{
    mgi_request_t *request;
    if (kind == LETTER_WITHDRAW)
        mgi_send_take_withdrawal(link, id);
    else if (kind == LETTER_RETRACT)
        mgi_receive_take_retraction(link, id);
    else if (kind == LETTER_GRANT)
        mgi_active_take_grant(link, id);
    else if ((request = mgi_request_find(link, id, kind == LETTER_RETRACTED)))
        mgi_request_end(request, mgi_fail(MGI_ERR_CANCELLED, "the request was cancelled"));
    return true;
}

/* Each of these letters starts with a place, and ends with what that needs. */
static bool take_place(link_t *link, letter_kind_t kind, const void *body, size_t bytes)
{
    const size_t size = kind == LETTER_NOTICE  ? sizeof(notice_t)
                        : kind == LETTER_OFFER ? sizeof(offer_t)
                                               : sizeof(accept_t);
    const place_t *place = body;
    if (bytes < size || bytes - size != place->extra_bytes || !mgi_place_is_sound(link, place))
        return false;
    if (kind == LETTER_OFFER)
        return mgi_send_take_offer(link, body);
    if (kind == LETTER_NOTICE) {
        mgi_receive_take_notice(link, body);
        return true;
    }
    mgi_request_t *send = mgi_request_find(link, ((const accept_t *)body)->send, true);
    if (send && send->state == REQUEST_WAITING)
        mgi_move_push(send, place, (const accept_t *)body + 1);
    return true;
}

static bool take_letter(link_t *link, const mgi_letter_t *letter, uint64_t total)
{
    const void *body = letter + 1;
    const uint64_t bytes = total - sizeof(*letter);
    uint64_t at;
    switch (letter->kind) {
    case MGI_FILLER:
        return true;
    case LETTER_EAGER:
        if (bytes < sizeof(uint64_t))
            return false;
        at = mgi_payload_offset_in(sizeof(uint64_t), total);
        mgi_receive_take_eager(link, *(const uint64_t *)body, (const char *)letter + at,
                               total - at);
        return true;
    case LETTER_DATA:
        at = mgi_payload_offset_in(sizeof(data_t), total);
        return bytes >= sizeof(data_t) &&
               mgi_move_take_data(link, body, (const char *)letter + at, total - at);
    case LETTER_CALL:
        return mgi_active_take_call(link, letter, total);
    case LETTER_OUTCOME:
        if (bytes == sizeof(outcome_t))
            mgi_active_take_outcome(link, body);
        return bytes == sizeof(outcome_t);
    case LETTER_CREDIT:
        return bytes == sizeof(credit_t) && take_credit(link, body);
    case LETTER_WRITTEN:
    case LETTER_READ:
        if (bytes >= sizeof(receipt_t))
            mgi_move_take_receipt(link, body, letter->kind == LETTER_READ,
                                  bytes == sizeof(receipt_t) + sizeof(mgi_abandoned_t)
                                      ? (const void *)((const receipt_t *)body + 1)
                                      : NULL);
        return bytes >= sizeof(receipt_t);
    case LETTER_NOTICE:
    case LETTER_OFFER:
    case LETTER_ACCEPT:
        return take_place(link, letter->kind, body, bytes);
    case LETTER_WITHDRAW:
    case LETTER_WITHDRAWN:
    case LETTER_RETRACT:
    case LETTER_RETRACTED:
    case LETTER_GRANT:
        return bytes == sizeof(uint64_t) && take_id(link, letter->kind, *(const uint64_t *)body);
    default:
        return false;
    }
}

static bool read_letter(link_t *link)
{
    mgi_ring_end_t *in = &link->in;
    const mgi_letter_t *letter =
        link->is_deaf || link->state == LINK_ENDED ? NULL : mgi_letter_peek(in);
    if (!letter)
        return false;
    const uint64_t bytes = letter->bytes;
    link->box->is_distant = in->is_copied;
    if (bytes < sizeof(*letter) || bytes > in->bytes - (in->position & (in->bytes - 1)) ||
        !take_letter(link, letter, bytes)) {
        link->is_deaf = true;
        mgi_set_error("it sent a damaged letter; give all ranks the same version of MGI");
        mgi_blame_rank(&link->box->messenger->roster->directory, link->rank, "was lost");
        mgi_messenger_sever(link->box->messenger, link->rank);
        return false;
    }
    mgi_letter_consume(in, bytes);

    /* Twice as often as the network reports, so that no report is held up for good. */
    if (in->is_copied &&
        in->position - link->posted_position >= mgi_longest_letter(in->bytes) / 2) {
        link->posted_position = in->position;
        post(link);
    }
    return true;
}

/* A ring's worth at most, since its writer may never stop. */
void mgi_link_drain(link_t *link)
{
    const uint64_t end = link->in.position + link->in.bytes;
    while (link->in.position < end && read_letter(link))
        continue;
    mgi_link_credit(link, false);
}

bool mgi_link_pump(link_t *link)
{
    if (link->state >= LINK_ENDING)
        return link->state == LINK_ENDING && finish_ending(link);
    int count = 0;
    while (count < LETTERS_EACH_TURN && read_letter(link) && (++count, !link->box->has_ended_one))
        continue;
    if (count)
        mgi_link_credit(link, false);
    return (link->has_chores && do_chores(link)) || count;
}
