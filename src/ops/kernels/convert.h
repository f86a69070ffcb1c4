/* Checking Arrow's encodings, and converting them to and from the few that operators work on. */
#ifndef MGI_OPS_KERNELS_CONVERT_H
#define MGI_OPS_KERNELS_CONVERT_H

#include "ops/kernels/keys.h"

#define MGI_MAX_UNION_CHILDREN 128U
#define MGI_MAX_CAST_WORDS 8U

/* A view's offset has 31 bits, so exported data buffers start this far apart. */
#define MGI_VIEW_BUFFER_BYTES (UINT64_C(1) << 30)

/* The result of a validation kernel. It starts as zeros. */
typedef struct mgi_check_result {
    uint64_t is_malformed;
    uint64_t longest, first, last; /* Of runs; for views, `last` is the sum of their lengths. */
} mgi_check_result_t;

typedef struct mgi_check_offsets_args {
    uint64_t count;
    mgi_values_t offsets;
    mgi_check_result_t *check;
} mgi_check_offsets_args_t;

/* A decreasing or negative offset shows as a length or an end with its top bit set. */
MGI_WORK void mgi_check_offsets_work(const mgi_check_offsets_args_t *args, mgi_range_t range)
{
    const char *data = args->offsets.data;
    uint64_t longest = 0, bits = 0;
    uint32_t short_longest = 0, short_bits = 0;
    MGI_EACH_VECTOR (v, range) {
        if (args->offsets.width == 4) {
            MGI_EACH_ROW (r, v) {
                const uint32_t *at = (const uint32_t *)data + mgi_row(v, r);
                const uint32_t first = mgi_load(uint32_t, at), end = mgi_load(uint32_t, at + 1);
                short_longest = end - first > short_longest ? end - first : short_longest;
                short_bits |= first | end | (end - first);
            }
        } else {
            MGI_EACH_ROW (r, v) {
                const uint64_t *at = (const uint64_t *)data + mgi_row(v, r);
                const uint64_t first = mgi_load(uint64_t, at), end = mgi_load(uint64_t, at + 1);
                longest = end - first > longest ? end - first : longest;
                bits |= first | end | (end - first);
            }
        }
        if (v.first == 0) {
            args->check->first = mgi_offset_at(&args->offsets, 0);
            args->check->last = mgi_offset_at(&args->offsets, args->count);
        }
    }
    mgi_reduce_max(&args->check->longest, longest | short_longest);
    mgi_reduce_max(&args->check->is_malformed, bits >> 48 | short_bits >> 31);
}

typedef struct mgi_check_views_args {
    uint64_t count;
    mgi_values_t views;
    const uint64_t *buffer_bytes;
    uint32_t buffer_count;
    mgi_check_result_t *check;
} mgi_check_views_args_t;

MGI_WORK void mgi_check_views_work(const mgi_check_views_args_t *args, mgi_range_t range)
{
    uint64_t longest = 0, total = 0, is_malformed = 0;
    MGI_EACH_VECTOR (v, range) {
        MGI_EACH_ROW (r, v) {
            const char *view = args->views.data + (uint64_t)mgi_row(v, r) * MGI_VIEW_BYTES;
            const uint64_t place = mgi_load(uint64_t, view + 8), buffer = (uint32_t)place;
            const uint64_t length = mgi_load(uint32_t, view);
            if (!mgi_has_row(v, r) || !mgi_is_set(args->views.validity, mgi_row(v, r)))
                continue;
            longest = length > longest ? length : longest;
            total += length;
            is_malformed |= length > MGI_VIEW_INLINE_BYTES &&
                            (length >> 31 || place >> 63 || buffer >= args->buffer_count ||
                             (place >> 32) + length > args->buffer_bytes[buffer]);
        }
    }
    mgi_reduce_max(&args->check->longest, longest);
    mgi_reduce_add(&args->check->last, total);
    mgi_reduce_max(&args->check->is_malformed, is_malformed);
}

/* For each row i of `in`, a column of integers; `limit` is the length of the child. */
typedef enum mgi_conversion {
    MGI_CONVERT_INDICES, /* A dictionary's indices become `out_width` wide, and `value` if NULL. */
    MGI_CONVERT_LIST_SIZES, /* A list view's sizes become lengths; `other` has its offsets. */
    MGI_CONVERT_TYPE_IDS,   /* Through `table`, in which 255 is malformed. */
    MGI_CONVERT_UNION_ROWS, /* The offset of a row whose child in `other` is `value`; or no row. */
    MGI_CONVERT_CHECK_ENDS, /* Run ends must rise, up to `limit` at least. */
    MGI_CONVERT_RUNS,       /* The run of row i + value, among `limit` run ends. */
    MGI_CONVERT_TO_ENDS,    /* From the first rows of runs, which cover `limit` rows. */
    MGI_CONVERT_TO_SIZES,   /* From offsets. */
    MGI_CONVERT_IS_CHILD    /* Whether it equals `value`. */
} mgi_conversion_t;

typedef struct mgi_convert_args {
    uint64_t count, limit, value;
    uint32_t conversion, out_width;
    mgi_values_t in, other;
    char *out; /* NULL only checks. */
    mgi_check_result_t *check;
    uint8_t table[MGI_MAX_UNION_CHILDREN];
} mgi_convert_args_t;

MGI_WORK uint64_t mgi_run_holding(const mgi_values_t *ends, uint64_t runs, uint64_t row)
{
    uint64_t low = 0;
    MGI_NO_UNROLL
    for (uint64_t last = runs - 1; low < last;) {
        const uint64_t middle = (low + last) / 2;
        if (mgi_word_at(ends, middle, 0) > row)
            last = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Returns false if the row is malformed. */
MGI_WORK bool mgi_convert_row(const mgi_convert_args_t *args, uint64_t i, uint64_t *out)
{
    if (args->conversion == MGI_CONVERT_RUNS) {
        *out = mgi_run_holding(&args->in, args->limit, i + args->value);
        return true;
    }
    const bool is_valid = mgi_is_set(args->in.validity, i), is_last = i + 1 == args->count;
    const uint64_t in = mgi_word_at(&args->in, i, 0);
    *out = is_valid ? in : args->value;
    switch ((mgi_conversion_t)args->conversion) {
    case MGI_CONVERT_INDICES:
        return !is_valid || in < args->limit;
    case MGI_CONVERT_LIST_SIZES:
        return !*out || (in <= args->limit && mgi_word_at(&args->other, i, 0) <= args->limit - in);
    case MGI_CONVERT_TYPE_IDS:
        *out = in < MGI_MAX_UNION_CHILDREN ? args->table[in] : 255;
        return *out != 255;
    case MGI_CONVERT_UNION_ROWS:
        *out = mgi_word_at(&args->other, i, 0) == args->value ? in : MGI_NO_ROW;
        return mgi_word_at(&args->other, i, 0) != args->value || in < args->limit;
    case MGI_CONVERT_CHECK_ENDS:
        return is_valid && (int64_t)in > (i ? (int64_t)mgi_word_at(&args->in, i - 1, 0) : 0) &&
               (!is_last || in >= args->limit);
    case MGI_CONVERT_TO_ENDS:
        *out = is_last ? args->limit : mgi_word_at(&args->in, i + 1, 0);
        return true;
    case MGI_CONVERT_TO_SIZES:
        *out = mgi_word_at(&args->in, i + 1, 0) - in;
        return true;
    default:
        *out = in == args->value;
        return true;
    }
}

MGI_WORK void mgi_convert_work(const mgi_convert_args_t *args, mgi_range_t range)
{
    MGI_EACH_INDEX (i, range) {
        uint64_t out;
        if (!mgi_convert_row(args, i, &out) && args->check)
            mgi_store_word(&args->check->is_malformed, 1, false);
        if (args->out)
            mgi_integer_put(args->out, args->out_width, i, out);
    }
}

typedef struct mgi_make_views_args {
    uint64_t count;
    mgi_values_t strings;
    uint64_t *views;
} mgi_make_views_args_t;

MGI_WORK void mgi_make_views_work(const mgi_make_views_args_t *args, mgi_range_t range)
{
    MGI_EACH_INDEX (i, range) {
        const mgi_run_t run = mgi_run_at(&args->strings, i);
        const uint64_t offset = mgi_offset_at(&args->strings, i);
        args->views[2 * i] = run.length | mgi_load_bytes(run.data, run.length) << 32;
        args->views[2 * i + 1] =
            run.length > MGI_VIEW_INLINE_BYTES
                ? offset / MGI_VIEW_BUFFER_BYTES | offset % MGI_VIEW_BUFFER_BYTES << 32
            : run.length > 4 ? mgi_load_bytes(run.data + 4, run.length - 4)
                             : 0;
    }
}

/* Whether each row differs from the one before. */
typedef struct mgi_run_starts_args {
    uint64_t count;
    uint32_t *out;
    mgi_keys_t keys;
} mgi_run_starts_args_t;

MGI_WORK void mgi_run_starts_work(const mgi_run_starts_args_t *args, mgi_range_t range)
{
    MGI_EACH_INDEX (i, range)
        args->out[i] = i == 0 || !mgi_rows_equal(&args->keys, i, &args->keys, i - 1);
}

/* Computes whether each row's key is valid. In a union, other children's rows keep `earlier`. */
typedef struct mgi_validity_args {
    uint64_t count;
    mgi_key_view_t key;
    const uint8_t *children;
    uint32_t child;
    bool needs_true; /* The key is a byte, which must not be 0 either. */
    mgi_bits_t earlier;
    uint8_t *out;
} mgi_validity_args_t;

MGI_WORK void mgi_validity_work(const mgi_validity_args_t *args, mgi_range_t range)
{
    MGI_EACH_VECTOR (v, range) {
        bool bits[MGI_VECTOR];
        MGI_EACH_ROW (r, v) {
            uint64_t row = mgi_row(v, r);
            bits[r] = args->children && args->children[row] != args->child
                          ? mgi_is_set(args->earlier, row)
                          : mgi_key_find(&args->key, row, &row) &&
                                (!args->needs_true || args->key.values.data[row]);
        }
        mgi_put_bits(args->out, v, bits);
    }
}

/* Multiplies integers by `factor` and 10^`digits` into a wider integer, or converts to doubles. */
typedef struct mgi_cast_args {
    uint64_t count;
    mgi_key_view_t key;
    char *out;
    uint32_t out_width, factor, digits;
    bool makes_reals;
    double unit; /* The divisor for doubles. */
} mgi_cast_args_t;

MGI_WORK uint64_t mgi_multiply_word(uint64_t word, uint32_t factor, uint64_t *carry)
{
    const uint64_t low = (word & UINT32_MAX) * factor + *carry;
    const uint64_t high = (word >> 32) * factor + (low >> 32);
    *carry = high >> 32;
    return high << 32 | (low & UINT32_MAX);
}

MGI_WORK void mgi_cast_row(const mgi_cast_args_t *args, uint64_t i)
{
    const mgi_values_t *values = &args->key.values;
    const uint32_t words = (args->out_width + 7) / 8, given = mgi_word_count(values);
    uint64_t number[MGI_MAX_CAST_WORDS] = {0}, at;
    const bool is_valid = mgi_key_find(&args->key, i, &at);
    if (is_valid && args->makes_reals)
        number[0] = mgi_bits_of_real(mgi_real_at(values, at) / args->unit);
    if (is_valid && !args->makes_reals) {
        uint64_t sign = 0;
        MGI_EACH_WORD (w, MGI_MAX_CAST_WORDS) {
            number[w] = w < given ? mgi_word_at(values, at, w) : sign;
            sign = values->class_of == MGI_CLASS_SIGNED ? 0 - (number[w] >> 63) : 0;
        }
        MGI_NO_UNROLL
        for (uint32_t step = args->factor == 1; step <= args->digits; step++) {
            uint64_t carry = 0;
            MGI_EACH_WORD (w, MGI_MAX_CAST_WORDS) {
                if (w < words)
                    number[w] = mgi_multiply_word(number[w], step ? 10 : args->factor, &carry);
            }
        }
    }
    MGI_EACH_WORD (w, MGI_MAX_CAST_WORDS) {
        if (w < words)
            mgi_integer_put(args->out, words > 1 ? 8 : args->out_width, i * words + w, number[w]);
    }
}

MGI_WORK void mgi_cast_work(const mgi_cast_args_t *args, mgi_range_t range)
{
    MGI_EACH_INDEX (i, range)
        mgi_cast_row(args, i);
}

#endif
