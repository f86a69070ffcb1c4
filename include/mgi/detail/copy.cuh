/* Moving rows of any size and alignment so that a warp's accesses stay coalesced. */
#ifndef MGI_DETAIL_COPY_CUH
#define MGI_DETAIL_COPY_CUH

#include <mgi/detail/block.cuh>

#include <type_traits>

namespace mgi::detail
{

/* The widest access that divides `Bytes`. */
template <size_t Bytes>
using UnitOf = std::conditional_t<
    Bytes % 16 == 0, uint4,
    std::conditional_t<Bytes % 8 == 0, uint2,
                       std::conditional_t<Bytes % 4 == 0, uint32_t,
                                          std::conditional_t<Bytes % 2 == 0, uint16_t, uint8_t>>>>;

/* Rows above this size live in local memory, where unrolling over them gains nothing. */
constexpr size_t register_row_bytes = 256;

/* Volatile, or the compiler sinks each load to its use, and they no longer travel together. */
template <class Unit>
__device__ __forceinline__ Unit load_early(const Unit *from)
{
    Unit unit;
    if constexpr (sizeof(Unit) == 16)
        asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(unit.x), "=r"(unit.y), "=r"(unit.z), "=r"(unit.w)
                     : "l"(from));
    else if constexpr (sizeof(Unit) == 8)
        asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(unit.x), "=r"(unit.y) : "l"(from));
    else if constexpr (sizeof(Unit) == 4)
        asm volatile("ld.global.u32 %0, [%1];" : "=r"(unit) : "l"(from));
    else
        unit = *from;
    return unit;
}

template <class Row, class Unit, class Load>
__device__ __forceinline__ Row load_row(const void *from, Load load)
{
    constexpr int units = sizeof(Row) / sizeof(Unit); // NOLINT(bugprone-sizeof-expression)
    constexpr int unroll = sizeof(Row) <= register_row_bytes ? units : 4;
    Row row;
#pragma unroll unroll
    for (int i = 0; i < units; i++) {
        const Unit unit = load(static_cast<const Unit *>(from) + i);
        memcpy(reinterpret_cast<char *>(&row) + i * sizeof(Unit), &unit, sizeof(Unit));
    }
    return row;
}

/* Each thread stages `Units` of its row; then neighbouring threads store neighbouring units. */
template <class Unit, int Units>
__device__ __forceinline__ void store_piece(const char *row, char *into, size_t offset, Unit *stage)
{
    const auto staged = [stage](unsigned owner, unsigned unit) -> Unit & {
        /* Four 16-byte units at a stride of 64 bytes would share banks. */
        constexpr bool swizzle = sizeof(Unit) == 16 && Units == 4;
        return stage[owner * Units + (swizzle ? unit ^ (owner / 2 % 4) : unit)];
    };
#pragma unroll
    for (int i = 0; i < Units; i++) {
        Unit unit;
        memcpy(&unit, row + offset + i * sizeof(Unit), sizeof(Unit));
        staged(lane(), i) = unit;
    }
    __syncwarp();
#pragma unroll 4
    for (unsigned i = 0; i < Units; i++) {
        const unsigned owner = (i * 32 + lane()) / Units;
        const unsigned unit = (i * 32 + lane()) % Units;
        const uint64_t target = __shfl_sync(whole_warp, reinterpret_cast<uint64_t>(into), owner);
        const Unit value = staged(owner, unit);
        if (target)
            __stwb(reinterpret_cast<Unit *>(target + offset) + unit, value);
    }
    __syncwarp();
}

/* Writes each thread's row to its `into`, if it is `wanted`. The whole warp calls it. */
template <class Row>
__device__ __forceinline__ void store_row(const Row &row, char *into, bool wanted, char *stage)
{
    using Unit = UnitOf<sizeof(Row)>;
    if constexpr (sizeof(Row) == sizeof(Unit)) {
        Unit unit;
        memcpy(&unit, &row, sizeof(Unit));
        if (wanted)
            __stwb(reinterpret_cast<Unit *>(into), unit);
    } else if (__any_sync(whole_warp, wanted)) {
        into = wanted ? into : nullptr;
        constexpr int pieces = sizeof(Row) / MGI_STAGE_BYTES;
        constexpr int rest = sizeof(Row) % MGI_STAGE_BYTES;
        constexpr int unroll = sizeof(Row) <= register_row_bytes ? 4 : 1;
        const char *bytes = reinterpret_cast<const char *>(&row);
        Unit *units = reinterpret_cast<Unit *>(stage);
#pragma unroll unroll
        for (int i = 0; i < pieces; i++)
            store_piece<Unit, MGI_STAGE_BYTES / sizeof(Unit)>(bytes, into, i * MGI_STAGE_BYTES,
                                                              units);
        if constexpr (rest != 0)
            store_piece<Unit, rest / sizeof(Unit)>(bytes, into, pieces * MGI_STAGE_BYTES, units);
    }
}

/* Up to 16 bytes on their way, as the aligned words that hold them. */
struct Chunk {
    uint32_t words[5];
    uint32_t shift;
    uint32_t bytes;
    char *into;

    __device__ __forceinline__ void load(uint64_t from)
    {
        shift = from % 4 * 8;
        words[4] = 0;
        if (bytes == 16 && from % 16 == 0) {
            const uint4 whole = *reinterpret_cast<const uint4 *>(from);
            memcpy(words, &whole, sizeof(whole));
            return;
        }
        const auto *aligned = reinterpret_cast<const uint32_t *>(from - from % 4);
        const uint32_t reach = bytes ? from % 4 + bytes : 0;
#pragma unroll
        for (uint32_t i = 0; i < 5; i++)
            words[i] = i * 4 < reach ? aligned[i] : 0;
    }

    __device__ __forceinline__ void store(bool padded) const
    {
        if (bytes == 0)
            return;
        uint32_t value[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            value[i] = __funnelshift_r(words[i], words[i + 1], shift);
        const uint64_t address = reinterpret_cast<uint64_t>(into);
        if (padded || (bytes == 16 && address % 16 == 0)) {
            __stwb(reinterpret_cast<uint4 *>(into), uint4{value[0], value[1], value[2], value[3]});
            return;
        }
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            if (address % 4 == 0 && i * 4 + 4 <= bytes) {
                reinterpret_cast<uint32_t *>(into)[i] = value[i];
                continue;
            }
#pragma unroll 1
            for (uint32_t at = i * 4; at < min(bytes, i * 4 + 4); at++)
                into[at] = static_cast<char>(value[i] >> at % 4 * 8);
        }
    }
};

/* The first thread whose `end` is above `position`. */
__device__ __forceinline__ unsigned warp_search(uint32_t end, uint32_t position)
{
    unsigned found = 0;
#pragma unroll
    for (unsigned half = 16; half; half /= 2)
        found += __shfl_sync(whole_warp, end, found + half - 1) <= position ? half : 0;
    return found;
}

/*
 * Copies each thread's span to its `into`, unless that is null. The whole warp calls it, and
 * shares the bytes evenly. With `padded`, the target is aligned to 16 bytes and rounded up to them.
 */
__device__ __forceinline__ void store_span(mgi_span_t span, char *into, bool padded)
{
    constexpr int in_flight = 4;
    const uint64_t from = reinterpret_cast<uint64_t>(span.data);
    const uint32_t bytes = into ? static_cast<uint32_t>(span.bytes) : 0;

    /* The owner copies what no other thread can see, and what ends within an aligned word. */
    const uint32_t own = __isLocal(span.data) ? bytes : min(bytes, uint32_t((from + bytes) % 4));
    const uint32_t shared = bytes - own;
    const uint32_t chunks = (shared + 15) / 16;
    __syncwarp();
    const uint32_t end = warp_inclusive_sum(chunks);
    const uint32_t total = __shfl_sync(whole_warp, end, 31);

    for (uint32_t done = 0; done < total; done += 32 * in_flight) {
        Chunk moving[in_flight];
#pragma unroll
        for (int i = 0; i < in_flight; i++) {
            const uint32_t chunk = done + i * 32 + lane();
            const unsigned owner = warp_search(end, chunk);
            const uint32_t offset = (chunk - __shfl_sync(whole_warp, end - chunks, owner)) * 16;
            const uint32_t length = __shfl_sync(whole_warp, shared, owner);
            moving[i].bytes = chunk < total ? min(length - offset, 16U) : 0;
            moving[i].into = reinterpret_cast<char *>(
                __shfl_sync(whole_warp, reinterpret_cast<uint64_t>(into), owner) + offset);
            moving[i].load(__shfl_sync(whole_warp, from, owner) + offset);
        }
#pragma unroll
        for (int i = 0; i < in_flight; i++)
            moving[i].store(padded);
    }

    __syncwarp();
    /* Unrolled by hand: nvcc 13.0 drops the bound of this loop under `#pragma unroll 3`. */
#pragma unroll 1
    for (uint32_t at = shared; at < bytes; at += 3) {
        char tail[3];
#pragma unroll
        for (uint32_t i = 0; i < 3; i++)
            tail[i] = at + i < bytes ? static_cast<const char *>(span.data)[at + i] : '\0';
#pragma unroll
        for (uint32_t i = 0; i < 3; i++) {
            if (at + i < bytes)
                into[at + i] = tail[i];
        }
    }
}

} // namespace mgi::detail

template <class Row>
__device__ __forceinline__ Row mgi::read_once(const Row *row)
{
    using Unit = detail::UnitOf<alignof(Row)>;
    return detail::load_row<Row, Unit>(row, [](const Unit *unit) { return __ldcs(unit); });
}

#endif
