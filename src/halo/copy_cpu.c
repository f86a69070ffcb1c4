/* Running strided copies on a CPU. */
#include "halo/halo.h"
#include "halo/stores.h"

#include <stdalign.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_SLICES 32U
#define MAX_CACHE_BYTES (UINT64_C(32) << 20) /* The most that one core can expect to use. */

/* Runs from this length are written in whole lines, which are then not fetched first. */
#define LONG_RUN_BYTES 1024U
#define SHORT_RUNS_AHEAD 6
#define STAGED_BYTES 24576U

/* ---- Their order --------------------------------------------------------------------------- */

static const mgi_strided_copy_end_t *field_end(const mgi_strided_copy_t *copy)
{
    return copy->from.base < 0 ? &copy->to : &copy->from;
}

static int by_address(const void *one, const void *other)
{
    const mgi_strided_copy_end_t *a = field_end(one), *b = field_end(other);
    return a->base != b->base ? a->base - b->base
                              : (a->offset > b->offset) - (a->offset < b->offset);
}

/*
 * Segments that touch share cache lines: the ends of a row lie beside those of the next. So strided
 * copies are cut into slices, and the field is gone through once, from its start to its end.
 */
static mgi_status_t interleave(mgi_pool_t *pool, batch_t *batch)
{
    for (uint32_t i = 0, count = batch->copies.count; i < count; i++) {
        mgi_strided_copy_t rest = batch->copies.items[i];
        if (rest.loops < 2)
            continue;
        const uint32_t outer = rest.loops - 1, turns = (rest.counts[outer] - 1) / MAX_SLICES + 1;
        while (rest.counts[outer] > turns) {
            mgi_strided_copy_t slice = rest;
            slice.counts[outer] = turns;
            MGI_TRY(mgi_list_push(pool, &batch->copies, slice));
            rest.counts[outer] -= turns;
            rest.from.offset += turns * (uint64_t)rest.from.strides[outer];
            rest.to.offset += turns * (uint64_t)rest.to.strides[outer];
        }
        batch->copies.items[i] = rest;
    }
    if (batch->copies.count)
        qsort(batch->copies.items, batch->copies.count, sizeof(mgi_strided_copy_t), by_address);
    return MGI_OK;
}

/* An update larger than a quarter of the cache is mostly evicted before the next one. */
mgi_status_t mgi_device_group_plan_copies(mgi_pool_t *pool, device_group_t *device_group)
{
    member_t *member = device_group->members.items[0];
    batch_t *batches[] = {&device_group->pack, &device_group->copy, &member->unpack};
    const long cache_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
    uint64_t bytes = 0;
    EACH_NEIGHBOUR (neighbour, member)
        bytes += neighbour->payload_bytes;
    for (size_t i = 0; i < sizeof(batches) / sizeof(batches[0]); i++) {
        batches[i]->is_cold =
            bytes >
            mgi_min(cache_bytes > 0 ? (uint64_t)cache_bytes : UINT64_MAX, MAX_CACHE_BYTES) / 4;
        MGI_TRY(interleave(pool, batches[i]));
    }
    return MGI_OK;
}

/* ---- Copying ------------------------------------------------------------------------------- */

typedef struct row {
    char *to;
    const char *from;
    int64_t to_stride, from_stride;
    uint32_t count;
} row_t;

/* For runs of `half` to twice as many bytes, with no call. */
static inline __attribute__((always_inline)) void copy_short_runs(row_t row, size_t bytes,
                                                                  size_t half)
{
    for (; row.count--; row.to += row.to_stride, row.from += row.from_stride) {
        memcpy(row.to, row.from, half);
        memcpy(row.to + bytes - half, row.from + bytes - half, half);
    }
}

/* Uses non-temporal stores, and prefetches the next run's source. */
static void stream_long_run(char *to, const char *from, size_t bytes, int64_t from_stride)
{
    size_t at = -(uintptr_t)to % MGI_LINE_BYTES;
    memcpy(to, from, at);
    for (; at + MGI_LINE_BYTES <= bytes; at += MGI_LINE_BYTES) {
        __builtin_prefetch(from + at + from_stride, 0, 2);
        stream_line(to + at, from + at);
    }
    memcpy(to + at, from + at, bytes - at);
}

static void copy_runs(row_t row, size_t bytes, bool is_cold)
{
    for (; row.count--; row.to += row.to_stride, row.from += row.from_stride) {
        for (size_t at = 0; is_cold && bytes < LONG_RUN_BYTES && at < bytes + MGI_LINE_BYTES - 1;
             at += MGI_LINE_BYTES) {
            __builtin_prefetch(row.from + SHORT_RUNS_AHEAD * row.from_stride + at);
            prefetch_to_write(row.to + SHORT_RUNS_AHEAD * row.to_stride + at);
        }
        if (bytes < LONG_RUN_BYTES)
            memcpy(row.to, row.from, bytes);
        else if (is_cold)
            stream_long_run(row.to, row.from, bytes, row.from_stride);
        else
            copy_long_run(row.to, row.from, bytes);
    }
}

static void copy_row(row_t row, size_t bytes, bool is_cold)
{
    if (bytes > 128 || bytes < 4) {
        copy_runs(row, bytes, is_cold);
    } else if (bytes > 64) {
        copy_short_runs(row, bytes, 64);
    } else if (bytes > 32) {
        copy_short_runs(row, bytes, 32);
    } else if (bytes > 16) {
        copy_short_runs(row, bytes, 16);
    } else if (bytes >= 8) {
        copy_short_runs(row, bytes, 8);
    } else {
        copy_short_runs(row, bytes, 4);
    }
}

static void run_strided_copy(const mgi_strided_copy_t *copy, row_t row, bool is_cold)
{
    uint32_t turns[MGI_STRIDED_COPY_LOOPS] = {0}, loop;
    do {
        copy_row(row, copy->run_bytes, is_cold);
        for (loop = 1; loop < copy->loops && ++turns[loop] == copy->counts[loop]; loop++) {
            turns[loop] = 0;
            row.from -= (copy->counts[loop] - 1) * copy->from.strides[loop];
            row.to -= (copy->counts[loop] - 1) * copy->to.strides[loop];
        }
        if (loop < copy->loops) {
            row.from += copy->from.strides[loop];
            row.to += copy->to.strides[loop];
        }
    } while (loop < copy->loops);
}

static uint64_t bytes_of(const mgi_strided_copy_t *copy)
{
    uint64_t bytes = copy->run_bytes;
    for (uint32_t i = 0; i < copy->loops; i++)
        bytes *= copy->counts[i];
    return bytes;
}

/*
 * The neighbour's core still caches the lines of its inbox. One long copy takes them over far
 * faster than many short ones, so a slice is packed locally first.
 */
static void pack_through_cache(const mgi_strided_copy_t *copy, row_t row, uint64_t bytes)
{
    alignas(MGI_LINE_BYTES) char room[STAGED_BYTES + MGI_LINE_BYTES];
    char *to = row.to;
    row.to = room + (uintptr_t)to % MGI_LINE_BYTES;
    run_strided_copy(copy, row, false);
    copy_long_run(to, row.to, bytes);
}

void mgi_halo_run_copies(const batch_t *batch, char *const *bases, bool is_odd)
{
    for (uint32_t i = 0; i < batch->copies.count; i++) {
        const mgi_strided_copy_t *copy = &batch->copies.items[i];
        const row_t row = {mgi_strided_copy_start(&copy->to, bases, is_odd),
                           mgi_strided_copy_start(&copy->from, bases, is_odd), copy->to.strides[0],
                           copy->from.strides[0], copy->loops ? copy->counts[0] : 1};
        const uint64_t bytes = bytes_of(copy);
        if (!batch->is_cold && copy->loops && copy->to.base < 0 && bytes <= STAGED_BYTES &&
            bytes >= LONG_RUN_BYTES)
            pack_through_cache(copy, row, bytes);
        else
            run_strided_copy(copy, row, batch->is_cold);
    }
    if (batch->is_cold)
        finish_streaming();
}
