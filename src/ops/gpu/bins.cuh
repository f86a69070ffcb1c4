/* Filling the bins of ops/bins.h, and draining them into a table. */
#ifndef MGI_OPS_GPU_BINS_CUH
#define MGI_OPS_GPU_BINS_CUH

#include "ops/gpu/tile_table.cuh"

namespace mgi::ops
{

constexpr uint32_t stage_bytes = 32768;

/*
 * Each block has a region in each bin, so it needs no global atomic. Rows wait in shared memory
 * until the next step, and then leave in whole sectors.
 */
struct OwnBins {
    uint4 stage[stage_bytes / sizeof(uint4)]; /* A ring for each bin. */
    char *rows;
    uint32_t region_rows;
    uint32_t counts[MGI_MOST_BINS];
    uint32_t flushed[MGI_MOST_BINS];
};

MGI_WORK OwnBins &own_bins()
{
    __shared__ OwnBins instance;
    return instance;
}

MGI_WORK uint32_t region_rows(const mgi_bins_t &bins, uint32_t blocks)
{
    return uint32_t(min(bins.capacity / (uint64_t{blocks} * bins.count), uint64_t{INT32_MAX})) &
           ~7U;
}

/* A barrier must follow. */
MGI_WORK void open_bins(const mgi_job_t *job, uint32_t block, uint32_t blocks)
{
    OwnBins &own = own_bins();
    for (uint32_t bin = threadIdx.x; bin < job->bins.count; bin += blockDim.x)
        own.counts[bin] = own.flushed[bin] = job->bins.sorted[bin] = 0;
    if (threadIdx.x == 0) {
        own.region_rows = region_rows(job->bins, blocks);
        own.rows =
            job->bins.rows + uint64_t{block} * job->bins.count * own.region_rows * job->row_bytes;
        job->counters->binning_blocks = blocks;
    }
}

/* Rows in each bin's ring. There are enough bins for a ring to lie within one warp. */
template <class Row>
MGI_WORK uint32_t ring_rows(const mgi_job_t *job)
{
    static_assert(stage_bytes / sizeof(Row) <= 32 * MGI_FEWEST_BINS);
    return uint32_t(stage_bytes / sizeof(Row)) >> (__ffs(int(job->bins.count)) - 1);
}

/* The whole block calls it, after a barrier. */
template <class Row>
MGI_WORK void flush_bins(const mgi_job_t *job, bool is_last)
{
    OwnBins &own = own_bins();
    const uint32_t ring = ring_rows<Row>(job), shift = __ffs(int(ring)) - 1, room = own.region_rows;
    const uint32_t whole = is_last ? ~0U : -max(ring / 4, uint32_t(32 / sizeof(Row)));
    const Row *stage = reinterpret_cast<const Row *>(own.stage);
    Row *regions = reinterpret_cast<Row *>(own.rows);
    __builtin_assume(__isGlobal(regions));
#pragma unroll 2
    for (uint32_t slot = threadIdx.x; slot < stage_bytes / sizeof(Row);
         slot += MGI_OPS_BLOCK_THREADS) {
        const uint32_t bin = slot >> shift, first = own.flushed[bin];
        const uint32_t count = min(own.counts[bin], room);
        const uint32_t end = count - first > ring ? count : max(count & whole, first);
        const uint32_t place = first + ((slot - first) & (ring - 1));
        if (place < end)
            regions[uint64_t{bin} * room + place] = stage[slot];
        __syncwarp();
        own.flushed[bin] = end;
    }
    __syncthreads();
}

template <class Row>
MGI_WORK void close_bins(const mgi_job_t *job, uint32_t block)
{
    flush_bins<Row>(job, true);
    for (uint32_t bin = threadIdx.x; bin < job->bins.count; bin += blockDim.x)
        job->bins.counts[block * job->bins.count + bin] = own_bins().flushed[bin];
}

/* The same bits lead as in mgi_table_home(). */
template <class Row>
MGI_WORK uint32_t bin_of(const mgi_job_t *job, const Row &row)
{
    return __umulhi(uint32_t(row.hash()), job->bins.count);
}

/* One row at a time, so that this rare case takes no registers from the usual one. */
template <int N, class Row>
MGI_WORK void take_unbinned(const mgi_job_t *job, const Row *rows, uint32_t has)
{
#pragma unroll 1
    for (; __any_sync(whole_warp, has); has &= has - 1) {
        Row row = rows[0];
        each<N>(has & -has, [&](int i) { row = rows[i]; });
        job->counters->has_unbinned = true;
        /* Keeps the count from wrapping round. */
        if (has)
            atomicSub(&own_bins().counts[bin_of(job, row)], 1);
        if (job->sink == MGI_SINK_GROUP)
            take_tile<MGI_SINK_GROUP, 1>(job, &row, has != 0);
        else if (job->sink == MGI_SINK_BUILD)
            take_tile<MGI_SINK_BUILD, 1>(job, &row, has != 0);
        else
            take_tile<MGI_SINK_PROBE, 1>(job, &row, has != 0);
    }
}

/* A row whose region is full goes straight to the table. The whole warp calls it. */
template <int N, class Row>
MGI_WORK void bin_tile(const mgi_job_t *job, const Row *rows, uint32_t has)
{
    OwnBins &own = own_bins();
    const uint32_t room = own.region_rows, ring = ring_rows<Row>(job);
    Row *stage = reinterpret_cast<Row *>(own.stage);
    uint32_t bins[N], places[N];
    each<N>([&](int i) { bins[i] = bin_of(job, rows[i]); });
    each<N>(
        [&](int i) { places[i] = has >> i & 1 ? atomicAdd(&own.counts[bins[i]], 1) : UINT32_MAX; });
    Row *regions = reinterpret_cast<Row *>(own.rows);
    __builtin_assume(__isGlobal(regions));
    each<N>([&](int i) {
        if (places[i] < room && places[i] - own.flushed[bins[i]] < ring)
            stage[bins[i] * ring + (places[i] & (ring - 1))] = rows[i];
        else if (places[i] < room)
            regions[uint64_t{bins[i]} * room + places[i]] = rows[i];
        has ^= uint32_t(places[i] < room) << i;
    });
    take_unbinned<N>(job, rows, has);
}

/* Only lane 0 gets it. */
MGI_WORK uint32_t draw_ticket(const mgi_job_t *job)
{
    return lane() ? 0 : uint32_t(mgi_word_take(&job->counters->tickets, 1));
}

/* Tickets go bin by bin, so all warps work on one part of the table at a time. */
template <mgi_sink_t sink, int N, class Row>
MGI_WORK void drain_bins(const mgi_job_t *job)
{
    const uint32_t blocks = uint32_t(job->counters->binning_blocks);
    const uint32_t room = region_rows(job->bins, blocks);
    const uint32_t ticket_rows = job->bins.ticket_rows;
    const uint32_t pieces = (room + ticket_rows - 1) / ticket_rows;
    for (uint32_t next = draw_ticket(job);;) {
        const uint32_t ticket = __shfl_sync(whole_warp, next, 0);
        if (ticket >= pieces * blocks * job->bins.count)
            break;
        next = draw_ticket(job);
        const uint32_t region =
            ticket / pieces % blocks * job->bins.count + ticket / pieces / blocks;
        const uint32_t first = ticket % pieces * ticket_rows;
        const uint32_t end = min(__ldg(job->bins.counts + region), first + ticket_rows);
        const Row *from = reinterpret_cast<const Row *>(job->bins.rows) + uint64_t{region} * room;
#pragma unroll 1
        for (uint32_t at = first + lane(); at - lane() < end; at += 32 * N) {
            Row rows[N];
            uint32_t has = 0;
            each<N>([&](int i) {
                has |= uint32_t(at + i * 32 < end) << i;
                rows[i] = detail::load_row<Row, uint4>(from + min(at + i * 32, end - 1),
                                                       [](const uint4 *it) { return __ldcs(it); });
            });
            take_tile<sink, N>(job, rows, has);
        }
    }
}

} // namespace mgi::ops

#endif
