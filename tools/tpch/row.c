#include "tpch/row.h"

#include "mgi/cells.h"
#include "tpch/view.h"
#include "work/print.h"

#include <inttypes.h>
#include <string.h>

#define SHOWN_BYTES 40
#define MONEY_LIMIT INT64_C(1000000000000000)

static bool is_digit(const char *at, const char *end)
{
    return at < end && *at >= '0' && *at <= '9';
}

/* Any digits beyond `decimals` must be zeros. */
static bool read_number(const char *at, const char *end, int decimals, int64_t most, int64_t *value)
{
    const bool is_negative = at < end && *at == '-';
    __int128_t digits = 0;
    bool has_digit = false;
    for (at += at < end && (*at == '-' || *at == '+'); is_digit(at, end) && digits <= most; at++) {
        digits = 10 * digits + (*at - '0');
        has_digit = true;
    }
    const bool has_point = at < end && *at == '.';
    at += has_point;
    for (int i = 0; i < decimals; i++) {
        const bool is_given = has_point && is_digit(at, end);
        digits = 10 * digits + (is_given ? *at++ - '0' : 0);
        has_digit |= is_given;
    }
    while (has_point && at < end && *at == '0')
        at++;
    *value = (int64_t)(is_negative ? -digits : digits);
    return has_digit && at == end && digits <= (__int128_t)most + (is_negative && !decimals);
}

static bool read_date(const char *at, const char *end, int64_t *value)
{
    int32_t parts[3] = {0};
    for (int i = 0; i < 10 && end - at == 10; i++) {
        if (i == 4 || i == 7 ? at[i] != '-' : !is_digit(at + i, end))
            return false;
        if (i != 4 && i != 7)
            parts[(i > 4) + (i > 7)] = 10 * parts[(i > 4) + (i > 7)] + at[i] - '0';
    }
    const int32_t year = parts[0], month = parts[1], day = parts[2];
    *value = day_of(year, month, day);
    return year >= 1 && month >= 1 && month <= 12 && day >= 1 &&
           *value < day_of(year + month / 12, month % 12 + 1, 1);
}

/* Leftover quotes would keep a name from matching, and so silently change an answer. */
static bool read_name(const char *at, const char *end)
{
    return at == end || ((*at != '\'' || end[-1] != '\'') && (*at != '"' || end[-1] != '"') &&
                         (end - at < 3 || memcmp(at, "“", 3) != 0));
}

static bool read_field(field_type_t type, mgi_span_t value, field_t *field)
{
    const char *at = value.data, *end = at + value.bytes;
    *field = (field_t){end - at, at};
    if (type == TEXT)
        return read_name(at, end);
    if (type == DATE)
        return read_date(at, end, &field->number);
    if (type == KEY || type == INT)
        return read_number(at, end, 0, type == KEY ? INT64_MAX : INT32_MAX, &field->number);
    return read_number(at, end, 2, type == MONEY ? MONEY_LIMIT - 1 : 100, &field->number) &&
           (type == MONEY || field->number >= 0);
}

static bool refuse_field(const tbl_reader_t *reader, const table_kind_t *kind, int column,
                         const cell_t *cell, const char *problem)
{
    return print_failure("%s:%" PRIu64 ": column %d, %s, is '%.*s'; %s", reader->path, reader->line,
                         column + 1, kind->columns[column].name,
                         (int)(cell->bytes < SHOWN_BYTES ? cell->bytes : SHOWN_BYTES), cell->text,
                         problem);
}

/* How a row pads and quotes its names and numbers, which is assumed for its prose too. */
typedef struct style {
    size_t before, after; /* The blanks around each field. */
    bool is_aligned;      /* The blanks vary, to line the columns up. */
    bool quotes_texts;
} style_t;

/* Only for tables whose prose a query shows. Their second column is a name. */
static style_t style_of(const table_kind_t *kind, const cell_t *cells)
{
    style_t style = {cells[1].before, cells[1].after, false, cells[1].is_quoted};
    bool pads_names = false, pads_numbers = false;
    for (int i = 1; kind->columns[i].name; i++) {
        const cell_t *cell = &cells[i];
        const bool is_name = kind->columns[i].type == TEXT, is_padded = cell->before || cell->after;
        if (kind->columns[i].type == PROSE || (!is_name && !is_padded))
            continue;
        pads_names |= is_name && is_padded;
        pads_numbers |= !is_name;
        style.is_aligned |= cell->before != style.before || cell->after != style.after;
    }
    /* A database pads CHAR columns on the right, and leaves numbers and VARCHAR as they are. */
    if (!pads_names || (style.is_aligned && !pads_numbers && !style.before))
        return (style_t){.quotes_texts = style.quotes_texts};
    return style;
}

/* Removes only the row's padding: blanks at the ends of prose are data, and dbgen writes many. */
static bool read_prose(const tbl_reader_t *reader, const cell_t *cell, style_t style,
                       const char *row_end, char *room, field_t *field)
{
    const char *at = cell->text - cell->before, *end = cell->text + cell->bytes + cell->after;
    if (cell->is_quoted &&
        (style.quotes_texts || reader->separator != '|' || memchr(cell->text, '|', cell->bytes) ||
         memchr(cell->text + 1, '"', cell->bytes - 2))) {
        *field = (field_t){(int64_t)cell_unquote(cell, room), room};
        return true;
    }
    if (style.is_aligned && (cell->before || cell->after))
        return false;
    at += cell->before < style.before ? cell->before : style.before;
    const size_t after = cell->bytes ? cell->after : (size_t)(end - at);
    if (end != row_end)
        end -= after < style.after ? after : style.after;
    *field = (field_t){end - at, at};
    return true;
}

bool row_read(const tbl_reader_t *reader, const table_kind_t *kind, uint32_t wanted, mgi_span_t row,
              field_t *fields)
{
    static const char *const expected[] = {
        [KEY] = "it must be a whole number of 64 bits",
        [INT] = "it must be a whole number of 32 bits",
        [MONEY] = "it must be an amount of up to 13 digits and 2 decimals, such as 1234.50",
        [FRACTION] = "it must be from 0 to 1, with up to 2 decimals, such as 0.05",
        [DATE] = "it must be a date such as 1995-03-15",
        [TEXT] = "it must be bare, or in one pair of plain double quotes"};
    const char *const start = row.data, *const end = start + row.bytes, *at = start;
    cell_t cells[MAX_FIELDS];
    uint32_t prose = 0;
    for (int i = 0; kind->columns[i].name; i++) {
        const field_type_t type = kind->columns[i].type;
        at = cell_read(at, end, reader->separator, &cells[i]);
        at += at < end;
        if (type == PROSE)
            prose |= wanted & UINT32_C(1) << i;
        else if (!read_field(type, cell_value(&cells[i], reader->scratch + (cells[i].text - start)),
                             &fields[i]))
            return refuse_field(reader, kind, i, &cells[i],
                                reader->rows == 1 && !i && !is_digit(cells->text, end)
                                    ? "it must be a whole number; remove a title, and a header "
                                      "must have TPC-H's names, in their order"
                                    : expected[type]);
    }
    for (; prose; prose &= prose - 1) {
        const int i = __builtin_ctz(prose);
        if (!read_prose(reader, &cells[i], style_of(kind, cells), end,
                        reader->scratch + (cells[i].text - start), &fields[i]))
            return refuse_field(reader, kind, i, &cells[i],
                                "the columns are aligned with blanks, which cannot be told from "
                                "this text's own; save the table without padding, or quote texts");
    }
    return true;
}
