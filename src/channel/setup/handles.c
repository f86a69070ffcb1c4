#include "channel/setup/handles.h"

#include "base/log.h"
#include "base/thread.h"

#include <string.h>

unsigned mgi_handles_needed(const mgi_comm_t *comm, int gpu, uint32_t transports)
{
    const bool wants_descriptor = (transports & MGI_TRANSPORT_BIT(IPC)) &&
                                  !comm->settings.values[MGI_SETTING_LEGACY_IPC] &&
                                  !comm->needs_legacy_ipc;
    return (wants_descriptor ? comm->gpu->handle_kinds(gpu) & MGI_HANDLE_DESCRIPTOR : 0U) |
           (transports & MGI_TRANSPORT_BIT(FABRIC) ? MGI_HANDLE_FABRIC : 0U);
}

/* Peer access does not cover shareable memory. */
static mgi_status_t grant_to_peers(const mgi_comm_t *comm, const mgi_region_t *region)
{
    MGI_EACH_GPU_OF_RANK (endpoint, comm, comm->peer_table.rank) {
        const int gpu = comm->devices[endpoint];
        if (gpu != region->gpu &&
            mgi_transport_connect(MGI_TRANSPORT_PEER, comm->gpu,
                                  comm->settings.values[MGI_SETTING_TRANSPORTS], gpu,
                                  region->gpu) == MGI_OK)
            MGI_TRY(mgi_region_grant(region, gpu));
    }
    return MGI_OK;
}

mgi_status_t mgi_handles_allocate(const mgi_comm_t *comm, uint32_t transports,
                                  const mgi_region_t *wanted, mgi_region_t **out)
{
    mgi_region_t shared = *wanted, *region = NULL;
    shared.origin = MGI_ORIGIN_SHARED;
    shared.shareable.kinds = mgi_handles_needed(comm, wanted->gpu, transports);
    /* Legacy IPC can share memory from the caller's allocator, but only within this host. */
    if (!(shared.shareable.kinds & MGI_HANDLE_FABRIC) &&
        (!shared.shareable.kinds || wanted->allocator.allocate))
        return mgi_region_create(wanted, out);

    mgi_status_t status = mgi_region_create(&shared, &region);
    if (status == MGI_OK && (status = grant_to_peers(comm, region)) == MGI_OK) {
        *out = region;
        return MGI_OK;
    }
    MGI_KEEPING_ERROR(mgi_region_destroy(region));
    if (status != MGI_ERR_NO_MEMORY)
        mgi_warn("memory of GPU %d has no shareable handle, since %s", wanted->gpu,
                 mgi_last_error());
    return status != MGI_ERR_NO_MEMORY
               ? mgi_region_create(wanted, out)
               : mgi_fail(status, "the system has no %zu bytes of GPU memory; lower budget_bytes",
                          wanted->bytes);
}

mgi_status_t mgi_handles_map(const mgi_comm_t *comm, int gpu, const mgi_gpu_handle_t *handle,
                             int descriptor, mgi_region_t **out)
{
    return mgi_region_create(&(mgi_region_t){.kind = MGI_MEMORY_GPU,
                                             .gpu = gpu,
                                             .ops = comm->gpu,
                                             .origin = MGI_ORIGIN_FOREIGN,
                                             .descriptor = descriptor,
                                             .handle = *handle},
                             out);
}

mgi_status_t mgi_descriptors_create(mgi_pool_t *pool, const mgi_comm_t *comm, int **descriptors)
{
    MGI_TRY(mgi_pool_new(pool, *descriptors, (size_t)comm->size));
    memset(*descriptors, 0xff, (size_t)comm->size * sizeof(int));
    return MGI_OK;
}

void mgi_descriptors_close(const mgi_comm_t *comm, int *descriptors)
{
    for (int endpoint = 0; descriptors && endpoint < comm->size; endpoint++)
        mgi_close(&descriptors[endpoint]);
}

/* The lower rank sends first, so that neither fills the socket while the other does. */
static mgi_status_t exchange_over_socket(const mgi_comm_t *comm, int rank, int socket,
                                         int *descriptors)
{
    const mgi_peer_table_t *peer_table = &comm->peer_table;
    const mgi_wait_limit_t wait_limit = {
        mgi_after_ms(mgi_now(), comm->settings.values[MGI_SETTING_HEARTBEAT_MS]), -1};
    for (int turn = 0; turn < 2; turn++) {
        const bool sends = (peer_table->rank < rank) == (turn == 0);
        const mgi_rank_t *owner = &peer_table->ranks[sends ? peer_table->rank : rank];
        int *descriptor = descriptors + owner->first_endpoint;
        for (int left = owner->endpoint_count; left--; descriptor++)
            MGI_TRY(sends ? mgi_socket_send(socket, "", 1, *descriptor, wait_limit)
                          : mgi_socket_receive(socket, &(char){0}, 1, descriptor, wait_limit));
    }
    return MGI_OK;
}

mgi_status_t mgi_descriptors_exchange(const mgi_comm_t *comm, int rank, uint32_t number,
                                      int *descriptors)
{
    int socket = -1;
    MGI_TRY(rank < comm->peer_table.rank
                ? mgi_peers_connect_local(comm->peers, rank, number, &socket)
                : mgi_peers_accept(comm->peers, rank, number, &socket));
    const mgi_status_t status = exchange_over_socket(comm, rank, socket, descriptors);
    mgi_close(&socket);
    return status;
}
