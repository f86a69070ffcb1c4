/*
 * The first loss of a rank, which is the likely cause of all later failures.
 *
 * An application may exit as soon as it learns of a loss, and then seems to be the cause itself. So
 * a rank tells all others before its application, also if it has only heard of the loss.
 */
#include "bootstrap/peer.h"

#include <string.h>

/* The lock is held while sending, so that no other thread reports the loss before that is done. */
void mgi_peers_note_loss(mgi_peers_t *peers, int rank, const char *why)
{
    loss_t *first = &peers->first_loss;
    pthread_mutex_lock(&peers->lock);
    if (!*first->why && rank != peers->peer_table->rank) {
        first->rank = (uint32_t)rank;
        mgi_copy_printable(first->why, sizeof(first->why), why, strlen(why));
        const mgi_frame_t frame = {MGI_OP_FIRST_LOSS, (char *)&first->rank, sizeof(first->rank)};
        EACH_PEER (peer, peers) {
            if (peer->rank != rank)
                mgi_control_send(peer, frame, first->why, strlen(first->why));
        }
    }
    pthread_mutex_unlock(&peers->lock);
}

mgi_status_t mgi_peer_take_first_loss(peer_t *peer, mgi_frame_t frame)
{
    uint32_t rank;
    if (frame.bytes <= sizeof(rank) || !frame.body[sizeof(rank)])
        return mgi_fail(MGI_ERR_CORRUPT, "a report of a loss is cut short");
    memcpy(&rank, frame.body, sizeof(rank));
    if (rank >= (uint32_t)peer->owner->peer_table->rank_count)
        return mgi_fail(MGI_ERR_CORRUPT, "a report of a loss names the unknown rank %u", rank);
    mgi_copy_printable(peer->first_loss, sizeof(peer->first_loss), frame.body + sizeof(rank),
                       frame.bytes - sizeof(rank));
    mgi_peers_note_loss(peer->owner, (int)rank, peer->first_loss);
    return MGI_OK;
}

int mgi_peers_first_lost(mgi_peers_t *peers)
{
    if (!peers)
        return -1;
    pthread_mutex_lock(&peers->lock);
    const int rank = *peers->first_loss.why ? (int)peers->first_loss.rank : -1;
    pthread_mutex_unlock(&peers->lock);
    return rank;
}

void mgi_peers_blame_loss(mgi_peers_t *peers, int rank)
{
    const int lost = mgi_peers_first_lost(peers);
    if (lost >= 0 && lost != rank)
        mgi_set_error("%s; then %s", peers->first_loss.why, mgi_last_error());
}
