/*
 * The simple level's senders, for rows that are passed by address. A warp takes a tile of rows at a
 * time, one for each thread. In each step it places about its `quota`, or stops at a refusal.
 *
 * No loop may lie between producing a row and keeping it. The compiler would hoist parts of
 * `consume` out of that loop, and spill registers for them.
 */
#ifndef MGI_DETAIL_STAGED_SEND_CUH
#define MGI_DETAIL_STAGED_SEND_CUH

#include <mgi/detail/callbacks.cuh>
#include <mgi/detail/read_once.cuh>

namespace mgi::detail
{

/* A wide row lies in the warp's stage until it is placed. */
template <class Row>
class WideSender
{
public:
    __device__ __forceinline__ WideSender(const Block &block, const Stage<Row> &stage,
                                          uint64_t count)
        : block_(block), stage_(stage), count_(count), quota_(block.step_bytes() / stage.warps),
          first_(stage_number() < stage.warps
                     ? (block.worker().index * stage.warps + stage_number()) * stage.rows
                     : count)
    {
    }

    __device__ __forceinline__ bool has_rows() const
    {
        return __any_sync(whole_warp, to_ != MGI_NOWHERE);
    }
    __device__ __forceinline__ bool is_exhausted() const { return first_ >= count_ && !has_rows(); }

    template <class Produce, class Route, class Consume>
    __device__ __forceinline__ void send(Produce &produce, Route &route,
                                         LocalSink<Consume> &local_sink)
    {
        auto keep = [&](const Staged<Row> &staged) { local_sink.keep(*staged.row); };
        const uint32_t tile_bytes = stage_.rows * uint32_t(sizeof(Row));
        bool is_empty = !has_rows();
#pragma unroll 1
        for (uint32_t placed = 0; !is_empty || first_ < count_;) {
            if (is_empty)
                fetch(produce, route);
            const bool broadcasts = place_once<true>(block_, Staged<Row>{row_, stage_.list()}, to_,
                                                     local_sink.endpoint(), keep);
            is_empty = !has_rows();
            placed += tile_bytes;
            if (!broadcasts && (!is_empty || placed + tile_bytes / 2 > quota_))
                return;
        }
    }

private:
    template <class Produce, class Route>
    __device__ __forceinline__ void fetch(Produce &produce, Route &route)
    {
        const uint64_t index = first_ + lane();
        const bool has_one = lane() < stage_.rows && index < count_;
        /* Rows have the same alignment modulo 16 as in an aligned array. */
        const RowSlots<Row> row_slots = {
            stage_.begin() + uint32_t(first_) * uint32_t(sizeof(Row)) % 16, stage_.list()};
        row_ = as_row<Row>(row_slots.of(lane()));
        __syncwarp();
        if (has_one)
            produce_staged(produce, index, row_slots);
        __syncwarp();
        if (has_one)
            to_ = int(call_with(route, *row_, index));
        block_.note_work();
        first_ += block_.worker().count * stage_.warps * stage_.rows;
    }

    const Block &block_;
    const Stage<Row> &stage_;
    const uint64_t count_;
    const uint32_t quota_;
    uint64_t first_;
    const Row *row_ = as_row<Row>(stage_.begin());
    int to_ = MGI_NOWHERE;
};

/* Starts loading the lines of `bytes` at `data` into L2, from `begin` on and `step` apart. */
__device__ __forceinline__ void prefetch(const char *data, uint32_t bytes, uint32_t begin,
                                         uint32_t step)
{
    const uint32_t skew = low_bits(data) % line_bytes;
#pragma unroll 1
    for (uint32_t at = begin; at < skew + bytes && __isGlobal(data); at += step)
        asm volatile(
            "prefetch.global.L2 [%0]; prefetch.global.L2 [%0 + 64];" ::"l"(data - skew + at));
}

/*
 * A span stays where the caller has it. Each warp has an equal share of the stage, for its list of
 * copies and then for bytes on their way, and keeps nothing there from one step to the next.
 */
class SpanSender
{
public:
    __device__ __forceinline__ SpanSender(const Block &block, const Stage<mgi_span_t> &,
                                          uint64_t count)
        : block_(block), count_(count), quota_(block.step_bytes() / warps()),
          share_(usable_stage_bytes(block) / warps() / 16 * 16)
    {
        if (is_short()) {
            const uint32_t each =
                uint32_t(min(count, uint64_t{UINT32_MAX})) / (block.worker().count * blockDim.x);
            tiles_left_ = run_tiles_ = max(min(quota_ / (32 * row_bytes()), each), 1U);
        } else if (row_bytes() && row_bytes() < long_run_bytes) {
            tile_ = min(max((share_ - list_bytes - spare_bytes) / row_bytes(), 8U), 32U);
        }
        first_ = (block.worker().index * warps() + stage_number()) * tile_ * run_tiles_;
    }

    __device__ __forceinline__ bool has_rows() const
    {
        return __any_sync(whole_warp, to_ != MGI_NOWHERE);
    }
    __device__ __forceinline__ bool is_exhausted() const { return first_ >= count_ && !has_rows(); }

    /* The whole block calls it. */
    template <class Produce, class Route, class Consume>
    __device__ __forceinline__ void send(Produce &produce, Route &route,
                                         LocalSink<Consume> &local_sink)
    {
        auto keep = [&](const mgi_span_t &row) { local_sink.keep(row); };
        /* A warp is slow to consume its own long rows, so all warps fetch in the same step. */
        const uint32_t tile_bytes = tile_ * row_bytes();
        const bool may_fetch = tile_bytes <= 2 * quota_ || !__syncthreads_or(to_ != MGI_NOWHERE);
        bool is_empty = !has_rows();
#pragma unroll 1
        for (uint32_t placed = 0; !is_empty || (may_fetch && first_ < count_);) {
            if (is_empty && is_short() && first_ + tiles_left_ * 32 <= count_) {
                if (send_short(produce, route, local_sink))
                    return;
                is_empty = false;
            }
            const char *staged = is_empty ? fetch(produce, route) : nullptr;

            uint32_t bytes = tile_bytes;
            const bool waits = (!bytes || bytes > quota_) && is_beyond_quota(bytes);
            int to = waits ? MGI_NOWHERE : to_;
            const bool broadcasts = place_once<true>(block_, Outgoing{row_, staged, list()}, to,
                                                     local_sink.endpoint(), keep);
            to_ = waits ? to_ : to;
            is_empty = !has_rows();
            placed += bytes;
            if (!broadcasts && (!is_empty || placed + bytes / 2 > quota_))
                return;
        }
    }

private:
    static constexpr uint32_t list_bytes = 32 * sizeof(RowCopy), longest_short_row = 128;

    /* Staged bytes start within a unit of 16, and copies read up to one beyond them. */
    static constexpr uint32_t spare_bytes = 2 * sizeof(uint4);

    __device__ __forceinline__ static uint32_t warps()
    {
        return blockDim.x / 32;
    }
    __device__ __forceinline__ uint32_t row_bytes() const
    {
        return block_.shape().row_bytes;
    }

    __device__ __forceinline__ bool is_short() const
    {
        return row_bytes() - 1 < longest_short_row;
    }

    __device__ __forceinline__ RowCopy *list() const
    {
        return reinterpret_cast<RowCopy *>(stage_share(block_, share_));
    }

    __device__ __forceinline__ void advance()
    {
        first_ += tile_;
        if (--tiles_left_)
            return;
        first_ += (block_.worker().count * warps() - 1) * tile_ * run_tiles_;
        tiles_left_ = run_tiles_;
    }

    /* Returns the span's copy in the stage, if it has one. */
    template <class Produce, class Route>
    __device__ __forceinline__ const char *fetch(Produce &produce, Route &route)
    {
        const uint64_t index = first_ + lane();
        const bool has_one = lane() < tile_ && index < count_;
        if (has_one)
            row_ = produce(index);
        const char *data = static_cast<const char *>(row_.data), *staged = start_staging(has_one);
        if (has_one) {
            to_ = int(call_with(route, row_, index));
            /* The thread will read its own row alone, a few words at a time. */
            if (!staged && to_ == block_.endpoint() && row_.bytes)
                prefetch(data, uint32_t(min(row_.bytes, size_t{MGI_MAX_ROW_BYTES})), 0, line_bytes);
        }
        finish_copies();
        block_.note_work();
        advance();
        return staged;
    }

    /* Spans that lie side by side are loaded in one piece. Returns this thread's copy, or null. */
    __device__ __forceinline__ const char *start_staging(bool has_one) const
    {
        const uint32_t bytes = has_one ? bytes_within_limit() : 0;
        const uint32_t end = warp_inclusive_sum(bytes), total = __shfl_sync(whole_warp, end, 31);
        const char *own_first = static_cast<const char *>(row_.data) - (end - bytes);
        const char *first = pointer_of_lane(own_first, 0);
        if (!total || list_bytes + total + spare_bytes > share_ || !__isGlobal(first) ||
            __any_sync(whole_warp, has_one && (own_first != first || row_.bytes != bytes)))
            return nullptr;
        const uint32_t phase = low_bits(first) % 16, reach = phase + total;
        char *into = reinterpret_cast<char *>(list()) + list_bytes;
        /* A vote orders no memory, and other lanes have read the last tile from here. */
        __syncwarp();
        start_run(into, first - phase, reach / 16);
        if (const uint32_t at = reach / 16 * 16 + lane(); at < reach)
            into[at] = (first - phase)[at];
        return opaque(into + phase + end - bytes);
    }

    __device__ __forceinline__ uint32_t bytes_within_limit() const
    {
        return uint32_t(min(row_.bytes, size_t{MGI_MAX_RECORD_BYTES}));
    }

    /*
     * Whether the thread's row must wait for a later step, so that one warp does not fill the slots
     * and copy alone. Sets `bytes` to the total of all rows, with their index entries.
     */
    __device__ __forceinline__ bool is_beyond_quota(uint32_t &bytes) const
    {
        const bool leaves = to_ != MGI_NOWHERE && to_ != block_.endpoint();
        const uint32_t own = leaves ? bytes_within_limit() : 0, end = warp_inclusive_sum(own);
        bytes = __shfl_sync(whole_warp, end, 31) + 32 * uint32_t(sizeof(mgi_record_entry_t));
        return leaves && end - own > quota_ && bytes > 2 * quota_;
    }

    /*
     * The fast path for short spans, where instruction count matters. Sends the rest of a run of
     * whole tiles, and returns true. Returns false, holding the tile, if one is refused or has an
     * unusual row.
     */
    template <class Produce, class Route, class Consume>
    __device__ __forceinline__ bool send_short(Produce &produce, Route &route,
                                               LocalSink<Consume> &local_sink)
    {
        const mgi_worker_t self = block_.worker();
        const uint32_t bytes = row_bytes(), unit = bytes % 4 ? 1 : min(bytes & -bytes, 16U);
        const uint32_t inverse = inverse_of_words(bytes, unit);
        const int own = local_sink.endpoint();
        block_.note_work();
#pragma unroll 1
        for (bool is_last = false; !is_last;) {
            const mgi_span_t row = produce(first_ + lane());
            const auto *from = static_cast<const char *>(row.data);
            if (tiles_left_ == run_tiles_)
                prefetch_run(from - lane() * bytes);
            int to = int(call_with(route, row, first_ + lane()));
            is_last = tiles_left_ == 1;
            advance();

            const bool goes = to != MGI_NOWHERE, is_local = __isLocal(from);
            const bool is_odd = (uint32_t(to) >= self.shape.group_size) | (row.bytes != bytes) |
                                ((low_bits(from) & (unit - 1)) != 0) | is_local;
            if (!__any_sync(whole_warp, goes & is_odd)) {
                char *into = nullptr;
                bool fits = false;
                if (goes && to != own) {
                    mgi_outbox_t &box = self.outboxes[to];
                    const uint32_t position = atomicAdd(&box.claimed, 1);
                    into = opaque(box.data + uint64_t{position} * bytes);
                    fits = position < box.capacity;
                }
                store_short_span({from, into}, fits, bytes, unit, inverse, list());
                if (to == own)
                    local_sink.keep(row);
                to = fits || to == own ? MGI_NOWHERE : to;
                if (__all_sync(whole_warp, to == MGI_NOWHERE))
                    continue;
            }
            row_ = row;
            to_ = to;
            return false;
        }
        row_ = {};
        return true;
    }

    /* Prefetches only if this tile's rows are contiguous. A wilder guess may cost a page fault. */
    __device__ __forceinline__ void prefetch_run(const char *first) const
    {
        if (__all_sync(whole_warp, first == pointer_of_lane(first, 0)))
            prefetch(first, run_tiles_ * 32 * row_bytes(), lane() * line_bytes, 32 * line_bytes);
    }

    const Block &block_;
    const uint64_t count_;
    const uint32_t quota_, share_;
    uint32_t tile_ = 32;
    uint32_t run_tiles_ = 1, tiles_left_ = 1; /* Consecutive tiles that a warp takes. */
    uint64_t first_;
    mgi_span_t row_ = {};
    int to_ = MGI_NOWHERE;
};

} // namespace mgi::detail

#endif
