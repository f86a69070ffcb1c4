/*
 * A cudaFree blocks the process's CUDA calls until every kernel has ended. The stand-in blocks them
 * on demand, and these tests play the kernels' part.
 */
#include "../stand_ins/stand_in_cuda.h"
#include "../support/plans.h"
#include "../support/ranks.h"

#include "base/status.h"
#include "base/thread.h"
#include "channel/run/transfer.h"

#include <mgi/cpu.h>
#include <mgi/detail/signal.h>

#include <stdatomic.h>

enum { STALL_MS = 1000, WAIT_LIMIT_MS = 30000 };

static char id[MGI_GROUP_ID_BYTES];
static int rank_count, endpoints_each;
static const int *devices;
static mgi_channel_options_t channel_options;
static mgi_group_t *groups[2];
static mgi_channel_t *channels[2];
static mgi_transfer_t *transfers[2];
static pthread_t launchers[2];
static int launcher_count;

#define AWAIT(condition)                                                                           \
    for (const uint64_t end = mgi_after_ms(mgi_now(), WAIT_LIMIT_MS); !(condition);                \
         mgi_sleep(MGI_NS_PER_MS))                                                                 \
    assert_true(mgi_now() < end)

static mgi_status_t join(int rank, void *context __attribute__((unused)))
{
    const mgi_group_options_t options = {sizeof(options),
                                         (size_t)endpoints_each,
                                         .devices = &devices[(ptrdiff_t)rank * endpoints_each],
                                         (uint64_t)rank,
                                         (uint64_t)rank_count,
                                         rank_count > 1 ? id : NULL};
    const mgi_transfer_options_t limits = {sizeof(limits), .stall_ms = STALL_MS};
    MGI_TRY(mgi_group_create(&options, &groups[rank]));
    MGI_TRY(mgi_channel_create(groups[rank], &channel_options, &channels[rank]));
    return mgi_transfer_create(channels[rank], 16, &limits, &transfers[rank]);
}

static void form(int ranks, int endpoints, const int *on, mgi_plan_t *plan)
{
    rank_count = ranks;
    endpoints_each = endpoints / ranks;
    devices = on;
    channel_options.struct_size = sizeof(channel_options);
    channel_options.budget_bytes = 64 << 20;
    channel_options.plan = plan;
    stand_in.kernels_run = true;
    stand_in.launch_count = stand_in.blocked_calls = 0;
    assert_ok(mgi_group_id_create(NULL, id));
    on_all_ranks(ranks, join, NULL, MGI_OK, NULL);
    mgi_plan_destroy(plan);
}

static mgi_status_t leave(int rank, void *context __attribute__((unused)))
{
    MGI_TRY(mgi_transfer_destroy(transfers[rank]));
    MGI_TRY(mgi_channel_destroy(channels[rank]));
    return mgi_group_destroy(groups[rank]);
}

static void end_kernels(void)
{
    stand_in.launches_until_blocked = 0;
    stand_in.is_blocked = stand_in.kernels_run = false;
    while (launcher_count)
        pthread_join(launchers[--launcher_count], NULL);
}

static int disband(void **state __attribute__((unused)))
{
    end_kernels();
    on_all_ranks(rank_count, leave, NULL, MGI_OK, NULL);
    channel_options = (mgi_channel_options_t){0};
    assert_ok(mgi_log_set(MGI_LOG_DEFAULT, NULL, NULL));
    assert_int_equal(stand_in.allocations, 0);
    return 0;
}

static mgi_status_t launch(int rank)
{
    const mgi_launch_t wanted = {.struct_size = sizeof(wanted), .kernel = &stand_in, .sms = 2};
    return mgi_transfer_launch_gpu(transfers[rank], &wanted, 1);
}

static void *launch_rank(void *rank)
{
    launch((int)(intptr_t)rank);
    return NULL;
}

static void launch_aside(intptr_t rank)
{
    assert_int_equal(pthread_create(&launchers[launcher_count++], NULL, launch_rank, (void *)rank),
                     0);
}

/* Every block of that launch reports it. */
static const mgi_grid_t *play(int index, mgi_activity_t activity)
{
    AWAIT(stand_in.launch_count > index);
    const mgi_grid_t *grid = &stand_in.launches[index].grid;
    for (uint32_t part = 0, block = 0; part < grid->part_count; part++) {
        for (uint32_t worker = 0; block < grid->block_ends[part]; block++)
            mgi_signal_set(&grid->views[part]->worker_statuses[worker++].activity,
                           mgi_stamp(grid->shape.transfer, activity));
    }
    return grid;
}

static bool has_failed(mgi_transfer_t *transfer)
{
    assert_ok(mgi_transfer_lock(transfer));
    const mgi_status_t result = transfer->result;
    mgi_transfer_unlock(transfer);
    return result != MGI_OK;
}

static mgi_status_t await_transfer(int rank, void *context __attribute__((unused)))
{
    return mgi_transfer_wait(transfers[rank], MGI_FOREVER);
}

static void assert_stalls(const mgi_grid_t *spinning)
{
    AWAIT(mgi_signal_acquire(spinning->shape.abort) == spinning->shape.transfer);
    /* Like real kernels, these must not end before their own rank has heard of the failure. */
    for (int rank = 0; rank < rank_count; rank++)
        AWAIT(has_failed(transfers[rank]));
    end_kernels();
    on_all_ranks(rank_count, await_transfer, NULL, MGI_ERR_STALLED, "endpoint 1 cannot launch");
}

TEST(a_rank_that_is_blocked_before_its_launch_stalls_the_transfer)
{
    form(2, 2, (const int[]){0, 1}, NULL);
    assert_ok(launch(0));
    stand_in.is_blocked = true;
    assert_stalls(play(0, MGI_ACTIVITY_AWAITS_JOIN));
}

TEST(a_rank_that_is_blocked_inside_its_launch_stalls_the_transfer)
{
    form(2, 2, (const int[]){0, 1}, NULL);
    assert_ok(launch(0));
    stand_in.is_blocked = true;
    launch_aside(1);
    assert_stalls(play(0, MGI_ACTIVITY_AWAITS_JOIN));
}

TEST(a_launch_that_is_blocked_between_two_gpus_stalls_the_transfer)
{
    form(1, 2, (const int[]){0, 1}, NULL);
    stand_in.launches_until_blocked = 1;
    launch_aside(0);
    assert_stalls(play(0, MGI_ACTIVITY_AWAITS_JOIN));
}

static void count_warnings(void *context, mgi_log_level_t level __attribute__((unused)),
                           const char *message)
{
    *(atomic_int *)context += strstr(message, "endpoint 1 has not launched") != NULL;
}

static void assert_succeeds(void)
{
    for (int i = 0; i < stand_in.launch_count; i++)
        play(i, MGI_ACTIVITY_LEFT);
    end_kernels();
    for (int rank = 0; rank < rank_count; rank++)
        assert_ok(mgi_transfer_wait(transfers[rank], MGI_FOREVER));
}

TEST(a_rank_that_is_only_late_gets_a_warning_and_no_failure)
{
    static atomic_int warnings;
    assert_ok(mgi_log_set(MGI_LOG_WARN, count_warnings, &warnings));
    form(2, 2, (const int[]){0, 1}, NULL);
    assert_ok(launch(0));
    play(0, MGI_ACTIVITY_AWAITS_JOIN);
    AWAIT(warnings);

    /* Once all are launched, a blocked driver is no fault however long they work. */
    assert_ok(launch(1));
    play(1, MGI_ACTIVITY_RUNNING);
    stand_in.is_blocked = true;
    mgi_sleep(mgi_after_ms(0, STALL_MS * 3 / 2));
    assert_succeeds();
    assert_int_equal(warnings, 1);
}

TEST(relays_are_stopped_while_a_launch_call_is_blocked)
{
    form(2, PLANNED_ENDPOINTS, (const int[]){0, 0, 1, 1}, plan_on(CIRCLE, 0, 0));
    assert_ok(launch(0));
    stand_in.launches_until_blocked = 1;
    launch_aside(1);
    const mgi_grid_t *grids[] = {play(0, MGI_ACTIVITY_LEFT), play(1, MGI_ACTIVITY_LEFT)};
    for (int i = 0; i < 2; i++)
        AWAIT(mgi_signal_acquire(grids[i]->relaying.stop) == grids[i]->shape.transfer);
    assert_succeeds();
}

TEST(a_gpu_that_only_relays_has_a_run_that_lasts_while_the_driver_is_blocked)
{
    channel_options = (mgi_channel_options_t){.sources = (const int[]){0},
                                              .source_count = 1,
                                              .destinations = (const int[]){2},
                                              .destination_count = 1};
    form(1, PLANNED_ENDPOINTS, (const int[]){0, 1, 0, 0}, plan_on(CIRCLE, 0, 2));
    stand_in.launches_until_blocked = 1;
    launch_aside(0);
    const uint32_t transfer = play(0, MGI_ACTIVITY_RUNNING)->shape.transfer;

    /* The launch and the path thread are both blocked, and the kernel may still go on. */
    AWAIT(stand_in.blocked_calls >= 2);
    assert_int_equal(stand_in.lease.held_transfer, transfer);
    assert_int_equal(mgi_signal_acquire(stand_in.lease.latest_run), stand_in.lease.run);
    assert_true(mgi_signal_acquire(stand_in.relay_stop) < transfer);
    play(0, MGI_ACTIVITY_LEFT);
    AWAIT(mgi_signal_acquire(stand_in.relay_stop) == transfer);
    assert_succeeds();
}

/* Sends more, and gives how many rows have come by now. */
static size_t pass_rows(mgi_port_t *sender, mgi_port_t *receiver, size_t *sent, size_t *received)
{
    static const char rows[256][16];
    int to[COUNT_OF(rows)];
    const mgi_batch_t *batch;
    size_t taken = 0;
    for (size_t i = 0; i < COUNT_OF(to); i++)
        to[i] = mgi_port_endpoint(receiver);
    if (*sent < 100 * COUNT_OF(rows))
        assert_true(mgi_port_try_send(sender, rows, to, COUNT_OF(rows), &taken) >= 0);
    assert_true(mgi_port_flush(sender) >= 0);
    *sent += taken;
    while (mgi_port_receive(receiver, &batch) == MGI_OK)
        *received += batch->count;
    return *received;
}

/* On a circle, all rows from endpoint 1 to 3 pass through 2. */
TEST(a_cpu_goes_on_relaying_while_the_schedulers_copies_are_blocked)
{
    mgi_port_t *sender, *receiver;
    size_t sent = 0, received = 0;
    form(1, PLANNED_ENDPOINTS, (const int[]){0, MGI_CPU, MGI_CPU, MGI_CPU}, plan_on(CIRCLE, 0, 0));
    stand_in.is_blocked = true;
    AWAIT(stand_in.blocked_calls);
    assert_ok(mgi_port_open(transfers[0], 1, &sender));
    assert_ok(mgi_port_open(transfers[0], 3, &receiver));
    AWAIT(pass_rows(sender, receiver, &sent, &received) >= 25600);
    mgi_port_close(sender);
    mgi_port_close(receiver);
}

#define GPU_TEST(name) cmocka_unit_test_teardown(name, disband)

int main(void)
{
    const struct CMUnitTest blocked_driver[] = {
        GPU_TEST(a_rank_that_is_blocked_before_its_launch_stalls_the_transfer),
        GPU_TEST(a_rank_that_is_blocked_inside_its_launch_stalls_the_transfer),
        GPU_TEST(a_launch_that_is_blocked_between_two_gpus_stalls_the_transfer),
        GPU_TEST(a_rank_that_is_only_late_gets_a_warning_and_no_failure),
        GPU_TEST(relays_are_stopped_while_a_launch_call_is_blocked),
        GPU_TEST(a_gpu_that_only_relays_has_a_run_that_lasts_while_the_driver_is_blocked),
        GPU_TEST(a_cpu_goes_on_relaying_while_the_schedulers_copies_are_blocked),
    };
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    return cmocka_run_group_tests(blocked_driver, NULL, NULL);
}
