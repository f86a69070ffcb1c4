/* The thread that moves messages while the application computes. With none, it sleeps for good. */
#include "message/messenger.h"

#define SHORTEST_NAP_NS UINT64_C(20000)
#define NS_PER_S UINT64_C(1000000000)

void mgi_porter_rouse(mgi_messenger_t *self)
{
    if (!self->is_roused && !atomic_exchange(&self->is_roused, true))
        mgi_bell_ring(self->bell);
}

/* A caller that is in the mailbox does this itself, and sees to what is left when it goes. */
static bool tend(mgi_mailbox_t *box, bool *has_chores)
{
    if (box->porch->present || !box->messenger->is_connected)
        return false;
    mgi_latch_take(&box->lock);
    const bool moved = mgi_mailbox_pump(box);
    *has_chores |= mgi_mailbox_has_chores(box);
    if (moved && box->porch->sleepers)
        mgi_latch_wake_all(&box->lock);
    if (box->lock.contenders)
        mgi_latch_step_aside(&box->lock);
    mgi_latch_release(&box->lock);
    return moved;
}

/* Waking for each packet would only take a core from the caller that is about to read it. */
static bool leaves_network_to_callers(mgi_messenger_t *self)
{
    bool has_caller = false;
    self->is_deaf = true;
    EACH_MAILBOX (box, self)
        has_caller |= box->porch->present != 0;
    const bool is_deaf = atomic_exchange(&self->callers_pump, false) && has_caller;
    self->is_deaf = is_deaf;
    return is_deaf;
}

static void rest(mgi_messenger_t *self, bool is_deaf, uint64_t ns)
{
    struct pollfd watched[1 + MGI_MAX_CARRIERS] = {{self->bell, POLLIN, 0}};
    uint32_t count = 0;
    if (self->courier)
        ns = mgi_least(ns, is_deaf ? MGI_NS_PER_MS
                                   : mgi_courier_arm(self->courier, watched + 1, &count));
    const struct timespec limit = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
    if (ns && ppoll(watched, count + 1, ns < UINT64_MAX / 2 ? &limit : NULL, NULL) > 0 &&
        watched[0].revents)
        mgi_bell_clear(self->bell);
}

void *mgi_porter_run(void *argument)
{
    mgi_messenger_t *self = argument;
    uint64_t moved_at = mgi_now();
    mgi_thread_hurry();
    while (!self->is_stopping) {
        const bool is_deaf = self->courier && leaves_network_to_callers(self);
        bool has_chores = false;

        /* It is about to look at every mailbox, so news from the courier need not ring. */
        self->is_roused = true;
        bool moved = self->courier && !is_deaf && mgi_courier_pump(self->courier, true);
        self->is_roused = false;
        EACH_MAILBOX (box, self)
            moved |= tend(box, &has_chores);
        const uint64_t now = mgi_now();
        if (moved)
            moved_at = now;
        else
            rest(self, is_deaf,
                 has_chores ? mgi_least(SHORTEST_NAP_NS + (now - moved_at) / 8, MGI_NS_PER_MS)
                            : UINT64_MAX);
    }
    return NULL;
}
