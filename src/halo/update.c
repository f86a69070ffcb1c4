/* Starting and finishing an update. */
#include "halo/halo.h"

#include <inttypes.h>

/* How often a wait checks whether another peer has failed. */
#define LOOK_MS 20

mgi_status_t mgi_halo_fail(mgi_halo_t *halo, mgi_status_t status)
{
    const mgi_peer_table_t *peer_table = &halo->comm->peer_table;
    pthread_mutex_lock(&halo->lock);
    if (halo->failure == MGI_OK) {
        mgi_text_add(&halo->error, "%s", mgi_last_error());
        halo->failure = status;
        for (int rank = 0; halo->messenger && rank < peer_table->rank_count; rank++)
            mgi_messenger_disconnect(halo->messenger, rank);
    }
    pthread_mutex_unlock(&halo->lock);
    return mgi_fail(halo->failure, "%s", halo->error.data);
}

static mgi_status_t check_failure(const mgi_halo_t *halo)
{
    const mgi_status_t failure = halo->failure;
    return failure == MGI_OK ? MGI_OK : mgi_fail(failure, "%s", halo->error.data);
}

mgi_status_t mgi_halo_cancel(mgi_halo_t *halo)
{
    if (!halo)
        return mgi_fail(MGI_ERR_INVALID, "mgi_halo_cancel needs a halo");
    MGI_TRY(mgi_comm_check(halo->comm));
    mgi_halo_fail(halo, mgi_fail(MGI_ERR_CANCELLED, "the halo was cancelled"));
    return MGI_OK;
}

/* ---- Requests ------------------------------------------------------------------------------ */

static mgi_status_t drop(mgi_request_t **request)
{
    MGI_TRY(mgi_request_destroy(*request));
    *request = NULL;
    return MGI_OK;
}

mgi_status_t mgi_halo_drop_requests(mgi_halo_t *halo)
{
    EACH_HALO_MEMBER (member, halo) {
        EACH_NEIGHBOUR (neighbour, member) {
            MGI_TRY(drop(&neighbour->send));
            MGI_TRY(drop(&neighbour->receive));
        }
    }
    return MGI_OK;
}

/* Checks all peers: the awaited one may not have noticed another's failure yet. */
static mgi_status_t await(const mgi_messenger_t *messenger, mgi_request_t **request,
                          uint64_t deadline)
{
    mgi_status_t status = MGI_OK;
    for (uint64_t ms; *request && (status = mgi_request_wait(
                                       *request, ms = mgi_min(mgi_ms_until(deadline), LOOK_MS),
                                                 NULL)) == MGI_AGAIN;) {
        MGI_TRY(mgi_messenger_check(messenger));
        if (ms == 0)
            return MGI_AGAIN;
    }
    return status == MGI_OK ? drop(request) : status;
}

/* On MGI_AGAIN, `late` is an endpoint that it waits for. */
static mgi_status_t await_neighbours(const mgi_halo_t *halo, const member_t *member,
                                     uint64_t deadline, int *late)
{
    EACH_NEIGHBOUR (neighbour, member) {
        *late = neighbour->endpoint;
        MGI_TRY(await(halo->messenger, &neighbour->receive, deadline));
        MGI_TRY(await(halo->messenger, &neighbour->send, deadline));
    }
    return MGI_OK;
}

mgi_status_t mgi_halo_exchange_field(mgi_halo_t *halo, uint64_t tag, size_t own_offset,
                                     size_t far_offset, size_t bytes)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), mgi_messenger_timeout_ms(halo->messenger));
    EACH_HALO_MEMBER (member, halo) {
        EACH_NEIGHBOUR (neighbour, member) {
            if (neighbour->way == HALO_COPY)
                continue;
            MGI_TRY(mgi_message_start_receive(member->box, neighbour->endpoint, tag,
                                              (char *)neighbour + far_offset, bytes,
                                              &neighbour->receive));
            MGI_TRY(mgi_message_start_send(member->box, neighbour->endpoint, tag,
                                           (char *)neighbour + own_offset, bytes,
                                           &neighbour->send));
        }
    }
    EACH_HALO_MEMBER (member, halo) {
        int late = 0;
        const mgi_status_t status = await_neighbours(halo, member, deadline, &late);
        if (status == MGI_AGAIN)
            return mgi_fail(MGI_ERR_TIMEOUT, "endpoint %d did not answer; check that it runs",
                            late);
        MGI_TRY(status);
    }
    return MGI_OK;
}

/* ---- Starting ------------------------------------------------------------------------------ */

/* With `only`, the device group's other members may be in another update. */
static mgi_status_t run(const mgi_halo_t *halo, const device_group_t *device_group,
                        const batch_t *batch, const member_t *only, uint64_t update, void *stream)
{
    mgi_strided_copy_job_t job;
    job.is_odd = update % 2;
    for (uint32_t i = 0; i < device_group->members.count; i++) {
        const member_t *member = device_group->members.items[i];
        if (!only || member == only)
            memcpy((void *)(job.bases + member->first_base), (const void *)member->data,
                   halo->field_count * sizeof(char *));
    }
    if (device_group->device != MGI_CPU)
        return mgi_halo_launch_copies(halo->comm->gpu, device_group, batch, &job, stream);
    mgi_halo_run_copies(batch, job.bases, job.is_odd);
    return MGI_OK;
}

static mgi_status_t post_receives(const member_t *member)
{
    EACH_NEIGHBOUR (neighbour, member) {
        const uint64_t bytes = neighbour->far_way == HALO_STORES ? 0 : neighbour->in_bytes;
        if (neighbour->way != HALO_COPY)
            MGI_TRY(mgi_message_start(
                member->box,
                &(mgi_message_t){
                    false, neighbour->endpoint, FIRST_UPDATE_TAG + member->update,
                    bytes ? neighbour->inbox + member->update % 2 * mgi_room_for(bytes) : NULL,
                    bytes, .gpu = bytes && neighbour->has_inbox_on_gpu ? member->device : MGI_CPU},
                &neighbour->receive));
    }
    return MGI_OK;
}

static mgi_status_t post_sends(const member_t *member)
{
    EACH_NEIGHBOUR (neighbour, member) {
        const uint64_t bytes = neighbour->way == HALO_STORES ? 0 : neighbour->out_bytes;
        if (neighbour->way != HALO_COPY)
            MGI_TRY(mgi_message_start(
                member->box,
                &(mgi_message_t){true,
                                 neighbour->endpoint,
                                 FIRST_UPDATE_TAG + member->update,
                                 neighbour->outbox,
                                 bytes,
                                 bytes && neighbour->way == HALO_NIC_DIRECT ? member->device
                                                                            : MGI_CPU,
                                 {member->device, member->device_group->packed}},
                &neighbour->send));
    }
    return MGI_OK;
}

static mgi_status_t launch(const mgi_halo_t *halo, const device_group_t *device_group,
                           uint64_t update)
{
    const bool is_gpu = device_group->device != MGI_CPU;
    MGI_TRY(run(halo, device_group, &device_group->pack, NULL, update, device_group->queue));
    if (is_gpu)
        MGI_TRY(halo->comm->gpu->record_event(device_group->packed, device_group->queue));
    for (uint32_t i = 0; i < device_group->members.count; i++)
        MGI_TRY(post_sends(device_group->members.items[i]));
    return run(halo, device_group, &device_group->copy, NULL, update, NULL);
}

/* In the GPU's context. With `follows`, the group's queue waits for the member's stream.
 */
static mgi_status_t join_device_group(const mgi_halo_t *halo, member_t *member, bool follows)
{
    const mgi_gpu_ops_t *gpu = halo->comm->gpu;
    device_group_t *device_group = member->device_group;
    if (follows) {
        MGI_TRY(gpu->record_event(member->ready, member->stream));
        MGI_TRY(gpu->stream_wait_event(device_group->queue, member->ready));
    }
    MGI_TRY(post_receives(member));
    pthread_mutex_lock(&device_group->lock);
    const bool is_last = ++device_group->started == device_group->members.count;
    device_group->started = is_last ? 0 : device_group->started;
    pthread_mutex_unlock(&device_group->lock);
    if (!is_last)
        return MGI_OK;
    MGI_TRY(launch(halo, device_group, member->update));
    pthread_mutex_lock(&device_group->lock);
    device_group->launched = member->update;
    pthread_cond_broadcast(&device_group->changed);
    pthread_mutex_unlock(&device_group->lock);
    return MGI_OK;
}

static mgi_status_t check_start(const mgi_halo_t *halo, const member_t *member, void *const *data,
                                void *stream, bool is_alone)
{
    const mgi_gpu_ops_t *gpu = halo->comm->gpu;
    mgi_stream_t stream_info;
    if (member->is_started)
        return mgi_fail(MGI_ERR_BUSY, "endpoint %d has an update under way; finish it first",
                        member->endpoint);
    for (uint32_t i = 0; i < halo->field_count; i++) {
        if (!data[i] ||
            (gpu && data[i] != member->data[i] && gpu->locate(data[i]) != member->device))
            return mgi_fail(MGI_ERR_INVALID,
                            "field %u of endpoint %d is not in %s memory; give each endpoint "
                            "fields on its own device",
                            i, member->endpoint, member->device == MGI_CPU ? "host" : "its GPU's");
    }
    if (member->device == MGI_CPU || !gpu ||
        !(is_alone || member == member->device_group->members.items[0]))
        return MGI_OK;
    MGI_TRY(gpu->enter(member->device));
    const mgi_status_t status = gpu->inspect_stream(member->device, stream, &stream_info);
    gpu->leave();
    return status;
}

static mgi_status_t start(const mgi_halo_t *halo, member_t *member, void *const *data, void *stream,
                          bool is_alone)
{
    member->is_started = true;
    member->update++;
    member->deadline = mgi_after_ms(mgi_now(), mgi_messenger_timeout_ms(halo->messenger));
    member->stream = stream;
    memcpy((void *)member->data, (const void *)data, halo->field_count * sizeof(char *));
    if (member->device == MGI_CPU)
        return join_device_group(halo, member, false);
    MGI_TRY(halo->comm->gpu->enter(member->device));
    const mgi_status_t status = join_device_group(
        halo, member, is_alone || member == member->device_group->members.items[0]);
    halo->comm->gpu->leave();
    return status;
}

static mgi_status_t choose(const mgi_halo_t *halo, const char *call, int endpoint, member_t **first,
                           int *count)
{
    if (!halo || !halo->members)
        return mgi_fail(MGI_ERR_INVALID, "%s needs a halo", call);
    MGI_TRY(mgi_comm_check(halo->comm));
    *first = endpoint == MGI_EVERY ? halo->members : mgi_halo_member(halo, endpoint);
    *count = endpoint == MGI_EVERY ? halo->member_count : 1;
    if (!*first)
        return mgi_fail(MGI_ERR_INVALID,
                        "%s: endpoint %d is not this process's, which has %d to %d", call, endpoint,
                        halo->members->endpoint, halo->members->endpoint + halo->member_count - 1);
    return check_failure(halo);
}

mgi_status_t mgi_halo_start(mgi_halo_t *halo, int endpoint, void *const *data, void *stream)
{
    member_t *members;
    int count;
    MGI_TRY(choose(halo, __func__, endpoint, &members, &count));
    if (!data)
        return mgi_fail(MGI_ERR_INVALID, "mgi_halo_start needs each field's memory");
    for (int i = 0; i < count; i++)
        MGI_TRY(check_start(halo, &members[i], data + (size_t)i * halo->field_count, stream,
                            count == 1));
    for (int i = 0; i < count; i++) {
        const mgi_status_t status =
            start(halo, &members[i], data + (size_t)i * halo->field_count, stream, count == 1);
        if (status != MGI_OK)
            return mgi_halo_fail(halo, status);
    }
    return MGI_OK;
}

/* ---- Finishing ----------------------------------------------------------------------------- */

static mgi_status_t await_launch(const mgi_halo_t *halo, const member_t *member, uint64_t deadline)
{
    device_group_t *device_group = member->device_group;
    while (device_group->launched < member->update) {
        const uint64_t now = mgi_now();
        MGI_TRY(check_failure(halo));
        if (now >= deadline)
            return MGI_AGAIN;
        pthread_mutex_lock(&device_group->lock);
        if (device_group->launched < member->update)
            mgi_cond_wait_until(&device_group->changed, &device_group->lock,
                                mgi_min(deadline, mgi_after_ms(now, LOOK_MS)));
        pthread_mutex_unlock(&device_group->lock);
    }
    return MGI_OK;
}

static mgi_status_t unpack_on_gpu(const mgi_halo_t *halo, const member_t *member, bool follows)
{
    const mgi_gpu_ops_t *gpu = halo->comm->gpu;
    if (follows)
        MGI_TRY(gpu->stream_wait_event(member->stream, member->device_group->packed));
    if (!member->unpack.tiles)
        return MGI_OK;
    MGI_TRY(
        run(halo, member->device_group, &member->unpack, member, member->update, member->stream));
    return gpu->record_event(member->ready, member->stream);
}

static mgi_status_t unpack(const mgi_halo_t *halo, const member_t *member, bool follows)
{
    if (member->device == MGI_CPU)
        return run(halo, member->device_group, &member->unpack, member, member->update, NULL);
    MGI_TRY(halo->comm->gpu->enter(member->device));
    const mgi_status_t status = unpack_on_gpu(halo, member, follows);
    halo->comm->gpu->leave();
    return status;
}

static mgi_status_t await_all(const mgi_halo_t *halo, const member_t *member, uint64_t deadline)
{
    int late = -1;
    deadline = mgi_min(deadline, member->deadline);
    mgi_status_t status = await_launch(halo, member, deadline);
    if (status == MGI_OK)
        status = await_neighbours(halo, member, deadline, &late);
    if (status != MGI_AGAIN || mgi_now() < member->deadline)
        return status;
    mgi_text_t who;
    mgi_text_clear(&who);
    mgi_text_add(&who, late < 0 ? "the others of its GPU" : "endpoint %d", late);
    return mgi_fail(MGI_ERR_TIMEOUT,
                    "endpoint %d waited %" PRIu64 " ms for %s in update %" PRIu64
                    "; start every endpoint, or raise MGI_TIMEOUT_MS",
                    member->endpoint, mgi_messenger_timeout_ms(halo->messenger), who.data,
                    member->update);
}

mgi_status_t mgi_halo_finish(mgi_halo_t *halo, int endpoint, uint64_t timeout_ms)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), timeout_ms);
    mgi_status_t status = MGI_OK;
    member_t *members;
    int count;
    MGI_TRY(choose(halo, __func__, endpoint, &members, &count));
    for (int i = 0; i < count; i++) {
        if (!members[i].is_started)
            return mgi_fail(MGI_ERR_INVALID, "endpoint %d has no update under way; start one first",
                            members[i].endpoint);
    }
    for (int i = 0; status == MGI_OK && i < count; i++)
        status = await_all(halo, &members[i], deadline);
    for (int i = 0; status == MGI_OK && i < count; i++) {
        member_t *member = &members[i];
        status = unpack(halo, member,
                        i == 0 || member[-1].device_group != member->device_group ||
                            member[-1].stream != member->stream);
        member->is_started = false;
    }
    return status < 0 ? mgi_halo_fail(halo, status) : status;
}
