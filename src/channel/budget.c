/* How large a channel's rings are. */
#include "channel/arena.h"

#include <inttypes.h>

/* docs/architecture.md gives the measurements behind these. */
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
#define MOST_CELLS 32U
#define MOST_AUTO_STREAMS 8U
#define MOST_SOCKETS 256U

/*
 * Enough for the member with the largest share of a GPU to fill it. A
 * batch on a slow rail holds up its ring, so rails need many.
 */
static uint32_t default_lanes(const mgi_blueprint_t *blueprint)
{
    const mgi_roster_t *roster = blueprint->roster;
    uint32_t lanes = blueprint->most_rails > 1 ? LANES_EACH_RAIL * blueprint->most_rails : 1;
    for (int endpoint = 0; endpoint < roster->size; endpoint++) {
        uint32_t sharing = 0;
        if (!mgi_blueprint_has(blueprint, endpoint) || roster->devices[endpoint] == MGI_CPU)
            continue;
        MGI_EACH_OF_RANK (other, blueprint, roster->directory.rank_of[endpoint])
            sharing += roster->devices[other] == roster->devices[endpoint];
        const uint32_t blocks = LANES_PER_SM * roster->directory.shares[endpoint].rank_sms;
        if (sharing && blocks / sharing > lanes)
            lanes = blocks / sharing;
    }
    return lanes;
}

/* Over TCP a stream keeps a core busy, so a rank gets as many as its share of the host's cores. */
static uint32_t default_streams(const mgi_directory_t *directory)
{
    const uint32_t cores = mgi_directory_cores(directory);
    const uint32_t most = MOST_SOCKETS / (uint32_t)directory->rank_count;
    const uint32_t streams = cores > MOST_AUTO_STREAMS ? MOST_AUTO_STREAMS : cores;
    return most == 0 ? 1 : streams < most ? streams : most;
}

/* A CPU thread gains from large batches, as long as those it is filling stay in its L2 cache. */
static uint32_t default_slot_bytes(const mgi_blueprint_t *blueprint)
{
    if (blueprint->has_copies)
        return COPIED_SLOT_BYTES;
    uint32_t bytes = blueprint->has_gpu          ? GPU_SLOT_BYTES
                     : blueprint->slowdown       ? PACED_SLOT_BYTES
                     : blueprint->most_rails > 1 ? RAIL_SLOT_BYTES
                                                 : CPU_SLOT_BYTES;
    while (bytes > GPU_SLOT_BYTES &&
           bytes * blueprint->shape.destination_count > 2 * CPU_SLOT_BYTES)
        bytes /= 2;
    return bytes;
}

void mgi_blueprint_measure(mgi_blueprint_t *blueprint)
{
    mgi_shape_t *shape = &blueprint->shape;
    shape->head_bytes = (uint32_t)mgi_round_up(
        sizeof(mgi_ring_head_t) + shape->slot_count * sizeof(mgi_batch_header_t), 128);

    blueprint->streams = blueprint->streams < shape->lanes ? blueprint->streams : shape->lanes;

    mgi_channel_size_t *size = &blueprint->size;
    size->lanes = shape->lanes;
    size->slot_bytes = shape->slot_bytes;
    size->slot_count = shape->slot_count;
    size->endpoint_bytes = 0;
    size->total_bytes = 0;
    MGI_EACH_OWN_HOME (endpoint, blueprint) {
        mgi_home_t home = {0};
        mgi_home_lay_out(&home, blueprint, endpoint);
        const uint64_t bytes = home.arenas[0].bytes + home.arenas[1].bytes;
        size->total_bytes += bytes;
        size->endpoint_bytes = bytes > size->endpoint_bytes ? bytes : size->endpoint_bytes;
    }
}

/* Gives up whatever costs least speed. Returns false once the shape is down to `floor`. */
static bool shrink(mgi_blueprint_t *blueprint, const mgi_shape_t *floor)
{
    mgi_shape_t *shape = &blueprint->shape;
    /* The copy engine pays for each batch, as does a NIC that reads the GPU. */
    const bool keeps_slots = (blueprint->has_copies || blueprint->direct_gpu != MGI_CPU) &&
                             shape->lanes > mgi_most(floor->lanes, FEWEST_LANES_FOR_SLOTS);
    if (shape->slot_bytes > floor->slot_bytes && !keeps_slots)
        shape->slot_bytes /= 2;
    else if (shape->slot_count > floor->slot_count && shape->slot_count > GPU_SLOT_COUNT &&
             !keeps_slots)
        shape->slot_count = GPU_SLOT_COUNT;
    else if (shape->lanes > floor->lanes)
        shape->lanes -= (shape->lanes + 7) / 8;
    else if (shape->cell_count > floor->cell_count)
        shape->cell_count /= 2;
    else if (shape->slot_count > floor->slot_count)
        shape->slot_count = floor->slot_count;
    else
        return false;
    return true;
}

/* An endpoint has its own, and a copy of each that the copy engine fills for it. */
static uint32_t count_pools(const mgi_blueprint_t *blueprint)
{
    uint32_t most = 0;
    MGI_EACH_OWN (source, blueprint) {
        uint32_t copies = 0;
        for (int destination = 0; destination < blueprint->roster->size; destination++)
            copies += mgi_blueprint_copies(blueprint, source, destination);
        most = copies > most ? copies : most;
    }
    return most + 1;
}

static uint32_t given_or(uint64_t given, uint32_t otherwise)
{
    return given ? (uint32_t)given : otherwise;
}

mgi_status_t mgi_blueprint_fit(mgi_blueprint_t *blueprint)
{
    const mgi_channel_options_t *options = &blueprint->options;
    const mgi_settings_t *settings = &blueprint->roster->settings;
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

    mgi_shape_t *shape = &blueprint->shape;
    shape->lanes = given_or(lanes, 1);
    shape->slot_bytes = given_or(slot_bytes, MGI_MAX_ROW_BYTES);
    shape->slot_count = given_or(slot_count, 2);
    shape->cell_count = 1;
    blueprint->streams = 1;
    mgi_blueprint_measure(blueprint);
    const mgi_shape_t floor = *shape;
    blueprint->size.lowest_budget_bytes = blueprint->size.endpoint_bytes;
    if (budget < blueprint->size.lowest_budget_bytes)
        return mgi_fail(
            MGI_ERR_INVALID,
            "the budget is %" PRIu64 " bytes, and this channel needs at least %" PRIu64
            " for each endpoint; raise budget_bytes or MGI_BUDGET_BYTES%s",
            budget, blueprint->size.lowest_budget_bytes,
            lanes || slot_bytes || slot_count ? ", or lower lanes, slot_bytes or slot_count" : "");

    blueprint->streams = given_or(settings->values[MGI_SETTING_STREAMS],
                                  default_streams(&blueprint->roster->directory));
    shape->lanes = given_or(lanes, default_lanes(blueprint));
    shape->slot_bytes = given_or(slot_bytes, default_slot_bytes(blueprint));
    shape->slot_count = given_or(slot_count, blueprint->has_gpu    ? GPU_SLOT_COUNT
                                             : blueprint->slowdown ? PACED_SLOT_COUNT
                                                                   : CPU_SLOT_COUNT);
    /* Pools get up to a quarter of the budget, and no more than their senders can use. */
    const uint64_t pool_budget = budget / count_pools(blueprint);
    while (shape->cell_count < MOST_CELLS &&
           shape->cell_count <= pool_budget / 8 / MGI_CELL_BYTES &&
           shape->cell_count <= blueprint->source_count * shape->lanes)
        shape->cell_count *= 2;

    do
        mgi_blueprint_measure(blueprint);
    while (blueprint->size.endpoint_bytes > budget && shrink(blueprint, &floor));
    return MGI_OK;
}
