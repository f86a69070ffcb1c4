/* Lists each pair's paths. */
#include "channel/paths/multipath.h"
#include "channel/rails.h"
#include "channel/setup/net_peers.h"

#include <stdlib.h>

mgi_path_stats_t mgi_first_path(const mgi_channel_config_t *config, int source, int destination)
{
    const mgi_transport_t transport = mgi_config_transport(config, source, destination);
    const bool is_staged = mgi_transport_is_staged(transport);
    return (mgi_path_stats_t){
        .struct_size = sizeof(mgi_path_stats_t),
        .source = source,
        .destination = destination,
        .kind = is_staged ? MGI_PATH_RAIL : MGI_PATH_DIRECT,
        .name = is_staged ? mgi_network_peer(config, destination)->names[0]
                : mgi_config_copies(config, source, destination) ? "copy engine"
                                                                 : "direct",
        .transport = mgi_transport_name(transport),
        .planned_share = 1,
        .weight = 1,
        .is_emulated = config->slowdown != 0,
        .why_staged =
            is_staged && config->comm->devices[source] != MGI_CPU ? config->why_staged : NULL};
}

static mgi_status_t add_multipath(mgi_channel_t *channel, source_paths_t *source_paths,
                                  int destination, uint32_t count, multipath_t **out)
{
    mgi_pool_t *pool = &channel->paths->pool;
    multipath_t *multipath;
    MGI_TRY(mgi_pool_new(pool, multipath, 1));
    MGI_TRY(mgi_pool_new(pool, multipath->paths, count));
    MGI_TRY(mgi_pool_new(pool, multipath->traced_bytes, count));
    for (; multipath->count < count; multipath->count++)
        multipath->paths[multipath->count] =
            mgi_first_path(&channel->config, source_paths->member->endpoint, destination);
    multipath->next = source_paths->multipaths;
    *out = source_paths->multipaths = source_paths->by_destination[destination] = multipath;
    return MGI_OK;
}

static mgi_status_t add_rails(mgi_channel_t *channel, source_paths_t *source_paths, int destination,
                              const mgi_routes_t *routes)
{
    const mgi_channel_config_t *config = &channel->config;
    mgi_net_peer_t *peer = mgi_network_peer(config, destination);
    double shares[MGI_MAX_RAILS];
    mgi_planned_paths_t planned_paths;
    multipath_t *multipath;
    if (peer->rails.count == 1)
        return MGI_OK;
    MGI_TRY(add_multipath(channel, source_paths, destination, peer->rails.count, &multipath));
    MGI_TRY(mgi_pool_new(&channel->paths->pool, multipath->weights, multipath->count));
    multipath->peer = peer;
    source_paths->weights[destination] = multipath->weights;
    mgi_routes_find(routes, source_paths->member->endpoint, destination, &planned_paths);
    mgi_rails_share(config->comm, source_paths->member->endpoint, destination, &planned_paths,
                    &peer->rails, shares);
    for (uint32_t i = 0; i < multipath->count; i++) {
        mgi_path_stats_t *path = &multipath->paths[i];
        path->name = peer->names[i];
        path->kind = peer->rails.items[i].path.hop_count > 1 ? MGI_PATH_RELAY : MGI_PATH_RAIL;
        path->weight = path->planned_share = shares[i];
        peer->planned_rails |= (uint32_t)(shares[i] > 0) << i;
    }
    return MGI_OK;
}

static const char *name_indirect_path(mgi_pool_t *pool, const mgi_indirect_path_t *first,
                                      uint32_t index)
{
    const mgi_path_desc_t *path_desc = &first[index].path_desc;
    uint32_t occurrence = 1;
    mgi_text_t name;
    mgi_text_clear(&name);
    for (uint32_t hop = 0; hop < path_desc->hop_count; hop++) {
        if (path_desc->staged_hops >> hop & 1)
            mgi_text_add(&name, "%s host memory", name.length ? "," : "via");
        if (hop + 1 < path_desc->hop_count)
            mgi_text_add(&name, "%s %d", name.length ? "," : "via", path_desc->ends[hop]);
    }
    for (uint32_t i = 0; i < index; i++)
        occurrence += mgi_path_descs_match(&first[i].path_desc, path_desc);
    return mgi_pool_format(pool, occurrence > 1 ? "%s (%u)" : "%s", name.data, occurrence);
}

static const mgi_ring_credit_t *host_view(const mgi_workspace_t *workspace,
                                          const mgi_ring_credit_t *credits)
{
    const uint64_t offset = (uintptr_t)credits - (uintptr_t)workspace->path_counters;
    return offset < workspace->path_counter_bytes
               ? (const mgi_ring_credit_t *)(workspace->path_counters_copy + offset)
               : credits;
}

/* `first` is a pair's first indirect path, and `path_index` its index among the source's. */
static mgi_status_t add_indirect_paths(mgi_channel_t *channel, source_paths_t *source_paths,
                                       const mgi_indirect_path_t *first, uint32_t count,
                                       uint32_t path_index)
{
    mgi_pool_t *pool = &channel->paths->pool;
    const mgi_workspace_t *workspace = source_paths->member->workspace;
    multipath_t *multipath;
    MGI_TRY(
        add_multipath(channel, source_paths, first->path_desc.destination, count + 1, &multipath));
    MGI_TRY(mgi_pool_new(pool, multipath->path_counters, multipath->count));
    MGI_TRY(mgi_pool_new(pool, multipath->states, multipath->count));
    multipath->path_table = workspace->path_tables_copy + (size_t)path_index * MGI_PATH_TABLE_WORDS;
    multipath->path_counters[0] =
        host_view(workspace, workspace->links_out[first->path_desc.destination].credits);
    mgi_path_stats_t *direct = multipath->paths;
    for (uint32_t i = 0; i < count; i++) {
        mgi_path_stats_t *path = &multipath->paths[i + 1];
        multipath->path_counters[i + 1] = host_view(workspace, first[i].credits);
        path->kind = first[i].path_desc.hop_count > 1 ? MGI_PATH_RELAY : MGI_PATH_BOUNCE;
        path->weight = path->planned_share = first[i].path_desc.share;
        direct->planned_share -= path->planned_share;
        if (!(path->name = name_indirect_path(pool, first, i)))
            return MGI_ERR_NO_MEMORY;
    }
    direct->weight = direct->planned_share =
        direct->planned_share < 1e-5 ? 0 : direct->planned_share;
    return MGI_OK;
}

static mgi_status_t add_source(mgi_channel_t *channel, source_paths_t *source_paths,
                               const mgi_routes_t *routes)
{
    const mgi_channel_config_t *config = &channel->config;
    const mgi_comm_t *comm = config->comm;
    const int source = source_paths->member->endpoint;
    uint32_t next = 0, path_index = 0;
    MGI_TRY(mgi_pool_new(&channel->paths->pool, source_paths->by_destination, (size_t)comm->size));
    MGI_TRY(mgi_pool_new(&channel->paths->pool, source_paths->weights, (size_t)comm->size));
    while (next < config->indirect_paths.count &&
           config->indirect_paths.items[next].path_desc.source < source)
        next++;
    for (int destination = 0; destination < comm->size; destination++) {
        const uint32_t first = next;
        while (next < config->indirect_paths.count &&
               config->indirect_paths.items[next].path_desc.source == source &&
               config->indirect_paths.items[next].path_desc.destination == destination)
            next++;
        if (next > first)
            MGI_TRY(add_indirect_paths(channel, source_paths, &config->indirect_paths.items[first],
                                       next - first, path_index));
        else if (mgi_config_links(config, source, destination) &&
                 mgi_transport_is_staged(mgi_config_transport(config, source, destination)))
            MGI_TRY(add_rails(channel, source_paths, destination, routes));
        path_index += next - first;
    }
    if (path_index == 0 || source_paths->member->device == MGI_CPU)
        return MGI_OK;
    MGI_TRY(comm->gpu->enter(source_paths->member->device));
    const mgi_status_t status = comm->gpu->create_queue(&source_paths->queue);
    comm->gpu->leave();
    return status;
}

mgi_status_t mgi_paths_create(mgi_channel_t *channel, const mgi_routes_t *routes)
{
    if (!(channel->paths = calloc(1, sizeof(mgi_paths_t))))
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a channel");
    pthread_mutex_init(&channel->paths->lock, NULL);
    MGI_TRY(mgi_pool_new(&channel->paths->pool, channel->paths->sources,
                         (size_t)channel->member_count));
    EACH_SOURCE_PATHS (source_paths, channel) {
        source_paths->member = &channel->members[source_paths - channel->paths->sources];
        MGI_TRY(add_source(channel, source_paths, routes));
    }
    return MGI_OK;
}

void mgi_paths_destroy(mgi_channel_t *channel)
{
    const mgi_gpu_ops_t *gpu = channel->config.comm->gpu;
    if (!channel->paths)
        return;
    EACH_SOURCE_PATHS (source_paths, channel) {
        if (source_paths->queue && gpu->enter(source_paths->member->device) == MGI_OK) {
            gpu->destroy_queue(source_paths->queue);
            gpu->leave();
        }
    }
    pthread_mutex_destroy(&channel->paths->lock);
    mgi_pool_release(&channel->paths->pool);
    free(channel->paths);
}

source_paths_t *mgi_source_paths_of(const mgi_channel_t *channel, int source)
{
    source_paths_t *source_paths = channel->paths->sources;
    while (source_paths->member->endpoint != source)
        source_paths++;
    return source_paths;
}

_Atomic uint32_t *const *mgi_paths_weights(const mgi_channel_t *channel, int source)
{
    return mgi_source_paths_of(channel, source)->weights;
}

size_t mgi_paths_count(const mgi_channel_t *channel, int source, int destination)
{
    const multipath_t *multipath =
        mgi_source_paths_of(channel, source)->by_destination[destination];
    return multipath ? multipath->count : 1;
}

mgi_path_stats_t mgi_paths_describe(const mgi_channel_t *channel, int source, int destination,
                                    size_t index)
{
    const multipath_t *multipath =
        mgi_source_paths_of(channel, source)->by_destination[destination];
    if (!multipath)
        return mgi_first_path(&channel->config, source, destination);
    pthread_mutex_lock(&channel->paths->lock);
    mgi_path_stats_t path = multipath->paths[index];
    pthread_mutex_unlock(&channel->paths->lock);
    path.share = 0;
    path.bytes = path.batches = path.batches_in_flight = path.stalled_ns = path.resent_bytes = 0;
    return path;
}
