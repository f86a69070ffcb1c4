/*
 * The operators' kernels. A pass has the loop of <mgi/detail/exchange.cuh>, with sinks that the
 * whole warp calls.
 */
#include "ops/gpu/kinds.cuh"
#include "ops/gpu/segments.cuh"

namespace mgi::ops
{

/* Tiles that a warp may finish between two steps, if it has sent no row of them. */
constexpr uint32_t longest_burst = 16;

/* Copies a job to the block's shared memory. */
MGI_WORK mgi_job_t *open_job(const char *common)
{
    auto *own = reinterpret_cast<uint64_t *>(own_job());
    const auto *given = reinterpret_cast<const mgi_job_t *>(common);
    for (uint32_t i = threadIdx.x; i < given->bytes / 8; i += blockDim.x)
        own[i] = i < given->tallies_at / 8 ? reinterpret_cast<const uint64_t *>(common)[i] : 0;
    __syncthreads();
    return own_job();
}

/* Adds the block's tallies and its sketch to the endpoint's. */
MGI_WORK void close_job(const mgi_job_t *job, char *common)
{
    const auto *own = reinterpret_cast<const uint64_t *>(job);
    const uint32_t end = job->cache_at ? job->cache_at : job->bytes;
    __syncthreads();
    for (uint32_t i = job->tallies_at / 8 + threadIdx.x; i < end / 8; i += blockDim.x) {
        if (job->sketch_at && i >= job->sketch_at / 8)
            mgi_word_raise(reinterpret_cast<uint64_t *>(common) + i, own[i], false);
        else if (own[i])
            mgi_word_take(reinterpret_cast<uint64_t *>(common) + i, own[i]);
    }
}

MGI_APART void spill_cache(const mgi_job_t *job)
{
    __builtin_assume(__isShared(job));
    mgi_cache_spill(job, threadIdx.x, blockDim.x);
}

template <mgi_sink_t sink>
constexpr bool only_looks = sink == MGI_SINK_SURVEY || sink == MGI_SINK_SET_ASIDE;

/* Routes a tile, and gives the sink the rows that stay. Gives whether any is left to send. */
template <class Kind, mgi_sink_t sink>
MGI_WORK bool depart(const mgi_job_t *job, uint64_t index, uint32_t has,
                     const typename Kind::Row *rows, int *to)
{
    constexpr int N = Kind::count;
    Kind::template route<sink>(job, index, has, rows, to);
    if constexpr (only_looks<sink>) {
        each<N>([&](int i) { to[i] = MGI_NOWHERE; });
    } else {
        /* A warp waits as long for a few look-ups as for many, so those rows take their ring. */
        const bool keeps = sink == MGI_SINK_COLUMNS || sink == MGI_SINK_BINS || job->stays;
        const int own = keeps ? job->endpoint : detail::no_endpoint;
        uint32_t kept = 0;
        each<N>([&](int i) {
            kept |= uint32_t(to[i] == own) << i;
            to[i] = to[i] == own ? MGI_NOWHERE : to[i];
        });
        if (__any_sync(whole_warp, kept))
            Kind::template take<sink>(job, rows, kept);
    }
    return !only_looks<sink> && __any_sync(whole_warp, detail::count_unplaced<N>(to) != 0);
}

template <class Kind, mgi_sink_t sink>
MGI_WORK void consume(const Block &block, const mgi_job_t *job)
{
    const detail::Runs runs;
#pragma unroll 1
    for (uint32_t number = Block::consumer(); number < runs.count; number += Block::consumers()) {
        const detail::Run run = runs.find<32 * Kind::count>(number);
        typename Kind::Row rows[Kind::count];
        Kind::receive(block, run, rows);
        Kind::template take<sink>(job, rows, (1U << (run.rows + 31 - lane()) / 32) - 1);
    }
}

/* The mask of a thread's rows in the tile that starts at `done`. */
template <int N>
MGI_WORK uint32_t rows_left(const mgi_job_t *job, uint64_t done)
{
    const uint64_t left = done < job->count ? job->count - done : 0;
    return (1U << (left >= 32 * N ? N : (uint32_t(left) + 31 - lane()) / 32)) - 1;
}

template <class Kind>
MGI_WORK uint32_t tiles_each_step(const Block &block)
{
    constexpr uint32_t tile = MGI_OPS_BLOCK_THREADS * Kind::count * sizeof(typename Kind::Row);
    return max(block.step_bytes() / tile, 1U);
}

/*
 * A warp holds no rows of its own while it consumes, since both would not fit in its registers. So
 * rows that found their ring full are loaded again; and loads start just before a step ends.
 */
template <class Kind, mgi_sink_t sink>
MGI_WORK void work(Block &block, const mgi_job_t *job)
{
    constexpr int N = Kind::count;
    const auto stride = [&] { return uint64_t{block.worker().count * blockDim.x * N} * job->skip; };
    const auto index = [&](uint64_t done) { return job->first + done + lane(); };
    /* The warp starts on an empty tile, one stride before its first. */
    uint64_t done =
        uint64_t{(block.worker().index * blockDim.x + threadIdx.x - lane()) * N} * job->skip -
        stride();
    typename Kind::Row rows[N] = {};
    int to[N];
    uint32_t has = 0, burst = longest_burst;
    enum { fetched, routed, exhausted } progress = fetched;
    each<N>([&](int i) { to[i] = MGI_NOWHERE; });

    for (;;) {
        const bool sends = progress == fetched ? depart<Kind, sink>(job, index(done), has, rows, to)
                                               : progress == routed;
        has = 0;
        if (sends) {
            Kind::send(block, job, rows, to);
            each<N>([&](int i) { has |= uint32_t(to[i] != MGI_NOWHERE) << i; });
            /* A filter or a cache may leave so few that a step for each tile would cost most. */
            if (!job->filter.values && !job->cache_slots && !std::is_same_v<Kind, General>)
                burst = min(burst, sink == MGI_SINK_COLUMNS ? tiles_each_step<Kind>(block) : 1);
        }
        if (sends && __any_sync(whole_warp, has)) {
            progress = routed;
        } else if (progress != exhausted) {
            block.note_work();
            done += stride();
            progress = done < job->count ? fetched : exhausted;
            has = rows_left<N>(job, done);
        }
        burst = progress == fetched && sink != MGI_SINK_BINS ? burst - 1 : 0;
        if (!burst) {
            const bool consumes = block.begin_step<true, 32 * N>(progress == exhausted);
            if constexpr (!only_looks<sink>) {
                if (consumes)
                    consume<Kind, sink>(block, job);
            }
        }
        has = Kind::fetch(job, index(done), has, rows);
        if (burst)
            continue;
        burst = longest_burst;
        block.end_step<true>();
        if (block.failed() || (block.finishing() && block.complete()))
            return;
        if constexpr (sink == MGI_SINK_BINS)
            flush_bins<typename Kind::Row>(job, false);
    }
}

/* No row travels, so the steps only report progress and end the stream. */
template <>
MGI_WORK void work<Slots, MGI_SINK_COLUMNS>(Block &block, const mgi_job_t *job)
{
    constexpr int N = Slots::count;
    uint64_t done = uint64_t{(block.worker().index * blockDim.x + threadIdx.x - lane()) * N};
    do {
#pragma unroll 1
        for (uint32_t burst = longest_burst; burst && done < job->count; burst--) {
            Slots::Row rows[N];
            const uint32_t has = rows_left<N>(job, done);
            Slots::put_out(job, rows, Slots::fetch(job, job->first + done + lane(), has, rows));
            block.note_work();
            done += uint64_t{block.worker().count * blockDim.x * N};
        }
        block.step(detail::publish_bytes, done >= job->count, true);
    } while (!block.failed() && !(block.finishing() && block.complete()));
}

/* `jobs` has one for each of this process's endpoints, from `first_endpoint` on. */
template <class Kind, mgi_sink_t sink>
MGI_WORK void run_pass(const mgi_grid_t &grid, char *jobs, uint32_t job_stride, int first_endpoint)
{
    Block block(grid);
    mgi_job_t *job = open_job(jobs + (block.endpoint() - first_endpoint) * job_stride);
    if constexpr (sink == MGI_SINK_BINS) {
        open_bins(job, block.worker().index, block.worker().count);
        __syncthreads();
    }
    work<Kind, sink>(block, job);
    if constexpr (sink == MGI_SINK_BINS)
        close_bins<typename Kind::Row>(job, block.worker().index);
    if (sink == MGI_SINK_GROUP && job->cache_slots)
        spill_cache(job);
    close_job(job, jobs + (block.endpoint() - first_endpoint) * job_stride);
}

} // namespace mgi::ops

// NOLINTBEGIN(bugprone-macro-parentheses): they declare functions
#define PASS(name, sink, blocks, ...)                                                              \
    extern "C" __global__ void __launch_bounds__(MGI_OPS_BLOCK_THREADS, blocks)                    \
        name(const __grid_constant__ mgi_grid_t grid, char *jobs, uint32_t stride, int first)      \
    {                                                                                              \
        mgi::ops::run_pass<mgi::ops::__VA_ARGS__, sink>(grid, jobs, stride, first);                \
    }

#define DRAIN(name, sink, blocks, words, rows)                                                     \
    extern "C" __global__ void __launch_bounds__(MGI_OPS_BLOCK_THREADS, blocks) name(char *common) \
    {                                                                                              \
        const mgi_job_t *job = mgi::ops::open_job(common);                                         \
        mgi::ops::drain_bins<sink, rows, mgi::ops::PlainRow<words>>(job);                          \
        mgi::ops::close_job(job, common);                                                          \
    }

#define SEGMENTS(name, words)                                                                      \
    extern "C" __global__ void __launch_bounds__(MGI_SEGMENT_THREADS, 2) name(char *common)        \
    {                                                                                              \
        const mgi_job_t *job = mgi::ops::open_job(common);                                         \
        mgi::ops::SegmentDrain<mgi::ops::PlainRow<words>>::run();                                  \
        mgi::ops::close_job(job, common);                                                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

/* The third argument is how many blocks should fit on an SM. */
PASS(mgi_survey_0, MGI_SINK_SURVEY, 4, General)
PASS(mgi_survey_2, MGI_SINK_SURVEY, 4, Plain<2, 4>)
PASS(mgi_survey_4, MGI_SINK_SURVEY, 4, Plain<4, 2>)
PASS(mgi_columns_0, MGI_SINK_COLUMNS, 3, General)
PASS(mgi_columns_2, MGI_SINK_COLUMNS, 4, Plain<2, 4>)
PASS(mgi_columns_4, MGI_SINK_COLUMNS, 4, Plain<4, 2>)
PASS(mgi_columns_of_slots, MGI_SINK_COLUMNS, 3, Slots)
PASS(mgi_group_0, MGI_SINK_GROUP, 4, General)
PASS(mgi_group_2, MGI_SINK_GROUP, 3, Plain<2, 4>)
PASS(mgi_group_4, MGI_SINK_GROUP, 3, Plain<4, 2>)
PASS(mgi_build_0, MGI_SINK_BUILD, 4, General)
PASS(mgi_build_2, MGI_SINK_BUILD, 4, Plain<2, 2>)
PASS(mgi_build_4, MGI_SINK_BUILD, 4, Plain<4, 1>)
PASS(mgi_probe_0, MGI_SINK_PROBE, 4, General)
PASS(mgi_probe_2, MGI_SINK_PROBE, 3, Plain<2, 4>)
PASS(mgi_probe_4, MGI_SINK_PROBE, 3, Plain<4, 2>)
PASS(mgi_bins_2, MGI_SINK_BINS, 4, Plain<2, 4>)
PASS(mgi_bins_4, MGI_SINK_BINS, 4, Plain<4, 2>)
PASS(mgi_bytes_0, MGI_SINK_BYTES, 4, General)
PASS(mgi_set_aside_0, MGI_SINK_SET_ASIDE, 4, General)
SEGMENTS(mgi_drain_segments_2, 2)
SEGMENTS(mgi_drain_segments_4, 4)
DRAIN(mgi_drain_group_2, MGI_SINK_GROUP, 4, 2, 2)
DRAIN(mgi_drain_group_4, MGI_SINK_GROUP, 4, 4, 2)
DRAIN(mgi_drain_build_2, MGI_SINK_BUILD, 4, 2, 2)
DRAIN(mgi_drain_build_4, MGI_SINK_BUILD, 4, 4, 2)
DRAIN(mgi_drain_probe_2, MGI_SINK_PROBE, 3, 2, 4)
DRAIN(mgi_drain_probe_4, MGI_SINK_PROBE, 4, 4, 2)

/* A warp to each chunk. */
extern "C" __global__ void mgi_gather_texts(const mgi_text_job_t job)
{
    using namespace mgi::ops;
    const uint64_t chunk = (uint64_t{blockIdx.x} * blockDim.x + threadIdx.x) / 32;
    if (chunk * MGI_CHUNK_ROWS >= job.rows)
        return;
    uint64_t end = job.offsets ? job.chunks[chunk] : 0;
    for (uint32_t i = 0; i < MGI_CHUNK_ROWS; i += 32) {
        const uint64_t row = chunk * MGI_CHUNK_ROWS + i + lane();
        const ulonglong2 text = row < job.rows
                                    ? reinterpret_cast<const ulonglong2 *>(job.texts)[row]
                                    : ulonglong2{0, 0};
        uint64_t own_end = text.x;
        for (unsigned distance = 1; distance < 32; distance *= 2) {
            const uint64_t below = __shfl_up_sync(whole_warp, own_end, distance);
            own_end += lane() >= distance ? below : 0;
        }
        own_end += end;
        end = __shfl_sync(whole_warp, own_end, 31);
        if (!job.offsets)
            continue;
        if (row < job.rows && job.is_large)
            static_cast<uint64_t *>(job.offsets)[row + 1] = own_end;
        else if (row < job.rows)
            static_cast<uint32_t *>(job.offsets)[row + 1] = uint32_t(own_end);
        mgi_copy_together(job.bytes + own_end - text.x, reinterpret_cast<const char *>(text.y),
                          text.x);
    }
    if (!job.offsets && lane() == 0)
        job.chunks[chunk] = end;
}
