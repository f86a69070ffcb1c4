/*
 * The stage is shared memory in which wide rows lie while the caller's code works on them. That
 * code has a thread for each row, and in global memory each of its loads would touch 32 lines.
 */
#ifndef MGI_DETAIL_STAGE_CUH
#define MGI_DETAIL_STAGE_CUH

#include <mgi/detail/spans.cuh>

namespace mgi::detail
{

template <class Row>
constexpr bool is_span = std::is_same_v<Row, mgi_span_t> || std::is_same_v<Row, Outgoing>;

/* Other typed rows travel in registers. */
template <class Row>
constexpr bool is_wide = !is_span<Row> && MGI_ROW_IS_WIDE(sizeof(Row));

/* With fewer rows at a time, the caller's code would take too many of an SM's issue slots. */
constexpr uint32_t fewest_staged_rows = 16;

/* Rows are an odd number of units apart, which avoids bank conflicts. */
template <class Row>
MGI_INLINE constexpr uint32_t stage_padding(uint32_t row_bytes)
{
    return row_bytes % 32 ? 0 : alignof(Row) < 16 ? 16 : alignof(Row) < 128 ? alignof(Row) : 128;
}

/* In a ring or the stage, a row is as aligned as its size allows, whatever its type asks for. */
template <class Row>
__device__ __forceinline__ Row *as_row(const void *address)
{
    return static_cast<Row *>(__builtin_assume_aligned(address, sizeof(UnitOf<sizeof(Row)>)));
}

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ uint64_t evict_first()
{
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    return policy;
}
#endif

/* Starts a copy from global to shared memory, of bytes that are not needed again. */
template <class Unit>
__device__ __forceinline__ void start_copy(char *into, const char *from)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(Unit) >= 4) {
        /* This changes no address, but hides its sum from ptxas: see scripts/check_sass.py. */
        auto target = uint32_t(__cvta_generic_to_shared(into));
        asm("min.u32 %0, %0, 0x7fffffff;" : "+r"(target));
        if constexpr (sizeof(Unit) == 16)
            asm volatile(
                "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(target),
                "l"(from), "l"(evict_first())
                : "memory");
        else
            asm volatile(
                "cp.async.ca.shared.global.L2::cache_hint [%0], [%1], %3, %2;" ::"r"(target),
                "l"(from), "l"(evict_first()), "n"(sizeof(Unit))
                : "memory");
        return;
    }
#endif
    *reinterpret_cast<Unit *>(into) = __ldcs(reinterpret_cast<const Unit *>(from));
}

/* The first `threads` of a warp start copying `units` of 16 bytes, and pad each row. */
__device__ __forceinline__ void start_run(char *into, const char *from, uint32_t units,
                                          uint32_t row_bytes = 0, uint32_t padding = 0,
                                          uint32_t threads = 32)
{
    const uint32_t inverse = padding ? inverse_of(row_bytes / uint32_t(sizeof(uint4))) : 0;
#pragma unroll 4
    for (uint32_t i = lane(); i < units; i += threads)
        start_copy<uint4>(into + (i * uint32_t(sizeof(uint4)) + __umulhi(i, inverse) * padding),
                          from + i * sizeof(uint4));
}

/* The threads of `mask` call it together, and then see what all of them copied. */
__device__ __forceinline__ void finish_copies(unsigned mask = whole_warp)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncwarp(mask);
}

/* The last warps come first, since the first one signals while the others consume. */
__device__ __forceinline__ uint32_t stage_number()
{
    return (blockDim.x - 1 - threadIdx.x) / 32;
}

/* Shares start at a whole line. */
__device__ __forceinline__ uint32_t usable_stage_bytes(const Block &block)
{
    return max(block.stage_bytes(), line_bytes) - line_bytes;
}

/* This warp's share of the stage, if each warp has `bytes`. */
__device__ __forceinline__ char *stage_share(const Block &block, uint32_t bytes)
{
    char *whole = block.whole_stage();
    return whole +
           ((0U - uint32_t(__cvta_generic_to_shared(whole))) % line_bytes + stage_number() * bytes);
}

/*
 * A warp's share of the stage, divided into rows. The longer the rows, the fewer warps get a share.
 */
template <class Row>
class Stage
{
public:
    __device__ __forceinline__ explicit Stage(const Block &block) : block_(block)
    {
        const uint32_t all = usable_stage_bytes(block);
        /* The list of copies follows the rows. A receiver uses that room to align runs. */
        const uint32_t each = stride() + (row_bytes() % 16 ? 2 : 1) * uint32_t(sizeof(RowCopy));
        const bool has_places = !is_span<Row> || row_bytes() > MGI_STAGE_BYTES;
        warps = blockDim.x / 32;
        if (has_places)
            warps = min(max(all / (fewest_staged_rows * each + line_bytes), 1U), warps);
        bytes = all / warps / line_bytes * line_bytes;
        rows = has_places ? min((bytes - uint32_t(sizeof(uint4))) / each, 32U) : 32;
    }

    __device__ __forceinline__ uint32_t row_bytes() const
    {
        return is_span<Row> ? block_.shape().row_bytes : uint32_t(sizeof(Row));
    }
    __device__ __forceinline__ uint32_t padding() const { return stage_padding<Row>(row_bytes()); }
    __device__ __forceinline__ uint32_t stride() const { return row_bytes() + padding(); }
    __device__ __forceinline__ char *begin() const { return stage_share(block_, bytes); }

    __device__ __forceinline__ RowCopy *list() const
    {
        return reinterpret_cast<RowCopy *>(begin() + bytes) - rows;
    }

    uint32_t warps, bytes, rows;

private:
    const Block &block_;
};

/* A wide row on its way out. */
template <class Row>
struct Staged {
    using Type = Row;
    const Row *row;
    RowCopy *list;
};

} // namespace mgi::detail

#endif
