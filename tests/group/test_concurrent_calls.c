/* Collective calls on several channels of one group at once. */
#include "../support/operators.h"

#include "../support/ranks.h"
#include "base/status.h"

#include <mgi/hash.h>

#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANKS 3
#define CHANNELS 3
#define ROUNDS 20
#define ROWS 500

static char *program;
static char id[MGI_GROUP_ID_BYTES];
static mgi_group_t *groups[RANKS];
static mgi_channel_t *channels[RANKS][CHANNELS];
static _Thread_local int is_interrupted;

static int is_cancelled(void *context __attribute__((unused)))
{
    return is_interrupted;
}

static mgi_status_t join(int rank, void *context __attribute__((unused)))
{
    const mgi_group_options_t options = {sizeof(options),
                                         1,
                                         MGI_DEVICE_CPU,
                                         .rank = (uint64_t)rank,
                                         .rank_count = RANKS,
                                         .id = id,
                                         .is_cancelled = is_cancelled};
    mgi_status_t status = mgi_group_create(&options, &groups[rank]);
    for (int i = 0; i < CHANNELS && status == MGI_OK; i++)
        status = mgi_channel_create(groups[rank], NULL, &channels[rank][i]);
    return status;
}

static mgi_status_t leave(int rank, void *context __attribute__((unused)))
{
    mgi_status_t status = MGI_OK;
    for (int i = 0; i < CHANNELS && status == MGI_OK; i++) {
        status = mgi_channel_destroy(channels[rank][i]);
        channels[rank][i] = NULL;
    }
    status = status == MGI_OK ? mgi_group_destroy(groups[rank]) : status;
    groups[rank] = NULL;
    return status;
}

static void prepare(const char *transport)
{
    setenv("MGI_TRANSPORTS", transport, 1);
    assert_ok(mgi_group_id_create(NULL, id));
}

static void form(const char *transport)
{
    prepare(transport);
    on_all_ranks(RANKS, join, NULL, MGI_OK, NULL);
}

static int disband(void **state __attribute__((unused)))
{
    on_all_ranks(RANKS, leave, NULL, MGI_OK, NULL);
    return 0;
}

/* ---- Calls that check their results. Each has values of its own, from `seed`. ---------------- */

static mgi_status_t verify(mgi_status_t status, uint64_t found, uint64_t wanted)
{
    if (status != MGI_OK || found == wanted)
        return status;
    return mgi_fail(MGI_ERR_CORRUPT, "got %" PRIu64 ", and not %" PRIu64, found, wanted);
}

static mgi_status_t reduce(mgi_channel_t *channel, uint64_t seed, uint64_t timeout_ms)
{
    const mgi_op_options_t options = {sizeof(options), .timeout_ms = timeout_ms};
    uint64_t sum = seed;
    const mgi_status_t status =
        mgi_op_all_reduce(channel, MGI_FUNCTION_SUM, MGI_NUMBER_UINT64, &sum, 1, &options);
    return verify(status, sum, RANKS * seed);
}

static mgi_status_t broadcast(mgi_channel_t *channel, int rank, uint64_t seed)
{
    const int root = (int)(seed % RANKS);
    uint64_t value = rank == root ? seed : 0;
    const mgi_status_t status =
        mgi_op_broadcast(channel, root, &(mgi_buffer_t){&value, sizeof(value)}, NULL);
    return verify(status, value, seed);
}

/* No key repeats, so each operator gives each key once. */
static mgi_status_t query(mgi_channel_t *channel, int rank, int which, uint64_t seed)
{
    const uint64_t count = (uint64_t)RANKS * ROWS;
    int64_t keys[ROWS], sum = 0;
    lent_t lent;
    for (int row = 0; row < ROWS; row++)
        keys[row] = (int64_t)seed + (int64_t)row * RANKS + rank;
    const mgi_table_t table = lend(&lent, ROWS, keys, NULL, NULL);
    mgi_status_t status = sum_keys(which, channel, &table, 1, NULL, &sum);
    if (status == MGI_OK)
        status = mgi_op_all_reduce(channel, MGI_FUNCTION_SUM, MGI_NUMBER_INT64, &sum, 1, NULL);
    return verify(status, (uint64_t)sum, count * seed + count * (count - 1) / 2);
}

static mgi_status_t gather(mgi_channel_t *channel, int rank, uint64_t seed)
{
    const uint64_t own = seed + (uint64_t)rank;
    uint64_t all[RANKS] = {0};
    mgi_status_t status = mgi_channel_all_gather(channel, &own, sizeof(own), all, 0);
    for (uint64_t i = 0; i < RANKS; i++)
        status = verify(status, all[i], seed + i);
    return status;
}

static mgi_status_t call_on_channel(mgi_channel_t *channel, int rank, uint64_t seed)
{
    const int which = (int)((seed >> 8) % (OPERATOR_COUNT + 3));
    return which < OPERATOR_COUNT        ? query(channel, rank, which, seed)
           : which == OPERATOR_COUNT     ? broadcast(channel, rank, seed)
           : which == OPERATOR_COUNT + 1 ? gather(channel, rank, seed)
                                         : reduce(channel, seed, 0);
}

/* A new channel is used at once, while the other ranks may still be making it. */
static mgi_status_t call_on_group(int rank, uint64_t seed)
{
    uint64_t all[RANKS] = {0};
    mgi_channel_t *channel = NULL;
    mgi_status_t status = mgi_group_all_gather(groups[rank], &seed, sizeof(seed), all, 0);
    status = verify(status, all[(rank + 1) % RANKS], seed);
    if (status != MGI_OK || seed % 4)
        return status;
    status = mgi_channel_create(groups[rank], NULL, &channel);
    if (status == MGI_OK)
        status = call_on_channel(channel, rank, seed);
    return status == MGI_OK ? mgi_channel_destroy(channel) : status;
}

/* ---- A thread for each channel, and one for the group ---------------------------------------- */

static mgi_status_t make_random_calls(int thread, void *context)
{
    const int rank = *(int *)context;
    mgi_status_t status = MGI_OK;
    for (uint64_t round = 0; round < ROUNDS && status == MGI_OK; round++) {
        const uint64_t seed = mgi_hash_more((uint64_t)thread + 1, round) >> 32;
        usleep((useconds_t)(mgi_hash_more(seed, (uint64_t)rank) % 2000));
        status = thread < CHANNELS ? call_on_channel(channels[rank][thread], rank, seed)
                                   : call_on_group(rank, seed);
    }
    return status;
}

static void start(rank_call_t *call, pthread_t *thread)
{
    assert_int_equal(pthread_create(thread, NULL, make_rank_call, call), 0);
}

static mgi_status_t finish(const rank_call_t *call, pthread_t thread)
{
    pthread_join(thread, NULL);
    return call->status == MGI_OK ? MGI_OK : mgi_fail(call->status, "%s", call->error);
}

static mgi_status_t run_threads(int rank, void *context __attribute__((unused)))
{
    rank_call_t calls[CHANNELS + 1];
    pthread_t threads[CHANNELS + 1];
    mgi_status_t status = MGI_OK;
    for (int i = 0; i <= CHANNELS; i++) {
        calls[i] = (rank_call_t){&rank, make_random_calls, .rank = i};
        start(&calls[i], &threads[i]);
    }
    for (int i = 0; i <= CHANNELS; i++)
        status = finish(&calls[i], threads[i]) == MGI_OK ? status : calls[i].status;
    return status;
}

/* A rank in a process of its own. One that is to be lost waits there until it is killed. */
static int run_process(int rank, bool is_to_be_lost)
{
    mgi_status_t status = join(rank, NULL);
    if (status == MGI_OK && is_to_be_lost)
        sleep(60);
    else if (status == MGI_OK && (status = run_threads(rank, NULL)) == MGI_OK)
        status = leave(rank, NULL);
    if (status != MGI_OK)
        print_error("rank %d: %s\n", rank, mgi_last_error());
    return status != MGI_OK;
}

static pid_t spawn(int rank, char *role)
{
    char number[] = {(char)('0' + rank), 0};
    char *arguments[] = {program, role, number, id, NULL};
    pid_t child = 0;
    assert_int_equal(posix_spawn(&child, program, NULL, NULL, arguments, environ), 0);
    return child;
}

TEST(random_calls_are_right_between_processes)
{
    pid_t children[RANKS];
    int failures = 0;
    prepare("shm");
    for (int rank = 0; rank < RANKS; rank++)
        children[rank] = spawn(rank, "random");
    for (int rank = 0, status = 0; rank < RANKS; rank++)
        failures += waitpid(children[rank], &status, 0) < 0 || status != 0;
    assert_int_equal(failures, 0);
}

TEST(random_calls_are_right_between_threads_over_tcp)
{
    form("tcp");
    on_all_ranks(RANKS, run_threads, NULL, MGI_OK, NULL);
}

/* ---- Calls in a chosen order -------------------------------------------------------------------
 */

static mgi_status_t reduce_on(int rank, void *channel)
{
    const int index = *(int *)channel;
    return reduce(channels[rank][index], index ? 1000 : 1, 0);
}

/* The pause only makes the orders differ. Any order must give the same sums. */
static mgi_status_t reduce_on_both(int rank, void *context __attribute__((unused)))
{
    int first = rank % 2, second = !first;
    rank_call_t call = {&first, reduce_on, .rank = rank};
    pthread_t thread;
    start(&call, &thread);
    usleep(20000);
    const mgi_status_t status = reduce_on(rank, &second);
    return finish(&call, thread) == MGI_OK ? status : call.status;
}

TEST(reductions_that_start_in_opposite_orders_keep_their_own_values)
{
    form("shm");
    on_all_ranks(RANKS, reduce_on_both, NULL, MGI_OK, NULL);
}

/* Rank 0 waits on channel 0 throughout, and the others join it only at the end. */
TEST(a_time_out_or_a_cancel_fails_one_channels_call_alone)
{
    int waiting = 0, failing = 1;
    rank_call_t calls[RANKS];
    pthread_t threads[RANKS];
    form("shm");
    for (int rank = 0; rank < RANKS; rank++)
        calls[rank] = (rank_call_t){&waiting, reduce_on, .rank = rank};
    start(&calls[0], &threads[0]);

    assert_error(reduce(channels[1][failing], 1, 30), MGI_ERR_TIMEOUT, "on the same channel");
    assert_error(reduce_on(0, &failing), MGI_ERR_TIMEOUT, "is late");
    assert_error(reduce_on(2, &failing), MGI_ERR_TIMEOUT, "is late");
    on_all_ranks(RANKS, reduce_on, &failing, MGI_OK, NULL);

    is_interrupted = 1;
    assert_error(reduce_on(1, &failing), MGI_ERR_CANCELLED, "rank 1: the call was cancelled");
    is_interrupted = 0;
    assert_error(reduce_on(0, &failing), MGI_ERR_CANCELLED, "rank 1: the call was cancelled");
    assert_error(reduce_on(2, &failing), MGI_ERR_CANCELLED, "rank 1: the call was cancelled");
    on_all_ranks(RANKS, reduce_on, &failing, MGI_OK, NULL);

    for (int rank = 1; rank < RANKS; rank++)
        start(&calls[rank], &threads[rank]);
    for (int rank = 0; rank < RANKS; rank++)
        assert_ok(finish(&calls[rank], threads[rank]));
}

static mgi_status_t destroy_or_reduce(int rank, void *context __attribute__((unused)))
{
    if (rank < 2)
        return reduce(channels[rank][0], 1, 0);
    usleep(20000);
    const mgi_status_t status = mgi_channel_destroy(channels[rank][0]);
    channels[rank][0] = NULL;
    return status;
}

TEST(calls_fail_on_a_channel_that_a_rank_has_destroyed)
{
    int other = 1;
    rank_call_t call = {NULL, destroy_or_reduce, .rank = 2};
    pthread_t thread;
    form("shm");
    start(&call, &thread);
    on_all_ranks(2, destroy_or_reduce, NULL, MGI_ERR_PEER, "has destroyed the channel");
    assert_ok(finish(&call, thread));
    on_all_ranks(2, destroy_or_reduce, NULL, MGI_ERR_PEER, "has destroyed the channel");
    on_all_ranks(RANKS, reduce_on, &other, MGI_OK, NULL);
}

static mgi_status_t reduce_or_kill(int thread, void *child)
{
    if (thread < CHANNELS)
        return reduce_on(0, &thread);
    usleep(20000);
    kill(*(pid_t *)child, SIGKILL);
    return mgi_group_all_gather(groups[0], NULL, 0, NULL, 0);
}

TEST(a_lost_rank_fails_the_calls_of_every_channel)
{
    prepare("shm");
    pid_t child = spawn(2, "lost");
    on_all_ranks(2, join, NULL, MGI_OK, NULL);
    on_all_ranks(CHANNELS + 1, reduce_or_kill, &child, MGI_ERR_PEER, "rank 2 (host");
    assert_int_equal(waitpid(child, NULL, 0), child);
}

int main(int argc, char **argv)
{
    program = argv[0];
    if (argc == 4) {
        snprintf(id, sizeof(id), "%s", argv[3]);
        return run_process(argv[2][0] - '0', strcmp(argv[1], "lost") == 0);
    }
    const struct CMUnitTest concurrent_calls[] = {
        cmocka_unit_test(random_calls_are_right_between_processes),
        cmocka_unit_test_teardown(a_lost_rank_fails_the_calls_of_every_channel, disband),
        cmocka_unit_test_teardown(random_calls_are_right_between_threads_over_tcp, disband),
        cmocka_unit_test_teardown(reductions_that_start_in_opposite_orders_keep_their_own_values,
                                  disband),
        cmocka_unit_test_teardown(calls_fail_on_a_channel_that_a_rank_has_destroyed, disband),
        cmocka_unit_test_teardown(a_time_out_or_a_cancel_fails_one_channels_call_alone, disband),
    };
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    setenv("MGI_TIMEOUT_MS", "20000", 1);
    setenv("MGI_JOIN_MS", "20000", 1);
    setenv("MGI_LANES", "2", 1);
    return cmocka_run_group_tests(concurrent_calls, NULL, NULL);
}
