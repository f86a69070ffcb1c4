/* Tiles of plain rows in the hash tables of ops/work/table.h. Their keys have one word. */
#ifndef MGI_OPS_GPU_TILE_TABLE_CUH
#define MGI_OPS_GPU_TILE_TABLE_CUH

#include "ops/gpu/tile.cuh"

namespace mgi::ops
{

struct Entries {
    uint32_t found, added; /* Masks of rows. */
};

enum class Access { reads, writes, writes_in_block };

/* Walks at most `probes` slots for each row, and gives the tails of those that it found or added.
 */
template <int N, Access access, class Row>
MGI_WORK Entries look_up(const mgi_hash_table_t table, const Row *rows, uint32_t has,
                         const uint64_t *hashes, uint32_t probes, uint64_t **tails)
{
    constexpr bool in_block = access == Access::writes_in_block;
    const uint32_t capacity = uint32_t(table.capacity);
    uint32_t places[N];
    const auto mark = [&](int i) { return rows[i].words[0] ? rows[i].words[0] : 1; };
    const auto slot = [&](uint32_t place) {
        return table.slots + (in_block ? place * table.stride : uint64_t{place} * table.stride);
    };
    each<N>([&](int i) {
        places[i] =
            rows[i].words[0] ? uint32_t(mgi_table_home(&table, hashes[i], in_block)) : capacity + 1;
    });
    Entries entries = {0, 0};
#pragma unroll 1
    for (; has && probes; probes--) {
        uint64_t seen[N];
        each<N>(has, [&](int i) {
            seen[i] = access == Access::reads ? __ldg(slot(places[i]))
                                              : mgi_word_peek(slot(places[i]), in_block);
        });
        if constexpr (access != Access::reads)
            each<N>(has, [&](int i) {
                if (!seen[i])
                    seen[i] = mgi_word_claim(slot(places[i]), mark(i), in_block);
            });
        each<N>(has, [&](int i) {
            const bool is_found = seen[i] == mark(i), goes_on = seen[i] && !is_found;
            entries.found |= uint32_t(is_found) << i;
            entries.added |= uint32_t(!seen[i]) << i;
            has ^= uint32_t(!goes_on) << i;
            const uint32_t next = in_block ? (places[i] + 1) & (capacity - 1)
                                           : uint32_t(mgi_table_next(&table, places[i]));
            places[i] = goes_on ? next : places[i];
        });
    }
    each<N>([&](int i) { tails[i] = slot(min(places[i], capacity)) + 1; });
    return entries;
}

template <int N, bool in_block, class Row>
MGI_WORK void accumulate(const mgi_job_t *job, const Row *rows, uint32_t has,
                         uint64_t *const *tails)
{
#pragma unroll 1
    for (uint32_t k = 0; k < job->accumulator_count; k++) {
        const mgi_accumulator_t it = MGI_JOB_PART(job, const mgi_accumulator_t, accumulators)[k];
        if (it.kind == MGI_ACCUMULATE_COUNT) {
            each<N>(has, [&](int i) { mgi_word_add(tails[i] + it.at, 1, in_block); });
        } else if (it.kind != MGI_ACCUMULATE_SUM) {
            const uint64_t flip = it.kind == MGI_ACCUMULATE_MINIMUM ? UINT64_MAX : 0;
            each<N>(has, [&](int i) {
                const uint64_t rank = mgi_value_rank(rows[i].value(it.of), it.of);
                mgi_word_raise(tails[i] + it.at, rank ^ flip, in_block);
            });
        } else if (it.of.kind == MGI_VALUE_FLOAT) {
            each<N>(has, [&](int i) {
                const double value = mgi_double_of(rows[i].word(it.of.word), it.of.bits);
                mgi_word_add_double(tails[i] + it.at, value, in_block);
            });
        } else {
            uint64_t values[N], olds[N];
            each<N>([&](int i) { values[i] = rows[i].value(it.of); });
            each<N>(has, [&](int i) {
                olds[i] = in_block
                              ? mgi_word_add_biased(tails[i] + it.at, values[i], MGI_SIGN_BIT, true)
                              : mgi_word_take(tails[i] + it.at, values[i]);
            });
            each<N>(has, [&](int i) {
                const bool carry =
                    in_block ? olds[i] : (olds[i] ^ MGI_SIGN_BIT) + values[i] < values[i];
                const bool borrow = it.of.kind == MGI_VALUE_SIGNED && int64_t(values[i]) < 0;
                if (carry != borrow)
                    mgi_word_add(tails[i] + it.at + 1, carry ? 1 : UINT64_MAX, in_block);
            });
        }
    }
}

/* Gives the rows that the block's cache has no room for. */
template <int N, class Row>
MGI_WORK uint32_t cache_tile(const mgi_job_t *job, const Row *rows, uint32_t has,
                             const uint64_t *hashes)
{
    uint64_t *tails[N];
    const Entries entries = look_up<N, Access::writes_in_block>(mgi_job_cache(job), rows, has,
                                                                hashes, job->cache_probes, tails);
    accumulate<N, true>(job, rows, entries.found | entries.added, tails);
    return has ^ (entries.found | entries.added);
}

MGI_WORK void count_groups(const mgi_job_t *job, uint32_t added)
{
    added = detail::warp_inclusive_sum(added);
    if (lane() == 31 && added)
        mgi_word_add(MGI_JOB_PART(job, uint64_t, tallies) + MGI_ADDED_TO_TABLE, added, true);
}

template <int N, class Row>
MGI_WORK void group_tile(const mgi_job_t *job, const Row *rows, uint32_t has,
                         const uint64_t *hashes)
{
    uint64_t *tails[N];
    const Entries entries =
        look_up<N, Access::writes>(job->table, rows, has, hashes, MGI_GROUP_PROBES, tails);
    if ((entries.found | entries.added) != has)
        mgi_job_report(job, MGI_TROUBLE_FULL, 0);
    accumulate<N, false>(job, rows, entries.found | entries.added, tails);
    count_groups(job, __popc(entries.added));
}

template <int N, int Words>
MGI_WORK void build_tile(const mgi_job_t *job, const PlainRow<Words> *rows, uint32_t has,
                         const uint64_t *hashes)
{
    uint64_t *tails[N];
    const Entries entries =
        look_up<N, Access::writes>(job->table, rows, has, hashes, UINT32_MAX, tails);
    if (job->join_kind >= MGI_JOIN_SEMI)
        return;
    each<N>(entries.found | entries.added, [&](int i) {
        uint64_t *tail = entries.found >> i & 1 ? mgi_table_chain(job, tails[i]) : tails[i];
        each<Words>([&](uint32_t word) {
            if (tail && word && word < job->form.words)
                tail[word] = rows[i].words[word];
        });
    });
}

template <int N, class Row>
MGI_WORK void probe_tile(const mgi_job_t *job, const Row *rows, uint32_t has,
                         const uint64_t *hashes)
{
    uint64_t *matches[N];
    const uint32_t found =
        look_up<N, Access::reads>(job->table, rows, has, hashes, UINT32_MAX, matches).found;
    each<N>([&](int i) { matches[i] = found >> i & 1 ? matches[i] : nullptr; });
    has = job->join_kind == MGI_JOIN_LEFT   ? has
          : job->join_kind == MGI_JOIN_ANTI ? has ^ found
                                            : found;
    while (__any_sync(whole_warp, has)) {
        put_tile_out<N, true>(job, rows, matches, has);
        has &= job->duplicates ? found : 0;
        each<N>(has, [&](int i) { matches[i] = reinterpret_cast<uint64_t *>(__ldg(matches[i])); });
        each<N>(has, [&](int i) { has ^= uint32_t(!matches[i]) << i; });
    }
}

/* The whole warp calls it. */
template <mgi_sink_t sink, int N, class Row>
MGI_WORK void take_tile(const mgi_job_t *job, const Row *rows, uint32_t has)
{
    uint64_t hashes[N];
    each<N>([&](int i) { hashes[i] = rows[i].hash(); });
    if constexpr (sink == MGI_SINK_COLUMNS)
        put_tile_out<N, false>(job, rows, nullptr, has);
    else if constexpr (sink == MGI_SINK_GROUP)
        group_tile<N>(job, rows, has, hashes);
    else if constexpr (sink == MGI_SINK_BUILD)
        build_tile<N>(job, rows, has, hashes);
    else
        probe_tile<N>(job, rows, has, hashes);
}

} // namespace mgi::ops

#endif
