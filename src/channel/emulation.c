#include "channel/emulation.h"

#include "channel/proposals.h"
#include "topo/graph.h"

typedef struct pacing {
    mgi_pool_t *pool;
    const mgi_blueprint_t *blueprint;
    const mgi_plan_t *plan;
    mgi_host_relays_t *relays;
    mgi_paced_edge_t *edges; /* By the topology's. */

    /* The pair at hand. */
    int source, destination;
    mgi_ways_t ways;
} pacing_t;

/* Paces a ring by `leg_count` legs of a way. */
static mgi_status_t add_pacer(pacing_t *self, char *heads, uint32_t way, uint32_t first_leg,
                              uint32_t leg_count)
{
    const mgi_shape_t *shape = &self->blueprint->shape;
    mgi_host_relay_t pacer = {0};
    pacer.rings.from_heads = heads + mgi_gate_offset(self->blueprint);
    pacer.rings.to_heads = heads;
    size_t edges[MGI_MAX_HOPS * MGI_MAX_HOP_EDGES];
    for (uint32_t leg = first_leg; leg < first_leg + leg_count; leg++)
        pacer.edge_count +=
            mgi_plan_leg_edges(self->plan, (uint32_t)self->source, (uint32_t)self->destination,
                               &self->ways.items[way], leg, edges + pacer.edge_count);
    MGI_TRY(mgi_pool_new(self->pool, pacer.edges, pacer.edge_count));
    MGI_TRY(mgi_pool_new(self->pool, pacer.bookings,
                         pacer.edge_count ? (size_t)shape->lanes * shape->slot_count : 0));
    for (uint32_t i = 0; i < pacer.edge_count; i++)
        pacer.edges[i] = &self->edges[edges[i]];
    return mgi_list_push(self->pool, self->relays, pacer);
}

/* A direct link that the plan does not use is charged as the pair's shortest path is. */
static mgi_status_t add_pair(pacing_t *self, char *direct_heads)
{
    mgi_plan_ways(self->plan, (uint32_t)self->source, (uint32_t)self->destination, &self->ways);
    const uint32_t direct = mgi_direct_way(&self->ways);
    MGI_TRY(add_pacer(self, direct_heads, direct, 0,
                      self->ways.count ? self->ways.items[direct].leg_count : 0));
    MGI_EACH_DETOUR (detour, self->blueprint) {
        if (detour->sketch.source != self->source ||
            detour->sketch.destination != self->destination)
            continue;
        for (const mgi_stop_t *stop = detour->stops; stop < detour->stops + detour->stop_count;
             stop++)
            MGI_TRY(add_pacer(self, stop->heads, detour->sketch.way,
                              stop->leg < 0 ? 0 : (uint32_t)stop->leg, stop->leg >= 0));
    }
    return MGI_OK;
}

mgi_status_t mgi_add_pacers(mgi_pool_t *pool, const mgi_channel_t *channel, const mgi_plan_t *plan,
                            mgi_host_relays_t *relays)
{
    const mgi_topology_t *graph = mgi_plan_topology(plan);
    pacing_t self = {pool, &channel->blueprint, plan, .relays = relays};
    MGI_TRY(mgi_pool_new(pool, self.edges, graph->edges.count));
    for (uint32_t i = 0; i < graph->edges.count; i++)
        self.edges[i].ns_per_byte =
            (double)channel->blueprint.slowdown / graph->edges.items[i].gb_per_s;
    MGI_EACH_MEMBER (member, channel) {
        self.destination = member->endpoint;
        for (self.source = 0; self.source < channel->blueprint.roster->size; self.source++) {
            if (member->home->links_in[self.source].heads)
                MGI_TRY(add_pair(&self, member->home->links_in[self.source].heads));
        }
    }
    return MGI_OK;
}
