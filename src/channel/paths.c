/* Listing each pair's paths. */
#include "channel/network.h"
#include "channel/rails.h"
#include "channel/split.h"

#include <stdlib.h>

mgi_path_stats_t mgi_first_path(const mgi_blueprint_t *blueprint, int source, int destination)
{
    const mgi_transport_t transport = mgi_blueprint_transport(blueprint, source, destination);
    const bool is_staged = mgi_transport_is_staged(transport);
    return (mgi_path_stats_t){
        .struct_size = sizeof(mgi_path_stats_t),
        .source = source,
        .destination = destination,
        .kind = is_staged ? MGI_PATH_RAIL : MGI_PATH_DIRECT,
        .name = is_staged ? mgi_network_peer(blueprint, destination)->names[0]
                : mgi_blueprint_copies(blueprint, source, destination) ? "copy engine"
                                                                       : "direct",
        .transport = mgi_transport_name(transport),
        .planned_share = 1,
        .weight = 1,
        .is_emulated = blueprint->slowdown != 0,
        .why_staged = is_staged && blueprint->roster->devices[source] != MGI_CPU
                          ? blueprint->why_staged
                          : NULL};
}

static mgi_status_t add_split(mgi_channel_t *channel, origin_t *origin, int destination,
                              uint32_t count, split_t **out)
{
    mgi_pool_t *pool = &channel->paths->pool;
    split_t *split;
    MGI_TRY(mgi_pool_new(pool, split, 1));
    MGI_TRY(mgi_pool_new(pool, split->paths, count));
    MGI_TRY(mgi_pool_new(pool, split->shown_bytes, count));
    for (; split->count < count; split->count++)
        split->paths[split->count] =
            mgi_first_path(&channel->blueprint, origin->member->endpoint, destination);
    split->next = origin->splits;
    *out = origin->splits = origin->by_destination[destination] = split;
    return MGI_OK;
}

static mgi_status_t add_rails(mgi_channel_t *channel, origin_t *origin, int destination,
                              const mgi_routes_t *routes)
{
    const mgi_blueprint_t *blueprint = &channel->blueprint;
    mgi_net_peer_t *peer = mgi_network_peer(blueprint, destination);
    double shares[MGI_MAX_RAILS];
    mgi_ways_t ways;
    split_t *split;
    if (peer->rails.count == 1)
        return MGI_OK;
    MGI_TRY(add_split(channel, origin, destination, peer->rails.count, &split));
    MGI_TRY(mgi_pool_new(&channel->paths->pool, split->weights, split->count));
    split->peer = peer;
    origin->weights[destination] = split->weights;
    mgi_routes_find(routes, origin->member->endpoint, destination, &ways);
    mgi_rails_share(blueprint->roster, origin->member->endpoint, destination, &ways, &peer->rails,
                    shares);
    for (uint32_t i = 0; i < split->count; i++) {
        mgi_path_stats_t *path = &split->paths[i];
        path->name = peer->names[i];
        path->kind = peer->rails.items[i].path.hop_count > 1 ? MGI_PATH_RELAY : MGI_PATH_RAIL;
        path->weight = path->planned_share = shares[i];
        peer->planned_rails |= (uint32_t)(shares[i] > 0) << i;
    }
    return MGI_OK;
}

static const char *name_detour(mgi_pool_t *pool, const mgi_detour_t *first, uint32_t index)
{
    const mgi_sketch_t *sketch = &first[index].sketch;
    uint32_t alike = 1;
    mgi_text_t name;
    mgi_text_clear(&name);
    for (uint32_t leg = 0; leg < sketch->leg_count; leg++) {
        if (sketch->staged_legs >> leg & 1)
            mgi_text_add(&name, "%s host memory", name.length ? "," : "via");
        if (leg + 1 < sketch->leg_count)
            mgi_text_add(&name, "%s %d", name.length ? "," : "via", sketch->ends[leg]);
    }
    for (uint32_t i = 0; i < index; i++)
        alike += mgi_sketches_match(&first[i].sketch, sketch);
    return mgi_pool_format(pool, alike > 1 ? "%s (%u)" : "%s", name.data, alike);
}

static const mgi_ring_credit_t *readable(const mgi_home_t *home, const mgi_ring_credit_t *credits)
{
    const uint64_t offset = (uintptr_t)credits - (uintptr_t)home->meters;
    return offset < home->meter_bytes ? (const mgi_ring_credit_t *)(home->meters_copy + offset)
                                      : credits;
}

/* `first` is a pair's first detour, and `place` its number among those of the source. */
static mgi_status_t add_detours(mgi_channel_t *channel, origin_t *origin, const mgi_detour_t *first,
                                uint32_t count, uint32_t place)
{
    mgi_pool_t *pool = &channel->paths->pool;
    const mgi_home_t *home = origin->member->home;
    split_t *split;
    MGI_TRY(add_split(channel, origin, first->sketch.destination, count + 1, &split));
    MGI_TRY(mgi_pool_new(pool, split->meters, split->count));
    MGI_TRY(mgi_pool_new(pool, split->memories, split->count));
    split->wheel = home->wheels_copy + (size_t)place * MGI_WHEEL_WORDS;
    split->meters[0] = readable(home, home->links_out[first->sketch.destination].credits);
    mgi_path_stats_t *direct = split->paths;
    for (uint32_t i = 0; i < count; i++) {
        mgi_path_stats_t *path = &split->paths[i + 1];
        split->meters[i + 1] = readable(home, first[i].credits);
        path->kind = first[i].sketch.leg_count > 1 ? MGI_PATH_RELAY : MGI_PATH_BOUNCE;
        path->weight = path->planned_share = first[i].sketch.share;
        direct->planned_share -= path->planned_share;
        if (!(path->name = name_detour(pool, first, i)))
            return MGI_ERR_NO_MEMORY;
    }
    direct->weight = direct->planned_share =
        direct->planned_share < 1e-5 ? 0 : direct->planned_share;
    return MGI_OK;
}

static mgi_status_t add_origin(mgi_channel_t *channel, origin_t *origin, const mgi_routes_t *routes)
{
    const mgi_blueprint_t *blueprint = &channel->blueprint;
    const mgi_roster_t *roster = blueprint->roster;
    const int source = origin->member->endpoint;
    uint32_t next = 0, place = 0;
    MGI_TRY(mgi_pool_new(&channel->paths->pool, origin->by_destination, (size_t)roster->size));
    MGI_TRY(mgi_pool_new(&channel->paths->pool, origin->weights, (size_t)roster->size));
    while (next < blueprint->detours.count && blueprint->detours.items[next].sketch.source < source)
        next++;
    for (int destination = 0; destination < roster->size; destination++) {
        const uint32_t first = next;
        while (next < blueprint->detours.count &&
               blueprint->detours.items[next].sketch.source == source &&
               blueprint->detours.items[next].sketch.destination == destination)
            next++;
        if (next > first)
            MGI_TRY(add_detours(channel, origin, &blueprint->detours.items[first], next - first,
                                place));
        else if (mgi_blueprint_links(blueprint, source, destination) &&
                 mgi_transport_is_staged(mgi_blueprint_transport(blueprint, source, destination)))
            MGI_TRY(add_rails(channel, origin, destination, routes));
        place += next - first;
    }
    if (place == 0 || origin->member->device == MGI_CPU)
        return MGI_OK;
    MGI_TRY(roster->gpu->enter(origin->member->device));
    const mgi_status_t status = roster->gpu->create_queue(&origin->queue);
    roster->gpu->leave();
    return status;
}

mgi_status_t mgi_paths_create(mgi_channel_t *channel, const mgi_routes_t *routes)
{
    if (!(channel->paths = calloc(1, sizeof(mgi_paths_t))))
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a channel");
    pthread_mutex_init(&channel->paths->lock, NULL);
    MGI_TRY(mgi_pool_new(&channel->paths->pool, channel->paths->origins,
                         (size_t)channel->member_count));
    EACH_ORIGIN (origin, channel) {
        origin->member = &channel->members[origin - channel->paths->origins];
        MGI_TRY(add_origin(channel, origin, routes));
    }
    return MGI_OK;
}

void mgi_paths_destroy(mgi_channel_t *channel)
{
    const mgi_gpu_ops_t *gpu = channel->blueprint.roster->gpu;
    if (!channel->paths)
        return;
    EACH_ORIGIN (origin, channel) {
        if (origin->queue && gpu->enter(origin->member->device) == MGI_OK) {
            gpu->destroy_queue(origin->queue);
            gpu->leave();
        }
    }
    pthread_mutex_destroy(&channel->paths->lock);
    mgi_pool_release(&channel->paths->pool);
    free(channel->paths);
}

origin_t *mgi_origin_of(const mgi_channel_t *channel, int source)
{
    origin_t *origin = channel->paths->origins;
    while (origin->member->endpoint != source)
        origin++;
    return origin;
}

_Atomic uint32_t *const *mgi_paths_weights(const mgi_channel_t *channel, int source)
{
    return mgi_origin_of(channel, source)->weights;
}

size_t mgi_paths_count(const mgi_channel_t *channel, int source, int destination)
{
    const split_t *split = mgi_origin_of(channel, source)->by_destination[destination];
    return split ? split->count : 1;
}

mgi_path_stats_t mgi_paths_describe(const mgi_channel_t *channel, int source, int destination,
                                    size_t index)
{
    const split_t *split = mgi_origin_of(channel, source)->by_destination[destination];
    if (!split)
        return mgi_first_path(&channel->blueprint, source, destination);
    pthread_mutex_lock(&channel->paths->lock);
    mgi_path_stats_t path = split->paths[index];
    pthread_mutex_unlock(&channel->paths->lock);
    path.share = 0;
    path.bytes = path.batches = path.batches_in_flight = path.stalled_ns = path.resent_bytes = 0;
    return path;
}
