/* Rows: their values, strings and hashes, and packing them as records. */
#ifndef MGI_OPS_WORK_ROW_H
#define MGI_OPS_WORK_ROW_H

#include "ops/work/source.h"

#include <mgi/batch.h>
#include <mgi/hash.h>

typedef struct mgi_row {
    const uint64_t *words; /* On a GPU, NULL for a row that is still in its columns... */
    uint64_t base;         /* ...at this index. Otherwise what its strings' places count from. */
} mgi_row_t;

#ifdef __CUDACC__

MGI_APART uint64_t mgi_job_read_apart(const mgi_job_t *job, uint64_t index, uint32_t word)
{
    __builtin_assume(__isShared(job));
    return mgi_job_read(job, index, word);
}

#else
#define mgi_job_read_apart mgi_job_read
#endif

MGI_WORK uint64_t mgi_row_word(const mgi_job_t *job, const mgi_row_t *row, uint32_t word)
{
    return row->words ? row->words[word] : mgi_job_read_apart(job, row->base, word);
}

MGI_WORK uint64_t mgi_row_base(const mgi_row_t *row)
{
    return row->words ? row->base : 0;
}

MGI_WORK mgi_row_t mgi_record_row(const void *record)
{
    const mgi_row_t row = {(const uint64_t *)record, (uintptr_t)record};
    return row;
}

/* The word that is 0 if a slot is empty. For that of the key 0, it is in the next. */
MGI_WORK const uint64_t *mgi_slot_mark(const mgi_hash_table_t *table, uint64_t index)
{
    return table->slots + (index + (index == table->capacity)) * table->stride;
}

MGI_WORK mgi_row_t mgi_slot_row(const mgi_job_t *job, uint64_t index)
{
    const mgi_row_t row = {
        job->input.slots + index * job->input.stride + mgi_form_guard_words(job->form), 0};
    return row;
}

/* Finds row `index` of the job's source. Gives false if there is none, or the filter drops it. */
MGI_WORK bool mgi_job_fetch(const mgi_job_t *job, uint64_t index, mgi_row_t *row)
{
    const mgi_hash_table_t *input = &job->input;
    row->words = NULL;
    row->base = index;
    if (job->source == MGI_SOURCE_COLUMNS)
        return mgi_job_selects(job, index);
    if (job->source == MGI_SOURCE_RECORDS) {
        *row = mgi_record_row((const void *)input->slots[index]);
        return true;
    }
    if (job->source == MGI_SOURCE_ROWS) {
        row->words = input->slots + index * input->stride;
        row->base = 0;
        return true;
    }
    *row = mgi_slot_row(job, index);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a table with no slots has no rows
    return *mgi_slot_mark(input, index) != 0;
}

MGI_WORK mgi_span_t mgi_row_text(const mgi_job_t *job, const mgi_row_t *row, uint32_t word)
{
    const mgi_span_t text = {(const void *)(mgi_row_base(row) + mgi_row_word(job, row, word + 1)),
                             mgi_row_word(job, row, word)};
    return text;
}

MGI_WORK bool mgi_row_is_null(const mgi_job_t *job, const mgi_row_t *row, mgi_field_t field)
{
    return field.null_word != MGI_NO_WORD &&
           mgi_row_word(job, row, field.null_word) >> field.null_shift & 1;
}

/* A field's first word, extended to 64 bits. */
MGI_WORK uint64_t mgi_row_value(const mgi_job_t *job, const mgi_row_t *row, mgi_field_t field)
{
    const uint32_t spare = 64U - field.bits;
    const uint64_t top = mgi_row_word(job, row, field.word) << (spare - field.shift);
    return field.kind == MGI_VALUE_SIGNED ? (uint64_t)((int64_t)top >> spare) : top >> spare;
}

/* Maps a value of one word to an unsigned number, keeping its order. */
MGI_WORK uint64_t mgi_value_rank(uint64_t value, mgi_field_t field)
{
    if (field.kind != MGI_VALUE_FLOAT)
        return field.kind == MGI_VALUE_SIGNED ? value ^ MGI_SIGN_BIT : value;
    const uint64_t top = mgi_float_key(value, field.bits) << (64 - field.bits);
    return top & MGI_SIGN_BIT ? ~top : top | MGI_SIGN_BIT;
}

MGI_WORK uint64_t mgi_value_of_rank(uint64_t rank, mgi_field_t field)
{
    if (field.kind != MGI_VALUE_FLOAT)
        return field.kind == MGI_VALUE_SIGNED ? rank ^ MGI_SIGN_BIT : rank;
    return (rank & MGI_SIGN_BIT ? rank ^ MGI_SIGN_BIT : ~rank) >> (64 - field.bits);
}

MGI_WORK int mgi_order_of(uint64_t one, uint64_t other)
{
    return (one > other) - (one < other);
}

MGI_WORK int mgi_text_order(mgi_span_t one, mgi_span_t other)
{
    const size_t common = one.bytes < other.bytes ? one.bytes : other.bytes;
    const uint8_t *left = (const uint8_t *)one.data, *right = (const uint8_t *)other.data;
    MGI_NO_UNROLL
    for (size_t i = 0; i < common; i++) {
        if (left[i] != right[i])
            return mgi_order_of(left[i], right[i]);
    }
    return mgi_order_of(one.bytes, other.bytes);
}

MGI_WORK bool mgi_form_is_text(mgi_form_t form, uint32_t word)
{
    return word >= form.values || (word >= form.key_values && word < form.key_texts);
}

/* Of the key sections. */
MGI_WORK uint64_t mgi_row_hash(const mgi_job_t *job, const mgi_row_t *row)
{
    uint64_t hash = 0;
    MGI_NO_UNROLL
    for (uint32_t word = 0; word < job->form.key_values; word++)
        hash = mgi_hash_more(hash, mgi_row_word(job, row, word));
    MGI_NO_UNROLL
    for (uint32_t word = job->form.key_values; word < job->form.key_texts; word += 2) {
        const mgi_span_t text = mgi_row_text(job, row, word);
        hash = mgi_hash_more(hash, mgi_hash_bytes(text.data, text.bytes));
    }
    return hash;
}

/* What its strings add to a record. */
MGI_WORK uint64_t mgi_row_text_bytes(const mgi_job_t *job, const mgi_row_t *row)
{
    const mgi_form_t form = job->form;
    uint64_t bytes = 0;
    MGI_NO_UNROLL
    for (uint32_t word = form.key_values; word < form.key_texts; word += 2)
        bytes += mgi_padded(mgi_row_word(job, row, word));
    MGI_NO_UNROLL
    for (uint32_t word = form.values; word < form.words; word += 2)
        bytes += mgi_padded(mgi_row_word(job, row, word));
    return bytes;
}

MGI_WORK uint64_t mgi_record_bytes(const mgi_job_t *job, const mgi_row_t *row)
{
    return job->row_bytes ? job->row_bytes : job->form.words * 8U + mgi_row_text_bytes(job, row);
}

/* Writes the words and then the strings, if it is `wanted`. On a GPU the whole warp calls it. */
MGI_WORK void mgi_row_pack(const mgi_job_t *job, const mgi_row_t *row, uint64_t *into, bool wanted)
{
    uint64_t end = job->form.words * 8U;
    MGI_NO_UNROLL
    for (uint32_t word = 0; word < job->form.words; word++) {
        const uint64_t value = wanted ? mgi_row_word(job, row, word) : 0;
        if (wanted)
            into[word] = value;
        if (!mgi_form_is_text(job->form, word))
            continue;
        word++;
        const uint64_t from = value ? mgi_row_base(row) + mgi_row_word(job, row, word) : 0;
        if (wanted)
            into[word] = end;
#ifndef __CUDACC__
        /* The heap's old contents must not travel. */
        if (value % 8)
            into[(end + value) / 8] = 0;
#endif
        mgi_copy_together((char *)((uintptr_t)into + end), (const char *)from, value);
        end += mgi_padded(value);
    }
}

#endif
