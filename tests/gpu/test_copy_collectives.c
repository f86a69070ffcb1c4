/* Broadcast and gather over the copy engine. */
#include "copy_engine_rig.h"

static mgi_buffer_t own[MAX_ENDPOINTS], all[MAX_ENDPOINTS];
static int root;

static void fill_buffer(mgi_buffer_t *buffer, int endpoint, uint64_t first_word, uint64_t words)
{
    const mgi_gpu_ops_t *gpu;
    assert_ok(mgi_gpu_open(&gpu));
    assert_ok(gpu->enter(devices[endpoint]));
    assert_ok(gpu->allocate(MGI_MEMORY_GPU, words * sizeof(uint64_t), &buffer->data));
    gpu->leave();
    buffer->bytes = words * sizeof(uint64_t);
    for (uint64_t i = 0; i < words; i++)
        ((uint64_t *)buffer->data)[i] = mgi_hash(first_word + i);
}

static void check_buffer(mgi_buffer_t buffer, uint64_t first_word)
{
    const mgi_gpu_ops_t *gpu;
    uint64_t wrong = 0;
    for (uint64_t i = 0; i < buffer.bytes / sizeof(uint64_t); i++)
        wrong += ((uint64_t *)buffer.data)[i] != mgi_hash(first_word + i);
    assert_int_equal(wrong, 0);
    assert_ok(mgi_gpu_open(&gpu));
    gpu->release(MGI_MEMORY_GPU, buffer.data);
}

static mgi_status_t gather(int index, void *limits)
{
    const int rank = first_rank + index, first = rank * size / rank_count;
    return mgi_op_gather(channels[rank], root, own + first, all + first, NULL, limits);
}

static mgi_status_t broadcast(int index, void *limits)
{
    const int rank = first_rank + index;
    return mgi_op_broadcast(channels[rank], root, all + rank * size / rank_count, limits);
}

/* A gather and then a broadcast from its root; or with MGI_EVERY, an all-gather. */
static void spread(int to, uint64_t words)
{
    const int first = first_rank * size / rank_count, end = end_rank * size / rank_count;
    root = to;
    stand_in.launch_count = 0;
    for (int i = first; i < end; i++) {
        fill_buffer(&own[i], i, (uint64_t)i * words, words);
        fill_buffer(&all[i], i, UINT32_MAX, (uint64_t)size * words);
    }
    on_all_ranks(end_rank - first_rank, gather, NULL, MGI_OK, NULL);
    if (root != MGI_EVERY)
        on_all_ranks(end_rank - first_rank, broadcast, NULL, MGI_OK, NULL);
    for (int i = first; i < end; i++) {
        check_buffer(own[i], (uint64_t)i * words);
        check_buffer(all[i], 0);
    }
    assert_int_equal(stand_in.launch_count, 0);
}

TEST(collectives_launch_no_kernel_among_the_gpus_of_a_rank)
{
    form_ranks(0, 1, 1, 3, (const int[]){0, 1, 0});
    spread(1, 1001);
    spread(MGI_EVERY, 7);
}

TEST(collectives_launch_no_kernel_among_ranks_that_are_threads)
{
    form_ranks(0, 2, 2, 4, (const int[]){0, 0, 1, 0});
    spread(2, 1001);
    spread(MGI_EVERY, 7);
}

static void spread_over_ipc(int rank __attribute__((unused)))
{
    const int mappings = stand_in.mappings;
    spread(1, 2 << 20);
    assert_int_equal(stand_in.mappings, mappings);
}

TEST(collectives_map_the_large_buffers_of_other_processes)
{
    run_as_processes(spread_over_ipc);
}

static atomic_bool has_returned;
static _Thread_local bool is_late;

static mgi_status_t copy_late(void *queue, void *to, const void *from, size_t bytes)
{
    mgi_sleep(is_late ? 300 * MGI_NS_PER_MS : 0);
    assert_false(has_returned);
    return driver.copy(queue, to, from, bytes);
}

static mgi_status_t broadcast_to_a_late_rank(int rank, void *context __attribute__((unused)))
{
    mgi_op_options_t limits = {sizeof(limits), .timeout_ms = rank ? WAIT_LIMIT_MS : 100};
    is_late = rank;
    const mgi_status_t status = broadcast(rank, &limits);
    has_returned = true;
    return rank || status == MGI_ERR_TIMEOUT ? MGI_OK : MGI_ERR_CORRUPT;
}

TEST(a_root_that_times_out_waits_for_the_thread_that_reads_its_buffer)
{
    const mgi_gpu_ops_t *ops;
    form_ranks(0, 2, 2, 2, (const int[]){0, 1});
    slow_down(false);
    assert_ok(mgi_gpu_open(&ops));
    ((mgi_gpu_ops_t *)ops)->copy = copy_late;
    root = 0;
    for (int i = 0; i < size; i++)
        fill_buffer(&all[i], i, 0, 100);
    on_all_ranks(2, broadcast_to_a_late_rank, NULL, MGI_OK, NULL);
    for (int i = 0; i < size; i++)
        check_buffer(all[i], 0);
    slow_down(false);
    spread(0, 100);
}

int main(void)
{
    /* A child cannot use a driver that its parent has started, so that test comes first. */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(collectives_map_the_large_buffers_of_other_processes, reset),
        GPU_TEST(collectives_launch_no_kernel_among_the_gpus_of_a_rank),
        GPU_TEST(collectives_launch_no_kernel_among_ranks_that_are_threads),
        GPU_TEST(a_root_that_times_out_waits_for_the_thread_that_reads_its_buffer),
    };
    prepare_rig();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
