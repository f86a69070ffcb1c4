/* Aggregating rows into a table of groups, behind a small cache that takes the hot keys. */
#ifndef MGI_OPS_WORK_GROUP_H
#define MGI_OPS_WORK_GROUP_H

#include "ops/work/table.h"

enum { MGI_ADDED_TO_TABLE, MGI_ADDED_TO_SPILL };

/* Integer sums have a word more than their values. A wide extreme has a lock. */
MGI_INLINE uint32_t mgi_accumulator_words(uint32_t kind, uint32_t value_kind)
{
    if (kind == MGI_ACCUMULATE_COUNT || value_kind == MGI_VALUE_FLOAT)
        return 1;
    return value_kind == MGI_VALUE_WIDE ? 3 : kind == MGI_ACCUMULATE_SUM ? 2 : 1;
}

MGI_WORK double mgi_double_of(uint64_t value, uint32_t bits)
{
    const uint32_t low = (uint32_t)value;
    float single;
    double whole;
    memcpy(&single, &low, sizeof(single));
    memcpy(&whole, &value, sizeof(whole));
    return bits == 32 ? (double)single : whole;
}

MGI_WORK uint64_t mgi_sign_of(uint64_t word)
{
    return (uint64_t)((int64_t)word >> 63);
}

/* A sum's lowest word is signed, so one that stays near zero never carries. This undoes that. */
MGI_WORK void mgi_sum_read(uint64_t *low_high_top)
{
    const bool borrows = (int64_t)low_high_top[0] < 0;
    low_high_top[2] -= borrows && !low_high_top[1];
    low_high_top[1] -= borrows;
}

MGI_WORK void mgi_sum_add(uint64_t *sum, uint64_t low, uint64_t high, uint64_t top, bool is_wide,
                          bool in_block)
{
    const bool carry = mgi_word_add_biased(sum, low, MGI_SIGN_BIT, in_block);
    high += carry;
    top += carry && !high;
    if (high)
        top += mgi_word_add(sum + 1, high, in_block);
    if (is_wide && top)
        mgi_word_add(sum + 2, top, in_block);
}

/* The low word is written first and read last, so it is never older than the high one. */
MGI_WORK void mgi_wide_raise(uint64_t *words, uint64_t low, uint64_t high, bool in_block)
{
    for (bool holds_lock = false;;) {
        const uint64_t known = mgi_word_acquire(words + 1, in_block);
        const bool is_higher =
            high > known || (high == known && low > mgi_word_peek(words, in_block));
        if (holds_lock && is_higher) {
            mgi_word_release(words, low, in_block);
            mgi_word_release(words + 1, high, in_block);
        }
        if (holds_lock)
            mgi_word_release(words + 2, 0, in_block);
        if (holds_lock || !is_higher)
            return;
        holds_lock = !mgi_word_claim(words + 2, 1, in_block);
        mgi_words_fence(in_block);
    }
}

/* With `merges`, the row is a group that was begun elsewhere. A minimum is kept inverted. */
MGI_WORK void mgi_accumulate(const mgi_job_t *job, const mgi_row_t *row, uint64_t *tail,
                             bool merges, bool in_block)
{
    MGI_NO_UNROLL
    for (uint32_t i = 0; i < job->accumulator_count; i++) {
        const mgi_accumulator_t it = MGI_JOB_PART(job, const mgi_accumulator_t, accumulators)[i];
        const uint32_t word = merges ? (uint32_t)job->form.key_texts + it.at : it.of.word;
        const bool is_wide = it.of.kind == MGI_VALUE_WIDE;
        uint64_t *into = tail + it.at;
        if (!merges && mgi_row_is_null(job, row, it.of))
            continue;
        if (it.kind == MGI_ACCUMULATE_COUNT) {
            mgi_word_add(into, merges ? mgi_row_word(job, row, word) : 1, in_block);
            continue;
        }
        const uint64_t low = merges ? mgi_row_word(job, row, word) : mgi_row_value(job, row, it.of);
        if (it.kind == MGI_ACCUMULATE_SUM && it.of.kind == MGI_VALUE_FLOAT) {
            mgi_word_add_double(into, mgi_double_of(low, merges ? 64 : it.of.bits), in_block);
        } else if (it.kind == MGI_ACCUMULATE_SUM) {
            const uint64_t high = merges || is_wide ? mgi_row_word(job, row, word + 1)
                                  : it.of.kind == MGI_VALUE_SIGNED ? mgi_sign_of(low)
                                                                   : 0;
            const uint64_t top =
                merges && is_wide ? mgi_row_word(job, row, word + 2) : mgi_sign_of(high);
            uint64_t sum[3] = {low, high, top};
            if (merges)
                mgi_sum_read(sum);
            mgi_sum_add(into, low, sum[1], sum[2], is_wide, in_block);
        } else {
            const uint64_t flip = !merges && it.kind == MGI_ACCUMULATE_MINIMUM ? UINT64_MAX : 0;
            if (is_wide)
                mgi_wide_raise(into, low ^ flip,
                               mgi_row_word(job, row, word + 1) ^ flip ^
                                   (merges ? 0 : MGI_SIGN_BIT),
                               in_block);
            else
                mgi_word_raise(into, merges ? low : mgi_value_rank(low, it.of) ^ flip, in_block);
        }
    }
}

/* `which` is the tally of the table. */
MGI_WORK void mgi_group_add(const mgi_job_t *job, const mgi_row_t *row, uint64_t hash,
                            uint32_t which, bool merges)
{
    uint64_t *tail = NULL;
    const mgi_entry_t entry =
        mgi_table_enter(job, which == MGI_ADDED_TO_SPILL ? &job->spill : &job->table, row, hash,
                        MGI_GROUP_PROBES, false, &tail);
    if (entry == MGI_ENTRY_NO_ROOM) {
        mgi_job_report(job, MGI_TROUBLE_FULL, 0);
        return;
    }
    if (entry == MGI_ENTRY_ADDED)
        mgi_word_add(MGI_JOB_PART(job, uint64_t, tallies) + which, 1, true);
    mgi_accumulate(job, row, tail, merges, false);
}

MGI_WORK mgi_hash_table_t mgi_job_cache(const mgi_job_t *job)
{
    const mgi_hash_table_t cache = {MGI_JOB_PART(job, uint64_t, cache), job->cache_slots,
                                    job->cache_stride, true, job->cache_slots};
    return cache;
}

/* The first keys to come keep their places, and a hot key is sure to be among them. */
MGI_WORK bool mgi_cache_absorbs(const mgi_job_t *job, const mgi_row_t *row, uint64_t hash)
{
    const mgi_hash_table_t cache = mgi_job_cache(job);
    uint64_t *tail = NULL;
    if (mgi_table_enter(job, &cache, row, hash, job->cache_probes, true, &tail) ==
        MGI_ENTRY_NO_ROOM)
        return false;
    mgi_accumulate(job, row, tail, false, true);
    return true;
}

MGI_WORK void mgi_cache_spill(const mgi_job_t *job, uint32_t first, uint32_t stride)
{
    const mgi_hash_table_t cache = mgi_job_cache(job);
    MGI_NO_UNROLL
    for (uint32_t place = first; job->cache_slots && place <= job->cache_slots; place += stride) {
        const uint64_t *slot = cache.slots + (size_t)place * cache.stride;
        const mgi_row_t row = {slot + mgi_form_guard_words(job->form), 0};
        if (slot[place == job->cache_slots ? cache.stride : 0])
            mgi_group_add(job, &row, mgi_row_hash(job, &row), MGI_ADDED_TO_SPILL, true);
    }
}

#endif
