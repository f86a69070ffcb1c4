/* Sizes cannot overflow: the limits on endpoints, lanes and slots keep them below 2^50. */
#include "channel/setup/arena.h"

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

static void *reserve(mgi_arena_t *arena, uint64_t bytes)
{
    void *start = arena->region ? arena->region->base + arena->bytes : NULL;
    arena->bytes += mgi_round_up(bytes, MGI_ALIGNMENT);
    return start;
}

/* What is being laid out. */
typedef struct layout {
    mgi_workspace_t *workspace;
    const mgi_channel_config_t *config;
    int endpoint;
    mgi_arena_t *own, *host; /* For a CPU endpoint they are the same. */
    mgi_arena_t *pool; /* For large slots: memory that every source outside the fabric can reach. */
    mgi_arena_t *network; /* For the slots of its receive ring and send rings. */
    bool has_receive_ring, has_send_rings, has_fabric_source;
    uint64_t head_bytes, credit_bytes, slot_bytes; /* For one link, over all lanes. */
    mgi_link_t unused;
} layout_t;

/* link_in() and link_out() return NULL if there is no such link. */
static mgi_link_t *link_in(layout_t *layout, int peer, mgi_transport_t *transport)
{
    if (!mgi_config_links(layout->config, peer, layout->endpoint))
        return NULL;
    *transport = mgi_config_transport(layout->config, peer, layout->endpoint);
    return layout->workspace->links_in ? &layout->workspace->links_in[peer] : &layout->unused;
}

static mgi_link_t *link_out(layout_t *layout, int peer, mgi_transport_t *transport)
{
    if (!mgi_config_links(layout->config, layout->endpoint, peer))
        return NULL;
    *transport = mgi_config_transport(layout->config, layout->endpoint, peer);
    return layout->workspace->links_out ? &layout->workspace->links_out[peer] : &layout->unused;
}

static mgi_arena_t *arena_of(const layout_t *layout, mgi_transport_t transport)
{
    return mgi_transport_is_in_gpu(transport) ? layout->own : layout->host;
}

/* A host thread paces emulated links, and so must reach their heads. */
static char *reserve_heads(const layout_t *layout, mgi_transport_t transport)
{
    const uint64_t paced_offset = mgi_paced_heads_offset(layout->config);
    return reserve(paced_offset ? layout->host : arena_of(layout, transport),
                   layout->head_bytes + paced_offset);
}

static void scan_links(layout_t *layout)
{
    const mgi_shape_t *shape = &layout->config->shape;
    bool has_ipc_source = false;
    layout->head_bytes = (uint64_t)shape->lanes * shape->head_bytes;
    layout->credit_bytes = shape->lanes * sizeof(mgi_ring_credit_t);
    layout->slot_bytes = (uint64_t)shape->lanes * shape->slot_count * shape->slot_bytes;
    layout->network = layout->config->direct_gpu == MGI_CPU ? layout->host : layout->own;
    layout->pool = layout->own;
    layout->workspace->is_shared = false;
    for (int peer = 0; peer < layout->config->comm->size; peer++) {
        mgi_transport_t transport;
        if (link_in(layout, peer, &transport)) {
            if ((mgi_transport_is_staged(transport) ? layout->network
                                                    : arena_of(layout, transport)) != layout->own)
                layout->pool = layout->host;
            layout->has_receive_ring |= mgi_transport_is_staged(transport);
            layout->workspace->is_shared |= transport == MGI_TRANSPORT_SHM;
            has_ipc_source |= transport == MGI_TRANSPORT_IPC;
            layout->has_fabric_source |= transport == MGI_TRANSPORT_FABRIC;
        }
        if (link_out(layout, peer, &transport)) {
            layout->has_send_rings |= mgi_transport_is_staged(transport);
            layout->workspace->is_shared |= transport == MGI_TRANSPORT_SHM;
        }
    }
    layout->workspace->is_shared |= has_ipc_source && layout->pool == layout->host;
}

static bool has_indirect_paths(const layout_t *layout, int destination)
{
    MGI_EACH_INDIRECT_PATH (indirect_path, layout->config) {
        if (indirect_path->path_desc.source == layout->endpoint &&
            indirect_path->path_desc.destination == destination)
            return true;
    }
    return false;
}

/* The credits of multipath pairs are contiguous, so that the scheduler fetches them in one copy. */
static void lay_out_path_counters(layout_t *layout)
{
    mgi_workspace_t *workspace = layout->workspace;
    mgi_arena_t *gpu = &workspace->arenas[MGI_ARENA_GPU];
    const uint64_t start = gpu->bytes;
    int last = -1;
    workspace->path_counters = reserve(gpu, 0);
    workspace->path_table_bytes = 0;
    MGI_EACH_INDIRECT_PATH (indirect_path, layout->config) {
        mgi_transport_t transport;
        mgi_link_t *link;
        if (indirect_path->path_desc.source != layout->endpoint ||
            !(link = link_out(layout, indirect_path->path_desc.destination, &transport)))
            continue;
        if (last != indirect_path->path_desc.destination)
            link->credits = reserve(arena_of(layout, transport), layout->credit_bytes);
        last = indirect_path->path_desc.destination;
        indirect_path->credits = reserve(arena_of(layout, transport), layout->credit_bytes);
        workspace->path_table_bytes += MGI_PATH_TABLE_WORDS * sizeof(uint64_t);
    }
    workspace->path_counter_bytes = gpu->bytes - start;
    workspace->path_counters_copy = reserve(layout->host, workspace->path_counter_bytes);
    workspace->view.path_tables = reserve(layout->own, workspace->path_table_bytes);
    workspace->path_tables_copy = layout->own == layout->host
                                      ? workspace->view.path_tables
                                      : reserve(layout->host, workspace->path_table_bytes);
}

/* Lays out either the signals or the slots of this workspace's hop buffers. */
static void lay_out_hop_buffers(layout_t *layout, bool are_signals)
{
    const mgi_channel_config_t *config = layout->config;
    MGI_EACH_INDIRECT_PATH (indirect_path, config) {
        if (are_signals && indirect_path->path_desc.destination == layout->endpoint)
            indirect_path->ends = reserve(
                arena_of(layout, mgi_config_transport(config, indirect_path->path_desc.source,
                                                      layout->endpoint)),
                layout->head_bytes);
        for (mgi_hop_buffer_t *hop_buffer = indirect_path->hop_buffers;
             hop_buffer < indirect_path->hop_buffers + indirect_path->hop_buffer_count;
             hop_buffer++) {
            if (hop_buffer->endpoint != layout->endpoint)
                continue;
            const mgi_transport_t transport =
                mgi_config_transport(config, hop_buffer->writer, hop_buffer->endpoint);
            mgi_arena_t *arena = hop_buffer->is_staged ? layout->host : arena_of(layout, transport);
            layout->workspace->is_shared |=
                arena == layout->host && !mgi_comm_owns(config->comm, hop_buffer->writer);
            if (are_signals)
                hop_buffer->heads = reserve_heads(layout, transport);
            else
                hop_buffer->slots = reserve(arena, layout->slot_bytes);
        }
    }
}

static void lay_out_relays(const layout_t *layout)
{
    mgi_relaying_t *relaying = &layout->workspace->relaying;
    const int device = layout->config->comm->devices[layout->endpoint];
    *relaying = (mgi_relaying_t){0};
    if (device == MGI_CPU || mgi_relay_workspace(layout->config, device) != layout->endpoint ||
        !(relaying->count = mgi_list_relays(layout->config, device, NULL)))
        return;
    relaying->relays = reserve(layout->own, relaying->count * sizeof(mgi_relay_t));
    relaying->stop_copy = reserve(layout->own, sizeof(uint64_t));
    relaying->stop = reserve(layout->host, sizeof(uint64_t));
}

/* Each signal is in the memory of the endpoint that polls it; for staged links, in host memory. */
static void lay_out_signals(layout_t *layout)
{
    const mgi_shape_t *shape = &layout->config->shape;
    for (int peer = 0; peer < layout->config->comm->size; peer++) {
        mgi_transport_t transport;
        mgi_link_t *link = link_in(layout, peer, &transport);
        if (link && !mgi_transport_is_staged(transport))
            link->heads = reserve_heads(layout, transport);
        if ((link = link_out(layout, peer, &transport)) && !has_indirect_paths(layout, peer))
            link->credits = reserve(arena_of(layout, transport), layout->credit_bytes);
        if (link && mgi_transport_is_staged(transport))
            link->heads = reserve(layout->host, layout->head_bytes);
    }
    if (layout->has_receive_ring) {
        layout->workspace->receive_ring.heads = reserve(layout->host, layout->head_bytes);
        layout->workspace->receive_ring.credits = reserve(layout->host, layout->credit_bytes);
    }
    if (layout->has_send_rings)
        layout->workspace->send_ring_large_slot_users =
            reserve(layout->host, mgi_send_ring_large_slots(shape) * sizeof(uint64_t));
}

/* Lays out either the signals or the slots of the rings that the copy engine reads. */
static void lay_out_local_rings(const layout_t *layout, bool are_signals)
{
    const mgi_channel_config_t *config = layout->config;
    bool bounces = false;
    for (int peer = 0; peer < config->comm->size; peer++) {
        mgi_local_ring_t unused;
        mgi_local_ring_t *ring =
            layout->workspace->local_rings ? &layout->workspace->local_rings[peer] : &unused;
        if (!mgi_config_copies(config, layout->endpoint, peer))
            continue;
        if (!are_signals) {
            bounces |= mgi_config_stays_in_gpu(config, layout->endpoint, peer);
            ring->link.slots = reserve(layout->own, layout->slot_bytes);
            ring->link.pool = reserve(layout->own, (uint64_t)config->shape.large_slot_count *
                                                       MGI_LARGE_SLOT_BYTES);
            continue;
        }
        ring->link.heads = reserve(layout->host, layout->head_bytes);
        if (mgi_transport_is_in_gpu(mgi_config_transport(config, layout->endpoint, peer)) &&
            !config->slowdown)
            ring->mirror = reserve(layout->host, layout->head_bytes);
    }
    if (bounces)
        layout->workspace->bounce_buffers =
            reserve(layout->host, (uint64_t)MGI_COPY_QUEUES * MGI_BOUNCE_BYTES);
}

static void lay_out_workers(const layout_t *layout)
{
    mgi_workspace_t *workspace = layout->workspace;
    const mgi_shape_t *shape = &layout->config->shape;
    const mgi_worker_map_t map = mgi_worker_map(shape, shape->lanes);
    const bool on_cpu = layout->own == layout->host;
    const uint64_t workers = on_cpu ? 1 : shape->lanes;
    workspace->view_address = reserve(layout->own, map.send_cursors - map.view);
    workspace->view.large_slot_users =
        reserve(layout->own, shape->large_slot_count * sizeof(uint64_t));
    workspace->view.abort_copy = reserve(layout->own, sizeof(mgi_abort_copy_t));
    workspace->view.worker_statuses = reserve(layout->host, workers * sizeof(mgi_worker_status_t));
    workspace->view.send_counts =
        reserve(layout->host, workers * shape->group_size * sizeof(mgi_send_counts_t));
    workspace->view.endpoint = (uint16_t)layout->endpoint;
    workspace->view.is_source = layout->config->roles[layout->endpoint].is_source;
    workspace->view.is_destination = layout->config->roles[layout->endpoint].is_destination;
    workspace->abort = reserve(layout->host, sizeof(uint64_t));
    workspace->worker_memory = on_cpu ? reserve(layout->host, map.bytes) : NULL;
    workspace->save_area =
        on_cpu ? NULL : reserve(layout->own, mgi_saved_lane_offset(shape, shape->lanes));
}

static void lay_out_payload(layout_t *layout)
{
    mgi_workspace_t *workspace = layout->workspace;
    const mgi_channel_config_t *config = layout->config;
    const mgi_shape_t *shape = &config->shape;
    const uint64_t slots = layout->slot_bytes;
    const uint64_t large_slot = MGI_LARGE_SLOT_BYTES;
    char *pool = reserve(layout->pool,
                         workspace->view.is_destination ? shape->large_slot_count * large_slot : 0);
    /* Other hosts cannot map host memory, so fabric sources get a second pool in the GPU. */
    char *fabric_pool = layout->has_fabric_source && layout->pool != layout->own
                            ? reserve(layout->own, shape->large_slot_count * large_slot)
                            : pool;
    char *send_ring_pool =
        reserve(layout->network,
                layout->has_send_rings ? mgi_send_ring_large_slots(shape) * large_slot : 0);
    for (int peer = 0; peer < config->comm->size; peer++) {
        mgi_transport_t transport;
        mgi_link_t *link = link_in(layout, peer, &transport);
        if (link && !mgi_transport_is_staged(transport)) {
            link->slots = reserve(arena_of(layout, transport), slots);
            link->pool = transport == MGI_TRANSPORT_FABRIC ? fabric_pool : pool;
        }
        if ((link = link_out(layout, peer, &transport)) && mgi_transport_is_staged(transport)) {
            link->slots = reserve(layout->network, slots);
            link->pool = send_ring_pool;
            link->min_bytes = shape->slot_bytes; /* Full batches make for long sends. */
        }
    }
    if (layout->has_receive_ring) {
        workspace->receive_ring.slots = reserve(layout->network, slots);
        workspace->receive_ring.pool = pool;
        workspace->receive_ring.peer = MGI_MANY_SOURCES;
    }
}

void mgi_workspace_lay_out(mgi_workspace_t *workspace, const mgi_channel_config_t *config,
                           int endpoint)
{
    const bool on_cpu = config->comm->devices[endpoint] == MGI_CPU;
    layout_t layout = {workspace, config, endpoint,
                       &workspace->arenas[on_cpu ? MGI_ARENA_HOST : MGI_ARENA_GPU],
                       .host = &workspace->arenas[MGI_ARENA_HOST]};
    for (int i = 0; i < MGI_ARENA_COUNT; i++)
        workspace->arenas[i].bytes = 0;
    scan_links(&layout);
    if (mgi_config_has(config, endpoint))
        lay_out_workers(&layout);
    lay_out_signals(&layout);
    lay_out_local_rings(&layout, true);
    lay_out_path_counters(&layout);
    lay_out_hop_buffers(&layout, true);
    lay_out_relays(&layout);
    for (int i = 0; i < MGI_ARENA_COUNT; i++)
        workspace->arenas[i].control_bytes = workspace->arenas[i].bytes;
    lay_out_payload(&layout);
    lay_out_local_rings(&layout, false);
    lay_out_hop_buffers(&layout, false);
}
