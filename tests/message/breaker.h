/* Breaks connections under a messenger, with whatever they have in flight. */
#ifndef MGI_TESTS_MESSAGE_BREAKER_H
#define MGI_TESTS_MESSAGE_BREAKER_H

#include "message/messenger.h"
#include "message/net/peer.h"

/* Gives whether there was one to break. */
static inline bool break_a_rail(mgi_messenger_t *messenger, uint64_t random)
{
    const mgi_message_net_t *net = messenger->net;
    const uint64_t count = (uint64_t)messenger->comm->peer_table.rank_count;
    const net_peer_t *peer = NULL;
    for (uint64_t i = 0; net && !peer && i < count; i++)
        peer = net->peers[(random + i) % count];
    if (!peer)
        return false;
    const uint32_t rail = (uint32_t)(random >> 32) % peer->fallback;
    mgi_proxy_lock(net->service.proxy);
    const bool is_up = peer->flow.rails && mgi_flow_rail(&peer->flow, rail).is_up;
    mgi_set_error("the test broke it");
    if (is_up)
        mgi_rail_close(peer->flow.rails[rail].rail);
    mgi_proxy_unlock(net->service.proxy);
    mgi_message_thread_wake(messenger->thread);
    return is_up;
}

#endif
