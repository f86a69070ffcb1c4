/* Making and ending a halo. */
#include "halo/halo.h"

#include "base/sized.h"
#include "channel/setup/ipc_probe.h"
#include "group/group.h"

#include <mgi/hash.h>

#include <stdlib.h>

typedef struct vote_data {
    uint64_t lattice, fields, options; /* Digests. */
} vote_data_t;

static mgi_status_t add_members(mgi_halo_t *halo)
{
    const mgi_peer_table_t *peer_table = &halo->comm->peer_table;
    const mgi_rank_t *own = &peer_table->ranks[peer_table->rank];
    MGI_TRY(mgi_pool_new(&halo->pool, halo->members, (size_t)own->endpoint_count));
    MGI_TRY(mgi_pool_new(&halo->pool, halo->device_groups, (size_t)own->endpoint_count));
    for (; halo->member_count < own->endpoint_count; halo->member_count++) {
        member_t *member = &halo->members[halo->member_count];
        member->endpoint = own->first_endpoint + halo->member_count;
        member->device = halo->comm->devices[member->endpoint];
        EACH_DEVICE_GROUP (device_group, halo)
            member->device_group =
                device_group->device == member->device && device_group->device != MGI_CPU
                    ? device_group
                    : member->device_group;
        if (!member->device_group) {
            member->device_group = &halo->device_groups[halo->device_group_count++];
            member->device_group->device = member->device;
            pthread_mutex_init(&member->device_group->lock, NULL);
            mgi_cond_init(&member->device_group->changed);
        }
        MGI_TRY(mgi_list_push(&halo->pool, &member->device_group->members, member));
    }
    return MGI_OK;
}

static mgi_status_t read_request(mgi_halo_t *halo, const mgi_halo_field_t *fields,
                                 size_t field_count, const mgi_halo_options_t *options,
                                 vote_data_t *data)
{
    const lattice_shape_t *shape = &halo->lattice->shape;
    data->lattice = mgi_hash_bytes(halo->lattice->cell_of, (size_t)halo->comm->size * sizeof(int)) +
                    shape->open_edges;
    EACH_DIMENSION (i)
        data->lattice = mgi_hash_more(mgi_hash_more(data->lattice, (uint64_t)shape->extents[i]),
                                      (uint64_t)(shape->depths[i] << 16 | shape->grid[i]));
    MGI_TRY(add_members(halo));
    MGI_TRY(mgi_halo_read_fields(halo, fields, field_count, &data->fields));
    EACH_DEVICE_GROUP (device_group, halo) {
        if (device_group->members.count * halo->field_count > MGI_MAX_BASES)
            return mgi_fail(MGI_ERR_UNSUPPORTED,
                            "the %u endpoints of GPU %d have over %d fields in all; "
                            "update fewer at once",
                            device_group->members.count, device_group->device, MGI_MAX_BASES);
        for (uint32_t i = 0; i < device_group->members.count; i++)
            device_group->members.items[i]->first_base = i * halo->field_count;
    }
    return mgi_halo_read_options(halo, options, &data->options);
}

static mgi_status_t compare(const mgi_agreement_t *agreement)
{
    const mgi_peer_table_t *peer_table = &agreement->comm->peer_table;
    const vote_data_t *own = mgi_agreement_data(agreement, MGI_EVERY);
    for (int rank = 0; rank < peer_table->rank_count; rank++) {
        const vote_data_t *theirs = mgi_agreement_data(agreement, rank);
        if (memcmp(own, theirs, sizeof(*own)) != 0)
            return mgi_fail(MGI_ERR_INVALID,
                            "ranks %d and %d disagree on the halo's %s; give all ranks the same",
                            peer_table->rank, rank,
                            own->lattice != theirs->lattice ? "lattice"
                            : own->fields != theirs->fields ? "fields"
                                                            : "segments");
    }
    return MGI_OK;
}

static mgi_status_t upload_copies(const mgi_halo_t *halo, device_group_t *device_group)
{
    MGI_TRY(mgi_device_group_open(halo, device_group));
    for (uint32_t i = 0; i < device_group->members.count; i++)
        MGI_TRY(
            mgi_halo_upload_copies(halo, device_group, &device_group->members.items[i]->unpack));
    return mgi_halo_upload_copies(halo, device_group, &device_group->pack);
}

static mgi_status_t connect_all(mgi_halo_t *halo)
{
    MGI_TRY(mgi_ways_connect(halo));
    EACH_DEVICE_GROUP (device_group, halo) {
        if (device_group->device == MGI_CPU) {
            MGI_TRY(mgi_device_group_plan_copies(&halo->pool, device_group));
            continue;
        }
        MGI_TRY(halo->comm->gpu->enter(device_group->device));
        const mgi_status_t status = upload_copies(halo, device_group);
        halo->comm->gpu->leave();
        MGI_TRY(status);
    }
    return MGI_OK;
}

static mgi_status_t set_up(mgi_halo_t *halo, mgi_comm_t *comm, const mgi_halo_field_t *fields,
                           size_t field_count, const mgi_halo_options_t *options)
{
    mgi_agreement_t agreement;
    MGI_TRY(mgi_probe_ipc(comm));
    MGI_TRY(mgi_agreement_open(&halo->pool, &agreement, comm, sizeof(vote_data_t)));
    mgi_status_t status =
        read_request(halo, fields, field_count, options, mgi_agreement_data(&agreement, MGI_EVERY));
    if (status == MGI_OK)
        status = mgi_ways_prepare(halo);
    MGI_TRY(mgi_agreement_vote(&agreement, status));
    MGI_TRY(compare(&agreement));
    MGI_TRY(mgi_messenger_open(comm, NULL, &halo->needs, &halo->messenger));
    if ((status = connect_all(halo)) != MGI_OK)
        mgi_halo_fail(halo, status);
    return mgi_agreement_vote(&agreement, status);
}

/* ---- Ending -------------------------------------------------------------------------------- */

/* `ready` was last recorded after the member's unpacking. */
static mgi_status_t await_device_group(const mgi_gpu_ops_t *gpu, const device_group_t *device_group,
                                       uint64_t deadline)
{
    for (uint32_t i = 0; i <= device_group->members.count; i++) {
        void *event = i ? device_group->members.items[i - 1]->ready : device_group->packed;
        while (event && gpu->query_event(event) == MGI_AGAIN) {
            if (mgi_now() >= deadline)
                return mgi_fail(MGI_ERR_BUSY,
                                "GPU %d has not yet run the halo's last update; destroy it "
                                "once its streams have",
                                device_group->device);
            mgi_sleep(MGI_NS_PER_MS / 16);
        }
    }
    return MGI_OK;
}

static mgi_status_t await_gpus(const mgi_halo_t *halo, uint64_t deadline)
{
    const mgi_gpu_ops_t *gpu = halo->comm->gpu;
    EACH_DEVICE_GROUP (device_group, halo) {
        if (device_group->device == MGI_CPU || gpu->enter(device_group->device) != MGI_OK)
            continue;
        const mgi_status_t status = await_device_group(gpu, device_group, deadline);
        gpu->leave();
        MGI_TRY(status);
    }
    return MGI_OK;
}

/* CUDA wants memory unmapped everywhere before it is freed. */
static void exchange_teardown(const mgi_halo_t *halo, uint64_t timeout_ms)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), timeout_ms);
    EACH_HALO_MEMBER (member, halo) {
        EACH_NEIGHBOUR (neighbour, member) {
            mgi_region_destroy(neighbour->mapping);
            if (neighbour->mapping && halo->failure == MGI_OK)
                mgi_message_start_send(member->box, neighbour->endpoint, TEARDOWN_TAG, NULL, 0,
                                       &neighbour->send);
            neighbour->mapping = NULL;
        }
    }
    EACH_HALO_MEMBER (member, halo) {
        EACH_NEIGHBOUR (neighbour, member) {
            if ((neighbour->transport == MGI_TRANSPORT_IPC ||
                 neighbour->transport == MGI_TRANSPORT_FABRIC) &&
                neighbour->far_way == HALO_STORES && halo->failure == MGI_OK)
                mgi_message_probe(member->box, neighbour->endpoint, TEARDOWN_TAG,
                                  mgi_ms_until(deadline), NULL);
        }
    }
}

static void close_device_group(const mgi_gpu_ops_t *gpu, device_group_t *device_group)
{
    if (device_group->device != MGI_CPU && gpu->enter(device_group->device) == MGI_OK) {
        for (uint32_t i = 0; i <= device_group->members.count; i++) {
            void *event = i ? device_group->members.items[i - 1]->ready : device_group->packed;
            if (event)
                gpu->destroy_event(event);
        }
        if (device_group->queue)
            gpu->destroy_queue(device_group->queue);
        gpu->leave();
    }
    mgi_region_destroy(device_group->pack.tables);
    pthread_cond_destroy(&device_group->changed);
    pthread_mutex_destroy(&device_group->lock);
}

mgi_status_t mgi_halo_destroy(mgi_halo_t *halo)
{
    if (!halo || mgi_comm_is_inherited(halo->comm))
        return MGI_OK;
    const uint64_t stop_ms = halo->comm->settings.values[MGI_SETTING_STOP_MS];
    EACH_HALO_MEMBER (member, halo) {
        if (member->is_started)
            mgi_halo_fail(halo,
                          mgi_fail(MGI_ERR_CANCELLED, "the halo was destroyed in mid-update"));
    }
    MGI_TRY(await_gpus(halo, mgi_after_ms(mgi_now(), stop_ms)));
    MGI_TRY(mgi_halo_drop_requests(halo));
    exchange_teardown(halo, stop_ms);
    MGI_TRY(mgi_halo_drop_requests(halo));
    const mgi_status_t status = mgi_messenger_destroy(halo->messenger);
    mgi_nic_direct_release(&halo->nic_direct);
    EACH_DEVICE_GROUP (device_group, halo)
        close_device_group(halo->comm->gpu, device_group);
    EACH_HALO_MEMBER (member, halo) {
        mgi_region_destroy(member->unpack.tables);
        mgi_region_destroy(member->gpu_memory);
        mgi_region_destroy(member->host_memory);
    }
    halo->lattice->halos--;
    pthread_mutex_destroy(&halo->lock);
    mgi_pool_release(&halo->pool);
    free(halo);
    return status;
}

mgi_status_t mgi_halo_create(mgi_lattice_t *lattice, const mgi_halo_field_t *fields,
                             size_t field_count, const mgi_halo_options_t *options,
                             mgi_halo_t **out)
{
    if (!lattice || !out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_halo_create needs a lattice and a result");
    MGI_TRY(mgi_comm_check(lattice->comm));
    mgi_halo_t *halo = calloc(1, sizeof(*halo));
    if (!halo)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a halo");
    halo->lattice = lattice;
    halo->comm = lattice->comm;
    lattice->halos++;
    pthread_mutex_init(&halo->lock, NULL);
    const mgi_status_t status = set_up(halo, mgi_group_begin_collective(lattice->group, __func__),
                                       fields, field_count, options);
    mgi_group_end_collective(lattice->group);
    if (status == MGI_OK) {
        *out = halo;
        return MGI_OK;
    }
    MGI_KEEPING_ERROR(mgi_halo_fail(halo, status); mgi_halo_destroy(halo));
    return status;
}

mgi_status_t mgi_halo_path(const mgi_halo_t *halo, int endpoint, int far, mgi_halo_path_t *path)
{
    static const char *const names[] = {"copy", "stores", "nic-direct", "staged"};
    const member_t *member = halo ? mgi_halo_member(halo, endpoint) : NULL;
    if (!member)
        return mgi_fail(MGI_ERR_INVALID,
                        "mgi_halo_path needs a halo, and one of this process's endpoints");
    EACH_NEIGHBOUR (neighbour, member) {
        const mgi_halo_path_t found = {sizeof(found), names[neighbour->way],
                                       mgi_transport_name(neighbour->transport),
                                       neighbour->why_staged, neighbour->payload_bytes};
        if (neighbour->endpoint == far)
            return mgi_sized_write(path, &found, sizeof(found), "mgi_halo_path_t");
    }
    return MGI_END;
}
