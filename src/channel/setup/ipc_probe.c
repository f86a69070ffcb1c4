/*
 * The probe has three steps, each ending in a vote: export memory, write to other ranks' memory,
 * and read back one's own. Each GPU is represented by its rank's first endpoint on it.
 */
#include "channel/setup/ipc_probe.h"

#include "base/log.h"
#include "base/numbers.h"
#include "channel/agreement.h"
#include "channel/setup/handles.h"
#include "device/probe.h"

#include <string.h>

/* Identifies the probe's local sockets. No channel has this number. */
#define PROBE_NUMBER UINT32_MAX

/* A rank's vote has one for each of its GPUs. */
typedef struct vote_data {
    mgi_probe_t probe;
    mgi_gpu_handle_t handle;
    bool has_memory;
    bool needs_legacy_ipc; /* A descriptor handle has failed here. */
    uint8_t methods[];     /* By endpoint: the MGI_PROBE_* methods by which this GPU wrote to it. */
} vote_data_t;

typedef struct round {
    mgi_pool_t *pool;
    mgi_comm_t *comm;
    mgi_transport_t transport;
    mgi_agreement_t agreement;
    size_t data_bytes;

    /* By endpoint. */
    size_t *vote_index; /* The index of its data in its rank's vote. */
    mgi_region_t **regions;
    int *descriptors;
} round_t;

#define EACH_PARTNER(rank, self)                                                                   \
    for (int(rank) = 0; (rank) < (self)->comm->peer_table.rank_count; (rank)++)                    \
        if (is_offered((self)->comm, (self)->transport, (self)->comm->peer_table.rank, rank))

#define EACH_OWN_GPU(endpoint, self)                                                               \
    MGI_EACH_GPU_OF_RANK (endpoint, (self)->comm, (self)->comm->peer_table.rank)

static bool is_offered(const mgi_comm_t *comm, mgi_transport_t transport, int a, int b)
{
    return transport == MGI_TRANSPORT_IPC ? mgi_comm_offers_ipc(comm, a, b)
                                          : mgi_comm_offers_fabric(comm, a, b);
}

static bool has_pair(const mgi_comm_t *comm, mgi_transport_t transport)
{
    for (int a = 0; a < comm->peer_table.rank_count; a++) {
        for (int b = 0; b < a; b++) {
            if (is_offered(comm, transport, a, b))
                return true;
        }
    }
    return false;
}

/* Returns an endpoint's data in this rank's next vote, or in another rank's last vote. */
static vote_data_t *data_of(const round_t *self, int endpoint)
{
    const mgi_comm_t *comm = self->comm;
    char *all = mgi_agreement_data(&self->agreement, mgi_comm_owns(comm, endpoint)
                                                         ? MGI_EVERY
                                                         : comm->peer_table.rank_of[endpoint]);
    return (vote_data_t *)(all + self->vote_index[endpoint] * self->data_bytes);
}

static void refuse(const round_t *self, int rank)
{
    mgi_info("no %s with rank %d: %s", self->transport == MGI_TRANSPORT_IPC ? "CUDA IPC" : "NVLink",
             rank, mgi_last_error());
    mgi_agreement_refuse(&self->agreement, rank, 1U << self->transport);
}

static void ask_for_legacy_ipc(const round_t *self, int own)
{
    if (!data_of(self, own)->needs_legacy_ipc)
        mgi_info("the group tries legacy CUDA IPC, since %s", mgi_last_error());
    data_of(self, own)->needs_legacy_ipc = true;
}

static void set_link_error(const round_t *self, int writer, int owner)
{
    const int *devices = self->comm->devices, *rank_of = self->comm->peer_table.rank_of;
    mgi_set_error("writes from GPU %d of rank %d to GPU %d of rank %d %s", devices[writer],
                  rank_of[writer], devices[owner], rank_of[owner],
                  self->transport == MGI_TRANSPORT_IPC
                      ? MGI_WRITES_VANISH
                      : "do not arrive over NVLink; check the fabric's health in `nvidia-smi -q`");
}

/* Legacy IPC memory must outlive its mappings, so it uses the probe's permanent memory. */
static mgi_status_t export_memory(const round_t *self, int own, unsigned kinds)
{
    const mgi_comm_t *comm = self->comm;
    const int gpu = comm->devices[own];
    vote_data_t *data = data_of(self, own);
    mgi_region_t memory = {.bytes = MGI_PROBE_MEMORY_BYTES,
                           .kind = MGI_MEMORY_GPU,
                           .gpu = gpu,
                           .ops = comm->gpu,
                           .origin = MGI_ORIGIN_SHARED,
                           .shareable.kinds = kinds};
    MGI_TRY(mgi_probe_begin(comm->gpu, gpu, comm->size, &data->probe));
    memory.base = data->probe.memory;
    if (kinds) {
        MGI_TRY(mgi_region_create(&memory, &self->regions[own]));
        memory = *self->regions[own];
        data->probe.memory = memory.base;
    }
    return self->transport == MGI_TRANSPORT_IPC
               ? mgi_region_export(&memory, &data->handle, &self->descriptors[own])
               : mgi_region_export_to_fabric(&memory, &data->handle);
}

static void export_all(const round_t *self)
{
    bool is_needed = false;
    EACH_PARTNER (rank, self)
        is_needed = true;
    if (!is_needed)
        return;
    EACH_OWN_GPU (own, self) {
        const unsigned kinds =
            mgi_handles_needed(self->comm, self->comm->devices[own], 1U << self->transport);
        if ((data_of(self, own)->has_memory = export_memory(self, own, kinds) == MGI_OK))
            continue;
        if (kinds == MGI_HANDLE_DESCRIPTOR)
            ask_for_legacy_ipc(self, own);
        else
            EACH_PARTNER (rank, self)
                refuse(self, rank);
    }
}

/* Errors are ignored: a missing descriptor is detected when it is mapped. */
static void exchange_descriptors(const round_t *self)
{
    EACH_PARTNER (rank, self) {
        bool is_needed = false;
        EACH_OWN_GPU (own, self)
            is_needed |= data_of(self, own)->handle.kind == MGI_HANDLE_DESCRIPTOR;
        MGI_EACH_GPU_OF_RANK (remote, self->comm, rank)
            is_needed |= data_of(self, remote)->handle.kind == MGI_HANDLE_DESCRIPTOR;
        if (is_needed)
            mgi_descriptors_exchange(self->comm, rank, PROBE_NUMBER, self->descriptors);
    }
    mgi_peers_close_unaccepted(self->comm->peers);
}

static mgi_status_t write_to(const round_t *self, int own, int remote)
{
    const mgi_comm_t *comm = self->comm;
    const vote_data_t *theirs = data_of(self, remote);
    const int gpu = comm->devices[own];
    mgi_region_t *mapping;
    mgi_status_t status =
        mgi_handles_map(comm, gpu, &theirs->handle, self->descriptors[remote], &mapping);
    if (status != MGI_OK && theirs->handle.kind == MGI_HANDLE_DESCRIPTOR) {
        ask_for_legacy_ipc(self, own);
        return MGI_OK;
    }
    MGI_TRY(status);
    const mgi_probe_t probe = {mapping->base, theirs->probe.first, theirs->probe.seed};

    /* Inside one GPU a copy waits for a free SM. */
    const char *uuid = comm->peer_table.shares[remote].uuid;
    const bool shares_gpu = uuid && strcmp(comm->gpu->infos[gpu].uuid, uuid) == 0;
    mgi_probe_write_t write = {MGI_PROBE_STORES | (shares_gpu ? 0 : MGI_PROBE_COPY), false};
    status = mgi_probe_write(comm->gpu, gpu, &probe, own, &write);
    data_of(self, own)->methods[remote] = status == MGI_OK ? (uint8_t)write.methods : 0;
    if (status == MGI_ERR_NO_ROUTE)
        set_link_error(self, own, remote);
    if (!write.is_pending)
        MGI_KEEPING_ERROR(mgi_region_destroy(mapping));
    return status;
}

static mgi_status_t read_from(const round_t *self, int own, int remote)
{
    static const char *const names[] = {"legacy CUDA IPC", "a descriptor handle",
                                        "a fabric handle"};
    const mgi_comm_t *comm = self->comm;
    const vote_data_t *data = data_of(self, own);
    const unsigned methods = data_of(self, remote)->methods[own];
    if (!methods)
        return MGI_OK;
    const mgi_status_t status =
        mgi_probe_read(comm->gpu, comm->devices[own], &data->probe, remote, methods);
    if (status == MGI_ERR_NO_ROUTE)
        set_link_error(self, remote, own);
    if (status == MGI_OK)
        mgi_debug("writes from rank %d arrive by %s", comm->peer_table.rank_of[remote],
                  names[data->handle.kind]);
    return status;
}

typedef mgi_status_t (*step_t)(const round_t *self, int own, int remote);

static mgi_status_t try_rank(const round_t *self, int rank, step_t step)
{
    EACH_OWN_GPU (own, self) {
        MGI_EACH_GPU_OF_RANK (remote, self->comm, rank) {
            if (data_of(self, own)->has_memory && data_of(self, remote)->has_memory)
                MGI_TRY(step(self, own, remote));
        }
    }
    return MGI_OK;
}

/* Returns MGI_AGAIN if some pair of ranks failed; the other pairs carry on. */
static mgi_status_t try_all(const round_t *self, step_t step)
{
    EACH_PARTNER (rank, self) {
        if (try_rank(self, rank, step) != MGI_OK)
            refuse(self, rank);
    }
    return mgi_agreement_vote(&self->agreement, MGI_OK);
}

static mgi_status_t open_round(round_t *self)
{
    const mgi_comm_t *comm = self->comm;
    const size_t size = (size_t)comm->size;
    size_t max_gpus = 0;
    MGI_TRY(mgi_pool_new(self->pool, self->vote_index, size));
    MGI_TRY(mgi_pool_new(self->pool, self->regions, size));
    MGI_TRY(mgi_descriptors_create(self->pool, comm, &self->descriptors));
    for (int rank = 0; rank < comm->peer_table.rank_count; rank++) {
        size_t count = 0;
        MGI_EACH_GPU_OF_RANK (endpoint, comm, rank)
            self->vote_index[endpoint] = count++;
        max_gpus = mgi_max(max_gpus, count);
    }
    self->data_bytes = mgi_round_up(sizeof(vote_data_t) + size, 8);
    return mgi_agreement_open(self->pool, &self->agreement, self->comm,
                              max_gpus * self->data_bytes);
}

static bool needs_legacy_ipc(const round_t *self)
{
    bool is_needed = false;
    for (int rank = 0; rank < self->comm->peer_table.rank_count; rank++) {
        MGI_EACH_GPU_OF_RANK (endpoint, self->comm, rank)
            is_needed |= data_of(self, endpoint)->needs_legacy_ipc;
    }
    return is_needed;
}

/* Returns MGI_AGAIN if the round must be repeated with legacy IPC. */
static mgi_status_t run_round(round_t *self)
{
    MGI_TRY(open_round(self));
    export_all(self);
    mgi_status_t outcome = mgi_agreement_vote(&self->agreement, MGI_OK);
    if (outcome < 0)
        return outcome;
    exchange_descriptors(self);
    if ((outcome = try_all(self, write_to)) < 0)
        return outcome;
    if (needs_legacy_ipc(self)) {
        self->comm->needs_legacy_ipc = true;
        return MGI_AGAIN;
    }
    if ((outcome = try_all(self, read_from)) != MGI_AGAIN)
        return outcome;
    mgi_warn("GPUs of different %s, since %s",
             self->transport == MGI_TRANSPORT_IPC ? "processes use host memory"
                                                  : "hosts use the network and not NVLink",
             mgi_last_error());
    return MGI_OK;
}

static mgi_status_t probe_transport(mgi_pool_t *pool, mgi_comm_t *comm, mgi_transport_t transport)
{
    mgi_status_t status = has_pair(comm, transport) ? MGI_AGAIN : MGI_OK;
    while (status == MGI_AGAIN) {
        round_t self = {pool, comm, transport, .regions = NULL};
        status = run_round(&self);
        mgi_descriptors_close(comm, self.descriptors);
        for (int endpoint = 0; self.regions && endpoint < comm->size; endpoint++) {
            if (self.regions[endpoint])
                MGI_KEEPING_ERROR(mgi_region_destroy(self.regions[endpoint]));
        }
    }
    return status;
}

/* A rank that abandoned an earlier call may not have probed, though others have. */
static mgi_status_t probe(mgi_pool_t *pool, mgi_comm_t *comm)
{
    mgi_agreement_t agreement;
    bool have_all_probed = true;
    MGI_TRY(mgi_agreement_open(pool, &agreement, comm, sizeof(bool)));
    *(bool *)mgi_agreement_data(&agreement, MGI_EVERY) = comm->has_probed_ipc;
    MGI_TRY(mgi_agreement_vote(&agreement, MGI_OK));
    for (int rank = 0; rank < comm->peer_table.rank_count; rank++)
        have_all_probed &= *(const bool *)mgi_agreement_data(&agreement, rank);
    if (have_all_probed)
        return MGI_OK;
    comm->has_probed_ipc = false;
    MGI_TRY(probe_transport(pool, comm, MGI_TRANSPORT_IPC));
    MGI_TRY(probe_transport(pool, comm, MGI_TRANSPORT_FABRIC));
    comm->has_probed_ipc = true;
    return MGI_OK;
}

mgi_status_t mgi_probe_ipc(mgi_comm_t *comm)
{
    if (!has_pair(comm, MGI_TRANSPORT_IPC) && !has_pair(comm, MGI_TRANSPORT_FABRIC))
        return MGI_OK;
    mgi_pool_t pool = {0};
    const mgi_status_t status = probe(&pool, comm);
    mgi_pool_release(&pool);
    return status;
}
