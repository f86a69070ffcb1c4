/* From the pieces of a window to one table, or to chunks. */
#include "ops/compute/keys.h"
#include "ops/compute/take.h"
#include "ops/exchange/exchange.h"
#include "ops/input/cursor.h"
#include "ops/table/arrow.h"

static mgi_status_t make_filter(mgi_op_worker_t *worker, const mgi_column_t *column,
                                mgi_filter_t *filter)
{
    const mgi_values_t *values = &column->values;
    if (values->layout != MGI_LAYOUT_FIXED) {
        *filter =
            (mgi_filter_t){{(const uint8_t *)values->data, values->bit_offset}, values->validity};
        return MGI_OK;
    }
    mgi_column_t bits;
    MGI_TRY(mgi_column_new(worker, column->rows, 0, MGI_CLASS_UNSIGNED, &bits));
    filter->values.data = (const uint8_t *)bits.values.data;
    return mgi_run_validity(worker, &(mgi_validity_args_t){column->rows, mgi_key_of(column),
                                                           .needs_true = true,
                                                           .out = (uint8_t *)bits.values.data});
}

/* With no piece, the table is empty. */
static mgi_status_t import_piece(const mgi_cursor_t *cursor, mgi_import_t *columns, uint32_t count,
                                 const mgi_piece_t *piece, uint64_t first, uint64_t rows,
                                 bool is_copied, mgi_column_t *table)
{
    const mgi_reader_t *reader = cursor->reader;
    mgi_op_worker_t *worker = cursor->worker;
    if (piece && piece->stored) {
        MGI_TRY(is_copied ? mgi_spillable_lend(worker, piece->stored, table)
                          : mgi_spillable_load(worker, piece->stored, table));
        return rows < table->rows ? mgi_take_table(worker, table, mgi_rows_from(first, rows), table)
                                  : MGI_OK;
    }
    const bool is_uploaded = piece && piece->uploaded.array.release;
    const struct ArrowArray *array = !piece        ? NULL
                                     : is_uploaded ? &piece->uploaded.array
                                                   : &piece->given.array;
    for (uint32_t i = 0; array && i < count; i++)
        columns[i].array =
            array
                ->children[i < reader->uses.count ? reader->used_columns.items[i] : reader->filter];
    first += array ? (uint64_t)array->offset + (is_uploaded ? 0 : piece->first) : 0;
    MGI_TRY_AT(mgi_import(worker, columns, count, first, rows, table), "the %s of endpoint %d",
               reader->role, piece ? piece->endpoint : worker->endpoint);
    return MGI_OK;
}

static void unpin_window(const mgi_cursor_t *cursor)
{
    EACH_PIECE (piece, &cursor->window) {
        if (piece->stored)
            mgi_spillable_unpin(cursor->worker, piece->stored);
    }
}

/* Imports one table for each piece that has some of the rows, and at least one table. */
static mgi_status_t import_pieces(const mgi_cursor_t *cursor, mgi_import_t *columns, uint32_t count,
                                  mgi_chunks_t *chunks)
{
    uint64_t first = cursor->position, rows = chunks->rows;
    const mgi_piece_t *piece = rows ? cursor->window.first : NULL;
    uint32_t max_chunks = 1;
    for (; piece && first >= piece->rows; piece = piece->next)
        first -= piece->rows;
    const bool are_several = piece && first + rows > piece->rows;
    for (const mgi_piece_t *it = piece; are_several && it->next; it = it->next)
        max_chunks++;
    MGI_TRY(mgi_host_new(cursor->worker, chunks->items, max_chunks));
    do {
        const uint64_t own = piece ? mgi_min(piece->rows - first, rows) : 0;
        mgi_source_t *source = &chunks->items[chunks->count++];
        source->ids = MGI_ALL_IDS;
        MGI_TRY(import_piece(cursor, columns, count, piece, piece ? first : 0, own, are_several,
                             &source->table));
        rows -= own;
        first = 0;
    } while (rows && piece && (piece = piece->next));
    return MGI_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): columns are trees, of a bounded depth
static bool has_dictionary(const mgi_column_t *column)
{
    bool is_found = column->nesting == MGI_DICTIONARY;
    for (uint32_t i = 0; i < column->child_count; i++)
        is_found |= has_dictionary(&column->children[i]);
    return is_found;
}

mgi_status_t mgi_reader_import_chunks(const mgi_reader_t *reader, mgi_op_worker_t *worker,
                                      uint64_t quota, uint64_t min_rows, mgi_chunks_t *chunks)
{
    const mgi_cursor_t *cursor = &reader->cursors[worker->index];
    const uint32_t count = reader->uses.count;
    const uint32_t filters = reader->filter != MGI_NONE && !reader->is_replaying;
    const uint64_t mark = mgi_mark(worker);
    mgi_import_t *columns = NULL;
    MGI_TRY(mgi_host_new(worker, columns, count + filters));
    for (uint32_t i = 0; i < count; i++)
        columns[i] = reader->uses.items[i];
    if (filters)
        columns[count] = (mgi_import_t){mgi_column_name(reader->schema->children[reader->filter]),
                                        .type = &reader->types[reader->filter]};
    *chunks = (mgi_chunks_t){.rows = mgi_min(cursor->window.rows - cursor->position, quota)};
    unpin_window(cursor);
    MGI_TRY(import_pieces(cursor, columns, count + filters, chunks));
    if (chunks->count > 1 &&
        (worker->device != MGI_CPU || reader->is_replaying ||
         chunks->rows / chunks->count < min_rows || has_dictionary(&chunks->items->table))) {
        MGI_TRY(mgi_chunks_concat(worker, chunks));
        const mgi_source_t whole = *chunks->items;
        mgi_free_since_except(worker, mark, &whole.table);
        unpin_window(cursor);
        MGI_TRY(mgi_host_new(worker, chunks->items, 1));
        *chunks->items = whole;
    }
    for (mgi_source_t *it = chunks->items; it < chunks->items + chunks->count; it++) {
        it->table.child_count = count;
        if (filters)
            MGI_TRY(make_filter(worker, &it->table.children[count], &it->ids.filter));
    }
    return MGI_OK;
}

mgi_status_t mgi_reader_import(const mgi_reader_t *reader, mgi_op_worker_t *worker, uint64_t quota,
                               mgi_column_t *table, mgi_filter_t *filter)
{
    mgi_chunks_t chunks;
    MGI_TRY(mgi_reader_import_chunks(reader, worker, quota, UINT64_MAX, &chunks));
    *table = chunks.items->table;
    *filter = chunks.items->ids.filter;
    return MGI_OK;
}
