/* A msg_peer_t that sends through an MGI mailbox. */
#include "work/msg_timing.h"
#include "work/print.h"

static bool send_bytes(void *context, const void *buffer, uint64_t bytes)
{
    const mailbox_side_t *side = context;
    return succeeded(mgi_message_send(side->box, side->far, 0, buffer, bytes));
}

static bool receive_bytes(void *context, void *buffer, uint64_t bytes)
{
    const mailbox_side_t *side = context;
    return succeeded(mgi_message_receive(side->box, side->far, 0, buffer, bytes, NULL));
}

static bool start_receive(void *context, void *buffer, uint64_t bytes)
{
    mailbox_side_t *side = context;
    return succeeded(
        mgi_message_start_receive(side->box, side->far, 0, buffer, bytes, &side->request));
}

static bool end_receive(void *context)
{
    const mailbox_side_t *side = context;
    const bool ok = succeeded(mgi_request_wait(side->request, MGI_FOREVER, NULL));
    return succeeded(mgi_request_destroy(side->request)) && ok;
}

msg_peer_t msg_peer_on_mailbox(mailbox_side_t *side, const backend_t *backend, int device)
{
    return (msg_peer_t){!side->far, backend,       device,        side,
                        send_bytes, receive_bytes, start_receive, .end_receive = end_receive};
}
