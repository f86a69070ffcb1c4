/*
 * A batch goes into tables of its own, sized from a sketch of its keys. If one proves too small,
 * the batch runs again with larger ones. Only then is it merged with the earlier batches.
 */
#include "ops/groups.h"

#include "ops/bins.h"
#include "ops/move.h"
#include "ops/survey.h"
#include "ops/work/group.h"

#include <math.h>

#define CACHE_BYTES 33000U
#define FEWEST_CACHE_SLOTS 16U

/* One of a few keys that missed the cache would choke its slot in the table. */
#define PROBES_IF_ROOMY FEWEST_CACHE_SLOTS
#define PROBES_IF_FULL 3U

/* Aggregating first costs each group a second look-up, and pays once it has this many rows. */
#define ROWS_THAT_PAY 4

/* The cache pays for a key that is this often in a sample. */
#define HOT_IN_SAMPLE 3

static uint64_t capacity_for(uint64_t groups)
{
    return 2 * groups + 2;
}

/* An odd stride spreads the slots over all banks of shared memory. */
static uint32_t cache_stride(const mgi_group_by_t *group_by)
{
    const mgi_form_t form = group_by->result.feed.layout.form;
    return (mgi_form_guard_words(form) + form.key_texts + group_by->tail_words) | 1;
}

static mgi_hash_table_t shape_for(const mgi_group_by_t *group_by, mgi_share_t size)
{
    mgi_hash_table_t table = {.capacity = capacity_for(size.rows)};
    mgi_table_segment(&table, cache_stride(group_by));
    return table;
}

static uint64_t slot_bytes(const mgi_group_by_t *group_by, mgi_share_t size)
{
    return mgi_bytes_for(shape_for(group_by, size).capacity + 2,
                         group_by->stride * sizeof(uint64_t));
}

static uint64_t bytes_for(const mgi_group_by_t *group_by, mgi_share_t size)
{
    return slot_bytes(group_by, size) + size.text_bytes;
}

/* With no room for strings, the table can only borrow them. */
static mgi_status_t take(mgi_group_by_t *group_by, mgi_desk_t *desk, mgi_groups_t *groups,
                         mgi_share_t size)
{
    mgi_crew_t *crew = &group_by->result.crew;
    const mgi_hash_table_t shape = shape_for(group_by, size);
    groups->capacity = shape.capacity;
    groups->segment_slots = shape.segment_slots;
    MGI_TRY(mgi_desk_take(crew, desk, &groups->slots, slot_bytes(group_by, size), 0));
    return size.text_bytes
               ? mgi_desk_take(crew, desk, &groups->arena, size.text_bytes, MGI_UNFILLED)
               : MGI_OK;
}

void mgi_groups_release(mgi_crew_t *crew, mgi_desk_t *desk, mgi_groups_t *groups)
{
    mgi_desk_release(crew, desk, &groups->slots);
    mgi_desk_release(crew, desk, &groups->arena);
    *groups = (mgi_groups_t){0};
}

static mgi_hash_table_t table_of(const mgi_group_by_t *group_by, const mgi_groups_t *groups,
                                 bool borrows)
{
    return (mgi_hash_table_t){groups->slots.data, groups->capacity, group_by->stride, borrows,
                              groups->segment_slots};
}

void mgi_groups_aim_from(const mgi_group_by_t *group_by, mgi_desk_t *desk, const mgi_groups_t *from)
{
    mgi_form_t form = group_by->result.feed.layout.form;
    form.values = form.words = (uint16_t)(form.key_texts + group_by->tail_words);
    desk->task = (mgi_task_t){.job = {.form = form,
                                      .row_bytes = mgi_form_row_bytes(form),
                                      .source = MGI_SOURCE_SLOTS,
                                      .count = from->count ? from->capacity + 1 : 0,
                                      .input = table_of(group_by, from, false),
                                      .merges = true}};
}

static void aim_at(const mgi_group_by_t *group_by, mgi_desk_t *desk, const mgi_groups_t *groups,
                   bool stays)
{
    mgi_task_t *task = &desk->task;
    task->job.course = MGI_COURSE_TO_OWNER;
    task->job.stays = stays;
    task->job.sink = MGI_SINK_GROUP;
    task->job.table = table_of(group_by, groups, false);
    task->job.arena = groups->arena.data;
    task->job.arena_bytes = groups->arena.bytes;
    task->job.accumulator_count = group_by->accumulators.count;
    task->accumulators = group_by->accumulators.items;
    task->counters.arena_bytes = groups->arena_bytes;
}

static void note(const mgi_desk_t *desk, mgi_groups_t *groups)
{
    groups->count += desk->task.added[MGI_ADDED_TO_TABLE];
    groups->arena_bytes = desk->task.counters.arena_bytes;
}

/* MGI_AGAIN if a table of any endpoint was too small. */
static mgi_status_t run(mgi_crew_t *crew)
{
    uint64_t rows = 0, is_full = false;
    MGI_EACH_DESK (desk, crew)
        rows |= desk->task.job.count;
    MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_MAX, &rows, 1));
    if (!rows)
        return MGI_OK;
    MGI_TRY(mgi_pass_run_whole(crew));
    MGI_EACH_DESK (desk, crew)
        is_full |= mgi_task_trouble(&desk->task) == MGI_TROUBLE_FULL;
    MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_MAX, &is_full, 1));
    return is_full ? MGI_AGAIN : MGI_OK;
}

/* ---- Sizing -------------------------------------------------------------------------------- */

static uint64_t with_margin(uint64_t groups)
{
    return groups + (uint64_t)(4 * sqrt((double)groups)) + 16;
}

static uint32_t cache_slots_for(const mgi_group_by_t *group_by, const mgi_desk_t *desk,
                                uint64_t distinct)
{
    mgi_frequency_t commonest;
    uint32_t slots = 1;
    while ((2 * slots + 2) * cache_stride(group_by) * sizeof(uint64_t) <= CACHE_BYTES &&
           slots < mgi_greater(8 * distinct, FEWEST_CACHE_SLOTS))
        slots *= 2;
    const bool pays =
        distinct <= 2 * (uint64_t)slots ||
        mgi_survey_common_keys(&group_by->result.crew, desk->index, HOT_IN_SAMPLE, &commonest, 1);
    return pays && slots >= FEWEST_CACHE_SLOTS ? slots : 0;
}

static mgi_status_t size_tables(mgi_group_by_t *group_by)
{
    mgi_crew_t *crew = &group_by->result.crew;
    mgi_share_t shares[MGI_MAX_ENDPOINTS] = {{0}};
    uint64_t ranks[MGI_SKETCH_PLACES + 1] = {0}, *longest_text = &ranks[MGI_SKETCH_PLACES];
    uint64_t totals[2] = {0}; /* Of each endpoint's groups, and of rows. */
    MGI_EACH_DESK (desk, crew) {
        mgi_feed_aim(&group_by->result.feed, desk, UINT64_MAX);
        desk->task.job.course = MGI_COURSE_TO_OWNER;
    }
    MGI_TRY(mgi_survey(crew, MGI_SURVEY_SKETCHES, shares));
    MGI_EACH_DESK (desk, crew) {
        mgi_grouper_t *grouper = &group_by->groupers[desk->index];
        const mgi_key_sketch_t *sketch = mgi_survey_sketch(crew, desk->index);
        grouper->spare_size = (mgi_share_t){mgi_sketch_distinct(sketch->ranks), 0};
        grouper->cache_slots = cache_slots_for(group_by, desk, grouper->spare_size.rows);
        grouper->cache_probes =
            2 * grouper->spare_size.rows <= grouper->cache_slots ? PROBES_IF_ROOMY : PROBES_IF_FULL;
        totals[0] += grouper->spare_size.rows;
        totals[1] += mgi_survey_rows(crew, desk->index);
        for (uint32_t i = 0; i < MGI_SKETCH_PLACES; i++)
            ranks[i] = mgi_greater(ranks[i], sketch->ranks[i]);
        *longest_text = mgi_greater(*longest_text, sketch->longest_text);
    }
    MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_MAX, ranks, MGI_SKETCH_PLACES + 1));
    MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_SUM, totals, 2));

    const bool pays = crew->size > 1 && totals[0] * ROWS_THAT_PAY <= totals[1];
    crew->stats.strategy = crew->options.strategy ? crew->options.strategy
                           : pays                 ? MGI_STRATEGY_PRE_AGGREGATE
                                                  : MGI_STRATEGY_SHUFFLE;
    const uint64_t owned = with_margin(mgi_sketch_distinct(ranks) / (uint64_t)crew->size);
    MGI_EACH_DESK (desk, crew) {
        mgi_grouper_t *grouper = &group_by->groupers[desk->index];
        const mgi_share_t share = shares[desk->endpoint];
        const uint64_t blocks = desk->device == MGI_CPU ? 1 : crew->lanes;
        uint64_t *own = &grouper->spare_size.rows;
        if (crew->stats.strategy == MGI_STRATEGY_SHUFFLE)
            *own = mgi_lesser(*own, blocks * grouper->cache_slots);
        *own = with_margin(*own);
        grouper->expected_rows = crew->stats.strategy == MGI_STRATEGY_SHUFFLE
                                     ? share.rows
                                     : mgi_survey_rows(crew, desk->index);
        grouper->fresh_size = (mgi_share_t){
            mgi_lesser(owned, share.rows),
            mgi_lesser(share.text_bytes, mgi_bytes_for(owned + owned / 4, *longest_text))};
    }
    return MGI_OK;
}

/* ---- One batch ----------------------------------------------------------------------------- */

static mgi_status_t take_tables(mgi_group_by_t *group_by)
{
    mgi_crew_t *crew = &group_by->result.crew;
    uint64_t needs[MGI_MAX_ENDPOINTS];
    MGI_EACH_DESK (desk, crew) {
        mgi_grouper_t *grouper = &group_by->groupers[desk->index];
        mgi_groups_release(crew, desk, &grouper->fresh);
        mgi_groups_release(crew, desk, &grouper->spare);
        needs[desk->index] = bytes_for(group_by, grouper->fresh_size) +
                             bytes_for(group_by, grouper->spare_size) + MGI_BATCH_HEADROOM;
    }
    MGI_TRY(mgi_crew_afford(crew, needs, "its groups"));
    mgi_status_t status = MGI_OK;
    MGI_EACH_DESK (desk, crew) {
        mgi_grouper_t *grouper = &group_by->groupers[desk->index];
        if (status == MGI_OK)
            status = take(group_by, desk, &grouper->fresh, grouper->fresh_size);
        if (status == MGI_OK)
            status = take(group_by, desk, &grouper->spare, grouper->spare_size);
    }
    return mgi_crew_agree(crew, status);
}

static mgi_status_t aggregate(mgi_group_by_t *group_by)
{
    mgi_crew_t *crew = &group_by->result.crew;
    const bool stays = crew->stats.strategy == MGI_STRATEGY_PRE_AGGREGATE;
    MGI_TRY(take_tables(group_by));
    MGI_EACH_DESK (desk, crew) {
        const mgi_grouper_t *grouper = &group_by->groupers[desk->index];
        mgi_job_t *job = &desk->task.job;
        mgi_feed_aim(&group_by->result.feed, desk, UINT64_MAX);
        aim_at(group_by, desk, &grouper->fresh, stays || crew->size == 1);
        job->cache_slots = grouper->cache_slots;
        job->cache_probes = grouper->cache_probes;
        job->cache_stride = cache_stride(group_by);
        desk->task.expected_rows = grouper->cache_slots ? 0 : grouper->expected_rows;
        job->spill = table_of(group_by, &grouper->spare, true);
        if (stays)
            job->table = job->spill;
    }
    MGI_TRY(run(crew));
    MGI_EACH_DESK (desk, crew) {
        mgi_grouper_t *grouper = &group_by->groupers[desk->index];
        note(desk, stays ? &grouper->spare : &grouper->fresh);
        grouper->spare.count += desk->task.added[MGI_ADDED_TO_SPILL];
        mgi_groups_aim_from(group_by, desk, &grouper->spare);
        aim_at(group_by, desk, &grouper->fresh, false);
    }
    MGI_TRY(run(crew));
    MGI_EACH_DESK (desk, crew) {
        note(desk, &group_by->groupers[desk->index].fresh);
        mgi_groups_release(crew, desk, &group_by->groupers[desk->index].spare);
    }
    return MGI_OK;
}

/* ---- Merging it with those before ---------------------------------------------------------- */

static void swap(mgi_groups_t *one, mgi_groups_t *other)
{
    const mgi_groups_t kept = *one;
    *one = *other;
    *other = kept;
}

/* Leaves `all` with room for both; what it had is then in `spare`, if it had too little. */
static mgi_status_t make_room(mgi_group_by_t *group_by)
{
    mgi_crew_t *crew = &group_by->result.crew;
    uint64_t needs[MGI_MAX_ENDPOINTS];
    MGI_EACH_DESK (desk, crew) {
        mgi_grouper_t *it = &group_by->groupers[desk->index];
        if (it->all.count == 0)
            swap(&it->all, &it->fresh);
        const mgi_share_t both = {it->all.count + it->fresh.count,
                                  it->all.arena_bytes + it->fresh.arena_bytes};
        const bool fits = !it->fresh.count || (capacity_for(both.rows) <= it->all.capacity &&
                                               both.text_bytes <= it->all.arena.bytes);
        it->spare_size =
            (mgi_share_t){both.rows + both.rows / 2, both.text_bytes + both.text_bytes / 2};
        needs[desk->index] = fits ? 0 : bytes_for(group_by, it->spare_size);
    }
    MGI_TRY(mgi_crew_afford(crew, needs, "the groups that it has seen so far"));
    mgi_status_t status = MGI_OK;
    MGI_EACH_DESK (desk, crew) {
        mgi_grouper_t *grouper = &group_by->groupers[desk->index];
        if (status == MGI_OK && needs[desk->index]) {
            swap(&grouper->all, &grouper->spare);
            status = take(group_by, desk, &grouper->all, grouper->spare_size);
        }
    }
    return mgi_crew_agree(crew, status);
}

static mgi_status_t merge(mgi_group_by_t *group_by, bool from_spare)
{
    mgi_crew_t *crew = &group_by->result.crew;
    MGI_EACH_DESK (desk, crew) {
        const mgi_grouper_t *grouper = &group_by->groupers[desk->index];
        mgi_groups_aim_from(group_by, desk, from_spare ? &grouper->spare : &grouper->fresh);
        aim_at(group_by, desk, &grouper->all, true);
    }
    const mgi_status_t status = run(crew);
    if (status == MGI_AGAIN)
        return mgi_fail(MGI_ERR_INVALID,
                        "hundreds of keys have the same hash; scramble them first");
    MGI_TRY(status);
    MGI_EACH_DESK (desk, crew) {
        mgi_grouper_t *grouper = &group_by->groupers[desk->index];
        note(desk, &grouper->all);
        mgi_groups_release(crew, desk, from_spare ? &grouper->spare : &grouper->fresh);
    }
    return MGI_OK;
}

mgi_status_t mgi_groups_add_batch(mgi_group_by_t *group_by)
{
    mgi_crew_t *crew = &group_by->result.crew;
    MGI_TRY(size_tables(group_by));
    mgi_status_t status;
    while ((status = aggregate(group_by)) == MGI_AGAIN) {
        crew->stats.retries++;
        for (mgi_grouper_t *it = group_by->groupers; it < group_by->groupers + crew->count; it++) {
            it->fresh_size = (mgi_share_t){2 * it->fresh_size.rows, 2 * it->fresh_size.text_bytes};
            it->spare_size.rows *= 2;
        }
    }
    MGI_TRY(status);
    MGI_TRY(make_room(group_by));
    MGI_TRY(merge(group_by, true));
    return merge(group_by, false);
}
