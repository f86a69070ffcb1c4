/* Reading and writing MGI's JSON files. Errors name the member; the caller adds the place. */
#ifndef MGI_BASE_JSON_H
#define MGI_BASE_JSON_H

#include "base/pool.h"

#include <jansson.h>

/*
 * Parses one value. Errors count lines from `first_line`. With `used`, other text may follow the
 * value, which ends after that many bytes.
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

/* Appends an array of such numbers to `list`. */
mgi_status_t mgi_json_indexes(mgi_pool_t *pool, const json_t *object, const char *key,
                              mgi_presence_t presence, uint32_t limit, mgi_indexes_t *list);

/* These take `item`. On failure they release `*array` and make it NULL, and it stays so. */
void mgi_json_append(json_t **array, json_t *item);
void mgi_json_set(json_t **object, const char *key, json_t *item);

json_t *mgi_json_of_indexes(const uint32_t *items, size_t count);

/*
 * Takes an object, or NULL if making it failed. The text has a line for each member, and for each
 * object in a member's array. Release it with free().
 */
mgi_status_t mgi_json_format(json_t *object, char **text);

#endif
