/* `mgi bench`: the scenarios that exchange rows, and the dispatch to all others. */
#include "bench.h"

#include "work/paths.h"
#include "work/print.h"
#include "work/workload.h"

#include <mgi/active.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_STAGES 3
#define SEED 2

/* One workload of a scenario. A round runs each stage once, all on one channel. */
typedef struct stage {
    uint32_t row_bytes;
    uint64_t bytes;
    workload_t workload;
    outcome_t outcome; /* Of the latest round. */
    double *timings;
    double seconds; /* The median of `timings`. */
} stage_t;

typedef struct bench {
    const arguments_t *arguments;
    world_t world;
    stage_t stages[MAX_STAGES];
    size_t stage_count;
    bool verified;
    routing_t routing;
    double slowest_seconds;
    uint64_t resent_bytes; /* In all rounds. */
    json_t *paths;         /* Of the last round. */
} bench_t;

static void plan_stages(bench_t *bench, bool reuse)
{
    const arguments_t *arguments = bench->arguments;
    const uint64_t bytes = bench_bytes(arguments, &bench->world);
    bench->stage_count = reuse ? 3 : 1;
    bench->stages[0].row_bytes =
        reuse && !has_option(arguments, OPTION_ROW_BYTES) ? 64 : (uint32_t)arguments->row_bytes;
    bench->stages[0].bytes = reuse ? bytes / 2 : bytes;
    bench->stages[1].row_bytes = 256;
    bench->stages[1].bytes = bytes - bytes / 2;
    bench->stages[2].row_bytes = 16;
}

static bool prepare(bench_t *bench, stage_t *stage)
{
    const arguments_t *arguments = bench->arguments;
    const row_spec_t spec = {stage->row_bytes, mgi_hash(SEED), arguments->skew};
    stage->timings = calloc(arguments->repeat, sizeof(double));
    if (!stage->timings)
        return print_failure("there is no memory for the timings");
    if (!workload_make(&stage->workload, &bench->world, spec, bench->routing, stage->bytes))
        return false;
    bench_set_launch_options(arguments, &stage->workload.job);
    return true;
}

static bool measure(bench_t *bench)
{
    const uint64_t repeat = bench->arguments->repeat;
    stage_t *const end = bench->stages + bench->stage_count;
    for (stage_t *stage = bench->stages; stage < end; stage++) {
        if (!prepare(bench, stage))
            return false;
    }
    bench->verified = true;
    for (uint64_t round = 0; round <= repeat; round++) {
        progress_show("exchanging", round, repeat + 1);
        for (stage_t *stage = bench->stages; stage < end; stage++) {
            if (!workload_run(&stage->workload, &stage->outcome,
                              round == repeat ? bench->paths : NULL))
                return false;
            bench->verified &= stage->outcome.verified;
            bench->resent_bytes += stage->outcome.resent_bytes;
            bench->slowest_seconds = fmax(bench->slowest_seconds, stage->outcome.seconds);
            /* Round 0 warms up, and round 1 overwrites it. */
            stage->timings[round ? round - 1 : 0] = stage->outcome.seconds;
        }
    }
    progress_clear();
    for (stage_t *stage = bench->stages; stage < end; stage++)
        stage->seconds = median(stage->timings, repeat);
    return true;
}

typedef struct totals {
    uint64_t rows;
    uint64_t bytes;
    uint64_t remote_bytes;
    double seconds;
} totals_t;

static totals_t add_up(const bench_t *bench)
{
    totals_t totals = {0};
    for (size_t i = 0; i < bench->stage_count; i++) {
        totals.rows += bench->stages[i].workload.rows;
        totals.bytes += bench->stages[i].workload.bytes;
        totals.remote_bytes +=
            bench->stages[i].workload.bytes - bench->stages[i].outcome.kept_bytes;
        totals.seconds += bench->stages[i].seconds;
    }
    return totals;
}

static double gb_per_s(uint64_t bytes, double seconds)
{
    return (double)bytes / seconds / 1e9;
}

static json_t *describe(const bench_t *bench)
{
    json_t *transfers = json_array();
    for (size_t i = 0; i < bench->stage_count; i++) {
        const stage_t *stage = &bench->stages[i];
        json_array_append_new(
            transfers, json_pack("{s:o, s:I, s:I, s:f, s:f}", "row_bytes",
                                 stage->row_bytes ? json_integer(stage->row_bytes) : json_null(),
                                 "bytes", (json_int_t)stage->workload.bytes, "blocks",
                                 (json_int_t)stage->outcome.blocks, "seconds", stage->seconds,
                                 "gb_per_s", gb_per_s(stage->workload.bytes, stage->seconds)));
    }
    const totals_t totals = add_up(bench);
    return json_pack(
        "{s:s, s:s, s:i, s:i, s:b, s:s, s:b, s:I, s:I, s:f, s:f, s:f, s:f, s:f, s:I, s:I, s:o, "
        "s:O}",
        "scenario", bench->arguments->operand, "device", bench->world.backend->name, "endpoints",
        bench->world.size, "processes", mgi_group_rank_count(bench->world.group), "shared_gpu",
        bench->world.shares_a_gpu, "api", bench->arguments->low_level ? "low" : "simple",
        "verified", bench->verified, "rows", (json_int_t)totals.rows, "bytes",
        (json_int_t)totals.bytes, "seconds", totals.seconds, "gb_per_s",
        gb_per_s(totals.bytes, totals.seconds), "remote_gb_per_s",
        gb_per_s(totals.remote_bytes, totals.seconds), "channel_seconds",
        bench->world.channel_seconds, "slowest_seconds", bench->slowest_seconds, "resent_bytes",
        (json_int_t)bench->resent_bytes, "emulated", (json_int_t)bench_slowdown(), "transfers",
        transfers, "paths", bench->paths);
}

static void print_text(const bench_t *bench)
{
    const world_t *world = &bench->world;
    const char *transport = "";
    mgi_channel_transport(world->channel, world->sources.first,
                          world->destinations.first + world->destinations.count - 1, &transport);
    printf("%s: %d %s endpoint%s", bench->arguments->operand, world->size, world->backend->name,
           world->size == 1 ? "" : "s");
    if (world->count < world->size)
        printf(" in %d processes over %s", mgi_group_rank_count(world->group), transport);
    printf("%s, channel made in %.1f ms, median of %" PRIu64 "\n",
           world->shares_a_gpu ? " (sharing a GPU)" : "", world->channel_seconds * 1e3,
           bench->arguments->repeat);
    for (size_t i = 0; i < bench->stage_count; i++) {
        const stage_t *stage = &bench->stages[i];
        printf("  %" PRIu64 " ", stage->workload.rows);
        if (stage->workload.rows == 0)
            printf("rows in %.1f us\n", stage->seconds * 1e6);
        else if (stage->row_bytes)
            printf("rows of %u B in %.3f ms\n", stage->row_bytes, stage->seconds * 1e3);
        else
            printf("records of 8 to 248 B in %.3f ms\n", stage->seconds * 1e3);
    }
    const totals_t totals = add_up(bench);
    const int digits = gb_per_s(totals.bytes, totals.seconds) < 10 ? 3 : 1;
    printf("  %.*f GB/s, of which %.*f GB/s between endpoints\n", digits,
           gb_per_s(totals.bytes, totals.seconds), digits,
           gb_per_s(totals.remote_bytes, totals.seconds));
    bench_print_end(bench->paths, bench->verified);
}

static bool read_scenario(const arguments_t *arguments, scenario_t *scenario, routing_t *routing)
{
    static const char *const names[] = {"exchange", "p2p", "chain", "one-to-many", "many-to-one"};
    const bool broadcasts = has_option(arguments, OPTION_BROADCAST);
    *scenario = SCENARIO_MANY_TO_ONE;
    while (*scenario != SCENARIO_EXCHANGE && strcmp(arguments->operand, names[*scenario]) != 0)
        --*scenario;
    *routing = broadcasts                    ? ROUTE_TO_EVERY
               : *scenario == SCENARIO_CHAIN ? ROUTE_TO_NEXT
                                             : ROUTE_BY_KEY;
    if (strcmp(arguments->operand, names[*scenario]) != 0 &&
        strcmp(arguments->operand, "reuse") != 0 && strcmp(arguments->operand, "pairs") != 0)
        return print_failure(
            "there is no scenario '%s'; choose exchange, reuse, p2p, pairs, chain, "
            "one-to-many, many-to-one, groupby, join, tables, spill, pingpong, "
            "overlap, am or halo",
            arguments->operand);
    if (has_option(arguments, OPTION_KEYS))
        return print_failure("--keys is for groupby, join, tables and spill");
    if (broadcasts && *scenario != SCENARIO_ONE_TO_MANY)
        return print_failure("--broadcast is for one-to-many");
    return *routing == ROUTE_BY_KEY || !arguments->low_level ||
           print_failure("--api low is for rows that are routed by key");
}

static bool sends_messages(const arguments_t *arguments)
{
    const char *name = arguments->operand;
    return strcmp(name, "pingpong") == 0 || strcmp(name, "overlap") == 0 || strcmp(name, "am") == 0;
}

static bool check_sizes(const arguments_t *arguments)
{
    const char *text = arguments->texts[OPTION_ROW_BYTES];
    const uint64_t bytes = arguments->row_bytes;
    const bool is_variable = text && strcmp(text, "variable") == 0;
    if (strcmp(arguments->operand, "halo") == 0)
        return bytes ||
               print_failure("--row-bytes is '%s'; for halo it must be a site's size", text);
    if (has_option(arguments, OPTION_EXTENT) || has_option(arguments, OPTION_OVERLAP))
        return print_failure("--extent and --overlap are for halo");
    if (!sends_messages(arguments))
        return is_variable || (bytes >= MGI_MIN_ROW_BYTES && bytes <= MGI_MAX_ROW_BYTES) ||
               print_failure("--row-bytes is '%s'; it must be 4 to 4096, or variable", text);
    if (strcmp(arguments->operand, "am") == 0 && bytes > MGI_AM_MAX_MEDIUM_BYTES)
        return print_failure("--row-bytes is '%s'; for am it must be at most %d", text,
                             MGI_AM_MAX_MEDIUM_BYTES);
    return !is_variable ||
           print_failure("--row-bytes is 'variable'; for messages it must be a size");
}

static int run(const arguments_t *arguments)
{
    static bench_t bench;
    scenario_t scenario;
    if (!check_sizes(arguments))
        return EXIT_USAGE;
    if (strcmp(arguments->operand, "halo") == 0)
        return bench_halo(arguments);
    if (sends_messages(arguments))
        return bench_messages(arguments);
    if (strcmp(arguments->operand, "groupby") == 0 || strcmp(arguments->operand, "join") == 0)
        return bench_operator(arguments);
    if (strcmp(arguments->operand, "tables") == 0 || strcmp(arguments->operand, "spill") == 0)
        return bench_tables(arguments);
    if (!read_scenario(arguments, &scenario, &bench.routing))
        return EXIT_USAGE;
    if (strcmp(arguments->operand, "pairs") == 0)
        return bench_pairs(arguments);
    bench.arguments = arguments;
    bench.paths = json_array();
    bool ok = world_open(&bench.world, (int)arguments->endpoints, arguments->device, scenario);
    if (ok) {
        plan_stages(&bench, strcmp(arguments->operand, "reuse") == 0);
        ok = measure(&bench) && world_concat_json(&bench.world, &bench.paths);
    }
    const bool prints = ok && mgi_group_rank(bench.world.group) == 0;
    if (prints && has_option(arguments, OPTION_JSON))
        ok = print_json(describe(&bench));
    else if (prints)
        print_text(&bench);

    for (size_t i = 0; i < bench.stage_count; i++) {
        workload_free(&bench.stages[i].workload);
        free(bench.stages[i].timings);
    }
    json_decref(bench.paths);
    return world_close(&bench.world) && ok && bench.verified ? EXIT_DONE : EXIT_FAILED;
}

const command_t command_bench = {
    .name = "bench",
    .operand = "SCENARIO",
    .summary = "Time an exchange of random rows or messages, and verify every word.",
    .details =
        "\nScenarios:\n"
        "  exchange     every endpoint sends each of its rows to the owner of its key\n"
        "  reuse        one channel carries 64 B rows, then 256 B rows, then none, in turns\n"
        "  p2p          endpoint 0 sends to endpoint 1\n"
        "  pairs        the same for each pair in turn, with the rate of each of its paths\n"
        "  chain        each endpoint sends to the next, all at once\n"
        "  one-to-many  endpoint 0 scatters its rows by key, or broadcasts them\n"
        "  many-to-one  endpoint 0 sums the rows of all others\n"
        "  groupby      mgi_op_group_by() sums a column of values by a column of keys\n"
        "  join         mgi_op_join() looks each row up in a table that has each key once\n"
        "  tables       a shuffle, a group-by and a join at once, on strings and NULLs\n"
        "  spill        the same, each with memory for a quarter of the table\n"
        "  pingpong     a message of B bytes (default: 8) goes to endpoint 1 and back\n"
        "  overlap      how long a send of B bytes (default: 1MiB) takes, while its receiver "
        "computes\n"
        "  am           active messages: round trips of B bytes, TOTAL in bulk, and with three\n"
        "               endpoints or more, the shares of all that send to a slow one\n"
        "  halo         updates all 80 segments of a 4-D lattice, with sites of B bytes (default: "
        "72)\n"
        "\nEach uses every path. To compare, run it again with --paths direct.\n",
    .example = "mgi bench exchange --endpoints 4 --row-bytes 64 --bytes 1GiB --json",
    .options = OPTION_BIT(OPTION_ROW_BYTES) | OPTION_BIT(OPTION_BYTES) | OPTION_BIT(OPTION_SKEW) |
               OPTION_BIT(OPTION_API) | OPTION_BIT(OPTION_SMS) | OPTION_BIT(OPTION_BLOCK_THREADS) |
               OPTION_BIT(OPTION_REPEAT) | OPTION_BIT(OPTION_ENDPOINTS) |
               OPTION_BIT(OPTION_DEVICE) | OPTION_BIT(OPTION_BROADCAST) | OPTION_BIT(OPTION_PATHS) |
               OPTION_BIT(OPTION_SCHEDULER) | OPTION_BIT(OPTION_ORDERED) |
               OPTION_BIT(OPTION_TOPOLOGY) | OPTION_BIT(OPTION_PLAN) | OPTION_BIT(OPTION_EMULATE) |
               OPTION_BIT(OPTION_TIMELINE) | OPTION_BIT(OPTION_KEYS) | OPTION_BIT(OPTION_EXTENT) |
               OPTION_BIT(OPTION_OVERLAP),
    .run = run,
};
