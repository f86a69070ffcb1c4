/*
 * The ways in which a pass holds rows. Plain rows of 2 or 4 words travel in registers; any other is
 * read from its columns straight into the receiver's ring. The whole warp makes each call.
 */
#ifndef MGI_OPS_GPU_KINDS_CUH
#define MGI_OPS_GPU_KINDS_CUH

#include "ops/gpu/bins.cuh"
#include "ops/work/output.h"

#include <mgi/detail/runs.cuh>

namespace mgi::ops
{

using detail::Block;

/* One row for each thread. */
struct General {
    using Row = mgi_row_t;
    static constexpr int count = 1;

    static MGI_WORK uint32_t fetch(const mgi_job_t *job, uint64_t index, uint32_t has, Row *rows)
    {
        *rows = {};
        return has && mgi_job_fetch(job, index, rows);
    }

    template <mgi_sink_t sink>
    static MGI_WORK void route(const mgi_job_t *job, uint64_t index, uint32_t has, const Row *row,
                               int *to)
    {
        *to = has ? mgi_row_depart(job, row, index, sink) : MGI_NOWHERE;
        if constexpr (sink == MGI_SINK_SET_ASIDE)
            mgi_row_set_aside(job, row, *to);
    }

    static MGI_WORK void send(const Block &block, const mgi_job_t *job, const Row *row, int *to)
    {
        bool going = *to != MGI_NOWHERE;
        const uint32_t bytes = going ? uint32_t(mgi_record_bytes(job, row)) : 0;
        while (__any_sync(whole_warp, going)) {
            char *into = nullptr;
            if (going) {
                mgi_outbox_t &box = block.worker().outboxes[*to % MGI_EVERY];
                if (job->row_bytes) {
                    const uint32_t position = atomicAdd(&box.claimed, 1);
                    into = box.data + position * bytes;
                    going = position < box.capacity;
                } else {
                    into = detail::claim_record(box, bytes, block.shape().slot_bytes);
                    going = into != nullptr;
                }
            }
            mgi_row_pack(job, row, reinterpret_cast<uint64_t *>(into), going);
            if (going && (*to < MGI_EVERY || ++*to == MGI_EVERY + int(job->group_size))) {
                *to = MGI_NOWHERE;
                going = false;
            }
        }
    }

    static MGI_WORK void receive(const Block &block, const detail::Run &run, Row (&rows)[1])
    {
        const mgi_batch_t batch = mgi_inbox_batch(&block.shape(), run.delivery);
        rows[0] = mgi_record_row(mgi_batch_row(&batch, run.first + min(lane(), run.rows - 1)).data);
    }

    template <mgi_sink_t sink>
    static MGI_WORK void take(const mgi_job_t *job, const Row *row, uint32_t has)
    {
        const uint64_t *match = nullptr;
        if constexpr (sink == MGI_SINK_BYTES) {
            mgi_row_land(job, row, has);
        } else if constexpr (sink == MGI_SINK_COLUMNS) {
            put_out(job, row, match, has);
        } else if constexpr (sink == MGI_SINK_PROBE) {
            has = has && mgi_probe_begins(job, row, mgi_row_hash(job, row), &match);
            for (; __any_sync(whole_warp, has); has = has && mgi_probe_goes_on(job, &match))
                put_out(job, row, match, has);
        } else if (has && sink == MGI_SINK_GROUP) {
            mgi_group_add(job, row, mgi_row_hash(job, row), MGI_ADDED_TO_TABLE, job->merges);
        } else if (has) {
            mgi_table_build(job, row, mgi_row_hash(job, row));
        }
    }

    static MGI_WORK void put_out(const mgi_job_t *job, const Row *row, const uint64_t *match,
                                 uint32_t has)
    {
        const Room<1> room(job, has);
#pragma unroll 1
        for (uint32_t column = 0; column < job->output_count; column++)
            mgi_output_write(job, MGI_JOB_PART(job, const mgi_output_t, outputs) + column, row,
                             match, room.first + room.places[0], has);
    }
};

/* A table's groups, for its own endpoint's output. Half of the slots are empty, and are left out
 * first. */
struct Slots {
    using Row = uint64_t; /* Its index. */
    static constexpr int count = 8;

    static MGI_WORK uint32_t fetch(const mgi_job_t *job, uint64_t index, uint32_t has, Row *rows)
    {
        uint64_t marks[count] = {};
        uint32_t full = 0;
        each<count>(has, [&](int i) { marks[i] = *mgi_slot_mark(&job->input, index + i * 32); });
        each<count>([&](int i) {
            rows[i] = index + i * 32;
            full |= uint32_t(marks[i] != 0) << i;
        });
        return full;
    }

    static MGI_WORK void put_out(const mgi_job_t *job, const Row *rows, uint32_t has)
    {
        __shared__ uint8_t lists[MGI_OPS_BLOCK_THREADS / 32][32 * count];
        uint8_t *full = lists[threadIdx.x / 32];
        if (!__any_sync(whole_warp, has))
            return;
        const Room<count> room(job, has);
        each<count>(has, [&](int i) { full[room.places[i]] = uint8_t(i * 32 + lane()); });
        __syncwarp();
#pragma unroll 1
        for (uint32_t place = lane(); place - lane() < room.count; place += 32) {
            const mgi_row_t row =
                mgi_slot_row(job, rows[0] - lane() + full[min(place, room.count - 1)]);
            __builtin_assume(row.words != nullptr);
#pragma unroll 1
            for (uint32_t column = 0; column < job->output_count; column++)
                mgi_output_write(job, MGI_JOB_PART(job, const mgi_output_t, outputs) + column, &row,
                                 nullptr, room.first + place, place < room.count);
        }
        __syncwarp();
    }
};

template <int Words, int N>
struct Plain {
    using Row = PlainRow<Words>;
    static constexpr int count = N;

    static MGI_WORK uint32_t fetch(const mgi_job_t *job, uint64_t index, uint32_t has, Row *rows)
    {
        return load_tile<N>(job, index, has, rows);
    }

    template <mgi_sink_t sink>
    static MGI_WORK void route(const mgi_job_t *job, uint64_t index, uint32_t has, const Row *rows,
                               int *to)
    {
        uint64_t hashes[N];
        each<N>([&](int i) { hashes[i] = rows[i].hash(); });
        if (sink == MGI_SINK_GROUP && job->cache_slots)
            has = cache_tile<N>(job, rows, has, hashes);
        route_tile<N>(job, mgi_job_has_keys(job, sink), rows, has, hashes, index, to);
        if constexpr (sink == MGI_SINK_SURVEY)
            survey_tile<N>(job, has, hashes, index, to);
    }

    static MGI_WORK void send(const Block &block, const mgi_job_t *, const Row *rows, int *to)
    {
        detail::place<N>(block, rows, to, detail::no_endpoint, detail::NoShortcut{});
    }

    static MGI_WORK void receive(const Block &block, const detail::Run &run, Row (&rows)[N])
    {
        detail::take_rows(block, run, rows);
    }

    template <mgi_sink_t sink>
    static MGI_WORK void take(const mgi_job_t *job, const Row *rows, uint32_t has)
    {
        if constexpr (sink == MGI_SINK_BINS)
            bin_tile<N>(job, rows, has);
        else
            take_tile<sink, N>(job, rows, has);
    }
};

} // namespace mgi::ops

#endif
