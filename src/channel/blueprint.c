#include "channel/blueprint.h"

#include "base/sized.h"
#include "base/status.h"
#include "channel/arena.h"

#include <inttypes.h>
#include <stdlib.h>

/* docs/architecture.md gives the measurements behind these. */
#define LANES_PER_SM 4U
#define GPU_SLOT_BYTES 32768U
#define CPU_SLOT_BYTES 262144U
#define GPU_SLOT_COUNT 3U
#define CPU_SLOT_COUNT 8U
#define MOST_CELLS 32U

static mgi_status_t read_roles(mgi_blueprint_t *blueprint, const int *list, size_t count,
                               bool sources)
{
    const char *name = sources ? "sources" : "destinations";
    const int size = blueprint->roster->size;
    if (!list != !count)
        return mgi_fail(MGI_ERR_INVALID,
                        "%s and their count disagree; set both, or neither for "
                        "every endpoint",
                        name);
    count = list ? count : (size_t)size;
    for (size_t i = 0; i < count; i++) {
        const int endpoint = list ? list[i] : (int)i;
        if (endpoint < 0 || endpoint >= size)
            return mgi_fail(MGI_ERR_INVALID, "%s[%zu] is %d; the group has endpoints 0 to %d", name,
                            i, endpoint, size - 1);
        mgi_role_t *role = &blueprint->roles[endpoint];
        bool *flag = sources ? &role->is_source : &role->is_destination;
        if (*flag)
            return mgi_fail(MGI_ERR_INVALID, "%s has endpoint %d twice; list it once", name,
                            endpoint);
        *flag = true;
    }
    *(sources ? &blueprint->shape.source_count : &blueprint->shape.destination_count) =
        (uint32_t)count;
    return MGI_OK;
}

static mgi_status_t choose_transports(mgi_blueprint_t *blueprint)
{
    const mgi_roster_t *roster = blueprint->roster;
    for (int source = 0; source < roster->size; source++) {
        for (int destination = 0; destination < roster->size; destination++) {
            if (!mgi_blueprint_links(blueprint, source, destination))
                continue;
            const int from = roster->devices[source];
            const int to = roster->devices[destination];
            mgi_transport_t transport;
            if (mgi_transport_choose(roster->gpu, roster->settings.values[MGI_SETTING_TRANSPORTS],
                                     from, to, &transport) != MGI_OK)
                return mgi_fail(MGI_ERR_NO_ROUTE, "no transport joins endpoint %d to %d (%s)",
                                source, destination, mgi_last_error());
            blueprint->transports[mgi_blueprint_pair(blueprint, source, destination)] =
                (uint8_t)transport;
            blueprint->shape.system_scope |= transport != MGI_TRANSPORT_PEER || from != to;
            if (blueprint->any_gpu == MGI_CPU)
                blueprint->any_gpu = from != MGI_CPU ? from : to;
        }
    }
    return MGI_OK;
}

/* Enough for the member with the largest share of a GPU to fill it. */
static uint32_t default_lanes(const mgi_blueprint_t *blueprint)
{
    const mgi_roster_t *roster = blueprint->roster;
    uint32_t lanes = 1;
    for (int gpu = 0; roster->gpu && gpu < roster->gpu->count; gpu++) {
        uint32_t sharing = 0;
        for (int endpoint = 0; endpoint < roster->size; endpoint++)
            sharing += mgi_blueprint_has(blueprint, endpoint) && roster->devices[endpoint] == gpu;
        const uint32_t blocks = LANES_PER_SM * roster->gpu->infos[gpu].sm_count;
        if (sharing && blocks / sharing > lanes)
            lanes = blocks / sharing;
    }
    return lanes;
}

/* A CPU thread gains from large batches, as long as those it is filling stay in its L2 cache. */
static uint32_t default_slot_bytes(const mgi_blueprint_t *blueprint)
{
    uint32_t bytes = blueprint->any_gpu == MGI_CPU ? CPU_SLOT_BYTES : GPU_SLOT_BYTES;
    while (bytes > GPU_SLOT_BYTES &&
           bytes * blueprint->shape.destination_count > 2 * CPU_SLOT_BYTES)
        bytes /= 2;
    return bytes;
}

static void measure(mgi_blueprint_t *blueprint)
{
    mgi_shape_t *shape = &blueprint->shape;
    shape->head_bytes = (uint32_t)mgi_round_up(
        sizeof(mgi_ring_head_t) + shape->slot_count * sizeof(mgi_batch_header_t), 128);

    mgi_channel_size_t *size = &blueprint->size;
    size->lanes = shape->lanes;
    size->slot_bytes = shape->slot_bytes;
    size->slot_count = shape->slot_count;
    size->endpoint_bytes = 0;
    size->total_bytes = 0;
    for (int endpoint = 0; endpoint < blueprint->roster->size; endpoint++) {
        if (!mgi_blueprint_has(blueprint, endpoint))
            continue;
        mgi_home_t home = {0};
        mgi_home_lay_out(&home, blueprint, endpoint, NULL);
        const uint64_t bytes = home.arenas[0].bytes + home.arenas[1].bytes;
        size->total_bytes += bytes;
        size->endpoint_bytes = bytes > size->endpoint_bytes ? bytes : size->endpoint_bytes;
    }
}

/* Gives up whatever costs least speed. Returns false once `shape` is down to `floor`. */
static bool shrink(mgi_shape_t *shape, const mgi_shape_t *floor)
{
    if (shape->slot_bytes > floor->slot_bytes)
        shape->slot_bytes /= 2;
    else if (shape->slot_count > floor->slot_count && shape->slot_count > GPU_SLOT_COUNT)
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

static uint32_t given_or(uint64_t given, uint32_t otherwise)
{
    return given ? (uint32_t)given : otherwise;
}

static mgi_status_t fit_budget(mgi_blueprint_t *blueprint, const mgi_channel_options_t *options)
{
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
    measure(blueprint);
    const mgi_shape_t floor = *shape;
    blueprint->size.lowest_budget_bytes = blueprint->size.endpoint_bytes;
    if (budget < blueprint->size.lowest_budget_bytes)
        return mgi_fail(
            MGI_ERR_INVALID,
            "the budget is %" PRIu64 " bytes, and this channel needs at least %" PRIu64
            " for each endpoint; raise budget_bytes or MGI_BUDGET_BYTES%s",
            budget, blueprint->size.lowest_budget_bytes,
            lanes || slot_bytes || slot_count ? ", or lower lanes, slot_bytes or slot_count" : "");

    shape->lanes = given_or(lanes, default_lanes(blueprint));
    shape->slot_bytes = given_or(slot_bytes, default_slot_bytes(blueprint));
    shape->slot_count =
        given_or(slot_count, blueprint->any_gpu == MGI_CPU ? CPU_SLOT_COUNT : GPU_SLOT_COUNT);
    /* The pool gets up to a quarter of the budget, and no more than its senders can use. */
    while (shape->cell_count < MOST_CELLS && shape->cell_count <= budget / 8 / MGI_CELL_BYTES &&
           shape->cell_count <= shape->source_count * shape->lanes)
        shape->cell_count *= 2;

    do
        measure(blueprint);
    while (blueprint->size.endpoint_bytes > budget && shrink(shape, &floor));
    return MGI_OK;
}

mgi_status_t mgi_blueprint_draw(mgi_blueprint_t *blueprint, const mgi_roster_t *roster,
                                const mgi_channel_options_t *given)
{
    mgi_channel_options_t options;
    mgi_status_t status = mgi_sized_read(&options, sizeof(options), given, "mgi_channel_options_t");
    if (status != MGI_OK)
        return status;
    if (!options.allocate != !options.release)
        return mgi_fail(MGI_ERR_INVALID, "an allocator needs both allocate and release");

    const size_t size = (size_t)roster->size;
    *blueprint = (mgi_blueprint_t){
        .roster = roster,
        .roles = calloc(size, sizeof(mgi_role_t)),
        .transports = calloc(size, size),
        .any_gpu = MGI_CPU,
        .shape.group_size = (uint32_t)size,
        .allocator = {options.allocate, options.release, options.allocator_context},
    };
    if (!blueprint->roles || !blueprint->transports)
        status = mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to plan a channel");
    if (status == MGI_OK)
        status = read_roles(blueprint, options.sources, options.source_count, true);
    if (status == MGI_OK)
        status = read_roles(blueprint, options.destinations, options.destination_count, false);
    if (status == MGI_OK)
        status = choose_transports(blueprint);
    if (status == MGI_OK)
        status = fit_budget(blueprint, &options);
    if (status != MGI_OK)
        mgi_blueprint_free(blueprint);
    return status;
}

void mgi_blueprint_free(mgi_blueprint_t *blueprint)
{
    free(blueprint->roles);
    free(blueprint->transports);
}
