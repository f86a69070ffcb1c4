#include "topo/smi_table.h"

#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

typedef struct lines {
    char *next;
    size_t number;
} lines_t;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* The length of what a terminal or a page added at `at`; 0 if it is the table's own text. */
static size_t noise_bytes(const char *at)
{
    static const char *const marks[] = {"\xc2\xa0", "\xef\xbf\xbd", "\xe2\x90\x9b",
                                        "^[",       "\\t",          "&nbsp;"};
    for (size_t i = 0; i < sizeof(marks) / sizeof(marks[0]); i++) {
        if (*at == *marks[i] && starts_with(at, marks[i]))
            return strlen(marks[i]);
    }
    if (*at == '[') { /* Underlining, whether or not its escape character is left. */
        const size_t length = strspn(at + 1, DIGITS ";");
        return at[1 + length] == 'm' ? length + 2 : 0;
    }
    return (unsigned char)*at < ' ' || strchr("|*`", *at);
}

/* Gives the next line that has a letter, with its noise turned to spaces; or NULL. */
static char *next_line(lines_t *lines)
{
    while (*lines->next) {
        char *line = lines->next, *end = line + strcspn(line, "\r\n");
        lines->next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        lines->number++;
        *end = '\0';
        bool has_letter = false;
        for (char *at = line; *at; at++) {
            memset(at, ' ', noise_bytes(at));
            has_letter |= (*at | 0x20) >= 'a' && (*at | 0x20) <= 'z';
        }
        if (has_letter)
            return line;
    }
    return NULL;
}

/* Moves `*at` to the next word, and gives its length. */
static size_t next_word(const char **at)
{
    *at += strspn(*at, " ");
    return strcspn(*at, " ");
}

/* Finds the word that `columns` begins with. A log may have put others before it. */
static const char *find_label(const char *line, const char *columns, size_t *length)
{
    for (; (*length = next_word(&line)); line += *length) {
        if (*length > 1 && strncmp(line, columns, *length) == 0)
            return line;
    }
    return NULL;
}

static const char *after_gpu0(const char *line)
{
    const char *label = strstr(line, "GPU0");
    return label ? label + 4 + strspn(label + 4, " ") : NULL;
}

static bool is_header(const char *line)
{
    const char *rest = after_gpu0(line);
    return rest && (!*rest || starts_with(rest, "GPU1") || starts_with(rest, "CPU") ||
                    starts_with(rest, "NIC0") || strstr(rest, "Affinity"));
}

/* Tabs that were expanded and wrapped fuse neighbours, so the header is matched without spaces. */
static char *squeeze(char *text)
{
    char *to = text;
    for (const char *from = text; *from; from++) {
        if (*from != ' ')
            *to++ = *from;
    }
    *to = '\0';
    return text;
}

static mgi_status_t read_labels(mgi_pool_t *pool, lines_t *lines, const char *columns,
                                mgi_smi_table_t *table)
{
    size_t last_line = lines->number;
    while (*columns && !starts_with(columns, "CPU") && !starts_with(columns, "NUMA")) {
        const char *line = next_line(lines);
        size_t length;
        const char *word = line ? find_label(line, columns, &length) : NULL;
        if (!word)
            return mgi_fail(MGI_ERR_INVALID,
                            "line %zu: the row for column %u (%.8s...) is missing; is the table "
                            "truncated, or are its lines wrapped?",
                            line ? lines->number : last_line + 1, table->count + 1, columns);
        if (table->count == MGI_MAX_SMI_ROWS)
            return mgi_fail(MGI_ERR_INVALID, "line %zu: a table has at most %d rows", lines->number,
                            MGI_MAX_SMI_ROWS);
        const char *label = mgi_pool_format(pool, "%.*s", (int)length, word);
        if (!label)
            return MGI_ERR_NO_MEMORY;
        last_line = lines->number;
        MGI_TRY(mgi_list_push(pool, table,
                              (mgi_smi_row_t){label, label, starts_with(label, "GPU"), last_line,
                                              word + length, NULL, -1, NULL}));
        columns += length;
    }
    return MGI_OK;
}

static bool read_cell(const char **at, mgi_smi_cell_t *cell)
{
    static const struct {
        const char *text;
        mgi_smi_relation_t relation;
    } known[] = {{"X", MGI_SMI_SELF},    {"PIX", MGI_SMI_PIX},  {"PXB", MGI_SMI_PXB},
                 {"PHB", MGI_SMI_PHB},   {"SYS", MGI_SMI_SYS},  {"SOC", MGI_SMI_SYS},
                 {"NODE", MGI_SMI_NODE}, {"NV", MGI_SMI_NVLINK}};
    for (size_t i = 0; i < sizeof(known) / sizeof(known[0]); i++) {
        if (!starts_with(*at, known[i].text))
            continue;
        const char *end = *at + strlen(known[i].text);
        *cell = (mgi_smi_cell_t){(uint8_t)known[i].relation, 0};
        if (cell->relation == MGI_SMI_NVLINK) {
            const size_t digits = strspn(end, DIGITS);
            if (digits == 0 || digits > 2 || !(cell->links = (uint8_t)strtoul(end, NULL, 10)))
                return false;
            end += digits;
        }
        *at = end;
        return true;
    }
    return false;
}

static mgi_status_t read_affinity(mgi_pool_t *pool, const char *at, mgi_smi_row_t *row)
{
    const size_t length = next_word(&at);
    if (*at < '0' || *at > '9')
        return MGI_OK;
    if (!(row->cores = mgi_pool_format(pool, "%.*s", (int)length, at)))
        return MGI_ERR_NO_MEMORY;
    at += length;
    next_word(&at);
    /* A range such as 0-1 names no one node; in 0,2-17 the later ones are the GPUs' own memory. */
    const size_t digits = strspn(at, DIGITS);
    if (digits && digits < 6 && at[digits] != '-')
        row->numa_node = (int)strtol(at, NULL, 10);
    return MGI_OK;
}

static mgi_status_t read_row(mgi_pool_t *pool, const mgi_smi_table_t *table, uint32_t index)
{
    mgi_smi_row_t *row = &table->items[index];
    const char *at = row->rest;
    MGI_TRY(mgi_pool_new(pool, row->cells, table->count));
    for (uint32_t column = 0; column < table->count; column++) {
        const mgi_smi_row_t *other = &table->items[column];
        mgi_smi_cell_t *cell = &row->cells[column];
        const int length = (int)next_word(&at);
        const char *word = at;
        if (length == 0)
            return mgi_fail(MGI_ERR_INVALID,
                            "row %s ends before column %s; is the table truncated, or are its "
                            "lines wrapped?",
                            row->label, other->label);
        if (!read_cell(&at, cell) || (cell->relation == MGI_SMI_SELF) != (column == index) ||
            (cell->relation == MGI_SMI_NVLINK && !(row->is_gpu && other->is_gpu)))
            return mgi_fail(MGI_ERR_INVALID, "row %s has '%.*s' in column %s; it must be %s",
                            row->label, length, word, other->label,
                            column == index ? "X"
                                            : "PIX, PXB, PHB, NODE or SYS, or NV# between GPUs");
        if (column < index && memcmp(cell, &other->cells[index], sizeof(*cell)) != 0)
            return mgi_fail(MGI_ERR_INVALID,
                            "row %s has %.*s in column %s, and row %s (line %zu) disagrees; the "
                            "table must be symmetric",
                            row->label, (int)(at - word), word, other->label, other->label,
                            other->line);
    }
    mgi_smi_cell_t extra;
    next_word(&at);
    if (read_cell(&at, &extra))
        return mgi_fail(
            MGI_ERR_INVALID,
            "row %s has more cells than the header has devices; is the header truncated?",
            row->label);
    return read_affinity(pool, at, row);
}

/* Reads lines such as "NIC0: mlx5_0". */
static mgi_status_t read_legend(mgi_pool_t *pool, lines_t *lines, const mgi_smi_table_t *table)
{
    for (const char *line; (line = next_line(lines));) {
        if (is_header(line))
            return mgi_fail(MGI_ERR_INVALID, "line %zu: a second table begins; keep one in a file",
                            lines->number);
        const char *label = strstr(line, "NIC"), *name = label ? strchr(label, ':') : NULL;
        for (uint32_t i = 0; name && i < table->count; i++) {
            mgi_smi_row_t *row = &table->items[i];
            if (row->name != row->label || strlen(row->label) != (size_t)(name - label) ||
                !starts_with(label, row->label))
                continue;
            const char *word = name + 1;
            const int length = (int)next_word(&word);
            if (length && !(row->name = mgi_pool_format(pool, "%.*s", length, word)))
                return MGI_ERR_NO_MEMORY;
        }
    }
    return MGI_OK;
}

mgi_status_t mgi_smi_table_read(mgi_pool_t *pool, char *text, mgi_smi_table_t *table)
{
    lines_t lines = {0};
    lines.next = text;
    char *header;
    while ((header = next_line(&lines)) && !is_header(header)) {
        const char *rest = after_gpu0(header);
        if (rest && starts_with(rest, "X "))
            return mgi_fail(MGI_ERR_INVALID,
                            "line %zu: the table's header is missing; paste the line above too",
                            lines.number);
    }
    if (!header)
        return MGI_END;
    MGI_TRY(read_labels(pool, &lines, squeeze(strstr(header, "GPU0")), table));
    for (uint32_t i = 0; i < table->count; i++)
        MGI_TRY_AT(read_row(pool, table, i), "line %zu", table->items[i].line);
    return read_legend(pool, &lines, table);
}
