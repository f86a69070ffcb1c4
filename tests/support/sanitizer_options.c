/*
 * Linked into the command and the tests when a sanitizer is on.
 *
 * A library loaded at run time, as UCX is, gets its thread-local block from malloc. When that block
 * lies 16 bytes into a page, the runtimes of GCC 12 and clang 14 take the 16 bytes before it for
 * its bounds, and crash on them (google/sanitizers, issue 1322). They know the block from malloc
 * anyway, so no check is lost.
 */
#define OPTIONS "intercept_tls_get_addr=0"

/* NOLINTBEGIN(bugprone-reserved-identifier): the runtimes' names. */
const char *__asan_default_options(void);
const char *__tsan_default_options(void);

const char *__asan_default_options(void)
{
    return OPTIONS;
}

/* By default it sleeps for a second at exit, and the tests start hundreds of processes. */
const char *__tsan_default_options(void)
{
    return OPTIONS ":atexit_sleep_ms=0";
}
/* NOLINTEND(bugprone-reserved-identifier) */
