#include "topo/smi_table.h"

#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

typedef struct lines {
    char *next, *end;
    size_t number;
} lines_t;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Returns the length of any terminal or web page markup at `at`; 0 for the table's own text. */
static size_t noise_bytes(const char *at)
{
    static const char *const marks[] = {"\xc2\xa0", "\xef\xbf\xbd", "\xe2\x90\x9b",
                                        "^[",       "\\t",          "&nbsp;"};
    for (size_t i = 0; i < sizeof(marks) / sizeof(marks[0]); i++) {
        if (*at == *marks[i] && starts_with(at, marks[i]))
            return strlen(marks[i]);
    }
    if (*at == '[') { /* An ANSI underline code, with or without its escape character. */
        const size_t length = strspn(at + 1, DIGITS ";");
        return at[1 + length] == 'm' ? length + 2 : 0;
    }
    return (unsigned char)*at < ' ' || strchr("|*`", *at);
}

/* NUL-terminates each line, and replaces noise with spaces. Returns the end of the text. */
static char *split_lines(char *text)
{
    for (; *text; text++) {
        if (starts_with(text, "\r\n"))
            *text++ = ' ';
        else if (starts_with(text, "\\n")) /* As Python or JSON prints a string. */
            memcpy(text++, (const char[]){' ', '\n'}, 2);
        if (*text == '\r' || *text == '\n')
            *text = '\0';
        else
            memset(text, ' ', noise_bytes(text));
    }
    return text;
}

/* Returns the next line that has a letter, or NULL. */
static char *next_line(lines_t *lines)
{
    while (lines->next < lines->end) {
        char *line = lines->next;
        lines->next += strlen(line) + 1;
        lines->number++;
        for (const char *at = line; *at; at++) {
            if ((*at | 0x20) >= 'a' && (*at | 0x20) <= 'z')
                return line;
        }
    }
    return NULL;
}

/* Moves `*at` to the next word, and returns its length. */
static size_t next_word(const char **at)
{
    *at += strspn(*at, " ");
    return strcspn(*at, " ");
}

/* Finds the label that `columns` begins with. A log prefix may precede it, even with no space. */
static const char *find_label(const char *line, const char *columns, size_t *length)
{
    while ((*length = next_word(&line))) {
        const char *end = line + *length;
        for (; line < end; line += strcspn(line, " :>])"), line += line < end) {
            *length = (size_t)(end - line);
            if (*length > 1 && strncmp(line, columns, *length) == 0)
                return line;
        }
    }
    return NULL;
}

static const char *after_gpu0(const char *line)
{
    const char *rest = NULL;
    while ((line = strstr(line, "GPU0")))
        rest = line += strlen("GPU0");
    return rest ? rest + strspn(rest, " ") : NULL;
}

static bool is_header(const char *line)
{
    const char *rest = after_gpu0(line);
    return rest && (!*rest || starts_with(rest, "GPU1") || starts_with(rest, "CPU") ||
                    starts_with(rest, "NIC0") || strstr(rest, "Affinity"));
}

/* What a header-like line may start, from the least to the most likely to be the intended table. */
typedef enum table_kind {
    NO_TABLE,
    STRAY_HEADER,
    STRAY_ROW,
    PEER_TABLE,
    LONE_GPU,
    TABLE
} table_kind_t;

static table_kind_t classify(const char *header, const char *line)
{
    static const char *const peer_cells[] = {"OK", "NS", "CNS", "GNS", "TNS", "DR", "U "};
    const char *rest = line ? after_gpu0(line) : NULL;
    const bool has_header = header && is_header(header);
    if (!rest || rest[0] != 'X' || (rest[1] && rest[1] != ' '))
        return has_header ? STRAY_HEADER : NO_TABLE;
    if (!has_header)
        return STRAY_ROW;
    rest += 1 + strspn(rest + 1, " ");
    for (size_t i = 0; i < sizeof(peer_cells) / sizeof(peer_cells[0]); i++) {
        if (starts_with(rest, peer_cells[i]))
            return PEER_TABLE;
    }
    return *after_gpu0(header) ? TABLE : LONE_GPU;
}

/* Expanding and wrapping tabs can fuse column names, so the header is matched without spaces. */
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

/* Reads the first `columns` of CPU Affinity, NUMA Affinity and GPU NUMA ID. */
static mgi_status_t read_affinity(mgi_pool_t *pool, const char *at, size_t columns,
                                  mgi_smi_row_t *row)
{
    const char *words[] = {"", "", ""};
    size_t count = 0;
    for (size_t length; count < 3 && (length = next_word(&at)); at += length) {
        if (!strspn(at, DIGITS) && !starts_with(at, "N/A"))
            break;
        words[count++] = at;
    }
    /* Without tabs an empty cell is invisible. Cores are a range, and a node is one number. */
    const bool lacks_cores = columns > 1 && count < columns &&
                             strspn(words[0], DIGITS) == strcspn(words[0], " ") &&
                             strspn(words[0], DIGITS);
    const char *cores = lacks_cores ? "" : words[0], *node = words[!lacks_cores];
    if (strspn(cores, DIGITS) &&
        !(row->cores = mgi_pool_format(pool, "%.*s", (int)strcspn(cores, " "), cores)))
        return MGI_ERR_NO_MEMORY;
    /* A range such as 0-1 names no single node. In 0,2-17 the later nodes are GPU memory. */
    const size_t digits = strspn(node, DIGITS);
    if (digits && digits < 6 && node[digits] != '-')
        row->numa_node = (int)strtol(node, NULL, 10);
    return MGI_OK;
}

static mgi_status_t read_row(mgi_pool_t *pool, const mgi_smi_table_t *table, uint32_t index,
                             size_t affinities)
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
    return read_affinity(pool, at, affinities, row);
}

/* Reads lines such as "NIC0: mlx5_0". */
static mgi_status_t read_legend(mgi_pool_t *pool, lines_t *lines, const mgi_smi_table_t *table)
{
    for (const char *line; (line = next_line(lines));) {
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

/* Prose may look like a header, and `nvidia-smi topo -p2p` prints the same header. */
static mgi_status_t find_header(lines_t *lines, char **header)
{
    lines_t scan = *lines, after_previous = scan;
    table_kind_t best = NO_TABLE;
    size_t number = 0;
    for (char *previous = NULL, *line;; previous = line) {
        line = next_line(&scan);
        const table_kind_t kind = classify(previous, line);
        if (kind == TABLE && best == TABLE)
            return mgi_fail(MGI_ERR_INVALID, "line %zu: a second table begins; keep one in a file",
                            after_previous.number);
        if (kind > best) {
            best = kind;
            *header = previous;
            *lines = after_previous;
            number = scan.number;
        }
        if (!line)
            break;
        after_previous = scan;
    }
    if (best == STRAY_ROW)
        return mgi_fail(MGI_ERR_INVALID,
                        "line %zu: the table's header is missing; paste the line above too",
                        number);
    if (best == PEER_TABLE)
        return mgi_fail(MGI_ERR_INVALID,
                        "line %zu: this is the table of `nvidia-smi topo -p2p`; give that of "
                        "`nvidia-smi topo -m`",
                        lines->number);
    return best == NO_TABLE || !*header ? MGI_END : MGI_OK;
}

mgi_status_t mgi_smi_table_read(mgi_pool_t *pool, char *text, mgi_smi_table_t *table)
{
    lines_t lines = {text, split_lines(text), 0};
    char *header = NULL;
    MGI_TRY(find_header(&lines, &header));
    /* The columns begin at the last GPU0, since a prompt or a prefix may have one too. */
    for (char *later; (later = strstr(header + 1, "GPU0"));)
        header = later;
    const char *columns = squeeze(header);
    const size_t affinities = strstr(columns, "NUMAID") ? 3 : strstr(columns, "NUMA") ? 2 : 1;
    MGI_TRY(read_labels(pool, &lines, columns, table));
    for (uint32_t i = 0; i < table->count; i++)
        MGI_TRY_AT(read_row(pool, table, i, affinities), "line %zu", table->items[i].line);
    return read_legend(pool, &lines, table);
}
