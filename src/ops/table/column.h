/*
 * A column as operators work on it: a tree whose nodes each have at most a bitmap, one buffer of
 * values or offsets, and one of bytes. List views, dense unions and runs are expanded on import.
 *
 * A column is a plain value that points to a worker's allocations, or to the caller's buffers. A
 * table is a struct column.
 */
#ifndef MGI_OPS_TABLE_COLUMN_H
#define MGI_OPS_TABLE_COLUMN_H

#include "ops/launch.h"

typedef enum mgi_nesting {
    MGI_LEAF,
    MGI_STRUCT,
    MGI_UNION,      /* Sparse. Its values are each row's child, and it has no bitmap. */
    MGI_LIST,       /* Its child starts at offset `base`. */
    MGI_FIXED_LIST, /* Its size is its values' width. */
    MGI_DICTIONARY  /* Its values are 32-bit indices, which may be anything under a NULL. */
} mgi_nesting_t;

/* A table has no bytes, so that place is free for the bounds of its parts. */
enum { MGI_OWNS_VALIDITY, MGI_OWNS_DATA, MGI_OWNS_BYTES, MGI_OWNS_CHILDREN, MGI_OWNERS };

typedef struct mgi_column {
    mgi_nesting_t nesting;
    bool is_large; /* Its type has 64-bit offsets. Any other's have them only if they must. */
    uint64_t rows;
    mgi_values_t values;
    uint64_t base, total, longest; /* Of runs: the first offset, and their lengths. */
    uint32_t child_count;
    struct mgi_column *children;
    mgi_allocation_t *owners[MGI_OWNERS];
} mgi_column_t;

static inline bool mgi_column_has_runs(const mgi_column_t *column)
{
    return column->values.layout >= MGI_LAYOUT_OFFSETS;
}

/* A node of the same kind, with no buffers, and with zeroed children. */
mgi_status_t mgi_column_like(mgi_op_worker_t *worker, const mgi_column_t *like, uint64_t rows,
                             mgi_column_t *out);

/* A table of zeroed columns. */
mgi_status_t mgi_table_new(mgi_op_worker_t *worker, uint64_t rows, uint32_t columns,
                           mgi_column_t *out);

/* A table of some of another's columns; with no `positions`, its first. */
mgi_status_t mgi_table_project(mgi_op_worker_t *worker, const mgi_column_t *table,
                               const uint32_t *positions, uint32_t count, mgi_column_t *out);

/* A leaf of numbers that are yet to be written. With a width of 0 they are bits. */
mgi_status_t mgi_column_new(mgi_op_worker_t *worker, uint64_t rows, uint32_t width,
                            mgi_class_t class_of, mgi_column_t *out);

/* These give a node a new buffer. Offsets become wide enough for `total`, and the first is set. */
mgi_status_t mgi_column_add_validity(mgi_op_worker_t *worker, mgi_column_t *column);
mgi_status_t mgi_column_add_values(mgi_op_worker_t *worker, mgi_column_t *column);
mgi_status_t mgi_column_add_runs(mgi_op_worker_t *worker, mgi_column_t *column, uint64_t total,
                                 uint32_t offset_width);

static inline uint32_t mgi_offset_width(const mgi_column_t *column, uint64_t total)
{
    return column->is_large || total > INT32_MAX ? 8 : 4;
}

/* Fails with MGI_ERR_NO_MEMORY, so that the batch shrinks, above MGI_MAX_ROWS. */
mgi_status_t mgi_rows_check(uint64_t rows);

/* Keeping protects a column's allocations from sweeps, until it is dropped as often. */
void mgi_column_keep(const mgi_column_t *column);
void mgi_column_drop(const mgi_column_t *column);
void mgi_sweep_except(mgi_op_worker_t *worker, uint64_t mark, const mgi_column_t *column);

/* Frees a column that nothing else points into, but for its dictionaries. */
void mgi_column_free(mgi_op_worker_t *worker, mgi_column_t *column);

/* Whether every buffer is a worker's, starts at row 0, and has the layout that a new one would. */
bool mgi_column_is_owned(const mgi_column_t *column);

/* One of the buffers of a node that is owned or flat, by its place among the owners. It may have
 * none there. */
const void *mgi_column_buffer(const mgi_column_t *node, int which, uint64_t *bytes);

/* Gives the node a buffer in that place, which `owner` may be NULL for. */
void mgi_column_set_buffer(mgi_column_t *node, int which, const void *data,
                           mgi_allocation_t *owner);

/* Whether all of its columns are leaves with values of one width. */
bool mgi_table_is_flat(const mgi_column_t *table);

/* Narrows a flat table to some of its rows, with no copy. It then owns nothing. */
mgi_status_t mgi_table_view(mgi_op_worker_t *worker, uint64_t first, uint64_t rows,
                            mgi_column_t *table);

uint64_t mgi_column_bytes(const mgi_column_t *column);

static inline mgi_values_t mgi_numbers(const void *data, uint32_t width)
{
    return (mgi_values_t){.data = data, .width = width, .layout = MGI_LAYOUT_FIXED};
}

#endif
