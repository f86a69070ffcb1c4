/* A join's probe side: finding pairs of rows, and gathering their columns. */
#include "ops/join/join.h"

#include "ops/compute/take.h"

/* A received column of this size is freed as soon as it is gathered, to keep the peak low. */
#define BYTES_WORTH_FREEING (UINT64_C(16) << 20)

enum { PROBE, BUILD };

static mgi_status_t import_rows(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    const bool is_imported = joiner->has_source && joiner->source.table.rows <= join->result.quota;
    if (joiner->has_source)
        mgi_column_drop(&joiner->source.table);
    joiner->has_source = false;
    return is_imported ? MGI_OK
                       : mgi_side_import(&join->probe, worker, join->result.quota, &joiner->source);
}

static mgi_status_t route_rows(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    const mgi_source_t *source = &joiner->source;
    mgi_sources_t *sources = &joiner->batches;
    mgi_bloom_t bloom;
    MGI_TRY(mgi_join_choose_bloom(join, worker, &bloom));
    sources->count = 0;
    MGI_TRY(mgi_list_push(&worker->pool, sources, *source));
    MGI_TRY(mgi_join_route(join, &join->probe, worker, bloom, sources));
    joiner->source = *sources->items;
    join->ios[worker->index] = (mgi_exchange_io_t){sources->items, .source_count = sources->count};
    return MGI_OK;
}

static mgi_status_t prepare(mgi_op_worker_t *worker, void *argument)
{
    MGI_TRY(import_rows(worker, argument));
    return route_rows(worker, argument);
}

static mgi_status_t list_pairs(const mgi_join_t *join, mgi_op_worker_t *worker,
                               mgi_joiner_t *joiner)
{
    const uint64_t rows = joiner->probed.table.rows;
    const bool keeps = join->probe.keeps_unmatched;
    if (joiner->duplicates.rows) {
        const mgi_selection_t matches = {{joiner->matches, .length_of_none = keeps}, rows, false};
        joiner->lists = (mgi_column_t){0};
        MGI_TRY(mgi_sum_lengths(worker, joiner->duplicates.counts, matches, &joiner->lists));
        joiner->pairs = joiner->lists.total;
        return MGI_OK;
    }
    /* A range that ends below its start wraps round. */
    const mgi_ids_t ids =
        mgi_ids_between(joiner->matches, keeps ? MGI_NO_ROW : 0,
                        join->kind == MGI_JOIN_ANTI ? MGI_NO_ROW : MGI_SKIPPED_ROW - 1);
    const uint32_t *matches = joiner->matches;
    MGI_TRY(mgi_select(worker, ids, rows, join->build_reader.outputs.count ? &matches : NULL,
                       &joiner->sides[PROBE]));
    joiner->pairs = joiner->sides[PROBE].count;
    joiner->sides[BUILD] = mgi_rows_listed(matches, joiner->pairs, keeps);
    return MGI_OK;
}

static mgi_status_t list_unmatched(mgi_op_worker_t *worker, mgi_joiner_t *joiner)
{
    mgi_index_args_t args = {joiner->lookup.rows, MGI_INDEX_UNMATCHED, .in = joiner->lookup.owners,
                             .other = (uint32_t *)(void *)joiner->is_matched};
    MGI_TRY(mgi_scratch(worker, args.count * 4, &args.out));
    MGI_TRY(mgi_run_index(worker, &args));
    return mgi_select(worker, mgi_ids_between(args.out, 1, 1), args.count, NULL,
                      &joiner->unmatched);
}

static mgi_status_t find_pairs(mgi_op_worker_t *worker, void *argument)
{
    const mgi_join_t *join = argument;
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    mgi_partitioned_t *probed = &joiner->probed;
    const uint64_t whole[] = {0, joiner->source.table.rows};
    mgi_probe_args_t args = {.is_matched = joiner->is_matched};
    if (join->moves_probe)
        *probed = join->ios[worker->index].received;
    else if (join->radix > 1)
        MGI_TRY(mgi_regroup(worker, &joiner->source, 1, probed));
    else
        *probed = (mgi_partitioned_t){joiner->source.table, 1, NULL};
    if (probed->bounds)
        mgi_free_since_except(worker, joiner->built_mark, &probed->table);
    else
        args.filter = joiner->source.ids.filter;

    mgi_keys_of(&probed->table, join->probe.keys, join->probe.key_count, &args.keys);
    const uint64_t *bounds = probed->bounds ? probed->bounds : whole;
    mgi_allocation_t *matches = NULL;
    MGI_TRY(mgi_allocate(worker, probed->table.rows * sizeof(*args.matches), &matches));
    args.matches = matches->block.data;
    MGI_TRY(join->has_tables ? mgi_lookup_probe(worker, &joiner->lookup, bounds, &args)
                             : mgi_join_make_table(join, worker, bounds, &args));
    joiner->matches = args.matches;
    MGI_TRY(list_pairs(join, worker, joiner));
    if (!joiner->duplicates.rows && joiner->sides[BUILD].rows.index != args.matches)
        mgi_free(worker, matches);
    joiner->unmatched = (mgi_selection_t){0};
    if (join->is_last && join->build.keeps_unmatched)
        MGI_TRY(list_unmatched(worker, joiner));
    MGI_TRY(mgi_host_new(worker, joiner->is_gathered[PROBE], join->probe.column_count));
    MGI_TRY(mgi_host_new(worker, joiner->is_gathered[BUILD], join->build.column_count));
    joiner->done = 0;
    joiner->window = MGI_MAX_ROWS;
    join->result.pending[worker->index].mark = mgi_mark(worker);
    return MGI_OK;
}

mgi_status_t mgi_join_probe(mgi_result_t *result)
{
    mgi_join_t *join = (mgi_join_t *)result;
    const bool may_revise = mgi_join_may_revise(join);
    join->is_last = mgi_is_last_step(result, &result->reader);
    if (may_revise) {
        MGI_TRY(mgi_parallel(&result->context, import_rows, join));
        MGI_TRY(mgi_join_check_plan(join, &result->skips_step));
    }
    if (result->skips_step)
        return MGI_OK;
    MGI_TRY(mgi_parallel(&result->context, may_revise ? route_rows : prepare, join));
    if (join->moves_probe)
        MGI_TRY(mgi_exchange(&result->context, join->ios));
    return mgi_parallel(&result->context, find_pairs, join);
}

/* ---- Gathering ------------------------------------------------------------------------------ */

static mgi_selection_t part_of(mgi_selection_t selection, uint64_t first, uint64_t count)
{
    if (selection.rows.index)
        selection.rows.index += first;
    else
        selection.rows.first += (uint32_t)first;
    selection.count = count;
    return selection;
}

static mgi_status_t find_window(const mgi_join_t *join, mgi_op_worker_t *worker, uint64_t first,
                                uint64_t count, mgi_selection_t *sides)
{
    const mgi_joiner_t *joiner = &join->joiners[worker->index];
    if (!joiner->duplicates.rows) {
        sides[PROBE] = part_of(joiner->sides[PROBE], first, count);
        sides[BUILD] = part_of(joiner->sides[BUILD], first, count);
        return MGI_OK;
    }
    const mgi_elements_args_t args = {count,
                                      first,
                                      .offsets = joiner->lists.values,
                                      .starts = joiner->duplicates.lists.values,
                                      .rows.index = joiner->matches,
                                      .through = joiner->duplicates.rows};
    sides[PROBE] = mgi_rows_from(0, count);
    sides[BUILD] = mgi_rows_listed(NULL, count, join->probe.keeps_unmatched);
    return mgi_list_elements(worker, args, joiner->lists.rows, &sides[PROBE].rows.index,
                             &sides[BUILD].rows.index);
}

/* Appends `more`; or if that is NULL, `count` copies of MGI_NO_ROW. */
static mgi_status_t append(mgi_op_worker_t *worker, mgi_selection_t *selection,
                           const mgi_selection_t *more, uint64_t count)
{
    uint32_t *all = NULL;
    MGI_TRY(mgi_scratch(worker, (selection->count + count) * 4, &all));
    MGI_TRY(mgi_run_index(worker, &(mgi_index_args_t){selection->count, MGI_INDEX_ADD,
                                                      selection->rows.first,
                                                      .in = selection->rows.index, .out = all}));
    MGI_TRY(more ? mgi_run_index(worker, &(mgi_index_args_t){count, MGI_INDEX_ADD, more->rows.first,
                                                             .in = more->rows.index,
                                                             .out = all + selection->count})
                 : mgi_fill(worker, all + selection->count, 0xff, count * 4));
    *selection = mgi_rows_listed(all, selection->count + count, selection->has_none || !more);
    return MGI_OK;
}

/* Gathers the side's output columns whose entry in `is_gathered` equals `wanted`. */
static mgi_status_t gather_side(mgi_op_worker_t *worker, const mgi_side_t *side,
                                const mgi_column_t *table, const bool *is_gathered, bool wanted,
                                mgi_selection_t rows, mgi_column_t *out)
{
    const uint32_t total = side->reader->outputs.count;
    const bool is_whole = !rows.rows.index && !rows.rows.first;
    mgi_column_t *columns = NULL;
    uint32_t *places = NULL, count = 0;
    MGI_TRY(mgi_host_new(worker, columns, 2 * total));
    MGI_TRY(mgi_host_new(worker, places, total));
    for (uint32_t i = 0; i < total; i++) {
        const mgi_column_t *column = &table->children[side->outputs[i]];
        if (is_gathered[side->outputs[i]] != wanted)
            continue;
        out[i] = columns[count] = *column;
        places[count] = i;
        count += !is_whole || rows.count != column->rows || !mgi_column_is_owned(column);
    }
    MGI_TRY(mgi_take(worker, columns, count, rows, columns + total));
    for (uint32_t i = 0; i < count; i++)
        out[places[i]] = columns[total + i];
    return MGI_OK;
}

static mgi_status_t gather(const mgi_join_t *join, mgi_op_worker_t *worker, uint64_t count,
                           mgi_column_t *out)
{
    const mgi_joiner_t *joiner = &join->joiners[worker->index];
    const uint64_t first = mgi_min(joiner->done, joiner->pairs);
    const uint64_t pairs = mgi_min(count, joiner->pairs - first);
    mgi_selection_t sides[2];
    MGI_TRY(find_window(join, worker, first, pairs, sides));
    if (pairs < count) {
        const mgi_selection_t more =
            part_of(joiner->unmatched, joiner->done - first, count - pairs);
        MGI_TRY(append(worker, &sides[PROBE], NULL, more.count));
        MGI_TRY(append(worker, &sides[BUILD], &more, more.count));
    }
    MGI_TRY(
        mgi_table_new(worker, count, join->result.columns.count + join->merged_keys.count, out));
    if (!out->children)
        return MGI_OK;
    for (int side = PROBE; side <= BUILD; side++) {
        const mgi_side_t *own = side == PROBE ? &join->probe : &join->build;
        const mgi_column_t *table = side == PROBE ? &joiner->probed.table : &joiner->built.table;
        mgi_column_t *columns =
            out->children + (side == PROBE ? 0 : join->result.reader.outputs.count);
        MGI_TRY(gather_side(worker, own, table, joiner->is_gathered[side], true,
                            mgi_rows_from(first, count), columns));
        MGI_TRY(gather_side(worker, own, table, joiner->is_gathered[side], false, sides[side],
                            columns));
    }
    return mgi_join_merge_keys(join, worker, pairs, out);
}

static void free_keys(mgi_op_worker_t *worker, const mgi_side_t *side, mgi_column_t *table)
{
    for (uint32_t key = 0; key < side->key_count; key++) {
        bool is_output = false;
        for (uint32_t i = 0; i < side->reader->outputs.count; i++)
            is_output |= side->outputs[i] == side->keys[key];
        if (!is_output)
            mgi_column_free(worker, &table->children[side->keys[key]]);
    }
}

/* Running out of memory is no error here: the other columns are gathered a window at a time. */
static mgi_status_t replace_columns(mgi_op_worker_t *worker, const mgi_side_t *side,
                                    mgi_column_t *table, mgi_selection_t rows, bool *is_gathered)
{
    for (uint32_t i = 0; rows.rows.index && i < side->reader->outputs.count; i++) {
        mgi_column_t *column = &table->children[side->outputs[i]], gathered;
        const uint64_t mark = mgi_mark(worker);
        if (is_gathered[side->outputs[i]] || mgi_column_bytes(column) < BYTES_WORTH_FREEING)
            continue;
        const mgi_status_t status = mgi_take(worker, column, 1, rows, &gathered);
        if (status != MGI_OK) {
            mgi_free_since(worker, mark);
            return status == MGI_ERR_NO_MEMORY ? MGI_OK : status;
        }
        mgi_column_free(worker, column);
        *column = gathered;
        is_gathered[side->outputs[i]] = true;
    }
    return MGI_OK;
}

static mgi_status_t gather_in_place(const mgi_join_t *join, mgi_op_worker_t *worker)
{
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    if (joiner->duplicates.rows || joiner->unmatched.count || worker->context->has_budget)
        return MGI_OK;
    if (join->is_last)
        free_keys(worker, &join->build, &joiner->built.table);
    if (joiner->probed.bounds) {
        free_keys(worker, &join->probe, &joiner->probed.table);
        MGI_TRY(replace_columns(worker, &join->probe, &joiner->probed.table, joiner->sides[PROBE],
                                joiner->is_gathered[PROBE]));
    }
    return join->is_last && joiner->pairs <= 2 * joiner->built.table.rows
               ? replace_columns(worker, &join->build, &joiner->built.table, joiner->sides[BUILD],
                                 joiner->is_gathered[BUILD])
               : MGI_OK;
}

mgi_status_t mgi_join_refill(mgi_op_worker_t *worker, void *argument)
{
    const mgi_join_t *join = argument;
    mgi_joiner_t *joiner = &join->joiners[worker->index];
    mgi_pending_t *pending = &join->result.pending[worker->index];
    const uint64_t left = joiner->pairs + joiner->unmatched.count - joiner->done;
    if (pending->done < pending->table.rows || !left)
        return MGI_OK;
    if (!joiner->done)
        MGI_TRY(gather_in_place(join, worker));
    const uint64_t mark = mgi_mark(worker);
    mgi_column_t table;
    for (uint64_t count = mgi_min(left, joiner->window);; count = (count + 1) / 2) {
        mgi_budget_keep_headroom(worker, count > 1 ? 2 : 0);
        const mgi_status_t status = gather(join, worker, count, &table);
        mgi_budget_keep_headroom(worker, 0);
        if (status == MGI_OK)
            break;
        if (status != MGI_ERR_NO_MEMORY || count == 1)
            return status;
        mgi_free_since(worker, mark);
        MGI_TRY(mgi_sync(worker));
    }
    joiner->done += table.rows;
    joiner->window = mgi_min(table.rows + table.rows / 8 + 1, MGI_MAX_ROWS);
    /* After the last pairs, the probe rows can be freed; after the last step, everything can. */
    *pending = (mgi_pending_t){table, .mark = table.rows < left ? mark
                                              : join->is_last   ? 0
                                                                : joiner->built_mark};
    mgi_free_since_except(worker, pending->mark, &table);
    return MGI_OK;
}
