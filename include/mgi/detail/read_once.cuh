/*
 * mgi::read_once(). A wide row that `produce` returns by value would be loaded by one thread, and
 * held in local memory. So the sender leaves a hint of where in the stage the row belongs, and
 * read_once() loads it there and returns that copy.
 *
 * The result is the same with or without the hint, whatever `produce` does with the row. Usually
 * the compiler optimises away both the hint and the copy of the row onto itself.
 */
#ifndef MGI_DETAIL_READ_ONCE_CUH
#define MGI_DETAIL_READ_ONCE_CUH

#include <mgi/detail/stage.cuh>

#include <new>

namespace mgi::detail
{

/* Each thread's row in the stage, and 16 spare bytes for it. */
template <class Row>
struct RowSlots {
    char *first;
    RowCopy *spare;

    __device__ __forceinline__ Row *of(unsigned thread) const
    {
        constexpr uint32_t stride = sizeof(Row) + stage_padding<Row>(sizeof(Row));
        /* With as_row() here, nvcc would split the copy of a row of bytes into single bytes. */
        return reinterpret_cast<Row *>(first + thread * stride);
    }
};

/* Shared memory is uninitialised, so only one 64-bit magic value means that the hint is set. */
template <class Row>
struct StageHint {
    static constexpr uint64_t is_set = 0x9b1f6c52d7e3a84dULL;
    uint64_t state;
    RowSlots<Row> row_slots;
};

template <class Row>
__device__ __forceinline__ StageHint<Row> &hint_of_warp()
{
    __shared__ StageHint<Row> hints[32];
    return hints[threadIdx.x / 32];
}

#if __CUDA_ARCH__ >= 900
/* One thread loads a row by a bulk copy. Both addresses must be equal modulo 16. */
template <class Row>
__device__ __forceinline__ void load_in_bulk(char *into, const char *from, void *barrier)
{
    using Unit = UnitOf<sizeof(Row)>;
    const int head = sizeof(Unit) == 16 ? 0 : int((0U - low_bits(from)) % 16);
    const int body = (int(sizeof(Row)) - head) / 16 * 16;
    const auto word = uint32_t(__cvta_generic_to_shared(barrier));
    asm volatile("mbarrier.init.shared.b64 [%0], 1;"
                 "fence.proxy.async;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %3;"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%1], [%2], %3, [%0], %4;" ::"r"(word),
                 "r"(uint32_t(__cvta_generic_to_shared(into + head))), "l"(from + head), "r"(body),
                 "l"(evict_first())
                 : "memory");
#pragma unroll 1
    for (int done = 0; done < int(sizeof(Row)) - body; done += int(sizeof(Unit))) {
        const int at = done < head ? done : done + body;
        start_copy<Unit>(into + at, from + at);
    }
    for (uint32_t has_ended = 0; !has_ended;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0;"
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(has_ended)
                     : "r"(word)
                     : "memory");
    asm volatile("mbarrier.inval.shared.b64 [%0]; cp.async.wait_all;" ::"r"(word) : "memory");
}
#endif

/* The warp's first `threads` load their rows, which lie side by side from `first`. */
template <class Row>
__device__ __forceinline__ void start_adjacent(char *into, const char *first, uint32_t threads)
{
    using Unit = UnitOf<sizeof(Row)>;
    constexpr uint32_t bytes = sizeof(Row), unit_bytes = sizeof(Unit);
    const uint32_t phase = low_bits(first) % 16, units = (phase + threads * bytes) / 16;
    start_run(into - phase, first - phase, units, bytes, stage_padding<Row>(bytes), threads);
    if constexpr (bytes % 16 != 0) {
#pragma unroll 1
        for (uint32_t at = units * 16 - phase + lane() * unit_bytes; at < threads * bytes;
             at += threads * unit_bytes)
            start_copy<Unit>(into + at, first + at);
    }
}

/* The threads of `mask` load their rows together, one row at a time. */
template <class Row>
__device__ __forceinline__ void start_scattered(const RowSlots<Row> &row_slots, const char *own,
                                                unsigned mask)
{
    using Unit = UnitOf<alignof(Row)>;
    constexpr uint32_t unit_bytes = sizeof(Unit);
#pragma unroll 1
    for (unsigned left = mask; left; left &= left - 1) {
        const unsigned owner = unsigned(__ffs(int(left))) - 1;
        const char *from = pointer_of_lane(own, owner, mask);
#pragma unroll 1
        for (uint32_t at = lanes_below(mask) * unit_bytes; at < sizeof(Row);
             at += uint32_t(__popc(mask)) * unit_bytes)
            start_copy<Unit>(reinterpret_cast<char *>(row_slots.of(owner)) + at, from + at);
    }
}

/* Loads `*row` into this thread's row slot. The active threads share the work. */
template <class Row>
__device__ __forceinline__ void load_staged(const RowSlots<Row> &row_slots, const Row *row)
{
    const char *own = reinterpret_cast<const char *>(row);
    char *place = reinterpret_cast<char *>(row_slots.of(lane()));
    const bool is_in_phase = (low_bits(own) - __cvta_generic_to_shared(place)) % 16 == 0;
#if __CUDA_ARCH__ >= 900
    /* Too few threads have a long row to keep enough loads in flight. */
    if (sizeof(Row) >= long_run_bytes && is_in_phase) {
        load_in_bulk<Row>(place, own, row_slots.spare + lane());
        return;
    }
#endif
    const unsigned mask = __activemask();
    const auto threads = uint32_t(__popc(mask));
    const char *first = own - lane() * sizeof(Row);
    __syncwarp(mask);
    const bool is_adjacent = first == pointer_of_lane(first, unsigned(__ffs(int(mask))) - 1, mask);
    if (__all_sync(mask, is_adjacent && is_in_phase && lane() < threads))
        start_adjacent<Row>(row_slots.first, first, threads);
    else
        start_scattered(row_slots, own, mask);
    finish_copies(mask);
}

/* Produces row `index` in this thread's row slot. */
template <class Row, class Produce>
__device__ __forceinline__ void produce_staged(Produce &produce, uint64_t index,
                                               const RowSlots<Row> &row_slots)
{
    if constexpr (std::is_lvalue_reference_v<decltype(produce(index))>) {
        const Row &row = produce(index);
        if (__isGlobal(&row))
            load_staged(row_slots, &row);
        else
            ::new (static_cast<void *>(row_slots.of(lane()))) Row(row);
    } else {
        hint_of_warp<Row>() = {StageHint<Row>::is_set, row_slots};
        const Row row = produce(index);
        /* With a store between these two, the compiler would keep the copy. */
        ::new (static_cast<void *>(row_slots.of(lane()))) Row(row);
        hint_of_warp<Row>().state = 0;
    }
}

} // namespace mgi::detail

template <class Row>
__device__ __forceinline__ Row mgi::read_once(const Row *row)
{
    using namespace detail;
    if constexpr (is_wide<Row>) {
        StageHint<Row> &hint = hint_of_warp<Row>();
        if (hint.state == StageHint<Row>::is_set) {
            hint.state = 0;
            const RowSlots<Row> row_slots = hint.row_slots;
            load_staged(row_slots, row);
            row = row_slots.of(lane());
        }
        return *row;
    } else {
        /* What `consume` is given may lie in the stage. */
        if (__isShared(row))
            return *row;
        using Unit = UnitOf<alignof(Row)>;
        return load_row<Row, Unit>(row, [](const Unit *unit) { return __ldcs(unit); });
    }
}

#endif
