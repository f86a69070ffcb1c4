/*
 * Hash tables with open addressing. A slot has a key's normal form, then its owner, then a group's
 * accumulators. The owner is 1 + the row that claimed the slot. An empty slot is all zeros.
 *
 * A row claims a slot by a compare-and-swap of the owner, and then writes the key with no fence: a
 * key counts as written once none of its words is 0. The rare key that has a zero word is followed
 * by a fence and a flag beside the owner. A written key never changes, so a stale read of a slot
 * only costs a failed compare-and-swap.
 */
#ifndef MGI_OPS_KERNELS_HASH_TABLE_H
#define MGI_OPS_KERNELS_HASH_TABLE_H

#include "ops/kernels/keys.h"

#define MGI_NO_SLOT 0xffffffffU
#define MGI_GROWING_STEPS 16U
#define MGI_MIN_SLOTS (2 * MGI_GROWING_STEPS)
#define MGI_KEY_IS_WRITTEN (UINT64_C(1) << 32)

typedef struct mgi_hash_table {
    uint64_t *slots;
    uint32_t capacity;
    uint32_t stride; /* In words. In global memory it is even, so that two load at once. */
    uint32_t max_probes;
    uint32_t rows_before; /* Added to owners' row numbers on a CPU; not for hashed keys. */
} mgi_hash_table_t;

/* One row's normal form, or the start of a slot. */
typedef struct mgi_slot_key {
    uint64_t words[MGI_MAX_KEY_WORDS];
} mgi_slot_key_t;

MGI_WORK mgi_slot_key_t mgi_normal_row(uint32_t width, const mgi_normal_t *normal, size_t r)
{
    mgi_slot_key_t key = {{0}};
    MGI_EACH_WORD (w, width)
        key.words[w] = normal->words[w][r];
    return key;
}

MGI_WORK uint32_t mgi_slot_hash(uint32_t width, const mgi_slot_key_t *key)
{
    uint64_t hash = 0;
    MGI_EACH_WORD (w, width) {
        hash = (hash ^ key->words[w]) * UINT64_C(0xbf58476d1ce4e5b9);
        hash ^= hash >> 32;
    }
    return (uint32_t)(hash * UINT64_C(0x94d049bb133111eb) >> 32);
}

MGI_WORK uint32_t mgi_home_slot(const mgi_hash_table_t *table, uint32_t hash)
{
    return (uint32_t)((uint64_t)hash * table->capacity >> 32);
}

/*
 * A warp waits for its longest probe sequence. Growing steps prevent clustering; later steps are 1,
 * so that every slot is reached.
 */
MGI_WORK uint32_t mgi_next_slot(const mgi_hash_table_t *table, uint32_t index, uint32_t probe)
{
    const uint32_t step = probe < MGI_GROWING_STEPS ? probe + 1 : 1;
    return index >= table->capacity - step ? index - (table->capacity - step) : index + step;
}

MGI_WORK uint64_t *mgi_slot_at(const mgi_hash_table_t *table, uint32_t index)
{
    return table->slots + (uint64_t)index * table->stride;
}

/* With a width of 1, the second word is the owner. */
MGI_WORK mgi_slot_key_t mgi_slot_read(uint32_t width, const uint64_t *slot, bool shared,
                                      bool may_be_stale)
{
    mgi_slot_key_t seen = {{0}};
    MGI_EACH_WORD (w, width) {
        if (shared)
            seen.words[w] = mgi_load_word(slot + w, true);
        else if (w % 2 == 0)
            mgi_load_pair(slot + w, seen.words + w, may_be_stale);
    }
    return seen;
}

MGI_WORK bool mgi_slot_keys_equal(uint32_t width, const mgi_slot_key_t *one,
                                  const mgi_slot_key_t *other)
{
    uint64_t difference = 0;
    MGI_EACH_WORD (w, width)
        difference |= one->words[w] ^ other->words[w];
    return !difference;
}

MGI_WORK bool mgi_slot_key_is_written(uint32_t width, const mgi_slot_key_t *key)
{
    bool is_written = true;
    MGI_EACH_WORD (w, width)
        is_written &= key->words[w] != 0;
    return is_written;
}

/*
 * Returns the owner of a slot whose key has been seen. The owner was written first, but a load may
 * miss it; a compare-and-swap cannot.
 */
MGI_WORK uint32_t mgi_slot_owner(uint32_t width, uint64_t *slot, bool shared)
{
    const uint64_t owner = mgi_load_word(slot + width, shared);
    return (uint32_t)(owner ? owner : mgi_compare_swap(slot + width, 0, 0, shared)) - 1;
}

MGI_WORK void mgi_slot_write(uint32_t width, uint64_t *slot, bool shared, uint32_t row,
                             const mgi_slot_key_t *key)
{
    MGI_EACH_WORD (w, width)
        mgi_store_word(slot + w, key->words[w], shared);
    if (!mgi_slot_key_is_written(width, key)) {
        mgi_fence();
        mgi_store_word(slot + width, MGI_KEY_IS_WRITTEN + row + 1, shared);
    }
}

/* Returns whether the row claimed the slot. If not, sets `seen` to the key of the row that did. */
MGI_WORK bool mgi_slot_claim(uint32_t width, uint64_t *slot, bool shared, uint32_t row,
                             const mgi_slot_key_t *key, mgi_slot_key_t *seen)
{
    MGI_NO_UNROLL
    for (;;) {
        const uint64_t owner = mgi_compare_swap(slot + width, 0, row + UINT64_C(1), shared);
        if (!owner) {
            mgi_slot_write(width, slot, shared, row, key);
            return true;
        }
        if (owner >= MGI_KEY_IS_WRITTEN)
            mgi_fence();
        *seen = mgi_slot_read(width, slot, shared, false);
        if (owner >= MGI_KEY_IS_WRITTEN || mgi_slot_key_is_written(width, seen))
            return false;
    }
}

/* Finds or inserts the row's key. Returns its slot, or MGI_NO_SLOT after `max_probes` probes. */
MGI_WORK uint32_t mgi_slot_take(uint32_t form, const mgi_hash_table_t *table, bool shared,
                                const mgi_keys_t *keys, uint32_t row, mgi_slot_key_t key,
                                uint32_t index)
{
    const uint32_t width = mgi_form_words(form);
    MGI_NO_UNROLL
    for (uint32_t probe = 0; probe < table->max_probes; probe++) {
        uint64_t *slot = mgi_slot_at(table, index);
        mgi_slot_key_t seen = mgi_slot_read(width, slot, shared, false);
        if (!mgi_slot_key_is_written(width, &seen) &&
            mgi_slot_claim(width, slot, shared, row, &key, &seen))
            return index;
        if (mgi_slot_keys_equal(width, &seen, &key) &&
            (form != MGI_HASHED ||
             mgi_rows_equal(keys, row, keys, mgi_slot_owner(1, slot, shared))))
            return index;
        index = mgi_next_slot(table, index, probe);
    }
    return MGI_NO_SLOT;
}

/* Returns the owner of the row's key in a finished table, whose keys are `built`; or MGI_NO_ROW. */
MGI_WORK uint32_t mgi_slot_find(uint32_t form, const mgi_hash_table_t *table,
                                const mgi_keys_t *keys, const mgi_keys_t *built, uint32_t row,
                                mgi_slot_key_t key, uint32_t index)
{
    const uint32_t width = mgi_form_words(form);
    MGI_NO_UNROLL
    for (uint32_t probe = 0;; probe++) {
        const uint64_t *slot = mgi_slot_at(table, index);
        const mgi_slot_key_t seen = mgi_slot_read(width, slot, false, true);
        const uint32_t owner = (uint32_t)mgi_load(uint64_t, slot + width) - 1;
        if (owner == MGI_NO_ROW ||
            (mgi_slot_keys_equal(width, &seen, &key) &&
             (form != MGI_HASHED || mgi_rows_equal(keys, row, built, owner))))
            return owner;
        index = mgi_next_slot(table, index, probe);
    }
}

MGI_WORK void mgi_home_slots(uint32_t width, const mgi_hash_table_t *table, mgi_vector_t v,
                             const mgi_normal_t *normal, uint32_t *slots)
{
    (void)v;
    MGI_EACH_ROW (r, v) {
        const mgi_slot_key_t key = mgi_normal_row(width, normal, r);
        slots[r] = mgi_home_slot(table, mgi_slot_hash(width, &key));
        if (!MGI_ON_GPU)
            mgi_prefetch(mgi_slot_at(table, slots[r]));
    }
}

/*
 * mgi_slot_take() and mgi_slot_find() for a vector. mgi_slots_take() clears `wanted` for each row
 * that gets a slot, and returns whether all did. `slots` starts as MGI_NO_SLOT, or with slots of
 * another table. mgi_slots_find() sets the owners of wanted rows only.
 */
#ifdef __CUDACC__
#include "ops/gpu/probing.cuh"
#else

MGI_WORK bool mgi_slots_take(uint32_t form, const mgi_hash_table_t *table, bool shared,
                             const mgi_keys_t *keys, mgi_vector_t v, const mgi_normal_t *normal,
                             bool *wanted, uint32_t *slots)
{
    const uint32_t width = mgi_form_words(form);
    bool fits = true;
    mgi_home_slots(width, table, v, normal, slots);
    MGI_EACH_ROW (r, v) {
        const bool takes = wanted[r] && fits;
        slots[r] = takes ? mgi_slot_take(form, table, shared, keys,
                                         table->rows_before + (uint32_t)mgi_row(v, r),
                                         mgi_normal_row(width, normal, r), slots[r])
                         : MGI_NO_SLOT;
        wanted[r] &= slots[r] == MGI_NO_SLOT;
        fits &= !wanted[r];
    }
    return fits;
}

MGI_WORK void mgi_slots_find(uint32_t form, const mgi_hash_table_t *table, const mgi_keys_t *keys,
                             const mgi_keys_t *built, mgi_vector_t v, const mgi_normal_t *normal,
                             const bool *wanted, uint32_t *owners)
{
    const uint32_t width = mgi_form_words(form);
    uint32_t slots[MGI_VECTOR];
    mgi_home_slots(width, table, v, normal, slots);
    MGI_EACH_ROW (r, v) {
        if (wanted[r])
            owners[r] = mgi_slot_find(form, table, keys, built, (uint32_t)mgi_row(v, r),
                                      mgi_normal_row(width, normal, r), slots[r]);
    }
}

#endif

/* ---- Joins ---------------------------------------------------------------------------------- */

/* Inserts rows `first` to `first + count - 1` into a table that has room for all. */
typedef struct mgi_insert_args {
    uint64_t count, first;
    mgi_hash_table_t table;
    uint32_t *owners; /* Optional. For each row: the row that owns its key, or MGI_NO_ROW. */
    uint64_t *duplicates;
    mgi_keys_t keys;
} mgi_insert_args_t;

MGI_WORK void mgi_insert(uint32_t form, const mgi_insert_args_t *args, mgi_range_t range)
{
    const uint32_t width = mgi_form_words(form);
    const mgi_range_t rows = {args->first + range.first, args->first + range.end};
    const mgi_hash_table_t table = args->table;
    bool has_duplicates = false;
    MGI_EACH_VECTOR (v, rows) {
        mgi_normal_t normal;
        bool wanted[MGI_VECTOR];
        uint32_t slots[MGI_VECTOR], owners[MGI_VECTOR];
        MGI_EACH_ROW (r, v) {
            wanted[r] = mgi_has_row(v, r);
            slots[r] = MGI_NO_SLOT;
            owners[r] = MGI_NO_ROW;
        }
        mgi_normalise(form, &args->keys, v, &normal, wanted);
#ifdef MGI_SWAPS_PAIRS
        /* Atomics on a frequent key would serialise, while loads do not. */
        if (form == 1 && !mgi_load_in_warp(args->duplicates))
            mgi_slots_swap_in(&table, v, &normal, wanted, owners);
#endif
        mgi_slots_take(form, &table, false, &args->keys, v, &normal, wanted, slots);
        MGI_EACH_ROW (r, v) {
            if (slots[r] != MGI_NO_SLOT)
                owners[r] =
                    (uint32_t)mgi_load_word(mgi_slot_at(&table, slots[r]) + width, false) - 1;
        }
        MGI_EACH_ROW (r, v) {
            has_duplicates |= owners[r] != MGI_NO_ROW && owners[r] != mgi_row(v, r);
            if (mgi_has_row(v, r) && args->owners)
                mgi_store_once(args->owners + mgi_row(v, r), owners[r]);
        }
    }
    mgi_reduce_max(args->duplicates, has_duplicates);
}

typedef struct mgi_probe_args {
    uint64_t count, first;
    mgi_hash_table_t table;
    mgi_filter_t filter;
    uint32_t *matches;   /* For each row: the owner of its key, MGI_NO_ROW or MGI_SKIPPED_ROW. */
    uint8_t *is_matched; /* By owner; or NULL. */
    mgi_keys_t keys, built;
} mgi_probe_args_t;

MGI_WORK void mgi_probe(uint32_t form, const mgi_probe_args_t *args, mgi_range_t range)
{
    const mgi_range_t rows = {args->first + range.first, args->first + range.end};
    const mgi_hash_table_t table = args->table;
    MGI_EACH_VECTOR (v, rows) {
        mgi_normal_t normal;
        bool wanted[MGI_VECTOR];
        uint32_t matches[MGI_VECTOR];
        mgi_filter_rows(&args->filter, v, wanted);
        MGI_EACH_ROW (r, v)
            matches[r] = wanted[r] ? MGI_NO_ROW : MGI_SKIPPED_ROW;
        mgi_normalise(form, &args->keys, v, &normal, wanted);
        mgi_slots_find(form, &table, &args->keys, &args->built, v, &normal, wanted, matches);
        MGI_EACH_ROW (r, v) {
            if (mgi_has_row(v, r))
                mgi_store_once(args->matches + mgi_row(v, r), matches[r]);
        }
        if (args->is_matched) {
            MGI_EACH_ROW (r, v) {
                if (matches[r] < MGI_SKIPPED_ROW && !args->is_matched[matches[r]])
                    args->is_matched[matches[r]] = 1;
            }
        }
    }
}

#endif
