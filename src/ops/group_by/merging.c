/* One worker's states of earlier batches: merging them, and dividing those that do not fit. */
#include "ops/group_by/aggregation.h"

#include "ops/memory/budget.h"
#include "ops/memory/spill_parts.h"

/* States are put aside once they take this part of the budget, so that steps keep their room. */
#define KEPT_PART 3

/* A merge holds its states about so many times. */
#define MERGE_COPIES 5

/* Each level leaves at most a quarter of the keys, so beyond this one group is too large. */
#define MAX_LEVELS 20

static mgi_group_state_t *group_state_of(const mgi_aggregation_t *aggregation,
                                         const mgi_op_worker_t *worker)
{
    return &aggregation->group_states[worker->index];
}

void mgi_aggregation_keep(const mgi_aggregation_t *aggregation, const mgi_op_worker_t *worker)
{
    mgi_group_state_t *group_state = group_state_of(aggregation, worker);
    if (group_state->piece_count && !group_state->fresh.rows)
        return;
    if (group_state->piece_count == 1 && !group_state->pieces->table.rows)
        mgi_column_drop(&group_state->pieces[--group_state->piece_count].table);
    group_state->pieces[group_state->piece_count++] =
        (mgi_source_t){group_state->fresh, MGI_ALL_IDS};
    mgi_column_keep(&group_state->fresh);
}

static void drop_from(mgi_group_state_t *group_state, uint32_t first)
{
    while (group_state->piece_count > first)
        mgi_column_drop(&group_state->pieces[--group_state->piece_count].table);
}

static void replace_from(mgi_group_state_t *group_state, mgi_op_worker_t *worker, uint32_t first,
                         mgi_column_t table)
{
    mgi_column_keep(&table);
    drop_from(group_state, first);
    group_state->pieces[group_state->piece_count++] = (mgi_source_t){table, MGI_ALL_IDS};
    mgi_sweep(worker, 0);
}

void mgi_aggregation_drop(const mgi_aggregation_t *aggregation, const mgi_op_worker_t *worker)
{
    drop_from(group_state_of(aggregation, worker), 0);
}

/* ---- Putting aside ------------------------------------------------------------------------- */

static mgi_status_t route_to_parts(mgi_op_worker_t *worker, const mgi_column_t *table,
                                   const void *argument, mgi_ids_t *ids)
{
    const mgi_aggregation_t *aggregation = argument;
    const mgi_group_state_t *group_state = group_state_of(aggregation, worker);
    mgi_route_args_t args;
    mgi_route_to_owners_of(table, NULL, aggregation->grouping.key_count, group_state->part_count, 1,
                           &args);
    args.salt = group_state->level + 1;
    return mgi_route(worker, &args, group_state->part_count, ids);
}

static bool can_divide(const mgi_aggregation_t *aggregation, const mgi_op_worker_t *worker)
{
    return aggregation->grouping.key_count && !worker->context->options.never_spills &&
           group_state_of(aggregation, worker)->level < MAX_LEVELS;
}

mgi_status_t mgi_aggregation_put_aside(const mgi_aggregation_t *aggregation,
                                       mgi_op_worker_t *worker)
{
    mgi_group_state_t *group_state = group_state_of(aggregation, worker);
    mgi_sweep(worker, 0);
    if (!group_state->piece_count || !can_divide(aggregation, worker) ||
        (!group_state->parts && !group_state->pieces->table.rows))
        return MGI_OK;
    uint32_t *chosen =
        &group_state_of(aggregation->leader ? aggregation->leader : aggregation, worker)
             ->next_part_count;
    if (!*chosen)
        *chosen = mgi_spill_parts_for(worker, MGI_HUGE_BYTES);
    if (!group_state->parts) {
        group_state->part_count = *chosen;
        MGI_TRY(mgi_pool_new(&worker->pool, group_state->parts, group_state->part_count));
    }
    while (group_state->piece_count) {
        const mgi_column_t *piece = &group_state->pieces[group_state->piece_count - 1].table;
        const mgi_divider_t divider = {group_state->part_count, piece->child_count, route_to_parts,
                                       aggregation};
        MGI_TRY(mgi_spill_divide(worker, piece, &divider, group_state->parts));
        drop_from(group_state, group_state->piece_count - 1);
        mgi_sweep(worker, 0);
    }
    group_state->has_repeats = false;
    return MGI_OK;
}

/* ---- Merging ------------------------------------------------------------------------------- */

/* Merges the pieces from `first` on into that one. After a failure no state is lost. */
static mgi_status_t merge_from(const mgi_aggregation_t *aggregation, mgi_op_worker_t *worker,
                               uint32_t first, uint64_t rows)
{
    mgi_group_state_t *group_state = group_state_of(aggregation, worker);
    mgi_source_t *pieces = group_state->pieces + first;
    const uint32_t count = group_state->piece_count - first;
    const mgi_grouping_t grouping = mgi_merging(aggregation);
    const uint32_t radix =
        mgi_radix_for(worker, rows * mgi_group_bytes(&grouping, &pieces->table, rows), 1);
    mgi_parted_t all = {.table = pieces->table};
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
    group_state->has_repeats = true;
    replace_from(group_state, worker, first, all.table);
    MGI_TRY(mgi_aggregate(worker, &grouping, all, (mgi_filter_t){0},
                          (mgi_estimate_t){rows, .is_sketched = true}, &merged));
    replace_from(group_state, worker, first, merged);
    group_state->has_repeats = first > 0 && group_state->level > 0;
    return MGI_OK;
}

/* A piece joins a merge once the later ones have as many rows, so each row is merged seldom. */
static mgi_status_t merge(const mgi_aggregation_t *aggregation, mgi_op_worker_t *worker,
                          bool is_final)
{
    const mgi_group_state_t *group_state = group_state_of(aggregation, worker);
    const bool merges_all = is_final || group_state->piece_count == MGI_MAX_PIECES;
    uint64_t rows = 0, merged_rows = 0;
    uint32_t first = group_state->piece_count;
    for (uint32_t i = group_state->piece_count; i-- > 0;) {
        const uint64_t own = group_state->pieces[i].table.rows;
        const bool is_due = merges_all || rows >= (worker->context->has_budget ? own / 4 : own);
        rows += own;
        first = is_due ? i : first;
        merged_rows = is_due ? rows : merged_rows;
    }
    mgi_sweep(worker, 0);
    if (first + 1 >= group_state->piece_count && !(is_final && group_state->has_repeats))
        return MGI_OK;
    const mgi_status_t status = merge_from(aggregation, worker, first, merged_rows);
    return status == MGI_ERR_NO_MEMORY && can_divide(aggregation, worker)
               ? mgi_aggregation_put_aside(aggregation, worker)
               : status;
}

mgi_status_t mgi_aggregation_compact(const mgi_aggregation_t *aggregation, mgi_op_worker_t *worker)
{
    mgi_sweep(worker, 0);
    const uint64_t held = KEPT_PART * mgi_live_bytes(worker);
    if (held > mgi_budget_room(worker, held))
        MGI_TRY(mgi_aggregation_put_aside(aggregation, worker));
    return merge(aggregation, worker, false);
}

/* ---- Part by part -------------------------------------------------------------------------- */

static mgi_status_t queue_parts(mgi_aggregation_t *const *aggregations, uint32_t count,
                                mgi_op_worker_t *worker)
{
    for (uint32_t i = 0; i < count; i++)
        MGI_TRY(mgi_aggregation_put_aside(aggregations[i], worker));
    for (uint32_t part = 0; part < group_state_of(*aggregations, worker)->part_count; part++) {
        const bool has_rows = group_state_of(*aggregations, worker)->parts[part].rows;
        for (uint32_t i = 0; has_rows && i < count; i++) {
            mgi_group_state_t *group_state = group_state_of(aggregations[i], worker);
            MGI_TRY(mgi_list_push(
                &worker->pool, &group_state->waiting,
                (mgi_waiting_states_t){group_state->parts[part], group_state->level + 1}));
        }
    }
    for (uint32_t i = 0; i < count; i++)
        group_state_of(aggregations[i], worker)->parts = NULL;
    return MGI_OK;
}

/* Small parts are merged together. It also chooses how they would be divided again. */
static uint32_t count_fitting(mgi_aggregation_t *const *aggregations, uint32_t count,
                              mgi_op_worker_t *worker)
{
    const uint32_t waiting = group_state_of(*aggregations, worker)->waiting.count;
    const uint64_t most = mgi_spill_room_to_spare(worker) / MERGE_COPIES / 2;
    uint64_t bytes = 0;
    for (uint32_t taken = 0; taken < waiting; taken++) {
        for (uint32_t i = 0; i < count; i++)
            bytes += group_state_of(aggregations[i], worker)
                         ->waiting.items[waiting - 1 - taken]
                         .states.bytes;
        if (taken && bytes > most)
            return taken;
        group_state_of(*aggregations, worker)->next_part_count =
            mgi_spill_parts_for(worker, bytes * MERGE_COPIES);
    }
    return waiting;
}

/* They take the way of batches, and so are divided again if they are still too many. */
static mgi_status_t take_parts(const mgi_aggregation_t *aggregation, mgi_op_worker_t *worker,
                               uint32_t parts)
{
    mgi_group_state_t *group_state = group_state_of(aggregation, worker);
    mgi_spill_list_t states = {0};
    for (group_state->level = 0; parts--;) {
        mgi_waiting_states_t *part = &group_state->waiting.items[--group_state->waiting.count];
        mgi_spill_list_append(&states, &part->states);
        group_state->level = (uint32_t)mgi_max(group_state->level, part->level);
    }
    while (states.first) {
        const uint64_t bytes = mgi_budget_room(worker, MGI_HUGE_BYTES) / MERGE_COPIES;
        mgi_status_t status = mgi_spill_take(
            worker, &states, mgi_rows_in(bytes, states.rows, states.bytes), &group_state->fresh);
        if (status == MGI_ERR_NO_MEMORY && group_state->piece_count &&
            can_divide(aggregation, worker)) {
            MGI_TRY(mgi_aggregation_put_aside(aggregation, worker));
            continue;
        }
        MGI_TRY(status);
        group_state->has_repeats = true;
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
