/* Divides the batches that a step has found: each warp takes a run of one batch's rows. */
#ifndef MGI_DETAIL_RUNS_CUH
#define MGI_DETAIL_RUNS_CUH

#include <mgi/detail/copy.cuh>

namespace mgi::detail
{

struct Run {
    const mgi_delivery_t *delivery;
    uint32_t first, rows;
};

/* The whole warp makes and uses it, after Block::begin_step(). */
struct Runs {
    const uint32_t end = state().run_ends[lane()];
    const uint32_t count = state().run_ends[31];

    __device__ __forceinline__ unsigned entry_of(uint32_t number) const
    {
        return unsigned(__popc(__ballot_sync(whole_warp, end <= number)));
    }

    template <uint32_t run_rows>
    __device__ __forceinline__ Run find(uint32_t number) const
    {
        const unsigned entry = entry_of(number);
        const mgi_delivery_t *delivery = &state().deliveries[entry];
        /* Counting back from the batch's last run saves looking up its first. */
        const uint32_t first = (__shfl_sync(whole_warp, end, entry) - 1 - number) * run_rows;
        return {delivery, first, min(delivery->rows - first, run_rows)};
    }
};

/*
 * Drops a consumed line from the L2 cache, to avoid a useless write-back. Only a channel that stays
 * within one GPU is known to gain from this.
 */
__device__ __forceinline__ void discard_line([[maybe_unused]] const char *line)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
#endif
}

/*
 * Loads a run of up to 32 * N rows, which nothing may read again. A thread beyond its end gets the
 * last row.
 */
template <class Row, int N>
__device__ __forceinline__ void take_rows([[maybe_unused]] const Block &block, const Run &run,
                                          Row (&rows)[N])
{
    using Unit = UnitOf<sizeof(Row)>;
    constexpr uint32_t row_bytes = sizeof(Row);
    const char *data = run.delivery->data + run.first * row_bytes;
#pragma unroll
    for (uint32_t i = 0; i < N; i++) {
        const char *row = data + min(lane() + i * 32, run.rows - 1) * row_bytes;
        rows[i] = load_row<Row, Unit>(row, [](const Unit *unit) { return load_early(unit); });
    }
    if constexpr (32 * row_bytes % line_bytes == 0) {
        uint32_t loaded = 0;
#pragma unroll
        for (uint32_t at = 0; at < N * row_bytes; at += sizeof(Unit)) {
            uint32_t word;
            memcpy(&word, reinterpret_cast<const char *>(rows) + at, sizeof(word));
            loaded |= word;
        }
        /* Adds 0, but depends on the loads: a discard that overtakes them halves the speed. */
        const uint32_t offset = lane() * line_bytes + (loaded & run.delivery->rows >> 31);
        __syncwarp();
        if (!block.shape().system_scope && offset < run.rows * row_bytes)
            discard_line(data + offset);
    }
}

} // namespace mgi::detail

#endif
