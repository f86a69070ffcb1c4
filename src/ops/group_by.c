/* A group-by's aggregates, and putting its groups out. */
#include "ops/groups.h"
#include "ops/work/group.h"

#include <stdio.h>

/* SQL gives a row even for no input. Its key is 0, whose slot is marked by the one after it. */
static mgi_status_t add_empty_group(mgi_group_by_t *group_by)
{
    mgi_crew_t *crew = &group_by->result.crew;
    const int owner = (int)mgi_hash_pick(mgi_hash(0), (uint32_t)crew->size) - crew->desks->endpoint;
    if (owner < 0 || owner >= crew->count || group_by->groupers[owner].all.count)
        return MGI_OK;
    mgi_desk_t *desk = &crew->desks[owner];
    mgi_groups_t *all = &group_by->groupers[owner].all;
    const uint64_t mark = 1;
    mgi_groups_release(crew, desk, all);
    MGI_TRY(mgi_desk_take(crew, desk, &all->slots, 2 * group_by->stride * sizeof(mark), 0));
    all->count = 1;
    return mgi_desk_write(desk, (uint64_t *)all->slots.data + group_by->stride, &mark,
                          sizeof(mark));
}

static mgi_status_t aggregate_all(mgi_group_by_t *group_by)
{
    mgi_feed_t *feed = &group_by->result.feed;
    mgi_crew_t *crew = feed->crew;
    MGI_TRY(mgi_feed_fill(feed));
    while (feed->most_left) {
        MGI_TRY(mgi_groups_add_batch(group_by));
        mgi_feed_advance(feed, UINT64_MAX);
        MGI_TRY(mgi_feed_fill(feed));
    }
    if (!feed->keys.count)
        MGI_TRY(mgi_crew_agree(crew, add_empty_group(group_by)));
    for (const mgi_grouper_t *it = group_by->groupers; it < group_by->groupers + crew->count; it++)
        group_by->most_slots =
            mgi_greater(group_by->most_slots, it->all.count ? it->all.capacity + 1 : 0);
    group_by->is_aggregated = true;
    return mgi_crew_combine(crew, MGI_FUNCTION_MAX, &group_by->most_slots, 1);
}

static mgi_status_t fill(mgi_result_t *result, uint64_t *most_left)
{
    mgi_group_by_t *group_by = (mgi_group_by_t *)result;
    if (!group_by->is_aggregated)
        MGI_TRY(aggregate_all(group_by));
    *most_left = group_by->most_slots - group_by->slots_done;
    return MGI_OK;
}

static void aim(mgi_result_t *result, mgi_desk_t *desk, uint64_t quota)
{
    const mgi_group_by_t *group_by = (const mgi_group_by_t *)result;
    mgi_groups_aim_from(group_by, desk, &group_by->groupers[desk->index].all);
    mgi_job_t *job = &desk->task.job;
    job->first = mgi_lesser(group_by->slots_done, job->count);
    job->count = mgi_lesser(job->count - job->first, quota);
    job->stays = true;
    job->sink = MGI_SINK_COLUMNS;
}

static mgi_status_t estimate(mgi_result_t *result, mgi_share_t *shares)
{
    const mgi_group_by_t *group_by = (const mgi_group_by_t *)result;
    MGI_EACH_DESK (desk, &result->crew) {
        const mgi_groups_t *all = &group_by->groupers[desk->index].all;
        const uint64_t slots = desk->task.job.count;
        const double likely = (double)all->count * (double)slots / (double)(all->capacity + 1);
        shares[desk->endpoint].rows =
            mgi_lesser(mgi_lesser(all->count, slots), (uint64_t)(likely * 1.125) + 64);
    }
    return MGI_OK;
}

static void advance(mgi_result_t *result, uint64_t quota)
{
    mgi_group_by_t *group_by = (mgi_group_by_t *)result;
    group_by->slots_done += mgi_lesser(group_by->most_slots - group_by->slots_done, quota);
}

static void close_group_by(mgi_result_t *result)
{
    mgi_grouper_t *groupers = ((mgi_group_by_t *)result)->groupers;
    for (int i = 0; groupers && i < result->crew.count; i++) {
        mgi_groups_release(&result->crew, &result->crew.desks[i], &groupers[i].all);
        mgi_groups_release(&result->crew, &result->crew.desks[i], &groupers[i].fresh);
        mgi_groups_release(&result->crew, &result->crew.desks[i], &groupers[i].spare);
    }
}

static const mgi_operator_t kind = {"mgi_op_group_by", sizeof(mgi_group_by_t), fill, aim, estimate,
                                    advance,           close_group_by};

/* ---- Set-up -------------------------------------------------------------------------------- */

static mgi_status_t use_column(mgi_feed_t *feed, const mgi_aggregate_t *aggregate, uint32_t *index)
{
    *index = MGI_NONE;
    if ((unsigned)aggregate->function > MGI_FUNCTION_MEAN || !aggregate->name ||
        (!aggregate->column && aggregate->function != MGI_FUNCTION_COUNT))
        return mgi_fail(MGI_ERR_INVALID, "it needs an mgi_function_t, a name and, but for "
                                         "MGI_FUNCTION_COUNT, a column");
    if (!aggregate->column)
        return MGI_OK;
    MGI_TRY(mgi_feed_find(feed, aggregate->column, index));
    const mgi_column_t *column = &feed->columns[*index];
    if (aggregate->function == MGI_FUNCTION_COUNT)
        return column->may_be_null ? mgi_feed_use(feed, *index, MGI_USE_NULLS) : MGI_OK;
    MGI_TRY(mgi_feed_use(feed, *index, MGI_USE_VALUE));
    const bool sums =
        aggregate->function == MGI_FUNCTION_SUM || aggregate->function == MGI_FUNCTION_MEAN;
    if (sums ? !column->type.can_sum : column->type.kind == MGI_VALUE_TEXT)
        return mgi_fail(
            MGI_ERR_UNSUPPORTED, "column '%s', of format '%s', has no %s; cast it to a number",
            aggregate->column, column->schema->format, sums ? "sum or mean" : "minimum or maximum");
    return MGI_OK;
}

/* Gives the accumulator's word in a group. Aggregates share those that they have in common. */
static mgi_status_t accumulate(mgi_group_by_t *group_by, mgi_accumulator_kind_t how, mgi_field_t of,
                               uint16_t *word)
{
    if (how == MGI_ACCUMULATE_COUNT)
        of = (mgi_field_t){.null_word = of.null_word, .null_shift = of.null_shift};
    uint32_t i = 0;
    while (i < group_by->accumulators.count &&
           (group_by->accumulators.items[i].kind != how ||
            memcmp(&group_by->accumulators.items[i].of, &of, sizeof(of)) != 0))
        i++;
    if (i == group_by->accumulators.count) {
        MGI_TRY(
            mgi_list_push(&group_by->result.crew.pool, &group_by->accumulators,
                          (mgi_accumulator_t){of, (uint16_t)group_by->tail_words, (uint16_t)how}));
        group_by->tail_words += mgi_accumulator_words(how, of.kind);
    }
    *word = (uint16_t)(group_by->result.feed.layout.form.key_texts +
                       group_by->accumulators.items[i].at);
    return MGI_OK;
}

static mgi_status_t add_aggregate(mgi_group_by_t *group_by, const mgi_aggregate_t *aggregate,
                                  uint32_t index)
{
    static const uint8_t origins[] = {[MGI_FUNCTION_SUM] = MGI_FROM_SUM,
                                      [MGI_FUNCTION_MIN] = MGI_FROM_MINIMUM,
                                      [MGI_FUNCTION_MAX] = MGI_FROM_MAXIMUM,
                                      [MGI_FUNCTION_MEAN] = MGI_FROM_MEAN};
    mgi_result_t *result = &group_by->result;
    const mgi_feed_t *feed = &result->feed;
    const mgi_function_t function = aggregate->function;
    const bool has_nulls = index != MGI_NONE && feed->columns[index].may_be_null;
    mgi_output_t output = {.field = {.null_word = MGI_NO_WORD, .bits = 64},
                           .count_word = MGI_NO_WORD};
    if (function == MGI_FUNCTION_COUNT) {
        const mgi_field_t of =
            has_nulls ? mgi_feed_field(feed, index, MGI_USE_NULLS) : output.field;
        MGI_TRY(accumulate(group_by, MGI_ACCUMULATE_COUNT, of, &output.field.word));
        return mgi_result_add(result, aggregate->name, "l", output, false);
    }

    const mgi_column_t *column = &feed->columns[index];
    const mgi_field_t of = mgi_feed_field(feed, index, MGI_USE_VALUE);
    const bool may_be_empty = has_nulls || !feed->keys.count;
    output.field = of;
    output.from = origins[function];
    output.scale = column->type.scale;
    MGI_TRY(accumulate(group_by,
                       function == MGI_FUNCTION_MIN   ? MGI_ACCUMULATE_MINIMUM
                       : function == MGI_FUNCTION_MAX ? MGI_ACCUMULATE_MAXIMUM
                                                      : MGI_ACCUMULATE_SUM,
                       of, &output.field.word));
    if (may_be_empty || function == MGI_FUNCTION_MEAN)
        MGI_TRY(accumulate(group_by, MGI_ACCUMULATE_COUNT, of, &output.count_word));
    char decimal[16];
    snprintf(decimal, sizeof(decimal), "d:38,%d", column->type.scale);
    const char *format = function == MGI_FUNCTION_MIN || function == MGI_FUNCTION_MAX
                             ? column->schema->format
                         : function == MGI_FUNCTION_MEAN || of.kind == MGI_VALUE_FLOAT ? "g"
                                                                                       : decimal;
    return mgi_result_add(result, aggregate->name, format, output, may_be_empty);
}

static mgi_status_t set_up(mgi_group_by_t *group_by, const mgi_aggregate_t *aggregates,
                           size_t count, uint64_t *digest)
{
    mgi_result_t *result = &group_by->result;
    mgi_feed_t *feed = &result->feed;
    const uint64_t strategy = result->crew.options.strategy;
    uint32_t columns[MGI_MAX_AGGREGATES];
    if (count > MGI_MAX_AGGREGATES || (count && !aggregates) || feed->lists_outputs)
        return mgi_fail(MGI_ERR_INVALID,
                        "mgi_op_group_by takes 0 to %d aggregates, and no `columns`",
                        MGI_MAX_AGGREGATES);
    if (strategy == MGI_STRATEGY_BROADCAST || strategy > MGI_STRATEGY_PRE_AGGREGATE)
        return mgi_fail(MGI_ERR_INVALID, "a group-by's strategy is AUTO, SHUFFLE or PRE_AGGREGATE");
    for (uint32_t i = 0; i < feed->keys.count; i++)
        MGI_TRY(mgi_feed_use(feed, feed->keys.items[i], MGI_USE_GROUP_KEY));
    for (size_t i = 0; i < count; i++) {
        MGI_TRY_AT(use_column(feed, &aggregates[i], &columns[i]), "aggregate %zu", i);
        *digest = mgi_hash_more(*digest, (uint64_t)columns[i] << 8 | aggregates[i].function);
    }
    MGI_TRY(mgi_feed_finish(feed, true));

    for (uint32_t i = 0; i < feed->keys.count; i++) {
        const uint32_t key = feed->keys.items[i];
        const mgi_output_t output = {.field = mgi_feed_field(feed, key, MGI_USE_GROUP_KEY)};
        MGI_TRY(mgi_result_add_copy(result, feed, key, output, false));
    }
    for (size_t i = 0; i < count; i++)
        MGI_TRY(add_aggregate(group_by, &aggregates[i], columns[i]));
    const mgi_form_t form = feed->layout.form;
    group_by->stride =
        mgi_slot_stride(mgi_form_guard_words(form) + form.key_texts + group_by->tail_words);
    return mgi_pool_new(&result->crew.pool, group_by->groupers, (size_t)result->crew.count);
}

mgi_status_t mgi_op_group_by(mgi_channel_t *channel, const mgi_input_t *input,
                             const mgi_aggregate_t *aggregates, size_t aggregate_count,
                             const mgi_op_options_t *options, mgi_result_t **out)
{
    mgi_result_t *result = NULL;
    mgi_status_t status = mgi_result_open(&kind, channel, input, "input", options, out, &result);
    if (status == MGI_OK) {
        uint64_t digest = 0;
        status = set_up((mgi_group_by_t *)result, aggregates, aggregate_count, &digest);
        status = mgi_result_confirm(result, status, digest);
    }
    return mgi_result_hand_over(result, status, out);
}
