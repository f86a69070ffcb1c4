/* A collective step that ends alike on every rank, whichever of them failed. */
#ifndef MGI_CHANNEL_AGREEMENT_H
#define MGI_CHANNEL_AGREEMENT_H

#include "channel/comm.h"

typedef struct mgi_agreement {
    mgi_comm_t *comm;
    uint64_t shortages; /* Of descriptors, before the step. */
    size_t vote_bytes, data_bytes;
    char *votes; /* By rank, and then the one that this rank is about to cast. */
} mgi_agreement_t;

/* Each vote carries `data_bytes` of the caller's, which start as zeros. */
mgi_status_t mgi_agreement_open(mgi_pool_t *pool, mgi_agreement_t *agreement, mgi_comm_t *comm,
                                size_t data_bytes);

/* Those of a rank's last vote; with MGI_EVERY, those of this rank's next. */
void *mgi_agreement_data(const mgi_agreement_t *agreement, int rank);

/* Rules transports to a rank out, for good. The last error says why. */
void mgi_agreement_refuse(const mgi_agreement_t *agreement, int rank, uint32_t transports);
bool mgi_agreement_has_refused(const mgi_agreement_t *agreement);

/* Gives the gravest status of all, with its error. MGI_AGAIN means: start again. */
mgi_status_t mgi_agreement_vote(const mgi_agreement_t *agreement, mgi_status_t status);

/* A step that cannot fail on one rank alone. `own` lies outside `all`. */
mgi_status_t mgi_agreement_gather(const mgi_agreement_t *agreement, const void *own, size_t bytes,
                                  void *all);

/* After the first vote: takes a channel number that no rank has used. */
uint32_t mgi_agreement_take_number(const mgi_agreement_t *agreement);

#endif
