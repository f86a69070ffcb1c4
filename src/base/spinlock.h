/*
 * A lock for low contention. Unlike a mutex, it is released by a plain store, which cuts a short
 * message's latency by a tenth. The cost is that waiters poll.
 */
#ifndef MGI_BASE_SPINLOCK_H
#define MGI_BASE_SPINLOCK_H

#include "base/thread.h"

#include <stdatomic.h>
#include <stdbool.h>

typedef struct mgi_spinlock {
    atomic_bool is_held;
    atomic_int contenders;

    /* For mgi_spinlock_sleep() and mgi_spinlock_wake_all(). */
    uint64_t changes;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} mgi_spinlock_t;

void mgi_spinlock_init(mgi_spinlock_t *lock);
void mgi_spinlock_destroy(mgi_spinlock_t *lock);
void mgi_spinlock_contend(mgi_spinlock_t *lock);

static inline void mgi_spinlock_lock(mgi_spinlock_t *lock)
{
    if (atomic_exchange_explicit(&lock->is_held, true, memory_order_acquire))
        mgi_spinlock_contend(lock);
}

/* Stops waiting, and returns false, once `*give_up` is not zero. */
bool mgi_spinlock_lock_unless(mgi_spinlock_t *lock, const _Atomic uint32_t *give_up);

static inline void mgi_spinlock_unlock(mgi_spinlock_t *lock)
{
    atomic_store_explicit(&lock->is_held, false, memory_order_release);
}

/* Unlocks, yields the core, and returns once a waiter has taken the lock or none is left. */
void mgi_spinlock_hand_off(mgi_spinlock_t *lock);

/* The caller holds the lock for these two. */
void mgi_spinlock_sleep(mgi_spinlock_t *lock, uint64_t deadline);
void mgi_spinlock_wake_all(mgi_spinlock_t *lock);

#endif
