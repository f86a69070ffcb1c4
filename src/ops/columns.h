/* One desk's output columns, while a batch is made. */
#ifndef MGI_OPS_COLUMNS_H
#define MGI_OPS_COLUMNS_H

#include "ops/result.h"

typedef struct mgi_draft {
    mgi_block_t blocks[3]; /* As Arrow has them. */
    mgi_block_t texts;     /* Each string's length and address. */
    uint64_t text_bytes;
} mgi_draft_t;

typedef struct mgi_columns {
    mgi_result_t *result;
    mgi_desk_t *desk;
    mgi_draft_t *drafts;
    mgi_output_t *outputs;
    mgi_block_t arena, chunks;
    uint64_t *starts; /* The host's copy of `chunks`. */
} mgi_columns_t;

/* What mgi_columns_take() takes. */
uint64_t mgi_columns_bytes(const mgi_result_t *result, const mgi_desk_t *desk, mgi_share_t room);

/* Makes room for rows, and points the desk's task at it. */
mgi_status_t mgi_columns_take(mgi_columns_t *columns, mgi_share_t room);

/* After the pass: gives what mgi_columns_export() will take for strings. */
mgi_status_t mgi_columns_measure(mgi_columns_t *columns, uint64_t *bytes);

/* Release the table even on failure. */
mgi_status_t mgi_columns_export(mgi_columns_t *columns, mgi_table_t *table);

void mgi_columns_release(mgi_columns_t *columns);

#endif
