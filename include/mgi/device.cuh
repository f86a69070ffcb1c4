/**
 * MGI's device API: sending and receiving rows from inside a kernel. Needs C++17 and sm_70.
 *
 * A kernel takes an mgi::Grid as its first parameter, makes one mgi::Port from it, and is started
 * with mgi::launch(). One grid may serve several endpoints, so index work by Port::endpoint(),
 * Port::block() and Port::blocks() rather than by blockIdx and gridDim.
 *
 * A row is any trivially copyable type whose size is the transfer's row size. An mgi::Span stands
 * for the bytes that it points to: a record, or a row whose size is known only at run time.
 */
#ifndef MGI_DEVICE_CUH
#define MGI_DEVICE_CUH

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "MGI's kernels need sm_70 or later; give nvcc -arch, or set CMAKE_CUDA_ARCHITECTURES"
#endif

#include <mgi/detail/block.cuh>

#include <cuda_runtime.h>
#include <type_traits>

namespace mgi
{

using Grid = mgi_grid_t;
using Span = mgi_span_t;
using Batch = mgi_batch_t;

struct Sent {
    mgi_status_t status; /**< The same in the whole block: MGI_OK once no thread has rows left. */
    unsigned taken;      /**< How many of this thread's rows the call took. */
};

/**
 * One block's handle for sending and receiving in a transfer.
 *
 * The constructor, exchange(), try_send(), receive(), flush() and finish() are collective: every
 * thread of the block calls them together, and all get the same status. After MGI_FAILED the kernel
 * should return. Returning before the end of the stream fails the transfer.
 */
class Port
{
public:
    __device__ __forceinline__ explicit Port(const Grid &grid) : block_(grid) {}
    Port(const Port &) = delete;
    Port &operator=(const Port &) = delete;

    /** Returns the number of the endpoint that this block serves, below group_size(). */
    __device__ int endpoint() const { return block_.endpoint(); }
    __device__ int group_size() const { return (int)block_.shape().group_size; }

    /** Returns this block's index among its endpoint's blocks(). */
    __device__ unsigned block() const { return block_.worker().index; }
    __device__ unsigned blocks() const { return block_.worker().count; }

    /** Returns the destination that owns `hash`. CPU and GPU endpoints agree on it. */
    __device__ int owner(uint64_t hash) const
    {
        const mgi_worker_t worker = block_.worker();
        return mgi_worker_owner(&worker, hash);
    }

    /** Fails the transfer on every endpoint, with MGI_ERR_ENDPOINT. Any one thread may call it. */
    __device__ void fail(int64_t code) const { block_.fault(MGI_FAULT_RAISED, code); }

    /**
     * Sends this endpoint's rows 0 to count - 1, and receives until the end of the stream. This is
     * the simple level. Returns MGI_OK or MGI_FAILED.
     *
     * @param produce  (uint64_t i) -> Row. Called once for each i, by some thread of the endpoint.
     *                 The bytes behind a Span must stay valid until that thread's next call.
     * @param route    (const Row &[, uint64_t i]) -> an endpoint, MGI_EVERY or MGI_NOWHERE.
     * @param consume  (const Row &[, int source]). Called once for each row that the endpoint
     *                 receives. A Span that the endpoint sends to itself is passed on as it was
     *                 produced. Any other row may be in shared memory, and is valid until `consume`
     *                 returns.
     *
     * The three functions run in divergent threads, and must not synchronise the block. The call
     * uses named barrier 1, and releases any batch that receive() returned.
     */
    template <class Produce, class Route, class Consume>
    __device__ __forceinline__ mgi_status_t exchange(uint64_t count, Produce produce, Route route,
                                                     Consume consume);

    /**
     * Tries to send N rows from each thread. A thread with fewer rows sets the spare to[i] to
     * MGI_NOWHERE. Each row that is accepted has been copied, and its to[i] becomes MGI_NOWHERE.
     * After MGI_AGAIN, receive, then call again with `to` unchanged: it records a broadcast's
     * progress.
     */
    template <class Row, int N>
    __device__ __forceinline__ Sent try_send(const Row (&rows)[N], int (&to)[N]);

    /** Tries to send one row from each thread. */
    template <class Row>
    __device__ __forceinline__ Sent try_send(const Row &row, int &to);

    /**
     * Returns the next batch to the whole block, and releases the previous batch. It may come from
     * any source, including this endpoint. MGI_AGAIN: no batch has arrived. MGI_END: no more will.
     */
    __device__ __forceinline__ mgi_status_t receive(Batch &batch) { return block_.receive(batch); }

    /** Sends the partly filled batches. Call it before waiting for an answer to their rows. */
    __device__ __forceinline__ mgi_status_t flush() { return block_.flush(); }

    /**
     * Flushes, and ends this block's stream. MGI_AGAIN: a destination has not joined yet; call
     * again, or receive until MGI_END.
     */
    __device__ __forceinline__ mgi_status_t finish() { return block_.finish(); }

private:
    detail::Block block_;
};

/**
 * Reads `*row` from global memory, with a hint that it will not be read again. This keeps input
 * from evicting the rings from the L2 cache. Loads are as wide as alignof(Row) allows; but in
 * exchange()'s `produce`, a warp loads rows of over 64 bytes together.
 */
template <class Row>
__device__ __forceinline__ Row read_once(const Row *row);

/** A kernel with its arguments, for mgi::launch(). Set any field of mgi_launch_t on it. */
template <class... Parameters>
class Launch;

/** Binds `kernel` to the arguments that follow its Grid. The arguments are copied. */
template <class... Parameters, class... Arguments>
Launch<Parameters...> bind(void (*kernel)(Grid, Parameters...), Arguments &&...arguments);

/** Sizes and queues bound kernels, as mgi_transfer_launch_gpu() describes. */
template <class... Launches>
mgi_status_t launch(mgi_transfer_t *transfer, const Launches &...launches);

/** Loads `kernel` ahead of its launch, as mgi_group_load_kernel() describes. */
template <class... Parameters>
mgi_status_t load(mgi_group_t *group, void (*kernel)(Grid, Parameters...));

} // namespace mgi

#include <mgi/detail/exchange.cuh>
#include <mgi/detail/launch.cuh>
#include <mgi/detail/send.cuh>

#endif
