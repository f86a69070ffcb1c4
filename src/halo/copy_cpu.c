/* Running strided copies on a CPU. */
#include "halo/halo.h"
#include "halo/stores.h"

#include <stdlib.h>
#include <unistd.h>

#define MAX_SLICES 32U
#define MAX_CACHE_BYTES (UINT64_C(32) << 20) /* The most that one core can expect to use. */

/* In a cold update, runs from this length are written with non-temporal stores. */
#define LONG_RUN_BYTES 1024U
#define SHORT_RUNS_AHEAD 4
#define PREFETCH_BYTES 8192U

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

/* How far ahead to prefetch: in a later run, or within the run if it is very long. */
static int64_t distance_ahead(size_t bytes, int64_t stride)
{
    return bytes > PREFETCH_BYTES    ? (int64_t)PREFETCH_BYTES / 4
           : bytes >= LONG_RUN_BYTES ? stride
                                     : SHORT_RUNS_AHEAD * stride;
}

static inline __attribute__((always_inline)) void prefetch_both(row_t row, int64_t from_offset,
                                                                int64_t to_offset)
{
    __builtin_prefetch(row.from + from_offset);
    prefetch_to_write(row.to + to_offset);
}

/*
 * For runs of at least a line, whose first and last copies overlap the aligned ones. Hardware
 * prefetchers do not follow these strides.
 */
static void copy_lines(row_t row, size_t bytes)
{
    const int64_t from_ahead = distance_ahead(bytes, row.from_stride);
    const int64_t to_ahead = distance_ahead(bytes, row.to_stride);
    const int64_t last_line = (int64_t)bytes - MGI_LINE_BYTES, last_byte = (int64_t)bytes - 1;
    for (; row.count--; row.to += row.to_stride, row.from += row.from_stride) {
        prefetch_both(row, from_ahead, to_ahead);
        memcpy(row.to, row.from, MGI_LINE_BYTES);
        for (int64_t at = (int64_t)(-(uintptr_t)row.to % MGI_LINE_BYTES); at <= last_line;
             at += MGI_LINE_BYTES) {
            prefetch_both(row, at + from_ahead, at + to_ahead);
            memcpy(row.to + at, row.from + at, MGI_LINE_BYTES);
        }
        prefetch_both(row, last_byte + from_ahead, last_byte + to_ahead);
        memcpy(row.to + last_line, row.from + last_line, MGI_LINE_BYTES);
    }
}

/* Writes whole lines with non-temporal stores, and the partial ones at both ends as usual. */
static void stream_lines(row_t row, size_t bytes)
{
    const int64_t from_ahead = distance_ahead(bytes, row.from_stride);
    const int64_t to_ahead = distance_ahead(bytes, row.to_stride);
    const int64_t last_byte = (int64_t)bytes - 1;
    for (; row.count--; row.to += row.to_stride, row.from += row.from_stride) {
        size_t at = -(uintptr_t)row.to % MGI_LINE_BYTES;
        prefetch_both(row, from_ahead, to_ahead);
        memcpy(row.to, row.from, at);
        for (; at + MGI_LINE_BYTES <= bytes; at += MGI_LINE_BYTES) {
            __builtin_prefetch(row.from + at + from_ahead, 0, 2);
            stream_line(row.to + at, row.from + at);
        }
        prefetch_both(row, last_byte + from_ahead, last_byte + to_ahead);
        memcpy(row.to + at, row.from + at, bytes - at);
    }
}

static void copy_tiny_runs(row_t row, size_t bytes)
{
    for (; row.count--; row.to += row.to_stride, row.from += row.from_stride)
        memcpy(row.to, row.from, bytes);
}

static void copy_row(row_t row, size_t bytes, bool is_cold)
{
    if (is_cold && bytes >= LONG_RUN_BYTES) {
        stream_lines(row, bytes);
    } else if (bytes > 128) {
        copy_lines(row, bytes);
    } else if (bytes < 4) {
        copy_tiny_runs(row, bytes);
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

void mgi_halo_run_copies(const batch_t *batch, char *const *bases, bool is_odd)
{
    for (uint32_t i = 0; i < batch->copies.count; i++) {
        const mgi_strided_copy_t *copy = &batch->copies.items[i];
        const row_t row = {mgi_strided_copy_start(&copy->to, bases, is_odd),
                           mgi_strided_copy_start(&copy->from, bases, is_odd), copy->to.strides[0],
                           copy->from.strides[0], copy->loops ? copy->counts[0] : 1};
        run_strided_copy(copy, row, batch->is_cold);
    }
    if (batch->is_cold)
        finish_streaming();
}
