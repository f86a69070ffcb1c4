#include "ops/feed.h"

#include "base/sized.h"

#include <mgi/hash.h>

#include <inttypes.h>
#include <string.h>

mgi_status_t mgi_feed_find(const mgi_feed_t *feed, const char *name, uint32_t *column)
{
    mgi_text_t names;
    mgi_text_clear(&names);
    int found = 0;
    for (uint32_t i = 0; i < feed->schema->n_children; i++) {
        if (strcmp(mgi_column_name(feed->schema->children[i]), name) == 0 && !found++)
            *column = i;
    }
    if (found == 1)
        return MGI_OK;
    if (found)
        return mgi_fail(MGI_ERR_INVALID, "the %s has %d columns named '%s'; rename all but one",
                        feed->role, found, name);
    for (uint32_t i = 0; i < feed->schema->n_children; i++)
        mgi_text_add(&names, "%s'%s'", i ? ", " : "", mgi_column_name(feed->schema->children[i]));
    return mgi_fail(MGI_ERR_INVALID, "the %s has no column '%s'; it has %s", feed->role, name,
                    names.length ? names.data : "none");
}

static mgi_status_t find_all(mgi_feed_t *feed, const char *const *names, mgi_indexes_t *list)
{
    for (uint32_t column = 0; names && *names; names++) {
        MGI_TRY(mgi_feed_find(feed, *names, &column));
        MGI_TRY(mgi_list_push(&feed->crew->pool, list, column));
    }
    return MGI_OK;
}

static mgi_status_t read_type(mgi_feed_t *feed, uint32_t index)
{
    mgi_column_t *column = &feed->columns[index];
    MGI_TRY_AT(mgi_type_read(column->schema, &column->type), "the %s", feed->role);
    column->is_used = true;
    return MGI_OK;
}

static mgi_status_t stream_failure(struct ArrowDeviceArrayStream *stream, int code)
{
    const char *text = stream->get_last_error ? stream->get_last_error(stream) : NULL;
    return mgi_fail(MGI_ERR_ENDPOINT, "its stream failed with error %d: %s", code,
                    text ? text : "it gives no reason");
}

static mgi_status_t find_schema(mgi_feed_t *feed, int desk, const struct ArrowSchema **schema)
{
    if (feed->tables) {
        *schema = &feed->tables[desk].schema;
        MGI_TRY(mgi_schema_check(*schema));
        return mgi_array_check(*schema, &feed->tables[desk].array.array);
    }
    struct ArrowDeviceArrayStream *stream = &feed->streams[desk];
    struct ArrowSchema given = {0};
    if (!stream->release || !stream->get_schema || !stream->get_next)
        return mgi_fail(MGI_ERR_INVALID, "its stream is empty or released; export it anew");
    const int code = stream->get_schema(stream, &given);
    if (code)
        return stream_failure(stream, code);
    feed->places[desk].schema = given;
    *schema = &feed->places[desk].schema;
    return mgi_schema_check(*schema);
}

static mgi_status_t find_schemas(mgi_feed_t *feed, const mgi_input_t *given, mgi_input_t *input,
                                 const struct ArrowSchema **schemas)
{
    mgi_crew_t *crew = feed->crew;
    MGI_TRY(mgi_sized_read(input, sizeof(*input), given, "mgi_input_t"));
    if (!input->tables == !input->streams)
        return mgi_fail(MGI_ERR_INVALID, "the %s needs either tables or streams", feed->role);
    feed->tables = input->tables;
    feed->streams = input->streams;
    MGI_TRY(mgi_pool_new(&crew->pool, feed->places, (size_t)crew->count));
    MGI_EACH_DESK (desk, crew)
        MGI_TRY_AT(find_schema(feed, desk->index, &schemas[desk->index]), "the %s of endpoint %d",
                   feed->role, desk->endpoint);
    feed->schema = schemas[0];
    return MGI_OK;
}

/* A table says whether it has NULLs. Of a stream, only the schema can say so in advance. */
static bool may_be_null(const mgi_feed_t *feed, int desk, uint32_t column)
{
    if (feed->streams)
        return feed->places[desk].schema.children[column]->flags & ARROW_FLAG_NULLABLE;
    const struct ArrowArray *array = feed->tables[desk].array.array.children[column];
    return array && array->n_buffers > 0 && array->buffers && mgi_array_validity(array);
}

static mgi_status_t find_columns(mgi_feed_t *feed, const mgi_input_t *input, uint64_t **nulls)
{
    mgi_pool_t *pool = &feed->crew->pool;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a rank has at least one endpoint
    const uint32_t count = (uint32_t)feed->schema->n_children;
    MGI_TRY(mgi_pool_new(pool, feed->columns, count));
    MGI_TRY(mgi_pool_new(pool, *nulls, count));
    for (uint32_t i = 0; i < count; i++) {
        feed->columns[i].schema = feed->schema->children[i];
        for (int desk = 0; desk < feed->crew->count; desk++)
            (*nulls)[i] |= may_be_null(feed, desk, i);
        if (!input->columns)
            MGI_TRY(mgi_list_push(pool, &feed->outputs, i));
    }
    feed->lists_outputs = input->columns != NULL;
    MGI_TRY(find_all(feed, input->columns, &feed->outputs));
    MGI_TRY(find_all(feed, input->keys, &feed->keys));
    if (feed->keys.count > MGI_MAX_KEYS)
        return mgi_fail(MGI_ERR_INVALID, "the %s has %u keys; the most is %d", feed->role,
                        feed->keys.count, MGI_MAX_KEYS);
    if (!input->filter)
        return MGI_OK;
    MGI_TRY(mgi_feed_find(feed, input->filter, &feed->filter));
    if (strcmp(feed->columns[feed->filter].schema->format, "b") != 0)
        return mgi_fail(MGI_ERR_INVALID, "column '%s' cannot be the filter; cast it to boolean",
                        input->filter);
    return read_type(feed, feed->filter);
}

mgi_status_t mgi_feed_open(mgi_feed_t *feed, mgi_crew_t *crew, const mgi_input_t *given,
                           const char *role)
{
    *feed = (mgi_feed_t){.crew = crew, .role = role, .filter = MGI_NONE};
    const struct ArrowSchema *schemas[MGI_MAX_ENDPOINTS] = {NULL};
    mgi_input_t input;
    uint64_t *nulls = NULL;
    MGI_TRY(mgi_crew_agree(crew, find_schemas(feed, given, &input, schemas)));
    MGI_TRY_AT(mgi_schemas_compare(crew, schemas), "the %s", role);
    MGI_TRY(mgi_crew_agree(crew, find_columns(feed, &input, &nulls)));
    MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_MAX, nulls, (size_t)feed->schema->n_children));
    for (int64_t i = 0; i < feed->schema->n_children; i++)
        feed->columns[i].may_be_null = nulls[i];
    return MGI_OK;
}

static void drop_batches(const mgi_feed_t *feed, mgi_place_t *place)
{
    for (uint32_t i = 0; feed->streams && i < place->batches.count; i++)
        place->batches.items[i].array.release(&place->batches.items[i].array);
    place->batches.count = place->next = 0;
}

void mgi_feed_close(mgi_feed_t *feed)
{
    for (int i = 0; feed->places && i < feed->crew->count; i++) {
        drop_batches(feed, &feed->places[i]);
        if (feed->places[i].schema.release)
            feed->places[i].schema.release(&feed->places[i].schema);
    }
}

mgi_status_t mgi_feed_use(mgi_feed_t *feed, uint32_t column, mgi_use_t use)
{
    MGI_TRY(read_type(feed, column));
    if (feed->layout.cells.count > MGI_MAX_COLUMNS + MGI_MAX_KEYS)
        return mgi_fail(MGI_ERR_INVALID, "the %s has over %d columns in use; list fewer",
                        feed->role, MGI_MAX_COLUMNS);
    return mgi_layout_add(&feed->crew->pool, &feed->layout, feed->columns, column, use);
}

mgi_status_t mgi_feed_finish(mgi_feed_t *feed, bool has_keys)
{
    mgi_pool_t *pool = &feed->crew->pool;
    MGI_TRY(mgi_layout_finish(pool, &feed->layout, feed->columns, has_keys));
    for (int i = 0; i < feed->crew->count; i++)
        MGI_TRY(mgi_pool_new(pool, feed->places[i].pieces, feed->layout.stencils.count));
    return MGI_OK;
}

mgi_field_t mgi_feed_field(const mgi_feed_t *feed, uint32_t column, mgi_use_t use)
{
    return mgi_layout_find(&feed->layout, feed->columns, column, use)->field;
}

uint64_t mgi_feed_digest(const mgi_feed_t *feed)
{
    return mgi_hash_more(
        mgi_hash_bytes(feed->keys.items, feed->keys.count * sizeof(uint32_t)),
        mgi_hash_bytes(feed->outputs.items, feed->outputs.count * sizeof(uint32_t)) +
            (feed->filter == MGI_NONE) + 2 * (uint64_t)!feed->tables);
}

static mgi_status_t check_device(const mgi_desk_t *desk, const struct ArrowDeviceArray *batch)
{
    const ArrowDeviceType type = batch->device_type;
    const bool is_on_gpu = type == ARROW_DEVICE_CUDA || type == ARROW_DEVICE_CUDA_MANAGED;
    if (type == ARROW_DEVICE_CUDA_HOST ||
        (desk->device == MGI_CPU ? type == ARROW_DEVICE_CPU
                                 : is_on_gpu && batch->device_id == desk->device))
        return MGI_OK;
    return mgi_fail(MGI_ERR_INVALID,
                    "its array is on device %" PRId64 " of Arrow's type %d, and the endpoint is %s "
                    "%d; move it with mgi_table_copy",
                    batch->device_id, (int)type, desk->device == MGI_CPU ? "CPU thread" : "on GPU",
                    desk->device == MGI_CPU ? desk->index : desk->device);
}

static mgi_status_t follow_event(const mgi_desk_t *desk, const struct ArrowDeviceArray *batch)
{
    if (!batch->sync_event)
        return MGI_OK;
    if (desk->device == MGI_CPU)
        return mgi_fail(MGI_ERR_UNSUPPORTED, "a CPU endpoint cannot wait for the array's "
                                             "sync_event; wait for it, and set it to NULL");
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(desk->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    const mgi_status_t status = gpu->follow_event(desk->stream, *(void **)batch->sync_event);
    gpu->leave();
    return status;
}

static mgi_status_t bind(mgi_feed_t *feed, mgi_desk_t *desk, const struct ArrowDeviceArray *batch)
{
    const struct ArrowArray *array = &batch->array;
    mgi_place_t *place = &feed->places[desk->index];
    MGI_TRY(mgi_array_check(feed->schema, array));
    if (array->length == 0)
        return MGI_OK;
    MGI_TRY(check_device(desk, batch));
    for (int64_t i = 0; i < array->n_children; i++) {
        const mgi_column_t *column = &feed->columns[i];
        if (!column->is_used)
            continue;
        MGI_TRY(mgi_array_check_column(feed->schema, array, i, column->type));
        if (array->children[i]->null_count > 0 && !column->may_be_null)
            return mgi_fail(MGI_ERR_INVALID, "column '%s' has NULLs; mark it as nullable",
                            mgi_column_name(column->schema));
    }
    for (uint32_t i = 0; i < feed->layout.stencils.count; i++)
        place->pieces[i] = mgi_stencil_bind(&feed->layout.stencils.items[i], feed->columns, array);
    place->length = (uint64_t)array->length;
    return follow_event(desk, batch);
}

static mgi_status_t pull(mgi_feed_t *feed, int desk)
{
    mgi_place_t *place = &feed->places[desk];
    if (!feed->keeps_batches)
        drop_batches(feed, place);
    MGI_TRY(mgi_list_reserve(&feed->crew->pool, &place->batches, 1));
    struct ArrowDeviceArray *batch = &place->batches.items[place->batches.count];
    *batch = feed->tables ? feed->tables[desk].array : (struct ArrowDeviceArray){0};
    const int code = feed->tables ? 0 : feed->streams[desk].get_next(&feed->streams[desk], batch);
    if (code)
        return stream_failure(&feed->streams[desk], code);
    place->has_ended = feed->tables || !batch->array.release;
    place->batches.count += batch->array.release != NULL;
    return MGI_OK;
}

static mgi_status_t fill_place(mgi_feed_t *feed, mgi_desk_t *desk)
{
    mgi_place_t *place = &feed->places[desk->index];
    while (place->position == place->length) {
        place->position = place->length = 0;
        if (place->next == place->batches.count && !place->has_ended)
            MGI_TRY(pull(feed, desk->index));
        if (place->next == place->batches.count)
            break;
        MGI_TRY(bind(feed, desk, &place->batches.items[place->next++]));
    }
    return MGI_OK;
}

static mgi_status_t fill_places(mgi_feed_t *feed)
{
    feed->most_left = 0;
    MGI_EACH_DESK (desk, feed->crew) {
        const mgi_place_t *place = &feed->places[desk->index];
        MGI_TRY_AT(fill_place(feed, desk), "the %s of endpoint %d", feed->role, desk->endpoint);
        feed->most_left = mgi_greater(feed->most_left, place->length - place->position);
    }
    return mgi_crew_await_streams(feed->crew);
}

mgi_status_t mgi_feed_fill(mgi_feed_t *feed)
{
    MGI_TRY(mgi_crew_agree(feed->crew, fill_places(feed)));
    return mgi_crew_combine(feed->crew, MGI_FUNCTION_MAX, &feed->most_left, 1);
}

void mgi_feed_aim(const mgi_feed_t *feed, mgi_desk_t *desk, uint64_t quota)
{
    const mgi_place_t *place = &feed->places[desk->index];
    const mgi_layout_t *layout = &feed->layout;
    desk->task = (mgi_task_t){.job = {.form = layout->form,
                                      .row_bytes = layout->row_bytes,
                                      .plain_words = layout->plain_words,
                                      .source = MGI_SOURCE_COLUMNS,
                                      .first = place->position,
                                      .count = mgi_lesser(place->length - place->position, quota),
                                      .piece_count = layout->stencils.count},
                              .pieces = place->pieces};
    if (feed->filter != MGI_NONE && place->length)
        desk->task.job.filter =
            mgi_stencil_bind(&(mgi_stencil_t){.column = feed->filter}, feed->columns,
                             &place->batches.items[place->next - 1].array);
}

void mgi_feed_advance(mgi_feed_t *feed, uint64_t quota)
{
    for (mgi_place_t *place = feed->places; place < feed->places + feed->crew->count; place++)
        place->position += mgi_lesser(place->length - place->position, quota);
}

void mgi_feed_rewind(mgi_feed_t *feed)
{
    for (mgi_place_t *place = feed->places; place < feed->places + feed->crew->count; place++)
        place->position = place->length = place->next = 0;
}
