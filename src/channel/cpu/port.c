/* Starting and stopping a CPU port, and waiting in it. */
#include "channel/cpu/port.h"

#include "base/thread.h"
#include "channel/run/failure.h"

#include <mgi/detail/outbox.h>

#include <sched.h>
#include <string.h>

/* An idle thread spins, then yields, and then sleeps. */
#define SPIN_NS 2000U
#define YIELD_NS 200000U
#define SLEEP_NS 50000U

void mgi_port_start(mgi_member_t *member)
{
    const mgi_shape_t *shape = &member->channel->transfer.shape;
    const mgi_settings_t *settings = &member->channel->config.comm->settings;
    const mgi_worker_map_t map = mgi_worker_map(shape, shape->lanes);
    char *memory = member->workspace->worker_memory;
    memcpy(memory + map.view, member->workspace->view_address, map.send_cursors - map.view);

    mgi_port_t *port = member->port;
    *port = (mgi_port_t){
        .worker = {.shape = *shape,
                   .count = 1,
                   .lanes_held = shape->lanes,
                   .lanes_used = mgi_lanes_used(shape, 1)},
        .member = member,
        .simd = mgi_simd_choose(settings->values[MGI_SETTING_SIMD]),
        .fork_depth = mgi_fork_depth,
        .is_open = true,
        .finishing = !member->workspace->view.is_source,
        .finished = !member->workspace->view.is_source,
    };
    mgi_worker_bind_memory(&port->worker, &map, memory);
    mgi_worker_join(&port->worker, 0, 1);
    port->rings_open = mgi_worker_open_rings(&port->worker);
    mgi_worker_status_set(&port->worker, MGI_ACTIVITY_RUNNING);
}

void mgi_port_stop(mgi_port_t *port)
{
    if (!port->finished || port->rings_open)
        mgi_port_fault(port, MGI_FAULT_LEFT_EARLY, !port->finished);
    port->is_open = false;
    mgi_worker_status_leave(&port->worker, 0, 1);
}

mgi_status_t mgi_port_fault(mgi_port_t *port, mgi_fault_t fault, int64_t value)
{
    const mgi_shape_t *shape = &port->worker.shape;
    if (!mgi_worker_status_aborted(shape))
        mgi_worker_status_fault(mgi_worker_status_of(&port->worker), shape->abort, shape->transfer,
                                fault, value);
    return MGI_FAILED;
}

mgi_status_t mgi_port_raise(mgi_port_t *port, mgi_status_t status, const char *problem)
{
    mgi_channel_t *channel = port->member->channel;
    pthread_mutex_lock(&channel->lock);
    mgi_transfer_fail(&channel->transfer, status, "endpoint %d: %s", port->member->endpoint,
                      problem);
    pthread_mutex_unlock(&channel->lock);
    return MGI_FAILED;
}

void mgi_port_fail(mgi_port_t *port, const char *message)
{
    if (mgi_port_check(port) == MGI_OK)
        mgi_port_raise(port, MGI_ERR_ENDPOINT, message ? message : "it raised an error");
}

mgi_status_t mgi_port_check(const mgi_port_t *port)
{
    if (!port || !port->is_open)
        return mgi_fail(MGI_ERR_INVALID, "the port is not open; get one from mgi_port_open");
    MGI_TRY(mgi_check_not_inherited(port->fork_depth));
    if (mgi_worker_status_aborted(&port->worker.shape))
        return mgi_fail(MGI_FAILED, "%s", mgi_status_text(MGI_FAILED));
    return MGI_OK;
}

void mgi_port_moved(mgi_port_t *port)
{
    port->watch.moves++;
    if (port->watch.reported_idle) {
        port->watch.reported_idle = false;
        mgi_worker_status_set(&port->worker, MGI_ACTIVITY_RUNNING);
    }
}

mgi_status_t mgi_port_wait(mgi_port_t *port)
{
    mgi_stopwatch_t *watch = &port->watch;
    /* Every busy loop has single empty polls, which are not worth reading the clock for. */
    if (watch->moves != port->moves_at_last_wait) {
        port->moves_at_last_wait = watch->moves;
        watch->left_at = 0;
        return MGI_AGAIN;
    }

    const uint64_t entered_at = mgi_now();
    if (entered_at - watch->left_at >= MGI_WORK_GAP_NS)
        port->polling_since = entered_at;
    const uint64_t polled = entered_at - port->polling_since;
    if (polled > YIELD_NS)
        mgi_sleep(SLEEP_NS);
    else if (polled > SPIN_NS)
        sched_yield();

    const uint64_t now = polled > SPIN_NS ? mgi_now() : entered_at;
    if (now - watch->reported_at >= MGI_WORKER_STATUS_NS)
        mgi_worker_status_report(&port->worker, watch, now, port->finishing);
    const uint64_t waited_before = watch->waited_ns;
    mgi_stopwatch_wait(watch, entered_at, now);
    mgi_outboxes_note_stall(&port->worker, watch->waited_ns - waited_before);
    return MGI_AGAIN;
}

int mgi_port_endpoint(const mgi_port_t *port)
{
    return port->member->endpoint;
}

int mgi_port_owner(const mgi_port_t *port, uint64_t hash)
{
    return mgi_worker_owner(&port->worker, hash);
}

void mgi_port_route(const mgi_port_t *port, const void *keys, size_t stride, size_t count, int *to)
{
    const mgi_shape_t *shape = &port->worker.shape;
    port->simd->pick(keys, stride, count, shape->destination_count, to);
    if (shape->destination_count != shape->group_size) {
        for (size_t i = 0; i < count; i++)
            to[i] = port->worker.destinations[to[i]];
    }
}
