/*
 * A block as a worker. All signalling happens in a step, between two barriers: one warp publishes
 * batches and returns credit behind a single fence, while another polls for what has arrived.
 */
#ifndef MGI_DETAIL_BLOCK_CUH
#define MGI_DETAIL_BLOCK_CUH

#include <mgi/detail/inbox.h>
#include <mgi/detail/outbox.h>
#include <mgi/detail/relay.cuh>
#include <mgi/detail/worker_status.h>
#include <mgi/detail/write_buffer.cuh>

namespace mgi::detail
{

/* A step publishes batches of this size and up. Waiting for more makes the rings outgrow L2. */
constexpr uint32_t publish_bytes = 1024;

/* The same with write buffers on a link, where each batch costs a header, a stamp and a fence. */
constexpr uint32_t buffered_publish_bytes = 16384;

constexpr int no_endpoint = -1;

/* A few steps' time at full speed. */
constexpr uint64_t longest_deferral_ns = 50000;

/* The features that a loop is compiled with. Each value includes those before it. */
enum class Loop { plain, indirect_paths, buffers };

struct BlockState {
    /* Entry i holds at most one batch, from ring i, i + 32, and so on. */
    mgi_delivery_t deliveries[32];
    mgi_receipt_t receipts[32]; /* For the batches that the next step returns. */
    uint32_t next_ring[32];
    uint32_t run_ends[32]; /* Runs of rows, summed over the ready entries up to each. */
    mgi_stopwatch_t watch;
    uint64_t entered_at;
    uint32_t nap_ns, placed_bytes;
    uint32_t index, count, lanes_held, lanes_used;
    int32_t endpoint;
    int32_t own_rows_to; /* `endpoint`, or `no_endpoint` if it is not a destination. */

    /* Any thread sets these, at any time. */
    uint32_t stop;
    uint32_t worked;

    /* Set by an exiting thread, and so before any barrier that its exit releases. */
    uint32_t thread_exited;

    /* Written only between the barriers of a step. */
    uint32_t ready;
    uint32_t rings_open;
    uint32_t links_open;
    uint32_t sent_some;
    uint32_t received_some;
};

__device__ __forceinline__ BlockState &state()
{
    __shared__ BlockState instance;
    return instance;
}

class Block
{
public:
    __device__ __forceinline__ explicit Block(const mgi_grid_t &grid) : grid_(grid)
    {
        if (grid.layout_version != MGI_LAYOUT_VERSION) {
            mgi_worker_status_fault(grid.first_worker_status, grid.shape.abort, grid.shape.transfer,
                                    MGI_FAULT_LAYOUT, MGI_LAYOUT_VERSION);
            asm volatile("exit;");
        }
        if (blockIdx.x >= grid.relaying.first_block) {
            relay_until_stopped(grid);
            asm volatile("exit;");
        }
        load_view();
        join();
    }

    /* No barrier, and every thread checks: any of them may be the one that returns too early. */
    __device__ __forceinline__ ~Block()
    {
        *static_cast<volatile uint32_t *>(&state().thread_exited) = 1;
        if (!complete())
            fault(MGI_FAULT_LEFT_EARLY, state().links_open != 0);
        if (threadIdx.x >= blockDim.x - 32) {
            const mgi_worker_t self = worker();
            mgi_worker_status_leave(&self, lane(), 32);
        }
    }

    /* Built at each use, from constant and shared memory, so that it holds no registers. */
    template <bool may_be_indirect = true>
    __device__ __forceinline__ mgi_worker_t worker() const
    {
        mgi_worker_t self;
        self.shape = grid_.shape;
        if (!may_be_indirect)
            self.shape.outbound_count = self.shape.group_size;
        self.index = state().index;
        self.count = state().count;
        self.lanes_held = state().lanes_held;
        self.lanes_used = state().lanes_used;
        mgi_worker_bind_memory(&self, &grid_.map, memory());
        return self;
    }

    __device__ __forceinline__ const mgi_shape_t &shape() const { return grid_.shape; }
    __device__ __forceinline__ uint32_t step_bytes() const { return grid_.step_bytes; }
    __device__ __forceinline__ int endpoint() const { return state().endpoint; }
    __device__ __forceinline__ bool failed() const { return failed_; }
    __device__ __forceinline__ bool finishing() const { return finishing_; }

    __device__ __forceinline__ bool complete() const
    {
        return (state().rings_open | state().links_open) == 0;
    }

    __device__ __forceinline__ bool has_buffers() const { return grid_.buffer_lines != 0; }

    /* This warp's part of the shared memory that rows pass through, if each thread has `bytes`. */
    __device__ __forceinline__ char *stage(uint32_t bytes) const
    {
        return whole_stage() + (threadIdx.x & ~31U) * bytes;
    }

    /* All warps' parts together. */
    __device__ __forceinline__ char *whole_stage() const { return memory() + grid_.map.bytes; }
    __device__ __forceinline__ uint32_t stage_bytes() const
    {
        return grid_.buffers_at * uint32_t(sizeof(uint4)) - grid_.map.bytes;
    }

    __device__ __forceinline__ void fault(mgi_fault_t fault, int64_t value) const
    {
        if (atomicExch(&state().stop, 1) != 0)
            return;
        const mgi_worker_t self = worker();
        mgi_worker_status_fault(mgi_worker_status_of(&self), self.shape.abort, self.shape.transfer,
                                fault, value);
    }

    /* Tells the watchdog that the block is not waiting, even if no batch leaves it. */
    __device__ __forceinline__ void note_work() const { state().worked = 1; }

    /* Releases the batch that the caller holds. The next step returns its credit. */
    __device__ __forceinline__ void release_batch()
    {
        queue_returns(held_);
        held_ = 0;
    }

    /*
     * Publishes batches of `enough_bytes`, returns spent ones, and polls. Returns whether every
     * thread voted; with `finish_on_vote`, that also ends the block's stream.
     */
    __device__ __forceinline__ bool step(uint32_t enough_bytes, bool vote, bool finish_on_vote)
    {
        const bool all = signal_and_poll<Loop::buffers, 32>(enough_bytes, vote, finish_on_vote);
        finish_step<true>();
        return all;
    }

    /*
     * Whether a call that has placed whole tiles of `bytes` may leave its step to a later one. A
     * block that computes for long between calls takes every step. The whole block calls it.
     */
    __device__ __forceinline__ bool defers_step(bool is_whole, uint32_t bytes)
    {
        BlockState &own = state();
        const bool is_due =
            is_timer_thread() && (!bytes || own.placed_bytes + 2 * bytes > step_bytes() ||
                                  mgi_worker_now() - own.entered_at > longest_deferral_ns);
        const bool defers = __syncthreads_and(is_whole && !is_due && !stopped());
        if (is_timer_thread())
            own.placed_bytes = defers ? own.placed_bytes + bytes : 0;
        polled_ |= defers;
        return defers;
    }

    /*
     * A step in two halves, so that the other warps consume while the first one signals. A warp
     * that gets true must consume its share of the ready batches, in runs of `run_rows`, before
     * end_step(). Once every thread has voted, the block's stream ends.
     */
    template <Loop loop, uint32_t run_rows>
    __device__ __forceinline__ bool begin_step(bool vote)
    {
        signal_and_poll<loop, run_rows>(publish_bytes, vote, true);

        /* A barrier with a thread count would wait for ever for threads that have exited. */
        if (threadIdx.x / 32 < polling_warp() || state().thread_exited)
            return false;
        asm volatile("bar.sync 1, %0;" ::"r"(consumers() * 32) : "memory");
        return true;
    }

    template <Loop loop>
    __device__ __forceinline__ void end_step()
    {
        finish_step<loop != Loop::plain>();
        queue_returns(ready_);
        ready_ = 0;
    }

    /* How many warps consume, and this one's number among them. */
    __device__ __forceinline__ static uint32_t consumers()
    {
        return blockDim.x / 32 - polling_warp();
    }
    __device__ __forceinline__ static uint32_t consumer()
    {
        return threadIdx.x / 32 - polling_warp();
    }

    __device__ __forceinline__ mgi_status_t receive(mgi_batch_t &batch)
    {
        release_batch();
        /* One poll serves a round of sending and receiving; a second would double its cost. */
        if (!ready_ && !polled_ && !failed_)
            step(publish_bytes, false, false);
        if (failed_)
            return MGI_FAILED;
        if (!ready_) {
            polled_ = false;
            const bool ended = state().rings_open == 0 && (!finishing_ || complete());
            return ended ? MGI_END : MGI_AGAIN;
        }
        held_ = ready_ & -ready_;
        ready_ ^= held_;
        batch = mgi_inbox_batch(&grid_.shape, &state().deliveries[__ffs(held_) - 1]);
        return batch.count ? MGI_OK : MGI_AGAIN;
    }

    __device__ __forceinline__ mgi_status_t flush()
    {
        step(0, false, false);
        return failed_ ? MGI_FAILED : MGI_OK;
    }

    __device__ __forceinline__ mgi_status_t finish()
    {
        step(0, true, true);
        return failed_ ? MGI_FAILED : state().links_open ? MGI_AGAIN : MGI_OK;
    }

    /* For ResumableBlock, which the library's own kernels use. */
protected:
    struct Unjoined {
    };
    __device__ __forceinline__ Block(const mgi_grid_t &grid, Unjoined) : grid_(grid) {}

    __device__ __forceinline__ void join()
    {
        const mgi_worker_t self = worker();
        mgi_worker_join(&self, threadIdx.x, blockDim.x);
        if (has_buffers())
            buffers().lay_out(self);
        finishing_ = !self.view->is_source;
        if (threadIdx.x < 32) {
            state().next_ring[threadIdx.x] = threadIdx.x;
            state().receipts[threadIdx.x].signal = nullptr;
        }
        if (is_timer_thread()) {
            state().endpoint = self.view->endpoint;
            state().own_rows_to = self.view->is_destination ? self.view->endpoint : no_endpoint;
            state().rings_open = mgi_worker_open_rings(&self);
            state().links_open = self.view->is_source;
            state().watch = {0, 0, 0, 0, mgi_worker_now(), false};
            state().entered_at = state().placed_bytes = 0;
            mgi_worker_status_set(&self, MGI_ACTIVITY_RUNNING);
        }
        if (__syncthreads_count(true) != int(blockDim.x)) {
            state().thread_exited = 1;
            fault(MGI_FAULT_LEFT_EARLY, 1);
        }
    }

    __device__ __forceinline__ char *memory() const
    {
        extern __shared__ uint4 mgi_dynamic_shared[];
        return reinterpret_cast<char *>(mgi_dynamic_shared + grid_.shared_offset / sizeof(uint4));
    }

    __device__ __forceinline__ WriteBuffers buffers() const { return {grid_, memory()}; }

    __device__ __forceinline__ static bool is_timer_thread()
    {
        return threadIdx.x == blockDim.x - 32;
    }

    __device__ __forceinline__ static uint32_t polling_warp() { return blockDim.x > 32; }

    /* The receipts are copied, since the next step refills the entries while it returns them. */
    __device__ __forceinline__ static void queue_returns(uint32_t entries)
    {
        if (threadIdx.x < 32 && entries >> threadIdx.x & 1)
            state().receipts[threadIdx.x] = state().deliveries[threadIdx.x].receipt;
    }

    template <Loop loop, uint32_t run_rows>
    __device__ __forceinline__ bool signal_and_poll(uint32_t enough_bytes, bool vote,
                                                    bool finish_on_vote)
    {
        const bool all = __syncthreads_and(vote);
        finishing_ |= all && finish_on_vote;
        if (is_timer_thread())
            state().entered_at = mgi_worker_now();
        if (threadIdx.x < 32)
            signal_peers<loop == Loop::buffers>(worker<loop != Loop::plain>(),
                                                finishing_ ? 0 : enough_bytes);
        if (threadIdx.x / 32 == polling_warp())
            poll_rings<run_rows>();
        return all;
    }

    template <bool may_be_indirect>
    __device__ __forceinline__ void finish_step()
    {
        failed_ = __syncthreads_or(stopped());
        ready_ = state().ready;
        polled_ = true;
        if (is_timer_thread())
            update_status<may_be_indirect>(state().entered_at);
    }

    __device__ __forceinline__ static bool stopped()
    {
        return *static_cast<volatile uint32_t *>(&state().stop) != 0;
    }

    __device__ __forceinline__ void load_view()
    {
        uint32_t part = 0;
        uint32_t first_block = 0;
        while (blockIdx.x >= grid_.block_ends[part])
            first_block = grid_.block_ends[part++];

        const auto *from = reinterpret_cast<const uint64_t *>(grid_.views[part]);
        auto *into = reinterpret_cast<uint64_t *>(memory() + grid_.map.view);
        const uint32_t words = (grid_.map.send_cursors - grid_.map.view) / sizeof(uint64_t);
        for (uint32_t i = threadIdx.x; i < words; i += blockDim.x)
            into[i] = from[i];

        if (threadIdx.x == 0) {
            BlockState &own = state();
            own.index = blockIdx.x - first_block;
            own.count = grid_.block_ends[part] - first_block;
            own.lanes_held = (grid_.shape.lanes - own.index + own.count - 1) / own.count;
            own.lanes_used = mgi_lanes_used(&grid_.shape, own.count);
            own.nap_ns = 0;
            own.stop = 0;
            own.worked = 0;
            own.thread_exited = 0;
        }
        __syncthreads();
    }

    /* Run by one warp, a thread to each destination. */
    template <bool may_buffer>
    __device__ __forceinline__ void signal_peers(const mgi_worker_t &self,
                                                 uint32_t enough_bytes) const
    {
        /* After a fault the stream must not look complete, so it is never ended. */
        const bool ending = finishing_ && !stopped();
        bool sent = state().worked;
        bool open = false;
        const bool is_buffered = may_buffer && has_buffers();
        if (is_buffered && enough_bytes && self.shape.system_scope)
            enough_bytes = buffered_publish_bytes;
        if (is_buffered)
            sent |= buffers().drain(self, enough_bytes);

#pragma unroll 1
        for (uint32_t to = lane(); to - lane() < self.shape.group_size; to += 32) {
            const bool linked = to < self.shape.group_size && self.links_out[to].heads;
            mgi_sealed_t sealed = {nullptr, 0};
            bool opening = false;
            uint64_t seen = 0;
            if (linked) {
                sealed = mgi_outbox_seal(&self, to, enough_bytes);
                opening = !finishing_ && !mgi_outbox_is_open(&self.outboxes[to]);
                if (opening)
                    seen = mgi_outbox_peek(&self, to);
            } else if (to < self.shape.group_size &&
                       (self.outboxes[to].claimed || self.outboxes[to].needs_large_slot)) {
                fault(MGI_FAULT_DESTINATION, to);
            }

            const bool returning = to < 32 && state().receipts[to].signal;
            if (__any_sync(whole_warp, sealed.signal || returning || opening))
                mgi_signal_fence(self.shape.system_scope);

            if (sealed.signal)
                mgi_signal_set(sealed.signal, sealed.stamp);
            if (returning) {
                mgi_inbox_return(&self, state().receipts[to]);
                state().receipts[to].signal = nullptr;
            }
            if (opening)
                mgi_outbox_open(&self, to, seen);
            if (is_buffered && opening)
                buffers().open(self.outboxes[to], to);
            if (linked)
                open |= !(ending && mgi_outbox_end(&self, to));
            sent |= sealed.signal != nullptr;
        }

        sent = __any_sync(whole_warp, sent);
        open = __any_sync(whole_warp, open);
        if (lane() == 0) {
            state().sent_some = sent;
            state().links_open = open;
            state().worked = 0;
        }
    }

    /* Run by one warp, a thread to each entry. An empty entry takes the first batch it finds. */
    template <uint32_t run_rows>
    __device__ __forceinline__ void poll_rings() const
    {
        const mgi_worker_t self = worker();
        const uint32_t rings = mgi_worker_rings(&self);
        BlockState &own = state();
        mgi_delivery_t &delivery = own.deliveries[lane()];
        uint32_t ended = 0;
        bool found = false;

        if (lane() < rings && !((ready_ | held_) >> lane() & 1)) {
            const uint32_t first = own.next_ring[lane()];
            uint32_t ring = first;
#pragma unroll 1
            do {
                const mgi_poll_t result = mgi_inbox_poll(&self, ring, &delivery);
                if (result == MGI_POLL_CORRUPT)
                    fault(MGI_FAULT_CORRUPT, delivery.source);
                ended += result == MGI_POLL_ENDED;
                found = result == MGI_POLL_BATCH;
                ring = ring + 32 < rings ? ring + 32 : lane();
            } while (!found && ring != first);
            own.next_ring[lane()] = ring;
        }

        if (ended)
            atomicSub(&own.rings_open, ended);
        const uint32_t arrived = __ballot_sync(whole_warp, found);
        const bool any_ended = __any_sync(whole_warp, ended);
        const bool ready = (ready_ | arrived) >> lane() & 1;
        own.run_ends[lane()] =
            warp_inclusive_sum(ready ? (delivery.rows + run_rows - 1) / run_rows : 0);
        if (lane() == 0) {
            own.ready = ready_ | arrived;
            own.received_some = arrived || any_ended;
        }
    }

    template <bool may_be_indirect>
    __device__ __forceinline__ void update_status(uint64_t entered_at) const
    {
        mgi_stopwatch_t &watch = state().watch;
        if (state().sent_some | state().received_some) {
            watch.moves++;
            state().nap_ns = 0;
        } else {
            /* Blocks that poll host memory without a pause leave PCIe no room for the rows. */
            const uint32_t nap = state().nap_ns;
            if (nap)
                __nanosleep(nap);
            const bool polling = mgi_stopwatch_wait(&watch, entered_at, mgi_worker_now());
            state().nap_ns = polling ? min(nap + nap / 4 + 256, grid_.longest_nap_ns) : 0;
        }

        if (entered_at - watch.reported_at < MGI_WORKER_STATUS_NS)
            return;
        const mgi_worker_t self = worker<may_be_indirect>();
        mgi_outboxes_note_stall(&self, entered_at - watch.reported_at);
        mgi_worker_status_report(&self, &watch, entered_at, finishing_);
        if (aborted(self, entered_at))
            atomicExch(&state().stop, 1);
    }

    /*
     * Reads of one word of host memory serialise, so only one block reads the flag in each period.
     */
    __device__ __forceinline__ static bool aborted(const mgi_worker_t &self, uint64_t now)
    {
        mgi_abort_copy_t *copy = self.view->abort_copy;
        const uint64_t period = now / MGI_WORKER_STATUS_NS;
        const uint64_t refreshed = mgi_signal_peek(&copy->period);
        if (mgi_signal_peek(&copy->transfer) == self.shape.transfer)
            return true;
        if (refreshed == period || !mgi_signal_claim(&copy->period, period) ||
            !mgi_worker_status_aborted(&self.shape))
            return false;
        mgi_signal_set(&copy->transfer, self.shape.transfer);
        return true;
    }

    const mgi_grid_t &grid_;

    /* Masks of entries, the same in every thread: ready to hand out, and held by the caller. */
    uint32_t ready_ = 0;
    uint32_t held_ = 0;
    bool polled_ = false;
    bool finishing_ = false;
    bool failed_ = false;
};

} // namespace mgi::detail

#endif
