#include "ops/compute/partition.h"

/* A tile with more bytes than this is shared by several blocks. */
#define SPLIT_BYTES (UINT64_C(1) << 18)
#define MAX_SPLITS 1024

/* One block does this many short scans in the time that a launch takes. */
#define MAX_SCANS_IN_COUNT 4

/* Fewer threads than this do not fill a GPU. */
#define THREADS_OF_A_GPU (UINT64_C(1) << 17)

static uint64_t tiles_of(uint64_t rows)
{
    return (rows + MGI_TILE_ROWS - 1) / MGI_TILE_ROWS;
}

static uint32_t splits_for(uint64_t rows, uint64_t bytes)
{
    return (uint32_t)mgi_min(bytes / (tiles_of(rows) + !rows) / SPLIT_BYTES + 1, MAX_SPLITS);
}

static mgi_status_t find_ticket(mgi_op_worker_t *worker, uint32_t **ticket)
{
    *ticket = worker->leader->ticket;
    if (*ticket)
        return MGI_OK;
    MGI_TRY(mgi_workspace(worker, sizeof(**ticket), ticket));
    MGI_TRY(mgi_fill(worker, *ticket, 0, sizeof(**ticket)));
    worker->newest->keeps++;
    worker->leader->ticket = *ticket;
    return MGI_OK;
}

mgi_status_t mgi_count(mgi_op_worker_t *worker, mgi_count_args_t *args)
{
    const uint64_t parts = args->ids.parts, tiles = tiles_of(args->count);
    mgi_starts_t *starts = &args->starts;
    if (!args->count)
        return MGI_OK;
    if (worker->device == MGI_CPU) {
        MGI_TRY(mgi_workspace(worker, parts * sizeof(uint64_t), &starts->tiles));
        return mgi_launch_kernel(worker, MGI_KERNEL_count, args, (mgi_geometry_t){0});
    }
    const uint64_t chunks = starts->chunk_count = (uint32_t)((tiles - 1) / MGI_CHUNK_TILES + 1);
    MGI_TRY(mgi_scratch(worker, chunks * (MGI_CHUNK_TILES + 1) * parts * sizeof(uint64_t),
                        &starts->tiles));
    starts->chunks = starts->tiles + chunks * MGI_CHUNK_TILES * parts;
    args->scans = parts <= MAX_SCANS_IN_COUNT && chunks <= MGI_TILE_THREADS;
    if (args->scans && chunks > 1)
        MGI_TRY(find_ticket(worker, &args->ticket));
    MGI_TRY(mgi_launch_kernel(
        worker, MGI_KERNEL_count, args,
        (mgi_geometry_t){chunks, MGI_TILE_THREADS, mgi_count_bytes(args->ids.parts), false}));
    return args->scans ? MGI_OK
                       : mgi_launch_kernel(worker, MGI_KERNEL_scan, args,
                                           (mgi_geometry_t){parts, .threads = MGI_TILE_THREADS});
}

mgi_status_t mgi_scatter(mgi_op_worker_t *worker, mgi_scatter_args_t *args)
{
    uint64_t widest = 0;
    for (uint32_t i = 0; i < args->column_count; i++)
        widest = mgi_max(widest, args->columns[i].width);
    args->splits = splits_for(args->count, args->count * widest);
    return mgi_launch_kernel(worker, MGI_KERNEL_scatter, args,
                             (mgi_geometry_t){tiles_of(args->count) * args->splits,
                                              MGI_TILE_THREADS,
                                              .shared_bytes = mgi_scatter_bytes(args->ids.parts)});
}

mgi_status_t mgi_scatter_runs(mgi_op_worker_t *worker, mgi_scatter_runs_args_t *args,
                              uint64_t total)
{
    const bool is_long = worker->device != MGI_CPU && total > MGI_MAX_ROWS;
    args->splits = splits_for(args->count, args->has_bytes ? total : 0);
    return mgi_launch_kernel(
        worker, is_long ? MGI_KERNEL_scatter_long_runs : MGI_KERNEL_scatter_runs, args,
        (mgi_geometry_t){tiles_of(args->count) * args->splits, MGI_TILE_THREADS,
                         .shared_bytes = mgi_scatter_runs_bytes(args->ids.parts, is_long ? 8 : 4)});
}

const char *mgi_runs_end(const mgi_column_t *column)
{
    return column->values.layout == MGI_LAYOUT_OFFSETS
               ? (const char *)((uintptr_t)column->values.bytes + column->base + column->total)
               : NULL;
}

static mgi_status_t count_one_part(mgi_op_worker_t *worker, mgi_count_args_t *args, uint64_t *total)
{
    *total = 0;
    if (!args->count)
        return MGI_OK;
    MGI_TRY(mgi_readback(worker, sizeof(*total), &args->totals));
    MGI_TRY(mgi_count(worker, args));
    return mgi_read(worker, total, args->totals, sizeof(*total));
}

mgi_status_t mgi_select(mgi_op_worker_t *worker, mgi_ids_t ids, uint64_t rows,
                        const uint32_t **also, mgi_selection_t *out)
{
    mgi_count_args_t count = {rows, .ids = ids};
    *out = mgi_rows_from(0, rows);
    if (!mgi_ids_are_all(&ids))
        MGI_TRY(count_one_part(worker, &count, &out->count));
    if (out->count == rows || !out->count)
        return MGI_OK;

    mgi_scatter_args_t args = {rows, ids, count.starts, .column_count = also ? 2 : 1};
    for (uint32_t i = 0; i < args.column_count; i++) {
        args.columns[i] = (mgi_scatter_column_t){i && also ? (const char *)*also : NULL, NULL, 4};
        MGI_TRY(mgi_scratch(worker, out->count * 4, &args.columns[i].target));
    }
    out->rows.index = (const uint32_t *)args.columns[0].target;
    if (also)
        *also = (const uint32_t *)args.columns[1].target;
    return mgi_scatter(worker, &args);
}

mgi_status_t mgi_sum_lengths(mgi_op_worker_t *worker, const uint32_t *lengths,
                             mgi_selection_t selection, mgi_column_t *out)
{
    const mgi_values_t runs = {(const char *)lengths, .layout = MGI_LAYOUT_LENGTHS};
    mgi_count_args_t count = {selection.count, MGI_ALL_IDS, runs, .rows = selection.rows,
                              .longest = UINT32_MAX};
    uint64_t total;
    MGI_TRY(count_one_part(worker, &count, &total));
    out->nesting = MGI_LIST;
    out->rows = selection.count;
    out->longest = total;
    MGI_TRY(mgi_column_add_runs(worker, out, total, mgi_offset_width(out, total)));
    mgi_scatter_runs_args_t args = {count.count,
                                    count.ids,
                                    runs,
                                    count.rows,
                                    .run_starts = count.starts,
                                    .target.ends = (char *)out->values.data + out->values.width,
                                    .totals = count.totals,
                                    .end_width = out->values.width};
    return mgi_scatter_runs(worker, &args, total);
}

mgi_status_t mgi_find_parents(mgi_op_worker_t *worker, mgi_parents_args_t args)
{
    const bool shares_searches = args.elements >= mgi_max(args.lists / 2, 8 * THREADS_OF_A_GPU);
    args.each = worker->device == MGI_CPU ? 1024 : shares_searches ? 8 : 1;
    args.count = (args.elements + args.each - 1) / args.each;
    return mgi_launch_kernel(worker, MGI_KERNEL_parents, &args,
                             (mgi_geometry_t){.blocks = args.count / MGI_BLOCK_THREADS + 1});
}
