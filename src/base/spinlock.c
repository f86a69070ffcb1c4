#include "base/spinlock.h"

#include <sched.h>

#define YIELDS 64
#define SLEEP_NS 20000

void mgi_spinlock_init(mgi_spinlock_t *lock)
{
    *lock = (mgi_spinlock_t){0};
    pthread_mutex_init(&lock->mutex, NULL);
    mgi_cond_init(&lock->changed);
}

void mgi_spinlock_destroy(mgi_spinlock_t *lock)
{
    pthread_cond_destroy(&lock->changed);
    pthread_mutex_destroy(&lock->mutex);
}

static void back_off(int *spins)
{
    if (++*spins < YIELDS)
        sched_yield();
    else
        mgi_sleep(SLEEP_NS);
}

void mgi_spinlock_contend(mgi_spinlock_t *lock)
{
    int spins = 0;
    lock->contenders++;
    while (lock->is_held || atomic_exchange(&lock->is_held, true))
        back_off(&spins);
    lock->contenders--;
}

bool mgi_spinlock_lock_unless(mgi_spinlock_t *lock, const _Atomic uint32_t *give_up)
{
    int spins = 0;
    bool is_taken = false;
    lock->contenders++;
    while (!*give_up && !(is_taken = !lock->is_held && !atomic_exchange(&lock->is_held, true)))
        back_off(&spins);
    lock->contenders--;
    return is_taken;
}

void mgi_spinlock_hand_off(mgi_spinlock_t *lock)
{
    int spins = 0;
    mgi_spinlock_unlock(lock);
    do
        back_off(&spins);
    while (lock->contenders && !lock->is_held);
}

void mgi_spinlock_sleep(mgi_spinlock_t *lock, uint64_t deadline)
{
    const uint64_t seen = lock->changes;
    mgi_spinlock_unlock(lock);
    pthread_mutex_lock(&lock->mutex);
    if (lock->changes == seen)
        mgi_cond_wait_until(&lock->changed, &lock->mutex, deadline);
    pthread_mutex_unlock(&lock->mutex);
    mgi_spinlock_lock(lock);
}

void mgi_spinlock_wake_all(mgi_spinlock_t *lock)
{
    pthread_mutex_lock(&lock->mutex);
    lock->changes++;
    pthread_mutex_unlock(&lock->mutex);
    pthread_cond_broadcast(&lock->changed);
}
