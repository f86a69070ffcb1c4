/*
 * Fails each allocation in turn, MGI's and Jansson's: the result must be right or an error with a
 * cause, and everything must be given back. LeakSanitizer adds the heap to what is counted here.
 */
#include "../support/operators.h"
#include "../support/ranks.h"
#include "../support/usage.h"
#include "base/json.h"

#include <mgi/active.h>
#include <mgi/halo.h>
#include <mgi/plan.h>

#include <errno.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>

#define ROWS 100

static atomic_long countdown, mapped_bytes;
static atomic_bool has_refused;

static bool refuses(void)
{
    if (--countdown != 0)
        return false;
    has_refused = true;
    errno = ENOMEM;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names
#define WRAP(type, name, parameters, arguments, failure)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return refuses() ? failure : __real_##name arguments;                                      \
    }

WRAP(void *, malloc, (size_t bytes), (bytes), NULL)
WRAP(void *, calloc, (size_t count, size_t bytes), (count, bytes), NULL)
WRAP(void *, realloc, (void *old, size_t bytes), (old, bytes), NULL)
WRAP(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes), NULL)
WRAP(int, posix_memalign, (void **out, size_t alignment, size_t bytes), (out, alignment, bytes),
     ENOMEM)
WRAP(char *, strdup, (const char *text), (text), NULL)
WRAP(int, eventfd, (unsigned value, int flags), (value, flags), -1)
WRAP(int, memfd_create, (const char *name, unsigned flags), (name, flags), -1)
WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
     (thread, how, run, argument), EAGAIN)

void *__real_mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset);
void *__wrap_mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset);
int __real_munmap(void *at, size_t bytes);
int __wrap_munmap(void *at, size_t bytes);

void *__wrap_mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset)
{
    void *memory = refuses() ? MAP_FAILED : __real_mmap(at, bytes, access, flags, file, offset);
    mapped_bytes += memory == MAP_FAILED ? 0 : (long)bytes;
    return memory;
}

int __wrap_munmap(void *at, size_t bytes)
{
    mapped_bytes -= (long)bytes;
    return __real_munmap(at, bytes);
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

static int rank_count;
static long victim_now;
static pthread_barrier_t start; /* So that the test's own threads are not refused. */
static char id[MGI_GROUP_ID_BYTES];
static double planned_rate;

static mgi_status_t plan_and_read_back(void)
{
    mgi_topology_t *topology = NULL;
    mgi_plan_t *plan = NULL, *copy = NULL;
    mgi_plan_summary_t summary = MGI_PLAN_SUMMARY_INIT;
    char *text = NULL;
    mgi_status_t status = mgi_topology_load(TEST_DATA "/stored/topology-v1.json", NULL, &topology);
    status = status ? status : mgi_plan_create(topology, NULL, &plan);
    status = status ? status : mgi_plan_format(plan, MGI_FORMAT_JSON, &text);
    status = status ? status : mgi_plan_parse(text, strlen(text), &copy);
    status = status ? status : mgi_plan_summarize(copy, &summary);
    planned_rate = planned_rate > 0 ? planned_rate : summary.rate_gb_per_s;
    assert_true(status || summary.rate_gb_per_s == planned_rate);
    free(text);
    mgi_plan_destroy(copy);
    mgi_plan_destroy(plan);
    mgi_topology_destroy(topology);
    return status;
}

static mgi_status_t run_operators(mgi_channel_t *channel)
{
    static int64_t keys[2][ROWS];
    lent_t lent[2];
    mgi_table_t tables[2], parts[2];
    for (int i = 0; i < 2; i++) {
        for (int row = 0; row < ROWS; row++)
            keys[i][row] = i * ROWS + row;
        tables[i] = lend(&lent[i], ROWS, keys[i], NULL, NULL);
    }
    mgi_status_t status = MGI_OK;
    for (int which = 0; status == MGI_OK && which < OPERATOR_COUNT; which++) {
        mgi_result_t *result = NULL;
        int64_t rows = 0;
        status = start_operator(which, channel, tables, NULL, &result);
        while (status == MGI_OK && (status = mgi_result_next(result, parts)) == MGI_OK) {
            for (int i = 0; i < 2; i++) {
                rows += parts[i].array.array.length;
                mgi_table_release(&parts[i]);
            }
        }
        assert_true(status != MGI_END || rows == (int64_t)2 * ROWS);
        status = status == MGI_END ? MGI_OK : status;
        mgi_result_destroy(result);
    }
    return status;
}

static void ignore(void *context, mgi_am_port_t *port, const mgi_am_t *message,
                   const mgi_am_return_t *why)
{
    (void)context, (void)port, (void)message, (void)why;
}

static mgi_status_t set_everything_up(int rank)
{
    const mgi_group_options_t options = {
        sizeof(options),      (size_t)(2 / rank_count),   MGI_DEVICE_CPU, NULL, (uint64_t)rank,
        (uint64_t)rank_count, rank_count > 1 ? id : NULL, .timeout_ms = 0};
    const mgi_lattice_options_t shape = {sizeof(shape), .extents = {8, 8}, .depths = {1, 1}};
    const mgi_halo_field_t field = {sizeof(field), .site_bytes = 8};
    const mgi_am_port_options_t address = {sizeof(address), .on_return = ignore};
    mgi_group_t *group = NULL;
    mgi_channel_t *channel = NULL;
    mgi_messenger_t *messenger = NULL;
    mgi_mailbox_t *mailbox = NULL;
    mgi_am_port_t *port = NULL;
    mgi_lattice_t *lattice = NULL;
    mgi_halo_t *halo = NULL;
    mgi_status_t status = mgi_group_create(&options, &group);
    status = status ? status : mgi_channel_create(group, NULL, &channel);
    status = status || rank_count > 1 ? status : run_operators(channel);
    status = status ? status : mgi_messenger_create(group, NULL, &messenger);
    status = status ? status : mgi_messenger_mailbox(messenger, rank, &mailbox);
    status = status ? status : mgi_am_port_open(mailbox, &address, &port);
    status = status ? status : mgi_lattice_create(group, &shape, &lattice);
    status = status ? status : mgi_halo_create(lattice, &field, 1, NULL, &halo);
    const bool is_freed = !mgi_halo_destroy(halo) && !mgi_lattice_destroy(lattice) &&
                          !mgi_am_port_close(port) && !mgi_messenger_destroy(messenger) &&
                          !mgi_channel_destroy(channel) && !mgi_group_destroy(group);
    return is_freed ? status : MGI_ERR_BUSY;
}

/* Gives MGI_OK for any outcome that is allowed. */
static mgi_status_t attempt(int rank, void *plans)
{
    pthread_barrier_wait(&start);
    if (rank == 0)
        countdown = victim_now;
    pthread_barrier_wait(&start);
    const mgi_status_t status = plans ? plan_and_read_back() : set_everything_up(rank);
    const bool names_memory = status == MGI_ERR_NO_MEMORY || status == MGI_ERR_SYSTEM ||
                              strstr(mgi_last_error(), "no host memory") ||
                              strstr(mgi_last_error(), strerror(ENOMEM));
    const bool is_second_hand =
        victim_now && rank_count > 1 && (status == MGI_ERR_PEER || status == MGI_ERR_TIMEOUT);
    const bool is_allowed = (has_refused && names_memory) || is_second_hand;
    return is_allowed && status != MGI_ERR_BUSY && *mgi_last_error() ? MGI_OK : status;
}

static void try_with(long victim, bool plans)
{
    /* The other rank often has to wait for its time-out. */
    const char *wait_limit = victim && rank_count > 1 ? "200" : "60000";
    setenv("MGI_HEARTBEAT_MS", victim ? "500" : wait_limit, 1);
    setenv("MGI_JOIN_MS", wait_limit, 1);
    setenv("MGI_TIMEOUT_MS", wait_limit, 1);
    countdown = 0;
    if (rank_count > 1)
        assert_ok(mgi_group_id_create(NULL, id));
    has_refused = false;
    victim_now = victim;
    pthread_barrier_init(&start, NULL, (unsigned)rank_count);
    on_all_ranks(rank_count, attempt, plans ? &rank_count : NULL, MGI_OK, NULL);
    pthread_barrier_destroy(&start);
}

static void fail_each(const char *transports, int ranks, bool plans)
{
    const char *factor = getenv("SEED_FACTOR");
    rank_count = ranks;
    setenv("MGI_TRANSPORTS", transports, 1);
    try_with(0, plans);
    const long count = -countdown;
    const long stride =
        factor && strtod(factor, NULL) >= 1 ? 1 : 1 + count / (ranks > 1 ? 40 : 400);
    const long files = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    print_message("failing one in %ld of %ld allocations\n", stride, count);
    assert_true(count > 50);
    for (long victim = 1; victim <= count; victim += stride) {
        try_with(victim, plans);
        assert_int_equal(mapped_bytes, 0);
        assert_int_equal(count_entries("/proc/self/fd"), files);

        /* A thread that has been joined may still be listed for a moment. */
        for (int wait = 0; count_entries("/proc/self/task") > threads; wait++, usleep(1000))
            assert_true(wait < 10000);
    }
    countdown = 0;
}

TEST(json_loses_no_character)
{
    const char *text = "[0.0000000000000000001234, 1, \"a text so long that it outgrows the buffer"
                       " twice, whose letters must all be kept\", 2]";
    json_t *whole = NULL;
    countdown = 0;
    assert_ok(mgi_json_parse(text, strlen(text), 1, NULL, &whole));
    const long count = -countdown;
    assert_true(count > 5);
    for (long victim = 1; victim <= count; victim++) {
        json_t *value = NULL;
        countdown = victim;
        const mgi_status_t status = mgi_json_parse(text, strlen(text), 1, NULL, &value);
        assert_true(status == MGI_OK ? json_equal(value, whole) : status == MGI_ERR_NO_MEMORY);
        json_decref(value);
    }
    json_decref(whole);
}

/* With no other rank to wait for its time-out, none of these allocations need be skipped. */
TEST(while_a_rank_introduces_itself)
{
    const mgi_group_options_t options = {sizeof(options), 1, MGI_DEVICE_CPU, NULL, 1, 2, id,
                                         .timeout_ms = 1};
    mgi_group_t *group = NULL;
    setenv("MGI_TRANSPORTS", "shm", 1);
    snprintf(id, sizeof(id), "mgi1,s,@mgi/no-controller-%d,1,token", (int)getpid());
    long victim = 0;
    do {
        has_refused = false;
        countdown = ++victim;
        assert_true(mgi_group_create(&options, &group) < 0);
        assert_int_equal(mapped_bytes, 0);
    } while (has_refused);
    countdown = 0;
    assert_true(victim > 50);
    assert_non_null(strstr(mgi_last_error(), "no-controller"));
}

TEST(while_planning)
{
    fail_each("host", 1, true);
}

TEST(in_one_process)
{
    fail_each("host", 1, false);
}

TEST(between_ranks_that_share_memory)
{
    fail_each("shm", 2, false);
}

TEST(between_ranks_over_tcp)
{
    fail_each("tcp", 2, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_loses_no_character),
        cmocka_unit_test(while_a_rank_introduces_itself),
        cmocka_unit_test(while_planning),
        cmocka_unit_test(in_one_process),
        cmocka_unit_test(between_ranks_that_share_memory),
        cmocka_unit_test(between_ranks_over_tcp),
    };
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    json_set_alloc_funcs(__wrap_malloc, free);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
