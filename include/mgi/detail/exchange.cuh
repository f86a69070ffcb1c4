/* The loops of the simple level. */
#ifndef MGI_DETAIL_EXCHANGE_CUH
#define MGI_DETAIL_EXCHANGE_CUH

#include <mgi/detail/staged_receive.cuh>
#include <mgi/detail/staged_send.cuh>

namespace mgi::detail
{

/* About 64 bytes a thread keeps memory busy, and what is in flight still fits in L2. */
template <class Row>
constexpr int rows_per_thread = sizeof(Row) < 8 ? 8 : int((64 + sizeof(Row) / 4) / sizeof(Row));

/* Visits this thread's rows in a warp's tile of `rows`. A full tile needs no branch for each. */
template <int N, class Visit>
__device__ __forceinline__ void for_each_row(uint32_t rows, Visit visit)
{
    if (N > 1 && rows == 32 * N) {
#pragma unroll
        for (int i = 0; i < N; i++)
            visit(i);
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++) {
        if (lane() + i * 32 < rows)
            visit(i);
    }
}

template <class Row>
constexpr uint32_t run_rows = 32 * (rows_per_thread<Row> < 4 ? rows_per_thread<Row> : 4);

/* Consumes this warp's share of the ready batches. */
template <class Row, class Consume>
__device__ __forceinline__ void consume_ready(const Block &block, Consume &consume)
{
    const Runs runs;
    for (uint32_t number = Block::consumer(); number < runs.count; number += Block::consumers()) {
        const Run run = runs.find<run_rows<Row>>(number);
        const int source = run.delivery->source;
        Row rows[run_rows<Row> / 32];
        take_rows(block, run, rows);
#pragma unroll
        for (uint32_t i = 0; i < run_rows<Row> / 32; i++) {
            if (lane() + i * 32 < run.rows)
                call_with(consume, rows[i], source);
        }
    }
}

/*
 * For rows in registers. Each warp places its tile and at once starts loading the next, so that
 * those loads are in flight while it consumes and while the block signals its peers.
 */
template <Loop loop, class Row, class Produce, class Route, class Consume>
__device__ __forceinline__ void exchange(Block &block, uint64_t count, Produce &produce,
                                         Route &route, Consume &consume)
{
    constexpr int per_thread = rows_per_thread<Row>;
    constexpr uint32_t tile = 32 * per_thread;
    LocalSink<Consume> local_sink(block, consume);

    /* The warp starts on an empty tile, one stride before its first. */
    const auto stride = [&] { return block.worker().count * blockDim.x * per_thread; };
    uint64_t first =
        uint64_t{(block.worker().index * blockDim.x + threadIdx.x - lane()) * per_thread} -
        stride();
    Row rows[per_thread];
    int to[per_thread];
    enum { fetched_all, fetched_some, routed, exhausted } progress = routed;
    const auto tile_rows = [&] { return progress == fetched_all ? tile : uint32_t(count - first); };
#pragma unroll
    for (int i = 0; i < per_thread; i++)
        to[i] = MGI_NOWHERE;

    block.release_batch();
    /* One loop, and not one within another, whose hoisted addresses would spill registers. */
    for (uint32_t placed = 0;;) {
        if (progress < routed) {
            for_each_row<per_thread>(tile_rows(), [&](int i) {
                to[i] = int(call_with(route, rows[i], first + lane() + i * 32));
            });
            block.note_work();
            progress = routed;
        }
        if (progress == routed) {
            place<per_thread, loop == Loop::buffers>(block, rows, to, local_sink.endpoint(),
                                                     [&](const Row &row) { local_sink.keep(row); });
            if (__all_sync(whole_warp, count_unplaced<per_thread>(to) == 0)) {
                first += stride();
                progress = first + tile <= count ? fetched_all
                           : first < count       ? fetched_some
                                                 : exhausted;
                if (progress < routed)
                    for_each_row<per_thread>(
                        tile_rows(), [&](int i) { rows[i] = produce(first + lane() + i * 32); });
            }
        }
        const uint32_t tile_bytes = blockDim.x * per_thread * uint32_t(sizeof(Row));
        placed += tile_bytes;
        if (progress < routed && placed + tile_bytes <= block.step_bytes())
            continue;
        placed = 0;

        if (block.begin_step<loop, run_rows<Row>>(progress == exhausted))
            consume_ready<Row>(block, consume);
        block.end_step<loop>();
        if (block.failed() || (block.finishing() && block.complete()))
            break;
    }

    local_sink.flush_counts();
}

/* For rows that are passed by address. */
template <class Row, class Produce, class Route, class Consume>
__device__ __forceinline__ void exchange_staged(Block &block, uint64_t count, Produce &produce,
                                                Route &route, Consume &consume)
{
    const Stage<Row> stage(block);
    LocalSink<Consume> local_sink(block, consume);
    std::conditional_t<is_span<Row>, SpanSender, WideSender<Row>> sender(block, stage, count);
    block.release_batch();
    do {
        sender.send(produce, route, local_sink);
        if (block.begin_step<Loop::buffers, 1>(sender.is_exhausted())) {
            if constexpr (!is_span<Row>)
                consume_staged(block, stage, !sender.has_rows(), consume);
            else if (stage.row_bytes() - 1 < MGI_STAGE_BYTES)
                consume_in_place(block, consume);
            else
                consume_staged(block, stage, true, consume);
        }
        block.end_step<Loop::buffers>();
    } while (!block.failed() && !(block.finishing() && block.complete()));
    local_sink.flush_counts();
}

} // namespace mgi::detail

template <class Produce, class Route, class Consume>
__device__ __forceinline__ mgi_status_t mgi::Port::exchange(uint64_t count, Produce produce,
                                                            Route route, Consume consume)
{
    using Row = std::decay_t<decltype(produce(uint64_t{}))>;
    if (!detail::row_type_fits<Row>(block_))
        return MGI_FAILED;
    if (block_.finishing() && count != 0) {
        block_.fault(MGI_FAULT_SENT_AFTER_FINISH, 0);
        return MGI_FAILED;
    }
    /*
     * Two loops, since the code for indirect paths and write buffers would cost other channels 2 to
     * 5%.
     */
    if constexpr (detail::is_span<Row> || detail::is_wide<Row>)
        detail::exchange_staged<Row>(block_, count, produce, route, consume);
    else if (!mgi_has_indirect_paths(&block_.shape()) && !block_.has_buffers())
        detail::exchange<detail::Loop::plain, Row>(block_, count, produce, route, consume);
    else
        detail::exchange<detail::Loop::buffers, Row>(block_, count, produce, route, consume);
    return block_.failed() ? MGI_FAILED : MGI_OK;
}

#endif
