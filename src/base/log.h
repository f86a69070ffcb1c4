/* The log. A message is one line, which says what happened and, in a warning, what to do. */
#ifndef MGI_BASE_LOG_H
#define MGI_BASE_LOG_H

#include "base/status.h"

#include <stdbool.h>

bool mgi_log_wants(mgi_log_level_t level);

/* Preserves errno and the last error. */
void mgi_log_write(mgi_log_level_t level, const char *format, ...) MGI_PRINTF(2, 3);

/* The arguments are not evaluated for a level that is off. */
#define MGI_LOG_AT(level, ...)                                                                     \
    (mgi_log_wants(level) ? mgi_log_write((level), __VA_ARGS__) : (void)0)

#define mgi_warn(...) MGI_LOG_AT(MGI_LOG_WARN, __VA_ARGS__)
#define mgi_info(...) MGI_LOG_AT(MGI_LOG_INFO, __VA_ARGS__)
#define mgi_debug(...) MGI_LOG_AT(MGI_LOG_DEBUG, __VA_ARGS__)

/* Takes the level from MGI_LOG, or MGI_LOG_DEFAULT if it is unset. */
void mgi_log_apply_setting(mgi_log_level_t level);

#endif
