/* Detects a table's format from its first rows. An ambiguous format is an error, not a guess. */
#ifndef MGI_TOOLS_DIALECT_H
#define MGI_TOOLS_DIALECT_H

#include <mgi/batch.h>

#include <stdbool.h>

#define SAMPLE_ROWS 1000

typedef struct sample {
    const char *path;

    size_t count;
    mgi_span_t rows[SAMPLE_ROWS];
    uint64_t lines[SAMPLE_ROWS];
} sample_t;

/* `fields` is how many fields a row must have, or 0. Prints the error on failure. */
bool dialect_find_separator(const sample_t *sample, uint64_t fields, char *separator);

/* Whether row `first` has no number, and has a word above a column of numbers or dates. */
bool dialect_is_header(const sample_t *sample, size_t first, char separator);

/* Names a separator for a message. The result is valid until the next call. */
const char *dialect_name(char separator);

#endif
