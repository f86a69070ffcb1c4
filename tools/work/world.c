#include "work/world.h"

#include "base/settings.h"
#include "control/launcher.h"
#include "device/gpu.h"
#include "work/print.h"

#include <mgi/plan.h>

#include <stdlib.h>

#define DEFAULT_ENDPOINTS 4
#define VALUES_PER_GATHER 4096U

static int count_gpus_in_file(void)
{
    mgi_topology_t *topology = NULL;
    mgi_vertex_t vertex = MGI_VERTEX_INIT;
    int count = 0;
    if (mgi_setting_text(&mgi_setting_table[MGI_SETTING_TOPO_FILE]) &&
        mgi_topology_discover(NULL, &topology) == MGI_OK) {
        for (size_t i = 0; mgi_topology_vertex(topology, i, &vertex) == MGI_OK; i++)
            count += vertex.kind == MGI_VERTEX_GPU && count < MAX_ENDPOINTS;
    }
    mgi_topology_destroy(topology);
    return count;
}

static int default_endpoints(mgi_device_kind_t kind, int usual)
{
    const mgi_gpu_ops_t *gpus;
    mgi_placement_t placement;
    if (mgi_placement_read(&placement) != MGI_OK || placement.size > 1)
        return 1;
    const int in_file = count_gpus_in_file();
    if (in_file > 1)
        return in_file;
    if (kind == MGI_DEVICE_CPU || mgi_gpu_open(&gpus) != MGI_OK || gpus->count == 1)
        return usual;
    return gpus->count < MAX_ENDPOINTS ? gpus->count : MAX_ENDPOINTS;
}

static bool find_sharing(world_t *world)
{
    const mgi_gpu_ops_t *gpus;
    uint64_t marks[MGI_MAX_ENDPOINTS] = {0};
    for (int i = 0;
         i < world->count && world->devices[i] != MGI_CPU && mgi_gpu_open(&gpus) == MGI_OK; i++) {
        const mgi_gpu_info_t *info = &gpus->infos[world->devices[i]];
        marks[world->first + i] = mgi_hash_bytes(info->uuid, sizeof(info->uuid)) | 1;
    }
    if (!world_sum(world, marks, (size_t)world->size))
        return false;
    for (int one = 0; one < world->size; one++) {
        for (int other = 0; other < one; other++)
            world->shares_a_gpu |= marks[one] && marks[one] == marks[other];
    }
    return true;
}

/* A channel's default plan is all-to-all, which does not suit a chain. */
static mgi_plan_t *plan_chain(const world_t *world)
{
    const size_t size = (size_t)world->size;
    mgi_topology_t *topology = NULL;
    mgi_plan_t *plan = NULL;
    double demand[MAX_ENDPOINTS * MAX_ENDPOINTS] = {0};
    if (world->count < world->size || mgi_setting_text(&mgi_setting_table[MGI_SETTING_PLAN_FILE]) ||
        count_gpus_in_file() != world->size)
        return NULL;
    for (size_t from = 0; from + 1 < size; from++)
        demand[from * size + from + 1] = 1;
    const mgi_plan_options_t options = {sizeof(options), MGI_PATTERN_MATRIX, .demand = demand,
                                        .demand_rows = size};
    if (mgi_topology_discover(NULL, &topology) == MGI_OK)
        mgi_plan_create(topology, &options, &plan);
    mgi_topology_destroy(topology);
    return plan;
}

bool world_connect(world_t *world, endpoint_range_t sources, endpoint_range_t destinations,
                   const mgi_plan_t *plan)
{
    int numbers[MGI_MAX_ENDPOINTS];
    if (!succeeded(mgi_channel_destroy(world->channel)))
        return false;
    world->channel = NULL;
    world->sources = sources;
    world->destinations = destinations;
    world->has_members = false;
    for (int endpoint = 0; endpoint < world->size; endpoint++) {
        numbers[endpoint] = endpoint;
        world->has_members |=
            range_contains((endpoint_range_t){world->first, world->count}, endpoint) &&
            (range_contains(sources, endpoint) || range_contains(destinations, endpoint));
    }
    const mgi_channel_options_t options = {sizeof(options),
                                           numbers + sources.first,
                                           (size_t)sources.count,
                                           numbers + destinations.first,
                                           (size_t)destinations.count,
                                           .plan = plan};
    const double began = seconds_now();
    const bool ok = succeeded(mgi_channel_create(world->group, &options, &world->channel));
    world->channel_seconds = seconds_now() - began;
    return ok;
}

bool world_has_two(const world_t *world)
{
    return world->size > 1 ||
           print_failure("this scenario needs two endpoints or more; raise --endpoints");
}

static bool open_channel(world_t *world, scenario_t scenario)
{
    const endpoint_range_t all = {0, world->size}, first = {0, 1}, rest = {1, world->size - 1};
    const endpoint_range_t roles[][2] = {[SCENARIO_EXCHANGE] = {all, all},
                                         [SCENARIO_P2P] = {first, {1, 1}},
                                         [SCENARIO_CHAIN] = {{0, world->size - 1}, rest},
                                         [SCENARIO_ONE_TO_MANY] = {first, rest},
                                         [SCENARIO_MANY_TO_ONE] = {rest, first}};
    if (scenario != SCENARIO_EXCHANGE && !world_has_two(world))
        return false;
    mgi_plan_t *plan = scenario == SCENARIO_CHAIN ? plan_chain(world) : NULL;
    const bool ok = world_connect(world, roles[scenario][0], roles[scenario][1], plan);
    mgi_plan_destroy(plan);
    return ok;
}

bool world_adopt(world_t *world, mgi_group_t *group)
{
    *world = (world_t){.group = group, .backend = &backend_cpu};
    mgi_rank_info_t own = MGI_RANK_INFO_INIT;
    mgi_group_rank_info(world->group, mgi_group_rank(world->group), &own);
    world->size = mgi_group_size(world->group);
    world->first = own.first_endpoint;
    world->count = own.endpoint_count;
    for (int i = 0; i < world->count; i++)
        mgi_group_device(world->group, world->first + i, &world->devices[i]);
#if MGI_HAVE_CUDA
    if (world->devices[0] != MGI_CPU)
        world->backend = &backend_cuda;
#endif
    return find_sharing(world);
}

bool world_open_group(world_t *world, int endpoints, int usual, mgi_device_kind_t kind)
{
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    mgi_group_t *group = NULL;
    options.endpoint_count = (size_t)(endpoints ? endpoints : default_endpoints(kind, usual));
    options.device_kind = kind;
    *world = (world_t){.backend = &backend_cpu};
    return succeeded(mgi_group_create(&options, &group)) && world_adopt(world, group);
}

bool world_open(world_t *world, int endpoints, mgi_device_kind_t kind, scenario_t scenario)
{
    return world_open_group(world, endpoints, DEFAULT_ENDPOINTS, kind) &&
           open_channel(world, scenario);
}

bool world_close(world_t *world)
{
    mgi_channel_destroy(world->channel);
    /* A group is busy only after a failure, which has been reported. */
    const mgi_status_t status = mgi_group_destroy(world->group);
    return status == MGI_ERR_BUSY || succeeded(status);
}

bool world_sum(const world_t *world, uint64_t *values, size_t count)
{
    const size_t ranks = (size_t)mgi_group_rank_count(world->group);
    const size_t most = count < VALUES_PER_GATHER ? count : VALUES_PER_GATHER;
    uint64_t *all = calloc(ranks * most + 1, sizeof(uint64_t));
    if (!all)
        return print_failure("there is no host memory for the other processes' counts");
    bool ok = count || succeeded(mgi_group_all_gather(world->group, NULL, 0, NULL, 0));
    for (size_t done = 0, piece; ok && done < count; done += piece) {
        piece = count - done < most ? count - done : most;
        ok = succeeded(
            mgi_group_all_gather(world->group, values + done, piece * sizeof(uint64_t), all, 0));
        for (size_t i = 0; ok && i < piece; i++) {
            values[done + i] = 0;
            for (size_t rank = 0; rank < ranks; rank++)
                values[done + i] += all[rank * piece + i];
        }
    }
    free(all);
    return ok;
}

static bool concat_texts(const world_t *world, const char *own, const uint64_t *lengths,
                         json_t *joined)
{
    const size_t ranks = (size_t)mgi_group_rank_count(world->group),
                 rank = (size_t)mgi_group_rank(world->group);
    size_t words = 0;
    for (size_t i = 0; i < ranks; i++)
        words += lengths[i] / 8 + 1;
    uint64_t *texts = calloc(words + 1, sizeof(uint64_t));
    bool ok = texts || print_failure("there is no host memory for the other processes' paths");
    for (size_t i = 0, at = 0; texts && i <= rank; at += lengths[i++] / 8 + 1) {
        if (i == rank)
            memcpy(texts + at, own, lengths[i]);
    }
    ok = ok && world_sum(world, texts, words);
    for (size_t i = 0, at = 0; ok && i < ranks; at += lengths[i++] / 8 + 1) {
        json_t *part = json_loadb((const char *)(texts + at), lengths[i], 0, NULL);
        ok = json_array_extend(joined, part) == 0 ||
             print_failure("the paths of rank %zu cannot be read", i);
        json_decref(part);
    }
    free(texts);
    return ok;
}

bool world_concat_json(const world_t *world, json_t **array)
{
    uint64_t lengths[MGI_MAX_ENDPOINTS] = {0};
    char *own = json_dumps(*array, JSON_COMPACT);
    json_t *joined = json_array();
    lengths[mgi_group_rank(world->group)] = own ? strlen(own) : 0;
    const bool ok = world_sum(world, lengths, (size_t)mgi_group_rank_count(world->group)) &&
                    concat_texts(world, own ? own : "", lengths, joined);
    free(own);
    json_decref(*array);
    *array = ok ? json_incref(joined) : NULL;
    json_decref(joined);
    return ok;
}
