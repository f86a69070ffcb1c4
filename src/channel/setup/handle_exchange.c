/* Two ranks of one host exchange memory handles, and map each other's workspaces. */
#include "channel/setup/setup.h"

#include <string.h>

/*
 * Describes one endpoint's workspace. It is followed by the GPU arena's handle, the links with each
 * of the other rank's members, and the addresses that the other rank's indirect paths need. All
 * addresses are the sender's.
 */
typedef struct memory_desc {
    uint64_t bases[MGI_ARENA_COUNT], bytes[MGI_ARENA_COUNT];
    uint64_t has_handle;
} memory_desc_t;

typedef struct exchange {
    mgi_channel_t *channel;
    int rank, socket;
    mgi_wait_limit_t wait_limit;
    uint32_t refused;

    /* Of the workspace that is being received. */
    mgi_workspace_t *workspace;
    memory_desc_t desc;
    mgi_gpu_handle_t handle;
    int descriptors[MGI_ARENA_COUNT];
} exchange_t;

static mgi_status_t send_address(void *context, void *field)
{
    const exchange_t *exchange = context;
    return mgi_socket_send(exchange->socket, field, sizeof(void *), -1, exchange->wait_limit);
}

static mgi_status_t send_workspace(exchange_t *exchange, int endpoint)
{
    const mgi_workspace_t *workspace = &exchange->channel->workspaces[endpoint];
    const mgi_channel_config_t *config = &exchange->channel->config;
    const mgi_region_t *gpu = workspace->arenas[MGI_ARENA_GPU].region;
    const mgi_region_t *host = workspace->arenas[MGI_ARENA_HOST].region;
    memory_desc_t desc = {0};
    mgi_gpu_handle_t handle = {0};
    int descriptor = -1;
    for (int i = 0; i < MGI_ARENA_COUNT; i++) {
        desc.bases[i] =
            workspace->arenas[i].region ? (uintptr_t)workspace->arenas[i].region->base : 0;
        desc.bytes[i] = workspace->arenas[i].bytes;
    }
    if (gpu && (mgi_config_transports_to(config, exchange->rank) & MGI_TRANSPORT_BIT(IPC))) {
        desc.has_handle = mgi_region_export(gpu, &handle, &descriptor) == MGI_OK;
        exchange->refused |= desc.has_handle ? 0 : MGI_TRANSPORT_BIT(IPC);
    }
    mgi_status_t status =
        mgi_socket_send(exchange->socket, &desc, sizeof(desc),
                        host && workspace->is_shared ? host->descriptor : -1, exchange->wait_limit);
    if (status == MGI_OK)
        status = mgi_socket_send(exchange->socket, &handle, sizeof(handle), descriptor,
                                 exchange->wait_limit);
    mgi_close(&descriptor);
    MGI_TRY(status);
    MGI_EACH_OF_RANK (peer, config, exchange->rank) {
        const mgi_link_t links[] = {workspace->links_in[peer], workspace->links_out[peer]};
        MGI_TRY(mgi_socket_send(exchange->socket, links, sizeof(links), -1, exchange->wait_limit));
    }
    return mgi_visit_shared_addresses(config, endpoint, exchange->rank, send_address, exchange);
}

static bool map_arena(exchange_t *exchange, int arena)
{
    const mgi_channel_config_t *config = &exchange->channel->config;
    const mgi_region_t wanted = {.bytes = exchange->desc.bytes[arena],
                                 .kind = arena == MGI_ARENA_GPU       ? MGI_MEMORY_GPU
                                         : config->any_gpu == MGI_CPU ? MGI_MEMORY_HOST
                                                                      : MGI_MEMORY_PINNED,
                                 .gpu = config->any_gpu,
                                 .ops = config->comm->gpu,
                                 .origin = MGI_ORIGIN_FOREIGN,
                                 .descriptor = exchange->descriptors[arena],
                                 .handle = exchange->handle};
    if (arena == MGI_ARENA_GPU && (!exchange->desc.has_handle || config->any_gpu == MGI_CPU))
        mgi_set_error("it cannot share its GPU memory");
    else if (mgi_region_create(&wanted, &exchange->workspace->arenas[arena].region) == MGI_OK)
        return true;
    exchange->refused |=
        MGI_TRANSPORT_BIT(IPC) | (arena == MGI_ARENA_HOST ? MGI_TRANSPORT_BIT(SHM) : 0);
    return false;
}

/* Translates an address of the owner into this process, mapping its arena on first use. */
static void *translate(exchange_t *exchange, const void *theirs)
{
    for (int arena = 0; theirs && !exchange->refused && arena < MGI_ARENA_COUNT; arena++) {
        const uint64_t offset = (uintptr_t)theirs - exchange->desc.bases[arena];
        if (offset < exchange->desc.bytes[arena] &&
            (exchange->workspace->arenas[arena].region || map_arena(exchange, arena)))
            return exchange->workspace->arenas[arena].region->base + offset;
    }
    return NULL;
}

static mgi_status_t receive_address(void *context, void *field)
{
    exchange_t *exchange = context;
    void *address;
    MGI_TRY(mgi_socket_receive(exchange->socket, (void *)&address, sizeof(address), NULL,
                               exchange->wait_limit));
    address = translate(exchange, address);
    memcpy(field, (void *)&address, sizeof(address));
    return MGI_OK;
}

static mgi_status_t receive_workspace(exchange_t *exchange, int peer)
{
    exchange->workspace = &exchange->channel->workspaces[peer];
    MGI_TRY(mgi_socket_receive(exchange->socket, &exchange->desc, sizeof(exchange->desc),
                               &exchange->descriptors[MGI_ARENA_HOST], exchange->wait_limit));
    MGI_TRY(mgi_socket_receive(exchange->socket, &exchange->handle, sizeof(exchange->handle),
                               &exchange->descriptors[MGI_ARENA_GPU], exchange->wait_limit));
    MGI_EACH_OWN (own, &exchange->channel->config) {
        mgi_link_t links[2];
        MGI_TRY(
            mgi_socket_receive(exchange->socket, links, sizeof(links), NULL, exchange->wait_limit));
        const mgi_link_t from_own = {translate(exchange, links[0].heads),
                                     .slots = translate(exchange, links[0].slots),
                                     .pool = translate(exchange, links[0].pool)};
        mgi_workspace_link(&exchange->channel->workspaces[own], peer, from_own,
                           (mgi_link_t){.credits = translate(exchange, links[1].credits)});
    }
    const mgi_channel_config_t *config = &exchange->channel->config;
    return mgi_visit_shared_addresses(config, peer, config->comm->peer_table.rank, receive_address,
                                      exchange);
}

static mgi_status_t send_workspaces(exchange_t *exchange)
{
    MGI_EACH_OWN_WORKSPACE (own, &exchange->channel->config)
        MGI_TRY(send_workspace(exchange, own));
    return MGI_OK;
}

static mgi_status_t receive_workspaces(exchange_t *exchange)
{
    MGI_EACH_WORKSPACE (peer, &exchange->channel->config, exchange->rank) {
        const mgi_status_t status = receive_workspace(exchange, peer);
        for (int arena = 0; arena < MGI_ARENA_COUNT; arena++)
            mgi_close(&exchange->descriptors[arena]);
        MGI_TRY(status);
    }
    return MGI_OK;
}

/* The lower rank sends first, so that neither fills the socket while the other does. */
mgi_status_t mgi_exchange_workspaces(mgi_channel_t *channel, int rank, int socket,
                                     mgi_wait_limit_t wait_limit, uint32_t *refused)
{
    exchange_t exchange = {channel, rank, socket, wait_limit, .descriptors = {-1, -1}};
    const bool is_lower = channel->config.comm->peer_table.rank < rank;
    MGI_TRY(is_lower ? send_workspaces(&exchange) : receive_workspaces(&exchange));
    MGI_TRY(is_lower ? receive_workspaces(&exchange) : send_workspaces(&exchange));
    *refused |= exchange.refused;
    return MGI_OK;
}
