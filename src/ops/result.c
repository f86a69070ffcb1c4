#include "ops/result.h"

#include "base/sized.h"
#include "device/nvtx.h"
#include "group/group.h"
#include "ops/survey.h"

#include <mgi/hash.h>

#include <stdlib.h>
#include <string.h>

/* A quota that one long row has forced down grows again after so many batches. */
#define BATCHES_BEFORE_GROWING 8

mgi_status_t mgi_result_open(const mgi_operator_t *kind, mgi_channel_t *channel,
                             const mgi_input_t *input, const char *role,
                             const mgi_op_options_t *options, mgi_result_t **out,
                             mgi_result_t **result)
{
    if (!channel)
        return mgi_fail(MGI_ERR_INVALID, "%s needs a channel", kind->call);
    mgi_result_t *made = *result = calloc(1, kind->bytes);
    if (!made)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for an operator");
    made->kind = kind;
    made->quota = UINT64_MAX;
    made->fan_out = 1;
    mgi_status_t status = mgi_crew_open(&made->crew, kind->call, channel, options);
    if (status == MGI_OK && !out)
        status = mgi_fail(MGI_ERR_INVALID, "%s needs somewhere to put its result", kind->call);
    MGI_TRY(mgi_crew_agree(&made->crew, status));
    made->crew.stats.strategy = MGI_STRATEGY_SHUFFLE;
    return mgi_feed_open(&made->feed, &made->crew, input, role);
}

mgi_status_t mgi_result_confirm(mgi_result_t *result, mgi_status_t status, uint64_t digest)
{
    mgi_crew_t *crew = &result->crew;
    MGI_TRY(mgi_crew_agree(crew, status));
    digest = mgi_hash_more(mgi_hash_more(digest, mgi_feed_digest(&result->feed)),
                           crew->options.strategy);
    return mgi_crew_compare(crew, digest, "keys, columns, kinds of input or options");
}

mgi_status_t mgi_result_hand_over(mgi_result_t *result, mgi_status_t status, mgi_result_t **out)
{
    if (status == MGI_OK)
        *out = result;
    else
        mgi_result_destroy(result);
    return status;
}

static mgi_status_t add_heading(mgi_result_t *result, mgi_heading_t heading)
{
    if (result->headings.count == MGI_MAX_COLUMNS)
        return mgi_fail(MGI_ERR_INVALID, "the output has over %d columns; list fewer",
                        MGI_MAX_COLUMNS);
    if (heading.may_be_null)
        heading.schema.flags |= ARROW_FLAG_NULLABLE;
    return mgi_list_push(&result->crew.pool, &result->headings, heading);
}

mgi_status_t mgi_result_add_copy(mgi_result_t *result, const mgi_feed_t *feed, uint32_t column,
                                 mgi_output_t output, bool adds_nulls)
{
    const mgi_column_t *like = &feed->columns[column];
    return add_heading(result,
                       (mgi_heading_t){*like->schema, output, like->may_be_null || adds_nulls});
}

mgi_status_t mgi_result_add(mgi_result_t *result, const char *name, const char *format,
                            mgi_output_t output, bool may_be_null)
{
    const struct ArrowSchema schema = {.format = mgi_pool_format(&result->crew.pool, "%s", format),
                                       .name = mgi_pool_format(&result->crew.pool, "%s", name),
                                       .flags = ARROW_FLAG_NULLABLE};
    if (!schema.format || !schema.name)
        return MGI_ERR_NO_MEMORY;
    return add_heading(result, (mgi_heading_t){schema, output, may_be_null});
}

mgi_status_t mgi_result_fill_feed(mgi_result_t *result, uint64_t *most_left)
{
    MGI_TRY(mgi_feed_fill(&result->feed));
    *most_left = result->feed.most_left;
    return MGI_OK;
}

mgi_status_t mgi_result_survey(mgi_result_t *result, mgi_share_t *shares)
{
    mgi_crew_t *crew = &result->crew;
    if (!crew->desks->task.job.stays || result->feed.filter != MGI_NONE)
        return mgi_survey(crew, MGI_SURVEY_MAY_SAMPLE, shares);
    MGI_EACH_DESK (desk, crew)
        shares[desk->endpoint].rows = desk->task.job.count;
    return MGI_OK;
}

void mgi_result_advance_feed(mgi_result_t *result, uint64_t quota)
{
    mgi_feed_advance(&result->feed, quota);
}

static mgi_status_t next(mgi_result_t *result, mgi_table_t *tables)
{
    mgi_crew_t *crew = &result->crew;
    uint64_t most_left = 0;
    MGI_TRY(mgi_crew_agree(
        crew, tables ? MGI_OK : mgi_fail(MGI_ERR_INVALID, "mgi_result_next needs tables to fill")));
    MGI_TRY(result->kind->fill(result, &most_left));
    if (!most_left && result->batches)
        return MGI_END;
    if (++result->batches % BATCHES_BEFORE_GROWING == 0 && result->quota < MGI_HUGE_BYTES)
        result->quota *= 2;
    for (;;) {
        MGI_EACH_DESK (desk, crew)
            result->kind->aim(result, desk, result->quota);
        const mgi_status_t status = mgi_batch_make(result, tables);
        if (status == MGI_OK)
            result->kind->advance(result, result->quota);
        if (status != MGI_ERR_NO_MEMORY || mgi_lesser(result->quota, most_left) <= 1)
            return status;
        result->quota = (mgi_lesser(result->quota, most_left) + 1) / 2;
    }
}

mgi_status_t mgi_result_next(mgi_result_t *result, mgi_table_t *tables)
{
    if (!result)
        return mgi_fail(MGI_ERR_INVALID, "the result is NULL");
    if (result->status != MGI_OK)
        return result->status < 0 ? mgi_fail(result->status, "%s", result->error.data) : MGI_END;
    mgi_crew_t *crew = &result->crew;
    crew->deadline = mgi_group_deadline(crew->group, crew->options.timeout_ms);
    const uint64_t range = mgi_range_begin(crew->call);
    result->status = next(result, tables);
    mgi_range_end(range);
    if (result->status < 0)
        mgi_text_add(&result->error, "%s", mgi_last_error());
    return result->status;
}

mgi_status_t mgi_result_cancel(mgi_result_t *result)
{
    if (!result)
        return mgi_fail(MGI_ERR_INVALID, "the result is NULL");
    mgi_crew_t *crew = &result->crew;
    pthread_mutex_lock(&crew->lock);
    crew->is_cancelled = true;
    if (crew->transfer)
        mgi_transfer_cancel(crew->transfer);
    pthread_mutex_unlock(&crew->lock);
    return MGI_OK;
}

mgi_status_t mgi_result_stats(const mgi_result_t *result, mgi_result_stats_t *stats)
{
    if (!result)
        return mgi_fail(MGI_ERR_INVALID, "the result is NULL");
    return mgi_sized_write(stats, &result->crew.stats, sizeof(*stats), "mgi_result_stats_t");
}

mgi_status_t mgi_result_path(const mgi_result_t *result, size_t index, mgi_path_stats_t *stats)
{
    if (!result)
        return mgi_fail(MGI_ERR_INVALID, "the result is NULL");
    if (index >= result->crew.paths.count)
        return MGI_END;
    return mgi_sized_write(stats, &result->crew.paths.items[index], sizeof(*stats),
                           "mgi_path_stats_t");
}

void mgi_result_destroy(mgi_result_t *result)
{
    if (!result)
        return;
    if (result->kind->close)
        result->kind->close(result);
    mgi_feed_close(&result->feed);
    mgi_crew_close(&result->crew);
    free(result);
}
