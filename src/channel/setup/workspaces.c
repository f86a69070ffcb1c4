/* Allocates endpoints' workspaces, and links them. */
#include "channel/setup/arena.h"
#include "channel/setup/handles.h"

#include <stdlib.h>

/* Peer access covers only cudaMalloc memory, and a store to unmapped memory kills the context. */
static mgi_status_t check_reach(const mgi_channel_config_t *config, int endpoint,
                                const mgi_region_t *region)
{
    const mgi_comm_t *comm = config->comm;
    MGI_EACH_OWN_WORKSPACE (peer, config) {
        const int gpu = comm->devices[peer];
        mgi_transport_t transport;
        if (gpu == region->gpu ||
            mgi_config_choose_transport(config, peer, endpoint, &transport) != MGI_OK ||
            transport != MGI_TRANSPORT_PEER)
            continue;
        MGI_TRY(comm->gpu->enter(gpu));
        const bool is_reached = comm->gpu->reaches(region->base);
        comm->gpu->leave();
        if (!is_reached)
            return mgi_fail(
                MGI_ERR_INVALID,
                "GPU %d cannot reach the memory that the caller's allocator gave on GPU "
                "%d; grant it with cudaMemPoolSetAccess or cuMemSetAccess",
                gpu, region->gpu);
    }
    return MGI_OK;
}

static uint32_t transports_of(const mgi_channel_config_t *config, int endpoint)
{
    uint32_t mask = 0;
    for (int peer = 0; peer < config->comm->size; peer++)
        mask |= 1U << mgi_config_transport(config, endpoint, peer) |
                1U << mgi_config_transport(config, peer, endpoint);
    return mask;
}

static mgi_status_t allocate(mgi_workspace_t *workspace, const mgi_channel_config_t *config,
                             int endpoint)
{
    const int device = config->comm->devices[endpoint];
    workspace->links_in = calloc((size_t)config->comm->size, sizeof(mgi_link_t));
    workspace->links_out = calloc((size_t)config->comm->size, sizeof(mgi_link_t));
    workspace->local_rings = calloc((size_t)config->comm->size, sizeof(mgi_local_ring_t));
    if (!workspace->links_in || !workspace->links_out || !workspace->local_rings)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a channel's links");
    mgi_workspace_lay_out(workspace, config, endpoint);
    for (int i = 0; i < MGI_ARENA_COUNT; i++) {
        const mgi_region_t wanted = {
            .bytes = workspace->arenas[i].bytes,
            .kind = i == MGI_ARENA_GPU           ? MGI_MEMORY_GPU
                    : config->any_gpu == MGI_CPU ? MGI_MEMORY_HOST
                                                 : MGI_MEMORY_PINNED,
            .gpu = device == MGI_CPU ? config->any_gpu : device,
            .ops = config->comm->gpu,
            .allocator = {config->options.allocate, config->options.release,
                          config->options.allocator_context},
            .origin = i == MGI_ARENA_HOST && workspace->is_shared ? MGI_ORIGIN_SHARED
                                                                  : MGI_ORIGIN_PRIVATE,
        };
        if (wanted.bytes)
            MGI_TRY(mgi_handles_allocate(config->comm,
                                         i == MGI_ARENA_GPU ? transports_of(config, endpoint) : 0,
                                         &wanted, &workspace->arenas[i].region));
        if (wanted.bytes && i == MGI_ARENA_GPU && wanted.allocator.allocate)
            MGI_TRY(check_reach(config, endpoint, workspace->arenas[i].region));
    }
    mgi_workspace_lay_out(workspace, config, endpoint);
    return MGI_OK;
}

void mgi_workspace_link(mgi_workspace_t *own, int peer, mgi_link_t from_own, mgi_link_t to_own)
{
    from_own.credits = own->links_out[peer].credits;
    own->links_out[peer] = from_own;
    own->links_in[peer].credits = to_own.credits;
}

mgi_status_t mgi_workspaces_allocate(mgi_workspace_t *workspaces,
                                     const mgi_channel_config_t *config)
{
    MGI_EACH_OWN_WORKSPACE (endpoint, config)
        MGI_TRY_AT(allocate(&workspaces[endpoint], config, endpoint), "endpoint %d", endpoint);
    MGI_EACH_OWN (endpoint, config) {
        MGI_EACH_OWN (peer, config)
            mgi_workspace_link(&workspaces[endpoint], peer, workspaces[peer].links_in[endpoint],
                               workspaces[peer].links_out[endpoint]);
    }
    return MGI_OK;
}

static mgi_link_t direct_link(mgi_link_t link, int peer)
{
    link.ends = link.heads;
    link.peer = peer;
    return link;
}

static void write_links_out(mgi_link_t *links, const mgi_workspace_t *workspace,
                            const mgi_channel_config_t *config)
{
    uint32_t count = config->shape.group_size;
    for (int peer = 0; peer < config->comm->size; peer++) {
        links[peer] = direct_link(workspace->links_out[peer], peer);
        if (workspace->local_rings[peer].link.heads) {
            links[peer] = direct_link(workspace->local_rings[peer].link, peer);
            links[peer].credits = workspace->links_out[peer].credits;
            links[peer].min_bytes = config->shape.slot_bytes; /* Full slots share a copy. */
        } else if (links[peer].heads) {
            links[peer].heads += mgi_paced_heads_offset(config);
        }
    }
    MGI_EACH_INDIRECT_PATH (indirect_path, config) {
        if (indirect_path->path_desc.source != workspace->view.endpoint)
            continue;
        mgi_link_t *direct = &links[indirect_path->path_desc.destination];
        if (direct->indirect_path_count++ == 0)
            direct->first_indirect_path = count;
        links[count++] =
            (mgi_link_t){indirect_path->hop_buffers[0].heads + mgi_paced_heads_offset(config),
                         indirect_path->ends, indirect_path->hop_buffers[0].slots,
                         indirect_path->credits, .peer = direct->peer};
    }
}

static uint16_t write_links_in(mgi_link_t *links, const mgi_workspace_t *workspace,
                               const mgi_channel_config_t *config)
{
    uint16_t count = 0;
    for (int peer = 0; peer < config->comm->size; peer++) {
        if (workspace->links_in[peer].heads)
            links[count++] = direct_link(workspace->links_in[peer], peer);
    }
    MGI_EACH_INDIRECT_PATH (indirect_path, config) {
        const mgi_hop_buffer_t *last =
            &indirect_path->hop_buffers[indirect_path->hop_buffer_count - 1];
        if (indirect_path->path_desc.destination == workspace->view.endpoint)
            links[count++] =
                (mgi_link_t){last->heads, indirect_path->ends, last->slots, indirect_path->credits,
                             .peer = indirect_path->path_desc.source};
    }
    if (workspace->receive_ring.heads)
        links[count++] = direct_link(workspace->receive_ring, MGI_MANY_SOURCES);
    return count;
}

static void write_view(mgi_view_t *view, const mgi_workspace_t *workspace,
                       const mgi_channel_config_t *config)
{
    mgi_link_t *out = (mgi_link_t *)(view + 1);
    mgi_link_t *in = out + config->shape.outbound_count;
    int32_t *destination = (int32_t *)(in + config->shape.inbound_count);

    *view = workspace->view;
    write_links_out(out, workspace, config);
    view->inbound_count = write_links_in(in, workspace, config);
    for (int peer = 0; peer < config->comm->size; peer++) {
        if (config->roles[peer].is_destination)
            *destination++ = peer;
    }
}

/* Clears by copying: a memset is a kernel, and would wait for another transfer's SMs. */
static mgi_status_t initialise(const mgi_workspace_t *workspace, const mgi_channel_config_t *config)
{
    mgi_status_t status = MGI_OK;
    for (int i = 0; i < MGI_ARENA_COUNT && status == MGI_OK; i++) {
        const mgi_arena_t *arena = &workspace->arenas[i];
        if (arena->control_bytes == 0)
            continue;
        void *image = calloc(1, arena->control_bytes);
        if (!image)
            return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to prepare a channel");
        if ((char *)workspace->view_address == arena->region->base)
            write_view(image, workspace, config);
        if (i == MGI_ARENA_GPU && workspace->relaying.count)
            mgi_list_relays(
                config, arena->region->gpu,
                (mgi_relay_t *)((char *)image +
                                ((const char *)workspace->relaying.relays - arena->region->base)));
        status = mgi_region_write(arena->region, image, arena->control_bytes);
        free(image);
    }
    return status;
}

mgi_status_t mgi_workspaces_initialise(const mgi_workspace_t *workspaces,
                                       const mgi_channel_config_t *config)
{
    MGI_EACH_OWN_WORKSPACE (endpoint, config)
        MGI_TRY(initialise(&workspaces[endpoint], config));
    return MGI_OK;
}

void mgi_workspaces_free(mgi_workspace_t *workspaces, const mgi_comm_t *comm, bool own)
{
    for (int endpoint = 0; workspaces && endpoint < comm->size; endpoint++) {
        if (mgi_comm_owns(comm, endpoint) != own)
            continue;
        for (int i = 0; i < MGI_ARENA_COUNT; i++)
            mgi_region_destroy(workspaces[endpoint].arenas[i].region);
        free(workspaces[endpoint].links_in);
        free(workspaces[endpoint].links_out);
        free(workspaces[endpoint].local_rings);
        workspaces[endpoint] = (mgi_workspace_t){0};
    }
}
