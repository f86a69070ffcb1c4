/* What both sides of a join do alike: importing, filtering, and describing their keys. */
#include "ops/join/join.h"

#include "ops/compute/take.h"

mgi_status_t mgi_side_import(const mgi_side_t *side, mgi_op_worker_t *worker, uint64_t quota,
                             mgi_source_t *out)
{
    mgi_column_t table;
    out->ids = MGI_ALL_IDS;
    MGI_TRY(mgi_reader_import(side->reader, worker, quota, &table, &out->ids.filter));
    MGI_TRY(mgi_table_new(worker, table.rows, side->column_count, &out->table));
    for (uint32_t i = 0; i < table.child_count; i++)
        out->table.children[i] = table.children[i];
    for (uint32_t i = 0; i < side->key_count; i++) {
        if (side->casts[i].is_needed)
            MGI_TRY(mgi_cast(worker, &side->casts[i], &table.children[side->given_keys[i]],
                             &out->table.children[side->keys[i]]));
    }
    return MGI_OK;
}

void mgi_side_route(const mgi_join_t *join, const mgi_side_t *side, const mgi_op_worker_t *worker,
                    const mgi_source_t *source, bool stays, mgi_route_args_t *args)
{
    const mgi_context_t *context = &join->result.context;
    mgi_route_to_owners_of(&source->table, side->keys, side->key_count,
                           stays ? 1 : (uint32_t)context->size, join->radix, args);
    args->filter = source->ids.filter;
    args->own = stays ? 0 : (uint32_t)worker->endpoint;
    if (!context->options.nulls_equal)
        args->if_null = side->keeps_unmatched ? MGI_STAYS : MGI_IS_DROPPED;
}

mgi_status_t mgi_source_filter(mgi_op_worker_t *worker, mgi_source_t *source)
{
    mgi_selection_t kept;
    MGI_TRY(mgi_select(worker, source->ids, source->table.rows, NULL, &kept));
    source->ids = MGI_ALL_IDS;
    return kept.count < source->table.rows
               ? mgi_take_table(worker, &source->table, kept, &source->table)
               : MGI_OK;
}

void mgi_side_keys(const mgi_join_t *join, const mgi_side_t *side, const mgi_column_t *table,
                   mgi_keys_t *keys)
{
    mgi_keys_of(table, side->keys, side->key_count, keys);
    mgi_keys_lay_out(
        keys, join->result.context.options.nulls_equal ? MGI_NULLS_MATCHED : MGI_NULLS_SKIPPED,
        MGI_MAX_KEY_WORDS);
}
