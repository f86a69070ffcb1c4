#include "frame.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_SUMS 4
#define MOST_BEST 32
#define SAMPLE_ROWS 8192

/* The column that compute() adds to one part of a frame, and the structs that describe it. */
typedef struct addition {
    struct ArrowSchema schema, *schemas[MOST_FRAME_COLUMNS];
    struct ArrowArray array, *arrays[MOST_FRAME_COLUMNS];
    const void *buffers[2];
} addition_t;

static const struct {
    const char *name, *format, *columns;
} expressions[] = {
#define FILTER(name, columns, expression) {#name, "b", #columns},
#define COLUMN(name, format, columns, expression) {#name, format, #columns},
#include "expressions.h"
};

static const frame_t *fail(query_t *query, const char *why)
{
    if (!query->error[0])
        snprintf(query->error, sizeof(query->error), "%s", why);
    return NULL;
}

static frame_t *new_frame(query_t *query)
{
    frame_t *frame = query->error[0] ? NULL : calloc(1, sizeof(*frame));
    if (!frame) {
        fail(query, "there is no host memory for a frame");
        return NULL;
    }
    frame->older = query->newest;
    return query->newest = frame;
}

void query_end(query_t *query)
{
    while (query->newest) {
        frame_t *frame = query->newest;
        for (int i = 0; i < query->part_count; i++) {
            if (!frame->additions)
                mgi_table_release(&frame->parts[i]);
            else if (frame->additions[i].buffers[1])
                query->computer->release(query->devices[i], (void *)frame->additions[i].buffers[1]);
        }
        query->newest = frame->older;
        free(frame->additions);
        free(frame);
    }
}

/* ---- Expressions --------------------------------------------------------------------------- */

static int64_t column_named(const mgi_table_t *table, const char *name, size_t length)
{
    int64_t column = table->schema.n_children - 1;
    while (column >= 0 && (strlen(table->schema.children[column]->name) != length ||
                           memcmp(table->schema.children[column]->name, name, length) != 0))
        column--;
    return column;
}

/* `names` is a stringified macro argument: "(one, two)". No table here is a slice. */
static bool look_at(const mgi_table_t *table, const char *names, view_t *view)
{
    view->rows = (uint64_t)table->array.array.length;
    for (int i = 0; *names != ')' && i < MOST_VIEW_COLUMNS; i++) {
        names += strspn(names, "(, ");
        const int64_t column = column_named(table, names, strcspn(names, ",)"));
        if (column < 0)
            return false;
        const struct ArrowArray *array = table->array.array.children[column];
        view->values[i] = array->buffers[1];
        view->texts[i] = array->n_buffers > 2 ? array->buffers[2] : NULL;
        names += strcspn(names, ",)");
    }
    return *names == ')';
}

static void add_column(mgi_table_t *table, addition_t *addition, expression_t expression)
{
    const size_t count = (size_t)table->schema.n_children;
    addition->schema = (struct ArrowSchema){.format = expressions[expression].format,
                                            .name = expressions[expression].name};
    addition->array = (struct ArrowArray){
        .length = table->array.array.length, .n_buffers = 2, .buffers = addition->buffers};
    for (size_t i = 0; i <= count; i++) {
        addition->schemas[i] = i < count ? table->schema.children[i] : &addition->schema;
        addition->arrays[i] = i < count ? table->array.array.children[i] : &addition->array;
    }
    table->schema.children = addition->schemas;
    table->array.array.children = addition->arrays;
    table->array.array.n_children = ++table->schema.n_children;
}

const frame_t *compute(query_t *query, const frame_t *from, expression_t expression,
                       __int128_t limit)
{
    frame_t *frame = new_frame(query);
    if (!frame || !(frame->additions = calloc((size_t)query->part_count, sizeof(addition_t))))
        return fail(query, "there is no host memory for a frame");
    const bool is_filter = strcmp(expressions[expression].format, "b") == 0;
    frame->filter = is_filter ? expressions[expression].name : from->filter;
    for (int i = 0; i < query->part_count; i++) {
        view_t view = {.limit = limit};
        frame->parts[i] = from->parts[i];
        if (!look_at(&from->parts[i], expressions[expression].columns, &view) ||
            from->parts[i].schema.n_children == MOST_FRAME_COLUMNS || (is_filter && from->filter))
            return fail(query, "an expression does not fit its frame");
        frame->additions[i].buffers[1] = view.out = query->computer->allocate(
            query->devices[i], (is_filter ? view.rows / 8 : view.rows * 8) + 8);
        if (!view.out || !query->computer->run(query->devices[i], expression, &view))
            return fail(query, "a column could not be computed; is the device's memory full?");
        add_column(&frame->parts[i], &frame->additions[i], expression);
    }
    return frame;
}

/* ---- MGI's operators ----------------------------------------------------------------------- */

static mgi_input_t input_of(side_t side)
{
    mgi_input_t input = MGI_INPUT_INIT;
    input.tables = side.frame->parts;
    input.keys = side.keys;
    input.columns = side.columns;
    input.filter = side.frame->filter;
    return input;
}

/* With no budget, a result is one batch unless memory is short. */
static const frame_t *take(query_t *query, frame_t *frame, mgi_status_t status,
                           mgi_result_t *result)
{
    mgi_table_t more[MAX_PARTS];
    if (status == MGI_OK)
        status = mgi_result_next(result, frame->parts);
    if (status == MGI_OK)
        status = mgi_result_next(result, more);
    if (status != MGI_END)
        fail(query, status < 0 ? mgi_last_error()
                               : "a step's rows do not fit in one batch; use more endpoints");
    for (int i = 0; status == MGI_OK && i < query->part_count; i++)
        mgi_table_release(&more[i]);
    mgi_result_destroy(result);
    return status == MGI_END ? frame : NULL;
}

const frame_t *join(query_t *query, mgi_join_kind_t kind, side_t probe, side_t build)
{
    frame_t *frame = new_frame(query);
    if (!frame)
        return NULL;
    const mgi_input_t probed = input_of(probe), built = input_of(build);
    mgi_result_t *result = NULL;
    const mgi_status_t status = mgi_op_join(query->channel, kind, &probed, &built, NULL, &result);
    return take(query, frame, status, result);
}

const frame_t *sum_by(query_t *query, const frame_t *from, const char *const *keys,
                      const char *const *sums)
{
    frame_t *frame = new_frame(query);
    if (!frame)
        return NULL;
    mgi_aggregate_t aggregates[MOST_SUMS];
    size_t count = 0;
    for (; count < MOST_SUMS && sums[2 * count]; count++)
        aggregates[count] =
            (mgi_aggregate_t){MGI_FUNCTION_SUM, sums[2 * count], sums[2 * count + 1]};
    const mgi_input_t input = input_of((side_t){from, keys, NULL});
    mgi_result_t *result = NULL;
    const mgi_status_t status =
        mgi_op_group_by(query->channel, &input, aggregates, count, NULL, &result);
    return take(query, frame, status, result);
}

const frame_t *collect(query_t *query, const frame_t *from, const char *const *columns)
{
    frame_t *frame = new_frame(query);
    if (!frame)
        return NULL;
    const mgi_input_t input = input_of((side_t){from, NULL, columns});
    mgi_routing_t routing = MGI_ROUTING_INIT;
    routing.by = MGI_ROUTE_ENDPOINT;
    mgi_result_t *result = NULL;
    const mgi_status_t status = mgi_op_shuffle(query->channel, &input, &routing, NULL, &result);
    if (!take(query, frame, status, result))
        return NULL;
    mgi_table_t on_device = frame->parts[0];
    if (mgi_table_copy(&on_device, MGI_CPU, &frame->parts[0]) != MGI_OK)
        return fail(query, mgi_last_error());
    mgi_table_release(&on_device);
    return frame;
}

/* ---- The best rows ------------------------------------------------------------------------- */

/* `top` holds the `count` highest values so far, in descending order. */
static void note_highest(__int128_t *top, size_t count, const __int128_t *values, size_t rows)
{
    for (size_t row = 0; row < rows; row++) {
        size_t at = count;
        for (; at > 0 && values[row] > top[at - 1]; at--)
            top[at] = top[at - 1];
        top[at] = values[row];
    }
}

/* The top values of a sample are a lower bound for the true top values, so a sample is enough. */
static bool note_part(const mgi_table_t *part, __int128_t *top, size_t count)
{
    const int64_t column = column_named(part, "revenue", strlen("revenue"));
    mgi_table_t alone = *part, copy;
    if (alone.array.array.length > SAMPLE_ROWS)
        alone.array.array.length = SAMPLE_ROWS;
    alone.schema.children += column;
    alone.array.array.children += column;
    alone.schema.n_children = alone.array.array.n_children = 1;
    if (column < 0 || mgi_table_copy(&alone, MGI_CPU, &copy) != MGI_OK)
        return false;
    note_highest(top, count, copy.array.array.children[0]->buffers[1],
                 (size_t)copy.array.array.length);
    mgi_table_release(&copy);
    return true;
}

const frame_t *best(query_t *query, const frame_t *frame, size_t count)
{
    const size_t ranks = (size_t)mgi_group_rank_count(query->group);
    __int128_t own[MOST_BEST + 1], top[MOST_BEST + 1];
    if (!frame || count - 1 >= MOST_BEST)
        return fail(query, "best() keeps 1 to 32 rows");
    for (size_t i = 0; i <= count; i++)
        own[i] = top[i] = (__int128_t)((__uint128_t)1 << 127);
    for (int i = 0; i < query->part_count; i++) {
        if (!note_part(&frame->parts[i], own, count))
            return fail(query, mgi_last_error());
    }
    __int128_t *all = calloc(ranks * count, sizeof(*all));
    const bool ok =
        all && mgi_group_all_gather(query->group, own, count * sizeof(*own), all, 0) == MGI_OK;
    if (ok)
        note_highest(top, count, all, ranks * count);
    free(all);
    return ok ? compute(query, frame, EXPRESSION(reaches_limit), top[count - 1])
              : fail(query, mgi_last_error());
}
