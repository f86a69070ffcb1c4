/* One libFuzzer target for each format. What is accepted must also plan, save and load again. */
#include "plan/traffic.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef TARGET
#define TARGET "json"
#endif

#define MAX_PLANNED_EDGES 300

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "%s: %s\n", what, mgi_last_error());
    abort();
}

static void check_plan(mgi_plan_t *plan)
{
    mgi_plan_summary_t summary = MGI_PLAN_SUMMARY_INIT;
    mgi_plan_t *copy = NULL;
    char *json = NULL, *dot = NULL;
    require(mgi_plan_summarize(plan, &summary) == MGI_OK, "no summary");
    require(summary.rate_gb_per_s > 0, "no rate");
    require(summary.rate_gb_per_s <= summary.upper_bound_gb_per_s * 1.00001, "above its bound");
    require(mgi_plan_format(plan, MGI_FORMAT_DOT, &dot) == MGI_OK, "no DOT");
    require(mgi_plan_format(plan, MGI_FORMAT_JSON, &json) == MGI_OK, "no JSON");
    require(mgi_plan_parse(json, strlen(json), &copy) == MGI_OK, "the plan does not load again");
    free(json);
    free(dot);
    mgi_plan_destroy(copy);
    mgi_plan_destroy(plan);
}

static void try_planning(const mgi_topology_t *topology, mgi_plan_options_t options)
{
    mgi_plan_t *plan;
    options.timeout_ms = 500;
    const mgi_status_t status = mgi_plan_create(topology, &options, &plan);
    require(status != MGI_ERR_INVALID || !strstr(mgi_last_error(), "the tables"), "bad tables");
    if (status == MGI_OK)
        check_plan(plan);
}

static void fuzz_topology(const char *text, size_t bytes)
{
    const mgi_topology_options_t options = {sizeof(options), .hosts = bytes % 4 == 3 ? 2 : 0};
    mgi_topology_t *topology, *copy = NULL;
    char *json = NULL, *again = NULL;
    if (mgi_topology_parse(text, bytes, &options, &topology) != MGI_OK)
        return;
    require(mgi_topology_format(topology, MGI_FORMAT_JSON, &json) == MGI_OK, "no JSON");
    require(mgi_topology_parse(json, strlen(json), NULL, &copy) == MGI_OK, "no round trip");
    require(mgi_topology_format(copy, MGI_FORMAT_JSON, &again) == MGI_OK, "no JSON again");
    require(strcmp(json, again) == 0, "the round trip differs");
    if (topology->edges.count <= MAX_PLANNED_EDGES)
        try_planning(topology, (mgi_plan_options_t){sizeof(mgi_plan_options_t), .destination = 1,
                                                    .pattern = bytes / 4 % MGI_PATTERN_MATRIX});
    free(json);
    free(again);
    mgi_topology_destroy(copy);
    mgi_topology_destroy(topology);
}

static void fuzz_demand(const char *text, size_t bytes)
{
    static const char table[] = "GPU0 GPU1 GPU2 GPU3\n"
                                "GPU0 X NV1 NV2 SYS\nGPU1 NV1 X SYS NV2\n"
                                "GPU2 NV2 SYS X PIX\nGPU3 SYS NV2 PIX X\n";
    mgi_plan_options_t options = MGI_PLAN_OPTIONS_INIT;
    mgi_topology_t *topology = NULL;
    mgi_pool_t pool = {0};
    if (mgi_demand_parse(&pool, text, bytes, &options) == MGI_OK) {
        require(mgi_topology_parse(table, strlen(table), NULL, &topology) == MGI_OK, "no topology");
        try_planning(topology, options);
    }
    mgi_topology_destroy(topology);
    mgi_pool_release(&pool);
}

/* Formats are told apart by content, so each target keeps to inputs that reach its own reader. */
static bool is_for_target(const char *text, size_t bytes)
{
    static const char *const marks[][2] = {
        {"json", "{"}, {"hwloc", "<topology"}, {"nccl", "<system"}};
    for (size_t i = 0; i < sizeof(marks) / sizeof(marks[0]); i++) {
        const bool has_mark = memmem(text, bytes, marks[i][1], strlen(marks[i][1]));
        if (strcmp(TARGET, marks[i][0]) == 0)
            return has_mark;
    }
    return !memchr(text, '{', bytes) && !memchr(text, '<', bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    const char *text = (const char *)data;
    mgi_plan_t *plan;
    if (strcmp(TARGET, "demand") == 0)
        fuzz_demand(text, bytes);
    else if (strcmp(TARGET, "plan") != 0 && is_for_target(text, bytes))
        fuzz_topology(text, bytes);
    else if (strcmp(TARGET, "plan") == 0 && mgi_plan_parse(text, bytes, &plan) == MGI_OK)
        check_plan(plan);
    return 0;
}
