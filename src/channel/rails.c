#include "channel/rails.h"

void mgi_rails_list(const mgi_roster_t *roster, int rank, mgi_transport_t transport, uint64_t paths,
                    mgi_rail_list_t *rails)
{
    mgi_rails_pair(&roster->directory, roster->directory.rank, rank, transport,
                   paths & MGI_PATH_RAIL ? MGI_MAX_DIRECT_RAILS : 1, rails);
}

static bool find_end(const mgi_directory_t *directory, uint32_t endpoint, const char *name,
                     mgi_rail_end_t *end)
{
    const mgi_rank_t *rank = &directory->ranks[directory->rank_of[endpoint]];
    const mgi_contact_t *nic = mgi_rank_contact(rank, name);
    *end =
        (mgi_rail_end_t){(uint16_t)directory->rank_of[endpoint],
                         nic ? (uint8_t)(nic - rank->contacts.items) : MGI_ANY_NIC, MGI_MODE_HOST};
    return nic;
}

/*
 * Keeps a way's legs over the network. Those inside a host only bring rows to a NIC, which a proxy
 * reaches by itself. Gives false if some rank lacks what the way needs.
 */
static bool path_of_way(const mgi_roster_t *roster, int source, int destination,
                        const mgi_way_t *way, mgi_rail_path_t *path)
{
    const mgi_directory_t *directory = &roster->directory;
    const mgi_leg_t *legs[MGI_MAX_HOPS];
    *path = (mgi_rail_path_t){.addressing = MGI_NIC_ADDRESS};
    for (uint32_t i = 0; i < way->leg_count; i++) {
        if (way->legs[i].own_nic)
            legs[path->hop_count++] = &way->legs[i];
    }
    for (uint32_t i = 0, from = (uint32_t)source, to; i < path->hop_count; i++, from = to) {
        mgi_rail_hop_t *hop = &path->hops[i];
        mgi_transport_t transport;
        to = i + 1 == path->hop_count ? (uint32_t)destination : legs[i]->to;
        if (!find_end(directory, from, legs[i]->own_nic, &hop->from) ||
            !find_end(directory, to, legs[i]->far_nic, &hop->to) ||
            hop->from.rank == hop->to.rank ||
            mgi_roster_message_transport(roster, (int)from, (int)to, &transport) != MGI_OK)
            return false;
        /* A plan may take plain Ethernet between ranks that also have RDMA. */
        const uint32_t common =
            directory->ranks[hop->from.rank].transports & directory->ranks[hop->to.rank].transports;
        const bool is_rdma =
            mgi_rail_nic(directory, hop->from)->rdma && mgi_rail_nic(directory, hop->to)->rdma;
        hop->transport = (uint8_t)(transport == MGI_TRANSPORT_UCX && !is_rdma &&
                                           (common & MGI_TRANSPORT_BIT(TCP))
                                       ? MGI_TRANSPORT_TCP
                                       : transport);
    }
    return mgi_rail_is_sound(directory, path);
}

/* GPU memory may be sent and received on any rail of a list whose first is over UCX. */
void mgi_rails_add_relayed(const mgi_roster_t *roster, int source, int destination,
                           const mgi_ways_t *ways, mgi_rail_list_t *rails)
{
    const uint8_t transport = rails->items->path.hops->transport;
    for (const mgi_way_t *way = ways->items; way < ways->items + ways->count; way++) {
        mgi_rail_path_t path;
        if (path_of_way(roster, source, destination, way, &path) && path.hop_count > 1 &&
            (transport == MGI_TRANSPORT_TCP ||
             (path.hops[0].transport == transport &&
              path.hops[path.hop_count - 1].transport == transport)))
            mgi_rails_add(rails, &path);
    }
}

void mgi_rails_share(const mgi_roster_t *roster, int source, int destination,
                     const mgi_ways_t *ways, const mgi_rail_list_t *rails, double *shares)
{
    mgi_rail_path_t wanted[MGI_MAX_WAYS];
    double wanted_shares[MGI_MAX_WAYS];
    uint32_t count = 0;
    for (const mgi_way_t *way = ways->items; way < ways->items + ways->count; way++) {
        wanted_shares[count] = way->share;
        count += path_of_way(roster, source, destination, way, &wanted[count]);
    }
    mgi_rails_weigh(&roster->directory, rails, wanted, wanted_shares, count, shares);
}
