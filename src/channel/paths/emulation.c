#include "channel/paths/emulation.h"

#include "channel/setup/path_requests.h"
#include "topo/graph.h"

typedef struct pacing {
    mgi_pool_t *pool;
    const mgi_channel_config_t *config;
    const mgi_plan_t *plan;
    mgi_host_relays_t *relays;
    mgi_paced_edge_t *edges; /* By topology edge. */

    /* The current pair. */
    int source, destination;
    mgi_planned_paths_t planned_paths;
} pacing_t;

/* Limits a ring to the rate of `hop_count` hops of a planned path. */
static mgi_status_t add_pacer(pacing_t *self, char *heads, uint32_t planned_path,
                              uint32_t first_hop, uint32_t hop_count)
{
    const mgi_shape_t *shape = &self->config->shape;
    mgi_host_relay_t pacer = {0};
    pacer.rings.from_heads = heads + mgi_paced_heads_offset(self->config);
    pacer.rings.to_heads = heads;
    size_t edges[MGI_MAX_HOPS * MGI_MAX_HOP_EDGES];
    for (uint32_t hop = first_hop; hop < first_hop + hop_count; hop++)
        pacer.edge_count += mgi_plan_hop_edges(
            self->plan, (uint32_t)self->source, (uint32_t)self->destination,
            &self->planned_paths.items[planned_path], hop, edges + pacer.edge_count);
    MGI_TRY(mgi_pool_new(self->pool, pacer.edges, pacer.edge_count));
    MGI_TRY(mgi_pool_new(self->pool, pacer.bookings,
                         pacer.edge_count ? (size_t)shape->lanes * shape->slot_count : 0));
    for (uint32_t i = 0; i < pacer.edge_count; i++)
        pacer.edges[i] = &self->edges[edges[i]];
    return mgi_list_push(self->pool, self->relays, pacer);
}

/* A direct link that the plan does not use is paced like the pair's shortest path. */
static mgi_status_t add_pair(pacing_t *self, char *direct_heads)
{
    mgi_plan_list_paths(self->plan, (uint32_t)self->source, (uint32_t)self->destination,
                        &self->planned_paths);
    const uint32_t direct = mgi_direct_planned_path(&self->planned_paths);
    MGI_TRY(add_pacer(self, direct_heads, direct, 0,
                      self->planned_paths.count ? self->planned_paths.items[direct].hop_count : 0));
    MGI_EACH_INDIRECT_PATH (indirect_path, self->config) {
        if (indirect_path->path_desc.source != self->source ||
            indirect_path->path_desc.destination != self->destination)
            continue;
        for (const mgi_hop_buffer_t *hop_buffer = indirect_path->hop_buffers;
             hop_buffer < indirect_path->hop_buffers + indirect_path->hop_buffer_count;
             hop_buffer++)
            MGI_TRY(add_pacer(self, hop_buffer->heads, indirect_path->path_desc.planned_path,
                              hop_buffer->hop < 0 ? 0 : (uint32_t)hop_buffer->hop,
                              hop_buffer->hop >= 0));
    }
    return MGI_OK;
}

mgi_status_t mgi_add_pacers(mgi_pool_t *pool, const mgi_channel_t *channel, const mgi_plan_t *plan,
                            mgi_host_relays_t *relays)
{
    const mgi_topology_t *graph = mgi_plan_topology(plan);
    pacing_t self = {pool, &channel->config, plan, .relays = relays};
    MGI_TRY(mgi_pool_new(pool, self.edges, graph->edges.count));
    for (uint32_t i = 0; i < graph->edges.count; i++)
        self.edges[i].ns_per_byte =
            (double)channel->config.slowdown / graph->edges.items[i].gb_per_s;
    MGI_EACH_MEMBER (member, channel) {
        self.destination = member->endpoint;
        for (self.source = 0; self.source < channel->config.comm->size; self.source++) {
            if (member->workspace->links_in[self.source].heads)
                MGI_TRY(add_pair(&self, member->workspace->links_in[self.source].heads));
        }
    }
    return MGI_OK;
}
