/* Sorting a tile's rows by part, stably. A warp has consecutive rows, 32 at a time. */
#ifndef MGI_OPS_GPU_RANKING_CUH
#define MGI_OPS_GPU_RANKING_CUH

#include "ops/kernels/partition.h"

namespace mgi::ops
{

constexpr uint32_t threads = MGI_TILE_THREADS, warps = threads / 32, tile_rows = MGI_TILE_ROWS;
constexpr uint32_t thread_rows = tile_rows / threads;
constexpr uint32_t dropped = 0xffff;

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a variable
#define EACH(r) MGI_UNROLL for (uint32_t r = 0; r < thread_rows; r++)

/* Returns the thread's r-th row within the tile. */
MGI_WORK uint32_t own_row(uint32_t r)
{
    return (threadIdx.x - mgi_lane()) * thread_rows + r * 32 + mgi_lane();
}

MGI_WORK uint32_t rows_in_tile(uint64_t count, uint64_t tile)
{
    return count - tile * tile_rows < tile_rows ? uint32_t(count - tile * tile_rows) : tile_rows;
}

MGI_WORK bool has_short_offsets(const mgi_values_t &runs)
{
    return runs.layout == MGI_LAYOUT_OFFSETS && runs.width == 4;
}

MGI_WORK void load_ids_as(uint32_t source, const mgi_ids_t &ids, uint64_t first, uint32_t rows,
                          uint32_t own_first, uint32_t *own)
{
    EACH (r)
        own[r] = own_first + r * 32 < rows ? mgi_id_as(source, &ids, first + own_first + r * 32)
                                           : dropped;
}

/* Loads the ids of every 32nd row from `own_first` on, among `rows` that start at `first`. */
MGI_WORK void load_ids(const mgi_ids_t &ids, uint64_t first, uint32_t rows, uint32_t own_first,
                       uint32_t *own)
{
    if (ids.source == MGI_IDS_BYTES) {
        load_ids_as(MGI_IDS_BYTES, ids, first, rows, own_first, own);
    } else if (ids.source == MGI_IDS_SHORTS) {
        load_ids_as(MGI_IDS_SHORTS, ids, first, rows, own_first, own);
    } else if (ids.source == MGI_IDS_RANGE) {
        load_ids_as(MGI_IDS_RANGE, ids, first, rows, own_first, own);
    } else if (ids.source == MGI_IDS_DIGIT) {
        load_ids_as(MGI_IDS_DIGIT, ids, first, rows, own_first, own);
    } else if (!mgi_ids_are_all(&ids)) {
        load_ids_as(MGI_IDS_FILTER, ids, first, rows, own_first, own);
    } else {
        EACH (r)
            own[r] = own_first + r * 32 < rows ? 0 : dropped;
    }
}

MGI_WORK uint64_t start_of(const mgi_starts_t &starts, uint32_t parts, uint32_t tile, uint32_t part)
{
    return mgi_load(uint64_t, starts.tiles + uint64_t{tile} * parts + part) +
           mgi_load(uint64_t,
                    starts.chunks + uint64_t{part} * starts.chunk_count + tile / MGI_CHUNK_TILES);
}

/* The parts that a thread takes in a scan over them. */
struct OwnParts {
    uint32_t first, end;
    __device__ __forceinline__ explicit OwnParts(uint32_t parts)
    {
        const uint32_t each = (parts + threads - 1) / threads;
        first = min(threadIdx.x * each, parts);
        end = min(first + each, parts);
    }
};

template <class Number>
MGI_WORK Number tile_scan(Number own, Number &total)
{
    return mgi_block_scan<warps>(own, total);
}

/*
 * An exclusive prefix sum over the threads that have parts. With up to 32 parts it needs no
 * barrier.
 */
template <class Number>
MGI_WORK Number parts_scan(uint32_t parts, Number own)
{
    Number total;
    return parts > 32 ? tile_scan(own, total) : threadIdx.x < 32 ? mgi_warp_scan(own) - own : 0;
}

/*
 * Lies at the start of the block's shared memory. A *place* is a row's position in the sorted tile.
 */
struct Ranking {
    uint16_t *part_at; /* By place, if there are several parts. */
    uint32_t *firsts;  /* By part: its first place; then the number of places. */
    uint32_t *shifts;  /* By part: from a place to its row among all of the part's. */
    char *rest;        /* Free again once rank() has returned. */

    __device__ __forceinline__ explicit Ranking(uint32_t parts)
    {
        char *memory = mgi_shared_memory();
        part_at = reinterpret_cast<uint16_t *>(memory);
        firsts = reinterpret_cast<uint32_t *>(part_at + tile_rows);
        shifts = firsts + parts + 1;
        rest = memory + mgi_ranking_bytes(parts);
    }

    /*
     * Sets `places` to the number of earlier rows of the warp with the same id, and updates
     * `counts`.
     */
    static __device__ __forceinline__ void rank_in_warp(uint32_t parts, const uint32_t *ids,
                                                        uint16_t *counts, uint32_t *places)
    {
        uint32_t peers[thread_rows];
        EACH (r)
            peers[r] = __ballot_sync(whole_warp, ids[r] < parts);
#pragma unroll 1
        for (uint32_t bit = 1; bit < parts; bit *= 2) {
            EACH (r) {
                const uint32_t set = __ballot_sync(whole_warp, ids[r] & bit);
                peers[r] &= ids[r] & bit ? set : ~set;
            }
        }
        EACH (r) {
            const uint32_t before = __popc(peers[r] & ((1U << mgi_lane()) - 1));
            const uint32_t earlier = ids[r] < parts ? counts[ids[r]] : 0;
            __syncwarp();
            if (ids[r] < parts && before == 0)
                counts[ids[r]] = uint16_t(earlier + __popc(peers[r]));
            __syncwarp();
            places[r] = earlier + before;
        }
    }

    __device__ __forceinline__ void keep_order(uint32_t tile, uint32_t rows, uint32_t *places) const
    {
        EACH (r)
            places[r] = own_row(r) < rows ? own_row(r) : dropped;
        __syncthreads();
        if (threadIdx.x == 0) {
            firsts[0] = 0;
            firsts[1] = rows;
            shifts[0] = tile * tile_rows;
        }
        __syncthreads();
    }

    /*
     * Sets the place of each of the thread's rows, or `dropped`. It begins and ends with a barrier.
     */
    __device__ __forceinline__ void rank(const mgi_ids_t &given, const mgi_starts_t &starts,
                                         uint32_t tile, uint32_t rows, uint32_t *places) const
    {
        const uint32_t parts = given.parts;
        if (mgi_ids_are_all(&given)) {
            keep_order(tile, rows, places);
            return;
        }
        const OwnParts own(parts);
        uint32_t ids[thread_rows], sum = 0;
        auto *all = reinterpret_cast<uint16_t *>(rest), *counts = all + threadIdx.x / 32 * parts;
        load_ids(given, uint64_t{tile} * tile_rows, rows, own_row(0), ids);
        const uint32_t start = own.first < own.end ? start_of(starts, parts, tile, own.first) : 0;
        __syncthreads();
        for (uint32_t part = mgi_lane(); part < parts; part += 32)
            counts[part] = 0;
        __syncwarp();
        rank_in_warp(parts, ids, counts, places);
        __syncthreads();

        for (uint32_t part = own.first; part < own.end; part++) {
            firsts[part] = sum;
            for (uint32_t warp = 0; warp < warps; warp++) {
                const uint32_t count = all[warp * parts + part];
                all[warp * parts + part] = uint16_t(sum - firsts[part]);
                sum += count;
            }
        }
        const uint32_t before = parts_scan(parts, sum);
        for (uint32_t part = own.first; part < own.end; part++) {
            firsts[part] += before;
            shifts[part] =
                (part == own.first ? start : start_of(starts, parts, tile, part)) - firsts[part];
        }
        if (own.first < own.end && own.end == parts)
            firsts[parts] = before + sum;
        __syncthreads();
        EACH (r) {
            places[r] = ids[r] < parts ? firsts[ids[r]] + counts[ids[r]] + places[r] : dropped;
            if (places[r] != dropped && parts > 1)
                part_at[places[r]] = uint16_t(ids[r]);
        }
        __syncthreads();
    }
};

} // namespace mgi::ops

#endif
