/*
 * Scattering strings, and the offsets of lists. Work is split by output position: a thread builds
 * one aligned 16-byte cell from whichever strings overlap it. So every store is whole, and long or
 * skewed strings need no special case.
 */
#ifndef MGI_OPS_GPU_RUNS_CUH
#define MGI_OPS_GPU_RUNS_CUH

#include "ops/gpu/partition.cuh"

namespace mgi::ops
{

constexpr uint32_t cell_bytes = 16;

/*
 * Counts the entries of `sorted` that are at most `value`. `size` is a power of 2, and the last
 * entry must be above `value`.
 */
template <uint32_t size, class Number>
MGI_WORK uint32_t count_up_to(const Number *sorted, Number value)
{
    const Number *at = sorted;
#pragma unroll
    for (uint32_t step = size / 2; step; step /= 2)
        at += at[step - 1] <= value ? step : 0;
    return uint32_t(at - sorted);
}

struct Cell {
    uint32_t words[4] = {};
    uint2 loaded[3] = {};

    /* Loads the cell's bytes from `from` on, at `address`. Only those before `to` may be read. */
    __device__ __forceinline__ void fill(uint64_t address, uint32_t from, uint32_t to, uint4 mask)
    {
        const uint32_t skipped = uint32_t(address % 8);
        const auto *aligned = reinterpret_cast<const uint2 *>(address - skipped);
        if (skipped + from < 8)
            loaded[0] = __ldg(aligned);
        if (skipped + from < 16 && skipped + to > 8)
            loaded[1] = __ldg(aligned + 1);
        if (skipped + to > 16)
            loaded[2] = __ldg(aligned + 2);
        const uint32_t masks[] = {mask.x, mask.y, mask.z, mask.w};
        uint32_t all[] = {loaded[0].x, loaded[0].y, loaded[1].x,
                          loaded[1].y, loaded[2].x, loaded[2].y};
        MGI_EACH_WORD (i, 5)
            all[i] = skipped >= 4 ? all[i + 1] : all[i];
        MGI_EACH_WORD (i, 4)
            words[i] = (words[i] & ~masks[i]) |
                       (__funnelshift_r(all[i], all[i + 1], skipped * 8) & masks[i]);
    }

    /* Bytes `first` to `end` - 1. A part's first and last cells are shared with its neighbours. */
    __device__ __forceinline__ void store(char *to, uint32_t first, uint32_t end) const
    {
        if (end - first == cell_bytes) {
            *reinterpret_cast<uint4 *>(to) = make_uint4(words[0], words[1], words[2], words[3]);
            return;
        }
        const uint32_t wanted = ((1U << end) - 1) >> first << first;
        MGI_EACH_WORD (i, cell_bytes) {
            if (wanted >> i & 1)
                to[i] = char(words[i / 4] >> i % 4 * 8);
        }
    }
};

/* An Offset holds the sum of a tile's lengths. */
template <class Offset>
struct RunsTile {
    /* Where one part of the tile goes. Places and byte positions are relative to the tile. */
    struct alignas(16) Part {
        char *ends;        /* For place 0. */
        uint64_t offset;   /* For position 0. */
        char *cells;       /* For cell 0. */
        Offset start, end; /* Of its bytes. */
        Offset position;   /* Of cell 0. */
        Offset cell_end;
    };
    static_assert(sizeof(Part) <= MGI_RUNS_PART_BYTES(sizeof(Offset)),
                  "the host sizes shared memory by it");

    const mgi_scatter_runs_args_t &args;
    const Ranking ranking;
    uint64_t *sources; /* By place: the address of its run's end. */
    uint4 *masks;      /* Entry i masks a cell's bytes from i on. The last is all zeros. */
    Offset *ends;      /* By place. The last mask makes ends[-1] read as 0. */
    Part *parts;

    __device__ __forceinline__ explicit RunsTile(const mgi_scatter_runs_args_t &given)
        : args(given), ranking(given.ids.parts)
    {
        sources = reinterpret_cast<uint64_t *>(ranking.rest);
        masks = reinterpret_cast<uint4 *>(sources + tile_rows);
        ends = reinterpret_cast<Offset *>(masks + cell_bytes + 1);
        parts = reinterpret_cast<Part *>(ends + tile_rows);
        for (uint32_t i = threadIdx.x; i < (cell_bytes + 1) * cell_bytes; i += threads)
            reinterpret_cast<uint8_t *>(masks)[i] = i % cell_bytes >= i / cell_bytes ? 0xff : 0;
    }

    __device__ __forceinline__ void load_runs(uint32_t tile, mgi_run_t *runs) const
    {
        const uint32_t count = rows_in_tile(args.count, tile), first = tile * tile_rows;
        uint32_t rows[thread_rows];
        EACH (r)
            rows[r] = own_row(r) >= count ? MGI_SKIPPED_ROW : args.rows.first + first + own_row(r);
        if (args.rows.index) {
            EACH (r)
                rows[r] =
                    own_row(r) < count ? __ldg(args.rows.index + first + own_row(r)) : rows[r];
        }
        if (!has_short_offsets(args.runs)) {
            EACH (r)
                runs[r] = mgi_run_of_row(&args.runs, &args.rows, rows[r]);
            return;
        }
        EACH (r) {
            const uint32_t *offsets = reinterpret_cast<const uint32_t *>(args.runs.data) + rows[r];
            const uint32_t start = rows[r] < MGI_SKIPPED_ROW ? __ldg(offsets) : 0;
            const uint32_t end = rows[r] < MGI_SKIPPED_ROW ? __ldg(offsets + 1) : 0;
            runs[r] = {reinterpret_cast<const char *>(uintptr_t(args.runs.bytes) + start),
                       end - start};
        }
    }

    __device__ __forceinline__ void measure(uint32_t tile) const
    {
        const uint32_t count = rows_in_tile(args.count, tile);
        uint32_t places[thread_rows];
        mgi_run_t runs[thread_rows];
        if (args.ids.parts > 1)
            prefetch_bytes(args.runs.data + uint64_t{tile} * tile_rows * args.runs.width,
                           count * args.runs.width);
        ranking.rank(args.ids, args.row_starts, tile, count, places);
        load_runs(tile, runs);
        EACH (r) {
            if (places[r] == dropped)
                continue;
            sources[places[r]] = uintptr_t(runs[r].data) + runs[r].length;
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
        const Offset before = tile_scan(sum, total);
        EACH (r)
            own.sums[r] += before;
        reinterpret_cast<Own *>(ends)[threadIdx.x] = own;
        __syncthreads();
    }

    /* `known` is where the thread's first part starts among all of that part's bytes. */
    __device__ __forceinline__ void place_parts(uint32_t tile, uint64_t known) const
    {
        const OwnParts own(args.ids.parts);
        Offset sum = 0;
        for (uint32_t i = own.first; i < own.end; i++) {
            const mgi_runs_target_t to = args.targets ? args.targets[i] : args.target;
            const uint64_t offset =
                i == own.first ? known : start_of(args.run_starts, args.ids.parts, tile, i);
            const uint32_t first = ranking.firsts[i];
            const uint32_t skipped = uint32_t((uintptr_t(to.bytes) + offset) % cell_bytes);
            const Offset start = (ends - 1)[first], end = (ends - 1)[ranking.firsts[i + 1]];
            const uint64_t row = uint64_t{first + ranking.shifts[i]} - first;
            parts[i] = {reinterpret_cast<char *>(uintptr_t(to.ends) + row * args.end_width),
                        to.first_offset + offset - start,
                        reinterpret_cast<char *>(uintptr_t(to.bytes) + offset - skipped),
                        start,
                        end,
                        start - skipped,
                        end > start ? (skipped + end - start + cell_bytes - 1) / cell_bytes : 0};
            sum += parts[i].cell_end;
        }
        Offset before = parts_scan(args.ids.parts, sum);
        for (uint32_t i = own.first; i < own.end; i++) {
            parts[i].cells =
                reinterpret_cast<char *>(uintptr_t(parts[i].cells) - uint64_t{before} * cell_bytes);
            parts[i].position -= before * cell_bytes;
            parts[i].cell_end = before += parts[i].cell_end;
        }
        __syncthreads();
    }

    __device__ __forceinline__ void write_ends() const
    {
        const uint32_t kept = ranking.firsts[args.ids.parts];
        EACH (r) {
            const uint32_t place = r * threads + threadIdx.x;
            if (place >= kept)
                continue;
            const Part &part = parts[args.ids.parts > 1 ? ranking.part_at[place] : 0];
            const uint64_t address = uintptr_t(part.ends), end = part.offset + ends[place];
            if (args.end_width == 8)
                *reinterpret_cast<uint64_t *>(address + place * 8) = end;
            else
                *reinterpret_cast<uint32_t *>(address + place * 4) = uint32_t(end);
        }
    }

    /* `part` is at or before the cell's. */
    __device__ __forceinline__ void write_cell(Offset number, uint32_t &part) const
    {
        for (uint32_t last = args.ids.parts - 1; parts[part].cell_end <= number;) {
            const uint32_t middle = (part + 1 + last) / 2;
            if (parts[middle].cell_end <= number)
                part = middle + 1;
            else if (middle == part + 1)
                part = middle;
            else
                last = middle;
        }
        const Part &own = parts[part];
        Offset at = own.position + number * cell_bytes;
        const uint32_t first = own.start - at < cell_bytes ? uint32_t(own.start - at) : 0;
        const uint32_t end = own.end - at < cell_bytes ? uint32_t(own.end - at) : cell_bytes;
        at += first;

        Cell cell;
#pragma unroll 1
        for (uint32_t filled = first, place = count_up_to<tile_rows>(ends, at); filled < end;
             place++) {
            Offset rest = ends[place] - at;
            if (rest == 0) {
                place = count_up_to<tile_rows>(ends, at);
                rest = ends[place] - at;
            }
            const uint32_t bytes = rest < end - filled ? uint32_t(rest) : end - filled;
            cell.fill(sources[place] - rest - filled, filled, filled + bytes, masks[filled]);
            filled += bytes;
            at += bytes;
        }
        cell.store(reinterpret_cast<char *>(uintptr_t(own.cells) + uint64_t{number} * cell_bytes),
                   first, end);
    }

    __device__ __forceinline__ void write_bytes(uint32_t split) const
    {
        const Offset cells = parts[args.ids.parts - 1].cell_end;
        uint32_t part = 0;
#pragma unroll 1
        for (Offset cell = split * threads + threadIdx.x; cell - mgi_lane() < cells;
             cell += args.splits * threads) {
            if (cell < cells)
                write_cell(cell, part);
            __syncwarp();
        }
    }
};

template <class Offset>
MGI_WORK void scatter_runs(const mgi_scatter_runs_args_t &args)
{
    const RunsTile<Offset> tile(args);
    const OwnParts own(args.ids.parts);
    for (uint32_t item = blockIdx.x; item < tiles_of(args.count) * args.splits; item += gridDim.x) {
        const uint32_t number = item / args.splits, split = item % args.splits;
        const uint64_t known =
            own.first < own.end ? start_of(args.run_starts, args.ids.parts, number, own.first) : 0;
        tile.measure(number);
        tile.place_parts(number, known);
        if (split == 0)
            tile.write_ends();
        if (args.has_bytes)
            tile.write_bytes(split);
    }
}

} // namespace mgi::ops

#endif
