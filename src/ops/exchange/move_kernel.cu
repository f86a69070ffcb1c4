/*
 * mgi_move() on a GPU endpoint. Warp w of an endpoint's n takes fragments w, w + n, ... of the
 * table. It keeps a position for each destination, so one full ring does not block the others.
 */
#include "channel/run/resume.cuh"
#include "ops/exchange/fragment.h"

#include <mgi/device.cuh>

namespace mgi::ops
{

using detail::Block;
using detail::lane;
using detail::Loop;
using detail::pointer_of_lane;
using detail::whole_warp;

constexpr uint32_t warps = MGI_MOVE_THREADS / 32;
static_assert(warps * sizeof(uint32_t) == MGI_SAVED_BYTES_EACH_PEER, "the host asks for that much");

/* ---- Copying -------------------------------------------------------------------------------- */

/*
 * Stores `count` 16-byte units at `to`, which is aligned. Lanes are skewed, so that each store of
 * the warp covers whole lines. Loads are issued first, since one over PCIe takes microseconds.
 */
template <int depth, class Load>
__device__ __forceinline__ void store_units(char *to, int count, Load load)
{
    const int skew = int(reinterpret_cast<uint64_t>(to) % detail::line_bytes / sizeof(uint4));
#pragma unroll 1
    for (int first = int(lane()) - skew; first < count; first += depth * 32) {
        uint4 units[depth] = {};
#pragma unroll
        for (int i = 0; i < depth; i++) {
            if (uint32_t(first + i * 32) < uint32_t(count))
                units[i] = load(first + i * 32);
        }
#pragma unroll
        for (int i = 0; i < depth; i++) {
            if (uint32_t(first + i * 32) < uint32_t(count))
                __stwb(reinterpret_cast<uint4 *>(to) + (first + i * 32), units[i]);
        }
    }
}

/* The whole warp calls it. It reads nothing after the source's last byte. */
__device__ __forceinline__ void copy_bytes(char *to, const char *from, uint32_t bytes)
{
    const uint32_t head = min(bytes, uint32_t(-reinterpret_cast<uint64_t>(to) % sizeof(uint4)));
    const char *body = from + head;
    const uint32_t shift = reinterpret_cast<uint64_t>(body) % 4;
    const uint32_t overhang = min(bytes - head, shift ? 4 - shift : 0);
    const int count = int((bytes - head - overhang) / sizeof(uint4));

    if (reinterpret_cast<uint64_t>(body) % sizeof(uint4) == 0) {
        const auto *units = reinterpret_cast<const uint4 *>(body);
        store_units<4>(to + head, count, [=](int unit) { return __ldcs(units + unit); });
    } else {
        const auto *words = reinterpret_cast<const uint32_t *>(body - shift);
        store_units<2>(to + head, count, [=](int unit) {
            const uint32_t *own = words + unit * 4;
            const uint32_t a = own[0], b = own[1], c = own[2], d = own[3], e = own[shift ? 4 : 3];
            return uint4{__funnelshift_r(a, b, shift * 8), __funnelshift_r(b, c, shift * 8),
                         __funnelshift_r(c, d, shift * 8), __funnelshift_r(d, e, shift * 8)};
        });
    }

    /* Up to 15 bytes lie before the units, and up to 18 after them. */
    if (lane() < head)
        to[lane()] = from[lane()];
    const uint32_t tail = head + uint32_t(count) * uint32_t(sizeof(uint4)) + lane();
    if (tail < bytes)
        to[tail] = from[tail];
}

/* ---- Sending -------------------------------------------------------------------------------- */

/* The warp's next fragment for a destination. Only one lane ever touches it. */
__device__ __forceinline__ uint32_t &next_fragment(const Block &block, uint32_t to)
{
    extern __shared__ uint4 mgi_next_fragments[];
    auto *places = reinterpret_cast<uint32_t *>(mgi_next_fragments);
    return places[threadIdx.x / 32 * block.shape().group_size + to];
}

__device__ __forceinline__ void start(const Block &block, const mgi_move_table_t *table)
{
    const uint32_t all = block.worker().count * warps;
    const uint32_t own = block.worker().index * warps + threadIdx.x / 32;
#pragma unroll 1
    for (uint32_t to = lane(); to < block.shape().group_size; to += 32) {
        const uint32_t first = mgi_move_routes(table)[to].first_fragment;
        next_fragment(block, to) = first + (own + all - first % all) % all;
    }
}

/* A copy that one lane has claimed, and that the whole warp performs. */
struct Copy {
    char *to = nullptr;
    const char *from = nullptr;
    uint32_t bytes = 0;
};

/* Fragments end at offsets that are multiples of 16, so only a segment's first has padding. */
__device__ __forceinline__ mgi_fragment_header_t find_fragment(const mgi_move_table_t *table,
                                                               uint32_t to, uint32_t number,
                                                               const char *&from)
{
    const mgi_move_entry_t *entries = mgi_move_entries(table);
    uint32_t low = mgi_move_routes(table)[to].first_entry;
    uint32_t high = mgi_move_routes(table)[to + 1].first_entry;
    while (high - low > 1) {
        const uint32_t middle = low + (high - low) / 2;
        if (entries[middle].first_fragment <= number)
            low = middle;
        else
            high = middle;
    }
    const mgi_move_entry_t entry = entries[low];
    const uint64_t padding = entry.offset % MGI_RECORD_ALIGNMENT;
    const uint64_t before = uint64_t{number - entry.first_fragment} * MGI_FRAGMENT_BYTES;
    const uint64_t begin = max(before, padding) - padding;
    const uint64_t end = min(before + MGI_FRAGMENT_BYTES - padding, entry.bytes);
    from = entry.data + begin;
    return {entry.offset + begin, entry.buffer, uint32_t(end - begin)};
}

/*
 * Reserves space for the next fragment to `to`, and writes its header. Returns whether any
 * fragments remain.
 */
__device__ __forceinline__ bool claim(const Block &block, const mgi_move_table_t *table,
                                      uint32_t to, Copy &copy)
{
    uint32_t &next = next_fragment(block, to);
    const uint32_t end = mgi_move_routes(table)[to + 1].first_fragment;
    if (next >= end)
        return false;
    mgi_outbox_t &box = block.worker().outboxes[to];
    const bool stays = int(to) == block.endpoint();
    if (!stays && !mgi_outbox_is_open(&box)) {
        /* A refused claim tells the watchdog what the block waits for. */
        atomicOr(&box.claimed, 1);
        return true;
    }

    const mgi_fragment_header_t header = find_fragment(table, to, next, copy.from);
    if (stays) {
        if (!mgi_fragment_fits(table, header)) {
            block.fault(MGI_FAULT_CORRUPT, to);
            return true;
        }
        copy.to = mgi_fragment_target(table, header);
    } else {
        const uint32_t start = mgi_fragment_start(header.offset);
        char *record = detail::claim_record(box, start + header.bytes, block.shape().slot_bytes);
        if (!record)
            return true;
        *reinterpret_cast<mgi_fragment_header_t *>(record) = header;
        atomicSub(&box.record_bytes, start); /* Statistics count the payload. */
        copy.to = record + start;
    }
    /* In an in-place collective the bytes may be there already. */
    copy.bytes = copy.to == copy.from ? 0 : header.bytes;
    block.note_work();
    next += block.worker().count * warps;
    return next < end;
}

/* Sends one fragment to each destination that has room. Returns whether the warp has any left. */
__device__ __forceinline__ bool send(const Block &block, const mgi_move_table_t *table)
{
    const uint32_t size = block.shape().group_size;
    bool has_more = false;
#pragma unroll 1
    for (uint32_t to = lane(); to - lane() < size; to += 32) {
        Copy copy;
        if (to < size)
            has_more |= claim(block, table, to, copy);
#pragma unroll 1
        for (uint32_t left = __ballot_sync(whole_warp, copy.bytes != 0); left; left &= left - 1) {
            const unsigned owner = unsigned(__ffs(int(left))) - 1;
            copy_bytes(pointer_of_lane(copy.to, owner), pointer_of_lane(copy.from, owner),
                       __shfl_sync(whole_warp, copy.bytes, int(owner)));
        }
    }
    return __any_sync(whole_warp, has_more);
}

/* ---- Receiving ------------------------------------------------------------------------------ */

__device__ __forceinline__ void receive(const Block &block, const mgi_move_table_t *table)
{
    const detail::Runs runs;
#pragma unroll 1
    for (uint32_t number = Block::consumer(); number < runs.count; number += Block::consumers()) {
        const detail::Run run = runs.find<1>(number);
        const mgi_batch_t batch = mgi_inbox_batch(&block.shape(), run.delivery);
        mgi_fragment_header_t header = {};
        const char *payload = nullptr;
        if (mgi_fragment_open(&batch, run.first, &header, &payload) &&
            mgi_fragment_fits(table, header))
            copy_bytes(mgi_fragment_target(table, header), payload, header.bytes);
        else
            block.fault(MGI_FAULT_CORRUPT, batch.source);
    }
}

} // namespace mgi::ops

extern "C" __global__ void __launch_bounds__(MGI_MOVE_THREADS, 4)
    mgi_move_kernel(const __grid_constant__ mgi_grid_t grid,
                    const __grid_constant__ mgi_resume_t resume,
                    const __grid_constant__ mgi_move_tables_t tables)
{
    using namespace mgi::ops;
    mgi::detail::ResumableBlock block(grid, resume);
    const mgi_move_table_t *table = tables.parts[block.part()];
    if (block.is_new())
        start(block, table);

    for (bool has_more = true;;) {
        has_more = has_more && send(block, table);
        if (block.begin_step<Loop::indirect_paths, 1>(!has_more))
            receive(block, table);
        block.end_step<Loop::indirect_paths>();
        if (block.failed() || (block.finishing() && block.complete()))
            break;
        block.suspend_if_idle();
    }
}
