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

enum class Counted { rows, short_offsets, short_runs, long_runs };

/* Adds 32 * `thread_rows` rows to the warp's sums. Each lane may have its own copy of them. */
template <Counted what>
MGI_WORK void count_rows(const mgi_count_args_t &args, uint64_t first, uint32_t rows,
                         uint32_t copies, uint64_t *sums)
{
    uint32_t ids[thread_rows], sources[thread_rows];
    uint64_t lengths[thread_rows];
    load_ids(args.ids, first, rows, mgi_lane(), ids);
    if (what == Counted::short_offsets) {
        const uint32_t *offsets =
            reinterpret_cast<const uint32_t *>(args.runs.data) + args.rows.first;
        EACH (r)
            sources[r] = r * 32 + mgi_lane() >= rows ? MGI_NO_ROW
                         : args.rows.index
                             ? mgi_load(uint32_t, args.rows.index + first + r * 32 + mgi_lane())
                             : uint32_t(first) + r * 32 + mgi_lane();
        EACH (r)
            lengths[r] = sources[r] == MGI_NO_ROW
                             ? 0
                             : __ldg(offsets + sources[r] + 1) - __ldg(offsets + sources[r]);
    } else if (what != Counted::rows) {
        EACH (r)
            sources[r] = r * 32 + mgi_lane() < rows
                             ? mgi_rows_at(&args.rows, first + r * 32 + mgi_lane())
                             : MGI_SKIPPED_ROW;
        EACH (r)
            lengths[r] = mgi_run_of_row(&args.runs, &args.rows, sources[r]).length;
    }
    EACH (r) {
        uint64_t *sum = &sums[ids[r] * copies + (mgi_lane() & (copies - 1))];
        if (ids[r] >= args.ids.parts)
            continue;
        if (what == Counted::rows)
            mgi_increment(sum, true);
        else if (what == Counted::long_runs)
            mgi_add(sum, lengths[r], true);
        else
            atomicAdd(reinterpret_cast<uint32_t *>(mgi_atomic_address(sum, true)),
                      uint32_t(lengths[r]));
    }
}

template <Counted what>
MGI_WORK void count_tile(const mgi_count_args_t &args, uint32_t tile, uint32_t copies,
                         uint64_t *sums)
{
    const uint32_t rows = rows_in_tile(args.count, tile);
#pragma unroll 1
    for (uint32_t done = 0; done < rows; done += 32 * thread_rows)
        count_rows<what>(args, uint64_t{tile} * tile_rows + done, rows - done, copies, sums);
}

/* Turns each chunk's sums into its starts. */
MGI_WORK void scan(const mgi_count_args_t &args, uint32_t first_part, uint32_t step)
{
    const uint32_t chunks = args.starts.chunk_count;
    for (uint32_t part = first_part; part < args.ids.parts; part += step) {
        uint64_t *all = args.starts.chunks + uint64_t{part} * chunks, end = 0;
        for (uint32_t done = 0; done < chunks; done += tile_rows) {
            const uint32_t first = done + threadIdx.x * thread_rows;
            uint64_t sums[thread_rows], sum = 0, total;
            EACH (r) {
                sums[r] = sum;
                sum += first + r < chunks ? mgi_load_word(all + first + r, false) : 0;
            }
            const uint64_t before = end + tile_scan(sum, total);
            EACH (r) {
                if (first + r < chunks)
                    all[first + r] = before + sums[r];
            }
            end += total;
        }
        if (threadIdx.x == 0)
            args.totals[part] = end;
    }
}

/* Whether every other block has finished counting, with its stores visible. */
MGI_WORK bool is_last_block(uint32_t *ticket)
{
    __shared__ bool is_last;
    __syncthreads();
    if (threadIdx.x == 0) {
        mgi_fence();
        is_last = atomicAdd(ticket, 1U) == gridDim.x - 1;
        if (is_last)
            *ticket = 0;
        mgi_fence();
    }
    __syncthreads();
    return is_last;
}

/* A block takes a chunk, and each of its warps a tile. */
MGI_WORK void count(const mgi_count_args_t &args)
{
    const uint32_t parts = args.ids.parts, tiles = tiles_of(args.count);
    const uint32_t copies = mgi_count_copies(parts), words = copies * parts;
    auto *all = reinterpret_cast<uint64_t *>(mgi_shared_memory());
    uint64_t *sums = all + threadIdx.x / 32 * words;
    for (uint32_t chunk = blockIdx.x; chunk * MGI_CHUNK_TILES < tiles; chunk += gridDim.x) {
        const uint32_t tile = chunk * MGI_CHUNK_TILES + threadIdx.x / 32;
        for (uint32_t i = mgi_lane(); i < words; i += 32)
            sums[i] = 0;
        __syncwarp();
        if (tile < tiles && args.runs.layout == MGI_LAYOUT_NONE)
            count_tile<Counted::rows>(args, tile, copies, sums);
        else if (tile < tiles && args.longest > UINT32_MAX / tile_rows)
            count_tile<Counted::long_runs>(args, tile, copies, sums);
        else if (tile < tiles && has_short_offsets(args.runs))
            count_tile<Counted::short_offsets>(args, tile, copies, sums);
        else if (tile < tiles)
            count_tile<Counted::short_runs>(args, tile, copies, sums);
        __syncwarp();
        for (uint32_t i = 0; copies > 1 && i < words; i += 32) {
            uint64_t sum = i + mgi_lane() < words ? sums[i + mgi_lane()] : 0;
            for (uint32_t distance = 1; distance < copies; distance *= 2)
                sum += __shfl_xor_sync(whole_warp, sum, int(distance));
            if (i + mgi_lane() < words)
                sums[i + mgi_lane()] = sum;
        }
        __syncthreads();
        for (uint32_t part = threadIdx.x; part < parts; part += threads) {
            uint64_t sum = 0;
            for (uint32_t warp = 0; warp < MGI_CHUNK_TILES; warp++) {
                args.starts.tiles[(uint64_t{chunk} * MGI_CHUNK_TILES + warp) * parts + part] = sum;
                sum += all[warp * words + part * copies];
            }
            args.starts.chunks[uint64_t{part} * args.starts.chunk_count + chunk] = sum;
        }
        __syncthreads();
    }
    if (args.scans && (gridDim.x == 1 || is_last_block(args.ticket)))
        scan(args, 0, 1);
}

/* Prefetches bytes into the L2 cache. */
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

    __device__ __forceinline__ uint32_t part_at(uint32_t place) const
    {
        return args.ids.parts > 1 ? ranking.part_at[place] : 0;
    }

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
                const uint32_t part = part_at(place);
                reinterpret_cast<Value *>(target(column, part))[place + ranking.shifts[part]] =
                    stage[place];
            }
        }
    }

    /* Values of any other width are wide enough to be read in place, without staging. */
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
            const uint32_t part = part_at(place);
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
