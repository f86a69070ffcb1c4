/* From Arrow's arrays to columns. */
#ifndef MGI_OPS_TABLE_IMPORT_H
#define MGI_OPS_TABLE_IMPORT_H

#include "ops/table/column.h"
#include "ops/table/type.h"

typedef struct mgi_import {
    const char *name;
    const mgi_type_t *type;
    const struct ArrowArray *array; /* On the worker's device. With no rows it may be NULL. */
    bool wants_only_nulls;          /* Import only the validity; see mgi_reduce_to_validity(). */
} mgi_import_t;

/*
 * Imports `rows` rows of each array, from `first` on, without copying where possible. It validates
 * everything that a kernel will use as an address. An error names the column.
 */
mgi_status_t mgi_import(mgi_op_worker_t *worker, const mgi_import_t *columns, uint32_t count,
                        uint64_t first, uint64_t rows, mgi_column_t *table);

#endif
