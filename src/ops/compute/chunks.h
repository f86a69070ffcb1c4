/* Several tables with the same columns that are treated as one, to avoid a copy. */
#ifndef MGI_OPS_COMPUTE_CHUNKS_H
#define MGI_OPS_COMPUTE_CHUNKS_H

#include "ops/exchange/exchange.h"

/* For a smaller chunk, the set-up costs more than the work. */
#define MGI_MIN_CHUNK_ROWS 1024U

/* There are several chunks only on a CPU, and only without dictionaries. Their ids are filters. */
typedef struct mgi_chunks {
    mgi_source_t *items;
    uint32_t count;
    uint64_t rows;
} mgi_chunks_t;

/* Concatenates the chunks into one, in place. */
mgi_status_t mgi_chunks_concat(mgi_op_worker_t *worker, mgi_chunks_t *chunks);

/* Makes a table with the chunks' combined sizes and nullability. Its rows cannot be read. */
mgi_status_t mgi_chunks_describe(mgi_op_worker_t *worker, const mgi_chunks_t *chunks,
                                 mgi_column_t *table);

/* As mgi_take(), for the first `count` columns. Row numbers run through all chunks. */
mgi_status_t mgi_chunks_take(mgi_op_worker_t *worker, const mgi_chunks_t *chunks, uint32_t count,
                             mgi_selection_t rows, mgi_column_t *out);

#endif
