/* Records which ranks have left or were lost. Each mailbox then ends its links to them. */
#include "message/messenger.h"

#include <stdlib.h>

#define MAX_NOTICE_BYTES 400

/* The first status set for a rank is final. `why` may be NULL. */
static void set_peer_status(mgi_messenger_t *self, int rank, mgi_status_t status, const char *why)
{
    peer_t *peer = &self->peers[rank];
    pthread_mutex_lock(&self->status_lock);
    if (peer->status == MGI_OK) {
        peer->why_gone = why ? strdup(why) : NULL;
        peer->status = status;
        self->status_changes++;
    }
    pthread_mutex_unlock(&self->status_lock);
    mgi_message_thread_wake(self->thread);
}

void mgi_messenger_disconnect(mgi_messenger_t *self, int rank)
{
    const char *why = mgi_last_error();
    if (self->peers[rank].status != MGI_OK)
        return;
    set_peer_status(self, rank, MGI_ERR_PEER, why);
    if (rank != self->comm->peer_table.rank)
        mgi_peers_notify(self->comm->peers, rank, self->number, why,
                         mgi_min(strlen(why), MAX_NOTICE_BYTES));
}

mgi_status_t mgi_messenger_check_peer(const peer_t *peer)
{
    const mgi_status_t status = peer->status;
    return status < 0 ? mgi_fail(status, "%s", peer->why_gone ? peer->why_gone : "a rank was lost")
                      : MGI_OK;
}

mgi_status_t mgi_messenger_check(const mgi_messenger_t *self)
{
    for (int rank = 0; self->status_changes && rank < self->comm->peer_table.rank_count; rank++)
        MGI_TRY(mgi_messenger_check_peer(&self->peers[rank]));
    return MGI_OK;
}

/*
 * An empty notice means that the rank has destroyed its messenger. Any other says why the rank has
 * disconnected this one.
 */
static void on_notice(void *context, int rank, const void *notice, size_t bytes)
{
    mgi_messenger_t *self = context;
    char why[MAX_NOTICE_BYTES + 1];
    mgi_copy_printable(why, sizeof(why), notice, bytes);
    mgi_set_error("%s", why);
    mgi_blame_rank(&self->comm->peer_table, rank, "has given this one up");
    set_peer_status(self, rank, bytes ? MGI_ERR_PEER : MGI_END, bytes ? mgi_last_error() : NULL);
}

static void on_loss(void *context, int rank)
{
    mgi_messenger_t *self = context;
    if (mgi_peers_check(self->comm->peers, rank) != MGI_OK)
        set_peer_status(self, rank, MGI_ERR_PEER, mgi_last_error());
}

void mgi_messenger_listen(mgi_messenger_t *self)
{
    self->listener = (mgi_listener_t){NULL, self->number, on_notice, on_loss, self};
    if (self->comm->peers)
        mgi_peers_add_listener(self->comm->peers, &self->listener);
}
