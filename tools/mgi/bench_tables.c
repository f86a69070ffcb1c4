/*
 * `mgi bench tables` and `spill`: a shuffle, a group-by and a join run at once on one channel. The
 * table has a string key, and a value that is NULL in one row of 20.
 *
 * The first rows have each key once, so the number of groups is known. In every operator's output,
 * the sum of each value times the hash of its key is that of the input.
 */
#include "bench.h"

#include "base/numbers.h"
#include "work/print.h"
#include "work/workload.h"

#include <mgi/ops.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MIN_KEY_BYTES 8
#define MAX_KEY_BYTES 40
#define ROW_BYTES 36 /* On average, with the key's offset. */
#define MIN_BUDGET_BYTES (UINT64_C(1) << 20)

enum { SHUFFLE, GROUP_BY, JOIN, OPERATOR_COUNT };
enum { ROWS, SUM, NULLS, WRONG_ROWS, CHECK_COUNT };

typedef struct bench {
    const arguments_t *arguments;
    world_t world;
    uint64_t rows, keys, budget_bytes;
    mgi_table_t inputs[MAX_ENDPOINTS], builds[MAX_ENDPOINTS];
    uint64_t wanted[CHECK_COUNT];
    uint64_t spilled_bytes; /* In the last round. */
    bool verified;
} bench_t;

/* ---- The tables ---------------------------------------------------------------------------- */

typedef struct columns {
    int64_t rows;
    int32_t *offsets;
    char *text;
    int64_t *values;
    uint8_t *validity;
} columns_t;

static uint64_t hash_text(const char *text, size_t bytes)
{
    uint64_t hash = bytes;
    for (size_t i = 0; i < bytes; i++)
        hash = hash * 131 + (unsigned char)text[i];
    return mgi_hash(hash);
}

/* Eight hexadecimal digits tell keys apart, and more follow to vary their lengths. */
static size_t write_key(uint64_t key, char *text)
{
    const uint64_t hash = mgi_hash(key);
    const size_t bytes = MIN_KEY_BYTES + hash % (MAX_KEY_BYTES - MIN_KEY_BYTES + 1);
    for (size_t i = 0; i < bytes; i++)
        text[i] = "0123456789abcdef"[(i < MIN_KEY_BYTES ? key : hash) >> i % 16 * 4 & 15];
    return bytes;
}

static void add_row(bench_t *bench, columns_t *columns, uint64_t row, bool is_build_side)
{
    const double skew = bench->arguments->skew;
    const uint64_t random = mgi_hash(row << 1), drawn = skew > 0 ? zipf_key(random, skew) : random;
    const int64_t at = columns->rows++;
    char *text = columns->text + columns->offsets[at];
    const size_t bytes = write_key(row < bench->keys ? row : drawn % bench->keys, text);
    const uint64_t hash = hash_text(text, bytes), value = mgi_hash(random) >> 40;
    const bool is_valid = is_build_side || value % 20 != 0;
    columns->offsets[at + 1] = columns->offsets[at] + (int32_t)bytes;
    columns->values[at] = (int64_t)(is_build_side ? hash : value);
    columns->validity[at / 8] |= (uint8_t)(is_valid << at % 8);
    if (is_build_side)
        return;
    bench->wanted[SUM] += is_valid ? value * hash : 0;
    bench->wanted[NULLS] += !is_valid;
}

static void keep_schema(struct ArrowSchema *schema __attribute__((unused))) {}
static void keep_array(struct ArrowArray *array __attribute__((unused))) {}

static bool copy_to_device(const columns_t *columns, const char *value_name, int device,
                           mgi_table_t *out)
{
    const int64_t rows = columns->rows;
    struct ArrowSchema key_type = {.format = "u", .name = "key"};
    struct ArrowSchema value_type = {"l", value_name, .flags = ARROW_FLAG_NULLABLE};
    struct ArrowArray keys = {rows, .n_buffers = 3,
                              .buffers = (const void *[]){NULL, columns->offsets, columns->text}};
    struct ArrowArray values = {rows, -1, .n_buffers = 2,
                                .buffers = (const void *[]){columns->validity, columns->values}};
    const mgi_table_t table = {
        {.format = "+s",
         .n_children = 2,
         .children = (struct ArrowSchema *[]){&key_type, &value_type},
         .release = keep_schema},
        {{rows, .n_children = 2, .children = (struct ArrowArray *[]){&keys, &values},
          .release = keep_array},
         .device_type = ARROW_DEVICE_CPU}};
    return succeeded(mgi_table_copy(&table, device, out));
}

static bool make_part(bench_t *bench, int index, bool is_build_side)
{
    const world_t *world = &bench->world;
    const uint64_t rows = is_build_side ? bench->keys : bench->rows;
    const size_t room = rows / (uint64_t)world->size + 1;
    columns_t columns = {0, calloc(room + 1, sizeof(int32_t)), malloc(room * MAX_KEY_BYTES),
                         malloc(room * sizeof(int64_t)), calloc(room / 8 + 1, 1)};
    bool ok = (columns.offsets && columns.text && columns.values && columns.validity) ||
              print_failure("there is no memory for the table; lower --bytes");
    for (uint64_t row = (uint64_t)world->first + (uint64_t)index; ok && row < rows;
         row += (uint64_t)world->size)
        add_row(bench, &columns, row, is_build_side);
    ok = ok && copy_to_device(&columns, is_build_side ? "hash" : "value", world->devices[index],
                              is_build_side ? &bench->builds[index] : &bench->inputs[index]);
    free(columns.offsets);
    free(columns.text);
    free(columns.values);
    free(columns.validity);
    return ok;
}

static bool check_part(int which, const mgi_table_t *part, uint64_t *found)
{
    mgi_table_t copy;
    if (!succeeded(mgi_table_copy(part, MGI_CPU, &copy)))
        return false;
    struct ArrowArray *const *columns = copy.array.array.children;
    const int32_t *offsets = columns[0]->buffers[1];
    const char *text = columns[0]->buffers[2];
    const uint8_t *validity = columns[1]->buffers[0];
    const uint64_t *values = columns[1]->buffers[1];
    for (int64_t row = 0; row < copy.array.array.length; row++) {
        const uint64_t hash =
            hash_text(text + offsets[row], (size_t)(offsets[row + 1] - offsets[row]));
        const bool is_valid = !validity || (validity[row / 8] >> row % 8 & 1);
        found[ROWS]++;
        found[SUM] += is_valid ? values[row] * hash : 0;
        found[NULLS] += !is_valid;
        found[WRONG_ROWS] +=
            which == JOIN && ((const uint64_t *)columns[2]->buffers[1])[row] != hash;
    }
    mgi_table_release(&copy);
    return true;
}

/* ---- Running ------------------------------------------------------------------------------- */

static mgi_status_t start(const bench_t *bench, int which, mgi_result_t **result)
{
    static const char *const keys[] = {"key", NULL};
    static const mgi_aggregate_t sum = {MGI_FUNCTION_SUM_INT64, "value", "sum"};
    const mgi_input_t input = {sizeof(input), bench->inputs, .keys = keys};
    const mgi_input_t build = {sizeof(build), bench->builds, .keys = keys};
    const mgi_op_options_t options = {sizeof(options), .sms = bench->arguments->sms,
                                      .budget_bytes = bench->budget_bytes,
                                      .id = (uint64_t)which + 1};
    mgi_channel_t *channel = bench->world.channel;
    return which == SHUFFLE ? mgi_op_shuffle(channel, &input, NULL, &options, result)
           : which == GROUP_BY
               ? mgi_op_group_by(channel, &input, &sum, 1, &options, result)
               : mgi_op_join(channel, MGI_JOIN_INNER, &input, &build, &options, result);
}

static bool take_output(bench_t *bench, int which, mgi_result_t *result, uint64_t *found)
{
    mgi_table_t parts[MAX_ENDPOINTS];
    mgi_result_stats_t stats = MGI_RESULT_STATS_INIT;
    mgi_status_t status = MGI_END;
    bool ok = true;
    while (ok && (status = mgi_result_next(result, parts)) == MGI_OK) {
        for (int i = 0; i < bench->world.count; i++) {
            ok = ok && check_part(which, &parts[i], found);
            mgi_table_release(&parts[i]);
        }
    }
    ok = ok && succeeded(status == MGI_END ? mgi_result_stats(result, &stats) : status);
    bench->spilled_bytes += stats.spilled_bytes;
    return ok;
}

static bool is_right(const bench_t *bench, int which, const uint64_t *found)
{
    return found[SUM] == bench->wanted[SUM] && !found[WRONG_ROWS] &&
           (which == GROUP_BY ? found[ROWS] == bench->keys
                              : found[ROWS] == bench->rows && found[NULLS] == bench->wanted[NULLS]);
}

/* The operators go on while an output is checked, so the time includes checking. */
static bool run_once(bench_t *bench, double *seconds)
{
    mgi_result_t *results[OPERATOR_COUNT] = {NULL};
    uint64_t found[OPERATOR_COUNT][CHECK_COUNT] = {{0}};
    bool ok = world_sum(&bench->world, NULL, 0);
    const double began = seconds_now();
    bench->spilled_bytes = 0;
    for (int which = 0; ok && which < OPERATOR_COUNT; which++)
        ok = succeeded(start(bench, which, &results[which]));
    for (int which = 0; ok && which < OPERATOR_COUNT; which++)
        ok = take_output(bench, which, results[which], found[which]);
    *seconds = seconds_now() - began;
    for (int which = 0; which < OPERATOR_COUNT; which++)
        mgi_result_destroy(results[which]);
    for (int which = 0; ok && which < OPERATOR_COUNT; which++) {
        ok = world_sum(&bench->world, found[which], CHECK_COUNT);
        bench->verified &= is_right(bench, which, found[which]);
    }
    return ok && world_sum(&bench->world, &bench->spilled_bytes, 1);
}

static bool print(const bench_t *bench, double seconds)
{
    const world_t *world = &bench->world;
    const char *scenario = bench->arguments->operand;
    const uint64_t bytes = (OPERATOR_COUNT * bench->rows + bench->keys) * ROW_BYTES;
    const double rate = (double)bytes / seconds / 1e9;
    if (has_option(bench->arguments, OPTION_JSON))
        return print_json(json_pack(
            "{s:s, s:s, s:i, s:i, s:b, s:b, s:I, s:I, s:I, s:I, s:f, s:f, s:I}", "scenario",
            scenario, "device", world->backend->name, "endpoints", world->size, "processes",
            mgi_group_rank_count(world->group), "shared_gpu", world->shares_a_gpu, "verified",
            bench->verified, "rows", (json_int_t)bench->rows, "keys", (json_int_t)bench->keys,
            "bytes", (json_int_t)bytes, "spilled_bytes", (json_int_t)bench->spilled_bytes,
            "seconds", seconds, "gb_per_s", rate, "emulated", (json_int_t)bench_slowdown()));
    printf("%s: %d %s endpoint%s%s, median of %" PRIu64 "\n  %" PRIu64 " rows with %" PRIu64
           " keys shuffled, grouped, joined and checked in %.3f ms\n  %.3f GB/s; %.1f MB spilled\n",
           scenario, world->size, world->backend->name, world->size == 1 ? "" : "s",
           world->shares_a_gpu ? " (sharing a GPU)" : "", bench->arguments->repeat, bench->rows,
           bench->keys, seconds * 1e3, rate, (double)bench->spilled_bytes / 1e6);
    bench_print_end(NULL, bench->verified);
    return true;
}

static bool choose_sizes(bench_t *bench)
{
    const arguments_t *arguments = bench->arguments;
    const uint64_t bytes = bench_bytes(arguments, &bench->world);
    const uint64_t endpoints = (uint64_t)bench->world.size;
    const bool spills = strcmp(arguments->operand, "spill") == 0;
    bench->rows = bytes / ROW_BYTES;
    bench->keys = mgi_min(bench->rows, has_option(arguments, OPTION_KEYS) ? arguments->keys
                                                                          : bench->rows / 10 + 1);
    bench->budget_bytes = spills ? mgi_max(bytes / endpoints / 4, MIN_BUDGET_BYTES) : 0;
    return (bench->rows / endpoints < INT32_MAX / MAX_KEY_BYTES && bench->keys <= UINT32_MAX) ||
           print_failure("an endpoint's keys would not fit one Arrow string column; lower --bytes");
}

static bool measure(bench_t *bench)
{
    const arguments_t *arguments = bench->arguments;
    double *timings = calloc(arguments->repeat + 1, sizeof(double));
    bool ok =
        (timings || print_failure("there is no memory for the timings")) && choose_sizes(bench);
    for (int i = 0; ok && i < bench->world.count; i++)
        ok = make_part(bench, i, false) && make_part(bench, i, true);
    ok = ok && world_sum(&bench->world, bench->wanted, CHECK_COUNT);
    for (uint64_t round = 0; ok && round <= arguments->repeat; round++) {
        progress_show(arguments->operand, round, arguments->repeat + 1);
        ok = run_once(bench, &timings[round]);
    }
    progress_clear();
    ok = ok && (mgi_group_rank(bench->world.group) != 0 ||
                print(bench, median(timings + 1, arguments->repeat)));
    free(timings);
    return ok;
}

int bench_tables(const arguments_t *arguments)
{
    static bench_t bench = {.verified = true};
    if (arguments->given & (OPTION_BIT(OPTION_ROW_BYTES) | OPTION_BIT(OPTION_API) |
                            OPTION_BIT(OPTION_BROADCAST) | OPTION_BIT(OPTION_BLOCK_THREADS))) {
        print_note("%s takes no --row-bytes, --api, --broadcast or --block-threads",
                   arguments->operand);
        return EXIT_USAGE;
    }
    bench.arguments = arguments;
    const bool ok =
        world_open(&bench.world, (int)arguments->endpoints, arguments->device, SCENARIO_EXCHANGE) &&
        measure(&bench);
    for (int i = 0; i < bench.world.count; i++) {
        mgi_table_release(&bench.inputs[i]);
        mgi_table_release(&bench.builds[i]);
    }
    return world_close(&bench.world) && ok && bench.verified ? EXIT_DONE : EXIT_FAILED;
}
