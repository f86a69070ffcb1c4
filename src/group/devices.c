/* Which device each of this process's endpoints is on. */
#include "base/cores.h"
#include "base/log.h"
#include "group/peer_info.h"
#include "topo/discover.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool wants_gpu(const mgi_group_options_t *options)
{
    for (size_t i = 0; options->devices && i < options->endpoint_count; i++) {
        if (options->devices[i] != MGI_CPU)
            return true;
    }
    return !options->devices && options->device_kind != MGI_DEVICE_CPU;
}

static mgi_status_t check_gpu(const mgi_comm_t *comm, const int *devices, int endpoint)
{
    const int gpu = devices[endpoint];
    if (gpu < 0 || gpu >= comm->gpu->count)
        return mgi_fail(MGI_ERR_INVALID, "endpoint %d is on device %d; use MGI_CPU or GPU 0 to %d",
                        endpoint, gpu, comm->gpu->count - 1);
    if (comm->gpu->infos[gpu].unusable)
        return mgi_fail(MGI_ERR_NO_DEVICE, "GPU %d is unusable: %s; choose another", gpu,
                        comm->gpu->infos[gpu].unusable);
    int sharing = 0;
    for (int other = 0; other <= endpoint; other++)
        sharing += devices[other] == gpu;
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

static json_t *describe_endpoint(const mgi_comm_t *comm, int device)
{
    if (device == MGI_CPU)
        return json_object();
    const mgi_gpu_info_t *info = &comm->gpu->infos[device];
    return json_pack("{s:i, s:i, s:s, s:b}", "gpu", device, "sms", (int)info->sm_count, "uuid",
                     info->uuid, "mps", info->has_mps);
}

static json_t *describe_cores(void)
{
    const mgi_cores_t cores = mgi_cores_read();
    char mask[CPU_SETSIZE + 1] = "";
    for (size_t core = 0, left = (size_t)CPU_COUNT(&cores.mask); left; core++) {
        mask[core] = CPU_ISSET(core, &cores.mask) ? '1' : '0';
        left -= mask[core] == '1';
    }
    return json_pack("{s:s, s:I, s:I}", "mask", mask, "quota", (json_int_t)cores.quota, "cgroup",
                     (json_int_t)cores.cgroup);
}

/*
 * Only warn if GPUs were expected: the host has an NVIDIA driver, and the user has not hidden them.
 */
static void log_lack_of_gpus(const mgi_gpu_ops_t *gpu)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    const bool is_expected =
        access("/dev/nvidiactl", F_OK) != 0 || (visible && strchr("-", *visible));
    MGI_LOG_AT(is_expected ? MGI_LOG_INFO : MGI_LOG_WARN,
               "the endpoints are CPU threads, since %s%s", gpu ? "no GPU is usable: " : "",
               gpu ? gpu->infos[0].unusable : mgi_last_error());
}

mgi_status_t mgi_peer_info_begin(mgi_comm_t *comm, const mgi_group_options_t *options,
                                 const mgi_placement_t *placement, json_t **peer_info)
{
    const bool automatic = !options->devices && options->device_kind == MGI_DEVICE_AUTO;
    if (wants_gpu(options) && mgi_gpu_open(&comm->gpu) != MGI_OK && !automatic)
        return MGI_ERR_NO_DEVICE;

    int usable[MGI_MAX_ENDPOINTS], devices[MGI_MAX_ENDPOINTS];
    const int gpus = list_usable_gpus(comm->gpu, usable), cores = mgi_core_count();
    if (gpus == 0 && automatic) {
        log_lack_of_gpus(comm->gpu);
        comm->gpu = NULL;
    }
    const int count = options->endpoint_count     ? (int)options->endpoint_count
                      : placement->size > 1       ? 1
                      : gpus                      ? gpus
                      : cores < MGI_MAX_ENDPOINTS ? cores
                                                  : MGI_MAX_ENDPOINTS;
    for (int endpoint = 0; endpoint < count; endpoint++) {
        const uint64_t turn = placement->local_rank * (uint64_t)count + (uint64_t)endpoint;
        /* With GPUs required and none usable, GPU 0 is chosen so that its fault is reported. */
        devices[endpoint] = options->devices ? options->devices[endpoint]
                            : gpus           ? usable[turn % (uint64_t)gpus]
                            : comm->gpu      ? 0
                                             : MGI_CPU;
        if (comm->gpu && devices[endpoint] != MGI_CPU)
            MGI_TRY(check_gpu(comm, devices, endpoint));
    }

    char host[MGI_MAX_NAME_BYTES + 1];
    MGI_TRY(mgi_host_name(host));
    json_t *endpoints = json_array();
    for (int endpoint = 0; endpoint < count; endpoint++)
        mgi_json_append(&endpoints,
                        describe_endpoint(comm, comm->gpu ? devices[endpoint] : MGI_CPU));
    *peer_info =
        json_pack("{s:s, s:o, s:b, s:o}", "host", host, "cores", describe_cores(), "follows_file",
                  mgi_setting_text(&mgi_setting_table[MGI_SETTING_TOPO_FILE]) != NULL, "endpoints",
                  endpoints);
    return *peer_info ? MGI_OK : mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a group");
}
