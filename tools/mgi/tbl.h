/*
 * Reads a text table: one row per line, with a separator between fields. A `|` may also follow the
 * last field. Accepts CRLF, a UTF-8 byte order mark, blank lines and a missing last newline. Every
 * row must have as many fields as the first.
 */
#ifndef MGI_TOOLS_TBL_H
#define MGI_TOOLS_TBL_H

#include <mgi/batch.h>
#include <mgi/mgi.h>

#include <stdio.h>

typedef enum header { HEADER_UNKNOWN, HEADER_PRESENT, HEADER_ABSENT } header_t;

/* A row of empty fields may be all NULLs, or filler that a spreadsheet left. */
typedef enum empty_rows { EMPTY_ROWS_UNKNOWN, EMPTY_ROWS_KEEP, EMPTY_ROWS_SKIP } empty_rows_t;

typedef struct tbl_options {
    char separator;          /* 0 to detect it. */
    header_t header;         /* If unknown, a first line that looks like a header is an error. */
    empty_rows_t empty_rows; /* If unknown: kept if the separator is |, else an error. */

    /*
     * If set, the NULL-terminated names of the columns that every row must have. Each has a prefix
     * that ends in _. Header lines with these names are skipped.
     */
    const char *const *names;
    bool wants_digest;
} tbl_options_t;

typedef struct tbl_reader {
    const char *path;
    FILE *file;
    uint64_t file_bytes; /* 0 if unknown. */
    uint64_t bytes_read;
    char *buffer;
    size_t start, end; /* What is left in the buffer. */
    uint64_t line;
    uint64_t rows;
    uint64_t fields;
    uint64_t first_row_line, first_row_cells;
    const char *const *names;
    char *header;    /* Or NULL. */
    char *scratch;   /* Room for one row, for the caller's use until the next row. */
    uint64_t digest; /* Of the rows so far, whatever their line endings. */
    empty_rows_t empty_rows;
    char separator;
    bool has_quotes; /* The latest row contains a quote. */
    bool wants_digest;
    bool is_at_end;
} tbl_reader_t;

/* Close the reader even on failure. */
bool tbl_open(tbl_reader_t *reader, const char *path, const tbl_options_t *options);
void tbl_close(tbl_reader_t *reader);

/* Reads a row without its line ending, valid until the next call. Returns MGI_END after the last
 * row, and prints any error. */
mgi_status_t tbl_next(tbl_reader_t *reader, mgi_span_t *row);

#endif
