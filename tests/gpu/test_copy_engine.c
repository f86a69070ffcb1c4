/* Transfers over the copy engine. */
#include "copy_engine_rig.h"

TEST(rows_reach_a_peer_a_gpu_without_peer_access_and_a_cpu)
{
    form(1, 4, (const int[]){0, 1, 2, MGI_CPU});
    run_each_kind_of_row();
}

TEST(rows_reach_another_endpoint_of_the_same_gpu)
{
    form(1, 2, (const int[]){0, 0});
    run_each_kind_of_row();
}

TEST(rows_reach_another_rank_over_shared_memory)
{
    form(2, 2, (const int[]){0, MGI_CPU});
    skip_under_tsan();
    run_each_kind_of_row();
}

TEST(the_default_rings_carry_rows)
{
    options.lanes = options.slot_bytes = 0;
    form(1, 2, (const int[]){0, 1});
    run((scenario_t){.rows = 1500, .row_bytes = 4000});
}

static void exchange_over_ipc(int rank __attribute__((unused)))
{
    connect_slowly();
    run_each_kind_of_row();
}

TEST(rows_reach_another_process_over_cuda_ipc)
{
    skip_under_tsan();
    run_as_processes(exchange_over_ipc);
}

static const char *name_of_path(uint64_t copy_engine, int source)
{
    static char name[32];
    mgi_path_stats_t path = MGI_PATH_STATS_INIT;
    options.copy_engine = copy_engine;
    form(1, 2, (const int[]){0, MGI_CPU});
    begin((scenario_t){.rows = 10, .row_bytes = 8});
    play();
    await_kernels();
    assert_ok(mgi_transfer_wait(transfers[0], MGI_FOREVER));
    assert_ok(mgi_transfer_path(transfers[0], source, !source, 0, &path));
    snprintf(name, sizeof(name), "%s", path.name);
    finish(MGI_OK, NULL);
    disband(NULL);
    return name;
}

TEST(the_option_comes_before_the_setting_and_stores_are_the_default)
{
    assert_string_equal(name_of_path(MGI_COPY_ENGINE_DEFAULT, 0), "direct");
    setenv("MGI_COPY_ENGINE", "on", 1);
    assert_string_equal(name_of_path(MGI_COPY_ENGINE_DEFAULT, 0), "copy engine");
    assert_string_equal(name_of_path(MGI_COPY_ENGINE_DEFAULT, 1), "direct");
    assert_string_equal(name_of_path(MGI_COPY_ENGINE_OFF, 0), "direct");
    unsetenv("MGI_COPY_ENGINE");

    options.copy_engine = MGI_COPY_ENGINE_ON + 1;
    on_all_ranks(1, join, NULL, MGI_OK, NULL);
    on_all_ranks(1, connect_rank, NULL, MGI_ERR_INVALID, "copy_engine is 3");
    assert_ok(mgi_group_destroy(groups[0]));
}

/* The source has sent all its rows and left, so only the thread that copies knows the cause. */
TEST(a_blocked_cuda_call_stalls_every_rank_and_is_named)
{
    form(2, 2, (const int[]){0, MGI_CPU});
    begin((scenario_t){.rows = 100, .row_bytes = 16});
    stand_in.is_blocked = true;
    play();
    AWAIT(mgi_worker_status_aborted(&transfers[0]->shape));
    stand_in.is_blocked = false;
    finish(MGI_ERR_STALLED, "a CUDA call has been blocked for 1000 ms. A cudaFree");
    skip_under_tsan();
    run((scenario_t){.rows = 5000, .row_bytes = 16});
}

TEST(copies_that_do_not_end_stall_the_transfer_and_hold_its_result_back)
{
    form(1, 2, (const int[]){0, 1});
    is_stuck = true;
    begin((scenario_t){.rows = ENDLESS, .max_bytes = 9000});
    play();
    await_kernels();
    assert_status(mgi_transfer_wait(transfers[0], 50), MGI_AGAIN);
    is_stuck = false;
    finish(MGI_ERR_STALLED, "has ended no copy for 1000 ms");
    run((scenario_t){.rows = 500, .max_bytes = 9000});
}

TEST(a_copy_that_fails_fails_the_transfer)
{
    form(1, 2, (const int[]){0, MGI_CPU});
    fails = true;
    begin((scenario_t){.rows = ENDLESS, .row_bytes = 16});
    play();
    finish(MGI_ERR_DEVICE, "the copy engine of GPU 0: it is broken");
    fails = false;
    run((scenario_t){.rows = 5000, .row_bytes = 16});
}

TEST(the_channel_carries_on_after_cancelling_at_any_moment)
{
    form(1, 3, (const int[]){0, 1, MGI_CPU});
    for (uint64_t round = 0; round < 10; round++) {
        begin((scenario_t){.rows = ENDLESS, .max_bytes = 70000, .large_every = 50});
        play();
        mgi_sleep(round * 500000);
        assert_ok(mgi_transfer_cancel(transfers[0]));
        finish(MGI_ERR_CANCELLED, "cancelled");
        run((scenario_t){.rows = 300, .max_bytes = 70000, .large_every = 50});
    }
}

int main(void)
{
    /* A child cannot use a driver that its parent has started, so that test comes first. */
    const struct CMUnitTest copy_engine[] = {
        cmocka_unit_test_setup(rows_reach_another_process_over_cuda_ipc, reset),
        GPU_TEST(rows_reach_a_peer_a_gpu_without_peer_access_and_a_cpu),
        GPU_TEST(rows_reach_another_endpoint_of_the_same_gpu),
        GPU_TEST(rows_reach_another_rank_over_shared_memory),
        GPU_TEST(the_default_rings_carry_rows),
        cmocka_unit_test_setup(the_option_comes_before_the_setting_and_stores_are_the_default,
                               reset),
        GPU_TEST(a_blocked_cuda_call_stalls_every_rank_and_is_named),
        GPU_TEST(copies_that_do_not_end_stall_the_transfer_and_hold_its_result_back),
        GPU_TEST(a_copy_that_fails_fails_the_transfer),
        GPU_TEST(the_channel_carries_on_after_cancelling_at_any_moment),
    };
    prepare_rig();
    return cmocka_run_group_tests(copy_engine, NULL, NULL);
}
