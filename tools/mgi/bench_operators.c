/*
 * `mgi bench groupby` and `join`, on a 64-bit key and a 64-bit value.
 *
 * A key is the hash of a number below `keys`. The first rows have each key once, so the number of
 * groups is known. A checksum, the sum of each value times its key's hash, verifies all groups.
 */
#include "bench.h"

#include "tpch/tables.h"
#include "work/paths.h"
#include "work/print.h"
#include "work/workload.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define ROW_BYTES 16

typedef struct bench {
    const arguments_t *arguments;
    world_t world;
    bool joins;
    uint64_t rows, keys;
    mgi_table_t inputs[MAX_ENDPOINTS], built[MAX_ENDPOINTS];
    uint64_t wanted[2]; /* The expected row count and checksum. */
    mgi_result_stats_t stats;
    json_t *paths; /* Of the last round. */
    bool verified;
} bench_t;

static uint64_t built_value(uint64_t key)
{
    return mgi_hash(~key);
}

static bool make_part(bench_t *bench, int index, bool is_build_side)
{
    static const table_kind_t kind = {"bench", {{"key", KEY}, {"value", KEY}}};
    const world_t *world = &bench->world;
    const double skew = bench->arguments->skew;
    builder_t builder = {.kind = &kind, .wanted = 3};
    bool ok = true;
    for (uint64_t row = (uint64_t)world->first + (uint64_t)index;
         ok && row < (is_build_side ? bench->keys : bench->rows); row += (uint64_t)world->size) {
        const uint64_t random = mgi_hash(row << 1),
                       drawn = skew > 0 ? zipf_key(random, skew) : random;
        const uint64_t key = mgi_hash(row < bench->keys ? row : drawn % bench->keys);
        const uint64_t value = is_build_side ? built_value(key) : mgi_hash(random);
        ok = builder_add(
            &builder, (field_t[MAX_FIELDS]){{.number = (int64_t)key}, {.number = (int64_t)value}});
        bench->wanted[0] += !is_build_side && (bench->joins || row < bench->keys);
        bench->wanted[1] += is_build_side ? 0 : value * mgi_hash(key);
    }
    ok = ok && builder_copy(&builder, world->devices[index],
                            is_build_side ? &bench->built[index] : &bench->inputs[index]);
    builder_free(&builder);
    return ok;
}

/* Adds the table's row count, checksum and count of wrongly joined rows to `found`. */
static bool check_part(const bench_t *bench, const mgi_table_t *part, uint64_t *found)
{
    mgi_table_t copy;
    if (!succeeded(mgi_table_copy(part, MGI_CPU, &copy)))
        return false;
    struct ArrowArray *const *columns = copy.array.array.children;
    const uint64_t *keys = columns[0]->buffers[1], *values = columns[1]->buffers[1];
    for (int64_t row = 0; row < copy.array.array.length; row++) {
        found[0]++;
        found[1] += values[bench->joins ? row : 2 * row] * mgi_hash(keys[row]);
        found[2] += bench->joins &&
                    ((const uint64_t *)columns[2]->buffers[1])[row] != built_value(keys[row]);
    }
    mgi_table_release(&copy);
    return true;
}

static mgi_status_t start(const bench_t *bench, mgi_result_t **result)
{
    static const char *const keys[] = {"key", NULL};
    static const mgi_aggregate_t sum = {MGI_FUNCTION_SUM, "value", "sum"};
    const mgi_input_t input = {sizeof(input), bench->inputs, .keys = keys};
    const mgi_input_t built = {sizeof(built), bench->built, .keys = keys};
    const mgi_op_options_t options = {sizeof(options), .sms = bench->arguments->sms};
    mgi_channel_t *channel = bench->world.channel;
    return bench->joins ? mgi_op_join(channel, MGI_JOIN_INNER, &input, &built, &options, result)
                        : mgi_op_group_by(channel, &input, &sum, 1, &options, result);
}

static bool run_once(bench_t *bench, double *seconds)
{
    mgi_table_t parts[MAX_ENDPOINTS];
    mgi_result_t *result = NULL;
    uint64_t found[3] = {0};
    bool ok = world_sum(&bench->world, NULL, 0);
    double began = seconds_now();
    mgi_status_t status = ok ? start(bench, &result) : MGI_END;
    *seconds = 0;
    while (status == MGI_OK) {
        status = mgi_result_next(result, parts);
        *seconds += seconds_now() - began;
        for (int i = 0; status == MGI_OK && i < bench->world.count; i++) {
            ok = ok && check_part(bench, &parts[i], found);
            mgi_table_release(&parts[i]);
        }
        began = seconds_now();
    }
    ok = ok && succeeded(status == MGI_END ? mgi_result_stats(result, &bench->stats) : status);
    json_decref(bench->paths);
    bench->paths = ok ? paths_of_result(result) : NULL;
    mgi_result_destroy(result);
    ok = ok && world_sum(&bench->world, found, 3) &&
         world_sum(&bench->world, &bench->stats.sent_bytes, 1);
    bench->verified &= found[0] == bench->wanted[0] && found[1] == bench->wanted[1] && !found[2];
    return ok;
}

static bool print(const bench_t *bench, double seconds)
{
    static const char *const strategies[] = {"auto", "shuffle", "broadcast", "pre-aggregate"};
    const world_t *world = &bench->world;
    const char *scenario = bench->arguments->operand,
               *strategy = strategies[bench->stats.strategy % 4];
    const uint64_t rows = bench->rows + (bench->joins ? bench->keys : 0);
    const double rate = (double)rows * ROW_BYTES / seconds / 1e9;
    if (has_option(bench->arguments, OPTION_JSON))
        return print_json(json_pack(
            "{s:s, s:s, s:i, s:i, s:b, s:b, s:I, s:I, s:I, s:s, s:I, s:I, s:f, s:f, s:f, s:I, s:O}",
            "scenario", scenario, "device", world->backend->name, "endpoints", world->size,
            "processes", mgi_group_rank_count(world->group), "shared_gpu", world->shares_a_gpu,
            "verified", bench->verified, "rows", (json_int_t)rows, "bytes",
            (json_int_t)rows * ROW_BYTES, "keys", (json_int_t)bench->keys, "strategy", strategy,
            "hot_keys", (json_int_t)bench->stats.hot_keys, "peak_bytes",
            (json_int_t)bench->stats.peak_bytes, "seconds", seconds, "gb_per_s", rate,
            "remote_gb_per_s", (double)bench->stats.sent_bytes / seconds / 1e9, "emulated",
            (json_int_t)bench_slowdown(), "paths", bench->paths));
    printf("%s: %d %s endpoint%s%s, median of %" PRIu64 "\n  %" PRIu64 " rows with %" PRIu64
           " keys in %.3f ms, by %s\n  %.1f GB/s; an endpoint held up to %.1f MB\n",
           scenario, world->size, world->backend->name, world->size == 1 ? "" : "s",
           world->shares_a_gpu ? " (sharing a GPU)" : "", bench->arguments->repeat, rows,
           bench->keys, seconds * 1e3, strategy, rate, (double)bench->stats.peak_bytes / 1e6);
    bench_print_end(bench->paths, bench->verified);
    return true;
}

static bool measure(bench_t *bench)
{
    const arguments_t *arguments = bench->arguments;
    const uint64_t rows = bench_bytes(arguments, &bench->world) / ROW_BYTES;
    const uint64_t most = bench->joins ? rows / 2 : rows;
    const uint64_t keys = has_option(arguments, OPTION_KEYS) ? arguments->keys : rows / 10 + 1;
    bench->keys = keys < most ? keys : most;
    bench->rows = !bench->keys ? 0 : bench->joins ? rows - bench->keys : rows;
    double *timings = calloc(arguments->repeat + 1, sizeof(double));
    bool ok = timings || print_failure("there is no memory for the timings");
    for (int i = 0; ok && i < bench->world.count; i++)
        ok = make_part(bench, i, false) && (!bench->joins || make_part(bench, i, true));
    ok = ok && world_sum(&bench->world, bench->wanted, 2);
    for (uint64_t round = 0; ok && round <= arguments->repeat; round++) {
        progress_show(arguments->operand, round, arguments->repeat + 1);
        ok = run_once(bench, &timings[round]);
    }
    progress_clear();
    ok = ok && world_concat_json(&bench->world, &bench->paths) &&
         (mgi_group_rank(bench->world.group) != 0 ||
          print(bench, median(timings + 1, arguments->repeat)));
    free(timings);
    return ok;
}

int bench_operator(const arguments_t *arguments)
{
    static bench_t bench = {.stats = MGI_RESULT_STATS_INIT, .verified = true};
    if (arguments->row_bytes != ROW_BYTES ||
        arguments->given & (OPTION_BIT(OPTION_API) | OPTION_BIT(OPTION_BROADCAST) |
                            OPTION_BIT(OPTION_BLOCK_THREADS))) {
        print_note("%s has rows of 16 bytes, and takes no --api, --broadcast or --block-threads",
                   arguments->operand);
        return EXIT_USAGE;
    }
    bench.arguments = arguments;
    bench.joins = strcmp(arguments->operand, "join") == 0;
    const bool ok =
        world_open(&bench.world, (int)arguments->endpoints, arguments->device, SCENARIO_EXCHANGE) &&
        measure(&bench);
    for (int i = 0; i < bench.world.count; i++) {
        mgi_table_release(&bench.inputs[i]);
        mgi_table_release(&bench.built[i]);
    }
    json_decref(bench.paths);
    return world_close(&bench.world) && ok && bench.verified ? EXIT_DONE : EXIT_FAILED;
}
