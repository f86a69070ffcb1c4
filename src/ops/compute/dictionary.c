#include "ops/compute/dictionary.h"

#include "ops/compute/lookup.h"
#include "ops/compute/take.h"

/* Keeps the values whose flag is 1, and sets `positions` to their new positions. */
static mgi_status_t keep_flagged(mgi_op_worker_t *worker, mgi_column_t *values,
                                 const uint32_t *flags, uint32_t **positions)
{
    const mgi_column_t old = *values;
    mgi_selection_t kept;
    MGI_TRY(mgi_select(worker, mgi_ids_between(flags, 1, 1), old.rows, NULL, &kept));
    MGI_TRY(mgi_scratch(worker, old.rows * sizeof(**positions), positions));
    MGI_TRY(mgi_run_index(worker, &(mgi_index_args_t){kept.count, MGI_INDEX_INVERT,
                                                      .in = kept.rows.index, .out = *positions}));
    return mgi_take(worker, &old, 1, kept, values);
}

mgi_status_t mgi_dictionary_unify(mgi_op_worker_t *worker, mgi_column_t *values,
                                  const uint32_t **positions)
{
    const uint64_t rows = values->rows;
    mgi_keys_t keys;
    mgi_lookup_t lookup;
    *positions = NULL;
    if (values->nesting != MGI_LEAF || rows < 2)
        return MGI_OK;
    mgi_keys_of_bits(values, &keys);
    mgi_keys_lay_out(&keys, MGI_NULLS_GROUPED, 1);
    const mgi_lookup_plan_t plan = {&keys, 1, (const uint64_t[]){0, rows}, .wants_owners = true};
    MGI_TRY(mgi_lookup_build(worker, &plan, &lookup));
    if (!lookup.has_duplicates)
        return MGI_OK;

    /* Which row owns a key depends on a race, so a separate pass finds the earliest row. */
    uint32_t *earliest = NULL, *flags = NULL, *kept = NULL;
    MGI_TRY(mgi_scratch_filled(worker, rows * sizeof(*earliest), 0, &earliest));
    MGI_TRY(mgi_scratch(worker, rows * sizeof(*flags), &flags));
    mgi_index_args_t args = {rows, MGI_INDEX_EARLIEST, .in = lookup.owners, .out = earliest};
    MGI_TRY(mgi_run_index(worker, &args));
    args = (mgi_index_args_t){rows, MGI_INDEX_FIRSTS, .in = lookup.owners, earliest, flags};
    MGI_TRY(mgi_run_index(worker, &args));
    MGI_TRY(keep_flagged(worker, values, flags, &kept));
    args = (mgi_index_args_t){rows, MGI_INDEX_REMAP, .in = lookup.owners, kept, lookup.owners};
    *positions = lookup.owners;
    return mgi_run_index(worker, &args);
}

mgi_status_t mgi_dictionary_remap(mgi_op_worker_t *worker, mgi_column_t *column, uint32_t first,
                                  const uint32_t *positions)
{
    mgi_index_args_t args = {column->rows,
                             positions ? MGI_INDEX_REMAP : MGI_INDEX_ADD,
                             first,
                             .in = (const uint32_t *)column->values.data,
                             .other = (uint32_t *)positions,
                             .validity = column->values.validity};
    if (!positions && !first)
        return MGI_OK;
    MGI_TRY(mgi_column_add_values(worker, column));
    args.out = (uint32_t *)column->values.data;
    return mgi_run_index(worker, &args);
}

mgi_status_t mgi_dictionary_prune(mgi_op_worker_t *worker, mgi_column_t *column)
{
    mgi_column_t values = *column->children, copy;
    uint32_t *flags = NULL, *positions = NULL;
    MGI_TRY(mgi_scratch_filled(worker, values.rows * sizeof(*flags), 0, &flags));
    MGI_TRY(mgi_run_index(worker,
                          &(mgi_index_args_t){column->rows, MGI_INDEX_MARK,
                                              .in = (const uint32_t *)column->values.data,
                                              .out = flags, .validity = column->values.validity}));
    MGI_TRY(keep_flagged(worker, &values, flags, &positions));
    MGI_TRY(mgi_column_like(worker, column, column->rows, &copy));
    column->children = copy.children;
    column->owners[MGI_OWNS_CHILDREN] = copy.owners[MGI_OWNS_CHILDREN];
    *column->children = values;
    return mgi_dictionary_remap(worker, column, 0, positions);
}
