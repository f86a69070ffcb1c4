#include "command.h"

#include "work/say.h"
#include "work/workload.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_STAGES 3
#define SEED 2

/* One workload of a scenario. A round runs each stage once, all on one channel. */
typedef struct stage {
    uint32_t row_bytes;
    uint64_t bytes;
    workload_t workload;
    outcome_t outcome; /* Of the latest round. */
    double *timings;
    double seconds; /* Their median. */
} stage_t;

typedef struct bench {
    const arguments_t *arguments;
    team_t team;
    stage_t stages[MOST_STAGES];
    size_t stage_count;
    bool verified;
    uint64_t *paths; /* The bytes of a round, by source and then destination. */
} bench_t;

static void plan_stages(bench_t *bench, bool reuse)
{
    const arguments_t *arguments = bench->arguments;
    const uint64_t bytes = has_option(arguments, OPTION_BYTES)   ? arguments->bytes
                           : bench->team.backend == &backend_cpu ? UINT64_C(256) << 20
                                                                 : UINT64_C(1) << 30;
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
    const recipe_t recipe = {stage->row_bytes, mgi_hash(SEED), arguments->skew};
    stage->timings = calloc(arguments->repeat, sizeof(double));
    if (!stage->timings)
        return say_error("there is no memory for the timings");
    if (!workload_make(&stage->workload, &bench->team, recipe, stage->bytes))
        return false;
    stage->workload.job.low_level = arguments->low_level;
    stage->workload.job.sms = (uint32_t)arguments->sms;
    stage->workload.job.block_threads = (uint32_t)arguments->block_threads;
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
            if (!workload_run(&stage->workload, &stage->outcome))
                return false;
            bench->verified &= stage->outcome.verified;
            /* Round 0 warms up, and round 1 overwrites it. */
            stage->timings[round ? round - 1 : 0] = stage->outcome.seconds;
        }
    }
    progress_clear();
    for (stage_t *stage = bench->stages; stage < end; stage++)
        stage->seconds = median(stage->timings, repeat);
    return true;
}

static bool sum_paths(bench_t *bench)
{
    const team_t *team = &bench->team;
    const size_t size = (size_t)team->size;
    if (!(bench->paths = calloc(size * size, sizeof(uint64_t))))
        return say_error("there is no memory for the paths");
    for (const stage_t *stage = bench->stages; stage < bench->stages + bench->stage_count;
         stage++) {
        for (size_t i = 0; i < (size_t)team->count * size; i++)
            bench->paths[(size_t)team->first * size + i] +=
                stage->outcome.bytes[i / size][i % size];
    }
    return team_sum(team, bench->paths, size * size);
}

static uint64_t path_bytes(const bench_t *bench, int source, int destination)
{
    return bench->paths[source * bench->team.size + destination];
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
        totals.seconds += bench->stages[i].seconds;
    }
    totals.remote_bytes = totals.bytes;
    for (int endpoint = 0; endpoint < bench->team.size; endpoint++)
        totals.remote_bytes -= path_bytes(bench, endpoint, endpoint);
    return totals;
}

static double gb_per_s(uint64_t bytes, double seconds)
{
    return (double)bytes / seconds / 1e9;
}

static json_t *describe_paths(const bench_t *bench)
{
    json_t *paths = json_array();
    for (int source = 0; source < bench->team.size; source++) {
        for (int destination = 0; destination < bench->team.size; destination++) {
            const char *transport = "";
            mgi_channel_transport(bench->team.channel, source, destination, &transport);
            json_array_append_new(paths,
                                  json_pack("{s:i, s:i, s:s, s:I}", "src", source, "dst",
                                            destination, "transport", transport, "bytes",
                                            (json_int_t)path_bytes(bench, source, destination)));
        }
    }
    return paths;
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
        "{s:s, s:s, s:i, s:i, s:b, s:s, s:b, s:I, s:I, s:f, s:f, s:f, s:f, s:o, s:o}", "scenario",
        bench->arguments->operand, "device", bench->team.backend->name, "endpoints",
        bench->team.size, "processes", mgi_group_rank_count(bench->team.group), "shared_gpu",
        bench->team.shares_a_gpu, "api", bench->arguments->low_level ? "low" : "simple", "verified",
        bench->verified, "rows", (json_int_t)totals.rows, "bytes", (json_int_t)totals.bytes,
        "seconds", totals.seconds, "gb_per_s", gb_per_s(totals.bytes, totals.seconds),
        "remote_gb_per_s", gb_per_s(totals.remote_bytes, totals.seconds), "channel_seconds",
        bench->team.channel_seconds, "transfers", transfers, "paths", describe_paths(bench));
}

static void print_text(const bench_t *bench)
{
    const team_t *team = &bench->team;
    const char *transport = "";
    mgi_channel_transport(team->channel, 0, team->size - 1, &transport);
    printf("%s: %d %s endpoint%s", bench->arguments->operand, team->size, team->backend->name,
           team->size == 1 ? "" : "s");
    if (team->count < team->size)
        printf(" in %d processes over %s", mgi_group_rank_count(team->group), transport);
    printf("%s, channel made in %.1f ms, median of %" PRIu64 "\n",
           team->shares_a_gpu ? " (sharing a GPU)" : "", team->channel_seconds * 1e3,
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
    printf("  %.1f GB/s, of which %.1f GB/s between endpoints\n  %s\n",
           gb_per_s(totals.bytes, totals.seconds), gb_per_s(totals.remote_bytes, totals.seconds),
           bench->verified ? "verified" : "NOT VERIFIED");
}

static int run(const arguments_t *arguments)
{
    const bool reuse = strcmp(arguments->operand, "reuse") == 0;
    if (!reuse && strcmp(arguments->operand, "exchange") != 0) {
        say("there is no scenario '%s'; choose exchange or reuse", arguments->operand);
        return EXIT_USAGE;
    }

    static bench_t bench;
    bench.arguments = arguments;
    bool ok = team_open(&bench.team, (int)arguments->endpoints, arguments->device);
    if (ok) {
        plan_stages(&bench, reuse);
        ok = measure(&bench) && sum_paths(&bench);
    }
    const bool prints = ok && mgi_group_rank(bench.team.group) == 0;
    if (prints && has_option(arguments, OPTION_JSON))
        ok = print_json(describe(&bench));
    else if (prints)
        print_text(&bench);

    for (size_t i = 0; i < bench.stage_count; i++) {
        workload_free(&bench.stages[i].workload);
        free(bench.stages[i].timings);
    }
    free(bench.paths);
    team_close(&bench.team);
    return ok && bench.verified ? EXIT_DONE : EXIT_FAILED;
}

const command_t command_bench = {
    .name = "bench",
    .operand = "SCENARIO",
    .summary = "Time an exchange of random rows, and verify every word.",
    .details = "\nScenarios:\n"
               "  exchange  every endpoint sends each of its rows to the owner of its key\n"
               "  reuse     one channel carries 64 B rows, then 256 B rows, then none, in turns\n",
    .example = "mgi bench exchange --endpoints 4 --row-bytes 64 --bytes 1GiB --json",
    .options = OPTION_BIT(OPTION_ROW_BYTES) | OPTION_BIT(OPTION_BYTES) | OPTION_BIT(OPTION_SKEW) |
               OPTION_BIT(OPTION_API) | OPTION_BIT(OPTION_SMS) | OPTION_BIT(OPTION_BLOCK_THREADS) |
               OPTION_BIT(OPTION_REPEAT) | OPTION_BIT(OPTION_ENDPOINTS) | OPTION_BIT(OPTION_DEVICE),
    .run = run,
};
