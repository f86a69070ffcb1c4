/*
 * A pass on a GPU. Plain rows of 2 or 4 words travel in registers; any other is read from its
 * columns straight into the receiver's ring. The loop is that of <mgi/detail/exchange.cuh>, with
 * sinks that the whole warp calls.
 */
#include "ops/sinks.cuh"

namespace mgi::ops
{

using detail::Block;

/* Tiles that a warp may finish between two steps, if it has sent no row of them. */
constexpr uint32_t longest_burst = 16;

MGI_WORK mgi_job_t *own_job()
{
    extern __shared__ uint4 mgi_dynamic_shared[];
    return reinterpret_cast<mgi_job_t *>(mgi_dynamic_shared);
}

/* Rows of any form, one for each thread. */
struct General {
    using Row = mgi_row_t;
    static constexpr int count = 1;

    static MGI_WORK uint32_t fetch(const mgi_job_t *job, uint64_t index, uint32_t has, Row *rows)
    {
        return has && mgi_job_fetch(job, index, rows);
    }

    static MGI_WORK Row receive(const Block &block, const detail::Pick &pick)
    {
        const mgi_batch_t batch = mgi_inbox_batch(&block.shape(), pick.delivery);
        return mgi_record_row(mgi_batch_row(&batch, pick.row).data);
    }

    static MGI_WORK void send(const Block &block, const mgi_job_t *job, const Row *row, int *to)
    {
        bool going = *to != MGI_NOWHERE;
        const uint32_t bytes = going ? uint32_t(mgi_record_bytes(job, row)) : 0;
        while (__any_sync(whole_warp, going)) {
            char *into = nullptr;
            if (going) {
                mgi_outbox_t &box = block.worker().outboxes[*to % MGI_EVERY];
                if (job->row_bytes) {
                    const uint32_t position = atomicAdd(&box.claimed, 1);
                    into = box.data + position * bytes;
                    going = position < box.capacity;
                } else {
                    into = detail::claim_record(box, bytes, block.shape().slot_bytes);
                    going = into != nullptr;
                }
            }
            mgi_row_pack(job, row, reinterpret_cast<uint64_t *>(into), going);
            if (going && (*to < MGI_EVERY || ++*to == MGI_EVERY + int(job->group_size))) {
                *to = MGI_NOWHERE;
                going = false;
            }
        }
    }
};

template <int Words>
struct Plain {
    using Row = mgi_plain_row<Words>;
    static constexpr int count = 8 / Words;

    /* It only starts the loads, so they are in flight while the block signals its peers. */
    static MGI_WORK uint32_t fetch(const mgi_job_t *job, uint64_t index, uint32_t has, Row *rows)
    {
        if (job->filter.values)
            for_each_real<count>(has,
                                 [&](int i) { has ^= !mgi_job_selects(job, index + i * 32) << i; });
#pragma unroll
        for (uint32_t word = 0; word < Words; word++) {
            const mgi_piece_t &piece = MGI_JOB_PART(job, const mgi_piece_t, pieces)[word];
            const bool reads = word < job->plain_words;
            const uint32_t wide = reads && piece.bits == 64 ? has : 0;
            const uint32_t narrow = reads ? has ^ wide : 0;
#pragma unroll
            for (int i = 0; i < count; i++) {
                uint2 halves = {0, 0};
                const uint64_t at = piece.offset + index + i * 32;
                if (wide >> i & 1)
                    halves = __ldcs(static_cast<const uint2 *>(piece.values) + at);
                if (narrow >> i & 1)
                    halves.x = __ldcs(static_cast<const uint32_t *>(piece.values) + at);
                memcpy(&rows[i].words[word], &halves, sizeof(halves));
            }
        }
        return has;
    }

    static MGI_WORK Row receive(const Block &, const detail::Pick &pick)
    {
        return detail::load_row<Row, uint4>(pick.delivery->data + pick.row * sizeof(Row),
                                            [](const uint4 *at) { return detail::load_early(at); });
    }

    static MGI_WORK void send(const Block &block, const mgi_job_t *, const Row *rows, int *to)
    {
        detail::place<count>(block, rows, to, detail::no_endpoint, detail::NoShortcut{});
    }
};

template <mgi_sink_t sink>
constexpr bool only_looks = sink == MGI_SINK_SURVEY || sink == MGI_SINK_SET_ASIDE;

/* Routes a tile, and gives the sink the rows that stay. Gives whether any is left to send. */
template <class Kind, mgi_sink_t sink>
MGI_WORK bool depart(const mgi_job_t *job, uint64_t index, uint32_t has,
                     const typename Kind::Row *rows, int *to)
{
    constexpr int N = Kind::count;
    for_each_real<N>(has,
                     [&](int i) { to[i] = mgi_row_depart(job, rows + i, index + i * 32, sink); });
    if constexpr (sink == MGI_SINK_SET_ASIDE) {
        mgi_row_set_aside(job, rows, *to);
        *to = MGI_NOWHERE;
    } else if constexpr (!only_looks<sink>) {
        /* A warp waits as long for a few look-ups as for many, so those rows take their ring. */
        const bool keeps = sink == MGI_SINK_COLUMNS || job->stays;
        uint32_t kept = 0;
#pragma unroll
        for (int i = 0; i < N; i++) {
            kept |= uint32_t(keeps && to[i] == job->endpoint) << i;
            to[i] = kept >> i & 1 ? MGI_NOWHERE : to[i];
        }
        take<sink, N>(job, rows, kept);
    }
    return !only_looks<sink> && __any_sync(whole_warp, detail::count_unplaced<N>(to) != 0);
}

template <class Kind, mgi_sink_t sink>
MGI_WORK void consume(Block &block, const mgi_job_t *job)
{
    const uint32_t run_end = detail::state().run_ends[lane()];
    const uint32_t runs = detail::state().run_ends[31];
    const uint32_t warps = blockDim.x / 32;
#pragma unroll 1
    for (uint32_t run = threadIdx.x / 32; run < runs; run += warps * Kind::count) {
        typename Kind::Row rows[Kind::count];
        uint32_t has = 0;
#pragma unroll
        for (int i = 0; i < Kind::count; i++) {
            const detail::Pick pick(run_end, runs, run + i * warps);
            rows[i] = Kind::receive(block, pick);
            has |= uint32_t(pick.valid) << i;
        }
        take<sink, Kind::count>(job, rows, has);
    }
}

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
    typename Kind::Row rows[N];
    int to[N];
    uint32_t has = 0;
    enum { fetched, routed, exhausted } progress = fetched;
#pragma unroll
    for (int i = 0; i < N; i++)
        to[i] = MGI_NOWHERE;

    do {
#pragma unroll 1
        for (uint32_t burst = longest_burst; burst && progress != exhausted; burst--) {
            if (progress == routed || depart<Kind, sink>(job, index(done), has, rows, to)) {
                Kind::send(block, job, rows, to);
                /* The filter may leave so few that a step for each tile would cost most. */
                burst = job->filter.values || N == 1 ? burst : 1;
                progress = routed;
                if (__any_sync(whole_warp, detail::count_unplaced<N>(to) != 0))
                    break;
            }
            block.note_work();
            done += stride();
            progress = done < job->count ? fetched : exhausted;
            const uint64_t left = done < job->count ? job->count - done : 0;
            const uint32_t own = left >= 32 * N ? N : (uint32_t(left) + 31 - lane()) / 32;
            has = Kind::fetch(job, index(done), (1U << own) - 1, rows);
        }
        if constexpr (!only_looks<sink>)
            consume<Kind, sink>(block, job);
        block.spend_all();
        block.step(detail::publish_bytes, progress == exhausted, true);
    } while (!block.failed() && !(block.finishing() && block.complete()));
}

/* `jobs` has one for each of this process's endpoints, from `first_endpoint` on. */
template <class Kind, mgi_sink_t sink>
MGI_WORK void run_pass(const mgi_grid_t &grid, char *jobs, uint32_t job_stride, int first_endpoint)
{
    Block block(grid);
    const auto common = [&] {
        return reinterpret_cast<uint64_t *>(jobs +
                                            (block.endpoint() - first_endpoint) * job_stride);
    };
    mgi_job_t *job = own_job();
    auto *own = reinterpret_cast<uint64_t *>(job);
    const mgi_job_t *given = reinterpret_cast<const mgi_job_t *>(common());
    for (uint32_t i = threadIdx.x; i < given->bytes / 8; i += blockDim.x)
        own[i] = i < given->tallies_at / 8 ? common()[i] : 0;
    __syncthreads();

    work<Kind, sink>(block, job);

    if constexpr (sink == MGI_SINK_GROUP) {
        mgi_cache_spill(job, threadIdx.x, blockDim.x);
        __syncthreads();
    }
    const uint32_t end = job->cache_at ? job->cache_at : job->bytes;
    for (uint32_t i = job->tallies_at / 8 + threadIdx.x; i < end / 8; i += blockDim.x) {
        if (job->sketch_at && i >= job->sketch_at / 8)
            mgi_word_raise(common() + i, own[i], false);
        else if (own[i])
            mgi_word_take(common() + i, own[i]);
    }
}

} // namespace mgi::ops

#define PASS(name, Kind, sink)                                                                     \
    extern "C" __global__ void __launch_bounds__(256, 4)                                           \
        name(const __grid_constant__ mgi_grid_t grid, char *jobs, uint32_t stride, int first)      \
    {                                                                                              \
        mgi::ops::run_pass<mgi::ops::Kind, sink>(grid, jobs, stride, first);                       \
    }

#define PASSES(name, sink)                                                                         \
    PASS(name##_0, General, sink)                                                                  \
    PASS(name##_2, Plain<2>, sink)                                                                 \
    PASS(name##_4, Plain<4>, sink)

PASSES(mgi_survey, MGI_SINK_SURVEY)
PASSES(mgi_columns, MGI_SINK_COLUMNS)
PASSES(mgi_group, MGI_SINK_GROUP)
PASSES(mgi_build, MGI_SINK_BUILD)
PASSES(mgi_probe, MGI_SINK_PROBE)
PASS(mgi_bytes_0, General, MGI_SINK_BYTES)
PASS(mgi_set_aside_0, General, MGI_SINK_SET_ASIDE)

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
