#include "graphs.h"

#include "base/file.h"
#include "base/settings.h"
#include "plan/traffic.h"
#include "topo/select.h"
#include "work/print.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static bool read_pattern(const char *text, mgi_plan_options_t *options)
{
    char name[64];
    snprintf(name, sizeof(name), "%s", text);
    char *first = strchr(name, ':'), *second = first ? strchr(first, ',') : NULL;
    if (first)
        *first++ = '\0';
    if (second)
        *second++ = '\0';
    while (options->pattern < MGI_PATTERN_MATRIX &&
           strcmp(name, mgi_pattern_names[options->pattern]) != 0)
        options->pattern++;

    bool ok = options->pattern == MGI_PATTERN_ALL_TO_ALL && !first;
    if (options->pattern == MGI_PATTERN_PAIR)
        ok = second && mgi_parse_number(first, &options->source) &&
             mgi_parse_number(second, &options->destination);
    else if (options->pattern == MGI_PATTERN_ONE_TO_ALL)
        ok = first && !second && mgi_parse_number(first, &options->source);
    else if (options->pattern == MGI_PATTERN_ALL_TO_ONE)
        ok = first && !second && mgi_parse_number(first, &options->destination);
    return ok ||
           print_failure("--pattern is '%s'; it must be all-to-all, pair:S,D, one-to-all:S or "
                         "all-to-one:D, with endpoints counted from 0",
                         text);
}

/* The largest matrix fits with 64 bytes for each number. */
static uint32_t demand_limit(const char *head, size_t bytes)
{
    return memchr(head, '[', bytes) ? 64 * MGI_MAX_DEMAND_ROWS * MGI_MAX_DEMAND_ROWS
                                    : MGI_MAX_SMALL_FILE_BYTES;
}

static mgi_status_t read_demand(mgi_pool_t *pool, const char *path, mgi_plan_options_t *options)
{
    char *text;
    size_t bytes;
    MGI_TRY(mgi_file_read_limited(pool, path, demand_limit, &text, &bytes));
    MGI_TRY_AT(mgi_demand_parse(pool, text, bytes, options), "%s", path);
    return MGI_OK;
}

static mgi_status_t create(mgi_pool_t *pool, const arguments_t *arguments,
                           const mgi_topology_t *topology, mgi_plan_options_t options,
                           mgi_plan_t **plan)
{
    mgi_indexes_t edges = {0};
    size_t *failed;
    if (has_option(arguments, OPTION_DEMAND))
        MGI_TRY(read_demand(pool, arguments->texts[OPTION_DEMAND], &options));
    for (size_t i = 0; i < arguments->without.count; i++)
        MGI_TRY_AT(mgi_select_edges(topology, arguments->without.values[i], pool, &edges), "%s",
                   "--without");
    MGI_TRY(mgi_pool_new(pool, failed, edges.count));
    for (uint32_t i = 0; i < edges.count; i++)
        failed[i] = edges.items[i];
    options.failed_edges = failed;
    options.failed_edge_count = edges.count;
    return mgi_plan_create(topology, &options, plan);
}

static bool load_or_create(const arguments_t *arguments, const mgi_plan_options_t *options,
                           mgi_plan_t **plan)
{
    mgi_topology_t *topology;
    if (has_option(arguments, OPTION_LOAD))
        return succeeded(mgi_plan_load(arguments->texts[OPTION_LOAD], plan));
    if (!open_topology(arguments, &topology))
        return false;
    mgi_pool_t pool = {0};
    const bool ok = succeeded(create(&pool, arguments, topology, *options, plan));
    mgi_pool_release(&pool);
    mgi_topology_destroy(topology);
    return ok;
}

static bool report(const arguments_t *arguments, const mgi_plan_t *plan)
{
    const bool with_flows = has_option(arguments, OPTION_FLOWS);
    mgi_plan_summary_t summary = MGI_PLAN_SUMMARY_INIT;
    mgi_plan_summarize(plan, &summary);
    if (isinf(summary.rate_gb_per_s))
        return print_failure(
            "there is nothing to plan: %s",
            summary.endpoint_count == 1
                ? "the topology has one endpoint; give --hosts 2, or another file"
                : "no traffic goes from one device to another; give a demand above 0");
    if (has_option(arguments, OPTION_SAVE) &&
        !succeeded(mgi_plan_save(plan, arguments->texts[OPTION_SAVE])))
        return false;
    if (!show_picture(arguments, mgi_plan_topology(plan), plan))
        return false;
    if (has_option(arguments, OPTION_JSON))
        return print_plan_json(plan, with_flows);
    if (!has_option(arguments, OPTION_DOT))
        print_plan(plan, with_flows);
    return true;
}

static bool check_usage(const arguments_t *arguments, mgi_plan_options_t *options)
{
    const bool loads = has_option(arguments, OPTION_LOAD);
    if (has_option(arguments, OPTION_PATTERN) + has_option(arguments, OPTION_DEMAND) + loads != 1)
        return print_failure("plan needs one of --pattern P, --demand FILE and --load PLAN");
    if (loads && (arguments->operand ||
                  (arguments->given & (TOPOLOGY_OPTIONS | OPTION_BIT(OPTION_WITHOUT)))))
        return print_failure("a saved plan has its own topology; leave out FILE and its options");
    return has_one_output(arguments) && (!has_option(arguments, OPTION_PATTERN) ||
                                         read_pattern(arguments->texts[OPTION_PATTERN], options));
}

static int run(const arguments_t *arguments)
{
    mgi_plan_options_t options = MGI_PLAN_OPTIONS_INIT;
    mgi_plan_t *plan = NULL;
    if (!check_usage(arguments, &options))
        return EXIT_USAGE;
    const bool ok = load_or_create(arguments, &options, &plan) && report(arguments, plan);
    mgi_plan_destroy(plan);
    return ok ? EXIT_DONE : EXIT_FAILED;
}

const command_t command_plan = {
    .name = "plan",
    .operand = "[FILE]",
    .summary = "Find the most that a pattern of traffic can carry, and what limits it.",
    .details =
        "FILE and EDGES are as in `mgi topo`. Endpoint i is the topology's GPU i; with no GPU,\n"
        "it is host i.\n",
    .example = "mgi plan topo.txt --hosts 4 --pattern all-to-all --without h2/mlx5_0",
    .options = TOPOLOGY_OPTIONS | PICTURE_OPTIONS | OPTION_BIT(OPTION_PATTERN) |
               OPTION_BIT(OPTION_DEMAND) | OPTION_BIT(OPTION_LOAD) | OPTION_BIT(OPTION_WITHOUT) |
               OPTION_BIT(OPTION_FLOWS) | OPTION_BIT(OPTION_SAVE),
    .run = run,
};
