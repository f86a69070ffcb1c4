/* Three steps, each ended by a vote: agreeing on the rings, dialling, and connecting. */
#include "channel/meeting.h"

#include "base/thread.h"
#include "channel/remotes.h"

#include <mgi/hash.h>

#include <stdio.h>
#include <string.h>

#define MAPPED (MGI_TRANSPORT_BIT(IPC) | MGI_TRANSPORT_BIT(SHM))

enum { LANES, SLOT_BYTES, SLOT_COUNT, CELL_COUNT, STREAMS, SIZE_COUNT };

/* A mask of refused transports for each rank follows it. */
typedef struct vote {
    int32_t status; /* MGI_AGAIN with refusals. */
    uint32_t last_channel;
    uint64_t roles;
    uint32_t sizes[SIZE_COUNT];
    char why[500];
} vote_t;

typedef struct meeting {
    mgi_pool_t pool;
    mgi_channel_t *channel;
    mgi_blueprint_t *blueprint;
    mgi_roster_t *roster;
    const mgi_directory_t *directory;
    uint64_t deadline;

    size_t vote_bytes;
    vote_t *own;
    char *votes;

    mgi_routes_t routes;
    uint32_t *transports;            /* By rank: a mask of those that link it with this one. */
    int (*sockets)[MGI_MAX_STREAMS]; /* By rank. */
} meeting_t;

static vote_t *vote_of(const meeting_t *self, int rank)
{
    return (vote_t *)(self->votes + (size_t)rank * self->vote_bytes);
}

/* The last error says why. */
static void refuse(meeting_t *self, int rank, uint32_t transports)
{
    ((uint8_t *)(self->own + 1))[rank] |= (uint8_t)transports;
    if (self->own->status == MGI_OK)
        snprintf(self->own->why, sizeof(self->own->why), "%s to rank %d failed: %.400s",
                 mgi_transport_name((mgi_transport_t)(31 - __builtin_clz(transports))), rank,
                 mgi_last_error());
    self->own->status = MGI_AGAIN;
}

/* A rank that fails makes its partners' sockets close, so any other error comes before those. */
static int gravity(const vote_t *vote)
{
    return vote->status == MGI_OK         ? 0
           : vote->status == MGI_AGAIN    ? 1
           : vote->status == MGI_ERR_PEER ? 2
                                          : 3;
}

static mgi_status_t vote(meeting_t *self, mgi_status_t status)
{
    const int count = self->directory->rank_count;
    if (status != MGI_OK) {
        self->own->status = status;
        snprintf(self->own->why, sizeof(self->own->why), "%s", mgi_last_error());
    }
    MGI_TRY(mgi_peers_gather(self->roster->peers, "mgi_channel_create", self->own, self->vote_bytes,
                             self->votes, self->deadline));
    int worst = self->directory->rank;
    for (int rank = 0; rank < count; rank++) {
        const uint8_t *refusals = (const uint8_t *)(vote_of(self, rank) + 1);
        worst = gravity(vote_of(self, rank)) > gravity(vote_of(self, worst)) ? rank : worst;
        for (int other = 0; other < count; other++) {
            if (refusals[other]) {
                self->roster->refusals[rank * count + other] |= refusals[other];
                self->roster->refusals[other * count + rank] |= refusals[other];
            }
        }
    }
    const vote_t *verdict = vote_of(self, worst);
    if (verdict->status == MGI_OK)
        return MGI_OK;
    mgi_error_body_t error = {verdict->status, ""};
    memcpy(error.text, verdict->why, sizeof(verdict->why));
    status = mgi_frame_error((mgi_frame_t){MGI_OP_ERROR, (char *)&error, sizeof(error)});
    if (worst != self->directory->rank)
        mgi_blame_rank(self->directory, worst, "");
    return status;
}

/* Each rank has fitted the rings to its own budget, so the least of each size fits all. */
static mgi_status_t agree(meeting_t *self, mgi_status_t drawn)
{
    mgi_blueprint_t *blueprint = self->blueprint;
    mgi_shape_t *shape = &blueprint->shape;
    uint32_t *const sizes[SIZE_COUNT] = {&shape->lanes, &shape->slot_bytes, &shape->slot_count,
                                         &shape->cell_count, &blueprint->streams};
    self->own->last_channel = self->roster->last_channel;
    if (drawn == MGI_OK)
        self->own->roles =
            mgi_hash_bytes(blueprint->roles, (size_t)self->roster->size * sizeof(mgi_role_t));
    for (int i = 0; i < SIZE_COUNT; i++)
        self->own->sizes[i] = *sizes[i];
    MGI_TRY(vote(self, drawn));

    for (int rank = 0; rank < self->directory->rank_count; rank++) {
        const vote_t *theirs = vote_of(self, rank);
        if (theirs->roles != self->own->roles)
            return mgi_fail(MGI_ERR_INVALID,
                            "rank %d gave other sources or destinations; give all ranks the same",
                            rank);
        if (theirs->last_channel >= self->roster->last_channel)
            self->roster->last_channel = theirs->last_channel + 1;
        for (int i = 0; i < SIZE_COUNT; i++)
            *sizes[i] =
                theirs->sizes[i] && theirs->sizes[i] < *sizes[i] ? theirs->sizes[i] : *sizes[i];
        self->transports[rank] =
            rank == self->directory->rank ? 0 : mgi_blueprint_transports_to(blueprint, rank);
    }
    mgi_blueprint_measure(blueprint);
    return MGI_OK;
}

static uint32_t socket_count(const meeting_t *self, int rank)
{
    return self->transports[rank] & MAPPED ? 1
           : self->transports[rank]        ? self->blueprint->streams
                                           : 0;
}

static mgi_call_t call_to(const meeting_t *self, int rank, uint32_t stream)
{
    const mgi_directory_t *directory = self->directory;
    const mgi_route_bin_t *bin = mgi_routes_to_rank(&self->routes, directory, rank);
    return (mgi_call_t){
        rank,
        self->roster->last_channel,
        stream,
        (self->transports[rank] & MAPPED) != 0,
        mgi_rank_contact(&directory->ranks[directory->rank], bin ? bin->own_nic : NULL),
        mgi_rank_contact(&directory->ranks[rank], bin ? bin->far_nic : NULL)};
}

/* Memory that cannot be shared, like a socket that cannot be reached, rules mapping out. */
static mgi_status_t allocate(meeting_t *self)
{
    const mgi_status_t status = mgi_channel_add_members(self->channel);
    for (int rank = 0; status == MGI_ERR_NO_ROUTE && rank < self->directory->rank_count; rank++) {
        if (self->transports[rank] & MAPPED)
            refuse(self, rank, MAPPED);
    }
    return self->own->status == MGI_AGAIN ? MGI_OK : status;
}

static mgi_status_t dial(meeting_t *self)
{
    const mgi_registrar_t *registrar = &self->roster->registrar;
    MGI_TRY(allocate(self));
    if (self->own->status == MGI_AGAIN)
        return MGI_OK;
    MGI_TRY(mgi_remotes_open(self->channel, self->roster->last_channel));
    MGI_TRY(registrar->enrol(registrar->context, self->roster->last_channel, self->blueprint->roles,
                             self->blueprint->has_staged_links ? &self->routes : NULL));
    for (int rank = self->directory->rank; rank--;) {
        for (uint32_t stream = 0; stream < socket_count(self, rank); stream++) {
            const mgi_call_t call = call_to(self, rank, stream);
            const mgi_status_t status =
                mgi_peers_dial(self->roster->peers, call, &self->sockets[rank][stream]);
            if (status != MGI_OK && call.is_local)
                refuse(self, rank, MAPPED);
            else
                MGI_TRY(status);
        }
    }
    return MGI_OK;
}

static mgi_status_t create_flow(meeting_t *self)
{
    mgi_channel_t *channel = self->channel;
    const mgi_blueprint_t *blueprint = self->blueprint;
    mgi_flow_end_t *ends;
    MGI_TRY(mgi_pool_new(&self->pool, ends, (size_t)channel->member_count));
    for (int i = 0; i < channel->member_count; i++) {
        const mgi_home_t *home = channel->members[i].home;
        ends[i] = (mgi_flow_end_t){channel->members[i].endpoint, home->inlet, home->links_out,
                                   home->outlet_cell_users};
    }
    const mgi_flow_design_t design = {self->directory,
                                      self->roster->gpu,
                                      blueprint->shape,
                                      mgi_outlet_cells(&blueprint->shape),
                                      blueprint->streams,
                                      channel->homes[blueprint->first_member].staging,
                                      blueprint->stages_from_gpu,
                                      ends,
                                      channel->member_count,
                                      mgi_remotes_fail_flow,
                                      channel};
    mgi_flow_t *flow;
    const mgi_status_t status = mgi_flow_create(&design, &flow);
    pthread_mutex_lock(&channel->lock);
    channel->remotes->flow = flow;
    pthread_mutex_unlock(&channel->lock);
    return status;
}

/* UCX gets the RDMA ports that the plan uses; without any, the NICs that the sockets took. */
static void list_ucx_devices(const meeting_t *self, mgi_text_t *list)
{
    mgi_text_clear(list);
    mgi_text_add(list, ",");
    for (int rank = 0; rank < self->directory->rank_count; rank++) {
        const mgi_contact_t *planned = call_to(self, rank, 0).own;
        mgi_address_t near = {.length = sizeof(near.local)};
        char interface[IF_NAMESIZE], entry[300];
        if (!(self->transports[rank] & MGI_TRANSPORT_BIT(UCX)))
            continue;
        if (planned && planned->rdma)
            snprintf(entry, sizeof(entry), ",%s%s,", planned->nic,
                     strchr(planned->nic, ':') ? "" : ":1");
        else if (getsockname(self->sockets[rank][0], &near.any, &near.length) == 0 &&
                 mgi_interface_of_address(&near, interface))
            snprintf(entry, sizeof(entry), ",%s,", interface);
        else
            continue;
        if (!strstr(list->data, entry))
            mgi_text_add(list, "%s", entry + 1);
    }
    list->data[list->length > 1 ? --list->length : 1] = '\0';
}

static mgi_status_t connect_rank(meeting_t *self, int rank, const char *ucx_devices)
{
    /* The other side may first have to serve every rank below this one. */
    const uint64_t limit =
        mgi_after_ms(mgi_now(), self->roster->settings.values[MGI_SETTING_HEARTBEAT_MS]);
    const mgi_patience_t patience = {limit, -1};
    const bool is_ucx = self->transports[rank] & MGI_TRANSPORT_BIT(UCX);
    uint32_t refused = 0;
    if (self->transports[rank] & MAPPED)
        MGI_TRY(mgi_swap_homes(self->channel, rank, self->sockets[rank][0], patience, &refused));
    for (uint32_t stream = 0;
         !(self->transports[rank] & MAPPED) && !refused && stream < socket_count(self, rank);
         stream++) {
        const int socket = self->sockets[rank][stream];
        self->sockets[rank][stream] = -1;
        const mgi_status_t status =
            mgi_flow_connect(self->channel->remotes->flow, stream, rank,
                             is_ucx ? &mgi_pipe_ucx : &mgi_pipe_tcp, ucx_devices, socket, patience);
        refused = status != MGI_OK && is_ucx ? MGI_TRANSPORT_BIT(UCX) : 0;
        MGI_TRY(refused ? MGI_OK : status);
    }
    if (refused)
        refuse(self, rank, refused);
    return MGI_OK;
}

static void close_sockets(const meeting_t *self, int rank)
{
    for (uint32_t stream = 0; stream < MGI_MAX_STREAMS; stream++)
        mgi_close(&self->sockets[rank][stream]);
}

/* Every rank goes through the others in rising order, so no ring of them can wait for each other.
 */
static mgi_status_t connect_all(meeting_t *self)
{
    const int count = self->directory->rank_count;
    for (int rank = self->directory->rank + 1; rank < count; rank++) {
        for (uint32_t stream = 0; stream < socket_count(self, rank); stream++)
            MGI_TRY(mgi_peers_answer(self->roster->peers, call_to(self, rank, stream),
                                     &self->sockets[rank][stream]));
    }
    mgi_text_t devices;
    list_ucx_devices(self, &devices);
    if (self->blueprint->has_staged_links)
        MGI_TRY(create_flow(self));
    for (int rank = 0; rank < count; rank++) {
        const mgi_status_t status = connect_rank(self, rank, devices.data + 1);
        if (status != MGI_OK) {
            mgi_blame_rank(self->directory, rank, "was lost");
            return MGI_ERR_PEER;
        }
        close_sockets(self, rank);
    }
    if (self->own->status != MGI_OK)
        return MGI_OK;
    MGI_TRY(mgi_homes_initialise(self->channel->homes, self->blueprint));
    return self->channel->remotes->flow ? mgi_flow_start(self->channel->remotes->flow) : MGI_OK;
}

static mgi_status_t meet(meeting_t *self, mgi_status_t drawn)
{
    const size_t count = (size_t)self->directory->rank_count;
    MGI_TRY(mgi_pool_new(&self->pool, self->votes, (count + 1) * self->vote_bytes));
    MGI_TRY(mgi_pool_new(&self->pool, self->transports, count));
    MGI_TRY(mgi_pool_new(&self->pool, self->sockets, count));
    memset(self->sockets, 0xff, count * sizeof(*self->sockets));
    self->own = vote_of(self, (int)count);

    MGI_TRY(agree(self, drawn));
    mgi_status_t status = vote(self, dial(self));
    const bool connects = status == MGI_OK;
    if (connects)
        status = connect_all(self);
    for (size_t rank = 0; rank < count; rank++)
        close_sockets(self, (int)rank);
    mgi_peers_hang_up(self->roster->peers);
    MGI_TRY(connects ? vote(self, status) : status);
    self->channel->remotes->is_open = true;
    return MGI_OK;
}

mgi_status_t mgi_meet(mgi_channel_t *channel, mgi_roster_t *roster, mgi_status_t drawn)
{
    meeting_t self = {
        .channel = channel,
        .blueprint = &channel->blueprint,
        .roster = roster,
        .directory = &roster->directory,
        .deadline = mgi_after_ms(mgi_now(), roster->settings.values[MGI_SETTING_TIMEOUT_MS]),
        .vote_bytes = mgi_round_up(sizeof(vote_t) + (size_t)roster->directory.rank_count, 8)};
    const mgi_status_t status = meet(&self, drawn);
    mgi_pool_release(&self.routes.pool);
    mgi_pool_release(&self.pool);
    return status;
}
