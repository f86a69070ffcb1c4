/*
 * Hash tables, for groups and for a join's build side. No key is reserved.
 *
 * A key of one word is claimed by one atomic. A longer one has a guard: its hash, which is claimed
 * as busy and then marked as ready. A slot's *tail* is what follows its key.
 */
#ifndef MGI_OPS_WORK_TABLE_H
#define MGI_OPS_WORK_TABLE_H

#include "ops/work/row.h"

/* A table of groups that needs more has been made too small. */
#define MGI_GROUP_PROBES 256U

/* The high half of the hash has chosen the endpoint, so the low half leads. */
MGI_WORK uint64_t mgi_table_home(const mgi_hash_table_t *table, uint64_t hash, bool in_block)
{
    if (in_block)
        return (uint32_t)hash & (table->segment_slots - 1);
    const uint64_t within = table->segment_slots ? table->segment_slots - 1 : 0;
    const uint64_t leading = table->segment_slots ? hash << 32 : hash << 32 | hash >> 32;
    return (mgi_multiply_high(leading, table->capacity) & ~within) | (hash & within);
}

MGI_WORK uint64_t mgi_table_next(const mgi_hash_table_t *table, uint64_t place)
{
    const uint64_t within = (uint64_t)table->segment_slots - 1;
    const uint64_t next = (place & ~within) | ((place + 1) & within);
    return next == table->capacity ? 0 : next;
}

MGI_WORK void mgi_table_prefetch(const mgi_hash_table_t *table, uint64_t hash)
{
    mgi_prefetch(table->slots + mgi_table_home(table, hash, false) * table->stride);
}

MGI_WORK uint64_t mgi_ready_guard(uint64_t hash)
{
    return hash | 3;
}

MGI_WORK bool mgi_key_equals(const mgi_job_t *job, const mgi_row_t *row, const uint64_t *key)
{
    bool equal = true;
    MGI_NO_UNROLL
    for (uint32_t word = 0; equal && word < job->form.key_texts; word++) {
        equal = key[word] == mgi_row_word(job, row, word);
        if (equal && word >= job->form.key_values) {
            const mgi_span_t text = {(const void *)key[word + 1], key[word]};
            equal = mgi_text_order(text, mgi_row_text(job, row, word++)) == 0;
        }
    }
    return equal;
}

/* Stores words `first` to `end` of a row. Unless it `borrows`, strings are copied to the arena. */
MGI_WORK void mgi_row_store(const mgi_job_t *job, const mgi_row_t *row, uint32_t first,
                            uint32_t end, uint64_t *into, bool borrows)
{
    MGI_NO_UNROLL
    for (uint32_t word = first; word < end; word++) {
        if (!mgi_form_is_text(job->form, word)) {
            *into++ = mgi_row_word(job, row, word);
            continue;
        }
        mgi_span_t text = mgi_row_text(job, row, word++);
        if (!borrows && text.bytes) {
            const uint64_t at = mgi_word_take(&job->counters->arena_bytes, mgi_padded(text.bytes));
            if (at + text.bytes <= job->arena_bytes) {
                mgi_copy_alone(job->arena + at, (const char *)text.data, text.bytes);
                text.data = job->arena + at;
            } else {
                mgi_job_report(job, MGI_TROUBLE_FULL, 0);
                text.bytes = 0;
            }
        }
        *into++ = text.bytes;
        *into++ = (uintptr_t)text.data;
    }
}

typedef enum mgi_entry { MGI_ENTRY_FOUND, MGI_ENTRY_ADDED, MGI_ENTRY_NO_ROOM } mgi_entry_t;

/* Tries one slot for a key with a guard. */
MGI_WORK mgi_entry_t mgi_slot_enter(const mgi_job_t *job, const mgi_row_t *row, uint64_t hash,
                                    uint64_t *slot, bool borrows, bool in_block)
{
    const uint64_t ready = mgi_ready_guard(hash);
    uint64_t seen = mgi_word_peek(slot, in_block);
    if (!seen)
        seen = mgi_word_claim(slot, ready - 1, in_block);
    if (!seen) {
        mgi_row_store(job, row, 0, job->form.key_texts, slot + 1, borrows);
        mgi_word_release(slot, ready, in_block);
        return MGI_ENTRY_ADDED;
    }
    if ((seen | 1) != ready)
        return MGI_ENTRY_NO_ROOM;
    while (mgi_word_acquire(slot, in_block) != ready) {
    }
    return mgi_key_equals(job, row, slot + 1) ? MGI_ENTRY_FOUND : MGI_ENTRY_NO_ROOM;
}

/* Finds or adds the row's key, within `probes` slots. */
MGI_WORK mgi_entry_t mgi_table_enter(const mgi_job_t *job, const mgi_hash_table_t *table,
                                     const mgi_row_t *row, uint64_t hash, uint32_t probes,
                                     bool in_block, uint64_t **tail)
{
    const bool is_short = mgi_form_has_short_key(job->form);
    const uint64_t key = is_short ? mgi_row_word(job, row, 0) : 1;
    /* The slot after that of the key 0 says whether it is there. */
    const uint64_t mark = key ? key : 1;
    uint64_t place = key ? mgi_table_home(table, hash, in_block) : table->capacity + 1;
    MGI_NO_UNROLL
    for (; probes; probes--, place = mgi_table_next(table, place)) {
        uint64_t *slot = table->slots + place * table->stride;
        if (is_short) {
            uint64_t seen = mgi_word_peek(slot, in_block);
            if (!seen)
                seen = mgi_word_claim(slot, mark, in_block);
            *tail = slot + 1 - (key ? 0 : table->stride);
            if (!seen || seen == mark)
                return seen ? MGI_ENTRY_FOUND : MGI_ENTRY_ADDED;
        } else {
            const mgi_entry_t entry =
                mgi_slot_enter(job, row, hash, slot, table->borrows, in_block);
            *tail = slot + 1 + job->form.key_texts;
            if (entry != MGI_ENTRY_NO_ROOM)
                return entry;
        }
    }
    return MGI_ENTRY_NO_ROOM;
}

/* Gives the tail of the row's key, or NULL. The table has a free slot, and nothing is writing it.
 */
MGI_WORK const uint64_t *mgi_table_find(const mgi_job_t *job, const mgi_hash_table_t *table,
                                        const mgi_row_t *row, uint64_t hash)
{
    const bool is_short = mgi_form_has_short_key(job->form);
    const uint64_t wanted = is_short ? mgi_row_word(job, row, 0) : mgi_ready_guard(hash);
    uint64_t place = wanted ? mgi_table_home(table, hash, false) : table->capacity + 1;
    MGI_NO_UNROLL
    for (;; place = mgi_table_next(table, place)) {
        const uint64_t *slot = table->slots + place * table->stride;
        const uint64_t seen = *slot;
        if (!seen)
            return NULL;
        if (!wanted)
            return slot + 1 - table->stride;
        if (seen == wanted && is_short)
            return slot + 1;
        if (seen == wanted && mgi_key_equals(job, row, slot + 1))
            return slot + 1 + job->form.key_texts;
    }
}

/* Adds a tail behind that of a key's first row, and gives it. NULL if there is no room. */
MGI_WORK uint64_t *mgi_table_chain(const mgi_job_t *job, uint64_t *first)
{
    const uint64_t index = mgi_word_take(&job->counters->rows, 1);
    if (index >= job->row_capacity) {
        mgi_job_report(job, MGI_TROUBLE_FULL, 0);
        return NULL;
    }
    uint64_t *tail = job->duplicates + index * (1U + job->form.words - job->form.key_texts);
    *tail = mgi_word_swap(first, (uintptr_t)tail);
    return tail;
}

/* A build row's tail is the address of the next with its key, and then the rest of its words. */
MGI_WORK void mgi_table_build(const mgi_job_t *job, const mgi_row_t *row, uint64_t hash)
{
    const mgi_form_t form = job->form;
    uint64_t *tail = NULL;
    const mgi_entry_t entry =
        mgi_table_enter(job, &job->table, row, hash, UINT32_MAX, false, &tail);
    if (job->join_kind >= MGI_JOIN_SEMI || entry == MGI_ENTRY_NO_ROOM)
        return;
    if (entry == MGI_ENTRY_FOUND)
        tail = mgi_table_chain(job, tail);
    if (tail)
        mgi_row_store(job, row, form.key_texts, form.words, tail + 1, false);
}

#endif
