/* Sizes cannot overflow: the limits on endpoints, lanes and slots keep them below 2^50. */
#include "channel/arena.h"

#include <mgi/detail/worker.h>

mgi_worker_map_t mgi_worker_map(const mgi_shape_t *shape, uint32_t lanes_held)
{
    const uint32_t link = sizeof(mgi_link_t);
    const uint32_t cursors = lanes_held * (uint32_t)sizeof(mgi_cursor_t);
    mgi_worker_map_t map;
    map.view = shape->group_size * (uint32_t)sizeof(mgi_outbox_t);
    map.links_in = map.view + (uint32_t)sizeof(mgi_view_t) + shape->outbound_count * link;
    map.destinations = map.links_in + shape->inbound_count * link;
    map.send_cursors =
        (uint32_t)mgi_round_up(map.destinations + shape->destination_count * sizeof(int32_t), 8);
    map.receive_cursors = map.send_cursors + shape->outbound_count * cursors;
    map.bytes = (uint32_t)mgi_round_up(map.receive_cursors + shape->inbound_count * cursors, 16);
    return map;
}

static void *take(mgi_arena_t *arena, uint64_t bytes)
{
    void *start = arena->region ? arena->region->base + arena->bytes : NULL;
    arena->bytes += mgi_round_up(bytes, MGI_ALIGNMENT);
    return start;
}

/* What is being laid out. */
typedef struct plot {
    mgi_home_t *home;
    const mgi_blueprint_t *blueprint;
    int endpoint;
    mgi_arena_t *own, *host; /* For a CPU endpoint they are the same. */
    mgi_arena_t *pool;       /* Where every source that is not over the fabric can reach it. */
    mgi_arena_t *network;    /* For the slots of its inlet and outlets. */
    bool has_inlet, has_outlets, has_fabric_source;
    uint64_t head_bytes, credit_bytes, slot_bytes; /* Of all lanes of a link. */
    mgi_link_t unused;
} plot_t;

/* Each of these gives NULL unless there is such a link. */
static mgi_link_t *link_in(plot_t *plot, int peer, mgi_transport_t *transport)
{
    if (!mgi_blueprint_links(plot->blueprint, peer, plot->endpoint))
        return NULL;
    *transport = mgi_blueprint_transport(plot->blueprint, peer, plot->endpoint);
    return plot->home->links_in ? &plot->home->links_in[peer] : &plot->unused;
}

static mgi_link_t *link_out(plot_t *plot, int peer, mgi_transport_t *transport)
{
    if (!mgi_blueprint_links(plot->blueprint, plot->endpoint, peer))
        return NULL;
    *transport = mgi_blueprint_transport(plot->blueprint, plot->endpoint, peer);
    return plot->home->links_out ? &plot->home->links_out[peer] : &plot->unused;
}

static mgi_arena_t *arena_of(const plot_t *plot, mgi_transport_t transport)
{
    return mgi_transport_is_in_gpu(transport) ? plot->own : plot->host;
}

/* A host thread paces emulated links, and so must reach their heads. */
static char *take_heads(const plot_t *plot, mgi_transport_t transport)
{
    const uint64_t gates = mgi_gate_offset(plot->blueprint);
    return take(gates ? plot->host : arena_of(plot, transport), plot->head_bytes + gates);
}

static void survey(plot_t *plot)
{
    const mgi_shape_t *shape = &plot->blueprint->shape;
    bool has_ipc_source = false;
    plot->head_bytes = (uint64_t)shape->lanes * shape->head_bytes;
    plot->credit_bytes = shape->lanes * sizeof(mgi_ring_credit_t);
    plot->slot_bytes = (uint64_t)shape->lanes * shape->slot_count * shape->slot_bytes;
    plot->network = plot->blueprint->direct_gpu == MGI_CPU ? plot->host : plot->own;
    plot->pool = plot->own;
    plot->home->is_shared = false;
    for (int peer = 0; peer < plot->blueprint->roster->size; peer++) {
        mgi_transport_t transport;
        if (link_in(plot, peer, &transport)) {
            if ((mgi_transport_is_staged(transport) ? plot->network : arena_of(plot, transport)) !=
                plot->own)
                plot->pool = plot->host;
            plot->has_inlet |= mgi_transport_is_staged(transport);
            plot->home->is_shared |= transport == MGI_TRANSPORT_SHM;
            has_ipc_source |= transport == MGI_TRANSPORT_IPC;
            plot->has_fabric_source |= transport == MGI_TRANSPORT_FABRIC;
        }
        if (link_out(plot, peer, &transport)) {
            plot->has_outlets |= mgi_transport_is_staged(transport);
            plot->home->is_shared |= transport == MGI_TRANSPORT_SHM;
        }
    }
    plot->home->is_shared |= has_ipc_source && plot->pool == plot->host;
}

static bool has_detours(const plot_t *plot, int destination)
{
    MGI_EACH_DETOUR (detour, plot->blueprint) {
        if (detour->sketch.source == plot->endpoint && detour->sketch.destination == destination)
            return true;
    }
    return false;
}

/* The credits of pairs with detours lie together, so that the scheduler reads them with one copy.
 */
static void lay_out_meters(plot_t *plot)
{
    mgi_home_t *home = plot->home;
    mgi_arena_t *gpu = &home->arenas[MGI_ARENA_GPU];
    const uint64_t start = gpu->bytes;
    int last = -1;
    home->meters = take(gpu, 0);
    home->wheel_bytes = 0;
    MGI_EACH_DETOUR (detour, plot->blueprint) {
        mgi_transport_t transport;
        mgi_link_t *link;
        if (detour->sketch.source != plot->endpoint ||
            !(link = link_out(plot, detour->sketch.destination, &transport)))
            continue;
        if (last != detour->sketch.destination)
            link->credits = take(arena_of(plot, transport), plot->credit_bytes);
        last = detour->sketch.destination;
        detour->credits = take(arena_of(plot, transport), plot->credit_bytes);
        home->wheel_bytes += MGI_WHEEL_WORDS * sizeof(uint64_t);
    }
    home->meter_bytes = gpu->bytes - start;
    home->meters_copy = take(plot->host, home->meter_bytes);
    home->view.wheels = take(plot->own, home->wheel_bytes);
    home->wheels_copy =
        plot->own == plot->host ? home->view.wheels : take(plot->host, home->wheel_bytes);
}

/* Lays out the signals of the detours' rings that lie in this home, or else their slots. */
static void lay_out_stops(plot_t *plot, bool are_signals)
{
    const mgi_blueprint_t *blueprint = plot->blueprint;
    MGI_EACH_DETOUR (detour, blueprint) {
        if (are_signals && detour->sketch.destination == plot->endpoint)
            detour->ends =
                take(arena_of(plot, mgi_blueprint_transport(blueprint, detour->sketch.source,
                                                            plot->endpoint)),
                     plot->head_bytes);
        for (mgi_stop_t *stop = detour->stops; stop < detour->stops + detour->stop_count; stop++) {
            if (stop->endpoint != plot->endpoint)
                continue;
            const mgi_transport_t transport =
                mgi_blueprint_transport(blueprint, stop->writer, stop->endpoint);
            mgi_arena_t *arena = stop->is_staged ? plot->host : arena_of(plot, transport);
            plot->home->is_shared |=
                arena == plot->host && !mgi_roster_owns(blueprint->roster, stop->writer);
            if (are_signals)
                stop->heads = take_heads(plot, transport);
            else
                stop->slots = take(arena, plot->slot_bytes);
        }
    }
}

static void lay_out_relays(const plot_t *plot)
{
    mgi_relaying_t *relaying = &plot->home->relaying;
    const int device = plot->blueprint->roster->devices[plot->endpoint];
    *relaying = (mgi_relaying_t){0};
    if (device == MGI_CPU || mgi_relay_home(plot->blueprint, device) != plot->endpoint ||
        !(relaying->count = mgi_list_relays(plot->blueprint, device, NULL)))
        return;
    relaying->relays = take(plot->own, relaying->count * sizeof(mgi_relay_t));
    relaying->stop_copy = take(plot->own, sizeof(uint64_t));
    relaying->stop = take(plot->host, sizeof(uint64_t));
}

/* Each signal lies with the endpoint that polls it; those of staged links, in host memory. */
static void lay_out_signals(plot_t *plot)
{
    const mgi_shape_t *shape = &plot->blueprint->shape;
    for (int peer = 0; peer < plot->blueprint->roster->size; peer++) {
        mgi_transport_t transport;
        mgi_link_t *link = link_in(plot, peer, &transport);
        if (link && !mgi_transport_is_staged(transport))
            link->heads = take_heads(plot, transport);
        if ((link = link_out(plot, peer, &transport)) && !has_detours(plot, peer))
            link->credits = take(arena_of(plot, transport), plot->credit_bytes);
        if (link && mgi_transport_is_staged(transport))
            link->heads = take(plot->host, plot->head_bytes);
    }
    if (plot->has_inlet) {
        plot->home->inlet.heads = take(plot->host, plot->head_bytes);
        plot->home->inlet.credits = take(plot->host, plot->credit_bytes);
    }
    if (plot->has_outlets)
        plot->home->outlet_cell_users =
            take(plot->host, mgi_outlet_cells(shape) * sizeof(uint64_t));
}

/* Lays out the signals of the rings that the copy engine empties, or else their slots. */
static void lay_out_local_rings(const plot_t *plot, bool are_signals)
{
    const mgi_blueprint_t *blueprint = plot->blueprint;
    bool bounces = false;
    for (int peer = 0; peer < blueprint->roster->size; peer++) {
        mgi_local_ring_t unused;
        mgi_local_ring_t *ring = plot->home->local_rings ? &plot->home->local_rings[peer] : &unused;
        if (!mgi_blueprint_copies(blueprint, plot->endpoint, peer))
            continue;
        if (!are_signals) {
            bounces |= mgi_blueprint_stays_in_gpu(blueprint, plot->endpoint, peer);
            ring->link.slots = take(plot->own, plot->slot_bytes);
            ring->link.pool =
                take(plot->own, (uint64_t)blueprint->shape.cell_count * MGI_CELL_BYTES);
            continue;
        }
        ring->link.heads = take(plot->host, plot->head_bytes);
        if (mgi_transport_is_in_gpu(mgi_blueprint_transport(blueprint, plot->endpoint, peer)) &&
            !blueprint->slowdown)
            ring->mirror = take(plot->host, plot->head_bytes);
    }
    if (bounces)
        plot->home->bounce_buffers = take(plot->host, (uint64_t)MGI_COPY_QUEUES * MGI_BOUNCE_BYTES);
}

static void lay_out_workers(const plot_t *plot)
{
    mgi_home_t *home = plot->home;
    const mgi_shape_t *shape = &plot->blueprint->shape;
    const mgi_worker_map_t map = mgi_worker_map(shape, shape->lanes);
    const bool on_cpu = plot->own == plot->host;
    const uint64_t workers = on_cpu ? 1 : shape->lanes;
    home->view_address = take(plot->own, map.send_cursors - map.view);
    home->view.cell_users = take(plot->own, shape->cell_count * sizeof(uint64_t));
    home->view.abort_copy = take(plot->own, sizeof(mgi_abort_copy_t));
    home->view.pulses = take(plot->host, workers * sizeof(mgi_pulse_t));
    home->view.tallies = take(plot->host, workers * shape->group_size * sizeof(mgi_tally_t));
    home->view.endpoint = (uint16_t)plot->endpoint;
    home->view.is_source = plot->blueprint->roles[plot->endpoint].is_source;
    home->view.is_destination = plot->blueprint->roles[plot->endpoint].is_destination;
    home->abort = take(plot->host, sizeof(uint64_t));
    home->worker_memory = on_cpu ? take(plot->host, map.bytes) : NULL;
    home->save_area = on_cpu ? NULL : take(plot->own, mgi_saved_lane_offset(shape, shape->lanes));
}

static void lay_out_payload(plot_t *plot)
{
    mgi_home_t *home = plot->home;
    const mgi_blueprint_t *blueprint = plot->blueprint;
    const mgi_shape_t *shape = &blueprint->shape;
    const uint64_t slots = plot->slot_bytes;
    const uint64_t cell = MGI_CELL_BYTES;
    char *pool = take(plot->pool, home->view.is_destination ? shape->cell_count * cell : 0);
    /* Another host maps no host memory, so the same cells lie in the GPU as well. */
    char *fabric_pool = plot->has_fabric_source && plot->pool != plot->own
                            ? take(plot->own, shape->cell_count * cell)
                            : pool;
    char *outlet_pool = take(plot->network, plot->has_outlets ? mgi_outlet_cells(shape) * cell : 0);
    for (int peer = 0; peer < blueprint->roster->size; peer++) {
        mgi_transport_t transport;
        mgi_link_t *link = link_in(plot, peer, &transport);
        if (link && !mgi_transport_is_staged(transport)) {
            link->slots = take(arena_of(plot, transport), slots);
            link->pool = transport == MGI_TRANSPORT_FABRIC ? fabric_pool : pool;
        }
        if ((link = link_out(plot, peer, &transport)) && mgi_transport_is_staged(transport)) {
            link->slots = take(plot->network, slots);
            link->pool = outlet_pool;
            link->least_bytes = shape->slot_bytes; /* Full batches make for long sends. */
        }
    }
    if (plot->has_inlet) {
        home->inlet.slots = take(plot->network, slots);
        home->inlet.pool = pool;
        home->inlet.peer = MGI_MANY_SOURCES;
    }
}

void mgi_home_lay_out(mgi_home_t *home, const mgi_blueprint_t *blueprint, int endpoint)
{
    const bool on_cpu = blueprint->roster->devices[endpoint] == MGI_CPU;
    plot_t plot = {home, blueprint, endpoint,
                   &home->arenas[on_cpu ? MGI_ARENA_HOST : MGI_ARENA_GPU],
                   .host = &home->arenas[MGI_ARENA_HOST]};
    for (int i = 0; i < MGI_ARENA_COUNT; i++)
        home->arenas[i].bytes = 0;
    survey(&plot);
    if (mgi_blueprint_has(blueprint, endpoint))
        lay_out_workers(&plot);
    lay_out_signals(&plot);
    lay_out_local_rings(&plot, true);
    lay_out_meters(&plot);
    lay_out_stops(&plot, true);
    lay_out_relays(&plot);
    for (int i = 0; i < MGI_ARENA_COUNT; i++)
        home->arenas[i].control_bytes = home->arenas[i].bytes;
    lay_out_payload(&plot);
    lay_out_local_rings(&plot, false);
    lay_out_stops(&plot, false);
}
