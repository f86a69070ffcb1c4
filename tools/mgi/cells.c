#include "cells.h"

#define NO_BREAK_SPACE "\xc2\xa0"

static bool is_blank(char byte, char separator)
{
    return (byte == ' ' || byte == '\t') && byte != separator;
}

const char *blanks_skip(const char *at, const char *end, char separator)
{
    for (;;) {
        if (at < end && is_blank(*at, separator))
            at++;
        else if (end - at >= 2 && memcmp(at, NO_BREAK_SPACE, 2) == 0)
            at += 2;
        else
            return at;
    }
}

static const char *blanks_skip_back(const char *at, const char *end, char separator)
{
    for (;;) {
        if (at < end && is_blank(end[-1], separator))
            end--;
        else if (end - at >= 2 && memcmp(end - 2, NO_BREAK_SPACE, 2) == 0)
            end -= 2;
        else
            return end;
    }
}

/* Returns the end of the cell if it is quoted, or else NULL. */
static const char *skip_quoted(const char *at, const char *end, char separator)
{
    if (at == end || *at != '"')
        return NULL;
    do {
        at = memchr(at + 1, '"', (size_t)(end - at - 1));
        if (!at)
            return NULL;
    } while (++at < end && *at == '"');
    at = blanks_skip(at, end, separator);
    return at == end || *at == separator ? at : NULL;
}

const char *cell_read_any(const char *at, const char *end, char separator, cell_t *cell)
{
    const char *text = blanks_skip(at, end, separator);
    const char *const quoted = skip_quoted(text, end, separator);
    const char *stop = quoted ? quoted : memchr(text, separator, (size_t)(end - text));
    stop = stop ? stop : end;
    const char *text_end = blanks_skip_back(text, stop, separator);
    *cell = (cell_t){text, (size_t)(text_end - text), (size_t)(text - at),
                     (size_t)(stop - text_end), quoted != NULL};
    return stop;
}

/* Returns how many of the 8 bytes at `at` equal `byte`. */
static uint64_t count_in_word(const char *at, char byte)
{
    const uint64_t ones = UINT64_MAX / UINT8_MAX, low_bits = 0x7f * ones;
    uint64_t word;
    memcpy(&word, at, sizeof(word));
    word ^= ones * (unsigned char)byte;
    const uint64_t zeros = ~(((word & low_bits) + low_bits) | word | low_bits);
    return (zeros >> 7) * ones >> 56;
}

cell_t cell_at(mgi_span_t row, char separator, uint64_t number, bool may_have_quotes)
{
    const char *at = row.data, *const end = at + row.bytes;
    cell_t cell;
    if (!may_have_quotes) {
        for (uint64_t passed; end - at >= 8 && (passed = count_in_word(at, separator)) + 1 < number;
             at += 8)
            number -= passed;
        for (; number > 1 && at < end; at++)
            number -= *at == separator;
    }
    do {
        at = cell_read(at, end, separator, &cell);
        at += at < end;
    } while (--number);
    return cell;
}

size_t cell_unquote(const cell_t *cell, char *room)
{
    size_t bytes = 0;
    for (size_t i = 1; i + 1 < cell->bytes; i += cell->text[i] == '"' ? 2 : 1)
        room[bytes++] = cell->text[i];
    return bytes;
}

mgi_span_t cell_quoted_value(const cell_t *cell, char *room)
{
    const char *end = room + cell_unquote(cell, room), *at = blanks_skip(room, end, '\0');
    return (mgi_span_t){at, (size_t)(blanks_skip_back(at, end, '\0') - at)};
}

/* An 8-bit partial sum lets the compiler compare a whole vector at a time. */
static uint64_t count_bytes(const char *at, const char *end, char byte)
{
    uint64_t count = 0;
    while (at < end) {
        const char *stop = end - at > UINT8_MAX ? at + UINT8_MAX : end;
        uint8_t some = 0;
        for (; at < stop; at++)
            some = (uint8_t)(some + (*at == byte));
        count += some;
    }
    return count;
}

cell_counts_t cells_count(mgi_span_t row, char separator)
{
    const char *at = row.data, *const end = at + row.bytes;
    const char *last = blanks_skip_back(at, end, separator);
    cell_counts_t counts = {.ends_empty = last > at && last[-1] == separator,
                            .has_quotes = memchr(at, '"', row.bytes) != NULL};
    if (!counts.has_quotes) {
        counts.cells = count_bytes(at, end, separator) + 1;
        return counts;
    }
    for (;; at++) {
        cell_t cell;
        at = cell_read(at, end, separator, &cell);
        counts.cells++;
        if (!counts.first_broken && cell.bytes && *cell.text == '"' && !cell.is_quoted)
            counts.first_broken = counts.cells;
        if (at == end)
            return counts;
    }
}
