/* Where the columns that an operator needs lie in its rows. */
#ifndef MGI_OPS_LAYOUT_H
#define MGI_OPS_LAYOUT_H

#include "ops/schema.h"

typedef struct mgi_column {
    const struct ArrowSchema *schema;
    mgi_type_t type; /* Once it is used. */
    bool is_used;
    bool may_be_null; /* On some endpoint. */
} mgi_column_t;

typedef enum mgi_use {
    MGI_USE_VALUE,
    MGI_USE_NULLS,    /* Only whether it is NULL. */
    MGI_USE_JOIN_KEY, /* Its NULL bit lies outside the key, since such a row matches nothing. */
    MGI_USE_GROUP_KEY
} mgi_use_t;

typedef struct mgi_cell {
    uint32_t column;
    mgi_use_t use;
    mgi_field_t field;
} mgi_cell_t;

/* A piece, before it is bound to a batch. */
typedef struct mgi_stencil {
    mgi_piece_t piece;
    uint32_t column;
    uint32_t skip_bytes;
} mgi_stencil_t;

typedef struct mgi_layout {
    MGI_LIST(mgi_cell_t) cells;
    MGI_LIST(mgi_stencil_t) stencils;
    mgi_form_t form;
    uint32_t row_bytes, plain_words;
} mgi_layout_t;

/* Adds a cell, unless one serves already. Keys are added first. */
mgi_status_t mgi_layout_add(mgi_pool_t *pool, mgi_layout_t *layout, const mgi_column_t *columns,
                            uint32_t column, mgi_use_t use);

/* With `has_keys`, rows are for a hash table. Keys of the same types get the same sections. */
mgi_status_t mgi_layout_finish(mgi_pool_t *pool, mgi_layout_t *layout, const mgi_column_t *columns,
                               bool has_keys);

/* The cell that serves a use of a column; or NULL. */
const mgi_cell_t *mgi_layout_find(const mgi_layout_t *layout, const mgi_column_t *columns,
                                  uint32_t column, mgi_use_t use);

/* Makes the piece of a stencil, for a checked batch. */
mgi_piece_t mgi_stencil_bind(const mgi_stencil_t *stencil, const mgi_column_t *columns,
                             const struct ArrowArray *batch);

/* Of rows that have this form, on a channel. */
uint32_t mgi_form_row_bytes(mgi_form_t form);

#endif
