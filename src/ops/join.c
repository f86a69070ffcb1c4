/*
 * A hash join. The build side is counted first, so its tables are made once and cannot fill.
 *
 * A key that is hot on the probe side would swamp its owner. Its build rows go to every endpoint
 * instead, and its probe rows stay where they are.
 */
#include "ops/groups.h"
#include "ops/move.h"
#include "ops/survey.h"

#include <mgi/hash.h>

#include <stdlib.h>
#include <string.h>

/* Building a row costs about as much as sending this many. */
#define BUILD_COST 4

/* Up to this size a build side is broadcast, to spare the probe side its pass over the links. */
#define SMALL_BYTES (UINT64_C(1) << 20)

/* A key is hot if it would add this part of an even share to its owner's. */
#define HOT_PART 16
#define HOT_IN_SAMPLE 4
#define HOT_KEYS_EACH_RANK 64U

typedef struct built {
    mgi_block_t slots, duplicates, arena;
    uint64_t capacity, expected_rows;
    mgi_counters_t counters;
} built_t;

typedef struct join {
    mgi_result_t result;
    mgi_feed_t build;
    mgi_join_kind_t kind;
    uint32_t stride, tail_words;
    built_t *tables; /* By desk. */
    uint32_t hot_marks[MGI_HOT_PLACES];
    bool is_built;
} join_t;

static void aim_side(const join_t *join, const mgi_feed_t *feed, mgi_desk_t *desk, uint64_t quota)
{
    const mgi_crew_t *crew = feed->crew;
    const built_t *built = &join->tables[desk->index];
    const bool builds = feed == &join->build;
    const bool broadcasts = crew->stats.strategy == MGI_STRATEGY_BROADCAST;
    mgi_feed_aim(feed, desk, quota);
    mgi_job_t *job = &desk->task.job;
    job->stays = crew->size == 1 || (broadcasts && !builds);
    job->course = broadcasts ? MGI_COURSE_TO_ENDPOINT : MGI_COURSE_TO_OWNER;
    job->target = MGI_EVERY;
    job->if_hot = builds ? MGI_EVERY : desk->endpoint;
    job->if_null = !builds && (join->kind == MGI_JOIN_LEFT || join->kind == MGI_JOIN_ANTI)
                       ? desk->endpoint
                       : MGI_NOWHERE;
    job->key_count = (uint16_t)feed->keys.count;
    for (uint32_t i = 0; i < feed->keys.count; i++)
        job->keys[i] = feed->layout.cells.items[i].field;
    job->sink = builds ? MGI_SINK_BUILD : MGI_SINK_PROBE;
    job->join_kind = join->kind;
    job->table = (mgi_hash_table_t){built->slots.data, built->capacity, join->stride, false, 0};
    job->duplicates = built->duplicates.data;
    desk->task.hot_marks = crew->stats.hot_keys ? join->hot_marks : NULL;
}

static mgi_status_t build_batch(join_t *join)
{
    mgi_crew_t *crew = &join->result.crew;
    MGI_EACH_DESK (desk, crew) {
        const built_t *built = &join->tables[desk->index];
        mgi_job_t *job = &desk->task.job;
        job->row_capacity = join->tail_words ? built->duplicates.bytes / 8 / join->tail_words : 0;
        job->arena = built->arena.data;
        job->arena_bytes = built->arena.bytes;
        desk->task.counters = built->counters;
        desk->task.expected_rows = join->build.tables ? built->expected_rows : 0;
    }
    MGI_TRY(mgi_pass_run_whole(crew));
    bool is_full = false;
    MGI_EACH_DESK (desk, crew) {
        join->tables[desk->index].counters = desk->task.counters;
        is_full |= desk->task.counters.trouble != 0;
    }
    return mgi_crew_agree(crew, is_full ? mgi_fail(MGI_ERR_INVALID,
                                                   "the build side changed while it was read; keep "
                                                   "it still until the call returns")
                                        : MGI_OK);
}

/* With `shares` it counts the whole build side, and otherwise builds it. */
static mgi_status_t read_build_side(join_t *join, mgi_share_t *shares)
{
    mgi_crew_t *crew = &join->result.crew;
    if (shares)
        memset(shares, 0, (size_t)crew->size * sizeof(*shares));
    mgi_feed_rewind(&join->build);
    MGI_TRY(mgi_feed_fill(&join->build));
    while (join->build.most_left) {
        MGI_EACH_DESK (desk, crew)
            aim_side(join, &join->build, desk, UINT64_MAX);
        MGI_TRY(shares ? mgi_survey(crew, 0, shares) : build_batch(join));
        mgi_feed_advance(&join->build, UINT64_MAX);
        MGI_TRY(mgi_feed_fill(&join->build));
    }
    return MGI_OK;
}

/* ---- Choosing how ------------------------------------------------------------------------- */

static mgi_share_t total_of(const mgi_crew_t *crew, const mgi_share_t *shares)
{
    mgi_share_t total = {0, 0};
    for (int to = 0; to < crew->size; to++) {
        total.rows += shares[to].rows;
        total.text_bytes += shares[to].text_bytes;
    }
    return total;
}

static uint64_t sent_bytes(const mgi_feed_t *feed, mgi_share_t share)
{
    return mgi_bytes_for(share.rows, feed->layout.form.words * sizeof(uint64_t)) + share.text_bytes;
}

static uint64_t capacity_for(mgi_share_t share)
{
    return 2 * share.rows + 2;
}

static uint64_t slot_bytes(const join_t *join, mgi_share_t share)
{
    return mgi_bytes_for(capacity_for(share) + 2, join->stride * sizeof(uint64_t));
}

static uint64_t duplicate_bytes(const join_t *join, mgi_share_t share)
{
    return mgi_bytes_for(share.rows, join->tail_words * sizeof(uint64_t));
}

static uint64_t table_bytes(const join_t *join, mgi_share_t share)
{
    return slot_bytes(join, share) + duplicate_bytes(join, share) + share.text_bytes +
           MGI_BATCH_HEADROOM;
}

/* From the sketches of the latest survey. */
static mgi_status_t find_hot_keys(join_t *join, uint64_t probe_rows)
{
    mgi_crew_t *crew = &join->result.crew;
    mgi_frequency_t own[2 * HOT_KEYS_EACH_RANK] = {{0}};
    size_t count = 0;
    MGI_EACH_DESK (desk, crew) {
        count += mgi_survey_common_keys(crew, desk->index, HOT_IN_SAMPLE, own + count,
                                        HOT_KEYS_EACH_RANK);
        count = mgi_lesser(mgi_frequencies_merge(own, count), HOT_KEYS_EACH_RANK);
    }
    memset(own + count, 0, (HOT_KEYS_EACH_RANK - count) * sizeof(*own));
    void *gathered = NULL;
    MGI_TRY(mgi_crew_gather(crew, own, HOT_KEYS_EACH_RANK * sizeof(*own), &gathered));
    mgi_frequency_t *all = gathered;
    count =
        mgi_frequencies_merge(all, (size_t)mgi_group_rank_count(crew->group) * HOT_KEYS_EACH_RANK);
    for (size_t i = 0; i < count && all[i].rows >= probe_rows / HOT_PART / (uint64_t)crew->size;
         i++) {
        uint32_t *place = &join->hot_marks[all[i].mark % MGI_HOT_PLACES];
        crew->stats.hot_keys += !*place;
        *place = *place ? *place : (uint32_t)all[i].mark;
    }
    free(gathered);
    return MGI_OK;
}

/* `shares` are the build side's if it is shuffled, and become those of the chosen way. */
static mgi_status_t choose(join_t *join, mgi_share_t *shares)
{
    mgi_crew_t *crew = &join->result.crew;
    const mgi_feed_t *probe = &join->result.feed;
    const mgi_share_t whole = total_of(crew, shares);
    const uint64_t budget = crew->options.budget_bytes;
    const uint64_t broadcast_bytes =
        mgi_bytes_for(sent_bytes(&join->build, whole), (uint64_t)crew->size);
    uint64_t is_too_large = budget && table_bytes(join, whole) > budget / 2;
    MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_MAX, &is_too_large, 1));
    const bool may_choose = crew->options.strategy == MGI_STRATEGY_AUTO && !is_too_large;
    bool broadcasts = crew->options.strategy == MGI_STRATEGY_BROADCAST ||
                      (may_choose && broadcast_bytes <= SMALL_BYTES);

    mgi_share_t probed[MGI_MAX_ENDPOINTS] = {{0}};
    if (!broadcasts) {
        MGI_EACH_DESK (desk, crew)
            aim_side(join, probe, desk, UINT64_MAX);
        MGI_TRY(mgi_survey(crew, MGI_SURVEY_MAY_SAMPLE | MGI_SURVEY_SKETCHES, probed));
        broadcasts =
            may_choose && broadcast_bytes * BUILD_COST <= sent_bytes(probe, total_of(crew, probed));
    }
    if (broadcasts) {
        crew->stats.strategy = MGI_STRATEGY_BROADCAST;
        for (int to = 0; to < crew->size; to++)
            shares[to] = whole;
        return MGI_OK;
    }
    MGI_TRY(find_hot_keys(join, total_of(crew, probed).rows));
    return crew->stats.hot_keys ? read_build_side(join, shares) : MGI_OK;
}

static mgi_status_t take_table(join_t *join, mgi_desk_t *desk, mgi_share_t share)
{
    mgi_crew_t *crew = &join->result.crew;
    built_t *built = &join->tables[desk->index];
    built->capacity = capacity_for(share);
    built->expected_rows = share.rows;
    MGI_TRY(mgi_desk_take(crew, desk, &built->slots, slot_bytes(join, share), 0));
    if (duplicate_bytes(join, share))
        MGI_TRY(mgi_desk_take(crew, desk, &built->duplicates, duplicate_bytes(join, share),
                              MGI_UNFILLED));
    return share.text_bytes
               ? mgi_desk_take(crew, desk, &built->arena, share.text_bytes, MGI_UNFILLED)
               : MGI_OK;
}

static mgi_status_t build_tables(join_t *join)
{
    mgi_crew_t *crew = &join->result.crew;
    mgi_share_t shares[MGI_MAX_ENDPOINTS];
    uint64_t needs[MGI_MAX_ENDPOINTS];
    MGI_TRY(read_build_side(join, shares));
    if (crew->size > 1)
        MGI_TRY(choose(join, shares));
    MGI_EACH_DESK (desk, crew)
        needs[desk->index] = table_bytes(join, shares[desk->endpoint]);
    MGI_TRY(mgi_crew_afford(crew, needs, "its build side"));
    mgi_status_t status = MGI_OK;
    MGI_EACH_DESK (desk, crew)
        status = status == MGI_OK ? take_table(join, desk, shares[desk->endpoint]) : status;
    MGI_TRY(mgi_crew_agree(crew, status));
    MGI_TRY(read_build_side(join, NULL));
    MGI_EACH_DESK (desk, crew) {
        if (join->tables[desk->index].counters.rows == 0)
            mgi_desk_release(crew, desk, &join->tables[desk->index].duplicates);
    }
    join->is_built = true;
    return MGI_OK;
}

/* ---- The operator -------------------------------------------------------------------------- */

static mgi_status_t fill(mgi_result_t *result, uint64_t *most_left)
{
    join_t *join = (join_t *)result;
    MGI_TRY(mgi_result_fill_feed(result, most_left));
    return join->is_built ? MGI_OK : build_tables(join);
}

static void aim(mgi_result_t *result, mgi_desk_t *desk, uint64_t quota)
{
    aim_side((const join_t *)result, &result->feed, desk, quota);
}

static mgi_status_t estimate(mgi_result_t *result, mgi_share_t *shares)
{
    MGI_TRY(mgi_result_survey(result, shares));
    MGI_EACH_DESK (desk, &result->crew)
        desk->task.expected_rows = result->crew.stats.hot_keys ? 0 : shares[desk->endpoint].rows;
    return MGI_OK;
}

static void close_join(mgi_result_t *result)
{
    join_t *join = (join_t *)result;
    for (int i = 0; join->tables && i < result->crew.count; i++) {
        mgi_desk_release(&result->crew, &result->crew.desks[i], &join->tables[i].slots);
        mgi_desk_release(&result->crew, &result->crew.desks[i], &join->tables[i].duplicates);
        mgi_desk_release(&result->crew, &result->crew.desks[i], &join->tables[i].arena);
    }
    mgi_feed_close(&join->build);
}

static const mgi_operator_t operator_kind = {"mgi_op_join", sizeof(join_t),          fill,      aim,
                                             estimate,      mgi_result_advance_feed, close_join};

static uint32_t key_position(const mgi_feed_t *feed, uint32_t column)
{
    for (uint32_t i = 0; i < feed->keys.count; i++) {
        if (feed->keys.items[i] == column)
            return i;
    }
    return MGI_NONE;
}

static mgi_status_t use_keys(mgi_feed_t *probe, mgi_feed_t *build)
{
    if (!probe->keys.count || probe->keys.count != build->keys.count)
        return mgi_fail(MGI_ERR_INVALID,
                        "the probe side has %u keys, and the build side %u; give both as many, "
                        "and at least one",
                        probe->keys.count, build->keys.count);
    for (uint32_t i = 0; i < probe->keys.count; i++) {
        const struct ArrowSchema *one = probe->columns[probe->keys.items[i]].schema;
        const struct ArrowSchema *other = build->columns[build->keys.items[i]].schema;
        MGI_TRY(mgi_feed_use(probe, probe->keys.items[i], MGI_USE_JOIN_KEY));
        MGI_TRY(mgi_feed_use(build, build->keys.items[i], MGI_USE_JOIN_KEY));
        if (!mgi_types_match(one, other))
            return mgi_fail(MGI_ERR_INVALID,
                            "probe key '%s' has format '%s', and build key '%s' has '%s'; cast one "
                            "to the other's",
                            mgi_column_name(one), one->format, mgi_column_name(other),
                            other->format);
    }
    return MGI_OK;
}

static mgi_status_t use_outputs(mgi_feed_t *feed)
{
    for (uint32_t i = 0; i < feed->outputs.count; i++)
        MGI_TRY(mgi_feed_use(feed, feed->outputs.items[i], MGI_USE_VALUE));
    return mgi_feed_finish(feed, true);
}

/* A build key lies outside the tail, and is read from the probe row that has matched it. */
static mgi_output_t build_output(const join_t *join, uint32_t column)
{
    const mgi_feed_t *build = &join->build;
    const mgi_cell_t *cell = mgi_layout_find(&build->layout, build->columns, column, MGI_USE_VALUE);
    if (cell->use == MGI_USE_VALUE)
        return (mgi_output_t){.field = cell->field, .from = MGI_FROM_MATCH};
    return (mgi_output_t){
        .field = join->result.feed.layout.cells.items[key_position(build, column)].field,
        .from = MGI_FROM_ROW_IF_MATCHED};
}

static mgi_status_t set_up(join_t *join)
{
    mgi_result_t *result = &join->result;
    mgi_feed_t *probe = &result->feed, *build = &join->build;
    const bool has_tail = join->kind <= MGI_JOIN_LEFT;
    if ((unsigned)join->kind > MGI_JOIN_ANTI ||
        result->crew.options.strategy > MGI_STRATEGY_BROADCAST)
        return mgi_fail(MGI_ERR_INVALID, "a join's kind is an mgi_join_kind_t, and its strategy is "
                                         "AUTO, SHUFFLE or BROADCAST");
    if (!has_tail && build->lists_outputs && build->outputs.count)
        return mgi_fail(MGI_ERR_INVALID, "a semi or anti join gives no build columns; list none");
    uint32_t kept = 0;
    for (uint32_t i = 0; has_tail && i < build->outputs.count; i++) {
        if (build->lists_outputs || key_position(build, build->outputs.items[i]) == MGI_NONE)
            build->outputs.items[kept++] = build->outputs.items[i];
    }
    build->outputs.count = kept;
    build->keeps_batches = true;
    MGI_TRY(use_keys(probe, build));
    MGI_TRY(use_outputs(probe));
    MGI_TRY(use_outputs(build));

    for (uint32_t i = 0; i < probe->outputs.count; i++) {
        const uint32_t column = probe->outputs.items[i];
        const mgi_output_t output = {.field = mgi_feed_field(probe, column, MGI_USE_VALUE)};
        MGI_TRY(mgi_result_add_copy(result, probe, column, output, false));
    }
    for (uint32_t i = 0; i < kept; i++) {
        const uint32_t column = build->outputs.items[i];
        MGI_TRY(mgi_result_add_copy(result, build, column, build_output(join, column),
                                    join->kind == MGI_JOIN_LEFT));
    }
    const mgi_form_t form = build->layout.form;
    join->tail_words = has_tail ? 1U + form.words - form.key_texts : 0;
    join->stride = mgi_slot_stride(mgi_form_guard_words(form) + form.key_texts + join->tail_words);
    return mgi_pool_new(&result->crew.pool, join->tables, (size_t)result->crew.count);
}

mgi_status_t mgi_op_join(mgi_channel_t *channel, mgi_join_kind_t kind, const mgi_input_t *probe,
                         const mgi_input_t *build, const mgi_op_options_t *options,
                         mgi_result_t **out)
{
    mgi_result_t *result = NULL;
    mgi_status_t status =
        mgi_result_open(&operator_kind, channel, probe, "probe side", options, out, &result);
    join_t *join = (join_t *)result;
    if (status == MGI_OK)
        status = mgi_feed_open(&join->build, &result->crew, build, "build side");
    if (status == MGI_OK) {
        join->kind = kind;
        status = set_up(join);
        status =
            mgi_result_confirm(result, status, mgi_hash_more(mgi_feed_digest(&join->build), kind));
    }
    return mgi_result_hand_over(result, status, out);
}
