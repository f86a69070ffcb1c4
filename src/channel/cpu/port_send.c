/* Sending from a CPU port. simd.c copies runs of fixed-size rows; the rest go one at a time. */
#include "channel/cpu/port.h"

#include <mgi/detail/outbox.h>

#include <string.h>

static void publish(mgi_port_t *port, uint32_t to)
{
    const mgi_sealed_t sealed = mgi_outbox_seal(&port->worker, to, 0);
    if (sealed.signal) {
        mgi_signal_set(sealed.signal, sealed.stamp);
        mgi_port_moved(port);
    }
}

char *mgi_port_reserve(mgi_port_t *port, uint32_t to, uint32_t bytes)
{
    const mgi_worker_t *worker = &port->worker;
    const bool is_record = worker->shape.row_bytes == 0;
    const uint32_t cost = is_record ? mgi_record_cost(bytes) : 1;
    mgi_outbox_t *box = &worker->outboxes[to];

    if (box->claimed + cost > box->capacity) {
        box->needs_large_slot = cost > worker->shape.slot_bytes;
        publish(port, to);
        if (!mgi_outbox_is_open(box))
            mgi_outbox_open(worker, to, mgi_outbox_peek(worker, to));
        box->blocked = cost > box->capacity;
        if (box->blocked)
            return NULL;
    }

    box->claimed += cost;
    if (!is_record)
        return box->data + (size_t)(box->claimed - 1) * bytes;
    const uint32_t offset = box->records_end;
    box->records_end += mgi_record_padded(bytes);
    box->record_bytes += bytes;
    return mgi_outbox_index(box, box->records++, offset, bytes);
}

static mgi_status_t send_to(mgi_port_t *port, mgi_span_t row, int to)
{
    const mgi_worker_t *worker = &port->worker;
    if ((uint32_t)to >= worker->shape.group_size || !worker->links_out[to].heads)
        return mgi_port_fault(port, MGI_FAULT_DESTINATION, to);
    char *into = mgi_port_reserve(port, (uint32_t)to, (uint32_t)row.bytes);
    if (!into)
        return MGI_AGAIN;
    if (row.bytes)
        memcpy(into, row.data, row.bytes);
    /* Holding one large slot while waiting for another could deadlock.
     */
    if (worker->outboxes[to].state == MGI_OUTBOX_LARGE_SLOT)
        publish(port, (uint32_t)to);
    return MGI_OK;
}

static mgi_status_t send_row(mgi_port_t *port, mgi_span_t row, int to)
{
    if (to == MGI_NOWHERE)
        return MGI_OK;
    if (port->finishing)
        return mgi_port_fault(port, MGI_FAULT_SENT_AFTER_FINISH, 0);
    if (row.bytes > MGI_MAX_RECORD_BYTES)
        return mgi_port_fault(port, MGI_FAULT_ROW_SIZE, (int64_t)row.bytes);
    if (row.bytes && !row.data)
        return mgi_port_raise(port, MGI_ERR_INVALID, "a record has bytes, but its data is NULL");
    if (to != MGI_EVERY)
        return send_to(port, row, to);

    const mgi_worker_t *worker = &port->worker;
    for (; port->broadcast_position < worker->shape.destination_count; port->broadcast_position++) {
        const mgi_status_t status =
            send_to(port, row, worker->destinations[port->broadcast_position]);
        if (status != MGI_OK)
            return status;
    }
    port->broadcast_position = 0;
    return MGI_OK;
}

mgi_status_t mgi_port_try_send(mgi_port_t *port, const void *rows, const int *to, size_t count,
                               size_t *taken)
{
    if (taken)
        *taken = 0;
    mgi_status_t status = mgi_port_check(port);
    if (status != MGI_OK)
        return status;
    if (!taken || (count && (!rows || !to)))
        return mgi_port_raise(port, MGI_ERR_INVALID, "mgi_port_try_send needs rows, to and taken");

    const mgi_worker_t *worker = &port->worker;
    const size_t row_bytes = worker->shape.row_bytes;
    size_t done = 0;
    while (done < count && status == MGI_OK) {
        if (row_bytes) {
            done += port->simd->scatter(worker->outboxes, worker->shape.group_size,
                                        (const char *)rows + done * row_bytes, row_bytes, to + done,
                                        count - done);
            if (done == count)
                break;
        }
        const mgi_span_t row = row_bytes
                                   ? (mgi_span_t){(const char *)rows + done * row_bytes, row_bytes}
                                   : ((const mgi_span_t *)rows)[done];
        status = send_row(port, row, to[done]);
        done += status == MGI_OK;
    }

    *taken = done;
    if (done)
        mgi_port_moved(port);
    return status == MGI_AGAIN ? mgi_port_wait(port) : status;
}

mgi_status_t mgi_port_flush(mgi_port_t *port)
{
    const mgi_status_t status = mgi_port_check(port);
    if (status != MGI_OK)
        return status;
    for (uint32_t to = 0; to < port->worker.shape.group_size; to++)
        publish(port, to);
    return MGI_OK;
}

bool mgi_port_end_links(mgi_port_t *port)
{
    const mgi_worker_t *worker = &port->worker;
    bool all = true;
    for (uint32_t i = 0; i < worker->shape.destination_count; i++)
        all &= mgi_outbox_end(worker, (uint32_t)worker->destinations[i]);
    port->finished = all;
    return all;
}

mgi_status_t mgi_port_finish(mgi_port_t *port)
{
    const mgi_status_t status = mgi_port_flush(port);
    if (status != MGI_OK || port->finished)
        return status;
    port->finishing = true;
    return mgi_port_end_links(port) ? MGI_OK : mgi_port_wait(port);
}
