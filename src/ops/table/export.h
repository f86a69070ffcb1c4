/* From columns to Arrow's arrays. */
#ifndef MGI_OPS_TABLE_EXPORT_H
#define MGI_OPS_TABLE_EXPORT_H

#include "ops/table/import.h"

typedef struct mgi_null_counts {
    uint64_t count;
    uint64_t *valid_rows;       /* On the device: a count for each of `arrays`. */
    struct ArrowArray **arrays; /* The arrays that have a validity bitmap. */
} mgi_null_counts_t;

/*
 * Exports the table as a record batch with the types of `columns`, sharing its owned buffers. The
 * values are valid once the stream has drained. Release `out` even on failure.
 *
 * MGI_ERR_NO_MEMORY can also mean that a type's offsets, run ends or indices are too narrow.
 */
mgi_status_t mgi_export(mgi_op_worker_t *worker, const mgi_import_t *columns,
                        const mgi_column_t *table, struct ArrowDeviceArray *out,
                        mgi_null_counts_t *counts);

/*
 * Sets the batch's null counts. Call it before any sweep. It waits for the stream, so let all
 * workers export first.
 */
mgi_status_t mgi_export_null_counts(mgi_op_worker_t *worker, const mgi_null_counts_t *counts);

#endif
