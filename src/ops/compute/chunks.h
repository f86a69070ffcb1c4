/* Several tables with the same columns that stand for one, so that they need not be copied. */
#ifndef MGI_OPS_COMPUTE_CHUNKS_H
#define MGI_OPS_COMPUTE_CHUNKS_H

#include "ops/exchange/exchange.h"

/* The work on a chunk with fewer rows is less than its set-up. */
#define MGI_MIN_CHUNK_ROWS 1024U

/* Several are on a CPU, and have no dictionaries. Their ids are filters. */
typedef struct mgi_chunks {
    mgi_source_t *items;
    uint32_t count;
    uint64_t rows;
} mgi_chunks_t;

/* Leaves one chunk. */
mgi_status_t mgi_chunks_concat(mgi_op_worker_t *worker, mgi_chunks_t *chunks);

/* Gives the sizes of all chunks' leaves together, and which may be NULL. No row of it can be read.
 */
mgi_status_t mgi_chunks_describe(mgi_op_worker_t *worker, const mgi_chunks_t *chunks,
                                 mgi_column_t *table);

/* As mgi_take(), of the first `count` columns. `rows` lists rows of all chunks, end to end. */
mgi_status_t mgi_chunks_take(mgi_op_worker_t *worker, const mgi_chunks_t *chunks, uint32_t count,
                             mgi_selection_t rows, mgi_column_t *out);

#endif
