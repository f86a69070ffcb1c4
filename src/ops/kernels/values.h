/* Reading one buffer of a column: bits, numbers, or runs of bytes or of a child's rows. */
#ifndef MGI_OPS_KERNELS_VALUES_H
#define MGI_OPS_KERNELS_VALUES_H

#include "ops/kernels/strings.h"

#define MGI_SIGN_BIT (UINT64_C(1) << 63)
#define MGI_VIEW_BYTES 16U
#define MGI_VIEW_INLINE_BYTES 12U

/* With no data, every bit is set. */
typedef struct mgi_bits {
    const uint8_t *data;
    uint32_t offset;
} mgi_bits_t;

typedef enum mgi_layout {
    MGI_LAYOUT_NONE, /* As a key, it is all NULL. */
    MGI_LAYOUT_BITS,
    MGI_LAYOUT_FIXED,
    MGI_LAYOUT_OFFSETS, /* Of `width` bytes each; there is one more than rows. */
    MGI_LAYOUT_VIEWS,   /* Arrow's, and `bytes` is the array of their buffers' addresses. */
    MGI_LAYOUT_LENGTHS  /* 32-bit lengths, for runs that have no offsets yet. */
} mgi_layout_t;

/* How values compare and hash. A number of over 8 bytes is signed, low word first. */
typedef enum mgi_class {
    MGI_CLASS_UNSIGNED,
    MGI_CLASS_SIGNED,
    MGI_CLASS_FLOAT,
    MGI_CLASS_INTERVAL, /* Two signed halves of a word, and perhaps a signed word. */
    MGI_CLASS_STRING
} mgi_class_t;

typedef struct mgi_values {
    const char *data;  /* From row 0 on, and aligned. */
    const char *bytes; /* The base address of the offsets. */
    mgi_bits_t validity;
    uint32_t width;
    uint8_t layout, class_of;
    uint8_t bit_offset; /* Of MGI_LAYOUT_BITS. */
} mgi_values_t;

/* A boolean column. A row passes if it is true, and not NULL. */
typedef struct mgi_filter {
    mgi_bits_t values, validity;
} mgi_filter_t;

/* A variable-length value: a string's bytes, or a list's elements, whose first row is `data`. */
typedef struct mgi_run {
    const char *data;
    uint64_t length;
} mgi_run_t;

MGI_WORK bool mgi_bit_at(const void *bits, uint64_t index)
{
    return mgi_load(uint8_t, (const uint8_t *)bits + index / 8) >> index % 8 & 1;
}

MGI_WORK bool mgi_is_set(mgi_bits_t bits, uint64_t row)
{
    return !bits.data || mgi_bit_at(bits.data, bits.offset + row);
}

MGI_WORK bool mgi_passes(const mgi_filter_t *filter, uint64_t row)
{
    return mgi_is_set(filter->values, row) && mgi_is_set(filter->validity, row);
}

/* Sets `wanted` for the rows that exist and pass. */
MGI_WORK void mgi_filter_rows(const mgi_filter_t *filter, mgi_vector_t v, bool *wanted)
{
    MGI_EACH_ROW (r, v)
        wanted[r] = mgi_has_row(v, r);
    if (filter->values.data) {
        MGI_EACH_ROW (r, v)
            wanted[r] &= mgi_passes(filter, mgi_row(v, r));
    }
}

MGI_WORK uint64_t mgi_integer_at(const char *data, uint32_t width, bool is_signed, uint64_t index)
{
    if (width == 8)
        return mgi_load(uint64_t, data + index * 8);
    if (width == 4) {
        const uint32_t value = mgi_load(uint32_t, data + index * 4);
        return is_signed ? (uint64_t)(int32_t)value : value;
    }
    if (width == 2) {
        const uint16_t value = mgi_load(uint16_t, data + index * 2);
        return is_signed ? (uint64_t)(int16_t)value : value;
    }
    const uint8_t value = mgi_load(uint8_t, data + index);
    return is_signed ? (uint64_t)(int8_t)value : value;
}

MGI_WORK void mgi_integer_put(char *data, uint32_t width, uint64_t index, uint64_t value)
{
    if (width == 8)
        ((uint64_t *)data)[index] = value;
    else if (width == 4)
        ((uint32_t *)data)[index] = (uint32_t)value;
    else if (width == 2)
        ((uint16_t *)data)[index] = (uint16_t)value;
    else
        ((uint8_t *)data)[index] = (uint8_t)value;
}

MGI_WORK uint32_t mgi_word_count(const mgi_values_t *values)
{
    return values->width > 8 ? values->width / 8 : 1;
}

/* One word of a number. A narrow one is extended to 64 bits. */
MGI_WORK uint64_t mgi_word_at(const mgi_values_t *values, uint64_t row, uint32_t word)
{
    if (values->layout == MGI_LAYOUT_BITS)
        return mgi_bit_at(values->data, values->bit_offset + row);
    if (values->width >= 8)
        return mgi_load(uint64_t, values->data + row * values->width + word * sizeof(uint64_t));
    return mgi_integer_at(values->data, values->width, values->class_of == MGI_CLASS_SIGNED, row);
}

/* Each row's first word, with the common widths tested once for the vector. */
MGI_WORK void mgi_words_at(const mgi_values_t *values, mgi_vector_t v, uint64_t *words)
{
    const char *data = values->data;
    mgi_prefetch_ahead(data, values->width, v);
    if (values->width == 8) {
        MGI_EACH_ROW (r, v)
            words[r] = mgi_load_once(uint64_t, data + (size_t)mgi_row(v, r) * 8);
    } else if (values->width == 4 && values->class_of == MGI_CLASS_SIGNED) {
        MGI_EACH_ROW (r, v)
            words[r] = (uint64_t)mgi_load_once(int32_t, data + (size_t)mgi_row(v, r) * 4);
    } else {
        MGI_EACH_ROW (r, v)
            words[r] = mgi_word_at(values, mgi_row(v, r), 0);
    }
}

MGI_WORK uint64_t mgi_offset_at(const mgi_values_t *values, uint64_t index)
{
    return values->width == 8 ? mgi_load(uint64_t, values->data + index * 8)
                              : mgi_load(uint32_t, values->data + index * 4);
}

MGI_WORK mgi_run_t mgi_run_at(const mgi_values_t *values, uint64_t row)
{
    mgi_run_t run = {values->data, 0};
    if (values->layout == MGI_LAYOUT_OFFSETS) {
        const uint64_t first = mgi_offset_at(values, row);
        run.data = (const char *)((uintptr_t)values->bytes + first);
        run.length = mgi_offset_at(values, row + 1) - first;
    } else if (values->layout == MGI_LAYOUT_FIXED) {
        run.data = (const char *)((uintptr_t)values->data + row * values->width);
        run.length = values->width;
    } else if (values->layout == MGI_LAYOUT_LENGTHS) {
        run.length = mgi_load(uint32_t, values->data + row * 4);
    } else if (mgi_is_set(values->validity, row)) { /* The view of a NULL may be anything. */
        const char *view = values->data + row * MGI_VIEW_BYTES;
        run.data = view + 4;
        run.length = mgi_load(uint32_t, view);
        if (run.length > MGI_VIEW_INLINE_BYTES) {
            const uint64_t place = mgi_load(uint64_t, view + 8);
            const uint64_t buffer = mgi_integer_at(values->bytes, 8, false, (uint32_t)place);
            run.data = (const char *)(uintptr_t)(buffer + (place >> 32));
        }
    }
    return run;
}

/* ---- Order ---------------------------------------------------------------------------------- */

/* Normalises floats as SQL compares them: one zero, and one NaN, which is the greatest value. */
MGI_WORK uint64_t mgi_float_key(uint64_t value, uint32_t width)
{
    const uint64_t sign = UINT64_C(1) << (width * 8 - 1), size = value & (sign - 1);
    const uint64_t infinity = width == 8   ? UINT64_C(0x7ff) << 52
                              : width == 4 ? 0xffU << 23
                                           : 0x7c00;
    return size > infinity ? sign - 1 : size ? value : 0;
}

/* Maps a one-word number to an unsigned integer with the same order. */
MGI_WORK uint64_t mgi_sort_key_of(uint64_t value, uint32_t class_of, uint32_t width)
{
    if (class_of != MGI_CLASS_FLOAT)
        return class_of == MGI_CLASS_SIGNED ? value ^ MGI_SIGN_BIT : value;
    const uint64_t top = mgi_float_key(value, width) << (64 - width * 8);
    return top & MGI_SIGN_BIT ? ~top : top | MGI_SIGN_BIT;
}

MGI_WORK uint64_t mgi_value_of_sort_key(uint64_t key, uint32_t class_of, uint32_t width)
{
    if (class_of != MGI_CLASS_FLOAT)
        return class_of == MGI_CLASS_SIGNED ? key ^ MGI_SIGN_BIT : key;
    return (key & MGI_SIGN_BIT ? key ^ MGI_SIGN_BIT : ~key) >> (64 - width * 8);
}

MGI_WORK int mgi_order_of(uint64_t one, uint64_t other)
{
    return (one > other) - (one < other);
}

MGI_WORK int mgi_string_order(mgi_run_t one, mgi_run_t other)
{
    const uint64_t common = one.length < other.length ? one.length : other.length;
    MGI_NO_UNROLL
    for (uint64_t done = 0; done < common; done += 8) {
        const uint64_t left = mgi_load_bytes(one.data + done, common - done);
        const uint64_t right = mgi_load_bytes(other.data + done, common - done);
        if (left != right) {
            const uint32_t shift = mgi_trailing_zeros(left ^ right) / 8 * 8;
            return mgi_order_of(left >> shift & 0xff, right >> shift & 0xff);
        }
    }
    return mgi_order_of(one.length, other.length);
}

/* Compares two values that are not NULL. Numbers must have the same width and class. */
MGI_WORK int mgi_value_order(const mgi_values_t *one, uint64_t row, const mgi_values_t *other,
                             uint64_t other_row)
{
    const uint32_t class_of = one->class_of, words = mgi_word_count(one);
    if (class_of == MGI_CLASS_STRING)
        return mgi_string_order(mgi_run_at(one, row), mgi_run_at(other, other_row));
    int order = 0;
    MGI_NO_UNROLL
    for (uint32_t i = 0; i < words && !order; i++) {
        const uint32_t word = class_of == MGI_CLASS_INTERVAL ? i : words - 1 - i;
        uint64_t left = mgi_word_at(one, row, word), right = mgi_word_at(other, other_row, word);
        if (class_of == MGI_CLASS_INTERVAL) {
            left = i ? left ^ MGI_SIGN_BIT : (left << 32 | left >> 32) ^ 0x8000000080000000U;
            right = i ? right ^ MGI_SIGN_BIT : (right << 32 | right >> 32) ^ 0x8000000080000000U;
        } else if (i == 0) {
            left = mgi_sort_key_of(left, class_of, one->width);
            right = mgi_sort_key_of(right, class_of, one->width);
        }
        order = mgi_order_of(left, right);
    }
    return order;
}

/* ---- Doubles -------------------------------------------------------------------------------- */

MGI_WORK double mgi_real_of_bits(uint64_t bits)
{
    double real;
    memcpy(&real, &bits, sizeof(real));
    return real;
}

MGI_WORK uint64_t mgi_bits_of_real(double real)
{
    uint64_t bits;
    memcpy(&bits, &real, sizeof(bits));
    return bits;
}

MGI_WORK double mgi_real_of_float(uint64_t bits, uint32_t width)
{
    if (width == 8)
        return mgi_real_of_bits(bits);
    if (width == 4) {
        const uint32_t low = (uint32_t)bits;
        float single;
        memcpy(&single, &low, sizeof(single));
        return single;
    }
    /* A half's fields become a double's, and its exponent is then scaled into place. */
    const uint64_t fields = (bits & 0x8000) << 48 | (bits & 0x7fff) << 42;
    return (bits & 0x7c00) == 0x7c00 ? mgi_real_of_bits(fields | UINT64_C(0x7ff) << 52)
                                     : mgi_real_of_bits(fields) * 0x1p1008;
}

/* Converts any number to a double, ignoring a decimal's scale. */
MGI_WORK double mgi_real_at(const mgi_values_t *values, uint64_t row)
{
    const uint32_t words = mgi_word_count(values);
    const uint64_t top = mgi_word_at(values, row, words - 1);
    if (values->class_of == MGI_CLASS_FLOAT)
        return mgi_real_of_float(top, values->width);
    if (words == 1)
        return values->class_of == MGI_CLASS_SIGNED ? (double)(int64_t)top : (double)top;
    const uint64_t flip = (uint64_t)((int64_t)top >> 63);
    double size = 0;
    MGI_NO_UNROLL
    for (uint32_t word = words; word--;)
        size = size * 0x1p64 + (double)(mgi_word_at(values, row, word) ^ flip);
    return flip ? -size - 1 : size;
}

#endif
