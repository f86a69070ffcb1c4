/* An input's columns. */
#include "ops/input/cursor.h"

#include "base/sized.h"
#include "ops/table/arrow.h"
#include "ops/table/schemas.h"

mgi_status_t mgi_reader_find(const mgi_reader_t *reader, const char *name, uint32_t *column)
{
    const struct ArrowSchema *schema = reader->schema;
    int found = 0;
    for (uint32_t i = 0; i < schema->n_children; i++) {
        if (strcmp(mgi_column_name(schema->children[i]), name) == 0 && !found++)
            *column = i;
    }
    if (found == 1)
        return MGI_OK;
    if (found)
        return mgi_fail(MGI_ERR_INVALID, "the %s has %d columns named '%s'; rename all but one",
                        reader->role, found, name);
    mgi_text_t names;
    mgi_text_clear(&names);
    for (uint32_t i = 0; i < schema->n_children; i++)
        mgi_text_add(&names, "%s'%s'", i ? ", " : "", mgi_column_name(schema->children[i]));
    return mgi_fail(MGI_ERR_INVALID, "the %s has no column '%s'; it has %s", reader->role, name,
                    names.length ? names.data : "none");
}

static mgi_status_t find_all(mgi_reader_t *reader, const char *const *names, uint32_t max_count,
                             const char *what, mgi_indexes_t *list)
{
    for (uint32_t column = 0; names && *names; names++) {
        if (list->count == max_count)
            return mgi_fail(MGI_ERR_INVALID, "the %s has over %u %s; list fewer", reader->role,
                            max_count, what);
        MGI_TRY(mgi_reader_find(reader, *names, &column));
        MGI_TRY(mgi_list_push(&reader->context->pool, list, column));
    }
    return MGI_OK;
}

mgi_status_t mgi_reader_read_type(mgi_reader_t *reader, uint32_t column)
{
    const struct ArrowSchema *schema = reader->schema->children[column];
    if (!reader->types[column].schema)
        MGI_TRY_AT(mgi_type_read(&reader->context->pool, schema, &reader->types[column]),
                   "the %s: column '%s'", reader->role, mgi_column_name(schema));
    return MGI_OK;
}

static bool is_boolean(const struct ArrowSchema *column)
{
    /* A key and its value, each after its length. */
    static const char bool8[] = "\24\0\0\0ARROW:extension:name\13\0\0\0arrow.bool8";
    return strcmp(column->format, "b") == 0 ||
           (strcmp(column->format, "c") == 0 && !column->dictionary && column->metadata &&
            memmem(column->metadata, mgi_metadata_bytes(column->metadata), bool8,
                   sizeof(bool8) - 1));
}

static mgi_status_t find_columns(mgi_reader_t *reader)
{
    const mgi_input_t *given = &reader->given;
    for (uint32_t i = 0; !given->columns && i < reader->schema->n_children; i++)
        MGI_TRY(mgi_list_push(&reader->context->pool, &reader->outputs, i));
    MGI_TRY(find_all(reader, given->columns, MGI_MAX_COLUMNS, "columns", &reader->outputs));
    MGI_TRY(find_all(reader, given->keys, MGI_MAX_KEYS, "keys", &reader->keys));
    if (!given->filter)
        return MGI_OK;
    MGI_TRY(mgi_reader_find(reader, given->filter, &reader->filter));
    if (!is_boolean(reader->schema->children[reader->filter]))
        return mgi_fail(MGI_ERR_INVALID, "column '%s' cannot be the filter; cast it to boolean",
                        given->filter);
    return mgi_reader_read_type(reader, reader->filter);
}

static bool is_nullable(const mgi_reader_t *reader, int worker, const struct ArrowSchema *schema,
                        int64_t column)
{
    const mgi_table_t *tables = reader->given.tables;
    const struct ArrowArray *array = tables ? tables[worker].array.array.children[column] : NULL;
    return schema->children[column]->flags & ARROW_FLAG_NULLABLE ||
           (array && array->null_count > 0) ||
           (array && array->null_count < 0 && array->n_buffers > 0 && array->buffers &&
            array->buffers[0] && strncmp(schema->children[column]->format, "+u", 2) != 0);
}

static mgi_status_t find_schema(mgi_reader_t *reader, int worker, const struct ArrowSchema **schema)
{
    const mgi_input_t *given = &reader->given;
    *schema = given->tables   ? &given->tables[worker].schema
              : given->schema ? given->schema
                              : &reader->cursors[worker].schema;
    if (!given->tables && !given->schema)
        MGI_TRY(mgi_stream_read_schema(reader, worker));
    MGI_TRY(mgi_schema_check(*schema));
    return given->tables ? mgi_batch_check(*schema, &given->tables[worker].array.array) : MGI_OK;
}

mgi_status_t mgi_reader_open(mgi_reader_t *reader, mgi_context_t *context, const mgi_input_t *given,
                             const char *role)
{
    const struct ArrowSchema *schemas[MGI_MAX_ENDPOINTS] = {NULL};
    const mgi_input_t *own = &reader->given;
    *reader = (mgi_reader_t){.context = context,
                             .role = role,
                             .filter = MGI_NONE,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .has_more = true,
                             .width = 1};
    MGI_TRY(mgi_sized_read(&reader->given, sizeof(reader->given), given, "mgi_input_t"));
    if (!own->tables + !own->streams + !own->host_streams + !own->schema != 3)
        return mgi_fail(MGI_ERR_INVALID,
                        "the %s needs one of tables, streams, host_streams and schema", role);
    if (own->schema && !context->options.id)
        return mgi_fail(MGI_ERR_INVALID, "the %s is to be inserted, so the operator needs an id",
                        role);
    MGI_TRY(mgi_pool_new(&context->pool, reader->cursors, (size_t)context->count));
    MGI_EACH_WORKER (worker, context) {
        reader->cursors[worker->index].reader = reader;
        reader->cursors[worker->index].worker = worker;
        reader->cursors[worker->index].endpoint = worker->endpoint;
    }
    for (int i = 0; i < context->table_count; i++)
        MGI_TRY_AT(find_schema(reader, i, &schemas[i]), "the %s of endpoint %d", reader->role,
                   context->workers[i].endpoint);
    MGI_TRY_AT(mgi_schemas_compare_own(context, schemas), "the %s", role);
    reader->schema = schemas[0];

    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a rank has at least one endpoint
    const size_t count = (size_t)reader->schema->n_children;
    MGI_TRY(mgi_pool_new(&context->pool, reader->types, count));
    MGI_TRY(mgi_pool_new(&context->pool, reader->nullable, count + 1));
    for (int i = 0; i < context->table_count; i++) {
        for (size_t column = 0; column < count; column++)
            reader->nullable[column] |= is_nullable(reader, i, schemas[i], (int64_t)column);
    }
    reader->nullable[count] = !own->tables; /* `has_streams` shares the all-reduce. */
    return find_columns(reader);
}

mgi_status_t mgi_reader_check_ranks(mgi_reader_t *reader)
{
    const size_t count = (size_t)reader->schema->n_children;
    MGI_TRY(mgi_schemas_compare(reader->context, reader->role, reader->schema));
    MGI_TRY(mgi_allreduce(reader->context, MGI_FUNCTION_MAX, reader->nullable, count + 1));
    reader->has_streams = reader->nullable[count];
    return MGI_OK;
}

mgi_status_t mgi_reader_use(mgi_reader_t *reader, uint32_t column, bool wants_only_nulls,
                            uint32_t *position)
{
    mgi_pool_t *pool = &reader->context->pool;
    for (*position = 0; *position < reader->uses.count; ++*position) {
        if (reader->used_columns.items[*position] == column &&
            reader->uses.items[*position].wants_only_nulls == wants_only_nulls)
            return MGI_OK;
    }
    MGI_TRY(mgi_reader_read_type(reader, column));
    MGI_TRY(mgi_list_push(pool, &reader->used_columns, column));
    return mgi_list_push(pool, &reader->uses,
                         (mgi_import_t){mgi_column_name(reader->schema->children[column]),
                                        &reader->types[column], NULL, wants_only_nulls});
}

mgi_status_t mgi_reader_use_keys(mgi_reader_t *reader, uint32_t *positions)
{
    for (uint32_t i = 0; i < reader->keys.count; i++) {
        const uint32_t column = reader->keys.items[i];
        MGI_TRY(mgi_reader_use(reader, column, false, &positions[i]));
        if (!mgi_type_is_simple(&reader->types[column]))
            return mgi_fail(MGI_ERR_UNSUPPORTED,
                            "column '%s' of the %s is nested, and cannot be a key; flatten it",
                            mgi_column_name(reader->schema->children[column]), reader->role);
    }
    return MGI_OK;
}

uint64_t mgi_reader_digest(const mgi_reader_t *reader)
{
    return mgi_hash_more(
        mgi_hash_bytes(reader->keys.items, reader->keys.count * sizeof(uint32_t)),
        mgi_hash_bytes(reader->outputs.items, reader->outputs.count * sizeof(uint32_t)) +
            (reader->filter == MGI_NONE));
}
