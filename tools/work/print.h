/* What the programs write to standard error. */
#ifndef MGI_TOOLS_PRINT_H
#define MGI_TOOLS_PRINT_H

#include <mgi/mgi.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

void print_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints an error, and returns false. */
#define print_failure(...) (print_note(__VA_ARGS__), false)

/* Whether `status` is MGI_OK. Prints the library's last error if not. */
bool succeeded(mgi_status_t status);

/* Shows how far a long run has got, if standard error is a terminal. A total of 0 is unknown. */
void progress_show(const char *what, uint64_t done, uint64_t total);
void progress_clear(void);

double seconds_now(void);

#ifdef __cplusplus
}
#endif

#endif
