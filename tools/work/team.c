#include "work/team.h"

#include "device/gpu.h"
#include "work/say.h"

#define DEFAULT_ENDPOINTS 4

static int default_endpoints(mgi_device_kind_t kind)
{
    const mgi_gpu_ops_t *gpus;
    if (kind == MGI_DEVICE_CPU || mgi_gpu_open(&gpus) != MGI_OK || gpus->count == 1)
        return DEFAULT_ENDPOINTS;
    return gpus->count < MOST_ENDPOINTS ? gpus->count : MOST_ENDPOINTS;
}

bool team_open(team_t *team, int endpoints, mgi_device_kind_t kind)
{
    *team =
        (team_t){.backend = &backend_cpu, .size = endpoints ? endpoints : default_endpoints(kind)};
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    options.endpoint_count = (size_t)team->size;
    options.device_kind = kind;
    if (!succeeded(mgi_group_create(&options, &team->group)))
        return false;
    for (int endpoint = 0; endpoint < team->size; endpoint++)
        mgi_group_device(team->group, endpoint, &team->devices[endpoint]);
#if MGI_HAVE_CUDA
    if (team->devices[0] != MGI_CPU)
        team->backend = &backend_cuda;
#endif

    const double began = seconds_now();
    const bool ok = succeeded(mgi_channel_create(team->group, NULL, &team->channel));
    team->channel_seconds = seconds_now() - began;
    return ok;
}

void team_close(team_t *team)
{
    mgi_channel_destroy(team->channel);
    mgi_group_destroy(team->group);
}
