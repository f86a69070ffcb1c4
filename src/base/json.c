#include "base/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* 15 digits is the most that survives a round trip from text to a double and back. */
#define DUMP_FLAGS (JSON_ENCODE_ANY | JSON_REAL_PRECISION(15))

mgi_status_t mgi_json_check_format(const json_t *object, const char *format, int newest_version)
{
    const char *found = json_string_value(json_object_get(object, "format"));
    if (!found || strcmp(found, format) != 0)
        return mgi_fail(MGI_ERR_INVALID, "\"format\" is '%s'; it must be '%s'", found ? found : "",
                        format);
    const double version = json_number_value(json_object_get(object, "version"));
    if (version < 1 || version != floor(version))
        return mgi_fail(MGI_ERR_INVALID,
                        "\"version\" must be a whole number from 1, with no quotes");
    if (version > newest_version)
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "\"version\" is %g, and this MGI reads up to version %d; upgrade MGI",
                        version, newest_version);
    return MGI_OK;
}

static const json_t *member(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static mgi_status_t report_wrong_type(const json_t *found, const char *key, mgi_presence_t presence,
                                      const char *expected)
{
    if (!found && presence == MGI_OPTIONAL)
        return MGI_OK;
    return mgi_fail(MGI_ERR_INVALID, "\"%s\" %smust be %s", key, found ? "" : "is missing; it ",
                    expected);
}

mgi_status_t mgi_json_text(const json_t *object, const char *key, mgi_presence_t presence,
                           const char **value)
{
    const json_t *found = member(object, key);
    if (!json_is_string(found))
        return report_wrong_type(found, key, presence, "a string");
    *value = json_string_value(found);
    return MGI_OK;
}

mgi_status_t mgi_json_array(const json_t *object, const char *key, mgi_presence_t presence,
                            const json_t **value)
{
    const json_t *found = member(object, key);
    if (!json_is_array(found))
        return report_wrong_type(found, key, presence, "an array");
    *value = found;
    return MGI_OK;
}

mgi_status_t mgi_json_number(const json_t *object, const char *key, mgi_presence_t presence,
                             double *value)
{
    const json_t *found = member(object, key);
    if (!json_is_number(found))
        return report_wrong_type(found, key, presence, "a number");
    *value = json_number_value(found);
    return MGI_OK;
}

mgi_status_t mgi_json_flag(const json_t *object, const char *key, bool *value)
{
    const json_t *found = member(object, key);
    if (!json_is_boolean(found))
        return report_wrong_type(found, key, MGI_OPTIONAL, "true or false");
    *value = json_is_true(found);
    return MGI_OK;
}

static bool read_index(const json_t *item, uint32_t limit, uint32_t *value)
{
    const double number = json_number_value(item);
    if (!json_is_number(item) || number < 0 || number >= limit || number != (uint32_t)number)
        return false;
    *value = (uint32_t)number;
    return true;
}

mgi_status_t mgi_json_index(const json_t *object, const char *key, mgi_presence_t presence,
                            uint32_t limit, uint32_t *value)
{
    const json_t *found = member(object, key);
    if (found ? read_index(found, limit, value) : presence == MGI_OPTIONAL)
        return MGI_OK;
    return mgi_fail(MGI_ERR_INVALID, "\"%s\" must be a whole number, from 0 and below %u", key,
                    limit);
}

typedef struct index_reader {
    mgi_pool_t *pool;
    const char *key;
    uint32_t limit;
    mgi_indexes_t *list;
} index_reader_t;

static mgi_status_t append_index(void *context, size_t i, const json_t *item)
{
    const index_reader_t *self = context;
    uint32_t value;
    if (!read_index(item, self->limit, &value))
        return mgi_fail(MGI_ERR_INVALID, "%s[%zu] must be a whole number, from 0 and below %u",
                        self->key, i, self->limit);
    return mgi_list_push(self->pool, self->list, value);
}

mgi_status_t mgi_json_indexes(mgi_pool_t *pool, const json_t *object, const char *key,
                              mgi_presence_t presence, uint32_t limit, mgi_indexes_t *list)
{
    return mgi_json_file_indexes(NULL, pool, object, key, presence, SIZE_MAX, limit, list);
}

mgi_status_t mgi_json_file_array(const mgi_json_file_t *file, const json_t *object, const char *key,
                                 mgi_presence_t presence, size_t most, const json_t **array)
{
    *array = NULL;
    MGI_TRY(mgi_json_array(object, key, presence, array));
    if (mgi_json_length(file, *array) > most)
        return mgi_fail(MGI_ERR_INVALID, "\"%s\" has %zu items, and may have at most %zu", key,
                        mgi_json_length(file, *array), most);
    return MGI_OK;
}

mgi_status_t mgi_json_file_indexes(const mgi_json_file_t *file, mgi_pool_t *pool,
                                   const json_t *object, const char *key, mgi_presence_t presence,
                                   size_t most, uint32_t limit, mgi_indexes_t *list)
{
    const json_t *array;
    MGI_TRY(mgi_json_file_array(file, object, key, presence, most, &array));
    return mgi_json_each(file, array, append_index, &(index_reader_t){pool, key, limit, list});
}

void mgi_json_append(json_t **array, json_t *item)
{
    if (json_array_append_new(*array, item) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

void mgi_json_set(json_t **object, const char *key, json_t *item)
{
    if (json_object_set_new(*object, key, item) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

json_t *mgi_json_of_indexes(const uint32_t *items, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        mgi_json_append(&array, json_integer(items[i]));
    return array;
}

static bool write_lines(json_t *array, FILE *to)
{
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(array); i++) {
        fputs(i ? ",\n  " : "[\n  ", to);
        ok = json_dumpf(json_array_get(array, i), to, DUMP_FLAGS) == 0;
    }
    fputc(']', to);
    return ok;
}

static bool write_object(json_t *object, FILE *to) // NOLINT(misc-no-recursion): MGI's own values
{
    const char *key, *separator = "{";
    json_t *value;
    bool ok = true;
    json_object_foreach (object, key, value) {
        fprintf(to, "%s\"%s\": ", separator, key);
        separator = ",\n ";
        if (json_object_size(value))
            ok &= write_object(value, to);
        else if (json_is_object(json_array_get(value, 0)))
            ok &= write_lines(value, to);
        else
            ok &= json_dumpf(value, to, DUMP_FLAGS) == 0;
    }
    fputc('}', to);
    return ok;
}

mgi_status_t mgi_json_format(json_t *object, char **text)
{
    char *buffer = NULL;
    size_t bytes;
    FILE *to = object ? open_memstream(&buffer, &bytes) : NULL;
    bool ok = to && write_object(object, to) && fputc('\n', to) != EOF && !ferror(to);
    ok = to && fclose(to) == 0 && ok && buffer;
    json_decref(object);
    if (!ok) {
        free(buffer);
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for the JSON text");
    }
    *text = buffer;
    return MGI_OK;
}
