/*
 * Draining bins into a table of groups that has segments. Atomics in shared memory are several
 * times faster than in the cache, so each chunk of a bin is sorted by segment, in place; a block
 * then takes one segment into its shared memory, and gathers its rows from every chunk.
 */
#ifndef MGI_OPS_GPU_SEGMENTS_CUH
#define MGI_OPS_GPU_SEGMENTS_CUH

#include "ops/gpu/bins.cuh"

namespace mgi::ops
{

template <class Row>
class SegmentDrain
{
public:
    /*
     * A bin's chunks have their tickets before the segments of the bin before, so that sorting and
     * summing overlap. A block waits only for earlier tickets, whose blocks are running.
     */
    static MGI_WORK void run()
    {
        __shared__ uint32_t ticket;
        /*
         * Whole warps write both of these. Given two branches in a row that only thread 0 takes,
         * ptxas 13.0 let that thread reach the barrier apart from its warp.
         */
        const uint32_t blocks = uint32_t(job()->counters->binning_blocks);
        const uint32_t room = region_rows(job()->bins, blocks);
        const uint32_t pieces = (room + chunk_rows - 1) / chunk_rows;
        layout() = {room, pieces, pieces * blocks};
        for (;;) {
            if (threadIdx.x < 32)
                ticket = __shfl_sync(whole_warp, draw_ticket(job()), 0);
            __syncthreads();
            const uint32_t bin = ticket / (chunks() + segments());
            const uint32_t item = ticket % (chunks() + segments());
            if (bin > job()->bins.count)
                return;
            if (item < chunks() && bin < job()->bins.count)
                sort(bin, item);
            else if (item >= chunks() && bin > 0)
                sum(bin - 1, item - chunks());
            __syncthreads();
        }
    }

private:
    static constexpr uint32_t threads = MGI_SEGMENT_THREADS, warps = threads / 32;
    static constexpr uint32_t chunk_rows = MGI_CHUNK_BYTES / sizeof(Row);

    /* In shared memory, where it takes no registers. */
    struct Layout {
        uint32_t region_rows, region_chunks, bin_chunks;
    };

    static MGI_WORK Layout &layout()
    {
        __shared__ Layout instance;
        return instance;
    }

    /* Room for a chunk, or for a segment. */
    static MGI_WORK uint4 *area()
    {
        return reinterpret_cast<uint4 *>(job()) + (job()->bytes + 15) / 16;
    }

    static MGI_WORK mgi_job_t *job() { return own_job(); }
    static MGI_WORK uint32_t chunks() { return layout().bin_chunks; }
    static MGI_WORK uint32_t segments() { return job()->bins.segments; }

    static MGI_WORK uint32_t region_of(uint32_t bin, uint32_t chunk)
    {
        return chunk / layout().region_chunks * job()->bins.count + bin;
    }

    static MGI_WORK Row *rows_of(uint32_t bin, uint32_t chunk)
    {
        return reinterpret_cast<Row *>(job()->bins.rows) +
               uint64_t{region_of(bin, chunk)} * layout().region_rows +
               chunk % layout().region_chunks * chunk_rows;
    }

    /* Where each segment's rows end in the chunk. */
    static MGI_WORK uint16_t *ends_of(uint32_t bin, uint32_t chunk)
    {
        return job()->bins.ends + (uint64_t{bin} * chunks() + chunk) * segments();
    }

    static MGI_WORK Row load(const Row *row)
    {
        return detail::load_row<Row, uint4>(row, [](const uint4 *it) { return __ldcg(it); });
    }

    /* Gives each thread the sum of `value` over those before it. */
    static MGI_WORK uint32_t sum_before(uint32_t value)
    {
        __shared__ uint32_t totals[warps];
        const uint32_t own = detail::warp_inclusive_sum(value);
        if (lane() == 31)
            totals[threadIdx.x / 32] = own;
        __syncthreads();
        const uint32_t before = lane() < threadIdx.x / 32 ? totals[lane()] : 0;
        return __shfl_sync(whole_warp, detail::warp_inclusive_sum(before), 31) + own - value;
    }

    static MGI_WORK void sort(uint32_t bin, uint32_t chunk)
    {
        constexpr int N = chunk_rows / threads;
        __shared__ uint32_t starts[threads];
        const uint32_t filled = __ldg(job()->bins.counts + region_of(bin, chunk));
        const uint32_t count =
            min(filled - min(filled, chunk % layout().region_chunks * chunk_rows), chunk_rows);
        const uint32_t has = (1U << (count + threads - 1 - threadIdx.x) / threads) - 1;
        Row *own = rows_of(bin, chunk) + threadIdx.x, *sorted = reinterpret_cast<Row *>(area());
        __builtin_assume(__isGlobal(own));
        Row rows[N] = {};
        uint32_t places[N] = {};
        each<N>(has, [&](int i) { rows[i] = load(own + i * threads); });
        starts[threadIdx.x] = 0;
        __syncthreads();
        each<N>(has, [&](int i) {
            const uint32_t segment =
                __umulhi(uint32_t(rows[i].hash()) * job()->bins.count, segments());
            places[i] = segment << 16 | atomicAdd(&starts[segment], 1);
        });
        __syncthreads();
        const uint32_t length = starts[threadIdx.x], start = sum_before(length);
        starts[threadIdx.x] = start;
        if (threadIdx.x < segments())
            ends_of(bin, chunk)[threadIdx.x] = uint16_t(start + length);
        __syncthreads();
        each<N>(has,
                [&](int i) { sorted[starts[places[i] >> 16] + (places[i] & 0xffffU)] = rows[i]; });
        __syncthreads();
        each<N>(has, [&](int i) { own[i * threads] = sorted[i * threads + threadIdx.x]; });
        __syncthreads();
        if (threadIdx.x == 0) {
            mgi_words_fence(false);
            mgi_word_take(job()->bins.sorted + bin, 1);
        }
    }

    /* Calls `move` with each word of the segment, in the table and in the block. */
    template <class Move>
    static MGI_WORK void each_word(const mgi_hash_table_t &own, uint32_t number, Move move)
    {
        const mgi_hash_table_t &table = job()->table;
        const uint32_t slots = table.segment_slots, stride = table.stride;
        uint64_t *first = table.slots + uint64_t{number} * slots * stride;
        __builtin_assume(__isGlobal(first));
        uint32_t slot = threadIdx.x / stride, word = threadIdx.x % stride;
        const uint32_t slot_step = threads / stride, word_step = threads % stride;
        for (uint32_t at = threadIdx.x; at < slots * stride; at += threads) {
            move(first + at, word < own.stride ? own.slots + slot * own.stride + word : nullptr);
            word += word_step;
            slot += slot_step + (word >= stride);
            word -= word >= stride ? stride : 0;
        }
        /* The two slots of the key 0. */
        const uint32_t half = threadIdx.x / stride, place = threadIdx.x % stride;
        if (mgi_table_home(&table, mgi_hash(0), false) / slots == number && half < 2 &&
            place < own.stride)
            move(table.slots + table.capacity * stride + threadIdx.x,
                 own.slots + (slots + half) * own.stride + place);
    }

    /* Each lane has a run of `length` rows. The warp takes them all as one sequence. */
    static MGI_WORK uint32_t add_runs(const mgi_hash_table_t &own, const Row *run, uint32_t length)
    {
        constexpr int N = 64 / sizeof(Row);
        const uint32_t end = detail::warp_inclusive_sum(length);
        const uint32_t total = __shfl_sync(whole_warp, end, 31);
        const uint64_t base = uint64_t(run - (end - length));
        uint32_t added = 0;
#pragma unroll 1
        for (uint32_t first = 0; first < total; first += 32 * N) {
            Row rows[N];
            uint64_t hashes[N], *tails[N];
            uint32_t has = 0;
            each<N>([&](int i) {
                const uint32_t index = min(first + i * 32 + lane(), total - 1);
                uint32_t owner = 0;
#pragma unroll
                for (uint32_t step = 16; step; step /= 2)
                    owner += __shfl_sync(whole_warp, end, owner + step - 1) <= index ? step : 0;
                rows[i] = load(reinterpret_cast<const Row *>(__shfl_sync(whole_warp, base, owner)) +
                               index);
                has |= uint32_t(first + i * 32 + lane() < total) << i;
            });
            each<N>([&](int i) { hashes[i] = rows[i].hash(); });
            const Entries entries =
                look_up_in_block<N>(own, rows, has, hashes, MGI_GROUP_PROBES, tails);
            if ((entries.found | entries.added) != has)
                mgi_job_report(job(), MGI_TROUBLE_FULL, 0);
            accumulate<N, true>(job(), rows, entries.found | entries.added, tails);
            added += __popc(entries.added);
        }
        return added;
    }

    static MGI_WORK void sum(uint32_t bin, uint32_t segment)
    {
        const uint32_t slots = job()->table.segment_slots, number = bin * segments() + segment;
        const mgi_hash_table_t own = {reinterpret_cast<uint64_t *>(area()), slots,
                                      job()->cache_stride, true, slots};
        for (uint32_t i = threadIdx.x; i < (slots + 2) * own.stride / 2; i += threads)
            area()[i] = {};
        while (threadIdx.x == 0 && mgi_word_acquire(job()->bins.sorted + bin, false) < chunks())
            __nanosleep(200);
        if (__syncthreads_or(job()->counters->has_unbinned != 0)) {
            each_word(own, number, [](const uint64_t *far, uint64_t *near) {
                if (near)
                    *near = *far;
            });
            __syncthreads();
        }

        const uint32_t rounds = (chunks() + threads - 1) / threads;
        const uint32_t batch = rounds ? (chunks() - 1) / (warps * rounds) + 1 : 0;
        uint32_t added = 0;
#pragma unroll 1
        for (uint32_t first = threadIdx.x / 32 * batch; first < chunks(); first += warps * batch) {
            const uint32_t chunk = min(first + lane(), chunks() - 1);
            const uint16_t *ends = ends_of(bin, chunk) + segment;
            const uint32_t start = segment ? __ldcg(ends - 1) : 0, end = __ldcg(ends);
            const bool is_own = lane() < batch && first + lane() < chunks();
            added += add_runs(own, rows_of(bin, chunk) + start, is_own ? end - start : 0);
        }
        count_groups(job(), added);
        __syncthreads();
        each_word(own, number,
                  [](uint64_t *far, const uint64_t *near) { __stcs(far, near ? *near : 0); });
    }
};

} // namespace mgi::ops

#endif
