/* A messenger's rails to remote ranks, and the NIC-direct probe for its GPU buffers. */
#include "channel/rails.h"
#include "base/log.h"
#include "channel/setup/fallback.h"
#include "message/messenger.h"

#define PROBE_BYTES (UINT64_C(1) << 20)

#define EACH_DISTANT(rank, self)                                                                   \
    for (int(rank) = 0; (rank) < (self)->comm->peer_table.rank_count; (rank)++)                    \
        if ((self)->peers[rank].kind == PEER_REMOTE && !(self)->peers[rank].is_unused)

static mgi_message_ring_t *find_ring(void *context, int source, int destination)
{
    return &mgi_ring_header_of(context, source, destination)->ring;
}

static void on_ring_update(void *context, int own_endpoint, int far_endpoint)
{
    mgi_messenger_t *self = context;
    control_block_t *control_block = (control_block_t *)mgi_workspace_of(self, own_endpoint);
    mgi_control_block_add_writer(control_block, far_endpoint);
    if (!control_block->present)
        mgi_message_thread_wake(self->thread);
}

static void lose(void *context, int rank)
{
    mgi_messenger_disconnect(context, rank);
}

static void list_direct(const mgi_messenger_t *self, int rank, mgi_transport_t transport,
                        mgi_rail_list_t *rails)
{
    mgi_rails_list(self->comm, rank, transport, self->comm->settings.values[MGI_SETTING_PATHS],
                   rails);
}

static mgi_status_t probe(mgi_messenger_t *self, mgi_nic_direct_t *direct, mgi_region_t **region)
{
    const mgi_comm_t *comm = self->comm;
    mgi_rail_list_t rails;
    MGI_TRY(mgi_region_create(&(mgi_region_t){.bytes = PROBE_BYTES,
                                              .kind = MGI_MEMORY_GPU,
                                              .gpu = mgi_peer_table_only_gpu(&comm->peer_table),
                                              .ops = comm->gpu},
                              region));
    MGI_TRY(mgi_nic_direct_register(direct, &self->pool, comm, MGI_MODE_GPU,
                                    &(struct iovec){(*region)->base, PROBE_BYTES}, 1));
    EACH_DISTANT (rank, self) {
        list_direct(self, rank, self->peers[rank].transport, &rails);
        MGI_TRY(mgi_nic_direct_probe(direct, &rails));
    }
    return MGI_OK;
}

mgi_memory_mode_t mgi_messenger_try_nic_direct(mgi_messenger_t *self)
{
    mgi_comm_t *comm = self->comm;
    mgi_nic_direct_t direct = {0};
    mgi_region_t *region = NULL;
    mgi_rail_list_t rails;
    bool has_any = false;
    if (self->needs.ranks) /* The layer above has already probed. */
        return self->needs.gpu_memory_count ? MGI_MODE_GPU : MGI_MODE_HOST;
    EACH_DISTANT (rank, self) {
        if (!comm->gpu || self->peers[rank].transport != MGI_TRANSPORT_UCX)
            return MGI_MODE_HOST;
        list_direct(self, rank, MGI_TRANSPORT_UCX, &rails);
        if (mgi_nic_direct_why_not(comm, &rails))
            return MGI_MODE_HOST;
        has_any = true;
    }
    if (!has_any)
        return MGI_MODE_HOST;
    const mgi_status_t status = probe(self, &direct, &region);
    if (status != MGI_OK)
        mgi_warn_of_staging(comm, comm->peer_table.ranks[comm->peer_table.rank].first_endpoint,
                            mgi_last_error());
    mgi_nic_direct_release(&direct);
    mgi_region_destroy(region);
    return status == MGI_OK ? MGI_MODE_GPU : MGI_MODE_HOST;
}

/* Rails connect lazily, so a UCX failure shows only later. Add TCP rails to fall back on. */
static void add_fallback(const mgi_messenger_t *self, int rank, mgi_rail_list_t *rails)
{
    const mgi_peer_table_t *peer_table = &self->comm->peer_table;
    mgi_rail_list_t over_tcp;
    if (self->peers[rank].transport != MGI_TRANSPORT_UCX ||
        !(peer_table->ranks[peer_table->rank].transports & peer_table->ranks[rank].transports &
          MGI_TRANSPORT_BIT(TCP)))
        return;
    list_direct(self, rank, MGI_TRANSPORT_TCP, &over_tcp);
    for (uint32_t i = 0; i < over_tcp.count; i++)
        mgi_rails_add(rails, &over_tcp.items[i].path);
}

static mgi_status_t add_peer(mgi_messenger_t *self, int rank, const mgi_routes_t *routes,
                             const uint8_t *modes)
{
    const mgi_comm_t *comm = self->comm;
    const mgi_peer_table_t *peer_table = &comm->peer_table;
    const int source = peer_table->ranks[peer_table->rank].first_endpoint,
              destination = peer_table->ranks[rank].first_endpoint;
    double shares[MGI_MAX_RAILS] = {0};
    mgi_rail_list_t rails;
    mgi_planned_paths_t planned_paths;
    list_direct(self, rank, self->peers[rank].transport, &rails);
    mgi_routes_find(routes, source, destination, &planned_paths);
    if (comm->settings.values[MGI_SETTING_PATHS] & MGI_PATH_RELAY)
        mgi_rails_add_relayed(comm, source, destination, &planned_paths, &rails);
    mgi_rails_share(comm, source, destination, &planned_paths, &rails, shares);
    mgi_rails_set_modes(&rails, modes[peer_table->rank], modes[rank]);
    const uint32_t fallback = rails.count;
    add_fallback(self, rank, &rails);
    return mgi_message_net_add(self->net, rank, &rails, shares, fallback);
}

mgi_status_t mgi_messenger_add_rails(mgi_messenger_t *self, const mgi_routes_t *routes,
                                     const uint8_t *modes)
{
    const mgi_comm_t *comm = self->comm;
    const uint64_t *settings = comm->settings.values;
    MGI_TRY(mgi_message_net_create(
        &(mgi_message_net_config_t){
            mgi_peers_engine(comm->peers), self->number, self->ring_bytes,
            (mgi_scheduler_t)(MGI_SCHEDULER_ADAPTIVE + settings[MGI_SETTING_SCHEDULER]),
            (enum mgi_rma_use)settings[MGI_SETTING_PUT_AND_GET],
            modes[comm->peer_table.rank] == MGI_MODE_GPU, self->needs.gpu_memory,
            self->needs.gpu_memory_count, find_ring, on_ring_update, lose, self},
        &self->net));
    EACH_DISTANT (rank, self)
        MGI_TRY(add_peer(self, rank, routes, modes));
    return MGI_OK;
}
