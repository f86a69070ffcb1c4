/*
 * What a worker reports to the host: whom it waits for and how long, its faults, and its counters.
 */
#ifndef MGI_DETAIL_WORKER_STATUS_H
#define MGI_DETAIL_WORKER_STATUS_H

#include <mgi/detail/worker.h>

/* A longer gap between two calls is the caller's own work, and does not count as waiting. */
#define MGI_WORK_GAP_NS 20000U

/* How often a worker reports, and a block checks the abort flag. */
#define MGI_WORKER_STATUS_NS 524288U

typedef struct mgi_stopwatch {
    uint64_t moves;
    uint64_t reported_moves;
    uint64_t waited_ns;
    uint64_t left_at; /* When the last call that made no progress returned. */
    uint64_t reported_at;
    bool reported_idle;
} mgi_stopwatch_t;

/* Counts a call that moved nothing. Returns whether the caller was polling, rather than working. */
MGI_INLINE bool mgi_stopwatch_wait(mgi_stopwatch_t *watch, uint64_t entered_at, uint64_t now)
{
    const bool polling = entered_at - watch->left_at < MGI_WORK_GAP_NS;
    watch->waited_ns += now - (polling ? watch->left_at : entered_at);
    watch->left_at = now;
    return polling;
}

MGI_INLINE mgi_worker_status_t *mgi_worker_status_of(const mgi_worker_t *worker)
{
    return &worker->view->worker_statuses[worker->index];
}

MGI_INLINE void mgi_worker_status_set(const mgi_worker_t *worker, uint32_t activity)
{
    mgi_signal_set(&mgi_worker_status_of(worker)->activity,
                   mgi_stamp(worker->shape.transfer, activity));
}

MGI_INLINE uint32_t mgi_worker_status_activity(mgi_activity_t activity, uint32_t peer)
{
    return peer << 8 | (uint32_t)activity;
}

/* Returns what an idle worker is waiting for. */
MGI_INLINE uint32_t mgi_worker_status_diagnose(const mgi_worker_t *worker, bool finishing)
{
    for (uint32_t to = 0; to < worker->shape.group_size; to++) {
        const mgi_outbox_t *box = &worker->outboxes[to];
        if (box->blocked)
            return mgi_worker_status_activity(MGI_ACTIVITY_AWAITS_ROOM, to);
        if (finishing && worker->links_out[to].heads &&
            box->rings_ended < mgi_worker_rings_to(worker, to))
            return mgi_worker_status_activity(MGI_ACTIVITY_AWAITS_JOIN, to);
    }
    for (uint32_t ring = 0; ring < mgi_worker_rings(worker); ring++) {
        const int32_t peer = worker->links_in[ring % worker->shape.inbound_count].peer;
        if (!worker->receive_cursors[ring].ended && peer != worker->view->endpoint)
            return mgi_worker_status_activity(
                finishing ? MGI_ACTIVITY_AWAITS_ROWS : MGI_ACTIVITY_UNFINISHED, (uint32_t)peer);
    }
    return mgi_worker_status_activity(finishing ? MGI_ACTIVITY_AWAITS_ROWS
                                                : MGI_ACTIVITY_UNFINISHED,
                                      (uint32_t)worker->view->endpoint);
}

MGI_INLINE void mgi_worker_status_report(const mgi_worker_t *worker, mgi_stopwatch_t *watch,
                                         uint64_t now, bool finishing)
{
    mgi_worker_status_t *worker_status = mgi_worker_status_of(worker);
    const bool idle = watch->moves == watch->reported_moves;
    watch->reported_moves = watch->moves;
    watch->reported_at = now;
    /* A busy block writes nothing: its next fence would wait for the write to cross PCIe. */
    if (!idle && !watch->reported_idle)
        return;
    watch->reported_idle = idle;
    mgi_signal_set(&worker_status->moves, watch->moves);
    mgi_signal_set(&worker_status->waited_ns, watch->waited_ns);
    mgi_worker_status_set(worker, idle ? mgi_worker_status_diagnose(worker, finishing)
                                       : (uint32_t)MGI_ACTIVITY_RUNNING);
}

/* Records why the transfer fails, and stops every endpoint. */
MGI_INLINE void mgi_worker_status_fault(mgi_worker_status_t *worker_status, uint64_t *abort,
                                        uint32_t transfer, mgi_fault_t fault, int64_t value)
{
    mgi_signal_set(&worker_status->fault_value, (uint64_t)value);
    mgi_signal_fence(true);
    mgi_signal_set(&worker_status->fault, mgi_stamp(transfer, (uint32_t)fault));
    mgi_signal_fence(true);
    mgi_signal_set(abort, transfer);
}

MGI_INLINE bool mgi_worker_status_aborted(const mgi_shape_t *shape)
{
    return mgi_signal_peek(shape->abort) == shape->transfer;
}

/* Publishes the counters. The host reads them once the worker's kernel or thread has ended. */
MGI_INLINE void mgi_worker_status_leave(const mgi_worker_t *worker, uint32_t first, uint32_t stride)
{
    mgi_send_counts_t *send_counts =
        worker->view->send_counts + (size_t)worker->index * worker->shape.group_size;
    for (uint32_t to = first; to < worker->shape.group_size; to += stride)
        send_counts[to] = worker->outboxes[to].sent;
    if (first == 0)
        mgi_worker_status_set(worker, MGI_ACTIVITY_LEFT);
}

#endif
