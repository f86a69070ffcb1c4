/* A thread that runs libevent. Events are added before it starts, or by the thread itself. */
#ifndef MGI_NET_LOOP_H
#define MGI_NET_LOOP_H

#include "base/thread.h"

#include <event2/event.h>
#include <stdatomic.h>
#include <stdbool.h>

#define MGI_TICK_MS 50
#define MGI_BEATS_EACH_TIMEOUT 10
#define MGI_LONGEST_PERIOD_MS 1000

typedef struct mgi_loop {
    struct event_base *base;
    struct event *ticker;
    int doorbell;
    pthread_t thread;
    bool is_running;
    atomic_bool is_stopping;

    /* Called every MGI_TICK_MS, and after each ring of the doorbell. */
    void (*tick)(void *context);
    void *context;
    uint64_t ticked_at;
    uint64_t woke_at; /* When the loop last resumed after a stall, during which it read nothing. */
} mgi_loop_t;

/* Free the loop even on failure. */
mgi_status_t mgi_loop_init(mgi_loop_t *loop, void (*tick)(void *context), void *context);
mgi_status_t mgi_loop_start(mgi_loop_t *loop, const char *name);
void mgi_loop_stop(mgi_loop_t *loop);
void mgi_loop_free(mgi_loop_t *loop);

/* Whether a peer last heard at `heard_at` has been silent long enough to count as lost. */
bool mgi_loop_has_timed_out(const mgi_loop_t *loop, uint64_t heard_at, uint64_t timeout_ms);

/* How often to send heartbeats to a peer with that time-out. */
static inline uint64_t mgi_heartbeat_period_ms(uint64_t timeout_ms)
{
    const uint64_t period_ms = timeout_ms / MGI_BEATS_EACH_TIMEOUT;
    return period_ms < MGI_LONGEST_PERIOD_MS ? period_ms : MGI_LONGEST_PERIOD_MS;
}

#endif
