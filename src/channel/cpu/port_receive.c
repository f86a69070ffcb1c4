/* Receiving on a CPU port: rings are polled round-robin, and the caller holds one batch at a time.
 */
#include "channel/cpu/port.h"

mgi_status_t mgi_port_receive(mgi_port_t *port, const mgi_batch_t **batch)
{
    const mgi_status_t status = mgi_port_check(port);
    if (status != MGI_OK)
        return status;
    if (!batch)
        return mgi_port_raise(port, MGI_ERR_INVALID,
                              "mgi_port_receive needs somewhere to put the batch");

    const mgi_worker_t *worker = &port->worker;
    if (port->held.signal)
        mgi_inbox_return(worker, port->held);
    port->held.signal = NULL;
    if (port->finishing && !port->finished)
        mgi_port_end_links(port);

    const uint32_t rings = mgi_worker_rings(worker);
    for (uint32_t polled = 0; polled < rings && port->rings_open; polled++) {
        const uint32_t ring = port->next_ring;
        port->next_ring = ring + 1 == rings ? 0 : ring + 1;
        mgi_delivery_t delivery;
        switch (mgi_inbox_poll(worker, ring, &delivery)) {
        case MGI_POLL_BATCH:
            port->held = delivery.receipt;
            port->batch = mgi_inbox_batch(&worker->shape, &delivery);
            mgi_port_moved(port);
            if (delivery.rows == 0)
                return MGI_AGAIN;
            *batch = &port->batch;
            return MGI_OK;
        case MGI_POLL_ENDED:
            port->rings_open--;
            mgi_port_moved(port);
            break;
        case MGI_POLL_CORRUPT:
            return mgi_port_fault(port, MGI_FAULT_CORRUPT, delivery.source);
        case MGI_POLL_NOTHING:
            break;
        }
    }
    return port->rings_open == 0 && port->finishing == port->finished ? MGI_END
                                                                      : mgi_port_wait(port);
}
