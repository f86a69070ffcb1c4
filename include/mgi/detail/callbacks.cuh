/* How the simple level calls the functions that it is given. */
#ifndef MGI_DETAIL_CALLBACKS_CUH
#define MGI_DETAIL_CALLBACKS_CUH

#include <mgi/detail/send.cuh>

namespace mgi::detail
{

template <class Function, class Row, class Extra>
__device__ __forceinline__ auto call_with(Function &function, const Row &row, Extra extra)
{
    if constexpr (std::is_invocable_v<Function &, const Row &, Extra>)
        return function(row, extra);
    else
        return function(row);
}

/* Passes an endpoint's own rows directly to `consume`, bypassing the rings, and counts them. */
template <class Consume>
class LocalSink
{
public:
    __device__ __forceinline__ LocalSink(const Block &block, Consume &consume)
        : block_(block), consume_(consume)
    {
    }

    /*
     * `no_endpoint` unless this is a destination, so that a row sent to itself is then a fault. It
     * is read at each use to save a register.
     */
    __device__ __forceinline__ int endpoint() const { return state().own_rows_to; }

    template <class Row>
    __device__ __forceinline__ void keep(const Row &row)
    {
        call_with(consume_, row, block_.endpoint());
        rows_++;
        if constexpr (is_span<Row>)
            span_bytes_ += row.bytes;
    }

    /* Adds the kept rows to the statistics. The whole block calls it. */
    __device__ __forceinline__ void flush_counts()
    {
        const uint32_t row_bytes = block_.shape().row_bytes;
        uint64_t rows = rows_, bytes = row_bytes ? rows * row_bytes : span_bytes_;
        if (__any_sync(whole_warp, rows != 0)) {
#pragma unroll
            for (int distance = 16; distance; distance /= 2) {
                rows += __shfl_xor_sync(whole_warp, rows, distance);
                bytes += __shfl_xor_sync(whole_warp, bytes, distance);
            }
            mgi_send_counts_t &sent = block_.worker().outboxes[block_.endpoint()].sent;
            if (lane() == 0) {
                atomicAdd(reinterpret_cast<unsigned long long *>(&sent.rows), rows);
                atomicAdd(reinterpret_cast<unsigned long long *>(&sent.bytes), bytes);
            }
        }
        __syncthreads();
    }

private:
    const Block &block_;
    Consume &consume_;
    uint64_t rows_ = 0;
    uint64_t span_bytes_ = 0;
};

} // namespace mgi::detail

#endif
