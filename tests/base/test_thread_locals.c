/* Provokes the fault in TSan's runtime that sanitizer_options.c avoids. */
#include "../support/check.h"

#include <dlfcn.h>
#include <pthread.h>

enum { BLOCK_BYTES = 48, PAGE_BYTES = 4096, BAD_OFFSET = 16, BLOCKS = 1024 };

static void *(*find_block)(void *);

/* Fills a few pages with what passes for bounds, and leaves a gap at the bad offset. */
static void *find_block_among_rubbish(void *unused)
{
    static void *blocks[BLOCKS];
    size_t gap = 0;
    for (size_t i = 0; i < BLOCKS; i++) {
        blocks[i] = malloc(BLOCK_BYTES);
        const uint64_t size_and_start[] = {(uintptr_t)blocks[i], UINT64_C(1) << 32};
        memcpy((char *)blocks[i] + BLOCK_BYTES - BAD_OFFSET, size_and_start, BAD_OFFSET);
        if (i < BLOCKS / 2 && (uintptr_t)blocks[i] % PAGE_BYTES == BAD_OFFSET)
            gap = i;
    }
    free(blocks[gap]);
    blocks[gap] = NULL;
    void *found = find_block(unused);
    for (size_t i = 0; i < BLOCKS; i++)
        free(blocks[i]);
    return found;
}

TEST(a_loaded_librarys_block_may_lie_16_bytes_into_a_page)
{
    void *library = dlopen("libthread_locals.so", RTLD_NOW), *found;
    assert_non_null(library);
    *(void **)&find_block = dlsym(library, "find_block");
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, find_block_among_rubbish, NULL), 0);
    assert_int_equal(pthread_join(thread, &found), 0);
    assert_int_equal((uintptr_t)found % PAGE_BYTES, BAD_OFFSET);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_loaded_librarys_block_may_lie_16_bytes_into_a_page),
    };
    return cmocka_run_group_tests_name("thread locals", tests, NULL, NULL);
}
