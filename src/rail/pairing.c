/* Which NICs of two ranks pair up. */
#include "net/interfaces.h"
#include "rail/path.h"

#include <math.h>
#include <string.h>

/* Spare rails are kept only while a rank has fewer than about this many rails in all. */
#define RAIL_BUDGET 64

/* Some of a rank's NICs, the best first. */
typedef struct side {
    uint32_t count;
    uint8_t nics[MGI_MAX_RANK_NICS];
} side_t;

typedef struct pairing {
    const mgi_peer_table_t *peer_table;
    const mgi_rank_t *ranks[2];
    mgi_rail_hop_t hop;
    bool needs_rdma;
    uint64_t paired[2]; /* Masks of NICs. */
    mgi_rail_list_t *rails;
} pairing_t;

static bool is_better(const mgi_nic_info_t *one, const mgi_nic_info_t *other)
{
    if (one->is_late != other->is_late)
        return other->is_late;
    return one->is_near != other->is_near ? one->is_near : one->gb_per_s > other->gb_per_s;
}

/* If `network` is NULL, lists the unpaired NICs that have an IP subnet. */
static side_t side_on(const pairing_t *self, int end, const char *network)
{
    const mgi_rank_t *rank = self->ranks[end];
    side_t side = {0};
    for (uint32_t i = 0; i < rank->nics.count; i++) {
        const mgi_nic_info_t *nic = &rank->nics.items[i];
        if (!nic->network || !(self->needs_rdma ? nic->rdma : nic->address.length != 0) ||
            (network ? strcmp(nic->network, network) != 0
                     : (self->paired[end] >> i & 1) || !strchr(nic->network, '/')))
            continue;
        uint32_t at = side.count++;
        for (; at && is_better(nic, &rank->nics.items[side.nics[at - 1]]); at--)
            side.nics[at] = side.nics[at - 1];
        side.nics[at] = (uint8_t)i;
    }
    return side;
}

/* Being near at both ends outweighs any rate. */
static double score_of(const mgi_peer_table_t *peer_table, const struct mgi_listed_rail *rail)
{
    const mgi_nic_info_t *one = mgi_rail_nic(peer_table, rail->path.hops->from);
    const mgi_nic_info_t *other = mgi_rail_nic(peer_table, rail->path.hops->to);
    return 1e9 * (8 * !rail->is_spare + 4 * !mgi_rail_is_late(peer_table, &rail->path) +
                  one->is_near + other->is_near) +
           fmin(one->gb_per_s, other->gb_per_s);
}

/* Ties are broken in an order on which both ranks agree. */
static bool goes_before(const mgi_peer_table_t *peer_table, const struct mgi_listed_rail *one,
                        const struct mgi_listed_rail *other)
{
    const mgi_rail_hop_t *a = one->path.hops, *b = other->path.hops;
    const int from = a->from.nic - b->from.nic, to = a->to.nic - b->to.nic;
    if (score_of(peer_table, one) != score_of(peer_table, other))
        return score_of(peer_table, one) > score_of(peer_table, other);
    return (a->from.rank > a->to.rank ? (from ? from : to) : (to ? to : from)) < 0;
}

/* A rail is spare unless it is the first to use some near NIC. */
static void pair(pairing_t *self, uint8_t from, uint8_t to, bool is_routed)
{
    mgi_rail_list_t *rails = self->rails;
    const uint8_t nics[2] = {from, to};
    struct mgi_listed_rail rail = {{1, MGI_NIC_ADDRESS, {self->hop}}, true, is_routed};
    rail.path.hops->from.nic = from;
    rail.path.hops->to.nic = to;
    rail.is_unplanned |= mgi_rail_is_late(self->peer_table, &rail.path);
    for (int end = 0; end < 2; end++) {
        rail.is_spare &= !self->ranks[end]->nics.items[nics[end]].is_near ||
                         (self->paired[end] >> nics[end] & 1);
        self->paired[end] |= UINT64_C(1) << nics[end];
    }
    uint32_t at = rails->count;
    for (; at && goes_before(self->peer_table, &rail, &rails->items[at - 1]); at--)
        rails->items[at] = rails->items[at - 1];
    rails->items[at] = rail;
    rails->count += rails->count < MGI_MAX_DIRECT_RAILS;
}

static void pair_in_order(pairing_t *self, const char *network)
{
    const side_t near = side_on(self, 0, network), far = side_on(self, 1, network);
    for (uint32_t i = 0; near.count && far.count && (i < near.count || i < far.count); i++)
        pair(self, near.nics[i % near.count], far.nics[i % far.count], !network);
}

/* Skips a pair whose route leaves by another NIC, since it would only add to that NIC's traffic. */
static void pair_by_routes(pairing_t *self)
{
    const side_t near = side_on(self, 0, NULL), far = side_on(self, 1, NULL);
    for (uint32_t i = 0; far.count && (i < near.count || i < far.count); i++) {
        for (uint32_t turn = 0; turn < (i < near.count ? far.count : near.count); turn++) {
            const uint8_t from = near.nics[i < near.count ? i : (i + turn) % near.count];
            const uint8_t to = far.nics[i < near.count ? (i + turn) % far.count : i];
            if (mgi_route_leaves_by(&self->ranks[0]->nics.items[from].address,
                                    &self->ranks[1]->nics.items[to].address)) {
                pair(self, from, to, true);
                break;
            }
        }
    }
}

static void pair_all(pairing_t *self)
{
    const mgi_rank_t *rank = self->ranks[0];
    for (uint32_t i = 0; i < rank->nics.count; i++) {
        const char *network = rank->nics.items[i].network;
        const side_t near = network ? side_on(self, 0, network) : (side_t){0};
        if (near.count && near.nics[0] == i)
            pair_in_order(self, network);
    }
    if (self->needs_rdma)
        pair_in_order(self, NULL);
    else if (self->hop.from.rank == self->peer_table->rank &&
             self->hop.transport == MGI_TRANSPORT_TCP)
        pair_by_routes(self);
}

void mgi_rails_pair(const mgi_peer_table_t *peer_table, int from, int to, mgi_transport_t transport,
                    uint32_t most, mgi_rail_list_t *rails)
{
    pairing_t self = {
        peer_table,
        {&peer_table->ranks[from], &peer_table->ranks[to]},
        {{(uint16_t)from, MGI_ANY_NIC, 0}, {(uint16_t)to, MGI_ANY_NIC, 0}, (uint8_t)transport, 0},
        transport == MGI_TRANSPORT_UCX && mgi_rank_has_rdma(&peer_table->ranks[from]) &&
            mgi_rank_has_rdma(&peer_table->ranks[to]),
        .rails = rails};
    const struct mgi_listed_rail any = {{1, MGI_ANY_ADDRESS, {self.hop}}, .is_spare = true};
    bool all_are_unplanned = !self.needs_rdma;
    rails->count = 0;
    pair_all(&self);
    const uint32_t budget = 2 + RAIL_BUDGET / (uint32_t)peer_table->rank_count;
    while (rails->count > budget && rails->items[rails->count - 1].is_spare)
        rails->count--;
    for (uint32_t i = 0; i < rails->count; i++)
        all_are_unplanned &= rails->items[i].is_unplanned;
    if (rails->count == 0 || (rails->count > 1 && all_are_unplanned))
        rails->items[rails->count++] = any;

    /* An operating system sends to its own address without touching a NIC. */
    most = mgi_ranks_share_a_host(peer_table, from, to) ? 1 : most;
    rails->count = rails->count < most ? rails->count : most;
    rails->items->is_spare = false;
    if (rails->count == 1)
        rails->items->path.addressing = MGI_ANY_ADDRESS;
}
