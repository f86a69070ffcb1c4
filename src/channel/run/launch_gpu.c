/*
 * Launches GPU endpoints. Every step that can fail, or wait for an idle GPU, comes before the first
 * launch. Events are recorded after the last launch, since an event can block a shared hardware
 * queue.
 */
#include "base/sized.h"
#include "base/thread.h"
#include "channel/paths/copy_thread.h"
#include "channel/paths/path_thread.h"
#include "channel/run/failure.h"
#include "channel/run/grid.h"
#include "channel/run/grid_size.h"
#include "channel/run/transfer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_BLOCK_THREADS 256
#define LONGEST_NAP_NS 100000U

typedef struct launch_call {
    mgi_transfer_t *transfer;
    const mgi_gpu_ops_t *gpu;
    mgi_grid_set_t set;
    bool launches_all; /* No member is left to join after this call. */
    bool is_resumable;
} launch_call_t;

static mgi_status_t read_launch(const mgi_launch_t *given, mgi_launch_t *launch)
{
    const mgi_status_t status = mgi_sized_read(launch, sizeof(*launch), given, "mgi_launch_t");
    if (status != MGI_OK)
        return status;
    if (!launch->kernel)
        return mgi_fail(MGI_ERR_INVALID, "the launch has no kernel; is it built for this GPU?");
    if (!launch->endpoints != !launch->endpoint_count)
        return mgi_fail(MGI_ERR_INVALID, "endpoints and endpoint_count disagree; set both, or "
                                         "neither for every GPU endpoint");
    if (launch->argument_count > MGI_MAX_KERNEL_ARGUMENTS ||
        (launch->argument_count && !launch->arguments))
        return mgi_fail(MGI_ERR_INVALID, "a launch needs the addresses of its 0 to %d arguments",
                        MGI_MAX_KERNEL_ARGUMENTS);
    if (launch->block_threads % 32 != 0 || launch->block_threads > 1024)
        return mgi_fail(MGI_ERR_INVALID,
                        "block_threads is %" PRIu64 "; it must be a multiple of 32, up to 1024",
                        launch->block_threads);
    if (launch->shared_bytes > INT32_MAX)
        return mgi_fail(MGI_ERR_REFUSED,
                        "no GPU has %" PRIu64 " bytes of shared memory; lower "
                        "shared_bytes",
                        launch->shared_bytes);
    return MGI_OK;
}

static size_t grids_on(const mgi_grid_set_t *set, int gpu)
{
    size_t count = 0;
    for (size_t i = 0; i < set->count; i++)
        count += set->grids[i]->reservation.gpu == gpu;
    return count;
}

static void *stream_of(const mgi_launch_t *launch, const mgi_member_t *member)
{
    return launch->endpoint_streams ? launch->endpoint_streams[member->endpoint] : launch->stream;
}

/* Puts a member in its GPU's grid, among those from `first_grid` on. */
static mgi_status_t add_member(launch_call_t *call, const mgi_launch_t *launch, size_t first_grid,
                               mgi_member_t *member)
{
    if (member->device == MGI_CPU)
        return mgi_fail(MGI_ERR_INVALID,
                        "endpoint %d is a CPU thread; start it with mgi_transfer_launch_cpu",
                        member->endpoint);
    const mgi_status_t status = mgi_transfer_check_join(call->transfer, member);
    if (status != MGI_OK)
        return status;

    mgi_grid_set_t *set = &call->set;
    size_t index = first_grid;
    while (index < set->count && set->grids[index]->reservation.gpu != member->device)
        index++;
    if (index == set->count) {
        mgi_gpu_grid_t *new_grid = member->grid;
        const mgi_channel_t *channel = member->channel;
        const mgi_relaying_t *relaying =
            &channel->workspaces[mgi_relay_workspace(&channel->config, member->device)].relaying;
        new_grid->relaying =
            relaying->count && grids_on(set, member->device) == 0 ? relaying : NULL;
        new_grid->launch = *launch;
        new_grid->reservation =
            (mgi_reservation_t){.transfer = call->transfer,
                                .gpu = member->device,
                                .gpu_sms = mgi_member_share(member)->process_sms,
                                .stream.handle = stream_of(launch, member),
                                .is_resumable = call->is_resumable};
        set->grids[set->count++] = new_grid;
    }
    mgi_gpu_grid_t *grid = set->grids[index];
    if (stream_of(launch, member) != grid->reservation.stream.handle)
        return mgi_fail(MGI_ERR_INVALID,
                        "endpoints %d and %d share a GPU and a kernel, so they run as one grid; "
                        "give them the same stream",
                        grid->parts[0]->endpoint, member->endpoint);
    grid->parts[grid->part_count++] = member;
    member->phase = MGI_PHASE_JOINING;
    return MGI_OK;
}

static mgi_status_t add_launch(launch_call_t *call, const mgi_launch_t *given)
{
    mgi_channel_t *channel = call->transfer->channel;
    const size_t first_grid = call->set.count;
    mgi_launch_t launch;
    mgi_status_t status = read_launch(given, &launch);
    for (size_t i = 0; status == MGI_OK && i < launch.endpoint_count; i++) {
        mgi_member_t *member;
        status = mgi_channel_member(channel, launch.endpoints[i], &member);
        if (status == MGI_OK)
            status = add_member(call, &launch, first_grid, member);
    }
    MGI_EACH_MEMBER (member, channel) {
        if (status == MGI_OK && !launch.endpoints && member->device != MGI_CPU)
            status = add_member(call, &launch, first_grid, member);
    }
    return status;
}

/* Needs the lock. The call owns the members that it adds, until finish_joining(). */
static mgi_status_t add_launches(launch_call_t *call, const mgi_launch_t *launches, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        /* The caller's structs may be older or newer than ours, and so of another size. */
        const void *launch = (const char *)launches + i * launches->struct_size;
        const mgi_status_t status = add_launch(call, launch);
        if (status != MGI_OK)
            return status;
    }
    call->launches_all = true;
    MGI_EACH_MEMBER (member, call->transfer->channel) {
        if (member->phase != MGI_PHASE_ABSENT)
            continue;
        call->launches_all = false;
        if (grids_on(&call->set, member->device) > 0)
            return mgi_fail(
                MGI_ERR_REFUSED,
                "endpoint %d is on GPU %d too, and a later launch could queue it behind "
                "a kernel that waits for it; launch a GPU's endpoints in one call",
                member->endpoint, member->device);
    }
    return MGI_OK;
}

static bool is_one(const char *variable)
{
    const char *text = getenv(variable);
    return text && strtol(text, NULL, 10) == 1;
}

static mgi_status_t check_environment(const launch_call_t *call)
{
    if ((call->set.count > 1 || !call->launches_all) && is_one("CUDA_LAUNCH_BLOCKING"))
        return mgi_fail(
            MGI_ERR_REFUSED,
            "with CUDA_LAUNCH_BLOCKING=1 a kernel must end before the next endpoint can "
            "start; unset it, or start CPU endpoints first and the rest as one kernel "
            "on one GPU");
    for (size_t i = 0; i < call->set.count; i++) {
        if (grids_on(&call->set, call->set.grids[i]->reservation.gpu) > 1 &&
            is_one("CUDA_DEVICE_MAX_CONNECTIONS"))
            return mgi_fail(
                MGI_ERR_REFUSED,
                "with CUDA_DEVICE_MAX_CONNECTIONS=1 two kernels on a GPU share a queue, "
                "and one could wait behind the other; raise it, or use one kernel");
    }
    return MGI_OK;
}

static mgi_status_t prepare(const launch_call_t *call, mgi_gpu_grid_t *grid)
{
    mgi_reservation_t *reservation = &grid->reservation;
    const uint64_t saved_bytes =
        (uint64_t)call->transfer->shape.group_size * MGI_SAVED_BYTES_EACH_PEER;
    if (reservation->is_resumable && grid->launch.shared_bytes > saved_bytes)
        return mgi_fail(MGI_ERR_INVALID,
                        "a resumable kernel can keep only %" PRIu64 " bytes of shared memory",
                        saved_bytes);
    mgi_status_t status = call->gpu->enter(reservation->gpu);
    if (status != MGI_OK)
        return status;
    status = call->gpu->inspect_stream(reservation->gpu, reservation->stream.handle,
                                       &reservation->stream);
    if (status == MGI_OK)
        status = call->gpu->load_kernel(grid->launch.kernel, sizeof(mgi_grid_t), &grid->kernel);
    call->gpu->leave();
    if (status != MGI_OK)
        return status;

    const uint32_t most = grid->kernel.max_threads;
    if (grid->launch.block_threads == 0)
        grid->launch.block_threads = most < DEFAULT_BLOCK_THREADS ? most : DEFAULT_BLOCK_THREADS;
    if (grid->launch.block_threads > most)
        return mgi_fail(MGI_ERR_REFUSED,
                        "the kernel can run at most %u threads a block; lower block_threads, or "
                        "give it __launch_bounds__(%" PRIu64 ")",
                        most, grid->launch.block_threads);
    return MGI_OK;
}

static mgi_status_t start_grid(const launch_call_t *call, mgi_gpu_grid_t *grid)
{
    mgi_grid_t argument = {
        .layout_version = MGI_LAYOUT_VERSION,
        .part_count = grid->part_count,
        .first_worker_status = grid->parts[0]->workspace->view.worker_statuses,
        .shape = call->transfer->shape,
        .map = grid->map,
        .longest_nap_ns = call->transfer->channel->config.has_host_signals ? LONGEST_NAP_NS : 0,
        .step_bytes = mgi_grid_step_bytes(&call->set, grid, call->transfer),
        .buffer_lines = (uint16_t)(grid->buffer_bytes / MGI_GPU_LINE_BYTES),
        .buffers_at = (uint16_t)(grid->buffers_offset / 16),
        .shared_offset = mgi_grid_shared_offset(grid)};
    uint32_t blocks = 0;
    for (uint32_t part = 0; part < grid->part_count; part++) {
        blocks += call->set.blocks[grid->parts[part]->endpoint];
        argument.views[part] = grid->parts[part]->workspace->view_address;
        argument.block_ends[part] = blocks;
        grid->resume.areas[part] = grid->parts[part]->workspace->save_area;
    }
    if (grid->relaying)
        argument.relaying = *grid->relaying;
    argument.relaying.first_block = blocks;
    grid->argument = argument;
    grid->resume.launch = 0;
    grid->moves = grid->resume_at = 0;
    grid->moved_at = mgi_now();
    return mgi_grid_queue(call->gpu, grid);
}

/* Needs the lock. Activates the members of the first `started` grids, and releases the rest. */
static void finish_joining(launch_call_t *call, size_t started)
{
    for (size_t i = 0; i < call->set.count; i++) {
        mgi_gpu_grid_t *grid = call->set.grids[i];
        for (uint32_t part = 0; part < grid->part_count; part++) {
            grid->parts[part]->phase = i < started ? MGI_PHASE_ACTIVE : MGI_PHASE_ABSENT;
            if (i >= started)
                grid->parts[part]->workers = 0;
        }
        if (i >= started)
            grid->part_count = 0;
    }
    pthread_cond_broadcast(&call->transfer->channel->changed);
}

/* Returns how many grids were queued. Any error here fails the whole transfer. */
static size_t start_all(launch_call_t *call, mgi_status_t *status)
{
    mgi_grid_set_t *set = &call->set;
    pthread_mutex_t *lock = &call->transfer->channel->lock;

    /* The watchdog needs the block counts first, since a launch may block until its kernel ends. */
    pthread_mutex_lock(lock);
    for (size_t i = 0; i < set->count; i++) {
        for (uint32_t part = 0; part < set->grids[i]->part_count; part++) {
            mgi_member_t *member = set->grids[i]->parts[part];
            member->workers = set->blocks[member->endpoint];
        }
        mgi_copy_threads_start(call->transfer, set->grids[i]->reservation.gpu);
    }
    if (!call->is_resumable)
        call->transfer->channel->launch_watch.spinning_transfer = call->transfer->shape.transfer;
    pthread_mutex_unlock(lock);

    size_t started = 0;
    *status = call->is_resumable ? MGI_OK : mgi_path_thread_hold(call->transfer);
    while (*status == MGI_OK && started < set->count &&
           (*status = start_grid(call, set->grids[started])) == MGI_OK)
        started++;
    for (size_t i = 0; i < set->count; i++) {
        const mgi_status_t marked =
            i < started ? mgi_grid_record_end(call->gpu, set->grids[i]) : MGI_OK;
        *status = *status == MGI_OK ? marked : *status;
        if (i >= started)
            mgi_admission_retire(&set->grids[i]->reservation);
    }
    if (*status != MGI_OK) {
        pthread_mutex_lock(lock);
        mgi_transfer_fail(call->transfer, *status, "%s", mgi_last_error());
        pthread_mutex_unlock(lock);
    }
    return started;
}

static mgi_status_t launch_all(mgi_transfer_t *transfer, const mgi_launch_t *launches, size_t count,
                               bool is_resumable)
{
    if (!launches || count == 0)
        return mgi_fail(MGI_ERR_INVALID, "mgi_transfer_launch_gpu needs at least one launch");
    mgi_status_t status = mgi_transfer_lock(transfer);
    if (status != MGI_OK)
        return status;

    launch_call_t call;
    call.transfer = transfer;
    call.gpu = transfer->channel->config.comm->gpu;
    call.set.count = 0;
    call.is_resumable = is_resumable;
    bool has_gpu_member = false;
    MGI_EACH_MEMBER (member, transfer->channel)
        has_gpu_member |= member->device != MGI_CPU;
    if (!has_gpu_member)
        status = mgi_fail(MGI_ERR_INVALID,
                          "the channel has no GPU endpoint; use mgi_transfer_launch_cpu, or "
                          "make the group with MGI_DEVICE_CUDA");
    else
        status = add_launches(&call, launches, count);
    mgi_transfer_unlock(transfer);

    if (status == MGI_OK)
        status = check_environment(&call);
    for (size_t i = 0; i < call.set.count && status == MGI_OK; i++)
        status = prepare(&call, call.set.grids[i]);
    if (status == MGI_OK)
        status = mgi_grid_set_admit(&call.set, transfer);
    const size_t started = status == MGI_OK ? start_all(&call, &status) : 0;

    pthread_mutex_lock(&transfer->channel->lock);
    finish_joining(&call, started);
    mgi_transfer_unlock(transfer);
    return status;
}

mgi_status_t mgi_transfer_launch_gpu(mgi_transfer_t *transfer, const mgi_launch_t *launches,
                                     size_t count)
{
    return launch_all(transfer, launches, count, false);
}

mgi_status_t mgi_transfer_launch_resumable(mgi_transfer_t *transfer, const mgi_launch_t *launches,
                                           size_t count)
{
    return launch_all(transfer, launches, count, true);
}
