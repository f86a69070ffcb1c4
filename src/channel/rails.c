#include "channel/rails.h"

void mgi_rails_list(const mgi_comm_t *comm, int rank, mgi_transport_t transport, uint64_t paths,
                    mgi_rail_list_t *rails)
{
    mgi_rails_pair(&comm->peer_table, comm->peer_table.rank, rank, transport,
                   paths & MGI_PATH_RAIL ? MGI_MAX_DIRECT_RAILS : 1, rails);
}

static bool find_end(const mgi_peer_table_t *peer_table, uint32_t endpoint, const char *name,
                     mgi_rail_end_t *end)
{
    const mgi_rank_t *rank = &peer_table->ranks[peer_table->rank_of[endpoint]];
    const mgi_nic_info_t *nic = mgi_rank_nic(rank, name);
    *end = (mgi_rail_end_t){(uint16_t)peer_table->rank_of[endpoint],
                            nic ? (uint8_t)(nic - rank->nics.items) : MGI_ANY_NIC, MGI_MODE_HOST};
    return nic;
}

/*
 * Keeps only a planned path's network hops. Hops inside a host just bring rows to a NIC, which a
 * proxy reaches directly. Returns false if a rank lacks a NIC or transport that the path needs.
 */
static bool to_rail_path(const mgi_comm_t *comm, int source, int destination,
                         const mgi_planned_path_t *planned_path, mgi_rail_path_t *path)
{
    const mgi_peer_table_t *peer_table = &comm->peer_table;
    const mgi_planned_hop_t *hops[MGI_MAX_HOPS];
    *path = (mgi_rail_path_t){.addressing = MGI_NIC_ADDRESS};
    for (uint32_t i = 0; i < planned_path->hop_count; i++) {
        if (planned_path->hops[i].own_nic)
            hops[path->hop_count++] = &planned_path->hops[i];
    }
    for (uint32_t i = 0, from = (uint32_t)source, to; i < path->hop_count; i++, from = to) {
        mgi_rail_hop_t *hop = &path->hops[i];
        mgi_transport_t transport;
        to = i + 1 == path->hop_count ? (uint32_t)destination : hops[i]->to;
        if (!find_end(peer_table, from, hops[i]->own_nic, &hop->from) ||
            !find_end(peer_table, to, hops[i]->far_nic, &hop->to) ||
            hop->from.rank == hop->to.rank ||
            mgi_comm_message_transport(comm, (int)from, (int)to, &transport) != MGI_OK)
            return false;
        /* A plan may take plain Ethernet between ranks that also have RDMA. */
        const uint32_t common = peer_table->ranks[hop->from.rank].transports &
                                peer_table->ranks[hop->to.rank].transports;
        const bool is_rdma =
            mgi_rail_nic(peer_table, hop->from)->rdma && mgi_rail_nic(peer_table, hop->to)->rdma;
        hop->transport = (uint8_t)(transport == MGI_TRANSPORT_UCX && !is_rdma &&
                                           (common & MGI_TRANSPORT_BIT(TCP))
                                       ? MGI_TRANSPORT_TCP
                                       : transport);
    }
    return mgi_rail_is_valid(peer_table, path);
}

/* If the first rail uses UCX, any rail may carry GPU memory, so both ends of each must use UCX. */
void mgi_rails_add_relayed(const mgi_comm_t *comm, int source, int destination,
                           const mgi_planned_paths_t *planned_paths, mgi_rail_list_t *rails)
{
    const uint8_t transport = rails->items->path.hops->transport;
    for (const mgi_planned_path_t *planned_path = planned_paths->items;
         planned_path < planned_paths->items + planned_paths->count; planned_path++) {
        mgi_rail_path_t path;
        if (to_rail_path(comm, source, destination, planned_path, &path) && path.hop_count > 1 &&
            (transport == MGI_TRANSPORT_TCP ||
             (path.hops[0].transport == transport &&
              path.hops[path.hop_count - 1].transport == transport)))
            mgi_rails_add(rails, &path);
    }
}

void mgi_rails_share(const mgi_comm_t *comm, int source, int destination,
                     const mgi_planned_paths_t *planned_paths, const mgi_rail_list_t *rails,
                     double *shares)
{
    mgi_rail_path_t wanted[MGI_MAX_PLANNED_PATHS];
    double wanted_shares[MGI_MAX_PLANNED_PATHS];
    uint32_t count = 0;
    for (const mgi_planned_path_t *planned_path = planned_paths->items;
         planned_path < planned_paths->items + planned_paths->count; planned_path++) {
        wanted_shares[count] = planned_path->share;
        count += to_rail_path(comm, source, destination, planned_path, &wanted[count]);
    }
    mgi_rails_weigh(&comm->peer_table, rails, wanted, wanted_shares, count, shares);
}
