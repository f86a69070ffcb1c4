#include "command.h"

#include "agree.h"
#include "tpch/answer.h"
#include "tpch/generate.h"
#include "tpch/load.h"
#include "work/print.h"
#include "work/workload.h"

#include <stdlib.h>

typedef struct tpch {
    const arguments_t *arguments;
    const plan_t *plan;
    world_t world;
    frame_t tables[TABLE_COUNT];
    json_t *answer;
    double seconds;
} tpch_t;

static bool load(tpch_t *tpch)
{
    const arguments_t *arguments = tpch->arguments;
    loader_t loader = {.world = &tpch->world,
                       .folder = arguments->texts[OPTION_DATA],
                       .separator = arguments->separator};
    bool ok = ranks_share_options(&tpch->world, arguments,
                                  OPTION_BIT(OPTION_QUERY) | OPTION_BIT(OPTION_SCALE) |
                                      OPTION_BIT(OPTION_REPEAT) | OPTION_BIT(OPTION_ANY_SIZE));
    for (table_id_t table = 0; ok && table < TABLE_COUNT; table++) {
        const uint32_t wanted = columns_among(table, tpch->plan->columns);
        mgi_table_t *parts = tpch->tables[table].parts;
        ok = !wanted ||
             (loader.folder ? load_files(&loader, table, wanted, parts)
                            : load_generated(&tpch->world, table, wanted, arguments->scale, parts));
    }
    return ok &&
           (!loader.folder || has_option(arguments, OPTION_ANY_SIZE) || load_check_sizes(&loader));
}

static bool run_query(tpch_t *tpch, double *seconds)
{
    const world_t *world = &tpch->world;
    const frame_t *tables = tpch->tables;
    query_t query = {world->group,      world->channel,  &cpu_computer,   world->count,
                     world->devices,    &tables[REGION], &tables[NATION], &tables[SUPPLIER],
                     &tables[CUSTOMER], &tables[PART],   &tables[ORDERS], &tables[LINEITEM],
                     .newest = NULL};
#if MGI_HAVE_CUDA
    if (world->devices[0] != MGI_CPU)
        query.computer = &cuda_computer;
#endif
    json_decref(tpch->answer);
    const double began = seconds_now();
    const frame_t *rows = tpch->plan->run(&query);
    tpch->answer = rows ? answer_of(tpch->plan, rows->parts) : NULL;
    query_end(&query);
    *seconds = seconds_now() - began;
    return tpch->answer ||
           print_failure("%s", rows ? "there is no host memory for the answer" : query.error);
}

/* With --repeat, a first run warms up. */
static bool measure(tpch_t *tpch)
{
    const uint64_t repeat =
        has_option(tpch->arguments, OPTION_REPEAT) ? tpch->arguments->repeat : 0;
    double *timings = calloc(repeat + 1, sizeof(double));
    bool ok = timings || print_failure("there is no memory for the timings");
    for (uint64_t round = 0; ok && round <= repeat; round++)
        ok = run_query(tpch, &timings[round]);
    if (ok)
        tpch->seconds = repeat ? median(timings + 1, repeat) : timings[0];
    free(timings);
    return ok;
}

static bool print(const tpch_t *tpch)
{
    if (!has_option(tpch->arguments, OPTION_JSON)) {
        answer_print(tpch->answer);
        if (has_option(tpch->arguments, OPTION_REPEAT))
            print_note("the median run took %.3f ms", tpch->seconds * 1e3);
        return true;
    }
    json_t *rows = json_array(), *cells, *cell;
    size_t row, column;
    json_array_foreach (tpch->answer, row, cells) {
        json_array_foreach (cells, column, cell)
            json_array_set_new(cells, column, json_text(json_string_value(cell)));
        if (row)
            json_array_append(rows, cells);
    }
    return print_json(json_pack("{s:i, s:s, s:i, s:b, s:f, s:O, s:o}", "query",
                                (int)tpch->plan->number, "device", tpch->world.backend->name,
                                "endpoints", tpch->world.size, "shared_gpu",
                                tpch->world.shares_a_gpu, "seconds", tpch->seconds, "columns",
                                json_array_get(tpch->answer, 0), "rows", rows));
}

static bool check(const arguments_t *arguments)
{
    if (has_option(arguments, OPTION_DATA) == has_option(arguments, OPTION_SCALE))
        return print_failure("tpch needs either --data DIR or --scale SF");
    if (has_option(arguments, OPTION_WRITE))
        return (has_option(arguments, OPTION_SCALE) && !has_option(arguments, OPTION_QUERY)) ||
               print_failure("--out goes with --scale, and without --query");
    return plan_of(arguments->query) || print_failure("--query must be 3, 5, 10, 12, 14 or 19");
}

static int run(const arguments_t *arguments)
{
    static tpch_t tpch;
    if (!check(arguments))
        return EXIT_USAGE;
    if (has_option(arguments, OPTION_WRITE)) {
        const char *folder = arguments->texts[OPTION_WRITE];
        return generate_files(arguments->scale, folder) &&
                       (!has_option(arguments, OPTION_JSON) ||
                        print_json(json_pack("{s:o}", "out", json_text(folder))))
                   ? EXIT_DONE
                   : EXIT_FAILED;
    }
    tpch.arguments = arguments;
    tpch.plan = plan_of(arguments->query);
    const bool ok =
        world_open(&tpch.world, (int)arguments->endpoints, arguments->device, SCENARIO_EXCHANGE) &&
        load(&tpch) && measure(&tpch) && (mgi_group_rank(tpch.world.group) != 0 || print(&tpch));
    for (int i = 0; i < TABLE_COUNT * MAX_PARTS; i++)
        mgi_table_release(&tpch.tables[i / MAX_PARTS].parts[i % MAX_PARTS]);
    json_decref(tpch.answer);
    return world_close(&tpch.world) && ok ? EXIT_DONE : EXIT_FAILED;
}

const command_t command_tpch = {
    .name = "tpch",
    .summary = "Answer a TPC-H query, as CSV.",
    .details =
        "\nThe tables are dealt out to the endpoints, and the query runs as a fixed plan on MGI's\n"
        "joins and group-by. With --repeat it is timed, once the tables are loaded. Every process\n"
        "must see the same <table>.tbl; a shard need be seen by only one.\n",
    .example = "mgi tpch --query 3 --scale 0.1",
    .options = OPTION_BIT(OPTION_QUERY) | OPTION_BIT(OPTION_DATA) | OPTION_BIT(OPTION_SCALE) |
               OPTION_BIT(OPTION_WRITE) | OPTION_BIT(OPTION_REPEAT) | OPTION_BIT(OPTION_ENDPOINTS) |
               OPTION_BIT(OPTION_DEVICE) | OPTION_BIT(OPTION_SEPARATOR) |
               OPTION_BIT(OPTION_ANY_SIZE),
    .run = run,
};
