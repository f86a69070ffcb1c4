/* Operators' memory and waits. test_operators.py checks their rows. */
#include "../support/operators.h"

#include "../support/ranks.h"

#define ENDPOINTS 3
#define ROWS 2000
#define KEY_SUM ((int64_t)ENDPOINTS * ROWS * (ENDPOINTS * ROWS - 1) / 2)

static char id[MGI_GROUP_ID_BYTES];
static mgi_group_t *groups[2];
static mgi_channel_t *channels[2];
static mgi_table_t tables[ENDPOINTS];

static mgi_status_t join(int rank, void *ranks)
{
    const mgi_group_options_t options = {sizeof(options),
                                         ENDPOINTS,
                                         MGI_DEVICE_CPU,
                                         NULL,
                                         (uint64_t)rank,
                                         *(uint64_t *)ranks,
                                         *(uint64_t *)ranks > 1 ? id : NULL,
                                         .timeout_ms = 60000};
    const mgi_status_t status = mgi_group_create(&options, &groups[rank]);
    return status == MGI_OK ? mgi_channel_create(groups[rank], NULL, &channels[rank]) : status;
}

static void form(uint64_t ranks)
{
    if (ranks > 1)
        assert_ok(mgi_group_id_create(NULL, id));
    on_all_ranks((int)ranks, join, &ranks, MGI_OK, NULL);
}

static int disband(void **state __attribute__((unused)))
{
    for (int rank = 0; rank < 2; rank++) {
        assert_ok(mgi_channel_destroy(channels[rank]));
        assert_ok(mgi_group_destroy(groups[rank]));
        channels[rank] = NULL;
        groups[rank] = NULL;
    }
    return 0;
}

typedef struct account {
    int calls, refused_from, refused_until;
    size_t bytes;
} account_t;

static void *allocate(void *context, mgi_memory_kind_t kind, int device, size_t bytes)
{
    account_t *account = context;
    void *memory = NULL;
    assert_true(kind == MGI_MEMORY_HOST && device == MGI_CPU);
    if (account->calls++ < account->refused_from || account->calls > account->refused_until) {
        assert_int_equal(posix_memalign(&memory, 256, bytes), 0);
        account->bytes += bytes;
    }
    return memory;
}

static void release(void *context, mgi_memory_kind_t kind __attribute__((unused)),
                    int device __attribute__((unused)), void *memory, size_t bytes)
{
    ((account_t *)context)->bytes -= bytes;
    free(memory);
}

static mgi_status_t run_with(int which, account_t *account)
{
    const mgi_op_options_t options = {sizeof(options), .allocate = allocate, .release = release,
                                      .allocator_context = account};
    int64_t sum = 0;
    const mgi_status_t status = sum_keys(which, channels[0], tables, ENDPOINTS, &options, &sum);
    assert_true(status != MGI_OK || sum == KEY_SUM);
    assert_int_equal(account->bytes, 0);
    return status;
}

TEST(the_callers_allocator_may_fail_at_any_point_and_gets_all_back)
{
    form(1);
    for (int which = 0; which < OPERATOR_COUNT; which++) {
        account_t whole = {0};
        int survived = 0;
        assert_ok(run_with(which, &whole));
        assert_true(whole.calls >= ENDPOINTS);
        for (int call = 0; call < whole.calls; call++) {
            assert_error(run_with(which, &(account_t){0, call, INT32_MAX, 0}), MGI_ERR_NO_MEMORY,
                         "the caller's allocator has no");
            survived += run_with(which, &(account_t){0, call, call + 1, 0}) == MGI_OK;
        }
        /* One refusal of a batch's memory only makes the batches smaller. */
        assert_true(survived >= ENDPOINTS);
    }
}

TEST(batches_outlive_their_result_and_their_group)
{
    mgi_result_t *result = NULL;
    mgi_table_t parts[ENDPOINTS];
    int64_t sum = 0;
    form(1);
    assert_ok(start_operator(JOIN, channels[0], tables, NULL, &result));
    assert_ok(mgi_result_next(result, parts));
    mgi_result_destroy(result);
    disband(NULL);
    for (int i = 0; i < ENDPOINTS; i++)
        sum += take_keys(&parts[i]);
    assert_int_equal(sum, KEY_SUM);
}

static mgi_status_t start_shuffle(int rank, void *results)
{
    const mgi_op_options_t options = {sizeof(options), .timeout_ms = rank ? 0 : 2000};
    return start_operator(SHUFFLE, channels[rank], tables, &options,
                          (mgi_result_t **)results + rank);
}

TEST(a_rank_that_never_comes_is_named_in_time)
{
    const mgi_op_options_t options = {sizeof(options), .timeout_ms = 50};
    form(2);
    assert_error(mgi_op_barrier(channels[0], &options), MGI_ERR_TIMEOUT, "rank 1");
}

TEST(a_rank_that_stops_taking_batches_is_named_in_time)
{
    mgi_result_t *results[2] = {NULL};
    mgi_table_t parts[ENDPOINTS];
    form(2);
    on_all_ranks(2, start_shuffle, results, MGI_OK, NULL);
    assert_error(mgi_result_next(results[0], parts), MGI_ERR_TIMEOUT, "rank 1");
    assert_error(mgi_result_next(results[0], parts), MGI_ERR_TIMEOUT, "rank 1");
    mgi_result_destroy(results[0]);
    mgi_result_destroy(results[1]);
}

static void *cancel(void *result)
{
    mgi_result_cancel(result);
    return NULL;
}

TEST(a_cancel_at_any_moment_leaves_the_channel_usable)
{
    form(1);
    for (int round = 0; round < 60; round++) {
        mgi_result_t *result = NULL;
        mgi_table_t parts[ENDPOINTS];
        pthread_t thread;
        assert_ok(start_operator(round % OPERATOR_COUNT, channels[0], tables, NULL, &result));
        assert_int_equal(pthread_create(&thread, NULL, cancel, result), 0);
        const mgi_status_t status = mgi_result_next(result, parts);
        pthread_join(thread, NULL);
        for (int i = 0; status == MGI_OK && i < ENDPOINTS; i++)
            mgi_table_release(&parts[i]);
        assert_error(mgi_result_next(result, parts), MGI_ERR_CANCELLED, "cancelled");
        mgi_result_destroy(result);
    }
    assert_ok(run_with(JOIN, &(account_t){0}));
}

TEST(null_arguments_are_errors)
{
    mgi_result_t *result = NULL;
    mgi_path_stats_t path = MGI_PATH_STATS_INIT;
    form(1);
    assert_error(mgi_op_shuffle(NULL, NULL, NULL, NULL, &result), MGI_ERR_INVALID,
                 "needs a channel");
    assert_error(mgi_op_shuffle(channels[0], NULL, NULL, NULL, &result), MGI_ERR_INVALID, "tables");
    assert_error(start_operator(JOIN, channels[0], tables, NULL, NULL), MGI_ERR_INVALID, "result");
    assert_null(result);
    assert_error(mgi_result_next(NULL, tables), MGI_ERR_INVALID, "NULL");
    assert_error(mgi_result_path(NULL, 0, &path), MGI_ERR_INVALID, "NULL");
    assert_error(mgi_table_copy(NULL, MGI_CPU, tables), MGI_ERR_INVALID, "needs a table");
}

int main(void)
{
    static lent_t lent[ENDPOINTS];
    static int64_t keys[ENDPOINTS * ROWS];
    static int32_t offsets[ROWS + 1];
    static char text[8 * ROWS];
    for (int i = 0; i < ENDPOINTS * ROWS; i++) {
        keys[i] = i;
        offsets[i % ROWS + 1] = offsets[i % ROWS] + i % 8;
    }
    for (size_t i = 0; i < ENDPOINTS; i++)
        tables[i] = lend(&lent[i], ROWS, keys + i * ROWS, offsets, text);
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    const struct CMUnitTest operators[] = {
        cmocka_unit_test_teardown(the_callers_allocator_may_fail_at_any_point_and_gets_all_back,
                                  disband),
        cmocka_unit_test_teardown(batches_outlive_their_result_and_their_group, disband),
        cmocka_unit_test_teardown(a_rank_that_never_comes_is_named_in_time, disband),
        cmocka_unit_test_teardown(a_rank_that_stops_taking_batches_is_named_in_time, disband),
        cmocka_unit_test_teardown(a_cancel_at_any_moment_leaves_the_channel_usable, disband),
        cmocka_unit_test_teardown(null_arguments_are_errors, disband),
    };
    return cmocka_run_group_tests(operators, NULL, NULL) != 0;
}
