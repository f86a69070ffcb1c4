/*
 * The thread that progresses a group's messages while the application computes. When there are no
 * messages, it sleeps until it is woken.
 */
#include "message/messenger.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define SHORTEST_NAP_NS UINT64_C(20000)
#define NS_PER_S UINT64_C(1000000000)

/*
 * Skips a mailbox that has a caller, who makes progress itself and finishes up on leaving. The
 * thread never waits for such a caller, since it also serves the other mailboxes and the network.
 */
static bool progress_mailbox(mgi_mailbox_t *box, bool *has_pending_work)
{
    if (box->control_block->present ||
        !mgi_spinlock_lock_unless(&box->lock, &box->control_block->present))
        return false;
    const bool moved = mgi_mailbox_progress(box);
    *has_pending_work |= mgi_mailbox_has_pending_work(box);
    if (moved && box->control_block->sleepers)
        mgi_spinlock_wake_all(&box->lock);
    if (box->lock.contenders)
        mgi_spinlock_hand_off(&box->lock);
    else
        mgi_spinlock_unlock(&box->lock);
    return moved;
}

/* Waking for each packet would only take a core from the caller that is about to read it. */
static bool leaves_network_to_callers(mgi_message_thread_t *self)
{
    bool has_caller = false;
    self->callers_own_network = true;
    for (const mgi_messenger_t *at = self->messengers; at; at = at->next) {
        EACH_MAILBOX (box, at)
            has_caller |= at->net && box->control_block->present != 0;
    }
    const bool leaves = atomic_exchange(&self->callers_poll, false) && has_caller;
    self->callers_own_network = leaves;
    return leaves;
}

static bool drive(mgi_proxy_t *proxy)
{
    mgi_proxy_lock(proxy);
    const bool moved = mgi_proxy_progress(proxy);
    mgi_proxy_unlock(proxy);
    return moved;
}

/* If `proxy` is not NULL, its events end the sleep too. */
static void sleep_for(const mgi_message_thread_t *self, mgi_proxy_t *proxy, uint64_t ns)
{
    struct pollfd watched[] = {{self->doorbell, POLLIN, 0},
                               {proxy ? mgi_proxy_doorbell(proxy) : -1, POLLIN, 0},
                               {proxy ? mgi_proxy_events(proxy) : -1, POLLIN, 0}};
    if (proxy) {
        mgi_proxy_lock(proxy);
        ns = mgi_min(ns, mgi_proxy_arm(proxy));
        mgi_proxy_unlock(proxy);
    }
    const struct timespec limit = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
    if (ns == 0 || ppoll(watched, 3, ns == UINT64_MAX ? NULL : &limit, NULL) <= 0)
        return;
    for (int i = 0; i < 2; i++) {
        if (watched[i].revents)
            mgi_doorbell_clear(watched[i].fd);
    }
}

static void *run(void *argument)
{
    mgi_message_thread_t *self = argument;
    uint64_t moved_at = mgi_now();
    mgi_thread_shorten_slice();
    while (!self->is_stopping) {
        mgi_proxy_t *proxy = self->engine ? self->engine->proxies[MGI_MESSAGE_PROXY] : NULL;
        bool has_pending_work = false;
        pthread_mutex_lock(&self->lock);
        const bool leaves = proxy && leaves_network_to_callers(self);

        /* Every mailbox is polled next, so network events need not ring the doorbell. */
        self->is_woken = true;
        bool moved = proxy && !leaves && drive(proxy);
        self->is_woken = false;
        for (const mgi_messenger_t *at = self->messengers; at; at = at->next) {
            EACH_MAILBOX (box, at)
                moved |= progress_mailbox(box, &has_pending_work);
        }
        pthread_mutex_unlock(&self->lock);
        while (self->contenders)
            sched_yield();
        const uint64_t now = mgi_now();
        if (moved)
            moved_at = now;
        else
            sleep_for(self, leaves ? NULL : proxy,
                      has_pending_work
                          ? mgi_min(SHORTEST_NAP_NS + (now - moved_at) / 8, MGI_NS_PER_MS)
                      : leaves ? MGI_NS_PER_MS
                               : UINT64_MAX);
    }
    return NULL;
}

void mgi_message_thread_serve(mgi_messenger_t *messenger, bool serves)
{
    mgi_message_thread_t *self = messenger->thread;
    mgi_messenger_t **link = &self->messengers;
    self->contenders++;
    pthread_mutex_lock(&self->lock);
    self->contenders--;
    while (*link && *link != messenger)
        link = &(*link)->next;
    if (serves || *link)
        *link = serves ? messenger : messenger->next;
    pthread_mutex_unlock(&self->lock);
    mgi_doorbell_ring(self->doorbell);
}

static mgi_status_t open_lifeline(int *ends)
{
    mgi_descriptor_begin();
    const int result = pipe2(ends, O_CLOEXEC);
    if ((ends[1] = mgi_descriptor_end(result == 0 ? ends[1] : -1)) < 0)
        return mgi_descriptor_failure(errno);
    ends[0] = MGI_OPEN(ends[0]);
    return MGI_OK;
}

mgi_status_t mgi_message_thread_start(mgi_comm_t *comm)
{
    const int rank_count = comm->peer_table.rank_count;
    if (comm->message_thread)
        return MGI_OK;
    mgi_message_thread_t *self = comm->message_thread =
        malloc(sizeof(*self) + (size_t)rank_count * sizeof(neighbour_link_t));
    if (!self)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a messenger");
    *self = (mgi_message_thread_t){comm->peers ? mgi_peers_engine(comm->peers) : NULL,
                                   PTHREAD_MUTEX_INITIALIZER, .doorbell = -1, .lifeline = {-1, -1}};
    for (int rank = 0; rank < rank_count; rank++)
        self->neighbours[rank] = (neighbour_link_t){-1, -1};
    mgi_status_t status = mgi_doorbell_create(&self->doorbell);
    if (status == MGI_OK && comm->peers)
        status = open_lifeline(self->lifeline);
    if (status == MGI_OK)
        status = mgi_thread_start(&self->thread, "mgi-messages", run, self);
    if (!(self->is_running = status == MGI_OK))
        mgi_message_thread_end(comm);
    return status;
}

void mgi_message_thread_end(mgi_comm_t *comm)
{
    mgi_message_thread_t *self = comm->message_thread;
    if (!self)
        return;
    self->is_stopping = true;
    if (self->is_running) {
        mgi_doorbell_ring(self->doorbell);
        pthread_join(self->thread, NULL);
    }
    for (int rank = 0; rank < comm->peer_table.rank_count; rank++) {
        mgi_close(&self->neighbours[rank].doorbell);
        mgi_close(&self->neighbours[rank].lifeline);
    }
    mgi_close(&self->doorbell);
    mgi_close(&self->lifeline[0]);
    mgi_close(&self->lifeline[1]);
    pthread_mutex_destroy(&self->lock);
    free(self);
    comm->message_thread = NULL;
}
