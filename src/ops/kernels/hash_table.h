/*
 * Hash tables, with linear probing. A slot has a key's normal form; then its owner, which is 1 more
 * than the row that took it; then a group's accumulators. An empty slot is all zeros.
 *
 * A row takes a slot by swapping itself in as the owner, and then writes the key, with no fence: a
 * key counts as written once none of its words is 0. The rare key that has such a word is followed
 * by a fence, and a flag beside the owner.
 */
#ifndef MGI_OPS_KERNELS_HASH_TABLE_H
#define MGI_OPS_KERNELS_HASH_TABLE_H

#include "ops/kernels/keys.h"

#define MGI_NO_SLOT 0xffffffffU
#define MGI_KEY_IS_WRITTEN (UINT64_C(1) << 32)

typedef struct mgi_hash_table {
    uint64_t *slots;
    uint32_t capacity;
    uint32_t stride; /* In words. In global memory it is even, so that two load at once. */
    uint32_t most_probes;
} mgi_hash_table_t;

/* One row's normal form, or the start of a slot. */
typedef struct mgi_slot_key {
    uint64_t words[MGI_MOST_KEY_WORDS];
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

MGI_WORK uint64_t *mgi_slot_at(const mgi_hash_table_t *table, uint32_t index)
{
    return table->slots + (uint64_t)index * table->stride;
}

/* With a width of 1, the second word is the owner. */
MGI_WORK mgi_slot_key_t mgi_slot_read(uint32_t width, const uint64_t *slot, bool shared,
                                      bool is_constant)
{
    mgi_slot_key_t seen = {{0}};
    MGI_EACH_WORD (w, width) {
        if (shared)
            seen.words[w] = mgi_peek(slot + w, true);
        else if (w % 2 == 0)
            mgi_peek_pair(slot + w, seen.words + w, is_constant);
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

/* Gives whether the row got the slot. If not, `seen` becomes the key of the row that did. */
MGI_WORK bool mgi_slot_claim(uint32_t width, uint64_t *slot, bool shared, uint32_t row,
                             const mgi_slot_key_t *key, mgi_slot_key_t *seen)
{
    MGI_NO_UNROLL
    for (;;) {
        const uint64_t owner = mgi_swap_if(slot + width, 0, row + UINT64_C(1), shared);
        if (!owner) {
            MGI_EACH_WORD (w, width)
                mgi_poke(slot + w, key->words[w], shared);
            if (!mgi_slot_key_is_written(width, key)) {
                mgi_fence();
                mgi_poke(slot + width, MGI_KEY_IS_WRITTEN + row + 1, shared);
            }
            return true;
        }
        if (owner >= MGI_KEY_IS_WRITTEN)
            mgi_fence();
        *seen = mgi_slot_read(width, slot, shared, false);
        if (owner >= MGI_KEY_IS_WRITTEN || mgi_slot_key_is_written(width, seen))
            return false;
    }
}

/*
 * Gives the slot of the row's key, which it takes if there is none; or MGI_NO_SLOT after too many
 * probes. `seen` was read from slot `index`.
 */
MGI_WORK uint32_t mgi_slot_take(uint32_t form, const mgi_hash_table_t *table, bool shared,
                                const mgi_keys_t *keys, uint32_t row, mgi_slot_key_t key,
                                uint32_t index, mgi_slot_key_t seen)
{
    const uint32_t width = mgi_form_words(form);
    MGI_NO_UNROLL
    for (uint32_t probes = table->most_probes;;) {
        uint64_t *slot = mgi_slot_at(table, index);
        if (!mgi_slot_key_is_written(width, &seen) &&
            mgi_slot_claim(width, slot, shared, row, &key, &seen))
            return index;
        if (mgi_slot_keys_equal(width, &seen, &key)) {
            if (form != MGI_HASHED)
                return index;
            /* The owner was there before the key; a swap that cannot succeed is sure to see it. */
            uint64_t owner = shared ? mgi_peek(slot + 1, true) : seen.words[1];
            owner = owner ? owner : mgi_swap_if(slot + 1, 0, 0, shared);
            if (mgi_rows_equal(keys, row, keys, (uint32_t)owner - 1))
                return index;
        }
        if (--probes == 0)
            return MGI_NO_SLOT;
        index = index + 1 == table->capacity ? 0 : index + 1;
        seen = mgi_slot_read(width, mgi_slot_at(table, index), shared, false);
    }
}

/* Wide keys would leave a GPU too few registers for their first slots. */
MGI_WORK bool mgi_reads_ahead(uint32_t width)
{
    return MGI_ON_GPU && width <= 2;
}

/* Starts each wanted row's first access to the table. */
MGI_WORK void mgi_slots_fetch(uint32_t width, const mgi_hash_table_t *table, bool is_constant,
                              mgi_vector_t v, const mgi_normal_t *normal, const bool *wanted,
                              uint32_t *slots, mgi_slot_key_t *seen)
{
    (void)v;
    MGI_EACH_ROW (r, v) {
        const mgi_slot_key_t key = mgi_normal_row(width, normal, r), none = {{0}};
        slots[r] = mgi_home_slot(table, mgi_slot_hash(width, &key));
        if (!MGI_ON_GPU)
            mgi_prefetch(mgi_slot_at(table, slots[r]));
        if (!mgi_reads_ahead(width))
            continue;
        seen[r] = none;
        if (wanted[r])
            seen[r] = mgi_slot_read(width, mgi_slot_at(table, slots[r]), false, is_constant);
    }
}

/* Sets each row's slot; MGI_NO_SLOT if it is not wanted. Gives false if the table is full. */
MGI_WORK bool mgi_slots_take(uint32_t form, const mgi_hash_table_t *table, const mgi_keys_t *keys,
                             mgi_vector_t v, const mgi_normal_t *normal, const bool *wanted,
                             uint32_t *slots)
{
    const uint32_t width = mgi_form_words(form);
    mgi_slot_key_t seen[MGI_ON_GPU ? MGI_VECTOR : 1];
    bool fits = true;
    mgi_slots_fetch(width, table, false, v, normal, wanted, slots, seen);
    MGI_EACH_ROW (r, v) {
        if (!wanted[r] || !fits) {
            slots[r] = MGI_NO_SLOT;
            continue;
        }
        slots[r] =
            mgi_slot_take(form, table, false, keys, (uint32_t)mgi_row(v, r),
                          mgi_normal_row(width, normal, r), slots[r],
                          mgi_reads_ahead(width)
                              ? seen[r]
                              : mgi_slot_read(width, mgi_slot_at(table, slots[r]), false, false));
        fits = slots[r] != MGI_NO_SLOT;
    }
    return fits;
}

/* ---- Joins --------------------------------------------------------------------------------- */

/* Rows `first` to `first + count - 1` enter a table that has room for all. */
typedef struct mgi_insert_args {
    uint64_t count, first;
    mgi_hash_table_t table;
    uint32_t *owners; /* For each row, the one that stands for its key; or MGI_NO_ROW. */
    uint64_t *duplicates;
    mgi_keys_t keys;
} mgi_insert_args_t;

MGI_WORK void mgi_insert(uint32_t form, const mgi_insert_args_t *args, mgi_range_t range)
{
    const uint32_t width = mgi_form_words(form);
    const mgi_range_t rows = {args->first + range.first, args->first + range.end};
    const mgi_hash_table_t table = args->table;
    uint64_t duplicates = 0;
    MGI_EACH_VECTOR (v, rows) {
        mgi_normal_t normal;
        bool wanted[MGI_VECTOR];
        uint32_t slots[MGI_VECTOR];
        MGI_EACH_ROW (r, v)
            wanted[r] = mgi_has_row(v, r);
        mgi_normalise(form, &args->keys, v, &normal, wanted);
        mgi_slots_take(form, &table, &args->keys, v, &normal, wanted, slots);
        MGI_EACH_ROW (r, v) {
            uint32_t owner = MGI_NO_ROW;
            if (slots[r] != MGI_NO_SLOT) {
                owner = (uint32_t)mgi_peek(mgi_slot_at(&table, slots[r]) + width, false) - 1;
                duplicates |= owner != mgi_row(v, r);
            }
            if (mgi_has_row(v, r))
                args->owners[mgi_row(v, r)] = owner;
        }
    }
    mgi_reduce_max(args->duplicates, duplicates);
}

typedef struct mgi_probe_args {
    uint64_t count, first;
    mgi_hash_table_t table;
    mgi_filter_t filter;
    uint32_t *matches;   /* For each row: the owner of its key, MGI_NO_ROW or MGI_SKIPPED_ROW. */
    uint8_t *is_matched; /* By owner; or NULL. */
    mgi_keys_t keys, built;
} mgi_probe_args_t;

MGI_WORK uint32_t mgi_slot_find(uint32_t form, const mgi_probe_args_t *args, uint32_t row,
                                mgi_slot_key_t key, uint32_t index, mgi_slot_key_t seen)
{
    const uint32_t width = mgi_form_words(form);
    const mgi_hash_table_t *table = &args->table;
    MGI_NO_UNROLL
    for (;;) {
        const bool is_equal = mgi_slot_keys_equal(width, &seen, &key);
        if (is_equal || !seen.words[0]) {
            const uint64_t owner =
                width == 1 ? seen.words[1] : mgi_load(uint64_t, mgi_slot_at(table, index) + width);
            if (!owner ||
                (is_equal && (form != MGI_HASHED ||
                              mgi_rows_equal(&args->keys, row, &args->built, (uint32_t)owner - 1))))
                return (uint32_t)owner - 1;
        }
        index = index + 1 == table->capacity ? 0 : index + 1;
        seen = mgi_slot_read(width, mgi_slot_at(table, index), false, true);
    }
}

MGI_WORK void mgi_probe(uint32_t form, const mgi_probe_args_t *args, mgi_range_t range)
{
    const uint32_t width = mgi_form_words(form);
    const mgi_range_t rows = {args->first + range.first, args->first + range.end};
    const mgi_hash_table_t *table = &args->table;
    MGI_EACH_VECTOR (v, rows) {
        mgi_normal_t normal;
        mgi_slot_key_t seen[MGI_ON_GPU ? MGI_VECTOR : 1];
        bool wanted[MGI_VECTOR], passes[MGI_VECTOR];
        uint32_t slots[MGI_VECTOR];
        mgi_filter_rows(&args->filter, v, passes);
        MGI_EACH_ROW (r, v)
            wanted[r] = passes[r];
        mgi_normalise(form, &args->keys, v, &normal, wanted);
        mgi_slots_fetch(width, table, true, v, &normal, wanted, slots, seen);
        MGI_EACH_ROW (r, v) {
            uint32_t match = passes[r] ? MGI_NO_ROW : MGI_SKIPPED_ROW;
            if (wanted[r])
                match = mgi_slot_find(
                    form, args, (uint32_t)mgi_row(v, r), mgi_normal_row(width, &normal, r),
                    slots[r],
                    mgi_reads_ahead(width)
                        ? seen[r]
                        : mgi_slot_read(width, mgi_slot_at(table, slots[r]), false, true));
            if (mgi_has_row(v, r))
                args->matches[mgi_row(v, r)] = match;
            if (args->is_matched && match < MGI_SKIPPED_ROW && !args->is_matched[match])
                args->is_matched[match] = 1;
        }
    }
}

#endif
