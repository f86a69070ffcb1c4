#include "tbl.h"

#include "base/status.h"
#include "cells.h"
#include "dialect.h"
#include "work/lines.h"
#include "work/print.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BUFFER_BYTES ((size_t)4 * MGI_MAX_RECORD_BYTES)

#define refuse_line(reader, line, format, ...)                                                     \
    (print_note("%s:%" PRIu64 ": " format, (reader)->path, line, __VA_ARGS__), MGI_ERR_INVALID)

static bool refill(tbl_reader_t *reader)
{
    memmove(reader->buffer, reader->buffer + reader->start, reader->end - reader->start);
    reader->end -= reader->start;
    reader->start = 0;
    const size_t got =
        fread(reader->buffer + reader->end, 1, BUFFER_BYTES - reader->end, reader->file);
    reader->end += got;
    reader->bytes_read += got;
    reader->is_at_end = feof(reader->file);
    return !ferror(reader->file) ||
           print_failure("cannot read %s: %s", reader->path, strerror(errno));
}

static bool starts_with(const char *text, size_t bytes, const char *prefix)
{
    return bytes >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

static mgi_status_t next_line(tbl_reader_t *reader, const char **text, size_t *bytes)
{
    const char *newline = memchr(reader->buffer + reader->start, '\n', reader->end - reader->start);
    if (!newline && !reader->is_at_end) {
        if (!refill(reader))
            return MGI_ERR_SYSTEM;
        newline = memchr(reader->buffer, '\n', reader->end);
    }
    if (reader->start == reader->end)
        return MGI_END;

    /* With no newline this is the last line, or one that fills the buffer and will be refused. */
    *text = reader->buffer + reader->start;
    *bytes = newline ? (size_t)(newline - *text) : reader->end - reader->start;
    reader->start += *bytes + (newline != NULL);
    reader->line++;
    return MGI_OK;
}

/* Reads the next line that is not blank, without its ending. */
static mgi_status_t next_text(tbl_reader_t *reader, mgi_span_t *line)
{
    const char *text;
    size_t bytes;
    mgi_status_t status;
    while ((status = next_line(reader, &text, &bytes)) == MGI_OK) {
        /* Files joined with `cat` have byte order marks inside, and each would change a key. */
        while (starts_with(text, bytes, BYTE_ORDER_MARK)) {
            text += strlen(BYTE_ORDER_MARK);
            bytes -= strlen(BYTE_ORDER_MARK);
        }
        while (bytes && text[bytes - 1] == '\r')
            bytes--;
        *line = (mgi_span_t){text, bytes};
        if (blanks_skip(text, text + bytes, reader->separator) != text + bytes)
            break;
    }
    return status;
}

static bool check_is_text(const tbl_reader_t *reader)
{
    static const char *const kinds[][2] = {
        {"\xff\xfe", "UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`"},
        {"\xfe\xff", "UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`"},
        {"\x1f\x8b", "compressed; unpack it with `gunzip`"},
        {"\x28\xb5\x2f\xfd", "compressed; unpack it with `unzstd`"},
        {"\xfd\x37zXZ", "compressed; unpack it with `unxz`"},
        {"BZh91AY&SY", "compressed; unpack it with `bunzip2`"},
        {"\x04\x22\x4d\x18", "compressed; unpack it with `unlz4`"},
        {"PK\x03\x04", "compressed, or a workbook; unpack it with `unzip`, or save it as CSV"},
        {"PAR1\x15", "Parquet; export it as CSV"}};
    for (size_t i = 0; i < sizeof(kinds) / sizeof(kinds[0]); i++) {
        if (starts_with(reader->buffer, reader->end, kinds[i][0]))
            return print_failure("%s:1: the file is %s", reader->path, kinds[i][1]);
    }
    return true;
}

static mgi_status_t check_line(const tbl_reader_t *reader, mgi_span_t line)
{
    if (memchr(line.data, '\0', line.bytes))
        return refuse_line(reader, reader->line, "%s",
                           "the row has a NUL byte, as UTF-16 and binary files do; save the file "
                           "as UTF-8 text");
    if (memchr(line.data, '\r', line.bytes))
        return refuse_line(reader, reader->line, "%s",
                           "the row has a carriage return inside it; save the file with LF or CRLF "
                           "line endings");
    if (line.bytes > LONGEST_LINE)
        return refuse_line(reader, reader->line,
                           "the row is longer than %zu bytes, the most that one record carries",
                           LONGEST_LINE);
    return MGI_OK;
}

static bool is_same_text(mgi_span_t one, mgi_span_t other)
{
    return one.bytes == other.bytes && memcmp(one.data, other.data, one.bytes) == 0;
}

/* Whether the cells from `first` on hold nothing. */
static bool is_empty_from(const tbl_reader_t *reader, mgi_span_t row, uint64_t first)
{
    const char *at = row.data, *const end = at + row.bytes;
    for (uint64_t number = 1; at < end; number++) {
        cell_t cell;
        at = cell_read(at, end, reader->separator, &cell);
        at += at < end;
        if (number >= first && cell_value(&cell, reader->scratch).bytes)
            return false;
    }
    return true;
}

/* A header mistaken for a row would end up among the rows of one part. */
static bool check_first_row(const tbl_reader_t *reader, const sample_t *sample, header_t header)
{
    size_t row = header == HEADER_PRESENT;
    while (row < sample->count &&
           (is_empty_from(reader, sample->rows[row], 1) ||
            (header == HEADER_PRESENT && is_same_text(sample->rows[row], sample->rows[0]))))
        row++;
    return header == HEADER_ABSENT || !dialect_is_header(sample, row, reader->separator) ||
           print_failure(
               "%s:%" PRIu64 ": the line looks like %s", reader->path, sample->lines[row],
               header == HEADER_PRESENT
                   ? "a second header; leave one line above the rows, and no title or units"
                   : "a header or a title; remove a title, add --header to start each part "
                     "with a header, or add --no-header if it is a row");
}

/* Samples the buffer's whole lines through a copy of the reader, which never reads the file. */
static bool find_dialect(tbl_reader_t *reader, const tbl_options_t *options)
{
    tbl_reader_t ahead = *reader;
    sample_t sample = {.path = reader->path};
    const char *newline = memrchr(ahead.buffer, '\n', ahead.end);
    if (!ahead.is_at_end && newline)
        ahead.end = (size_t)(newline - ahead.buffer);
    ahead.is_at_end = true;
    for (mgi_span_t line; sample.count < SAMPLE_ROWS && next_text(&ahead, &line) == MGI_OK;) {
        if (check_line(&ahead, line) != MGI_OK)
            return false;
        sample.lines[sample.count] = ahead.line;
        sample.rows[sample.count++] = line;
    }
    if (!reader->separator && !dialect_find_separator(&sample, reader->fields, &reader->separator))
        return false;
    return reader->names || check_first_row(reader, &sample, options->header);
}

static mgi_status_t refuse_quote(const tbl_reader_t *reader, uint64_t field)
{
    return refuse_line(reader, reader->line,
                       "field %" PRIu64 " starts with a quote and does not end with it; keep each "
                       "row on one line, and write a quote inside a text as \"\"",
                       field);
}

static mgi_status_t refuse_named(const tbl_reader_t *reader, uint64_t fields)
{
    const uint64_t wanted = reader->fields;
    const char *separator = dialect_name(reader->separator);
    if (fields < wanted)
        return refuse_line(reader, reader->line,
                           "column %" PRIu64 ", %s, is missing; a row has %" PRIu64
                           " fields, with %s between them%s",
                           fields + 1, reader->names[fields], wanted, separator,
                           !reader->rows || fields == 1
                               ? "; remove a title or note, or give --separator"
                           : reader->separator == '|' ? " (an empty last one needs a | after it)"
                                                      : "");
    return refuse_line(reader, reader->line,
                       "column %" PRIu64 " follows the last, %s; is there a %s in a text?",
                       wanted + 1, reader->names[wanted - 1], separator);
}

static mgi_status_t refuse_unnamed(const tbl_reader_t *reader, uint64_t fields)
{
    /* When the first two rows disagree, the shorter one is the likelier to be damaged. */
    const bool blame_first = reader->rows == 1 && fields > reader->fields;
    const uint64_t blamed = blame_first ? reader->fields : fields;
    return refuse_line(reader, blame_first ? reader->first_row_line : reader->line,
                       "the row has %" PRIu64 " field%s, but line %" PRIu64 " has %" PRIu64
                       ", with %s between them; mend or remove the row%s, or give --separator",
                       blamed, blamed == 1 ? "" : "s",
                       blame_first ? reader->line : reader->first_row_line,
                       blame_first ? fields : reader->fields, dialect_name(reader->separator),
                       reader->separator == '|' ? " (an empty last field needs a | after it)" : "");
}

static mgi_status_t check_fields(tbl_reader_t *reader, mgi_span_t row)
{
    const char separator = reader->separator;
    const cell_counts_t counts = cells_count(row, separator);
    reader->has_quotes = counts.has_quotes;

    /* Files with | or tabs are often written with no quoting, and there a lone quote is text. */
    if (counts.first_broken && separator != '|' && separator != '\t')
        return refuse_quote(reader, counts.first_broken);
    uint64_t fields = counts.cells - (counts.ends_empty && separator == '|');

    /* Empty columns after the known ones are allowed, if the first row has them too. */
    if (!reader->rows)
        reader->first_row_cells = counts.cells;
    if (reader->names && fields > reader->fields && counts.cells == reader->first_row_cells &&
        is_empty_from(reader, row, reader->fields + 1))
        fields = reader->fields;
    if (!reader->fields) {
        reader->fields = fields;
        reader->first_row_line = reader->line;
    }
    return fields == reader->fields ? MGI_OK
           : counts.first_broken    ? refuse_quote(reader, counts.first_broken)
           : reader->names          ? refuse_named(reader, fields)
                                    : refuse_unnamed(reader, fields);
}

static bool is_name(mgi_span_t value, const char *name)
{
    return value.bytes == strlen(name) && strncasecmp(value.data, name, value.bytes) == 0;
}

/* Whether the row holds the column names, with or without their prefixes. */
static bool is_column_names(const tbl_reader_t *reader, mgi_span_t row)
{
    const char *at = row.data, *const end = at + row.bytes;
    for (const char *const *name = reader->names; *name; name++) {
        cell_t cell;
        at = cell_read(at, end, reader->separator, &cell);
        at += at < end;
        const mgi_span_t value = cell_value(&cell, reader->scratch);
        if (!is_name(value, *name) && !is_name(value, strchr(*name, '_') + 1))
            return false;
    }
    return true;
}

/* The first byte rules out most rows. */
static bool is_empty_row(const tbl_reader_t *reader, mgi_span_t line)
{
    const char first = *(const char *)line.data;
    return (first == reader->separator || !is_plain_edge(first)) && is_empty_from(reader, line, 1);
}

/* Joined files have headers inside. With one column, a header cannot be told from a row. */
static bool should_skip(const tbl_reader_t *reader, mgi_span_t line)
{
    if (reader->empty_rows == EMPTY_ROWS_SKIP && is_empty_row(reader, line))
        return true;
    if (reader->names)
        return !isdigit(*(const unsigned char *)line.data) && is_column_names(reader, line);
    return reader->header && reader->fields > 1 &&
           is_same_text(line, (mgi_span_t){reader->header, strlen(reader->header)});
}

/* Faster than mgi_hash_bytes(), since the words are hashed independently. */
static uint64_t digest_more(uint64_t digest, mgi_span_t row)
{
    const char *text = row.data;
    uint64_t sum = row.bytes, word = 0;
    size_t at = 0;
    for (; at + sizeof(word) <= row.bytes; at += sizeof(word)) {
        memcpy(&word, text + at, sizeof(word));
        sum += mgi_hash(word + at * UINT64_C(0xd1342543de82ef95));
    }
    for (word = 0; at < row.bytes; at++)
        word = word << 8 | (unsigned char)text[at];
    return mgi_hash_more(mgi_hash_more(digest, sum), word);
}

mgi_status_t tbl_next(tbl_reader_t *reader, mgi_span_t *row)
{
    do {
        MGI_TRY(next_text(reader, row));
        MGI_TRY(check_line(reader, *row));
    } while (should_skip(reader, *row));
    if (reader->empty_rows == EMPTY_ROWS_UNKNOWN && reader->separator != '|' &&
        is_empty_row(reader, *row))
        return refuse_line(reader, reader->line, "%s",
                           "all of the row's fields are empty; add --empty-rows skip if a "
                           "spreadsheet left it, or --empty-rows keep if it is a row of NULLs");
    MGI_TRY(check_fields(reader, *row));
    reader->rows++;
    if (reader->wants_digest)
        reader->digest = digest_more(reader->digest, *row);
    return MGI_OK;
}

static bool read_header(tbl_reader_t *reader)
{
    mgi_span_t line;
    const mgi_status_t status = tbl_next(reader, &line);
    if (status != MGI_OK)
        return status == MGI_END;
    reader->rows = 0;
    reader->header = strndup(line.data, line.bytes);
    return reader->header || print_failure("there is no memory to read %s", reader->path);
}

bool tbl_open(tbl_reader_t *reader, const char *path, const tbl_options_t *options)
{
    *reader = (tbl_reader_t){.path = path,
                             .file = fopen(path, "rbe"),
                             .separator = options->separator,
                             .empty_rows = options->empty_rows,
                             .names = options->names,
                             .wants_digest = options->wants_digest};
    if (!reader->file)
        return print_failure("cannot open %s: %s", path, strerror(errno));
    reader->buffer = malloc(BUFFER_BYTES);
    reader->scratch = malloc(LONGEST_LINE);
    if (!reader->buffer || !reader->scratch)
        return print_failure("there is no memory to read %s", path);
    struct stat status;
    if (fstat(fileno(reader->file), &status) == 0 && S_ISREG(status.st_mode))
        reader->file_bytes = (uint64_t)status.st_size;
    while (reader->names && reader->names[reader->fields])
        reader->fields++;
    return refill(reader) && check_is_text(reader) && find_dialect(reader, options) &&
           (options->header != HEADER_PRESENT || read_header(reader));
}

void tbl_close(tbl_reader_t *reader)
{
    if (reader->file)
        fclose(reader->file);
    free(reader->buffer);
    free(reader->scratch);
    free(reader->header);
}
