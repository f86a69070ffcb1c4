/* A collective step that returns the same status on every rank, whichever rank failed. */
#ifndef MGI_CHANNEL_AGREEMENT_H
#define MGI_CHANNEL_AGREEMENT_H

#include "channel/comm.h"

typedef struct mgi_agreement {
    mgi_comm_t *comm;
    uint64_t shortages; /* mgi_shortage_count() before the step. */
    size_t vote_bytes, data_bytes;
    char *votes; /* One for each rank, followed by this rank's next vote. */
} mgi_agreement_t;

/* Each vote carries `data_bytes` of caller data, initially zero. */
mgi_status_t mgi_agreement_open(mgi_pool_t *pool, mgi_agreement_t *agreement, mgi_comm_t *comm,
                                size_t data_bytes);

/* Returns the data of a rank's last vote; with MGI_EVERY, of this rank's next vote. */
void *mgi_agreement_data(const mgi_agreement_t *agreement, int rank);

/* Permanently disables a mask of transports to `rank`. The last error is the reason. */
void mgi_agreement_refuse(const mgi_agreement_t *agreement, int rank, uint32_t transports);
bool mgi_agreement_has_refused(const mgi_agreement_t *agreement);

/* Returns the most severe status of any rank, and sets its error. On MGI_AGAIN, start over. */
mgi_status_t mgi_agreement_vote(const mgi_agreement_t *agreement, mgi_status_t status);

/* An all-gather, for steps that cannot fail on one rank alone. `own` must not overlap `all`. */
mgi_status_t mgi_agreement_gather(const mgi_agreement_t *agreement, const void *own, size_t bytes,
                                  void *all);

/* Reserves a channel number that no rank has used. Call it after the first vote. */
uint32_t mgi_agreement_reserve_number(const mgi_agreement_t *agreement);

#endif
