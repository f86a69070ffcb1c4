#ifndef MGI_BASE_STATUS_H
#define MGI_BASE_STATUS_H

#include <mgi/mgi.h>

#include <stdarg.h>

#define MGI_ERROR_BYTES 2048
#define MGI_PRINTF(format_index, first) __attribute__((format(printf, format_index, first)))

/* Sets this thread's last error. The arguments may include mgi_last_error() itself. */
void mgi_set_error(const char *format, ...) MGI_PRINTF(1, 2);

/* Records cause and remedy, and returns `status`. A macro, so that analysers see the value. */
#define mgi_fail(status, ...) (mgi_set_error(__VA_ARGS__), (status))

/* Passes a failure up. For functions that hold nothing but a pool's memory. */
#define MGI_TRY(call)                                                                              \
    do {                                                                                           \
        const mgi_status_t tried = (call);                                                         \
        if (tried != MGI_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

/* Like MGI_TRY, but prefixes the error with a location: a format and its arguments. */
#define MGI_TRY_AT(call, format, ...)                                                              \
    do {                                                                                           \
        const mgi_status_t tried = (call);                                                         \
        if (tried != MGI_OK)                                                                       \
            return mgi_fail(tried, format ": %s", __VA_ARGS__, mgi_last_error());                  \
    } while (0)

/* A message under construction. One that outgrows the buffer ends in "...". */
typedef struct mgi_text {
    size_t length;
    char data[MGI_ERROR_BYTES];
} mgi_text_t;

void mgi_text_clear(mgi_text_t *text);
void mgi_text_add(mgi_text_t *text, const char *format, ...) MGI_PRINTF(2, 3);
void mgi_text_add_list(mgi_text_t *text, const char *format, va_list arguments) MGI_PRINTF(2, 0);

void mgi_error_save(mgi_text_t *text);
void mgi_error_restore(const mgi_text_t *text);

/* Runs clean-up that may fail too, and leaves the last error as it was. */
#define MGI_KEEPING_ERROR(statement)                                                               \
    do {                                                                                           \
        mgi_text_t kept;                                                                           \
        mgi_error_save(&kept);                                                                     \
        statement;                                                                                 \
        mgi_error_restore(&kept);                                                                  \
    } while (0)

/* After a failed attempt: appends the `earlier` attempts' errors to the last error, and this
 * attempt's error to `earlier`. */
void mgi_error_add_attempt(mgi_text_t *earlier);

#endif
