/* A retired table stays until the GPU's work has ended. The emulator runs that as late as it can.
 */
#include "../support/operators.h"

#include "ops/block.h"

#include <stdio.h>

#define ROWS 100000

static const mgi_gpu_ops_t *gpu;
static void *stream;
static int64_t *memory;
static int releases, early_releases;

static void count_release(struct ArrowArray *array)
{
    releases++;
    early_releases += stream && gpu->query_queue(stream) != MGI_OK;
    array->release = NULL;
}

static void retire(ArrowDeviceType type, int64_t device)
{
    static lent_t lent;
    mgi_table_t table = lend(&lent, ROWS, memory, NULL, NULL);
    table.array.array.release = count_release;
    table.array.device_type = type;
    table.array.device_id = device;
    if (stream)
        assert_ok(gpu->copy(stream, memory + ROWS, memory, sizeof(*memory) * ROWS));
    releases = 0;
    mgi_table_retire(&table);
    assert_null(table.array.array.release);
}

TEST(a_table_in_host_memory_is_released_at_once)
{
    retire(ARROW_DEVICE_CPU, -1);
    assert_int_equal(releases, 1);
    mgi_table_retire(NULL);
    mgi_table_retire(&(mgi_table_t){0});
    assert_ok(mgi_memory_trim(0));
    assert_int_equal(releases, 1);
}

/* It comes first, while no operator has used the GPU. Pinned memory may name no device. */
TEST(trimming_releases_a_table_once_the_work_has_ended)
{
    for (int is_pinned = 0; is_pinned < 2; is_pinned++) {
        retire(is_pinned ? ARROW_DEVICE_CUDA_HOST : ARROW_DEVICE_CUDA, -is_pinned);
        assert_int_equal(releases, 0);
        assert_ok(mgi_memory_trim(60000));
        assert_int_equal(releases, 1);
        assert_int_equal(early_releases, 0);
    }
}

TEST(a_later_operator_releases_a_table_once_the_work_has_ended)
{
    const mgi_group_options_t options = {sizeof(options), 1, .devices = (int[]){0},
                                         .rank_count = 1};
    mgi_group_t *group = NULL;
    mgi_channel_t *channel = NULL;
    lent_t lent;
    const mgi_table_t table = lend(&lent, 1, (const int64_t[]){7}, NULL, NULL);
    assert_ok(mgi_group_create(&options, &group));
    assert_ok(mgi_channel_create(group, NULL, &channel));
    retire(ARROW_DEVICE_CUDA, 0);
    for (int64_t round = 0, sum = 0; round < 1000 && !releases; round++)
        assert_ok(sum_keys(SHUFFLE, channel, &table, 1, NULL, &sum));
    assert_int_equal(releases, 1);
    assert_int_equal(early_releases, 0);
    assert_ok(mgi_channel_destroy(channel));
    assert_ok(mgi_group_destroy(group));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest on_host[] = {
        cmocka_unit_test(a_table_in_host_memory_is_released_at_once)};
    const struct CMUnitTest on_gpu[] = {
        cmocka_unit_test(trimming_releases_a_table_once_the_work_has_ended),
        cmocka_unit_test(a_later_operator_releases_a_table_once_the_work_has_ended),
    };
    if (argc < 2 || !strstr(argv[1], "cuda"))
        return cmocka_run_group_tests(on_host, NULL, NULL) != 0;
    if (!(gpu = mgi_gpu_enter(0))) {
        printf("skipped: %s\n", mgi_last_error());
        return EXIT_SKIPPED;
    }
    return gpu->create_queue(&stream) != MGI_OK ||
           gpu->allocate(MGI_MEMORY_GPU, sizeof(*memory) * 2 * ROWS, (void **)&memory) != MGI_OK ||
           cmocka_run_group_tests(on_gpu, NULL, NULL) != 0;
}
