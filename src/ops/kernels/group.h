/*
 * Grouping: rows find their hash table slots, and then each accumulator processes its column. On a
 * GPU, a block may pre-aggregate in shared memory, and flush into the main table at the end.
 */
#ifndef MGI_OPS_KERNELS_GROUP_H
#define MGI_OPS_KERNELS_GROUP_H

#include "ops/kernels/accumulate.h"
#include "ops/kernels/hash_table.h"

/* More accumulators take further launches. */
#define MGI_LAUNCH_ACCUMULATORS 24U

/* The slots of a vector's rows. Only a GPU uses the fields after `numbers`. */
typedef struct mgi_slots {
    uint32_t numbers[MGI_VECTOR];
    uint32_t cached;               /* A bit for each row whose slot is in shared memory. */
    bool any_cached, any_in_table; /* In the warp. */
} mgi_slots_t;

typedef struct mgi_group_counters {
    uint64_t groups, is_full;
} mgi_group_counters_t;

typedef struct mgi_group_args {
    uint64_t count, first;
    mgi_hash_table_t table;
    mgi_hash_table_t cache; /* The shape of one copy; `slots` is unset. */
    uint32_t cache_copies;  /* 0, or a power of 2. Copies reduce contention. */
    uint32_t accumulator_count;
    mgi_group_counters_t *counters;
    mgi_filter_t filter;
    mgi_keys_t keys;
    mgi_accumulator_t accumulators[MGI_LAUNCH_ACCUMULATORS];
} mgi_group_args_t;

/* The most common updates, which have specialised loops. */
typedef enum mgi_addition { MGI_ADD_ONE, MGI_ADD_WORD, MGI_ADD_SPLIT, MGI_ADD_REAL } mgi_addition_t;

MGI_WORK void mgi_add_as(uint32_t addition, uint64_t *sum, uint64_t word, uint64_t sign,
                         bool shared)
{
    if (addition == MGI_ADD_ONE)
        mgi_increment(sum, shared);
    else if (addition == MGI_ADD_WORD)
        mgi_add(sum, word, shared);
    else if (addition == MGI_ADD_SPLIT)
        mgi_split_sum_add(sum, word, mgi_sign_of(word) & sign, shared);
    else
        mgi_add_real(sum, mgi_real_of_bits(word), shared);
}

/* A CPU's load may wait for the addresses of earlier stores, so a CPU loads a few rows first. */
MGI_WORK void mgi_add_rows(uint32_t addition, const mgi_accumulator_t *it,
                           const mgi_hash_table_t *table, bool shared, mgi_vector_t v,
                           const uint32_t *slots, const bool *rows, const uint64_t *words)
{
    const uint64_t sign = it->input.class_of == MGI_CLASS_SIGNED ? UINT64_MAX : 0;
    size_t done = 0;
#ifndef __CUDACC__
    for (uint64_t unused[2] = {0}; done + 4 <= v.end - v.first; done += 4) {
        uint64_t *sums[4], own[4];
        MGI_EACH_WORD (i, 4) {
            sums[i] = rows[done + i] ? mgi_slot_at(table, slots[done + i]) + it->at : unused;
            own[i] = addition == MGI_ADD_ONE ? 0 : words[done + i];
        }
        MGI_EACH_WORD (i, 4)
            mgi_add_as(addition, sums[i], own[i], sign, shared);
    }
#endif
    if (!MGI_ON_GPU && done == v.end - v.first)
        return;
    MGI_EACH_ROW (r, v) {
        if (r >= done && rows[r])
            mgi_add_as(addition, mgi_slot_at(table, slots[r]) + it->at,
                       addition == MGI_ADD_ONE ? 0 : words[r], sign, shared);
    }
}

MGI_WORK void mgi_update_table(uint32_t operation, const mgi_accumulator_t *it,
                               const mgi_hash_table_t *table, bool shared, mgi_vector_t v,
                               const uint32_t *slots, const bool *rows, const uint64_t *words)
{
    if (operation == MGI_OPERATION_COUNT) {
        mgi_add_rows(MGI_ADD_ONE, it, table, shared, v, slots, rows, words);
    } else if (operation == MGI_OPERATION_SUM && it->words == 1) {
        mgi_add_rows(MGI_ADD_WORD, it, table, shared, v, slots, rows, words);
    } else if (operation == MGI_OPERATION_SUM && mgi_sum_is_split(it)) {
        mgi_add_rows(MGI_ADD_SPLIT, it, table, shared, v, slots, rows, words);
    } else if (operation == MGI_OPERATION_SUM_REAL && it->input.width == 8) {
        mgi_add_rows(MGI_ADD_REAL, it, table, shared, v, slots, rows, words);
    } else {
        MGI_EACH_ROW (r, v) {
            if (rows[r])
                mgi_state_add(operation, it, mgi_slot_at(table, slots[r]),
                              mgi_state_of_row(operation, it, mgi_row(v, r),
                                               operation == MGI_OPERATION_BEST_ROW ? 0 : words[r]),
                              shared);
            mgi_converge();
        }
    }
    if (it->sets_seen) {
        MGI_EACH_ROW (r, v) {
            if (rows[r])
                mgi_store_word(mgi_slot_at(table, slots[r]) + it->seen, 1, shared);
        }
    }
}

MGI_WORK void mgi_update_rows(uint32_t operation, const mgi_accumulator_t *it,
                              const mgi_hash_table_t *table, const mgi_hash_table_t *cache,
                              mgi_vector_t v, const mgi_slots_t *slots)
{
    uint64_t words[MGI_VECTOR];
    bool is_valid[MGI_VECTOR];
    if (operation != MGI_OPERATION_COUNT && operation != MGI_OPERATION_BEST_ROW)
        mgi_words_at(&it->input, v, words);
    MGI_EACH_ROW (r, v)
        is_valid[r] = slots->numbers[r] != MGI_NO_SLOT;
    if (it->input.validity.data) {
        MGI_EACH_ROW (r, v)
            is_valid[r] &= mgi_is_set(it->input.validity, mgi_row(v, r));
    }
    if (MGI_ON_GPU && slots->any_cached) {
        bool is_cached[MGI_VECTOR];
        MGI_EACH_ROW (r, v) {
            is_cached[r] = is_valid[r] && slots->cached >> r & 1;
            is_valid[r] &= !is_cached[r];
        }
        mgi_update_table(operation, it, cache, true, v, slots->numbers, is_cached, words);
    }
    if (!MGI_ON_GPU || slots->any_in_table)
        mgi_update_table(operation, it, table, false, v, slots->numbers, is_valid, words);
}

/* Each call has a constant operation, so the compiler specialises its loop. */
MGI_WORK void mgi_update(const mgi_accumulator_t *given, const mgi_hash_table_t *table,
                         const mgi_hash_table_t *cache, mgi_vector_t v, const mgi_slots_t *slots)
{
#ifdef __CUDACC__
    const mgi_accumulator_t *it = given;
#else
    /* A copy cannot be aliased, and so stays in registers. */
    const mgi_accumulator_t copy = *given, *it = &copy;
#endif
    if (it->is_copy || (it->operation == MGI_OPERATION_BEST_ROW && !it->input.layout))
        return;
    if (it->operation == MGI_OPERATION_COUNT)
        mgi_update_rows(MGI_OPERATION_COUNT, it, table, cache, v, slots);
    else if (it->operation == MGI_OPERATION_SUM)
        mgi_update_rows(MGI_OPERATION_SUM, it, table, cache, v, slots);
    else if (it->operation == MGI_OPERATION_SUM_REAL)
        mgi_update_rows(MGI_OPERATION_SUM_REAL, it, table, cache, v, slots);
    else if (it->operation == MGI_OPERATION_EXTREME)
        mgi_update_rows(MGI_OPERATION_EXTREME, it, table, cache, v, slots);
    else if (it->operation == MGI_OPERATION_BEST_ROW)
        mgi_update_rows(MGI_OPERATION_BEST_ROW, it, table, cache, v, slots);
    else
        mgi_update_rows(MGI_OPERATION_MOMENTS, it, table, cache, v, slots);
}

#ifdef __CUDACC__
#include "ops/gpu/cache.cuh"
#endif

MGI_WORK void mgi_group(uint32_t form, const mgi_group_args_t *args, mgi_range_t range)
{
    const mgi_hash_table_t table = args->table;
    uint64_t *is_full = &args->counters->is_full;
#ifdef __CUDACC__
    const mgi_hash_table_t cache = mgi_cache_open(args);
#else
    const mgi_hash_table_t cache = args->cache;
#endif
    /* A warp that finds the table full stops, and the host starts again with a larger one. */
    const mgi_range_t rows = {args->first + range.first,
                              mgi_load_in_warp(is_full) ? 0 : args->first + range.end};
    MGI_EACH_VECTOR (v, rows) {
        mgi_normal_t normal;
        bool wanted[MGI_VECTOR];
        mgi_slots_t slots;
        MGI_EACH_ROW (r, v)
            slots.numbers[r] = MGI_NO_SLOT;
        mgi_filter_rows(&args->filter, v, wanted);
        mgi_normalise(form, &args->keys, v, &normal, wanted);
#ifdef __CUDACC__
        const bool fits = mgi_cache_take(form, args, cache, v, &normal, wanted, &slots);
#else
        const bool fits =
            mgi_slots_take(form, &table, false, &args->keys, v, &normal, wanted, slots.numbers);
#endif
        if (!fits) {
            mgi_store_word(is_full, 1, false);
            break;
        }
        MGI_NO_UNROLL
        for (uint32_t i = 0; i < args->accumulator_count; i++)
            mgi_update(&args->accumulators[i], &table, &cache, v, &slots);
    }
#ifdef __CUDACC__
    if (args->cache_copies && !mgi_cache_flush(form, args, cache))
        mgi_store_word(is_full, 1, false);
#endif
}

/* Appends the groups of `count` slots to the state columns, and empties the slots. */
typedef struct mgi_extract_args {
    uint64_t count;
    mgi_hash_table_t table;
    uint32_t key_words, accumulator_count;
    const mgi_accumulator_t *accumulators;
    mgi_group_counters_t *counters;
    uint32_t *owners;
    uint64_t max_groups; /* Further groups are only counted. */
} mgi_extract_args_t;

MGI_WORK void mgi_extract_state(const mgi_accumulator_t *it, const uint64_t *slot, uint64_t place)
{
    mgi_state_t state;
    if (!mgi_state_read(it, slot, &state) && it->state_validity)
        mgi_clear_bit(it->state_validity, place);
    if (it->operation == MGI_OPERATION_BEST_ROW)
        mgi_integer_put(it->states, 4, place, state.words[0]);
    MGI_EACH_WORD (w, 3) {
        if (w < it->state_width / 8U)
            mgi_integer_put(it->states + place * it->state_width, 8, w, state.words[w]);
    }
}

MGI_WORK void mgi_extract_work(const mgi_extract_args_t *args, mgi_range_t range)
{
    const mgi_hash_table_t table = args->table;
    MGI_EACH_VECTOR (v, range) {
        bool is_taken[MGI_VECTOR];
        uint32_t owners[MGI_VECTOR], places[MGI_VECTOR];
        MGI_EACH_ROW (r, v) {
            const uint64_t *slot = mgi_slot_at(&table, (uint32_t)mgi_row(v, r));
            owners[r] = mgi_has_row(v, r) ? (uint32_t)slot[args->key_words] : 0;
            is_taken[r] = owners[r] != 0;
        }
        mgi_reserve(&args->counters->groups, v, is_taken, places);
        MGI_EACH_ROW (r, v) {
            is_taken[r] &= places[r] < args->max_groups;
            if (is_taken[r])
                args->owners[places[r]] = owners[r] - 1;
        }
        MGI_NO_UNROLL
        for (uint32_t i = 0; i < args->accumulator_count; i++) {
            const mgi_accumulator_t it = args->accumulators[i];
            MGI_EACH_ROW (r, v) {
                if (is_taken[r])
                    mgi_extract_state(&it, mgi_slot_at(&table, (uint32_t)mgi_row(v, r)), places[r]);
            }
        }
        mgi_clear_words(table.slots, table.stride, v);
    }
}

#endif
