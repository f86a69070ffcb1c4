/** Rows as endpoints send and receive them, on host and device. */
#ifndef MGI_BATCH_H
#define MGI_BATCH_H

#include <mgi/detail/portable.h>

/** A record, or a row that is passed by address. */
typedef struct mgi_span {
    const void *data;
    size_t bytes;
} mgi_span_t;

/** Where a record lies in its batch. */
typedef struct mgi_record_entry {
    uint32_t offset;
    uint32_t bytes;
} mgi_record_entry_t;

/** Rows from one source. They are read-only, and valid until the next receive. */
typedef struct mgi_batch {
    const void *rows;                /**< Aligned to 128 bytes. Fixed-size rows form an array. */
    size_t count;                    /**< At least 1. */
    size_t row_bytes;                /**< 0 for records. */
    const mgi_record_entry_t *index; /**< For mgi_batch_row(). */
    int source;
} mgi_batch_t;

/** Returns row or record `i` of a batch. A record is aligned to 16 bytes. */
MGI_INLINE mgi_span_t mgi_batch_row(const mgi_batch_t *batch, size_t i)
{
    mgi_span_t span = {(const char *)batch->rows + i * batch->row_bytes, batch->row_bytes};
    if (batch->row_bytes == 0) {
        const mgi_record_entry_t entry = *(batch->index - 1 - i);
        span.data = (const char *)batch->rows + entry.offset;
        span.bytes = entry.bytes;
    }
    return span;
}

#endif
