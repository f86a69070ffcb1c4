/* Relays and bounces carry what the direct path would, and never deadlock. */
#include "../support/plans.h"
#include "harness.h"

#include "base/status.h"

#include <math.h>
#include <unistd.h>

#define ALL_MAPPED (MGI_PATH_DIRECT | MGI_PATH_RELAY | MGI_PATH_BOUNCE)

/* Unless a test asks for another scheduler it gets one that leaves no path idle. */
static rig_t *open_planned(machine_t machine, int source, int destination,
                           mgi_channel_options_t options)
{
    mgi_plan_t *plan = plan_on(machine, source, destination);
    options.plan = plan;
    options.scheduler = options.scheduler ? options.scheduler : MGI_SCHEDULER_WEIGHTED;
    if (source != destination) {
        options.sources = &source;
        options.destinations = &destination;
        options.source_count = options.destination_count = 1;
    }
    rig_t *rig = rig_open(PLANNED_ENDPOINTS, &options);
    mgi_plan_destroy(plan);
    return rig;
}

typedef struct spread {
    size_t count;
    mgi_path_stats_t paths[8];
    uint64_t kinds; /* That carried something. */
} spread_t;

/* Runs a scenario, and checks that a pair's paths add up to what it sent. */
static spread_t run_and_read(rig_t *rig, scenario_t scenario, int source, int destination)
{
    spread_t spread = {0};
    rig_begin(rig, scenario);
    rig_launch(rig);
    rig_check(rig);
    mgi_stats_t whole = rig_stats(rig, source, destination);
    for (mgi_path_stats_t path = MGI_PATH_STATS_INIT;
         rig_path(rig, source, destination, spread.count, &path) == MGI_OK;) {
        assert_in_range(spread.count, 0, COUNT_OF(spread.paths) - 1);
        assert_int_equal(path.batches_in_flight, 0);
        spread.paths[spread.count++] = path;
        spread.kinds |= path.bytes ? path.kind : 0;
        whole.bytes -= path.bytes;
        whole.batches -= path.batches;
    }
    assert_int_equal(whole.bytes, 0);
    assert_int_equal(whole.batches, 0);
    rig_end(rig);
    return spread;
}

/* Enough to go round the smallest rings of every path many times. */
static scenario_t rows_of(uint32_t row_bytes)
{
    return (scenario_t){.rows = (light ? 1000000 : 3000000) / (row_bytes ? row_bytes : 300),
                        .row_bytes = row_bytes,
                        .max_bytes = 50000,
                        .large_every = 200};
}

/* In a mixed group these give the ends and the relays every device, and a GPU that only relays. */
TEST(a_pair_uses_relays_and_a_bounce_beside_its_direct_path)
{
    static const int pairs[][2] = {{0, 1}, {1, 3}, {0, 2}, {3, 0}};
    static const uint32_t sizes[] = {16, 100, 4096, 0};
    for (size_t p = 0; p < COUNT_OF(pairs); p++) {
        rig_t *rig = open_planned(MESH, pairs[p][0], pairs[p][1], tiny_rings());
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            scenario_t scenario = rows_of(sizes[i]);
            scenario.low_level = (p + i) % 2;
            const spread_t spread = run_and_read(rig, scenario, pairs[p][0], pairs[p][1]);
            assert_int_equal(spread.count, 4);
            assert_int_equal(spread.kinds, ALL_MAPPED);
        }
        rig_close(rig);
    }
}

TEST(a_mask_leaves_out_kinds_of_path)
{
    for (uint64_t kinds = 1; kinds <= ALL_MAPPED; kinds++) {
        mgi_channel_options_t options = tiny_rings();
        options.paths = kinds;
        rig_t *rig = open_planned(MESH, 0, 1, options);
        const spread_t spread = run_and_read(rig, rows_of(64), 0, 1);
        assert_int_equal(spread.kinds, kinds | MGI_PATH_DIRECT);
        assert_true((kinds & MGI_PATH_DIRECT) || spread.paths[0].share < 0.15);
        rig_close(rig);
    }
}

TEST(small_transfers_and_ordered_ones_keep_to_the_direct_path)
{
    mgi_channel_options_t options = tiny_rings();
    rig_t *rig = open_planned(MESH, 0, 1, options);
    const scenario_t small = {.rows = 400, .row_bytes = 64};
    assert_int_equal(run_and_read(rig, small, 0, 1).kinds, MGI_PATH_DIRECT);
    options.ordered = true;
    rig = open_planned(MESH, 0, 1, options);
    assert_int_equal(run_and_read(rig, rows_of(64), 0, 1).count, 1);
}

TEST(relays_in_a_cycle_with_the_smallest_buffers_and_a_slow_receiver)
{
    mgi_channel_options_t options = tiny_rings();
    options.lanes = 1;
    rig_t *rig = open_planned(CIRCLE, 0, 0, options);
    for (int slow = 0; slow < PLANNED_ENDPOINTS; slow++) {
        scenario_t scenario = rows_of(slow < 2 ? 256 : 0);
        scenario.rows /= 2;
        scenario.low_level = slow % 2;
        scenario.routing = ROUTE_MIXED;
        scenario.quirk = QUIRK_SLOW;
        scenario.odd_one = slow;
        const spread_t spread = run_and_read(rig, scenario, (slow + 1) % PLANNED_ENDPOINTS, slow);
        assert_int_equal(spread.count, 2);
        assert_true(spread.paths[1].kind == MGI_PATH_RELAY && spread.paths[1].bytes > 0);
    }
}

TEST(relays_run_while_the_kernels_hold_every_sm_that_they_may)
{
    if (placement != ON_GPU || over || light) {
        print_message("skipped: it needs all endpoints on one GPU, at full speed\n");
        skip();
    }
    const mgi_channel_options_t usual = MGI_CHANNEL_OPTIONS_INIT;
    const scenario_t scenario = {.rows = 30000, .row_bytes = 4096};
    for (uint64_t threads = 256; threads <= 1024; threads *= 4) {
        rig_t *pair = open_planned(MESH, 0, 1, usual), *all = open_planned(CIRCLE, 0, 0, usual);
        pair->shape.block_threads = all->shape.block_threads = threads;
        assert_int_equal(run_and_read(pair, scenario, 0, 1).kinds, ALL_MAPPED);
        assert_true(run_and_read(all, scenario, 1, 0).kinds & MGI_PATH_RELAY);
#if MGI_HAVE_CUDA
        all->shape.sms = (uint64_t)gpu_sms() / PLANNED_ENDPOINTS;
#endif
        assert_true(run_and_read(all, scenario, 1, 0).kinds & MGI_PATH_RELAY);
        rig_close_all(NULL);
    }
}

TEST(what_a_cancelled_transfer_left_in_relays_does_no_harm)
{
    skip_if_launches_block();
    for (int machine = MESH; machine <= CIRCLE; machine++) {
        const int source = machine == MESH ? 1 : 3;
        rig_t *rig = open_planned((machine_t)machine, source, 3, tiny_rings());
        for (unsigned ms = 0; ms < (light ? 3 : 12); ms++) {
            rig_begin(rig, (scenario_t){.rows = ENDLESS, .row_bytes = ms % 2 ? 4096 : 100});
            rig_launch(rig);
            sleep_ms(2 * ms);
            assert_ok(rig_cancel(rig, rig_rank_of(rig, source)));
            assert_status(rig_wait(rig, rig_rank_of(rig, 3)), MGI_ERR_CANCELLED);
            rig_end(rig);
            assert_true(run_and_read(rig, rows_of(1000), 1, machine == MESH ? 3 : 0).kinds &
                        MGI_PATH_RELAY);
        }
        rig_close(rig);
    }
}

static mgi_status_t close_and_meet_in_either_order(int rank, void *context)
{
    rig_t *rig = context;
    if (rank) {
        MGI_TRY(mgi_channel_destroy(rig->channels[rank]));
        rig->channels[rank] = NULL;
    }
    return mgi_group_all_gather(rig->groups[rank], NULL, 0, NULL, 30000);
}

TEST(a_rank_that_only_relays_does_not_hold_up_a_barrier)
{
    if (!over) {
        print_message("skipped: it needs several ranks\n");
        skip();
    }
    rig_t *rig = open_planned(MESH, 0, 1, tiny_rings());
    assert_true(run_and_read(rig, rows_of(64), 0, 1).kinds & MGI_PATH_RELAY);
    rig_on_all_ranks(rig, close_and_meet_in_either_order, MGI_OK, NULL);

    assert_ok(mgi_transfer_create(rig->channel, 64, NULL, &rig->transfer));
    assert_error(mgi_transfer_wait(rig->transfer, MGI_FOREVER), MGI_ERR_PEER,
                 "rows were relayed through its memory");
}

TEST(the_weighted_scheduler_keeps_to_the_plan)
{
    rig_t *rig = open_planned(MESH, 0, 1, tiny_rings());
    const spread_t spread = run_and_read(rig, rows_of(4096), 0, 1);
    assert_int_equal(spread.count, 4);
    for (const mgi_path_stats_t *path = spread.paths; path < spread.paths + 4; path++)
        assert_true(fabs(path->planned_share - 0.25) < 1e-3 && fabs(path->share - 0.25) < 0.09);
}

TEST(weights_may_change_while_rows_flow)
{
    skip_if_launches_block();
    for (int is_adaptive = 0; is_adaptive < 2; is_adaptive++) {
        mgi_channel_options_t options = tiny_rings();
        options.scheduler = is_adaptive ? MGI_SCHEDULER_ADAPTIVE : MGI_SCHEDULER_LEAST_LOADED;
        rig_t *rig = open_planned(MESH, 0, 1, options);
        mgi_path_stats_t direct = {.weight = 0.25, .planned_share = 0.25};
        for (int turn = 0; turn < 100 && direct.weight == direct.planned_share; turn++)
            direct = run_and_read(rig, rows_of(turn % 2 ? 0 : 16), 0, 1).paths[0];
        assert_true(direct.weight != direct.planned_share);
        rig_run(rig, rows_of(100));
    }
}

/* It favours one path, and then gives weights that must be ignored. */
static void favour(void *context, const mgi_path_stats_t *const *paths, size_t count,
                   double *weights)
{
    const bool has_favoured = paths[0]->weight == 0;
    for (size_t i = 0; i < count; i++)
        weights[i] = has_favoured ? NAN : strcmp(paths[i]->name, context) == 0 ? 7 : 0;
}

TEST(the_caller_sets_the_weights)
{
    static char names[][16] = {"via 2", "via 3", "via host memory"};
    for (size_t n = 0; n < COUNT_OF(names); n++) {
        mgi_channel_options_t options = tiny_rings();
        options.weigh = favour;
        options.weigh_context = names[n];
        rig_t *rig = open_planned(MESH, 0, 1, options);
        const spread_t spread = run_and_read(rig, rows_of(64), 0, 1);
        assert_int_equal(spread.count, 4);
        for (const mgi_path_stats_t *path = spread.paths + 1; path < spread.paths + 4; path++)
            assert_true(strcmp(path->name, names[n]) == 0 ? path->share > 0.85 : path->bytes == 0);
        rig_close(rig);
    }
}

TEST(a_stored_plan_is_followed)
{
    char file[] = "/tmp/mgi-plan-XXXXXX";
    const mgi_channel_options_t tiny = tiny_rings();
    mgi_plan_t *plan = plan_on(CIRCLE, 0, 0);
    assert_int_equal(close(mkstemp(file)), 0);
    assert_ok(mgi_plan_save(plan, file));
    mgi_plan_destroy(plan);
    setenv("MGI_PLAN_FILE", file, 1);
    rig_t *rig = rig_open(PLANNED_ENDPOINTS, &tiny);
    unsetenv("MGI_PLAN_FILE");
    unlink(file);
    assert_string_equal(run_and_read(rig, rows_of(64), 0, 3).paths[1].name, "via 1, 2");
}

static mgi_status_t make_channel_for_four(int rank, void *context)
{
    mgi_channel_t *channel;
    return rig_make_channel(rank, context, &channel);
}

TEST(a_plan_for_another_group_is_refused)
{
    mgi_channel_options_t options = tiny_rings();
    rig_t *rig = rig_open(3, &options);
    mgi_plan_t *plan = plan_on(MESH, 0, 0);
    options.plan = plan;
    rig_set_options(rig, &options);
    rig_on_all_ranks(rig, make_channel_for_four, MGI_ERR_INVALID,
                     "it has 4 endpoints, and the group has 3");
    mgi_plan_destroy(plan);
    rig_run(rig, rows_of(64));
}

TEST(a_budget_with_no_room_for_indirect_paths_leaves_the_direct_paths)
{
    mgi_channel_options_t options = tiny_rings();
    rig_t *rig = rig_open(PLANNED_ENDPOINTS, &options);
    uint64_t budget = 0;
    for (int rank = 0; rank < rig->ranks; rank++) {
        mgi_channel_size_t size = MGI_CHANNEL_SIZE_INIT;
        assert_ok(rig_measure(rig, rank, &options, &size));
        budget = size.lowest_budget_bytes > budget ? size.lowest_budget_bytes : budget;
    }
    options.budget_bytes = budget;
    assert_int_equal(run_and_read(open_planned(CIRCLE, 0, 0, options), rows_of(64), 1, 0).count, 1);
}

int run_path_tests(void)
{
    const struct CMUnitTest paths[] = {
        RIG_TEST(a_pair_uses_relays_and_a_bounce_beside_its_direct_path),
        RIG_TEST(a_mask_leaves_out_kinds_of_path),
        RIG_TEST(small_transfers_and_ordered_ones_keep_to_the_direct_path),
        RIG_TEST(relays_in_a_cycle_with_the_smallest_buffers_and_a_slow_receiver),
        RIG_TEST(relays_run_while_the_kernels_hold_every_sm_that_they_may),
        RIG_TEST(what_a_cancelled_transfer_left_in_relays_does_no_harm),
        RIG_TEST(a_rank_that_only_relays_does_not_hold_up_a_barrier),
        RIG_TEST(the_weighted_scheduler_keeps_to_the_plan),
        RIG_TEST(weights_may_change_while_rows_flow),
        RIG_TEST(the_caller_sets_the_weights),
        RIG_TEST(a_stored_plan_is_followed),
        RIG_TEST(a_plan_for_another_group_is_refused),
        RIG_TEST(a_budget_with_no_room_for_indirect_paths_leaves_the_direct_paths),
    };
    return cmocka_run_group_tests(paths, NULL, NULL);
}
