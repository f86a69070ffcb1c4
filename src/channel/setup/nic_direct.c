#include "channel/setup/nic_direct.h"

const char *mgi_nic_direct_why_not(const mgi_comm_t *comm, const mgi_rail_list_t *rails)
{
    const uint64_t setting = comm->settings.values[MGI_SETTING_NIC_DIRECT];
    const mgi_nic_info_t *nic = mgi_rail_nic(&comm->peer_table, rails->items->path.hops->from);
    if (setting == MGI_NIC_DIRECT_OFF)
        return "MGI_NIC_DIRECT is off";
    if (mgi_peer_table_only_gpu(&comm->peer_table) == MGI_CPU)
        return "the process has endpoints on more than one device";
    if (rails->items->path.hops->transport != MGI_TRANSPORT_UCX)
        return "a rail is over TCP, and not UCX";
    if (setting == MGI_NIC_DIRECT_AUTO && !(nic && nic->has_gpudirect))
        return "its NIC has no GPUDirect to it; `mgi topo` says why";
    return NULL;
}

static mgi_status_t register_all(mgi_nic_direct_t *self, int gpu, mgi_memory_mode_t mode,
                                 const struct iovec *memory, size_t count)
{
    const mgi_comm_t *comm = self->comm;
    if (mode == MGI_MODE_GPU)
        MGI_TRY(comm->gpu->flush_remote_writes(gpu));
    while (self->count < count) {
        mgi_gpu_region_t *region = &self->regions[self->count];
        *region = (mgi_gpu_region_t){NULL, memory[self->count++], (uint8_t)mode};
        MGI_TRY(mgi_ucx_register(&mgi_peers_engine(comm->peers)->ucx, region));
    }
    return MGI_OK;
}

mgi_status_t mgi_nic_direct_register(mgi_nic_direct_t *self, mgi_pool_t *pool,
                                     const mgi_comm_t *comm, mgi_memory_mode_t mode,
                                     const struct iovec *memory, size_t count)
{
    const int gpu = mgi_peer_table_only_gpu(&comm->peer_table);
    *self = (mgi_nic_direct_t){.comm = comm};
    MGI_TRY(mgi_pool_new(pool, self->regions, count));
    MGI_TRY(comm->gpu->enter(gpu));
    const mgi_status_t status = register_all(self, gpu, mode, memory, count);
    comm->gpu->leave();
    return status;
}

void mgi_nic_direct_release(mgi_nic_direct_t *self)
{
    const mgi_comm_t *comm = self->comm;
    const bool has_entered =
        self->count && comm->gpu->enter(mgi_peer_table_only_gpu(&comm->peer_table)) == MGI_OK;
    while (self->count)
        mgi_ucx_deregister(&mgi_peers_engine(comm->peers)->ucx, &self->regions[--self->count]);
    if (has_entered)
        comm->gpu->leave();
}

static mgi_status_t probe_rail(mgi_nic_direct_t *self, mgi_rail_path_t path)
{
    mgi_ucx_context_t *context;
    path.hops->from.mode = self->regions->mode;
    MGI_TRY(mgi_engine_ucx_context(mgi_peers_engine(self->comm->peers), &path, &context));
    for (uint32_t i = 0; i < self->probed_count; i++) {
        if (self->probed[i] == context)
            return MGI_OK;
    }
    if (self->probed_count < sizeof(self->probed) / sizeof(self->probed[0]))
        self->probed[self->probed_count++] = context;
    return mgi_ucx_probe_gpu(context, self->regions->memory);
}

mgi_status_t mgi_nic_direct_probe(mgi_nic_direct_t *self, const mgi_rail_list_t *rails)
{
    mgi_status_t status = MGI_OK;
    if (self->count == 0)
        return MGI_OK;
    MGI_TRY(self->comm->gpu->enter(mgi_peer_table_only_gpu(&self->comm->peer_table)));
    for (uint32_t i = 0; i < rails->count && status == MGI_OK; i++) {
        if (rails->items[i].path.hops->transport == MGI_TRANSPORT_UCX)
            status = probe_rail(self, rails->items[i].path);
    }
    self->comm->gpu->leave();
    return status;
}
