#include "base/sized.h"
#include "ops/result.h"
#include "ops/work/route.h"

#include <inttypes.h>

typedef struct shuffle {
    mgi_result_t result;
    mgi_job_t routing; /* Only its way, partitions, target and keys. */
    uint64_t *bounds;
    uint64_t bounds_bytes;
    mgi_block_t *copies; /* Of the bounds, by desk. */
} shuffle_t;

static mgi_status_t fill(mgi_result_t *result, uint64_t *most_left)
{
    shuffle_t *shuffle = (shuffle_t *)result;
    mgi_crew_t *crew = &result->crew;
    if (shuffle->bounds && !result->batches) {
        mgi_status_t status = mgi_pool_new(&crew->pool, shuffle->copies, (size_t)crew->count);
        for (int i = 0; i < crew->count && status == MGI_OK; i++) {
            mgi_block_t *copy = &shuffle->copies[i];
            status =
                mgi_desk_take(crew, &crew->desks[i], copy, shuffle->bounds_bytes, MGI_UNFILLED);
            if (status == MGI_OK)
                status = mgi_desk_write(&crew->desks[i], copy->data, shuffle->bounds,
                                        shuffle->bounds_bytes);
        }
        MGI_TRY(mgi_crew_agree(crew, status));
    }
    return mgi_result_fill_feed(result, most_left);
}

static void aim(mgi_result_t *result, mgi_desk_t *desk, uint64_t quota)
{
    const shuffle_t *shuffle = (const shuffle_t *)result;
    mgi_feed_aim(&result->feed, desk, quota);
    mgi_job_t *job = &desk->task.job;
    job->course = shuffle->routing.course;
    job->partitions = shuffle->routing.partitions;
    job->target = shuffle->routing.target;
    job->key_count = shuffle->routing.key_count;
    memcpy(job->keys, shuffle->routing.keys, sizeof(job->keys));
    job->bounds = shuffle->copies ? shuffle->copies[desk->index].data : NULL;
    job->sink = MGI_SINK_COLUMNS;
}

static void close_shuffle(mgi_result_t *result)
{
    shuffle_t *shuffle = (shuffle_t *)result;
    for (int i = 0; shuffle->copies && i < result->crew.count; i++)
        mgi_desk_release(&result->crew, &result->crew.desks[i], &shuffle->copies[i]);
}

static const mgi_operator_t kind = {"mgi_op_shuffle",  sizeof(shuffle_t),       fill,         aim,
                                    mgi_result_survey, mgi_result_advance_feed, close_shuffle};

/* ---- Bounds: rows of the input's own form, with only their keys filled in ------------------- */

static mgi_status_t check_bounds(const mgi_feed_t *feed, const mgi_table_t *bounds)
{
    MGI_TRY(mgi_schema_check(&bounds->schema));
    MGI_TRY(mgi_array_check(&bounds->schema, &bounds->array.array));
    if (bounds->array.device_type != ARROW_DEVICE_CPU)
        return mgi_fail(MGI_ERR_INVALID, "they must be in host memory; use mgi_table_copy");
    if (bounds->schema.n_children != feed->keys.count)
        return mgi_fail(MGI_ERR_INVALID,
                        "they have %" PRId64 " columns; give one for each of %u keys",
                        bounds->schema.n_children, feed->keys.count);
    for (uint32_t i = 0; i < feed->keys.count; i++) {
        const mgi_column_t *key = &feed->columns[feed->keys.items[i]];
        const struct ArrowSchema *own = bounds->schema.children[i];
        if (own->dictionary || strcmp(own->format, key->schema->format) != 0)
            return mgi_fail(MGI_ERR_INVALID, "column '%s' must have the format of key '%s', '%s'",
                            mgi_column_name(own), mgi_column_name(key->schema),
                            key->schema->format);
        MGI_TRY(mgi_array_check_column(&bounds->schema, &bounds->array.array, i, key->type));
    }
    return MGI_OK;
}

/* Reads the words of every bound. Their strings stay where they are. */
static mgi_status_t read_bounds(const mgi_feed_t *feed, const struct ArrowArray *bounds,
                                const mgi_job_t *job, uint64_t *words)
{
    for (uint32_t i = 0; i < feed->layout.stencils.count; i++) {
        mgi_stencil_t stencil = feed->layout.stencils.items[i];
        const mgi_column_t column = feed->columns[stencil.column];
        uint32_t key = 0;
        while (key < feed->keys.count && feed->keys.items[key] != stencil.column)
            key++;
        if (key == feed->keys.count)
            continue;
        struct ArrowArray alone = *bounds;
        alone.children += key;
        stencil.column = 0;
        const mgi_piece_t piece = mgi_stencil_bind(&stencil, &column, &alone);
        for (uint64_t row = 0; row < (uint64_t)bounds->length; row++)
            words[row * job->form.words + piece.word] |= mgi_piece_read(job, &piece, row)
                                                         << piece.shift;
    }
    return job->counters->trouble
               ? mgi_fail(MGI_ERR_INVALID, "their offsets fall or lead nowhere; validate the array")
               : MGI_OK;
}

static mgi_status_t pack_bounds(shuffle_t *shuffle, const struct ArrowArray *bounds)
{
    mgi_pool_t *pool = &shuffle->result.crew.pool;
    mgi_counters_t counters = {0};
    mgi_job_t job = shuffle->routing;
    job.form = shuffle->result.feed.layout.form;
    job.counters = &counters;
    const uint64_t count = (uint64_t)bounds->length, width = job.form.words;
    uint64_t *words = NULL, end = count * width * sizeof(uint64_t);
    MGI_TRY(mgi_pool_new(pool, words, count * width));
    MGI_TRY(read_bounds(&shuffle->result.feed, bounds, &job, words));

    shuffle->bounds_bytes = end;
    for (uint64_t i = 0; i < count; i++) {
        const mgi_row_t row = {words + i * width, 0};
        shuffle->bounds_bytes += mgi_row_text_bytes(&job, &row);
        if (i && mgi_keys_order(&job, &(mgi_row_t){row.words - width, 0}, &row) > 0)
            return mgi_fail(MGI_ERR_INVALID,
                            "row %" PRIu64 " is below the one before; sort them, NULLs first", i);
    }
    MGI_TRY(mgi_pool_new(pool, shuffle->bounds, shuffle->bounds_bytes / 8));
    for (uint64_t i = 0; i < count * width; i++) {
        shuffle->bounds[i] = words[i];
        if (i % width < job.form.values)
            continue;
        mgi_copy_alone((char *)shuffle->bounds + end, (const char *)words[i + 1], words[i]);
        shuffle->bounds[i + 1] = end;
        end += mgi_padded(words[i++]);
    }
    return MGI_OK;
}

/* ---- Set-up -------------------------------------------------------------------------------- */

static mgi_status_t check_routing(const mgi_result_t *result, const mgi_routing_t *routing)
{
    const mgi_feed_t *feed = &result->feed;
    const bool by_keys = feed->keys.count && routing->by != MGI_ROUTE_ENDPOINT;
    if (routing->by > MGI_ROUTE_ENDPOINT || result->crew.options.strategy > MGI_STRATEGY_SHUFFLE)
        return mgi_fail(MGI_ERR_INVALID, "`by` must be an mgi_route_t, and `strategy` 0");
    if (!by_keys && routing->partitions && routing->partitions != (uint64_t)result->crew.size)
        return mgi_fail(MGI_ERR_INVALID,
                        "partitions are made by keys; give some, or leave it at 0");
    if ((routing->by == MGI_ROUTE_RANGE) != (routing->bounds && by_keys) ||
        (routing->bounds && routing->by != MGI_ROUTE_RANGE))
        return mgi_fail(MGI_ERR_INVALID,
                        "MGI_ROUTE_RANGE, and no other, takes bounds and needs keys");
    if (routing->by == MGI_ROUTE_ENDPOINT && routing->endpoint != MGI_EVERY &&
        (routing->endpoint < 0 || routing->endpoint >= result->crew.size))
        return mgi_fail(MGI_ERR_INVALID,
                        "there is no endpoint %" PRId64 "; use 0 to %d, or MGI_EVERY",
                        routing->endpoint, result->crew.size - 1);
    if (routing->by == MGI_ROUTE_COLUMN && feed->keys.count != 1)
        return mgi_fail(MGI_ERR_INVALID,
                        "MGI_ROUTE_COLUMN needs one key, which has the partitions");
    const struct ArrowSchema *key = by_keys ? feed->columns[feed->keys.items[0]].schema : NULL;
    if (routing->by == MGI_ROUTE_COLUMN && key && strspn(key->format, "cCsSiIlL") != 1)
        return mgi_fail(MGI_ERR_INVALID,
                        "column '%s' cannot hold partitions; cast it to an integer",
                        mgi_column_name(key));
    return MGI_OK;
}

static mgi_status_t choose_way(shuffle_t *shuffle, const mgi_routing_t *routing)
{
    static const mgi_course_t ways[] = {MGI_COURSE_BY_HASH, MGI_COURSE_BY_RANGE,
                                        MGI_COURSE_BY_COLUMN, MGI_COURSE_TO_ENDPOINT};
    mgi_feed_t *feed = &shuffle->result.feed;
    const uint64_t usual = routing->bounds ? (uint64_t)routing->bounds->array.array.length + 1
                                           : (uint64_t)shuffle->result.crew.size;
    const uint64_t partitions = routing->partitions ? routing->partitions : usual;
    if (partitions > MGI_MAX_PARTITIONS || (routing->bounds && partitions != usual))
        return mgi_fail(MGI_ERR_INVALID,
                        "there are %" PRIu64 " partitions; have at most %d, and with bounds one "
                        "more than those",
                        partitions, MGI_MAX_PARTITIONS);
    mgi_job_t *job = &shuffle->routing;
    job->course =
        routing->by == MGI_ROUTE_HASH && !feed->keys.count ? MGI_COURSE_EVENLY : ways[routing->by];
    job->partitions = (uint32_t)partitions;
    job->target = routing->by == MGI_ROUTE_ENDPOINT ? (int32_t)routing->endpoint : 0;
    job->key_count = (uint16_t)feed->keys.count;
    for (uint32_t i = 0; i < feed->keys.count; i++)
        job->keys[i] = mgi_feed_field(feed, feed->keys.items[i], MGI_USE_VALUE);
    return MGI_OK;
}

static mgi_status_t set_up(shuffle_t *shuffle, const mgi_routing_t *routing)
{
    mgi_result_t *result = &shuffle->result;
    mgi_feed_t *feed = &result->feed;
    MGI_TRY(check_routing(result, routing));
    for (uint32_t i = 0; i < feed->keys.count; i++)
        MGI_TRY(mgi_feed_use(feed, feed->keys.items[i], MGI_USE_VALUE));
    if (routing->bounds)
        MGI_TRY_AT(check_bounds(feed, routing->bounds), "%s", "the bounds");
    /* A bound may be NULL where no row is, and still needs its bit. */
    for (uint32_t i = 0; routing->bounds && i < feed->keys.count; i++)
        feed->columns[feed->keys.items[i]].may_be_null |=
            mgi_array_validity(routing->bounds->array.array.children[i]) != NULL;
    for (uint32_t i = 0; i < feed->outputs.count; i++)
        MGI_TRY(mgi_feed_use(feed, feed->outputs.items[i], MGI_USE_VALUE));
    MGI_TRY(mgi_feed_finish(feed, false));
    MGI_TRY(choose_way(shuffle, routing));
    if (routing->bounds)
        MGI_TRY_AT(pack_bounds(shuffle, &routing->bounds->array.array), "%s", "the bounds");

    for (uint32_t i = 0; i < feed->outputs.count; i++) {
        const uint32_t column = feed->outputs.items[i];
        const mgi_output_t output = {.field = mgi_feed_field(feed, column, MGI_USE_VALUE)};
        MGI_TRY(mgi_result_add_copy(result, feed, column, output, false));
    }
    const mgi_output_t partition = {.field.bits = 32, .from = MGI_FROM_PARTITION};
    return routing->partition_column
               ? mgi_result_add(result, routing->partition_column, "i", partition, false)
               : MGI_OK;
}

mgi_status_t mgi_op_shuffle(mgi_channel_t *channel, const mgi_input_t *input,
                            const mgi_routing_t *routing, const mgi_op_options_t *options,
                            mgi_result_t **out)
{
    mgi_result_t *result = NULL;
    mgi_status_t status = mgi_result_open(&kind, channel, input, "input", options, out, &result);
    if (status == MGI_OK) {
        shuffle_t *shuffle = (shuffle_t *)result;
        mgi_routing_t whole;
        status = mgi_sized_read(&whole, sizeof(whole), routing, "mgi_routing_t");
        if (status == MGI_OK)
            status = set_up(shuffle, &whole);
        const uint64_t facts[] = {
            shuffle->routing.course, shuffle->routing.partitions, (uint64_t)shuffle->routing.target,
            result->feed.layout.stencils.count,
            status == MGI_OK ? mgi_hash_bytes(shuffle->bounds, shuffle->bounds_bytes) : 0};
        status =
            mgi_result_confirm(result, status, mgi_digest(facts, sizeof(facts) / sizeof(*facts)));
    }
    return mgi_result_hand_over(result, status, out);
}
