/* Operators with ids, and streams, from C. test_operator_*.py check their rows. */
#include "../support/operators.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#define ENDPOINTS 2
#define ROWS 5000
#define BATCHES 100
#define ALL_ROWS ((int64_t)BATCHES * ROWS)
#define KEY_SUM (ALL_ROWS * (ALL_ROWS - 1) / 2)
#define WAIT_MS 60000

static const char *const key_names[] = {"key", NULL};
static const mgi_aggregate_t row_count = {MGI_FUNCTION_COUNT, NULL, "rows"};
static mgi_group_t *group;
static mgi_channel_t *channel;
static int64_t keys[ALL_ROWS];
static lent_t lent[BATCHES];
static mgi_table_t batches[BATCHES];
static atomic_int releases;

static int form(void **state __attribute__((unused)))
{
    const mgi_group_options_t options = {sizeof(options), ENDPOINTS, MGI_DEVICE_CPU,
                                         .rank_count = 1};
    assert_ok(mgi_group_create(&options, &group));
    assert_ok(mgi_channel_create(group, NULL, &channel));
    releases = 0;
    return 0;
}

static int disband(void **state __attribute__((unused)))
{
    assert_ok(mgi_channel_destroy(channel));
    assert_ok(mgi_group_destroy(group));
    return 0;
}

static void count_release(struct ArrowArray *array)
{
    releases++;
    array->release = NULL;
}

static mgi_status_t start(int which, mgi_input_t input, const mgi_op_options_t *options,
                          mgi_result_t **out)
{
    input.struct_size = sizeof(input);
    input.keys = key_names;
    return which == SHUFFLE    ? mgi_op_shuffle(channel, &input, NULL, options, out)
           : which == GROUP_BY ? mgi_op_group_by(channel, &input, &row_count, 1, options, out)
                               : mgi_op_join(channel, MGI_JOIN_INNER, &input, &input, options, out);
}

static mgi_status_t take(mgi_result_t *result, uint64_t wait_ms, int64_t *sum)
{
    mgi_table_t parts[ENDPOINTS];
    const mgi_status_t status = mgi_result_poll(result, parts, wait_ms);
    for (int i = 0; status == MGI_OK && i < ENDPOINTS; i++)
        *sum += take_keys(&parts[i]);
    return status;
}

/* One thread does all, and waits only in poll(). */
static int64_t run_event_loop(mgi_result_t *result, int which)
{
    struct pollfd wait = {.events = POLLIN};
    int64_t sum = 0;
    int side = which == JOIN ? MGI_INPUT_BUILD : MGI_INPUT_MAIN, next = 0;
    assert_ok(mgi_result_descriptor(result, &wait.fd));
    for (mgi_status_t status; (status = take(result, 0, &sum)) != MGI_END;) {
        assert_true(status >= 0);
        for (status = MGI_OK; side >= 0 && status == MGI_OK;) {
            mgi_table_t batch = batches[next];
            status = mgi_result_insert(result, (mgi_input_side_t)side, (size_t)next % ENDPOINTS,
                                       &batch, 0);
            assert_true(status >= 0 && !batch.array.array.release == (status == MGI_OK));
            if (status == MGI_OK && !(next = (next + 1) % BATCHES))
                assert_ok(mgi_result_finish(result, (mgi_input_side_t)side--));
        }
        assert_int_equal(poll(&wait, 1, WAIT_MS), 1);
    }
    return sum;
}

/* ---- Memory -------------------------------------------------------------------------------- */

typedef struct account {
    _Atomic size_t bytes, peak;
    size_t most;
} account_t;

static void *allocate(void *context, mgi_memory_kind_t kind __attribute__((unused)),
                      int device __attribute__((unused)), size_t bytes)
{
    account_t *account = context;
    void *memory = NULL;
    if ((account->most && account->bytes + bytes > account->most) ||
        posix_memalign(&memory, 256, bytes) != 0)
        return NULL;
    const size_t held = atomic_fetch_add(&account->bytes, bytes) + bytes;
    account->peak = held > account->peak ? held : account->peak;
    return memory;
}

static void release(void *context, mgi_memory_kind_t kind __attribute__((unused)),
                    int device __attribute__((unused)), void *memory, size_t bytes)
{
    ((account_t *)context)->bytes -= bytes;
    free(memory);
}

static void count_notice(void *context)
{
    ++*(atomic_int *)context;
}

/* The keys alone take 4 MB, which is ten times the budgets. */
TEST(an_event_loop_runs_each_operator_within_its_budget)
{
    for (int which = 0; which < OPERATOR_COUNT; which++) {
        account_t account = {0};
        atomic_int notices = 0;
        mgi_result_stats_t stats = MGI_RESULT_STATS_INIT;
        mgi_result_t *result = NULL;
        const mgi_op_options_t options = {sizeof(options),
                                          .budget_bytes = 200000,
                                          .allocate = allocate,
                                          .release = release,
                                          .allocator_context = &account,
                                          .id = 7,
                                          count_notice,
                                          &notices};
        releases = 0;
        assert_ok(start(which, (mgi_input_t){.schema = &batches->schema}, &options, &result));
        assert_int_equal(run_event_loop(result, which), KEY_SUM);
        assert_int_equal(releases, which == JOIN ? 2 * BATCHES : BATCHES);
        assert_ok(mgi_result_stats(result, &stats));
        mgi_result_destroy(result);
        assert_true(notices > 0 && account.bytes == 0);
        assert_true(which == SHUFFLE || stats.disk_bytes > sizeof(keys) / 2);
        /* Samples, and the batches that are ready or being read, are outside the budget. */
        assert_in_range(account.peak, 1, ENDPOINTS * options.budget_bytes * 7 / 4);
    }
}

TEST(an_allocator_that_runs_out_makes_it_spill)
{
    for (int which = GROUP_BY; which <= JOIN; which++) {
        account_t account = {.most = 3000000};
        mgi_result_t *result = NULL;
        const mgi_op_options_t options = {sizeof(options), .allocate = allocate, .release = release,
                                          .allocator_context = &account, .id = 7};
        assert_ok(start(which, (mgi_input_t){.schema = &batches->schema}, &options, &result));
        assert_int_equal(run_event_loop(result, which), KEY_SUM);
        mgi_result_destroy(result);
    }
}

/* ---- Streams ------------------------------------------------------------------------------- */

typedef struct producer {
    int next;
    pthread_t thread;
    pthread_barrier_t *all_have_begun; /* Or NULL. */
} producer_t;

static int give_schema(struct ArrowArrayStream *stream __attribute__((unused)),
                       struct ArrowSchema *out)
{
    *out = batches->schema;
    return 0;
}

static int give_batch(struct ArrowArrayStream *stream, struct ArrowArray *out)
{
    producer_t *producer = stream->private_data;
    if (producer->next < ENDPOINTS && producer->all_have_begun)
        pthread_barrier_wait(producer->all_have_begun);
    producer->thread = pthread_self();
    *out = producer->next < BATCHES ? batches[producer->next].array.array : (struct ArrowArray){0};
    producer->next += ENDPOINTS;
    return 0;
}

static void keep_stream(struct ArrowArrayStream *stream __attribute__((unused))) {}

TEST(streams_are_read_by_the_caller_unless_they_get_threads)
{
    for (uint64_t has_threads = 0; has_threads < 2; has_threads++) {
        pthread_barrier_t barrier;
        producer_t producers[ENDPOINTS];
        struct ArrowArrayStream streams[ENDPOINTS];
        mgi_table_t parts[ENDPOINTS];
        mgi_result_t *result = NULL;
        int64_t sum = 0;
        pthread_barrier_init(&barrier, NULL, ENDPOINTS);
        for (int i = 0; i < ENDPOINTS; i++) {
            producers[i] = (producer_t){i, .all_have_begun = has_threads ? &barrier : NULL};
            streams[i] = (struct ArrowArrayStream){give_schema, give_batch, NULL, keep_stream,
                                                   &producers[i]};
        }
        assert_ok(start(GROUP_BY,
                        (mgi_input_t){.host_streams = streams, .has_threads = has_threads}, NULL,
                        &result));
        while (mgi_result_next(result, parts) == MGI_OK)
            sum += take_keys(&parts[0]) + take_keys(&parts[1]);
        mgi_result_destroy(result);
        pthread_barrier_destroy(&barrier);
        assert_int_equal(sum, KEY_SUM);
        for (int i = 0; i < ENDPOINTS; i++)
            assert_int_equal(!pthread_equal(producers[i].thread, pthread_self()), has_threads);
    }
}

/* ---- Mistakes ------------------------------------------------------------------------------ */

TEST(mistakes_are_named_and_leave_the_batch_with_the_caller)
{
    const mgi_input_t pushed = {.schema = &batches->schema};
    mgi_op_options_t options = {sizeof(options), .timeout_ms = 30, .id = UINT64_MAX};
    mgi_result_t *result = NULL, *other = NULL;
    mgi_transfer_t *transfer = NULL;
    mgi_path_stats_t path = MGI_PATH_STATS_INIT;
    mgi_table_t batch = batches[0], parts[ENDPOINTS];
    lent_t wider;
    assert_error(start(SHUFFLE, pushed, NULL, &result), MGI_ERR_INVALID, "needs an id");
    assert_error(start(SHUFFLE, pushed, &options, &result), MGI_ERR_INVALID, "below 2^63");
    assert_ok(start(SHUFFLE, (mgi_input_t){.tables = batches}, NULL, &other));
    assert_error(mgi_result_poll(other, parts, 0), MGI_ERR_INVALID, "set options.id");
    mgi_result_destroy(other);

    options.id = 1;
    assert_ok(start(SHUFFLE, pushed, &options, &result));
    assert_error(start(GROUP_BY, pushed, &options, &other), MGI_ERR_BUSY, "has the id 1");
    assert_error(mgi_transfer_create(channel, 16, NULL, &transfer), MGI_ERR_BUSY, "with an id");
    assert_error(mgi_channel_destroy(channel), MGI_ERR_BUSY, "has operators");
    assert_error(mgi_result_path(result, 0, &path), MGI_ERR_BUSY, "is running");
    assert_error(mgi_result_insert(result, MGI_INPUT_BUILD, 0, &batch, 0), MGI_ERR_INVALID,
                 "no such input");
    assert_error(mgi_result_insert(result, MGI_INPUT_MAIN, ENDPOINTS, &batch, 0), MGI_ERR_INVALID,
                 "an index below 2");
    mgi_table_t unlike = lend(&wider, 1, keys, (const int32_t[]){0, 0}, "");
    assert_error(mgi_result_insert(result, MGI_INPUT_MAIN, 0, &unlike, 0), MGI_ERR_INVALID,
                 "same schema");
    assert_error(mgi_result_next(result, parts), MGI_ERR_TIMEOUT, "must finish its input");
    assert_error(mgi_result_poll(result, parts, WAIT_MS), MGI_ERR_CANCELLED, "cancelled");
    assert_error(mgi_result_insert(result, MGI_INPUT_MAIN, 0, &batch, 0), MGI_ERR_CANCELLED,
                 "cancelled");
    mgi_result_destroy(result);
    assert_true(releases == 0 && batch.array.array.release);
}

int main(void)
{
    for (int64_t i = 0; i < ALL_ROWS; i++)
        keys[i] = i;
    for (size_t i = 0; i < BATCHES; i++) {
        batches[i] = lend(&lent[i], ROWS, keys + i * ROWS, NULL, NULL);
        batches[i].array.array.release = count_release;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(an_event_loop_runs_each_operator_within_its_budget, form,
                                        disband),
        cmocka_unit_test_setup_teardown(an_allocator_that_runs_out_makes_it_spill, form, disband),
        cmocka_unit_test_setup_teardown(streams_are_read_by_the_caller_unless_they_get_threads,
                                        form, disband),
        cmocka_unit_test_setup_teardown(mistakes_are_named_and_leave_the_batch_with_the_caller,
                                        form, disband),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
