/* A messenger's rails to distant ranks, and whether its GPU's buffers can take them directly. */
#include "channel/rails.h"
#include "base/log.h"
#include "channel/fallback.h"
#include "message/messenger.h"

#define PROBE_BYTES (UINT64_C(1) << 20)

#define EACH_DISTANT(rank, self)                                                                   \
    for (int(rank) = 0; (rank) < (self)->roster->directory.rank_count; (rank)++)                   \
        if ((self)->contacts[rank].kind == CONTACT_DISTANT && !(self)->contacts[rank].is_unused)

static mgi_letter_ring_t *find_ring(void *context, int source, int destination)
{
    return &mgi_doorway(context, source, destination)->ring;
}

static void hear_news(void *context, int own_endpoint, int far_endpoint)
{
    mgi_messenger_t *self = context;
    porch_t *porch = (porch_t *)mgi_home_of(self, own_endpoint);
    mgi_porch_introduce(porch, far_endpoint);
    if (!porch->present)
        mgi_message_thread_wake(self->thread);
}

static void lose(void *context, int rank)
{
    mgi_messenger_sever(context, rank);
}

static void list_direct(const mgi_messenger_t *self, int rank, mgi_transport_t transport,
                        mgi_rail_list_t *rails)
{
    mgi_rails_list(self->roster, rank, transport, self->roster->settings.values[MGI_SETTING_PATHS],
                   rails);
}

static mgi_status_t probe(mgi_messenger_t *self, mgi_nic_direct_t *direct, mgi_region_t **region)
{
    const mgi_roster_t *roster = self->roster;
    mgi_rail_list_t rails;
    MGI_TRY(mgi_region_create(&(mgi_region_t){.bytes = PROBE_BYTES,
                                              .kind = MGI_MEMORY_GPU,
                                              .gpu = mgi_directory_only_gpu(&roster->directory),
                                              .ops = roster->gpu},
                              region));
    MGI_TRY(mgi_nic_direct_register(direct, &self->pool, roster, MGI_MODE_GPU,
                                    &(struct iovec){(*region)->base, PROBE_BYTES}, 1));
    EACH_DISTANT (rank, self) {
        list_direct(self, rank, self->contacts[rank].transport, &rails);
        MGI_TRY(mgi_nic_direct_probe(direct, &rails));
    }
    return MGI_OK;
}

mgi_memory_mode_t mgi_messenger_try_nic_direct(mgi_messenger_t *self)
{
    mgi_roster_t *roster = self->roster;
    mgi_nic_direct_t direct = {0};
    mgi_region_t *region = NULL;
    mgi_rail_list_t rails;
    bool has_any = false;
    if (self->needs.ranks) /* The layer above has found out. */
        return self->needs.gpu_memory_count ? MGI_MODE_GPU : MGI_MODE_HOST;
    EACH_DISTANT (rank, self) {
        if (!roster->gpu || self->contacts[rank].transport != MGI_TRANSPORT_UCX)
            return MGI_MODE_HOST;
        list_direct(self, rank, MGI_TRANSPORT_UCX, &rails);
        if (mgi_nic_direct_why_not(roster, &rails))
            return MGI_MODE_HOST;
        has_any = true;
    }
    if (!has_any)
        return MGI_MODE_HOST;
    const mgi_status_t status = probe(self, &direct, &region);
    if (status != MGI_OK)
        mgi_warn_of_staging(roster, roster->directory.ranks[roster->directory.rank].first_endpoint,
                            mgi_last_error());
    mgi_nic_direct_release(&direct);
    mgi_region_destroy(region);
    return status == MGI_OK ? MGI_MODE_GPU : MGI_MODE_HOST;
}

/* Nothing is connected yet, so whether UCX reaches a rank shows only later. TCP then stands in. */
static void add_fallback(const mgi_messenger_t *self, int rank, mgi_rail_list_t *rails)
{
    const mgi_directory_t *directory = &self->roster->directory;
    mgi_rail_list_t over_tcp;
    if (self->contacts[rank].transport != MGI_TRANSPORT_UCX ||
        !(directory->ranks[directory->rank].transports & directory->ranks[rank].transports &
          MGI_TRANSPORT_BIT(TCP)))
        return;
    list_direct(self, rank, MGI_TRANSPORT_TCP, &over_tcp);
    for (uint32_t i = 0; i < over_tcp.count; i++)
        mgi_rails_add(rails, &over_tcp.items[i].path);
}

static mgi_status_t add_peer(mgi_messenger_t *self, int rank, const mgi_routes_t *routes,
                             const uint8_t *modes)
{
    const mgi_roster_t *roster = self->roster;
    const mgi_directory_t *directory = &roster->directory;
    const int source = directory->ranks[directory->rank].first_endpoint,
              destination = directory->ranks[rank].first_endpoint;
    double shares[MGI_MAX_RAILS] = {0};
    mgi_rail_list_t rails;
    mgi_ways_t ways;
    list_direct(self, rank, self->contacts[rank].transport, &rails);
    mgi_routes_find(routes, source, destination, &ways);
    if (roster->settings.values[MGI_SETTING_PATHS] & MGI_PATH_RELAY)
        mgi_rails_add_relayed(roster, source, destination, &ways, &rails);
    mgi_rails_share(roster, source, destination, &ways, &rails, shares);
    mgi_rails_set_modes(&rails, modes[directory->rank], modes[rank]);
    const uint32_t fallback = rails.count;
    add_fallback(self, rank, &rails);
    return mgi_message_net_add(self->net, rank, &rails, shares, fallback);
}

mgi_status_t mgi_messenger_add_rails(mgi_messenger_t *self, const mgi_routes_t *routes,
                                     const uint8_t *modes)
{
    const mgi_roster_t *roster = self->roster;
    const uint64_t *settings = roster->settings.values;
    MGI_TRY(mgi_message_net_create(
        &(mgi_message_net_config_t){
            mgi_peers_engine(roster->peers), self->number, self->ring_bytes,
            (mgi_scheduler_t)(MGI_SCHEDULER_ADAPTIVE + settings[MGI_SETTING_SCHEDULER]),
            (enum mgi_rma_use)settings[MGI_SETTING_PUT_AND_GET],
            modes[roster->directory.rank] == MGI_MODE_GPU, self->needs.gpu_memory,
            self->needs.gpu_memory_count, find_ring, hear_news, lose, self},
        &self->net));
    EACH_DISTANT (rank, self)
        MGI_TRY(add_peer(self, rank, routes, modes));
    return MGI_OK;
}
