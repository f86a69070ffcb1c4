/* Topologies and plans through the public API. */
#include "../support/check.h"

#include <mgi/plan.h>

#include <math.h>

#define QUAD TEST_DATA "/quad.nccl.xml"
#define assert_near(a, b) assert_true(fabs((a) - (b)) <= 1e-9 * (b))

/* The plan alone keeps its topology alive. */
static mgi_plan_t *make_plan(uint64_t hosts, mgi_plan_options_t options)
{
    const mgi_topology_options_t copies = {sizeof(copies), .hosts = hosts};
    mgi_topology_t *topology;
    mgi_plan_t *plan;
    options.struct_size = sizeof(options);
    assert_ok(mgi_topology_load(QUAD, &copies, &topology));
    assert_ok(mgi_plan_create(topology, &options, &plan));
    mgi_topology_destroy(topology);
    return plan;
}

static mgi_plan_summary_t summary_of(const mgi_plan_t *plan)
{
    mgi_plan_summary_t summary = MGI_PLAN_SUMMARY_INIT;
    assert_ok(mgi_plan_summarize(plan, &summary));
    return summary;
}

/* Traffic on its way through the tables. */
typedef struct batch {
    const mgi_plan_t *plan;
    size_t destination;
    unsigned hops_left;
    double gb_per_s;
    double *loads, *delivered;
} batch_t;

static mgi_status_t forward(void *context, const mgi_plan_path_t *bin)
{
    batch_t batch = *(batch_t *)context;
    size_t at, next;
    batch.gb_per_s *= bin->weight;
    assert_ok(mgi_plan_endpoint(batch.plan, bin->from, &at));
    assert_ok(mgi_plan_endpoint(batch.plan, bin->to, &next));
    for (size_t i = 0; i < bin->edge_count; i++) {
        mgi_edge_t edge = MGI_EDGE_INIT;
        assert_ok(mgi_topology_edge(mgi_plan_topology(batch.plan), bin->edges[i], &edge));
        assert_int_equal(edge.from, at);
        at = edge.to;
        batch.loads[bin->edges[i]] += batch.gb_per_s;
    }
    assert_int_equal(at, next);
    batch.hops_left--;
    if (bin->to != batch.destination)
        return mgi_plan_table(batch.plan, bin->to, batch.destination, batch.hops_left, forward,
                              &batch);
    *batch.delivered += batch.gb_per_s;
    return MGI_OK;
}

/* Follows the tables for every pair, as endpoints would. */
static void check_all_to_all(const mgi_plan_t *plan)
{
    const mgi_plan_summary_t summary = summary_of(plan);
    const size_t count = summary.endpoint_count;
    double loads[256] = {0}, fullest = 0;
    for (size_t pair = 0; pair < count * count; pair++) {
        double delivered = 0;
        batch_t batch = {plan,  pair % count, MGI_MAX_HOPS, summary.rate_gb_per_s,
                         loads, &delivered};
        if (pair / count == pair % count)
            continue;
        assert_ok(mgi_plan_table(plan, pair / count, pair % count, MGI_MAX_HOPS, forward, &batch));
        assert_near(delivered, summary.rate_gb_per_s);
    }
    mgi_edge_use_t use = MGI_EDGE_USE_INIT;
    mgi_edge_t edge = MGI_EDGE_INIT;
    for (size_t i = 0; mgi_plan_edge(plan, i, &use) == MGI_OK; i++) {
        assert_ok(mgi_topology_edge(mgi_plan_topology(plan), i, &edge));
        assert_near(loads[i], use.gb_per_s);
        assert_true(!use.has_failed || loads[i] == 0);
        fullest = fmax(fullest, loads[i] / edge.gb_per_s);
    }
    assert_near(fullest, 1);
}

TEST(shared_tables_deliver_the_rate_before_and_after_saving)
{
    mgi_plan_t *plan = make_plan(5, (mgi_plan_options_t){0}), *copy;
    char *text;
    assert_int_equal(summary_of(plan).shape_count, 1);
    assert_near(summary_of(plan).rate_gb_per_s, 2 * 25.0 / (4 * 16));
    check_all_to_all(plan);
    assert_ok(mgi_plan_format(plan, MGI_FORMAT_JSON, &text));
    assert_ok(mgi_plan_parse(text, strlen(text), &copy));
    check_all_to_all(copy);
    free(text);
    mgi_plan_destroy(copy);
    mgi_plan_destroy(plan);
}

TEST(a_failed_edge_gives_its_host_tables_of_its_own)
{
    const size_t failed[] = {0, 1, 2}; /* GPU 0's NVLinks, outwards. */
    mgi_plan_t *plan =
        make_plan(4, (mgi_plan_options_t){.failed_edges = failed, .failed_edge_count = 3});
    assert_int_equal(summary_of(plan).shape_count, 2);
    check_all_to_all(plan);
    mgi_plan_destroy(plan);
}

TEST(endpoints_may_share_a_vertex_or_sit_on_a_cpu)
{
    const size_t vertices[] = {2, 0, 2, 4, 2}; /* Four GPUs come first, then the CPUs. */
    mgi_plan_t *plan =
        make_plan(0, (mgi_plan_options_t){.endpoints = vertices, .endpoint_count = 5});
    check_all_to_all(plan);
    assert_near(summary_of(plan).rate_gb_per_s, (31.508 + 25) / 4);
    mgi_plan_destroy(plan);

    const size_t together[] = {1, 1};
    plan = make_plan(0, (mgi_plan_options_t){.endpoints = together, .endpoint_count = 2});
    assert_true(isinf(summary_of(plan).rate_gb_per_s));
    mgi_plan_destroy(plan);
}

static mgi_status_t stop_at_once(void *context, const mgi_plan_path_t *path __attribute__((unused)))
{
    ++*(int *)context;
    return MGI_END;
}

TEST(a_visitor_can_end_the_visits)
{
    mgi_plan_t *plan =
        make_plan(0, (mgi_plan_options_t){.pattern = MGI_PATTERN_PAIR, .destination = 1});
    int visits = 0;
    assert_status(mgi_plan_flows(plan, 0, 1, stop_at_once, &visits), MGI_END);
    assert_status(mgi_plan_table(plan, 0, 1, MGI_MAX_HOPS, stop_at_once, &visits), MGI_END);
    assert_ok(mgi_plan_table(plan, 1, 0, MGI_MAX_HOPS, stop_at_once, &visits));
    assert_int_equal(visits, 2);
    assert_status(mgi_plan_table(plan, 4, 1, MGI_MAX_HOPS, stop_at_once, &visits), MGI_ERR_INVALID);
    mgi_plan_destroy(plan);
}

TEST(bad_options_are_named)
{
    const size_t switch0[] = {0, 6}, far[] = {999};
    const double demand[16] = {0, NAN};
    const struct {
        mgi_plan_options_t options;
        const char *words;
    } cases[] = {
        {{.pattern = 9}, "the pattern is 9"},
        {{.pattern = MGI_PATTERN_PAIR}, "both ends"},
        {{.pattern = MGI_PATTERN_ALL_TO_ONE, .destination = 4}, "the destination is 4"},
        {{.pattern = MGI_PATTERN_MATRIX, .demand = demand, .demand_rows = 4}, "demand[0][1]"},
        {{.demand = demand, .demand_rows = 4}, "MGI_PATTERN_MATRIX"},
        {{.endpoints = switch0, .endpoint_count = 2}, "endpoint 1 is on vertex 6"},
        {{.endpoint_count = 2}, "give both"},
        {{.failed_edges = far, .failed_edge_count = 1}, "failed_edges[0]"},
    };
    mgi_topology_t *topology;
    mgi_plan_t *plan = NULL;
    assert_ok(mgi_topology_load(QUAD, NULL, &topology));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        mgi_plan_options_t options = cases[i].options;
        options.struct_size = sizeof(options);
        assert_error(mgi_plan_create(topology, &options, &plan), MGI_ERR_INVALID, cases[i].words);
        assert_null(plan);
    }
    mgi_topology_destroy(topology);
}

TEST(a_gpu_is_found_by_its_uuid_or_a_slices_and_a_short_struct_is_not_overrun)
{
    static const char text[] =
        "{\"format\": \"mgi-topology\", \"version\": 1, \"edges\": [], \"vertices\": ["
        "{\"id\": \"a\", \"kind\": \"gpu\", \"uuid\": \"GPU-11\"},"
        "{\"id\": \"b\", \"kind\": \"gpu\", \"uuid\": \"GPU-22\", \"slices\": [\"MIG-33\"]}]}";
    static const char *const names[] = {"b", "GPU-22", "22", "MIG-33", "33"};
    mgi_topology_t *topology;
    size_t index;
    assert_ok(mgi_topology_parse(text, strlen(text), NULL, &topology));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        index = 0;
        assert_ok(mgi_topology_find(topology, names[i], &index));
        assert_int_equal(index, 1);
    }
    assert_error(mgi_topology_find(topology, "44", &index), MGI_ERR_INVALID, "'44'");

    mgi_vertex_t vertex = {offsetof(mgi_vertex_t, uuid), .uuid = "untouched"};
    assert_ok(mgi_topology_vertex(topology, 1, &vertex));
    assert_string_equal(vertex.id, "b");
    assert_string_equal(vertex.uuid, "untouched");
    assert_status(mgi_topology_vertex(topology, 2, &vertex), MGI_END);
    mgi_topology_destroy(topology);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shared_tables_deliver_the_rate_before_and_after_saving),
        cmocka_unit_test(a_failed_edge_gives_its_host_tables_of_its_own),
        cmocka_unit_test(endpoints_may_share_a_vertex_or_sit_on_a_cpu),
        cmocka_unit_test(a_visitor_can_end_the_visits),
        cmocka_unit_test(bad_options_are_named),
        cmocka_unit_test(a_gpu_is_found_by_its_uuid_or_a_slices_and_a_short_struct_is_not_overrun),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
