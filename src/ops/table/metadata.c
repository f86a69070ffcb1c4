#include "ops/table/metadata.h"

#include "base/json.h"

#include <stdlib.h>
#include <string.h>

typedef struct text {
    const char *data;
    int32_t bytes;
} text_t;

typedef struct pair {
    text_t key, value;
} pair_t;

typedef MGI_LIST(pair_t) pairs_t;

static const text_t pandas = {"pandas", 6};

static text_t read_text(const char **at)
{
    text_t text = {*at + sizeof(int32_t), 0};
    memcpy(&text.bytes, *at, sizeof(text.bytes));
    text.bytes = text.bytes > 0 ? text.bytes : 0;
    *at = text.data + text.bytes;
    return text;
}

static mgi_status_t read_pairs(mgi_pool_t *pool, const char *metadata, pairs_t *pairs)
{
    int32_t count = 0;
    if (metadata)
        memcpy(&count, metadata, sizeof(count));
    for (const char *at = metadata ? metadata + sizeof(count) : NULL; count > 0; count--) {
        pair_t pair = {.key = read_text(&at)};
        pair.value = read_text(&at);
        MGI_TRY(mgi_list_push(pool, pairs, pair));
    }
    return MGI_OK;
}

static pair_t *find(const pairs_t *pairs, text_t key)
{
    for (uint32_t i = 0; i < pairs->count; i++) {
        const text_t own = pairs->items[i].key;
        if (own.bytes == key.bytes && memcmp(own.data, key.data, (size_t)key.bytes) == 0)
            return &pairs->items[i];
    }
    return NULL;
}

static mgi_status_t write_pairs(mgi_pool_t *pool, const pairs_t *pairs, const char **out)
{
    size_t bytes = sizeof(int32_t);
    char *at = NULL;
    for (uint32_t i = 0; i < pairs->count; i++)
        bytes += 2 * sizeof(int32_t) + (size_t)pairs->items[i].key.bytes +
                 (size_t)pairs->items[i].value.bytes;
    MGI_TRY(mgi_pool_new(pool, at, bytes));
    *out = at;
    at = mempcpy(at, &pairs->count, sizeof(int32_t));
    for (uint32_t i = 0; i < 2 * pairs->count; i++) {
        const text_t text = i % 2 ? pairs->items[i / 2].value : pairs->items[i / 2].key;
        at = mempcpy(mempcpy(at, &text.bytes, sizeof(text.bytes)), text.data, (size_t)text.bytes);
    }
    return MGI_OK;
}

static json_t *entry_of(const json_t *description, const char *name)
{
    size_t index;
    json_t *entry;
    json_array_foreach (json_object_get(description, "columns"), index, entry) {
        const char *own = json_string_value(json_object_get(entry, "field_name"));
        if (own && strcmp(own, name) == 0)
            return entry;
    }
    return NULL;
}

/* Rows have moved, so the output has no pandas index: index columns become ordinary columns. */
static char *describe_for_pandas(json_t *const *descriptions, const mgi_lineage_t *origins,
                                 size_t count)
{
    json_t *whole = json_copy(descriptions[!descriptions[0]]), *columns = json_array();
    for (const mgi_lineage_t *it = origins; it < origins + count; it++) {
        json_t *entry = it->input < 0 ? NULL : entry_of(descriptions[it->input], it->input_name);
        if (!entry)
            continue;
        entry = json_copy(entry);
        if (strcmp(it->name, it->input_name) != 0 || json_is_null(json_object_get(entry, "name"))) {
            mgi_json_set(&entry, "name", json_string_nocheck(it->name));
            mgi_json_set(&entry, "field_name", json_string_nocheck(it->name));
        }
        mgi_json_append(&columns, entry);
    }
    mgi_json_set(&whole, "columns", columns);
    mgi_json_set(&whole, "index_columns", json_array());
    char *text = whole ? json_dumps(whole, 0) : NULL;
    json_decref(whole);
    return text;
}

/* A value that is not a JSON object is left unchanged. */
static mgi_status_t rewrite_pandas(mgi_pool_t *pool, const pairs_t *inputs,
                                   const mgi_lineage_t *origins, size_t count, text_t *value)
{
    json_t *descriptions[2] = {NULL, NULL};
    mgi_status_t status = MGI_OK;
    for (int i = 0; i < 2 && status == MGI_OK; i++) {
        const pair_t *pair = find(&inputs[i], pandas);
        if (pair && mgi_json_parse(pair->value.data, (size_t)pair->value.bytes, 1, NULL,
                                   &descriptions[i]) == MGI_ERR_NO_MEMORY)
            status = MGI_ERR_NO_MEMORY;
    }
    if (status == MGI_OK && json_is_object(descriptions[!descriptions[0]])) {
        char *text = describe_for_pandas(descriptions, origins, count);
        *value = (text_t){text ? mgi_pool_copy(pool, text, strlen(text), 1) : NULL,
                          text ? (int32_t)strlen(text) : 0};
        status = value->data ? MGI_OK : mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for metadata");
        free(text);
    }
    json_decref(descriptions[0]);
    json_decref(descriptions[1]);
    return status;
}

mgi_status_t mgi_metadata_merge(mgi_pool_t *pool, const char *const *inputs,
                                const mgi_lineage_t *origins, size_t count, const char **out)
{
    pairs_t given[2] = {{0}}, merged = {0};
    *out = NULL;
    MGI_TRY(read_pairs(pool, inputs[0], &given[0]));
    MGI_TRY(read_pairs(pool, inputs[1], &given[1]));
    MGI_TRY(read_pairs(pool, inputs[0], &merged));
    for (uint32_t i = 0; i < given[1].count; i++) {
        if (!find(&given[0], given[1].items[i].key))
            MGI_TRY(mgi_list_push(pool, &merged, given[1].items[i]));
    }
    pair_t *types = find(&merged, pandas);
    if (types)
        MGI_TRY(rewrite_pandas(pool, given, origins, count, &types->value));
    return merged.count ? write_pairs(pool, &merged, out) : MGI_OK;
}
