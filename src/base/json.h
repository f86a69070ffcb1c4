/* Reads and writes MGI's JSON files. Errors name the member; the caller adds the location. */
#ifndef MGI_BASE_JSON_H
#define MGI_BASE_JSON_H

#include "base/pool.h"

#include <jansson.h>

#define MGI_MAX_JSON_DEPTH 64

/*
 * Parses one whole value, such as a message. Errors count lines from `first_line`. If `used` is not
 * NULL, other text may follow the value, and `*used` is set to the bytes consumed.
 */
mgi_status_t mgi_json_parse(const char *text, size_t bytes, size_t first_line, size_t *used,
                            json_t **out);

/* Checks the members "format" and "version". */
mgi_status_t mgi_json_check_format(const json_t *object, const char *format, int newest_version);

/* With MGI_OPTIONAL, a member that is absent or null leaves `*value` as it is. */
typedef enum mgi_presence { MGI_OPTIONAL, MGI_REQUIRED } mgi_presence_t;

mgi_status_t mgi_json_text(const json_t *object, const char *key, mgi_presence_t presence,
                           const char **value);
mgi_status_t mgi_json_array(const json_t *object, const char *key, mgi_presence_t presence,
                            const json_t **value);
mgi_status_t mgi_json_number(const json_t *object, const char *key, mgi_presence_t presence,
                             double *value);
mgi_status_t mgi_json_flag(const json_t *object, const char *key, bool *value);

/* A whole number from 0 to `limit` - 1. */
mgi_status_t mgi_json_index(const json_t *object, const char *key, mgi_presence_t presence,
                            uint32_t limit, uint32_t *value);

/* Appends an array of whole numbers below `limit` to `list`. */
mgi_status_t mgi_json_indexes(mgi_pool_t *pool, const json_t *object, const char *key,
                              mgi_presence_t presence, uint32_t limit, mgi_indexes_t *list);

/* ---- Files, whose arrays may be long --------------------------------------------------------- */

#define MGI_MAX_JSON_FILE_BYTES (UINT32_C(256) << 20)

/* Limits for one item of a file's array, and for everything outside the file's arrays. */
#define MGI_MAX_JSON_ITEM_BYTES ((size_t)16 << 20)
#define MGI_MAX_JSON_ITEM_VALUES ((size_t)1 << 18)

typedef struct mgi_json_file {
    const char *text, *end; /* Borrowed. */
    size_t first_line;
    json_t *root; /* Its arrays are placeholders: read them with the calls below. */
} mgi_json_file_t;

/*
 * Like mgi_json_parse(), but defers parsing arrays, and skips comment lines and Markdown fences
 * around the value. Release `file->root` with json_decref().
 */
mgi_status_t mgi_json_open(mgi_json_file_t *file, const char *text, size_t bytes, size_t first_line,
                           size_t *used);

/*
 * Advances from an opening bracket to just past the closing one, and counts the items between.
 * Returns false, and stops at the fault, if brackets or quotes do not match.
 */
bool mgi_json_skip(const char **at, const char *end, size_t *count);

/* Below, `file` is NULL for a fully parsed value, such as an item. A NULL array is empty. */
size_t mgi_json_length(const mgi_json_file_t *file, const json_t *array);

typedef mgi_status_t mgi_json_visit_t(void *context, size_t index, const json_t *item);
mgi_status_t mgi_json_each(const mgi_json_file_t *file, const json_t *array,
                           mgi_json_visit_t *visit, void *context);

/* Like mgi_json_array() and mgi_json_indexes(), for at most `most` items. */
mgi_status_t mgi_json_file_array(const mgi_json_file_t *file, const json_t *object, const char *key,
                                 mgi_presence_t presence, size_t most, const json_t **array);
mgi_status_t mgi_json_file_indexes(const mgi_json_file_t *file, mgi_pool_t *pool,
                                   const json_t *object, const char *key, mgi_presence_t presence,
                                   size_t most, uint32_t limit, mgi_indexes_t *list);

/* ---- Writing --------------------------------------------------------------------------------- */

/* These take ownership of `item`. On failure they release the container and set it to NULL, so that
 * later calls fail too. */
void mgi_json_append(json_t **array, json_t *item);
void mgi_json_set(json_t **object, const char *key, json_t *item);

json_t *mgi_json_of_indexes(const uint32_t *items, size_t count);

/*
 * Takes ownership of `object`, which is NULL if building it failed. The text has one line per
 * member, and per object in a member's array. Release it with free().
 */
mgi_status_t mgi_json_format(json_t *object, char **text);

#endif
