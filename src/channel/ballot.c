#include "channel/ballot.h"

#include "base/numbers.h"
#include "base/thread.h"

#include <stdio.h>
#include <string.h>

/* The facts follow it, and then a mask of refused transports for each rank. */
typedef struct vote {
    int32_t status; /* MGI_AGAIN with refusals. */
    uint32_t last_channel;
    char why[504];
} vote_t;

static vote_t *vote_of(const mgi_ballot_t *ballot, int rank)
{
    const int place = rank == MGI_EVERY ? ballot->roster->directory.rank_count : rank;
    return (vote_t *)(ballot->votes + (size_t)place * ballot->vote_bytes);
}

void *mgi_ballot_facts(const mgi_ballot_t *ballot, int rank)
{
    return vote_of(ballot, rank) + 1;
}

static uint8_t *refusals_of(const mgi_ballot_t *ballot, int rank)
{
    return (uint8_t *)mgi_ballot_facts(ballot, rank) + ballot->fact_bytes;
}

mgi_status_t mgi_ballot_open(mgi_pool_t *pool, mgi_ballot_t *ballot, mgi_roster_t *roster,
                             size_t fact_bytes)
{
    const size_t count = (size_t)roster->directory.rank_count;
    *ballot =
        (mgi_ballot_t){roster, mgi_shortage_count(),
                       mgi_round_up(sizeof(vote_t) + fact_bytes + count, 8), fact_bytes, NULL};
    MGI_TRY(mgi_pool_new(pool, ballot->votes, (count + 1) * ballot->vote_bytes));
    vote_of(ballot, MGI_EVERY)->last_channel = roster->last_channel;
    return MGI_OK;
}

void mgi_ballot_refuse(const mgi_ballot_t *ballot, int rank, uint32_t transports)
{
    vote_t *own = vote_of(ballot, MGI_EVERY);
    refusals_of(ballot, MGI_EVERY)[rank] |= (uint8_t)transports;
    if (own->status == MGI_OK)
        snprintf(own->why, sizeof(own->why), "%s to rank %d failed: %.400s",
                 mgi_transport_name((mgi_transport_t)(31 - __builtin_clz(transports))), rank,
                 mgi_last_error());
    own->status = MGI_AGAIN;
}

bool mgi_ballot_has_refused(const mgi_ballot_t *ballot)
{
    return vote_of(ballot, MGI_EVERY)->status == MGI_AGAIN;
}

mgi_status_t mgi_ballot_gather(const mgi_ballot_t *ballot, const void *own, size_t bytes, void *all)
{
    return mgi_collective_gather(&ballot->roster->collective, own, bytes, all);
}

/* A rank that fails makes its partners' sockets close, so any other error comes before those. */
static int gravity(const vote_t *vote)
{
    return vote->status == MGI_OK         ? 0
           : vote->status == MGI_AGAIN    ? 1
           : vote->status == MGI_ERR_PEER ? 2
                                          : 3;
}

static void note_refusals(const mgi_ballot_t *ballot, int rank)
{
    mgi_roster_t *roster = ballot->roster;
    const int count = roster->directory.rank_count;
    const uint8_t *refusals = refusals_of(ballot, rank);
    const vote_t *vote = vote_of(ballot, rank);
    uint32_t all = 0;
    for (int other = 0; other < count; other++) {
        if (refusals[other]) {
            roster->refusals[rank * count + other] |= refusals[other];
            roster->refusals[other * count + rank] |= refusals[other];
            all |= refusals[other];
        }
    }
    if (all & MGI_TRANSPORT_BIT(UCX))
        mgi_copy_printable(roster->why_no_ucx, sizeof(roster->why_no_ucx), vote->why,
                           strnlen(vote->why, sizeof(vote->why)));
}

static mgi_status_t cast(const mgi_ballot_t *ballot, mgi_status_t status)
{
    const mgi_roster_t *roster = ballot->roster;
    const int count = roster->directory.rank_count;
    vote_t *own = vote_of(ballot, MGI_EVERY);
    if (mgi_shortage_check(ballot->shortages) != MGI_OK)
        status = MGI_ERR_SYSTEM;
    if (status != MGI_OK) {
        own->status = status;
        snprintf(own->why, sizeof(own->why), "%s", mgi_last_error());
    }
    MGI_TRY(mgi_ballot_gather(ballot, own, ballot->vote_bytes, ballot->votes));
    if (!roster->peers)
        return status;
    int worst = roster->directory.rank;
    for (int rank = 0; rank < count; rank++) {
        worst = gravity(vote_of(ballot, rank)) > gravity(vote_of(ballot, worst)) ? rank : worst;
        note_refusals(ballot, rank);
    }
    const vote_t *verdict = vote_of(ballot, worst);
    if (verdict->status == MGI_OK)
        return MGI_OK;
    mgi_error_body_t error = {verdict->status, ""};
    memcpy(error.text, verdict->why, sizeof(verdict->why));
    status = mgi_frame_error((mgi_frame_t){MGI_OP_ERROR, (char *)&error, sizeof(error)});
    if (worst != roster->directory.rank)
        mgi_blame_rank(&roster->directory, worst, "");
    return status;
}

/* A rank may run out of descriptors after it has voted, while it answers another's call. */
mgi_status_t mgi_ballot_vote(const mgi_ballot_t *ballot, mgi_status_t status)
{
    const mgi_status_t verdict = cast(ballot, status);
    const bool may_hide_shortage = (verdict == MGI_AGAIN || verdict == MGI_ERR_PEER) &&
                                   ballot->roster->peers && !ballot->roster->collective.has_ended;
    if (!may_hide_shortage)
        return verdict;
    mgi_text_t cause;
    mgi_error_save(&cause);
    const mgi_status_t second = cast(ballot, MGI_OK);
    return second == MGI_ERR_SYSTEM || ballot->roster->collective.has_ended
               ? second
               : mgi_fail(verdict, "%s", cause.data);
}

uint32_t mgi_ballot_take_number(const mgi_ballot_t *ballot)
{
    mgi_roster_t *roster = ballot->roster;
    for (int rank = 0; rank < roster->directory.rank_count; rank++) {
        if (vote_of(ballot, rank)->last_channel >= roster->last_channel)
            roster->last_channel = vote_of(ballot, rank)->last_channel + 1;
    }
    return roster->last_channel;
}
