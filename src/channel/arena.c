/* Sizes cannot overflow: the limits on endpoints, lanes and slots keep them below 2^50. */
#include "channel/arena.h"

#include "base/status.h"

#include <mgi/detail/worker.h>

#include <stdlib.h>
#include <string.h>

mgi_worker_map_t mgi_worker_map(const mgi_shape_t *shape, uint32_t lanes_held)
{
    const uint32_t link = sizeof(mgi_link_t);
    const uint32_t cursors = lanes_held * (uint32_t)sizeof(mgi_cursor_t);
    mgi_worker_map_t map;
    map.view = shape->group_size * (uint32_t)sizeof(mgi_outbox_t);
    map.links_in = map.view + (uint32_t)sizeof(mgi_view_t) + shape->group_size * link;
    map.destinations = map.links_in + shape->source_count * link;
    map.send_cursors =
        (uint32_t)mgi_round_up(map.destinations + shape->destination_count * sizeof(int32_t), 8);
    map.receive_cursors = map.send_cursors + shape->group_size * cursors;
    map.bytes = (uint32_t)mgi_round_up(map.receive_cursors + shape->source_count * cursors, 16);
    return map;
}

static void *take(mgi_arena_t *arena, uint64_t bytes)
{
    void *start = arena->region ? arena->region->base + arena->bytes : NULL;
    arena->bytes += mgi_round_up(bytes, MGI_ALIGNMENT);
    return start;
}

static mgi_transport_t own_memory(const mgi_blueprint_t *blueprint, int endpoint)
{
    return blueprint->roster->devices[endpoint] == MGI_CPU ? MGI_TRANSPORT_HOST
                                                           : MGI_TRANSPORT_PEER;
}

/* Each signal lies with the endpoint that polls it. */
static void lay_out_control(mgi_home_t *home, const mgi_blueprint_t *blueprint, int endpoint,
                            mgi_link_t *links)
{
    const mgi_shape_t *shape = &blueprint->shape;
    const mgi_worker_map_t map = mgi_worker_map(shape, shape->lanes);
    const bool on_cpu = blueprint->roster->devices[endpoint] == MGI_CPU;
    const uint64_t workers = on_cpu ? 1 : shape->lanes;
    mgi_arena_t *own = &home->arenas[own_memory(blueprint, endpoint)];
    mgi_arena_t *host = &home->arenas[MGI_TRANSPORT_HOST];

    home->view_address = take(own, map.send_cursors - map.view);
    home->view.cell_users = take(own, shape->cell_count * sizeof(uint64_t));
    home->view.abort_copy = take(own, sizeof(mgi_abort_copy_t));
    home->view.pulses = take(host, workers * sizeof(mgi_pulse_t));
    home->view.tallies = take(host, workers * shape->group_size * sizeof(mgi_tally_t));
    home->view.endpoint = endpoint;
    home->view.is_source = blueprint->roles[endpoint].is_source;
    home->view.is_destination = blueprint->roles[endpoint].is_destination;
    home->abort = take(host, sizeof(uint64_t));
    home->worker_memory = on_cpu ? take(host, map.bytes) : NULL;

    for (int peer = 0; peer < blueprint->roster->size; peer++) {
        if (mgi_blueprint_links(blueprint, peer, endpoint)) {
            char *heads = take(&home->arenas[mgi_blueprint_transport(blueprint, peer, endpoint)],
                               (uint64_t)shape->lanes * shape->head_bytes);
            if (links)
                links[mgi_blueprint_pair(blueprint, peer, endpoint)].heads = heads;
        }
        if (mgi_blueprint_links(blueprint, endpoint, peer)) {
            void *credits = take(&home->arenas[mgi_blueprint_transport(blueprint, endpoint, peer)],
                                 shape->lanes * sizeof(mgi_ring_credit_t));
            if (links)
                links[mgi_blueprint_pair(blueprint, endpoint, peer)].credits = credits;
        }
    }
}

static void lay_out_payload(mgi_home_t *home, const mgi_blueprint_t *blueprint, int endpoint,
                            mgi_link_t *links)
{
    const mgi_shape_t *shape = &blueprint->shape;
    const int size = blueprint->roster->size;

    /* There is one pool, so it lies where every source can reach it. */
    mgi_transport_t reach = MGI_TRANSPORT_PEER;
    for (int source = 0; source < size; source++) {
        if (mgi_blueprint_links(blueprint, source, endpoint) &&
            mgi_blueprint_transport(blueprint, source, endpoint) == MGI_TRANSPORT_HOST)
            reach = MGI_TRANSPORT_HOST;
    }
    char *pool = take(&home->arenas[reach], (uint64_t)shape->cell_count * MGI_CELL_BYTES);

    for (int source = 0; source < size; source++) {
        if (!mgi_blueprint_links(blueprint, source, endpoint))
            continue;
        char *slots = take(&home->arenas[mgi_blueprint_transport(blueprint, source, endpoint)],
                           (uint64_t)shape->lanes * shape->slot_count * shape->slot_bytes);
        if (links) {
            mgi_link_t *link = &links[mgi_blueprint_pair(blueprint, source, endpoint)];
            link->slots = slots;
            link->pool = pool;
        }
    }
}

void mgi_home_lay_out(mgi_home_t *home, const mgi_blueprint_t *blueprint, int endpoint,
                      mgi_link_t *links)
{
    for (int i = 0; i < MGI_TRANSPORT_COUNT; i++)
        home->arenas[i].bytes = 0;
    lay_out_control(home, blueprint, endpoint, links);
    for (int i = 0; i < MGI_TRANSPORT_COUNT; i++)
        home->arenas[i].control_bytes = home->arenas[i].bytes;
    if (blueprint->roles[endpoint].is_destination)
        lay_out_payload(home, blueprint, endpoint, links);
}

static mgi_status_t allocate(mgi_home_t *home, const mgi_blueprint_t *blueprint, int endpoint)
{
    const int device = blueprint->roster->devices[endpoint];
    mgi_home_lay_out(home, blueprint, endpoint, NULL);
    for (int i = 0; i < MGI_TRANSPORT_COUNT; i++) {
        const mgi_region_t wanted = {
            .bytes = home->arenas[i].bytes,
            .kind = i == MGI_TRANSPORT_PEER         ? MGI_MEMORY_GPU
                    : blueprint->any_gpu == MGI_CPU ? MGI_MEMORY_HOST
                                                    : MGI_MEMORY_PINNED,
            .gpu = device == MGI_CPU ? blueprint->any_gpu : device,
            .ops = blueprint->roster->gpu,
            .allocator = blueprint->allocator,
        };
        const mgi_status_t status =
            wanted.bytes ? mgi_region_create(&wanted, &home->arenas[i].region) : MGI_OK;
        if (status != MGI_OK)
            return mgi_fail(status, "endpoint %d: %s", endpoint, mgi_last_error());
    }
    return MGI_OK;
}

static void write_view(mgi_view_t *view, const mgi_home_t *home, const mgi_blueprint_t *blueprint,
                       const mgi_link_t *links)
{
    const int endpoint = home->view.endpoint;
    const int size = blueprint->roster->size;
    mgi_link_t *out = (mgi_link_t *)(view + 1);
    mgi_link_t *in = out + size;
    int32_t *destination = (int32_t *)(in + blueprint->shape.source_count);

    *view = home->view;
    for (int peer = 0; peer < size; peer++) {
        out[peer] = links[mgi_blueprint_pair(blueprint, endpoint, peer)];
        out[peer].peer = peer;
        if (blueprint->roles[peer].is_source) {
            *in = links[mgi_blueprint_pair(blueprint, peer, endpoint)];
            in++->peer = peer;
        }
        if (blueprint->roles[peer].is_destination)
            *destination++ = peer;
    }
}

/* Clears by copying: a memset is a kernel, and would wait for another transfer's SMs. */
static mgi_status_t initialise(const mgi_home_t *home, const mgi_blueprint_t *blueprint,
                               const mgi_link_t *links)
{
    mgi_status_t status = MGI_OK;
    for (mgi_transport_t i = 0; i < MGI_TRANSPORT_COUNT && status == MGI_OK; i++) {
        const mgi_arena_t *arena = &home->arenas[i];
        if (arena->control_bytes == 0)
            continue;
        void *image = calloc(1, arena->control_bytes);
        if (!image)
            return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to prepare a channel");
        if (i == own_memory(blueprint, home->view.endpoint))
            write_view(image, home, blueprint, links);
        status = mgi_region_write(arena->region, image, arena->control_bytes);
        free(image);
    }
    return status;
}

mgi_status_t mgi_homes_build(mgi_home_t *homes, const mgi_blueprint_t *blueprint)
{
    const int size = blueprint->roster->size;
    mgi_link_t *links = calloc((size_t)size * (size_t)size, sizeof(*links));
    if (!links)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a channel's links");

    mgi_status_t status = MGI_OK;
    for (int endpoint = 0; endpoint < size && status == MGI_OK; endpoint++) {
        if (!mgi_blueprint_has(blueprint, endpoint))
            continue;
        status = allocate(&homes[endpoint], blueprint, endpoint);
        if (status == MGI_OK)
            mgi_home_lay_out(&homes[endpoint], blueprint, endpoint, links);
    }
    for (int endpoint = 0; endpoint < size && status == MGI_OK; endpoint++) {
        if (mgi_blueprint_has(blueprint, endpoint))
            status = initialise(&homes[endpoint], blueprint, links);
    }
    free(links);
    return status;
}

void mgi_homes_free(mgi_home_t *homes, int count)
{
    for (int endpoint = 0; endpoint < count; endpoint++) {
        for (int i = 0; i < MGI_TRANSPORT_COUNT; i++)
            mgi_region_destroy(homes[endpoint].arenas[i].region);
    }
}
