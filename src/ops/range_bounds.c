#include "ops/range_bounds.h"

#include "ops/compute/keys.h"
#include "ops/table/arrow.h"

#include <inttypes.h>

static mgi_status_t import(const mgi_range_bounds_t *bounds, mgi_op_worker_t *worker,
                           const mgi_table_t *copy, mgi_keys_t *keys)
{
    mgi_import_t columns[MGI_MAX_KEYS];
    mgi_column_t table;
    for (uint32_t i = 0; i < bounds->count; i++)
        columns[i] = (mgi_import_t){mgi_column_name(bounds->types[i].schema), &bounds->types[i],
                                    copy->array.array.children[i], false};
    MGI_TRY(mgi_import(worker, columns, bounds->count, (uint64_t)copy->array.array.offset,
                       (uint64_t)copy->array.array.length, &table));
    mgi_keys_of(&table, NULL, bounds->count, keys);
    return MGI_OK;
}

static mgi_table_t *copy_for(const mgi_range_bounds_t *bounds, const mgi_op_worker_t *worker)
{
    const mgi_op_worker_t *first = bounds->context->workers;
    while (first->device != worker->device)
        first++;
    return &bounds->copies[first->index];
}

mgi_status_t mgi_range_bounds_import(const mgi_range_bounds_t *bounds, mgi_op_worker_t *worker,
                                     mgi_keys_t *keys)
{
    return import(bounds, worker, copy_for(bounds, worker), keys);
}

static mgi_status_t read_types(mgi_range_bounds_t *bounds, const mgi_reader_t *reader,
                               const struct ArrowSchema *schema)
{
    mgi_pool_t *pool = &bounds->context->pool;
    MGI_TRY(mgi_pool_new(pool, bounds->types, bounds->count));
    for (uint32_t i = 0; i < bounds->count; i++) {
        const mgi_type_t *key = &reader->types[reader->keys.items[i]];
        const char *name = mgi_column_name(schema->children[i]);
        MGI_TRY_AT(mgi_type_read(pool, schema->children[i], &bounds->types[i]), "column '%s'",
                   name);
        const mgi_type_t *own = mgi_type_values(&bounds->types[i]), *wanted = mgi_type_values(key);
        if (!mgi_type_is_simple(&bounds->types[i]) ||
            ((own->domain != MGI_DOMAIN_STRING || wanted->domain != MGI_DOMAIN_STRING) &&
             strcmp(own->schema->format, wanted->schema->format) != 0))
            return mgi_fail(MGI_ERR_INVALID, "column '%s' must have the format of key '%s', '%s'",
                            name, mgi_column_name(key->schema), wanted->schema->format);
    }
    return MGI_OK;
}

static mgi_status_t check_order(mgi_range_bounds_t *bounds, mgi_op_worker_t *host,
                                const mgi_table_t *given)
{
    mgi_keys_t keys;
    MGI_TRY(import(bounds, host, given, &keys));
    for (uint64_t row = 0; row < (uint64_t)given->array.array.length; row++) {
        if (row && mgi_rows_order(&keys, row - 1, &keys, row) > 0)
            return mgi_fail(MGI_ERR_INVALID,
                            "row %" PRIu64 " is below the one before; sort them, NULLs first", row);
        bounds->digest = mgi_hash_more(bounds->digest, mgi_row_hash(&keys, row));
    }
    return MGI_OK;
}

mgi_status_t mgi_range_bounds_open(mgi_range_bounds_t *bounds, const mgi_reader_t *reader,
                                   const mgi_table_t *given)
{
    mgi_context_t *context = reader->context;
    *bounds = (mgi_range_bounds_t){context, .count = reader->keys.count};
    MGI_TRY(mgi_schema_check(&given->schema));
    MGI_TRY(mgi_batch_check(&given->schema, &given->array.array));
    if (given->array.device_type != ARROW_DEVICE_CPU)
        return mgi_fail(MGI_ERR_INVALID, "they must be in host memory; use mgi_table_copy");
    if (given->schema.n_children != bounds->count)
        return mgi_fail(MGI_ERR_INVALID,
                        "they have %" PRId64 " columns; give one for each of %u keys",
                        given->schema.n_children, bounds->count);
    MGI_TRY(mgi_pool_new(&context->pool, bounds->copies, (size_t)context->count));
    MGI_EACH_WORKER (worker, context) {
        if (!copy_for(bounds, worker)->schema.release)
            MGI_TRY(mgi_table_copy(given, worker->device, copy_for(bounds, worker)));
    }
    MGI_TRY(read_types(bounds, reader, &bounds->copies->schema));

    mgi_op_worker_t host = {context, .device = MGI_CPU, .leader = &host};
    const mgi_status_t status = check_order(bounds, &host, given);
    mgi_worker_close(&host);
    return status;
}

void mgi_range_bounds_close(mgi_range_bounds_t *bounds)
{
    for (int i = 0; bounds->copies && i < bounds->context->count; i++)
        mgi_table_release(&bounds->copies[i]);
}
