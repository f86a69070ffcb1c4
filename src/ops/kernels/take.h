/* Gathering rows, and the lists of rows that nested columns and joins need for that. */
#ifndef MGI_OPS_KERNELS_TAKE_H
#define MGI_OPS_KERNELS_TAKE_H

#include "ops/kernels/partition.h"

#define MGI_TAKE_COLUMNS 64U
#define MGI_MAX_COPIES 64U

typedef struct mgi_take_column {
    const char *data; /* For bits, NULL stands for all set. */
    char *out;
    uint32_t width; /* 1, 2, 4 or 8, and aligned so; or 0 for bits. */
    uint32_t bit_offset;
} mgi_take_column_t;

/* MGI_NO_ROW produces zeros. */
typedef struct mgi_take_args {
    uint64_t count;
    mgi_rows_t rows;
    uint32_t column_count;
    mgi_take_column_t columns[MGI_TAKE_COLUMNS];
} mgi_take_args_t;

MGI_WORK void mgi_take_numbers(uint32_t width, const mgi_take_column_t *column, mgi_vector_t v,
                               const uint32_t *rows)
{
    const char *data = column->data;
    char *out = column->out;
    uint64_t values[MGI_VECTOR];
    MGI_EACH_ROW (r, v)
        values[r] = rows[r] == MGI_NO_ROW ? 0 : mgi_integer_at(data, width, false, rows[r]);
    MGI_EACH_ROW (r, v) {
        if (mgi_has_row(v, r))
            mgi_integer_put(out, width, mgi_row(v, r), values[r]);
    }
}

MGI_WORK void mgi_take_work(const mgi_take_args_t *args, mgi_range_t range)
{
    MGI_EACH_VECTOR (v, range) {
        uint32_t rows[MGI_VECTOR];
        MGI_EACH_ROW (r, v)
            rows[r] = mgi_rows_at(&args->rows, mgi_row(v, r));
        MGI_NO_UNROLL
        for (uint32_t i = 0; i < args->column_count; i++) {
            const mgi_take_column_t *column = &args->columns[i];
            if (column->width == 8) {
                mgi_take_numbers(8, column, v, rows);
            } else if (column->width == 4) {
                mgi_take_numbers(4, column, v, rows);
            } else if (column->width) {
                mgi_take_numbers(column->width == 2 ? 2 : 1, column, v, rows);
            } else {
                const mgi_bits_t source = {(const uint8_t *)column->data, column->bit_offset};
                bool bits[MGI_VECTOR];
                MGI_EACH_ROW (r, v)
                    bits[r] = rows[r] != MGI_NO_ROW && mgi_is_set(source, rows[r]);
                mgi_put_bits((uint8_t *)column->out, v, bits);
            }
        }
    }
}

/* For any other width. `count` is in units of `unit` bytes, and a row has `units` of them. */
typedef struct mgi_take_wide_args {
    uint64_t count;
    mgi_rows_t rows;
    const char *data;
    char *out;
    uint32_t unit, units;
} mgi_take_wide_args_t;

MGI_WORK void mgi_take_wide_work(const mgi_take_wide_args_t *args, mgi_range_t range)
{
    const uint32_t unit = args->unit, units = args->units;
    MGI_EACH_INDEX (i, range) {
        const uint64_t place = i >> 32 ? i / units : (uint32_t)i / units;
        const uint64_t row = mgi_rows_at(&args->rows, place), from = i + (row - place) * units;
        mgi_integer_put(args->out, unit, i,
                        row == MGI_NO_ROW ? 0 : mgi_integer_at(args->data, unit, false, from));
    }
}

typedef struct mgi_copy {
    const char *from;
    char *to; /* Aligned like `from`. */
    uint64_t bytes;
} mgi_copy_t;

/* `count` is the number of aligned words that the longest copy may touch. */
typedef struct mgi_copies_args {
    uint64_t count;
    uint32_t copy_count;
    mgi_copy_t copies[MGI_MAX_COPIES];
} mgi_copies_args_t;

MGI_WORK void mgi_copies_work(const mgi_copies_args_t *args, mgi_range_t range)
{
    for (const mgi_copy_t *it = args->copies; it < args->copies + args->copy_count; it++) {
        const uint64_t skipped = (uintptr_t)it->to % 8, bytes = it->bytes;
        MGI_EACH_INDEX (word, range) {
            const uint64_t first = word ? word * 8 - skipped : 0, end = word * 8 + 8 - skipped;
            if (end - first == 8 && end <= bytes) {
                mgi_integer_put(it->to + first, 8, 0, mgi_load(uint64_t, it->from + first));
                continue;
            }
            for (uint64_t at = first; at < end && at < bytes; at++)
                it->to[at] = it->from[at];
        }
    }
}

/*
 * Finds the list that holds each of `elements`, from offset `first` on. `count` is the number of
 * groups of `each` elements.
 */
typedef struct mgi_parents_args {
    uint64_t count, elements, first, lists;
    mgi_values_t offsets; /* With no layout, each list has `width` elements. */
    mgi_ids_t ids;        /* If it has parts, the list's id is written in place of its row. */
    char *out;
    uint32_t out_width;
    uint32_t each; /* Elements in a group, which share one search. */
} mgi_parents_args_t;

MGI_WORK uint64_t mgi_list_end(const mgi_values_t *offsets, uint64_t list)
{
    return offsets->layout ? mgi_offset_at(offsets, list + 1) : (list + 1) * offsets->width;
}

MGI_WORK uint64_t mgi_list_holding(const mgi_values_t *offsets, uint64_t low, uint64_t lists,
                                   uint64_t offset)
{
    if (!offsets->layout)
        return offset / offsets->width;
    MGI_NO_UNROLL
    for (uint64_t last = lists - 1; low < last;) {
        const uint64_t middle = (low + last) / 2;
        if (mgi_offset_at(offsets, middle + 1) > offset)
            last = middle;
        else
            low = middle + 1;
    }
    return low;
}

MGI_WORK void mgi_parents_work(const mgi_parents_args_t *args, mgi_range_t range)
{
    const mgi_values_t *offsets = &args->offsets;
    MGI_EACH_INDEX (group, range) {
        uint64_t i = group * args->each;
        const uint64_t end = i + args->each < args->elements ? i + args->each : args->elements;
        uint64_t list = mgi_list_holding(offsets, 0, args->lists, args->first + i);
        MGI_NO_UNROLL
        for (uint32_t empty = 0; i < end; list++) {
            if (empty > 4)
                list = mgi_list_holding(offsets, list, args->lists, args->first + i);
            const uint64_t list_end = mgi_list_end(offsets, list) - args->first;
            const uint32_t id = args->ids.parts ? mgi_id_at(&args->ids, list) : (uint32_t)list;
            empty = list_end > i ? 0 : empty + 1;
            MGI_NO_UNROLL
            for (; i < list_end && i < end; i++)
                mgi_integer_put(args->out, args->out_width, i, id);
        }
    }
}

/*
 * Computes the source row of each element of gathered lists: its list's old start, plus its
 * position in the list. If `through` is set, the result is then looked up in it.
 */
typedef struct mgi_elements_args {
    uint64_t count, first;
    const uint32_t *parents;
    mgi_values_t offsets; /* The new ones; with no layout, each list has `width` elements. */
    mgi_values_t starts;  /* The old ones, as numbers, less `base`. */
    uint64_t base;
    mgi_rows_t rows;
    const uint32_t *through;
    uint32_t *out;
} mgi_elements_args_t;

MGI_WORK void mgi_elements_work(const mgi_elements_args_t *args, mgi_range_t range)
{
    const uint32_t size = args->offsets.width;
    MGI_EACH_INDEX (i, range) {
        const uint64_t list = args->offsets.layout ? args->parents[i] : (uint32_t)i / size;
        const uint64_t old = mgi_rows_at(&args->rows, list);
        uint64_t row = MGI_NO_ROW;
        if (old != MGI_NO_ROW) {
            row = args->offsets.layout ? mgi_offset_at(&args->starts, old) - args->base +
                                             args->first + i - mgi_offset_at(&args->offsets, list)
                                       : old * size + (uint32_t)i % size;
            row = args->through ? args->through[row] : row;
        }
        args->out[i] = (uint32_t)row;
    }
}

/* ---- Bitmaps are sent as one byte for each row, which holds bits of up to 8 bitmaps --------- */

typedef struct mgi_flags_args {
    uint64_t count; /* Of groups of 8 rows to pack, or of 32 to unpack. */
    uint64_t rows;
    uint64_t *flags;
    uint32_t bitmap_count;
    mgi_bits_t bitmaps[8];
} mgi_flags_args_t;

#define MGI_LOW_BITS UINT64_C(0x0101010101010101)

/* The bits of rows `first` to `first` + 7; those from `rows` on are unspecified. */
MGI_WORK uint32_t mgi_eight_bits(mgi_bits_t bits, uint64_t first, uint64_t rows)
{
    if (!bits.data)
        return 0xff;
    const uint64_t at = bits.offset + first;
    uint32_t both = mgi_load(uint8_t, bits.data + at / 8);
    if (at % 8 && (at / 8 + 1) * 8 < bits.offset + rows)
        both |= (uint32_t)mgi_load(uint8_t, bits.data + at / 8 + 1) << 8;
    return both >> at % 8 & 0xff;
}

MGI_WORK void mgi_pack_flags_work(const mgi_flags_args_t *args, mgi_range_t range)
{
    MGI_EACH_INDEX (i, range) {
        uint64_t flags = 0;
        for (uint32_t bit = 0; bit < args->bitmap_count; bit++) {
            const uint64_t apart =
                mgi_eight_bits(args->bitmaps[bit], i * 8, args->rows) * MGI_LOW_BITS &
                UINT64_C(0x8040201008040201);
            flags |= ((apart + 0x7f * MGI_LOW_BITS) >> 7 & MGI_LOW_BITS) << bit;
        }
        args->flags[i] = flags;
    }
}

MGI_WORK void mgi_unpack_flags_work(const mgi_flags_args_t *args, mgi_range_t range)
{
    MGI_EACH_INDEX (i, range) {
        uint64_t flags[4];
        MGI_EACH_WORD (w, 4)
            flags[w] =
                i * 32 + w * 8 < args->rows ? mgi_load(uint64_t, args->flags + i * 4 + w) : 0;
        const uint64_t left = args->rows - i * 32;
        for (uint32_t bit = 0; bit < args->bitmap_count; bit++) {
            uint64_t word = 0;
            MGI_EACH_WORD (w, 4)
                word |=
                    (flags[w] >> bit & MGI_LOW_BITS) * UINT64_C(0x0102040810204080) >> 56 << w * 8;
            mgi_integer_put((char *)args->bitmaps[bit].data, 4, i,
                            left < 32 ? word & ((UINT64_C(1) << left) - 1) : word);
        }
    }
}

/* Counts the set bits of aligned bitmaps of equal length. `count` is in 64-bit words. */
typedef struct mgi_count_bits_args {
    uint64_t count, rows;
    uint64_t *totals;
    uint32_t bitmap_count;
    const uint64_t *bitmaps[MGI_TAKE_COLUMNS];
} mgi_count_bits_args_t;

MGI_WORK void mgi_count_bits_work(const mgi_count_bits_args_t *args, mgi_range_t range)
{
    for (uint32_t bitmap = 0; bitmap < args->bitmap_count; bitmap++) {
        uint64_t total = 0;
        MGI_EACH_INDEX (i, range) {
            const uint64_t left = args->rows - i * 64;
            const uint64_t word = mgi_load(uint64_t, args->bitmaps[bitmap] + i);
            total += mgi_count_ones(left < 64 ? word & ((UINT64_C(1) << left) - 1) : word);
        }
        mgi_reduce_add(args->totals + bitmap, total);
    }
}

#endif
