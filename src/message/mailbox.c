/* A mailbox and its links: entering, making progress, and waiting. */
#include "message/messenger.h"

#include <stdlib.h>

/* A waiter spins, then yields its core, and then sleeps until the progress thread wakes it. */
#define SPIN_NS 20000
#define YIELD_NS (2 * MGI_NS_PER_MS)
#define AWAKE_NS 300000 /* After a sleep: long enough for a sender that attaches to notice. */
#define ROUNDS_EACH_CHECK 64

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
    box->is_last_remote |= link->in.is_copied;
    if (link->peer->status != MGI_OK)
        mgi_link_end(link);
    return MGI_OK;
}

static void free_link(link_t *link)
{
    mgi_link_drop_backlog(link);
    mgi_rtrs_drop(link);
    for (unexpected_t *unexpected = TAILQ_FIRST(&link->unexpected_list), *next; unexpected;
         unexpected = next) {
        next = TAILQ_NEXT(unexpected, in_link);
        mgi_block_cache_free(&link->box->block_cache, unexpected);
    }
    free(link);
}

mgi_status_t mgi_mailbox_create(mgi_messenger_t *messenger, int endpoint, mgi_mailbox_t **out)
{
    const mgi_comm_t *comm = messenger->comm;
    mgi_mailbox_t *box = *out = aligned_alloc(128, mgi_round_up(sizeof(*box), 128));
    if (!box)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a mailbox");
    *box =
        (mgi_mailbox_t){.messenger = messenger,
                        .endpoint = endpoint,
                        .control_block = (control_block_t *)mgi_workspace_of(messenger, endpoint),
                        .copier.ops = comm->gpu};
    mgi_spinlock_init(&box->lock);
    TAILQ_INIT(&box->wildcards);
    TAILQ_INIT(&box->moving);
    TAILQ_INIT(&box->unexpected_list);
    MGI_TRY(mgi_pool_new(&messenger->pool, box->links, (size_t)comm->size));
    MGI_TRY(mgi_pool_new(&messenger->pool, box->has_reported, (size_t)comm->peer_table.rank_count));
    MGI_TRY(mgi_pool_new(&messenger->pool, box->free_copies, messenger->copy_count));
    for (uint32_t copy = (uint32_t)messenger->copy_count; copy; copy--)
        box->free_copies[box->free_copy_count++] = copy;
    return MGI_OK;
}

void mgi_mailbox_free(mgi_mailbox_t *box)
{
    for (uint32_t i = 0; i < box->requests.items.count; i++) {
        mgi_request_t *request = (mgi_request_t *)box->requests.items.items[i];
        if (request->state != REQUEST_FREE) {
            mgi_request_release(request);
            free(request->error);
        }
    }
    for (link_t *link = box->first_link, *next; link; link = next) {
        next = link->next;
        free_link(link);
    }
    mgi_active_free(box);
    mgi_mappings_release(box, MGI_EVERY);
    mgi_copier_release(&box->copier);
    mgi_pool_release(&box->requests.pool);
    mgi_block_cache_release(&box->block_cache);
    mgi_spinlock_destroy(&box->lock);
    free(box);
}

/* ---- Progress ------------------------------------------------------------------------------- */

static void open_new_links(mgi_mailbox_t *box)
{
    const mgi_comm_t *comm = box->messenger->comm;
    box->writer_changes_seen = box->control_block->writer_changes;
    for (int far = 0; far < comm->size; far++) {
        link_t *link;
        if ((box->control_block->writers[far / 64] >> far % 64 & 1) && !box->links[far] &&
            mgi_link_open(box, far, &link) != MGI_OK)
            mgi_messenger_disconnect(box->messenger, comm->peer_table.rank_of[far]);
    }
}

/* Entries are read first: a rank that has gone may already have sent the awaited message. */
static void end_lost_links(mgi_mailbox_t *box)
{
    box->status_changes_seen = box->messenger->status_changes;
    open_new_links(box);
    EACH_LINK (link, box) {
        if (link->peer->status != MGI_OK && link->state < LINK_ENDING)
            mgi_link_end(link);
    }
    const mgi_status_t status = TAILQ_EMPTY(&box->wildcards) ? MGI_OK : mgi_wildcard_check(box);
    while (status != MGI_OK && !TAILQ_EMPTY(&box->wildcards))
        mgi_request_end(TAILQ_FIRST(&box->wildcards), status);
}

static bool check_events(mgi_mailbox_t *box)
{
    if (box->status_changes_seen !=
        atomic_load_explicit(&box->messenger->status_changes, memory_order_acquire))
        end_lost_links(box);
    else if (box->writer_changes_seen !=
             atomic_load_explicit(&box->control_block->writer_changes, memory_order_acquire))
        open_new_links(box);
    else
        return false;
    return true;
}

bool mgi_mailbox_progress(mgi_mailbox_t *box)
{
    bool moved = check_events(box);
    box->has_completion = false;
    EACH_LINK (link, box) {
        if (link->has_pending_work || mgi_entry_peek(&link->in))
            moved |= mgi_link_progress(link);
    }
    for (mgi_request_t *request = TAILQ_FIRST(&box->moving), *next; request; request = next) {
        next = TAILQ_NEXT(request, entry);
        moved |= mgi_request_progress(request);
    }
    return moved;
}

/* Network transfers do not count, since the network reports their completion. */
bool mgi_mailbox_has_pending_work(const mgi_mailbox_t *box)
{
    const mgi_request_t *request;
    TAILQ_FOREACH (request, &box->moving, entry) {
        if (request->way < WAY_NET_INITIATOR)
            return true;
    }
    EACH_LINK (link, box) {
        if (link->has_pending_work)
            return true;
    }
    return false;
}

static bool drive_network(mgi_mailbox_t *box, bool force)
{
    mgi_messenger_t *messenger = box->messenger;
    box->has_posted &= !force;
    if (!atomic_load_explicit(&messenger->thread->callers_poll, memory_order_relaxed))
        messenger->thread->callers_poll = true;
    return mgi_message_net_progress(messenger->net, force);
}

static bool read_links(mgi_mailbox_t *box, bool on_this_host_too)
{
    bool moved = check_events(box);
    EACH_LINK (link, box) {
        if ((on_this_host_too || !link->far_control_block) && link->state < LINK_ENDING &&
            mgi_entry_peek(&link->in)) {
            mgi_link_drain(link);
            moved = true;
        }
    }
    return moved;
}

/* Leaves long copies to mgi_mailbox_progress(). */
static bool read_all(mgi_mailbox_t *box)
{
    bool moved = read_links(box, true);
    for (mgi_request_t *request = TAILQ_FIRST(&box->moving), *next; request; request = next) {
        next = TAILQ_NEXT(request, entry);
        moved |= request->way >= WAY_NET_INITIATOR && mgi_move_progress(request);
    }
    return moved;
}

void mgi_mailbox_catch_up(mgi_mailbox_t *box)
{
    if (box->is_last_remote)
        drive_network(box, false);
    read_all(box);
    mgi_mailbox_progress(box);
}

/* ---- Entering and leaving ------------------------------------------------------------------- */

/* Only the lock's holder writes `present`. */
static uint32_t count_present(const mgi_mailbox_t *box, int change)
{
    const uint32_t count =
        atomic_load_explicit(&box->control_block->present, memory_order_relaxed) + (uint32_t)change;
    atomic_store_explicit(&box->control_block->present, count, memory_order_release);
    return count;
}

void mgi_mailbox_enter(mgi_mailbox_t *box)
{
    mgi_spinlock_lock(&box->lock);
    count_present(box, 1);
}

static void wake_sleepers(mgi_mailbox_t *box)
{
    if (atomic_load_explicit(&box->control_block->sleepers, memory_order_relaxed))
        mgi_spinlock_wake_all(&box->lock);
}

/*
 * A writer that saw a caller here has not woken the progress thread, so the last caller to leave
 * reads what has arrived. If nothing is under way, entries from this host can wait for the next
 * call, since a writer that needs an answer wakes the thread again. A remote writer cannot do so.
 */
static bool hand_over(mgi_mailbox_t *box)
{
    bool moved = false;
    mgi_messenger_t *messenger = box->messenger;
    const bool is_last = count_present(box, -1) == 0;
    const bool is_expecting = box->requests.taken || box->control_block->sleepers;
    if (is_last && (is_expecting || (box->exchange && mgi_active_is_urgent(box)))) {
        mgi_store_fence();
        moved = read_all(box);
    } else if (is_last && messenger->net) {
        mgi_store_fence();
        moved = read_links(box, false);
    }
    if (box->has_posted)
        drive_network(box, true);
    if (is_last && (mgi_mailbox_has_pending_work(box) ||
                    (messenger->net && (messenger->thread->callers_own_network
                                            ? is_expecting
                                            : mgi_message_net_needs_thread(messenger->net)))))
        mgi_message_thread_wake(messenger->thread);
    return moved;
}

void mgi_mailbox_leave(mgi_mailbox_t *box)
{
    hand_over(box);
    wake_sleepers(box);
    mgi_spinlock_unlock(&box->lock);
}

void mgi_mailbox_leave_briefly(mgi_mailbox_t *box)
{
    if (box->requests.taken || box->control_block->sleepers || box->messenger->net) {
        mgi_mailbox_leave(box);
        return;
    }
    count_present(box, -1);
    mgi_spinlock_unlock(&box->lock);
}

/* Progress on other requests while leaving may overwrite the last error. */
static __attribute__((noinline)) void leave_failed(mgi_mailbox_t *box)
{
    MGI_KEEPING_ERROR(mgi_mailbox_leave(box));
}

mgi_status_t mgi_mailbox_leave_with(mgi_mailbox_t *box, mgi_status_t status)
{
    (status < 0 ? leave_failed : mgi_mailbox_leave)(box);
    return status;
}

/* ---- Waiting ------------------------------------------------------------------------------- */

static void sleep_until(mgi_mailbox_t *box, bool (*is_done)(void *context), void *context,
                        uint64_t deadline)
{
    box->control_block->sleepers++;
    if (hand_over(box))
        wake_sleepers(box);
    if (!is_done(context))
        mgi_spinlock_sleep(&box->lock, deadline);
    box->control_block->sleepers--;
    count_present(box, 1);
}

static bool progress_all(mgi_mailbox_t *box, bool polls_network)
{
    const bool network_moved = box->messenger->net && polls_network && drive_network(box, false);
    const bool moved = mgi_mailbox_progress(box) || network_moved;
    if (moved)
        wake_sleepers(box);
    return moved;
}

mgi_status_t mgi_mailbox_await(mgi_mailbox_t *box, bool (*is_done)(void *context), void *context,
                               uint64_t timeout_ms)
{
    uint64_t deadline = 0, moved_at = 0;
    bool moved = false;
    for (uint32_t round = 1; !is_done(context); round++) {
        const bool checks =
            timeout_ms == 0 || box->is_last_remote || round % ROUNDS_EACH_CHECK == 0;
        const bool has_moved = progress_all(box, checks);
        moved |= has_moved;
        if (is_done(context))
            break;
        if (!checks && !(has_moved && !TAILQ_EMPTY(&box->moving)))
            continue;
        const uint64_t now = mgi_now();
        deadline = deadline ? deadline : mgi_after_ms(now, timeout_ms);
        moved_at = moved || !moved_at ? now : moved_at;
        if (!moved && (now - moved_at >= SPIN_NS || now >= deadline)) {
            EACH_LINK (link, box)
                mgi_link_flush_credit(link);
        }
        moved = false;
        if (now >= deadline)
            return MGI_AGAIN;
        if (now - moved_at >= YIELD_NS) {
            sleep_until(box, is_done, context, deadline);
            moved_at = mgi_now() - YIELD_NS + AWAKE_NS;
        } else if (now - moved_at >= SPIN_NS || box->lock.contenders) {
            mgi_spinlock_hand_off(&box->lock);
            mgi_spinlock_lock(&box->lock);
        }
    }
    return MGI_OK;
}
