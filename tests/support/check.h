/* cmocka, with assertions that show MGI's last error. */
#ifndef MGI_TESTS_CHECK_H
#define MGI_TESTS_CHECK_H

#include <mgi/mgi.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif
#include <cmocka.h>
#ifdef __cplusplus
}
#endif

#define EXIT_SKIPPED 77
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define TEST(name) static void name(void **state __attribute__((unused)))

static inline void check_status(mgi_status_t got, mgi_status_t wanted, const char *words,
                                const char *file, int line)
{
    if (got == wanted && (!words || strstr(mgi_last_error(), words)))
        return;
    print_error("got \"%s\", wanted \"%s\" with the words \"%s\"; the last error is: %s\n",
                mgi_status_text(got), mgi_status_text(wanted), words ? words : "",
                mgi_last_error());
    _fail(file, line);
    abort(); /* Not reached, which cmocka's header does not tell the analyser. */
}

#define assert_ok(call) check_status(call, MGI_OK, NULL, __FILE__, __LINE__)
#define assert_status(call, status) check_status(call, status, NULL, __FILE__, __LINE__)
#define assert_error(call, status, words) check_status(call, status, words, __FILE__, __LINE__)
#define assert_error_has(words) check_status(MGI_OK, MGI_OK, words, __FILE__, __LINE__)

#endif
