#include "ops/memory/spill_parts.h"

#include "ops/compute/take.h"
#include "ops/memory/budget.h"

#define MIN_PARTS 4U
#define ALLOWED_PARTS 16U /* However small the budget. */

/* The budget that each part needs. A step uses about a quarter of it. */
#define CPU_BYTES_A_PART (UINT64_C(256) << 10)
#define GPU_BYTES_A_PART (UINT64_C(8) << 20)

uint32_t mgi_spill_parts_for(mgi_op_worker_t *worker, uint64_t bytes)
{
    const uint64_t room = mgi_budget_room(worker, MGI_HUGE_BYTES);
    const uint64_t fast = room / (worker->device == MGI_CPU ? CPU_BYTES_A_PART : GPU_BYTES_A_PART);
    const uint64_t limit = mgi_min(mgi_max(fast, ALLOWED_PARTS), MGI_MAX_SPILL_PARTS);
    return (uint32_t)mgi_min(bytes / (room / 3 * 2 + 1) + MIN_PARTS, limit);
}

uint64_t mgi_spill_spare_bytes(mgi_op_worker_t *worker)
{
    const uint64_t room = mgi_budget_room(worker, MGI_HUGE_BYTES);
    return mgi_max(room - mgi_min(worker->resident_bytes, room), room / 8);
}

static mgi_status_t slice(mgi_op_worker_t *worker, uint64_t first, uint64_t rows,
                          mgi_column_t *table)
{
    if (rows == table->rows)
        return MGI_OK;
    return mgi_table_is_flat(table)
               ? mgi_table_view(worker, first, rows, table)
               : mgi_take_table(worker, table, mgi_rows_from(first, rows), table);
}

/* If memory is full, spills the slice directly: a copy would only evict another piece. */
static mgi_status_t put_slice(mgi_op_worker_t *worker, mgi_column_t table, uint64_t first,
                              uint64_t rows, mgi_spill_list_t *list)
{
    const uint64_t mark = mgi_mark(worker);
    const uint64_t wanted = worker->held_bytes + worker->resident_bytes + mgi_column_bytes(&table);
    const bool is_full = worker->spilled_bytes && wanted > mgi_budget_room(worker, wanted) / 4 * 3;
    MGI_TRY(slice(worker, first, rows, &table));
    MGI_TRY(is_full && mgi_table_is_flat(&table) ? mgi_spillable_write(worker, table, list)
                                                 : mgi_spillable_put(worker, table, list));
    mgi_free_since(worker, mark);
    return MGI_OK;
}

static mgi_status_t partition_slice(mgi_op_worker_t *worker, mgi_source_t source, uint64_t first,
                                    uint64_t rows, const mgi_partitioner_t *partitioner,
                                    mgi_spill_list_t *lists)
{
    const uint64_t mark = mgi_mark(worker);
    mgi_partitioned_t partitioned;
    if (!partitioner->route)
        return put_slice(worker, source.table, first, rows, lists);
    MGI_TRY(slice(worker, first, rows, &source.table));
    MGI_TRY(partitioner->route(worker, &source.table, partitioner->argument, &source.ids));
    source.table.child_count = partitioner->columns;
    MGI_TRY(mgi_regroup(worker, &source, 1, &partitioned));
    mgi_free_since_except(worker, mark, &partitioned.table);
    for (uint32_t part = 0; part < partitioner->parts; part++) {
        const uint64_t start = partitioned.bounds[part], end = partitioned.bounds[part + 1];
        if (end > start)
            MGI_TRY(put_slice(worker, partitioned.table, start, end - start, &lists[part]));
    }
    return MGI_OK;
}

static mgi_status_t partition(mgi_op_worker_t *worker, const mgi_column_t *table, uint64_t first,
                              uint64_t rows, const mgi_partitioner_t *partitioner,
                              mgi_spill_list_t *lists)
{
    const uint64_t bytes = mgi_column_bytes(table), mark = mgi_mark(worker), end = first + rows;
    uint64_t limit = mgi_rows_in(mgi_budget_room(worker, 4 * bytes) / 4, table->rows, bytes);
    while (first < end) {
        mgi_spill_list_t fresh[MGI_MAX_SPILL_PARTS + 1];
        const uint64_t steps = (end - first - 1) / limit + 1, count = (end - first - 1) / steps + 1;
        memset(fresh, 0, partitioner->parts * sizeof(*fresh));
        const mgi_status_t status = partition_slice(worker, (mgi_source_t){.table = *table}, first,
                                                    count, partitioner, fresh);
        mgi_free_since(worker, mark);
        for (uint32_t part = 0; part < partitioner->parts; part++) {
            if (status == MGI_OK)
                mgi_spill_list_append(&lists[part], &fresh[part]);
            else
                mgi_spill_list_release(worker, &fresh[part]);
        }
        if (status == MGI_OK)
            first += count;
        else if (status == MGI_ERR_NO_MEMORY && count > 1)
            limit = (count + 1) / 2;
        else
            return status;
    }
    return MGI_OK;
}

mgi_status_t mgi_spill_partition(mgi_op_worker_t *worker, const mgi_column_t *table,
                                 const mgi_partitioner_t *partitioner, mgi_spill_list_t *lists)
{
    return partition(worker, table, 0, table->rows, partitioner, lists);
}

mgi_status_t mgi_spill_rows(mgi_op_worker_t *worker, const mgi_column_t *table, uint64_t first,
                            uint64_t rows, mgi_spill_list_t *list)
{
    return partition(worker, table, first, rows, &(mgi_partitioner_t){.parts = 1}, list);
}

static mgi_status_t load(mgi_op_worker_t *worker, mgi_spillable_t *piece, uint32_t count,
                         mgi_column_t *table)
{
    mgi_source_t *sources = NULL;
    MGI_TRY(mgi_host_new(worker, sources, count));
    for (uint32_t i = 0; i < count; i++, piece = piece->next) {
        sources[i].ids = MGI_ALL_IDS;
        MGI_TRY(mgi_spillable_lend(worker, piece, &sources[i].table));
    }
    return mgi_concat(worker, sources, count, table);
}

mgi_status_t mgi_spill_take(mgi_op_worker_t *worker, mgi_spill_list_t *list, uint64_t rows,
                            mgi_column_t *table)
{
    const uint64_t mark = mgi_mark(worker);
    uint32_t count = 1;
    uint64_t taken = list->first->rows;
    for (const mgi_spillable_t *it = list->first->next; it && taken + it->rows <= rows;
         it = it->next) {
        taken += it->rows;
        count++;
    }
    for (mgi_status_t status; (status = load(worker, list->first, count, table)) != MGI_OK;
         count /= 2) {
        mgi_spillable_t *piece = list->first;
        for (uint32_t i = 0; i < count; i++, piece = piece->next)
            mgi_spillable_unpin(worker, piece);
        mgi_free_since(worker, mark);
        if (status != MGI_ERR_NO_MEMORY || count == 1)
            return status;
    }
    while (count--)
        mgi_spillable_release(worker, mgi_spill_list_pop(list));
    mgi_free_since_except(worker, mark, table);
    return MGI_OK;
}
