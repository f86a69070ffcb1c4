/* Steps that each end in a vote: agreeing on the options, planning, dialling, and connecting. */
#include "channel/meeting.h"

#include "base/numbers.h"
#include "base/thread.h"
#include "channel/ballot.h"
#include "channel/fabric_swap.h"
#include "channel/network.h"
#include "channel/proposals.h"
#include "channel/remotes.h"

#include <mgi/hash.h>

#include <string.h>

#define MAPPED (MGI_TRANSPORT_BIT(IPC) | MGI_TRANSPORT_BIT(SHM))

enum { LANES, SLOT_BYTES, SLOT_COUNT, CELL_COUNT, STREAMS, SIZE_COUNT };

typedef struct vote {
    uint64_t roles, paths; /* Digests. */
    uint32_t most_rails;
    uint32_t sketches; /* How many it proposes. */
    uint32_t is_cramped;
    uint32_t has_rails, mode;
    uint32_t sizes[SIZE_COUNT];
} vote_t;

typedef struct meeting {
    mgi_pool_t pool;
    mgi_channel_t *channel;
    mgi_blueprint_t *blueprint;
    mgi_roster_t *roster;
    const mgi_directory_t *directory;
    mgi_ballot_t ballot;
    vote_t *own;

    mgi_routes_t *routes;
    mgi_caution_t *caution;
    mgi_fabric_swap_t fabric;

    /* By rank. */
    bool *is_mapped;
    int *sockets;
    uint8_t *modes;
} meeting_t;

static const vote_t *vote_of(const meeting_t *self, int rank)
{
    return mgi_ballot_facts(&self->ballot, rank);
}

static mgi_status_t vote(meeting_t *self, mgi_status_t status)
{
    status = mgi_ballot_vote(&self->ballot, status);
    for (int rank = 0; rank < self->directory->rank_count; rank++)
        self->caution->is_cramped |= vote_of(self, rank)->is_cramped != 0;
    return status;
}

static void take_most_rails(const meeting_t *self)
{
    for (int rank = 0; rank < self->directory->rank_count; rank++)
        self->blueprint->most_rails = (uint32_t)mgi_most(
            self->blueprint->most_rails, mgi_least(vote_of(self, rank)->most_rails, MGI_MAX_RAILS));
}

static mgi_status_t agree(meeting_t *self, mgi_status_t status)
{
    mgi_blueprint_t *blueprint = self->blueprint;
    self->own->most_rails = blueprint->most_rails;
    if (status == MGI_OK)
        status = mgi_routes_take_given(self->routes, blueprint);
    if (status == MGI_OK) {
        self->own->roles =
            mgi_hash_bytes(blueprint->roles, (size_t)self->roster->size * sizeof(mgi_role_t));
        self->own->paths = mgi_digest_paths(blueprint, self->routes);
    }
    MGI_TRY(vote(self, status));

    for (int rank = 0; rank < self->directory->rank_count; rank++) {
        const vote_t *theirs = vote_of(self, rank);
        if (theirs->roles != self->own->roles || theirs->paths != self->own->paths)
            return mgi_fail(
                MGI_ERR_INVALID, "rank %d gave %s; give all ranks the same", rank,
                theirs->roles != self->own->roles
                    ? "other sources or destinations"
                    : "another plan, paths, ordered or copy_engine (MGI_PLAN_FILE, MGI_PATHS, "
                      "MGI_ORDERED or MGI_COPY_ENGINE)");
    }
    take_most_rails(self);
    self->channel->number = mgi_ballot_take_number(&self->ballot);
    return MGI_OK;
}

/* Each rank has fitted the rings to its own budget, so the least of each size fits all. */
static mgi_status_t agree_on_sizes(meeting_t *self, mgi_status_t status)
{
    mgi_shape_t *shape = &self->blueprint->shape;
    uint32_t *const sizes[SIZE_COUNT] = {&shape->lanes, &shape->slot_bytes, &shape->slot_count,
                                         &shape->cell_count, &self->blueprint->streams};
    for (int i = 0; i < SIZE_COUNT; i++)
        self->own->sizes[i] = *sizes[i];
    MGI_TRY(vote(self, status));
    for (int rank = 0; rank < self->directory->rank_count; rank++) {
        const uint32_t *theirs = vote_of(self, rank)->sizes;
        for (int i = 0; i < SIZE_COUNT; i++)
            *sizes[i] = theirs[i] && theirs[i] < *sizes[i] ? theirs[i] : *sizes[i];
    }
    mgi_blueprint_measure(self->blueprint);
    return MGI_OK;
}

static mgi_status_t propose(meeting_t *self, mgi_proposals_t *own)
{
    MGI_TRY(mgi_routes_ask(self->routes, self->blueprint, self->channel->number));
    if (!self->caution->is_cramped)
        MGI_TRY(mgi_propose(self->blueprint, self->routes, own));
    self->own->sketches = own->sketches.count;
    self->own->most_rails = self->blueprint->most_rails;
    return mgi_blueprint_fit(self->blueprint);
}

/* Every rank brings as many bytes: its sketches, padded to the most. */
static mgi_status_t pool_proposals(meeting_t *self, const mgi_proposals_t *own, size_t most,
                                   mgi_proposals_t *all)
{
    const size_t count = (size_t)self->directory->rank_count;
    mgi_sketch_t *gathered;
    MGI_TRY(mgi_pool_new(&self->pool, gathered, (count + 1) * most));
    mgi_sketch_t *brought = gathered + count * most;
    if (own->sketches.count)
        memcpy(brought, own->sketches.items, own->sketches.count * sizeof(mgi_sketch_t));
    MGI_TRY(mgi_ballot_gather(&self->ballot, brought, most * sizeof(mgi_sketch_t), gathered));
    for (int rank = 0; rank < (int)count; rank++, gathered += most) {
        for (uint32_t i = 0; i < vote_of(self, rank)->sketches; i++)
            MGI_TRY(mgi_list_push(&self->pool, &all->sketches, gathered[i]));
    }
    return MGI_OK;
}

/*
 * A source learns its paths from the plan. Other ranks of its host that are on them learn from the
 * source; one that relays over the network needs to know nothing.
 */
static mgi_status_t plan(meeting_t *self)
{
    const uint32_t rails_before = self->blueprint->most_rails;
    mgi_proposals_t own = {0}, all = {0};
    uint32_t most_sketches = 0;
    MGI_TRY(agree_on_sizes(self, propose(self, &own)));
    take_most_rails(self);
    for (int rank = 0; rank < self->directory->rank_count; rank++)
        most_sketches = (uint32_t)mgi_most(most_sketches, vote_of(self, rank)->sketches);
    if (most_sketches == 0)
        return self->blueprint->most_rails == rails_before
                   ? MGI_OK
                   : agree_on_sizes(self, mgi_blueprint_fit(self->blueprint));
    MGI_TRY(pool_proposals(self, &own, most_sketches, &all));
    const mgi_status_t status = mgi_adopt(self->blueprint, &all);
    self->own->is_cramped = status == MGI_AGAIN;
    return agree_on_sizes(self, status);
}

/* Memory that cannot be shared, like a socket that cannot be reached, rules mapping out. */
static mgi_status_t allocate(meeting_t *self)
{
    const mgi_status_t status = mgi_channel_add_members(self->channel, self->routes);
    for (int rank = 0; rank < self->directory->rank_count; rank++) {
        self->is_mapped[rank] = rank != self->directory->rank &&
                                (mgi_blueprint_transports_to(self->blueprint, rank) & MAPPED);
        if (status == MGI_ERR_NO_ROUTE && self->is_mapped[rank])
            mgi_ballot_refuse(&self->ballot, rank, MAPPED);
    }
    return mgi_ballot_has_refused(&self->ballot) ? MGI_OK : status;
}

static mgi_status_t dial(meeting_t *self)
{
    MGI_TRY(allocate(self));
    if (mgi_ballot_has_refused(&self->ballot))
        return MGI_OK;
    MGI_TRY(mgi_fabric_swap_prepare(&self->fabric, &self->pool, self->channel, &self->ballot));
    MGI_TRY(mgi_remotes_open(self->channel));
    MGI_TRY(mgi_network_open(self->channel, self->caution));
    for (int rank = self->directory->rank; rank--;) {
        if (self->is_mapped[rank] &&
            mgi_peers_dial(self->roster->peers, rank, self->channel->number,
                           &self->sockets[rank]) != MGI_OK)
            mgi_ballot_refuse(&self->ballot, rank, MAPPED);
    }
    return MGI_OK;
}

/* Ranks that use the network are all zero-copy, or none is. */
static mgi_status_t dial_and_agree(meeting_t *self)
{
    self->own->has_rails = self->blueprint->has_staged_links;
    self->own->mode = mgi_network_mode(self->blueprint);
    MGI_TRY(vote(self, dial(self)));
    bool has_zero_copy = false;
    int other = -1;
    for (int rank = self->directory->rank_count; rank--;) {
        const vote_t *theirs = vote_of(self, rank);
        self->modes[rank] = (uint8_t)(theirs->mode % MGI_MODE_COUNT);
        has_zero_copy |= theirs->mode == MGI_MODE_ZERO_COPY;
        other = theirs->has_rails && theirs->mode != MGI_MODE_ZERO_COPY ? rank : other;
    }
    return has_zero_copy && other >= 0 ? mgi_network_give_up_zero_copy(self->caution, other)
                                       : MGI_OK;
}

static mgi_status_t map_rank(meeting_t *self, int rank)
{
    /* The other side may first have to serve every rank below this one. */
    const mgi_patience_t patience = {
        mgi_after_ms(mgi_now(), self->roster->settings.values[MGI_SETTING_HEARTBEAT_MS]), -1};
    uint32_t refused = 0;
    if (rank > self->directory->rank)
        MGI_TRY(mgi_peers_answer(self->roster->peers, rank, self->channel->number,
                                 &self->sockets[rank]));
    if (mgi_swap_homes(self->channel, rank, self->sockets[rank], patience, &refused) != MGI_OK) {
        mgi_blame_rank(self->directory, rank, "was lost");
        return MGI_ERR_PEER;
    }
    if (refused)
        mgi_ballot_refuse(&self->ballot, rank, refused);
    mgi_close(&self->sockets[rank]);
    return MGI_OK;
}

static mgi_status_t connect_rails(meeting_t *self)
{
    int rank;
    const mgi_status_t status = mgi_network_connect(self->channel, self->modes, &rank);
    if (status == MGI_OK || rank < 0)
        return status;
    MGI_TRY(mgi_peers_check(self->roster->peers, MGI_EVERY));
    if (status == MGI_ERR_NO_ROUTE) {
        mgi_ballot_refuse(&self->ballot, rank, MGI_TRANSPORT_BIT(UCX));
        return MGI_OK;
    }
    mgi_set_error("%s; check that it runs, and MGI_NETWORK_IFACES and firewalls", mgi_last_error());
    mgi_blame_rank(self->directory, rank, "cannot be reached");
    return status;
}

/*
 * All gather, and then connect their rails, which touch no ring before a transfer. Then every rank
 * goes through the others in rising order, so no ring of them can wait for each other.
 */
static mgi_status_t connect_all(meeting_t *self)
{
    MGI_TRY(mgi_fabric_swap_gather(&self->fabric));
    MGI_TRY(connect_rails(self));
    for (int rank = 0; rank < self->directory->rank_count; rank++) {
        if (self->is_mapped[rank])
            MGI_TRY(map_rank(self, rank));
    }
    mgi_fabric_swap_map(&self->fabric);
    return mgi_ballot_has_refused(&self->ballot)
               ? MGI_OK
               : mgi_channel_complete(self->channel, self->routes);
}

static mgi_status_t meet(meeting_t *self, mgi_status_t drawn)
{
    const size_t count = (size_t)self->directory->rank_count;
    MGI_TRY(mgi_ballot_open(&self->pool, &self->ballot, self->roster, sizeof(vote_t)));
    MGI_TRY(mgi_pool_new(&self->pool, self->is_mapped, count));
    MGI_TRY(mgi_pool_new(&self->pool, self->sockets, count));
    MGI_TRY(mgi_pool_new(&self->pool, self->modes, count));
    memset(self->sockets, 0xff, count * sizeof(*self->sockets));
    self->own = mgi_ballot_facts(&self->ballot, MGI_EVERY);

    MGI_TRY(agree(self, drawn));
    MGI_TRY(plan(self));
    mgi_status_t status = dial_and_agree(self);
    const bool connects = status == MGI_OK;
    if (connects)
        status = connect_all(self);
    for (size_t rank = 0; rank < count; rank++)
        mgi_close(&self->sockets[rank]);
    mgi_peers_hang_up(self->roster->peers);
    MGI_TRY(connects && !self->roster->collective.has_ended ? vote(self, status) : status);
    self->channel->remotes->is_open = true;
    return MGI_OK;
}

mgi_status_t mgi_meet(mgi_channel_t *channel, mgi_roster_t *roster, mgi_routes_t *routes,
                      mgi_caution_t *caution, mgi_status_t drawn)
{
    meeting_t self = {.channel = channel,
                      .blueprint = &channel->blueprint,
                      .roster = roster,
                      .directory = &roster->directory,
                      .routes = routes,
                      .caution = caution};
    const mgi_status_t status = meet(&self, drawn);
    mgi_pool_release(&self.pool);
    return status;
}
