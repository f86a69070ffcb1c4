#include "base/latch.h"

#include <sched.h>

#define YIELDS 64
#define NAP_NS 20000

void mgi_latch_init(mgi_latch_t *latch)
{
    *latch = (mgi_latch_t){0};
    pthread_mutex_init(&latch->mutex, NULL);
    mgi_cond_init(&latch->changed);
}

void mgi_latch_destroy(mgi_latch_t *latch)
{
    pthread_cond_destroy(&latch->changed);
    pthread_mutex_destroy(&latch->mutex);
}

static void give_way(int *turns)
{
    if (++*turns < YIELDS)
        sched_yield();
    else
        mgi_sleep(NAP_NS);
}

void mgi_latch_contend(mgi_latch_t *latch)
{
    int turns = 0;
    latch->contenders++;
    while (latch->is_held || atomic_exchange(&latch->is_held, true))
        give_way(&turns);
    latch->contenders--;
}

bool mgi_latch_take_unless(mgi_latch_t *latch, const _Atomic uint32_t *give_up)
{
    int turns = 0;
    bool is_taken = false;
    latch->contenders++;
    while (!*give_up && !(is_taken = !latch->is_held && !atomic_exchange(&latch->is_held, true)))
        give_way(&turns);
    latch->contenders--;
    return is_taken;
}

void mgi_latch_step_aside(mgi_latch_t *latch)
{
    int turns = 0;
    mgi_latch_release(latch);
    do
        give_way(&turns);
    while (latch->contenders && !latch->is_held);
    mgi_latch_take(latch);
}

void mgi_latch_sleep(mgi_latch_t *latch, uint64_t deadline)
{
    const uint64_t seen = latch->changes;
    mgi_latch_release(latch);
    pthread_mutex_lock(&latch->mutex);
    if (latch->changes == seen)
        mgi_cond_wait_until(&latch->changed, &latch->mutex, deadline);
    pthread_mutex_unlock(&latch->mutex);
    mgi_latch_take(latch);
}

void mgi_latch_wake_all(mgi_latch_t *latch)
{
    pthread_mutex_lock(&latch->mutex);
    latch->changes++;
    pthread_mutex_unlock(&latch->mutex);
    pthread_cond_broadcast(&latch->changed);
}
