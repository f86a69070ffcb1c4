#include "ops/table/column.h"

mgi_status_t mgi_column_like(mgi_op_worker_t *worker, const mgi_column_t *like, uint64_t rows,
                             mgi_column_t *out)
{
    const mgi_values_t values = {.width = like->values.width,
                                 .layout = like->values.layout,
                                 .class_of = like->values.class_of};
    *out =
        (mgi_column_t){like->nesting, like->is_large,           rows,
                       values,        .longest = like->longest, .child_count = like->child_count};
    return out->child_count ? mgi_host_allocate(worker, out->child_count * sizeof(mgi_column_t),
                                                &out->children, &out->owners[MGI_OWNS_CHILDREN])
                            : MGI_OK;
}

mgi_status_t mgi_table_new(mgi_op_worker_t *worker, uint64_t rows, uint32_t columns,
                           mgi_column_t *out)
{
    return mgi_column_like(worker, &(mgi_column_t){MGI_STRUCT, .child_count = columns}, rows, out);
}

mgi_status_t mgi_table_project(mgi_op_worker_t *worker, const mgi_column_t *table,
                               const uint32_t *positions, uint32_t count, mgi_column_t *out)
{
    mgi_column_t made;
    MGI_TRY(mgi_table_new(worker, table->rows, count, &made));
    for (uint32_t i = 0; i < count; i++)
        made.children[i] = table->children[positions ? positions[i] : i];
    *out = made;
    return MGI_OK;
}

mgi_status_t mgi_column_new(mgi_op_worker_t *worker, uint64_t rows, uint32_t width,
                            mgi_class_t class_of, mgi_column_t *out)
{
    *out = (mgi_column_t){.rows = rows,
                          .values = {.width = width,
                                     .layout = width ? MGI_LAYOUT_FIXED : MGI_LAYOUT_BITS,
                                     .class_of = (uint8_t)class_of}};
    return mgi_column_add_values(worker, out);
}

static mgi_status_t add_buffer(mgi_op_worker_t *worker, mgi_column_t *column, int which,
                               uint64_t bytes, void *pointer)
{
    MGI_TRY(mgi_allocate(worker, bytes, &column->owners[which]));
    memcpy(pointer, &column->owners[which]->block.data, sizeof(void *));
    return MGI_OK;
}

mgi_status_t mgi_column_add_validity(mgi_op_worker_t *worker, mgi_column_t *column)
{
    column->values.validity.offset = 0;
    return add_buffer(worker, column, MGI_OWNS_VALIDITY, (column->rows + 7) / 8,
                      &column->values.validity.data);
}

mgi_status_t mgi_column_add_values(mgi_op_worker_t *worker, mgi_column_t *column)
{
    return add_buffer(worker, column, MGI_OWNS_DATA,
                      column->values.layout == MGI_LAYOUT_BITS
                          ? (column->rows + 7) / 8
                          : mgi_bytes_for(column->rows, column->values.width),
                      &column->values.data);
}

mgi_status_t mgi_column_add_runs(mgi_op_worker_t *worker, mgi_column_t *column, uint64_t total,
                                 uint32_t offset_width)
{
    column->total = total;
    column->values.layout = MGI_LAYOUT_OFFSETS;
    column->values.width = offset_width;
    MGI_TRY(add_buffer(worker, column, MGI_OWNS_DATA, (column->rows + 1) * offset_width,
                       &column->values.data));
    if (column->nesting == MGI_LEAF)
        MGI_TRY(add_buffer(worker, column, MGI_OWNS_BYTES, total, &column->values.bytes));
    return mgi_fill(worker, (void *)column->values.data, 0, offset_width);
}

const void *mgi_column_buffer(const mgi_column_t *node, int which, uint64_t *bytes)
{
    const mgi_values_t *values = &node->values;
    const bool has_runs = mgi_column_has_runs(node);
    if (which == MGI_OWNS_VALIDITY) {
        *bytes = (values->validity.offset + node->rows + 7) / 8;
        return values->validity.data;
    }
    if (which == MGI_OWNS_BYTES) {
        *bytes = node->total;
        return has_runs && node->nesting == MGI_LEAF ? values->bytes : NULL;
    }
    *bytes = values->layout == MGI_LAYOUT_BITS ? (values->bit_offset + node->rows + 7) / 8
                                               : (node->rows + has_runs) * values->width;
    return values->layout ? values->data : NULL;
}

void mgi_column_set_buffer(mgi_column_t *node, int which, const void *data, mgi_allocation_t *owner)
{
    node->owners[which] = owner;
    if (which == MGI_OWNS_VALIDITY)
        node->values.validity.data = data;
    else if (which == MGI_OWNS_DATA)
        node->values.data = data;
    else
        node->values.bytes = data;
}

bool mgi_table_is_flat(const mgi_column_t *table)
{
    bool is_flat = true;
    for (uint32_t i = 0; i < table->child_count; i++)
        is_flat &=
            table->children[i].nesting == MGI_LEAF && !mgi_column_has_runs(&table->children[i]);
    return is_flat;
}

mgi_status_t mgi_table_view(mgi_op_worker_t *worker, uint64_t first, uint64_t rows,
                            mgi_column_t *table)
{
    MGI_TRY(mgi_table_project(worker, table, NULL, table->child_count, table));
    table->rows = rows;
    for (mgi_column_t *leaf = table->children; leaf < table->children + table->child_count;
         leaf++) {
        mgi_values_t *values = &leaf->values;
        const uint64_t valid = values->validity.offset + first, bit = values->bit_offset + first;
        leaf->rows = rows;
        memset(leaf->owners, 0, sizeof(leaf->owners));
        if (values->validity.data)
            values->validity = (mgi_bits_t){values->validity.data + valid / 8, valid % 8};
        if (values->layout == MGI_LAYOUT_BITS)
            values->bit_offset = bit % 8;
        if (values->data)
            values->data += values->layout == MGI_LAYOUT_BITS ? bit / 8 : first * values->width;
    }
    return MGI_OK;
}

mgi_status_t mgi_rows_check(uint64_t rows)
{
    return rows <= MGI_MAX_ROWS
               ? MGI_OK
               : mgi_fail(MGI_ERR_NO_MEMORY,
                          "an endpoint would hold over %u rows or list elements at once; use more "
                          "endpoints",
                          MGI_MAX_ROWS);
}

// NOLINTBEGIN(misc-no-recursion): columns are trees, of a bounded depth
static void add_keeps(const mgi_column_t *column, uint32_t change)
{
    for (int i = 0; i < MGI_OWNERS; i++) {
        if (column->owners[i])
            column->owners[i]->keeps += change;
    }
    for (uint32_t i = 0; i < column->child_count; i++)
        add_keeps(&column->children[i], change);
}

void mgi_column_free(mgi_op_worker_t *worker, mgi_column_t *column)
{
    for (uint32_t i = 0; column->nesting != MGI_DICTIONARY && i < column->child_count; i++)
        mgi_column_free(worker, &column->children[i]);
    for (int i = 0; i < MGI_OWNS_CHILDREN; i++)
        mgi_free(worker, column->owners[i]);
    *column = (mgi_column_t){0};
}

static bool starts(const mgi_column_t *column, int which, const void *data)
{
    return column->owners[which] && column->owners[which]->block.data == data;
}

bool mgi_column_is_owned(const mgi_column_t *column)
{
    const mgi_values_t *values = &column->values;
    bool is_owned =
        !(values->validity.data && values->validity.offset) && !values->bit_offset &&
        (!values->validity.data || starts(column, MGI_OWNS_VALIDITY, values->validity.data)) &&
        (!values->layout || starts(column, MGI_OWNS_DATA, values->data));
    if (mgi_column_has_runs(column))
        is_owned &= values->layout == MGI_LAYOUT_OFFSETS && !column->base &&
                    values->width == mgi_offset_width(column, column->total) &&
                    (column->nesting == MGI_LIST || starts(column, MGI_OWNS_BYTES, values->bytes));
    for (uint32_t i = 0; is_owned && i < column->child_count; i++)
        is_owned = mgi_column_is_owned(&column->children[i]);
    return is_owned;
}

uint64_t mgi_column_bytes(const mgi_column_t *column)
{
    uint64_t bytes = column->rows * (column->values.layout ? column->values.width : 0) +
                     (column->values.validity.data ? column->rows / 8 : 0) +
                     (column->nesting == MGI_LEAF ? column->total : 0);
    for (uint32_t i = 0; i < column->child_count; i++)
        bytes += mgi_column_bytes(&column->children[i]);
    return bytes;
}
// NOLINTEND(misc-no-recursion)

void mgi_column_keep(const mgi_column_t *column)
{
    add_keeps(column, 1);
}

void mgi_column_drop(const mgi_column_t *column)
{
    add_keeps(column, UINT32_MAX);
}

void mgi_free_since_except(mgi_op_worker_t *worker, uint64_t mark, const mgi_column_t *column)
{
    mgi_column_keep(column);
    mgi_free_since(worker, mark);
    mgi_column_drop(column);
}
