/* Making a messenger, in steps that each end in a vote: agreeing, allocating and connecting. */
#include "base/log.h"
#include "base/sized.h"
#include "channel/ballot.h"
#include "channel/fallback.h"
#include "channel/ipc_probe.h"
#include "device/shared.h"
#include "message/messenger.h"

#include <mgi/active.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#define MAPPED (MGI_TRANSPORT_BIT(IPC) | MGI_TRANSPORT_BIT(SHM))
#define PAGE_BYTES                                                                                 \
    4096U /* It only spaces the parts of one mapping, so real pages may be larger.                 \
           */

/* Rings shrink as the group grows, so that an endpoint that talks to all takes about this much. */
#define ALL_RINGS_BYTES (UINT64_C(32) << 20)
#define LEAST_RING_BYTES (UINT64_C(64) << 10)
#define MOST_RING_BYTES (UINT64_C(256) << 10)

/* What all ranks must have alike. */
static const char *const compared[] = {"eager_bytes or MGI_EAGER_BYTES",
                                       "hybrid_bytes or MGI_HYBRID_BYTES",
                                       "MGI_EAGER_BUFFER_BYTES",
                                       "MGI_HYBRID_COPIES",
                                       "MGI_PUT_AND_GET",
                                       "MGI_PATHS"};
#define COMPARED_COUNT (sizeof(compared) / sizeof(compared[0]))

typedef struct facts {
    uint64_t values[COMPARED_COUNT];
    uint64_t shared_bytes; /* Each gets the most that any needs. */
    uint64_t mode;
} facts_t;

static mgi_status_t read_options(mgi_messenger_t *self, const mgi_messenger_options_t *given)
{
    const mgi_settings_t *settings = &self->roster->settings;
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

    const uint64_t size = (uint64_t)self->roster->size;
    self->ring_bytes = LEAST_RING_BYTES;
    while (mgi_longest_letter(self->ring_bytes) < options->eager_bytes + MGI_LINE_BYTES ||
           (self->ring_bytes < MOST_RING_BYTES && 2 * self->ring_bytes * size <= ALL_RINGS_BYTES))
        self->ring_bytes *= 2;
    self->copy_bytes = mgi_round_up(sizeof(copy_t) + options->hybrid_bytes, PAGE_BYTES);
    self->home_bytes = PAGE_BYTES + self->copy_count * self->copy_bytes +
                       2 * size * (MGI_RING_HEAD_BYTES + self->ring_bytes);
    return MGI_OK;
}

static mgi_status_t choose_transports(mgi_messenger_t *self)
{
    const mgi_directory_t *directory = &self->roster->directory;
    const mgi_rank_t *own = &directory->ranks[directory->rank];
    MGI_TRY(mgi_pool_new(&self->pool, self->contacts, (size_t)directory->rank_count));
    for (int rank = 0; rank < directory->rank_count; rank++)
        self->contacts[rank].socket = -1;
    for (int rank = 0; rank < directory->rank_count; rank++) {
        const mgi_rank_t *far = &directory->ranks[rank];
        contact_t *contact = &self->contacts[rank];
        contact->transport = MGI_TRANSPORT_HOST;
        if (far == own)
            continue;
        MGI_TRY_AT(mgi_roster_message_transport(self->roster, own->first_endpoint,
                                                far->first_endpoint, &contact->transport),
                   "%s", "no transport can carry messages");
        contact->kind =
            mgi_transport_is_staged(contact->transport) ? CONTACT_DISTANT : CONTACT_NEIGHBOUR;
        contact->is_unused = self->needs.ranks && !self->needs.ranks[rank];
        contact->has_ipc = mgi_roster_has_ipc(self->roster, directory->rank, rank);
    }
    return MGI_OK;
}

static mgi_status_t agree(mgi_messenger_t *self, const mgi_ballot_t *ballot,
                          const mgi_messenger_options_t *given)
{
    facts_t *own = mgi_ballot_facts(ballot, MGI_EVERY);
    mgi_status_t status = read_options(self, given);
    if (status == MGI_OK)
        status = choose_transports(self);
    *own =
        (facts_t){{self->options.eager_bytes, self->options.hybrid_bytes, self->eager_buffer_bytes,
                   self->copy_count, self->roster->settings.values[MGI_SETTING_PUT_AND_GET],
                   self->roster->settings.values[MGI_SETTING_PATHS] & MGI_PATH_RAIL},
                  self->needs.shared_bytes,
                  status == MGI_OK ? mgi_messenger_try_nic_direct(self) : MGI_MODE_HOST};
    MGI_TRY(mgi_ballot_vote(ballot, status));
    for (int rank = 0; rank < self->roster->directory.rank_count; rank++) {
        const facts_t *theirs = mgi_ballot_facts(ballot, rank);
        self->needs.shared_bytes =
            mgi_most(self->needs.shared_bytes, mgi_round_up(theirs->shared_bytes, PAGE_BYTES));
        for (size_t i = 0; i < COMPARED_COUNT; i++) {
            if (own->values[i] != theirs->values[i])
                return mgi_fail(MGI_ERR_INVALID,
                                "rank %d has other limits for messages: its %s differs; give all "
                                "ranks the same",
                                rank, compared[i]);
        }
    }
    self->home_bytes += self->needs.shared_bytes;
    self->number = mgi_ballot_take_number(ballot);
    return status;
}

static bool has_contact(const mgi_messenger_t *self, unsigned kind)
{
    for (int rank = 0; rank < self->roster->directory.rank_count; rank++) {
        if (self->contacts[rank].kind == kind)
            return true;
    }
    return false;
}

/* Only the pages of rings and copies that are used are ever touched. */
static mgi_status_t make_homes(mgi_messenger_t *self)
{
    contact_t *own = &self->contacts[self->roster->directory.rank];
    const size_t bytes = (size_t)self->box_count * self->home_bytes;
    if (has_contact(self, CONTACT_NEIGHBOUR)) {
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

/* The planner is asked about traffic from all to all, by every rank. */
static mgi_status_t plan(mgi_messenger_t *self, const mgi_ballot_t *ballot)
{
    const mgi_roster_t *roster = self->roster;
    const bool has_rails = has_contact(self, CONTACT_DISTANT);
    mgi_routes_t routes = {0};
    mgi_role_t *roles;
    uint8_t *modes;
    MGI_TRY(mgi_pool_new(&self->pool, modes, (size_t)roster->directory.rank_count));
    for (int rank = 0; rank < roster->directory.rank_count; rank++)
        modes[rank] = ((const facts_t *)mgi_ballot_facts(ballot, rank))->mode == MGI_MODE_GPU
                          ? MGI_MODE_GPU
                          : MGI_MODE_HOST;
    MGI_TRY(mgi_pool_new(&self->pool, roles, (size_t)roster->size));
    for (int i = 0; i < roster->size; i++)
        roles[i] = (mgi_role_t){.is_source = true, .is_destination = true};
    mgi_status_t status = roster->registrar.enrol(roster->registrar.context, self->number, roles,
                                                  has_rails ? &routes : NULL);
    if (status == MGI_OK && has_rails && self->boxes)
        status = mgi_messenger_add_rails(self, &routes, modes);
    mgi_routes_release(&routes);
    return status;
}

static mgi_status_t add_mailboxes(mgi_messenger_t *self)
{
    const mgi_roster_t *roster = self->roster;
    const int first = roster->directory.ranks[roster->directory.rank].first_endpoint;
    MGI_TRY(mgi_message_thread_start(self->roster));
    self->thread = roster->message_thread;
    MGI_TRY(mgi_random(&self->token, sizeof(self->token)));
    MGI_TRY(make_homes(self));
    MGI_TRY(mgi_pool_new(&self->pool, self->boxes, (size_t)self->box_count));
    for (int i = 0; i < self->box_count; i++) {
        MGI_TRY(mgi_mailbox_create(self, first + i, &self->boxes[i]));

        /* Copies between GPUs with no link, or one that fails its probe, go through the host. */
        for (int other = 0; other < i; other++)
            mgi_transport_connect(MGI_TRANSPORT_PEER, roster->gpu,
                                  roster->settings.values[MGI_SETTING_TRANSPORTS],
                                  roster->devices[first + i], roster->devices[first + other]);
    }
    return MGI_OK;
}

static mgi_status_t allocate(mgi_messenger_t *self, const mgi_ballot_t *ballot)
{
    const mgi_directory_t *directory = &self->roster->directory;
    const mgi_status_t status = add_mailboxes(self);
    mgi_text_t cause;
    mgi_error_save(&cause);
    for (int rank = 0; rank < directory->rank_count; rank++) {
        contact_t *contact = &self->contacts[rank];
        if (contact->kind == CONTACT_NEIGHBOUR && !contact->is_unused &&
            (status == MGI_ERR_NO_ROUTE ||
             (status == MGI_OK && rank < directory->rank &&
              mgi_peers_dial(self->roster->peers, rank, self->number, &contact->socket) != MGI_OK)))
            mgi_ballot_refuse(ballot, rank, MAPPED);
    }
    MGI_TRY(plan(self, ballot));
    if (status != MGI_OK)
        return mgi_ballot_has_refused(ballot) ? MGI_OK : mgi_fail(status, "%s", cause.data);
    mgi_messenger_listen(self);
    return MGI_OK;
}

/* Every rank goes through the others in rising order, so no ring of them can wait for each other.
 */
static mgi_status_t map_neighbours(mgi_messenger_t *self, const mgi_ballot_t *ballot)
{
    const mgi_roster_t *roster = self->roster;
    for (int rank = 0; rank < roster->directory.rank_count; rank++) {
        contact_t *contact = &self->contacts[rank];
        if (contact->kind != CONTACT_NEIGHBOUR || contact->is_unused)
            continue;
        if (rank > roster->directory.rank)
            MGI_TRY(mgi_peers_answer(roster->peers, rank, self->number, &contact->socket));
        const mgi_status_t status = mgi_neighbour_map(self, rank);
        if (status == MGI_ERR_NO_ROUTE)
            mgi_ballot_refuse(ballot, rank, MAPPED);
        else
            MGI_TRY_AT(status, "rank %d was lost", rank);
    }
    /* Rails connect on first use. A layer that names its ranks is sure to use them all. */
    const uint32_t unconnected =
        self->net && self->needs.ranks ? mgi_message_net_count_unconnected(self->net) : 0;
    if (unconnected)
        MGI_TRY(mgi_descriptors_require(unconnected + 1));
    if (!mgi_ballot_has_refused(ballot))
        mgi_message_thread_serve(self, true);
    return MGI_OK;
}

static mgi_status_t meet(mgi_messenger_t *self, const mgi_messenger_options_t *options)
{
    mgi_ballot_t ballot;
    MGI_TRY(mgi_ballot_open(&self->pool, &ballot, self->roster, sizeof(facts_t)));
    MGI_TRY(agree(self, &ballot, options));
    mgi_status_t status = mgi_ballot_vote(&ballot, allocate(self, &ballot));
    const bool connects = status == MGI_OK;
    if (connects)
        status = map_neighbours(self, &ballot);
    for (int rank = 0; self->contacts && rank < self->roster->directory.rank_count; rank++)
        mgi_close(&self->contacts[rank].socket);
    if (self->roster->peers)
        mgi_peers_hang_up(self->roster->peers);
    return connects ? mgi_ballot_vote(&ballot, status) : status;
}

static void log_transports(const mgi_messenger_t *self)
{
    const mgi_directory_t *directory = &self->roster->directory;
    for (int rank = 0; rank < directory->rank_count; rank++) {
        const contact_t *contact = &self->contacts[rank];
        if (rank == directory->rank || contact->is_unused)
            continue;
        mgi_warn_of_fallback(self->roster, directory->ranks[directory->rank].first_endpoint,
                             directory->ranks[rank].first_endpoint, contact->transport);
        mgi_info("messenger %u: to rank %d over %s%s", self->number, rank,
                 mgi_transport_name(contact->transport),
                 contact->kind != CONTACT_NEIGHBOUR ? ""
                 : contact->can_attach              ? ", with cross-memory attach"
                                                    : ", without cross-memory attach");
    }
}

mgi_status_t mgi_messenger_open(mgi_roster_t *roster, const mgi_messenger_options_t *options,
                                const mgi_messenger_needs_t *needs, mgi_messenger_t **out)
{
    mgi_status_t status = MGI_AGAIN;
    mgi_text_t refusal;
    mgi_text_clear(&refusal);
    MGI_TRY(mgi_probe_ipc(roster));
    while (status == MGI_AGAIN) {
        mgi_messenger_t *self = calloc(1, sizeof(*self));
        if (!self)
            return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a messenger");
        self->roster = roster;
        pthread_mutex_init(&self->fate_lock, NULL);
        self->needs = needs ? *needs : (mgi_messenger_needs_t){0};
        self->descriptor = -1;
        self->box_count = roster->directory.ranks[roster->directory.rank].endpoint_count;
        roster->dependents++;
        if ((status = meet(self, options)) == MGI_OK) {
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
