/*
 * Write combining. A link that leaves the GPU pays for each packet, so a block gathers each
 * destination's rows in a write buffer in shared memory, and a step stores them as whole lines.
 *
 * A buffer slides along the open slot. The outbox's `data` and `capacity` are set so that claims
 * land in it, or are refused at its end; so placing a row is the same with or without one.
 */
#ifndef MGI_DETAIL_WRITE_BUFFER_CUH
#define MGI_DETAIL_WRITE_BUFFER_CUH

#include <mgi/detail/outbox.h>
#include <mgi/detail/warp.cuh>

namespace mgi::detail
{

/* After rows that do not suit a buffer, this many further batches bypass it. */
constexpr uint16_t batches_bypassing = 3;

/*
 * Hides a pointer's origin from the compiler, which assumes that a sum stays in the address space
 * of its base. An outbox's `data` may point below shared memory.
 */
__device__ __forceinline__ char *opaque(char *pointer)
{
    asm("mov.b64 %0, %0;" : "+l"(pointer));
    return pointer;
}

/* The whole warp calls it. Across PCIe, bulk copies reach two thirds of this rate. */
template <class Unit, uint32_t depth>
__device__ __forceinline__ void store_run(char *into, const char *from, uint32_t bytes)
{
    const uint32_t count = bytes / sizeof(Unit);
#pragma unroll 1
    for (uint32_t first = lane(); first < count; first += 32 * depth) {
        Unit units[depth];
#pragma unroll
        for (uint32_t i = 0; i < depth; i++)
            units[i] = reinterpret_cast<const Unit *>(from)[min(first + i * 32, count - 1)];
#pragma unroll
        for (uint32_t i = 0; i < depth; i++) {
            if (first + i * 32 < count)
                __stwb(reinterpret_cast<Unit *>(into) + first + i * 32, units[i]);
        }
    }
}

/* A block's write buffers. One warp drains them. */
class WriteBuffers
{
public:
    __device__ __forceinline__ WriteBuffers(const mgi_grid_t &grid, char *memory)
        : grid_(grid), memory_(memory)
    {
    }

    /* The block's threads share this. */
    __device__ __forceinline__ void lay_out(const mgi_worker_t &self) const
    {
        const auto first = uint32_t(reinterpret_cast<char *>(&of(self.shape.group_size)) - memory_);
        for (uint32_t i = threadIdx.x; i < self.shape.destination_count; i += blockDim.x)
            of(uint32_t(self.destinations[i])) = {nullptr, first + i * bytes_each(), 0, 0, 0, 0, 0,
                                                  0};
    }

    /* After an attempt to open the outbox. */
    __device__ __forceinline__ void open(mgi_outbox_t &box, uint32_t to) const
    {
        if (box.state != MGI_OUTBOX_SLOT)
            return;
        mgi_write_buffer_t &buffer = of(to);
        buffer.slot = buffer.bypasses ? nullptr : box.data;
        if (buffer.bypasses) {
            buffer.bypasses--;
            return;
        }
        buffer.sent_bytes = buffer.sent_index_bytes = 0;
        slide(box, buffer);
    }

    /*
     * Call it before sealing. Stores whole lines, and all of a batch that is due. Returns whether
     * it stored anything. It uses three passes to leave registers for the caller's rows.
     */
    __device__ __forceinline__ bool drain(const mgi_worker_t &self, uint32_t enough_bytes) const
    {
        const uint32_t count = self.view->is_source ? self.shape.destination_count : 0;
#pragma unroll 1
        for (uint32_t first = 0; first < count; first += 32)
            choose_run(self, first + lane(), min(count - first, 32U), enough_bytes);
        __syncwarp();
#pragma unroll 1
        for (uint32_t i = 0; i < count; i++)
            store(self, uint32_t(self.destinations[i]));
        __syncwarp();
        bool sent = false;
#pragma unroll 1
        for (uint32_t i = lane(); i < count; i += 32)
            sent |= move_on(self, uint32_t(self.destinations[i]));
        __syncwarp();
        return sent;
    }

private:
    __device__ __forceinline__ uint32_t bytes_each() const
    {
        return grid_.buffer_lines * line_bytes;
    }

    __device__ __forceinline__ mgi_write_buffer_t &of(uint32_t to) const
    {
        return reinterpret_cast<mgi_write_buffer_t *>(memory_ +
                                                      grid_.buffers_at * sizeof(uint4))[to];
    }

    __device__ __forceinline__ static uint32_t index_bytes(const mgi_outbox_t &box)
    {
        return box.records * uint32_t(sizeof(mgi_record_entry_t));
    }

    /*
     * Undoes the claims that were refused only because the buffer was full, which is no reason to
     * seal. Returns whether to bypass the buffer: a large record, or rows that mostly go to one
     * destination, make long runs without it.
     */
    __device__ __forceinline__ bool reopen(mgi_outbox_t &box, const mgi_write_buffer_t &buffer,
                                           uint32_t bytes, bool is_used, uint32_t buffers) const
    {
        const uint32_t held =
            is_used ? bytes - buffer.sent_bytes + index_bytes(box) - buffer.sent_index_bytes : 0;
        const uint32_t all_held = warp_sum(held);
        if (!is_used || box.claimed <= box.capacity || box.capacity == grid_.shape.slot_capacity)
            return false;
        box.claimed = grid_.shape.row_bytes ? box.capacity : bytes + index_bytes(box);
        return held < bytes_each() / 2 || all_held < buffers * bytes_each() / 4;
    }

    __device__ __forceinline__ static bool is_in_use(const mgi_outbox_t &box,
                                                     const mgi_write_buffer_t &buffer)
    {
        return buffer.slot && mgi_outbox_is_open(&box);
    }

    /* For destination number `i`. The whole warp calls it, and its first `threads` have one. */
    __device__ __forceinline__ void choose_run(const mgi_worker_t &self, uint32_t i,
                                               uint32_t threads, uint32_t enough_bytes) const
    {
        const auto to = uint32_t(self.destinations[lane() < threads ? i : 0]);
        mgi_outbox_t &box = self.outboxes[to];
        mgi_write_buffer_t &buffer = of(to);
        const bool is_used = lane() < threads && is_in_use(box, buffer);
        const uint32_t bytes = is_used ? mgi_outbox_bytes(&self.shape, &box) : 0;
        const bool bypasses = reopen(box, buffer, bytes, is_used, threads);
        if (!is_used)
            return;
        const bool is_last = bypasses || box.needs_large_slot ||
                             ((bytes || box.records) && mgi_outbox_is_due(&self, to, enough_bytes));
        const uint32_t index = index_bytes(box);
        const auto lines = [&](uint32_t some) {
            return (some + (is_last ? line_bytes - 1 : 0)) / line_bytes * line_bytes;
        };
        /* In a full slot, records and their index share a line. */
        const bool is_full = lines(bytes) + lines(index) > self.shape.slot_bytes;
        buffer.run_bytes = (is_full ? bytes : lines(bytes)) - buffer.sent_bytes;
        buffer.index_run_bytes = (is_full ? index : lines(index)) - buffer.sent_index_bytes;
        buffer.is_last = is_last;
        buffer.bypasses = bypasses ? batches_bypassing : 0;
    }

    /* The whole warp calls it. */
    __device__ __forceinline__ void store(const mgi_worker_t &self, uint32_t to) const
    {
        const mgi_outbox_t &box = self.outboxes[to];
        const mgi_write_buffer_t &buffer = of(to);
        if (!is_in_use(box, buffer))
            return;
        store_run<uint4, 2>(buffer.slot + buffer.sent_bytes, memory_ + buffer.offset,
                            buffer.run_bytes);
        const uint32_t reach = buffer.sent_index_bytes + buffer.index_run_bytes;
        store_run<uint2, 1>(buffer.slot + (self.shape.slot_bytes - reach),
                            memory_ + (buffer.offset + box.capacity - buffer.sent_bytes - reach),
                            buffer.index_run_bytes);
    }

    /* Slides the buffer past the stored runs. Returns whether any payload was stored. */
    __device__ __forceinline__ bool move_on(const mgi_worker_t &self, uint32_t to) const
    {
        mgi_outbox_t &box = self.outboxes[to];
        mgi_write_buffer_t &buffer = of(to);
        if (!is_in_use(box, buffer))
            return false;
        const uint32_t run = buffer.run_bytes;
        if (buffer.is_last) {
            /*
             * A claim refused at the slot's end stays refused, since the capacity is already the
             * slot's.
             */
            box.data = buffer.slot;
            box.capacity = self.shape.slot_capacity;
            buffer.slot = nullptr;
            return run != 0;
        }
        /* The index grows down from the end of the room, which slide() moves. */
        const auto index_end = [&] {
            return box.capacity - buffer.sent_bytes - buffer.sent_index_bytes;
        };
        buffer.sent_index_bytes += buffer.index_run_bytes;
        const uint32_t old_end = index_end(),
                       index_rest = index_bytes(box) - buffer.sent_index_bytes;
        buffer.sent_bytes += run;
        move_rest<uint4>(buffer, 0, run, mgi_outbox_bytes(&self.shape, &box) - buffer.sent_bytes);
        slide(box, buffer);
        move_rest<uint2>(buffer, index_end() - index_rest, old_end - index_rest, index_rest);
        return run != 0;
    }

    /* Moves less than a line of leftover bytes, by a whole number of lines. */
    template <class Unit>
    __device__ __forceinline__ void move_rest(const mgi_write_buffer_t &buffer, uint32_t to,
                                              uint32_t from, uint32_t bytes) const
    {
        char *start = memory_ + buffer.offset;
#pragma unroll 1
        for (uint32_t at = 0; to != from && at < bytes; at += sizeof(Unit))
            *reinterpret_cast<Unit *>(start + to + at) =
                *reinterpret_cast<const Unit *>(start + from + at);
    }

    __device__ __forceinline__ void slide(mgi_outbox_t &box, const mgi_write_buffer_t &buffer) const
    {
        const uint32_t reach = buffer.sent_bytes + buffer.sent_index_bytes + bytes_each();
        box.data = opaque(memory_ + buffer.offset) - buffer.sent_bytes;
        box.capacity = min(grid_.shape.slot_capacity, reach / max(grid_.shape.row_bytes, 1U));
    }

    const mgi_grid_t &grid_;
    char *const memory_;
};

} // namespace mgi::detail

#endif
