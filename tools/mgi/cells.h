/*
 * Splits a row of text into cells. A cell may be padded with blanks, and double-quoted as in CSV:
 * inside quotes a separator is text, and "" is a quote. The per-cell fast path is inline.
 */
#ifndef MGI_TOOLS_CELLS_H
#define MGI_TOOLS_CELLS_H

#include <mgi/batch.h>

#include <stdbool.h>
#include <string.h>

typedef struct cell {
    const char *text; /* With its quotes, and without the blanks around it. */
    size_t bytes;
    size_t before, after; /* Bytes of blanks. */
    bool is_quoted;
} cell_t;

/* Blanks are spaces, tabs and no-break spaces, but never the separator. */
const char *blanks_skip(const char *at, const char *end, char separator);

const char *cell_read_any(const char *at, const char *end, char separator, cell_t *cell);

static inline bool is_plain_edge(char byte)
{
    return (unsigned char)byte > '"' && (unsigned char)byte < 0x80;
}

/* Returns the position of the separator after the cell, or `end`. */
static inline const char *cell_read(const char *at, const char *end, char separator, cell_t *cell)
{
    const char *stop = memchr(at, separator, (size_t)(end - at));
    stop = stop ? stop : end;
    if (stop == at || !is_plain_edge(*at) || !is_plain_edge(stop[-1]))
        return cell_read_any(at, end, separator, cell);
    *cell = (cell_t){at, (size_t)(stop - at), 0, 0, false};
    return stop;
}

/* Returns cell `number`, from 1, or an empty cell past the last. Faster if there are no quotes. */
cell_t cell_at(mgi_span_t row, char separator, uint64_t number, bool may_have_quotes);

/* Copies a quoted cell's contents to `room`, which has the cell's size. Returns their length. */
size_t cell_unquote(const cell_t *cell, char *room);
mgi_span_t cell_quoted_value(const cell_t *cell, char *room);

/* Returns the cell's text without quotes or padding. The result may point into `room`. */
static inline mgi_span_t cell_value(const cell_t *cell, char *room)
{
    return cell->is_quoted ? cell_quoted_value(cell, room) : (mgi_span_t){cell->text, cell->bytes};
}

typedef struct cell_counts {
    uint64_t cells;
    uint64_t first_broken; /* The first cell with an opening quote but no proper end; or 0. */
    bool ends_empty;       /* Only blanks follow the last separator. */
    bool has_quotes;
} cell_counts_t;

cell_counts_t cells_count(mgi_span_t row, char separator);

#endif
