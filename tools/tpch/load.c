#include "tpch/load.h"

#include "base/thread.h"
#include "mgi/tbl.h"
#include "tpch/generate.h"
#include "tpch/view.h"
#include "work/say.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#define MONEY_LIMIT INT64_C(1000000000000000)

static bool is_digit(const char *at, const char *end)
{
    return at < end && *at >= '0' && *at <= '9';
}

/* More decimals than are kept must be zeros. */
static bool read_number(const char *at, const char *end, int decimals, int64_t most, int64_t *value)
{
    const bool is_negative = at < end && *at == '-';
    __int128_t digits = 0;
    bool has_digit = false;
    for (at += at < end && (*at == '-' || *at == '+'); is_digit(at, end) && digits <= most; at++) {
        digits = 10 * digits + (*at - '0');
        has_digit = true;
    }
    const bool has_point = decimals && at < end && *at == '.';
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

static bool read_field(field_type_t type, const char *at, const char *end, field_t *field)
{
    *field = (field_t){end - at, at};
    if (type == TEXT)
        return true;
    while (at < end && (*at == ' ' || *at == '\t'))
        at++;
    while (at < end && (end[-1] == ' ' || end[-1] == '\t'))
        end--;
    if (type == DATE)
        return read_date(at, end, &field->number);
    if (type == KEY || type == INT)
        return read_number(at, end, 0, type == KEY ? INT64_MAX : INT32_MAX, &field->number);
    return read_number(at, end, 2, type == MONEY ? MONEY_LIMIT - 1 : 100, &field->number) &&
           (type == MONEY || field->number >= 0);
}

static bool read_row(const tbl_reader_t *reader, const table_kind_t *kind, mgi_span_t row,
                     field_t *fields)
{
    static const char *const expected[] = {"a whole number of 64 bits", "a whole number of 32 bits",
                                           "an amount of up to 13 digits and 2 decimals",
                                           "from 0 to 1, with up to 2 decimals",
                                           "a date such as 1995-03-15"};
    const char *at = row.data, *const end = at + row.bytes;
    for (int i = 0; kind->columns[i].name; i++) {
        const char *bar = memchr(at, '|', (size_t)(end - at)), *stop = bar ? bar : end;
        const field_type_t type = kind->columns[i].type;
        if (!read_field(type, at, stop, &fields[i]))
            return say_error("%s:%" PRIu64 ": column %d, %s, is '%.*s'; it must be %s",
                             reader->path, reader->line, i + 1, kind->columns[i].name,
                             (int)(stop - at < 40 ? stop - at : 40), at, expected[type % TEXT]);
        at = stop + (bar != NULL);
    }
    return true;
}

static bool read_rows(tbl_reader_t *reader, const team_t *team, builder_t *builders)
{
    mgi_span_t row;
    mgi_status_t status;
    while ((status = tbl_next(reader, &row)) == MGI_OK) {
        const int endpoint = (int)(reader->rows % (uint64_t)team->size) - team->first;
        field_t fields[MOST_FIELDS];
        if (!read_row(reader, builders->kind, row, fields) ||
            (endpoint >= 0 && endpoint < team->count && !builder_add(&builders[endpoint], fields)))
            return false;
        if (reader->rows % 65536 == 0)
            progress_show(builders->kind->name, reader->bytes_read, reader->file_bytes);
    }
    progress_clear();
    return status == MGI_END;
}

static bool hand_out(const team_t *team, builder_t *builders, bool ok, mgi_table_t *parts)
{
    for (int i = 0; i < team->count; i++) {
        ok = ok && builder_copy(&builders[i], team->devices[i], &parts[i]);
        builder_free(&builders[i]);
    }
    return ok;
}

bool load_file(const team_t *team, table_id_t table, uint32_t wanted, const char *folder,
               mgi_table_t *parts)
{
    const table_kind_t *kind = &table_kinds[table];
    const char *names[MOST_FIELDS + 1] = {NULL};
    builder_t builders[MOST_ENDPOINTS] = {{.kind = kind}};
    char path[PATH_MAX];
    tbl_reader_t reader;
    snprintf(path, sizeof(path), "%s/%s.tbl", folder, kind->name);
    for (int i = 0; i < team->count; i++)
        builders[i] = (builder_t){.kind = kind, .wanted = wanted};
    for (int i = 0; i < MOST_FIELDS; i++)
        names[i] = kind->columns[i].name;
    bool ok = tbl_open(&reader, path);
    reader.names = names;
    ok = ok && read_rows(&reader, team, builders);
    tbl_close(&reader);
    return hand_out(team, builders, ok, parts);
}

typedef struct share {
    pthread_t thread;
    builder_t *builder;
    double scale;
    table_id_t table;
    int index, count;
    bool ok;
} share_t;

static bool add_row(void *builder, const field_t *fields)
{
    return builder_add(builder, fields);
}

static void *make_share(void *argument)
{
    share_t *share = argument;
    share->ok = generate(share->table, share->scale, share->builder->wanted, share->index,
                         share->count, add_row, share->builder);
    return NULL;
}

bool load_generated(const team_t *team, table_id_t table, uint32_t wanted, double scale,
                    mgi_table_t *parts)
{
    builder_t builders[MOST_ENDPOINTS];
    share_t shares[MOST_ENDPOINTS];
    int started = 0;
    for (int i = 0; i < team->count; i++) {
        builders[i] = (builder_t){.kind = &table_kinds[table], .wanted = wanted};
        shares[i] = (share_t){0, &builders[i], scale, table, team->first + i, team->size, false};
        started += started == i && succeeded(mgi_thread_start(&shares[i].thread, "mgi-tpch",
                                                              make_share, &shares[i]));
    }
    bool ok = started == team->count;
    for (int i = 0; i < started; i++) {
        pthread_join(shares[i].thread, NULL);
        ok &= shares[i].ok;
    }
    return hand_out(team, builders, ok, parts);
}
