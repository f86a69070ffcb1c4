/* `mgi bench pairs`: one pair of endpoints after another, each with the machine to itself. */
#include "bench.h"

#include "work/print.h"
#include "work/workload.h"

#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_ENDPOINTS 3
#define MAX_FOR_EVERY_PAIR 16

typedef struct pair_bench {
    const arguments_t *arguments;
    world_t world;
    workload_t workload;
    double *timings;
    json_t *pairs;
    uint64_t bytes;
    double seconds;
    bool verified;
} pair_bench_t;

static bool is_measured(int size, int source, int destination)
{
    return source != destination && (size <= MAX_FOR_EVERY_PAIR || !source || !destination ||
                                     destination == source + 1 || source == destination + 1);
}

static bool measure_pair(pair_bench_t *bench, int source, int destination)
{
    const arguments_t *arguments = bench->arguments;
    const row_spec_t spec = {(uint32_t)arguments->row_bytes, mgi_hash(bench->bytes), 0};
    workload_t *workload = &bench->workload;
    if (!world_connect(&bench->world, (endpoint_range_t){source, 1},
                       (endpoint_range_t){destination, 1}, NULL))
        return false;
    json_t *paths = json_array();
    bool verified = true;
    bool ok = workload_make(workload, &bench->world, spec, ROUTE_BY_KEY,
                            bench_bytes(arguments, &bench->world));
    bench_set_launch_options(arguments, &workload->job);
    for (uint64_t round = 0; ok && round <= arguments->repeat; round++) {
        outcome_t outcome = {0};
        ok = workload_run(workload, &outcome, round == arguments->repeat ? paths : NULL);
        verified &= outcome.verified;
        bench->timings[round ? round - 1 : 0] = outcome.seconds;
    }
    if (ok && (ok = world_concat_json(&bench->world, &paths))) {
        const double seconds = median(bench->timings, arguments->repeat);
        json_array_append_new(bench->pairs,
                              json_pack("{s:i, s:i, s:b, s:f, s:f, s:O}", "src", source, "dst",
                                        destination, "verified", verified, "seconds", seconds,
                                        "gb_per_s", (double)workload->bytes / seconds / 1e9,
                                        "paths", paths));
        bench->bytes += workload->bytes;
        bench->seconds += seconds;
        bench->verified &= verified;
    }
    json_decref(paths);
    workload_free(workload);
    return ok;
}

static bool report(const pair_bench_t *bench)
{
    const world_t *world = &bench->world;
    const double rate = (double)bench->bytes / bench->seconds / 1e9;
    if (has_option(bench->arguments, OPTION_JSON))
        return print_json(
            json_pack("{s:s, s:s, s:i, s:i, s:b, s:b, s:f, s:f, s:I, s:O}", "scenario", "pairs",
                      "device", world->backend->name, "endpoints", world->size, "processes",
                      mgi_group_rank_count(world->group), "shared_gpu", world->shares_a_gpu,
                      "verified", bench->verified, "gb_per_s", rate, "remote_gb_per_s", rate,
                      "emulated", (json_int_t)bench_slowdown(), "pairs", bench->pairs));
    printf("pairs: %d %s endpoints%s\n", world->size, world->backend->name,
           world->shares_a_gpu ? " (sharing a GPU)" : "");
    bench_print_pairs(bench->pairs);
    bench_print_end(NULL, bench->verified);
    return true;
}

int bench_pairs(const arguments_t *arguments)
{
    static pair_bench_t bench;
    const world_t *world = &bench.world;
    bench.arguments = arguments;
    bench.timings = calloc(arguments->repeat, sizeof(double));
    bench.pairs = json_array();
    bench.verified = true;
    bool ok = (bench.timings || print_failure("there is no memory for the timings")) &&
              world_open_group(&bench.world, (int)arguments->endpoints, DEFAULT_ENDPOINTS,
                               arguments->device) &&
              world_has_two(world);
    for (int pair = 0; ok && pair < world->size * world->size; pair++) {
        const int source = pair / world->size, destination = pair % world->size;
        if (is_measured(world->size, source, destination))
            ok = measure_pair(&bench, source, destination) ||
                 print_failure("that was from endpoint %d to %d", source, destination);
    }
    progress_clear();
    ok = ok && (mgi_group_rank(world->group) != 0 || report(&bench));
    json_decref(bench.pairs);
    free(bench.timings);
    return world_close(&bench.world) && ok && bench.verified ? EXIT_DONE : EXIT_FAILED;
}
