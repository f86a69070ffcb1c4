/* Concatenating tables, on a worker that belongs to no group. */
#include "base/settings.h"
#include "ops/exchange/exchange.h"
#include "ops/table/arrow.h"
#include "ops/table/export.h"
#include "ops/table/schemas.h"

static int device_of(const mgi_table_t *table)
{
    const ArrowDeviceType type = table->array.device_type;
    return type == ARROW_DEVICE_CUDA || type == ARROW_DEVICE_CUDA_MANAGED
               ? (int)table->array.device_id
               : MGI_CPU;
}

static mgi_status_t check(const mgi_table_t *table, const mgi_table_t *first)
{
    const ArrowDeviceType type = table->array.device_type;
    MGI_TRY(mgi_schema_check(&table->schema));
    MGI_TRY(mgi_batch_check(&table->schema, &table->array.array));
    if (device_of(table) != device_of(first) ||
        (device_of(table) == MGI_CPU &&
         (table->array.sync_event || (type != ARROW_DEVICE_CPU && type != ARROW_DEVICE_CUDA_HOST))))
        return mgi_fail(MGI_ERR_INVALID,
                        "it is not on the first's device; move it with mgi_table_copy");
    return mgi_schemas_match(&first->schema, &table->schema);
}

static mgi_status_t import_table(mgi_op_worker_t *worker, const mgi_table_t *table,
                                 mgi_import_t *columns, mgi_source_t *source)
{
    const struct ArrowArray *array = &table->array.array;
    if (table->array.sync_event)
        MGI_TRY(mgi_stream_wait_event(worker, *(void **)table->array.sync_event));
    for (int64_t i = 0; i < array->n_children; i++)
        columns[i].array = array->children[i];
    source->ids = MGI_ALL_IDS;
    MGI_TRY(mgi_rows_check((uint64_t)array->length));
    return mgi_import(worker, columns, (uint32_t)array->n_children, (uint64_t)array->offset,
                      (uint64_t)array->length, &source->table);
}

static mgi_status_t concat(mgi_op_worker_t *worker, const mgi_table_t *tables, uint32_t count,
                           mgi_table_t *out)
{
    mgi_pool_t *pool = &worker->context->pool;
    const struct ArrowSchema *schema = &tables->schema;
    const size_t width = (size_t)schema->n_children;
    mgi_import_t *columns = NULL;
    mgi_type_t *types = NULL;
    mgi_source_t *sources = NULL;
    MGI_TRY(mgi_pool_new(pool, columns, width));
    MGI_TRY(mgi_pool_new(pool, types, width));
    MGI_TRY(mgi_pool_new(pool, sources, count));
    for (size_t i = 0; i < width; i++) {
        columns[i] = (mgi_import_t){mgi_column_name(schema->children[i]), .type = &types[i]};
        MGI_TRY_AT(mgi_type_read(pool, schema->children[i], &types[i]), "column '%s'",
                   columns[i].name);
    }
    for (uint32_t i = 0; i < count; i++)
        MGI_TRY_AT(import_table(worker, &tables[i], columns, &sources[i]), "table %u", i);

    mgi_partitioned_t whole;
    mgi_null_counts_t null_counts;
    MGI_TRY(mgi_regroup(worker, sources, count, &whole));
    MGI_TRY(mgi_export(worker, columns, &whole.table, &out->array, &null_counts));
    MGI_TRY(mgi_export_null_counts(worker, &null_counts));
    MGI_TRY(mgi_sync(worker));
    MGI_TRY(mgi_schema_copy(schema, &out->schema));
    for (uint32_t table = 1; table < count; table++) {
        for (size_t i = 0; i < width; i++)
            out->schema.children[i]->flags |=
                tables[table].schema.children[i]->flags & ARROW_FLAG_NULLABLE;
    }
    return MGI_OK;
}

mgi_status_t mgi_table_concat(const mgi_table_t *tables, size_t count, mgi_table_t *out)
{
    mgi_settings_t settings;
    if (!tables || !count || count > INT32_MAX || !out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_table_concat needs at least one table, and a result");
    for (size_t i = 0; i < count; i++)
        MGI_TRY_AT(check(&tables[i], tables), "table %zu", i);
    MGI_TRY(mgi_settings_read(&settings));

    mgi_context_t context = {__func__,
                             .options.timeout_ms = settings.values[MGI_SETTING_TIMEOUT_MS],
                             .size = 1, .count = 1, .ranks = 1};
    mgi_op_worker_t worker = {&context, .device = device_of(tables), .leader = &worker};
    context.workers = &worker;
    pthread_mutex_init(&context.lock, NULL);
    mgi_collective_set_timeout(&context.collective, context.options.timeout_ms);
    mgi_table_t made = {0};
    const mgi_status_t status = concat(&worker, tables, (uint32_t)count, &made);
    mgi_context_close(&context);
    if (status == MGI_OK)
        *out = made;
    else
        mgi_table_release(&made);
    return status;
}
