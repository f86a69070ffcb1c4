/*
 * Reads a .tbl file: one row a line, with `|` between fields and optionally after the last. It
 * takes CRLF, a UTF-8 byte order mark, blank lines and a missing last newline. Every row must have
 * as many fields as the first.
 */
#ifndef MGI_TOOLS_TBL_H
#define MGI_TOOLS_TBL_H

#include <mgi/batch.h>
#include <mgi/mgi.h>

#include <stdio.h>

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
    uint64_t first_row_line;
    const char *const *names; /* If set, the columns that every row must have, and then NULL. */
} tbl_reader_t;

/* Close it even on failure. */
bool tbl_open(tbl_reader_t *reader, const char *path);
void tbl_close(tbl_reader_t *reader);

/* Gives a row without its line ending, until the next call. MGI_END, or an error that it has said.
 */
mgi_status_t tbl_next(tbl_reader_t *reader, mgi_span_t *row);

#endif
