#include "../support/check.h"

#include "base/host_pool.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB (UINT64_C(1) << 20)

static void a_block_is_reused_for_a_like_size(void **state)
{
    (void)state;
    if (!mgi_host_pool_limit())
        skip();
    void *block = mgi_host_pool_alloc(5 * MIB - 9);
    mgi_host_pool_free(block, 5 * MIB - 9);
    assert_int_equal(mgi_host_pool_kept_bytes(), 5 * MIB);
    assert_ptr_equal(mgi_host_pool_alloc(5 * MIB), block);
    assert_int_equal(mgi_host_pool_kept_bytes(), 0);
    mgi_host_pool_free(block, 5 * MIB);
    mgi_host_pool_trim();
    assert_int_equal(mgi_host_pool_kept_bytes(), 0);
}

static void no_more_than_the_limit_is_kept(void **state)
{
    (void)state;
    const uint64_t bytes = mgi_host_pool_limit() / 3 + 1;
    void *blocks[4];
    for (int i = 0; i < 4; i++)
        assert_non_null(blocks[i] = mgi_host_pool_alloc(bytes));
    for (int i = 0; i < 4; i++) {
        mgi_host_pool_free(blocks[i], bytes);
        assert_true(mgi_host_pool_kept_bytes() <= mgi_host_pool_limit());
    }
    mgi_host_pool_trim();
}

/* What the kernel may take back from this process. */
static uint64_t lazily_freed_bytes(void)
{
    static const char name[] = "LazyFree:";
    char line[128];
    uint64_t kib = 0;
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    while (file && fgets(line, sizeof(line), file)) {
        if (strncmp(line, name, strlen(name)) == 0)
            kib = strtoull(line + strlen(name), NULL, 10);
    }
    if (file)
        fclose(file);
    return kib << 10;
}

static void *take_and_touch(uint64_t bytes)
{
    return memset(mgi_host_pool_alloc(bytes), 1, bytes);
}

static void the_kernel_may_take_blocks_back_once_their_user_has_left(void **state)
{
    (void)state;
    mgi_host_pool_free(take_and_touch(64 * MIB), 64 * MIB);
    if (lazily_freed_bytes() < 32 * MIB)
        skip(); /* No block is kept, or this kernel does not tell. */
    mgi_host_pool_trim();
    mgi_host_pool_enter();
    void *block = take_and_touch(64 * MIB);
    mgi_host_pool_free(block, 64 * MIB);
    assert_true(lazily_freed_bytes() < 32 * MIB);
    mgi_host_pool_leave();
    assert_true(lazily_freed_bytes() >= 32 * MIB);
    assert_int_equal(mgi_host_pool_kept_bytes(), 64 * MIB);
    assert_ptr_equal(mgi_host_pool_alloc(64 * MIB), block);
    mgi_host_pool_free(block, 64 * MIB);
    mgi_host_pool_trim();
}

typedef struct user {
    pthread_t thread;
    unsigned char mark;
    int faults;
} user_t;

static void *fill_and_check(void *argument)
{
    user_t *user = argument;
    for (uint64_t turn = 0; turn < 100; turn++) {
        const uint64_t bytes = 1 + (turn * 7919 + user->mark) * 104729 % (MIB / 2);
        unsigned char *block = mgi_host_pool_alloc(bytes);
        memset(block, user->mark, bytes);
        user->faults += (uintptr_t)block % MGI_ALIGNMENT != 0;
        user->faults += block[0] != user->mark || memcmp(block, block + 1, bytes - 1) != 0;
        mgi_host_pool_free(block, bytes);
        if (turn % 32 == 0)
            mgi_host_pool_trim();
    }
    return NULL;
}

static void threads_never_share_a_block(void **state)
{
    (void)state;
    user_t users[4] = {{.mark = 1}, {.mark = 2}, {.mark = 3}, {.mark = 4}};
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&users[i].thread, NULL, fill_and_check, &users[i]), 0);
    for (int i = 0; i < 4; i++) {
        pthread_join(users[i].thread, NULL);
        assert_int_equal(users[i].faults, 0);
    }
    mgi_host_pool_trim();
    assert_int_equal(mgi_host_pool_kept_bytes(), 0);
}

/* With `--limit` it only prints the limit, for tests that change the process's cgroup. */
int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--limit") == 0)
        return printf("%llu\n", (unsigned long long)mgi_host_pool_limit()) < 0;
    const struct CMUnitTest host_pool[] = {
        cmocka_unit_test(a_block_is_reused_for_a_like_size),
        cmocka_unit_test(no_more_than_the_limit_is_kept),
        cmocka_unit_test(the_kernel_may_take_blocks_back_once_their_user_has_left),
        cmocka_unit_test(threads_never_share_a_block),
    };
    return cmocka_run_group_tests(host_pool, NULL, NULL);
}
