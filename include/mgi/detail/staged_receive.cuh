/* The simple level's receiver, for rows that are passed by address: wide rows, and spans. */
#ifndef MGI_DETAIL_STAGED_RECEIVE_CUH
#define MGI_DETAIL_STAGED_RECEIVE_CUH

#include <mgi/detail/callbacks.cuh>
#include <mgi/detail/runs.cuh>

namespace mgi::detail
{

/* A thread's row among those that have arrived. */
struct Arrival {
    mgi_span_t row = {nullptr, 0};

    /* If staged: its address in the ring, and how many bytes from there will not be read again. */
    const char *origin = nullptr;
    uint32_t spent_bytes = 0;

    int source = 0;
};

/* Starts staging `count` rows at offset `used` of the stage, and returns row number `own`. */
template <class Row>
__device__ __forceinline__ Arrival stage_rows(const Stage<Row> &stage, const char *from,
                                              uint32_t count, uint32_t own, uint32_t &used)
{
    const uint32_t bytes = stage.row_bytes(), phase = bytes % 16 ? low_bits(from) % 16 : 0;
    char *into = stage.begin() + used;
    start_run(into, from - phase, (phase + count * bytes + 15) / 16, bytes, stage.padding());
    used += mgi_record_padded(phase + count * stage.stride());
    return {
        {into + phase + own * stage.stride(), bytes}, from + own * bytes, (count - own) * bytes};
}

/* The same for records, which stay in the ring if they do not fit. */
template <class Row>
__device__ __forceinline__ Arrival stage_records(const Stage<Row> &stage, const char *data,
                                                 mgi_record_entry_t own, bool has_one,
                                                 uint32_t &used)
{
    const uint32_t begin = ~warp_max(has_one ? ~own.offset : 0);
    const uint32_t end = mgi_record_padded(warp_max(own.offset + own.bytes)), bytes = end - begin;
    if (bytes > stage.bytes - used)
        return {{data + own.offset, own.bytes}};
    char *into = stage.begin() + used;
    start_run(into, data + begin, bytes / 16);
    used += bytes;
    /* Two warps' claims may interleave, and then another warp's records lie among these. */
    const bool are_alone = warp_sum(mgi_record_padded(own.bytes)) == bytes;
    return {{into + (own.offset - begin), own.bytes},
            data + own.offset,
            are_alone ? end - own.offset : 0};
}

/* Assigns each thread one of the ready rows from `first` to `last`, which may span many batches. */
template <class Row>
__device__ __forceinline__ Arrival take_arrivals(const Block &block, const Stage<Row> &stage,
                                                 bool is_free, const Runs &runs, uint32_t first,
                                                 uint32_t last)
{
    Arrival arrival;
#pragma unroll 1
    for (uint32_t at = first, used = 0; at < last;) {
        const unsigned entry = runs.entry_of(at);
        const mgi_delivery_t &delivery = state().deliveries[entry];
        const uint32_t left = __shfl_sync(whole_warp, runs.end, int(entry)) - at;
        const uint32_t count = min(left, last - at), skipped = delivery.rows - left;
        const uint32_t own = first + lane() - at, bytes = stage.row_bytes();
        const char *from = delivery.data + skipped * bytes;
        Arrival found = {{from + own * bytes, bytes}};
        if (!bytes) {
            const mgi_record_entry_t *index = mgi_inbox_batch(&block.shape(), &delivery).index;
            const mgi_record_entry_t record =
                own < count ? *(index - 1 - skipped - own) : mgi_record_entry_t{0, 0};
            found = stage_records(stage, from, record, own < count, used);
        } else if (is_free) {
            found = stage_rows(stage, from, count, own, used);
        }
        found.source = delivery.source;
        if (own < count)
            arrival = found;
        at += count;
    }
    finish_copies();
    return arrival;
}

/* Consumes this warp's share of the ready batches. `is_free`: its stage holds no unsent row. */
template <class Row, class Consume>
__device__ __forceinline__ void consume_staged(const Block &block, const Stage<Row> &stage,
                                               bool is_free, Consume &consume)
{
    const uint32_t consumers = min(stage.warps, Block::consumers());
    if (stage_number() >= consumers)
        return;
    const Runs runs;
#pragma unroll 1
    for (uint32_t first = stage_number() * stage.rows; first < runs.count;
         first += consumers * stage.rows) {
        const uint32_t last = min(first + stage.rows, runs.count);
        const Arrival arrival = take_arrivals(block, stage, is_free, runs, first, last);
        const uint32_t spent = block.shape().system_scope ? 0 : arrival.spent_bytes;
#pragma unroll 1
        for (uint32_t at = (0U - low_bits(arrival.origin)) % line_bytes;
             at < uint32_t(arrival.row.bytes) && at + line_bytes <= spent; at += line_bytes)
            discard_line(arrival.origin + at);

        if (first + lane() < last) {
            if constexpr (is_span<Row>)
                call_with(consume, arrival.row, arrival.source);
            else
                call_with(consume, *as_row<Row>(arrival.row.data), arrival.source);
        }
        __syncwarp();
    }
}

/* Threads that read narrow spans side by side need no stage. Warps take turns with runs of them. */
template <class Consume>
__device__ __forceinline__ void consume_in_place(const Block &block, Consume &consume)
{
    constexpr uint32_t run_rows = 128, sector_bytes = 32;
    const uint32_t bytes = block.shape().row_bytes;
    uint32_t first = Block::consumer() * run_rows;
#pragma unroll 1
    for (uint32_t left = state().ready; left; left &= left - 1) {
        const mgi_delivery_t &delivery = state().deliveries[__ffs(int(left)) - 1];
        const uint32_t rows = delivery.rows;
        const int source = delivery.source;
#pragma unroll 1
        for (; first < rows; first += Block::consumers() * run_rows) {
            const char *data = delivery.data + first * bytes;
            const uint32_t run_bytes = min(rows - first, run_rows) * bytes;
            const uint32_t cached = block.shape().system_scope ? 0 : run_bytes;
            for (uint32_t at = lane() * sector_bytes; at < cached; at += 32 * sector_bytes)
                asm volatile("prefetch.global.L1 [%0];" ::"l"(data + at));
#pragma unroll 1
            for (uint32_t at = lane() * bytes; at < run_bytes; at += 32 * bytes)
                call_with(consume, mgi_span_t{data + at, bytes}, source);
            __syncwarp();
#pragma unroll 1
            for (uint32_t at = lane() * line_bytes; at < cached; at += 32 * line_bytes)
                discard_line(data + at);
        }
        first -= (rows + run_rows - 1) / run_rows * run_rows;
    }
}

} // namespace mgi::detail

#endif
