#include "flow/rails.h"

#include <math.h>
#include <string.h>

/* Spare rails are added while a rank has fewer connections than this, for each stream. */
#define PLENTY_OF_RAILS 64

typedef struct side {
    uint32_t count;
    uint8_t nics[MGI_MAX_CONTACTS];
} side_t;

static bool is_better(const mgi_contact_t *one, const mgi_contact_t *other)
{
    return one->is_near != other->is_near ? one->is_near : one->gb_per_s > other->gb_per_s;
}

/* Stands for all networks of RoCE, where each link often has a subnet of its own. */
static const char routed[] = "";

static bool is_on(const mgi_contact_t *nic, const char *network, bool needs_rdma)
{
    if (!network || !nic->network || !(needs_rdma ? nic->rdma : nic->address.length != 0))
        return false;
    return network == routed ? strchr(nic->network, '/') != NULL
                             : strcmp(nic->network, network) == 0;
}

static side_t side_on(const mgi_rank_t *rank, const char *network, bool needs_rdma)
{
    side_t side = {0};
    for (uint32_t i = 0; i < rank->contacts.count; i++) {
        const mgi_contact_t *nic = &rank->contacts.items[i];
        if (!is_on(nic, network, needs_rdma))
            continue;
        uint32_t at = side.count++;
        for (; at && is_better(nic, &rank->contacts.items[side.nics[at - 1]]); at--)
            side.nics[at] = side.nics[at - 1];
        side.nics[at] = (uint8_t)i;
    }
    return side;
}

const mgi_contact_t *mgi_crossing_nic(const mgi_directory_t *directory,
                                      const mgi_crossing_t *crossing, int rank)
{
    const uint8_t nic = rank == crossing->caller ? crossing->caller_nic : crossing->callee_nic;
    return nic < directory->ranks[rank].contacts.count ? &directory->ranks[rank].contacts.items[nic]
                                                       : NULL;
}

mgi_crossing_t mgi_crossing_reversed(mgi_crossing_t crossing)
{
    return (mgi_crossing_t){crossing.callee,     crossing.caller,    crossing.callee_nic,
                            crossing.caller_nic, crossing.transport, crossing.is_spare};
}

/* A NIC that is near at both ends is worth more than any rate. */
static double worth(const mgi_directory_t *directory, const mgi_crossing_t *crossing)
{
    const mgi_contact_t *one = mgi_crossing_nic(directory, crossing, crossing->caller);
    const mgi_contact_t *other = mgi_crossing_nic(directory, crossing, crossing->callee);
    return 1e9 * (one->is_near + other->is_near) + fmin(one->gb_per_s, other->gb_per_s);
}

static void insert(const mgi_directory_t *directory, mgi_crossing_t crossing,
                   mgi_crossing_t *crossings, uint32_t *count)
{
    uint32_t at = *count;
    *count += *count < MGI_MAX_DIRECT_RAILS;
    for (; at && worth(directory, &crossings[at - 1]) < worth(directory, &crossing); at--) {
        if (at < MGI_MAX_DIRECT_RAILS)
            crossings[at] = crossings[at - 1];
    }
    if (at < MGI_MAX_DIRECT_RAILS)
        crossings[at] = crossing;
}

static void pair_sides(const mgi_directory_t *directory, mgi_crossing_t crossing, side_t near,
                       side_t far, mgi_crossing_t *crossings, uint32_t *count)
{
    for (uint32_t pair = 0; near.count && far.count && (pair < near.count || pair < far.count);
         pair++) {
        crossing.caller_nic = near.nics[pair % near.count];
        crossing.callee_nic = far.nics[pair % far.count];
        crossing.is_spare =
            !(pair < near.count &&
              mgi_crossing_nic(directory, &crossing, crossing.caller)->is_near) &&
            !(pair < far.count && mgi_crossing_nic(directory, &crossing, crossing.callee)->is_near);
        insert(directory, crossing, crossings, count);
    }
}

uint32_t mgi_rails_pair(const mgi_directory_t *directory, int caller, int callee, bool needs_rdma,
                        mgi_crossing_t *crossings)
{
    const mgi_rank_t *one = &directory->ranks[caller], *other = &directory->ranks[callee];
    const mgi_crossing_t any = {
        (uint16_t)caller, (uint16_t)callee, MGI_ANY_NIC, MGI_ANY_NIC, 0, false};
    uint32_t count = 0;
    crossings[0] = any;
    for (uint32_t i = 0; i < one->contacts.count; i++) {
        const char *network = one->contacts.items[i].network;
        const side_t near = side_on(one, network, needs_rdma);
        if (near.nics[0] == i)
            pair_sides(directory, any, near, side_on(other, network, needs_rdma), crossings,
                       &count);
    }
    if (count == 0 && needs_rdma)
        pair_sides(directory, any, side_on(one, routed, true), side_on(other, routed, true),
                   crossings, &count);
    /* An operating system sends to its own address without touching a NIC. */
    if (count == 0 || mgi_ranks_share_a_host(directory, caller, callee))
        return 1;
    const uint32_t plenty = 2 + PLENTY_OF_RAILS / (uint32_t)directory->rank_count;
    while (count > plenty && crossings[count - 1].is_spare)
        count--;
    crossings[0].is_spare = false;
    return count;
}

void mgi_crossings_weigh(const mgi_directory_t *directory, const mgi_crossing_t *crossings,
                         uint32_t count, const mgi_ways_t *ways, double *shares)
{
    double total = 0;
    memset(shares, 0, count * sizeof(*shares));
    for (const mgi_way_t *way = ways->items; way < ways->items + ways->count; way++) {
        const mgi_contact_t *nic = NULL;
        uint32_t legs = 0, matches = 0;
        for (uint32_t i = 0; i < way->leg_count; i++) {
            if (way->legs[i].own_nic && legs++ == 0)
                nic = mgi_rank_contact(&directory->ranks[directory->rank], way->legs[i].own_nic);
        }
        for (uint32_t i = 0; nic && legs == 1 && i < count; i++)
            matches += mgi_crossing_nic(directory, &crossings[i], directory->rank) == nic;
        for (uint32_t i = 0; matches && i < count; i++) {
            if (mgi_crossing_nic(directory, &crossings[i], directory->rank) == nic)
                shares[i] += way->share / matches;
        }
        total += matches ? way->share : 0;
    }
    for (uint32_t i = 0, is_planned = total > 0; !is_planned && i < count; i++)
        total += shares[i] = !crossings[i].is_spare;
    for (uint32_t i = 0; i < count; i++)
        shares[i] /= total;
}
