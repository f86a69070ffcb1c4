/* Keys, by value: their hash, their order, and their normal form of 1, 2 or 4 words. */
#ifndef MGI_OPS_KERNELS_KEYS_H
#define MGI_OPS_KERNELS_KEYS_H

#include "ops/kernels/values.h"

/* MGI_MAX_KEYS, plus the value column of a count of distinct values. */
#define MGI_MAX_KEY_COLUMNS 17U
#define MGI_MAX_KEY_WORDS 4U

/* A normal form is identified by its number of words. Form 0 is one word that holds only a hash. */
#define MGI_HASHED 0U

/* XORed into key words. Hash tables treat 0 as not yet written, so real words must rarely be 0. */
#define MGI_KEY_MASK UINT64_C(0x9e3779b97f4a7c15)

typedef struct mgi_key_view {
    mgi_values_t values;
    const uint32_t *indices; /* If set, `values` is a dictionary, and not empty. */
    mgi_bits_t index_validity;

    /* In the normal form, from bit `at`: perhaps a NULL bit; a string's length; then the value. */
    uint16_t at, value_bits;
    uint8_t length_bits;
    bool has_null_bit;
} mgi_key_view_t;

typedef struct mgi_keys {
    uint32_t count, form;
    bool skips_nulls; /* A row with a NULL key equals no other. */
    mgi_key_view_t items[MGI_MAX_KEY_COLUMNS];
} mgi_keys_t;

/* Returns false for a NULL key. Otherwise sets `at` to the key's row among the values. */
MGI_WORK bool mgi_key_find(const mgi_key_view_t *key, uint64_t row, uint64_t *at)
{
    *at = row;
    if (key->values.layout == MGI_LAYOUT_NONE || !mgi_is_set(key->index_validity, row))
        return false;
    if (key->indices)
        *at = mgi_load(uint32_t, key->indices + row);
    return mgi_is_set(key->values.validity, *at);
}

MGI_WORK bool mgi_key_may_be_null(const mgi_key_view_t *key)
{
    return key->values.validity.data || key->index_validity.data ||
           key->values.layout == MGI_LAYOUT_NONE;
}

MGI_WORK bool mgi_key_is_word(const mgi_key_view_t *key)
{
    return key->values.class_of <= MGI_CLASS_SIGNED && key->values.width <= 8 && !key->indices &&
           key->values.layout != MGI_LAYOUT_NONE;
}

MGI_WORK uint64_t mgi_key_word(const mgi_values_t *values, uint64_t at, uint32_t word)
{
    const uint64_t value = mgi_word_at(values, at, word);
    return values->class_of == MGI_CLASS_FLOAT ? mgi_float_key(value, values->width) : value;
}

/*
 * Keys have two hashes. Shuffles use the public one, which docs/operators.md specifies. Joins and
 * group-bys use this internal one, which differs for strings: see mgi_mix_string().
 */
MGI_WORK uint64_t mgi_key_hash(const mgi_key_view_t *key, uint64_t row, uint64_t hash)
{
    uint64_t at;
    const bool is_valid = mgi_key_find(key, row, &at);
    if (key->values.class_of == MGI_CLASS_STRING) {
        mgi_run_t run = {key->values.data, 0};
        if (is_valid)
            run = mgi_run_at(&key->values, at);
        return mgi_hash_more(hash, mgi_mix_string(run.data, run.length));
    }
    MGI_NO_UNROLL
    for (uint32_t word = 0; word < mgi_word_count(&key->values); word++)
        hash = mgi_hash_more(hash, is_valid ? mgi_key_word(&key->values, at, word) : 0);
    return hash;
}

MGI_WORK uint64_t mgi_row_hash(const mgi_keys_t *keys, uint64_t row)
{
    uint64_t hash = 0;
    MGI_NO_UNROLL
    for (uint32_t i = 0; i < keys->count; i++)
        hash = mgi_key_hash(&keys->items[i], row, hash);
    return hash;
}

/* Each row's value, or 0 for a NULL. */
MGI_WORK void mgi_key_words(const mgi_key_view_t *key, mgi_vector_t v, uint64_t *words)
{
    mgi_words_at(&key->values, v, words);
    if (key->values.validity.data) {
        MGI_EACH_ROW (r, v)
            words[r] &= 0 - (uint64_t)mgi_is_set(key->values.validity, mgi_row(v, r));
    }
}

/* Each row's string, or the empty one for a NULL. */
MGI_WORK void mgi_key_strings(const mgi_key_view_t *key, mgi_vector_t v, mgi_run_t *runs)
{
    const mgi_values_t *values = &key->values;
    if (values->layout == MGI_LAYOUT_OFFSETS && values->width == 4 && !key->indices &&
        !values->validity.data) {
        mgi_prefetch_ahead(values->data, 4, v);
        MGI_EACH_ROW (r, v) {
            const uint32_t *offsets = (const uint32_t *)values->data + mgi_row(v, r);
            const uint32_t first = mgi_load(uint32_t, offsets);
            runs[r].data = (const char *)((uintptr_t)values->bytes + first);
            runs[r].length = mgi_load(uint32_t, offsets + 1) - first;
        }
        return;
    }
    MGI_EACH_ROW (r, v) {
        uint64_t at;
        runs[r].data = values->data;
        runs[r].length = 0;
        if (mgi_key_find(key, mgi_row(v, r), &at))
            runs[r] = mgi_run_at(values, at);
    }
}

MGI_WORK void mgi_strings_hash(const mgi_key_view_t *key, bool is_public, mgi_vector_t v,
                               uint64_t *hashes)
{
    mgi_run_t runs[MGI_VECTOR];
    mgi_key_strings(key, v, runs);
    MGI_EACH_ROW (r, v) {
        runs[r].length = mgi_has_row(v, r) ? runs[r].length : 0;
        if (MGI_ON_GPU && runs[r].length)
            mgi_prefetch(runs[r].data);
    }
    MGI_EACH_ROW (r, v)
        hashes[r] = mgi_hash_more(hashes[r],
                                  is_public ? mgi_hash_string(runs[r].data, runs[r].length)
                                            : mgi_mix_string_in_warp(runs[r].data, runs[r].length));
}

/* Computes mgi_row_hash(), or the public hash, a column at a time. The whole warp calls it. */
MGI_WORK void mgi_rows_hash(const mgi_keys_t *keys, bool is_public, mgi_vector_t v,
                            uint64_t *hashes)
{
    MGI_EACH_ROW (r, v)
        hashes[r] = 0;
    MGI_NO_UNROLL
    for (uint32_t i = 0; i < keys->count; i++) {
        const mgi_key_view_t *key = &keys->items[i];
        if (mgi_key_is_word(key)) {
            uint64_t words[MGI_VECTOR];
            mgi_key_words(key, v, words);
            MGI_EACH_ROW (r, v)
                hashes[r] = mgi_hash_more(hashes[r], words[r]);
        } else if (key->values.class_of == MGI_CLASS_STRING) {
            mgi_strings_hash(key, is_public, v, hashes);
        } else {
            MGI_EACH_ROW (r, v)
                hashes[r] = mgi_key_hash(key, mgi_row(v, r), hashes[r]);
        }
    }
}

/* Clears `wanted` for the rows that have a NULL key. */
MGI_WORK void mgi_rows_without_nulls(const mgi_keys_t *keys, mgi_vector_t v, bool *wanted)
{
    MGI_NO_UNROLL
    for (uint32_t i = 0; i < keys->count; i++) {
        uint64_t at;
        if (mgi_key_may_be_null(&keys->items[i])) {
            MGI_EACH_ROW (r, v)
                wanted[r] &= mgi_key_find(&keys->items[i], mgi_row(v, r), &at);
        }
    }
}

/* NULLs come first, and equal each other. */
MGI_NOINLINE int mgi_rows_order(const mgi_keys_t *one, uint64_t row, const mgi_keys_t *other,
                                uint64_t other_row)
{
    int order = 0;
    MGI_NO_UNROLL
    for (uint32_t i = 0; i < one->count && !order; i++) {
        uint64_t at, other_at;
        const bool is_valid = mgi_key_find(&one->items[i], row, &at);
        order = is_valid - mgi_key_find(&other->items[i], other_row, &other_at);
        if (!order && is_valid)
            order = mgi_value_order(&one->items[i].values, at, &other->items[i].values, other_at);
    }
    return order;
}

MGI_WORK bool mgi_keys_equal(const mgi_key_view_t *one, uint64_t row, const mgi_key_view_t *other,
                             uint64_t other_row)
{
    const mgi_values_t *left = &one->values, *right = &other->values;
    uint64_t at, other_at, difference = 0;
    const bool is_valid = mgi_key_find(one, row, &at);
    if (is_valid != mgi_key_find(other, other_row, &other_at))
        return false;
    if (is_valid && left->class_of == MGI_CLASS_STRING) {
        const mgi_run_t run = mgi_run_at(left, at), other_run = mgi_run_at(right, other_at);
        return run.length == other_run.length &&
               !mgi_strings_differ(run.data, other_run.data, run.length);
    }
    MGI_NO_UNROLL
    for (uint32_t word = 0; is_valid && word < mgi_word_count(left); word++)
        difference |= mgi_key_word(left, at, word) ^ mgi_key_word(right, other_at, word);
    return !difference;
}

MGI_WORK bool mgi_rows_equal(const mgi_keys_t *one, uint64_t row, const mgi_keys_t *other,
                             uint64_t other_row)
{
    bool is_equal = true;
    MGI_NO_UNROLL
    for (uint32_t i = 0; i < one->count && is_equal; i++)
        is_equal = mgi_keys_equal(&one->items[i], row, &other->items[i], other_row);
    return is_equal;
}

/* ---- The normal form. `form`, and `width` in words, are compile-time constants. ------------- */

MGI_INLINE uint32_t mgi_form_words(uint32_t form)
{
    return form == MGI_HASHED ? 1 : form;
}

typedef struct mgi_normal {
    uint64_t words[MGI_MAX_KEY_WORDS][MGI_VECTOR];
} mgi_normal_t;

MGI_WORK void mgi_normal_put(uint32_t width, mgi_normal_t *normal, mgi_vector_t v, uint32_t at,
                             const uint64_t *fields)
{
    const uint32_t shift = at % 64;
    (void)v;
    MGI_EACH_WORD (w, width) {
        if (MGI_ON_GPU && width > 1) {
            /* With a branch, the compiler would index the words, and move them to local memory. */
            const uint64_t low = w == at / 64 ? UINT64_MAX : 0,
                           high = w == at / 64 + 1 ? UINT64_MAX : 0;
            MGI_EACH_ROW (r, v)
                normal->words[w][r] ^=
                    (fields[r] << shift & low) | (fields[r] >> 1 >> (63 - shift) & high);
        } else if (width == 1 || w == at / 64) {
            MGI_EACH_ROW (r, v)
                normal->words[w][r] ^= fields[r] << shift;
        } else if (w == at / 64 + 1 && shift) {
            MGI_EACH_ROW (r, v)
                normal->words[w][r] ^= fields[r] >> (64 - shift);
        }
    }
}

/* A string that is too long for its field cannot equal any that the field was sized for. */
MGI_WORK void mgi_normal_put_strings(uint32_t width, mgi_normal_t *normal,
                                     const mgi_key_view_t *key, mgi_vector_t v, bool *wanted)
{
    const uint32_t at = key->at + key->has_null_bit, longest = key->value_bits / 8U;
    mgi_run_t runs[MGI_VECTOR];
    uint64_t fields[MGI_VECTOR];
    mgi_key_strings(key, v, runs);
    MGI_EACH_ROW (r, v) {
        wanted[r] &= runs[r].length <= longest;
        fields[r] = runs[r].length;
    }
    mgi_normal_put(width, normal, v, at, fields);
    MGI_NO_UNROLL
    for (uint32_t done = 0; done < longest; done += 8) {
        MGI_EACH_ROW (r, v) {
            const uint32_t length = (uint32_t)runs[r].length;
            fields[r] = mgi_load_bytes((const char *)((uintptr_t)runs[r].data + done),
                                       wanted[r] && length > done ? length - done : 0);
        }
        mgi_normal_put(width, normal, v, at + key->length_bits + done * 8, fields);
    }
}

MGI_WORK void mgi_normal_put_numbers(uint32_t width, mgi_normal_t *normal,
                                     const mgi_key_view_t *key, mgi_vector_t v)
{
    const uint64_t mask = key->value_bits < 64 ? (UINT64_C(1) << key->value_bits) - 1 : UINT64_MAX;
    uint64_t fields[MGI_VECTOR], at;
    MGI_NO_UNROLL
    for (uint32_t word = 0; word * 64 < key->value_bits; word++) {
        if (mgi_key_is_word(key)) {
            mgi_key_words(key, v, fields);
        } else {
            MGI_EACH_ROW (r, v)
                fields[r] = mgi_key_find(key, mgi_row(v, r), &at)
                                ? mgi_key_word(&key->values, at, word)
                                : 0;
        }
        MGI_EACH_ROW (r, v)
            fields[r] &= mask;
        mgi_normal_put(width, normal, v, key->at + key->has_null_bit + word * 64, fields);
    }
}

/* Clears `wanted` for the rows that can equal no other. */
MGI_WORK void mgi_normalise(uint32_t form, const mgi_keys_t *keys, mgi_vector_t v,
                            mgi_normal_t *normal, bool *wanted)
{
    const uint32_t width = mgi_form_words(form);
    if (keys->skips_nulls)
        mgi_rows_without_nulls(keys, v, wanted);
    if (form == MGI_HASHED) {
        mgi_rows_hash(keys, false, v, normal->words[0]);
        return;
    }
    MGI_EACH_WORD (w, width) {
        MGI_EACH_ROW (r, v)
            normal->words[w][r] = MGI_KEY_MASK;
    }
    MGI_NO_UNROLL
    for (uint32_t i = 0; i < keys->count; i++) {
        const mgi_key_view_t *key = &keys->items[i];
        if (key->has_null_bit) {
            uint64_t fields[MGI_VECTOR], at;
            MGI_EACH_ROW (r, v)
                fields[r] = !mgi_key_find(key, mgi_row(v, r), &at);
            mgi_normal_put(width, normal, v, key->at, fields);
        }
        if (key->values.class_of == MGI_CLASS_STRING)
            mgi_normal_put_strings(width, normal, key, v, wanted);
        else
            mgi_normal_put_numbers(width, normal, key, v);
    }
}

#endif
