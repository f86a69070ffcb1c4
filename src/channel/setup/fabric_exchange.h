/*
 * Ranks of one NVLink domain exchange handles to their members' rings. They share no local socket,
 * but a fabric handle is plain bytes, so one all-gather is enough.
 */
#ifndef MGI_CHANNEL_SETUP_FABRIC_EXCHANGE_H
#define MGI_CHANNEL_SETUP_FABRIC_EXCHANGE_H

#include "channel/agreement.h"
#include "channel/channel.h"

/* Zero-initialise it. */
typedef struct mgi_fabric_exchange {
    mgi_channel_t *channel;
    const mgi_agreement_t *agreement;
    uint32_t *domain_index; /* By endpoint: its number among those of its domain. */
    size_t record_bytes, rank_bytes;
    char *records; /* By rank, and then this rank's own; NULL if no link is over the fabric. */
} mgi_fabric_exchange_t;

/* Exports this rank's workspaces. On failure, refuses the fabric transport in the agreement. */
mgi_status_t mgi_fabric_exchange_prepare(mgi_fabric_exchange_t *exchange, mgi_pool_t *pool,
                                         mgi_channel_t *channel, const mgi_agreement_t *agreement);

/* Collective. Every rank must have prepared. */
mgi_status_t mgi_fabric_exchange_gather(const mgi_fabric_exchange_t *exchange);

/*
 * Maps other ranks' workspaces, and completes the links. On failure, refuses the fabric to that
 * rank.
 */
void mgi_fabric_exchange_map(const mgi_fabric_exchange_t *exchange);

#endif
