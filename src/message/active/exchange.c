/* A mailbox's active-message state, which is created on first use. */
#include "message/active/active.h"

#include <stdlib.h>

mgi_status_t mgi_exchange_open(mgi_mailbox_t *box)
{
    if (box->exchange)
        return MGI_OK;
    if (!(box->exchange = calloc(1, sizeof(exchange_t))))
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a port");
    TAILQ_INIT(&box->exchange->idle);
    TAILQ_INIT(&box->exchange->frameless);
    TAILQ_INIT(&box->exchange->busy);
    return MGI_OK;
}

void mgi_active_free(mgi_mailbox_t *box)
{
    exchange_t *exchange = box->exchange;
    if (!exchange)
        return;
    for (uint32_t i = 0; i < exchange->am_ops.items.count; i++)
        free(((am_op_t *)exchange->am_ops.items.items[i])->room);
    for (frame_t *frame = exchange->spare_frames, *next; frame; frame = next) {
        next = frame->next_spare;
        free(frame);
    }
    mgi_pool_release(&exchange->am_ops.pool);
    free((void *)exchange->ports);
    free(exchange);
}

bool mgi_active_is_urgent(const mgi_mailbox_t *box)
{
    return box->exchange->awaited || box->exchange->segment_count;
}

uint64_t mgi_active_port_count(const mgi_mailbox_t *box)
{
    return box->exchange ? box->exchange->port_count : 0;
}

mgi_am_port_t *mgi_port_find(const mgi_mailbox_t *box, uint32_t number)
{
    return box->exchange && number < box->exchange->port_capacity ? box->exchange->ports[number]
                                                                  : NULL;
}
