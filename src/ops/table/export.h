/* From columns to Arrow's arrays. */
#ifndef MGI_OPS_TABLE_EXPORT_H
#define MGI_OPS_TABLE_EXPORT_H

#include "ops/table/import.h"

typedef struct mgi_null_counts {
    uint64_t count;
    uint64_t *valid_rows;       /* On the device, for each of... */
    struct ArrowArray **arrays; /* ...the arrays that have a bitmap. */
} mgi_null_counts_t;

/*
 * Makes a record batch of the table, with the types of `columns`. It shares the owned buffers. Its
 * values are there once the stream has drained. Release it even on failure.
 *
 * MGI_ERR_NO_MEMORY also says that a type's offsets, run ends or indices are too narrow.
 */
mgi_status_t mgi_export(mgi_op_worker_t *worker, const mgi_import_t *columns,
                        const mgi_column_t *table, struct ArrowDeviceArray *out,
                        mgi_null_counts_t *counts);

/* Completes the batch, before anything is swept. It waits, so all workers export first. */
mgi_status_t mgi_export_null_counts(mgi_op_worker_t *worker, const mgi_null_counts_t *counts);

#endif
