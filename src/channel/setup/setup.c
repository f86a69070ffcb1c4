/*
 * Collective set-up. Each step ends in a vote: agree on options, plan, allocate and dial, connect.
 */
#include "channel/setup/setup.h"

#include "base/numbers.h"
#include "base/thread.h"
#include "channel/agreement.h"
#include "channel/run/remotes.h"
#include "channel/setup/budget.h"
#include "channel/setup/fabric_exchange.h"
#include "channel/setup/members.h"
#include "channel/setup/network.h"
#include "channel/setup/path_requests.h"

#include <mgi/hash.h>

#include <string.h>

#define MAPPED (MGI_TRANSPORT_BIT(IPC) | MGI_TRANSPORT_BIT(SHM))

enum { LANES, SLOT_BYTES, SLOT_COUNT, LARGE_SLOT_COUNT, STREAMS, SIZE_COUNT };

typedef struct vote {
    uint64_t roles, paths; /* Digests. */
    uint32_t max_rails;
    uint32_t request_count; /* How many indirect paths the rank requests. */
    uint32_t is_over_budget;
    uint32_t has_rails, mode;
    uint32_t sizes[SIZE_COUNT];
} vote_t;

typedef struct setup {
    mgi_pool_t pool;
    mgi_channel_t *channel;
    mgi_channel_config_t *config;
    mgi_comm_t *comm;
    const mgi_peer_table_t *peer_table;
    mgi_agreement_t agreement;
    vote_t *own;

    mgi_routes_t *routes;
    mgi_retry_state_t *retry_state;
    mgi_fabric_exchange_t fabric;

    /* By rank. */
    bool *is_mapped;
    int *sockets;
    uint8_t *modes;
} setup_t;

static const vote_t *vote_of(const setup_t *self, int rank)
{
    return mgi_agreement_data(&self->agreement, rank);
}

static mgi_status_t vote(setup_t *self, mgi_status_t status)
{
    status = mgi_agreement_vote(&self->agreement, status);
    for (int rank = 0; rank < self->peer_table->rank_count; rank++)
        self->retry_state->is_over_budget |= vote_of(self, rank)->is_over_budget != 0;
    return status;
}

static void update_max_rails(const setup_t *self)
{
    for (int rank = 0; rank < self->peer_table->rank_count; rank++)
        self->config->max_rails = (uint32_t)mgi_max(
            self->config->max_rails, mgi_min(vote_of(self, rank)->max_rails, MGI_MAX_RAILS));
}

static mgi_status_t agree_on_options(setup_t *self, mgi_status_t status)
{
    mgi_channel_config_t *config = self->config;
    self->own->max_rails = config->max_rails;
    if (status == MGI_OK)
        status = mgi_routes_load_given(self->routes, config);
    if (status == MGI_OK) {
        self->own->roles =
            mgi_hash_bytes(config->roles, (size_t)self->comm->size * sizeof(mgi_role_t));
        self->own->paths = mgi_digest_paths(config, self->routes);
    }
    MGI_TRY(vote(self, status));

    for (int rank = 0; rank < self->peer_table->rank_count; rank++) {
        const vote_t *theirs = vote_of(self, rank);
        if (theirs->roles != self->own->roles || theirs->paths != self->own->paths)
            return mgi_fail(
                MGI_ERR_INVALID, "rank %d gave %s; give all ranks the same", rank,
                theirs->roles != self->own->roles
                    ? "other sources or destinations"
                    : "another plan, paths, ordered or copy_engine (MGI_PLAN_FILE, MGI_PATHS, "
                      "MGI_ORDERED or MGI_COPY_ENGINE)");
    }
    update_max_rails(self);
    self->channel->number = mgi_agreement_reserve_number(&self->agreement);
    return MGI_OK;
}

/* Each rank has fitted the rings to its own budget, so the minimum of each size fits all. */
static mgi_status_t agree_on_sizes(setup_t *self, mgi_status_t status)
{
    mgi_shape_t *shape = &self->config->shape;
    uint32_t *const sizes[SIZE_COUNT] = {&shape->lanes, &shape->slot_bytes, &shape->slot_count,
                                         &shape->large_slot_count, &self->config->streams};
    for (int i = 0; i < SIZE_COUNT; i++)
        self->own->sizes[i] = *sizes[i];
    MGI_TRY(vote(self, status));
    for (int rank = 0; rank < self->peer_table->rank_count; rank++) {
        const uint32_t *theirs = vote_of(self, rank)->sizes;
        for (int i = 0; i < SIZE_COUNT; i++)
            *sizes[i] = theirs[i] && theirs[i] < *sizes[i] ? theirs[i] : *sizes[i];
    }
    mgi_config_measure(self->config);
    return MGI_OK;
}

static mgi_status_t request_paths(setup_t *self, mgi_path_requests_t *own)
{
    MGI_TRY(mgi_routes_request(self->routes, self->config, self->channel->number));
    if (!self->retry_state->is_over_budget)
        MGI_TRY(mgi_request_paths(self->config, self->routes, own));
    self->own->request_count = own->descs.count;
    self->own->max_rails = self->config->max_rails;
    return mgi_config_fit(self->config);
}

/* Every rank contributes `most` descriptors, padded if it has fewer. */
static mgi_status_t gather_path_requests(setup_t *self, const mgi_path_requests_t *own, size_t most,
                                         mgi_path_requests_t *all)
{
    const size_t count = (size_t)self->peer_table->rank_count;
    mgi_path_desc_t *gathered;
    MGI_TRY(mgi_pool_new(&self->pool, gathered, (count + 1) * most));
    mgi_path_desc_t *own_padded = gathered + count * most;
    if (own->descs.count)
        memcpy(own_padded, own->descs.items, own->descs.count * sizeof(mgi_path_desc_t));
    MGI_TRY(mgi_agreement_gather(&self->agreement, own_padded, most * sizeof(mgi_path_desc_t),
                                 gathered));
    for (int rank = 0; rank < (int)count; rank++, gathered += most) {
        for (uint32_t i = 0; i < vote_of(self, rank)->request_count; i++)
            MGI_TRY(mgi_list_push(&self->pool, &all->descs, gathered[i]));
    }
    return MGI_OK;
}

/*
 * A source takes its paths from the plan, and sends them to the other ranks of its host. A rank
 * that relays over the network needs no set-up.
 */
static mgi_status_t plan(setup_t *self)
{
    const uint32_t rails_before = self->config->max_rails;
    mgi_path_requests_t own = {0}, all = {0};
    uint32_t max_requests = 0;
    MGI_TRY(agree_on_sizes(self, request_paths(self, &own)));
    update_max_rails(self);
    for (int rank = 0; rank < self->peer_table->rank_count; rank++)
        max_requests = (uint32_t)mgi_max(max_requests, vote_of(self, rank)->request_count);
    if (max_requests == 0)
        return self->config->max_rails == rails_before
                   ? MGI_OK
                   : agree_on_sizes(self, mgi_config_fit(self->config));
    MGI_TRY(gather_path_requests(self, &own, max_requests, &all));
    const mgi_status_t status = mgi_add_requested_paths(self->config, &all);
    self->own->is_over_budget = status == MGI_AGAIN;
    return agree_on_sizes(self, status);
}

/* If memory cannot be shared, the mapped transports are refused, as for an unreachable socket. */
static mgi_status_t allocate(setup_t *self)
{
    const mgi_status_t status = mgi_channel_add_members(self->channel, self->routes);
    for (int rank = 0; rank < self->peer_table->rank_count; rank++) {
        self->is_mapped[rank] = rank != self->peer_table->rank &&
                                (mgi_config_transports_to(self->config, rank) & MAPPED);
        if (status == MGI_ERR_NO_ROUTE && self->is_mapped[rank])
            mgi_agreement_refuse(&self->agreement, rank, MAPPED);
    }
    return mgi_agreement_has_refused(&self->agreement) ? MGI_OK : status;
}

static mgi_status_t open_and_dial(setup_t *self)
{
    MGI_TRY(allocate(self));
    if (mgi_agreement_has_refused(&self->agreement))
        return MGI_OK;
    MGI_TRY(
        mgi_fabric_exchange_prepare(&self->fabric, &self->pool, self->channel, &self->agreement));
    MGI_TRY(mgi_remotes_open(self->channel));
    MGI_TRY(mgi_network_open(self->channel, self->retry_state));
    for (int rank = self->peer_table->rank; rank--;) {
        if (self->is_mapped[rank] &&
            mgi_peers_connect_local(self->comm->peers, rank, self->channel->number,
                                    &self->sockets[rank]) != MGI_OK)
            mgi_agreement_refuse(&self->agreement, rank, MAPPED);
    }
    return MGI_OK;
}

/* Ranks that use the network are all zero-copy, or none is. */
static mgi_status_t open_and_agree(setup_t *self)
{
    self->own->has_rails = self->config->has_staged_links;
    self->own->mode = mgi_network_mode(self->config);
    MGI_TRY(vote(self, open_and_dial(self)));
    bool has_zero_copy = false;
    int other = -1;
    for (int rank = self->peer_table->rank_count; rank--;) {
        const vote_t *theirs = vote_of(self, rank);
        self->modes[rank] = (uint8_t)(theirs->mode % MGI_MODE_COUNT);
        has_zero_copy |= theirs->mode == MGI_MODE_ZERO_COPY;
        other = theirs->has_rails && theirs->mode != MGI_MODE_ZERO_COPY ? rank : other;
    }
    return has_zero_copy && other >= 0 ? mgi_network_give_up_zero_copy(self->retry_state, other)
                                       : MGI_OK;
}

static mgi_status_t map_rank(setup_t *self, int rank)
{
    /* The other side may first have to serve every rank below this one. */
    const mgi_wait_limit_t wait_limit = {
        mgi_after_ms(mgi_now(), self->comm->settings.values[MGI_SETTING_HEARTBEAT_MS]), -1};
    uint32_t refused = 0;
    if (rank > self->peer_table->rank)
        MGI_TRY(
            mgi_peers_accept(self->comm->peers, rank, self->channel->number, &self->sockets[rank]));
    if (mgi_exchange_workspaces(self->channel, rank, self->sockets[rank], wait_limit, &refused) !=
        MGI_OK) {
        mgi_blame_rank(self->peer_table, rank, "was lost");
        return MGI_ERR_PEER;
    }
    if (refused)
        mgi_agreement_refuse(&self->agreement, rank, refused);
    mgi_close(&self->sockets[rank]);
    return MGI_OK;
}

static mgi_status_t connect_rails(setup_t *self)
{
    int rank;
    const mgi_status_t status = mgi_network_connect(self->channel, self->modes, &rank);
    if (status == MGI_OK || rank < 0)
        return status;
    MGI_TRY(mgi_peers_check(self->comm->peers, MGI_EVERY));
    if (status == MGI_ERR_NO_ROUTE) {
        mgi_agreement_refuse(&self->agreement, rank, MGI_TRANSPORT_BIT(UCX));
        return MGI_OK;
    }
    mgi_set_error("%s; check that it runs, and MGI_NETWORK_IFACES and firewalls", mgi_last_error());
    mgi_blame_rank(self->peer_table, rank, "cannot be reached");
    return status;
}

/*
 * All ranks gather, and then connect their rails, which touch no ring before a transfer. Then each
 * rank maps the others in ascending order, so that no cycle of waits can form.
 */
static mgi_status_t connect_all(setup_t *self)
{
    MGI_TRY(mgi_fabric_exchange_gather(&self->fabric));
    MGI_TRY(connect_rails(self));
    for (int rank = 0; rank < self->peer_table->rank_count; rank++) {
        if (self->is_mapped[rank])
            MGI_TRY(map_rank(self, rank));
    }
    mgi_fabric_exchange_map(&self->fabric);
    return mgi_agreement_has_refused(&self->agreement)
               ? MGI_OK
               : mgi_channel_complete(self->channel, self->routes);
}

static mgi_status_t run_steps(setup_t *self, mgi_status_t resolve_status)
{
    const size_t count = (size_t)self->peer_table->rank_count;
    MGI_TRY(mgi_agreement_open(&self->pool, &self->agreement, self->comm, sizeof(vote_t)));
    MGI_TRY(mgi_pool_new(&self->pool, self->is_mapped, count));
    MGI_TRY(mgi_pool_new(&self->pool, self->sockets, count));
    MGI_TRY(mgi_pool_new(&self->pool, self->modes, count));
    memset(self->sockets, 0xff, count * sizeof(*self->sockets));
    self->own = mgi_agreement_data(&self->agreement, MGI_EVERY);

    MGI_TRY(agree_on_options(self, resolve_status));
    MGI_TRY(plan(self));
    mgi_status_t status = open_and_agree(self);
    const bool connects = status == MGI_OK;
    if (connects)
        status = connect_all(self);
    for (size_t rank = 0; rank < count; rank++)
        mgi_close(&self->sockets[rank]);
    mgi_peers_close_unaccepted(self->comm->peers);
    MGI_TRY(connects && !self->comm->collective.has_ended ? vote(self, status) : status);
    self->channel->remotes->is_open = true;
    return MGI_OK;
}

mgi_status_t mgi_channel_set_up(mgi_channel_t *channel, mgi_comm_t *comm, mgi_routes_t *routes,
                                mgi_retry_state_t *retry_state, mgi_status_t resolve_status)
{
    setup_t self = {.channel = channel,
                    .config = &channel->config,
                    .comm = comm,
                    .peer_table = &comm->peer_table,
                    .routes = routes,
                    .retry_state = retry_state};
    const mgi_status_t status = run_steps(&self, resolve_status);
    mgi_pool_release(&self.pool);
    return status;
}
