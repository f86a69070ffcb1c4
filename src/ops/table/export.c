#include "ops/table/export.h"

#include "ops/compute/dictionary.h"
#include "ops/compute/keys.h"
#include "ops/compute/take.h"
#include "ops/table/arrow.h"

typedef struct exporter {
    mgi_op_worker_t *worker;
    const char *name;
    uint64_t node_count;
    mgi_null_counts_t *counts;
    mgi_count_bits_args_t waiting;
} exporter_t;

static mgi_status_t check_fits(const exporter_t *exporter, const mgi_type_t *type, uint64_t value,
                               const char *what)
{
    const uint32_t bits = 8 * type->width - (type->class_of != MGI_CLASS_UNSIGNED ||
                                             type->encoding != MGI_ENCODING_DICTIONARY);
    return bits >= 64 || value >> bits == 0
               ? MGI_OK
               : mgi_fail(MGI_ERR_NO_MEMORY,
                          "the %s of column '%s' are too narrow for %s; cast it to a wider type",
                          what, exporter->name,
                          exporter->worker->context->channel ? "one row" : "all rows");
}

static void put_values(struct ArrowArray *array, int64_t buffer, const mgi_column_t *column)
{
    mgi_array_set_buffer(array, buffer, column->values.data, column->owners[MGI_OWNS_DATA]);
}

/* Fills a buffer with converted numbers. */
static mgi_status_t put_converted(exporter_t *exporter, mgi_convert_args_t args,
                                  struct ArrowArray *array, int64_t buffer)
{
    mgi_column_t numbers;
    MGI_TRY(
        mgi_column_new(exporter->worker, args.count, args.out_width, MGI_CLASS_SIGNED, &numbers));
    put_values(array, buffer, &numbers);
    args.out = (char *)numbers.values.data;
    return mgi_run_convert(exporter->worker, &args);
}

static mgi_status_t put_validity(exporter_t *exporter, const mgi_column_t *column,
                                 struct ArrowArray *array)
{
    mgi_op_worker_t *worker = exporter->worker;
    mgi_null_counts_t *counts = exporter->counts;
    if (!column->values.validity.data || !column->rows)
        return MGI_OK;
    if (!counts->valid_rows) {
        MGI_TRY(mgi_host_new(worker, counts->arrays, exporter->node_count));
        MGI_TRY(mgi_workspace(worker, exporter->node_count * 8, &counts->valid_rows));
        MGI_TRY(mgi_fill(worker, counts->valid_rows, 0, exporter->node_count * 8));
    }
    mgi_array_set_buffer(array, 0, column->values.validity.data, column->owners[MGI_OWNS_VALIDITY]);
    mgi_count_bits_args_t *args = &exporter->waiting;
    if (args->rows != column->rows || args->bitmap_count == MGI_TAKE_COLUMNS) {
        MGI_TRY(mgi_run_count_bits(worker, args));
        *args = (mgi_count_bits_args_t){(column->rows + 63) / 64, column->rows,
                                        .totals = counts->valid_rows + counts->count};
    }
    args->bitmaps[args->bitmap_count++] = array->buffers[0];
    counts->arrays[counts->count++] = array;
    return MGI_OK;
}

static uint64_t view_buffers(const mgi_column_t *column)
{
    return column->total ? (column->total - 1) / MGI_VIEW_BUFFER_BYTES + 1 : 0;
}

/* The buffers' sizes are in host memory, where Arrow's own library reads them. */
static mgi_status_t put_views(exporter_t *exporter, const mgi_column_t *column, int64_t *sizes,
                              struct ArrowArray *array)
{
    mgi_column_t views;
    for (uint64_t i = 0; i < view_buffers(column); i++) {
        const uint64_t start = i * MGI_VIEW_BUFFER_BYTES;
        sizes[i] = (int64_t)mgi_min(column->total - start, MGI_VIEW_BUFFER_BYTES + column->longest);
        mgi_array_set_buffer(array, 2 + (int64_t)i, column->values.bytes + start,
                             column->owners[MGI_OWNS_BYTES]);
    }
    mgi_array_set_buffer(array, array->n_buffers - 1, sizes, NULL);
    MGI_TRY(
        mgi_column_new(exporter->worker, column->rows, MGI_VIEW_BYTES, MGI_CLASS_STRING, &views));
    put_values(array, 1, &views);
    return mgi_run_make_views(
        exporter->worker,
        &(mgi_make_views_args_t){column->rows, column->values, (uint64_t *)views.values.data});
}

static mgi_status_t put_offsets(exporter_t *exporter, const mgi_type_t *type,
                                const mgi_column_t *column, struct ArrowArray *array)
{
    MGI_TRY(check_fits(exporter, type, column->total, "offsets"));
    put_values(array, 1, column);
    if (type->encoding == MGI_ENCODING_STRING)
        mgi_array_set_buffer(array, 2, column->values.bytes, column->owners[MGI_OWNS_BYTES]);
    if (type->encoding != MGI_ENCODING_LIST_VIEW)
        return MGI_OK;
    return put_converted(exporter,
                         (mgi_convert_args_t){column->rows, .conversion = MGI_CONVERT_TO_SIZES,
                                              .out_width = type->width,
                                              .in = mgi_numbers(column->values.data, type->width)},
                         array, 2);
}

/* Unused dictionary values are removed only if the index type cannot address them all. */
static mgi_status_t put_indices(exporter_t *exporter, const mgi_type_t *type, mgi_column_t *column,
                                struct ArrowArray *array)
{
    if (column->children->rows &&
        check_fits(exporter, type, column->children->rows - 1, "indices") != MGI_OK) {
        MGI_TRY(mgi_dictionary_prune(exporter->worker, column));
        MGI_TRY(check_fits(exporter, type, column->children->rows - (column->children->rows > 0),
                           "indices"));
    }
    if (type->width == 4 && !column->values.validity.data) {
        put_values(array, 1, column);
        return MGI_OK;
    }
    return put_converted(exporter,
                         (mgi_convert_args_t){column->rows, .conversion = MGI_CONVERT_INDICES,
                                              .out_width = type->width, .in = column->values},
                         array, 1);
}

// NOLINTBEGIN(misc-no-recursion): types are trees, of a bounded depth
static mgi_status_t export_node(exporter_t *exporter, const mgi_type_t *type, mgi_column_t column,
                                struct ArrowArray *array);

/* Exports the rows of `child` whose flag is 1. */
static mgi_status_t export_flagged(exporter_t *exporter, const mgi_type_t *type,
                                   const mgi_column_t *child, const uint32_t *flags,
                                   mgi_selection_t *rows, struct ArrowArray *array)
{
    mgi_column_t taken;
    *rows = mgi_rows_from(0, child->rows);
    if (flags)
        MGI_TRY(
            mgi_select(exporter->worker, mgi_ids_between(flags, 1, 1), child->rows, NULL, rows));
    MGI_TRY(mgi_take(exporter->worker, child, 1, *rows, &taken));
    return export_node(exporter, type, taken, array);
}

static mgi_status_t export_dense_children(exporter_t *exporter, const mgi_type_t *type,
                                          const mgi_column_t *column, struct ArrowArray *array)
{
    mgi_op_worker_t *worker = exporter->worker;
    mgi_convert_args_t args = {column->rows, .conversion = MGI_CONVERT_IS_CHILD, .out_width = 4,
                               .in = column->values};
    mgi_column_t offsets;
    mgi_selection_t rows;
    MGI_TRY(check_fits(exporter, &(mgi_type_t){.width = 4}, column->rows, "offsets"));
    MGI_TRY(mgi_column_new(worker, column->rows, 4, MGI_CLASS_SIGNED, &offsets));
    put_values(array, 1, &offsets);
    MGI_TRY(mgi_scratch(worker, column->rows * 4, &args.out));
    for (uint32_t i = 0; i < type->child_count; i++) {
        args.value = i;
        MGI_TRY(mgi_run_convert(worker, &args));
        MGI_TRY(export_flagged(exporter, &type->children[i], &column->children[i],
                               (const uint32_t *)args.out, &rows, array->children[i]));
        MGI_TRY(mgi_run_index(worker, &(mgi_index_args_t){rows.count, MGI_INDEX_INVERT,
                                                          .in = rows.rows.index,
                                                          .out = (uint32_t *)offsets.values.data}));
    }
    return MGI_OK;
}

/* Equal neighbours form a run, unless their type is nested. */
static mgi_status_t export_runs(exporter_t *exporter, const mgi_type_t *type,
                                const mgi_column_t *column, struct ArrowArray *array)
{
    mgi_op_worker_t *worker = exporter->worker;
    mgi_run_starts_args_t args = {.count = column->rows};
    mgi_selection_t starts;
    MGI_TRY(check_fits(exporter, type->children, column->rows, "run ends"));
    if (mgi_type_is_simple(type)) {
        mgi_keys_of_bits(column, &args.keys);
        MGI_TRY(mgi_scratch(worker, column->rows * 4, &args.out));
        MGI_TRY(mgi_run_run_starts(worker, &args));
    }
    MGI_TRY(export_flagged(exporter, &type->children[1], column, args.out, &starts,
                           array->children[1]));
    if (!starts.rows.index) {
        mgi_index_args_t numbers = {starts.count, .step = MGI_INDEX_ADD};
        MGI_TRY(mgi_scratch(worker, starts.count * 4, &numbers.out));
        MGI_TRY(mgi_run_index(worker, &numbers));
        starts.rows.index = numbers.out;
    }
    MGI_TRY(mgi_array_begin(array->children[0], type->children, starts.count, 2, 0, NULL));
    return put_converted(exporter,
                         (mgi_convert_args_t){starts.count, column->rows, 0, MGI_CONVERT_TO_ENDS,
                                              type->children->width,
                                              .in = mgi_numbers(starts.rows.index, 4)},
                         array->children[0], 1);
}

static mgi_status_t put_type_ids(exporter_t *exporter, const mgi_type_t *type,
                                 const mgi_column_t *column, struct ArrowArray *array)
{
    mgi_convert_args_t args = {column->rows, .conversion = MGI_CONVERT_TYPE_IDS, .out_width = 1,
                               .in = column->values};
    memcpy(args.table, type->type_ids, sizeof(args.table));
    return put_converted(exporter, args, array, 0);
}

static mgi_status_t export_node(exporter_t *exporter, const mgi_type_t *type, mgi_column_t column,
                                struct ArrowArray *array)
{
    const mgi_encoding_t encoding = type->encoding;
    const uint64_t more = encoding == MGI_ENCODING_VIEW ? view_buffers(&column) + 1 : 0;
    int64_t *sizes = NULL;
    MGI_TRY(mgi_array_begin(array, type, column.rows, mgi_type_buffers(type) + (int64_t)more,
                            more * sizeof(*sizes), &sizes));
    if (mgi_type_has_validity(type))
        MGI_TRY(put_validity(exporter, &column, array));
    if (encoding == MGI_ENCODING_BITS || encoding == MGI_ENCODING_FIXED)
        put_values(array, 1, &column);
    else if (encoding == MGI_ENCODING_VIEW)
        MGI_TRY(put_views(exporter, &column, sizes, array));
    else if (encoding == MGI_ENCODING_DICTIONARY)
        MGI_TRY(put_indices(exporter, type, &column, array));
    else if (encoding == MGI_ENCODING_RUNS)
        return export_runs(exporter, type, &column, array);
    else if (column.nesting == MGI_UNION)
        MGI_TRY(put_type_ids(exporter, type, &column, array));
    else if (mgi_column_has_runs(&column))
        MGI_TRY(put_offsets(exporter, type, &column, array));
    if (encoding == MGI_ENCODING_DENSE_UNION)
        return export_dense_children(exporter, type, &column, array);
    for (uint32_t i = 0; i < type->child_count; i++)
        MGI_TRY(export_node(exporter, &type->children[i], column.children[i],
                            mgi_array_child(array, i)));
    return MGI_OK;
}
// NOLINTEND(misc-no-recursion)

mgi_status_t mgi_export(mgi_op_worker_t *worker, const mgi_import_t *columns,
                        const mgi_column_t *table, struct ArrowDeviceArray *out,
                        mgi_null_counts_t *counts)
{
    exporter_t exporter = {worker, .counts = counts};
    *counts = (mgi_null_counts_t){0};
    for (uint32_t i = 0; i < table->child_count; i++)
        exporter.node_count += mgi_type_nodes(columns[i].type);
    MGI_TRY(mgi_batch_begin(out, table->child_count, table->rows, worker->device));
    for (uint32_t i = 0; i < table->child_count; i++) {
        mgi_column_t column = table->children[i];
        exporter.name = columns[i].name;
        MGI_TRY(mgi_own(worker, &column));
        MGI_TRY(export_node(&exporter, columns[i].type, column, out->array.children[i]));
    }
    return mgi_run_count_bits(worker, &exporter.waiting);
}

mgi_status_t mgi_export_null_counts(mgi_op_worker_t *worker, const mgi_null_counts_t *counts)
{
    uint64_t *valid_rows = NULL;
    if (!counts->count)
        return MGI_OK;
    MGI_TRY(mgi_host_new(worker, valid_rows, counts->count));
    MGI_TRY(mgi_read(worker, valid_rows, counts->valid_rows, counts->count * 8));
    for (uint64_t i = 0; i < counts->count; i++)
        counts->arrays[i]->null_count = counts->arrays[i]->length - (int64_t)valid_rows[i];
    return MGI_OK;
}
