/* Moving rows that a thread holds by value, so that a warp's accesses stay coalesced. */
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

/* Volatile, or the compiler sinks each load to its use, and the loads no longer overlap. */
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

/* Long rows are stored in runs of this size, in which only the first and last lines are partial. */
constexpr uint32_t long_run_bytes = 512;

/* A few threads at a time stage a run of their rows, which are in local memory. */
template <class Row>
__device__ __forceinline__ void store_long_runs(const Row &row, char *into, char *stage)
{
    using Unit = UnitOf<sizeof(Row)>;
    constexpr uint32_t owners = 32 * MGI_STAGE_BYTES / long_run_bytes,
                       run = long_run_bytes / sizeof(Unit);
    constexpr uint32_t units = sizeof(Row) / sizeof(Unit); // NOLINT(bugprone-sizeof-expression)
    Unit *staged = reinterpret_cast<Unit *>(stage);
#pragma unroll 1
    for (uint32_t group = 0; group < 32 / owners; group++) {
        const bool is_owner = into && lane() / owners == group;
        const uint32_t all_owners = __ballot_sync(whole_warp, is_owner);
#pragma unroll 1
        for (uint32_t first = 0; all_owners && first < units; first += run) {
            const uint32_t count = min(run, units - first);
#pragma unroll 8
            for (uint32_t i = 0; i < (is_owner ? count : 0); i++) {
                Unit unit;
                memcpy(&unit, reinterpret_cast<const char *>(&row) + (first + i) * sizeof(Unit),
                       sizeof(Unit));
                staged[lane() % owners * run + i] = unit;
            }
            __syncwarp();
#pragma unroll 1
            for (uint32_t left = all_owners; left; left &= left - 1) {
                const unsigned owner = unsigned(__ffs(int(left))) - 1;
                Unit *target = reinterpret_cast<Unit *>(pointer_of_lane(into, owner)) + first;
                const auto skew =
                    uint32_t(reinterpret_cast<uint64_t>(target) % line_bytes / sizeof(Unit));
                for (uint32_t i = lane(); i < skew + count; i += 32) {
                    if (i >= skew)
                        __stwb(target + (i - skew), staged[owner % owners * run + i - skew]);
                }
            }
            __syncwarp();
        }
    }
}

template <class Row>
__device__ __forceinline__ void store_through_stage(const Row &row, char *into, char *stage)
{
    using Unit = UnitOf<sizeof(Row)>;
    constexpr int pieces = sizeof(Row) / MGI_STAGE_BYTES;
    constexpr int rest = sizeof(Row) % MGI_STAGE_BYTES;
    constexpr int unroll = sizeof(Row) <= register_row_bytes ? 4 : 1;
    const char *bytes = reinterpret_cast<const char *>(&row);
    Unit *units = reinterpret_cast<Unit *>(stage);
#pragma unroll unroll
    for (int i = 0; i < pieces; i++)
        store_piece<Unit, MGI_STAGE_BYTES / sizeof(Unit)>(bytes, into, i * MGI_STAGE_BYTES, units);
    if constexpr (rest != 0)
        store_piece<Unit, rest / sizeof(Unit)>(bytes, into, pieces * MGI_STAGE_BYTES, units);
}

template <class Row>
__device__ __forceinline__ void store_alone(const Row &row, char *into)
{
    using Unit = UnitOf<sizeof(Row)>;
    constexpr int units = sizeof(Row) / sizeof(Unit); // NOLINT(bugprone-sizeof-expression)
    constexpr int unroll = sizeof(Row) <= register_row_bytes ? units : 8;
#pragma unroll unroll
    for (int i = 0; i < units; i++) {
        Unit unit;
        memcpy(&unit, reinterpret_cast<const char *>(&row) + i * sizeof(Unit), sizeof(Unit));
        reinterpret_cast<Unit *>(into)[i] = unit;
    }
}

/* Writes each thread's row to its `into`, if it is `wanted`. The whole warp calls it. */
template <bool may_buffer, class Row>
__device__ __forceinline__ void store_row(const Row &row, char *into, bool wanted, char *stage,
                                          [[maybe_unused]] bool leaves_gpu)
{
    using Unit = UnitOf<sizeof(Row)>;
    constexpr bool is_one_unit = sizeof(Row) == sizeof(Unit);
    if (may_buffer && wanted && (is_one_unit || __isShared(into))) {
        store_alone(row, into);
        wanted = false;
    }
    if constexpr (is_one_unit) {
        Unit unit;
        memcpy(&unit, &row, sizeof(Unit));
        if (!may_buffer && wanted)
            __stwb(reinterpret_cast<Unit *>(into), unit);
    } else if (__any_sync(whole_warp, wanted)) {
        if constexpr (may_buffer && sizeof(Row) > register_row_bytes) {
            if (leaves_gpu) {
                store_long_runs(row, wanted ? into : nullptr, stage);
                return;
            }
        }
        store_through_stage(row, wanted ? into : nullptr, stage);
    }
}

} // namespace mgi::detail

#endif
