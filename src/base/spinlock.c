#include "base/spinlock.h"

#include <sched.h>

#define YIELDS 64
#define NAP_NS 20000

void mgi_spinlock_init(mgi_spinlock_t *spinlock)
{
    *spinlock = (mgi_spinlock_t){0};
    pthread_mutex_init(&spinlock->mutex, NULL);
    mgi_cond_init(&spinlock->changed);
}

void mgi_spinlock_destroy(mgi_spinlock_t *spinlock)
{
    pthread_cond_destroy(&spinlock->changed);
    pthread_mutex_destroy(&spinlock->mutex);
}

static void give_way(int *turns)
{
    if (++*turns < YIELDS)
        sched_yield();
    else
        mgi_sleep(NAP_NS);
}

void mgi_spinlock_contend(mgi_spinlock_t *spinlock)
{
    int turns = 0;
    spinlock->contenders++;
    while (spinlock->is_held || atomic_exchange(&spinlock->is_held, true))
        give_way(&turns);
    spinlock->contenders--;
}

bool mgi_spinlock_take_unless(mgi_spinlock_t *spinlock, const _Atomic uint32_t *give_up)
{
    int turns = 0;
    bool is_taken = false;
    spinlock->contenders++;
    while (!*give_up &&
           !(is_taken = !spinlock->is_held && !atomic_exchange(&spinlock->is_held, true)))
        give_way(&turns);
    spinlock->contenders--;
    return is_taken;
}

void mgi_spinlock_step_aside(mgi_spinlock_t *spinlock)
{
    int turns = 0;
    mgi_spinlock_release(spinlock);
    do
        give_way(&turns);
    while (spinlock->contenders && !spinlock->is_held);
    mgi_spinlock_take(spinlock);
}

void mgi_spinlock_sleep(mgi_spinlock_t *spinlock, uint64_t deadline)
{
    const uint64_t seen = spinlock->changes;
    mgi_spinlock_release(spinlock);
    pthread_mutex_lock(&spinlock->mutex);
    if (spinlock->changes == seen)
        mgi_cond_wait_until(&spinlock->changed, &spinlock->mutex, deadline);
    pthread_mutex_unlock(&spinlock->mutex);
    mgi_spinlock_take(spinlock);
}

void mgi_spinlock_wake_all(mgi_spinlock_t *spinlock)
{
    pthread_mutex_lock(&spinlock->mutex);
    spinlock->changes++;
    pthread_mutex_unlock(&spinlock->mutex);
    pthread_cond_broadcast(&spinlock->changed);
}
