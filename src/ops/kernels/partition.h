/*
 * Stable partitioning, one buffer at a time. A count sums each part's rows, or the lengths of their
 * runs. A scatter then writes each part to its target. With one part, the same kernels select rows,
 * gather runs, and sum lengths into offsets.
 *
 * Each device has its own implementation: ops/gpu/partition.cuh, and partition_cpu.c.
 */
#ifndef MGI_OPS_KERNELS_PARTITION_H
#define MGI_OPS_KERNELS_PARTITION_H

#include "ops/kernels/values.h"

#define MGI_MAX_ROUTED_PARTS 1024U

/* With more, a tile has too few rows of each part to store whole sectors. */
#define MGI_MAX_FAST_PARTS 512U
#define MGI_TILE_THREADS 256U
#define MGI_TILE_ROWS (MGI_TILE_THREADS * 8U)
#define MGI_CHUNK_TILES (MGI_TILE_THREADS / 32)
#define MGI_SCATTER_COLUMNS 64U
#define MGI_RUNS_PART_BYTES(offset_bytes) (32 + 4 * (offset_bytes))

typedef enum mgi_id_source {
    MGI_IDS_FILTER, /* Part 0, if the row passes the filter. */
    MGI_IDS_BYTES,
    MGI_IDS_SHORTS,
    MGI_IDS_RANGE, /* Part 0, if the row's 32-bit number is from `low` to `high`. */
    MGI_IDS_DIGIT  /* That number, shifted down by `low` and masked by `high`. */
} mgi_id_source_t;

/* Each row's part. A row whose id is `parts` or more is dropped. */
typedef struct mgi_ids {
    const char *data;
    mgi_filter_t filter;
    uint32_t source, parts, low, high;
} mgi_ids_t;

MGI_WORK uint32_t mgi_id_as(uint32_t source, const mgi_ids_t *ids, uint64_t row)
{
    if (source == MGI_IDS_FILTER)
        return !mgi_passes(&ids->filter, row);
    if (source == MGI_IDS_BYTES || source == MGI_IDS_SHORTS)
        return (uint32_t)mgi_integer_at(ids->data, source == MGI_IDS_BYTES ? 1 : 2, false, row);
    const uint32_t number = mgi_load(uint32_t, ids->data + row * 4);
    return source == MGI_IDS_RANGE ? number - ids->low > ids->high - ids->low
                                   : number >> ids->low & ids->high;
}

MGI_INLINE bool mgi_ids_are_all(const mgi_ids_t *ids)
{
    return ids->source == MGI_IDS_FILTER && !ids->filter.values.data;
}

MGI_WORK uint32_t mgi_id_at(const mgi_ids_t *ids, uint64_t row)
{
    return mgi_id_as(ids->source, ids, row);
}

/* Rows of a column: index[0], index[1] and so on; or with no index, `first` and those after it. */
typedef struct mgi_rows {
    const uint32_t *index;
    uint32_t first;
    uint32_t length_of_none; /* The run length that MGI_NO_ROW has. */
} mgi_rows_t;

MGI_WORK uint32_t mgi_rows_at(const mgi_rows_t *rows, uint64_t i)
{
    return rows->index ? mgi_load(uint32_t, rows->index + i) : rows->first + (uint32_t)i;
}

MGI_WORK mgi_run_t mgi_run_of_row(const mgi_values_t *values, const mgi_rows_t *rows, uint32_t row)
{
    const mgi_run_t none = {values->data, row == MGI_NO_ROW ? rows->length_of_none : 0};
    return row < MGI_SKIPPED_ROW ? mgi_run_at(values, row) : none;
}

/*
 * Where each part of each tile starts: the sum of the chunk's entry and the tile's. On a CPU,
 * `tiles` has a cursor for each part instead.
 */
typedef struct mgi_starts {
    uint64_t *tiles;  /* By tile, then part. */
    uint64_t *chunks; /* By part, then chunk. */
    uint32_t chunk_count;
} mgi_starts_t;

typedef struct mgi_count_args {
    uint64_t count;
    mgi_ids_t ids;
    mgi_values_t runs; /* With no layout, rows are counted. */
    mgi_rows_t rows;
    mgi_starts_t starts;
    uint64_t *totals; /* By part. */
    uint64_t longest; /* No run is longer. */
    bool scans;       /* The last block does the scan too. */
    uint32_t *ticket; /* Counts finished blocks, to find the last one. */
} mgi_count_args_t;

typedef struct mgi_scatter_column {
    const char *data; /* NULL stands for each row's number, in 32 bits. */
    char *target;     /* Of the one part, if there is no table of targets. */
    uint32_t width;
} mgi_scatter_column_t;

typedef struct mgi_scatter_args {
    uint64_t count;
    mgi_ids_t ids;
    mgi_starts_t starts;  /* Zero if every row is in part 0. */
    char *const *targets; /* By column, then part. */
    uint32_t splits;      /* Blocks for each tile. */
    uint32_t column_count;
    mgi_scatter_column_t columns[MGI_SCATTER_COLUMNS];
} mgi_scatter_args_t;

typedef struct mgi_runs_target {
    char *ends;  /* Gets each run's end offset. */
    char *bytes; /* NULL for a list's. */
    uint64_t first_offset;
} mgi_runs_target_t;

typedef struct mgi_scatter_runs_args {
    uint64_t count;
    mgi_ids_t ids;
    mgi_values_t runs;
    mgi_rows_t rows;
    mgi_starts_t row_starts, run_starts;
    const mgi_runs_target_t *targets; /* By part; or NULL, for `target`. */
    mgi_runs_target_t target;
    const uint64_t *totals; /* From the count kernel for these runs. */
    const char *source_end; /* Of the bytes, if known. */
    uint32_t end_width, splits;
    bool has_bytes;
} mgi_scatter_runs_args_t;

/* Returns the widest access, up to 16 bytes, that suits the addresses and sizes ORed in `bits`. */
MGI_WORK uint32_t mgi_unit_for(uintptr_t bits)
{
    return 1U << mgi_trailing_zeros(bits | 16);
}

/* Lanes add to separate copies of a part's sum, to reduce contention. */
MGI_INLINE uint32_t mgi_count_copies(uint32_t parts)
{
    uint32_t copies = 32;
    while (copies > 1 && copies * parts > 128)
        copies /= 2;
    return copies;
}

/* These return sizes of a block's dynamic shared memory. */
MGI_INLINE uint32_t mgi_count_bytes(uint32_t parts)
{
    return MGI_CHUNK_TILES * mgi_count_copies(parts) * parts * 8;
}

MGI_INLINE uint32_t mgi_ranking_bytes(uint32_t parts)
{
    return MGI_TILE_ROWS * 2 + (parts + 4) / 4 * 32;
}

MGI_INLINE uint32_t mgi_scatter_bytes(uint32_t parts)
{
    return mgi_ranking_bytes(parts) + MGI_TILE_ROWS * 8;
}

MGI_INLINE uint32_t mgi_scatter_runs_bytes(uint32_t parts, uint32_t offset_bytes)
{
    return mgi_scatter_bytes(parts) + 17 * 16 + MGI_TILE_ROWS * offset_bytes +
           parts * MGI_RUNS_PART_BYTES(offset_bytes);
}

#ifndef __CUDACC__
void mgi_count_work(const mgi_count_args_t *args, mgi_range_t range);
void mgi_scatter_work(const mgi_scatter_args_t *args, mgi_range_t range);
void mgi_scatter_runs_work(const mgi_scatter_runs_args_t *args, mgi_range_t range);
#endif

#endif
