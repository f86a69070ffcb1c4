/* Groups: which device each endpoint is on, and the channels made over them. */
#include "base/sized.h"
#include "base/thread.h"
#include "channel/channel.h"
#include "channel/watchdog.h"

#include <inttypes.h>
#include <stdlib.h>

struct mgi_group {
    mgi_roster_t roster;
    mgi_watchdog_t *watchdog;
};

static bool wants_gpu(const mgi_group_options_t *options)
{
    for (size_t i = 0; options->devices && i < options->endpoint_count; i++) {
        if (options->devices[i] != MGI_CPU)
            return true;
    }
    return !options->devices && options->device_kind != MGI_DEVICE_CPU;
}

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
    return MGI_OK;
}

static mgi_status_t check_gpu(const mgi_roster_t *roster, int endpoint)
{
    const int gpu = roster->devices[endpoint];
    if (gpu < 0 || gpu >= roster->gpu->count)
        return mgi_fail(MGI_ERR_INVALID, "endpoint %d is on device %d; use MGI_CPU or GPU 0 to %d",
                        endpoint, gpu, roster->gpu->count - 1);
    if (roster->gpu->infos[gpu].unusable)
        return mgi_fail(MGI_ERR_NO_DEVICE, "GPU %d is unusable: %s; choose another", gpu,
                        roster->gpu->infos[gpu].unusable);
    int sharing = 0;
    for (int other = 0; other <= endpoint; other++)
        sharing += roster->devices[other] == gpu;
    if (sharing > MGI_MAX_ENDPOINTS_PER_GPU)
        return mgi_fail(MGI_ERR_INVALID, "more than %d endpoints share GPU %d; use fewer",
                        MGI_MAX_ENDPOINTS_PER_GPU, gpu);
    return MGI_OK;
}

static int list_usable_gpus(const mgi_gpu_ops_t *ops, int *usable)
{
    int count = 0;
    for (int gpu = 0; ops && gpu < ops->count && count < MGI_MAX_ENDPOINTS; gpu++) {
        if (!ops->infos[gpu].unusable)
            usable[count++] = gpu;
    }
    return count;
}

static mgi_status_t place_endpoints(mgi_roster_t *roster, const mgi_group_options_t *options)
{
    const bool automatic = !options->devices && options->device_kind == MGI_DEVICE_AUTO;
    if (wants_gpu(options) && mgi_gpu_open(&roster->gpu) != MGI_OK && !automatic)
        return MGI_ERR_NO_DEVICE;

    int usable[MGI_MAX_ENDPOINTS];
    const int gpus = list_usable_gpus(roster->gpu, usable);
    if (gpus == 0 && automatic)
        roster->gpu = NULL;
    roster->size = options->endpoint_count ? (int)options->endpoint_count
                   : gpus                  ? gpus
                                           : mgi_core_count();
    roster->devices = calloc((size_t)roster->size, sizeof(int));
    if (!roster->devices)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a group");

    for (int endpoint = 0; endpoint < roster->size; endpoint++) {
        /* With GPUs required and none usable, GPU 0 is chosen so that its fault is reported. */
        roster->devices[endpoint] = options->devices ? options->devices[endpoint]
                                    : gpus           ? usable[endpoint % gpus]
                                    : roster->gpu    ? 0
                                                     : MGI_CPU;
        if (roster->gpu && roster->devices[endpoint] != MGI_CPU) {
            const mgi_status_t status = check_gpu(roster, endpoint);
            if (status != MGI_OK)
                return status;
        }
    }
    return MGI_OK;
}

mgi_status_t mgi_group_create(const mgi_group_options_t *given, mgi_group_t **out)
{
    if (!out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_group_create needs somewhere to put the group");
    mgi_group_options_t options;
    mgi_status_t status = mgi_sized_read(&options, sizeof(options), given, "mgi_group_options_t");
    if (status == MGI_OK)
        status = check_options(&options);
    if (status != MGI_OK)
        return status;

    mgi_group_t *group = calloc(1, sizeof(*group));
    if (!group)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a group");
    status = mgi_settings_read(&group->roster.settings);
    if (status == MGI_OK)
        status = place_endpoints(&group->roster, &options);
    if (status == MGI_OK)
        status = mgi_watchdog_create(&group->watchdog);
    if (status != MGI_OK) {
        free(group->roster.devices);
        free(group);
        return status;
    }
    *out = group;
    return MGI_OK;
}

mgi_status_t mgi_group_destroy(mgi_group_t *group)
{
    if (!group)
        return MGI_OK;
    const mgi_status_t status = mgi_watchdog_destroy(group->watchdog);
    if (status != MGI_OK)
        return status;
    free(group->roster.devices);
    free(group);
    return MGI_OK;
}

int mgi_group_size(const mgi_group_t *group)
{
    return group ? group->roster.size : 0;
}

mgi_status_t mgi_group_device(const mgi_group_t *group, int endpoint, int *device)
{
    if (!group || !device)
        return mgi_fail(MGI_ERR_INVALID, "mgi_group_device needs a group and a result");
    if (endpoint < 0 || endpoint >= group->roster.size)
        return mgi_fail(MGI_ERR_INVALID, "there is no endpoint %d; the group has 0 to %d", endpoint,
                        group->roster.size - 1);
    *device = group->roster.devices[endpoint];
    return MGI_OK;
}

mgi_status_t mgi_group_load_kernel(mgi_group_t *group, void *kernel)
{
    if (!group || !kernel)
        return mgi_fail(MGI_ERR_INVALID, "mgi_group_load_kernel needs a group and a kernel");
    const mgi_roster_t *roster = &group->roster;
    mgi_status_t status = MGI_OK;
    for (int endpoint = 0; endpoint < roster->size && status == MGI_OK; endpoint++) {
        if (roster->devices[endpoint] == MGI_CPU)
            continue;
        status = roster->gpu->enter(roster->devices[endpoint]);
        if (status == MGI_OK) {
            mgi_kernel_t loaded;
            status = roster->gpu->load_kernel(kernel, sizeof(mgi_grid_t), &loaded);
            roster->gpu->leave();
        }
    }
    return status;
}

mgi_status_t mgi_channel_measure(const mgi_group_t *group, const mgi_channel_options_t *options,
                                 mgi_channel_size_t *size)
{
    if (!group)
        return mgi_fail(MGI_ERR_INVALID, "mgi_channel_measure needs a group");
    mgi_blueprint_t blueprint;
    mgi_status_t status = mgi_blueprint_draw(&blueprint, &group->roster, options);
    if (status != MGI_OK)
        return status;
    status = mgi_sized_write(size, &blueprint.size, sizeof(blueprint.size), "mgi_channel_size_t");
    mgi_blueprint_free(&blueprint);
    return status;
}

mgi_status_t mgi_channel_create(mgi_group_t *group, const mgi_channel_options_t *options,
                                mgi_channel_t **out)
{
    if (!group || !out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_channel_create needs a group and a result");
    return mgi_channel_open(&group->roster, group->watchdog, options, out);
}
