/* Writing values to output columns. */
#ifndef MGI_OPS_WORK_OUTPUT_H
#define MGI_OPS_WORK_OUTPUT_H

#include "ops/work/group.h"
#include "ops/work/route.h"

#include <math.h>

/* 10^38, the least that a decimal128 cannot hold. */
#define MGI_DECIMAL_LIMIT_HIGH UINT64_C(0x4b3b4ca85a86c47a)
#define MGI_DECIMAL_LIMIT_LOW UINT64_C(0x098a224000000000)

typedef struct mgi_value {
    uint64_t low, high; /* Of a string: its length and address. */
    bool is_null;
} mgi_value_t;

MGI_WORK bool mgi_field_has_two_words(mgi_field_t field)
{
    return field.kind >= MGI_VALUE_WIDE;
}

MGI_WORK mgi_value_t mgi_field_value(const mgi_job_t *job, const mgi_row_t *row, mgi_field_t field)
{
    mgi_value_t value = {mgi_row_word(job, row, field.word) >> field.shift, 0,
                         mgi_row_is_null(job, row, field)};
    if (mgi_field_has_two_words(field))
        value.high = mgi_row_word(job, row, field.word + 1U) +
                     (field.kind == MGI_VALUE_TEXT ? mgi_row_base(row) : 0);
    return value;
}

/* Gives whether the sum is negative, and puts its size in `words`. */
MGI_WORK bool mgi_sum_size(const uint64_t *sum, mgi_field_t field, uint64_t *words)
{
    const uint64_t top = field.kind == MGI_VALUE_WIDE     ? sum[2]
                         : field.kind == MGI_VALUE_SIGNED ? mgi_sign_of(sum[1])
                                                          : 0;
    const uint64_t flip = mgi_sign_of(top);
    words[0] = (sum[0] ^ flip) - flip;
    words[1] = (sum[1] ^ flip) + (flip && !sum[0]);
    words[2] = (top ^ flip) + (flip && !sum[0] && !sum[1]);
    return flip != 0;
}

/* The output's field is that of the accumulator's input, at the accumulator's word. */
MGI_WORK mgi_value_t mgi_aggregate_value(const mgi_job_t *job, const mgi_output_t *output,
                                         const uint64_t *group)
{
    const mgi_field_t field = output->field;
    const uint64_t *words = group + field.word;
    const uint64_t count = output->count_word == MGI_NO_WORD ? 1 : group[output->count_word];
    mgi_value_t value = {words[0], 0, count == 0};
    if (output->from >= MGI_FROM_MAXIMUM) {
        const uint64_t flip = output->from == MGI_FROM_MINIMUM ? UINT64_MAX : 0;
        value.low = mgi_value_of_rank(words[0] ^ flip, field);
        value.high = field.kind == MGI_VALUE_WIDE ? words[1] ^ flip ^ MGI_SIGN_BIT : 0;
        return value;
    }
    double mean = mgi_double_of(words[0], 64);
    if (field.kind != MGI_VALUE_FLOAT) {
        uint64_t sum[3] = {words[0], words[1], field.kind == MGI_VALUE_WIDE ? words[2] : 0},
                 size[3];
        mgi_sum_read(sum);
        const double sign = mgi_sum_size(sum, field, size) ? -1 : 1;
        if (output->from == MGI_FROM_MEAN)
            mean = sign * (((double)size[2] * 0x1p64 + (double)size[1]) * 0x1p64 + (double)size[0]);
        value.high = sum[1];
        if (output->from == MGI_FROM_SUM && field.kind == MGI_VALUE_WIDE &&
            (size[2] || size[1] > MGI_DECIMAL_LIMIT_HIGH ||
             (size[1] == MGI_DECIMAL_LIMIT_HIGH && size[0] >= MGI_DECIMAL_LIMIT_LOW)))
            mgi_job_report(job, MGI_TROUBLE_OVERFLOW,
                           (uint32_t)(output - MGI_JOB_PART(job, const mgi_output_t, outputs)));
    }
    if (output->from == MGI_FROM_MEAN && count) {
        mean /= (double)count;
        MGI_NO_UNROLL
        for (int i = 0; i != output->scale; i += output->scale < 0 ? -1 : 1)
            mean = output->scale < 0 ? mean * 10 : mean / 10;
        memcpy(&value.low, &mean, sizeof(mean));
    }
    return value;
}

/* Of a value in the output; 128 for a string. */
MGI_INLINE uint32_t mgi_output_bits(const mgi_output_t *output)
{
    if (output->from == MGI_FROM_SUM || output->from == MGI_FROM_MEAN)
        return output->from == MGI_FROM_SUM && output->field.kind != MGI_VALUE_FLOAT ? 128 : 64;
    return output->field.kind >= MGI_VALUE_WIDE ? 128 : output->field.bits;
}

MGI_WORK void mgi_output_store(const mgi_output_t *output, uint64_t position, mgi_value_t value)
{
    const uint32_t bits = mgi_output_bits(output);
    if (value.is_null)
        mgi_bit_flip(output->validity, position);
    if (bits == 64) {
        ((uint64_t *)output->values)[position] = value.low;
    } else if (bits == 32) {
        ((uint32_t *)output->values)[position] = (uint32_t)value.low;
    } else if (bits == 128) {
        ((uint64_t *)output->values)[2 * position] = value.low;
        ((uint64_t *)output->values)[2 * position + 1] = value.high;
    } else if (bits == 16) {
        ((uint16_t *)output->values)[position] = (uint16_t)value.low;
    } else if (bits == 8) {
        ((uint8_t *)output->values)[position] = (uint8_t)value.low;
    } else if (value.low & 1) {
        mgi_bit_flip((uint32_t *)output->values, position);
    }
}

/* `match` is the tail of a build row, or NULL. */
MGI_WORK mgi_value_t mgi_output_value(const mgi_job_t *job, const mgi_output_t *output,
                                      const mgi_row_t *row, const uint64_t *match)
{
    mgi_value_t value = {0, 0, true};
    if (output->from == MGI_FROM_ROW || (output->from == MGI_FROM_ROW_IF_MATCHED && match)) {
        value = mgi_field_value(job, row, output->field);
    } else if (output->from == MGI_FROM_MATCH && match) {
        const struct mgi_row built = {match + 1 - job->form.key_texts, 0};
        value = mgi_field_value(job, &built, output->field);
    } else if (output->from == MGI_FROM_PARTITION) {
        value.low =
            job->course > MGI_COURSE_EVENLY ? mgi_row_partition(job, row) : (uint32_t)job->endpoint;
        value.is_null = false;
    } else if (output->from >= MGI_FROM_SUM) {
        value = mgi_aggregate_value(job, output, row->words);
    }
    return value;
}

/*
 * Writes one value, if the thread `has` a row; on a GPU the whole warp calls it. A row's string
 * goes to the arena, since its ring will be used again. With no arena, strings are in a table.
 */
MGI_WORK void mgi_output_write(const mgi_job_t *job, const mgi_output_t *output,
                               const mgi_row_t *row, const uint64_t *match, uint64_t position,
                               bool has)
{
    mgi_value_t value = {0, 0, false};
    if (has)
        value = mgi_output_value(job, output, row, match);
    if (output->field.kind == MGI_VALUE_TEXT && job->arena && output->from != MGI_FROM_MATCH) {
        const uint64_t at =
            value.low ? mgi_word_take(&job->counters->arena_bytes, mgi_padded(value.low)) : 0;
        const uint64_t copy = (uintptr_t)job->arena + at;
        mgi_copy_together((char *)copy, (const char *)value.high,
                          at + value.low <= job->arena_bytes ? value.low : 0);
        value.high = copy;
    }
    if (has && position < job->row_capacity)
        mgi_output_store(output, position, value);
}

/* Looks a probe row up. Gives whether it is put out, with `*match` first. */
MGI_WORK bool mgi_probe_begins(const mgi_job_t *job, const mgi_row_t *row, uint64_t hash,
                               const uint64_t **match)
{
    *match = NULL;
    if (!mgi_row_has_null_key(job, row))
        *match = mgi_table_find(job, &job->table, row, hash);
    return job->join_kind == MGI_JOIN_LEFT || !*match == (job->join_kind == MGI_JOIN_ANTI);
}

/* Gives whether it is put out once more. */
MGI_WORK bool mgi_probe_goes_on(const mgi_job_t *job, const uint64_t **match)
{
    if (!job->duplicates || !*match)
        return false;
    *match = (const uint64_t *)**match;
    return *match != NULL;
}

#endif
