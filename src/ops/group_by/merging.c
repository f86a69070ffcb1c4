/*
 * One worker's states from earlier batches: merging them, and partitioning those that do not fit.
 */
#include "ops/group_by/aggregation.h"

#include "ops/memory/budget.h"
#include "ops/memory/spill_parts.h"

/* States become spillable once they take 1/3 of the budget, so that steps still have room. */
#define KEPT_DIVISOR 3

/* A merge holds about this many copies of its states. */
#define MERGE_COPIES 5

/*
 * Each level leaves at most a quarter of the keys, so beyond this depth a single group is too
 * large.
 */
#define MAX_LEVELS 20

static mgi_group_state_t *group_state_of(const mgi_aggregation_t *aggregation,
                                         const mgi_op_worker_t *worker)
{
    return &aggregation->group_states[worker->index];
}

void mgi_aggregation_keep(const mgi_aggregation_t *aggregation, const mgi_op_worker_t *worker)
{
    mgi_group_state_t *local = group_state_of(aggregation, worker);
    if (local->piece_count && !local->fresh.rows)
        return;
    if (local->piece_count == 1 && !local->pieces->table.rows)
        mgi_column_drop(&local->pieces[--local->piece_count].table);
    local->pieces[local->piece_count++] = (mgi_source_t){local->fresh, MGI_ALL_IDS};
    mgi_column_keep(&local->fresh);
}

static void drop_from(mgi_group_state_t *local, uint32_t first)
{
    while (local->piece_count > first)
        mgi_column_drop(&local->pieces[--local->piece_count].table);
}

static void replace_from(mgi_group_state_t *local, mgi_op_worker_t *worker, uint32_t first,
                         mgi_column_t table)
{
    mgi_column_keep(&table);
    drop_from(local, first);
    local->pieces[local->piece_count++] = (mgi_source_t){table, MGI_ALL_IDS};
    mgi_free_since(worker, 0);
}

void mgi_aggregation_drop(const mgi_aggregation_t *aggregation, const mgi_op_worker_t *worker)
{
    drop_from(group_state_of(aggregation, worker), 0);
}

/* ---- Partitioning for spilling -------------------------------------------------------------- */

static mgi_status_t route_to_parts(mgi_op_worker_t *worker, const mgi_column_t *table,
                                   const void *argument, mgi_ids_t *ids)
{
    const mgi_aggregation_t *aggregation = argument;
    const mgi_group_state_t *local = group_state_of(aggregation, worker);
    mgi_route_args_t args;
    mgi_route_to_owners_of(table, NULL, aggregation->grouping.key_count, local->part_count, 1,
                           &args);
    args.salt = local->level + 1;
    return mgi_route(worker, &args, local->part_count, ids);
}

static bool can_partition(const mgi_aggregation_t *aggregation, const mgi_op_worker_t *worker)
{
    return aggregation->grouping.key_count && !worker->context->options.never_spills &&
           group_state_of(aggregation, worker)->level < MAX_LEVELS;
}

mgi_status_t mgi_aggregation_make_spillable(const mgi_aggregation_t *aggregation,
                                            mgi_op_worker_t *worker)
{
    mgi_group_state_t *local = group_state_of(aggregation, worker);
    mgi_free_since(worker, 0);
    if (!local->piece_count || !can_partition(aggregation, worker) ||
        (!local->parts && !local->pieces->table.rows))
        return MGI_OK;
    uint32_t *chosen =
        &group_state_of(aggregation->leader ? aggregation->leader : aggregation, worker)
             ->next_part_count;
    if (!*chosen)
        *chosen = mgi_spill_parts_for(worker, MGI_HUGE_BYTES);
    if (!local->parts) {
        local->part_count = *chosen;
        MGI_TRY(mgi_pool_new(&worker->pool, local->parts, local->part_count));
    }
    while (local->piece_count) {
        const mgi_column_t *piece = &local->pieces[local->piece_count - 1].table;
        const mgi_partitioner_t partitioner = {local->part_count, piece->child_count,
                                               route_to_parts, aggregation};
        MGI_TRY(mgi_spill_partition(worker, piece, &partitioner, local->parts));
        drop_from(local, local->piece_count - 1);
        mgi_free_since(worker, 0);
    }
    local->has_repeats = false;
    return MGI_OK;
}

/* ---- Merging -------------------------------------------------------------------------------- */

/* Merges the pieces from `first` on into one. A failure loses no state. */
static mgi_status_t merge_from(const mgi_aggregation_t *aggregation, mgi_op_worker_t *worker,
                               uint32_t first, uint64_t rows)
{
    mgi_group_state_t *local = group_state_of(aggregation, worker);
    mgi_source_t *pieces = local->pieces + first;
    const uint32_t count = local->piece_count - first;
    const mgi_grouping_t grouping = mgi_merging(aggregation);
    const uint32_t radix =
        mgi_radix_for(worker, rows * mgi_group_bytes(&grouping, &pieces->table, rows), 1);
    mgi_partitioned_t all = {.table = pieces->table};
    mgi_column_t merged;
    for (uint32_t i = 0; i < count; i++) {
        mgi_route_args_t args;
        mgi_route_to_owners_of(&pieces[i].table, NULL, grouping.key_count, 1, radix, &args);
        pieces[i].ids = MGI_ALL_IDS;
        if (radix > 1)
            MGI_TRY(mgi_route(worker, &args, radix, &pieces[i].ids));
    }
    if (count > 1 || radix > 1)
        MGI_TRY(mgi_regroup(worker, pieces, count, &all));
    local->has_repeats = true;
    replace_from(local, worker, first, all.table);
    MGI_TRY(mgi_aggregate(worker, &grouping, all, (mgi_filter_t){0},
                          (mgi_estimate_t){rows, .is_sketched = true}, &merged));
    replace_from(local, worker, first, merged);
    local->has_repeats = first > 0 && local->level > 0;
    return MGI_OK;
}

/*
 * A piece is merged once the later pieces have as many rows, so each row is merged only a few
 * times.
 */
static mgi_status_t merge(const mgi_aggregation_t *aggregation, mgi_op_worker_t *worker,
                          bool is_final)
{
    const mgi_group_state_t *local = group_state_of(aggregation, worker);
    const bool merges_all = is_final || local->piece_count == MGI_MAX_PIECES;
    uint64_t rows = 0, merged_rows = 0;
    uint32_t first = local->piece_count;
    for (uint32_t i = local->piece_count; i-- > 0;) {
        const uint64_t own = local->pieces[i].table.rows;
        const bool is_due = merges_all || rows >= (worker->context->has_budget ? own / 4 : own);
        rows += own;
        first = is_due ? i : first;
        merged_rows = is_due ? rows : merged_rows;
    }
    mgi_free_since(worker, 0);
    if (first + 1 >= local->piece_count && !(is_final && local->has_repeats))
        return MGI_OK;
    const mgi_status_t status = merge_from(aggregation, worker, first, merged_rows);
    return status == MGI_ERR_NO_MEMORY && can_partition(aggregation, worker)
               ? mgi_aggregation_make_spillable(aggregation, worker)
               : status;
}

mgi_status_t mgi_aggregation_compact(const mgi_aggregation_t *aggregation, mgi_op_worker_t *worker)
{
    mgi_free_since(worker, 0);
    const uint64_t held = KEPT_DIVISOR * mgi_live_bytes(worker);
    if (held > mgi_budget_room(worker, held))
        MGI_TRY(mgi_aggregation_make_spillable(aggregation, worker));
    return merge(aggregation, worker, false);
}

/* ---- Part by part --------------------------------------------------------------------------- */

static mgi_status_t queue_parts(mgi_aggregation_t *const *aggregations, uint32_t count,
                                mgi_op_worker_t *worker)
{
    for (uint32_t i = 0; i < count; i++)
        MGI_TRY(mgi_aggregation_make_spillable(aggregations[i], worker));
    for (uint32_t part = 0; part < group_state_of(*aggregations, worker)->part_count; part++) {
        const bool has_rows = group_state_of(*aggregations, worker)->parts[part].rows;
        for (uint32_t i = 0; has_rows && i < count; i++) {
            mgi_group_state_t *local = group_state_of(aggregations[i], worker);
            MGI_TRY(mgi_list_push(&worker->pool, &local->waiting,
                                  (mgi_waiting_states_t){local->parts[part], local->level + 1}));
        }
    }
    for (uint32_t i = 0; i < count; i++)
        group_state_of(aggregations[i], worker)->parts = NULL;
    return MGI_OK;
}

/*
 * Returns how many waiting parts can be merged together. It also sets `next_part_count`, in case
 * they must be partitioned again.
 */
static uint32_t count_fitting(mgi_aggregation_t *const *aggregations, uint32_t count,
                              mgi_op_worker_t *worker)
{
    const uint32_t waiting = group_state_of(*aggregations, worker)->waiting.count;
    const uint64_t max_bytes = mgi_spill_spare_bytes(worker) / MERGE_COPIES / 2;
    uint64_t bytes = 0;
    for (uint32_t taken = 0; taken < waiting; taken++) {
        for (uint32_t i = 0; i < count; i++)
            bytes += group_state_of(aggregations[i], worker)
                         ->waiting.items[waiting - 1 - taken]
                         .states.bytes;
        if (taken && bytes > max_bytes)
            return taken;
        group_state_of(*aggregations, worker)->next_part_count =
            mgi_spill_parts_for(worker, bytes * MERGE_COPIES);
    }
    return waiting;
}

/*
 * Loads the parts as if they were batches, so they are partitioned again if they still do not fit.
 */
static mgi_status_t take_parts(const mgi_aggregation_t *aggregation, mgi_op_worker_t *worker,
                               uint32_t parts)
{
    mgi_group_state_t *local = group_state_of(aggregation, worker);
    mgi_spill_list_t states = {0};
    for (local->level = 0; parts--;) {
        mgi_waiting_states_t *part = &local->waiting.items[--local->waiting.count];
        mgi_spill_list_append(&states, &part->states);
        local->level = (uint32_t)mgi_max(local->level, part->level);
    }
    while (states.first) {
        const uint64_t bytes = mgi_budget_room(worker, MGI_HUGE_BYTES) / MERGE_COPIES;
        mgi_status_t status = mgi_spill_take(
            worker, &states, mgi_rows_in(bytes, states.rows, states.bytes), &local->fresh);
        if (status == MGI_ERR_NO_MEMORY && local->piece_count &&
            can_partition(aggregation, worker)) {
            MGI_TRY(mgi_aggregation_make_spillable(aggregation, worker));
            continue;
        }
        MGI_TRY(status);
        local->has_repeats = true;
        mgi_aggregation_keep(aggregation, worker);
        if (states.first)
            MGI_TRY(mgi_aggregation_compact(aggregation, worker));
    }
    return MGI_OK;
}

static bool has_parts(mgi_aggregation_t *const *aggregations, uint32_t count,
                      const mgi_op_worker_t *worker)
{
    bool has_any = false;
    for (uint32_t i = 0; i < count; i++)
        has_any |= group_state_of(aggregations[i], worker)->parts != NULL;
    return has_any;
}

mgi_status_t mgi_aggregations_merge(mgi_aggregation_t *const *aggregations, uint32_t count,
                                    mgi_op_worker_t *worker)
{
    const mgi_group_state_t *first = group_state_of(*aggregations, worker);
    for (;;) {
        for (uint32_t i = 0; i < count && !has_parts(aggregations, count, worker); i++)
            MGI_TRY(merge(aggregations[i], worker, true));
        if (has_parts(aggregations, count, worker))
            MGI_TRY(queue_parts(aggregations, count, worker));
        else if (first->piece_count)
            return MGI_OK;
        if (!first->waiting.count)
            return MGI_END;
        const uint32_t parts = count_fitting(aggregations, count, worker);
        for (uint32_t i = 0; i < count; i++)
            MGI_TRY(take_parts(aggregations[i], worker, parts));
    }
}
