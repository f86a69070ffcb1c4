/* Cancellation of the public call that a thread is running. */
#ifndef MGI_BASE_CANCEL_H
#define MGI_BASE_CANCEL_H

#include "base/thread.h"

#include <stdatomic.h>
#include <stdbool.h>

/* How often a wait checks for cancellation. */
#define MGI_CANCEL_MS 20

/* The application's callback, from mgi_group_options_t. */
typedef struct mgi_cancel_hook {
    int (*is_cancelled)(void *context); /* May be NULL. */
    void *context;
} mgi_cancel_hook_t;

typedef struct mgi_cancel {
    mgi_cancel_hook_t hook;
    atomic_bool is_set; /* Any thread may set or read it. */
    uint64_t poll_at;
    struct mgi_cancel *outer;
} mgi_cancel_t;

/* Bracket a public call. Calls may nest, since a call reads the application's streams. */
void mgi_cancel_enter(mgi_cancel_t *cancel);
void mgi_cancel_leave(const mgi_cancel_t *cancel);

/* Fails if this thread's call is cancelled. It may run the hook, so hold no lock. */
mgi_status_t mgi_cancel_check(void);

/* Like mgi_cancel_check(), but with `mutex` held. Drops the mutex while the hook runs. */
mgi_status_t mgi_cancel_check_under(pthread_mutex_t *mutex);

/* Waits on `cond` until the deadline, or for at most MGI_CANCEL_MS. */
void mgi_cancel_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline);

#endif
