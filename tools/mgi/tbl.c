#include "tbl.h"

#include "work/lines.h"
#include "work/say.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define BUFFER_BYTES ((size_t)4 * MGI_MAX_RECORD_BYTES)

#define refuse_line(reader, line, format, ...)                                                     \
    (say("%s:%" PRIu64 ": " format, (reader)->path, line, __VA_ARGS__), MGI_ERR_INVALID)

static bool refill(tbl_reader_t *reader)
{
    memmove(reader->buffer, reader->buffer + reader->start, reader->end - reader->start);
    reader->end -= reader->start;
    reader->start = 0;
    const size_t got =
        fread(reader->buffer + reader->end, 1, BUFFER_BYTES - reader->end, reader->file);
    reader->end += got;
    reader->bytes_read += got;
    return !ferror(reader->file) || say_error("cannot read %s: %s", reader->path, strerror(errno));
}

static bool starts_with(const char *text, size_t bytes, const char *prefix)
{
    return bytes >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

bool tbl_open(tbl_reader_t *reader, const char *path)
{
    *reader = (tbl_reader_t){.path = path, .file = fopen(path, "rb")};
    if (!reader->file)
        return say_error("cannot open %s: %s", path, strerror(errno));
    reader->buffer = malloc(BUFFER_BYTES);
    if (!reader->buffer)
        return say_error("there is no memory to read %s", path);
    struct stat status;
    if (fstat(fileno(reader->file), &status) == 0 && S_ISREG(status.st_mode))
        reader->file_bytes = (uint64_t)status.st_size;
    if (!refill(reader))
        return false;

    if (starts_with(reader->buffer, reader->end, "\xff\xfe") ||
        starts_with(reader->buffer, reader->end, "\xfe\xff"))
        return say_error("%s:1: the file is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`",
                         path);
    if (starts_with(reader->buffer, reader->end, "\x1f\x8b"))
        return say_error("%s:1: the file is compressed; unpack it with `gunzip`", path);
    return true;
}

void tbl_close(tbl_reader_t *reader)
{
    if (reader->file)
        fclose(reader->file);
    free(reader->buffer);
}

static mgi_status_t next_line(tbl_reader_t *reader, const char **text, size_t *bytes)
{
    const char *newline = memchr(reader->buffer + reader->start, '\n', reader->end - reader->start);
    if (!newline && !feof(reader->file)) {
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

static size_t without_trailing_blanks(const char *text, size_t bytes)
{
    while (bytes && (text[bytes - 1] == ' ' || text[bytes - 1] == '\t'))
        bytes--;
    return bytes;
}

static mgi_status_t check_named(const tbl_reader_t *reader, uint64_t fields)
{
    uint64_t wanted = 0;
    while (reader->names[wanted])
        wanted++;
    if (fields < wanted)
        return refuse_line(reader, reader->line,
                           "column %" PRIu64 ", %s, is missing; a row has %" PRIu64
                           " fields, with | between them (an empty last one needs a | after it)",
                           fields + 1, reader->names[fields], wanted);
    if (fields > wanted)
        return refuse_line(reader, reader->line,
                           "column %" PRIu64 " follows the last, %s; is there a | in a text?",
                           wanted + 1, reader->names[wanted - 1]);
    return MGI_OK;
}

static mgi_status_t check_row(tbl_reader_t *reader, const char *text, size_t bytes)
{
    if (memchr(text, '\r', bytes) || memchr(text, '\0', bytes))
        return refuse_line(reader, reader->line,
                           "the row has a %s; save the file as UTF-8 text "
                           "with LF or CRLF line endings",
                           memchr(text, '\0', bytes) ? "NUL byte" : "carriage return inside it");
    if (bytes > LONGEST_LINE)
        return refuse_line(reader, reader->line,
                           "the row is longer than %zu bytes, the most that "
                           "one record carries",
                           LONGEST_LINE);

    uint64_t fields = text[without_trailing_blanks(text, bytes) - 1] != '|';
    for (size_t i = 0; i < bytes; i++)
        fields += text[i] == '|';
    if (reader->rows++ == 0) {
        reader->fields = fields;
        reader->first_row_line = reader->line;
    }
    if (reader->names)
        return check_named(reader, fields);
    if (fields == reader->fields)
        return MGI_OK;

    /* When the first two rows disagree, the shorter one is the likelier to be damaged. */
    const bool blame_first = reader->rows == 2 && fields > reader->fields;
    return refuse_line(reader, blame_first ? reader->first_row_line : reader->line,
                       "the row has %" PRIu64 " field%s, but line %" PRIu64 " has %" PRIu64
                       "; mend or remove the row (an empty last field needs a | after it)",
                       blame_first ? reader->fields : fields,
                       (blame_first ? reader->fields : fields) == 1 ? "" : "s",
                       blame_first ? reader->line : reader->first_row_line,
                       blame_first ? fields : reader->fields);
}

mgi_status_t tbl_next(tbl_reader_t *reader, mgi_span_t *row)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const char *text;
    size_t bytes;
    mgi_status_t status;
    while ((status = next_line(reader, &text, &bytes)) == MGI_OK) {
        /* On any line: joining files with `cat` leaves marks inside, and each would change a key.
         */
        if (starts_with(text, bytes, byte_order_mark)) {
            text += strlen(byte_order_mark);
            bytes -= strlen(byte_order_mark);
        }
        while (bytes && text[bytes - 1] == '\r')
            bytes--;
        if (without_trailing_blanks(text, bytes) == 0)
            continue;
        *row = (mgi_span_t){text, bytes};
        return check_row(reader, text, bytes);
    }
    return status;
}
