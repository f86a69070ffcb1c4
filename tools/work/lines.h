/* Lines of a table as `mgi shuffle` sends them, on host and device alike. */
#ifndef MGI_TOOLS_LINES_H
#define MGI_TOOLS_LINES_H

#include <mgi/batch.h>
#include <mgi/hash.h>
#include <mgi/mgi.h>

/* A record is this header, then the text, padded to a multiple of 4 bytes. */
typedef struct line {
    uint32_t number; /* Its position in the chunk, so that the parts keep the input's order. */
    uint32_t bytes;
} line_t;

#define LONGEST_LINE (MGI_MAX_RECORD_BYTES - sizeof(line_t))

/* One endpoint's share of a chunk to send, and its receive buffer. In the endpoint's memory. */
typedef struct line_buffers {
    char *lines;
    uint32_t *offsets; /* Each line's offset in the whole chunk; `lines` starts at offsets[0]. */
    uint32_t count;
    uint32_t inbox_bytes;
    char *inbox;
    uint32_t *inbox_used;
} line_buffers_t;

MGI_INLINE uint32_t line_record_bytes(uint32_t text_bytes)
{
    return (uint32_t)sizeof(line_t) + (text_bytes + 3) / 4 * 4;
}

MGI_INLINE mgi_span_t line_buffers_line(const line_buffers_t *buffers, uint64_t i)
{
    const line_t *line =
        (const line_t *)(buffers->lines + (buffers->offsets[i] - buffers->offsets[0]));
    const mgi_span_t record = {line, line_record_bytes(line->bytes)};
    return record;
}

/* Hashes the text of a line's field, counted from 1. */
MGI_INLINE uint64_t line_key_hash(mgi_span_t record, uint32_t field)
{
    const line_t *line = (const line_t *)record.data;
    const char *text = (const char *)(line + 1);
    uint32_t start = 0;
    for (; field > 1 && start < line->bytes; start++)
        field -= text[start] == '|';
    uint32_t end = start;
    while (end < line->bytes && text[end] != '|')
        end++;
    return mgi_hash_bytes(text + start, end - start);
}

/* Stores a record at the offset that was reserved for it. The host checks for an overflow. */
MGI_INLINE void line_buffers_store(const line_buffers_t *buffers, uint32_t offset,
                                   mgi_span_t record)
{
    if (offset > buffers->inbox_bytes || record.bytes > buffers->inbox_bytes - offset)
        return;
    for (size_t i = 0; i < record.bytes / 4; i++)
        ((uint32_t *)(buffers->inbox + offset))[i] = ((const uint32_t *)record.data)[i];
}

#endif
