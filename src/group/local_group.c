#include "group/local_group.h"

#include "plan/traffic.h"
#include "topo/locality.h"

static mgi_status_t make_plan(mgi_pool_t *pool, const mgi_local_group_t *self,
                              const mgi_role_t *roles, mgi_plan_t **plan)
{
    const mgi_comm_t *comm = self->comm;
    const size_t size = (size_t)comm->size;
    size_t *vertices;
    bool *sends, *receives;
    MGI_TRY(mgi_pool_new(pool, vertices, size));
    MGI_TRY(mgi_pool_new(pool, sends, size));
    MGI_TRY(mgi_pool_new(pool, receives, size));
    for (size_t i = 0; i < size; i++) {
        const int device = comm->devices[i];
        vertices[i] = mgi_endpoint_vertex(
            self->graph, self->follows_file ? NULL : comm->peer_table.ranks[0].host,
            device == MGI_CPU ? NULL : comm->gpu->infos[device].uuid,
            self->follows_file ? (uint32_t)i : MGI_NONE);
        sends[i] = roles[i].is_source;
        receives[i] = roles[i].is_destination;
    }
    mgi_plan_options_t options = {sizeof(options), .endpoints = vertices, .endpoint_count = size};
    MGI_TRY(mgi_demand_of_roles(pool, sends, receives, size, &options));
    return mgi_plan_create(self->graph, &options, plan);
}

/* With no plan, every pair still has its direct path. */
static mgi_status_t add_channel(void *context, uint32_t channel, const mgi_role_t *roles,
                                mgi_routes_t *routes)
{
    (void)channel;
    const mgi_local_group_t *self = context;
    if (routes && self->graph && make_plan(&routes->pool, self, roles, &routes->own_plan) == MGI_OK)
        routes->plan = routes->own_plan;
    return MGI_OK;
}

mgi_status_t mgi_local_group_init(mgi_local_group_t *self, mgi_comm_t *comm)
{
    int gpu = MGI_CPU;
    bool has_several_gpus = false;
    for (int endpoint = 0; endpoint < comm->size; endpoint++) {
        const int device = comm->devices[endpoint];
        has_several_gpus |= gpu != MGI_CPU && device != MGI_CPU && device != gpu;
        gpu = device == MGI_CPU ? gpu : device;
    }
    *self = (mgi_local_group_t){comm, NULL, comm->peer_table.ranks[0].follows_file};
    comm->control_ops = (mgi_control_ops_t){add_channel, NULL, self};
    if (!self->follows_file && !has_several_gpus)
        return MGI_OK;
    const mgi_status_t status = mgi_topology_discover(NULL, &self->graph);
    return self->follows_file ? status : MGI_OK;
}
