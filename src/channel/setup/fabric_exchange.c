#include "channel/setup/fabric_exchange.h"

#include "channel/setup/handles.h"

#include <string.h>

/* Offsets in the GPU arena, which holds everything that a fabric link touches. */
typedef struct link_offsets {
    uint64_t heads, slots, pool; /* Of the link in. */
    uint64_t credits;            /* Of the link out. */
} link_offsets_t;

/* One endpoint's workspace. */
typedef struct record {
    mgi_gpu_handle_t handle;
    link_offsets_t links[]; /* By the other endpoint's `domain_index`. */
} record_t;

#define EACH_FABRIC_RANK(rank, config)                                                             \
    for (int(rank) = 0; (rank) < (config)->comm->peer_table.rank_count; (rank)++)                  \
        if (mgi_config_transports_to(config, rank) & MGI_TRANSPORT_BIT(FABRIC))

static bool crosses_fabric(const mgi_channel_config_t *config, int source, int destination)
{
    return mgi_config_transport(config, source, destination) == MGI_TRANSPORT_FABRIC;
}

static bool are_linked(const mgi_channel_config_t *config, int a, int b)
{
    return crosses_fabric(config, a, b) || crosses_fabric(config, b, a);
}

/* This rank's own records follow the gathered ones. */
static record_t *record_of(const mgi_fabric_exchange_t *exchange, int endpoint)
{
    const mgi_peer_table_t *peer_table = &exchange->agreement->comm->peer_table;
    const int rank = peer_table->rank_of[endpoint];
    const size_t row = (size_t)(rank == peer_table->rank ? peer_table->rank_count : rank),
                 index = (size_t)(endpoint - peer_table->ranks[rank].first_endpoint);
    return (record_t *)(exchange->records + row * exchange->rank_bytes +
                        index * exchange->record_bytes);
}

/* Every rank contributes the same number of bytes, so the largest domain and rank set the size. */
static mgi_status_t allocate(mgi_fabric_exchange_t *exchange, mgi_pool_t *pool)
{
    const mgi_peer_table_t *peer_table = &exchange->agreement->comm->peer_table;
    uint32_t *sizes; /* By domain. */
    uint64_t max_domain_size = 0, max_workspaces = 0;
    MGI_TRY(mgi_pool_new(pool, sizes, (size_t)peer_table->rank_count));
    MGI_TRY(mgi_pool_new(pool, exchange->domain_index, (size_t)peer_table->size));
    for (int endpoint = 0; endpoint < peer_table->size; endpoint++) {
        const mgi_rank_t *rank = &peer_table->ranks[peer_table->rank_of[endpoint]];
        if (rank->domain < 0)
            continue;
        exchange->domain_index[endpoint] = sizes[rank->domain]++;
        max_domain_size = mgi_max(max_domain_size, sizes[rank->domain]);
        max_workspaces = mgi_max(max_workspaces, (uint64_t)rank->endpoint_count);
    }
    exchange->record_bytes = sizeof(record_t) + max_domain_size * sizeof(link_offsets_t);
    exchange->rank_bytes = max_workspaces * exchange->record_bytes;
    return mgi_pool_new(pool, exchange->records,
                        ((size_t)peer_table->rank_count + 1) * exchange->rank_bytes);
}

static mgi_status_t export_workspace(const mgi_fabric_exchange_t *exchange, int own)
{
    const mgi_channel_config_t *config = &exchange->channel->config;
    const mgi_workspace_t *workspace = &exchange->channel->workspaces[own];
    const mgi_region_t *region = workspace->arenas[MGI_ARENA_GPU].region;
    record_t *record = record_of(exchange, own);
    bool is_needed = false;
    for (int peer = 0; peer < config->comm->size; peer++) {
        if (!are_linked(config, own, peer))
            continue;
        const mgi_link_t *in = &workspace->links_in[peer];
        const uintptr_t base = (uintptr_t)region->base;
        link_offsets_t *offsets = &record->links[exchange->domain_index[peer]];
        if (crosses_fabric(config, peer, own))
            *offsets = (link_offsets_t){(uintptr_t)in->heads - base, (uintptr_t)in->slots - base,
                                        (uintptr_t)in->pool - base, 0};
        if (crosses_fabric(config, own, peer))
            offsets->credits = (uintptr_t)workspace->links_out[peer].credits - base;
        is_needed = true;
    }
    return is_needed ? mgi_region_export_to_fabric(region, &record->handle) : MGI_OK;
}

mgi_status_t mgi_fabric_exchange_prepare(mgi_fabric_exchange_t *exchange, mgi_pool_t *pool,
                                         mgi_channel_t *channel, const mgi_agreement_t *agreement)
{
    const mgi_channel_config_t *config = &channel->config;
    const size_t size = (size_t)config->comm->size;
    *exchange = (mgi_fabric_exchange_t){.channel = channel, .agreement = agreement};
    if (!memchr(config->transports, MGI_TRANSPORT_FABRIC, size * size))
        return MGI_OK;
    MGI_TRY(allocate(exchange, pool));
    MGI_EACH_OWN (own, config) {
        if (export_workspace(exchange, own) == MGI_OK)
            continue;
        EACH_FABRIC_RANK (rank, config)
            mgi_agreement_refuse(agreement, rank, MGI_TRANSPORT_BIT(FABRIC));
    }
    return MGI_OK;
}

mgi_status_t mgi_fabric_exchange_gather(const mgi_fabric_exchange_t *exchange)
{
    if (!exchange->records)
        return MGI_OK;
    const size_t count = (size_t)exchange->agreement->comm->peer_table.rank_count;
    return mgi_agreement_gather(exchange->agreement,
                                exchange->records + count * exchange->rank_bytes,
                                exchange->rank_bytes, exchange->records);
}

static mgi_status_t map_workspace(const mgi_fabric_exchange_t *exchange, int peer)
{
    const mgi_channel_config_t *config = &exchange->channel->config;
    const record_t *record = record_of(exchange, peer);
    mgi_region_t **region = &exchange->channel->workspaces[peer].arenas[MGI_ARENA_GPU].region;
    MGI_EACH_OWN (own, config) {
        const int gpu = config->comm->devices[own];
        if (!are_linked(config, own, peer))
            continue;
        if (!*region)
            MGI_TRY(mgi_handles_map(config->comm, gpu, &record->handle, -1, region));
        else if (gpu != (*region)->gpu)
            MGI_TRY(mgi_region_grant(*region, gpu));

        char *base = (*region)->base;
        const link_offsets_t *at = &record->links[exchange->domain_index[own]];
        mgi_link_t from_own = {0}, to_own = {0};
        if (crosses_fabric(config, own, peer))
            from_own =
                (mgi_link_t){base + at->heads, .slots = base + at->slots, .pool = base + at->pool};
        if (crosses_fabric(config, peer, own))
            to_own.credits = (mgi_ring_credit_t *)(base + at->credits);
        mgi_workspace_link(&exchange->channel->workspaces[own], peer, from_own, to_own);
    }
    return MGI_OK;
}

static mgi_status_t map_rank(const mgi_fabric_exchange_t *exchange, int rank)
{
    MGI_EACH_OF_RANK (peer, &exchange->channel->config, rank)
        MGI_TRY(map_workspace(exchange, peer));
    return MGI_OK;
}

void mgi_fabric_exchange_map(const mgi_fabric_exchange_t *exchange)
{
    if (!exchange->records)
        return;
    EACH_FABRIC_RANK (rank, &exchange->channel->config) {
        if (map_rank(exchange, rank) != MGI_OK)
            mgi_agreement_refuse(exchange->agreement, rank, MGI_TRANSPORT_BIT(FABRIC));
    }
}
