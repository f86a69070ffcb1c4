/* Groups, and the channels made over them. */
#include "group/group.h"

#include "base/host_pool.h"
#include "base/sized.h"
#include "base/thread.h"
#include "channel/channel.h"
#include "channel/run/watchdog.h"
#include "device/nvtx.h"
#include "device/pinned_pool.h"
#include "group/local_group.h"
#include "group/membership.h"
#include "group/peer_info.h"
#include "group/survivors.h"
#include "message/layer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct mgi_group {
    mgi_comm_t comm;
    mgi_watchdog_t *watchdog;
    mgi_membership_t *membership; /* NULL in a group of one process. */
    mgi_local_group_t local_group;
    pthread_mutex_t collective;
    mgi_cancel_t cancel; /* Of the call that holds `collective`. */
};

static mgi_status_t check_options(const mgi_group_options_t *options)
{
    if (options->endpoint_count > MGI_MAX_ENDPOINTS)
        return mgi_fail(MGI_ERR_INVALID, "endpoint_count is %zu; a group has at most %d",
                        options->endpoint_count, MGI_MAX_ENDPOINTS);
    if (options->devices && options->endpoint_count == 0)
        return mgi_fail(MGI_ERR_INVALID, "devices is set; set endpoint_count to its length");
    if (options->device_kind > MGI_DEVICE_CUDA)
        return mgi_fail(MGI_ERR_INVALID, "device_kind is %" PRIu64 "; use an mgi_device_kind_t",
                        options->device_kind);
    if (options->rank >= (options->rank_count ? options->rank_count : 1))
        return mgi_fail(MGI_ERR_INVALID,
                        "rank is %" PRIu64 " and rank_count is %" PRIu64 "; ranks count from 0",
                        options->rank, options->rank_count);
    return MGI_OK;
}

static mgi_status_t choose_placement(const mgi_group_options_t *options, mgi_placement_t *placement)
{
    MGI_TRY(mgi_placement_choose(options, placement));
    if (placement->size > MGI_MAX_ENDPOINTS)
        return mgi_fail(MGI_ERR_INVALID, "the job has %" PRIu64 " ranks; a group has at most %d",
                        placement->size, MGI_MAX_ENDPOINTS);
    return MGI_OK;
}

static mgi_status_t form_local(mgi_comm_t *comm, const mgi_placement_t *placement, const char *id,
                               json_t *peer_info)
{
    json_t *peer_infos = json_pack("[o]", peer_info);
    if (!peer_infos)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a group");
    mgi_status_t status = mgi_peer_table_read(&comm->peer_table, peer_infos, 0);
    json_decref(peer_infos);
    if (status == MGI_OK && id) { /* Stop the id's controller, since no other rank will join. */
        mgi_root_t root;
        status = mgi_root_find(&root, placement, id, &comm->settings, 0);
        mgi_root_leave(&root);
    }
    return status;
}

static mgi_status_t form(mgi_group_t *group, const mgi_group_options_t *options)
{
    mgi_comm_t *comm = &group->comm;
    mgi_placement_t placement;
    json_t *peer_info;
    comm->fork_depth = mgi_fork_depth;
    MGI_TRY(mgi_settings_read(&comm->settings));
    MGI_TRY(choose_placement(options, &placement));
    MGI_TRY(mgi_peer_info_begin(comm, options, &placement, &peer_info));
    MGI_TRY(placement.size == 1
                ? form_local(comm, &placement, options->id, peer_info)
                : mgi_membership_join(comm, &placement, options, peer_info, &group->membership));
    comm->size = comm->peer_table.size;
    comm->devices = comm->peer_table.devices;
    if (placement.size == 1)
        MGI_TRY(mgi_local_group_init(&group->local_group, comm));
    const char *timeline = mgi_setting_text(&mgi_setting_table[MGI_SETTING_TIMELINE]);
    if (timeline)
        MGI_TRY(mgi_timeline_open(timeline, comm->peer_table.rank, &comm->timeline));
    return mgi_watchdog_create(&group->watchdog);
}

static mgi_status_t free_group(mgi_group_t *group)
{
    mgi_message_thread_end(&group->comm);
    mgi_membership_end(group->membership);
    mgi_topology_destroy(group->local_group.graph);
    const mgi_status_t status = mgi_timeline_close(group->comm.timeline);
    mgi_pool_release(&group->comm.peer_table.pool);
    pthread_mutex_destroy(&group->collective);
    free(group);
    return status;
}

mgi_status_t mgi_group_create(const mgi_group_options_t *given, mgi_group_t **out)
{
    if (!out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_group_create needs somewhere to put the group");
    mgi_group_options_t options;
    MGI_TRY(mgi_sized_read(&options, sizeof(options), given, "mgi_group_options_t"));
    MGI_TRY(check_options(&options));
    mgi_group_t *group = calloc(1, sizeof(*group));
    if (!group)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a group");
    pthread_mutex_init(&group->collective, NULL);
    group->comm.cancel_hook = (mgi_cancel_hook_t){options.is_cancelled, options.cancel_context};
    group->cancel.hook = group->comm.cancel_hook;
    mgi_cancel_enter(&group->cancel);
    const mgi_status_t status = form(group, &options);
    mgi_cancel_leave(&group->cancel);
    if (status == MGI_OK) {
        *out = group;
        return MGI_OK;
    }
    MGI_KEEPING_ERROR(free_group(group));
    return status;
}

mgi_status_t mgi_group_shrink(mgi_group_t *group, const mgi_group_options_t *given,
                              mgi_group_t **out)
{
    if (!group || !out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_group_shrink needs a group and a result");
    const mgi_comm_t *comm = &group->comm;
    const mgi_rank_t *own = &comm->peer_table.ranks[comm->peer_table.rank];
    char id[MGI_GROUP_ID_BYTES];
    mgi_group_options_t options;
    MGI_TRY(mgi_comm_check(comm));
    MGI_TRY(mgi_sized_read(&options, sizeof(options), given, "mgi_group_options_t"));
    if (options.endpoint_count || options.device_kind || options.devices || options.rank ||
        options.rank_count || options.id)
        return mgi_fail(MGI_ERR_INVALID, "mgi_group_shrink keeps each rank's endpoints and order; "
                                         "set only timeout_ms and is_cancelled");
    options.struct_size = sizeof(options);
    options.endpoint_count = (size_t)own->endpoint_count;
    options.devices = comm->devices + own->first_endpoint;
    options.rank_count = 1;
    if (group->membership)
        MGI_TRY(mgi_survivors_agree(comm, mgi_membership_root(group->membership), &options, id));
    return mgi_group_create(&options, out);
}

static void trim_pools(const mgi_comm_t *comm)
{
    mgi_host_pool_trim();
    mgi_pinned_pool_trim();
    for (int endpoint = 0; endpoint < comm->size; endpoint++) {
        const int gpu = comm->devices[endpoint];
        if (gpu != MGI_CPU && mgi_comm_owns(comm, endpoint) && comm->gpu->enter(gpu) == MGI_OK) {
            comm->gpu->pool_trim(gpu);
            comm->gpu->leave();
        }
    }
}

mgi_status_t mgi_group_destroy(mgi_group_t *group)
{
    if (!group || mgi_comm_is_inherited(&group->comm))
        return MGI_OK;
    if (group->comm.dependents)
        return mgi_fail(MGI_ERR_BUSY,
                        "the group still has messengers or lattices; destroy them first");
    MGI_TRY(mgi_watchdog_destroy(group->watchdog));
    trim_pools(&group->comm);
    return free_group(group);
}

int mgi_group_rank(const mgi_group_t *group)
{
    return group ? group->comm.peer_table.rank : 0;
}

int mgi_group_rank_count(const mgi_group_t *group)
{
    return group ? group->comm.peer_table.rank_count : 0;
}

mgi_status_t mgi_group_rank_info(const mgi_group_t *group, int rank, mgi_rank_info_t *info)
{
    if (rank < 0 || rank >= mgi_group_rank_count(group))
        return mgi_fail(MGI_ERR_INVALID, "there is no rank %d; the group has %d", rank,
                        mgi_group_rank_count(group));
    const mgi_comm_t *comm = &group->comm;
    const mgi_rank_t *known = &comm->peer_table.ranks[rank];
    const mgi_rank_info_t found = {sizeof(found), known->host, known->first_endpoint,
                                   known->endpoint_count,
                                   comm->peers && mgi_peers_is_gone(comm->peers, rank)};
    return mgi_sized_write(info, &found, sizeof(found), "mgi_rank_info_t");
}

mgi_group_t *mgi_channel_group(const mgi_channel_t *channel)
{
    return (mgi_group_t *)((char *)channel->config.comm - offsetof(mgi_group_t, comm));
}

const mgi_comm_t *mgi_group_comm(const mgi_group_t *group)
{
    return &group->comm;
}

mgi_comm_t *mgi_group_begin_collective(mgi_group_t *group, const char *call)
{
    mgi_comm_t *comm = &group->comm;
    pthread_mutex_lock(&group->collective);
    mgi_collective_begin(&comm->collective, comm->peers, NULL, call);
    mgi_collective_set_timeout(&comm->collective, comm->settings.values[MGI_SETTING_TIMEOUT_MS]);
    group->cancel.is_set = false;
    mgi_cancel_enter(&group->cancel);
    return comm;
}

void mgi_group_end_collective(mgi_group_t *group)
{
    mgi_cancel_leave(&group->cancel);
    mgi_collective_end(&group->comm.collective);
    pthread_mutex_unlock(&group->collective);
}

static mgi_status_t check_gather(const char *call, const void *own, size_t bytes, const void *all)
{
    if ((bytes && (!own || !all)) || bytes > MGI_MAX_GATHER_BYTES)
        return mgi_fail(MGI_ERR_INVALID, "%s needs two buffers for up to %d bytes a rank", call,
                        MGI_MAX_GATHER_BYTES);
    return MGI_OK;
}

mgi_status_t mgi_group_all_gather(mgi_group_t *group, const void *own, size_t bytes, void *all,
                                  uint64_t timeout_ms)
{
    if (!group)
        return mgi_fail(MGI_ERR_INVALID, "mgi_group_all_gather needs a group");
    MGI_TRY(check_gather(__func__, own, bytes, all));
    MGI_TRY(mgi_comm_check(&group->comm));
    mgi_collective_t *collective = &mgi_group_begin_collective(group, __func__)->collective;
    if (timeout_ms)
        mgi_collective_set_timeout(collective, timeout_ms);
    const mgi_status_t status = mgi_collective_gather(collective, own, bytes, all);
    mgi_group_end_collective(group);
    return status;
}

mgi_status_t mgi_channel_all_gather(mgi_channel_t *channel, const void *own, size_t bytes,
                                    void *all, uint64_t timeout_ms)
{
    if (!channel)
        return mgi_fail(MGI_ERR_INVALID, "mgi_channel_all_gather needs a channel");
    const mgi_comm_t *comm = channel->config.comm;
    MGI_TRY(check_gather(__func__, own, bytes, all));
    MGI_TRY(mgi_comm_check(comm));
    mgi_collective_t collective;
    mgi_cancel_t cancel = {.hook = comm->cancel_hook};
    mgi_collective_begin(&collective, comm->peers, &channel->calls, __func__);
    mgi_collective_set_timeout(
        &collective, timeout_ms ? timeout_ms : comm->settings.values[MGI_SETTING_TIMEOUT_MS]);
    mgi_cancel_enter(&cancel);
    const mgi_status_t status = mgi_collective_gather(&collective, own, bytes, all);
    mgi_cancel_leave(&cancel);
    mgi_collective_end(&collective);
    return status;
}

/* `counter` is NULL for the group's next call. */
static mgi_status_t abandon_call(const mgi_comm_t *comm, mgi_call_counter_t *counter,
                                 const char *reason)
{
    mgi_collective_t collective;
    MGI_TRY(mgi_comm_check(comm));
    mgi_collective_begin(&collective, comm->peers, counter, "an abandoned call");
    mgi_collective_abandon(
        &collective, mgi_fail(MGI_ERR_CANCELLED, "rank %d: %s", comm->peer_table.rank, reason));
    return MGI_OK;
}

mgi_status_t mgi_group_abandon_call(mgi_group_t *group, const char *reason)
{
    if (!group || !reason)
        return mgi_fail(MGI_ERR_INVALID, "mgi_group_abandon_call needs a group and a reason");
    return abandon_call(&group->comm, NULL, reason);
}

mgi_status_t mgi_channel_abandon_call(mgi_channel_t *channel, const char *reason)
{
    if (!channel || !reason)
        return mgi_fail(MGI_ERR_INVALID, "mgi_channel_abandon_call needs a channel and a reason");
    return abandon_call(channel->config.comm, &channel->calls, reason);
}

int mgi_group_size(const mgi_group_t *group)
{
    return group ? group->comm.size : 0;
}

mgi_status_t mgi_group_device(const mgi_group_t *group, int endpoint, int *device)
{
    if (!group || !device)
        return mgi_fail(MGI_ERR_INVALID, "mgi_group_device needs a group and a result");
    if (endpoint < 0 || endpoint >= group->comm.size)
        return mgi_fail(MGI_ERR_INVALID, "there is no endpoint %d; the group has 0 to %d", endpoint,
                        group->comm.size - 1);
    *device = group->comm.devices[endpoint];
    return MGI_OK;
}

mgi_status_t mgi_group_load_kernel(mgi_group_t *group, void *kernel)
{
    if (!group || !kernel)
        return mgi_fail(MGI_ERR_INVALID, "mgi_group_load_kernel needs a group and a kernel");
    MGI_TRY(mgi_comm_check(&group->comm));
    const mgi_comm_t *comm = &group->comm;
    mgi_status_t status = MGI_OK;
    for (int endpoint = 0; endpoint < comm->size && status == MGI_OK; endpoint++) {
        if (comm->devices[endpoint] == MGI_CPU || !mgi_comm_owns(comm, endpoint))
            continue;
        status = comm->gpu->enter(comm->devices[endpoint]);
        if (status == MGI_OK) {
            mgi_kernel_t loaded;
            status = comm->gpu->load_kernel(kernel, sizeof(mgi_grid_t), &loaded);
            comm->gpu->leave();
        }
    }
    return status;
}

mgi_status_t mgi_channel_measure(const mgi_group_t *group, const mgi_channel_options_t *options,
                                 mgi_channel_size_t *size)
{
    if (!group)
        return mgi_fail(MGI_ERR_INVALID, "mgi_channel_measure needs a group");
    MGI_TRY(mgi_comm_check(&group->comm));
    mgi_channel_size_t found;
    MGI_TRY(mgi_channel_size(&group->comm, options, &found));
    return mgi_sized_write(size, &found, sizeof(found), "mgi_channel_size_t");
}

mgi_status_t mgi_channel_create(mgi_group_t *group, const mgi_channel_options_t *options,
                                mgi_channel_t **out)
{
    if (!group || !out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_channel_create needs a group and a result");
    MGI_TRY(mgi_comm_check(&group->comm));
    mgi_group_begin_collective(group, __func__);
    const uint64_t range = mgi_range_begin("mgi_channel_create");
    const mgi_status_t status = mgi_channel_open(&group->comm, group->watchdog, options, out);
    mgi_range_end(range);
    mgi_group_end_collective(group);
    return status;
}

mgi_status_t mgi_messenger_create(mgi_group_t *group, const mgi_messenger_options_t *options,
                                  mgi_messenger_t **out)
{
    if (!group || !out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_messenger_create needs a group and a result");
    MGI_TRY(mgi_comm_check(&group->comm));
    const mgi_status_t status =
        mgi_messenger_open(mgi_group_begin_collective(group, __func__), options, NULL, out);
    mgi_group_end_collective(group);
    return status;
}
