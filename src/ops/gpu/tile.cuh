/*
 * Tiles of plain rows, whose fields fill a word each and are neither NULL nor strings.
 *
 * A thread holds N rows in registers, of which the bits of `has` are real. Each step is taken for
 * all N before the next, so that their loads and atomics overlap and the job is read once. The
 * results are those of the code in ops/work, which handles one row of any form.
 */
#ifndef MGI_OPS_GPU_TILE_CUH
#define MGI_OPS_GPU_TILE_CUH

#include "ops/work/depart.h"

#include <mgi/device.cuh>

namespace mgi::ops
{

using detail::lane;
using detail::whole_warp;

/* The block's copy. */
MGI_WORK mgi_job_t *own_job()
{
    extern __shared__ uint4 mgi_dynamic_shared[];
    return reinterpret_cast<mgi_job_t *>(mgi_dynamic_shared);
}

template <int Words>
struct alignas(16) PlainRow {
    uint64_t words[Words];

    /* An index that is not a constant would move the row out of its registers. */
    MGI_WORK uint64_t word(uint32_t index) const
    {
        uint64_t found = words[0];
#pragma unroll
        for (uint32_t i = 1; i < Words; i++)
            found = index == i ? words[i] : found;
        return found;
    }

    MGI_WORK uint64_t value(mgi_field_t field) const
    {
        const uint64_t found = word(field.word);
        const bool extends = field.bits == 32 && field.kind == MGI_VALUE_SIGNED;
        return extends ? uint64_t(int64_t(int32_t(found))) : found;
    }

    MGI_WORK uint64_t hash() const
    {
        return mgi_hash(words[0]);
    }
};

template <int N, class Visit>
MGI_WORK void each(Visit visit)
{
#pragma unroll
    for (int i = 0; i < N; i++)
        visit(i);
}

template <int N, class Visit>
MGI_WORK void each(uint32_t has, Visit visit)
{
    each<N>([&](int i) {
        if (has >> i & 1)
            visit(i);
    });
}

/* A thread's rows are 32 apart, so their bits have the same place in bytes that are 4 apart. */
template <int N>
MGI_WORK uint32_t bits_of_tile(const void *bitmap, uint64_t first, uint32_t has)
{
    const uint8_t *bytes = static_cast<const uint8_t *>(bitmap) + first / 8;
    uint32_t found[N] = {}, bits = 0;
    each<N>(has, [&](int i) { found[i] = __ldg(bytes + 4 * i); });
    each<N>([&](int i) { bits |= (found[i] >> first % 8 & 1) << i; });
    return bits;
}

/* It only starts the loads, so they are in flight while the block signals its peers. */
template <int N, int Words>
MGI_WORK uint32_t load_tile(const mgi_job_t *job, uint64_t index, uint32_t has,
                            PlainRow<Words> *rows)
{
    if (job->filter.values) {
        has &= bits_of_tile<N>(job->filter.values, job->filter.offset + index, has);
        if (job->filter.validity)
            has &= bits_of_tile<N>(job->filter.validity, job->filter.offset + index, has);
    }
    each<N>([&](int i) { rows[i] = {}; });
    each<Words>([&](uint32_t word) {
        const mgi_piece_t &piece = MGI_JOB_PART(job, const mgi_piece_t, pieces)[word];
        if (word >= job->plain_words)
            return;
        const uint64_t first = piece.offset + index;
        const auto *wide = static_cast<const uint64_t *>(piece.values) + first;
        const auto *narrow = static_cast<const uint32_t *>(piece.values) + first;
        if (piece.bits == 64)
            each<N>(has, [&](int i) { rows[i].words[word] = __ldcs(wide + i * 32); });
        else
            each<N>(has, [&](int i) { rows[i].words[word] = __ldcs(narrow + i * 32); });
    });
    return has;
}

MGI_APART int endpoint_of(const mgi_job_t *job, uint32_t partition)
{
    return mgi_partition_owner(job, partition);
}

/* Sets `to` for every row, real or not. */
template <int N, class Row>
MGI_WORK void route_to_partitions(const mgi_job_t *job, const Row *rows, uint32_t has,
                                  uint64_t index, int *to)
{
    const uint32_t course = job->course, partitions = job->partitions;
    if (course == MGI_COURSE_EVENLY) {
        each<N>([&](int i) { to[i] = mgi_route_evenly(job, index + i * 32); });
        return;
    }
    uint64_t keys[N] = {};
#pragma unroll 1
    for (uint32_t k = 0; k < job->key_count; k++) {
        const mgi_field_t key = job->keys[k];
        if (course == MGI_COURSE_BY_COLUMN)
            each<N>([&](int i) { keys[i] = rows[i].value(key); });
        else if (key.kind == MGI_VALUE_FLOAT)
            each<N>([&](int i) {
                keys[i] = mgi_hash_more(keys[i], mgi_float_key(rows[i].word(key.word), key.bits));
            });
        else
            each<N>([&](int i) { keys[i] = mgi_hash_more(keys[i], rows[i].value(key)); });
    }
    if (course == MGI_COURSE_BY_HASH)
        each<N>([&](int i) { to[i] = int(mgi_hash_pick(keys[i], partitions)); });
    else
        each<N>([&](int i) { to[i] = int(mgi_partition_check(job, has >> i & 1 ? keys[i] : 0)); });
    if (partitions != job->group_size)
        each<N>([&](int i) { to[i] = endpoint_of(job, uint32_t(to[i])); });
}

template <int N>
MGI_WORK void route_to_tables(const mgi_job_t *job, const uint64_t *hashes, int *to)
{
    const uint32_t size = job->group_size;
    each<N>([&](int i) { to[i] = int(mgi_hash_pick(hashes[i], size)); });
    if (job->has_hot_keys)
        each<N>([&](int i) { to[i] = mgi_key_is_hot(job, hashes[i]) ? job->if_hot : to[i]; });
}

/* Gives the real rows their destinations, and the others MGI_NOWHERE. */
template <int N, class Row>
MGI_WORK void route_tile(const mgi_job_t *job, bool has_keys, const Row *rows, uint32_t has,
                         const uint64_t *hashes, uint64_t index, int *to)
{
    if (job->stays || job->course == MGI_COURSE_TO_ENDPOINT)
        each<N>([&](int i) { to[i] = job->stays ? job->endpoint : job->target; });
    else if (has_keys)
        route_to_tables<N>(job, hashes, to);
    else
        route_to_partitions<N>(job, rows, has, index, to);
    each<N>([&](int i) { to[i] = has >> i & 1 ? to[i] : MGI_NOWHERE; });
}

/* Only each thread's first row is offered to the sample of keys. */
template <int N>
MGI_WORK void survey_tile(const mgi_job_t *job, uint32_t has, const uint64_t *hashes,
                          uint64_t index, const int *to)
{
    mgi_share_t *shares = MGI_JOB_PART(job, mgi_share_t, tallies);
    const uint32_t size = job->group_size;
    uint32_t carries = 0;
    const auto halves = [&](int i) {
        return reinterpret_cast<uint32_t *>(&shares[min(uint32_t(to[i]), size)].rows);
    };
    each<N>(has, [&](int i) { carries |= uint32_t(atomicAdd(halves(i), 1) == UINT32_MAX) << i; });
    if (carries)
        each<N>(carries, [&](int i) { atomicAdd(halves(i) + 1, 1); });
    if (!job->sketch_at)
        return;
    mgi_key_sketch_t *sketch = MGI_JOB_PART(job, mgi_key_sketch_t, sketch);
    each<N>(has, [&](int i) { mgi_sketch_count(sketch, hashes[i]); });
    if (has & 1)
        mgi_sketch_sample(sketch, hashes[0], index);
}

/* One atomic finds room for a warp's rows, and neighbouring threads get neighbouring positions. */
template <int N>
struct Room {
    uint64_t first = 0;
    uint32_t places[N], count = 0;

    MGI_WORK Room(const mgi_job_t *job, uint32_t has)
    {
        each<N>([&](int i) {
            const uint32_t others = __ballot_sync(whole_warp, has >> i & 1);
            places[i] = count + __popc(others & ((1U << lane()) - 1));
            count += __popc(others);
        });
        if (lane() == 0)
            first = mgi_word_take(&job->counters->rows, count);
        first = __shfl_sync(whole_warp, first, 0);
    }
};

template <int N, class Value>
MGI_WORK void store_column(const mgi_output_t &output, const Room<N> &room, uint32_t has,
                           Value value)
{
    uint64_t *wide = static_cast<uint64_t *>(output.values) + room.first;
    uint32_t *narrow = static_cast<uint32_t *>(output.values) + room.first;
    if (output.field.bits == 64)
        each<N>(has, [&](int i) { __stcs(wide + room.places[i], value(i)); });
    else
        each<N>(has, [&](int i) { __stcs(narrow + room.places[i], uint32_t(value(i))); });
}

/* The outputs have 32 or 64 bits, and are from a row or its match. The whole warp calls it. */
template <int N, bool joins, class Row>
MGI_WORK void put_tile_out(const mgi_job_t *job, const Row *rows, uint64_t *const *matches,
                           uint32_t has)
{
    const Room<N> room(job, has);
    const uint32_t columns = room.first + room.count <= job->row_capacity ? job->output_count : 0;
#pragma unroll 1
    for (uint32_t column = 0; column < columns; column++) {
        const mgi_output_t &output = MGI_JOB_PART(job, const mgi_output_t, outputs)[column];
        const uint32_t word = output.field.word;
        if (joins && output.from == MGI_FROM_MATCH) {
            uint64_t values[N];
            each<N>(has, [&](int i) { values[i] = matches[i] ? __ldg(matches[i] + word) : 0; });
            store_column<N>(output, room, has, [&](int i) { return values[i]; });
        } else {
            store_column<N>(output, room, has, [&](int i) { return rows[i].word(word); });
        }
        if (joins && output.from != MGI_FROM_ROW && output.validity)
            each<N>(has, [&](int i) {
                if (!matches[i])
                    mgi_bit_flip(output.validity, room.first + room.places[i]);
            });
    }
}

} // namespace mgi::ops

#endif
