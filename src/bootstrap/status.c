/* Reports which ranks have left or were lost, and why. */
#include "bootstrap/peer.h"

const peer_t *mgi_peers_find(const mgi_peers_t *peers, peer_state_t state)
{
    EACH_PEER (peer, peers) {
        if (peer->state == state)
            return peer;
    }
    return NULL;
}

bool mgi_peers_is_gone(const mgi_peers_t *peers, int rank)
{
    return peers->peers[rank].state >= PEER_LEFT;
}

mgi_status_t mgi_peers_check(const mgi_peers_t *peers, int rank)
{
    const peer_t *gone = rank == MGI_EVERY                ? mgi_peers_find(peers, PEER_LOST)
                         : mgi_peers_is_gone(peers, rank) ? &peers->peers[rank]
                                                          : NULL;
    if (!gone && rank == MGI_EVERY)
        gone = mgi_peers_find(peers, PEER_LEFT);
    return gone ? mgi_fail(MGI_ERR_PEER, "%s", gone->why_gone) : MGI_OK;
}
