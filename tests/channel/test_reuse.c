/* Channels last, and what they take stays flat. */
#include "harness.h"

#include <dirent.h>
#include <malloc.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizers' own interface
size_t __sanitizer_get_current_allocated_bytes(void);
#define HEAP_BYTES() __sanitizer_get_current_allocated_bytes()
#else
#define HEAP_BYTES() (mallinfo2().uordblks + mallinfo2().hblkhd)
#endif

typedef struct usage {
    size_t heap_bytes;
    size_t gpu_free_bytes;
    size_t threads, descriptors;
} usage_t;

static size_t count_entries(const char *path)
{
    size_t count = 0;
    DIR *folder = opendir(path);
    while (folder && readdir(folder))
        count++;
    assert_true(folder && closedir(folder) == 0);
    return count;
}

static usage_t take_usage(void)
{
    usage_t usage = {0};
    /* A joined thread stays in /proc for a moment. */
    sleep_ms(20);
    usage.threads = count_entries("/proc/self/task");
    usage.descriptors = count_entries("/proc/self/fd");
    usage.heap_bytes = HEAP_BYTES();
#if MGI_HAVE_CUDA
    if (placement != ON_CPU)
        usage.gpu_free_bytes = gpu_free_bytes();
#endif
    return usage;
}

/* The slack is for the caches of malloc and the driver. One lost block a repeat would exceed it. */
static void assert_flat(usage_t before, size_t slack_bytes)
{
    const usage_t after = take_usage();
    assert_in_range(after.threads, 1, before.threads);
    assert_in_range(after.descriptors, 1, before.descriptors);
    assert_true(after.gpu_free_bytes >= before.gpu_free_bytes);
    /* compute-sanitizer keeps a record of every launch and allocation on the heap. */
    if (!light || placement == ON_CPU)
        assert_in_range(after.heap_bytes, 0, before.heap_bytes + slack_bytes);
}

TEST(one_channel_carries_rows_of_one_type_after_another)
{
    static const uint32_t sizes[] = {64, 256, 0, 4, 64};
    rig_t *rig = rig_open(4, NULL);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        rig_run(rig, (scenario_t){
                         .rows = light ? 1000 : 20000, .row_bytes = sizes[i], .max_bytes = 500});
}

static void run_short_transfers(rig_t *rig, unsigned count)
{
    static const uint32_t sizes[] = {64, 256, 0};
    for (unsigned i = 0; i < count; i++)
        rig_run(rig, (scenario_t){.rows = i % 7 * 3ULL,
                                  .row_bytes = sizes[i % 3],
                                  .max_bytes = 99,
                                  .low_level = i % 2});
}

TEST(ten_thousand_transfers_in_flat_memory)
{
    rig_t *rig = rig_open(3, NULL);
    run_short_transfers(rig, light ? 12 : 200);
    usage_t before = take_usage();
    run_short_transfers(rig, light ? 100 : over ? 2000 : 10000);
    /*
     * A UCX worker grows its pools whenever more messages beat their receives. With 8 workers a
     * rank, that can go on for several turns. A leak would show in every turn.
     */
    const bool has_pools = over && strcmp(over, "ucx") == 0;
    const size_t slack = 65536;
    for (int turn = 0;
         has_pools && turn < 16 && take_usage().heap_bytes > before.heap_bytes + slack; turn++) {
        before = take_usage();
        run_short_transfers(rig, light ? 100 : 2000);
    }
    assert_flat(before, slack);
}

static void run_cycles(unsigned count)
{
    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    options.budget_bytes = 8 << 20;
    options.lanes = 4;
    for (unsigned i = 0; i < count; i++) {
        rig_t *rig = rig_open(4, &options);
        rig_run(rig, (scenario_t){.rows = 200, .row_bytes = 16});
        rig_close(rig);
    }
}

TEST(two_hundred_groups_and_channels_in_flat_memory)
{
    run_cycles(light ? 2 : over ? 8 : 20);
    const usage_t before = take_usage();
    run_cycles(light ? 5 : over ? 20 : 200);
    /* Each new thread may take an arena of malloc's, up to a limit. */
    assert_flat(before, placement == ON_CPU && !over ? 16384 : 65536);
}

static mgi_status_t make_and_destroy_a_channel(int rank, void *context)
{
    const mgi_channel_options_t tiny = tiny_rings();
    mgi_channel_t *passing;
    const mgi_status_t status =
        mgi_channel_create(((rig_t *)context)->groups[rank], &tiny, &passing);
    return status == MGI_OK ? mgi_channel_destroy(passing) : status;
}

TEST(channels_are_independent)
{
    skip_unless_kernels_overlap();
    const mgi_channel_options_t tiny = tiny_rings();
    rig_t *endless = rig_open(2, &tiny);
    rig_t *other = rig_open(3, &tiny);
    const scenario_t brief = {.rows = 5000, .row_bytes = 16};
#if MGI_HAVE_CUDA
    if (placement != ON_CPU) {
        gpu_side_use_own_stream(endless);
        gpu_side_use_own_stream(other);
    }
#endif
    rig_begin(endless, (scenario_t){.rows = ENDLESS, .row_bytes = 16});
    rig_launch(endless);
    rig_run(other, brief);

    /* Neither making nor destroying a channel waits for a kernel that spins. */
    rig_on_all_ranks(endless, make_and_destroy_a_channel, MGI_OK, NULL);

    rig_begin(other, brief);
    rig_launch(other);
    assert_status(mgi_transfer_wait(endless->transfer, 0), MGI_AGAIN);
    assert_ok(mgi_transfer_cancel(endless->transfer));
    rig_check(other);
    rig_expect_failure(endless, MGI_ERR_CANCELLED, "cancelled");
}

int run_reuse_tests(void)
{
    const struct CMUnitTest reuse[] = {
        RIG_TEST(one_channel_carries_rows_of_one_type_after_another),
        RIG_TEST(ten_thousand_transfers_in_flat_memory),
        RIG_TEST(two_hundred_groups_and_channels_in_flat_memory),
        RIG_TEST(channels_are_independent),
    };
    return cmocka_run_group_tests(reuse, NULL, NULL);
}
