/* Tables that the library makes. Each child owns what it has, so a consumer may move it out. */
#ifndef MGI_OPS_EXPORT_H
#define MGI_OPS_EXPORT_H

#include "ops/block.h"

#include <mgi/ops.h>

/* Gives a table whose columns have no type and no buffers. Release it even on failure. */
mgi_status_t mgi_table_begin(mgi_table_t *table, size_t columns, int device);

/* Copies the format, name, metadata and flags of `like`. */
mgi_status_t mgi_table_name_column(mgi_table_t *table, size_t column,
                                   const struct ArrowSchema *like);

/* Takes the blocks over: validity, values or offsets, and a string's bytes. */
void mgi_table_fill_column(mgi_table_t *table, size_t column, mgi_block_t *blocks, int count,
                           uint64_t offset);

#endif
