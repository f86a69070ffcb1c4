#include "channel/agreement.h"

#include "base/numbers.h"
#include "base/thread.h"

#include <stdio.h>
#include <string.h>

/* Followed by the caller's data, and then by a mask of refused transports for each rank. */
typedef struct vote {
    int32_t status; /* MGI_AGAIN if the rank has refused a transport. */
    uint32_t last_channel;
    char why[504];
} vote_t;

static vote_t *vote_of(const mgi_agreement_t *agreement, int rank)
{
    const int index = rank == MGI_EVERY ? agreement->comm->peer_table.rank_count : rank;
    return (vote_t *)(agreement->votes + (size_t)index * agreement->vote_bytes);
}

void *mgi_agreement_data(const mgi_agreement_t *agreement, int rank)
{
    return vote_of(agreement, rank) + 1;
}

static uint8_t *refusals_of(const mgi_agreement_t *agreement, int rank)
{
    return (uint8_t *)mgi_agreement_data(agreement, rank) + agreement->data_bytes;
}

mgi_status_t mgi_agreement_open(mgi_pool_t *pool, mgi_agreement_t *agreement, mgi_comm_t *comm,
                                size_t data_bytes)
{
    const size_t count = (size_t)comm->peer_table.rank_count;
    *agreement =
        (mgi_agreement_t){comm, mgi_shortage_count(),
                          mgi_round_up(sizeof(vote_t) + data_bytes + count, 8), data_bytes, NULL};
    MGI_TRY(mgi_pool_new(pool, agreement->votes, (count + 1) * agreement->vote_bytes));
    vote_of(agreement, MGI_EVERY)->last_channel = comm->last_channel;
    return MGI_OK;
}

void mgi_agreement_refuse(const mgi_agreement_t *agreement, int rank, uint32_t transports)
{
    vote_t *own = vote_of(agreement, MGI_EVERY);
    refusals_of(agreement, MGI_EVERY)[rank] |= (uint8_t)transports;
    if (own->status == MGI_OK)
        snprintf(own->why, sizeof(own->why), "%s to rank %d failed: %.400s",
                 mgi_transport_name((mgi_transport_t)(31 - __builtin_clz(transports))), rank,
                 mgi_last_error());
    own->status = MGI_AGAIN;
}

bool mgi_agreement_has_refused(const mgi_agreement_t *agreement)
{
    return vote_of(agreement, MGI_EVERY)->status == MGI_AGAIN;
}

mgi_status_t mgi_agreement_gather(const mgi_agreement_t *agreement, const void *own, size_t bytes,
                                  void *all)
{
    return mgi_collective_gather(&agreement->comm->collective, own, bytes, all);
}

/* A failing rank causes MGI_ERR_PEER on its peers, so any other error is the likelier cause. */
static int severity(const vote_t *vote)
{
    return vote->status == MGI_OK         ? 0
           : vote->status == MGI_AGAIN    ? 1
           : vote->status == MGI_ERR_PEER ? 2
                                          : 3;
}

static void record_refusals(const mgi_agreement_t *agreement, int rank)
{
    mgi_comm_t *comm = agreement->comm;
    const int count = comm->peer_table.rank_count;
    const uint8_t *refusals = refusals_of(agreement, rank);
    const vote_t *vote = vote_of(agreement, rank);
    uint32_t all = 0;
    for (int other = 0; other < count; other++) {
        if (refusals[other]) {
            comm->refusals[rank * count + other] |= refusals[other];
            comm->refusals[other * count + rank] |= refusals[other];
            all |= refusals[other];
        }
    }
    if (all & MGI_TRANSPORT_BIT(UCX))
        mgi_copy_printable(comm->why_no_ucx, sizeof(comm->why_no_ucx), vote->why,
                           strnlen(vote->why, sizeof(vote->why)));
}

static mgi_status_t exchange_votes(const mgi_agreement_t *agreement, mgi_status_t status)
{
    const mgi_comm_t *comm = agreement->comm;
    const int count = comm->peer_table.rank_count;
    vote_t *own = vote_of(agreement, MGI_EVERY);
    if (mgi_shortage_check(agreement->shortages) != MGI_OK)
        status = MGI_ERR_SYSTEM;
    if (status != MGI_OK) {
        own->status = status;
        snprintf(own->why, sizeof(own->why), "%s", mgi_last_error());
    }
    MGI_TRY(mgi_agreement_gather(agreement, own, agreement->vote_bytes, agreement->votes));
    if (!comm->peers)
        return status;
    int worst = comm->peer_table.rank;
    for (int rank = 0; rank < count; rank++) {
        worst =
            severity(vote_of(agreement, rank)) > severity(vote_of(agreement, worst)) ? rank : worst;
        record_refusals(agreement, rank);
    }
    const vote_t *outcome = vote_of(agreement, worst);
    if (outcome->status == MGI_OK)
        return MGI_OK;
    mgi_error_body_t error = {outcome->status, ""};
    memcpy(error.text, outcome->why, sizeof(outcome->why));
    status = mgi_frame_error((mgi_frame_t){MGI_OP_ERROR, (char *)&error, sizeof(error)});
    if (worst != comm->peer_table.rank)
        mgi_blame_rank(&comm->peer_table, worst, "");
    return status;
}

/*
 * A rank may run out of file descriptors after it has voted, while it accepts a connection. A
 * second round of votes reveals that.
 */
mgi_status_t mgi_agreement_vote(const mgi_agreement_t *agreement, mgi_status_t status)
{
    const mgi_status_t outcome = exchange_votes(agreement, status);
    const bool may_hide_shortage = (outcome == MGI_AGAIN || outcome == MGI_ERR_PEER) &&
                                   agreement->comm->peers && !agreement->comm->collective.has_ended;
    if (!may_hide_shortage)
        return outcome;
    mgi_text_t cause;
    mgi_error_save(&cause);
    const mgi_status_t second = exchange_votes(agreement, MGI_OK);
    return second == MGI_ERR_SYSTEM || agreement->comm->collective.has_ended
               ? second
               : mgi_fail(outcome, "%s", cause.data);
}

uint32_t mgi_agreement_reserve_number(const mgi_agreement_t *agreement)
{
    mgi_comm_t *comm = agreement->comm;
    for (int rank = 0; rank < comm->peer_table.rank_count; rank++) {
        if (vote_of(agreement, rank)->last_channel >= comm->last_channel)
            comm->last_channel = vote_of(agreement, rank)->last_channel + 1;
    }
    return comm->last_channel;
}
