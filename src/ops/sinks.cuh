/* A warp gives its rows to a sink: N from each thread, of which the bits of `has` are real. */
#ifndef MGI_OPS_SINKS_CUH
#define MGI_OPS_SINKS_CUH

#include "ops/work/depart.h"
#include "ops/work/output.h"

#include <mgi/device.cuh>

namespace mgi::ops
{

using detail::lane;
using detail::whole_warp;

template <int N, class Visit>
MGI_WORK void for_each_real(uint32_t has, Visit visit)
{
#pragma unroll
    for (int i = 0; i < N; i++) {
        if (has >> i & 1)
            visit(i);
    }
}

/* One atomic finds room for all, and neighbouring threads get neighbouring positions. */
template <int N, class Row>
MGI_WORK void put_out(const mgi_job_t *job, const Row *rows, const uint64_t *const *matches,
                      uint32_t has)
{
    uint32_t places[N];
    uint32_t count = 0;
#pragma unroll
    for (int i = 0; i < N; i++) {
        const uint32_t others = __ballot_sync(whole_warp, has >> i & 1);
        places[i] = count + __popc(others & ((1U << lane()) - 1));
        count += __popc(others);
    }
    uint64_t first = 0;
    if (lane() == 0)
        first = mgi_word_take(&job->counters->rows, count);
    first = __shfl_sync(whole_warp, first, 0);

#pragma unroll 1
    for (uint32_t column = 0; column < job->output_count; column++) {
        const mgi_output_t *output = MGI_JOB_PART(job, const mgi_output_t, outputs) + column;
        if constexpr (N == 1) {
            mgi_output_write(job, output, rows, matches[0], first + places[0], has);
        } else if (first + count <= job->row_capacity) {
            /* The plain kernels are given only outputs of 32 or 64 bits, from a row or a match. */
            const mgi_output_t copy = *output;
            const uint32_t word = copy.field.word;
            uint64_t values[N];
            for_each_real<N>(has, [&](int i) { values[i] = mgi_row_word(job, rows + i, word); });
            if (copy.from == MGI_FROM_MATCH)
                for_each_real<N>(has,
                                 [&](int i) { values[i] = matches[i] ? matches[i][word] : 0; });
            if (copy.from != MGI_FROM_ROW && copy.validity)
                for_each_real<N>(has, [&](int i) {
                    if (!matches[i])
                        mgi_bit_flip(copy.validity, first + places[i]);
                });
            if (copy.field.bits == 64)
                for_each_real<N>(has, [&](int i) {
                    __stcs(static_cast<uint64_t *>(copy.values) + first + places[i], values[i]);
                });
            else
                for_each_real<N>(has, [&](int i) {
                    __stcs(static_cast<uint32_t *>(copy.values) + first + places[i],
                           uint32_t(values[i]));
                });
        }
    }
}

template <mgi_sink_t sink, int N, class Row>
MGI_WORK void take(const mgi_job_t *job, const Row *rows, uint32_t has)
{
    if (!__any_sync(whole_warp, has))
        return;
    const uint64_t *matches[N] = {};
    if constexpr (sink == MGI_SINK_COLUMNS) {
        put_out<N>(job, rows, matches, has);
    } else if constexpr (sink == MGI_SINK_BYTES) {
        mgi_row_land(job, rows, has);
    } else {
        if constexpr (N > 1)
            for_each_real<N>(
                has, [&](int i) { mgi_table_prefetch(&job->table, mgi_row_hash(job, rows + i)); });
        for_each_real<N>(has, [&](int i) {
            const uint64_t hash = mgi_row_hash(job, rows + i);
            if constexpr (sink == MGI_SINK_GROUP)
                mgi_group_add(job, rows + i, hash, MGI_ADDED_TO_TABLE, N == 1 && job->merges);
            else if constexpr (sink == MGI_SINK_BUILD)
                mgi_table_build(job, rows + i, hash);
            else if (!mgi_probe_begins(job, rows + i, hash, matches + i))
                has ^= 1U << i;
        });
        while (sink == MGI_SINK_PROBE && __any_sync(whole_warp, has)) {
            put_out<N>(job, rows, matches, has);
            for_each_real<N>(has, [&](int i) { has ^= !mgi_probe_goes_on(job, matches + i) << i; });
        }
    }
}

} // namespace mgi::ops

#endif
