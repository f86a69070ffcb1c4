/* Options, settings, the budget and the caller's allocator. */
#include "../support/check.h"

#include <mgi/hash.h>

static mgi_group_t *group;

static mgi_status_t make_group(size_t size, mgi_group_t **out)
{
    const mgi_group_options_t options = {sizeof(options), size, MGI_DEVICE_CPU, .devices = NULL};
    return mgi_group_create(&options, out);
}

static mgi_channel_size_t measure(const mgi_group_t *measured, const mgi_channel_options_t *options)
{
    mgi_channel_size_t size = MGI_CHANNEL_SIZE_INIT;
    assert_ok(mgi_channel_measure(measured, options, &size));
    return size;
}

TEST(a_bad_setting_is_named_with_what_it_may_be)
{
    static const char *const cases[][3] = {
        {"MGI_BUDGET_BYTES", "lots", "a size such as"},
        {"MGI_BUDGET_BYTES", "-1", "a size such as"},
        {"MGI_BUDGET_BYTES", "99999999999TiB", "a size such as"},
        {"MGI_SLOT_COUNT", "1", "at least 2"},
        {"MGI_LANES", "5000", "at most 4096"},
        {"MGI_TIMEOUT_MS", "1.5", "whole milliseconds"},
        {"MGI_TRANSPORTS", "host,pigeon", "some of peer,host"},
        {"MGI_SIMD", "mmx", "one of none,avx2,avx512"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        mgi_group_t *made = NULL;
        setenv(cases[i][0], cases[i][1], 1);
        const mgi_status_t status = make_group(2, &made);
        unsetenv(cases[i][0]);
        assert_error(status, MGI_ERR_INVALID, cases[i][0]);
        assert_error_has(cases[i][2]);
        assert_null(made);
    }
}

TEST(an_option_beats_a_setting_which_beats_the_default)
{
    mgi_group_t *set;
    setenv("MGI_SLOT_BYTES", "16KiB", 1);
    assert_ok(make_group(2, &set));
    unsetenv("MGI_SLOT_BYTES");
    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    assert_int_equal(measure(group, &options).slot_bytes, 131072);
    assert_int_equal(measure(set, &options).slot_bytes, 16384);
    options.slot_bytes = 5000;
    assert_int_equal(measure(set, &options).slot_bytes, 5120);
    assert_ok(mgi_group_destroy(set));
}

TEST(older_and_newer_callers_structs_work)
{
    struct {
        mgi_channel_options_t known;
        uint64_t future;
    } options = {MGI_CHANNEL_OPTIONS_INIT, 0};
    options.known.slot_count = 5;
    options.known.struct_size = sizeof(options);
    assert_int_equal(measure(group, &options.known).slot_count, 5);

    mgi_channel_size_t size = MGI_CHANNEL_SIZE_INIT;
    options.future = 1;
    assert_error(mgi_channel_measure(group, &options.known, &size), MGI_ERR_UNSUPPORTED, "upgrade");
    options.known.struct_size = 0;
    assert_error(mgi_channel_measure(group, &options.known, &size), MGI_ERR_INVALID, "_INIT");

    options.known.struct_size = offsetof(mgi_channel_options_t, slot_count);
    assert_int_equal(measure(group, &options.known).slot_count, 8);
    size = (mgi_channel_size_t){.struct_size = offsetof(mgi_channel_size_t, lanes), .lanes = 77};
    assert_ok(mgi_channel_measure(group, NULL, &size));
    assert_true(size.total_bytes > 0 && size.lanes == 77);
}

TEST(bad_arguments_are_errors)
{
    mgi_group_t *made;
    mgi_channel_t *channel;
    mgi_transfer_t *transfer;
    assert_error(make_group(MGI_MAX_ENDPOINTS + 1, &made), MGI_ERR_INVALID, "at most 1024");
    assert_status(mgi_group_create(NULL, NULL), MGI_ERR_INVALID);
    assert_status(mgi_channel_create(NULL, NULL, &channel), MGI_ERR_INVALID);
    assert_status(mgi_transfer_wait(NULL, 0), MGI_ERR_INVALID);

    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    options.sources = (const int[]){1, 1, 4};
    assert_error(mgi_channel_create(group, &options, &channel), MGI_ERR_INVALID, "disagree");
    options.source_count = 2;
    assert_error(mgi_channel_create(group, &options, &channel), MGI_ERR_INVALID, "twice");
    options.sources++;
    assert_error(mgi_channel_create(group, &options, &channel), MGI_ERR_INVALID, "0 to 3");

    assert_ok(mgi_channel_create(group, NULL, &channel));
    assert_error(mgi_transfer_create(channel, 3, NULL, &transfer), MGI_ERR_INVALID, "4 to 4096");
    assert_error(mgi_transfer_create(channel, 4097, NULL, &transfer), MGI_ERR_INVALID, "RECORDS");
    assert_ok(mgi_channel_destroy(channel));
}

TEST(nothing_is_destroyed_while_it_is_in_use)
{
    mgi_channel_t *channel;
    mgi_transfer_t *transfer, *second;
    mgi_stats_t stats = MGI_STATS_INIT;
    assert_ok(mgi_channel_create(group, NULL, &channel));
    assert_ok(mgi_transfer_create(channel, 8, NULL, &transfer));
    assert_status(mgi_transfer_create(channel, 8, NULL, &second), MGI_ERR_BUSY);
    assert_status(mgi_transfer_stats(transfer, MGI_EVERY, MGI_EVERY, &stats), MGI_ERR_BUSY);
    assert_status(mgi_channel_destroy(channel), MGI_ERR_BUSY);
    assert_status(mgi_group_destroy(group), MGI_ERR_BUSY);
    assert_ok(mgi_transfer_destroy(transfer));
    assert_error(mgi_transfer_wait(transfer, 0), MGI_ERR_INVALID, "destroyed");
    assert_ok(mgi_channel_destroy(channel));
}

TEST(any_budget_from_the_lowest_up_is_kept)
{
    for (uint64_t seed = 0; seed < 40; seed++) {
        mgi_group_t *sized;
        assert_ok(make_group(1 + mgi_hash(seed) % 100, &sized));
        mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
        mgi_channel_size_t size = measure(sized, &options);
        assert_in_range(size.endpoint_bytes, size.lowest_budget_bytes, 256 << 20);

        options.budget_bytes = size.lowest_budget_bytes - 1;
        assert_error(mgi_channel_measure(sized, &options, &size), MGI_ERR_INVALID, "at least");
        options.budget_bytes += 1 + mgi_hash(~seed) % (UINT64_C(1) << seed % 28);
        assert_in_range(measure(sized, &options).endpoint_bytes, 1, options.budget_bytes);
        assert_ok(mgi_group_destroy(sized));
    }
}

typedef struct account {
    uint64_t bytes;
    int allocations_left;
    size_t misalignment;
} account_t;

static void *allocate(void *context, mgi_memory_kind_t kind, int device, size_t bytes)
{
    account_t *account = context;
    assert_true(kind == MGI_MEMORY_HOST && device == MGI_CPU);
    if (account->allocations_left-- <= 0)
        return NULL;
    account->bytes += bytes;
    return (char *)aligned_alloc(MGI_ALIGNMENT, bytes + MGI_ALIGNMENT) + account->misalignment;
}

static void release(void *context, mgi_memory_kind_t kind, int device, void *memory, size_t bytes)
{
    account_t *account = context;
    assert_true(kind == MGI_MEMORY_HOST && device == MGI_CPU);
    account->bytes -= bytes;
    free((char *)memory - account->misalignment);
}

TEST(the_callers_allocator_gives_what_was_measured_and_may_fail_at_any_point)
{
    account_t account = {0, 1, 8};
    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    options.allocate = allocate;
    options.release = release;
    options.allocator_context = &account;
    mgi_channel_t *channel;
    assert_error(mgi_channel_create(group, &options, &channel), MGI_ERR_INVALID, "aligned to 256");

    for (int allowed = 0; allowed < 4; allowed++) {
        account = (account_t){account.bytes, allowed, 0};
        assert_error(mgi_channel_create(group, &options, &channel), MGI_ERR_NO_MEMORY, "allocator");
        assert_int_equal(account.bytes, 0);
    }
    account.allocations_left = 4;
    assert_ok(mgi_channel_create(group, &options, &channel));
    assert_int_equal(account.bytes, measure(group, &options).total_bytes);
    assert_ok(mgi_channel_destroy(channel));
    assert_int_equal(account.bytes, 0);
}

int main(void)
{
    const struct CMUnitTest options[] = {
        cmocka_unit_test(a_bad_setting_is_named_with_what_it_may_be),
        cmocka_unit_test(an_option_beats_a_setting_which_beats_the_default),
        cmocka_unit_test(older_and_newer_callers_structs_work),
        cmocka_unit_test(bad_arguments_are_errors),
        cmocka_unit_test(nothing_is_destroyed_while_it_is_in_use),
        cmocka_unit_test(any_budget_from_the_lowest_up_is_kept),
        cmocka_unit_test(the_callers_allocator_gives_what_was_measured_and_may_fail_at_any_point),
    };
    return make_group(4, &group) != MGI_OK || cmocka_run_group_tests(options, NULL, NULL) != 0 ||
           mgi_group_destroy(group) != MGI_OK;
}
