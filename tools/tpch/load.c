#include "tpch/load.h"

#include "base/thread.h"
#include "mgi/agree.h"
#include "tpch/generate.h"
#include "tpch/row.h"
#include "tpch/shards.h"
#include "work/print.h"

#include <inttypes.h>
#include <limits.h>

enum { L_PARTKEY = 1, L_LINENUMBER = 3 };

/* The range of TPC-H scales. Keys that imply another scale did not come from dbgen. */
#define MIN_SCALE 0.00099
#define MAX_SCALE 100000

/* The greatest key in use may be below the greatest possible key. */
#define SIZE_MARGIN 1.01

static void count_row(loader_t *loader, table_id_t table, const field_t *fields)
{
    loader->counts[table] += table != LINEITEM || fields[L_LINENUMBER].number == 1;
    if (table == LINEITEM && fields[L_PARTKEY].number > loader->greatest_part)
        loader->greatest_part = fields[L_PARTKEY].number;
}

/* Rows go round-robin to the endpoints of all ranks that see the file. */
static bool read_rows(loader_t *loader, table_id_t table, tbl_reader_t *reader,
                      endpoint_range_t readers, builder_t *builders)
{
    mgi_span_t row;
    mgi_status_t status;
    for (int turn = 0; (status = tbl_next(reader, &row)) == MGI_OK;) {
        const int endpoint = turn - readers.first;
        turn = turn + 1 < readers.count ? turn + 1 : 0;
        if (reader->rows % 65536 == 0)
            progress_show(builders->kind->name, reader->bytes_read, reader->file_bytes);
        if (endpoint < 0 || endpoint >= loader->world->count)
            continue;
        field_t fields[MAX_FIELDS];
        if (!row_read(reader, builders->kind, builders->wanted, row, fields) ||
            !builder_add(&builders[endpoint], fields))
            return false;
        count_row(loader, table, fields);
    }
    progress_clear();
    return status == MGI_END;
}

static bool read_file(loader_t *loader, table_id_t table, shards_t *shards, size_t file,
                      builder_t *builders)
{
    const char *names[MAX_FIELDS + 1] = {NULL};
    char path[PATH_MAX];
    if (!shards_path(shards, file, path))
        return true;
    for (int i = 0; i < MAX_FIELDS; i++)
        names[i] = table_kinds[table].columns[i].name;
    const tbl_options_t options = {.separator = loader->separator,
                                   .empty_rows = EMPTY_ROWS_SKIP,
                                   .names = names,
                                   .wants_digest = shards->count > 1 ||
                                                   loader->world->count < loader->world->size};
    tbl_reader_t reader;
    const bool ok = tbl_open(&reader, path, &options) &&
                    read_rows(loader, table, &reader, shards_readers(shards, file), builders);
    shards->contents[file] = (contents_t){reader.rows, reader.digest};
    tbl_close(&reader);
    return ok;
}

static bool copy_to_devices(const world_t *world, builder_t *builders, bool ok, mgi_table_t *parts)
{
    for (int i = 0; i < world->count; i++) {
        ok = ok && builder_copy(&builders[i], world->devices[i], &parts[i]);
        builder_free(&builders[i]);
    }
    return ok;
}

bool load_files(loader_t *loader, table_id_t table, uint32_t wanted, mgi_table_t *parts)
{
    const world_t *world = loader->world;
    builder_t builders[MAX_ENDPOINTS] = {{.kind = &table_kinds[table]}};
    shards_t shards;
    for (int i = 0; i < world->count; i++)
        builders[i] = (builder_t){.kind = &table_kinds[table], .wanted = wanted};
    bool ok = shards_find(&shards, world, loader->folder, table);
    if (ok) {
        for (size_t file = 0; ok && file < shards.count; file++)
            ok = read_file(loader, table, &shards, file, builders);
        ok = ranks_succeeded(world, ok) && shards_compare(&shards);
        loader->next_shard[table] = shards.count - 1;
    }
    shards_free(&shards);
    return ranks_succeeded(world, copy_to_devices(world, builders, ok, parts));
}

bool load_check_sizes(loader_t *loader)
{
    const world_t *world = loader->world;
    int64_t greatest[MGI_MAX_ENDPOINTS];
    double parts = 0;
    if (!world_sum(world, loader->counts, TABLE_COUNT) ||
        !succeeded(mgi_group_all_gather(world->group, &loader->greatest_part, sizeof(int64_t),
                                        greatest, 0)))
        return false;
    for (int rank = 0; rank < mgi_group_rank_count(world->group); rank++)
        parts = (double)greatest[rank] > parts ? (double)greatest[rank] : parts;
    const double scale = parts / count_at_scale_1[PART], step = 1 / count_at_scale_1[PART];
    if (scale < MIN_SCALE || scale > MAX_SCALE)
        return true;

    for (table_id_t table = SUPPLIER; table < TABLE_COUNT; table++) {
        const double count = (double)loader->counts[table], unit = count_at_scale_1[table];
        const bool is_short = count + 1 < (scale - step) * unit;
        if (!loader->next_shard[table] ||
            (!is_short && count - 1 <= (scale + step) * unit * SIZE_MARGIN))
            continue;
        const char *name = table_kinds[table].name;
        char cause[128] = "do shards overlap, or is one left from another run?";
        if (is_short)
            snprintf(cause, sizeof(cause), "is the shard %s.tbl.%zu missing, or one cut short?",
                     name, loader->next_shard[table]);
        return print_failure(
            "the shards of %s hold %.0f %s, but l_partkey shows scale %.3g, which has "
            "%.0f; %s If they are as you meant, add --any-size",
            name, count, table == LINEITEM ? "orders" : "rows", scale, scale * unit, cause);
    }
    return true;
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

bool load_generated(const world_t *world, table_id_t table, uint32_t wanted, double scale,
                    mgi_table_t *parts)
{
    builder_t builders[MAX_ENDPOINTS];
    share_t shares[MAX_ENDPOINTS];
    int started = 0;
    for (int i = 0; i < world->count; i++) {
        builders[i] = (builder_t){.kind = &table_kinds[table], .wanted = wanted};
        shares[i] = (share_t){0, &builders[i], scale, table, world->first + i, world->size, false};
        started += started == i && succeeded(mgi_thread_start(&shares[i].thread, "mgi-tpch",
                                                              make_share, &shares[i]));
    }
    bool ok = started == world->count;
    for (int i = 0; i < started; i++) {
        pthread_join(shares[i].thread, NULL);
        ok &= shares[i].ok;
    }
    return ranks_succeeded(world, copy_to_devices(world, builders, ok, parts));
}
