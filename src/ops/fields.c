/* The schema of an operator's output. */
#include "ops/result.h"
#include "ops/table/arrow.h"

mgi_status_t mgi_result_add(mgi_result_t *result, const struct ArrowSchema *schema,
                            mgi_lineage_t origin, bool is_nullable)
{
    mgi_pool_t *pool = &result->context.pool;
    if (result->columns.count == MGI_MAX_COLUMNS)
        return mgi_fail(MGI_ERR_INVALID, "the output has over %d columns; list fewer",
                        MGI_MAX_COLUMNS);
    struct ArrowSchema *field = mgi_pool_copy(pool, schema, 1, sizeof(*schema));
    mgi_type_t *type = NULL;
    origin.name = mgi_pool_copy(pool, origin.name, strlen(origin.name) + 1, 1);
    if (!field || !origin.name)
        return MGI_ERR_NO_MEMORY;
    field->name = origin.name;
    field->flags |= is_nullable ? ARROW_FLAG_NULLABLE : 0;
    MGI_TRY(mgi_pool_new(pool, type, 1));
    MGI_TRY_AT(mgi_type_read(pool, field, type), "column '%s'", origin.name);
    MGI_TRY(mgi_list_push(pool, &result->fields, field));
    MGI_TRY(mgi_list_push(pool, &result->origins, origin));
    MGI_TRY(mgi_list_push(pool, &result->nullable, NULL));
    return mgi_list_push(pool, &result->columns, (mgi_import_t){origin.name, .type = type});
}

mgi_status_t mgi_result_add_computed(mgi_result_t *result, const char *name, const char *format)
{
    const struct ArrowSchema schema = {.format =
                                           mgi_pool_format(&result->context.pool, "%s", format)};
    return schema.format ? mgi_result_add(result, &schema, (mgi_lineage_t){name, -1, NULL}, true)
                         : MGI_ERR_NO_MEMORY;
}

mgi_status_t mgi_result_add_renamed(mgi_result_t *result, const mgi_reader_t *reader,
                                    uint32_t column, mgi_lineage_t origin, bool adds_nulls)
{
    MGI_TRY(mgi_result_add(result, reader->schema->children[column], origin, adds_nulls));
    result->nullable.items[result->nullable.count - 1] = &reader->nullable[column];
    return MGI_OK;
}

mgi_status_t mgi_result_add_copy(mgi_result_t *result, const mgi_reader_t *reader, int input,
                                 uint32_t column, bool adds_nulls)
{
    const char *name = mgi_column_name(reader->schema->children[column]);
    return mgi_result_add_renamed(result, reader, column, (mgi_lineage_t){name, input, name},
                                  adds_nulls);
}

mgi_status_t mgi_result_merge_metadata(mgi_result_t *result, const mgi_reader_t *second)
{
    const char *inputs[] = {result->reader.schema->metadata,
                            second ? second->schema->metadata : NULL};
    return mgi_metadata_merge(&result->context.pool, inputs, result->origins.items,
                              result->origins.count, &result->metadata);
}
