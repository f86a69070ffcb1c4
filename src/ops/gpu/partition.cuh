/*
 * Counting parts, and scattering fixed-width columns. A block ranks a tile once. Then it takes one
 * column at a time: a coalesced load, a permutation in shared memory, and one run of stores a part.
 */
#ifndef MGI_OPS_GPU_PARTITION_CUH
#define MGI_OPS_GPU_PARTITION_CUH

#include "ops/gpu/ranking.cuh"

namespace mgi::ops
{

MGI_WORK uint32_t tiles_of(uint64_t rows)
{
    return uint32_t((rows + tile_rows - 1) / tile_rows);
}

/* Lanes add to copies of a part's sum, as many as there is room for. */
MGI_WORK void count_tile(const mgi_count_args_t &args, uint32_t tile, uint32_t copies,
                         uint64_t *sums)
{
    const uint64_t first = uint64_t{tile} * tile_rows;
    uint32_t ids[thread_rows];
    uint64_t lengths[thread_rows];
    load_ids(args.ids, first, rows_in_tile(args.count, tile), ids);
    if (args.runs.layout == MGI_LAYOUT_NONE) {
        EACH (r) {
            if (ids[r] < args.ids.parts)
                mgi_increment(&sums[ids[r] * copies + (threadIdx.x & (copies - 1))], true);
        }
        return;
    }
    uint32_t rows[thread_rows];
    EACH (r)
        rows[r] = first + own_row(r) < args.count ? mgi_rows_at(&args.rows, first + own_row(r))
                                                  : MGI_SKIPPED_ROW;
    EACH (r)
        lengths[r] = mgi_run_of_row(&args.runs, &args.rows, rows[r]).length;
    EACH (r) {
        if (ids[r] < args.ids.parts)
            mgi_add(&sums[ids[r] * copies + (threadIdx.x & (copies - 1))], lengths[r], true);
    }
}

/* A block takes a chunk's tiles in order, so its sums before a tile are that tile's starts. */
MGI_WORK void count(const mgi_count_args_t &args)
{
    __shared__ uint64_t sums[MGI_MOST_PARTS];
    const uint32_t parts = args.ids.parts, tiles = tiles_of(args.count);
    const uint32_t chunk_tiles = args.starts.chunk_tiles;
    uint32_t copies = args.runs.layout == MGI_LAYOUT_NONE ? 1 : 32;
    while (copies * parts > MGI_MOST_PARTS / 4 && copies > 1)
        copies /= 2;
    const auto save = [&](uint64_t *to) {
        __syncthreads();
        for (uint32_t part = threadIdx.x; part < parts; part += threads) {
            uint64_t sum = 0;
            for (uint32_t copy = 0; copy < copies; copy++)
                sum += sums[part * copies + copy];
            to[part] = sum;
        }
        __syncthreads();
    };
    for (uint32_t chunk = blockIdx.x; chunk * chunk_tiles < tiles; chunk += gridDim.x) {
        for (uint32_t i = threadIdx.x; i < copies * parts; i += threads)
            sums[i] = 0;
        for (uint32_t tile = chunk * chunk_tiles; tile < min((chunk + 1) * chunk_tiles, tiles);
             tile++) {
            save(args.starts.tiles + uint64_t{tile} * parts);
            count_tile(args, tile, copies, sums);
        }
        save(args.starts.chunks + chunk * parts);
    }
}

/* Turns each chunk's sums into its starts. A block takes a part. */
MGI_WORK void scan(const mgi_count_args_t &args)
{
    constexpr uint32_t each = MGI_MOST_CHUNKS / threads;
    const uint32_t parts = args.ids.parts;
    const uint32_t chunks = (tiles_of(args.count) - 1) / args.starts.chunk_tiles + 1;
    for (uint32_t part = blockIdx.x; part < parts; part += gridDim.x) {
        uint64_t *own = args.starts.chunks + threadIdx.x * each * parts + part;
        uint64_t sums[each], sum = 0, total;
        MGI_EACH_WORD (i, each) {
            sums[i] = sum;
            sum += threadIdx.x * each + i < chunks ? own[i * parts] : 0;
        }
        const uint64_t before = mgi_block_scan(sum, total);
        MGI_EACH_WORD (i, each) {
            if (threadIdx.x * each + i < chunks)
                own[i * parts] = before + sums[i];
        }
        if (threadIdx.x == 0)
            args.totals[part] = total;
    }
}

/* Brings bytes to the L2 cache, for a block that will soon want them. */
MGI_WORK void prefetch_bytes(const char *data, uint64_t bytes)
{
    for (uint64_t at = threadIdx.x * 128; at < bytes; at += threads * 128)
        mgi_prefetch(data + at);
}

struct Tile {
    const mgi_scatter_args_t &args;
    const Ranking ranking;
    uint64_t first;
    uint32_t kept;
    uint32_t places[thread_rows];

    __device__ __forceinline__ char *target(uint32_t column, uint32_t part) const
    {
        return args.targets ? reinterpret_cast<char *>(
                                  mgi_load(uint64_t, args.targets + column * args.ids.parts + part))
                            : args.columns[column].target;
    }

    template <class Value>
    __device__ __forceinline__ void permute(uint32_t column) const
    {
        const auto *from = reinterpret_cast<const Value *>(args.columns[column].data);
        auto *stage = reinterpret_cast<Value *>(ranking.rest);
        Value values[thread_rows];
        EACH (r) {
            values[r] = Value(first + own_row(r));
            if (from && places[r] != dropped)
                values[r] = __ldcs(from + first + own_row(r));
        }
        __syncthreads();
        EACH (r) {
            if (places[r] != dropped)
                stage[places[r]] = values[r];
        }
        __syncthreads();
        EACH (r) {
            const uint32_t place = r * threads + threadIdx.x;
            if (place < kept) {
                const uint32_t part = ranking.part_at[place];
                reinterpret_cast<Value *>(target(column, part))[place + ranking.shifts[part]] =
                    stage[place];
            }
        }
    }

    /* Values of any other width are wide enough to be read where they lie. */
    template <class Unit>
    __device__ __forceinline__ void copy_wide(uint32_t column, uint32_t split) const
    {
        auto *rows = reinterpret_cast<uint16_t *>(ranking.rest);
        __syncthreads();
        EACH (r) {
            if (places[r] != dropped)
                rows[places[r]] = uint16_t(own_row(r));
        }
        __syncthreads();
        const uint32_t units = args.columns[column].width / uint32_t(sizeof(Unit));
        const uint32_t start = split * threads + threadIdx.x, step = args.splits * threads;
        const auto *from = reinterpret_cast<const Unit *>(args.columns[column].data);
#pragma unroll 4
        for (uint32_t place = start / units, unit = start % units; place < kept;) {
            const uint32_t part = ranking.part_at[place];
            const uint64_t row = place + ranking.shifts[part];
            reinterpret_cast<Unit *>(target(column, part))[row * units + unit] =
                __ldg(from + (first + rows[place]) * units + unit);
            unit += step % units;
            place += step / units + (unit >= units);
            unit -= unit >= units ? units : 0;
        }
    }

    __device__ __forceinline__ void move(uint32_t column, uint32_t split) const
    {
        const uint32_t width = args.columns[column].width;
        const uint32_t unit = mgi_unit_for(uintptr_t(args.columns[column].data) | width);
        if (unit != width || width == 16) {
            if (unit == 16)
                copy_wide<uint4>(column, split);
            else if (unit == 8)
                copy_wide<uint2>(column, split);
            else if (unit == 4)
                copy_wide<uint32_t>(column, split);
            else
                copy_wide<uint8_t>(column, split);
        } else if (split == 0) {
            if (width == 8)
                permute<uint64_t>(column);
            else if (width == 4)
                permute<uint32_t>(column);
            else if (width == 2)
                permute<uint16_t>(column);
            else
                permute<uint8_t>(column);
        }
    }

    __device__ __forceinline__ void prefetch(uint32_t column, uint32_t rows) const
    {
        if (column < args.column_count && args.columns[column].width <= 16 &&
            args.columns[column].data)
            prefetch_bytes(args.columns[column].data + first * args.columns[column].width,
                           rows * args.columns[column].width);
    }
};

MGI_WORK void scatter(const mgi_scatter_args_t &args)
{
    Tile tile = {args, Ranking(args.ids.parts), 0, 0, {}};
    for (uint32_t item = blockIdx.x; item < tiles_of(args.count) * args.splits; item += gridDim.x) {
        const uint32_t number = item / args.splits, rows = rows_in_tile(args.count, number);
        tile.first = uint64_t{number} * tile_rows;
        if (args.ids.parts > 1)
            tile.prefetch(0, rows);
        tile.ranking.rank(args.ids, args.starts, number, rows, tile.places);
        tile.kept = tile.ranking.firsts[args.ids.parts];
#pragma unroll 1
        for (uint32_t column = 0; tile.kept && column < args.column_count; column++) {
            if (tile.kept > rows / 4)
                tile.prefetch(column + 1, rows);
            tile.move(column, item % args.splits);
        }
    }
}

} // namespace mgi::ops

#endif
