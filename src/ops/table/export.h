/* From columns to Arrow's arrays. */
#ifndef MGI_OPS_TABLE_EXPORT_H
#define MGI_OPS_TABLE_EXPORT_H

#include "ops/table/import.h"

/*
 * Makes a record batch of the table, with the types of `columns`. It shares the owned buffers, and
 * has exact counts of NULLs. Its values are there once the stream has drained. Release it even on
 * failure.
 *
 * MGI_ERR_NO_MEMORY also says that a type's offsets, run ends or indices are too narrow.
 */
mgi_status_t mgi_export(mgi_op_worker_t *worker, const mgi_import_t *columns,
                        const mgi_column_t *table, struct ArrowDeviceArray *out);

#endif
