/* Prints a plan as text, and as the JSON of `mgi plan --json`. */
#include "graphs.h"

#include "plan/plan.h"
#include "work/print.h"

#include <stdio.h>

#define MAX_LISTED_EDGES 8
#define DUMP_FLAGS JSON_REAL_PRECISION(12)

typedef struct lister {
    const mgi_topology_t *graph;
    size_t count;
} lister_t;

static mgi_status_t visit_flows(const mgi_plan_t *plan, mgi_plan_visitor_t visit)
{
    lister_t lister = {plan->graph, 0};
    for (size_t from = 0; from < plan->traffic.endpoint_count; from++) {
        if (!mgi_terminal_sends(&plan->traffic, plan->traffic.terminal_of[from]))
            continue;
        for (size_t to = 0; to < plan->traffic.endpoint_count; to++)
            MGI_TRY(mgi_plan_flows(plan, from, to, visit, &lister));
    }
    return MGI_OK;
}

static const char *id_on_path(const mgi_topology_t *graph, const mgi_plan_path_t *path, size_t i)
{
    const mgi_edge_t *edge = &graph->edges.items[path->edges[i ? i - 1 : 0]];
    return mgi_graph_id(graph, i ? edge->to : edge->from);
}

static bool is_bottleneck(const mgi_plan_t *plan, size_t edge)
{
    mgi_edge_use_t use = MGI_EDGE_USE_INIT;
    return mgi_plan_edge(plan, edge, &use) == MGI_OK && use.is_bottleneck;
}

/* ---- Text ---------------------------------------------------------------------------------- */

static mgi_status_t print_flow(void *context, const mgi_plan_path_t *path)
{
    const lister_t *lister = context;
    printf("  %zu to %zu  %9.4g  ", path->from, path->to, path->weight);
    for (size_t i = 0; path->edge_count && i <= path->edge_count; i++)
        printf("%s%s", i ? " > " : "", id_on_path(lister->graph, path, i));
    putchar('\n');
    return MGI_OK;
}

static void print_bottleneck(const mgi_plan_t *plan)
{
    const mgi_topology_t *graph = plan->graph;
    size_t counts[MGI_EDGE_KINDS] = {0}, total = 0, listed = 0;
    for (uint32_t i = 0; i < graph->edges.count; i++)
        counts[graph->edges.items[i].kind] += is_bottleneck(plan, i);
    printf("Bottleneck   ");
    for (int kind = 0; kind < MGI_EDGE_KINDS; total += counts[kind++]) {
        if (counts[kind])
            printf("%s%zu %s", total ? " and " : "", counts[kind], mgi_edge_kind_names[kind]);
    }
    printf(total ? " edge%s\n" : "unknown\n", plural(total));

    /* List the kinds round-robin, so that each is shown. */
    uint32_t next[MGI_EDGE_KINDS] = {0};
    for (unsigned kind = 0; listed < total && listed < MAX_LISTED_EDGES;
         kind = (kind + 1) % MGI_EDGE_KINDS) {
        uint32_t *at = &next[kind];
        while (*at < graph->edges.count &&
               (graph->edges.items[*at].kind != kind || !is_bottleneck(plan, *at)))
            ++*at;
        if (*at == graph->edges.count)
            continue;
        const mgi_edge_t *edge = &graph->edges.items[(*at)++];
        printf("             %s > %s  %s, %.4g GB/s%s\n", mgi_graph_id(graph, edge->from),
               mgi_graph_id(graph, edge->to), mgi_edge_kind_names[kind], edge->gb_per_s,
               edge->assumed ? " (assumed)" : "");
        listed++;
    }
    if (listed < total)
        printf("             and %zu more\n", total - listed);
}

static double total_demand(const mgi_hosts_t *hosts)
{
    double total = 0;
    for (uint32_t i = 0; i < hosts->pairs.count; i++) {
        const mgi_pair_t *pair = &hosts->pairs.items[i];
        total += pair->demand * pair->receivers *
                 mgi_shape_of(hosts, hosts->terminal_positions[pair->from].host)->host_count;
    }
    return total;
}

void print_plan(const mgi_plan_t *plan, bool with_flows)
{
    mgi_plan_summary_t summary = MGI_PLAN_SUMMARY_INIT;
    mgi_plan_summarize(plan, &summary);
    const double rate = summary.rate_gb_per_s;
    const uint32_t hosts = plan->graph->hosts.texts.count;
    printf("%s, %zu endpoints on %u host%s", mgi_pattern_names[plan->traffic.pattern],
           summary.endpoint_count, hosts, plural(hosts));
    if (summary.shape_count)
        printf(" of %zu shape%s", summary.shape_count, plural(summary.shape_count));
    printf(", planned in %.2f ms\n", summary.seconds * 1e3);
    printf("Rate         %.4g GB/s for each %s, %.1f GB/s in all\n", rate,
           plan->traffic.demand ? "unit of demand" : "pair",
           rate * total_demand(&plan->chosen->hosts));
    printf("Upper bound  %.4g GB/s; the plan reaches %.1f%% of it\n", summary.upper_bound_gb_per_s,
           100 * rate / summary.upper_bound_gb_per_s);
    printf("Single path  %.4g GB/s; the plan's gain is %.2fx\n", summary.single_path_gb_per_s,
           rate / summary.single_path_gb_per_s);
    print_bottleneck(plan);
    if (with_flows || plan->traffic.pattern == MGI_PATTERN_PAIR) {
        puts("Paths, in GB/s");
        visit_flows(plan, print_flow);
    }
    for (size_t i = 0; mgi_topology_note(plan->graph, i); i++)
        printf("Note: %s.\n", mgi_topology_note(plan->graph, i));
}

/* ---- JSON ---------------------------------------------------------------------------------- */

/* The flows may not fit in memory, so each is printed as it is found. */
static mgi_status_t print_flow_json(void *context, const mgi_plan_path_t *path)
{
    lister_t *lister = context;
    json_t *ids = json_array();
    for (size_t i = 0; path->edge_count && i <= path->edge_count; i++)
        mgi_json_append(&ids, json_string(id_on_path(lister->graph, path, i)));
    json_t *edges = json_array();
    for (size_t i = 0; i < path->edge_count; i++)
        mgi_json_append(&edges, json_integer((json_int_t)path->edges[i]));
    json_t *flow =
        json_pack("{s:I, s:I, s:f, s:o, s:o}", "src", (json_int_t)path->from, "dst",
                  (json_int_t)path->to, "gb_per_s", path->weight, "path", ids, "edges", edges);
    if (!flow)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no memory for the JSON output");
    fputs(lister->count++ ? ",\n  " : "\n  ", stdout);
    json_dumpf(flow, stdout, DUMP_FLAGS);
    json_decref(flow);
    return MGI_OK;
}

static json_t *describe_bottleneck(const mgi_plan_t *plan)
{
    json_t *list = json_array();
    for (uint32_t i = 0; i < plan->graph->edges.count; i++) {
        const mgi_edge_t *edge = &plan->graph->edges.items[i];
        if (is_bottleneck(plan, i))
            mgi_json_append(&list, json_pack("{s:s, s:s, s:s, s:f, s:b}", "from",
                                             mgi_graph_id(plan->graph, edge->from), "to",
                                             mgi_graph_id(plan->graph, edge->to), "kind",
                                             mgi_edge_kind_names[edge->kind], "gb_per_s",
                                             edge->gb_per_s, "assumed", edge->assumed));
    }
    return list;
}

bool print_plan_json(const mgi_plan_t *plan, bool with_flows)
{
    mgi_plan_summary_t summary = MGI_PLAN_SUMMARY_INIT;
    mgi_plan_summarize(plan, &summary);
    json_t *object = json_pack(
        "{s:f, s:o?, s:o?, s:f, s:I, s:I, s:I, s:o}", "rate_gb_per_s", summary.rate_gb_per_s,
        "upper_bound_gb_per_s", json_real(summary.upper_bound_gb_per_s), "single_path_gb_per_s",
        json_real(summary.single_path_gb_per_s), "seconds", summary.seconds, "endpoints",
        (json_int_t)summary.endpoint_count, "shapes", (json_int_t)summary.shape_count, "bins",
        (json_int_t)summary.bin_count, "bottleneck", describe_bottleneck(plan));
    json_t *notes = json_array();
    for (size_t i = 0; mgi_topology_note(plan->graph, i); i++)
        mgi_json_append(&notes, json_string(mgi_topology_note(plan->graph, i)));
    mgi_json_set(&object, "notes", notes);
    if (!object)
        return print_failure("there is no memory for the JSON output");
    putchar('{');
    json_dumpf(object, stdout, DUMP_FLAGS | JSON_EMBED);
    json_decref(object);
    if (with_flows) {
        fputs(", \"flows\": [", stdout);
        if (!succeeded(visit_flows(plan, print_flow_json)))
            return false;
        putchar(']');
    }
    puts("}");
    return true;
}
