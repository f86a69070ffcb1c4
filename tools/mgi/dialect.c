#include "dialect.h"

#include "cells.h"
#include "work/print.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

/* Looking at more columns for a header would take long on very wide rows. */
#define MAX_HEADER_FIELDS 64

enum { BAR, TAB, COMMA, SEMICOLON, CANDIDATE_COUNT };

typedef struct candidate {
    size_t rows;    /* Rows that have the separator outside quotes. */
    size_t fitting; /* Rows that it splits into the wanted number of fields. */
    uint64_t total; /* Occurrences in all rows. */
    char separator;
    bool is_regular; /* Every row has the same count. */
    bool ends_first_row;
} candidate_t;

const char *dialect_name(char separator)
{
    static char itself[2];
    itself[0] = separator;
    return separator == '\t'  ? "tab"
           : separator == ',' ? "comma"
           : separator == ';' ? "semicolon"
           : separator == ' ' ? "space"
                              : itself;
}

/* Pairs quotes naively, since where a cell starts depends on the separator being sought. */
static uint64_t count_unquoted(mgi_span_t row, char separator)
{
    const char *text = row.data;
    uint64_t all = 0, outside = 0;
    bool is_inside = false;
    for (size_t i = 0; i < row.bytes; i++) {
        is_inside ^= text[i] == '"';
        all += text[i] == separator;
        outside += text[i] == separator && !is_inside;
    }
    return is_inside ? all : outside;
}

static candidate_t score(const sample_t *sample, uint64_t fields, char separator)
{
    candidate_t candidate = {.separator = separator, .is_regular = true};
    for (size_t i = 0; i < sample->count; i++) {
        const uint64_t count = count_unquoted(sample->rows[i], separator);
        candidate.is_regular &= count * i == candidate.total;
        candidate.rows += count > 0;
        candidate.fitting += count + 1 == fields || count == fields;
        candidate.total += count;
    }
    candidate.ends_first_row = sample->count && cells_count(sample->rows[0], separator).ends_empty;
    return candidate;
}

/* Whether a row of one field has nothing that could be a separator. */
static bool is_one_word(mgi_span_t row)
{
    const cell_t cell = cell_at(row, '|', 1, true);
    for (size_t i = 0; i < cell.bytes && !cell.is_quoted; i++) {
        if (!isalnum((unsigned char)cell.text[i]) && !strchr("._-+", cell.text[i]))
            return false;
    }
    return true;
}

static bool check_one_column(const sample_t *sample)
{
    size_t words = 0;
    for (size_t i = 0; i < sample->count; i++)
        words += is_one_word(sample->rows[i]);
    return 2 * words > sample->count || !sample->count ||
           print_failure(
               "%s:%" PRIu64 ": no |, tab, comma or semicolon separates the fields; name "
               "what does with --separator, or give --separator '|' if each line is one field",
               sample->path, sample->lines[0]);
}

/* Such as Hive's separator, Ctrl-A. */
static bool has_control_character(mgi_span_t row)
{
    const unsigned char *text = row.data;
    for (size_t i = 0; i < row.bytes; i++) {
        if (text[i] < ' ' && text[i] != '\t')
            return true;
    }
    return false;
}

static bool is_named(const sample_t *sample, const char *extension)
{
    const char *slash = strrchr(sample->path, '/');
    return strcasestr(slash ? slash : sample->path, extension) != NULL;
}

static bool is_common(const sample_t *sample, const candidate_t *candidate)
{
    return candidate->rows && 2 * candidate->rows >= sample->count;
}

/* Texts and numbers often hold commas and semicolons, and seldom bars or tabs. */
static bool beats(const candidate_t *best, const candidate_t *rival)
{
    return best->total > rival->total && (best->separator == '|' || best->separator == '\t' ||
                                          (best->is_regular && !rival->is_regular));
}

static bool choose(const sample_t *sample, const candidate_t *candidates, char *separator)
{
    const candidate_t *bar = &candidates[BAR], *tab = &candidates[TAB], *best = NULL;
    *separator = '|';
    if (is_common(sample, bar) && (bar->ends_first_row || is_named(sample, ".tbl")) &&
        (bar->is_regular || !(tab->is_regular && tab->total > bar->total)))
        return true;
    for (const candidate_t *each = candidates; each < candidates + CANDIDATE_COUNT; each++) {
        if (is_common(sample, each) && (!best || each->total > best->total))
            best = each;
    }
    if (!best) /* If only a few rows have a |, the reader rejects them later. */
        return bar->rows || check_one_column(sample);
    if (best != bar && has_control_character(sample->rows[0]))
        return print_failure("%s:%" PRIu64 ": either %s or a control character may separate the "
                             "fields; say which with --separator",
                             sample->path, sample->lines[0], dialect_name(best->separator));
    if (is_common(sample, tab) && is_named(sample, ".tsv") && !is_common(sample, bar)) {
        *separator = '\t';
        return true;
    }
    for (const candidate_t *rival = candidates; rival < candidates + CANDIDATE_COUNT; rival++) {
        if (rival == best || !is_common(sample, rival) || beats(best, rival))
            continue;
        char name[16];
        snprintf(name, sizeof(name), "%s", dialect_name(best->separator));
        return print_failure("%s:%" PRIu64
                             ": either %s or %s may separate the fields; say which with "
                             "--separator",
                             sample->path, sample->lines[0], name, dialect_name(rival->separator));
    }
    *separator = best->separator;
    return true;
}

bool dialect_find_separator(const sample_t *sample, uint64_t fields, char *separator)
{
    candidate_t candidates[CANDIDATE_COUNT];
    const candidate_t *fittest = candidates;
    for (int i = 0; i < CANDIDATE_COUNT; i++) {
        candidates[i] = score(sample, fields, "|\t,;"[i]);
        if (candidates[i].fitting > fittest->fitting ||
            (!fittest->fitting && candidates[i].total > fittest->total))
            fittest = &candidates[i];
    }
    /* With known columns a guess is safe: a wrong one fails the checks of the fields. */
    *separator = fittest->separator;
    return fields || choose(sample, candidates, separator);
}

typedef enum content { EMPTY, NUMBER, WORD } content_t;

static content_t content_of(const cell_t *cell)
{
    const char *at = cell->text + cell->is_quoted,
               *end = cell->text + cell->bytes - cell->is_quoted;
    at = blanks_skip(at, end, '\0');
    if (at == end)
        return EMPTY;
    while (at < end && strchr("+-.$", *at))
        at++;
    return at < end && isdigit((unsigned char)*at) ? NUMBER : WORD;
}

bool dialect_is_header(const sample_t *sample, size_t first, char separator)
{
    size_t numbers[MAX_HEADER_FIELDS] = {0}, words[MAX_HEADER_FIELDS] = {0};
    bool is_titled[MAX_HEADER_FIELDS] = {false};
    for (size_t row = first; row < sample->count; row++) {
        const char *at = sample->rows[row].data, *const end = at + sample->rows[row].bytes;
        for (size_t column = 0; column < MAX_HEADER_FIELDS && at < end; column++) {
            cell_t cell;
            at = cell_read(at, end, separator, &cell);
            at += at < end;
            const content_t content = content_of(&cell);
            if (row == first && content == NUMBER)
                return false;
            is_titled[column] |= row == first && content == WORD;
            numbers[column] += content == NUMBER;
            words[column] += row > first && content == WORD;
        }
    }
    /* A few words may be NULL markers, or the headers of concatenated files. */
    for (size_t column = 0; column < MAX_HEADER_FIELDS; column++) {
        if (is_titled[column] && numbers[column] > 4 * words[column])
            return true;
    }
    return false;
}
