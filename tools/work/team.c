#include "work/team.h"

#include "control/launcher.h"
#include "device/gpu.h"
#include "work/say.h"

#include <stdlib.h>

#define DEFAULT_ENDPOINTS 4
#define VALUES_EACH_GATHER 4096U

static int default_endpoints(mgi_device_kind_t kind)
{
    const mgi_gpu_ops_t *gpus;
    mgi_placement_t placement;
    if (mgi_placement_read(&placement) != MGI_OK || placement.size > 1)
        return 1;
    if (kind == MGI_DEVICE_CPU || mgi_gpu_open(&gpus) != MGI_OK || gpus->count == 1)
        return DEFAULT_ENDPOINTS;
    return gpus->count < MOST_ENDPOINTS ? gpus->count : MOST_ENDPOINTS;
}

static bool find_sharing(team_t *team)
{
    const mgi_gpu_ops_t *gpus;
    uint64_t marks[MGI_MAX_ENDPOINTS] = {0};
    for (int i = 0; i < team->count && team->devices[i] != MGI_CPU && mgi_gpu_open(&gpus) == MGI_OK;
         i++) {
        const mgi_gpu_info_t *info = &gpus->infos[team->devices[i]];
        marks[team->first + i] = mgi_hash_bytes(info->uuid, sizeof(info->uuid)) | 1;
    }
    if (!team_sum(team, marks, (size_t)team->size))
        return false;
    for (int one = 0; one < team->size; one++) {
        for (int other = 0; other < one; other++)
            team->shares_a_gpu |= marks[one] && marks[one] == marks[other];
    }
    return true;
}

bool team_open(team_t *team, int endpoints, mgi_device_kind_t kind)
{
    *team =
        (team_t){.backend = &backend_cpu, .count = endpoints ? endpoints : default_endpoints(kind)};
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    options.endpoint_count = (size_t)team->count;
    options.device_kind = kind;
    if (!succeeded(mgi_group_create(&options, &team->group)))
        return false;
    mgi_rank_info_t own = MGI_RANK_INFO_INIT;
    mgi_group_rank_info(team->group, mgi_group_rank(team->group), &own);
    team->size = mgi_group_size(team->group);
    team->first = own.first_endpoint;
    for (int i = 0; i < team->count; i++)
        mgi_group_device(team->group, team->first + i, &team->devices[i]);
#if MGI_HAVE_CUDA
    if (team->devices[0] != MGI_CPU)
        team->backend = &backend_cuda;
#endif

    if (!find_sharing(team))
        return false;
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

bool team_sum(const team_t *team, uint64_t *values, size_t count)
{
    const size_t ranks = (size_t)mgi_group_rank_count(team->group);
    const size_t most = count < VALUES_EACH_GATHER ? count : VALUES_EACH_GATHER;
    uint64_t *all = calloc(ranks * most + 1, sizeof(uint64_t));
    if (!all)
        return say_error("there is no host memory for the other processes' counts");
    bool ok = count || succeeded(mgi_group_all_gather(team->group, NULL, 0, NULL, 0));
    for (size_t done = 0, piece; ok && done < count; done += piece) {
        piece = count - done < most ? count - done : most;
        ok = succeeded(
            mgi_group_all_gather(team->group, values + done, piece * sizeof(uint64_t), all, 0));
        for (size_t i = 0; ok && i < piece; i++) {
            values[done + i] = 0;
            for (size_t rank = 0; rank < ranks; rank++)
                values[done + i] += all[rank * piece + i];
        }
    }
    free(all);
    return ok;
}
