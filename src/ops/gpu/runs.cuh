/*
 * Scattering strings, and the offsets of lists. Bytes are shared out by where they go: a thread
 * makes one aligned cell of 16 bytes from whichever strings lie in it. So every store is whole, and
 * long or skewed strings need no case of their own.
 */
#ifndef MGI_OPS_GPU_RUNS_CUH
#define MGI_OPS_GPU_RUNS_CUH

#include "ops/gpu/partition.cuh"

namespace mgi::ops
{

constexpr uint32_t cell_bytes = 16;

/* The first of `first` to `end` - 1 whose entry is above `value`; there is one. */
template <class Number>
MGI_WORK uint32_t first_above(const Number *sorted, uint32_t first, uint32_t end, Number value)
{
#pragma unroll 1
    for (uint32_t last = end - 1; first < last;) {
        const uint32_t middle = (first + last) / 2;
        if (sorted[middle] > value)
            last = middle;
        else
            first = middle + 1;
    }
    return first;
}

/* Sets a cell's bytes from `from` on to those at `address`, of which only those before `to` exist.
 */
MGI_WORK void fill_cell(uint32_t *cell, uint64_t address, uint32_t from, uint32_t to)
{
    const uint32_t skipped = uint32_t(address % 8);
    const auto *aligned = reinterpret_cast<const uint2 *>(address - skipped);
    uint32_t words[6];
    MGI_EACH_WORD (i, 3) {
        uint2 pair = make_uint2(0, 0);
        if (skipped + from < 8 * i + 8 && skipped + to > 8 * i)
            pair = __ldg(aligned + i);
        words[2 * i] = pair.x;
        words[2 * i + 1] = pair.y;
    }
    MGI_EACH_WORD (i, 5)
        words[i] = skipped >= 4 ? words[i + 1] : words[i];
    MGI_EACH_WORD (i, 4) {
        const uint32_t word = __funnelshift_r(words[i], words[i + 1], skipped * 8);
        const uint32_t mask = uint32_t(~uint64_t{0} << min(max(from, 4 * i) - 4 * i, 4U) * 8);
        cell[i] = (cell[i] & ~mask) | (word & mask);
    }
}

MGI_WORK void store_cell(char *to, const uint32_t *cell, uint32_t first, uint32_t end)
{
    if (end - first == cell_bytes) {
        *reinterpret_cast<uint4 *>(to) = make_uint4(cell[0], cell[1], cell[2], cell[3]);
        return;
    }
    MGI_EACH_WORD (i, cell_bytes) {
        if (i >= first && i < end)
            to[i] = char(cell[i / 4] >> i % 4 * 8);
    }
}

/* An Offset holds the sum of a tile's lengths. */
template <class Offset>
struct RunsTile {
    const mgi_scatter_runs_args_t &args;
    const Ranking ranking;
    uint64_t *sources; /* By place: its run's address, less its start. */
    Offset *ends;      /* By place; a 0 comes before them. */
    uint64_t *targets; /* By part: first its offset, then its address, less its start. */
    Offset *cell_ends; /* By part. */

    __device__ __forceinline__ explicit RunsTile(const mgi_scatter_runs_args_t &given)
        : args(given), ranking(given.ids.parts)
    {
        sources = reinterpret_cast<uint64_t *>(ranking.rest);
        ends = reinterpret_cast<Offset *>(ranking.rest + tile_rows * 8 + 16);
        targets = reinterpret_cast<uint64_t *>(ends + tile_rows);
        cell_ends = reinterpret_cast<Offset *>(targets + args.ids.parts);
    }

    __device__ __forceinline__ Offset start(uint32_t place) const { return (ends - 1)[place]; }

    __device__ __forceinline__ mgi_runs_target_t target(uint32_t part) const
    {
        return args.targets ? args.targets[part] : args.target;
    }

    __device__ __forceinline__ void measure(uint32_t tile) const
    {
        const uint32_t count = rows_in_tile(args.count, tile);
        uint32_t places[thread_rows], rows[thread_rows];
        EACH (r)
            rows[r] = own_row(r) < count
                          ? mgi_rows_at(&args.rows, uint64_t{tile} * tile_rows + own_row(r))
                          : MGI_SKIPPED_ROW;
        if (args.runs.layout == MGI_LAYOUT_OFFSETS && !args.rows.index)
            prefetch_bytes(args.runs.data +
                               (args.rows.first + uint64_t{tile} * tile_rows) * args.runs.width,
                           count * args.runs.width);
        ranking.rank(args.ids, args.row_starts, tile, count, places);
        mgi_run_t runs[thread_rows];
        EACH (r)
            runs[r] = mgi_run_of_row(&args.runs, &args.rows,
                                     places[r] == dropped ? MGI_SKIPPED_ROW : rows[r]);
        EACH (r) {
            if (places[r] == dropped)
                continue;
            sources[places[r]] = uintptr_t(runs[r].data);
            ends[places[r]] = Offset(runs[r].length);
            if (args.has_bytes && runs[r].length)
                mgi_prefetch(runs[r].data);
        }
        __syncthreads();

        struct alignas(16) Own {
            Offset sums[thread_rows];
        } own = reinterpret_cast<Own *>(ends)[threadIdx.x];
        const uint32_t kept = ranking.firsts[args.ids.parts];
        Offset sum = 0, total;
        EACH (r)
            own.sums[r] = sum += threadIdx.x * thread_rows + r < kept ? own.sums[r] : 0;
        const Offset before = mgi_block_scan(sum, total);
        EACH (r)
            own.sums[r] += before;
        reinterpret_cast<Own *>(ends)[threadIdx.x] = own;
        if (threadIdx.x == 0)
            ends[-1] = 0;
        __syncthreads();
    }

    /* Sets `targets` to offsets within each part, and gives the number of cells. */
    __device__ __forceinline__ Offset place_parts(uint32_t tile) const
    {
        const OwnParts own(args.ids.parts);
        Offset sum = 0, total;
        for (uint32_t part = own.first; part < own.end; part++) {
            const uint64_t offset = start_of(args.run_starts, args.ids.parts, tile, part);
            const Offset first = start(ranking.firsts[part]);
            const Offset bytes = start(ranking.firsts[part + 1]) - first;
            const uint32_t skipped =
                uint32_t((uintptr_t(target(part).bytes) + offset) % cell_bytes);
            targets[part] = offset - first;
            cell_ends[part] = sum += bytes ? (skipped + bytes + cell_bytes - 1) / cell_bytes : 0;
        }
        const Offset before = mgi_block_scan(sum, total);
        for (uint32_t part = own.first; part < own.end; part++)
            cell_ends[part] += before;
        return total;
    }

    __device__ __forceinline__ void write_ends(bool stores) const
    {
        const uint32_t kept = ranking.firsts[args.ids.parts];
        EACH (r) {
            const uint32_t place = r * threads + threadIdx.x;
            if (place >= kept)
                continue;
            const uint32_t part = ranking.part_at[place];
            const mgi_runs_target_t to = target(part);
            const uint64_t end = to.first_offset + targets[part] + ends[place];
            sources[place] -= start(place);
            if (stores)
                mgi_integer_put(to.ends, args.end_width == 8 ? 8 : 4, place + ranking.shifts[part],
                                end);
        }
    }

    __device__ __forceinline__ void write_cell(Offset number) const
    {
        const uint32_t part = first_above(cell_ends, 0, args.ids.parts, number);
        const uint32_t last = ranking.firsts[part + 1];
        const Offset part_start = start(ranking.firsts[part]);
        const Offset own = number - (part ? cell_ends[part - 1] : 0);
        const uint64_t address = uintptr_t(target(part).bytes) + targets[part] + part_start;
        const uint32_t first = own ? 0 : uint32_t(address % cell_bytes);
        Offset at = own ? part_start + own * cell_bytes - Offset(address % cell_bytes) : part_start;
        const Offset left = start(last) - at;
        const uint32_t end = left < cell_bytes - first ? first + uint32_t(left) : cell_bytes;

        uint32_t cell[4] = {}, place = first_above(ends, ranking.firsts[part], last, at);
#pragma unroll 1
        for (uint32_t filled = first;;) {
            const Offset rest = ends[place] - at;
            const uint32_t bytes = rest < end - filled ? uint32_t(rest) : end - filled;
            fill_cell(cell, sources[place] + at - filled, filled, filled + bytes);
            filled += bytes;
            at += bytes;
            if (filled == end)
                break;
            place = ends[place + 1] > at ? place + 1 : first_above(ends, place + 1, last, at);
        }
        store_cell(reinterpret_cast<char *>(address / cell_bytes * cell_bytes) +
                       uint64_t{own} * cell_bytes,
                   cell, first, end);
    }
};

template <class Offset>
MGI_WORK void scatter_runs(const mgi_scatter_runs_args_t &args)
{
    const RunsTile<Offset> tile(args);
    for (uint32_t item = blockIdx.x; item < tiles_of(args.count) * args.splits; item += gridDim.x) {
        const uint32_t split = item % args.splits;
        tile.measure(item / args.splits);
        const Offset cells = tile.place_parts(item / args.splits);
        tile.write_ends(split == 0);
        __syncthreads();
#pragma unroll 1
        for (Offset cell = split * threads + threadIdx.x; args.has_bytes && cell < cells;
             cell += args.splits * threads)
            tile.write_cell(cell);
    }
}

} // namespace mgi::ops

#endif
