/* Reading whole files. */
#ifndef MGI_BASE_FILE_H
#define MGI_BASE_FILE_H

#include "base/pool.h"

#define MGI_MAX_SMALL_FILE_BYTES (UINT32_C(1) << 20)
#define MGI_FILE_HEAD_BYTES 65536

/* Returns the size limit for a file that starts with `head`, of up to MGI_FILE_HEAD_BYTES. */
typedef uint32_t mgi_file_limit_t(const char *head, size_t bytes);

/* Reads a file or a pipe, and applies mgi_text_decode(). The text is NUL-terminated. */
mgi_status_t mgi_file_read_limited(mgi_pool_t *pool, const char *path, mgi_file_limit_t *limit,
                                   char **text, size_t *bytes);

/* Like mgi_file_read_limited(), with a limit of MGI_MAX_SMALL_FILE_BYTES. */
mgi_status_t mgi_file_read(mgi_pool_t *pool, const char *path, char **text, size_t *bytes);

/* Converts UTF-16 with a byte-order mark, as PowerShell writes it, to NUL-terminated UTF-8. */
mgi_status_t mgi_text_decode(mgi_pool_t *pool, char **text, size_t *bytes);

#endif
