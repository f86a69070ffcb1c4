/*
 * A lock that is seldom contended. Unlike a mutex, it is released by a plain store, which saves a
 * short message a tenth of its time. In return, those who wait for it poll.
 */
#ifndef MGI_BASE_LATCH_H
#define MGI_BASE_LATCH_H

#include "base/thread.h"

#include <stdatomic.h>
#include <stdbool.h>

typedef struct mgi_latch {
    atomic_bool is_held;
    atomic_int contenders;

    /* For sleeping until its holder says that something has changed. */
    uint64_t changes;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} mgi_latch_t;

void mgi_latch_init(mgi_latch_t *latch);
void mgi_latch_destroy(mgi_latch_t *latch);
void mgi_latch_contend(mgi_latch_t *latch);

static inline void mgi_latch_take(mgi_latch_t *latch)
{
    if (atomic_exchange_explicit(&latch->is_held, true, memory_order_acquire))
        mgi_latch_contend(latch);
}

/* Stops waiting, and returns false, once `*give_up` is not zero. */
bool mgi_latch_take_unless(mgi_latch_t *latch, const _Atomic uint32_t *give_up);

static inline void mgi_latch_release(mgi_latch_t *latch)
{
    atomic_store_explicit(&latch->is_held, false, memory_order_release);
}

/* These three are for its holder. The first lets go of it until another has had it, or briefly. */
void mgi_latch_step_aside(mgi_latch_t *latch);
void mgi_latch_sleep(mgi_latch_t *latch, uint64_t deadline);
void mgi_latch_wake_all(mgi_latch_t *latch);

#endif
