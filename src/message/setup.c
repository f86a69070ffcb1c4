/* Creates a messenger in three steps that each end in a vote: agree, allocate and connect. */
#include "base/log.h"
#include "base/sized.h"
#include "channel/agreement.h"
#include "channel/setup/fallback.h"
#include "channel/setup/ipc_probe.h"
#include "device/shared.h"
#include "message/messenger.h"

#include <mgi/active.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#define MAPPED (MGI_TRANSPORT_BIT(IPC) | MGI_TRANSPORT_BIT(SHM))
/* This only aligns the parts of one mapping, so real pages may be larger. */
#define PAGE_BYTES 4096U

/* Rings shrink as the group grows, so that an endpoint that talks to all takes about this much. */
#define ALL_RINGS_BYTES (UINT64_C(32) << 20)
#define MIN_RING_BYTES (UINT64_C(64) << 10)
#define MAX_RING_BYTES (UINT64_C(256) << 10)

/* The settings that must be equal on all ranks. */
static const char *const compared[] = {"eager_bytes or MGI_EAGER_BYTES",
                                       "hybrid_bytes or MGI_HYBRID_BYTES",
                                       "MGI_EAGER_BUFFER_BYTES",
                                       "MGI_HYBRID_COPIES",
                                       "MGI_PUT_AND_GET",
                                       "MGI_PATHS"};
#define COMPARED_COUNT (sizeof(compared) / sizeof(compared[0]))

typedef struct vote_data {
    uint64_t values[COMPARED_COUNT];
    uint64_t shared_bytes; /* Every rank allocates the maximum. */
    uint64_t mode;
} vote_data_t;

static mgi_status_t read_options(mgi_messenger_t *self, const mgi_messenger_options_t *given)
{
    const mgi_settings_t *settings = &self->comm->settings;
    mgi_messenger_options_t *options = &self->options;
    MGI_TRY(mgi_sized_read(options, sizeof(*options), given, "mgi_messenger_options_t"));
#define CHOOSE(setting, field)                                                                     \
    mgi_setting_choose(settings, MGI_SETTING_##setting, #field, options->field, &options->field)
    MGI_TRY(CHOOSE(TIMEOUT_MS, timeout_ms));
    MGI_TRY(CHOOSE(EAGER_BYTES, eager_bytes));
    MGI_TRY(CHOOSE(HYBRID_BYTES, hybrid_bytes));
    MGI_TRY(CHOOSE(AM_CREDITS, am_credits));
    MGI_TRY(CHOOSE(AM_RESIDENT, am_resident));
#undef CHOOSE
    self->eager_buffer_bytes = settings->values[MGI_SETTING_EAGER_BUFFER_BYTES];
    self->copy_count = settings->values[MGI_SETTING_HYBRID_COPIES];

    const uint64_t size = (uint64_t)self->comm->size;
    self->ring_bytes = MIN_RING_BYTES;
    while (mgi_longest_entry(self->ring_bytes) < options->eager_bytes + MGI_LINE_BYTES ||
           (self->ring_bytes < MAX_RING_BYTES && 2 * self->ring_bytes * size <= ALL_RINGS_BYTES))
        self->ring_bytes *= 2;
    self->copy_bytes = mgi_round_up(sizeof(copy_t) + options->hybrid_bytes, PAGE_BYTES);
    self->workspace_bytes = PAGE_BYTES + self->copy_count * self->copy_bytes +
                            2 * size * (MGI_RING_HEAD_BYTES + self->ring_bytes);
    return MGI_OK;
}

static mgi_status_t choose_transports(mgi_messenger_t *self)
{
    const mgi_peer_table_t *peer_table = &self->comm->peer_table;
    const mgi_rank_t *own = &peer_table->ranks[peer_table->rank];
    MGI_TRY(mgi_pool_new(&self->pool, self->peers, (size_t)peer_table->rank_count));
    for (int rank = 0; rank < peer_table->rank_count; rank++)
        self->peers[rank].socket = -1;
    for (int rank = 0; rank < peer_table->rank_count; rank++) {
        const mgi_rank_t *far = &peer_table->ranks[rank];
        peer_t *peer = &self->peers[rank];
        peer->transport = MGI_TRANSPORT_HOST;
        if (far == own)
            continue;
        MGI_TRY_AT(mgi_comm_message_transport(self->comm, own->first_endpoint, far->first_endpoint,
                                              &peer->transport),
                   "%s", "no transport can carry messages");
        peer->kind = mgi_transport_is_staged(peer->transport) ? PEER_REMOTE : PEER_ON_HOST;
        peer->is_unused = self->needs.ranks && !self->needs.ranks[rank];
        peer->has_ipc = mgi_comm_has_ipc(self->comm, peer_table->rank, rank);
    }
    return MGI_OK;
}

static mgi_status_t agree(mgi_messenger_t *self, const mgi_agreement_t *agreement,
                          const mgi_messenger_options_t *given)
{
    vote_data_t *own = mgi_agreement_data(agreement, MGI_EVERY);
    mgi_status_t status = read_options(self, given);
    if (status == MGI_OK)
        status = choose_transports(self);
    *own = (vote_data_t){{self->options.eager_bytes, self->options.hybrid_bytes,
                          self->eager_buffer_bytes, self->copy_count,
                          self->comm->settings.values[MGI_SETTING_PUT_AND_GET],
                          self->comm->settings.values[MGI_SETTING_PATHS] & MGI_PATH_RAIL},
                         self->needs.shared_bytes,
                         status == MGI_OK ? mgi_messenger_try_nic_direct(self) : MGI_MODE_HOST};
    MGI_TRY(mgi_agreement_vote(agreement, status));
    for (int rank = 0; rank < self->comm->peer_table.rank_count; rank++) {
        const vote_data_t *theirs = mgi_agreement_data(agreement, rank);
        self->needs.shared_bytes =
            mgi_max(self->needs.shared_bytes, mgi_round_up(theirs->shared_bytes, PAGE_BYTES));
        for (size_t i = 0; i < COMPARED_COUNT; i++) {
            if (own->values[i] != theirs->values[i])
                return mgi_fail(MGI_ERR_INVALID,
                                "rank %d has other limits for messages: its %s differs; give all "
                                "ranks the same",
                                rank, compared[i]);
        }
    }
    self->workspace_bytes += self->needs.shared_bytes;
    self->number = mgi_agreement_reserve_number(agreement);
    return status;
}

static bool has_peer_of_kind(const mgi_messenger_t *self, unsigned kind)
{
    for (int rank = 0; rank < self->comm->peer_table.rank_count; rank++) {
        if (self->peers[rank].kind == kind)
            return true;
    }
    return false;
}

/* Only the pages of rings and copies that are used are ever touched. */
static mgi_status_t make_workspaces(mgi_messenger_t *self)
{
    peer_t *own = &self->peers[self->comm->peer_table.rank];
    const size_t bytes = (size_t)self->box_count * self->workspace_bytes;
    if (has_peer_of_kind(self, PEER_ON_HOST)) {
        MGI_TRY(mgi_shared_create(bytes, &self->descriptor));
        MGI_TRY(mgi_shared_map(self->descriptor, bytes, &own->memory));
    } else {
        void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (memory == MAP_FAILED)
            return mgi_fail(MGI_ERR_NO_MEMORY,
                            "cannot reserve %zu bytes for mailboxes: %s; check `ulimit -v`", bytes,
                            strerror(errno));
        own->memory = memory;
    }
    madvise(own->memory, bytes, MADV_NOHUGEPAGE);
    return MGI_OK;
}

/* Every rank asks the planner for all-to-all traffic. */
static mgi_status_t plan(mgi_messenger_t *self, const mgi_agreement_t *agreement)
{
    const mgi_comm_t *comm = self->comm;
    const bool has_rails = has_peer_of_kind(self, PEER_REMOTE);
    mgi_routes_t routes = {0};
    mgi_role_t *roles;
    uint8_t *modes;
    MGI_TRY(mgi_pool_new(&self->pool, modes, (size_t)comm->peer_table.rank_count));
    for (int rank = 0; rank < comm->peer_table.rank_count; rank++)
        modes[rank] =
            ((const vote_data_t *)mgi_agreement_data(agreement, rank))->mode == MGI_MODE_GPU
                ? MGI_MODE_GPU
                : MGI_MODE_HOST;
    MGI_TRY(mgi_pool_new(&self->pool, roles, (size_t)comm->size));
    for (int i = 0; i < comm->size; i++)
        roles[i] = (mgi_role_t){.is_source = true, .is_destination = true};
    mgi_status_t status = comm->control_ops.add_channel(comm->control_ops.context, self->number,
                                                        roles, has_rails ? &routes : NULL);
    if (status == MGI_OK && has_rails && self->boxes)
        status = mgi_messenger_add_rails(self, &routes, modes);
    mgi_routes_release(&routes);
    return status;
}

static mgi_status_t add_mailboxes(mgi_messenger_t *self)
{
    const mgi_comm_t *comm = self->comm;
    const int first = comm->peer_table.ranks[comm->peer_table.rank].first_endpoint;
    MGI_TRY(mgi_message_thread_start(self->comm));
    self->thread = comm->message_thread;
    MGI_TRY(mgi_random(&self->token, sizeof(self->token)));
    MGI_TRY(make_workspaces(self));
    MGI_TRY(mgi_pool_new(&self->pool, self->boxes, (size_t)self->box_count));
    for (int i = 0; i < self->box_count; i++) {
        MGI_TRY(mgi_mailbox_create(self, first + i, &self->boxes[i]));

        /* Copies between GPUs with no link, or one that fails its probe, go through the host. */
        for (int other = 0; other < i; other++)
            mgi_transport_connect(MGI_TRANSPORT_PEER, comm->gpu,
                                  comm->settings.values[MGI_SETTING_TRANSPORTS],
                                  comm->devices[first + i], comm->devices[first + other]);
    }
    return MGI_OK;
}

static mgi_status_t allocate(mgi_messenger_t *self, const mgi_agreement_t *agreement)
{
    const mgi_peer_table_t *peer_table = &self->comm->peer_table;
    const mgi_status_t status = add_mailboxes(self);
    mgi_text_t cause;
    mgi_error_save(&cause);
    for (int rank = 0; rank < peer_table->rank_count; rank++) {
        peer_t *peer = &self->peers[rank];
        if (peer->kind == PEER_ON_HOST && !peer->is_unused &&
            (status == MGI_ERR_NO_ROUTE ||
             (status == MGI_OK && rank < peer_table->rank &&
              mgi_peers_connect_local(self->comm->peers, rank, self->number, &peer->socket) !=
                  MGI_OK)))
            mgi_agreement_refuse(agreement, rank, MAPPED);
    }
    MGI_TRY(plan(self, agreement));
    if (status != MGI_OK)
        return mgi_agreement_has_refused(agreement) ? MGI_OK : mgi_fail(status, "%s", cause.data);
    mgi_messenger_listen(self);
    return MGI_OK;
}

/* Every rank visits the others in ascending order, so that no cycle of ranks can deadlock. */
static mgi_status_t map_neighbours(mgi_messenger_t *self, const mgi_agreement_t *agreement)
{
    const mgi_comm_t *comm = self->comm;
    for (int rank = 0; rank < comm->peer_table.rank_count; rank++) {
        peer_t *peer = &self->peers[rank];
        if (peer->kind != PEER_ON_HOST || peer->is_unused)
            continue;
        if (rank > comm->peer_table.rank)
            MGI_TRY(mgi_peers_accept(comm->peers, rank, self->number, &peer->socket));
        const mgi_status_t status = mgi_neighbour_map(self, rank);
        if (status == MGI_ERR_NO_ROUTE)
            mgi_agreement_refuse(agreement, rank, MAPPED);
        else
            MGI_TRY_AT(status, "rank %d was lost", rank);
    }
    /* Rails connect on first use. A layer that names its ranks is sure to use them all. */
    const uint32_t unconnected =
        self->net && self->needs.ranks ? mgi_message_net_count_unconnected(self->net) : 0;
    if (unconnected)
        MGI_TRY(mgi_descriptors_require(unconnected + 1));
    if (!mgi_agreement_has_refused(agreement))
        mgi_message_thread_serve(self, true);
    return MGI_OK;
}

static mgi_status_t set_up(mgi_messenger_t *self, const mgi_messenger_options_t *options)
{
    mgi_agreement_t agreement;
    MGI_TRY(mgi_agreement_open(&self->pool, &agreement, self->comm, sizeof(vote_data_t)));
    MGI_TRY(agree(self, &agreement, options));
    mgi_status_t status = mgi_agreement_vote(&agreement, allocate(self, &agreement));
    const bool connects = status == MGI_OK;
    if (connects)
        status = map_neighbours(self, &agreement);
    for (int rank = 0; self->peers && rank < self->comm->peer_table.rank_count; rank++)
        mgi_close(&self->peers[rank].socket);
    if (self->comm->peers)
        mgi_peers_close_unaccepted(self->comm->peers);
    return connects ? mgi_agreement_vote(&agreement, status) : status;
}

static void log_transports(const mgi_messenger_t *self)
{
    const mgi_peer_table_t *peer_table = &self->comm->peer_table;
    for (int rank = 0; rank < peer_table->rank_count; rank++) {
        const peer_t *peer = &self->peers[rank];
        if (rank == peer_table->rank || peer->is_unused)
            continue;
        mgi_warn_of_fallback(self->comm, peer_table->ranks[peer_table->rank].first_endpoint,
                             peer_table->ranks[rank].first_endpoint, peer->transport);
        mgi_info("messenger %u: to rank %d over %s%s", self->number, rank,
                 mgi_transport_name(peer->transport),
                 peer->kind != PEER_ON_HOST ? ""
                 : peer->can_attach         ? ", with cross-memory attach"
                                            : ", without cross-memory attach");
    }
}

mgi_status_t mgi_messenger_open(mgi_comm_t *comm, const mgi_messenger_options_t *options,
                                const mgi_messenger_needs_t *needs, mgi_messenger_t **out)
{
    mgi_status_t status = MGI_AGAIN;
    mgi_text_t refusal;
    mgi_text_clear(&refusal);
    MGI_TRY(mgi_probe_ipc(comm));
    while (status == MGI_AGAIN) {
        mgi_messenger_t *self = calloc(1, sizeof(*self));
        if (!self)
            return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a messenger");
        self->comm = comm;
        pthread_mutex_init(&self->status_lock, NULL);
        self->needs = needs ? *needs : (mgi_messenger_needs_t){0};
        self->descriptor = -1;
        self->box_count = comm->peer_table.ranks[comm->peer_table.rank].endpoint_count;
        comm->dependents++;
        if ((status = set_up(self, options)) == MGI_OK) {
            log_transports(self);
            *out = self;
            break;
        }
        if (status == MGI_AGAIN)
            mgi_warn("messages fall back to slower paths, since %s", mgi_last_error());
        mgi_error_add_attempt(&refusal);
        MGI_KEEPING_ERROR(mgi_messenger_free(self));
    }
    return status;
}
