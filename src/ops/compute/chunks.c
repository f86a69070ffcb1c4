#include "ops/compute/chunks.h"

#include "ops/compute/take.h"

mgi_status_t mgi_chunks_concat(mgi_op_worker_t *worker, mgi_chunks_t *chunks)
{
    mgi_partitioned_t whole;
    if (chunks->count == 1)
        return MGI_OK;
    MGI_TRY(mgi_regroup(worker, chunks->items, chunks->count, &whole));
    *chunks->items = (mgi_source_t){whole.table, MGI_ALL_IDS};
    chunks->count = 1;
    chunks->rows = whole.table.rows;
    return MGI_OK;
}

mgi_status_t mgi_chunks_describe(mgi_op_worker_t *worker, const mgi_chunks_t *chunks,
                                 mgi_column_t *table)
{
    const mgi_column_t *first = &chunks->items->table;
    MGI_TRY(mgi_table_project(worker, first, NULL, first->child_count, table));
    table->rows = chunks->rows;
    for (uint32_t i = 0; i < table->child_count; i++) {
        mgi_column_t *column = &table->children[i];
        column->rows = chunks->rows;
        column->total = 0;
        for (uint32_t chunk = 0; chunk < chunks->count; chunk++) {
            const mgi_column_t *own = &chunks->items[chunk].table.children[i];
            column->total += own->total;
            column->longest = mgi_max(column->longest, own->longest);
            /* Columns that share a bitmap in one chunk may not in another. */
            if (own->values.validity.data)
                column->values.validity = (mgi_bits_t){.data = (const uint8_t *)column};
        }
    }
    return MGI_OK;
}

static uint32_t chunk_of(const uint32_t *firsts, uint32_t count, uint32_t row)
{
    uint32_t found = 0;
    for (; count > 1; count -= count / 2)
        found += firsts[found + count / 2] <= row ? count / 2 : 0;
    return found;
}

/* Sorts the rows by chunk, gathers from each chunk, and then restores the requested order. */
mgi_status_t mgi_chunks_take(mgi_op_worker_t *worker, const mgi_chunks_t *chunks, uint32_t count,
                             mgi_selection_t rows, mgi_column_t *out)
{
    uint32_t *firsts = NULL, *ends = NULL, *sorted = NULL, *places = NULL, taken_count = 0;
    mgi_source_t *taken = NULL;
    mgi_column_t all;
    MGI_TRY(mgi_host_new(worker, firsts, chunks->count));
    MGI_TRY(mgi_host_new(worker, ends, chunks->count + 1));
    MGI_TRY(mgi_host_new(worker, taken, chunks->count));
    MGI_TRY(mgi_scratch(worker, rows.count * sizeof(*sorted), &sorted));
    MGI_TRY(mgi_scratch(worker, rows.count * sizeof(*places), &places));
    for (uint32_t i = 1; i < chunks->count; i++)
        firsts[i] = firsts[i - 1] + (uint32_t)chunks->items[i - 1].table.rows;
    for (uint64_t i = 0; i < rows.count; i++) {
        places[i] = chunk_of(firsts, chunks->count, rows.rows.index[i]);
        ends[places[i] + 1]++;
    }
    for (uint32_t i = 1; i < chunks->count; i++)
        ends[i] += ends[i - 1];
    for (uint64_t i = 0; i < rows.count; i++) {
        const uint32_t chunk = places[i];
        places[i] = ends[chunk]++;
        sorted[places[i]] = rows.rows.index[i] - firsts[chunk];
    }
    for (uint32_t i = 0, first = 0; i < chunks->count; first = ends[i++]) {
        if (ends[i] == first && taken_count)
            continue;
        mgi_source_t *own = &taken[taken_count++];
        own->ids = MGI_ALL_IDS;
        MGI_TRY(mgi_table_new(worker, ends[i] - first, count, &own->table));
        MGI_TRY(mgi_take(worker, chunks->items[i].table.children, count,
                         mgi_rows_listed(first ? sorted + first : sorted, own->table.rows, false),
                         own->table.children));
    }
    MGI_TRY(mgi_concat(worker, taken, taken_count, &all));
    return mgi_take(worker, all.children, count, mgi_rows_listed(places, rows.count, false), out);
}
