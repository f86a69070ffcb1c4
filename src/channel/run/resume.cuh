/*
 * A block that can save its state and return, for mgi_transfer_launch_resumable().
 *
 * Every block takes at least one step in each launch, and returns once its grid has been idle for a
 * while. So blocks need not be co-resident, with each other or with their peers.
 */
#ifndef MGI_CHANNEL_RUN_RESUME_CUH
#define MGI_CHANNEL_RUN_RESUME_CUH

#include "channel/run/resume.h"

#include <mgi/detail/block.cuh>

namespace mgi::detail
{

/* Many times what a launch costs, so that a grid with a slow link loses little. */
constexpr uint64_t longest_idle_ns = 500000;

/* How often a block reports progress to the grid, and checks whether it must return. */
constexpr uint64_t idle_check_ns = 50000;

/* A longer pause between launches is other work on the GPU, and does not count as waiting. */
constexpr uint64_t longest_counted_pause_ns = 20000000;

/* Detects that the whole grid is idle. One thread of each block, or of each relay warp, has one. */
class IdleTimer
{
public:
    __device__ __forceinline__ void start() { checked_at_ = moved_at_ = mgi_worker_now(); }

    __device__ __forceinline__ bool has_expired(const mgi_grid_t &grid, const mgi_resume_t &resume,
                                                bool moved)
    {
        const uint64_t now = mgi_worker_now();
        if (moved)
            moved_at_ = now;
        if (now - checked_at_ < idle_check_ns)
            return false;
        mgi_save_area_t *area = resume.areas[0];
        if (moved_at_ > checked_at_)
            mgi_signal_set(&area->moved_at, moved_at_);
        checked_at_ = now;

        const uint64_t stamp = mgi_stamp(grid.shape.transfer, resume.launch);
        if (mgi_signal_peek(&area->suspended) == stamp)
            return true;
        /* Another block may have read the clock later than this one. */
        if (now - moved_at_ < longest_idle_ns ||
            now - mgi_signal_peek(&area->moved_at) + longest_idle_ns < 2 * longest_idle_ns)
            return false;
        mgi_signal_set(&area->suspended, stamp);
        return true;
    }

private:
    uint64_t checked_at_, moved_at_;
};

/* Used only by the timer thread. It is in shared memory to save registers in all threads. */
struct IdleState {
    IdleTimer timer;
    uint64_t moves;
};

__device__ __forceinline__ IdleState &idle_state()
{
    __shared__ IdleState instance;
    return instance;
}

/* Relays have no state to save. */
__device__ __forceinline__ void relay_until_idle(const mgi_grid_t &grid, const mgi_resume_t &resume)
{
    const mgi_relaying_t &job = grid.relaying;
    const bool is_first = blockIdx.x == job.first_block && threadIdx.x == 0;
    IdleTimer timer;
    timer.start();
    for (bool stops = false; !stops;) {
        const bool moved = relay_once(grid);
        if (!moved) {
            __nanosleep(relay_nap_ns);
            if (is_first && mgi_signal_peek(job.stop) == grid.shape.transfer)
                mgi_signal_set(job.stop_copy, grid.shape.transfer);
        }
        stops = __any_sync(whole_warp, lane() == 0 && (timer.has_expired(grid, resume, moved) ||
                                                       (!moved && mgi_signal_peek(job.stop_copy) ==
                                                                      grid.shape.transfer)));
    }
}

/*
 * The kernel keeps its own state in its dynamic shared memory, which is saved with the worker's. It
 * steps with begin_step() and end_step(), and must vote again in each launch.
 */
class ResumableBlock : public Block
{
public:
    __device__ __forceinline__ ResumableBlock(const mgi_grid_t &grid, const mgi_resume_t &resume)
        : Block(grid, Unjoined{}), resume_(resume)
    {
        if (blockIdx.x >= grid.relaying.first_block) {
            relay_until_idle(grid, resume);
            leave();
        }
        load_view();
        if (is_new())
            join();
        else
            restore();
        if (is_timer_thread()) {
            idle_state().timer.start();
            idle_state().moves = state().watch.moves;
        }
    }

    __device__ __forceinline__ ~ResumableBlock()
    {
        if (threadIdx.x == 0)
            saved(0)->stamp = mgi_stamp(shape().transfer, MGI_BLOCK_ENDED);
    }

    /* Whether this is the first launch, in which the kernel sets up its shared memory. */
    __device__ __forceinline__ bool is_new() const { return resume_.launch == 0; }

    /* The index of the block's endpoint in the launch's list. */
    __device__ __forceinline__ uint32_t part() const
    {
        uint32_t found = 0;
        while (blockIdx.x >= grid_.block_ends[found])
            found++;
        return found;
    }

    /* The whole block calls it after end_step(). If the grid is idle, it does not return. */
    __device__ __forceinline__ void suspend_if_idle()
    {
        bool expired = false;
        if (is_timer_thread()) {
            IdleState &idle = idle_state();
            expired = idle.timer.has_expired(grid_, resume_, idle.moves != state().watch.moves);
            idle.moves = state().watch.moves;
        }
        if (!__syncthreads_or(expired))
            return;
        /* Peers must not wait for a batch or a slot that this block holds. */
        if (threadIdx.x < 32)
            signal_peers<false>(worker(), 0);
        __syncthreads();
        save();
        leave();
    }

private:
    /* Exits without running the destructors, which would report that the block has ended. */
    __device__ __forceinline__ static void leave() { asm volatile("exit;" ::: "memory"); }

    __device__ __forceinline__ mgi_saved_block_t *saved(uint32_t held) const
    {
        const mgi_worker_t self = worker();
        return reinterpret_cast<mgi_saved_block_t *>(
            reinterpret_cast<char *>(resume_.areas[part()]) +
            mgi_saved_lane_offset(&self.shape, mgi_worker_lane(&self, held)));
    }

    template <bool saves>
    __device__ __forceinline__ static void copy_words(void *own, void *stored, size_t bytes)
    {
        auto *to = static_cast<char *>(saves ? stored : own);
        const auto *from = static_cast<const char *>(saves ? own : stored);
#pragma unroll 1
        for (uint32_t at = threadIdx.x * 4; at < bytes; at += blockDim.x * 4)
            *reinterpret_cast<uint32_t *>(to + at) = *reinterpret_cast<const uint32_t *>(from + at);
    }

    /* The kernel's own shared memory, the outboxes that follow it, and the cursors. */
    template <bool saves>
    __device__ __forceinline__ void copy_shared() const
    {
        const mgi_worker_t self = worker();
        const uint32_t out = self.shape.outbound_count, in = self.shape.inbound_count;
        copy_words<saves>(memory() - grid_.shared_offset, saved(0) + 1,
                          grid_.shared_offset + grid_.map.view);
#pragma unroll 1
        for (uint32_t held = 0; held < self.lanes_held; held++) {
            auto *cursors = reinterpret_cast<mgi_cursor_t *>(reinterpret_cast<char *>(saved(held)) +
                                                             mgi_saved_cursors_offset(&self.shape));
            copy_words<saves>(self.send_cursors + held * out, cursors, out * sizeof(*cursors));
            copy_words<saves>(self.receive_cursors + held * in, cursors + out,
                              in * sizeof(*cursors));
        }
    }

    __device__ __forceinline__ void save() const
    {
        copy_shared<true>();
        if (!is_timer_thread())
            return;
        const mgi_worker_t self = worker();
        *saved(0) = {mgi_stamp(self.shape.transfer, resume_.launch + 1), mgi_worker_now(),
                     state().watch, state().rings_open};
        /* From this the host learns whether to pause before the next launch. */
        mgi_signal_set(&mgi_worker_status_of(&self)->moves, state().watch.moves);
    }

    __device__ __forceinline__ void restore()
    {
        const mgi_worker_t self = worker();
        const mgi_saved_block_t *stored = saved(0);
        const uint64_t stamp = stored->stamp;
        if (stamp != mgi_stamp(self.shape.transfer, resume_.launch)) {
            if (stamp != mgi_stamp(self.shape.transfer, MGI_BLOCK_ENDED))
                fault(MGI_FAULT_CORRUPT, self.view->endpoint);
            leave();
        }
        copy_shared<false>();
        if (threadIdx.x < 32) {
            state().next_ring[threadIdx.x] = threadIdx.x;
            state().receipts[threadIdx.x].signal = nullptr;
        }
        if (is_timer_thread()) {
            state().endpoint = self.view->endpoint;
            state().rings_open = stored->rings_open;
            state().links_open = self.view->is_source;
            state().watch = stored->watch;
            state().watch.waited_ns +=
                min(mgi_worker_now() - stored->saved_at, uint64_t{longest_counted_pause_ns});
        }
        __syncthreads();
    }

    const mgi_resume_t &resume_;
};

} // namespace mgi::detail

#endif
