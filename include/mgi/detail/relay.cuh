/* Blocks as relays. Each warp has a share of all slots, and copies one at a time. */
#ifndef MGI_DETAIL_RELAY_CUH
#define MGI_DETAIL_RELAY_CUH

#include <mgi/detail/relay.h>
#include <mgi/detail/warp.cuh>

namespace mgi::detail
{

/* Idle warps leave their SM to the endpoints' blocks. */
constexpr uint32_t relay_nap_ns = 2000;

/* All of a round's loads go before its stores, since a load over PCIe takes microseconds. */
__device__ __forceinline__ void copy_as_warp(char *to, const char *from, uint32_t bytes)
{
    constexpr uint32_t depth = 4, stride = 32 * sizeof(uint4);
#pragma unroll 1
    for (uint32_t at = lane() * sizeof(uint4); at < bytes; at += depth * stride) {
        uint4 units[depth];
#pragma unroll
        for (uint32_t i = 0; i < depth; i++) {
            if (at + i * stride < bytes)
                units[i] = __ldcg(reinterpret_cast<const uint4 *>(from + at + i * stride));
        }
#pragma unroll
        for (uint32_t i = 0; i < depth; i++) {
            if (at + i * stride < bytes)
                *reinterpret_cast<uint4 *>(to + at + i * stride) = units[i];
        }
    }
}

__device__ __forceinline__ void forward_batch(const mgi_shape_t &shape, const mgi_relay_t &relay,
                                              uint32_t slot_index, uint64_t stamp)
{
    const mgi_batch_label_t label = mgi_relay_header(&shape, relay.from_heads, slot_index)->label;
    const mgi_payload_extent_t extent = mgi_relay_extent(&shape, &label);
    if (lane() == 0)
        mgi_relay_header(&shape, relay.to_heads, slot_index)->label = label;
#pragma unroll 1
    for (int is_back = 0; is_back < 2; is_back++) {
        const size_t at = size_t{slot_index} * shape.slot_bytes +
                          (is_back ? shape.slot_bytes - extent.back_bytes : 0);
        copy_as_warp(relay.to_slots + at, relay.from_slots + at,
                     is_back ? extent.back_bytes : extent.front_bytes);
    }
    __syncwarp();
    mgi_signal_fence(true);
    if (lane() == 0)
        mgi_relay_publish(mgi_relay_header(&shape, relay.from_heads, slot_index),
                          mgi_relay_header(&shape, relay.to_heads, slot_index), stamp);
    __syncwarp();
}

/* Polls each of the warp's slots once. Returns whether any had a batch. */
__device__ __forceinline__ bool relay_once(const mgi_grid_t &grid)
{
    const mgi_relaying_t &job = grid.relaying;
    const uint32_t warps = (gridDim.x - job.first_block) * (blockDim.x / 32);
    const uint32_t total_slots = grid.shape.lanes * grid.shape.slot_count;
    bool moved = false;
#pragma unroll 1
    for (uint32_t first = ((blockIdx.x - job.first_block) * blockDim.x + threadIdx.x) / 32;
         first < job.count * total_slots; first += 32 * warps) {
        const uint32_t own = first + lane() * warps;
        uint64_t stamp = 0;
        if (own < job.count * total_slots)
            stamp = mgi_relay_peek(mgi_relay_header(
                &grid.shape, job.relays[own / total_slots].from_heads, own % total_slots));
        uint32_t waiting = __ballot_sync(whole_warp, stamp != 0);
        if (!waiting)
            continue;
        mgi_signal_fence(true);
        __syncwarp();
#pragma unroll 1
        for (; waiting; waiting &= waiting - 1) {
            const uint32_t finder = __ffs(int(waiting)) - 1, found = first + finder * warps;
            forward_batch(grid.shape, job.relays[found / total_slots], found % total_slots,
                          __shfl_sync(whole_warp, stamp, int(finder)));
        }
        moved = true;
    }
    return moved;
}

/* Only the first warp reads the host's flag: reads of one word of host memory serialise. */
__device__ __forceinline__ void relay_until_stopped(const mgi_grid_t &grid)
{
    const mgi_relaying_t &job = grid.relaying;
    const bool is_first = blockIdx.x == job.first_block && threadIdx.x == 0;
    for (bool stops = false; !stops;) {
        if (relay_once(grid))
            continue;
        __nanosleep(relay_nap_ns);
        if (is_first && mgi_signal_peek(job.stop) == grid.shape.transfer)
            mgi_signal_set(job.stop_copy, grid.shape.transfer);
        stops = __any_sync(whole_warp, mgi_signal_peek(job.stop_copy) == grid.shape.transfer);
    }
}

} // namespace mgi::detail

#endif
