#include "channel/setup/budget.h"

#include "channel/setup/arena.h"

#include <inttypes.h>

/* docs/architecture.md has the measurements behind these. */
#define LANES_PER_SM 4U
#define GPU_SLOT_BYTES 32768U
#define CPU_SLOT_BYTES 262144U
#define COPIED_SLOT_BYTES 262144U
#define GPU_SLOT_COUNT 3U
#define CPU_SLOT_COUNT 8U
#define RAIL_SLOT_BYTES 65536U
#define LANES_EACH_RAIL 4U
#define PACED_SLOT_BYTES 16384U
#define PACED_SLOT_COUNT 32U
#define FEWEST_LANES_FOR_SLOTS 32U
#define MAX_LARGE_SLOTS 32U
#define MAX_AUTO_STREAMS 8U
#define MAX_SOCKETS 256U

/*
 * Enough lanes for the member with the largest share of a GPU to fill that share. A batch on a slow
 * rail blocks its ring, so several rails need many lanes.
 */
static uint32_t default_lanes(const mgi_channel_config_t *config)
{
    const mgi_comm_t *comm = config->comm;
    uint32_t lanes = config->max_rails > 1 ? LANES_EACH_RAIL * config->max_rails : 1;
    for (int endpoint = 0; endpoint < comm->size; endpoint++) {
        uint32_t sharing = 0;
        if (!mgi_config_has(config, endpoint) || comm->devices[endpoint] == MGI_CPU)
            continue;
        MGI_EACH_OF_RANK (other, config, comm->peer_table.rank_of[endpoint])
            sharing += comm->devices[other] == comm->devices[endpoint];
        const uint32_t blocks = LANES_PER_SM * comm->peer_table.shares[endpoint].rank_sms;
        if (sharing && blocks / sharing > lanes)
            lanes = blocks / sharing;
    }
    return lanes;
}

/* Over TCP a stream keeps a core busy, so a rank gets as many as its share of the host's cores. */
static uint32_t default_streams(const mgi_peer_table_t *peer_table)
{
    const uint32_t cores = mgi_peer_table_cores(peer_table);
    const uint32_t most = MAX_SOCKETS / (uint32_t)peer_table->rank_count;
    const uint32_t streams = cores > MAX_AUTO_STREAMS ? MAX_AUTO_STREAMS : cores;
    return most == 0 ? 1 : streams < most ? streams : most;
}

/* A CPU thread gains from large batches, as long as those it is filling stay in its L2 cache. */
static uint32_t default_slot_bytes(const mgi_channel_config_t *config)
{
    if (config->has_copies)
        return COPIED_SLOT_BYTES;
    uint32_t bytes = config->has_gpu         ? GPU_SLOT_BYTES
                     : config->slowdown      ? PACED_SLOT_BYTES
                     : config->max_rails > 1 ? RAIL_SLOT_BYTES
                                             : CPU_SLOT_BYTES;
    while (bytes > GPU_SLOT_BYTES && bytes * config->shape.destination_count > 2 * CPU_SLOT_BYTES)
        bytes /= 2;
    return bytes;
}

void mgi_config_measure(mgi_channel_config_t *config)
{
    mgi_shape_t *shape = &config->shape;
    shape->head_bytes = (uint32_t)mgi_round_up(
        sizeof(mgi_ring_head_t) + shape->slot_count * sizeof(mgi_batch_header_t), 128);

    config->streams = config->streams < shape->lanes ? config->streams : shape->lanes;

    mgi_channel_size_t *size = &config->size;
    size->lanes = shape->lanes;
    size->slot_bytes = shape->slot_bytes;
    size->slot_count = shape->slot_count;
    size->endpoint_bytes = 0;
    size->total_bytes = 0;
    MGI_EACH_OWN_WORKSPACE (endpoint, config) {
        mgi_workspace_t workspace = {0};
        mgi_workspace_lay_out(&workspace, config, endpoint);
        const uint64_t bytes = workspace.arenas[0].bytes + workspace.arenas[1].bytes;
        size->total_bytes += bytes;
        size->endpoint_bytes = bytes > size->endpoint_bytes ? bytes : size->endpoint_bytes;
    }
}

/* Shrinks the dimension that costs the least speed. Returns false once the shape is at `floor`. */
static bool shrink(mgi_channel_config_t *config, const mgi_shape_t *floor)
{
    mgi_shape_t *shape = &config->shape;
    /* The copy engine has a fixed cost for each batch, as does a NIC that reads GPU memory. */
    const bool keeps_slots = (config->has_copies || config->direct_gpu != MGI_CPU) &&
                             shape->lanes > mgi_max(floor->lanes, FEWEST_LANES_FOR_SLOTS);
    if (shape->slot_bytes > floor->slot_bytes && !keeps_slots)
        shape->slot_bytes /= 2;
    else if (shape->slot_count > floor->slot_count && shape->slot_count > GPU_SLOT_COUNT &&
             !keeps_slots)
        shape->slot_count = GPU_SLOT_COUNT;
    else if (shape->lanes > floor->lanes)
        shape->lanes -= (shape->lanes + 7) / 8;
    else if (shape->large_slot_count > floor->large_slot_count)
        shape->large_slot_count /= 2;
    else if (shape->slot_count > floor->slot_count)
        shape->slot_count = floor->slot_count;
    else
        return false;
    return true;
}

/* Counts large-slot pools: an endpoint's own, and a local one for each of its copied links. */
static uint32_t count_pools(const mgi_channel_config_t *config)
{
    uint32_t most = 0;
    MGI_EACH_OWN (source, config) {
        uint32_t copies = 0;
        for (int destination = 0; destination < config->comm->size; destination++)
            copies += mgi_config_copies(config, source, destination);
        most = copies > most ? copies : most;
    }
    return most + 1;
}

static uint32_t given_or(uint64_t given, uint32_t otherwise)
{
    return given ? (uint32_t)given : otherwise;
}

mgi_status_t mgi_config_fit(mgi_channel_config_t *config)
{
    const mgi_channel_options_t *options = &config->options;
    const mgi_settings_t *settings = &config->comm->settings;
    uint64_t budget, lanes, slot_bytes, slot_count;
    if (mgi_setting_choose(settings, MGI_SETTING_BUDGET_BYTES, "budget_bytes",
                           options->budget_bytes, &budget) != MGI_OK ||
        mgi_setting_choose(settings, MGI_SETTING_LANES, "lanes", options->lanes, &lanes) !=
            MGI_OK ||
        mgi_setting_choose(settings, MGI_SETTING_SLOT_BYTES, "slot_bytes", options->slot_bytes,
                           &slot_bytes) != MGI_OK ||
        mgi_setting_choose(settings, MGI_SETTING_SLOT_COUNT, "slot_count", options->slot_count,
                           &slot_count) != MGI_OK)
        return MGI_ERR_INVALID;
    slot_bytes = mgi_round_up(slot_bytes, MGI_ALIGNMENT);

    mgi_shape_t *shape = &config->shape;
    shape->lanes = given_or(lanes, 1);
    shape->slot_bytes = given_or(slot_bytes, MGI_MAX_ROW_BYTES);
    shape->slot_count = given_or(slot_count, 2);
    shape->large_slot_count = 1;
    config->streams = 1;
    mgi_config_measure(config);
    const mgi_shape_t floor = *shape;
    config->size.lowest_budget_bytes = config->size.endpoint_bytes;
    if (budget < config->size.lowest_budget_bytes)
        return mgi_fail(
            MGI_ERR_INVALID,
            "the budget is %" PRIu64 " bytes, and this channel needs at least %" PRIu64
            " for each endpoint; raise budget_bytes or MGI_BUDGET_BYTES%s",
            budget, config->size.lowest_budget_bytes,
            lanes || slot_bytes || slot_count ? ", or lower lanes, slot_bytes or slot_count" : "");

    config->streams =
        given_or(settings->values[MGI_SETTING_STREAMS], default_streams(&config->comm->peer_table));
    shape->lanes = given_or(lanes, default_lanes(config));
    shape->slot_bytes = given_or(slot_bytes, default_slot_bytes(config));
    shape->slot_count = given_or(slot_count, config->has_gpu    ? GPU_SLOT_COUNT
                                             : config->slowdown ? PACED_SLOT_COUNT
                                                                : CPU_SLOT_COUNT);
    /* Pools get up to a quarter of the budget, and no more than their senders can use. */
    const uint64_t pool_budget = budget / count_pools(config);
    while (shape->large_slot_count < MAX_LARGE_SLOTS &&
           shape->large_slot_count <= pool_budget / 8 / MGI_LARGE_SLOT_BYTES &&
           shape->large_slot_count <= config->source_count * shape->lanes)
        shape->large_slot_count *= 2;

    do
        mgi_config_measure(config);
    while (config->size.endpoint_bytes > budget && shrink(config, &floor));
    return MGI_OK;
}
