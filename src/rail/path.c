#include "rail/path.h"

#include "net/interfaces.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

const mgi_nic_info_t *mgi_rail_nic(const mgi_peer_table_t *peer_table, mgi_rail_end_t end)
{
    const mgi_rank_t *rank = &peer_table->ranks[end.rank];
    return end.nic < rank->nics.count ? &rank->nics.items[end.nic] : NULL;
}

bool mgi_rail_is_late(const mgi_peer_table_t *peer_table, const mgi_rail_path_t *path)
{
    const mgi_nic_info_t *own = mgi_rail_nic(peer_table, path->hops->from);
    const mgi_nic_info_t *far = mgi_rail_nic(peer_table, path->hops->to);
    return (own && own->is_late) || (far && far->is_late);
}

mgi_rail_path_t mgi_rail_reversed(const mgi_rail_path_t *path)
{
    mgi_rail_path_t reversed = {path->hop_count, .addressing = path->addressing};
    for (uint32_t i = 0; i < path->hop_count; i++) {
        const mgi_rail_hop_t *hop = &path->hops[path->hop_count - 1 - i];
        reversed.hops[i] = (mgi_rail_hop_t){hop->to, hop->from, hop->transport, hop->has_rma};
    }
    return reversed;
}

bool mgi_rail_is_valid(const mgi_peer_table_t *peer_table, const mgi_rail_path_t *path)
{
    bool is_valid = path->hop_count - 1U < MGI_MAX_HOPS && path->addressing <= MGI_LOCAL_SOCKET;
    for (uint32_t i = 0; is_valid && i < path->hop_count; i++) {
        const mgi_rail_hop_t *hop = &path->hops[i];
        is_valid = hop->from.rank < peer_table->rank_count &&
                   hop->to.rank < peer_table->rank_count && hop->from.mode < MGI_MODE_COUNT &&
                   hop->to.mode < MGI_MODE_COUNT && mgi_transport_is_staged(hop->transport) &&
                   (i == 0 || hop->from.rank == hop[-1].to.rank);
        for (uint32_t earlier = 0; earlier <= i; earlier++)
            is_valid &= path->hops[earlier].from.rank != hop->to.rank;
    }
    return is_valid;
}

static const char *name_of(const mgi_peer_table_t *peer_table, mgi_rail_end_t end,
                           uint8_t transport)
{
    const mgi_nic_info_t *nic = mgi_rail_nic(peer_table, end);
    if (nic && nic->rdma && nic->interface && transport == MGI_TRANSPORT_TCP)
        return nic->interface;
    return nic && nic->nic ? nic->nic : "";
}

void mgi_rail_name(const mgi_peer_table_t *peer_table, const mgi_rail_path_t *path,
                   mgi_text_t *name)
{
    const mgi_rail_hop_t *first = path->hops, *last = first + path->hop_count - 1;
    const char *own = name_of(peer_table, first->from, first->transport);
    mgi_text_clear(name);
    mgi_text_add(name, *own ? "%s to %s" : "network", own,
                 name_of(peer_table, last->to, last->transport));
    for (const mgi_rail_hop_t *hop = first; hop < last; hop++)
        mgi_text_add(name, "%s rank %d", hop > first ? "," : " via", hop->to.rank);
}

void mgi_rail_ucx_config(const mgi_peer_table_t *peer_table, const mgi_rail_hop_t *hop,
                         bool is_from, int socket, mgi_ucx_config_t *config)
{
    const mgi_rail_end_t end = is_from ? hop->from : hop->to;
    const mgi_nic_info_t *nic = mgi_rail_nic(peer_table, end);
    const mgi_rank_t *own = &peer_table->ranks[end.rank];
    mgi_address_t near = {.length = sizeof(near.local)};
    *config = (mgi_ucx_config_t){.mode = end.mode,
                                 .has_gpu = end.mode != MGI_MODE_HOST &&
                                            mgi_peer_table_only_gpu(peer_table) != MGI_CPU,
                                 .has_rma = hop->has_rma != 0};
    if (nic && nic->nic && nic->rdma) {
        snprintf(config->device, sizeof(config->device), "%s%s", nic->nic,
                 strchr(nic->nic, ':') ? "" : ":1");
        config->is_rdma = true;
        config->is_polled = nic->network && strcmp(nic->network, "rdma") == 0; /* EFA */
        return;
    }
    nic = nic ? nic : own->nics.items;
    if ((getsockname(socket, &near.any, &near.length) != 0 || near.any.sa_family == AF_UNIX) && nic)
        near = nic->address;
    if (!mgi_interface_of_address(&near, config->device))
        snprintf(config->device, sizeof(config->device), "lo");
}

void mgi_rails_set_modes(mgi_rail_list_t *rails, mgi_memory_mode_t own, mgi_memory_mode_t far)
{
    /* A relay's eager messages would be copied into a GPU by CUDA. */
    const mgi_memory_mode_t between = own == MGI_MODE_ZERO_COPY ? own : MGI_MODE_HOST;
    for (uint32_t i = 0; i < rails->count; i++) {
        mgi_rail_path_t *path = &rails->items[i].path;
        for (uint32_t at = 0; at < path->hop_count; at++) {
            mgi_rail_hop_t *hop = &path->hops[at];
            if (hop->transport != MGI_TRANSPORT_UCX)
                continue;
            hop->from.mode = (uint8_t)(at == 0 ? own : between);
            hop->to.mode = (uint8_t)(at + 1 == path->hop_count ? far : between);
        }
    }
}

static bool takes_same_nics(const mgi_rail_path_t *one, const mgi_rail_path_t *other)
{
    bool is_same = one->hop_count == other->hop_count;
    for (uint32_t i = 0; is_same && i < one->hop_count; i++) {
        const mgi_rail_hop_t *a = &one->hops[i], *b = &other->hops[i];
        is_same = a->to.rank == b->to.rank && a->from.nic == b->from.nic &&
                  a->to.nic == b->to.nic && a->transport == b->transport;
    }
    return is_same;
}

void mgi_rails_add(mgi_rail_list_t *rails, const mgi_rail_path_t *path)
{
    for (uint32_t i = 0; i < rails->count; i++) {
        if (takes_same_nics(&rails->items[i].path, path))
            return;
    }
    if (rails->count < MGI_MAX_RAILS)
        rails->items[rails->count++] = (struct mgi_listed_rail){*path, .is_spare = true};
}

/*
 * The plan may pair NICs differently, so without an exact match a path maps to all rails that leave
 * by its NIC. Returns a mask.
 */
static uint32_t find_matching_rails(const mgi_rail_list_t *rails, const mgi_rail_path_t *wanted)
{
    uint32_t leaving = 0;
    for (uint32_t i = 0; i < rails->count; i++) {
        const mgi_rail_path_t *path = &rails->items[i].path;
        if (takes_same_nics(path, wanted))
            return 1U << i;
        leaving |= (uint32_t)(path->hop_count == 1 && wanted->hop_count == 1 &&
                              path->hops->from.nic == wanted->hops->from.nic &&
                              path->hops->transport == wanted->hops->transport)
                   << i;
    }
    return leaving;
}

static double rate_of(const mgi_peer_table_t *peer_table, const mgi_rail_path_t *path)
{
    const mgi_nic_info_t *own = mgi_rail_nic(peer_table, path->hops->from);
    const mgi_nic_info_t *far = mgi_rail_nic(peer_table, path->hops->to);
    return own && far ? fmin(own->gb_per_s, far->gb_per_s) : 0;
}

void mgi_rails_weigh(const mgi_peer_table_t *peer_table, const mgi_rail_list_t *rails,
                     const mgi_rail_path_t *wanted, const double *wanted_shares, uint32_t count,
                     double *shares)
{
    double total = 0;
    bool has_unplanned = false, has_rates = true;
    for (uint32_t i = 0; i < rails->count; i++) {
        const struct mgi_listed_rail *rail = &rails->items[i];
        has_unplanned |= rail->is_unplanned && !rail->is_spare;
        has_rates &= rail->is_spare || rate_of(peer_table, &rail->path) > 0;
        shares[i] = 0;
    }
    for (uint32_t path = 0; path < count && !has_unplanned; path++) {
        const uint32_t matching = find_matching_rails(rails, &wanted[path]);
        for (uint32_t left = matching; left; left &= left - 1)
            shares[__builtin_ctz(left)] += wanted_shares[path] / __builtin_popcount(matching);
        total += matching ? wanted_shares[path] : 0;
    }
    for (uint32_t i = 0, is_planned = total > 0; !is_planned && i < rails->count; i++) {
        if (!rails->items[i].is_spare)
            total += shares[i] = has_rates ? rate_of(peer_table, &rails->items[i].path) : 1;
    }
    for (uint32_t i = 0; i < rails->count; i++)
        shares[i] /= total;
}
