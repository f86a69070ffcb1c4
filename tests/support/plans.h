/* Plans for four endpoints, on made-up machines whose every path is worth using. */
#ifndef MGI_TESTS_PLANS_H
#define MGI_TESTS_PLANS_H

#include "check.h"

#include <mgi/plan.h>

#include <stdbool.h>
#include <stdio.h>

#define PLANNED_ENDPOINTS 4

typedef enum machine {
    MESH,  /* A link of one rate between every two GPUs, and between each and the CPU. */
    CIRCLE /* Each GPU has a link to the next, one way. */
} machine_t;

static inline void describe(machine_t machine, FILE *file)
{
    const char *comma = "";
    fputs("{\"format\":\"mgi-topology\",\"version\":1,\"vertices\":[", file);
    for (int i = 0; i <= PLANNED_ENDPOINTS; i++)
        fprintf(file, "{\"id\":\"h/%d\",\"host\":\"h\",\"kind\":%s", i,
                i < PLANNED_ENDPOINTS ? "\"gpu\"}," : "\"cpu\"}],\"edges\":[");
    for (int from = 0; from <= PLANNED_ENDPOINTS; from++) {
        for (int to = 0; to <= PLANNED_ENDPOINTS; to++) {
            const bool has_cpu = from == PLANNED_ENDPOINTS || to == PLANNED_ENDPOINTS;
            if (machine == MESH ? from == to : has_cpu || to != (from + 1) % PLANNED_ENDPOINTS)
                continue;
            fprintf(file, "%s{\"from\":\"h/%d\",\"to\":\"h/%d\",\"kind\":\"%s\",\"gb_per_s\":10}",
                    comma, from, to, has_cpu ? "pcie" : "nvlink");
            comma = ",";
        }
    }
    fputs("]}", file);
}

/* With equal ends it is for all to all. */
static inline mgi_plan_t *plan_on(machine_t machine, int source, int destination)
{
    char text[4096];
    FILE *file = fmemopen(text, sizeof(text), "w");
    assert_non_null(file);
    describe(machine, file);
    fclose(file);

    mgi_plan_options_t options = MGI_PLAN_OPTIONS_INIT;
    options.pattern = source == destination ? MGI_PATTERN_ALL_TO_ALL : MGI_PATTERN_PAIR;
    options.source = (uint64_t)source;
    options.destination = (uint64_t)destination;
    mgi_topology_t *topology;
    mgi_plan_t *plan;
    assert_ok(mgi_topology_parse(text, strlen(text), NULL, &topology));
    assert_ok(mgi_plan_create(topology, &options, &plan));
    mgi_topology_destroy(topology);
    return plan;
}

#endif
