/* Finds the parts of an endpoint's workspace. */
#include "message/messenger.h"

char *mgi_workspace_of(const mgi_messenger_t *self, int endpoint)
{
    const mgi_peer_table_t *peer_table = &self->comm->peer_table;
    const int rank = peer_table->rank_of[endpoint];
    return self->peers[rank].memory +
           (size_t)(endpoint - peer_table->ranks[rank].first_endpoint) * self->workspace_bytes;
}

char *mgi_shared_of(const mgi_messenger_t *self, int endpoint)
{
    return mgi_workspace_of(self, endpoint) + self->workspace_bytes - self->needs.shared_bytes;
}

copy_t *mgi_copy_of(const mgi_messenger_t *self, int endpoint, uint32_t copy)
{
    return (copy_t *)(mgi_workspace_of(self, endpoint) + MGI_RING_HEAD_BYTES +
                      (copy - 1) * self->copy_bytes);
}

/* A ring is in its reader's workspace. If the reader is remote, the writer has a copy too. */
ring_header_t *mgi_ring_header_of(const mgi_messenger_t *self, int source, int destination)
{
    const bool is_out =
        self->peers[self->comm->peer_table.rank_of[destination]].kind == PEER_REMOTE;
    char *rings =
        (char *)mgi_copy_of(self, is_out ? source : destination, (uint32_t)self->copy_count + 1);
    return (ring_header_t *)(rings + (size_t)(is_out ? self->comm->size + destination : source) *
                                         (MGI_RING_HEAD_BYTES + self->ring_bytes));
}

void mgi_control_block_add_writer(control_block_t *control_block, int writer)
{
    const uint64_t bit = UINT64_C(1) << writer % 64;
    if (!(control_block->writers[writer / 64] & bit)) {
        control_block->writers[writer / 64] |= bit;
        control_block->writer_changes++;
    }
}
