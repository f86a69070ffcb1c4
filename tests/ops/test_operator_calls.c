/* What operators do for C's callers alone: inputs, options and mistakes that Python cannot give. */
#include "groups.h"

#include <mgi/hash.h>

#include <errno.h>

#define ROWS 1500
#define BATCH_ROWS 500
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct call {
    int which;
    mgi_table_t tables[MAX_ENDPOINTS];
    struct ArrowArrayStream *streams; /* In place of the tables. */
    const char *const *keys, *const *columns;
    mgi_routing_t routing;
    mgi_aggregate_t aggregate;
    mgi_op_options_t options[2];
    bool cancels;
    size_t partitions_of; /* 1 more than the batch whose partitions it asks for. */

    /* For each endpoint, of its output. */
    __int128_t sums[MAX_ENDPOINTS]; /* Of the last column. */
    char columns_made[MAX_ENDPOINTS][64];
} call_t;

static int64_t numbers[MAX_ENDPOINTS][ROWS];

static mgi_status_t take(call_t *call, int endpoint, mgi_table_t *table)
{
    mgi_table_t copy;
    const mgi_status_t status = mgi_table_copy(table, MGI_CPU, &copy);
    mgi_table_release(table);
    if (status != MGI_OK)
        return status;
    const int last = (int)copy.schema.n_children - 1;
    const bool is_wide = copy.schema.children[last]->format[0] == 'd';
    for (int i = 0, at = 0; i <= last; i++)
        at += snprintf(call->columns_made[endpoint] + at, 20, "%s:%s ",
                       copy.schema.children[i]->name, copy.schema.children[i]->format);
    for (int64_t row = 0; row < copy.array.array.length; row++)
        call->sums[endpoint] += is_wide ? ((const __int128_t *)values_of(&copy, last))[row]
                                        : ((const int64_t *)values_of(&copy, last))[row];
    mgi_table_release(&copy);
    return MGI_OK;
}

static mgi_status_t start(call_t *call, int rank, mgi_result_t **result)
{
    mgi_channel_t *channel = world.channels[rank];
    mgi_input_t input = {sizeof(input), .keys = call->keys, .columns = call->columns};
    if (call->streams)
        input.host_streams = call->streams + world.firsts[rank];
    else
        input.tables = call->tables + world.firsts[rank];
    mgi_op_options_t *options = &call->options[rank];
    mgi_routing_t routing = call->routing;
    options->struct_size = sizeof(*options);
    routing.struct_size = sizeof(routing);
    if (call->which == SHUFFLE)
        return mgi_op_shuffle(channel, &input, &routing, options, result);
    if (call->which == GROUP_BY)
        return mgi_op_group_by(channel, &input, &call->aggregate, 1, options, result);
    mgi_input_t build = input;
    build.host_streams = call->streams ? input.host_streams + MAX_ENDPOINTS : NULL;
    return mgi_op_join(channel, MGI_JOIN_FULL, &input, &build, options, result);
}

static mgi_status_t run(int rank, void *context)
{
    call_t *call = context;
    mgi_result_t *result = NULL;
    mgi_table_t parts[MAX_ENDPOINTS];
    mgi_partitions_t partitions = MGI_PARTITIONS_INIT;
    mgi_status_t status = start(call, rank, &result);
    if (status == MGI_OK && call->cancels && rank == world.ranks - 1)
        status = mgi_result_cancel(result);
    while (status == MGI_OK && (status = mgi_result_next(result, parts)) == MGI_OK) {
        for (int i = 0; status == MGI_OK && i < endpoints_of(rank); i++)
            status = take(call, world.firsts[rank] + i, &parts[i]);
        if (call->partitions_of)
            status = mgi_result_partitions(result, call->partitions_of - 1, &partitions);
    }
    mgi_result_destroy(result);
    return status;
}

/* Each endpoint gets its row of `numbers`, in that format, unless it has a table already. */
static void run_all(call_t *call, const char *format, mgi_status_t wanted, const char *words)
{
    for (int i = 0; i < world.size; i++) {
        if (!call->tables[i].schema.release)
            call->tables[i] = table_on(world.devices[i], format, numbers[i], ROWS);
    }
    on_world(run, call, wanted, words);
    for (int i = 0; i < world.size; i++)
        mgi_table_release(&call->tables[i]);
}

static void assert_gives(call_t call, const char *format, const char *columns)
{
    __int128_t surplus = 0;
    run_all(&call, format, MGI_END, NULL);
    for (int i = 0; i < world.size; i++) {
        assert_string_equal(call.columns_made[i], columns);
        surplus += call.sums[i];
        for (int row = 0; row < ROWS; row++)
            surplus -= *format == 'L' ? (__int128_t)(uint64_t)numbers[i][row] : numbers[i][row];
    }
    assert_true(surplus == 0);
}

static void assert_refused(call_t call, const char *words)
{
    run_all(&call, "l", MGI_ERR_INVALID, words);
}

TEST(a_sum_of_integers_is_an_exact_decimal)
{
    for (int round = 0; round < 8; round++) {
        const uint64_t strategy = round & 1 ? MGI_STRATEGY_SHUFFLE : MGI_STRATEGY_PRE_AGGREGATE;
        assert_gives((call_t){GROUP_BY, .keys = round & 2 ? NAMES("key") : NULL,
                              .aggregate = {MGI_FUNCTION_SUM, "key", "sum"},
                              .options = {{.strategy = strategy}, {.strategy = strategy}}},
                     round & 4 ? "L" : "l",
                     round & 2 ? round & 4 ? "key:L sum:d:38,0 " : "key:l sum:d:38,0 "
                               : "sum:d:38,0 ");
    }
}

TEST(a_decimal_sum_of_over_38_digits_is_invalid)
{
    const __int128_t root = (__int128_t)10000000000000000000U, most[] = {root * root - 1, 1};
    call_t call = {GROUP_BY, .aggregate = {MGI_FUNCTION_SUM, "key", "sum"}};
    for (int i = 0; i < world.size; i++)
        call.tables[i] = table_on(world.devices[i], "d:38,0", most, i ? 0 : 2);
    assert_refused(call, "column 'sum' has over 38 digits");
}

TEST(a_join_repeats_names_unless_it_has_a_suffix_or_merges_keys)
{
    const char *const *keys = NAMES("key");
    assert_gives((call_t){JOIN, .keys = keys}, "l", "key:l key:l ");
    assert_gives((call_t){JOIN, .keys = keys, .options = {{.suffix = ""}}}, "l", "key:l key:l ");
    assert_gives((call_t){JOIN, .keys = keys, .options = {{.suffix = "%s"}, {.suffix = "%s"}}}, "l",
                 "key:l key%s:l ");
    assert_gives((call_t){JOIN, .keys = keys, .options = {{.merge_keys = 1}, {.merge_keys = 2}}},
                 "l", "key:l ");
    if (world.ranks == 1)
        return;
    assert_refused((call_t){JOIN, .keys = keys, .options = {{.merge_keys = 1}}}, "different");
    assert_refused((call_t){JOIN, .keys = keys, .options = {{.suffix = "a"}, {.suffix = "b"}}},
                   "different");
}

/* ---- Plain streams ------------------------------------------------------------------------- */

typedef struct source {
    const int64_t *keys;
    int given, live, error; /* The error comes after the first batch. */
    lent_t lent[ROWS / BATCH_ROWS + 1];
} source_t;

static void release_batch(struct ArrowArray *array)
{
    ((source_t *)array->private_data)->live--;
    array->release = NULL;
}

static void release_schema(struct ArrowSchema *schema)
{
    ((source_t *)schema->private_data)->live--;
    schema->release = NULL;
}

static int get_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out)
{
    source_t *source = stream->private_data;
    *out = lend(&source->lent[ROWS / BATCH_ROWS], 0, NULL, NULL, NULL).schema;
    out->release = release_schema;
    out->private_data = source;
    source->live++;
    return 0;
}

static int get_next(struct ArrowArrayStream *stream, struct ArrowArray *out)
{
    source_t *source = stream->private_data;
    const ptrdiff_t at = source->given;
    out->release = NULL;
    if (at == ROWS / BATCH_ROWS || (at && source->error))
        return source->error;
    *out =
        lend(&source->lent[at], BATCH_ROWS, source->keys + at * BATCH_ROWS, NULL, NULL).array.array;
    out->release = release_batch;
    out->private_data = source;
    source->given++;
    source->live++;
    return 0;
}

static void keep_stream(struct ArrowArrayStream *stream __attribute__((unused))) {}

TEST(plain_streams_serve_any_endpoint_and_their_errors_reach_every_rank)
{
    static const int errors[] = {0, EIO, ECANCELED};
    static const char *const columns[] = {"key:l ", "key:l sum:l ", "key:l key:l "};
    for (int round = 0; round < 3 * OPERATOR_COUNT; round++) {
        source_t sources[2 * MAX_ENDPOINTS];
        struct ArrowArrayStream streams[2 * MAX_ENDPOINTS];
        for (int i = 0; i < 2 * MAX_ENDPOINTS; i++) {
            sources[i] = (source_t){.keys = numbers[i % MAX_ENDPOINTS]};
            streams[i] =
                (struct ArrowArrayStream){get_schema, get_next, NULL, keep_stream, &sources[i]};
        }
        const int error = sources[world.size - 1].error = errors[round % 3];
        call_t call = {round / 3, .streams = streams, NAMES("key"),
                       .aggregate = {MGI_FUNCTION_SUM_INT64, "key", "sum"}};
        if (error)
            run_all(&call, "l", error == EIO ? MGI_ERR_ENDPOINT : MGI_ERR_CANCELLED,
                    "its stream failed with error");
        else
            assert_gives(call, "l", columns[call.which]);
        for (int i = 0; i < 2 * MAX_ENDPOINTS; i++)
            assert_int_equal(sources[i].live, 0);
    }
}

/* ---- Mistakes ------------------------------------------------------------------------------ */

TEST(bad_arguments_name_their_cause_and_leave_the_channel_usable)
{
    const char *const *keys = NAMES("key");
    assert_refused((call_t){.keys = NAMES("z")}, "no column 'z'; it has 'key'");
    assert_refused((call_t){.routing = {.by = MGI_ROUTE_ENDPOINT, .endpoint = 77}},
                   "no endpoint 77");
    assert_refused((call_t){.routing.by = MGI_ROUTE_RANGE}, "needs keys");
    assert_refused((call_t){.which = JOIN}, "at least one");
    assert_refused((call_t){.partitions_of = 100}, "the index of one");
    assert_refused((call_t){JOIN, .keys = keys, .partitions_of = 1}, "shuffle");
    const mgi_aggregate_t many[MGI_MAX_AGGREGATES + 1] = {0};
    mgi_result_t *result = NULL;
    if (world.ranks == 1) {
        lent_t lent;
        const mgi_table_t one = lend(&lent, 1, *numbers, NULL, NULL),
                          tables[] = {one, one, one, one};
        const mgi_input_t input = {sizeof(input), .tables = tables};
        assert_error(mgi_op_group_by(*world.channels, &input, many, COUNT_OF(many), NULL, &result),
                     MGI_ERR_INVALID, "256");
    }
    run_all(&(call_t){.cancels = true}, "l", MGI_ERR_CANCELLED, "cancelled");
    assert_gives((call_t){.keys = keys}, "l", "key:l ");
}

TEST(a_repeated_name_or_an_array_on_another_device_is_refused)
{
    lent_t lent[2];
    call_t twice = {.keys = NAMES("key")}, elsewhere = {0};
    for (int i = 0; i < world.size; i++) {
        twice.tables[i] = lend(&lent[0], 1, *numbers, (const int32_t[]){0, 0}, "");
        lent[0].schemas[1] = lent[0].schemas[0];
        lent[0].arrays[1] = lent[0].arrays[0];
        elsewhere.tables[i] = lend(&lent[1], 1, *numbers, NULL, NULL);
        elsewhere.tables[i].array.device_type = ARROW_DEVICE_CUDA;
        elsewhere.tables[i].array.device_id = world.devices[i] + 1;
    }
    assert_refused(twice, "2 columns named 'key'");
    assert_refused(elsewhere, "move it with mgi_table_copy");
}

TEST(a_concat_refuses_no_tables_and_unlike_ones)
{
    mgi_table_t out = {0}, tables[] = {table_on(*world.devices, "l", *numbers, ROWS),
                                       table_on(*world.devices, "L", *numbers, ROWS)};
    assert_error(mgi_table_concat(NULL, 1, &out), MGI_ERR_INVALID, "at least one table");
    assert_error(mgi_table_concat(tables, 0, &out), MGI_ERR_INVALID, "at least one table");
    assert_error(mgi_table_concat(tables, 1, NULL), MGI_ERR_INVALID, "a result");
    assert_error(mgi_table_concat(tables, 2, &out), MGI_ERR_INVALID, "table 1");
    assert_error_has("its columns differ");
    mgi_table_release(&tables[1]);
    assert_error(mgi_table_concat(tables, 2, &out), MGI_ERR_INVALID, "table 1");
    tables[1] = tables[0];
    tables[1].array.device_type = ARROW_DEVICE_CUDA;
    tables[1].array.device_id = *world.devices + 1;
    assert_error(mgi_table_concat(tables, 2, &out), MGI_ERR_INVALID, "move it with mgi_table_copy");
    assert_null(out.array.array.release);
    mgi_table_release(tables);
}

int main(int argc, char **argv)
{
    for (uint64_t i = 0; i < (uint64_t)MAX_ENDPOINTS * ROWS; i++)
        numbers[i / ROWS][i % ROWS] = (int64_t)mgi_hash_more(0, i);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sum_of_integers_is_an_exact_decimal),
        cmocka_unit_test(a_decimal_sum_of_over_38_digits_is_invalid),
        cmocka_unit_test(a_join_repeats_names_unless_it_has_a_suffix_or_merges_keys),
        cmocka_unit_test(plain_streams_serve_any_endpoint_and_their_errors_reach_every_rank),
        cmocka_unit_test(bad_arguments_name_their_cause_and_leave_the_channel_usable),
        cmocka_unit_test(a_repeated_name_or_an_array_on_another_device_is_refused),
        cmocka_unit_test(a_concat_refuses_no_tables_and_unlike_ones),
    };
    return run_on_worlds(tests, COUNT_OF(tests), argc, argv);
}
