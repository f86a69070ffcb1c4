/*
 * Tiles with keys of one word, in the tables of ops/work/table.h. The whole warp makes each call,
 * and leaves each loop together: threads that left one by one would stay apart afterwards.
 */
#ifndef MGI_OPS_GPU_TILE_TABLE_CUH
#define MGI_OPS_GPU_TILE_TABLE_CUH

#include "ops/gpu/tile.cuh"

namespace mgi::ops
{

struct Entries {
    uint32_t found, added; /* Masks of rows. */
};

/* The slot after that of the key 0 says whether it is there. */
template <class Row>
MGI_WORK uint64_t mark_of(const Row &row)
{
    return row.words[0] ? row.words[0] : 1;
}

template <class Row>
MGI_WORK uint32_t home_of(const mgi_hash_table_t &table, const Row &row, uint64_t hash,
                          bool in_block)
{
    return uint32_t(row.words[0] ? mgi_table_home(&table, hash, in_block) : table.capacity + 1);
}

/* Walks at most `probes` slots for each row, and gives the tails of those found or added. */
template <int N, bool adds, class Row>
MGI_WORK Entries look_up(const mgi_hash_table_t table, const Row *rows, uint32_t has,
                         const uint64_t *hashes, uint32_t probes, uint64_t **tails)
{
    uint32_t places[N];
    const auto slot = [&](uint32_t place) { return table.slots + uint64_t{place} * table.stride; };
    each<N>([&](int i) { places[i] = home_of(table, rows[i], hashes[i], false); });
    Entries entries = {0, 0};
#pragma unroll 1
    for (; __any_sync(whole_warp, has) && probes; probes--) {
        uint64_t seen[N];
        each<N>(has, [&](int i) {
            seen[i] = adds ? mgi_word_peek(slot(places[i]), false) : __ldg(slot(places[i]));
        });
        if constexpr (adds)
            each<N>(has, [&](int i) {
                if (!seen[i])
                    seen[i] = mgi_word_claim(slot(places[i]), mark_of(rows[i]), false);
            });
        each<N>(has, [&](int i) {
            const bool is_found = seen[i] == mark_of(rows[i]), goes_on = seen[i] && !is_found;
            entries.found |= uint32_t(is_found) << i;
            entries.added |= uint32_t(!seen[i]) << i;
            has ^= uint32_t(!goes_on) << i;
            places[i] = goes_on ? uint32_t(mgi_table_next(&table, places[i])) : places[i];
        });
    }
    each<N>([&](int i) { tails[i] = slot(min(places[i], uint32_t(table.capacity))) + 1; });
    return entries;
}

/* The same in shared memory. There instructions cost more than waits, so rows go one by one. */
template <int N, class Row>
MGI_WORK Entries look_up_in_block(const mgi_hash_table_t table, const Row *rows, uint32_t has,
                                  const uint64_t *hashes, uint32_t probes, uint64_t **tails)
{
    const uint32_t capacity = uint32_t(table.capacity);
    const auto slot = [&](uint32_t place) { return &table.slots[size_t{place * table.stride}]; };
    Entries entries = {0, 0};
    each<N>([&](int i) {
        const uint64_t mark = mark_of(rows[i]);
        uint32_t place = home_of(table, rows[i], hashes[i], true);
        const uint32_t last = (place + probes - 1) & (capacity - 1);
        bool searches = has >> i & 1;
#pragma unroll 1
        do {
            uint64_t seen = mgi_word_peek(slot(place), true);
            const auto goes_on = [&] {
                return searches & (seen != mark) & (seen != 0) & (place != last);
            };
#pragma unroll 1
            while (__any_sync(whole_warp, goes_on())) {
                if (goes_on()) {
                    place = (place + 1) & (capacity - 1);
                    seen = mgi_word_peek(slot(place), true);
                }
            }
            entries.found |= uint32_t(searches & (seen == mark)) << i;
            searches &= !seen;
            if (searches)
                seen = mgi_word_claim(slot(place), mark, true);
            entries.added |= uint32_t(searches & !seen) << i;
            searches &= seen != 0;
        } while (__any_sync(whole_warp, searches));
        tails[i] = slot(min(place, capacity)) + 1;
    });
    return entries;
}

template <int N, bool in_block, class Row>
MGI_WORK void add_integers(mgi_accumulator_t it, const Row *rows, uint32_t has,
                           uint64_t *const *tails)
{
    const auto finish = [&](int i, uint64_t value, bool carry) {
        const bool borrow = it.of.kind == MGI_VALUE_SIGNED && int64_t(value) < 0;
        if (__builtin_expect(carry != borrow, 0))
            mgi_word_add(tails[i] + it.at + 1, carry ? 1 : UINT64_MAX, in_block);
    };
    uint64_t values[N], olds[N];
    each<N>([&](int i) { values[i] = rows[i].value(it.of); });
    each<N>(has, [&](int i) {
        if (in_block)
            finish(i, values[i],
                   mgi_word_add_biased(tails[i] + it.at, values[i], MGI_SIGN_BIT, true));
        else
            olds[i] = mgi_word_take(tails[i] + it.at, values[i]);
    });
    if constexpr (!in_block)
        each<N>(has, [&](int i) {
            finish(i, values[i], (olds[i] ^ MGI_SIGN_BIT) + values[i] < values[i]);
        });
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
            add_integers<N, in_block>(it, rows, has, tails);
        }
    }
}

/* Gives the rows that the block's cache has no room for. */
template <int N, class Row>
MGI_WORK uint32_t cache_tile(const mgi_job_t *job, const Row *rows, uint32_t has,
                             const uint64_t *hashes)
{
    uint64_t *tails[N];
    const Entries entries =
        look_up_in_block<N>(mgi_job_cache(job), rows, has, hashes, job->cache_probes, tails);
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
        look_up<N, true>(job->table, rows, has, hashes, MGI_GROUP_PROBES, tails);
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
    const Entries entries = look_up<N, true>(job->table, rows, has, hashes, UINT32_MAX, tails);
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
        look_up<N, false>(job->table, rows, has, hashes, UINT32_MAX, matches).found;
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
