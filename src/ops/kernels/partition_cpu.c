/* Partitioning on a CPU. A tile's rows are sorted by part once, and each column then follows. */
#include "ops/kernels/partition.h"

#define TILE_ROWS 4096U
#define SHORT_BYTES 32U

typedef struct tile {
    uint64_t first;
    uint32_t count;
    uint16_t ids[TILE_ROWS];
    uint16_t rows[TILE_ROWS];                  /* Sorted by part. */
    uint32_t firsts[MGI_MAX_ROUTED_PARTS + 2]; /* By part, with the dropped rows as the last. */
} tile_t;

MGI_WORK void load_ids_as(uint32_t source, const mgi_ids_t *given, tile_t *tile)
{
    const mgi_ids_t ids = *given;
    const uint64_t first = tile->first;
    for (size_t i = 0, count = tile->count; i < count; i++) {
        const uint32_t id = mgi_id_as(source, &ids, first + i);
        tile->ids[i] = (uint16_t)(id < ids.parts ? id : ids.parts);
    }
}

static bool next_tile(const mgi_ids_t *ids, mgi_range_t *range, tile_t *tile)
{
    tile->first = range->first;
    tile->count =
        (uint32_t)(range->end - range->first < TILE_ROWS ? range->end - range->first : TILE_ROWS);
    range->first += tile->count;
    if (ids->source == MGI_IDS_BYTES)
        load_ids_as(MGI_IDS_BYTES, ids, tile);
    else if (ids->source == MGI_IDS_RANGE)
        load_ids_as(MGI_IDS_RANGE, ids, tile);
    else if (mgi_ids_are_all(ids))
        memset(tile->ids, 0, tile->count * sizeof(*tile->ids));
    else
        load_ids_as(ids->source, ids, tile);
    return tile->count != 0;
}

static void sort_tile(uint32_t parts, tile_t *tile)
{
    const uint32_t count = tile->count;
    uint32_t next[MGI_MAX_ROUTED_PARTS + 1];
    tile->firsts[0] = 0;
    /* With few parts, a counter in memory would make each row wait for the one before. */
    for (uint32_t part = 0, kept = 0; parts <= 2 && part < parts; part++) {
        for (uint32_t i = 0; i < count && kept < count; i++) {
            tile->rows[kept] = (uint16_t)i;
            kept += tile->ids[i] == part;
        }
        tile->firsts[part + 1] = kept;
    }
    if (parts <= 2)
        return;
    memset(next, 0, (parts + 1) * sizeof(*next));
    for (uint32_t i = 0; i < count; i++)
        next[tile->ids[i]]++;
    for (uint32_t part = 0; part <= parts; part++) {
        tile->firsts[part + 1] = tile->firsts[part] + next[part];
        next[part] = tile->firsts[part];
    }
    for (uint32_t i = 0; i < count; i++)
        tile->rows[next[tile->ids[i]]++] = (uint16_t)i;
}

/* 32-bit offsets are the common case, and get specialised loops. */
static bool has_short_offsets(const mgi_values_t *runs)
{
    return runs->layout == MGI_LAYOUT_OFFSETS && runs->width == 4;
}

MGI_WORK mgi_values_t with_layout(const mgi_values_t *given, bool is_short)
{
    mgi_values_t runs = *given;
    runs.layout = is_short ? MGI_LAYOUT_OFFSETS : runs.layout;
    runs.width = is_short ? 4 : runs.width;
    return runs;
}

MGI_WORK void count_tile(const mgi_count_args_t *args, const tile_t *tile, bool has_runs,
                         bool is_short, uint64_t *sums)
{
    const mgi_values_t runs = with_layout(&args->runs, is_short);
    const mgi_rows_t rows = args->rows;
    const bool has_one_part = args->ids.parts == 1;
    uint64_t sum = 0;
    for (size_t i = 0, count = tile->count; i < count; i++) {
        const uint64_t length =
            has_runs ? mgi_run_of_row(&runs, &rows, mgi_rows_at(&rows, tile->first + i)).length : 1;
        if (has_one_part)
            sum += tile->ids[i] ? 0 : length;
        else
            sums[(size_t)tile->ids[i] * 2 + i % 2] += length;
    }
    sums[0] += sum;
}

void mgi_count_work(const mgi_count_args_t *args, mgi_range_t range)
{
    uint64_t sums[2 * (MGI_MAX_ROUTED_PARTS + 1)];
    tile_t tile;
    if (range.first == 0)
        memset(args->totals, 0, args->ids.parts * sizeof(*args->totals));
    memset(sums, 0, 2 * (args->ids.parts + 1) * sizeof(*sums));
    while (next_tile(&args->ids, &range, &tile)) {
        if (args->runs.layout == MGI_LAYOUT_NONE)
            count_tile(args, &tile, false, false, sums);
        else if (has_short_offsets(&args->runs))
            count_tile(args, &tile, true, true, sums);
        else
            count_tile(args, &tile, true, false, sums);
    }
    for (size_t part = 0; part < args->ids.parts; part++)
        args->totals[part] += sums[2 * part] + sums[2 * part + 1];
}

/* Returns each part's next row or byte. With no cursors, every row is in part 0. */
static uint64_t *open_cursors(const mgi_starts_t *starts, uint32_t parts, uint64_t first,
                              uint64_t *only)
{
    *only = first;
    if (starts->tiles && first == 0)
        memset(starts->tiles, 0, parts * sizeof(*starts->tiles));
    return starts->tiles ? starts->tiles : only;
}

MGI_WORK void copy_rows(size_t width, char *to, const char *from, const uint16_t *rows,
                        size_t count)
{
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * width, from + rows[i] * width, width);
}

static void scatter_part(const mgi_scatter_column_t *column, const tile_t *tile, uint32_t part,
                         char *to)
{
    const uint16_t *rows = tile->rows + tile->firsts[part];
    const size_t count = tile->firsts[part + 1] - tile->firsts[part], width = column->width;
    if (!column->data) {
        for (size_t i = 0; i < count; i++)
            ((uint32_t *)to)[i] = (uint32_t)tile->first + rows[i];
        return;
    }
    const char *from = column->data + tile->first * width;
    if (count == tile->count)
        memcpy(to, from, count * width);
    else if (width == 8)
        copy_rows(8, to, from, rows, count);
    else if (width == 4)
        copy_rows(4, to, from, rows, count);
    else if (width == 1)
        copy_rows(1, to, from, rows, count);
    else if (width == 2)
        copy_rows(2, to, from, rows, count);
    else if (width == 16)
        copy_rows(16, to, from, rows, count);
    else
        copy_rows(width, to, from, rows, count);
}

void mgi_scatter_work(const mgi_scatter_args_t *args, mgi_range_t range)
{
    const uint32_t parts = args->ids.parts;
    uint64_t only, *cursors = open_cursors(&args->starts, parts, range.first, &only);
    tile_t tile;
    while (next_tile(&args->ids, &range, &tile)) {
        sort_tile(parts, &tile);
        for (size_t i = 0; i < args->column_count; i++) {
            const mgi_scatter_column_t *column = &args->columns[i];
            for (uint32_t part = 0; part < parts; part++) {
                char *target = args->targets ? args->targets[i * parts + part] : column->target;
                if (tile.firsts[part + 1] > tile.firsts[part])
                    scatter_part(column, &tile, part, target + cursors[part] * column->width);
            }
        }
        for (uint32_t part = 0; part < parts; part++)
            cursors[part] += tile.firsts[part + 1] - tile.firsts[part];
    }
}

/* A short string is copied with a fixed size, past its end, if both buffers are long enough. */
MGI_WORK uint64_t scatter_runs_of_part(const mgi_scatter_runs_args_t *args, const tile_t *tile,
                                       uint32_t part, uint64_t row, uint64_t at, bool is_short)
{
    const mgi_runs_target_t target = args->targets ? args->targets[part] : args->target;
    const mgi_values_t runs = with_layout(&args->runs, is_short);
    const mgi_rows_t rows = args->rows;
    const uint64_t total = args->totals[part], first = tile->first;
    const uintptr_t source_end = (uintptr_t)args->source_end;
    const uint32_t end_width = args->end_width == 8 ? 8 : 4;
    const bool has_bytes = args->has_bytes;
    for (size_t i = tile->firsts[part], end = tile->firsts[part + 1]; i < end; i++) {
        const mgi_run_t run =
            mgi_run_of_row(&runs, &rows, mgi_rows_at(&rows, first + tile->rows[i]));
        if (has_bytes && run.length - 1 < SHORT_BYTES && at + SHORT_BYTES <= total &&
            (uintptr_t)run.data + SHORT_BYTES <= source_end) {
            memcpy(target.bytes + at, run.data, SHORT_BYTES / 2);
            if (run.length > SHORT_BYTES / 2)
                memcpy(target.bytes + at + SHORT_BYTES / 2, run.data + SHORT_BYTES / 2,
                       SHORT_BYTES / 2);
        } else if (has_bytes && run.length) {
            memcpy(target.bytes + at, run.data, run.length);
        }
        at += run.length;
        mgi_integer_put(target.ends, end_width, row++, target.first_offset + at);
    }
    return at;
}

void mgi_scatter_runs_work(const mgi_scatter_runs_args_t *args, mgi_range_t range)
{
    const uint32_t parts = args->ids.parts;
    uint64_t only, *bytes = open_cursors(&args->run_starts, parts, range.first, &only);
    uint64_t *rows = open_cursors(&args->row_starts, parts, range.first, &only);
    tile_t tile;
    while (next_tile(&args->ids, &range, &tile)) {
        sort_tile(parts, &tile);
        for (uint32_t part = 0; part < parts; part++) {
            bytes[part] =
                has_short_offsets(&args->runs)
                    ? scatter_runs_of_part(args, &tile, part, rows[part], bytes[part], true)
                    : scatter_runs_of_part(args, &tile, part, rows[part], bytes[part], false);
            rows[part] += tile.firsts[part + 1] - tile.firsts[part];
        }
    }
}
