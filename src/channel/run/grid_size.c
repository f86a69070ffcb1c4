#include "channel/run/grid_size.h"

#include <inttypes.h>

/* Twice a tile, and room for destinations that get more than their share. */
#define BUFFER_BYTES_EACH_THREAD 144U
#define BUFFER_ROWS 5U

/* The target number of threads on an SM, and the SM's registers. */
#define SM_THREADS 1024U
#define SM_REGISTERS 65536U

/* Each staged row also needs its padding and a list entry. */
#define STAGE_BYTES_BESIDE_ROW 40U

/* Longer records are read in place, which costs little. */
#define STAGED_RECORD_BYTES 256U

/* Up to a line of a write buffer is left over from the step before. */
#define FEWEST_BUFFER_BYTES (3 * MGI_GPU_LINE_BYTES)

/* 0 means all free SMs. */
static uint64_t requested_sms(const mgi_gpu_grid_t *grid, const mgi_member_t *member)
{
    const uint32_t *by_endpoint = grid->launch.endpoint_sms;
    return by_endpoint && by_endpoint[member->endpoint] ? by_endpoint[member->endpoint]
                                                        : grid->launch.sms;
}

/* The SMs that the grids of one GPU request. */
typedef struct demand {
    uint32_t unsized; /* Endpoints that did not request a number of SMs. */
    uint64_t sms, relay_sms;
} demand_t;

static demand_t find_demand(const mgi_grid_set_t *set, int gpu)
{
    demand_t demand = {0};
    for (size_t i = 0; i < set->count; i++) {
        const mgi_gpu_grid_t *grid = set->grids[i];
        for (uint32_t part = 0; grid->reservation.gpu == gpu && part < grid->part_count; part++) {
            demand.unsized += requested_sms(grid, grid->parts[part]) == 0;
            demand.sms += requested_sms(grid, grid->parts[part]);
            if (grid->relaying)
                demand.relay_sms = mgi_relay_sms(grid->parts[part]->channel->config.comm, gpu);
        }
    }
    return demand;
}

/*
 * Assigns blocks to each endpoint, and returns the smallest count. Endpoints with no request share
 * `free_sms`. Relays have priority, even over endpoints that requested the whole GPU.
 */
static uint32_t share_blocks(mgi_grid_set_t *set, mgi_gpu_grid_t *grid, uint32_t lanes,
                             uint32_t free_sms)
{
    const uint64_t per_sm = grid->reservation.footprint.per_sm;
    const demand_t demand = find_demand(set, grid->reservation.gpu);
    const uint64_t room =
        grid->reservation.gpu_sms - mgi_min(demand.relay_sms, grid->reservation.gpu_sms);
    const uint64_t spare = free_sms > demand.relay_sms ? free_sms - demand.relay_sms : 0;
    uint32_t fewest = UINT32_MAX;
    grid->reservation.blocks = grid->relay_blocks =
        grid->relaying ? (uint32_t)(demand.relay_sms * per_sm) : 0;
    for (uint32_t part = 0; part < grid->part_count; part++) {
        const uint64_t sms = requested_sms(grid, grid->parts[part]);
        uint64_t blocks =
            sms ? sms * per_sm : spare * per_sm / (demand.unsized ? demand.unsized : 1);
        if (sms && demand.sms > room && demand.sms <= grid->reservation.gpu_sms)
            blocks = blocks * room / demand.sms;
        blocks = blocks > lanes ? lanes : blocks;
        blocks = blocks < 1 ? 1 : blocks;
        set->blocks[grid->parts[part]->endpoint] = (uint32_t)blocks;
        grid->reservation.blocks += (uint32_t)blocks;
        fewest = blocks < fewest ? (uint32_t)blocks : fewest;
    }
    return fewest;
}

/* The stage holds at least one row, aligned and padded: see <mgi/detail/stage.cuh>. */
static uint64_t min_stage_bytes(uint64_t threads, uint32_t row_bytes)
{
    if (!mgi_row_needs_stage(row_bytes))
        return 0;
    return mgi_round_up(mgi_max(threads * MGI_STAGE_BYTES, row_bytes + 4 * MGI_GPU_LINE_BYTES), 16);
}

/* Room for one wide row or record for each thread. The only resumable kernel does not need it. */
static uint64_t wanted_stage_bytes(const mgi_gpu_grid_t *grid, uint32_t row_bytes)
{
    if (row_bytes ? !MGI_ROW_IS_WIDE(row_bytes) : grid->reservation.is_resumable)
        return 0;
    return grid->launch.block_threads *
           ((row_bytes ? row_bytes : STAGED_RECORD_BYTES) + STAGE_BYTES_BESIDE_ROW);
}

/* The shared memory that a block can use without lowering the occupancy that registers allow. */
static uint64_t fair_shared_bytes(const mgi_gpu_grid_t *grid, uint32_t sm_bytes)
{
    const uint64_t registers =
        mgi_round_up(mgi_max(grid->kernel.registers, SM_REGISTERS / SM_THREADS), 8);
    return sm_bytes / 10 * 9 / mgi_max(SM_REGISTERS / registers / grid->launch.block_threads, 1);
}

/*
 * Long rows of whole cache lines need no write buffers, and nor do the resumable kernel's records.
 * Within one GPU, only rows that would be stored byte by byte need them.
 */
static bool wants_buffers(const mgi_gpu_grid_t *grid, const mgi_transfer_t *transfer)
{
    const uint32_t row = transfer->shape.row_bytes;
    if (!transfer->channel->config.has_remote_stores)
        return row % 4 != 0 && !MGI_ROW_IS_WIDE(row);
    return !grid->reservation.is_resumable &&
           (row < 4 * MGI_GPU_LINE_BYTES || row % MGI_GPU_LINE_BYTES);
}

/* The size of each write buffer, given the shared memory that is left; or 0 for none. */
static uint32_t choose_buffer_bytes(const mgi_gpu_grid_t *grid, const mgi_transfer_t *transfer,
                                    uint64_t room)
{
    const mgi_shape_t *shape = &transfer->shape;
    const uint64_t heads = shape->group_size * sizeof(mgi_write_buffer_t), row = shape->row_bytes;
    if (!wants_buffers(grid, transfer) || room < heads)
        return 0;
    const uint64_t wanted =
        mgi_max(grid->launch.block_threads * BUFFER_BYTES_EACH_THREAD / shape->destination_count,
                BUFFER_ROWS * row + MGI_GPU_LINE_BYTES);
    const uint64_t each =
        mgi_min(mgi_min(wanted, (room - heads) / shape->destination_count), shape->slot_bytes) /
        MGI_GPU_LINE_BYTES * MGI_GPU_LINE_BYTES;
    return each >= FEWEST_BUFFER_BYTES && each >= 3 * row ? (uint32_t)each : 0;
}

static mgi_status_t find_occupancy(mgi_gpu_grid_t *grid, const mgi_transfer_t *transfer,
                                   uint32_t lanes_held)
{
    const mgi_gpu_ops_t *gpu = transfer->channel->config.comm->gpu;
    const uint32_t threads = (uint32_t)grid->launch.block_threads;
    const uint32_t limit = gpu->infos[grid->reservation.gpu].block_shared_bytes;
    grid->map = mgi_worker_map(&transfer->shape, lanes_held);
    const uint64_t min_stage = min_stage_bytes(threads, transfer->shape.row_bytes);
    uint64_t own_bytes = grid->map.bytes + min_stage;
    uint64_t total = grid->kernel.static_shared_bytes + mgi_grid_shared_offset(grid) + own_bytes;
    if (total > limit)
        return mgi_fail(MGI_ERR_REFUSED,
                        "a block needs %" PRIu64 " bytes of shared memory, %" PRIu64 " of them for "
                        "its %u lanes and wide rows, and GPU %d allows %u; lower shared_bytes, "
                        "block_threads or lanes, or raise sms",
                        total, own_bytes, lanes_held, grid->reservation.gpu, limit);
    const uint64_t wanted = total - min_stage + wanted_stage_bytes(grid, transfer->shape.row_bytes);
    const uint64_t more_stage =
        (mgi_max(mgi_min(wanted, fair_shared_bytes(grid, limit)), total) - total) / 16 * 16;
    own_bytes += more_stage;
    total += more_stage;
    grid->buffers_offset = (uint32_t)own_bytes;
    grid->buffer_bytes = choose_buffer_bytes(grid, transfer, limit - total);
    if (grid->buffer_bytes)
        total += transfer->shape.group_size * sizeof(mgi_write_buffer_t) +
                 (uint64_t)transfer->shape.destination_count * grid->buffer_bytes;
    grid->shared_bytes = (uint32_t)total - grid->kernel.static_shared_bytes;

    mgi_footprint_t *footprint = &grid->reservation.footprint;
    *footprint = (mgi_footprint_t){threads, grid->kernel.registers, (uint32_t)total, 0};
    mgi_status_t status = gpu->enter(grid->reservation.gpu);
    if (status != MGI_OK)
        return status;
    status = gpu->blocks_per_sm(&grid->kernel, threads, grid->shared_bytes, &footprint->per_sm);
    gpu->leave();
    if (status == MGI_OK && footprint->per_sm == 0)
        return mgi_fail(MGI_ERR_REFUSED,
                        "no block of %u threads with %u registers each fits on an SM; lower "
                        "block_threads",
                        threads, grid->kernel.registers);
    return status;
}

/* Fewer blocks hold more lanes, which takes shared memory, which can mean fewer blocks again. */
static mgi_status_t size_grid(mgi_grid_set_t *set, mgi_gpu_grid_t *grid,
                              const mgi_transfer_t *transfer, uint32_t free_sms)
{
    const uint32_t lanes = transfer->shape.lanes;
    for (uint32_t lanes_held = 1;;) {
        const mgi_status_t status = find_occupancy(grid, transfer, lanes_held);
        if (status != MGI_OK)
            return status;
        const uint32_t fewest = share_blocks(set, grid, lanes, free_sms);
        if (lanes_held * fewest >= lanes)
            return MGI_OK;
        lanes_held = (lanes + fewest - 1) / fewest;
    }
}

static mgi_status_t check_requested_sms(const mgi_gpu_grid_t *grid)
{
    for (uint32_t part = 0; part < grid->part_count; part++) {
        const uint64_t sms = requested_sms(grid, grid->parts[part]);
        if (sms > grid->reservation.gpu_sms)
            return mgi_fail(
                MGI_ERR_REFUSED,
                "endpoint %d asks for %" PRIu64 " SMs, and GPU %d has %u%s; lower sms",
                grid->parts[part]->endpoint, sms, grid->reservation.gpu, grid->reservation.gpu_sms,
                mgi_member_share(grid->parts[part])->has_mps ? " for this process under MPS" : "");
    }
    return MGI_OK;
}

mgi_status_t mgi_grid_set_admit(mgi_grid_set_t *set, const mgi_transfer_t *transfer)
{
    mgi_reservation_t *reservations[MGI_MAX_ENDPOINTS];
    uint32_t max_sms = 0;
    bool can_shrink = false;
    for (size_t i = 0; i < set->count; i++) {
        reservations[i] = &set->grids[i]->reservation;
        max_sms = reservations[i]->gpu_sms > max_sms ? reservations[i]->gpu_sms : max_sms;
        can_shrink |= find_demand(set, reservations[i]->gpu).unsized > 0;
        if (check_requested_sms(set->grids[i]) != MGI_OK)
            return MGI_ERR_REFUSED;
    }

    mgi_status_t status = MGI_AGAIN;
    for (uint32_t yielded = 0; status == MGI_AGAIN && yielded <= (can_shrink ? max_sms : 0);
         yielded++) {
        for (size_t i = 0; i < set->count; i++) {
            const uint32_t sms = set->grids[i]->part_count
                                     ? mgi_member_share(set->grids[i]->parts[0])->rank_sms
                                     : set->grids[i]->reservation.gpu_sms;
            status = size_grid(set, set->grids[i], transfer, sms > yielded ? sms - yielded : 0);
            if (status != MGI_OK)
                return status;
        }
        status = mgi_admission_admit(transfer->channel->config.comm->gpu, reservations, set->count);
    }
    return status == MGI_AGAIN ? MGI_ERR_REFUSED : status;
}

uint32_t mgi_grid_step_bytes(const mgi_grid_set_t *set, const mgi_gpu_grid_t *grid,
                             const mgi_transfer_t *transfer)
{
    uint64_t blocks = 0;
    for (size_t i = 0; i < set->count; i++)
        blocks += set->grids[i]->reservation.gpu == grid->reservation.gpu
                      ? set->grids[i]->reservation.blocks
                      : 0;
    const mgi_gpu_info_t *gpu = &transfer->channel->config.comm->gpu->infos[grid->reservation.gpu];
    /* Ranks that divide a GPU's SMs share its cache too, and `set` has only this rank's blocks. */
    const mgi_gpu_share_t *share = grid->part_count ? mgi_member_share(grid->parts[0]) : NULL;
    const uint64_t l2_bytes =
        share ? (uint64_t)gpu->l2_bytes * share->rank_sms / share->gpu_sms : gpu->l2_bytes;
    const uint64_t cached = l2_bytes / 12 * 5 / (blocks ? blocks : 1);
    const uint64_t fitting =
        (uint64_t)transfer->shape.slot_bytes * transfer->shape.destination_count / 8 * 7;
    if (grid->buffer_bytes)
        return grid->buffer_bytes * transfer->shape.destination_count / 10 * 9;
    return (uint32_t)(cached < fitting ? cached : fitting);
}
