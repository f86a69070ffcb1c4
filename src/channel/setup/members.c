#include "channel/setup/members.h"

#include "channel/cpu/port.h"
#include "channel/paths/copy_thread.h"
#include "channel/paths/path_thread.h"
#include "channel/paths/paths.h"
#include "channel/run/relay_watch.h"

#include <stdlib.h>

static mgi_status_t no_memory(void)
{
    return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a channel");
}

static mgi_status_t init_member(mgi_member_t *member)
{
    const mgi_channel_config_t *config = &member->channel->config;
    member->waited_before = calloc(config->shape.lanes, sizeof(uint64_t));
    if (member->device == MGI_CPU) {
        /* Aligned, so that no two threads' ports share a cache line. */
        member->port =
            aligned_alloc(MGI_ALIGNMENT, mgi_round_up(sizeof(mgi_port_t), MGI_ALIGNMENT));
        return member->waited_before && member->port ? MGI_OK : no_memory();
    }

    member->grid = calloc(1, sizeof(*member->grid));
    if (!member->waited_before || !member->grid)
        return no_memory();
    const mgi_gpu_ops_t *gpu = config->comm->gpu;
    mgi_status_t status = gpu->enter(member->device);
    if (status == MGI_OK) {
        status = gpu->create_event(&member->grid->event);
        gpu->leave();
    }
    return status;
}

mgi_status_t mgi_channel_add_members(mgi_channel_t *channel, const mgi_routes_t *routes)
{
    const mgi_channel_config_t *config = &channel->config;
    const mgi_comm_t *comm = config->comm;
    channel->members = calloc((size_t)comm->size, sizeof(mgi_member_t));
    channel->workspaces = calloc((size_t)comm->size, sizeof(mgi_workspace_t));
    if (!channel->members || !channel->workspaces)
        return no_memory();

    MGI_TRY(mgi_workspaces_allocate(channel->workspaces, config));
    MGI_EACH_OWN (endpoint, config) {
        mgi_member_t *member = &channel->members[channel->member_count++];
        member->channel = channel;
        member->endpoint = endpoint;
        member->device = comm->devices[endpoint];
        member->workspace = &channel->workspaces[endpoint];
        MGI_TRY(init_member(member));
    }
    channel->transfer.shape = config->shape;
    channel->transfer.shape.abort =
        channel->member_count ? channel->members[0].workspace->abort : &channel->own_abort;
    return mgi_paths_create(channel, routes);
}

mgi_status_t mgi_channel_complete(mgi_channel_t *channel, const mgi_routes_t *routes)
{
    MGI_TRY(mgi_workspaces_initialise(channel->workspaces, &channel->config));
    MGI_TRY(mgi_paths_start(channel));
    MGI_TRY(mgi_copy_threads_create(channel));
    return mgi_path_thread_create(channel, routes, mgi_relays_on_poll);
}

void mgi_member_free(mgi_member_t *member)
{
    const mgi_gpu_ops_t *gpu = member->channel->config.comm->gpu;
    if (member->has_thread)
        pthread_join(member->thread, NULL);
    if (member->grid && member->grid->event && gpu->enter(member->device) == MGI_OK) {
        gpu->destroy_event(member->grid->event);
        gpu->leave();
    }
    free(member->grid);
    free(member->port);
    free(member->waited_before);
}
