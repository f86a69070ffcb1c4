/* Every row arrives exactly once, unchanged, where it was sent. */
#include "harness.h"

/* On a GPU it takes this many to go round the default rings. */
static uint64_t many_rows(void)
{
    return light ? 3000 : placement == ON_CPU ? 60000 : 400000;
}

/* Both levels, on default rings and on tiny ones. */
static void deliver(int size, scenario_t scenario)
{
    const mgi_channel_options_t tiny = tiny_rings();
    rig_t *rig = rig_open(size, NULL);
    rig_run_both_levels(rig, scenario);
    rig_close(rig);
    rig = rig_open(size, &tiny);
    scenario.rows = (scenario.rows + 3) / 4;
    rig_run_both_levels(rig, scenario);
    rig_close(rig);
}

TEST(rows_reach_their_owners_among_any_number_of_endpoints)
{
    static const int sizes[] = {1, 2, 3, 4, 7, 8};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        deliver(sizes[i], (scenario_t){.rows = many_rows() + 1, .row_bytes = 16});
}

TEST(more_endpoints_than_a_warp_has_threads)
{
    mgi_channel_options_t options = tiny_rings();
    options.budget_bytes = copies ? 64 << 20 : over ? 10 << 20 : 2 << 20;
    rig_run_both_levels(
        rig_open(MAX_TEST_ENDPOINTS, &options),
        (scenario_t){.rows = light ? 200 : 5000, .row_bytes = 64, .routing = ROUTE_MIXED});
}

TEST(a_transfer_with_no_rows_ends)
{
    deliver(4, (scenario_t){.row_bytes = 16});
    deliver(1, (scenario_t){.row_bytes = 0});
}

TEST(a_single_row_is_not_left_in_a_batch)
{
    deliver(3, (scenario_t){.rows = 1, .row_bytes = 4});
}

TEST(one_sender_is_silent)
{
    deliver(
        4, (scenario_t){.rows = many_rows(), .row_bytes = 16, .quirk = QUIRK_SILENT, .odd_one = 2});
}

TEST(all_rows_go_to_one_endpoint)
{
    deliver(4, (scenario_t){.rows = many_rows(), .row_bytes = 64, .keys = KEYS_ALL_EQUAL});
}

TEST(keys_follow_zipfs_law)
{
    deliver(7, (scenario_t){.rows = many_rows(), .row_bytes = 16, .keys = KEYS_ZIPF});
}

TEST(strided_keys_spread_evenly)
{
    const uint64_t rows = many_rows();
    rig_t *rig = rig_open(8, NULL);
    rig_run_both_levels(rig, (scenario_t){.rows = rows, .row_bytes = 16, .keys = KEYS_STRIDED});
    for (int endpoint = 0; endpoint < rig->size; endpoint++)
        assert_in_range(rig->received[endpoint].rows, rows * 8 / 10, rows * 12 / 10);
}

TEST(a_slow_receiver_holds_senders_back_and_loses_nothing)
{
    const mgi_channel_options_t tiny = tiny_rings();
    for (int slow = 0; slow < 2; slow++) {
        rig_t *rig = rig_open(3, &tiny);
        rig_run_both_levels(
            rig, (scenario_t){.rows = 6000, .row_bytes = 64, .quirk = QUIRK_SLOW, .odd_one = slow});
        rig_close(rig);
    }
}

TEST(rows_of_odd_sizes)
{
    static const uint32_t sizes[] = {4,  5,   7,   8,   12,   17,   24,   33,
                                     64, 100, 255, 256, 1000, 2049, 4095, 4096};
    const mgi_channel_options_t tiny = tiny_rings();
    rig_t *rigs[] = {rig_open(3, NULL), rig_open(3, &tiny)};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        scenario_t scenario = {.rows = many_rows() * 4 / (sizes[i] + 16) + 40,
                               .row_bytes = sizes[i]};
        rig_run_both_levels(rigs[0], scenario);
        rig_run_both_levels(rigs[1], scenario);
        scenario.as_spans = true;
        if (placement != ON_CPU)
            rig_run_both_levels(rigs[0], scenario);
    }
}

TEST(rows_of_all_zeros_or_all_ones_are_ordinary)
{
    static char saved[NOISE_BYTES];
    memcpy(saved, noise, NOISE_BYTES);
    for (int fill = 0; fill <= 0xff; fill += 0xff) {
        memset(noise, fill, NOISE_BYTES);
        deliver(2, (scenario_t){.rows = 5000, .row_bytes = 16});
    }
    memcpy(noise, saved, NOISE_BYTES);
}

TEST(short_and_empty_records)
{
    deliver(4, (scenario_t){.rows = many_rows() / 4, .max_bytes = 300});
    deliver(2, (scenario_t){.rows = many_rows() / 4, .max_bytes = 0});
}

TEST(records_at_the_edge_of_a_slot)
{
    const mgi_channel_options_t tiny = tiny_rings();
    rig_run_both_levels(rig_open(2, &tiny), (scenario_t){.rows = light ? 60 : 700,
                                                         .min_bytes = MGI_MAX_ROW_BYTES - 24,
                                                         .max_bytes = MGI_MAX_ROW_BYTES + 8});
}

TEST(large_records_among_small_ones)
{
    deliver(4, (scenario_t){.rows = light ? 200 : 2000,
                            .max_bytes = light ? 70000 : MGI_MAX_RECORD_BYTES,
                            .large_every = 150});
}

static rig_t *rig_with_lowest_budget(int size, uint64_t lanes)
{
    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    mgi_channel_size_t measured = MGI_CHANNEL_SIZE_INIT;
    options.lanes = lanes;
    rig_t *rig = rig_open(size, NULL);
    uint64_t lowest = 0;
    for (int rank = 0; rank < rig->ranks; rank++) {
        options.budget_bytes = 0;
        assert_ok(rig_measure(rig, rank, &options, &measured));
        lowest = measured.lowest_budget_bytes > lowest ? measured.lowest_budget_bytes : lowest;
        options.budget_bytes = measured.lowest_budget_bytes - 1;
        assert_error(rig_measure(rig, rank, &options, &measured), MGI_ERR_INVALID,
                     "needs at least");
    }
    rig_close(rig);

    /* Room for two records of 1 MiB would make the test too easy. Staging adds buffers of that
     * size, and so does each copied link. */
    options.budget_bytes = lowest;
    assert_true(lowest < (uint64_t)((over ? 7 : 2) + (copies ? size : 0)) * MGI_MAX_RECORD_BYTES);
    return rig_open(size, &options);
}

TEST(everyone_sends_the_largest_records_to_one_endpoint_on_the_lowest_budget)
{
    const scenario_t scenario = {.rows = light ? 1 : 3,
                                 .min_bytes = MGI_MAX_RECORD_BYTES,
                                 .max_bytes = MGI_MAX_RECORD_BYTES,
                                 .keys = KEYS_ALL_EQUAL};
    rig_run_both_levels(rig_with_lowest_budget(light ? 3 : 8, 0), scenario);
}

TEST(many_lanes_share_one_large_slot)
{
    rig_t *rig = rig_with_lowest_budget(3, 4);
    rig->shape.block_threads = 32;
    rig_run_both_levels(rig, (scenario_t){.rows = light ? 130 : 600,
                                          .max_bytes = 9000,
                                          .routing = ROUTE_MIXED,
                                          .flushes = true});
}

TEST(a_broadcast_reaches_every_destination_once)
{
    deliver(4, (scenario_t){.rows = many_rows() / 4, .row_bytes = 24, .routing = ROUTE_TO_EVERY});
    deliver(3, (scenario_t){
                   .rows = 200, .max_bytes = 70000, .large_every = 50, .routing = ROUTE_TO_EVERY});
}

TEST(rows_are_routed_broadcast_and_dropped_in_one_transfer)
{
    deliver(3, (scenario_t){.rows = many_rows(), .row_bytes = 4, .routing = ROUTE_MIXED});
}

TEST(a_channel_joins_any_sources_to_any_destinations)
{
    static const struct {
        int sources[3], destinations[3];
        size_t source_count, destination_count;
    } shapes[] = {
        {{0}, {1}, 1, 1}, {{4, 1}, {3, 0, 2}, 2, 3}, {{0, 1, 2}, {2, 4}, 3, 2}, {{3}, {3}, 1, 1}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        mgi_channel_options_t options = tiny_rings();
        options.sources = shapes[i].sources;
        options.source_count = shapes[i].source_count;
        options.destinations = shapes[i].destinations;
        options.destination_count = shapes[i].destination_count;
        rig_t *rig = rig_open(5, &options);
        rig_run_both_levels(rig,
                            (scenario_t){.rows = 9000, .row_bytes = 16, .routing = ROUTE_MIXED});
        rig_close(rig);
    }
}

static uint32_t draw(uint64_t *seed, uint32_t choices)
{
    *seed = mgi_hash(*seed);
    return mgi_hash_pick(*seed, choices);
}

TEST(random_shapes_and_scenarios)
{
    static const uint32_t sizes[] = {0, 0, 4, 7, 8, 16, 24, 64, 100, 333};
    for (uint64_t round = 1; round <= (light ? 5U : 40U); round++) {
        uint64_t seed = round;
        mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
        options.lanes = 1 + draw(&seed, 24);
        options.slot_bytes = MGI_MAX_ROW_BYTES + draw(&seed, 9000);
        options.slot_count = 2 + draw(&seed, 4);
        options.budget_bytes = 16 << 20;
        rig_t *rig = rig_open(1 + (int)draw(&seed, 6), &options);

        uint32_t sms[MAX_TEST_ENDPOINTS];
        for (int endpoint = 0; endpoint < rig->size; endpoint++)
            sms[endpoint] = 1 + draw(&seed, 4);
        rig->shape.endpoint_sms = sms;
        rig->shape.block_threads = (uint64_t)32 * (1 + draw(&seed, 32));

        scenario_t scenario = {.seed = round, .max_bytes = 20000, .large_every = 200};
        scenario.rows = draw(&seed, light ? 2000 : 20000);
        scenario.row_bytes = sizes[draw(&seed, COUNT_OF(sizes))];
        scenario.keys = (keys_t)draw(&seed, 4);
        scenario.routing = (routing_t)draw(&seed, 3);
        scenario.flushes = draw(&seed, 2);
        rig_run_both_levels(rig, scenario);
        rig_close(rig);
    }
}

int run_delivery_tests(void)
{
    const struct CMUnitTest delivery[] = {
        RIG_TEST(rows_reach_their_owners_among_any_number_of_endpoints),
        RIG_TEST(more_endpoints_than_a_warp_has_threads),
        RIG_TEST(a_transfer_with_no_rows_ends),
        RIG_TEST(a_single_row_is_not_left_in_a_batch),
        RIG_TEST(one_sender_is_silent),
        RIG_TEST(all_rows_go_to_one_endpoint),
        RIG_TEST(keys_follow_zipfs_law),
        RIG_TEST(strided_keys_spread_evenly),
        RIG_TEST(a_slow_receiver_holds_senders_back_and_loses_nothing),
        RIG_TEST(rows_of_odd_sizes),
        RIG_TEST(rows_of_all_zeros_or_all_ones_are_ordinary),
        RIG_TEST(short_and_empty_records),
        RIG_TEST(records_at_the_edge_of_a_slot),
        RIG_TEST(large_records_among_small_ones),
        RIG_TEST(everyone_sends_the_largest_records_to_one_endpoint_on_the_lowest_budget),
        RIG_TEST(many_lanes_share_one_large_slot),
        RIG_TEST(a_broadcast_reaches_every_destination_once),
        RIG_TEST(rows_are_routed_broadcast_and_dropped_in_one_transfer),
        RIG_TEST(a_channel_joins_any_sources_to_any_destinations),
        RIG_TEST(random_shapes_and_scenarios),
    };
    return cmocka_run_group_tests(delivery, NULL, NULL);
}
