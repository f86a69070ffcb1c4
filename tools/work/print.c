#include "work/print.h"

#include "base/thread.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define PROGRESS_DELAY_S 0.5
#define PROGRESS_PERIOD_S 0.1

static double progress_due;
static bool progress_shown;

double seconds_now(void)
{
    return (double)mgi_now() * 1e-9;
}

void print_note(const char *format, ...)
{
    progress_clear();
    va_list arguments;
    va_start(arguments, format);
    char text[8192]; /* One write, so that the lines of several processes do not mix. */
    vsnprintf(text, sizeof(text), format, arguments);
    fprintf(stderr, "mgi: %s\n", text);
    va_end(arguments);
}

bool succeeded(mgi_status_t status)
{
    return status == MGI_OK || print_failure("%s", mgi_last_error());
}

void progress_show(const char *what, uint64_t done, uint64_t total)
{
    const double now = seconds_now();
    if (progress_due == 0)
        progress_due = now + PROGRESS_DELAY_S;
    if (now < progress_due || !isatty(STDERR_FILENO))
        return;
    progress_due = now + PROGRESS_PERIOD_S;
    progress_shown = true;
    if (total)
        fprintf(stderr, "\r%s: %.0f%%\033[K", what, 100.0 * (double)done / (double)total);
    else
        fprintf(stderr, "\r%s: %.0f MB\033[K", what, (double)done / 1e6);
}

void progress_clear(void)
{
    if (progress_shown)
        fputs("\r\033[K", stderr);
    progress_shown = false;
}
