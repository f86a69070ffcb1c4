/*
 * Accumulators: the few operations that all aggregates are made of. Each keeps some words in a
 * group's slot, which start as zeros. It outputs a state, which a later accumulator can merge.
 */
#ifndef MGI_OPS_KERNELS_ACCUMULATE_H
#define MGI_OPS_KERNELS_ACCUMULATE_H

#include "ops/kernels/values.h"

typedef enum mgi_operation {
    MGI_OPERATION_COUNT,
    MGI_OPERATION_SUM, /* Of integers, in 1 to 3 words. See also mgi_sum_is_split(). */
    MGI_OPERATION_SUM_REAL,
    MGI_OPERATION_EXTREME,  /* The highest sort key; for a minimum, keys are inverted. */
    MGI_OPERATION_BEST_ROW, /* 1 + the row with the highest or lowest value, of any type. */
    MGI_OPERATION_MOMENTS   /* Its state is a count, a mean, and a sum of squared deviations. */
} mgi_operation_t;

typedef struct mgi_accumulator {
    mgi_values_t input;
    char *states;
    uint8_t *state_validity;
    uint32_t at;   /* Its first word in a slot. */
    uint32_t seen; /* A word that is 0 until a value is added; 0 if there are no NULLs. */
    uint8_t operation, words, state_width;
    bool is_minimum, sets_seen;
    bool merges;  /* The input is a state. */
    bool is_copy; /* An earlier accumulator updates these words. */
} mgi_accumulator_t;

typedef struct mgi_state {
    uint64_t words[3];
} mgi_state_t;

MGI_WORK uint64_t mgi_sign_of(uint64_t word)
{
    return (uint64_t)((int64_t)word >> 63);
}

/*
 * A sum of 64-bit values has a word for their signed low halves, and one for the rest, in units of
 * 2^32. Neither can overflow within a table, so no thread has to wait for a carry.
 */
MGI_WORK bool mgi_sum_is_split(const mgi_accumulator_t *it)
{
    return it->words == 2 && it->input.width == 8;
}

MGI_WORK void mgi_split_sum_add(uint64_t *sum, uint64_t low, uint64_t high, bool shared)
{
    const uint64_t rest = (high << 32 | low >> 32) + (low >> 31 & 1);
    mgi_add(sum, (uint64_t)(int32_t)low, shared);
    if (!MGI_ON_GPU || rest)
        mgi_add(sum + 1, rest, shared);
}

/* In a sum that is not split, the lowest word is signed, so a sum near zero never carries. */
MGI_WORK void mgi_sum_add(uint64_t *sum, uint32_t words, mgi_state_t value, bool shared)
{
    const bool carry = mgi_add_carry(sum, value.words[0], MGI_SIGN_BIT, shared);
    const uint64_t high = value.words[1] + carry;
    uint64_t top = value.words[2] + (carry && !high);
    if (words > 1 && high)
        top += mgi_add_carry(sum + 1, high, 0, shared);
    if (words > 2 && top)
        mgi_add(sum + 2, top, shared);
}

MGI_WORK void mgi_best_row_add(uint64_t *best, const mgi_accumulator_t *it, uint64_t row,
                               bool shared)
{
    MGI_NO_UNROLL
    for (uint64_t known = mgi_load_word(best, shared), old;; known = old) {
        const int order = known ? mgi_value_order(&it->input, row, &it->input, known - 1) : 0;
        if ((known && (it->is_minimum ? order >= 0 : order <= 0)) ||
            (old = mgi_compare_swap(best, known, row + 1, shared)) == known)
            return;
    }
}

/*
 * The slot sums deviations from the first mean that it received, which keeps them small. That
 * origin is stored inverted, so only a NaN can be mistaken for unset.
 */
MGI_WORK void mgi_moments_add(uint64_t *words, mgi_state_t moments, bool shared)
{
    uint64_t origin = mgi_load_word(words, shared);
    if (!origin)
        origin = mgi_compare_swap(words, 0, ~moments.words[1], shared);
    const double mean = mgi_real_of_bits(moments.words[1]), count = (double)moments.words[0];
    const double distance = mean - (origin ? mgi_real_of_bits(~origin) : mean);
    mgi_add(words + 1, moments.words[0], shared);
    mgi_add_real(words + 2, count * distance, shared);
    mgi_add_real(words + 3, mgi_real_of_bits(moments.words[2]) + count * distance * distance,
                 shared);
}

/* The state of one row, whose input starts with the word `first`. */
MGI_WORK mgi_state_t mgi_state_of_row(uint32_t operation, const mgi_accumulator_t *it, uint64_t row,
                                      uint64_t first)
{
    const mgi_values_t *input = &it->input;
    mgi_state_t state = {{first, 0, 0}};
    if (operation == MGI_OPERATION_SUM || (operation == MGI_OPERATION_MOMENTS && it->merges)) {
        const bool is_signed = input->class_of == MGI_CLASS_SIGNED;
        state.words[1] = input->width > 8 ? mgi_word_at(input, row, 1)
                         : is_signed      ? mgi_sign_of(first)
                                          : 0;
        state.words[2] =
            input->width > 16 ? mgi_word_at(input, row, 2) : mgi_sign_of(state.words[1]);
    } else if (operation == MGI_OPERATION_SUM_REAL) {
        state.words[0] = mgi_bits_of_real(mgi_real_of_float(first, input->width));
    } else if (operation == MGI_OPERATION_EXTREME && !it->merges) {
        state.words[0] = mgi_sort_key_of(first, input->class_of, input->width);
        state.words[0] = it->is_minimum ? ~state.words[0] : state.words[0];
    } else if (operation == MGI_OPERATION_BEST_ROW) {
        state.words[0] = row;
    } else if (operation == MGI_OPERATION_MOMENTS) {
        state.words[0] = 1;
        state.words[1] = mgi_bits_of_real(mgi_real_at(input, row));
    }
    return state;
}

MGI_WORK void mgi_state_add(uint32_t operation, const mgi_accumulator_t *it, uint64_t *slot,
                            mgi_state_t state, bool shared)
{
    uint64_t *words = slot + it->at;
    if (operation == MGI_OPERATION_COUNT || (operation == MGI_OPERATION_SUM && it->words == 1))
        mgi_add(words, state.words[0], shared);
    else if (operation == MGI_OPERATION_SUM && mgi_sum_is_split(it))
        mgi_split_sum_add(words, state.words[0], state.words[1], shared);
    else if (operation == MGI_OPERATION_SUM)
        mgi_sum_add(words, it->words, state, shared);
    else if (operation == MGI_OPERATION_SUM_REAL)
        mgi_add_real(words, mgi_real_of_bits(state.words[0]), shared);
    else if (operation == MGI_OPERATION_EXTREME)
        mgi_atomic_max(words, state.words[0], shared);
    else if (operation == MGI_OPERATION_BEST_ROW)
        mgi_best_row_add(words, it, state.words[0], shared);
    else
        mgi_moments_add(words, state, shared);
}

/* Reads a slot that no thread updates any more. Returns false if no value was added. */
MGI_WORK bool mgi_state_read(const mgi_accumulator_t *it, const uint64_t *slot, mgi_state_t *state)
{
    const uint64_t *words = slot + it->at, low = words[0];
    state->words[0] = low;
    state->words[1] = state->words[2] = 0;
    if (it->operation == MGI_OPERATION_SUM && it->words == 1) {
        state->words[1] = it->input.class_of == MGI_CLASS_SIGNED ? mgi_sign_of(low) : 0;
    } else if (it->operation == MGI_OPERATION_SUM && mgi_sum_is_split(it)) {
        const uint64_t rest = words[1];
        const uint64_t sign = it->input.class_of == MGI_CLASS_SIGNED ? mgi_sign_of(rest) : 0;
        state->words[0] = low + (rest << 32);
        state->words[1] = (sign << 32 | rest >> 32) + mgi_sign_of(low) + (state->words[0] < low);
    } else if (it->operation == MGI_OPERATION_SUM) {
        const bool borrows = (int64_t)low < 0;
        state->words[1] = words[1] - borrows;
        state->words[2] = it->words > 2 ? words[2] - (borrows && !words[1]) : 0;
    } else if (it->operation == MGI_OPERATION_BEST_ROW) {
        state->words[0] = low - 1;
        return low != 0;
    } else if (it->operation == MGI_OPERATION_MOMENTS) {
        const double sum = mgi_real_of_bits(words[2]), shift = sum / (double)words[1];
        const double squares = mgi_real_of_bits(words[3]) - sum * shift;
        state->words[0] = words[1];
        state->words[1] = mgi_bits_of_real(mgi_real_of_bits(~low) + shift);
        state->words[2] = mgi_bits_of_real(squares < 0 ? 0 : squares);
        return words[1] != 0;
    }
    return !it->seen || slot[it->seen];
}

/* ---- From states to results ----------------------------------------------------------------- */

typedef enum mgi_formula {
    MGI_FORMULA_COUNT,   /* A count that is NULL becomes 0. */
    MGI_FORMULA_DECIMAL, /* A sum of 3 words becomes one of 2, or sets `overflow`. */
    MGI_FORMULA_INT64,   /* A sum of 2 words becomes one of 1, or sets `overflow`. */
    MGI_FORMULA_EXTREME,
    MGI_FORMULA_MEAN,
    MGI_FORMULA_VARIANCE
} mgi_formula_t;

typedef struct mgi_finish_args {
    uint64_t count;
    mgi_values_t states, counts;
    mgi_values_t out; /* Its buffers are written. */
    uint32_t formula;
    bool is_minimum, takes_root, is_sample;
    double unit; /* The divisor for a decimal: 10^scale. */
    uint64_t *overflow;
} mgi_finish_args_t;

/* 10^38 is the smallest value that a decimal128 cannot hold. */
MGI_WORK bool mgi_sum_overflows(const mgi_values_t *sums, uint64_t row)
{
    const uint64_t limit_high = UINT64_C(0x4b3b4ca85a86c47a),
                   limit_low = UINT64_C(0x98a224000000000);
    const uint64_t top = mgi_word_at(sums, row, 2), flip = mgi_sign_of(top);
    const uint64_t low = mgi_word_at(sums, row, 0) ^ flip, high = mgi_word_at(sums, row, 1) ^ flip;
    return top != flip || high > limit_high || (high == limit_high && low >= limit_low + flip);
}

/* Returns false if the result is NULL. */
MGI_WORK bool mgi_finish_row(const mgi_finish_args_t *args, uint64_t row, uint64_t *word)
{
    const mgi_values_t *states = &args->states;
    *word = 0;
    if (!mgi_is_set(states->validity, row))
        return args->formula == MGI_FORMULA_COUNT;
    const uint64_t first = mgi_word_at(states, row, 0);
    *word = first;
    if ((args->formula == MGI_FORMULA_DECIMAL && mgi_sum_overflows(states, row)) ||
        (args->formula == MGI_FORMULA_INT64 && mgi_word_at(states, row, 1) != mgi_sign_of(first))) {
        mgi_store_word(args->overflow, 1, false);
    } else if (args->formula == MGI_FORMULA_EXTREME) {
        *word = mgi_value_of_sort_key(args->is_minimum ? ~first : first, args->out.class_of,
                                      args->out.width);
    } else if (args->formula == MGI_FORMULA_MEAN) {
        const double count = (double)mgi_word_at(&args->counts, row, 0);
        *word = mgi_bits_of_real(mgi_real_at(states, row) / count / args->unit);
    } else if (args->formula == MGI_FORMULA_VARIANCE) {
        const uint64_t freedom = first - args->is_sample;
        const double variance = mgi_real_of_bits(mgi_word_at(states, row, 2)) /
                                (double)(freedom + !freedom) / args->unit / args->unit;
        *word = mgi_bits_of_real(args->takes_root ? sqrt(variance) : variance);
        return freedom != 0;
    }
    return true;
}

MGI_WORK void mgi_finish_work(const mgi_finish_args_t *args, mgi_range_t range)
{
    char *out = (char *)args->out.data;
    MGI_EACH_VECTOR (v, range) {
        bool is_valid[MGI_VECTOR], bits[MGI_VECTOR];
        MGI_EACH_ROW (r, v) {
            const uint64_t row = mgi_row(v, r);
            uint64_t word;
            is_valid[r] = mgi_finish_row(args, row, &word);
            bits[r] = word & 1;
            if (args->formula == MGI_FORMULA_DECIMAL) {
                mgi_integer_put(out, 8, 2 * row, word);
                mgi_integer_put(out, 8, 2 * row + 1, mgi_word_at(&args->states, row, 1));
            } else if (args->out.layout == MGI_LAYOUT_FIXED) {
                mgi_integer_put(out, args->out.width, row, word);
            }
        }
        if (args->out.layout == MGI_LAYOUT_BITS)
            mgi_put_bits((uint8_t *)out, v, bits);
        if (args->out.validity.data)
            mgi_put_bits((uint8_t *)args->out.validity.data, v, is_valid);
    }
}

#endif
