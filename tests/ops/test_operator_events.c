/* Operators on a GPU keep to the order of the caller's streams and events. */
#include "../support/operators.h"

#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <threads.h>

#define ENDPOINTS 2
#define ROWS 50000
#define KEY_SUM ((int64_t)ENDPOINTS * ROWS * (ENDPOINTS * ROWS - 1) / 2)
#define assert_cuda(call) assert_string_equal(cudaGetErrorName(call), "cudaSuccess")

static mgi_channel_t *channel;
static cudaStream_t streams[2];
static int64_t *keys, *right_keys;
static mgi_table_t tables[ENDPOINTS];
static atomic_int naps_left;

static void hold_stream(void *context __attribute__((unused)))
{
    while (naps_left-- > 0)
        thrd_sleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

/* The keys are all -1 until the stream has waited so long. */
static void write_keys_late(cudaStream_t stream, int milliseconds)
{
    const size_t bytes = sizeof(*keys) * ENDPOINTS * ROWS;
    naps_left = milliseconds;
    assert_cuda(cudaMemset(keys, 0xff, bytes));
    assert_cuda(cudaDeviceSynchronize());
    assert_cuda(cudaLaunchHostFunc(stream, hold_stream, NULL));
    assert_cuda(cudaMemcpyAsync(keys, right_keys, bytes, cudaMemcpyDeviceToDevice, stream));
}

static void check_keys(int which)
{
    const mgi_op_options_t options = {sizeof(options), .stream = streams[0]};
    int64_t sum = 0;
    assert_ok(sum_keys(which, channel, tables, ENDPOINTS, &options, &sum));
    assert_int_equal(sum, KEY_SUM);
}

/* The first round loads the kernels, which may wait for the whole GPU. */
TEST(an_operator_follows_the_work_on_its_stream)
{
    for (int round = 0; round < 2 * OPERATOR_COUNT; round++) {
        write_keys_late(streams[0], 50);
        check_keys(round % OPERATOR_COUNT);
    }
}

TEST(an_operator_follows_an_arrays_event)
{
    static cudaEvent_t event;
    assert_cuda(cudaEventCreate(&event));
    tables[1].array.sync_event = &event;
    for (int which = 0; which < OPERATOR_COUNT; which++) {
        write_keys_late(streams[1], 50);
        assert_cuda(cudaEventRecord(event, streams[1]));
        check_keys(which);
    }
    mgi_table_t copy;
    write_keys_late(streams[1], 50);
    assert_cuda(cudaEventRecord(event, streams[1]));
    assert_ok(mgi_table_copy(&tables[1], 0, &copy));
    assert_int_equal(take_keys(&copy), KEY_SUM - (int64_t)ROWS * (ROWS - 1) / 2);
    tables[1].array.sync_event = NULL;
    assert_cuda(cudaEventDestroy(event));
}

TEST(a_stuck_stream_is_a_timeout_and_the_channel_serves_again)
{
    const mgi_op_options_t options = {sizeof(options), .stream = streams[0], .timeout_ms = 100};
    int64_t sum = 0;
    write_keys_late(streams[0], 15000);
    const mgi_status_t status = sum_keys(SHUFFLE, channel, tables, ENDPOINTS, &options, &sum);
    const bool was_held = naps_left > 0;
    naps_left = 0;
    assert_status(status, MGI_ERR_TIMEOUT);
    assert_true(was_held);
    assert_cuda(cudaStreamSynchronize(streams[0]));
    check_keys(SHUFFLE);
}

static int set_up(void **state __attribute__((unused)))
{
    static lent_t lent[ENDPOINTS];
    static int64_t numbers[ENDPOINTS * ROWS];
    for (int i = 0; i < ENDPOINTS * ROWS; i++)
        numbers[i] = i;
    assert_cuda(cudaMalloc((void **)&keys, 2 * sizeof(numbers)));
    right_keys = keys + COUNT_OF(numbers);
    assert_cuda(cudaMemcpy(right_keys, numbers, sizeof(numbers), cudaMemcpyHostToDevice));
    for (size_t i = 0; i < ENDPOINTS; i++) {
        assert_cuda(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
        tables[i] = lend(&lent[i], ROWS, keys + i * ROWS, NULL, NULL);
        tables[i].array.device_type = ARROW_DEVICE_CUDA;
    }
    return 0;
}

int main(void)
{
    const mgi_group_options_t options = {sizeof(options), ENDPOINTS, .devices = (int[]){0, 0}};
    mgi_group_t *group = NULL;
    const mgi_status_t status = mgi_group_create(&options, &group);
    if (status == MGI_ERR_NO_DEVICE) {
        printf("skipped: %s\n", mgi_last_error());
        return EXIT_SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_operator_follows_the_work_on_its_stream),
        cmocka_unit_test(an_operator_follows_an_arrays_event),
        cmocka_unit_test(a_stuck_stream_is_a_timeout_and_the_channel_serves_again),
    };
    return status != MGI_OK || mgi_channel_create(group, NULL, &channel) != MGI_OK ||
           cmocka_run_group_tests(tests, set_up, NULL) != 0 ||
           mgi_channel_destroy(channel) != MGI_OK || mgi_group_destroy(group) != MGI_OK;
}
