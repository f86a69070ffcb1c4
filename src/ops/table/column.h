/*
 * A column as operators see it: a tree whose nodes each have at most a validity bitmap, one buffer
 * of values or offsets, and one of bytes. List views, dense unions and run-end encoding are
 * expanded on import. Elsewhere a *run* is one variable-length value: a string's bytes, or a list's
 * elements.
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
    MGI_UNION,      /* Sparse. Its values are child numbers, and it has no bitmap. */
    MGI_LIST,       /* Its child starts at offset `base`. */
    MGI_FIXED_LIST, /* `values.width` is the list size. */
    MGI_DICTIONARY  /* Its values are 32-bit indices; undefined for NULL rows. */
} mgi_nesting_t;

/* A table has no bytes buffer, so it uses MGI_OWNS_BYTES for the bounds of its parts. */
enum { MGI_OWNS_VALIDITY, MGI_OWNS_DATA, MGI_OWNS_BYTES, MGI_OWNS_CHILDREN, MGI_OWNERS };

typedef struct mgi_column {
    mgi_nesting_t nesting;
    bool is_large; /* The type has 64-bit offsets. Other columns get them only if needed. */
    uint64_t rows;
    mgi_values_t values;
    uint64_t base, total, longest; /* Of runs: first offset, total length, longest length. */
    uint32_t child_count;
    struct mgi_column *children;
    mgi_allocation_t *owners[MGI_OWNERS];
} mgi_column_t;

static inline bool mgi_column_has_runs(const mgi_column_t *column)
{
    return column->values.layout >= MGI_LAYOUT_OFFSETS;
}

/* Makes a node of the same kind as `like`, with no buffers and with zeroed children. */
mgi_status_t mgi_column_like(mgi_op_worker_t *worker, const mgi_column_t *like, uint64_t rows,
                             mgi_column_t *out);

/* Makes a table of zeroed columns. */
mgi_status_t mgi_table_new(mgi_op_worker_t *worker, uint64_t rows, uint32_t columns,
                           mgi_column_t *out);

/* Selects the columns at `positions`; or if that is NULL, the first `count` columns. */
mgi_status_t mgi_table_project(mgi_op_worker_t *worker, const mgi_column_t *table,
                               const uint32_t *positions, uint32_t count, mgi_column_t *out);

/* Allocates an uninitialised leaf of numbers. A width of 0 means bits. */
mgi_status_t mgi_column_new(mgi_op_worker_t *worker, uint64_t rows, uint32_t width,
                            mgi_class_t class_of, mgi_column_t *out);

/* These allocate a node's buffers. mgi_column_add_runs() also zeroes the first offset. */
mgi_status_t mgi_column_add_validity(mgi_op_worker_t *worker, mgi_column_t *column);
mgi_status_t mgi_column_add_values(mgi_op_worker_t *worker, mgi_column_t *column);
mgi_status_t mgi_column_add_runs(mgi_op_worker_t *worker, mgi_column_t *column, uint64_t total,
                                 uint32_t offset_width);

static inline uint32_t mgi_offset_width(const mgi_column_t *column, uint64_t total)
{
    return column->is_large || total > INT32_MAX ? 8 : 4;
}

/* Fails above MGI_MAX_ROWS, with MGI_ERR_NO_MEMORY so that the caller retries with fewer rows. */
mgi_status_t mgi_rows_check(uint64_t rows);

/* Keeping protects a column's allocations from mgi_free_since(). Each keep needs one drop. */
void mgi_column_keep(const mgi_column_t *column);
void mgi_column_drop(const mgi_column_t *column);
void mgi_free_since_except(mgi_op_worker_t *worker, uint64_t mark, const mgi_column_t *column);

/* Frees a column, except its dictionaries. Nothing else may point into it. */
void mgi_column_free(mgi_op_worker_t *worker, mgi_column_t *column);

/* Whether every buffer belongs to a worker, starts at row 0, and is laid out like a new one. */
bool mgi_column_is_owned(const mgi_column_t *column);

/* Returns a buffer of an owned or flat node, or NULL. `which` is an MGI_OWNS_* index. */
const void *mgi_column_buffer(const mgi_column_t *node, int which, uint64_t *bytes);

/* Sets the buffer with that MGI_OWNS_* index. `owner` may be NULL. */
void mgi_column_set_buffer(mgi_column_t *node, int which, const void *data,
                           mgi_allocation_t *owner);

/* Whether all columns are fixed-width leaves. */
bool mgi_table_is_flat(const mgi_column_t *table);

/* Slices a flat table in place, without copying. The slice owns no buffers. */
mgi_status_t mgi_table_view(mgi_op_worker_t *worker, uint64_t first, uint64_t rows,
                            mgi_column_t *table);

uint64_t mgi_column_bytes(const mgi_column_t *column);

static inline mgi_values_t mgi_numbers(const void *data, uint32_t width)
{
    return (mgi_values_t){.data = data, .width = width, .layout = MGI_LAYOUT_FIXED};
}

#endif
