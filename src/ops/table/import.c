#include "ops/table/import.h"

#include "ops/compute/take.h"

#define MAX_CHECKS 32

/* Checks are batched, so that a table's flat columns share one wait for the results. */
typedef struct importer {
    mgi_op_worker_t *worker;
    const char *name;
    mgi_check_result_t *check;
    uint32_t check_count;
    struct {
        const char *name, *fault;
        mgi_column_t *runs;
    } checks[MAX_CHECKS];
} importer_t;

static mgi_status_t await_checks(importer_t *importer)
{
    mgi_check_result_t found[MAX_CHECKS];
    const uint32_t count = importer->check_count;
    importer->check_count = 0;
    if (count)
        MGI_TRY(mgi_read(importer->worker, found, importer->check, count * sizeof(*found)));
    for (uint32_t i = 0; i < count; i++) {
        mgi_column_t *runs = importer->checks[i].runs;
        const uint64_t total = found[i].last - found[i].first;
        if (found[i].is_malformed ||
            (runs && total && runs->nesting == MGI_LEAF && !runs->values.bytes)) {
            importer->name = importer->checks[i].name;
            return mgi_malformed(importer->checks[i].fault);
        }
        if (runs) {
            runs->base = found[i].first;
            runs->total = total;
            runs->longest = found[i].longest;
        }
    }
    return MGI_OK;
}

static mgi_status_t add_check(importer_t *importer, const char *fault, mgi_column_t *runs,
                              mgi_check_result_t **check)
{
    const size_t bytes = MAX_CHECKS * sizeof(mgi_check_result_t);
    if (importer->check_count == MAX_CHECKS)
        MGI_TRY(await_checks(importer));
    if (!importer->check)
        MGI_TRY(mgi_workspace(importer->worker, bytes, &importer->check));
    if (!importer->check_count)
        MGI_TRY(mgi_fill(importer->worker, importer->check, 0, bytes));
    importer->checks[importer->check_count].name = importer->name;
    importer->checks[importer->check_count].fault = fault;
    importer->checks[importer->check_count].runs = runs;
    *check = &importer->check[importer->check_count++];
    return MGI_OK;
}

/* Checks numbers, and converts them into `out` if that is set. */
static mgi_status_t convert(importer_t *importer, const char *fault, mgi_convert_args_t *args,
                            mgi_column_t *out)
{
    if (out) {
        out->values.layout = MGI_LAYOUT_FIXED;
        out->values.width = args->out_width;
        out->values.class_of = MGI_CLASS_UNSIGNED;
        MGI_TRY(mgi_column_add_values(importer->worker, out));
        args->out = (char *)out->values.data;
    }
    if (fault && args->count)
        MGI_TRY(add_check(importer, fault, NULL, &args->check));
    return mgi_run_convert(importer->worker, args);
}

static mgi_bits_t bits_from(const void *bitmap, uint64_t first)
{
    return (mgi_bits_t){bitmap ? (const uint8_t *)bitmap + first / 8 : NULL, first % 8};
}

/* Points the column at `count` of a buffer's items; or at a copy, if they are not aligned. */
static mgi_status_t point_at(importer_t *importer, mgi_array_slice_t slice, int buffer,
                             uint64_t count, mgi_column_t *out)
{
    const uint32_t width = out->values.width;
    const bool is_bytes =
        out->values.layout == MGI_LAYOUT_FIXED && out->values.class_of == MGI_CLASS_STRING;
    if (!slice.rows || !width)
        return MGI_OK;
    const char *data = (const char *)slice.array->buffers[buffer] + slice.first * width;
    out->values.data = data;
    if (is_bytes || (uintptr_t)data % mgi_min(width, 8) == 0)
        return MGI_OK;
    MGI_TRY(mgi_allocate(importer->worker, count * width, &out->owners[MGI_OWNS_DATA]));
    out->values.data = out->owners[MGI_OWNS_DATA]->block.data;
    return mgi_copy(importer->worker, (void *)out->values.data, data, count * width);
}

static mgi_status_t read_numbers(importer_t *importer, mgi_array_slice_t slice, int buffer,
                                 uint32_t width, mgi_values_t *out)
{
    mgi_column_t column = {.values = mgi_numbers(NULL, width)};
    column.values.class_of = MGI_CLASS_SIGNED;
    MGI_TRY(point_at(importer, slice, buffer, slice.rows, &column));
    *out = column.values;
    return MGI_OK;
}

static mgi_status_t import_offsets(importer_t *importer, mgi_array_slice_t slice, mgi_column_t *out)
{
    mgi_check_offsets_args_t args = {.count = slice.rows};
    out->values.layout = MGI_LAYOUT_OFFSETS;
    out->is_large = slice.type->width == 8;
    if (!slice.rows)
        return MGI_OK;
    MGI_TRY(point_at(importer, slice, 1, slice.rows + 1, out));
    MGI_TRY(add_check(importer, MGI_BAD_OFFSETS, out, &args.check));
    args.offsets = out->values;
    return mgi_launch_kernel(importer->worker, MGI_KERNEL_check_offsets, &args, MGI_PERSISTENT);
}

/* A producer may keep the buffers' sizes on the host or the device, so they are read back. */
static mgi_status_t import_views(importer_t *importer, mgi_array_slice_t slice, mgi_column_t *out)
{
    mgi_op_worker_t *worker = importer->worker;
    out->values.layout = MGI_LAYOUT_VIEWS;
    if (!slice.rows)
        return MGI_OK;
    const uint64_t count = (uint64_t)slice.array->n_buffers - 3;
    uint64_t *table = NULL;
    MGI_TRY(mgi_host_new(worker, table, 2 * count));
    if (count)
        MGI_TRY(mgi_read(worker, table + count, slice.array->buffers[count + 2], count * 8));
    for (uint64_t i = 0; i < count; i++) {
        table[i] = (uintptr_t)slice.array->buffers[2 + i];
        table[count + i] = table[i] && (int64_t)table[count + i] > 0 ? table[count + i] : 0;
    }
    MGI_TRY(mgi_allocate(worker, 16 * count, &out->owners[MGI_OWNS_BYTES]));
    uint64_t *copy = out->owners[MGI_OWNS_BYTES]->block.data;
    MGI_TRY(mgi_copy(worker, copy, table, 16 * count));
    out->values.bytes = (const char *)copy;
    MGI_TRY(point_at(importer, slice, 1, slice.rows, out));
    mgi_check_views_args_t args = {slice.rows, out->values, copy + count, (uint32_t)count, NULL};
    MGI_TRY(add_check(importer, "a view points outside its buffers", out, &args.check));
    return mgi_launch_kernel(worker, MGI_KERNEL_check_views, &args, MGI_PERSISTENT);
}

// NOLINTBEGIN(misc-no-recursion): types are trees, of a bounded depth
static mgi_status_t import_node(importer_t *importer, mgi_array_slice_t slice, mgi_column_t *out);

static const struct ArrowArray *child_array(mgi_array_slice_t slice, uint32_t child)
{
    return !slice.array              ? NULL
           : slice.array->dictionary ? slice.array->dictionary
                                     : slice.array->children[child];
}

static uint64_t child_rows(mgi_array_slice_t slice, uint32_t child)
{
    return slice.array ? (uint64_t)child_array(slice, child)->length : 0;
}

static mgi_status_t import_child(importer_t *importer, mgi_array_slice_t slice, uint32_t child,
                                 uint64_t first, uint64_t rows, mgi_column_t *out)
{
    return import_node(
        importer,
        (mgi_array_slice_t){&slice.type->children[child], child_array(slice, child), first, rows},
        out);
}

/* Imports a whole child, and gathers the selected rows. */
static mgi_status_t import_gathered(importer_t *importer, mgi_array_slice_t slice, uint32_t child,
                                    mgi_selection_t selection, mgi_column_t *out)
{
    mgi_column_t whole;
    MGI_TRY(import_child(importer, slice, child, 0, child_rows(slice, child), &whole));
    MGI_TRY(await_checks(importer));
    return mgi_take(importer->worker, &whole, 1, selection, out);
}

static mgi_status_t import_list(importer_t *importer, mgi_array_slice_t slice, mgi_column_t *out)
{
    MGI_TRY(import_offsets(importer, slice, out));
    MGI_TRY(await_checks(importer));
    return import_child(importer, slice, 0, out->base, out->total, out->children);
}

static mgi_status_t import_list_view(importer_t *importer, mgi_array_slice_t slice,
                                     mgi_column_t *out)
{
    mgi_convert_args_t args = {slice.rows, child_rows(slice, 0),
                               .conversion = MGI_CONVERT_LIST_SIZES, .out_width = 4};
    mgi_column_t lengths = {.rows = slice.rows};
    const uint32_t *elements = NULL;
    MGI_TRY(read_numbers(importer, slice, 1, slice.type->width, &args.other));
    MGI_TRY(read_numbers(importer, slice, 2, slice.type->width, &args.in));
    args.in.validity = out->values.validity;
    MGI_TRY(mgi_rows_check(args.limit));
    MGI_TRY(convert(importer, "a list lies outside its child", &args, &lengths));
    MGI_TRY(await_checks(importer));
    out->is_large = slice.type->width == 8;
    MGI_TRY(mgi_sum_lengths(importer->worker, (const uint32_t *)lengths.values.data,
                            mgi_rows_from(0, slice.rows), out));
    MGI_TRY(mgi_list_elements(
        importer->worker,
        (mgi_elements_args_t){out->total, .offsets = out->values, .starts = args.other}, slice.rows,
        NULL, &elements));
    return import_gathered(importer, slice, 0, mgi_rows_listed(elements, out->total, false),
                           out->children);
}

static mgi_status_t import_union(importer_t *importer, mgi_array_slice_t slice, mgi_column_t *out)
{
    const bool is_dense = slice.type->encoding == MGI_ENCODING_DENSE_UNION;
    mgi_convert_args_t args = {slice.rows, .conversion = MGI_CONVERT_TYPE_IDS, .out_width = 1};
    memset(args.table, 255, sizeof(args.table));
    for (uint32_t i = 0; i < out->child_count; i++)
        args.table[slice.type->type_ids[i]] = (uint8_t)i;
    MGI_TRY(read_numbers(importer, slice, 0, 1, &args.in));
    MGI_TRY(convert(importer, "a type id is none of its union's", &args, out));
    if (is_dense)
        MGI_TRY(read_numbers(importer, slice, 1, 4, &args.in));
    for (uint32_t i = 0; !is_dense && i < out->child_count; i++)
        MGI_TRY(import_child(importer, slice, i, slice.first, slice.rows, &out->children[i]));
    for (uint32_t i = 0; is_dense && i < out->child_count; i++) {
        mgi_column_t rows = {.rows = slice.rows};
        args = (mgi_convert_args_t){slice.rows, child_rows(slice, i), i, MGI_CONVERT_UNION_ROWS, 4,
                                    args.in,    .other = out->values};
        MGI_TRY(convert(importer, "a union's offset lies outside its child", &args, &rows));
        MGI_TRY(
            import_gathered(importer, slice, i,
                            mgi_rows_listed((const uint32_t *)rows.values.data, slice.rows, true),
                            &out->children[i]));
    }
    return MGI_OK;
}

static mgi_status_t import_runs(importer_t *importer, mgi_array_slice_t slice, mgi_column_t *out)
{
    const char *fault = "its run ends do not rise to its length";
    const uint64_t runs = slice.rows ? child_rows(slice, 0) : 0;
    mgi_column_t ends, rows = {.rows = slice.rows};
    if (slice.rows && (!runs || runs > child_rows(slice, 1)))
        return mgi_malformed(fault);
    MGI_TRY(import_child(importer, slice, 0, 0, runs, &ends));
    mgi_convert_args_t args = {runs, slice.first + slice.rows, .conversion = MGI_CONVERT_CHECK_ENDS,
                               .in = ends.values};
    MGI_TRY(convert(importer, fault, &args, NULL));
    args =
        (mgi_convert_args_t){slice.rows, runs, slice.first, MGI_CONVERT_RUNS, 4, .in = ends.values};
    MGI_TRY(convert(importer, NULL, &args, &rows));
    return import_gathered(importer, slice, 1,
                           mgi_rows_listed((const uint32_t *)rows.values.data, slice.rows, false),
                           out);
}

static mgi_status_t import_dictionary(importer_t *importer, mgi_array_slice_t slice,
                                      mgi_column_t *out)
{
    MGI_TRY(point_at(importer, slice, 1, slice.rows, out));
    mgi_convert_args_t args = {slice.rows, child_rows(slice, 0), .conversion = MGI_CONVERT_INDICES,
                               .out_width = 4, .in = out->values};
    MGI_TRY(convert(importer, "an index lies outside its dictionary", &args,
                    slice.type->width == 4 ? NULL : out));
    out->values.class_of = MGI_CLASS_UNSIGNED;
    return import_child(importer, slice, 0, 0, args.limit, out->children);
}

/* Checks the array, and sets up its node with its bitmap. */
static mgi_status_t begin_node(importer_t *importer, mgi_array_slice_t *slice, mgi_column_t *out)
{
    static const mgi_nesting_t nestings[] = {[MGI_ENCODING_LIST] = MGI_LIST,
                                             [MGI_ENCODING_LIST_VIEW] = MGI_LIST,
                                             [MGI_ENCODING_FIXED_LIST] = MGI_FIXED_LIST,
                                             [MGI_ENCODING_STRUCT] = MGI_STRUCT,
                                             [MGI_ENCODING_SPARSE_UNION] = MGI_UNION,
                                             [MGI_ENCODING_DENSE_UNION] = MGI_UNION,
                                             [MGI_ENCODING_DICTIONARY] = MGI_DICTIONARY};
    const mgi_type_t *type = slice->type;
    const mgi_column_t like = {
        nestings[type->encoding],
        .values = {.width = type->width, .class_of = (uint8_t)type->class_of},
        .child_count = type->child_count};
    if (slice->array || slice->rows)
        MGI_TRY(mgi_array_check(type, slice->array, slice->rows ? slice->first + slice->rows : 0));
    MGI_TRY(mgi_rows_check(slice->rows));
    MGI_TRY(mgi_column_like(importer->worker, &like, slice->rows, out));
    if (!slice->rows)
        return MGI_OK;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the check refuses rows with no array
    slice->first += (uint64_t)slice->array->offset;
    out->values.validity = bits_from(mgi_array_validity(type, slice->array), slice->first);
    return MGI_OK;
}

static mgi_status_t import_node(importer_t *importer, mgi_array_slice_t slice, mgi_column_t *out)
{
    const uint32_t width = slice.type->width;
    MGI_TRY(begin_node(importer, &slice, out));
    switch (slice.type->encoding) {
    case MGI_ENCODING_BITS:
        out->values.layout = MGI_LAYOUT_BITS;
        out->values.bit_offset = slice.first % 8;
        out->values.data =
            slice.rows ? (const char *)slice.array->buffers[1] + slice.first / 8 : NULL;
        return MGI_OK;
    case MGI_ENCODING_FIXED:
        out->values.layout = MGI_LAYOUT_FIXED;
        out->longest = width;
        return point_at(importer, slice, 1, slice.rows, out);
    case MGI_ENCODING_STRING:
        out->values.bytes = slice.rows ? slice.array->buffers[2] : NULL;
        return import_offsets(importer, slice, out);
    case MGI_ENCODING_VIEW:
        return import_views(importer, slice, out);
    case MGI_ENCODING_LIST:
        return import_list(importer, slice, out);
    case MGI_ENCODING_LIST_VIEW:
        return import_list_view(importer, slice, out);
    case MGI_ENCODING_FIXED_LIST:
        return import_child(importer, slice, 0, mgi_bytes_for(slice.first, width),
                            mgi_bytes_for(slice.rows, width), out->children);
    case MGI_ENCODING_SPARSE_UNION:
    case MGI_ENCODING_DENSE_UNION:
        return import_union(importer, slice, out);
    case MGI_ENCODING_RUNS:
        return import_runs(importer, slice, out);
    case MGI_ENCODING_DICTIONARY:
        out->values.layout = MGI_LAYOUT_FIXED;
        return import_dictionary(importer, slice, out);
    default:
        for (uint32_t i = 0; i < out->child_count; i++)
            MGI_TRY(import_child(importer, slice, i, slice.first, slice.rows, &out->children[i]));
        return MGI_OK;
    }
}
// NOLINTEND(misc-no-recursion)

static mgi_status_t import_column(importer_t *importer, const mgi_import_t *column,
                                  mgi_array_slice_t slice, mgi_column_t *out)
{
    const mgi_encoding_t encoding = column->type->encoding;
    importer->name = column->name;
    if (!column->wants_only_nulls)
        return import_node(importer, slice, out);
    if (mgi_type_has_validity(column->type) && encoding != MGI_ENCODING_DICTIONARY) {
        MGI_TRY(begin_node(importer, &slice, out));
        *out =
            (mgi_column_t){MGI_STRUCT, .rows = out->rows, .values.validity = out->values.validity};
        return MGI_OK;
    }
    MGI_TRY(import_node(importer, slice, out));
    MGI_TRY(await_checks(importer));
    return mgi_reduce_to_validity(importer->worker, out);
}

mgi_status_t mgi_import(mgi_op_worker_t *worker, const mgi_import_t *columns, uint32_t count,
                        uint64_t first, uint64_t rows, mgi_column_t *table)
{
    importer_t importer = {.worker = worker};
    const uint64_t mark = mgi_mark(worker);
    mgi_status_t status = mgi_table_new(worker, rows, count, table);
    for (uint32_t i = 0; status == MGI_OK && i < count; i++)
        status = import_column(&importer, &columns[i],
                               (mgi_array_slice_t){columns[i].type, columns[i].array, first, rows},
                               &table->children[i]);
    if (status == MGI_OK)
        status = await_checks(&importer);
    if (status == MGI_OK)
        mgi_free_since_except(worker, mark, table);
    return status == MGI_ERR_INVALID
               ? mgi_fail(status, "column '%s': %s", importer.name, mgi_last_error())
               : status;
}
