#include "ops/compute/take.h"

#define MAX_WAITING_RUNS 16

/* Batches buffers, so that they share a launch, and runs share one wait for their totals. */
typedef struct taker {
    mgi_op_worker_t *worker;
    mgi_selection_t selection;
    mgi_take_args_t fixed;
    uint32_t run_count;
    struct {
        const mgi_column_t *from;
        mgi_column_t *to;
        mgi_starts_t starts;
    } runs[MAX_WAITING_RUNS];
} taker_t;

static mgi_status_t flush_fixed(taker_t *taker)
{
    if (taker->fixed.column_count)
        MGI_TRY(mgi_run_take(taker->worker, &taker->fixed));
    taker->fixed.column_count = 0;
    return MGI_OK;
}

static mgi_status_t add_fixed(taker_t *taker, const void *data, uint32_t bit_offset, uint32_t width,
                              const void *out)
{
    if (taker->fixed.column_count == MGI_TAKE_COLUMNS)
        MGI_TRY(flush_fixed(taker));
    taker->fixed.columns[taker->fixed.column_count++] =
        (mgi_take_column_t){data, (char *)out, width, bit_offset};
    return MGI_OK;
}

static mgi_status_t take_values(taker_t *taker, const char *data, uint32_t width, const char *out)
{
    const mgi_selection_t selection = taker->selection;
    const uint32_t unit = mgi_unit_for((uintptr_t)data | width | 8);
    if (!width || !selection.count)
        return MGI_OK;
    if (unit == width)
        return add_fixed(taker, data, 0, width, out);
    return mgi_run_take_wide(
        taker->worker, &(mgi_take_wide_args_t){selection.count * (width / unit), selection.rows,
                                               data, (char *)out, unit, width / unit});
}

mgi_status_t mgi_list_elements(mgi_op_worker_t *worker, mgi_elements_args_t args, uint64_t lists,
                               const uint32_t **parents, const uint32_t **elements)
{
    MGI_TRY(mgi_rows_check(args.count));
    MGI_TRY(mgi_scratch(worker, args.count * 4, &args.out));
    if (parents)
        MGI_TRY(mgi_scratch(worker, args.count * 4, parents));
    args.parents = parents ? *parents : args.out;
    if (args.offsets.layout)
        MGI_TRY(mgi_find_parents(worker, (mgi_parents_args_t){.elements = args.count,
                                                              .first = args.first,
                                                              .lists = lists,
                                                              .offsets = args.offsets,
                                                              .out = (char *)args.parents,
                                                              .out_width = 4}));
    *elements = args.out;
    return mgi_run_elements(worker, &args);
}

// NOLINTBEGIN(misc-no-recursion): columns are trees, of a bounded depth
static mgi_status_t take_elements(taker_t *taker, const mgi_column_t *from, mgi_column_t *to)
{
    const bool is_fixed = from->nesting == MGI_FIXED_LIST;
    const mgi_column_t *child = from->children;
    const uint64_t count = is_fixed ? to->rows * to->values.width : to->total;
    const uint64_t width = (uint64_t)from->values.width * child->values.width;
    if (is_fixed && child->nesting == MGI_LEAF && child->values.layout == MGI_LAYOUT_FIXED &&
        !child->values.validity.data && width <= INT32_MAX) {
        MGI_TRY(mgi_rows_check(count));
        MGI_TRY(mgi_column_like(taker->worker, child, count, to->children));
        MGI_TRY(mgi_column_add_values(taker->worker, to->children));
        return take_values(taker, child->values.data, (uint32_t)width, to->children->values.data);
    }
    const uint32_t *elements = NULL;
    const mgi_elements_args_t args = {count, .offsets = to->values, .starts = from->values,
                                      .base = from->base, .rows = taker->selection.rows};
    MGI_TRY(mgi_list_elements(taker->worker, args, to->rows, NULL, &elements));
    return mgi_take(taker->worker, child, 1,
                    mgi_rows_listed(elements, count, is_fixed && taker->selection.has_none),
                    to->children);
}

static mgi_status_t flush_runs(taker_t *taker)
{
    mgi_op_worker_t *worker = taker->worker;
    const mgi_selection_t selection = taker->selection;
    uint64_t totals[MAX_WAITING_RUNS] = {0}, *on_device = NULL;
    if (taker->run_count && selection.count) {
        MGI_TRY(mgi_readback(worker, sizeof(totals), &on_device));
        for (uint32_t i = 0; i < taker->run_count; i++) {
            mgi_count_args_t args = {selection.count,
                                     MGI_ALL_IDS,
                                     taker->runs[i].from->values,
                                     selection.rows,
                                     .totals = on_device + i,
                                     .longest = taker->runs[i].from->longest};
            MGI_TRY(mgi_count(worker, &args));
            taker->runs[i].starts = args.starts;
        }
        MGI_TRY(mgi_read(worker, totals, on_device, taker->run_count * sizeof(*totals)));
    }
    for (uint32_t i = 0; i < taker->run_count; i++) {
        const mgi_column_t *from = taker->runs[i].from;
        mgi_column_t *to = taker->runs[i].to;
        MGI_TRY(mgi_column_add_runs(worker, to, totals[i], mgi_offset_width(to, totals[i])));
        mgi_scatter_runs_args_t args = {
            selection.count,
            MGI_ALL_IDS,
            from->values,
            selection.rows,
            .run_starts = taker->runs[i].starts,
            .target = {(char *)to->values.data + to->values.width, (char *)to->values.bytes, 0},
            .totals = on_device ? on_device + i : NULL,
            .source_end = mgi_runs_end(from),
            .end_width = to->values.width,
            .has_bytes = to->nesting == MGI_LEAF};
        MGI_TRY(mgi_scatter_runs(worker, &args, totals[i]));
        if (to->nesting == MGI_LIST)
            MGI_TRY(take_elements(taker, from, to));
    }
    taker->run_count = 0;
    return MGI_OK;
}

static mgi_status_t take_node(taker_t *taker, const mgi_column_t *from, mgi_column_t *to)
{
    mgi_op_worker_t *worker = taker->worker;
    const mgi_values_t *values = &from->values;
    const bool has_bitmap =
        from->nesting != MGI_UNION && (from->nesting != MGI_LEAF || values->layout);
    MGI_TRY(mgi_column_like(worker, from, taker->selection.count, to));
    if (has_bitmap && (values->validity.data || taker->selection.has_none)) {
        MGI_TRY(mgi_column_add_validity(worker, to));
        MGI_TRY(add_fixed(taker, values->validity.data, values->validity.offset, 0,
                          to->values.validity.data));
    }
    if (mgi_column_has_runs(from)) {
        if (taker->run_count == MAX_WAITING_RUNS)
            MGI_TRY(flush_runs(taker));
        taker->runs[taker->run_count].from = from;
        taker->runs[taker->run_count++].to = to;
        return MGI_OK;
    }
    if (values->layout) {
        MGI_TRY(mgi_column_add_values(worker, to));
        MGI_TRY(values->layout == MGI_LAYOUT_BITS
                    ? add_fixed(taker, values->data, values->bit_offset, 0, to->values.data)
                    : take_values(taker, values->data, values->width, to->values.data));
    }
    if (from->nesting == MGI_FIXED_LIST)
        return take_elements(taker, from, to);
    if (from->nesting == MGI_DICTIONARY) {
        *to->children = *from->children;
        return mgi_own(worker, to->children);
    }
    for (uint32_t i = 0; i < from->child_count; i++)
        MGI_TRY(take_node(taker, &from->children[i], &to->children[i]));
    return MGI_OK;
}

mgi_status_t mgi_take(mgi_op_worker_t *worker, const mgi_column_t *columns, uint32_t count,
                      mgi_selection_t selection, mgi_column_t *out)
{
    taker_t taker = {worker, selection, .fixed = {selection.count, .rows = selection.rows}};
    const uint64_t mark = mgi_mark(worker);
    for (uint32_t i = 0; i < count; i++)
        MGI_TRY(take_node(&taker, &columns[i], &out[i]));
    MGI_TRY(flush_runs(&taker));
    MGI_TRY(flush_fixed(&taker));
    mgi_free_since_except(worker, mark, &(mgi_column_t){.child_count = count, .children = out});
    return MGI_OK;
}

mgi_status_t mgi_own(mgi_op_worker_t *worker, mgi_column_t *column)
{
    const mgi_column_t old = *column;
    return mgi_column_is_owned(column)
               ? MGI_OK
               : mgi_take(worker, &old, 1, mgi_rows_from(0, old.rows), column);
}

mgi_status_t mgi_reduce_to_validity(mgi_op_worker_t *worker, mgi_column_t *column)
{
    mgi_column_t out = {MGI_STRUCT, .rows = column->rows,
                        .values.validity = column->values.validity,
                        .owners[MGI_OWNS_VALIDITY] = column->owners[MGI_OWNS_VALIDITY]};
    const bool is_null_type = column->nesting == MGI_LEAF && !column->values.layout;
    const bool has_children = column->nesting == MGI_UNION || column->nesting == MGI_DICTIONARY;
    mgi_validity_args_t args = {.count = column->rows};
    if (is_null_type) {
        MGI_TRY(mgi_column_add_validity(worker, &out));
        MGI_TRY(mgi_fill(worker, (void *)out.values.validity.data, 0, (out.rows + 7) / 8));
    }
    for (uint32_t i = 0; has_children && i < column->child_count; i++) {
        mgi_column_t child = column->children[i];
        MGI_TRY(mgi_reduce_to_validity(worker, &child));
        if (!child.values.validity.data)
            continue;
        args.key.values =
            (mgi_values_t){.validity = child.values.validity, .layout = MGI_LAYOUT_FIXED};
        if (column->nesting == MGI_UNION) {
            args.children = (const uint8_t *)column->values.data;
            args.child = i;
            args.earlier = out.values.validity;
        } else {
            args.key.indices = (const uint32_t *)column->values.data;
            args.key.index_validity = column->values.validity;
        }
        MGI_TRY(mgi_column_add_validity(worker, &out));
        args.out = (uint8_t *)out.values.validity.data;
        MGI_TRY(mgi_run_validity(worker, &args));
    }
    *column = out;
    return MGI_OK;
}
// NOLINTEND(misc-no-recursion)

mgi_status_t mgi_take_table(mgi_op_worker_t *worker, const mgi_column_t *table,
                            mgi_selection_t selection, mgi_column_t *out)
{
    mgi_column_t made;
    MGI_TRY(mgi_table_new(worker, selection.count, table->child_count, &made));
    MGI_TRY(mgi_take(worker, table->children, table->child_count, selection, made.children));
    *out = made;
    return MGI_OK;
}

mgi_status_t mgi_decode(mgi_op_worker_t *worker, mgi_column_t *column)
{
    while (column->nesting == MGI_DICTIONARY) {
        const mgi_column_t encoded = *column;
        mgi_convert_args_t args = {encoded.rows, .value = MGI_NO_ROW, MGI_CONVERT_INDICES,
                                   .out_width = 4, .in = encoded.values};
        if (encoded.values.validity.data) {
            MGI_TRY(mgi_scratch(worker, encoded.rows * 4, &args.out));
            MGI_TRY(mgi_run_convert(worker, &args));
        }
        const char *indices = args.out ? args.out : encoded.values.data;
        MGI_TRY(mgi_take(worker, encoded.children, 1,
                         mgi_rows_listed((const uint32_t *)indices, encoded.rows, args.out != NULL),
                         column));
    }
    return MGI_OK;
}
