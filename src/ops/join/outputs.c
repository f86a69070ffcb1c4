/* A join's output columns: which they are, their names, and merged keys. */
#include "ops/join/join.h"

#include "ops/compute/take.h"
#include "ops/table/arrow.h"

#include <stdio.h>
#include <stdlib.h>

#define FORMAT_BYTES 40

static uint32_t key_number(const mgi_reader_t *reader, uint32_t column)
{
    for (uint32_t key = 0; key < reader->keys.count; key++) {
        if (reader->keys.items[key] == column)
            return key;
    }
    return MGI_NONE;
}

static bool merges_keys(const mgi_join_t *join)
{
    return join->build.keeps_unmatched && join->result.context.options.merge_keys;
}

static mgi_status_t choose_build_columns(mgi_join_t *join)
{
    mgi_reader_t *build = &join->build_reader;
    const bool has_none = join->kind == MGI_JOIN_SEMI || join->kind == MGI_JOIN_ANTI;
    const bool has_keys =
        build->given.columns || (join->build.keeps_unmatched && !merges_keys(join));
    if (has_none && build->given.columns && build->outputs.count)
        return mgi_fail(MGI_ERR_INVALID, "a semi or anti join gives no build columns; list none");
    uint32_t kept = 0;
    for (uint32_t i = 0; !has_none && i < build->outputs.count; i++) {
        if (has_keys || key_number(build, build->outputs.items[i]) == MGI_NONE)
            build->outputs.items[kept++] = build->outputs.items[i];
    }
    build->outputs.count = kept;
    return MGI_OK;
}

/* `outputs` gets room for a merged key after each of the probe side's columns. */
static mgi_status_t use_columns(mgi_join_t *join, mgi_side_t *side)
{
    mgi_reader_t *reader = side->reader;
    MGI_TRY(mgi_pool_new(&join->result.context.pool, side->outputs,
                         reader->outputs.count + join->probe.reader->outputs.count));
    for (uint32_t i = 0; i < reader->outputs.count; i++)
        MGI_TRY(mgi_reader_use(reader, reader->outputs.items[i], false, &side->outputs[i]));
    side->column_count = reader->uses.count;
    for (uint32_t i = 0; i < side->key_count; i++)
        side->keys[i] = side->casts[i].is_needed ? side->column_count++ : side->given_keys[i];
    return MGI_OK;
}

/* ---- Merged keys ---------------------------------------------------------------------------- */

static bool are_alike(const mgi_type_t *one, const mgi_type_t *other)
{
    return strcmp(one->schema->format, other->schema->format) == 0 &&
           one->encoding == other->encoding &&
           strcmp(mgi_type_values(one)->schema->format, mgi_type_values(other)->schema->format) ==
               0;
}

/* How many digits an integer or a decimal may have before the point. */
static long whole_digits(const mgi_type_t *type)
{
    static const int of_integers[] = {[1] = 3, [2] = 5, [4] = 10, [8] = 19};
    if (type->domain == MGI_DOMAIN_DECIMAL)
        return strtol(type->schema->format + strlen("d:"), NULL, 10) - type->scale;
    return of_integers[type->width] + (type->width == 8 && type->class_of == MGI_CLASS_UNSIGNED);
}

/* Few libraries read decimal256, so the result is one only if a key is. */
static const char *common_decimal(const mgi_type_t *one, const mgi_type_t *other, uint32_t width,
                                  char *room)
{
    static const int max_digits[] = {[4] = 9, [8] = 18, [16] = 38, [32] = 76};
    const int scale = one->scale > other->scale ? one->scale : other->scale;
    const long wholes[] = {whole_digits(one), whole_digits(other)};
    const long digits = wholes[wholes[1] > wholes[0]] + scale;
    if (width > mgi_max(16, mgi_max(one->width, other->width)) || digits > max_digits[width])
        return NULL;
    snprintf(room, FORMAT_BYTES, "d:%ld,%d,%u", digits, scale, 8 * width);
    if (width == 16)
        *strrchr(room, ',') = '\0'; /* Some consumers reject an explicit width of 128. */
    return room;
}

/* Binary wins over text. Views win over large offsets, which win over 32-bit offsets. */
static const char *common_string(const char *one, const char *other)
{
    static const char *const formats[][2] = {{"u", "z"}, {"U", "Z"}, {"vu", "vz"}};
    if (*one == 'w' || *other == 'w')
        return NULL;
    const int layout =
        *one == 'v' || *other == 'v' ? 2 : strpbrk(one, "UZ") || strpbrk(other, "UZ");
    return formats[layout][strpbrk(one, "zZ") || strpbrk(other, "zZ")];
}

/* Returns the format that holds the values of both keys after their casts, or NULL. */
static const char *common_format(const mgi_type_t *one, const mgi_type_t *other,
                                 const mgi_cast_t *cast, char *room)
{
    static const char *const integers[][9] = {{[1] = "C", [2] = "S", [4] = "I", [8] = "L"},
                                              {[1] = "c", [2] = "s", [4] = "i", [8] = "l"}};
    if (are_alike(one, other))
        return one->schema->format;
    if (cast->args.makes_reals)
        return "g";
    if (one->domain == MGI_DOMAIN_INTEGER && other->domain == MGI_DOMAIN_INTEGER)
        return cast->args.out_width > 8
                   ? "d:38,0"
                   : integers[cast->class_of == MGI_CLASS_SIGNED][cast->args.out_width];
    if (one->domain == MGI_DOMAIN_DECIMAL || other->domain == MGI_DOMAIN_DECIMAL)
        return common_decimal(one, other, cast->args.out_width, room);
    return one->domain == MGI_DOMAIN_STRING
               ? common_string(one->schema->format, other->schema->format)
               : NULL;
}

static bool is_null_type(const mgi_reader_t *reader, uint32_t key)
{
    return mgi_type_values(&reader->types[reader->keys.items[key]])->domain == MGI_DOMAIN_NULL;
}

static mgi_status_t add_merged_key(mgi_join_t *join, uint32_t output, uint32_t key)
{
    mgi_result_t *result = &join->result;
    mgi_reader_t *probe = &result->reader, *build = &join->build_reader;
    const uint32_t columns[] = {probe->keys.items[key], build->keys.items[key]};
    const mgi_type_t *one = &probe->types[columns[0]], *other = &build->types[columns[1]];
    const char *name = mgi_column_name(one->schema);
    const mgi_merged_key_t merged = {output, !are_alike(one, other), is_null_type(probe, key)};
    MGI_TRY(mgi_list_push(&result->context.pool, &join->merged_keys, merged));
    MGI_TRY(mgi_list_push(&result->context.pool, &build->outputs, columns[1]));
    join->build.outputs[build->outputs.count - 1] = join->build.keys[key];
    if (merged.uses_build_key)
        return mgi_result_add(result, other->schema,
                              (mgi_lineage_t){name, 1, mgi_column_name(other->schema)}, true);
    join->probe.outputs[output] = join->probe.keys[key];
    if (!merged.decodes)
        return mgi_result_add_copy(result, probe, 0, columns[0], true);
    char room[FORMAT_BYTES];
    const char *format =
        common_format(mgi_type_values(one), mgi_type_values(other), &join->probe.casts[key], room);
    return format ? mgi_result_add_computed(result, name, format)
                  : mgi_fail(MGI_ERR_UNSUPPORTED,
                             "key '%s' has the formats '%s' and '%s', which one column cannot "
                             "hold; cast one side to the other's",
                             name, mgi_type_values(one)->schema->format,
                             mgi_type_values(other)->schema->format);
}

mgi_status_t mgi_join_merge_keys(const mgi_join_t *join, mgi_op_worker_t *worker, uint64_t pairs,
                                 mgi_column_t *table)
{
    table->child_count -= join->merged_keys.count;
    for (uint32_t i = 0; i < join->merged_keys.count; i++) {
        const mgi_merged_key_t *merged = &join->merged_keys.items[i];
        mgi_column_t *key = &table->children[merged->output];
        mgi_column_t *sides[] = {key, &table->children[table->child_count + i]};
        if (merged->uses_build_key) {
            *key = *sides[1];
            continue;
        }
        const mgi_selection_t rows[] = {mgi_rows_from(0, pairs),
                                        mgi_rows_from(pairs, table->rows - pairs)};
        mgi_source_t sources[2];
        for (int side = 0; side < 2; side++) {
            sources[side].ids = MGI_ALL_IDS;
            MGI_TRY(mgi_table_new(worker, rows[side].count, 1, &sources[side].table));
            MGI_TRY(mgi_take(worker, sides[side], 1, rows[side], sources[side].table.children));
            if (merged->decodes)
                MGI_TRY(mgi_decode(worker, sources[side].table.children));
        }
        const mgi_type_t *type = join->result.columns.items[merged->output].type;
        if (type->encoding == MGI_ENCODING_STRING || type->encoding == MGI_ENCODING_VIEW)
            sources->table.children->is_large =
                type->encoding == MGI_ENCODING_STRING && type->width == 8;
        mgi_partitioned_t whole;
        MGI_TRY(mgi_regroup(worker, sources, 2, &whole));
        *key = *whole.table.children;
    }
    return MGI_OK;
}

/* ---- Names ---------------------------------------------------------------------------------- */

static bool is_output(const mgi_result_t *result, const char *name)
{
    for (uint32_t i = 0; i < result->columns.count; i++) {
        if (strcmp(result->columns.items[i].name, name) == 0)
            return true;
    }
    return false;
}

static bool is_among(const mgi_reader_t *reader, uint32_t count, const char *name)
{
    for (uint32_t i = 0; i < count; i++) {
        if (strcmp(mgi_column_name(reader->schema->children[reader->outputs.items[i]]), name) == 0)
            return true;
    }
    return false;
}

/* A suffixed name also avoids the build side's other columns, so that they keep their names. */
static mgi_status_t add_build_column(mgi_join_t *join, uint32_t column, uint32_t count)
{
    mgi_result_t *result = &join->result;
    const mgi_reader_t *build = &join->build_reader;
    const struct ArrowSchema *schema = build->schema->children[column];
    const char *suffix = result->context.options.suffix, *own = mgi_column_name(schema),
               *name = own;
    while (name && suffix && *suffix &&
           (is_output(result, name) || (name != own && is_among(build, count, name))))
        name = mgi_pool_format(&result->context.pool, "%s%s", name, suffix);
    return name ? mgi_result_add_renamed(result, build, column, (mgi_lineage_t){name, 1, own},
                                         join->probe.keeps_unmatched)
                : MGI_ERR_NO_MEMORY;
}

mgi_status_t mgi_join_choose_outputs(mgi_join_t *join)
{
    const mgi_reader_t *probe = join->probe.reader, *build = &join->build_reader;
    MGI_TRY(choose_build_columns(join));
    MGI_TRY(use_columns(join, &join->probe));
    MGI_TRY(use_columns(join, &join->build));
    const uint32_t build_count = build->outputs.count;
    for (uint32_t i = 0; i < probe->outputs.count; i++) {
        const uint32_t column = probe->outputs.items[i];
        const uint32_t key = merges_keys(join) ? key_number(probe, column) : MGI_NONE;
        /* A build key of the null type has nothing to fill in. */
        MGI_TRY(key != MGI_NONE && !is_null_type(build, key)
                    ? add_merged_key(join, i, key)
                    : mgi_result_add_copy(&join->result, probe, 0, column,
                                          join->build.keeps_unmatched));
    }
    for (uint32_t i = 0; i < build_count; i++)
        MGI_TRY(add_build_column(join, build->outputs.items[i], build_count));
    return MGI_OK;
}
