/*
 * An event count. A waiter reads the count, checks its condition, and then sleeps unless the count
 * has risen. Waiters and signallers thus share no other lock, and a signaller may hold any.
 */
#ifndef MGI_BASE_SIGNAL_H
#define MGI_BASE_SIGNAL_H

#include "base/thread.h"

typedef struct mgi_signal {
    pthread_mutex_t lock;
    pthread_cond_t raised;
    _Atomic uint64_t count;
} mgi_event_count_t;

static inline void mgi_signal_init(mgi_event_count_t *signal)
{
    pthread_mutex_init(&signal->lock, NULL);
    mgi_cond_init(&signal->raised);
    signal->count = 0;
}

static inline void mgi_signal_destroy(mgi_event_count_t *signal)
{
    pthread_cond_destroy(&signal->raised);
    pthread_mutex_destroy(&signal->lock);
}

/* Accepts NULL. */
static inline void mgi_signal_raise(mgi_event_count_t *signal)
{
    if (!signal)
        return;
    pthread_mutex_lock(&signal->lock);
    signal->count++;
    pthread_cond_broadcast(&signal->raised);
    pthread_mutex_unlock(&signal->lock);
}

/* May return spuriously. */
static inline void mgi_signal_wait(mgi_event_count_t *signal, uint64_t seen, uint64_t deadline)
{
    pthread_mutex_lock(&signal->lock);
    if (signal->count == seen)
        mgi_cond_wait_until(&signal->raised, &signal->lock, deadline);
    pthread_mutex_unlock(&signal->lock);
}

#endif
