/* Whatever goes wrong, every endpoint stops, the cause is named, and the channel works afterwards.
 */
#include "harness.h"

#include <pthread.h>
#include <stdio.h>

static rig_t *small_rig(int size)
{
    const mgi_channel_options_t tiny = tiny_rings();
    return rig_open(size, &tiny);
}

static void start(rig_t *rig, scenario_t scenario)
{
    rig_begin(rig, scenario);
    rig_launch(rig);
}

/* With either of the first two endpoints at fault, so that a mixed group tries both devices. */
static void expect_quirk_to_fail(scenario_t scenario, mgi_status_t status, const char *words)
{
    rig_t *rig = small_rig(3);
    for (int low_level = scenario.quirk >= QUIRK_DEAF; low_level <= 1; low_level++) {
        for (scenario.odd_one = 0; scenario.odd_one < 2; scenario.odd_one++) {
            char name[32];
            snprintf(name, sizeof(name), "endpoint %d", scenario.odd_one);
            scenario.low_level = low_level;
            start(rig, scenario);
            assert_error(mgi_transfer_wait(rig->transfer, MGI_FOREVER), status, name);
            rig_expect_failure(rig, status, words);
        }
    }
    rig_close(rig);
}

static void *cancel_once_rows_flow(void *argument)
{
    rig_t *rig = argument;
    for (int ms = 0; ms < 60000 && !rig_has_heard(rig); ms++)
        sleep_ms(1);
    mgi_transfer_cancel(rig->transfer);
    return NULL;
}

TEST(cancel_in_mid_flight)
{
    const scenario_t scenarios[] = {
        {.rows = ENDLESS, .row_bytes = 16},
        {.rows = ENDLESS, .row_bytes = 64, .low_level = true},
        {.rows = ENDLESS, .max_bytes = 60000, .large_every = 40},
    };
    rig_t *rig = rig_open(4, NULL);
    for (size_t i = 0; i < COUNT_OF(scenarios); i++) {
        /* From another thread, since a launch may block until its kernel ends. */
        pthread_t canceller;
        rig_begin(rig, scenarios[i]);
        assert_int_equal(pthread_create(&canceller, NULL, cancel_once_rows_flow, rig), 0);
        rig_launch(rig);
        pthread_join(canceller, NULL);
        assert_true(rig_has_heard(rig));
        rig_expect_failure(rig, MGI_ERR_CANCELLED, "cancelled");
    }
}

TEST(cancel_before_the_launch)
{
    rig_t *rig = small_rig(2);
    rig_begin(rig, (scenario_t){.rows = 10, .row_bytes = 16});
    assert_ok(mgi_transfer_cancel(rig->transfer));
    rig_launch(rig);
    rig_expect_failure(rig, MGI_ERR_CANCELLED, "cancelled");
}

TEST(cancel_after_the_result_changes_nothing)
{
    rig_t *rig = small_rig(2);
    start(rig, (scenario_t){.rows = 1000, .row_bytes = 16});
    rig_check(rig);
    assert_ok(mgi_transfer_cancel(rig->transfer));
    rig_check(rig);
}

TEST(an_error_on_one_endpoint_stops_all)
{
    expect_quirk_to_fail((scenario_t){.rows = ENDLESS, .row_bytes = 16, .quirk = QUIRK_RAISES},
                         MGI_ERR_ENDPOINT, "raised error 42");
}

TEST(a_row_for_no_such_endpoint_is_an_error)
{
    scenario_t scenario = {
        .rows = 5000, .row_bytes = 16, .quirk = QUIRK_MISROUTES, .quirk_value = 3};
    expect_quirk_to_fail(scenario, MGI_ERR_INVALID, "routed a row to 3,");
    scenario.quirk_value = -1;
    expect_quirk_to_fail(scenario, MGI_ERR_INVALID, "routed a row to -1,");
}

TEST(a_row_for_an_endpoint_that_only_sends_is_an_error)
{
    static const int destination = 2;
    mgi_channel_options_t options = tiny_rings();
    options.destinations = &destination;
    options.destination_count = 1;
    rig_t *rig = rig_open(3, &options);
    for (int culprit = 0; culprit < 2; culprit++) {
        start(rig,
              (scenario_t){
                  .rows = 5000, .row_bytes = 16, .quirk = QUIRK_MISROUTES, .odd_one = culprit});
        rig_expect_failure(rig, MGI_ERR_INVALID, "routed a row to 0, which is not a destination");
    }
}

TEST(an_oversized_record_is_an_error)
{
    expect_quirk_to_fail((scenario_t){.rows = 5000, .max_bytes = 50, .quirk = QUIRK_OVERSIZED},
                         MGI_ERR_INVALID, "a row of 1048577 bytes");
}

TEST(leaving_before_the_end_is_an_error)
{
    expect_quirk_to_fail((scenario_t){.rows = 100, .row_bytes = 16, .quirk = QUIRK_LEAVES_EARLY},
                         MGI_ERR_INVALID, "left before it had finished");
}

TEST(sending_after_finishing_is_an_error)
{
    expect_quirk_to_fail(
        (scenario_t){.rows = 100, .row_bytes = 16, .quirk = QUIRK_SENDS_AFTER_FINISH},
        MGI_ERR_INVALID, "after it had finished");
}

TEST(the_watchdog_names_a_sender_that_does_not_receive)
{
    rig_t *rig = small_rig(2);
    rig->options.stall_ms = 50;
    start(rig,
          (scenario_t){.rows = ENDLESS, .row_bytes = 64, .low_level = true, .quirk = QUIRK_DEAF});
    rig_expect_failure(rig, MGI_ERR_STALLED, "endpoint 1 waits for endpoint 0 to receive");
}

TEST(the_watchdog_names_a_source_that_does_not_finish)
{
    rig_t *rig = small_rig(3);
    rig->options.stall_ms = 50;
    start(rig, (scenario_t){.rows = 100,
                            .row_bytes = 16,
                            .low_level = true,
                            .quirk = QUIRK_NEVER_FINISHES,
                            .odd_one = 2});
    assert_error(mgi_transfer_wait(rig->transfer, MGI_FOREVER), MGI_ERR_STALLED,
                 over ? "endpoint 0 waits for rows from"
                      : "endpoint 0 waits for rows from endpoint 2;");
    rig_expect_failure(
        rig, MGI_ERR_STALLED,
        over ? ", and has not called finish"
             : "endpoint 2 waits for rows from endpoint 2, and has not called finish");
}

TEST(a_peer_that_computes_is_not_a_stall)
{
    rig_t *rig = small_rig(3);
    rig->options.stall_ms = light ? 150 : 50;
    for (int busy = 0; busy < 2; busy++) {
        scenario_t scenario = {
            .rows = 3000, .row_bytes = 16, .odd_one = busy, .quirk_value = over ? 800 : 300};
        scenario.quirk = QUIRK_BUSY_FIRST;
        rig_run(rig, scenario);
        scenario.quirk = QUIRK_BUSY_POLLING;
        scenario.low_level = true;
        rig_run(rig, scenario);
    }
}

TEST(the_deadline_ends_a_transfer_that_nobody_waits_on)
{
    rig_t *rig = small_rig(2);
    rig->options.timeout_ms = 100;
    start(rig, (scenario_t){.rows = ENDLESS, .row_bytes = 16});
    sleep_ms(1000);
    /* Had the watchdog not ended it, this cancel would be the cause. */
    assert_ok(mgi_transfer_cancel(rig->transfer));
    rig_expect_failure(rig, MGI_ERR_TIMEOUT, "did not end within 100 ms");
}

TEST(a_wait_that_times_out_leaves_the_transfer_running)
{
    skip_if_launches_block();
    rig_t *rig = small_rig(2);
    mgi_stats_t stats = MGI_STATS_INIT;
    start(rig, (scenario_t){.rows = ENDLESS, .row_bytes = 16});
    assert_status(mgi_transfer_wait(rig->transfer, 0), MGI_AGAIN);
    assert_status(mgi_transfer_wait(rig->transfer, 20), MGI_AGAIN);
    assert_error(mgi_transfer_stats(rig->transfer, 0, 1, &stats), MGI_ERR_BUSY, "wait on it");
    assert_error(mgi_channel_destroy(rig->channel), MGI_ERR_BUSY, "has a transfer");

    /* Destroying it is what cancels it. */
    rig_end(rig);
    rig_run(rig, (scenario_t){.rows = 1000, .row_bytes = 16});
}

/* Endpoint 0 is on the device under test. Endpoint 1, which starts late or never, is a thread. */
static rig_t *start_without_endpoint_1(uint64_t timeout_ms)
{
    const placement_t chosen = placement;
    placement = chosen == ON_CPU ? ON_CPU : ON_BOTH;
    rig_t *rig = small_rig(2);
    placement = chosen;
    rig->options.stall_ms = 20;
    rig->options.timeout_ms = timeout_ms;
    rig_begin(rig, (scenario_t){.rows = 3000, .row_bytes = 16});
#if MGI_HAVE_CUDA
    if (chosen != ON_CPU) {
        const mgi_status_t status = gpu_side_launch(rig, &rig->shape, 1);
        skip_if_environment_refused(status);
        assert_ok(status);
    }
#endif
    return rig;
}

static void *run_endpoint_0_if_on_cpu(void *argument)
{
    rig_t *rig = argument;
    mgi_port_t *port;
    if (rig->devices[0] == MGI_CPU && mgi_port_open(rig->transfer, 0, &port) == MGI_OK) {
        cpu_kernel(port, rig);
        mgi_port_close(port);
    }
    return NULL;
}

TEST(a_peer_that_has_not_launched_trips_only_the_deadline)
{
    pthread_t first;
    rig_t *rig = start_without_endpoint_1(1000);
    assert_int_equal(pthread_create(&first, NULL, run_endpoint_0_if_on_cpu, rig), 0);
    pthread_join(first, NULL);
    /* Either rank's deadline may pass first, and each speaks of its own endpoints. */
    rig_expect_failure(
        rig, MGI_ERR_TIMEOUT,
        over ? "endpoint 0 waits for "
             : "endpoint 1 has not launched; endpoint 0 waits for endpoint 1 to receive");
}

static mgi_status_t run_endpoint_1(int rank, void *context)
{
    rig_t *rig = context;
    mgi_port_t *port;
    const mgi_status_t status = mgi_port_open(rig->transfers[rank], 1, &port);
    if (status == MGI_OK) {
        cpu_kernel(port, rig);
        mgi_port_close(port);
    }
    return status;
}

TEST(a_peer_may_launch_long_after_the_stall_time)
{
    pthread_t first;
    rig_t *rig = start_without_endpoint_1(60000);
    assert_int_equal(pthread_create(&first, NULL, run_endpoint_0_if_on_cpu, rig), 0);
    assert_status(mgi_transfer_wait(rig->transfer, 300), MGI_AGAIN);
    assert_ok(on_rank(rig_rank_of(rig, 1), run_endpoint_1, rig, 0));
    pthread_join(first, NULL);
    rig_check(rig);
}

int run_failure_tests(void)
{
    const struct CMUnitTest failure[] = {
        RIG_TEST(cancel_in_mid_flight),
        RIG_TEST(cancel_before_the_launch),
        RIG_TEST(cancel_after_the_result_changes_nothing),
        RIG_TEST(an_error_on_one_endpoint_stops_all),
        RIG_TEST(a_row_for_no_such_endpoint_is_an_error),
        RIG_TEST(a_row_for_an_endpoint_that_only_sends_is_an_error),
        RIG_TEST(an_oversized_record_is_an_error),
        RIG_TEST(leaving_before_the_end_is_an_error),
        RIG_TEST(sending_after_finishing_is_an_error),
        RIG_TEST(the_watchdog_names_a_sender_that_does_not_receive),
        RIG_TEST(the_watchdog_names_a_source_that_does_not_finish),
        RIG_TEST(a_peer_that_computes_is_not_a_stall),
        RIG_TEST(the_deadline_ends_a_transfer_that_nobody_waits_on),
        RIG_TEST(a_wait_that_times_out_leaves_the_transfer_running),
        RIG_TEST(a_peer_that_has_not_launched_trips_only_the_deadline),
        RIG_TEST(a_peer_may_launch_long_after_the_stall_time),
    };
    return cmocka_run_group_tests(failure, NULL, NULL);
}
